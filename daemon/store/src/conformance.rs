//! Tests that every store must pass, run against sled and a real etcd.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::etcd::{Election, EtcdStore, Gateway, Location, Role};
use super::{Records, SledStore, Store, Writes};

struct Etcd {
    process: Child,
    gateway: Gateway,
    _dir: tempfile::TempDir,
}

impl Drop for Etcd {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Etcd {
    fn start() -> Self {
        let [client, peer] = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.77:0").unwrap())
            .map(|port| port.local_addr().unwrap());
        let dir = tempfile::tempdir().unwrap();
        let flags = format!(
            "--data-dir data --listen-client-urls http://{client} --advertise-client-urls http://{client} --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer} --initial-cluster default=http://{peer}"
        );
        let process = Command::new("etcd")
            .args(flags.split(' '))
            .current_dir(&dir)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let gateway = Gateway::new(&Location {
            url: &format!("etcd://{client}"),
            authority: None,
            certificate: None,
            key: None,
            login: None,
        })
        .unwrap();
        Self { process, gateway, _dir: dir }
    }

    fn lead(&self) -> (Election, EtcdStore) {
        let (election, began) = (
            Election::enter(self.gateway.clone(), Duration::from_secs(20), None).unwrap(),
            Instant::now(),
        );
        loop {
            let role = election.standing.borrow().role.clone();
            if let Role::Leader(fence) = role {
                return (election, EtcdStore::new(self.gateway.clone(), fence));
            }
            assert!(began.elapsed() < Duration::from_secs(60), "{:?}", election.standing.borrow());
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn many(count: usize, value: Option<&str>) -> Writes {
    (0..count).map(|index| (format!("member/{index}"), value.map(Vec::from))).collect()
}

fn keeps_what_it_is_given(store: &mut dyn Store) {
    let sized = |bytes: usize| {
        Writes::from([
            ("big".into(), Some((0..bytes).map(|at| (at % 251) as u8).collect())),
            ("big/é".into(), Some(vec![1])),
        ])
    };
    let mut model = Records::new();
    assert_eq!(store.load().unwrap(), model);
    for writes in [
        many(3, Some("a")),
        many(1300, Some("b")),
        sized(1_800_000),
        sized(600_000),
        sized(0),
        many(1299, None),
        sized(600_000),
        [("big".into(), None)].into(),
    ] {
        store.commit(&writes).unwrap();
        model.retain(|key, _| !writes.contains_key(key));
        model.extend(writes.into_iter().filter_map(|(key, value)| Some((key, value?))));
        assert!(store.load().unwrap() == model);
    }
}

#[test]
fn sled_conforms() {
    let dir = tempfile::tempdir().unwrap();
    keeps_what_it_is_given(&mut SledStore::new(dir.path().join("store")));
}

#[test]
fn etcd_conforms() {
    let etcd = Etcd::start();
    let (_election, mut store) = etcd.lead();
    keeps_what_it_is_given(&mut store);
}

#[test]
fn a_deposed_leader_cannot_write_and_its_large_commit_is_all_or_nothing() {
    let etcd = Etcd::start();
    for (is_sealed, expected) in [(false, 0), (true, 300)] {
        let (election, mut old) = etcd.lead();
        old.load().unwrap();
        old.interrupt(&many(300, Some("a")), is_sealed).unwrap();
        election.leave();
        assert!(old.commit(&many(1, Some("late"))).is_err() && old.load().is_err());
        let (election, mut new) = etcd.lead();
        assert_eq!(new.load().unwrap().into_values().collect::<Vec<_>>(), vec![b"a"; expected]);
        election.leave();
    }
}
