//! Hosts that are half dead, and the ways round one that is dead.

use std::net::SocketAddr;
use std::process::Stdio;

use serde_json::json;

use crate::harness::*;

const PAIR: &str = "--topology active-standby";

/// Takes the host's port out of the segment, or puts it back. Its carrier stays.
fn set_port(host: &Host, is_in: bool) {
    sh(&format!("ip link set lan-{} {}", host.name, if is_in { "master lan" } else { "nomaster" }));
}

#[test]
fn a_host_whose_link_leads_nowhere_loses_its_addresses_and_does_not_take_them_back() {
    let cluster = Cluster::new(2, QUICK);
    let a = cluster.backend("a");
    let pair = cluster.create("pair", &a, &format!("{PAIR} --monitor tcp --delay 300ms --rise 10"));
    // Of two hosts that have the address, VRRP alone would leave it with the first.
    if cluster.owners(pair) == "h2" {
        cluster.hosts[1].set_links(&["lan"], "down");
        cluster.plugin.sees_problem("no_member warning");
        cluster.hosts[1].set_links(&["lan"], "up");
        eventually("h1", || cluster.owners(pair));
    }
    eventually(true, || cluster.plugin.run("doctor").code == 0);
    let single = cluster.create("single", &a, "--agent h1");
    // Each heartbeat tells of one more round of asking the gateway.
    for _ in 0..4 {
        let heartbeat = || cluster.plugin.json("agent show h1")["heartbeat_timestamp"].take();
        let last = heartbeat();
        eventually(true, || heartbeat() != last);
    }

    set_port(&cluster.hosts[0], false);
    [pair, single].iter().for_each(|front| reaches(*front, "a"));
    assert_eq!((cluster.owners(single), cluster.owners(pair)), ("h2".into(), "h1, h2".into()));
    cluster.plugin.sees_problem("network_lost warning");
    cluster.plugin.sees_problem("no_member warning");
    assert!(cluster.plugin.run("doctor").out.contains("h1: nothing on network lan answers"));

    let load = Load::on(pair);
    set_port(&cluster.hosts[0], true);
    eventually([""; 0], || cluster.plugin.problems());
    load.finish();
    assert_eq!(cluster.owners(pair), "h2");
}

#[test]
fn a_silent_gateway_moves_nothing() {
    let cluster = Cluster::new(3, QUICK);
    let a = cluster.backend("a");
    let front = cluster.create("web", &a, "--agent h1");
    sh("ip link set lan arp off");
    // Long enough for a move, if there were to be one.
    cluster.hosts[2].set_links(&["ctl"], "down");
    eventually(1, || cluster.plugin.events("agent_lost").len());
    assert_eq!(cluster.plugin.json("network show lan")["agents"], json!(["h1", "h2"]));
    assert_eq!(cluster.owners(front), "h1");
}

#[test]
fn a_pair_needs_neither_root_nor_a_host_name_that_resolves() {
    let mut cluster = Cluster::new(2, QUICK);
    // A DNS server that never answers.
    let _dns = std::net::UdpSocket::bind("10.9.0.1:53").unwrap();
    for host in &mut cluster.hosts {
        host.lbd.kill();
        host.lbd.stop().succeeded();
        let dir = host.lbd.dir.path().to_owned();
        host.lbd.write("resolv.conf", "nameserver 10.9.0.1\noptions timeout:10\n");
        let rights = "+net_admin,+net_raw,+sys_admin,+sys_ptrace,+net_bind_service,+dac_override";
        let script = format!(
            "hostname unheard-of; mount --bind {0}/resolv.conf /etc/resolv.conf; chown -R nobody {0}
             exec setpriv --reuid nobody --regid nogroup --clear-groups --inh-caps {rights} --ambient-caps {rights} \"$@\"",
            dir.display()
        );
        host.lbd
            .wrapper
            .extend(["unshare", "--uts", "--mount", "sh", "-ec", &script, "sh"].map(String::from));
        host.start();
    }
    let a = cluster.backend("a");
    let front = cluster.create("web", &a, PAIR);
    reaches(front, "a");
    eventually(2, || cluster.owners(front).len());
    let active = usize::from(cluster.owners(front) == "h2");

    cluster.plugin.kill();
    cluster.hosts[active].lbd.kill();
    sh(&format!("kill -KILL {}", cluster.hosts[active].lbd.proxies()[1]));
    eventually(cluster.hosts[1 - active].name.clone(), || cluster.owners(front));
    reaches(front, "a");
}

#[test]
fn a_pair_of_two_standbys_is_an_error() {
    let cluster = Cluster::new(2, QUICK);
    let a = cluster.backend("a");
    let front = cluster.create("web", &a, PAIR);
    for host in &cluster.hosts {
        sh(&format!("kill -STOP {}", host.lbd.helpers("watcher")[0]));
        let id = cluster.plugin.ok("lb list -q").out;
        std::fs::write(
            host.lbd.state.join("keepalived").join(id.trim()).join("priority"),
            "-254\n",
        )
        .unwrap();
    }
    eventually("", || cluster.owners(front));
    cluster.plugin.sees_problem("address_unheld critical");
    assert_eq!(cluster.plugin.status("lb show web"), "ERROR");
    // The agent replaces a watcher that has died.
    sh(&format!("kill -KILL {}", cluster.hosts[0].lbd.helpers("watcher")[0]));
    reaches(front, "a");
    eventually("ONLINE", || cluster.plugin.status("lb show web"));
}

