//! The agent's settings, and the state that its tasks share.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::link::{PluginLink, SyncRequest, Ticket};
use lbctl_api::model::LbId;
use lbctl_api::value::{HostName, Ip, Label, Name};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use uuid::Uuid;

use crate::access_log::AccessLogs;
use crate::driver::Driver;
use crate::network::Networks;
use crate::saved_state::SavedState;

pub(crate) const RESYNC_INTERVAL: Duration = Duration::from_secs(10);
pub(crate) const RECONCILE: SyncRequest = SyncRequest {
    ticket: Ticket(0),
    reconcile: true,
    observe: true,
    config: false,
    logs: false,
    cut: BTreeSet::new(),
    searches: Vec::new(),
};

/// The next resync time, rounded to a whole second since the start so that all tasks wake together.
/// Separate wake-ups used half of an idle daemon's CPU time.
pub(crate) fn next_resync(started: Instant, now: Instant) -> Instant {
    started + Duration::from_secs((now - started).as_secs()) + RESYNC_INTERVAL
}

/// The agent's handle on the reconciler of one load balancer.
#[derive(Default)]
pub(crate) struct Slot {
    /// Requests are merged here, so a burst of changes costs one pass.
    pub(crate) pending: Option<SyncRequest>,
    pub(crate) wake: Arc<Notify>,
    pub(crate) is_running: bool,
    pub(crate) is_orphan: bool,
    pub(crate) is_on_a_network: bool,
    /// Its addresses on that network.
    pub(crate) addresses: Vec<Ip>,
    /// The revision that the plugin has said is current, since the task last looked.
    pub(crate) confirmed: Option<u64>,
}

pub struct Options {
    pub host: HostName,
    /// See [`Heartbeat`].
    pub instance: Uuid,
    pub run: Uuid,
    pub report_interval: Duration,
    pub zone: Option<Name>,
    pub labels: Vec<Label>,
    pub drivers: Vec<Arc<dyn Driver>>,
    pub networks: Arc<Networks>,
    pub logs: Arc<AccessLogs>,
    /// Where to save the desired state. Set when the plugin can be down while the agent is up.
    pub saved_state: Option<SavedState>,
}

pub struct Agent {
    pub(crate) options: Options,
    pub(crate) link: Arc<dyn PluginLink>,
    pub(crate) slots: Mutex<HashMap<LbId, Slot>>,
    /// The session id that the plugin gave this agent. None while heartbeats fail.
    pub(crate) session: watch::Sender<Option<Uuid>>,
    pub(crate) started: Instant,
}

impl Agent {
    pub fn new(options: Options, link: Arc<dyn PluginLink>) -> Arc<Self> {
        Arc::new(Self {
            options,
            link,
            slots: Mutex::default(),
            session: watch::Sender::default(),
            started: Instant::now(),
        })
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.session.borrow().is_some()
    }

    /// How many proxies run on this host.
    pub fn instances(&self) -> usize {
        self.slots.lock().values().filter(|slot| slot.is_running).count()
    }

    pub(crate) fn held_addresses(&self) -> Vec<(LbId, Ip)> {
        self.slots
            .lock()
            .iter()
            .flat_map(|(id, slot)| slot.addresses.iter().map(|ip| (*id, *ip)))
            .collect()
    }

    pub(crate) fn with_slot<T>(&self, id: LbId, action: impl FnOnce(&mut Slot) -> T) -> Option<T> {
        self.slots.lock().get_mut(&id).map(action)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resyncs_of_one_second_fall_together_and_are_never_late() {
        let started = Instant::now();
        let at = |millis| started + Duration::from_millis(millis);
        let due = [3000, 3999, 4000].map(|millis| next_resync(started, at(millis)));
        assert_eq!(due, [3000, 3000, 4000].map(|millis| at(millis) + RESYNC_INTERVAL));
    }
}
