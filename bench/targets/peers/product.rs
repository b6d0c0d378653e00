//! A product under test.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use super::clients::{ask, presents};
use super::config::{Change, Config, HEADER};
use crate::baseline::memory;
use crate::common::millis;
use crate::harness::{PATIENCE, own_ip};

/// Where a product listens.
#[derive(Clone, Copy)]
pub struct Fronts {
    pub http: SocketAddr,
    pub tls: SocketAddr,
}

pub trait Product {
    /// The name and the version.
    fn title() -> String
    where
        Self: Sized;

    /// Need not wait until the product serves.
    fn start(fronts: Fronts, config: &Config) -> Self
    where
        Self: Sized;

    /// Gives the action that hands `change` to the product. `config` has the change already. Only
    /// the action is timed, so no product pays for the time that it takes to render a config.
    fn prepare(&mut self, config: &Config, change: &Change) -> Box<dyn FnOnce() + '_>;

    fn pids(&self) -> Vec<u32>;
}

/// A running product, and what it serves.
pub struct Proxy {
    product: Box<dyn Product>,
    pub fronts: Fronts,
    pub config: Config,
}

impl Proxy {
    pub fn start<P: Product + 'static>(config: &Config) -> Self {
        let ip = own_ip();
        let fronts = Fronts { http: (ip, 21_080).into(), tls: (ip, 21_443).into() };
        let product = Box::new(P::start(fronts, config));
        let site = config.measured();
        poll(|| ask(fronts.http, &site.host).is_some() && presents(fronts.tls, &site.certificate));
        Self { product, fronts, config: config.clone() }
    }

    /// Makes a change, and gives the milliseconds until a new client saw it.
    pub fn change(&mut self, change: &Change) -> f64 {
        self.config.apply(change);
        let (fronts, host) = (self.fronts, &self.config.measured().host);
        let send = self.product.prepare(&self.config, change);
        millis(|| {
            send();
            poll(|| is_live(fronts, host, change));
        })
    }

    /// The PSS of all its processes, in MB.
    pub fn memory(&self) -> f64 {
        memory(&self.product.pids(), "Pss:")
    }
}

/// The first member answers `a`, and the one that comes and goes answers `b`.
fn is_live(fronts: Fronts, host: &str, change: &Change) -> bool {
    let is_from = |member: &str| ask(fronts.http, host).is_some_and(|reply| reply.body == member);
    match change {
        Change::AddMember(_) => is_from("b") || is_from("b"),
        Change::RemoveMember(_) => (0..8).all(|_| is_from("a")),
        Change::AddRoute(host) => ask(fronts.http, host).is_some(),
        Change::RemoveRoute(host) => ask(fronts.http, host).is_none(),
        Change::AddCertificate(new) | Change::RenewCertificate(new) => presents(fronts.tls, new),
        Change::SetHeader(value) => {
            ask(fronts.http, host).is_some_and(|reply| reply.header(HEADER) == Some(value))
        }
    }
}

/// Rests for a fiftieth of the time so far, which leaves the cores to a slow change.
fn poll(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "a product does not serve what it was given");
        std::thread::sleep((began.elapsed() / 50).max(Duration::from_micros(200)));
    }
}

/// The first number with a dot in what a program prints, such as `1.22.1`.
pub fn version(program: &str, argument: &str) -> String {
    let output = Command::new(program).arg(argument).output().unwrap_or_else(|error| {
        panic!("cannot run {program}, which scripts/bench installs: {error}")
    });
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
    numbers.find(|number| number.contains('.')).unwrap().into()
}

/// A peer's processes, and the directory that they run in.
pub struct Process {
    child: Child,
    dir: TempDir,
}

impl Process {
    /// Starts the command `line` in a session of its own, as `lbd` starts HAProxy. Ctrl-C does not
    /// reach that session, so `setpriv` has the peer end with the benchmark.
    pub fn start(dir: TempDir, line: &str) -> Self {
        let log = File::create(dir.path().join("log")).unwrap();
        let child = Command::new("setsid")
            .args(["setpriv", "--pdeathsig", "TERM"])
            .args(line.split_whitespace())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", dir.path())
            .current_dir(&dir)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        Self { child, dir }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn pids(&self) -> Vec<u32> {
        let pid = self.pid();
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        children.split_whitespace().map(|child| child.parse().unwrap()).chain([pid]).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.path("log")).unwrap_or_default();
            log.lines().rev().take(5).for_each(|line| eprintln!("a peer's log: {line}"));
        }
    }
}
