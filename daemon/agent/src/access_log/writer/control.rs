//! The log writer's main task: it takes the agent's commands, and sends it news.

use std::collections::{HashMap, VecDeque};
use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lbctl_api::paths::ShortPath;
use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::recorder::{Input, Outbox, Recorder};
use super::sources::{self, Age, Ring};
use crate::access_log::protocol::{self, Command, News, Notice, ProxyId, SOCKET, Source};
use crate::files::{bind_datagram, remove_if_present};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const FINISHED_KEPT: usize = 256;
/// Each holds up to 64 kB of lines.
const INPUTS_QUEUED: usize = 256;
const NEWS_SPACING: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_secs(5);
/// How long a log writer with nothing to read waits for its first agent.
const FIRST_WAIT: Duration = Duration::from_secs(5);
/// A frozen worker must not hold up the commands for other proxies.
const OPEN_TIMEOUT: Duration = Duration::from_millis(500);

type Follower = (watch::Sender<Age>, JoinHandle<()>);

struct Control {
    recorder: mpsc::Sender<Input>,
    outbox: Arc<Outbox>,
    rings: HashMap<ProxyId, HashMap<i32, Follower>>,
    sockets: HashMap<ProxyId, (PathBuf, u64, JoinHandle<()>)>,
    /// The sources that could not be opened, to try again.
    unopened: HashMap<ProxyId, Source>,
    /// The other sources. HAProxy closes the connection to a ring that stays quiet for weeks.
    opened: HashMap<ProxyId, Source>,
    /// The last workers that were read to their end. One may linger with no client, and be listed again.
    finished: VecDeque<i32>,
    /// Tasks that are reading their last lines.
    draining: Vec<JoinHandle<()>>,
}

async fn inode(path: &Path) -> Option<u64> {
    tokio::fs::metadata(path).await.ok().map(|file| file.ino())
}

impl Control {
    async fn record(&self, input: Input) {
        let _ = self.recorder.send(input).await;
    }

    async fn follow_rings(&mut self, id: ProxyId, source: &Source) -> io::Result<()> {
        let mut before = self.rings.remove(&id).unwrap_or_default();
        let mut result = Ok(());
        if let Source::Rings { socket, ring_bytes, current, old } = source {
            let mut now = HashMap::new();
            for pid in old {
                let follower = match before.remove(pid) {
                    Some(follower) => follower,
                    None if self.finished.contains(pid) => continue,
                    None => {
                        let reason = "the log writer cannot reach a worker from before a reload";
                        self.record(Input::Gap(id.0, reason.into())).await;
                        (watch::Sender::new(Age::Old), tokio::spawn(async {}))
                    }
                };
                follower.0.send_replace(Age::Old);
                now.insert(*pid, follower);
            }
            if let Some(pid) = *current {
                // A follower that has ended stays if no other can be opened: its worker was read to
                // the end, and the agent is about to list it as old.
                now.extend(before.remove_entry(&pid));
                if now.get(&pid).is_none_or(|(_, task)| task.is_finished()) {
                    let follower = self.open_ring(id, socket, pid, *ring_bytes).await;
                    result = follower.map(|follower| drop(now.insert(pid, follower)));
                }
            }
            self.rings.insert(id, now);
        }
        self.finished.extend(before.keys());
        self.finished.drain(..self.finished.len().saturating_sub(FINISHED_KEPT));
        self.draining.extend(before.into_values().map(|(_, task)| task));
        result
    }

    async fn open_ring(
        &self,
        id: ProxyId,
        socket: &Path,
        pid: i32,
        bytes: u64,
    ) -> io::Result<Follower> {
        let ring = timeout(OPEN_TIMEOUT, Ring::open(id, socket, pid)).await??;
        self.record(Input::Attached(id, pid, bytes)).await;
        let (age, seen) = watch::channel(Age::Current);
        Ok((age, tokio::spawn(ring.follow(seen, self.recorder.clone()))))
    }

    async fn follow_socket(&mut self, id: ProxyId, source: &Source) -> io::Result<()> {
        if let (Some((path, number, _)), Source::Datagrams { socket, .. }) =
            (self.sockets.get(&id), source)
            && (path, Some(*number)) == (socket, inode(socket).await)
        {
            return Ok(());
        }
        self.sockets.remove(&id).inspect(|(.., task)| task.abort());
        if let Source::Datagrams { socket: path, owner } = source {
            let socket = bind_datagram(path.clone(), *owner).await?;
            let task = tokio::spawn(sources::receive(id, socket, self.recorder.clone()));
            self.sockets.insert(id, (path.clone(), inode(path).await.unwrap_or(0), task));
        }
        Ok(())
    }

    async fn follow(&mut self, id: ProxyId, source: Source) {
        let result =
            self.follow_rings(id, &source).await.and(self.follow_socket(id, &source).await);
        self.unopened.remove(&id);
        self.opened.remove(&id);
        if source != Source::None {
            if result.is_ok() { &mut self.opened } else { &mut self.unopened }.insert(id, source);
        }
    }

    /// Waits until the last lines of the workers that were let go are on disk.
    async fn flush(&mut self) {
        join_all(self.draining.drain(..)).await;
        let (done, flushed) = oneshot::channel();
        self.record(Input::Flush(done)).await;
        let _ = flushed.await;
    }

    async fn obey(&mut self, command: Command) -> Option<Notice> {
        match command {
            Command::Configure(settings) => self.record(Input::Configure(settings)).await,
            Command::Name(id, changes) => self.record(Input::Name(id, changes)).await,
            Command::Streams(id, streams) => self.record(Input::Streams(id, streams)).await,
            Command::Follow(id, source) => self.follow(id, source).await,
            Command::Forget(id) => {
                self.follow(id, Source::None).await;
                self.flush().await;
                self.record(Input::Forget(id)).await;
            }
            Command::Confirm(ticket) => {
                join_all(self.draining.drain(..)).await;
                return Some(Notice::Done(ticket));
            }
            Command::Exit => {}
        }
        None
    }

