//! The loop of one load balancer, and its whole pass.

use std::io;
use std::ops::ControlFlow::{self, Break};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lbctl_api::link::*;
use lbctl_api::model::LbId;
use lbctl_api::rpc::LogLine;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

use crate::agent::{Agent, next_resync};
use crate::checks::Checks;
use crate::driver::{Applied, Device, Driver, Resolved, Signal};
use crate::network::{VipPort, Watched};
use crate::process::STOP_GRACE;
use crate::resolver::Resolver;

pub(super) const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(4);
/// Lets a burst of health changes share one observation.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// Keeps a proxy that dies at once from being restarted in a tight loop.
const RESTART_SPACING: Duration = Duration::from_millis(250);

/// How long requests in flight get to finish when another host is waiting for the address.
pub(super) const HANDOVER_GRACE: Duration = Duration::from_millis(100);
/// How often to look at the helpers that announce an address, and at a pair's roles.
const HELPER_POLL: Duration = Duration::from_millis(500);

/// What the saved state lacks.
pub(super) enum Unsaved {
    Patch(Patch),
    Whole,
}

pub struct Reconciler {
    pub(super) agent: Arc<Agent>,
    pub(super) id: LbId,
    wake: Arc<Notify>,
    pub(super) driver: Option<Arc<dyn Driver>>,
    pub(super) device: Option<Box<dyn Device>>,
    pub(super) port: VipPort,
    pub(super) checks: Checks,
    is_standby: bool,
    pub(super) unsaved: Option<Unsaved>,
    /// How many patches the saved state has. None if it may not be up to date.
    pub(super) saved_patches: Option<usize>,
    /// The session in which `desired` was fetched.
    pub(super) session: Option<uuid::Uuid>,
    /// Whether the last whole pass left all of `desired` live.
    pub(super) is_live: bool,
    pub(super) resyncs: u128,
    /// The last desired state, which stays in force while the plugin is unreachable.
    pub(super) desired: Option<Desired>,
    /// Whether the plugin may want something else by now.
    pub(super) may_be_outdated: bool,
    pub(super) resolver: Resolver,
    pub(super) is_orphan: bool,
    /// The id of the last log line that went into a report.
    logs_sent: Option<u64>,
    pub(super) last_failure: Option<String>,
    retry_delay: Duration,
    pub(super) next_reconcile: Instant,
    next_restart: Instant,
    /// Changes do not put this off, so that names are looked up again however many changes come.
    pub(super) next_resync: Instant,
}

impl Reconciler {
    pub fn new(
        agent: Arc<Agent>,
        id: LbId,
        wake: Arc<Notify>,
        driver: Option<Arc<dyn Driver>>,
    ) -> Self {
        Self {
            port: VipPort::new(id, agent.options.networks.clone()),
            checks: Checks::default(),
            is_standby: false,
            unsaved: None,
            saved_patches: None,
            session: None,
            is_live: false,
            resyncs: 0,
            agent,
            id,
            wake,
            driver,
            device: None,
            desired: None,
            may_be_outdated: false,
            resolver: Resolver::default(),
            is_orphan: false,
            logs_sent: None,
            last_failure: None,
            retry_delay: FIRST_RETRY,
            next_reconcile: Instant::now(),
            next_restart: Instant::now(),
            next_resync: Instant::now(),
        }
    }

    /// Holds `busy` until the first pass is over.
    pub async fn run(mut self, mut busy: Option<mpsc::Sender<()>>) {
        while self.pass().await.is_continue() {
            drop(busy.take());
            self.save().await;
            self.wait_for_work().await;
        }
    }

    async fn wait_for_work(&mut self) {
        while self.wait().await.is_continue() {}
    }

