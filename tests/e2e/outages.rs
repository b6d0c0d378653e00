//! Breaks one part of a whole cluster after another, under traffic and changes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::harness::*;

const KINDS: [&str; 3] = ["single", "pair", "bgp"];
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    HostDies,
    AgentDies,
    AgentPauses,
    ProxiesDie,
    ProxiesPause,
    BirdDies,
    LinkToPlugins,
    LinkToSegment,
    PortOutOfSegment,
    LinkToRouter,
    LeaderDies,
    LeaderPauses,
    EtcdMemberDies,
    EtcdMemberPauses,
}

use Fault::*;

const FAULTS: [Fault; 14] = [
    HostDies,
    AgentDies,
    AgentPauses,
    ProxiesDie,
    ProxiesPause,
    BirdDies,
    LinkToPlugins,
    LinkToSegment,
    PortOutOfSegment,
    LinkToRouter,
    LeaderDies,
    LeaderPauses,
    EtcdMemberDies,
    EtcdMemberPauses,
];

struct Lab {
    cluster: Cluster,
    standby: Lbd,
    etcd: Etcd,
    fronts: [SocketAddr; 3],
    _members: [Backend; 2],
}

fn send(signal: &str, pids: &[u32]) {
    pids.iter().for_each(|pid| drop(sh(&format!("kill -{signal} {pid} || true"))));
}

impl Lab {
    fn new() -> Self {
        own_network();
        let etcd = Etcd::new(3);
        let mut cluster = Cluster::here(["3s", "500ms"], format!("--store {}", etcd.url()));
        cluster.add_router();
        (0..3).for_each(|_| cluster.add_routed_host());
        let members = [cluster.backend("a"), Backend::at("a", "10.7.0.1:0".parse().unwrap())];
        let checks = "--monitor http:/healthz --delay 1s";
        let fronts = [
            cluster.create("single", &members[0], checks),
            cluster.create("pair", &members[0], &format!("{checks} --topology active-standby")),
            cluster.create_on("four", "bgp", &members[1], &format!("{checks} --replicas 3")),
        ];
        let mut lab = Self { cluster, standby: Lbd::prepare(), etcd, fronts, _members: members };
        lab.start_plugin(1);
        lab
    }

    fn plugin(&mut self, index: usize) -> &mut Lbd {
        if index == 0 { &mut self.cluster.plugin } else { &mut self.standby }
    }

    fn start_plugin(&mut self, index: usize) {
        let flags = format!(
            "--no-agent --listen 10.8.0.1:{} --agent-down-time 3s {}",
            7443 + index,
            self.cluster.flags
        );
        self.plugin(index).start(&Vec::from_iter(flags.split(' ')));
    }

    fn leader(&self) -> usize {
        usize::from(
            self.standby
                .ok("plugin list")
                .out
                .lines()
                .any(|it| it.contains(":7444") && it.contains("leader")),
        )
    }

    /// `which` picks the host or etcd member. Gives the processes that were paused, and the words
    /// with which `status` should name the fault. What is mended within moments needs none.
    fn inflict(&mut self, fault: Fault, which: usize, leader: usize) -> (Vec<u32>, String) {
        let host = &mut self.cluster.hosts[which];
        let name = host.name.clone();
        let paused = match fault {
            AgentPauses => vec![host.lbd.pid()],
            ProxiesPause => host.lbd.proxies(),
            LeaderPauses => vec![self.plugin(leader).pid()],
            EtcdMemberPauses => vec![self.etcd.members[which].as_ref().unwrap().0.id()],
            _ => Vec::new(),
        };
        send("STOP", &paused);
        let host = &mut self.cluster.hosts[which];
        match fault {
            HostDies => host.crash(),
            AgentDies => host.lbd.kill(),
            ProxiesDie => send("KILL", &host.lbd.proxies()),
            BirdDies => send("KILL", &host.lbd.helpers("bird")),
            LinkToPlugins => host.set_links(&["ctl"], "down"),
            LinkToSegment => host.set_links(&["lan"], "down"),
            PortOutOfSegment => host.set_links(&["lan"], "nomaster"),
            LinkToRouter => host.set_links(&["wan"], "nomaster"),
            LeaderDies => self.plugin(leader).kill(),
            EtcdMemberDies => self.etcd.members[which] = None,
            AgentPauses | ProxiesPause | LeaderPauses | EtcdMemberPauses => {}
        }
        let words = match fault {
            HostDies | AgentDies | AgentPauses | LinkToPlugins => {
                format!("agent {name} has stopped reporting")
            }
            ProxiesPause => "frozen proxy".into(),
            LinkToSegment => "has no carrier".into(),
            PortOutOfSegment => format!("on {name}: nothing on network lan answers"),
            LinkToRouter => format!("on {name}: the BGP session"),
            LeaderDies | LeaderPauses => "a plugin is dead".into(),
            EtcdMemberDies | EtcdMemberPauses => "1 of etcd's 3 members".into(),
            ProxiesDie | BirdDies => String::new(),
        };
        (paused, words)
    }

