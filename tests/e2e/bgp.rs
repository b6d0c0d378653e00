//! Load balancers that several hosts announce to a router.

use std::net::SocketAddr;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

fn far_backend(name: &str) -> Backend {
    Backend::at(name, "10.7.0.1:0".parse().unwrap())
}

#[test]
fn no_connection_is_lost_as_hosts_are_drained_come_back_and_change_in_number() {
    let mut cluster = Cluster::routed(3);
    let members = [far_backend("a"), Backend::at("a", "[fd07::1]:0".parse().unwrap())];
    let fronts = [("four", &members[0]), ("six", &members[1])]
        .map(|(name, member)| cluster.create_on(name, name, member, "--protocol tcp --replicas 3"));
    let mut connections = Vec::new();
    let mut all_answer = |cluster: &Cluster, hosts: &str| {
        eventually([hosts; 2], || fronts.map(|front| cluster.next_hops(front)));
        connections
            .extend(fronts.repeat(20).into_iter().map(|front| Connection::open(front).unwrap()));
        // Long enough for segments of the full size, in both directions.
        let padding = format!("X-Padding: {}\r\n", "x".repeat(6000));
        for connection in &mut connections {
            assert_eq!(connection.get("/", &padding).unwrap().name(), "a");
        }
    };
    let set_replicas = |cluster: &Cluster, count| {
        let _ = ["four", "six"]
            .map(|lb| cluster.plugin.ok(&format!("lb update {lb} --replicas {count}")));
    };
    all_answer(&cluster, "h1, h2, h3");

    cluster.plugin.ok("agent drain h1 --no-wait");
    all_answer(&cluster, "h2, h3");
    assert_eq!(cluster.plugin.problems(), ["too_few_hosts warning"; 2]);
    cluster.plugin.ok("agent enable h1");
    all_answer(&cluster, "h1, h2, h3");

    cluster.plugin.run("lb update four --replicas 4").failed(4, "no other agent");
    cluster.add_routed_host();
    set_replicas(&cluster, 4);
    all_answer(&cluster, "h1, h2, h3, h4");
    set_replicas(&cluster, 2);
    all_answer(&cluster, "h2, h3");

    // The router does not need `lbd` either.
    cluster.plugin.ok("agent disable h4");
    cluster.plugin.ok("agent drain h2 --no-wait");
    all_answer(&cluster, "h1, h3");
    cluster.hosts.iter_mut().for_each(|host| host.lbd.kill());
    all_answer(&cluster, "h1, h3");
    cluster.hosts.iter_mut().for_each(Host::start);
    all_answer(&cluster, "h1, h3");

    drop(connections);
    cluster.plugin.ok("agent drain h2");
    eventually([0, 0], || [1, 3].map(|index| cluster.hosts[index].lbd.proxies().len()));
    let _ = ["four", "six"].map(|lb| cluster.plugin.ok(&format!("lb delete {lb} --cascade")));
    eventually([""; 2], || fronts.map(|front| cluster.next_hops(front)));
    assert!(
        cluster
            .hosts
            .iter()
            .all(|host| host.links().len() == 5 && host.lbd.helpers("watcher").is_empty())
    );
}

#[test]
fn a_host_announces_only_while_its_proxy_serves_even_with_no_lbd() {
    let mut cluster = Cluster::routed(3);
    let a = far_backend("a");
    let front =
        cluster.create_on("four", "web", &a, "--replicas 3 --monitor tcp --delay 300ms --fall 2");
    let goes_to = |cluster: &Cluster, hosts: &str| {
        eventually(hosts, || cluster.next_hops(front));
        eventually("a", || answering(front));
    };
    goes_to(&cluster, "h1, h2, h3");
    let (processes, bird) = (cluster.hosts[0].lbd.proxies(), cluster.hosts[0].lbd.helpers("bird"));
    cluster.hosts[0].lbd.kill();
    cluster.plugin.sees_problem("agent_dead");
    // Its own address answers, so its proxy may be serving.
    cluster.plugin.run("pool update web --retries 1 --timeout 1s").failed(6, "--skip-dead-agents");

    signal(processes[1], Signal::STOP);
    goes_to(&cluster, "h2, h3");
    signal(processes[1], Signal::CONT);
    goes_to(&cluster, "h1, h2, h3");
    cluster.hosts[0].sh("ip route add blackhole 10.7.0.1");
    goes_to(&cluster, "h2, h3");
    cluster.hosts[0].sh("ip route del blackhole 10.7.0.1");
    goes_to(&cluster, "h1, h2, h3");
    processes.iter().rev().for_each(|pid| drop(sh(&format!("kill -KILL {pid} || true"))));
    goes_to(&cluster, "h2, h3");
    cluster.hosts[0].start();
    goes_to(&cluster, "h1, h2, h3");
    assert_eq!(cluster.hosts[0].lbd.helpers("bird"), bird);

    cluster.hosts[1].crash();
    goes_to(&cluster, "h1, h3");
    cluster.plugin.sees_problem("too_few_hosts");
    cluster.plugin.ok("pool update web --retries 2");
    cluster.hosts[1].reconnect();
    cluster.hosts[1].start();
    goes_to(&cluster, "h1, h2, h3");
    eventually([""; 0], || cluster.plugin.problems());
}

