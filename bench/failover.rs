//! How long an address is silent when its host dies, or hands it over. Default timings; needs root.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stdout,
    clippy::print_stderr,
    reason = "a benchmark reports, or fails"
)]

mod common;

use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use common::harness::{Backend, Cluster, eventually, reaches, who_within};
use common::quantile;

const CLIENTS: usize = 4;
const PATIENCE: Duration = Duration::from_millis(20);

/// The longest time between two answers while `event` happens, and until one comes after it.
fn outage(front: SocketAddr, event: impl FnOnce()) -> Duration {
    let (answers, is_over) = (Mutex::new(vec![Instant::now()]), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    if who_within(PATIENCE, front) == "a" {
                        answers.lock().unwrap().push(Instant::now());
                    }
                    thread::sleep(PATIENCE / 2);
                }
            });
        }
        event();
        let over_at = Instant::now() + PATIENCE;
        eventually(true, || answers.lock().unwrap().last().is_some_and(|last| *last > over_at));
        is_over.store(true, SeqCst);
    });
    answers.into_inner().unwrap().windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
}

/// How long the router goes on sending to a host that has fallen silent.
fn withdrawal() -> Duration {
    let cluster = Cluster::routed(3);
    let backend = Backend::at("a", "10.7.0.1:0".parse().unwrap());
    let front = cluster.create_on("four", "web", &backend, "--replicas 3");
    let has_bfd = || cluster.plugin.json("agent show h1")["bgp_sessions"][0]["bfd"] == true;
    eventually(true, || has_bfd() && cluster.next_hops(front) == "h1, h2, h3");
    let began = Instant::now();
    cluster.hosts[0].set_links(&["wan"], "nomaster");
    eventually("h2, h3", || cluster.next_hops(front));
    began.elapsed()
}

fn main() {
    let rounds = if common::is_quick() { 1 } else { 5 };
    let mut is_within_targets = true;
    let mut report = |name: &str, round: &dyn Fn() -> Duration, target: f64| {
        let times: Vec<_> = (0..rounds).map(|_| round().as_secs_f64()).collect();
        let [median, least, most] = [0.5, 0.0, 1.0].map(|share| quantile(&times, share));
        println!("{name:16} median {median:.2} s, from {least:.2} to {most:.2}; target {target} s");
        is_within_targets &= most < target;
    };
    for (name, flags, target) in [
        ("planned move", "", 0.3),
        ("active-standby", "--topology active-standby", 1.0),
        ("rescheduling", "", 3.0),
    ] {
        let round = || {
            let mut cluster = Cluster::new(3, ["5s", "500ms"]);
            let backend = cluster.backend("a");
            let front =
                cluster.create("web", &backend, &format!("--monitor http:/healthz {flags}"));
            reaches(front, "a");
            if name == "rescheduling" {
                // A plugin moves nothing in its first down time.
                std::thread::sleep(Duration::from_secs(6));
            }
            let owner = cluster.hosts.iter().position(|host| host.holds(front.ip())).unwrap();
            outage(front, || {
                if name == "planned move" {
                    drop(cluster.plugin.ok("lb move web"))
                } else {
                    cluster.hosts[owner].crash()
                }
            })
        };
        report(name, &round, target);
    }
    report("bgp", &withdrawal, 0.5);
    assert!(is_within_targets, "over budget");
}