    async fn wait(&mut self) -> ControlFlow<()> {
        let signal = async {
            match &mut self.device {
                Some(device) => device.signal().await,
                None => std::future::pending().await,
            }
        };
        let (port, was_standby) = (&self.port, self.is_standby);
        let changed = async {
            while !port.needs_repair() && port.is_standby().await == was_standby {
                sleep(HELPER_POLL).await;
            }
        };
        let signal = tokio::select! {
            signal = signal => signal,
            () = self.checks.changed.notified() => {
                self.next_reconcile = Instant::now();
                sleep(DEBOUNCE / 5).await;
                return Break(());
            }
            () = sleep(HELPER_POLL).then(|()| changed), if port.has_helpers() => {
                if port.needs_repair() { Signal::Died } else { return Break(()) }
            }
            () = self.wake.notified() => return Break(()),
            () = sleep_until(self.next_reconcile) => {
                return if self.skip_resync().await { ControlFlow::Continue(()) } else { Break(()) };
            }
        };
        // The helpers' own poll would never come due between these.
        if let (Signal::Poll, false, Some(device)) =
            (signal, self.port.has_helpers(), &mut self.device)
            && !device.has_news().await
        {
            return ControlFlow::Continue(());
        }
        if signal == Signal::Drifted {
            self.next_reconcile = Instant::now();
            return Break(());
        }
        if signal == Signal::Died {
            tracing::warn!("the proxy died");
            self.retry_delay = FIRST_RETRY;
            sleep_until(self.next_restart).await;
            (self.next_reconcile, self.next_restart) =
                (Instant::now(), Instant::now() + RESTART_SPACING);
            return Break(());
        }
        tokio::select! {
            () = sleep(DEBOUNCE) => {}
            () = self.wake.notified() => {}
        }
        Break(())
    }

    async fn pass(&mut self) -> ControlFlow<()> {
        // Clear any pending wake-up, because this pass handles it.
        self.wake.notified().now_or_never();
        let request =
            self.agent.with_slot(self.id, |slot| slot.pending.take()).flatten().unwrap_or_default();
        let mut outcome = None;
        if request.reconcile || Instant::now() >= self.next_reconcile {
            let members;
            (outcome, members) = self.reconcile(request.reconcile).await?;
            if request == SyncRequest::reconcile(request.ticket)
                && let Some(members) = members
                && let Some(outcome) = outcome.take()
            {
                let report =
                    PatchReport { loadbalancer: self.id, ticket: request.ticket, outcome, members };
                self.report_patch(report).await;
                return ControlFlow::Continue(());
            }
        }
        if let Some(device) = self.device.as_mut().filter(|_| !request.cut.is_empty()) {
            device.cut(&request.cut).await;
        }
        let (mut observation, config) = match &mut self.device {
            Some(device) => (device.observe().await, request.config.then(|| device.config())),
            None => (Observation::default(), request.config.then(String::new)),
        };
        if self.is_orphan && !observation.running {
            // Files with no process serve nobody, and the store can rebuild them if it comes back.
            return self.remove(STOP_GRACE).await;
        }
        self.is_standby = self.port.is_standby().await;
        observation.is_standby = self.is_standby;
        observation.is_vip_unheld = self.is_standby && self.port.is_vip_unheld().await;
        let addresses = self.port.addresses().await;
        self.checks.annotate(&mut observation);
        let logs = if request.logs { self.unsent_logs().await } else { Vec::new() };
        let is_on_a_network = self.desired.as_ref().is_some_and(|desired| desired.plug.is_some());
        self.agent.with_slot(self.id, |slot| {
            slot.addresses = addresses;
            (slot.is_running, slot.is_orphan, slot.is_on_a_network) =
                (observation.running, self.is_orphan, is_on_a_network)
        });
        let report = StateReport {
            loadbalancer: self.id,
            ticket: request.ticket,
            outcome,
            observation,
            config,
            logs,
        };
        self.send(Report::State(Box::new(report))).await;
        ControlFlow::Continue(())
    }

    /// For a plugin of the first release, which keeps the newest lines itself.
    async fn unsent_logs(&mut self) -> Vec<LogLine> {
        let search = Search { after: self.logs_sent, limit: LOG_LINES_KEPT, ..Search::default() };
        let found = self.agent.options.logs.clone().search(self.id, search).await;
        found.inspect(|it| self.logs_sent = Some(it.newest)).map(|it| it.lines).unwrap_or_default()
    }

