//! What is held of one load balancer's HAProxy, and the changes that need no new worker.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use lbctl_api::link::{Health, Observation};
use lbctl_api::model::{LbId, MemberId};

use super::assets::Assets;
use super::handover::Offers;
use super::host::Host;
use super::journal::{Deployed, Entries, Journal};
use super::logs::Logs;
use super::model::{HealthByMember, Proxy};
use super::processes::Processes;
use super::runtime::Command;
use super::sampler::Sampler;
use super::{backend, binary, drift, maps, partial, plan};
use crate::access_log::{ProxyKind, ProxyLog};
use crate::driver::rundir::RunDir;
use crate::process::Found;

/// Deploys changes to one load balancer's HAProxy.
pub struct Deployer {
    pub id: LbId,
    pub host: Arc<Host>,
    pub dir: RunDir,
    pub journal: Journal,
    pub processes: Processes,
    pub assets: Assets,
    pub logs: Logs,
    pub sampler: Sampler,
    /// Whether the last attempt failed, so that a busy port is not waited for again.
    pub is_failing: bool,
    /// The members that the plugin last knew to be down.
    pub down: BTreeSet<MemberId>,
    /// The ports that other proxies are to take over in this pass.
    pub offers: Offers,
}

impl Deployer {
    /// Adopts any running processes of the load balancer. Passing `scanned` avoids a scan of all
    /// processes.
    pub async fn open(host: Arc<Host>, id: LbId, scanned: Option<Vec<Found>>) -> io::Result<Self> {
        let dir = RunDir::new(&host.root, id, host.privileges);
        dir.find_spare().await;
        let mut processes = Processes::new(host.clone(), id, dir.clone());
        let found = match scanned {
            Some(found) => found,
            None if tokio::fs::try_exists(dir.path()).await? => processes.scan().await?,
            None => Vec::new(),
        };
        let (sampler, journal) =
            (Sampler::load(dir.clone()).await, Journal::load(dir.clone()).await);
        let requests = ProxyLog::new(host.logs.clone(), (id, ProxyKind::Haproxy));
        let logs = Logs::open(dir.clone(), requests).await;
        processes.adopt(&found).await?;
        let assets = Assets { dir: dir.clone(), pems: BTreeMap::new() };
        Ok(Self {
            id,
            host,
            dir,
            journal,
            processes,
            assets,
            logs,
            sampler,
            is_failing: false,
            down: BTreeSet::new(),
            offers: Offers::new(),
        })
    }

    /// The ports that the proxy holds in the host's own network stack.
    pub fn ports(&self) -> Vec<SocketAddr> {
        let good = self
            .journal
            .good()
            .filter(|_| self.processes.is_running() && self.processes.namespace.is_none());
        good.map(|good| good.shape.binds().collect()).unwrap_or_default()
    }

    pub async fn sample(&mut self) -> Observation {
        if !self.sampler.is_just_started {
            self.logs.discard_health_changes();
        }
        if self.processes.is_running() {
            self.logs.trim_if_due().await;
        }
        let seen = self.sampler.sample(&mut self.processes, &mut self.journal).await;
        self.follow_logs();
        seen
    }

    pub fn follow_logs(&mut self) {
        self.logs.follow(&self.processes, self.journal.good().as_ref().map(|it| &it.shape));
    }

    pub fn starting_health(&self, wanted: &Proxy) -> HealthByMember {
        self.journal
            .good()
            .map(|good| plan::starting_health(&good, wanted, &self.sampler.health.all()))
            .unwrap_or_default()
    }

    /// Records `good` as running, and removes the files that only the previous config used.
    pub async fn commit(&mut self, mut good: Option<Deployed>) {
        if let (Some(good), Some(worker)) = (&mut good, &self.processes.worker)
            && worker.generation == Some(good.generation)
        {
            good.worker.get_or_insert(worker.identity);
        }
        if let (Some(before), Some(after), false) =
            (self.journal.good(), &good, self.processes.old_workers.is_empty())
        {
            let changed = partial::differing_parts(&before, &after.proxy);
            self.processes
                .old_workers
                .iter_mut()
                .filter_map(|it| it.outdated.as_mut())
                .for_each(|parts| parts.extend(&changed));
        }
        let generations =
            [&self.journal.entries.good, &good].map(|it| it.as_ref().map(|it| it.generation));
        if generations[0].is_some() && generations[0] != generations[1] {
            let _ = self.assets.remove_unused(good.as_ref().map(|it| &*it.proxy)).await;
        }
        self.journal.commit(good).await;
    }

