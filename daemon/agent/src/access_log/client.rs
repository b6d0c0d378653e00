//! The agent's side: it starts the log writer, keeps it informed, and takes its news.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lbctl_api::link::{Search, SearchResult};
use lbctl_api::model::{Counters, Finding, LbId, ListenerId};
use lbctl_api::paths::ShortPath;
use lbctl_api::rpc::LogGap;
use lbctl_api::value::Timestamp;
use lbctl_api::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use rustix::thread::CapabilitySet;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::catalog::{Catalog, StreamListener};
use super::protocol::{self, Command, News, Notice, ProxyId, Settings, Source};
use super::recent::Recent;
use super::{search, segments};
use crate::process::{self, Privileges};

const DIRECTORY: &str = "logs";
const START_TIMEOUT: Duration = Duration::from_secs(3);
const SEARCH_WAIT: Duration = Duration::from_secs(5);
/// How long a failure to ship lines is reported.
const COMPLAINT_LIFE: Duration = Duration::from_secs(60);

/// What the log writer is to know of one proxy.
#[derive(Clone, Default)]
pub struct Wanted {
    pub catalog: Arc<Catalog>,
    pub streams: Arc<HashMap<ListenerId, StreamListener>>,
    pub source: Source,
    /// Rises when the source is to be opened again, though it is the same.
    pub attempt: u64,
}

#[derive(Default)]
pub struct ProxyState {
    /// None until the proxy's device has said.
    pub wanted: Option<Wanted>,
    pub recent: Recent,
    /// For nginx: what each resource has counted since this was last taken. The nil id has the sum.
    pub counted: HashMap<Uuid, Counters>,
    pub news: Arc<Notify>,
}

#[derive(Default)]
pub struct Shared {
    pub proxies: HashMap<ProxyId, ProxyState>,
    /// The proxies whose `wanted` has changed since it was sent.
    pub unsent: Vec<ProxyId>,
    /// Rises with each such change.
    pub ticket: u64,
    /// Each load balancer's last gap, and whether that is in its log.
    pub gaps: HashMap<LbId, (LogGap, bool)>,
    pub with_logs: BTreeSet<LbId>,
    /// Why there is no log writer.
    pub outage: Option<String>,
    shipping_error: Option<(Instant, String)>,
}

/// The access logs of one agent.
pub struct AccessLogs {
    root: PathBuf,
    settings: Settings,
    pub(super) shared: Mutex<Shared>,
    pub(super) has_unsent: Notify,
    /// The newest ticket that the log writer has confirmed.
    pub(super) confirmed: watch::Sender<u64>,
    searches: Semaphore,
    /// A load balancer takes one of these first, so that its searches leave room for those of others.
    turns: [tokio::sync::Mutex<()>; 16],
}

type Connection = (BufReader<OwnedReadHalf>, OwnedWriteHalf);