    /// Sends a report, unless the plugin is unreachable. The agent reports everything again after
    /// reconnecting.
    pub(super) async fn send(&mut self, report: Report) {
        if self.agent.is_connected()
            && let Err(error) = self.agent.link.report(&self.agent.options.host, report).await
        {
            tracing::debug!(%error, "cannot report to the plugin");
            self.next_reconcile = self.next_reconcile.min(Instant::now() + FIRST_RETRY * 4);
        }
    }

    /// Also gives the members that have changed, if nothing else has.
    async fn reconcile(
        &mut self,
        is_asked: bool,
    ) -> ControlFlow<(), (Option<Outcome>, Option<MemberSamples>)> {
        let (is_due, is_resync) =
            (Instant::now() >= self.next_reconcile, Instant::now() >= self.next_resync);
        if is_resync {
            self.next_resync = next_resync(self.agent.started, Instant::now());
        }
        self.next_reconcile = self.next_resync;
        let last = self.desired.as_ref().map(|it| (it.revision, it.duty));
        let orders = match (self.fetch_changes(is_asked).await, &mut self.desired) {
            (Some(Changes::Patch(patch)), Some(desired)) => {
                desired.patch(&patch);
                let patched = if is_due { None } else { self.take_patch(&patch).await };
                self.unsaved = Some(Unsaved::Patch(patch));
                if let Some((outcome, members)) = patched {
                    return ControlFlow::Continue((Some(outcome), members));
                }
                self.desired.clone().map(|it| DesiredState::Run(it.into()))
            }
            (Some(Changes::Whole(orders)), _) => Some(orders),
            _ => None,
        };
        self.reconcile_whole(orders, last, is_resync).await.map_continue(|outcome| (outcome, None))
    }

    /// `last` is the revision and the duty of the pass before.
    async fn reconcile_whole(
        &mut self,
        orders: Option<DesiredState>,
        last: Option<(u64, Duty)>,
        is_resync: bool,
    ) -> ControlFlow<(), Option<Outcome>> {
        self.is_live = false;
        let (desired, is_fresh) = match (orders, self.agent.options.saved_state.clone()) {
            (Some(DesiredState::Run(desired)), _) => (Some(*desired), true),
            (Some(DesiredState::Remove), _) => {
                return self.remove(STOP_GRACE).await.map_continue(|()| None);
            }
            (Some(DesiredState::Yield), _) => {
                return self.remove(HANDOVER_GRACE).await.map_continue(|()| None);
            }
            (Some(DesiredState::Unknown), _) => {
                let _ = self.open().await;
                let _ = self.port.adopt(self.pids().first().copied()).await;
                if !std::mem::replace(&mut self.is_orphan, true) && self.is_serving().await {
                    tracing::warn!(
                        "the store has no record of this proxy; it keeps serving until `lbctl agent prune`"
                    );
                }
                return ControlFlow::Continue(None);
            }
            (None, Some(saved_state)) if self.desired.is_none() => {
                (saved_state.load(self.id).await, false)
            }
            (None, _) => (self.desired.clone(), false),
        };
        let Some(desired) = desired.filter(|_| is_fresh || !self.is_orphan) else {
            return ControlFlow::Continue(None);
        };
        self.is_orphan = false;
        let is_repeat = last == Some((desired.revision, desired.duty));
        // Cached names are refreshed between changes, so that a user's change does not wait for DNS.
        let resolved = self.resolver.resolve(&desired.tree, is_repeat || is_resync).await;
        let (Applied { effect, failure, repair }, is_parked) =
            match self.apply(&desired, &resolved, is_repeat, is_fresh).await {
                Ok(Some(applied)) => (applied, false),
                Ok(None) => (Applied::default(), true),
                Err(error) => {
                    let stuck = desired.tree.ids().chain([self.id.uuid()]).collect();
                    (
                        Applied {
                            failure: Some(Failure { reason: error.to_string(), stuck }),
                            ..Applied::default()
                        },
                        false,
                    )
                }
            };
        self.log_result(
            desired.revision,
            effect,
            failure.as_ref().map(|failure| failure.reason.as_str()),
        );
        repair.iter().for_each(|story| tracing::warn!("{story}"));
        let outcome = Outcome {
            ticket: desired.ticket,
            revision: desired.revision,
            effect,
            failure,
            duty: desired.duty,
            is_parked,
            repair,
        };
        self.is_live = outcome.failure.is_none() && !is_parked && desired.duty == Duty::Serve;
        if is_fresh
            && self.unsaved.is_none()
            && self.desired.as_ref().is_none_or(|last| !is_repeat || last.tree != desired.tree)
        {
            self.unsaved = Some(Unsaved::Whole);
        }
        self.desired = Some(desired);
        ControlFlow::Continue(Some(outcome))
    }

