//! Stores the proxies' lines, counts them for the agent, and notes where some are missing.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use lbctl_api::model::{LbId, ListenerId};
use lbctl_api::rpc::LogGap;
use lbctl_api::value::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use super::shipping::{Shipped, Shipping};
use crate::access_log::catalog::{NameChanges, Names, StreamListener};
use crate::access_log::entry::{Entry, Stored, split_id};
use crate::access_log::parse::{self, Path};
use crate::access_log::protocol::{News, ProxyId, ProxyKind, Settings};
use crate::access_log::segments::Segments;
use crate::access_log::tally::Tally;

/// HAProxy's threads write their lines out of order by at most this many milliseconds.
const DISORDER_MS: i64 = 100;
/// Older lines say nothing about what is wrong now.
const FRESH_MS: i64 = 10_000;

pub enum Input {
    Configure(Settings),
    Name(ProxyId, NameChanges),
    Streams(ProxyId, HashMap<ListenerId, StreamListener>),
    /// Reading begins at the oldest line of a worker's ring, which has this many bytes.
    Attached(ProxyId, i32, u64),
    Detached(ProxyId, i32),
    /// Whole lines, from the worker with this pid or from nginx.
    Lines(ProxyId, i32, String),
    /// Lines may be missing since the last one that was read, for this reason.
    Gap(LbId, String),
    Forget(ProxyId),
    /// Time has passed.
    Tick,
    /// Is dropped once all earlier input is on disk.
    Flush(oneshot::Sender<()>),
}

#[derive(Default)]
struct Unsent {
    tallies: HashMap<ProxyId, HashMap<Path, Tally>>,
    gaps: HashMap<LbId, (LogGap, bool)>,
    shipping_error: Option<String>,
}

/// What the agent has yet to be told.
#[derive(Default)]
pub struct Outbox {
    unsent: Mutex<Unsent>,
    pub filled: Notify,
}

impl Outbox {
    fn put(&self, fill: impl FnOnce(&mut Unsent)) {
        fill(&mut self.unsent.lock());
        self.filled.notify_one();
    }

    pub fn take(&self) -> News {
        let Unsent { tallies, gaps, shipping_error } = std::mem::take(&mut *self.unsent.lock());
        let of_proxy =
            |(id, all): (_, HashMap<_, _>)| all.into_iter().map(move |it| (id, it.0, it.1));
        News {
            tallies: tallies.into_iter().flat_map(of_proxy).collect(),
            gaps: gaps.into_iter().map(|(lb, (gap, is_stored))| (lb, gap, is_stored)).collect(),
            shipping_error,
            is_backlog: false,
        }
    }
}

/// The lines that a ring held before this process began to read it.
struct Replay {
    /// An earlier process stored the worker's lines from before this time, and those in `stored`.
    stored_until: i64,
    stored: HashSet<(i64, String)>,
    attached_at: i64,
    /// Until when the proxy's lines are known to have been read, and the time of the ring's oldest.
    read_until: i64,
    oldest: Option<i64>,
    /// Once this many more bytes turn out to be from before, the ring was full and may have lost some.
    room: Option<u64>,
}

impl Replay {
    fn is_new(&self, entry: &Entry) -> bool {
        entry.time > self.attached_at
            || entry.time >= self.stored_until
                && !self.stored.contains(&(entry.time, entry.serial.into()))
    }

    /// The times between which lines were lost, once `entry` shows that some were.
    fn loss(&mut self, entry: &Entry, bytes: usize) -> Option<[i64; 2]> {
        let oldest = *self.oldest.get_or_insert(entry.time);
        self.room = self.room.filter(|_| entry.time <= self.attached_at)?.checked_sub(bytes as u64);
        (self.room.is_none() && oldest > self.read_until).then_some([self.read_until, oldest])
    }
}

#[derive(Default)]
struct Log {
    last_id: Option<u64>,
    /// The time of the last line that was read.
    read_until: Option<i64>,
    /// A gap that has yet to be written.
    gap: Option<LogGap>,
}

pub struct Recorder {
    files: Segments,
    host: String,
    names: HashMap<ProxyId, Names>,
    replays: HashMap<(ProxyId, i32), Replay>,
    logs: HashMap<LbId, Log>,
    shipping: Option<Shipping>,
    outbox: Arc<Outbox>,
    /// Its time of change tells the next log writer until when this one read.
    lock: File,
    predecessor_read_until: i64,
    marked_at: Instant,
}

fn micros(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
}

