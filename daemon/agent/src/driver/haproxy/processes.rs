//! One load balancer's master and workers: starting, reaching, replacing and ending them.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lbctl_api::model::{LbId, MemberId};
use lbctl_api::text::printable;
use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::files::{ADMIN_SOCKET, CONFIG, MASTER_SOCKET};
use super::handover::HANDSHAKE_TIME;
use super::host::{Host, MARKER};
use super::runtime::{ProcessList, Session, ask_master};
use super::worker::Worker;
use crate::driver::rundir::RunDir;
use crate::process;
use crate::process::{Found, Identity, OpenPort, Process};

/// For HAProxy to check a config, start or reload.
pub const TIMEOUT: Duration = Duration::from_secs(20);

pub const POLL: Duration = Duration::from_millis(1);

/// The handle of each stream in `show sess` that one of `members` serves.
fn streams_to<'a>(
    sessions: &'a str,
    members: &BTreeSet<MemberId>,
) -> impl Iterator<Item = &'a str> {
    sessions.lines().filter_map(|line| {
        let server: Uuid = line
            .split_whitespace()
            .find_map(|word| word.strip_prefix("srv="))?
            .split('_')
            .next()?
            .parse()
            .ok()?;
        Some(line.split_once(':')?.0).filter(|_| members.contains(&server.into()))
    })
}

/// Builds an error from the alerts in HAProxy's output.
pub fn complaint(action: &str, output: &str) -> io::Error {
    let alerts = output.lines().filter(|line| line.starts_with("[ALERT]"));
    let mut lines: Vec<_> =
        alerts.map(|line| line.split_once(" : ").map_or(line, |(_, text)| text)).take(2).collect();
    if lines.is_empty() {
        lines.push(output.lines().next_back().unwrap_or("it gave no reason"));
    }
    io::Error::other(format!(
        "HAProxy {action}: {}",
        printable(&lines.join("; ").chars().take(500).collect::<String>())
    ))
}

/// Differs from an earlier one if a client or an administrator has connected, or a file has come or gone.
#[derive(Clone, Copy, PartialEq)]
pub struct Pulse {
    worker: i32,
    sessions: u64,
    files_changed: SystemTime,
}

pub struct Processes {
    host: Arc<Host>,
    id: LbId,
    dir: RunDir,
    /// The network namespace that a new master starts in.
    pub namespace: Option<Arc<OwnedFd>>,
    master: Option<Process>,
    /// The worker that takes new connections.
    pub worker: Option<Worker>,
    pub old_workers: Vec<Worker>,
    /// When the running HAProxy stopped answering.
    pub silent_since: Option<Instant>,
    /// Whether the worker left the last ping unanswered.
    pub is_frozen: bool,
    /// For the next start or reload.
    pub time_limit: Duration,
}

impl Processes {
    pub fn new(host: Arc<Host>, id: LbId, dir: RunDir) -> Self {
        Self {
            host,
            id,
            dir,
            namespace: None,
            master: None,
            worker: None,
            old_workers: Vec::new(),
            silent_since: None,
            is_frozen: false,
            time_limit: TIMEOUT,
        }
    }

    /// Adopts the master among `found`. Returns whether there was one.
    pub async fn adopt(&mut self, found: &[Found]) -> io::Result<bool> {
        let Some(master) = Found::master(found) else { return Ok(false) };
        self.master = Process::adopt(master).await?;
        // A daemon that died while it replaced a master has left the old one listening.
        let is_stray = |it: &&Found| it.identity != master && it.parent != master.pid;
        if found.iter().any(|it| is_stray(&it)) && self.connect().await.is_ok() {
            for stray in found.iter().filter(is_stray) {
                Process::adopt(stray.identity)
                    .await?
                    .inspect(|process| process.signal(Signal::USR1));
            }
        }
        self.find_old_workers().await;
        tracing::info!(pid = master.pid, "adopted a running HAProxy");
        Ok(true)
    }

    /// Waits for the master to exit. Safe to cancel.
    pub async fn exited(&mut self) {
        match &self.master {
            Some(master) => master.exited().await,
            None => std::future::pending().await,
        }
        self.master = None;
    }

    /// Closes the ports. The workers finish their open connections, and are tracked as old workers.
    pub fn soft_stop(&mut self) {
        self.old_workers.extend(self.worker.take());
        self.master.take().inspect(|master| master.signal(Signal::USR1));
    }

    pub async fn scan(&self) -> io::Result<Vec<Found>> {
        Ok(process::scan(MARKER, &self.host.root, self.host.tuning.account)
            .await?
            .remove(&self.id)
            .unwrap_or_default())
    }

    pub fn is_running(&self) -> bool {
        self.master.as_ref().is_some_and(Process::is_alive)
    }

