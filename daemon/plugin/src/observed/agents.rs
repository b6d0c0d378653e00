//! The live state of agents: their last heartbeats and pending notices. Heartbeats are timed only
//! by the plugin's clock.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::link::{Heartbeat, NOTICE_TIMEOUT, Notice, Probe, SyncRequest, Ticket};
use lbctl_api::model::{AgentState, LbId};
use lbctl_api::value::{HostName, Ip, Timestamp};
use lbctl_api::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::clock::{Clock, TICK};
use crate::state::AgentRecord;

const LEAST_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct LastHeartbeat {
    /// When the heartbeat arrived, by the registry's clock.
    at: Duration,
    pub timestamp: Timestamp,
    pub state: Arc<AgentState>,
    /// The addresses that its load balancers have on networks.
    pub held: Arc<[(LbId, Ip)]>,
    /// After this much silence, the agent is suspect.
    patience: Duration,
    instance: Uuid,
    run: Uuid,
    session: Uuid,
}

#[derive(Default)]
struct Host {
    heartbeat: Option<LastHeartbeat>,
    /// Pending notices, merged into one entry per load balancer.
    mailbox: HashMap<LbId, SyncRequest>,
    /// Wakes the newest call for notices. An older one may be on a dead connection.
    mail: Arc<Notify>,
    /// Orphans that an operator has asked to remove.
    pruned: HashSet<LbId>,
    /// The addresses that the agent should probe, and whether each answered last time.
    probes: BTreeMap<Probe, Option<bool>>,
}

pub struct AgentRegistry {
    pub down_time: Duration,
    pub started: Instant,
    /// The time of the last event before this start. Stands in for the last heartbeat of an agent
    /// that has sent none since.
    pub last_awake: Timestamp,
    clock: Mutex<Clock>,
    hosts: Mutex<HashMap<HostName, Host>>,
}

pub fn name_is_held(host: &HostName) -> Error {
    Error::conflict(format!("another agent holds the name {host}")).field("host").hint(format!(
        "choose another --host, or end that agent and run `lbctl agent delete {host}`"
    ))
}

impl AgentRegistry {
    pub fn new(down_time: Duration, last_awake: Timestamp) -> Self {
        let started = Instant::now();
        let clock = Clock::new(started).into();
        Self { down_time, started, last_awake, clock, hosts: Mutex::default() }
    }

    /// Advances the clock. Call this every [`TICK`].
    pub fn tick(&self) {
        self.clock.lock().tick(Instant::now());
    }

    /// The registry's clock: the time since the start, not counting pauses and overload.
    pub fn now(&self) -> Duration {
        self.clock.lock().read(Instant::now())
    }

    fn silence(&self, heartbeat: &LastHeartbeat) -> Duration {
        self.now().saturating_sub(heartbeat.at)
    }

    fn with_host<T>(&self, host: &HostName, action: impl FnOnce(&mut Host) -> T) -> T {
        action(self.hosts.lock().entry(host.clone()).or_default())
    }

    /// Records a heartbeat. Returns the agent's session id and the addresses to probe.
    pub fn beat(&self, beat: Heartbeat) -> Result<(Uuid, Vec<Probe>)> {
        let Heartbeat {
            host: name, start_flag, state, instance, run, probed, interval, held, ..
        } = beat;
        let two_missed =
            interval.map_or(Duration::MAX, |it| (2 * it.get() + TICK).max(LEAST_PATIENCE));
        let patience = two_missed.min(self.down_time * 3 / 5);
        self.with_host(&name, |host| {
            let living = host
                .heartbeat
                .as_ref()
                .filter(|heartbeat| self.silence(heartbeat) <= self.down_time);
            // Only a restart from the same state directory may replace a live agent.
            if living.is_some_and(|heartbeat| {
                heartbeat.run != run && !(start_flag && heartbeat.instance == instance)
            }) {
                return Err(name_is_held(&name));
            }
            let session = living.map_or_else(Uuid::new_v4, |heartbeat| heartbeat.session);
            host.pruned.retain(|id| state.orphans.contains(id));
            host.heartbeat = Some(LastHeartbeat {
                at: self.now(),
                timestamp: Timestamp::now(),
                state: state.into(),
                held: held.into(),
                patience,
                instance,
                run,
                session,
            });
            for (probe, answered) in probed {
                host.probes.entry(probe).and_modify(|result| *result = Some(answered));
            }
            Ok((session, host.probes.keys().cloned().collect()))
        })
    }