fn now_ms() -> i64 {
    Timestamp::now().unix_millis()
}

impl Recorder {
    /// Blocks until the input ends.
    pub fn run(root: PathBuf, lock: File, outbox: Arc<Outbox>, mut input: mpsc::Receiver<Input>) {
        let marked = lock.metadata().and_then(|it| it.modified()).map_or(0, micros);
        let mut recorder = Self {
            files: Segments::open(root),
            host: String::new(),
            names: HashMap::new(),
            replays: HashMap::new(),
            logs: HashMap::new(),
            shipping: None,
            outbox,
            lock,
            predecessor_read_until: (marked / 1000).cast_signed(),
            marked_at: Instant::now(),
        };
        while let Some(input) = input.blocking_recv() {
            recorder.take(input);
        }
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Configure(settings) => {
                let outbox = self.outbox.clone();
                let complain = move |error| outbox.put(|it| it.shipping_error = Some(error));
                self.shipping = Shipping::start(&settings, complain);
                (self.files.most_bytes, self.files.most_age) =
                    (settings.most_bytes, settings.most_age);
                self.host = settings.host;
                self.files.enforce_limits();
            }
            Input::Name(id, changes) => self.names.entry(id).or_default().change(changes, now_ms()),
            Input::Streams(id, streams) => self.names.entry(id).or_default().streams = streams,
            Input::Attached(id, pid, ring_bytes) => self.attach(id, pid, ring_bytes),
            Input::Detached(id, pid) => drop(self.replays.remove(&(id, pid))),
            Input::Lines(id, pid, text) => self.record(id, pid, &text),
            Input::Gap(lb, reason) => {
                self.note_gap(lb, [self.read_until(lb), now_ms()], None, reason);
                self.store(lb, &[]);
            }
            Input::Forget(id) => {
                self.names.remove(&id);
                self.logs.retain(|lb, log| *lb != id.0 || log.gap.is_some());
                self.outbox.unsent.lock().tallies.remove(&id);
            }
            Input::Tick => {
                self.files.enforce_limits();
                let unwritten = self.logs.iter().filter(|(_, log)| log.gap.is_some());
                Vec::from_iter(unwritten.map(|(lb, _)| *lb))
                    .into_iter()
                    .for_each(|lb| self.store(lb, &[]));
            }
            Input::Flush(done) => drop(done),
        }
    }

    fn read_until(&self, lb: LbId) -> i64 {
        self.logs.get(&lb).and_then(|log| log.read_until).unwrap_or(self.predecessor_read_until)
    }

    fn attach(&mut self, id: ProxyId, pid: i32, ring_bytes: u64) {
        let (tail, prefix) = (self.files.tail(id.0), format!("{pid}-"));
        let own = tail.lines().filter_map(|line| match Stored::read(split_id(line)?.1)? {
            Stored::Entry(it) if it.serial.starts_with(&prefix) => {
                Some((it.time, it.serial.to_owned()))
            }
            _ => None,
        });
        let mut stored: HashSet<_> = own.collect();
        let newest = stored.iter().map(|(time, _)| *time).max().unwrap_or(0);
        // On a busy proxy, the tail holds less than that much time.
        let oldest = stored.iter().map(|(time, _)| *time).min().unwrap_or(0);
        let stored_until = match stored.is_empty() {
            // Other lines fill the tail. What came before the last writer's mark is stored all the same.
            true if !tail.is_empty() => self.predecessor_read_until - DISORDER_MS,
            _ => oldest.max(newest - DISORDER_MS),
        };
        stored.retain(|(time, _)| *time >= stored_until);
        let (read_until, room) = (self.read_until(id.0).max(newest), Some(ring_bytes / 10 * 9));
        let replay =
            Replay { stored_until, stored, attached_at: now_ms(), read_until, oldest: None, room };
        self.replays.insert((id, pid), replay);
    }

    fn note_gap(&mut self, lb: LbId, times: [i64; 2], lines: Option<u64>, reason: String) {
        let [from, to] = times.map(Timestamp::from_unix_millis);
        let gap = &mut self.logs.entry(lb).or_default().gap;
        let (from, lines) = match gap.take() {
            Some(earlier) => (earlier.from, earlier.lines.zip(lines).map(|(a, b)| a + b)),
            None => (from.min(to), lines),
        };
        let gap = gap.insert(LogGap { host: self.host.clone(), from, to, lines, reason });
        self.outbox.put(|it| drop(it.gaps.insert(lb, (gap.clone(), false))));
    }

    fn record(&mut self, id: ProxyId, pid: i32, text: &str) {
        let ((lb, kind), now) = (id, now_ms());
        let (names, mut replay) =
            (self.names.remove(&id).unwrap_or_default(), self.replays.remove(&(id, pid)));
        let (mut entries, mut tallies) = (Vec::new(), HashMap::<Path, Tally>::new());
        let mut read_until = self.read_until(lb);
        for line in text.lines() {
            let request = match kind {
                ProxyKind::Haproxy => parse::haproxy(line, &names),
                ProxyKind::Nginx => parse::nginx(line, &names, now),
            };
            let Some(request) = request else {
                let dropped =
                    line.trim_end_matches(" dropped").trim_end_matches('s').strip_suffix(" event");
                if let Some(count) = dropped.and_then(|count| count.parse().ok()) {
                    let reason = "the proxy wrote them faster than they could be stored".into();
                    self.note_gap(lb, [read_until, now], Some(count), reason);
                }
                continue;
            };
            if let Some(times) = replay.as_mut().and_then(|it| it.loss(&request.entry, line.len()))
            {
                self.note_gap(
                    lb,
                    times,
                    None,
                    "the log writer was not reading the proxy's lines".into(),
                );
            }
            if replay.as_ref().is_some_and(|it| !it.is_new(&request.entry)) {
                continue;
            }
            read_until = request.entry.time;
            if now - request.entry.time < FRESH_MS {
                tallies.entry(request.path).or_default().count(&request);
            }
            entries.extend(request.is_to_store.then_some(request.entry));
        }
        self.logs.entry(lb).or_default().read_until = Some(read_until);
        self.store(lb, &entries);
        self.ship(lb, &names, &entries);
        self.outbox.put(|unsent| {
            let earlier = unsent.tallies.entry(id).or_default();
            tallies.iter().for_each(|(path, tally)| earlier.entry(*path).or_default().add(tally));
        });
        drop(entries);
        self.names.insert(id, names);
        self.replays.extend(replay.map(|replay| ((id, pid), replay)));
        if self.marked_at.elapsed() > Duration::from_secs(1) {
            let _ = self.lock.set_modified(SystemTime::now());
            self.marked_at = Instant::now();
        }
    }

    /// Writes any gap, and then `entries`. Their ids end at the log's `last_id`.
    fn store(&mut self, lb: LbId, entries: &[Entry]) {
        let log = self.logs.entry(lb).or_default();
        if entries.is_empty() && log.gap.is_none() {
            return;
        }
        // Ids must rise even if the clock is set back.
        let on_disk =
            || self.files.tail(lb).lines().next_back().and_then(split_id).map_or(0, |it| it.0);
        let first_id = micros(SystemTime::now()).max(log.last_id.unwrap_or_else(on_disk) + 1);
        let gap = log.gap.as_ref().and_then(|gap| serde_json::to_string(gap).ok());
        let mut text = gap.map(|gap| format!("{first_id}\t{gap}\n")).unwrap_or_default();
        entries.iter().zip(first_id + 1..).for_each(|(entry, id)| entry.write(id, &mut text));
        log.last_id = Some(first_id + entries.len() as u64);
        match (self.files.append(lb, first_id, &text), entries) {
            (Ok(()), _) => {
                let written = log.gap.take().map(|gap| (lb, (gap, true)));
                written.into_iter().for_each(|gap| self.outbox.put(|it| it.gaps.extend([gap])));
            }
            (Err(error), [first, ..]) => {
                let reason = format!("they could not be written: {error}");
                self.note_gap(lb, [first.time, now_ms()], Some(entries.len() as u64), reason);
            }
            (Err(_), []) => {}
        }
    }

    fn ship(&self, lb: LbId, names: &Names, entries: &[Entry]) {
        let Some(shipping) = self.shipping.as_ref().filter(|_| !entries.is_empty()) else { return };
        let last_id = self.logs.get(&lb).and_then(|log| log.last_id).unwrap_or_default();
        let ids = (last_id + 1).saturating_sub(entries.len() as u64)..;
        let shipped = |(entry, id): (&Entry, u64)| Shipped {
            loadbalancer: names.label(lb.uuid()).into(),
            line: entry.to_line(id, &self.host),
        };
        if !shipping.offer(entries.iter().zip(ids).map(shipped).collect()) {
            let error = "syslog or the file for shippers is too slow, and misses access log lines";
            self.outbox.put(|it| it.shipping_error = Some(error.into()));
        }
    }
}
