//! Makes one host match what the plugin wants.

mod resolver;
mod tender;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lbctl_api::link::{Ask, Heartbeat, PluginLink, Ticket};
use lbctl_api::model::{AgentState, LbId};
use lbctl_api::value::HostName;
use lbctl_api::{Error, Result};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use crate::driver::Driver;
use crate::sync::lock;
use tender::Tender;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);
/// How long the start waits for first reports, so that early clients see true statuses.
const FIRST_PASS_PATIENCE: Duration = Duration::from_secs(3);
const RECONCILE: Ask =
    Ask { ticket: Ticket(0), reconcile: true, config: false, cut: BTreeSet::new() };

/// The agent's handle on the task that tends one load balancer.
#[derive(Default)]
struct Slot {
    /// Asks merge here, so a burst of changes costs one pass.
    pending: Option<Ask>,
    wake: Arc<Notify>,
    is_running: bool,
    is_orphan: bool,
}

pub struct Agent {
    host: HostName,
    link: Arc<dyn PluginLink>,
    drivers: Vec<Arc<dyn Driver>>,
    slots: Mutex<HashMap<LbId, Slot>>,
}

impl Agent {
    pub fn new(
        host: HostName,
        link: Arc<dyn PluginLink>,
        drivers: Vec<Arc<dyn Driver>>,
    ) -> Arc<Self> {
        Arc::new(Self { host, link, drivers, slots: Mutex::default() })
    }

    /// Registers, adopts what runs and starts what should, then carries on in the background.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        self.heartbeat(true).await?;
        tokio::spawn(self.clone().keep_beating());
        // Each task holds a sender until its first pass is over.
        let (busy, mut all_done) = mpsc::channel::<()>(1);
        for driver in &self.drivers {
            for id in driver.existing().await.map_err(Error::internal)? {
                self.post(id, RECONCILE, Some(driver), Some(&busy));
            }
        }
        for id in self.link.assignments(&self.host).await? {
            if !lock(&self.slots).contains_key(&id) {
                self.post(id, RECONCILE, None, Some(&busy));
            }
        }
        drop(busy);
        let _ = timeout(FIRST_PASS_PATIENCE, all_done.recv()).await;
        self.heartbeat(false).await?;
        tokio::spawn(self.clone().keep_listening());
        tokio::spawn(self.clone().keep_resyncing());
        Ok(())
    }

    /// How many proxies run on this host.
    pub fn instances(&self) -> usize {
        lock(&self.slots).values().filter(|slot| slot.is_running).count()
    }

    fn post(
        self: &Arc<Self>,
        id: LbId,
        ask: Ask,
        driver: Option<&Arc<dyn Driver>>,
        busy: Option<&mpsc::Sender<()>>,
    ) {
        let mut slots = lock(&self.slots);
        let slot = slots.entry(id).or_insert_with(|| {
            let slot = Slot { pending: Some(RECONCILE), ..Slot::default() };
            let tender = Tender::new(self.clone(), id, slot.wake.clone(), driver.cloned());
            let task = tokio::spawn(
                tender.run(busy.cloned()).instrument(tracing::info_span!("lb", id = %id.short())),
            );
            tokio::spawn(self.clone().free_slot_after(task, id));
            slot
        });
        slot.pending.get_or_insert_default().merge(ask);
        slot.wake.notify_one();
    }

    /// Even a task that panics frees its slot, so that the next resync starts another.
    async fn free_slot_after(self: Arc<Self>, task: tokio::task::JoinHandle<()>, id: LbId) {
        let ended_well = task.await.is_ok();
        let unanswered = lock(&self.slots).remove(&id).and_then(|slot| slot.pending);
        if let Some(ask) = unanswered.filter(|_| ended_well) {
            self.post(id, ask, None, None);
        }
    }

    fn with_slot<T>(&self, id: LbId, action: impl FnOnce(&mut Slot) -> T) -> Option<T> {
        lock(&self.slots).get_mut(&id).map(action)
    }

    async fn heartbeat(&self, start_flag: bool) -> Result<()> {
        let mut orphans: Vec<_> = lock(&self.slots)
            .iter()
            .filter(|(_, slot)| slot.is_orphan)
            .map(|(id, _)| *id)
            .collect();
        orphans.sort();
        let mut state = AgentState {
            version: env!("CARGO_PKG_VERSION").into(),
            device_drivers: self.drivers.iter().map(|driver| driver.name().into()).collect(),
            instances: self.instances(),
            orphans,
            ..AgentState::default()
        };
        for driver in &self.drivers {
            let (version, findings) = driver.checkup().await;
            state.proxy_versions.extend(version.map(|version| (driver.name().into(), version)));
            state.findings.extend(findings);
        }
        self.link
            .heartbeat(Heartbeat { host: self.host.clone(), start_flag, state })
            .await
            .map(drop)
    }

    async fn keep_beating(self: Arc<Self>) {
        loop {
            sleep(REPORT_INTERVAL).await;
            if let Err(error) = self.heartbeat(false).await {
                tracing::warn!(%error, "a heartbeat failed");
            }
        }
    }

    async fn keep_listening(self: Arc<Self>) {
        loop {
            match self.link.notices(&self.host).await {
                Ok(notices) => notices
                    .into_iter()
                    .for_each(|notice| self.post(notice.loadbalancer, notice.ask, None, None)),
                Err(error) => {
                    tracing::warn!(%error, "cannot hear from the plugin");
                    sleep(REPORT_INTERVAL).await;
                }
            }
        }
    }

    /// Each task reconciles on its own timer; this finds load balancers that have no task.
    async fn keep_resyncing(self: Arc<Self>) {
        loop {
            sleep(RESYNC_INTERVAL).await;
            for id in self.link.assignments(&self.host).await.unwrap_or_default() {
                if !lock(&self.slots).contains_key(&id) {
                    self.post(id, RECONCILE, None, None);
                }
            }
        }
    }
}
