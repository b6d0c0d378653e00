//! One load balancer's HAProxy, as the agent sees it, and what runs when a change fails.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lbctl_api::link::{Desired, Duty, Effect, Failure, Observation, Patch, Symptom};
use lbctl_api::model::{LbId, MemberId, ProblemKind, Tree};
use tokio::time::Instant;
use uuid::Uuid;

use super::deploy::Deployer;
use super::files::ADMIN_SOCKET;
use super::host::Host;
use super::journal::Deployed;
use super::model::{Proxy, Shape, Tuning};
use super::partial::{Parts, Withheld};
use super::plan::Plan;
use super::processes::Pulse;
use super::repair::Repair;
use super::{partial, plan};
use crate::driver::addresses::Resolved;
use crate::driver::device::{Applied, Device, Patched, Signal};
use crate::driver::ports;
use crate::process::{Found, STOP_GRACE};

/// The polling interval while old workers or removed servers remain to be cleaned up.
const CLEANUP_INTERVAL: Duration = Duration::from_millis(500);

/// Keeps a proxy that something changes again and again from being reloaded in a tight loop.
const REPAIR_SPACING: Duration = Duration::from_secs(2);

pub struct HaproxyDevice {
    id: LbId,
    tuning: Tuning,
    deployer: Deployer,
    withheld: Withheld,
    /// Ports of this proxy that are to move to a proxy of this host.
    moving_ports: Vec<SocketAddr>,
    /// What the present pass has mended.
    repair: Option<String>,
    next_repair: Instant,
    /// Whether the last observation found nothing wrong.
    is_calm: bool,
    /// Oldest first. The second of three that are alike lets the plugin see that the rates are zero.
    pulses: [Option<Pulse>; 3],
}

impl HaproxyDevice {
    pub async fn open(host: Arc<Host>, id: LbId, scanned: Option<Vec<Found>>) -> io::Result<Self> {
        Ok(Self {
            id,
            tuning: host.tuning,
            deployer: Deployer::open(host, id, scanned).await?,
            withheld: Withheld::default(),
            moving_ports: Vec::new(),
            repair: None,
            next_repair: Instant::now(),
            is_calm: false,
            pulses: [None; 3],
        })
    }

    async fn converge(&mut self, wanted: Proxy) -> io::Result<Effect> {
        let deployer = &mut self.deployer;
        if wanted.shape.frontends.is_empty() {
            return deployer.halt(STOP_GRACE).await;
        }
        // The agent does not rely on the plugin for this.
        if !deployer.host.allows_extra_lines && wanted.shape.extra_lines().next().is_some() {
            return Err(io::Error::other(
                "it has extra lines, and lbd was started without --allow-extra-config",
            ));
        }
        let mut plan =
            deployer.journal.certain().map(|good| (plan::plan(&good.proxy, &wanted), good));
        // A runtime change finds its own faults, and must stay quick.
        let is_quick = matches!(plan, Some((Plan::Runtime, _)))
            && deployer.processes.silent_since.is_none()
            && deployer.sampler.drift.is_none();
        if deployer.processes.is_running()
            && !is_quick
            && let Some(Repair { story, needs_reload }) = deployer.examine().await?
        {
            (self.repair, self.next_repair) = (Some(story), Instant::now() + REPAIR_SPACING);
            plan = plan.filter(|_| !needs_reload);
        }
        if !deployer.processes.is_running() {
            return deployer.start(wanted).await.map(|()| Effect::Start);
        }
        match plan {
            Some((Plan::Nothing, _)) => return Ok(Effect::Nothing),
            Some((Plan::Runtime, good)) => match deployer.adjust(&good, wanted.clone()).await {
                Ok(()) => return Ok(Effect::Runtime),
                Err(error) => tracing::warn!(%error, "a runtime change failed; reloading instead"),
            },
            Some((Plan::Reload, _)) | None => {}
        }
        deployer.reload(wanted).await.map(|()| Effect::Reload)
    }

    /// Offers the moving ports to their next proxies. If that is not possible, closes them first, since
    /// a proxy that this one swaps ports with would wait for them for ever.
    async fn offer_ports(&mut self, wanted: Option<&Proxy>) -> io::Result<()> {
        let (ports, deployer) = (std::mem::take(&mut self.moving_ports), &mut self.deployer);
        if ports.is_empty() {
            return Ok(());
        }
        deployer.offers =
            deployer.host.handovers.offer(self.id, deployer.processes.pids(), &ports).await;
        let Some(good) = deployer.journal.good().filter(|_| deployer.offers.is_empty()) else {
            return Ok(());
        };
        if wanted
            .is_none_or(|it| it.shape.binds().all(|bind| good.shape.binds().any(|own| own == bind)))
        {
            return Ok(());
        }
        let mut rest = Proxy::clone(&good);
        rest.shape
            .frontends
            .values_mut()
            .for_each(|it| it.binds.retain(|bind| !ports.contains(bind)));
        rest.shape.frontends.retain(|_, it| !it.binds.is_empty());
        self.converge(rest).await.map(drop)
    }