/// Also gives the log writer's build.
async fn connect(root: &Path) -> io::Result<(Connection, String)> {
    let socket = ShortPath::new(&root.join(protocol::SOCKET))?;
    let (from, to) = UnixStream::connect(&socket).await?.into_split();
    let mut from = BufReader::new(from);
    match timeout(START_TIMEOUT, protocol::receive(&mut from)).await?? {
        Notice::Greeting { build } => Ok(((from, to), build)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

async fn dismiss((from, mut to): Connection) -> io::Result<()> {
    protocol::send(&mut to, &Command::Exit).await?;
    timeout(START_TIMEOUT, tokio::io::copy(&mut from.take(1 << 30), &mut tokio::io::sink()))
        .await?
        .map(drop)
}

impl AccessLogs {
    /// The log writer is started once a proxy needs it.
    pub fn start(state_dir: &Path, settings: Settings) -> Arc<Self> {
        let logs = Arc::new(Self {
            root: state_dir.join(DIRECTORY),
            settings,
            shared: Mutex::default(),
            has_unsent: Notify::new(),
            confirmed: watch::Sender::default(),
            searches: Semaphore::new(2),
            turns: Default::default(),
        });
        tokio::spawn(logs.clone().stay_connected());
        logs
    }

    /// Ends the log writer of a state directory, whose agent must not be running.
    pub async fn stop_writer(state_dir: &Path) {
        if let Ok((connection, _)) = connect(&state_dir.join(DIRECTORY)).await {
            let _ = dismiss(connection).await;
        }
    }

    /// Finds the log writer of this build, or starts one.
    async fn reach_writer(&self) -> io::Result<Connection> {
        let (own_build, give_up) =
            (spawn_blocking(protocol::build).await?, Instant::now() + START_TIMEOUT);
        let mut started: Option<(process::Process, Instant)> = None;
        loop {
            match connect(&self.root).await {
                Ok((connection, build)) if build == own_build => return Ok(connection),
                Ok((connection, _)) => dismiss(connection).await?,
                Err(error) if Instant::now() > give_up => return Err(error),
                // One that finds its predecessor's lock still held exits.
                Err(_)
                    if started.as_ref().is_some_and(|(it, at)| {
                        it.is_alive() || at.elapsed() < START_TIMEOUT / 10
                    }) => {}
                Err(_) => started = Some((self.spawn_writer()?, Instant::now())),
            }
            sleep(Duration::from_millis(5)).await;
        }
    }

    fn spawn_writer(&self) -> io::Result<process::Process> {
        let mut command = tokio::process::Command::new(process::OWN_PROGRAM);
        command.arg0("lb-log-writer").arg("log-writer").arg(&self.root).current_dir("/");
        let output = File::options().write(true).open("/dev/null")?;
        process::spawn(command, output, Privileges::Inherited, CapabilitySet::empty(), None)
    }

    async fn stay_connected(self: Arc<Self>) {
        let root = self.root.clone();
        let found = spawn_blocking(move || segments::owners(&root)).await.unwrap_or_default();
        if found.is_empty() {
            self.has_unsent.notified().await;
        }
        self.shared.lock().with_logs.extend(found);
        loop {
            match self.reach_writer().await {
                Ok((from, to)) => {
                    self.shared.lock().outage = None;
                    let ended = tokio::select! { it = self.instruct(to) => it, it = self.listen(from) => it };
                    tracing::warn!(
                        error = ended.err().map(|it| it.to_string()),
                        "the log writer has ended"
                    );
                    sleep(Duration::from_millis(20)).await;
                }
                Err(error) => {
                    if self.shared.lock().outage.replace(error.to_string()).is_none() {
                        tracing::error!(%error, "cannot start the log writer");
                    }
                    sleep(START_TIMEOUT).await;
                }
            }
        }
    }

    /// Sends what differs from what this log writer has been told.
    async fn instruct(&self, mut to: OwnedWriteHalf) -> io::Result<()> {
        protocol::send(&mut to, &Command::Configure(self.settings.clone())).await?;
        let mut told = HashMap::<ProxyId, Wanted>::new();
        let mut unsent: Vec<_> = self.shared.lock().proxies.keys().copied().collect();
        loop {
            let (wishes, ticket) = {
                let mut shared = self.shared.lock();
                unsent.append(&mut shared.unsent);
                let wish = |id| (id, shared.proxies.get(&id).map(|it| it.wanted.clone()));
                (Vec::from_iter(unsent.drain(..).map(wish)), shared.ticket)
            };
            for (id, wish) in wishes {
                let before = told.remove(&id).unwrap_or_default();
                let commands = match wish {
                    None => vec![Command::Forget(id)],
                    Some(None) => Vec::new(),
                    Some(Some(wanted)) => {
                        told.entry(id).or_insert(wanted).commands_after(&before, id)
                    }
                };
                for command in commands {
                    protocol::send(&mut to, &command).await?;
                }
            }
            protocol::send(&mut to, &Command::Confirm(ticket)).await?;
            self.has_unsent.notified().await;
        }
    }

    async fn listen(&self, mut from: BufReader<OwnedReadHalf>) -> io::Result<()> {
        loop {
            match protocol::receive(&mut from).await? {
                Notice::Done(ticket) => drop(self.confirmed.send_replace(ticket)),
                Notice::News(news) => self.shared.lock().take(news),
                Notice::Greeting { .. } => {}
            }
        }
    }

    /// What is wrong with the logs as a whole.
    pub fn findings(&self) -> Vec<Finding> {
        let shared = self.shared.lock();
        let outage = shared.outage.as_ref().map(|error| {
            Finding::wrong(
                "logs",
                format!("the log writer does not run, so failed requests go unnoticed: {error}"),
                format!("see that {} can be written", self.root.display()),
            )
        });
        let complaint =
            shared.shipping_error.as_ref().filter(|(at, _)| at.elapsed() < COMPLAINT_LIFE);
        let fix = "mend it, or change lbd's access_log_syslog or access_log_file; `lbctl logs` has the lines";
        outage
            .into_iter()
            .chain(complaint.map(|(_, error)| Finding::wrong("logs", error, fix)))
            .collect()
    }

    /// Some of the load balancers that have a log here, but no proxy.
    pub fn former(&self, is_here: impl Fn(LbId) -> bool) -> Vec<LbId> {
        self.shared.lock().with_logs.iter().copied().filter(|id| !is_here(*id)).take(100).collect()
    }

    /// Finds out which load balancers have a log, after one has left.
    pub(super) async fn list_owners(&self) {
        let root = self.root.clone();
        if let Ok(found) = spawn_blocking(move || segments::owners(&root)).await {
            self.shared.lock().with_logs = found.into_iter().collect();
        }
    }

    pub async fn search(self: Arc<Self>, lb: LbId, wanted: Search) -> Result<SearchResult> {
        let busy =
            || Error::new(ErrorKind::Unavailable, "other searches are running").hint("try again");
        let own = &self.turns[lb.uuid().as_u128() as usize % self.turns.len()];
        let wait = async { (own.lock().await, self.searches.acquire().await) };
        let _turn = timeout(SEARCH_WAIT, wait).await.map_err(|_| busy())?;
        let is_wanted = |(gap, is_stored): &&(LogGap, bool)| {
            !is_stored
                && wanted.matching.since.is_none_or(|it| Timestamp::now().since(gap.to) <= it.get())
        };
        let unwritten = self.shared.lock().gaps.get(&lb).filter(is_wanted).map(|it| it.0.clone());
        let logs = self.clone();
        let found = spawn_blocking(move || search::search(&logs.root, &logs.settings, lb, &wanted));
        let mut found = found.await.map_err(Error::internal)??;
        found.gaps.extend(unwritten.map(|gap| (found.newest, gap)));
        Ok(found)
    }
}

impl Wanted {
    fn commands_after(&self, before: &Self, id: ProxyId) -> Vec<Command> {
        let is_renamed = !Arc::ptr_eq(&self.catalog, &before.catalog);
        let names = is_renamed.then(|| self.catalog.changes_from(&before.catalog));
        let is_moved = (&self.source, self.attempt) != (&before.source, before.attempt);
        let commands = [
            names.filter(|changes| !changes.is_empty()).map(|changes| Command::Name(id, changes)),
            (self.streams != before.streams).then(|| Command::Streams(id, (*self.streams).clone())),
            is_moved.then(|| Command::Follow(id, self.source.clone())),
        ];
        commands.into_iter().flatten().collect()
    }
}

impl Shared {
    fn take(&mut self, News { tallies, is_backlog, gaps, shipping_error }: News) {
        let now = Instant::now();
        for (id @ (_, kind), path, tally) in tallies {
            // The news can come before the proxy is adopted.
            let proxy = self.proxies.entry(id).or_default();
            proxy.recent.add(path, &tally, Some(now).filter(|_| !is_backlog));
            if kind == protocol::ProxyKind::Nginx {
                let ids = [path.pool.map(|id| id.uuid()), path.member.map(|id| id.uuid())];
                for id in ids.into_iter().flatten().chain([path.listener.uuid(), Uuid::nil()]) {
                    *proxy.counted.entry(id).or_default() += tally.counters();
                }
            }
            proxy.news.notify_one();
        }
        self.gaps.extend(gaps.into_iter().map(|(lb, gap, is_stored)| (lb, (gap, is_stored))));
        if let Some(error) = shipping_error {
            self.shipping_error = Some((now, error));
        }
    }
}
