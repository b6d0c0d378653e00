//! One load balancer's HAProxy: what is known of it, and what to do when a change fails.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lbctl_api::link::{Desired, Duty, Effect, Failure, Health, Observation};
use lbctl_api::model::{CertificateId, LbId, MemberId, Tree};
use lbctl_api::rpc::LogLine;
use lbctl_api::value::Secret;
use serde::{Deserialize, Serialize};
use tokio::net::UnixDatagram;
use tokio::time::Instant;
use uuid::Uuid;

use super::files::{JOURNAL, LEDGER};
use super::ledger::Ledger;
use super::model::{Proxy, Shape};
use super::runtime::Session;
use super::{Host, MARKER};
use crate::driver::access_log::{self, AccessLog};
use crate::driver::haproxy::files::LOG_SOCKET;
use crate::driver::rundir::RunDir;
use crate::driver::{Applied, Device, Resolved, Signal, ports};
use crate::process::{self, Found, Identity, Process, STOP_GRACE};

/// How often to look while there are old workers or removed servers to clear away.
const CHORE_INTERVAL: Duration = Duration::from_millis(500);

/// A proxy as it was, or is about to be, handed to HAProxy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deployed {
    pub proxy: Arc<Proxy>,
    pub generation: Uuid,
    /// Members that get no traffic until their checks pass.
    pub held: BTreeSet<MemberId>,
}

/// Written ahead of each action, so that a daemon killed part way can finish it with no reload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    /// The last proxy that ran.
    pub good: Option<Deployed>,
    pub next: Option<Deployed>,
}

pub struct Worker {
    pub identity: Identity,
    pub generation: Option<Uuid>,
    /// Its version, and the most connections that it can hold.
    pub build: Option<(String, u64)>,
    /// None for an old worker that can be reached only through the master.
    pub session: Option<Session>,
}

#[derive(Clone, Debug, Default)]
pub struct Condition {
    pub health: Health,
    pub last_check: Option<String>,
    /// HAProxy's name for that result.
    pub outcome: String,
}

/// The resources that totals are kept and reported for, enabled or not.
#[derive(Default)]
pub struct Roster {
    pub tree: Option<Tree>,
    pub ids: HashSet<Uuid>,
}

pub struct HaproxyDevice {
    pub(super) host: Arc<Host>,
    pub(super) id: LbId,
    pub(super) dir: RunDir,
    pub(super) pems: BTreeMap<CertificateId, Secret>,
    access_log: Option<AccessLog>,
    pub(super) namespace: Option<Arc<OwnedFd>>,
    pub(super) journal: Journal,
    /// What haproxy.cfg holds, which is behind the journal while the disk is full.
    pub(super) on_disk: Option<Deployed>,
    pub(super) master: Option<Process>,
    pub(super) worker: Option<Worker>,
    pub(super) old_workers: Vec<Worker>,
    pub(super) announcements: UnixDatagram,
    pub(super) ledger: Ledger,
    pub(super) saved_ledger: Ledger,
    pub(super) roster: Roster,
    pub(super) conditions: BTreeMap<MemberId, Condition>,
    /// Removed servers that HAProxy still lists, and when each was first seen so.
    pub(super) leaving: HashMap<String, Instant>,
    pub(super) silent_since: Option<Instant>,
    /// Whether it started from nothing in this very pass, so that its state is known without asking.
    pub(super) is_newborn: bool,
    pub(super) log_trimmed_at: Instant,
    /// Whether the last attempt failed, so that a busy port is not waited for again.
    pub(super) is_failing: bool,
}

impl HaproxyDevice {
    pub(super) async fn open(
        host: Arc<Host>,
        id: LbId,
        scanned: Option<Vec<Found>>,
    ) -> io::Result<Self> {
        let dir = RunDir::new(&host.root, id, host.privileges);
        let has_history = tokio::fs::try_exists(&dir.path).await?;
        let ledger = dir.load(LEDGER).await.unwrap_or_else(Ledger::new);
        let journal: Journal = dir.load(JOURNAL).await.unwrap_or_default();
        let mut device = Self {
            announcements: dir.prepare(LOG_SOCKET).await?,
            on_disk: journal.good.clone().filter(|_| journal.next.is_none()),
            journal,
            saved_ledger: ledger.clone(),
            ledger,
            host,
            id,
            dir,
            pems: BTreeMap::new(),
            access_log: None,
            namespace: None,
            master: None,
            worker: None,
            old_workers: Vec::new(),
            roster: Roster::default(),
            conditions: BTreeMap::new(),
            leaving: HashMap::new(),
            silent_since: None,
            is_newborn: false,
            log_trimmed_at: Instant::now(),
            is_failing: false,
        };
        let family = match scanned {
            Some(family) => family,
            None if has_history => device.family().await?,
            None => Vec::new(),
        };
        if let Some(master) = Found::master(&family) {
            device.master = Process::adopt(master).await?;
            device.find_old_workers().await;
            if let Some(good) = device.good() {
                device.open_access_log(&good, true).await?;
            }
            tracing::info!(pid = master.pid, "adopted a running HAProxy");
        }
        Ok(device)
    }

    pub(super) async fn family(&self) -> io::Result<Vec<Found>> {
        Ok(process::scan(MARKER, &self.host.root, self.host.tuning.account)
            .await?
            .remove(&self.id)
            .unwrap_or_default())
    }

