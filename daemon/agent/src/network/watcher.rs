//! A small process beside each proxy that shares its address with other hosts. It outlives `lbd`, and
//! tells keepalived or BIRD how well the proxy serves.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lbctl_api::model::LbId;
use lbctl_api::paths::ShortPath;
use lbctl_api::value::Ip;
use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use super::routed;
use crate::process::{Companion, Identity, Marker, OWN_PROGRAM, Process, Program};

const COMMAND: &str = "watch-proxy";
const PERIOD: Duration = Duration::from_millis(500);
/// A proxy that leaves a command unanswered for this long is serving no client either.
const FROZEN_AFTER: Duration = Duration::from_millis(1500);
const RECENT: Duration = Duration::from_secs(2);
/// An unchanged verdict is written again after this long, in case something else has undone it.
const REPEAT_AFTER: Duration = Duration::from_secs(10);
const LONGEST_REPLY: u64 = 16 << 20;

pub const WATCHER: Program = Program {
    name: "watcher",
    marker: Marker { program: "exe", flag: Some(COMMAND), lead: "", soft_stop: Signal::TERM },
    capabilities: CapabilitySet::NET_ADMIN,
    grace: Duration::from_millis(30),
};

/// A running proxy.
#[derive(Serialize, Deserialize)]
pub struct Watched {
    /// Of its master.
    pub pid: i32,
    pub admin_socket: Option<PathBuf>,
}

/// Where the verdict goes.
#[derive(Serialize, Deserialize)]
pub enum Output {
    /// A file whose number keepalived adds to its priority.
    Priority(PathBuf),
    /// The routes that BIRD announces.
    Routes { link: String, vips: Vec<Ip> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Fitness {
    /// The pools whose members all fail their checks.
    pools_down: u8,
    has_clients: bool,
}

/// When both hosts of a pair find that they have the VIP, the one with the higher number keeps it.
fn priority(fitness: Option<Fitness>) -> i32 {
    const FAULT: i32 = -254;
    fitness.map_or(FAULT, |it| i32::from(it.has_clients) - 2 * i32::from(it.pools_down.min(40)))
}

impl Output {
    /// None is for a proxy that is dead or frozen.
    async fn write(&self, fitness: Option<Fitness>) -> io::Result<()> {
        match self {
            // Written in place, so that it works on a full disk.
            Self::Priority(file) => std::fs::File::options()
                .write(true)
                .open(file)?
                .write_all(format!("{:<4}\n", priority(fitness)).as_bytes()),
            Self::Routes { link, vips } => {
                routed::announce(link, vips, fitness.map(|it| 1 + u32::from(it.pools_down))).await
            }
        }
    }
}

/// How many backends are down, and a number that changes with any client's traffic.
fn read_stats(csv: &str) -> (u8, u64) {
    let mut rows = csv.lines().map(|line| Vec::from_iter(line.split(',')));
    let header = rows.next().unwrap_or_default();
    let columns =
        ["svname", "status", "stot", "bin"].map(|name| header.iter().position(|it| *it == name));
    rows.fold((0_u8, 0_u64), |(down, traffic), row| {
        let number = |text: &str| text.parse().unwrap_or(0);
        match columns.map(|index| index.and_then(|it| row.get(it).copied()).unwrap_or_default()) {
            ["BACKEND", "DOWN", ..] => (down.saturating_add(1), traffic),
            ["FRONTEND", _, sessions, bytes] => {
                (down, traffic.wrapping_add(number(sessions)).wrapping_add(number(bytes)))
            }
            _ => (down, traffic),
        }
    })
}

/// None if the proxy is frozen. One whose socket is gone may well be serving.
async fn ask(socket: Option<&Path>) -> Option<(u8, u64)> {
    let mut reply = String::new();
    let exchange = async {
        let mut stream =
            UnixStream::connect(&ShortPath::new(socket.ok_or(io::ErrorKind::NotFound)?)?).await?;
        stream.write_all(b"show stat -1 3 -1\n").await?;
        stream.take(LONGEST_REPLY).read_to_string(&mut reply).await
    };
    match timeout(FROZEN_AFTER, exchange).await.ok()? {
        // Its queue of connections is full.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
        _ => Some(read_stats(&reply)),
    }
}

async fn follow(proxy: &Watched, output: &Output) {
    let (mut written, mut last_traffic, mut last_client) = (None::<(_, Instant)>, None, None);
    loop {
        let fitness = ask(proxy.admin_socket.as_deref()).await.map(|(pools_down, traffic)| {
            if last_traffic.replace(traffic).is_some_and(|last| last != traffic) {
                last_client = Some(Instant::now());
            }
            Fitness { pools_down, has_clients: last_client.is_some_and(|at| at.elapsed() < RECENT) }
        });
        if written.is_none_or(|(last, at)| last != fitness || at.elapsed() > REPEAT_AFTER) {
            written = output.write(fitness).await.ok().map(|()| (fitness, Instant::now()));
        }
        sleep(PERIOD).await;
    }
}

/// The watcher's own process. It finds its config in its working directory, and ends with the proxy.
pub fn run() -> io::Result<()> {
    let (proxy, output): (Watched, Output) =
        serde_json::from_slice(&std::fs::read(WATCHER.config_file())?)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        if let Some(identity) = Identity::of(proxy.pid).await
            && let Some(master) = Process::adopt(identity).await?
        {
            tokio::select! {
                () = master.exited() => {}
                () = follow(&proxy, &output) => {}
            }
        }
        output.write(None).await
    })
}

/// The agent's handle on a watcher.
pub struct Watcher(Companion);

impl Watcher {
    pub fn new(state_dir: &Path, id: LbId) -> Self {
        Self(Companion::new(WATCHER, state_dir, id))
    }

    pub async fn is_running(&mut self) -> io::Result<bool> {
        Ok(self.0.config().await?.is_some())
    }

    /// Says whether it had to be started. Replacing a watcher leaves its last verdict in place.
    pub async fn watch(&mut self, proxy: Watched, output: Output) -> io::Result<bool> {
        let config = serde_json::to_string(&(proxy, output))?;
        if self.0.config().await? == Some(&config) {
            return Ok(false);
        }
        self.0.stop().await?;
        let mut command = tokio::process::Command::new(OWN_PROGRAM);
        command.arg0("lb-watcher").args([COMMAND, &WATCHER.marker.value(&self.0.dir)]);
        self.0.start(command, config, None).await.map(|()| true)
    }

    pub fn has_died(&self) -> bool {
        self.0.has_died()
    }

    pub async fn stop(&mut self) -> io::Result<()> {
        self.0.stop().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_backends_count_as_down_and_only_frontends_as_traffic() {
        let csv = "# pxname,svname,stot,bin,status\nf,FRONTEND,3,40,OPEN\na,BACKEND,9,9,DOWN\nb,BACKEND,9,9,UP\n\n";
        assert_eq!([read_stats(csv), read_stats("")], [(1, 43), (0, 0)]);
    }

    #[test]
    fn members_count_for_more_than_clients() {
        let of = |pools_down, has_clients| priority(Some(Fitness { pools_down, has_clients }));
        let falling =
            [of(0, true), of(0, false), of(1, true), of(255, false), -100, priority(None)];
        assert!(falling.is_sorted_by(|a, b| a > b), "{falling:?}");
    }
}