    fn mend(&mut self, fault: Fault, which: usize, leader: usize) {
        let host = &mut self.cluster.hosts[which];
        host.set_links(&["lan"], "master lan");
        host.set_links(&["wan"], "master wan");
        host.reconnect();
        match fault {
            HostDies | AgentDies => host.start(),
            LeaderDies => self.start_plugin(leader),
            EtcdMemberDies => self.etcd.start(which),
            _ => {}
        }
    }

    /// Each address is with the hosts that the plugin names for it, and with no other.
    fn is_settled(&self) -> Result<(), String> {
        let doctor = self.standby.run("doctor");
        if doctor.code != 0 {
            return Err(doctor.out + &doctor.err);
        }
        for (kind, front) in KINDS.into_iter().zip(self.fronts) {
            let shown = self.standby.json(&format!("lb show {kind}"));
            let active =
                shown["hosts"].as_array().unwrap().iter().filter(|it| it["role"] == "active");
            let mut said = Vec::from_iter(active.map(|it| it["host"].as_str().unwrap()));
            said.sort_unstable();
            let seen = if kind == "bgp" {
                self.cluster.next_hops(front)
            } else {
                self.cluster.owners(front)
            };
            if said.join(", ") != seen
                || said.len() != if kind == "bgp" { 3 } else { 1 }
                || shown["provisioning_status"] != "ACTIVE"
            {
                return Err(format!("{kind} is with {seen}: {shown}"));
            }
        }
        Ok(())
    }
}

/// The longest stretch in which no second passed without a failure.
fn longest_outage(failures: &[(Instant, Instant)]) -> Duration {
    let outages =
        failures.chunk_by(|(_, ended), (began, _)| *began - *ended < Duration::from_secs(1));
    outages.map(|it| it[it.len() - 1].1 - it[0].0).max().unwrap_or_default()
}

#[test]
fn after_any_one_failure_traffic_returns_changes_go_on_and_status_names_it() {
    let (mut lab, mut dice, is_over) = (Lab::new(), Dice::new(), AtomicBool::new(false));
    let (fronts, failures) = (lab.fronts, [(); 3].map(|()| Mutex::new(Vec::new())));
    let mut longest = BTreeMap::<Fault, (u32, [Duration; 3])>::new();
    std::thread::scope(|scope| {
        let _finish = Finish(&is_over);
        for (front, failures) in fronts.into_iter().zip(&failures) {
            let is_over = &is_over;
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    let began = Instant::now();
                    if who_within(PATIENCE, front) != "a" {
                        failures.lock().unwrap().push((began, Instant::now()));
                    }
                    std::thread::sleep(PATIENCE / 10);
                }
            });
        }
        eventually(Ok(()), || lab.is_settled());
        for round in 1..=outages() {
            // Every run starts with the death of a host that has both bridged and routed addresses.
            let holder = lab.cluster.hosts.iter().position(|it| it.holds(fronts[0].ip()));
            let (fault, which) = match round {
                1 => (HostDies, holder.unwrap()),
                _ => (FAULTS[dice.below(FAULTS.len())], dice.below(3)),
            };
            let leader = lab.leader();
            eprintln!("round {round}: {fault:?} {}", which + 1);
            let (paused, words) = lab.inflict(fault, which, leader);
            let asked = &*lab.plugin(1 - leader);
            eventually(Ok(()), || {
                let status = asked.run("status --timeout 2s");
                if status.code == 0 && status.out.contains(&words) {
                    Ok(())
                } else {
                    Err(status.out + &status.err)
                }
            });
            for front in fronts {
                eventually(Ok(()), || match (0..12).all(|_| who_within(PATIENCE, front) == "a") {
                    true => Ok(()),
                    false => Err(format!("{front} fails: {}", asked.run("status").out)),
                });
            }
            // A change may fail while its host is out of reach, but one that is acknowledged must last.
            let header =
                format!("--set-response-header X-Round={round} --skip-dead-agents --timeout 3s");
            let results = KINDS.map(|kind| asked.run(&format!("listener update {kind} {header}")));
            let is_out_of_reach =
                matches!(fault, AgentDies | AgentPauses | LinkToPlugins | ProxiesPause);
            assert!(is_out_of_reach || results.iter().all(|it| it.code == 0), "{results:?}");

            send("CONT", &paused);
            lab.mend(fault, which, leader);
            eventually(Ok(()), || lab.is_settled());
            for (front, _) in fronts.iter().zip(results).filter(|(_, result)| result.code == 0) {
                (0..12).for_each(|_| {
                    assert_eq!(get(*front, "/", "").header("x-round"), Some(&*round.to_string()))
                });
            }
            let (count, worst) = longest.entry(fault).or_default();
            *count += 1;
            for (worst, failures) in worst.iter_mut().zip(&failures) {
                *worst =
                    longest_outage(&std::mem::take(&mut *failures.lock().unwrap())).max(*worst);
            }
        }
    });
    eprintln!("| Fault | Rounds | Single | Pair | BGP |\n|---|---|---|---|---|");
    for (fault, (count, worst)) in longest {
        eprintln!(
            "| {fault:?} | {count} | {} |",
            worst.map(|it| format!("{:.1} s", it.as_secs_f64())).join(" | ")
        );
    }
}
