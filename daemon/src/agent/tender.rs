//! The task that tends one load balancer. A slow or broken one delays no other.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::link::*;
use lbctl_api::model::LbId;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

use super::resolver::Resolver;
use super::{Agent, RESYNC_INTERVAL};
use crate::driver::{Applied, Device, Driver, Signal};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(4);
/// Lets a burst of health changes share one observation.
const SETTLE: Duration = Duration::from_millis(100);
/// Keeps a proxy that dies at once from being restarted in a tight loop.
const RESTART_SPACING: Duration = Duration::from_millis(250);

pub struct Tender {
    agent: Arc<Agent>,
    id: LbId,
    wake: Arc<Notify>,
    driver: Option<Arc<dyn Driver>>,
    device: Option<Box<dyn Device>>,
    /// The last orders, which stand while the plugin cannot be reached.
    desired: Option<Desired>,
    resolver: Resolver,
    is_orphan: bool,
    last_failure: Option<String>,
    retry_delay: Duration,
    next_reconcile: Instant,
    next_restart: Instant,
}

impl Tender {
    pub fn new(
        agent: Arc<Agent>,
        id: LbId,
        wake: Arc<Notify>,
        driver: Option<Arc<dyn Driver>>,
    ) -> Self {
        Self {
            agent,
            id,
            wake,
            driver,
            device: None,
            desired: None,
            resolver: Resolver::default(),
            is_orphan: false,
            last_failure: None,
            retry_delay: FIRST_RETRY,
            next_reconcile: Instant::now(),
            next_restart: Instant::now(),
        }
    }

    /// Holds `busy` until the first pass is over.
    pub async fn run(mut self, mut busy: Option<mpsc::Sender<()>>) {
        while self.pass().await.is_continue() {
            drop(busy.take());
            self.rest().await;
        }
    }

    async fn rest(&mut self) {
        let signal = async {
            match &mut self.device {
                Some(device) => device.signal().await,
                None => std::future::pending().await,
            }
        };
        let signal = tokio::select! {
            signal = signal => signal,
            () = self.wake.notified() => return,
            () = sleep_until(self.next_reconcile) => return,
        };
        if signal == Signal::Died {
            tracing::warn!("the proxy died");
            self.retry_delay = FIRST_RETRY;
            sleep_until(self.next_restart).await;
            (self.next_reconcile, self.next_restart) =
                (Instant::now(), Instant::now() + RESTART_SPACING);
            return;
        }
        tokio::select! {
            () = sleep(SETTLE) => {}
            () = self.wake.notified() => {}
        }
    }

    async fn pass(&mut self) -> ControlFlow<()> {
        let ask =
            self.agent.with_slot(self.id, |slot| slot.pending.take()).flatten().unwrap_or_default();
        let mut outcome = None;
        if ask.reconcile || Instant::now() >= self.next_reconcile {
            outcome = self.reconcile().await?;
        }
        if let Some(device) = self.device.as_mut().filter(|_| !ask.cut.is_empty()) {
            device.cut(&ask.cut).await;
        }
        let (observation, config) = match &mut self.device {
            Some(device) => (device.observe().await, ask.config.then(|| device.config())),
            None => (Observation::default(), ask.config.then(String::new)),
        };
        if self.is_orphan && !observation.running {
            // Files with no process serve nobody, and the store can rebuild them if it comes back.
            return self.remove().await.map_continue(drop);
        }
        self.agent.with_slot(self.id, |slot| {
            (slot.is_running, slot.is_orphan) = (observation.running, self.is_orphan)
        });
        let report =
            StateReport { loadbalancer: self.id, ticket: ask.ticket, outcome, observation, config };
        self.send(Report::State(Box::new(report))).await;
        ControlFlow::Continue(())
    }

    async fn send(&self, report: Report) {
        if let Err(error) = self.agent.link.report(&self.agent.host, report).await {
            tracing::warn!(%error, "cannot report to the plugin");
        }
    }