#[test]
fn persistence_and_a_rate_limit_hold_across_the_hosts() {
    let cluster = Cluster::routed(3);
    let (a, b) = (far_backend("a"), far_backend("b"));
    let flags = format!("--replicas 3 --persistence source-ip --member {}", b.address);
    let front: SocketAddr = cluster.create_on("four", "web", &a, &flags);
    let on_every_host = |words: &str| {
        let has = |host: &Host| {
            let mut show = host.lbd.program("sh");
            show.args(["-c", "echo show table | socat - UNIX:admin.sock"]);
            let dir = host.lbd.state.join(cluster.plugin.run_dir("web"));
            Ran::from(show.current_dir(dir).output().unwrap()).out.matches(words).count()
        };
        cluster.hosts.iter().map(has).min().unwrap()
    };
    // Each host by itself would begin with `a`.
    cluster.plugin.ok(&format!("member disable web {}", a.address));
    assert_eq!(who(front), "b");
    cluster.plugin.ok(&format!("member enable web {}", a.address));
    eventually(1, || on_every_host("used:1"));
    assert_eq!(answering(front), "b");

    cluster.plugin.ok("listener update web --rate-limit 30/10m");
    let mut passed = tally(front, 29)["b"];
    eventually(4, || on_every_host("used:1"));
    passed += tally(front, 60).get("b").unwrap_or(&0);
    // A host may not yet have heard of the last requests to the others.
    assert!((30..40).contains(&passed), "{passed}");
}

#[test]
fn a_session_that_is_down_is_named_and_its_host_gets_nothing() {
    let mut cluster = Cluster::routed(1);
    cluster.plugin.kill();
    cluster.flags = "--metrics 127.0.0.1:9100".into();
    cluster.start_plugin();
    cluster.add_host("--bgp-asn 65001 --bgp-peer 10.6.0.1,asn=65000,password=wrong");
    cluster.add_host("");
    let session =
        |host: &str| cluster.plugin.json(&format!("agent show {host}"))["bgp_sessions"][0].take();
    eventually(
        json!({"peer": "10.6.0.1", "asn": 65000, "state": "established", "bfd": true, "error": null}),
        || session("h1"),
    );
    eventually(true, || cluster.plugin.run("doctor").out.contains("has another password"));
    assert_eq!(cluster.plugin.json("agent show h2")["problems"][0]["kind"], "bgp_session_down");
    let metrics = get("127.0.0.1:9100".parse().unwrap(), "/metrics", "").body;
    for (host, value) in [("h1", 1), ("h2", 0)] {
        let line = format!(r#"lbctl_bgp_session_up{{host="{host}",peer="10.6.0.1"}} {value}"#);
        assert!(metrics.contains(&line), "{metrics}");
    }
    let create = |flags: &str| cluster.plugin.run(&format!("pool create web --listen :80 {flags}"));
    create("--network four --replicas 2")
        .failed(4, "h2 cannot announce IPv4")
        .failed(4, "h3 does not speak BGP");
    create("--network four --topology active-standby").failed(2, "--replicas 2");
    create("--network lan --replicas 2").failed(2, "needs a BGP network");
    create("--replicas 17").failed(2, "1 to 16");
    assert_eq!(cluster.plugin.ok("lb list -q").out, "");
}

#[test]
fn no_address_is_given_out_twice_and_a_full_range_holds_up_no_failover() {
    let mut cluster = Cluster::routed(3);
    let a = far_backend("a");
    cluster.plugin.run("network create part --cidr 10.5.0.128/25 --bgp").failed(4, "overlaps");
    cluster.plugin.ok("network update four --range 10.5.0.1-10.5.0.5");
    let kept = cluster.create_on("four", "kept", &a, "--replicas 2 --agent h1 --agent h2");
    let gone = cluster.create_on("four", "gone", &a, "--agent h3");
    cluster
        .plugin
        .run("listener create u --lb kept --protocol udp --port 4789")
        .failed(2, "reserved");

    cluster.hosts[0].crash();
    eventually("h2", || cluster.agents_of("kept"));
    cluster.plugin.ok("pool update kept --retries 1");
    cluster.plugin.ok("agent delete h1");
    eventually("h2, h3", || cluster.next_hops(kept));

    cluster.hosts[2].lbd.kill();
    cluster.plugin.sees_problem("agent_dead");
    cluster.plugin.ok("lb delete gone --cascade --force");
    assert_eq!(answering(gone), "a");
    let create = |flags: &str| cluster.plugin.run(&format!("lb create new --network four {flags}"));
    create(&format!("--vip {}", gone.ip())).failed(4, "still served by agent h3");
    create("").failed(4, "no free address");
}