    async fn is_serving(&mut self) -> bool {
        match &mut self.device {
            Some(device) => device.observe().await.running,
            None => false,
        }
    }

    /// Opens the device if needed. None if this load balancer has no driver yet.
    pub(super) async fn open(&mut self) -> io::Result<Option<&mut Box<dyn Device>>> {
        if let (None, Some(driver)) = (&self.device, &self.driver) {
            self.device = Some(driver.open(self.id).await?);
        }
        Ok(self.device.as_mut())
    }

    pub(super) fn pids(&self) -> Vec<i32> {
        self.device.as_ref().map(|device| device.pids()).unwrap_or_default()
    }

    /// Returns None while waiting for another host to release the address.
    async fn apply(
        &mut self,
        desired: &Desired,
        resolved: &Resolved,
        is_repeat: bool,
        is_fresh: bool,
    ) -> io::Result<Option<Applied>> {
        self.driver = self
            .agent
            .options
            .drivers
            .iter()
            .find(|driver| driver.provider().driver == desired.driver)
            .cloned();
        self.open().await.map_err(|error| {
            io::Error::other(format!("cannot prepare the proxy's directory: {error}"))
        })?;
        if is_fresh && desired.plug.is_none() {
            self.find_moving_ports(Some(&desired.tree)).await;
        }
        let mut namespace = None;
        if let Some(plug) = &desired.plug {
            self.port.adopt(self.pids().first().copied()).await?;
            if !is_fresh {
                self.port.defer_to_successor().await?;
            }
            let vips = desired.tree.loadbalancer.spec.vips().collect();
            let Some(connected) = self.port.connect(plug, vips, desired.duty, is_repeat).await?
            else {
                return Ok(None);
            };
            namespace = Some(connected.0);
        }
        let device = self.device.as_mut().ok_or_else(|| {
            io::Error::other(format!("this agent has no {} driver", desired.driver))
        })?;
        let (mut checked, is_adopted) =
            (desired.clone(), self.desired.is_none() && !device.pids().is_empty());
        let kinds = self
            .driver
            .as_ref()
            .map(|driver| driver.provider().agent_monitor_types)
            .unwrap_or_default();
        self.checks
            .sync(&mut checked.tree, &kinds, resolved, namespace.clone(), is_adopted)
            .await?;
        if desired.plug.as_ref().is_some_and(|it| it.replicas.is_some()) {
            // Its routes decide whether it gets clients. One that comes late is still served.
            checked.duty = Duty::Serve;
        }
        let applied = device.apply(&checked, resolved, namespace).await;
        let proxy =
            device.pids().first().map(|&pid| Watched { pid, admin_socket: device.admin_socket() });
        self.port.announce(proxy, desired.duty, is_fresh && is_repeat).await?;
        Ok(Some(applied))
    }

    /// Logs a result once, and schedules the retry of a failure.
    pub(super) fn log_result(&mut self, revision: u64, effect: Effect, failure: Option<&str>) {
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
}
