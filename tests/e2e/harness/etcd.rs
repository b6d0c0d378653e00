//! A real etcd cluster, and plugins that share it.

use std::net::Ipv4Addr;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Lbd, Owned, eventually, own_ip};

pub struct Etcd {
    pub members: Vec<Option<Owned>>,
    pub ip: Ipv4Addr,
    scheme: &'static str,
    flags: String,
    dir: TempDir,
}

impl Etcd {
    pub fn new(members: usize) -> Self {
        Self::with(own_ip(), members, "http", "")
    }

    /// `flags` go to each member.
    pub fn with(ip: Ipv4Addr, members: usize, scheme: &'static str, flags: &str) -> Self {
        let mut etcd = Self {
            members: (0..members).map(|_| None).collect(),
            ip,
            scheme,
            flags: flags.into(),
            dir: tempfile::tempdir().unwrap(),
        };
        (0..members).for_each(|index| etcd.start(index));
        for index in 0..members {
            eventually(true, || {
                std::fs::read_to_string(etcd.dir.path().join(format!("{index}.log")))
                    .unwrap()
                    .contains("ready to serve client requests")
            });
        }
        etcd
    }

    fn client(&self, index: usize) -> String {
        format!("{}:{}", self.ip, 22_000 + index)
    }

    pub fn start(&mut self, index: usize) {
        let peer = |index: usize| format!("http://{}:{}", self.ip, 23_000 + index);
        let all: Vec<_> =
            (0..self.members.len()).map(|index| format!("e{index}={}", peer(index))).collect();
        let (own, client) = (peer(index), format!("{}://{}", self.scheme, self.client(index)));
        let flags = format!(
            "--name e{index} --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {own} --initial-advertise-peer-urls {own} --initial-cluster {} {}",
            all.join(","),
            self.flags
        );
        let log = std::fs::File::create(self.dir.path().join(format!("{index}.log"))).unwrap();
        let mut command = Command::new("etcd");
        command
            .args(flags.split_whitespace())
            .env("no_proxy", "*")
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .stderr(log);
        self.members[index] = Some(Owned(command.spawn().unwrap()));
    }

    /// What `--store` takes.
    pub fn url(&self) -> String {
        format!(
            "etcd://{}",
            (0..self.members.len()).map(|index| self.client(index)).collect::<Vec<_>>().join(",")
        )
    }

    /// Starts `lbd` on it, with its TLS listener on port 9 and the Octavia API on port 8.
    pub fn join(&self, lbd: &mut Lbd, flags: &str) {
        let flags = format!(
            "--store {} --listen {} --octavia-listen {} {flags}",
            self.url(),
            lbd.port(9),
            lbd.port(8)
        );
        lbd.launch(&flags.split_whitespace().collect::<Vec<_>>());
        eventually(0, || lbd.run("agent list").code);
    }
}
