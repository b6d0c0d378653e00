//! Reads lines from the ring of an HAProxy worker, and from the socket that nginx logs to.

use std::io;
use std::path::Path;
use std::time::Duration;

use lbctl_api::paths::ShortPath;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixDatagram, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, interval_at, sleep, sleep_until, timeout};

use super::recorder::Input;
use crate::access_log::parse::RING;
use crate::access_log::protocol::ProxyId;
use crate::driver::HaproxySession;

const CHUNK: usize = 64 << 10;
/// After a small read, lets lines gather. Reading each by itself would cost several times the CPU.
const GATHER: Duration = Duration::from_millis(10);
/// The longest that HAProxy allows a connection to be idle.
const STAY_OPEN: &str = "set timeout cli 2000000";
const KEEP_ALIVE: Duration = Duration::from_hours(1);
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

/// What the agent has said of a worker. Dropping the sender lets the worker go.
#[derive(Clone, Copy, PartialEq)]
pub enum Age {
    Current,
    Old,
}

/// Two connections to one worker. Both keep it from exiting.
pub struct Ring {
    id: ProxyId,
    pid: i32,
    lines: UnixStream,
    session: HaproxySession,
    unfinished: Vec<u8>,
}

impl Ring {
    pub async fn open(id: ProxyId, socket: &Path, pid: i32) -> io::Result<Self> {
        let mut lines = UnixStream::connect(&ShortPath::new(socket)?).await?;
        // This comes second, so it proves that no reload came before either.
        let mut session = HaproxySession::open(socket).await?;
        if session.info().await?.pid != pid {
            return Err(io::Error::other("another worker has taken its place"));
        }
        session.ask(STAY_OPEN).await?;
        lines.write_all(format!("{STAY_OPEN}; show events {RING} -w\n").as_bytes()).await?;
        Ok(Self { id, pid, lines, session, unfinished: Vec::new() })
    }

    /// Returns how many bytes came. Safe to cancel.
    async fn read(&mut self) -> usize {
        self.unfinished.reserve(CHUNK);
        self.lines.read_buf(&mut self.unfinished).await.unwrap_or(0)
    }

    /// Passes the whole lines on. Returns whether one says that the worker is stopping.
    async fn pass_on(&mut self, recorder: &mpsc::Sender<Input>) -> bool {
        let whole = self.unfinished.iter().rposition(|it| *it == b'\n').map_or(0, |last| last + 1);
        let text = String::from_utf8_lossy(&self.unfinished[..whole]).into_owned();
        // An idle proxy keeps no buffer.
        self.unfinished =
            self.unfinished.get(whole..).filter(|it| it.len() < CHUNK).unwrap_or_default().into();
        let is_stopping = text.starts_with("Proxy ") || text.contains("\nProxy ");
        let _ = recorder.send(Input::Lines(self.id, self.pid, text)).await;
        is_stopping
    }

    /// Ends when the worker has gone, or is stopping and has no client left.
    pub async fn follow(mut self, mut age: watch::Receiver<Age>, recorder: mpsc::Sender<Input>) {
        let (mut next_look, mut pause) = (None, Duration::from_millis(20));
        let mut keep_alive = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
        loop {
            tokio::select! {
                _ = keep_alive.tick() => drop(next_look.get_or_insert_with(Instant::now)),
                _ = self.lines.readable() => {
                    let Ok(bytes) = timeout(GATHER, self.read()).await else { continue };
                    if self.pass_on(&recorder).await {
                        next_look.get_or_insert_with(Instant::now);
                    }
                    match bytes {
                        0 => break,
                        1..CHUNK => sleep(GATHER).await,
                        _ => {}
                    }
                }
                changed = age.changed() => match changed {
                    Ok(()) => drop(next_look.get_or_insert_with(Instant::now)),
                    Err(_) => break,
                },
                () = sleep_until(next_look.unwrap_or_else(Instant::now)), if next_look.is_some() => {
                    pause = (pause * 2).min(Duration::from_secs(1));
                    next_look = match self.session.info().await {
                        Ok(info) if !info.stopping => None,
                        Ok(info) if info.connections > 0 => Some(Instant::now() + pause),
                        _ => break,
                    };
                }
            }
        }
        // Closing our side makes HAProxy send what is left, and then close its own.
        let _ = self.lines.shutdown().await;
        while timeout(DRAIN_TIMEOUT, self.read()).await.is_ok_and(|bytes| bytes > 0) {
            self.pass_on(&recorder).await;
        }
        let _ = recorder.send(Input::Detached(self.id, self.pid)).await;
    }
}

/// The kernel queues only a few datagrams, so these are read at once.
pub async fn receive(id: ProxyId, socket: UnixDatagram, recorder: mpsc::Sender<Input>) {
    let mut datagram = vec![0; 1024];
    while socket.readable().await.is_ok() {
        let mut text = String::new();
        while text.len() < CHUNK
            && let Ok(length) = socket.try_recv(&mut datagram)
        {
            text.extend([&*String::from_utf8_lossy(&datagram[..length]), "\n"]);
        }
        if !text.is_empty() && recorder.send(Input::Lines(id, 0, text)).await.is_err() {
            return;
        }
    }
}