    pub(super) async fn open_access_log(&mut self, proxy: &Proxy, afresh: bool) -> io::Result<()> {
        if proxy.shape.frontends.values().any(|frontend| frontend.access_log)
            && (afresh || self.access_log.is_none())
        {
            self.access_log =
                Some(AccessLog::new(self.dir.prepare(access_log::SOCKET).await?, |_| true));
        }
        Ok(())
    }

    pub(super) fn is_running(&self) -> bool {
        self.master.as_ref().is_some_and(Process::is_alive)
    }

    pub(super) fn good(&self) -> Option<Arc<Proxy>> {
        self.journal.good.as_ref().map(|good| good.proxy.clone())
    }

    /// After a failed change: the last good shape, with the members that are wanted now.
    async fn fall_back(
        &mut self,
        wanted: &Proxy,
        tree: &Tree,
        resolved: &Resolved,
    ) -> io::Result<Effect> {
        let Some(good) = self.good() else { return Ok(Effect::Nothing) };
        let mut shape = good.shape.clone();
        if !self.is_running() {
            // With no traffic to protect, serve what is still wanted and can be bound.
            shape = wanted.shape.clone();
            shape.frontends.retain(|_, frontend| {
                frontend.binds.iter().all(|bind| ports::try_bind(*bind, false).is_ok())
            });
            if shape.frontends.is_empty() || shape == wanted.shape {
                shape = good.shape.clone();
            }
        }
        let mut proxy = Proxy::new(shape, tree, resolved, Some(&good)).0;
        if self.is_running() {
            // A certificate may be what failed, and must not hold the members up.
            proxy.certificates.clone_from(&good.certificates);
        }
        self.converge(proxy).await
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
        (self.namespace, self.pems) = (namespace, desired.pems.clone());
        let tree = &desired.tree;
        self.roster = Roster { tree: Some(tree.clone()), ids: tree.ids().collect() };
        if desired.duty == Duty::Finish {
            self.close().await;
            return Applied::default();
        }
        self.finish_interrupted().await;

        let good = self.good();
        let built = Shape::new(tree, desired.reloads, self.host.tuning)
            .map(|shape| Shape { pair: desired.plug.as_ref().and_then(|plug| plug.pair), ..shape })
            .map(|shape| Proxy::new(shape, tree, resolved, good.as_deref()));
        let (wanted, unplaced) = built.unzip();
        let result = match &wanted {
            Some(wanted) => self.converge(wanted.clone()).await,
            None => self.halt(STOP_GRACE).await,
        };
        self.is_failing = result.is_err();
        let mut applied = match result {
            Ok(effect) => Applied { effect, failure: None },
            Err(error) => {
                let effect = match &wanted {
                    Some(wanted) => {
                        self.fall_back(wanted, tree, resolved).await.unwrap_or_default()
                    }
                    None => Effect::Nothing,
                };
                let running = self.good().filter(|_| self.is_running());
                let mut stuck = Proxy::differences(wanted.as_ref(), running.as_deref());
                stuck.insert(self.id.uuid());
                if self.journal.next.is_some() {
                    // An action failed part way, so nothing can be vouched for.
                    stuck.extend(&self.roster.ids);
                }
                Applied { effect, failure: Some(Failure { reason: error.to_string(), stuck }) }
            }
        };
        for (id, reason) in unplaced.into_iter().flatten() {
            applied
                .failure
                .get_or_insert(Failure { reason, stuck: BTreeSet::new() })
                .stuck
                .insert(id.uuid());
        }
        applied
    }

    async fn observe(&mut self) -> Observation {
        self.look().await
    }

    async fn cut(&mut self, members: &BTreeSet<MemberId>) {
        self.cut_connections(members).await;
    }

    async fn signal(&mut self) -> Signal {
        let exited = async {
            match &self.master {
                Some(master) => master.exited().await,
                None => std::future::pending().await,
            }
        };
        let has_chores =
            !self.old_workers.is_empty() || !self.leaving.is_empty() || self.silent_since.is_some();
        // What HAProxy says is only a prompt to ask it properly.
        let mut ignored = [0; 1];
        tokio::select! {
            () = exited => {
                (self.master, self.is_failing) = (None, false);
                Signal::Died
            }
            _ = self.announcements.recv(&mut ignored) => Signal::Stirred,
            () = tokio::time::sleep(CHORE_INTERVAL), if has_chores => Signal::Stirred,
        }
    }

    fn config(&self) -> String {
        self.journal
            .good
            .as_ref()
            .filter(|_| self.is_running())
            .map(Deployed::config)
            .unwrap_or_default()
    }

    fn take_logs(&self) -> Vec<LogLine> {
        self.access_log.as_ref().map(AccessLog::take).unwrap_or_default()
    }

    fn pids(&self) -> Vec<i32> {
        let master =
            self.master.as_ref().filter(|master| master.is_alive()).map(|master| master.pid);
        master
            .into_iter()
            .flat_map(|master| {
                [Some(master), self.worker.as_ref().map(|worker| worker.identity.pid)]
            })
            .flatten()
            .collect()
    }

    async fn stop(&mut self, grace: Duration) -> io::Result<()> {
        self.halt(grace).await.map(drop)
    }

    async fn remove(&mut self) -> io::Result<()> {
        self.stop(STOP_GRACE).await?;
        self.dir.remove().await
    }
}