    /// Runs `shape` with the members that are wanted now, and with the certificates among `parts`.
    async fn run_part(
        &mut self,
        shape: Shape,
        parts: &Parts,
        desired: &Desired,
        resolved: &Resolved,
    ) -> io::Result<Effect> {
        let good = self.deployer.journal.good();
        let mut proxy = Proxy::new(shape, &desired.tree, resolved, good.as_deref()).0;
        self.deployer.assets.pems.clone_from(&desired.pems);
        for (id, is) in proxy.certificates.iter_mut().filter(|(id, _)| !parts.contains(&id.uuid()))
        {
            if let Some(was) =
                good.as_ref().and_then(|good| good.certificates.get(id)).filter(|was| *was != is)
            {
                *is = was.clone();
                self.deployer.assets.pems.remove(id);
            }
        }
        self.converge(proxy).await
    }

    /// After a failed change, runs as much of `wanted` as does not depend on what failed.
    async fn fall_back(
        &mut self,
        wanted: &Proxy,
        desired: &Desired,
        resolved: &Resolved,
    ) -> Effect {
        let (mut effect, none) = (Effect::Nothing, Parts::new());
        if !self.deployer.processes.is_running() {
            // With no traffic to protect, serve what is still wanted and can be bound.
            let mut shape = wanted.shape.clone();
            shape
                .frontends
                .retain(|_, it| it.binds.iter().all(|bind| ports::try_bind(*bind, false).is_ok()));
            if !shape.frontends.is_empty() && shape != wanted.shape {
                effect = self.run_part(shape, &none, desired, resolved).await.unwrap_or_default();
            }
        }
        let Some(good) = self.deployer.journal.good() else { return effect };
        self.withheld.update(&good, wanted);
        // A group that is alone has just failed.
        for parts in Some(self.withheld.groups.clone())
            .filter(|groups| groups.len() > 1)
            .into_iter()
            .flatten()
        {
            let shape = self
                .deployer
                .journal
                .good()
                .and_then(|good| partial::merge(&good.shape, &wanted.shape, &parts));
            if let Some(shape) = shape {
                effect = effect
                    .max(self.run_part(shape, &parts, desired, resolved).await.unwrap_or_default());
            }
        }
        let Some(good) = self.deployer.journal.good() else { return effect };
        effect.max(
            self.run_part(good.shape.clone(), &none, desired, resolved).await.unwrap_or_default(),
        )
    }

    /// What does not run as in `wanted`.
    fn stuck(&self, wanted: Option<&Proxy>, tree: &Tree) -> BTreeSet<Uuid> {
        let running = self.deployer.journal.good().filter(|_| self.deployer.processes.is_running());
        let mut stuck = Proxy::differences(wanted, running.as_deref());
        if let Some((wanted, running)) = wanted.zip(running) {
            wanted.shape.backends.keys().for_each(|id| _ = stuck.remove(&id.uuid()));
            wanted.shape.frontends.keys().for_each(|id| _ = stuck.remove(&id.uuid()));
            stuck.extend(partial::differing_parts(wanted, &running));
        }
        stuck.insert(self.id.uuid());
        if self.deployer.journal.entries.next.is_some() || self.deployer.sampler.drift.is_some() {
            // An action failed part way, or the proxy was tampered with, so nothing is known to be deployed.
            stuck.extend(tree.ids());
        }
        stuck
    }
}