    async fn reconcile(&mut self) -> ControlFlow<(), Option<Outcome>> {
        self.next_reconcile = Instant::now() + RESYNC_INTERVAL;
        let desired = match self.agent.link.orders(&self.agent.host, self.id).await {
            Ok(Orders::Run(desired)) => Some(desired),
            Ok(Orders::Remove) => return self.remove().await,
            Ok(Orders::Unknown) => {
                let _ = self.open().await;
                if !std::mem::replace(&mut self.is_orphan, true) && self.is_serving().await {
                    tracing::warn!(
                        "the store has no record of this proxy; it keeps serving until `lbctl agent prune`"
                    );
                }
                return ControlFlow::Continue(None);
            }
            Err(error) => {
                tracing::warn!(%error, "no orders from the plugin; keeping the last");
                self.desired.clone()
            }
        };
        let Some(desired) = desired else { return ControlFlow::Continue(None) };
        self.is_orphan = false;
        let Applied { effect, failure } = self.apply(&desired).await;
        self.note(
            desired.revision,
            effect,
            failure.as_ref().map(|failure| failure.reason.as_str()),
        );
        let outcome =
            Outcome { ticket: desired.ticket, revision: desired.revision, effect, failure };
        self.desired = Some(desired);
        ControlFlow::Continue(Some(outcome))
    }

    async fn is_serving(&mut self) -> bool {
        match &mut self.device {
            Some(device) => device.observe().await.running,
            None => false,
        }
    }

    /// None when no driver has anything of this load balancer.
    async fn open(&mut self) -> io::Result<Option<&mut Box<dyn Device>>> {
        if let (None, Some(driver)) = (&self.device, &self.driver) {
            self.device = Some(driver.open(self.id).await?);
        }
        Ok(self.device.as_mut())
    }

    async fn apply(&mut self, desired: &Desired) -> Applied {
        let tree = &desired.tree;
        // A user's change does not wait for names that are already known to be looked up again.
        let is_repeat = self.desired.as_ref().is_some_and(|last| last.revision == desired.revision);
        let resolved = self.resolver.resolve(tree, is_repeat).await;
        self.driver =
            self.agent.drivers.iter().find(|driver| driver.name() == desired.driver).cloned();
        let reason = match self.open().await {
            Ok(Some(device)) => return device.apply(desired, &resolved).await,
            Ok(None) => format!("this agent has no {} driver", desired.driver),
            Err(error) => format!("cannot prepare the proxy's directory: {error}"),
        };
        Applied {
            effect: Effect::Nothing,
            failure: Some(Failure { reason, stuck: tree.ids().chain([self.id.uuid()]).collect() }),
        }
    }

    /// Logs a result once, and schedules the retry of a failure.
    fn note(&mut self, revision: u64, effect: Effect, failure: Option<&str>) {
        match failure {
            Some(reason) => {
                if self.last_failure.as_deref() != failure {
                    tracing::error!(revision, reason, "cannot deploy; retrying");
                }
                self.next_reconcile = Instant::now() + self.retry_delay;
                self.retry_delay = (self.retry_delay * 2).min(SLOWEST_RETRY);
            }
            None => {
                if effect != Effect::Nothing || self.last_failure.is_some() {
                    tracing::info!(revision, ?effect, "deployed");
                }
                self.retry_delay = FIRST_RETRY;
            }
        }
        self.last_failure = failure.map(String::from);
    }

    async fn remove(&mut self) -> ControlFlow<(), Option<Outcome>> {
        let removed = match self.open().await {
            Ok(Some(device)) => device.remove().await,
            other => other.map(drop),
        };
        if let Err(error) = removed {
            self.note(0, Effect::Nothing, Some(&format!("cannot remove the proxy: {error}")));
            return ControlFlow::Continue(None);
        }
        tracing::info!("removed");
        self.send(Report::Removed(self.id)).await;
        ControlFlow::Break(())
    }
}
