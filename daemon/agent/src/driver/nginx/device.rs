//! One load balancer's nginx: starting, reloading, adopting and watching it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::OptionFuture;
use lbctl_api::Result;
use lbctl_api::link::*;
use lbctl_api::model::Counters;
use lbctl_api::model::*;
use lbctl_api::text::printable;
use lbctl_api::value::PoolProtocol;
use rustix::process::{Resource, Signal as Kill, getrlimit};
use rustix::thread::CapabilitySet;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use uuid::Uuid;

use super::config;
use super::config::{Host, MemberAddresses, Proxy};
use super::exhaustion::Exhaustion;
use super::installation::{Installation, MARKER};
use crate::access_log::{Catalog, ProxyLog, Source};
use crate::driver::addresses::Resolved;
use crate::driver::device::{Applied, Device, Signal};
use crate::driver::ports;
use crate::driver::rundir::RunDir;
use crate::process;
use crate::process::{Found, Identity, Privileges, Process, STOP_GRACE};

const CONFIG: &str = "nginx.conf";
/// The file that records the running config. The file is absent while that config is uncertain.
const JOURNAL: &str = "running.json";
const COUNTERS: &str = "ledger.json";
const TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

pub struct NginxDevice {
    id: LbId,
    root: PathBuf,
    dir: RunDir,
    privileges: Privileges,
    installation: Installation,
    host: Host,
    namespace: Option<Arc<OwnedFd>>,
    master: Option<Process>,
    /// The master has been told to finish its connections and exit.
    is_closing: bool,
    has_old_workers: bool,
    good: Option<Proxy>,
    tree: Option<Tree>,
    places: MemberAddresses,
    ledger: Uuid,
    /// Added up from the access log, because nginx keeps no statistics. The nil id has the sum.
    totals: HashMap<Uuid, Counters>,
    log: ProxyLog,
    exhaustion: Exhaustion,
}

impl NginxDevice {
    pub(super) async fn open(
        id: LbId,
        root: &Path,
        privileges: Privileges,
        installation: Installation,
        host: Host,
        log: ProxyLog,
    ) -> io::Result<Self> {
        let dir = RunDir::new(root, id, privileges);
        let (ledger, totals) =
            dir.load(COUNTERS).await.unwrap_or_else(|| (Uuid::new_v4(), HashMap::new()));
        dir.create().await?;
        let mut device = Self {
            log,
            exhaustion: Exhaustion::default(),
            good: dir.load(JOURNAL).await,
            id,
            root: root.to_owned(),
            dir,
            privileges,
            installation,
            host,
            namespace: None,
            master: None,
            is_closing: false,
            has_old_workers: false,
            tree: None,
            places: MemberAddresses::new(),
            ledger,
            totals,
        };
        // A worker outlives a master that was killed, and is no use without it.
        if let Some(found) = Found::master(&device.family().await?)
            && title(found.pid).await.contains("master")
        {
            device.master = Process::adopt(found).await?;
        }
        Ok(device)
    }

    async fn family(&self) -> io::Result<Vec<Found>> {
        Ok(process::scan(MARKER, &self.root, self.privileges.account())
            .await?
            .remove(&self.id)
            .unwrap_or_default())
    }

    fn log_source(&self) -> Source {
        let owner = self.privileges.account().map(|account| account.uid);
        Source::Datagrams { socket: self.dir.path().join(config::LOG_SOCKET), owner }
    }

    fn living_master(&self) -> Option<&Process> {
        self.master.as_ref().filter(|master| master.is_alive())
    }