    /// Finishes an action that an earlier daemon, or an earlier failure, left half done.
    pub async fn finish_interrupted(&mut self) {
        let Entries { good, next: Some(next) } = self.journal.entries.clone() else { return };
        if !self.processes.is_running() {
            self.journal.entries.next = None;
            return;
        }
        self.processes.resume_master().await;
        // The master answers only once any reload that it has begun is over.
        if self.processes.ask_process_list().await.is_err()
            || self.processes.connect().await.is_err()
        {
            return;
        }
        let running = self.processes.worker.as_ref().and_then(|worker| worker.generation);
        match good {
            Some(good) if good.generation == next.generation => {
                let starting = next.held.iter().map(|id| (*id, Health::Held)).collect();
                let seen = good.held.iter().map(|id| (*id, Health::Held)).collect();
                match self.send(&good.proxy, &next.proxy, (&seen, &starting), true).await {
                    Ok(()) if self.assets.write(&next.proxy, None).await.is_err() => {}
                    Ok(()) => self.commit(Some(next)).await,
                    Err(error) => tracing::warn!(%error, "cannot finish an interrupted change"),
                }
            }
            _ if running == Some(next.generation) => self.commit(Some(next)).await,
            Some(good) if running == Some(good.generation) => self.commit(Some(good)).await,
            _ => {}
        }
    }

    /// Sends runtime commands to the current worker. Call `Processes::connect` first.
    pub async fn send(
        &mut self,
        from: &Proxy,
        to: &Proxy,
        (seen, starting): (&HealthByMember, &HealthByMember),
        is_replay: bool,
    ) -> io::Result<()> {
        let certificates = self.assets.commands(from, to);
        let version = self
            .processes
            .worker
            .as_ref()
            .and_then(|it| binary::major_and_minor(&it.build.as_ref()?.0));
        let [adding, removing] =
            plan::commands(from, to, seen, starting, &backend::server_defaults(version));
        let session = self.processes.session().ok_or(io::ErrorKind::NotConnected)?;
        // Traffic moves once its new place is ready, and before its old one goes.
        for command in certificates.iter().chain(&adding) {
            session.run(command, is_replay).await?;
        }
        for maps::Replacement { name, map, needs } in maps::changed(&from.shape, &to.shape) {
            if let Some(needs) = needs {
                session
                    .run(
                        &Command::silent(format!("set map {name} {} {needs}", maps::NEEDS_KEY)),
                        is_replay,
                    )
                    .await?;
            }
            session.replace_map(&name, maps::lines(&map)).await?;
        }
        for command in &removing {
            session.run(command, is_replay).await?;
        }
        Ok(())
    }

    pub async fn adjust(&mut self, good: &Deployed, wanted: Proxy) -> io::Result<()> {
        if wanted.shape.backends.values().any(|backend| backend.check.is_some()) {
            self.sample().await;
        }
        let (seen, starting) = (self.sampler.health.all(), self.starting_health(&wanted));
        let next = Deployed {
            binding: good.binding,
            worker: good.worker,
            ..Deployed::new(wanted, good.generation, &starting)
        };
        self.journal.entries.next = Some(next.clone());

        // A full disk must not block a drain, so a failed save is ignored. At worst, a crash at
        // this point costs a reload.
        let (_, connected) = tokio::join!(self.journal.save(), self.processes.connect());
        connected?;
        if let Some(drift) =
            self.processes.worker.as_ref().and_then(|worker| drift::of_worker(good, worker))
        {
            return Err(io::Error::other(drift.describe()));
        }
        self.send(&good.proxy, &next.proxy, (&seen, &starting), false).await?;
        // Write certificates only after HAProxy has accepted them, so that a bad one cannot break a
        // restart.
        let written =
            self.assets.write(&next.proxy, Some(&*good.proxy).filter(|it| it.shape.has_maps)).await;
        if next.proxy.certificates != good.proxy.certificates {
            written?;
        }
        self.commit(Some(next)).await;
        Ok(())
    }
}
