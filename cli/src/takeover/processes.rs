//! Finds the HAProxy that runs by hand, and sees it out.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use lbctl_api::open_port::OpenPort;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, getuid, pidfd_open, pidfd_send_signal};

/// Only the proxies of lbd have this on their command line.
const LBDS_MARK: &str = "unix@master.sock,mode,600,name,";
/// Lower user ids belong to root and to services.
const FIRST_PERSON: u32 = 1000;
const LOOK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };

struct Process {
    pid: i32,
    parent: i32,
    user: u32,
    arguments: Vec<String>,
}

/// The items of a file of /proc that separates them with zero bytes.
fn items(pid: i32, file: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
}

/// The HAProxy processes that share our network.
fn haproxies() -> Vec<Process> {
    let network = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    let own = network("self");
    let read = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let (pid, status) =
            (name.parse().ok()?, fs::read_to_string(entry.path().join("status")).ok()?);
        let field = |key| status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let parent = field("PPid:")?.parse().ok()?;
        let user = field("Uid:")?.split_whitespace().next()?.parse().ok()?;
        (field("Name:")?.starts_with("haproxy") && network(&name) == own).then(|| Process {
            pid,
            parent,
            user,
            arguments: items(pid, "cmdline"),
        })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

impl Process {
    fn is_lbds(&self) -> bool {
        self.arguments.iter().any(|it| it.starts_with(LBDS_MARK))
    }
}

/// Where the proxies of lbd listen on this host.
pub fn lbds_ports() -> Vec<SocketAddr> {
    let pids = haproxies().into_iter().filter(Process::is_lbds).map(|it| it.pid);
    OpenPort::copy_all(pids.collect()).iter().map(|it| it.address).collect()
}

/// A master with its workers, or processes that have no master.
pub struct Old {
    pub roots: BTreeSet<i32>,
}

impl Old {
    /// The one that listens on a wanted address, or else the one that was started with one of `files`.
    pub fn find(is_wanted: impl Fn(SocketAddr) -> bool, files: &[&Path]) -> Option<Self> {
        let mut all = haproxies();
        all.retain(|it| !it.is_lbds());
        let ports = |process: &Process| OpenPort::copy_all(vec![process.pid]);
        let mut found: Vec<_> =
            all.iter().filter(|it| ports(it).iter().any(|port| is_wanted(port.address))).collect();
        if found.is_empty() {
            let reads_file =
                |it: &&Process| it.arguments.iter().any(|word| files.contains(&Path::new(word)));
            // Anyone can name a file, and the process's environment fills in the config.
            let is_trusted = |it: &&Process| it.user < FIRST_PERSON || it.user == getuid().as_raw();
            found = all
                .iter()
                .filter(reads_file)
                .filter(is_trusted)
                .filter(|it| !ports(it).is_empty())
                .collect();
        }
        let root = |process: &Process| {
            all.iter().find(|it| it.pid == process.parent).unwrap_or(process).pid
        };
        Some(Self { roots: found.into_iter().map(root).collect() })
            .filter(|it| !it.roots.is_empty())
    }

    pub fn pid(&self) -> i32 {
        self.roots.first().copied().unwrap_or_default()
    }

    fn pids(&self) -> Vec<i32> {
        let is_own = |it: &Process| self.roots.contains(&it.pid) || self.roots.contains(&it.parent);
        haproxies().into_iter().filter(is_own).map(|it| it.pid).collect()
    }

    pub fn ports(&self) -> Vec<OpenPort> {
        OpenPort::copy_all(self.pids())
    }

    pub fn variables(&self) -> HashMap<String, String> {
        let pair =
            |item: &String| item.split_once('=').map(|(name, value)| (name.into(), value.into()));
        items(self.pid(), "environ").iter().filter_map(pair).collect()
    }

    /// When its newest process began, and so read the config.
    pub fn loaded_at(&self) -> Option<SystemTime> {
        let uptime: f64 =
            fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
        let ticks = |pid: i32| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse::<u32>().ok()
        };
        // The kernel counts in hundredths of a second.
        let began = f64::from(self.pids().into_iter().filter_map(ticks).max()?) / 100.0;
        SystemTime::now().checked_sub(Duration::try_from_secs_f64(uptime - began).ok()?)
    }

    /// The systemd service whose main process it is.
    pub fn service(&self) -> Option<String> {
        let groups = fs::read_to_string(format!("/proc/{}/cgroup", self.pid())).ok()?;
        let name = groups
            .lines()
            .filter_map(|it| it.rsplit('/').next())
            .find(|it| it.ends_with(".service"))?;
        let main = Command::new("systemctl")
            .args(["show", "--property=MainPID", "--value", "--", name])
            .output()
            .ok()?;
        (String::from_utf8_lossy(&main.stdout).trim() == self.pid().to_string())
            .then(|| name.into())
    }

    /// How many clients it has on these ports.
    pub fn connections(&self, ports: &[u16]) -> usize {
        let descriptors = self
            .pids()
            .into_iter()
            .flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten());
        let open: HashSet<_> =
            descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
        let is_client = |line: &&str| {
            let columns: Vec<_> = line.split_whitespace().collect();
            let [_, local, _, state, _, _, _, _, _, inode, ..] = columns.as_slice() else {
                return false;
            };
            let port = local.rsplit(':').next().and_then(|hex| u16::from_str_radix(hex, 16).ok());
            // 0A is the state of a listening socket.
            *state != "0A"
                && port.is_some_and(|it| ports.contains(&it))
                && open.contains(Path::new(&format!("socket:[{inode}]")))
        };
        let tables = ["tcp", "tcp6"]
            .map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
        tables.iter().flat_map(|table| table.lines()).filter(is_client).count()
    }

    /// Waits until it has no client, or for `patience`, and then stops it.
    pub fn see_out(&self, ports: &[u16], patience: Duration) {
        let open = |pid: &i32| pidfd_open(Pid::from_raw(*pid)?, PidfdFlags::empty()).ok();
        let (handles, give_up): (Vec<_>, _) =
            (self.roots.iter().filter_map(open).collect(), Instant::now() + patience);
        while self.connections(ports) > 0 && Instant::now() < give_up {
            let mut exits: Vec<_> =
                handles.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect();
            if poll(&mut exits, Some(&LOOK_INTERVAL)).is_ok_and(|gone| gone > 0) {
                break;
            }
        }
        let signal = if self.connections(ports) > 0 { Signal::TERM } else { Signal::USR1 };
        // systemd would start a service again that ends by itself.
        match self.service() {
            Some(name) => drop(Command::new("systemctl").args(["stop", "--", &name]).status()),
            None => handles.iter().for_each(|it| _ = pidfd_send_signal(it, signal)),
        }
    }
}