    /// The pids of the current workers, and of the old workers that are finishing their
    /// connections.
    async fn workers(&self) -> (Vec<i32>, Vec<i32>) {
        let (mut current, mut old) = (Vec::new(), Vec::new());
        let Some(Process { pid, .. }) = self.living_master() else { return (current, old) };
        let children = tokio::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))
            .await
            .unwrap_or_default();
        for child in children.split_whitespace().filter_map(|child| child.parse().ok()) {
            match title(child).await {
                title if title.contains("shutting down") => old.push(child),
                title if title.contains("worker") => current.push(child),
                _ => {}
            }
        }
        (current, old)
    }

    async fn peers(&self, pids: Vec<i32>) -> HashMap<(std::net::SocketAddr, bool), u64> {
        let namespace = self.namespace.clone();
        spawn_blocking(move || super::sockets::peers(&pids, namespace.as_deref()))
            .await
            .unwrap_or_default()
    }

    async fn write_config(&self, proxy: &Proxy) -> io::Result<()> {
        self.dir
            .write(
                CONFIG,
                proxy.render(&self.host, getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX)),
            )
            .await
    }

    async fn converge(&mut self, wanted: Proxy) -> io::Result<Effect> {
        let is_running = self.living_master().is_some() && !self.is_closing;
        if is_running && self.good.as_ref() == Some(&wanted) {
            return Ok(Effect::Nothing);
        }
        if !is_running {
            process::end(&self.family().await?, &[]).await?;
            (self.master, self.is_closing) = (None, false);
            self.dir.create().await?;
            self.log.follow_afresh(self.log_source());
            self.log.confirmed().await;
        }
        // Skip the port check in a namespace, where nothing else listens. Also skip it if nginx
        // runs with no journal, because nginx's own ports would look taken.
        if self.namespace.is_none() && (self.good.is_some() || !is_running) {
            let own: Vec<_> =
                self.good.iter().filter(|_| is_running).flat_map(Proxy::sockets).collect();
            ports::check(
                &wanted.sockets().filter(|socket| !own.contains(socket)).collect::<Vec<_>>(),
                true,
            )
            .await?;
        }
        self.dir.remove_files(|name| name == JOURNAL).await?;
        self.write_config(&wanted).await?;
        let result = self.load().await;
        if result.is_ok() {
            self.good = Some(wanted);
        }
        if let Some(good) = &self.good {
            self.write_config(good).await?;
            self.dir.save(JOURNAL, good).await?;
        }
        result.map(|()| if is_running { Effect::Reload } else { Effect::Start })
    }

    /// Starts or reloads nginx. Returns once only a new worker accepts connections.
    async fn load(&mut self) -> io::Result<()> {
        let ((before, _), (log, offset)) = (self.workers().await, self.dir.open_log().await?);
        match self.living_master() {
            Some(master) => master.signal(Kill::HUP),
            None => {
                let mut command = tokio::process::Command::new(&self.installation.program);
                command
                    .args(["-p", "./", "-c", CONFIG, "-e", "stderr"])
                    .current_dir(self.dir.path());
                self.master = Some(process::spawn(
                    command,
                    log,
                    self.privileges,
                    CapabilitySet::NET_BIND_SERVICE,
                    self.namespace.clone(),
                )?);
            }
        }
        let give_up = Instant::now() + TIMEOUT;
        loop {
            sleep(POLL).await;
            let (current, _) = self.workers().await;
            if !current.is_empty() && current.iter().all(|pid| !before.contains(pid)) {
                return Ok(());
            }
            let said = self.dir.log_since(offset).await;
            let complaint = said.lines().find_map(|line| Some(line.split_once("[emerg] ")?.1));
            if complaint.is_some() || self.living_master().is_none() || Instant::now() > give_up {
                return Err(io::Error::other(format!(
                    "nginx did not take the config: {}",
                    printable(complaint.unwrap_or("it gave no reason"))
                )));
            }
        }
    }

    fn close(&mut self) {
        self.master.iter().for_each(|master| master.signal(Kill::QUIT));
        self.is_closing = true;
    }
}

async fn title(pid: i32) -> String {
    tokio::fs::read_to_string(format!("/proc/{pid}/cmdline")).await.unwrap_or_default()
}

#[async_trait]
impl Device for NginxDevice {
    async fn apply(
        &mut self,
        Desired { tree, reloads, duty, .. }: &Desired,
        resolved: &Resolved,
        namespace: Option<Arc<OwnedFd>>,
    ) -> Applied {
        (self.places, self.tree, self.namespace) =
            (config::places(tree, resolved, &self.places), Some(tree.clone()), namespace);
        let ids: HashSet<_> = tree.ids().chain([Uuid::nil()]).collect();
        self.totals.retain(|id, _| ids.contains(id));
        self.log.describe(tree, Catalog::of(tree), config::streams(tree, &self.places));
        if self.living_master().is_some() {
            self.log.follow(self.log_source());
        }
        if *duty == Duty::Finish {
            self.close();
            return Applied::default();
        }
        let (wanted, was_running) =
            (Proxy::new(tree, *reloads, &self.places), self.living_master().is_some());
        let result = match wanted.clone() {
            Some(wanted) => self.converge(wanted).await,
            None => self
                .stop(STOP_GRACE)
                .await
                .map(|()| if was_running { Effect::Stop } else { Effect::Nothing }),
        };
        let mut applied = match result {
            Ok(effect) => Applied { effect, ..Applied::default() },
            Err(error) => {
                // The last good listeners, with the members that are wanted now.
                let fallback = self
                    .good
                    .clone()
                    .zip(wanted)
                    .map(|(good, wanted)| Proxy { upstreams: wanted.upstreams, ..good });
                let effect = OptionFuture::from(fallback.map(|proxy| self.converge(proxy)))
                    .await
                    .and_then(Result::ok);
                let members: HashSet<_> = tree
                    .members()
                    .filter(|_| effect.is_some())
                    .map(|member| member.id.uuid())
                    .collect();
                let stuck =
                    tree.ids().chain([self.id.uuid()]).filter(|id| !members.contains(id)).collect();
                Applied {
                    repair: None,
                    effect: effect.unwrap_or_default(),
                    failure: Some(Failure { reason: error.to_string(), stuck }),
                }
            }
        };
        for member in tree.members().filter(|member| member.spec.admin_state_up) {
            if let Some(Err(reason)) = self.places.get(&member.id).cloned() {
                applied
                    .failure
                    .get_or_insert(Failure { reason, stuck: BTreeSet::new() })
                    .stuck
                    .insert(member.id.uuid());
            }
        }
        applied
    }

