//! An `lbd` of a test's own, and `lbctl` pointed at it.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{Backend, Owned, eventually, own_ip};

pub const LBD: &str = env!("CARGO_BIN_EXE_lbd");
pub const LBCTL: &str = env!("CARGO_BIN_EXE_lbctl");

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }
}

impl Ran {
    /// Asserts the exit code, and that stderr says `words`.
    #[track_caller]
    pub fn failed(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == code && self.err.contains(words),
            "expected exit {code} and {words:?}, got {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.failed(0, "")
    }
}

pub struct Lbd {
    pub dir: TempDir,
    pub state: PathBuf,
    pub socket: PathBuf,
    pub ip: Ipv4Addr,
    /// A command that `lbd` is run through.
    pub wrapper: Vec<String>,
    process: Option<Owned>,
    /// Keeps a mount namespace alive across restarts.
    mounts: Option<Owned>,
}

impl Lbd {
    pub fn restore(&self, file: &str) -> Ran {
        self.command().arg("restore").arg(self.dir.path().join(file)).output().unwrap().into()
    }

    /// Not running yet. The state directory's name tries quoting and the limit on socket paths.
    pub fn prepare() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        let state = dir.path().join(format!("state, it's $deep {}", "x".repeat(60)));
        Self {
            socket: dir.path().join("lbd.sock"),
            state,
            dir,
            ip: own_ip(),
            wrapper: Vec::new(),
            process: None,
            mounts: None,
        }
    }

    pub fn new() -> Self {
        let mut lbd = Self::prepare();
        lbd.start(&[]);
        lbd
    }

    /// With the pool `web` on `self.front()`; `flags` go to `pool create`.
    pub fn serving(backends: &[&Backend], flags: &str) -> Self {
        let lbd = Self::new();
        lbd.create_web(backends, flags);
        lbd
    }

    pub fn create_web(&self, backends: &[&Backend], flags: &str) {
        let members: String = backends
            .iter()
            .map(|backend| format!(" --member {},name={}", backend.address, backend.name))
            .collect();
        self.ok(&format!("pool create web --listen {}{members} {flags}", self.front()));
    }

    pub fn front(&self) -> SocketAddr {
        self.port(0)
    }

    /// The `index`th address that this test may listen on.
    pub fn port(&self, index: u16) -> SocketAddr {
        (self.ip, 21_000 + index).into()
    }

    pub fn command(&self) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain([LBD]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        command
            .arg("--state-dir")
            .arg(&self.state)
            .arg("--socket")
            .arg(&self.socket)
            .stdin(Stdio::null());
        command
    }

    pub fn start(&mut self, flags: &[&str]) {
        self.launch(&[&["--host", "one"], flags].concat());
        eventually(true, || UnixStream::connect(&self.socket).is_ok());
        self.ok("agent list");
    }

    /// Starts it with a file system of its own at `dir`, which ends with it and its proxies.
    /// Gives the path that leads there from outside.
    pub fn start_on(&mut self, mount_arguments: &str, dir: &Path) -> PathBuf {
        fs::create_dir_all(dir).unwrap();
        // A write past a size limit is to fail, not to kill.
        let script = format!(r#"trap '' XFSZ; mount {mount_arguments} "$0" && exec "$@""#);
        let dir = dir.to_str().unwrap();
        self.wrapper = ["unshare", "--mount", "sh", "-c", &script, dir].map(String::from).into();
        self.start(&[]);
        self.wrapper.clear();
        format!("/proc/{}/root{dir}", self.pid()).into()
    }

    /// Gives every later start a state directory on a file system of `size`. Returns the path that leads
    /// there from outside.
    pub fn use_disk_of(&mut self, size: &str) -> PathBuf {
        fs::create_dir_all(&self.state).unwrap();
        let script =
            format!(r#"mount -t tmpfs -o size={size},mode=711 small "$0" && exec sleep infinity"#);
        let holder = Command::new("unshare")
            .args(["--mount", "sh", "-c", &script])
            .arg(&self.state)
            .spawn()
            .unwrap();
        let pid = self.mounts.insert(Owned(holder)).0.id();
        eventually("sleep\n", || fs::read_to_string(format!("/proc/{pid}/comm")).unwrap());
        self.wrapper =
            ["nsenter", "--mount", "--target", &pid.to_string()].map(String::from).into();
        format!("/proc/{pid}/root{}", self.state.display()).into()
    }

    /// The run directory of a load balancer, below the state directory.
    pub fn run_dir(&self, lb: &str) -> PathBuf {
        Path::new("haproxy").join(self.ok(&format!("lb show {lb} -q")).out.trim())
    }

    /// What `lb config` prints, without the names that it adds.
    pub fn config(&self, lb: &str) -> String {
        self.ok(&format!("lb config {lb}"))
            .out
            .lines()
            .map(|line| {
                line.rsplit_once("  # ")
                    .filter(|(rest, _)| !rest.is_empty())
                    .map_or(line, |(rest, _)| rest)
                    .to_owned()
                    + "\n"
            })
            .collect()
    }

    /// The messages of the events of one kind.
    pub fn events(&self, kind: &str) -> Vec<String> {
        let lines = self.ok("events -o json").out;
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|it| it["kind"] == kind)
            .map(|it| it["message"].as_str().unwrap().into())
            .collect()
    }

    /// Does not wait for it.
    pub fn launch(&mut self, flags: &[&str]) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.dir.path().join("lbd.log"))
            .unwrap();
        let mut command = self.command();
        if !flags.contains(&"--haproxy") {
            command.args(
                std::env::var("LBCTL_TEST_HAPROXY").iter().flat_map(|path| ["--haproxy", path]),
            );
        }
        self.process = Some(Owned(command.args(flags).stderr(log).spawn().unwrap()));
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().0.id()
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.as_mut().unwrap().has_exited()
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.start(&[]);
    }

    pub fn stop(&self) -> Ran {
        self.command().arg("stop").output().unwrap().into()
    }

    /// Ends everything and deletes the state directory.
    pub fn wipe(&mut self) {
        self.kill();
        self.stop().succeeded();
        fs::remove_dir_all(&self.state).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("lbd.log")).unwrap_or_default()
    }

    pub fn lbctl(&self) -> Command {
        let mut command = Command::new(LBCTL);
        command
            .env("LBCTL_SOCKET", &self.socket)
            .env("XDG_CACHE_HOME", self.dir.path())
            .env_remove("NO_COLOR")
            .env_remove("SUDO_USER")
            .env_remove("CLICOLOR_FORCE")
            .current_dir(&self.dir)
            .stdin(Stdio::null());
        command
    }

    pub fn run_args(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Ran {
        self.lbctl().args(args).output().unwrap().into()
    }

    /// Writes a file in this test's directory, which is where `lbctl` runs.
    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.dir.path().join(name), text).unwrap();
    }

    /// Starts `lbctl` and leaves it running.
    pub fn spawn(&self, line: &str) -> Owned {
        Owned(
            self.lbctl()
                .args(line.split_whitespace())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// A program that finds `lbctl` in its PATH, and this daemon by its socket.
    pub fn program(&self, name: &str) -> Command {
        let built = Path::new(LBCTL).parent().unwrap().display();
        let mut command = Command::new(name);
        command.env("PATH", format!("{built}:{}:/usr/sbin", std::env::var("PATH").unwrap()));
        command.env("LBCTL_SOCKET", &self.socket).env("HOME", self.dir.path()).env("no_proxy", "*");
        command.current_dir(&self.dir).stdin(Stdio::null());
        command
    }

    pub fn bash(&self, script: &str) -> Ran {
        self.program("bash").args(["-euo", "pipefail", "-c", script]).output().unwrap().into()
    }

    /// Runs `lbctl` with the words of `line`.
    pub fn run(&self, line: &str) -> Ran {
        self.run_args(line.split_whitespace())
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        let ran = self.run(line);
        assert_eq!(ran.code, 0, "lbctl {line}: {}", ran.err);
        ran
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} -o json")).out).unwrap()
    }

    /// Makes a change, and gives what it took to make it live.
    #[track_caller]
    pub fn effect(&self, line: &str) -> Value {
        self.json(line)["effect"].take()
    }

    /// The operating status of what `line` shows.
    #[track_caller]
    pub fn status(&self, line: &str) -> Value {
        self.json(line)["operating_status"].take()
    }

    /// The kind and severity of each problem that `status` has for a load balancer.
    pub fn problems(&self) -> Vec<String> {
        let all = self.json("status");
        let problems =
            all.as_array().unwrap().iter().flat_map(|lb| lb["problems"].as_array().unwrap());
        problems.map(|it| format!("{} {}", it["kind"], it["severity"]).replace('"', "")).collect()
    }

    /// Waits until `status` shows a problem of this kind, and checks that `doctor` fails too.
    #[track_caller]
    pub fn sees_problem(&self, kind: &str) {
        eventually(kind, || {
            let all = self.problems().join(", ");
            if all.contains(kind) { kind.into() } else { all }
        });
        assert_eq!(self.run("doctor").code, 9);
    }

    pub fn log_writers(&self) -> Vec<u32> {
        let is_own = |pid: &u32| {
            let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            command.starts_with("lb-log-writer")
                && command.contains(self.dir.path().to_str().unwrap())
        };
        all_pids().filter(is_own).collect()
    }

    /// The processes of `bird` or `watcher`, or with "" those of both.
    pub fn helpers(&self, program: &str) -> Vec<u32> {
        let is_own = |pid: &u32| {
            let dir = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
            ["bird", "watcher"]
                .iter()
                .any(|it| it.starts_with(program) && dir.starts_with(self.state.join(it)))
        };
        all_pids().filter(is_own).collect()
    }

    /// An agent is known once it has joined, and fit for work only after its first heartbeat.
    #[track_caller]
    pub fn await_agent(&self, host: &str) {
        eventually(0, || self.run(&format!("agent show {host}")).code);
        eventually(true, || self.json(&format!("agent show {host}"))["alive"].take());
    }

    /// Every proxy process that this daemon has started, oldest first.
    pub fn proxies(&self) -> Vec<u32> {
        let own = self.dir.path().to_str().unwrap();
        let mut found: Vec<(u64, u32, u32)> = all_pids()
            .filter_map(|pid| {
                let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
                let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
                let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
                let (parent, started) =
                    (fields.get(1)?.parse().ok()?, fields.get(19)?.parse().ok()?);
                let is_marked =
                    ["master.sock", "--config-id"].iter().any(|mark| command.contains(mark))
                        && command.contains(own);
                let is_nginx = command.starts_with("nginx")
                    && fs::read_link(format!("/proc/{pid}/cwd"))
                        .is_ok_and(|dir| dir.starts_with(own));
                (is_marked || is_nginx).then_some((started, pid, parent))
            })
            .collect();
        found.sort_unstable();
        // keepalived's worker forks once a second, to run its check. Those forks are left out.
        let parent =
            |pid: u32| found.iter().find(|process| process.1 == pid).map(|process| process.2);
        let is_fork = |pid: &u32| parent(*pid).and_then(parent).and_then(parent).is_some();
        found.iter().map(|process| process.1).filter(|pid| !is_fork(pid)).collect()
    }
}

fn all_pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

impl Drop for Lbd {
    fn drop(&mut self) {
        self.kill();
        let stopped = self.stop();
        if std::thread::panicking() {
            eprintln!("lbd's log:\n{}", self.log());
        } else {
            assert_eq!((stopped.code, self.proxies()), (0, Vec::new()), "{}", stopped.err);
            eventually(Vec::<u32>::new(), || [self.log_writers(), self.helpers("")].concat());
        }
    }
}