#[async_trait]
impl Device for HaproxyDevice {
    async fn apply(
        &mut self,
        desired: &Desired,
        resolved: &Resolved,
        namespace: Option<Arc<OwnedFd>>,
    ) -> Applied {
        (self.deployer.processes.namespace, self.deployer.assets.pems) =
            (namespace, desired.pems.clone());
        let tree = &desired.tree;
        let kept: Vec<_> = self
            .deployer
            .ports()
            .into_iter()
            .filter(|port| tree.tcp_ports().any(|own| own == *port))
            .collect();
        self.deployer.host.handovers.withdraw(self.id, &kept);
        self.deployer.down.clone_from(&desired.down);
        self.deployer.host.handovers.note_ports(self.id, self.deployer.ports());
        self.deployer.sampler.follow(tree);
        if desired.duty == Duty::Finish {
            self.deployer.close().await;
            return Applied::default();
        }
        self.deployer.finish_interrupted().await;

        let good = self.deployer.journal.good();
        let built = Shape::new(tree, desired.reloads, self.tuning)
            .map(|shape| {
                let plug = desired.plug.as_ref();
                Shape {
                    pair: plug.and_then(|it| it.pair),
                    replicas: plug.and_then(|it| it.replicas.clone()),
                    ..shape
                }
                .sparing(good.as_ref().map(|it| &it.shape))
            })
            .map(|shape| Proxy::new(shape, tree, resolved, good.as_deref()));
        let (wanted, unresolved) = built.unzip();
        wanted
            .as_ref()
            .inspect(|it| self.deployer.logs.describe(tree, &it.shape, Some(desired.revision)));
        let result = match (self.offer_ports(wanted.as_ref()).await, &wanted) {
            (Err(error), _) => Err(error),
            (Ok(()), Some(wanted)) => self.converge(wanted.clone()).await,
            (Ok(()), None) => self.deployer.halt(STOP_GRACE).await,
        };
        self.deployer.is_failing = result.is_err();
        let (effect, failure) = match result {
            Ok(effect) => {
                self.withheld = Withheld::default();
                (effect, None)
            }
            Err(error) => {
                let effect = match &wanted {
                    Some(wanted) => self.fall_back(wanted, desired, resolved).await,
                    None => Effect::Nothing,
                };
                self.deployer
                    .journal
                    .good()
                    .inspect(|it| self.deployer.logs.describe(tree, &it.shape, None));
                (
                    effect,
                    Some(Failure {
                        reason: error.to_string(),
                        stuck: self.stuck(wanted.as_ref(), tree),
                    }),
                )
            }
        };
        self.deployer.offers.clear();
        let mut applied = Applied {
            effect,
            repair: self.repair.take().filter(|_| failure.is_none() || effect != Effect::Nothing),
            failure,
        };
        for (id, reason) in unresolved.into_iter().flatten() {
            applied
                .failure
                .get_or_insert(Failure { reason, stuck: BTreeSet::new() })
                .stuck
                .insert(id.uuid());
        }
        applied
    }

    async fn patch(&mut self, desired: &Desired, patch: &Patch) -> Option<Patched> {
        self.deployer.patch(desired, patch).await
    }

    async fn is_quiet(&mut self) -> bool {
        let pulse = self.deployer.processes.pulse().await.filter(|_| self.is_calm);
        self.pulses.rotate_left(1);
        self.pulses[2] = pulse;
        pulse.is_some() && self.pulses == [pulse; 3]
    }

    async fn observe(&mut self) -> Observation {
        let mut seen = self.deployer.sample().await;
        self.deployer.logs.requests.annotate(&mut seen);
        let warn = |kind, text| Symptom::warning(self.id.uuid(), kind, text);
        if let Some(drift) = self.deployer.sampler.drift {
            let text = format!("does not run as it was set up: {}", drift.describe());
            seen.symptoms.push(warn(ProblemKind::ProxyDrifted, text));
        }
        self.is_calm = seen.symptoms.is_empty() && self.deployer.processes.silent_since.is_none();
        seen
    }

    async fn cut(&mut self, members: &BTreeSet<MemberId>) {
        self.deployer.processes.cut_connections(members).await;
    }

    async fn signal(&mut self) -> Signal {
        let Deployer { processes, logs, sampler, is_failing, .. } = &mut self.deployer;
        let has_work = processes.silent_since.is_some();
        let has_cleanup =
            has_work || sampler.has_servers_to_delete() || !processes.old_workers.is_empty();
        let has_drifted = sampler.drift.is_some() && !*is_failing;
        tokio::select! {
            () = processes.exited() => {
                *is_failing = false;
                Signal::Died
            }
            () = logs.changed() => Signal::Changed,
            () = tokio::time::sleep_until(self.next_repair), if has_drifted => {
                self.next_repair = Instant::now() + REPAIR_SPACING;
                Signal::Drifted
            }
            () = tokio::time::sleep(CLEANUP_INTERVAL), if has_cleanup => {
                if has_work { Signal::Changed } else { Signal::Poll }
            }
        }
    }

    async fn has_news(&mut self) -> bool {
        let Deployer { processes, sampler, journal, .. } = &mut self.deployer;
        sampler.has_news(processes, journal).await
    }

    fn pids(&self) -> Vec<i32> {
        self.deployer.processes.pids()
    }

    fn admin_socket(&self) -> Option<PathBuf> {
        self.deployer.processes.is_running().then(|| self.deployer.dir.path().join(ADMIN_SOCKET))
    }

    fn ports(&self) -> Vec<SocketAddr> {
        self.deployer.ports()
    }

    fn hand_over(&mut self, ports: Vec<SocketAddr>) {
        self.moving_ports = ports;
    }

    fn config(&self) -> String {
        self.deployer
            .journal
            .entries
            .good
            .as_ref()
            .filter(|_| self.deployer.processes.is_running())
            .map(Deployed::config)
            .unwrap_or_default()
    }

    async fn stop(&mut self, grace: Duration) -> io::Result<()> {
        self.offer_ports(None).await?;
        self.deployer.halt(grace).await.map(drop)
    }

    async fn remove(&mut self) -> io::Result<()> {
        self.stop(STOP_GRACE).await?;
        self.deployer.logs.requests.forget().await;
        self.deployer.dir.remove().await
    }
}