    async fn observe(&mut self) -> Observation {
        let (current, old) = self.workers().await;
        let running = self.living_master().is_some() && !self.is_closing;
        let mut seen = Observation {
            running,
            old_workers: old.len(),
            ledger: self.ledger,
            ..Observation::default()
        };
        self.has_old_workers = !old.is_empty();
        let open = self.peers([current, old].concat()).await;
        let counted = self.log.take_counters();
        if !counted.is_empty() {
            counted.into_iter().for_each(|(id, more)| *self.totals.entry(id).or_default() += more);
            let _ = self.dir.save(COUNTERS, &(self.ledger, &self.totals)).await;
        }
        self.log.annotate(&mut seen);
        if running {
            seen.symptoms.extend(self.exhaustion.symptom(self.id, &self.dir).await);
        }
        let (Some(tree), good) = (&self.tree, self.good.as_ref().filter(|_| running)) else {
            return seen;
        };
        let traffic = |id, active_connections| Traffic {
            active_connections,
            counters: self.totals.get(&id).copied().unwrap_or_default(),
            ..Traffic::default()
        };
        for PoolTree { pool, members, .. } in &tree.pools {
            let (present, mut sum) =
                (good.is_some_and(|good| good.upstreams.contains_key(&pool.id)), 0);
            for member in members {
                let place = self.places.get(&member.id).and_then(|place| place.as_ref().ok());
                let held = place
                    .and_then(|place| open.get(&(*place, pool.spec.protocol == PoolProtocol::Udp)))
                    .copied()
                    .unwrap_or(0);
                let health = match present {
                    true if !member.spec.admin_state_up => Health::Disabled,
                    true if place.is_some() => Health::Unmonitored,
                    _ => Health::Absent,
                };
                sum += held;
                seen.members.insert(
                    member.id,
                    MemberSample {
                        health,
                        traffic: traffic(member.id.uuid(), held),
                        ..MemberSample::default()
                    },
                );
            }
            seen.total.active_connections += sum;
            seen.pools
                .insert(pool.id, PoolSample { present, traffic: traffic(pool.id.uuid(), sum) });
        }
        for listener in &tree.listeners {
            let state = if good.is_some_and(|good| good.servers.contains_key(&listener.id)) {
                ListenerState::Open
            } else {
                ListenerState::Absent
            };
            let held = listener
                .spec
                .default_pool_id
                .and_then(|pool| seen.pools.get(&pool))
                .map_or(0, |pool| pool.traffic.active_connections);
            seen.listeners.insert(
                listener.id,
                ListenerSample { state, traffic: traffic(listener.id.uuid(), held) },
            );
        }
        Observation { total: traffic(Uuid::nil(), seen.total.active_connections), ..seen }
    }

    /// Stops each old worker that is connected to one of `members`. Only old workers have
    /// connections to a drained member, and nginx cannot close a single connection.
    async fn cut(&mut self, members: &BTreeSet<MemberId>) {
        for pid in self.workers().await.1 {
            let peers = self.peers(vec![pid]).await;
            let holds_one = members
                .iter()
                .filter_map(|id| self.places.get(id)?.as_ref().ok())
                .any(|place| peers.keys().any(|(peer, _)| peer == place));
            if let Some(worker) = Identity::of(pid).await.filter(|_| holds_one)
                && let Ok(Some(worker)) = Process::adopt(worker).await
            {
                worker.signal(Kill::TERM);
            }
        }
    }

    async fn signal(&mut self) -> Signal {
        let Some(master) = &self.master else { return std::future::pending().await };
        tokio::select! {
            () = master.exited() => {
                self.master = None;
                if self.is_closing { Signal::Changed } else { Signal::Died }
            }
            () = sleep(Duration::from_millis(500)), if self.has_old_workers => Signal::Changed,
            () = self.log.changed() => Signal::Changed,
        }
    }

    fn config(&self) -> String {
        let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        self.good
            .as_ref()
            .filter(|_| self.living_master().is_some())
            .map(|good| good.render(&self.host, limit))
            .unwrap_or_default()
    }

    fn pids(&self) -> Vec<i32> {
        self.living_master().map(|master| master.pid).into_iter().collect()
    }

    async fn stop(&mut self, grace: Duration) -> io::Result<()> {
        if self.master.is_some() || self.good.is_some() {
            process::end(&self.family().await?, &[(Kill::QUIT, grace)]).await?;
            (self.master, self.good, self.is_closing) = (None, None, false);
            self.log.follow(Source::None);
            self.dir.remove_files(|name| name == JOURNAL).await?;
        }
        Ok(())
    }

    async fn remove(&mut self) -> io::Result<()> {
        process::end(&self.family().await?, &[(Kill::QUIT, STOP_GRACE)]).await?;
        self.log.forget().await;
        self.dir.remove().await
    }
}