    pub fn pids(&self) -> Vec<i32> {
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

    pub fn session(&mut self) -> Option<&mut Session> {
        self.worker.as_mut()?.session.as_mut()
    }

    /// Finds out quickly whether the worker is frozen, and notes since when.
    pub async fn ping(&mut self) -> bool {
        let asked = Instant::now();
        let is_frozen = match self.session() {
            Some(session) => session.is_frozen().await,
            None => false,
        };
        if is_frozen {
            self.silent_since.get_or_insert(asked);
        }
        self.is_frozen = is_frozen;
        is_frozen
    }

    /// None unless the proxy is well and has no client.
    pub async fn pulse(&mut self) -> Option<Pulse> {
        let (master, dir) = (self.master.as_ref()?.pid, self.dir.path().to_owned());
        if self.ping().await {
            return None;
        }
        let info =
            self.session()?.info().await.ok().filter(|it| !it.stopping && it.connections == 0)?;
        let look = move || {
            Found::read(master).filter(|it| !it.is_suspended)?;
            std::fs::metadata(dir).ok()?.modified().ok()
        };
        let files_changed = tokio::task::spawn_blocking(look).await.ok()??;
        Some(Pulse { worker: info.pid, sessions: info.sessions?, files_changed })
    }

    /// The session of the worker that takes new connections.
    pub async fn connect(&mut self) -> io::Result<&mut Session> {
        if let Some(session) = self.session() {
            match session.info().await {
                Ok(info) if info.stopping => self.old_workers.extend(self.worker.take()),
                Ok(_) => {}
                Err(_) => self.worker = None,
            }
        }
        if self.worker.is_none() {
            let mut session = Session::open(&self.dir.path().join(ADMIN_SOCKET)).await?;
            let info = session.info().await?;
            let identity = Identity::of(info.pid).await.filter(|_| !info.stopping);
            let identity = identity.ok_or_else(|| io::Error::other("the worker is leaving"))?;
            self.worker = Some(Worker {
                outdated: Some(BTreeSet::new()),
                generation: info.generation,
                build: info.build,
                session: Some(session),
                ..Worker::new(identity)
            });
        }
        self.session().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Finds the old workers that this daemon has had no session with.
    pub async fn find_old_workers(&mut self) {
        let family = ProcessList::ask(&self.dir.path().join(MASTER_SOCKET)).await;
        for pid in family.map(|family| family.old_workers).unwrap_or_default() {
            let is_new = |found: &Identity| self.old_workers.iter().all(|it| it.identity != *found);
            let worker = Identity::of(pid).await.filter(is_new).map(Worker::new);
            self.old_workers.extend(worker);
        }
    }

    /// Ends the oldest workers, with their connections, while there are more than the host allows.
    pub async fn limit_old_workers(&mut self) {
        let excess = self
            .host
            .most_old_workers
            .map_or(0, |most| self.old_workers.len().saturating_sub(most));
        self.old_workers.sort_by_key(|it| it.identity.started);
        for Worker { identity, .. } in self.old_workers.iter().take(excess) {
            if let Ok(Some(process)) = Process::adopt(*identity).await {
                tracing::warn!(
                    pid = identity.pid,
                    "there are too many old workers, so the oldest is ended"
                );
                process.signal(Signal::TERM);
            }
        }
    }

    /// Closes the members' connections one stream at a time, because an old worker refuses
    /// `shutdown sessions server`.
    pub async fn cut_connections(&mut self, members: &BTreeSet<MemberId>) {
        let _ = self.connect().await;
        for worker in self.worker.iter_mut().chain(&mut self.old_workers) {
            let sessions = worker.ask(&self.dir, "show sess").await.unwrap_or_default();
            for stream in streams_to(&sessions, members) {
                if worker.ask(&self.dir, &format!("shutdown session {stream}")).await.is_err() {
                    break;
                }
            }
        }
    }

    /// Whether the worker that answers now runs `generation`.
    pub async fn runs(&mut self, generation: Uuid) -> bool {
        self.connect().await.is_ok()
            && self.worker.as_ref().is_some_and(|worker| worker.generation == Some(generation))
    }

    /// Runs `show proc`. A master that is suspended meanwhile is resumed, not taken for dead.
    pub async fn ask_process_list(&self) -> io::Result<ProcessList> {
        let keep_awake = async {
            loop {
                sleep(100 * POLL).await;
                self.resume_master().await;
            }
        };
        tokio::select! {
            list = self.ask_until_answered() => list,
            never = keep_awake => never,
        }
    }

    /// The master briefly refuses connections during each start and reload.
    async fn ask_until_answered(&self) -> io::Result<ProcessList> {
        let give_up = Instant::now() + TIMEOUT / 4;
        loop {
            match ProcessList::ask(&self.dir.path().join(MASTER_SOCKET)).await {
                Err(_) if self.is_running() && Instant::now() < give_up => sleep(POLL).await,
                result => {
                    return result.map_err(|error| {
                        io::Error::other(format!("HAProxy's master does not answer: {error}"))
                    });
                }
            }
        }
    }

    /// Reloads. With no `before`, the master's socket is gone, so the master gets a signal.
    pub async fn replace_worker(
        &mut self,
        before: Option<&ProcessList>,
        generation: Uuid,
        log_offset: u64,
    ) -> io::Result<()> {
        // HAProxy 2.6 answers nothing, so the result is read from `show proc` on every version.
        match before {
            Some(_) => drop(ask_master(&self.dir.path().join(MASTER_SOCKET), "reload").await),
            None => self.master.iter().for_each(|master| master.signal(Signal::USR2)),
        }
        let give_up = Instant::now() + self.time_limit;
        while Instant::now() < give_up {
            let after = self
                .ask_process_list()
                .await
                .ok()
                .filter(|after| before.is_none_or(|before| after.reloads > before.reloads));
            if !self.is_running() || after.as_ref().is_some_and(|after| after.last_reload_failed) {
                return Err(complaint("did not reload", &self.dir.log_since(log_offset).await));
            }
            // `runs` keeps asking the old worker until that worker stops accepting connections.
            if after.is_some() && self.runs(generation).await {
                return Ok(());
            }
            sleep(POLL).await;
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "HAProxy did not finish reloading"))
    }

    pub async fn end(&mut self) -> io::Result<()> {
        (self.worker, self.silent_since) = (None, None);
        self.old_workers.clear();
        process::end(&self.scan().await?, &[]).await?;
        self.master = None;
        Ok(())
    }

    /// Starts a second master beside the running one, moves the `ports` to it, and lets the first
    /// finish its connections.
    pub async fn replace_master(
        &mut self,
        generation: Uuid,
        old: &[Found],
        ports: Vec<OpenPort>,
    ) -> io::Result<()> {
        self.end_relays().await;
        let (master, worker) = (self.master.take(), self.worker.take());
        if let Err(error) = self.launch(generation, old).await {
            (self.master, self.worker) = (master, worker);
            return Err(error);
        }
        for port in &ports {
            port.prefer_successor();
            port.ignore_new_clients();
        }
        sleep(HANDSHAKE_TIME).await;
        // Each gets the signal itself, in case the old master cannot pass it on.
        for one in old {
            Process::adopt(one.identity).await?.inspect(|process| process.signal(Signal::USR1));
        }
        self.old_workers.extend(worker);
        Ok(())
    }

    /// Makes every worker serve its own clients, because it will have no newer one to relay to.
    pub async fn end_relays(&mut self) {
        for worker in self.worker.iter_mut().chain(&mut self.old_workers) {
            worker.is_cut_off = true;
            for id in worker.relays.clone().into_keys() {
                worker.set_relay(&self.dir, id, false).await;
            }
        }
    }

    /// Resumes the master if a signal has suspended it, and says whether one had.
    pub async fn resume_master(&self) -> bool {
        let Some(master) = &self.master else { return false };
        let is_suspended = Found::of(master.pid).await.is_some_and(|it| it.is_suspended);
        if is_suspended {
            master.signal(Signal::CONT);
        }
        is_suspended
    }

    /// Whether the master's working directory is still the run directory. It reads its config there.
    pub async fn is_in_directory(&self) -> bool {
        let place = async |path: PathBuf| {
            tokio::fs::metadata(path).await.ok().map(|it| (it.dev(), it.ino()))
        };
        let Some(master) = &self.master else { return false };
        let own = place(format!("/proc/{}/cwd", master.pid).into()).await;
        own.is_some() && own == place(self.dir.path().into()).await
    }

    /// Starts a master on the config that is on disk, and waits until its worker runs `generation`.
    /// If that fails, ends every process but those in `spared`.
    pub async fn launch(&mut self, generation: Uuid, spared: &[Found]) -> io::Result<()> {
        let host = self.host.clone();
        let _turn = host.starts.acquire().await.map_err(io::Error::other)?;
        host.mend_link().await?;
        let (log, offset) = self.dir.open_log().await?;
        let mut command = tokio::process::Command::new(&host.link);
        command
            .args(["-W", "-S", &MARKER.value(&self.dir.home), "-f", CONFIG])
            .current_dir(self.dir.path());
        let spawned = process::spawn(
            command,
            log,
            host.privileges,
            CapabilitySet::NET_BIND_SERVICE,
            self.namespace.clone(),
        );
        self.master = Some(spawned.map_err(|error| {
            io::Error::other(format!("cannot run {}: {error}", host.binary.display()))
        })?);
        let give_up = Instant::now() + self.time_limit;
        while !self.runs(generation).await {
            // An earlier master's worker answers on the socket until the new one takes it.
            self.worker = None;
            if !self.is_running() || Instant::now() > give_up {
                let mut started = self.scan().await?;
                started.retain(|it| spared.iter().all(|other| other.identity != it.identity));
                self.master = None;
                process::end(&started, &[]).await?;
                return Err(complaint("did not start", &self.dir.log_since(offset).await));
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}