    async fn tick(&mut self) {
        self.draining.retain(|task| !task.is_finished());
        let rings = &self.rings;
        self.unopened.extend(self.opened.extract_if(|id, source| {
            let Source::Rings { current: Some(pid), .. } = source else { return false };
            rings.get(id).and_then(|all| all.get(pid)).is_some_and(|(_, task)| task.is_finished())
        }));
        for (id, source) in std::mem::take(&mut self.unopened) {
            self.follow(id, source).await;
        }
        self.record(Input::Tick).await;
    }

    /// Whether any proxy is left that could write a line.
    async fn has_work(&self) -> bool {
        for (path, number, _) in self.sockets.values() {
            if inode(path).await == Some(*number) {
                return true;
            }
        }
        self.rings.values().flat_map(HashMap::values).any(|(_, task)| !task.is_finished())
    }

    /// Serves one agent until it goes. Returns whether it said to exit.
    async fn serve(
        &mut self,
        agent: UnixStream,
        is_in_place: &impl AsyncFn() -> bool,
    ) -> io::Result<bool> {
        let ((from, mut to), (queue, mut commands)) = (agent.into_split(), mpsc::channel(1));
        // Reading a line is not safe to cancel, so it has a task of its own.
        tokio::spawn(async move {
            let mut from = BufReader::new(from);
            while let Ok(command) = protocol::receive::<Command>(&mut from).await
                && queue.send(command).await.is_ok()
            {}
        });
        // An agent that is suspended must not stop the ticks for ever.
        let mut tell = async |notice| timeout(12 * TICK, protocol::send(&mut to, &notice)).await?;
        tell(Notice::Greeting { build: protocol::build() }).await?;
        let (outbox, mut is_backlog) = (self.outbox.clone(), true);
        let (mut next_tick, mut next_news) = (Instant::now() + TICK, Instant::now());
        loop {
            let news = async {
                sleep_until(next_news).await;
                if !is_backlog {
                    outbox.filled.notified().await;
                }
            };
            tokio::select! {
                command = commands.recv() => match command {
                    None => return Ok(false),
                    Some(Command::Exit) => {
                        // The connection then closes only with the process, which the agent waits for.
                        to.forget();
                        return Ok(true);
                    }
                    Some(command) => {
                        if let Some(notice) = self.obey(command).await {
                            tell(notice).await?;
                        }
                        // After the next reload, a worker that was missed is out of reach.
                        if !self.unopened.is_empty() {
                            next_tick = next_tick.min(Instant::now() + FIRST_RETRY);
                        }
                    }
                },
                () = news => {
                    tell(Notice::News(News { is_backlog, ..outbox.take() })).await?;
                    (is_backlog, next_news) = (false, Instant::now() + NEWS_SPACING);
                }
                () = sleep_until(next_tick) => {
                    if !is_in_place().await {
                        return Ok(true);
                    }
                    self.tick().await;
                    next_tick = Instant::now() + TICK;
                }
            }
        }
    }

    async fn run(mut self, socket: PathBuf, listener: UnixListener) {
        let own = inode(&socket).await;
        // Once its directory is removed, the next agent starts another log writer.
        let is_in_place = async || inode(&socket).await == own;
        let (mut least_until, mut next_tick) = (Instant::now() + FIRST_WAIT, Instant::now() + TICK);
        while is_in_place().await && (Instant::now() < least_until || self.has_work().await) {
            tokio::select! {
                Ok((agent, _)) = listener.accept() => {
                    if self.serve(agent, &is_in_place).await.unwrap_or(false) {
                        break;
                    }
                    least_until = Instant::now();
                }
                () = sleep(NEWS_SPACING) => if Instant::now() > next_tick {
                    self.tick().await;
                    next_tick = Instant::now() + TICK;
                },
            }
        }
        self.draining.extend(self.rings.drain().flat_map(|it| it.1.into_values()).map(|it| it.1));
        self.flush().await;
    }
}

fn lock(root: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(root)?;
    let file =
        OpenOptions::new().append(true).create(true).mode(0o600).open(root.join("writer.lock"))?;
    file.try_lock()?;
    Ok(file)
}

/// Runs the log writer for the logs in `root`, until neither an agent nor a proxy is left. Blocks.
pub fn run_writer(root: &Path) -> io::Result<()> {
    // `pkill lbd` must not end it.
    let _ = rustix::thread::set_name(c"lb-log-writer");
    let (lock, socket) = (lock(root)?, root.join(SOCKET));
    remove_if_present(&socket)?;
    let listener = std::os::unix::net::UnixListener::bind(ShortPath::new(&socket)?)?;
    listener.set_nonblocking(true)?;
    let ((recorder, input), outbox) = (mpsc::channel(INPUTS_QUEUED), Arc::<Outbox>::default());
    let (root, shared) = (root.to_owned(), outbox.clone());
    let recording =
        std::thread::Builder::new().spawn(|| Recorder::run(root, lock, shared, input))?;
    let control = Control {
        recorder: recorder.clone(),
        outbox,
        rings: HashMap::new(),
        sockets: HashMap::new(),
        unopened: HashMap::new(),
        opened: HashMap::new(),
        finished: VecDeque::new(),
        draining: Vec::new(),
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        tokio::select! {
            () = control.run(socket, UnixListener::from_std(listener)?) => Ok(()),
            // Exiting lets the agent start a log writer that works.
            () = recorder.closed() => Err(io::Error::other(format!("{:?}", recording.join()))),
        }
    })
}