    /// Whether the last accepted heartbeat for `host` came from the agent process `run`.
    pub fn is_held_by(&self, host: &HostName, run: Uuid) -> bool {
        self.last_heartbeat(host).is_some_and(|heartbeat| heartbeat.run == run)
    }

    pub fn forget(&self, host: &HostName) {
        self.hosts.lock().remove(host);
    }

    pub fn last_heartbeat(&self, host: &HostName) -> Option<LastHeartbeat> {
        self.hosts.lock().get(host)?.heartbeat.clone()
    }

    /// When an agent was last heard from, as far as is known.
    pub fn last_heard(&self, agent: &AgentRecord) -> Timestamp {
        self.last_heartbeat(&agent.host)
            .map(|heartbeat| heartbeat.timestamp)
            .or(agent.lost_at)
            .unwrap_or(self.last_awake.max(agent.started_at))
    }

    /// The state in the agent's last heartbeat. None if the agent is dead.
    pub fn living(&self, host: &HostName) -> Option<Arc<AgentState>> {
        self.last_heartbeat(host)
            .filter(|heartbeat| self.silence(heartbeat) <= self.down_time)
            .map(|heartbeat| heartbeat.state)
    }

    pub fn is_alive(&self, host: &HostName) -> bool {
        self.living(host).is_some()
    }

    /// Whether the agent has missed two heartbeats, or been silent for 3/5 of the down time.
    pub fn is_suspect(&self, host: &HostName) -> bool {
        self.last_heartbeat(host)
            .is_none_or(|heartbeat| self.silence(&heartbeat) > heartbeat.patience)
    }

    pub fn post(&self, host: &HostName, id: LbId, ask: SyncRequest) {
        self.with_host(host, |host| {
            host.mailbox.entry(id).or_default().merge(ask);
            host.mail.notify_one();
        });
    }

    pub async fn take_notices(&self, host: &HostName) -> Vec<Notice> {
        let mail = Arc::new(Notify::new());
        let is_empty = self.with_host(host, |host| {
            std::mem::replace(&mut host.mail, mail.clone()).notify_one();
            host.mailbox.is_empty()
        });
        if is_empty {
            let _ = timeout(NOTICE_TIMEOUT, mail.notified()).await;
        }
        let mailbox = self.with_host(host, |host| match Arc::ptr_eq(&host.mail, &mail) {
            true => std::mem::take(&mut host.mailbox),
            false => HashMap::new(),
        });
        mailbox.into_iter().map(|(loadbalancer, ask)| Notice { loadbalancer, ask }).collect()
    }

    pub fn mark_for_pruning(&self, host: &HostName, orphan: LbId) {
        self.with_host(host, |host| host.pruned.insert(orphan));
        self.post(host, orphan, SyncRequest::reconcile(Ticket::default()));
    }

    pub fn is_marked_for_pruning(&self, host: &HostName, orphan: LbId) -> bool {
        self.hosts.lock().get(host).is_some_and(|host| host.pruned.contains(&orphan))
    }

    /// Sets the addresses that each agent probes. For each address with a result, returns whether
    /// any agent got an answer.
    pub fn probe(&self, mut wanted: HashMap<HostName, Vec<Probe>>) -> BTreeMap<Probe, bool> {
        let mut answered = BTreeMap::new();
        for (name, host) in self.hosts.lock().iter_mut() {
            let before = std::mem::take(&mut host.probes);
            for probe in wanted.remove(name).unwrap_or_default() {
                let result = before.get(&probe).copied().flatten();
                result
                    .into_iter()
                    .for_each(|result| *answered.entry(probe.clone()).or_default() |= result);
                host.probes.insert(probe, result);
            }
        }
        answered
    }
}
