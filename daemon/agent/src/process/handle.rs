//! Finds processes, holds them by pidfd, and ends them.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use futures_util::future::join_all;
use lbctl_api::model::LbId;
use lbctl_api::open_port::OpenPort;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal};
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;

use super::account::Account;

/// How long open connections get to finish when a proxy is stopped.
pub const STOP_GRACE: Duration = Duration::from_secs(5);

/// Identifies one process. Pids are reused, so the start time is included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: i32,
    pub started: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub identity: Identity,
    pub parent: i32,
    pub is_suspended: bool,
}

impl Found {
    pub async fn of(pid: i32) -> Option<Self> {
        Self::parse(pid, &tokio::fs::read(format!("/proc/{pid}/stat")).await.ok()?)
    }

    /// Blocks.
    pub fn read(pid: i32) -> Option<Self> {
        Self::parse(pid, &std::fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(pid: i32, stat: &[u8]) -> Option<Self> {
        // The name before the last parenthesis may itself hold spaces and parentheses.
        let stat = String::from_utf8_lossy(stat);
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let identity = Identity { pid, started: fields.get(19)?.parse().ok()? };
        (*fields.first()? != "Z").then_some(Self {
            identity,
            parent: fields.get(1)?.parse().ok()?,
            is_suspended: *fields.first()? == "T",
        })
    }

    /// The newest process whose parent is not in `family`. An older one is on its way out.
    pub fn master(family: &[Self]) -> Option<Identity> {
        let is_root = |one: &&Self| family.iter().all(|other| other.identity.pid != one.parent);
        family
            .iter()
            .filter(is_root)
            .map(|one| one.identity)
            .max_by_key(|identity| identity.started)
    }
}

impl Identity {
    pub async fn of(pid: i32) -> Option<Self> {
        Some(Found::of(pid).await?.identity)
    }

    pub async fn is_alive(self) -> bool {
        Self::of(self.pid).await == Some(self)
    }
}

/// Copies of the listening sockets of these processes.
pub async fn copy_ports(pids: Vec<i32>) -> Vec<OpenPort> {
    tokio::task::spawn_blocking(|| OpenPort::copy_all(pids)).await.unwrap_or_default()
}

pub struct Process {
    pub pid: i32,
    /// A pidfd. Tokio's pipe type is the safe way to wait for a descriptor to become readable.
    handle: pipe::Receiver,
}

impl Process {
    pub(super) fn open(pid: i32) -> io::Result<Self> {
        let pidfd = rustix::process::pidfd_open(
            Pid::from_raw(pid).ok_or(io::ErrorKind::InvalidInput)?,
            PidfdFlags::empty(),
        )?;
        Ok(Self { pid, handle: pipe::Receiver::from_owned_fd_unchecked(pidfd)? })
    }

    /// None if the process has exited.
    pub async fn adopt(identity: Identity) -> io::Result<Option<Self>> {
        let opened = Self::open(identity.pid);
        if identity.is_alive().await { opened.map(Some) } else { Ok(None) }
    }

    pub fn is_alive(&self) -> bool {
        poll(&mut [PollFd::new(&self.handle, PollFlags::IN)], Some(&Timespec::default())) != Ok(1)
    }

    pub async fn exited(&self) {
        let _ = self.handle.readable().await;
    }

    pub fn signal(&self, signal: Signal) {
        // Fails only for a process that has already exited.
        let _ = rustix::process::pidfd_send_signal(&self.handle, signal);
    }
}

pub fn locate(program: &Path) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // A plain user's PATH often lacks the directories that daemons are installed in.
    let directories =
        std::env::split_paths(&path).chain(["/usr/local/sbin".into(), "/usr/sbin".into()]);
    let found = match program.components().count() {
        1 => directories.map(|directory| directory.join(program)).find(|path| path.is_file()),
        _ => Some(program.to_owned()).filter(|path| path.is_file()),
    };
    std::path::absolute(found?).ok()
}

/// How to recognise a proxy's processes: by a command-line flag that carries the run directory. The
/// program ignores the flag's value but keeps it.
#[derive(Clone, Copy)]
pub struct Marker {
    pub program: &'static str,
    /// None for a program that rewrites its command line, and is known by its working directory.
    pub flag: Option<&'static str>,
    /// The signal that tells the program to finish its connections and exit.
    pub soft_stop: Signal,
    /// The prefix that the flag's value needs in order to be valid.
    pub lead: &'static str,
}

impl Marker {
    pub fn value(self, dir: &Path) -> String {
        let escape = |byte: &u8| match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'/' | b'-' | b'_' | b'.' => {
                char::from(*byte).to_string()
            }
            other => format!("%{other:02X}"),
        };
        self.lead.to_owned() + &dir.as_os_str().as_bytes().iter().map(escape).collect::<String>()
    }
}

/// The processes of every load balancer under `root`.
pub async fn scan(
    marker: Marker,
    root: &Path,
    account: Option<Account>,
) -> io::Result<HashMap<LbId, Vec<Found>>> {
    let prefix = format!("{}/", marker.value(root));
    let owners = [Some(rustix::process::geteuid().as_raw()), account.map(|account| account.uid)];
    let examine = move |pid: i32| {
        let read = |file: &str| fs::read(format!("/proc/{pid}/{file}")).ok();
        let found = Found::parse(pid, &read("stat")?)?;
        let is_program =
            || read("comm").is_some_and(|name| name.starts_with(marker.program.as_bytes()));
        let id = if let Some(flag) = marker.flag {
            let mut command = read("cmdline")?;
            // A master's command line is briefly empty while the master re-executes itself.
            if command.is_empty() && is_program() {
                std::thread::sleep(Duration::from_millis(20));
                command = read("cmdline")?;
            }
            let mut arguments = command
                .split(|byte| *byte == 0)
                .skip_while(|argument| *argument != flag.as_bytes());
            uuid::Uuid::try_parse_ascii(arguments.nth(1)?.strip_prefix(prefix.as_bytes())?).ok()?
        } else {
            let dir = is_program().then(|| fs::read_link(format!("/proc/{pid}/cwd")).ok())??;
            marker
                .value(&dir)
                .strip_prefix(&prefix)?
                .trim_end_matches("%20%28deleted%29")
                .parse()
                .ok()?
        };
        let status = read("status")?;
        let uid = String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("Uid:")?.split_whitespace().next()?.parse().ok());
        owners.contains(&Some(uid?)).then_some((LbId::from(id), found))
    };
    let scanned = tokio::task::spawn_blocking(move || {
        let mut families: HashMap<LbId, Vec<Found>> = HashMap::new();
        let pids = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter_map(examine)
            .for_each(|(id, found)| families.entry(id).or_default().push(found));
        Ok(families)
    });
    scanned.await?
}

/// Stops the processes. Sends each signal in `first` and waits for its duration, then SIGTERM, then
/// SIGKILL. Returns as soon as all have exited.
pub async fn end(found: &[Found], first: &[(Signal, Duration)]) -> io::Result<()> {
    let mut processes = Vec::new();
    for one in found {
        processes.extend(Process::adopt(one.identity).await?);
    }
    let insist = [(Signal::TERM, Duration::from_secs(2)), (Signal::KILL, Duration::from_secs(5))];
    for (signal, time_limit) in first.iter().chain(&insist) {
        processes.iter().for_each(|process| process.signal(*signal));
        if tokio::time::timeout(*time_limit, join_all(processes.iter().map(Process::exited)))
            .await
            .is_ok()
        {
            return Ok(());
        }
    }
    Err(io::Error::other("a process did not exit, even after SIGKILL"))
}