#[test]
fn changes_can_go_by_the_living_hosts_and_the_dead_one_catches_up() {
    let mut cluster = Cluster::new(3, QUICK);
    let [a, b, c] = ["a", "b", "c"].map(|name| cluster.backend(name));
    cluster
        .plugin
        .ok(&format!("pool create web --listen :80 --all-agents --member {},name=a", a.address));
    let single = cluster.create("single", &a, "--agent h3");
    let fronts: [SocketAddr; 2] = ["10.9.0.11:80", "10.9.0.13:80"].map(|it| it.parse().unwrap());
    cluster.hosts[2].lbd.kill();
    cluster.plugin.sees_problem("agent_dead");

    let create = format!("member create web {} --name b", b.address);
    cluster
        .plugin
        .run(&format!("{create} --timeout 1s"))
        .failed(6, "--skip-dead-agents")
        .failed(6, "agent delete h3 --force");
    for change in [
        format!("{create} --if-not-exists"),
        "member drain web a --timeout 20s".into(),
        "member delete web a".into(),
    ] {
        cluster.plugin.run(&format!("--skip-dead-agents {change}")).failed(0, "agent h3 is dead");
    }
    assert_eq!(fronts.map(answering), ["b", "a"]);
    let load = Load::on(fronts[0]);
    cluster.plugin.ok(&format!(
        "--skip-dead-agents pool rollout web --to {} --steps 50 --pause 200ms",
        c.address
    ));
    load.finish();
    assert_eq!(fronts.map(answering), ["c", "a"]);
    // With no host left to make it live on, there is nothing to go by.
    cluster
        .plugin
        .run("--skip-dead-agents pool update single --retries 1 --timeout 1s")
        .failed(6, "lb move single");
    cluster.hosts[2].start();
    eventually("c", || answering(fronts[1]));

    cluster.hosts[2].lbd.kill();
    cluster.plugin.sees_problem("agent_dead");
    cluster
        .plugin
        .run("agent delete h3 --force")
        .failed(0, "is in use on network lan")
        .failed(0, "lbd stop");
    cluster.plugin.ok("pool update web --retries 1");
    cluster.hosts[2].lbd.stop().succeeded();
    eventually("h1", || cluster.owners(single));
}

#[test]
fn a_pair_spans_zones_and_a_plain_restart_keeps_the_agent_as_it_was() {
    let mut cluster = Cluster::new(0, QUICK);
    ["--zone a", "--zone a", "--zone b --label disk=ssd"]
        .iter()
        .for_each(|flags| cluster.add_host(flags));
    let a = cluster.backend("a");
    cluster.create("web", &a, PAIR);
    assert_eq!(cluster.agents_of("web"), "h1, h3");

    let settings = |lbd: &Lbd| {
        ["networks", "availability_zone", "labels"].map(|it| lbd.json("agent show h3")[it].take())
    };
    let (before, lbd) = (settings(&cluster.plugin), &mut cluster.hosts[2].lbd);
    let processes = lbd.proxies();
    lbd.kill();
    let mut plain = lbd.program(&lbd.wrapper[0]);
    plain
        .args(&lbd.wrapper[1..])
        .args([LBD, "agent", "--state-dir"])
        .arg(&lbd.state)
        .env_remove("LBCTL_SOCKET");
    let _agent = Owned(plain.stderr(Stdio::null()).spawn().unwrap());
    eventually(2, || {
        cluster.plugin.events("agent_started").iter().filter(|it| it.contains("h3")).count()
    });
    cluster.plugin.ok("pool update web --description again");
    assert_eq!((settings(&cluster.plugin), cluster.hosts[2].lbd.proxies()), (before, processes));
}

#[test]
fn a_restore_keeps_the_past_and_hands_out_no_address_of_an_orphan() {
    let mut cluster = Cluster::new(1, QUICK);
    let (a, b) = (cluster.backend("a"), cluster.backend("b"));
    let kept = cluster.create("kept", &a, "");
    cluster.plugin.ok(&format!("member create kept {} --weight 256 -m heavier", b.address));
    cluster.plugin.ok("backup f");
    let orphan = cluster.create("orphan", &a, "");
    cluster.plugin.kill();
    cluster.plugin.restore("f").succeeded();
    cluster.start_plugin();

    let new = cluster.create("new", &b, "");
    assert_eq!([orphan, new].map(who), ["a", "b"]);
    for command in ["events", "history kept"] {
        assert!(cluster.plugin.ok(command).out.contains("heavier"));
    }
    cluster.plugin.ok("rollback kept --to 1");
    assert_eq!(answering(kept), "a");
}
