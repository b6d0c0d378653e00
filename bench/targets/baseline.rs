//! HAProxy as someone would run it by hand.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use lbctl_api::client::Client;
use serde_json::Value;

use crate::harness::*;

pub struct ByHand {
    master: Child,
    pub dir: tempfile::TempDir,
}

/// Polls far more finely than a test needs to.
pub fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_micros(200));
    }
}

pub fn rpc(client: &mut Client, method: &str, params: Value) -> Value {
    client.call(method, params, 3 * PATIENCE).unwrap()
}

/// With the connection limit of `ours`, a config that lbd wrote. Like lbd's, it loads no CAs.
pub fn tuned(ours: &str, front: SocketAddr, members: &[SocketAddr]) -> String {
    let servers: String = members
        .iter()
        .enumerate()
        .map(|(index, member)| format!(" server s{index} {member}\n"))
        .collect();
    let limit = ours.lines().map(str::trim).find(|line| line.starts_with("maxconn ")).unwrap();
    format!(
        "global\n {limit}\n no strict-limits\n httpclient.ssl.verify none\n stats socket unix@admin.sock level admin\ndefaults\n mode http\n timeout client 50s\n timeout server 50s\n timeout connect 5s\n\
        frontend web\n bind {front}\n maxconn 50000\n default_backend web\nbackend web\n balance roundrobin\n{servers}"
    )
}

/// The config of `web`, and the files that it names.
pub fn config_files(lbd: &Lbd) -> Vec<(String, String)> {
    let dir = lbd.state.join(lbd.run_dir("web"));
    let names = std::fs::read_dir(&dir)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let wanted = names.filter(|name| {
        ["haproxy.cfg", ".map", ".lua", ".pem", ".list"].iter().any(|end| name.ends_with(end))
    });
    wanted.map(|name| (name.clone(), std::fs::read_to_string(dir.join(name)).unwrap())).collect()
}

/// In MB, with shared pages divided among their users.
pub fn memory(pids: &[u32], kind: &str) -> f64 {
    let one = |pid: &u32| {
        let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        rollup
            .split_whitespace()
            .skip_while(|word| *word != kind)
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    pids.iter().map(one).sum::<f64>() * 1024.0 / 1e6
}

impl ByHand {
    pub fn start(config: &str) -> Self {
        Self::with_files(&[("haproxy.cfg".into(), config.into())])
    }

    /// Each file is a name and its text.
    pub fn with_files(files: &[(String, String)]) -> Self {
        Self::run(&mut Command::new("haproxy"), files)
    }

    /// In a session of its own, as a daemon is. Linux shares the cores among sessions first, which
    /// changes the rate of requests by a tenth when the client and the member want them too.
    pub fn detached(config: &str) -> Self {
        Self::run(Command::new("setsid").arg("haproxy"), &[("haproxy.cfg".into(), config.into())])
    }

    /// Like [`Self::detached`], with its standard output in `file`.
    pub fn logging_to(file: &std::path::Path, config: &str) -> Self {
        let mut command = Command::new("setsid");
        command.args(["sh", "-c", r#"exec haproxy "$@" >>"$0""#]).arg(file);
        Self::run(&mut command, &[("haproxy.cfg".into(), config.into())])
    }

    fn run(haproxy: &mut Command, files: &[(String, String)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
        let master = haproxy
            .args(["-W", "-f", "haproxy.cfg"])
            .current_dir(&dir)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { master, dir }
    }

    pub fn shell(&self, line: &str) {
        assert!(
            Command::new("sh")
                .args(["-ec", line])
                .current_dir(&self.dir)
                .output()
                .unwrap()
                .status
                .success()
        );
    }

    pub fn socat(&self, commands: &str) {
        let mut socat = Command::new("socat");
        socat.args(["-", "UNIX:admin.sock"]).current_dir(&self.dir);
        let mut socat = socat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        socat.stdin.take().unwrap().write_all(format!("{commands}\n").as_bytes()).unwrap();
        let said = Ran::from(socat.wait_with_output().unwrap()).succeeded().out;
        assert!(
            said.contains("New server registered") || said.contains("Server deleted"),
            "{said}"
        );
    }

    pub fn pids(&self) -> Vec<u32> {
        let pid = self.master.id();
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        children.split_whitespace().map(|child| child.parse().unwrap()).chain([pid]).collect()
    }

    pub fn worker(&self) -> Option<String> {
        let (mut stream, mut reply) =
            (UnixStream::connect(self.dir.path().join("admin.sock")).ok()?, String::new());
        stream.write_all(b"show info\n").and_then(|()| stream.read_to_string(&mut reply)).ok()?;
        reply.lines().find(|line| line.starts_with("Pid:")).map(String::from)
    }

    /// Returns once a new worker answers. A master that is still starting drops the signal.
    pub fn reload(&self) {
        until(|| self.worker().is_some());
        let (old, mut sent) = (self.worker(), None::<Instant>);
        until(|| {
            if sent.is_none_or(|at| at.elapsed() > Duration::from_millis(500)) {
                signal(self.master.id(), rustix::process::Signal::USR2);
                sent = Some(Instant::now());
            }
            self.worker().is_some_and(|new| Some(new) != old)
        });
    }
}

impl Drop for ByHand {
    fn drop(&mut self) {
        for pid in self
            .pids()
            .into_iter()
            .rev()
            .filter_map(|pid| rustix::process::Pid::from_raw(pid.cast_signed()))
        {
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
        }
        let _ = self.master.wait();
    }
}
