//! Several hosts: scheduling, multihost, networks and planned moves.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::harness::*;

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn thirty_load_balancers_spread_evenly_and_a_drain_empties_a_host() {
    let cluster = Cluster::new(3, ["10s", "1s"]);
    let (a, plugin) = (cluster.backend("a"), &cluster.plugin);
    let fronts: Vec<_> =
        (0..30).map(|index| cluster.create(&format!("lb{index}"), &a, "")).collect();
    let counts = || {
        plugin
            .json("agent list")
            .as_array()
            .unwrap()
            .iter()
            .map(|agent| agent["loadbalancers"].as_array().unwrap().len())
            .collect::<Vec<_>>()
    };
    assert_eq!(counts(), [10, 10, 10]);
    assert!(plugin.ok("agent show h1").out.contains("lb0, lb3, lb6"));

    plugin.ok("agent drain h1");
    assert_eq!((counts(), cluster.hosts[0].lbd.proxies()), (vec![0, 15, 15], Vec::new()));
    assert_eq!(cluster.hosts[0].links(), ["lo", "ctl", "lan", "br0"]);
    fronts.iter().for_each(|front| assert_eq!(who(*front), "a"));
    cluster.create("late", &a, "");
    assert_eq!(cluster.agents_of("late"), "h2");
}

#[test]
fn a_move_waits_for_open_requests_fails_none_and_keeps_the_totals() {
    let cluster = Cluster::new(2, QUICK);
    let (a, plugin) = (cluster.backend("a"), &cluster.plugin);
    let front = cluster.create("web", &a, "--monitor http:/healthz");
    let mut held = Connection::open(front).unwrap();
    held.send("/hold", "Connection: close\r\n").unwrap();
    eventually(1, || a.requests());
    let load = Load::on(front);

    let moving = plugin.spawn("lb move web --agent h2 --force-after 1m");
    eventually(true, || cluster.reason("web").contains("connections on h1"));
    plugin.ok("pool update web --description meanwhile");
    assert_eq!(cluster.owners(front), "h1");
    a.release();
    assert_eq!(
        (held.receive().unwrap().name(), moving.exit_code(), cluster.owners(front)),
        ("a".into(), 0, "h2".into())
    );
    let answered = load.finish();
    assert_eq!(plugin.json("stats web")["total_requests"], answered + 1);

    plugin.ok("lb unbind web");
    assert_eq!(
        (cluster.owners(front), plugin.status("lb show web")),
        (String::new(), json!("OFFLINE"))
    );
    plugin.ok("lb move web");
    assert_eq!(who(front), "a");
}

#[test]
fn a_move_to_a_host_that_cannot_serve_leaves_traffic_where_it_is() {
    let cluster = Cluster::new(2, QUICK);
    let (a, plugin) = (cluster.backend("a"), &cluster.plugin);
    let front = cluster.create("web", &a, "");
    let load = Load::on(front);
    for (script, offers) in
        [("ip link del br0", json!(["h1"])), ("ip link add br0 up type veth", json!(["h1", "h2"]))]
    {
        cluster.hosts[1].sh(script);
        eventually(offers, || plugin.json("network show lan")["agents"].take());
    }
    plugin.run("lb move web --agent h2").failed(7, "there is no bridge br0");
    plugin.ok("lb move web --agent h1");
    load.finish();
    assert_eq!(cluster.owners(front), "h1");
}

#[test]
fn a_multihost_load_balancer_takes_one_change_on_every_host() {
    let mut cluster = Cluster::new(2, QUICK);
    let (a, b) = (cluster.backend("a"), cluster.backend("b"));
    let create = format!(
        "pool create web --listen :80 --member {} --monitor http:/healthz --delay 200ms",
        a.address
    );
    cluster.plugin.run(&create).failed(2, "--all-agents");
    cluster.plugin.ok(&format!("{create} --all-agents"));
    cluster.add_host("");
    let (plugin, fronts) =
        (&cluster.plugin, [11, 12, 13].map(|last| SocketAddr::from(([10, 9, 0, last], 80))));
    // Not by trying requests, since one that is given up on would still be counted.
    eventually("h1, h2, h3", || cluster.agents_of("web"));
    plugin.ok("wait lb web");
    eventually("ONLINE", || plugin.status("lb show web"));
    assert_eq!(who(fronts[2]), "a");

    let loads = fronts.map(Load::on);
    plugin.ok(&format!("pool rollout web --to {}", b.address));
    assert_eq!(fronts.map(who), ["b"; 3]);
    let answered = loads.map(Load::finish);
    let stats = plugin.json("stats web");
    assert_eq!(
        column(&stats["hosts"], "total_requests"),
        json!([answered[0] + 1, answered[1] + 1, answered[2] + 2])
    );
    assert_eq!(stats["total_requests"], answered.iter().sum::<u64>() + 4);
    assert_eq!(plugin.bash("lbctl export | lbctl apply -f -").out, "no change\n");

    plugin.ok("agent drain h2");
    assert_eq!(fronts.map(who), ["b", "refused", "b"]);
    plugin.ok("agent enable h2");
    reaches(fronts[1], "b");

    cluster.hosts[2].cut_off();
    eventually(json!([true, false, true]), || {
        column(&plugin.json("lb show web")["hosts"], "alive")
    });
    assert_eq!(plugin.status("lb show web"), "DEGRADED");
    plugin
        .run("pool update web --algorithm source-ip --timeout 1s")
        .failed(6, "agent h3, which is dead");
}

#[test]
fn the_scheduler_says_why_each_agent_is_unfit() {
    let mut cluster = Cluster::new(1, QUICK);
    cluster.add_host("--zone east");
    cluster.add_host("--zone east --label disk=ssd");
    let (a, plugin) = (cluster.backend("a"), &cluster.plugin);
    cluster.create("fit", &a, "--zone east --label disk=ssd");
    plugin.ok("pool create own --listen 10.9.0.12:80");
    assert_eq!([cluster.agents_of("fit"), cluster.agents_of("own")], ["h3", "h2"]);

    plugin.ok("agent disable h3");
    let said = plugin
        .run("pool create x --listen :80 --network lan --zone east --label disk=ssd")
        .failed(4, "h1 is not in zone east")
        .err;
    assert!(said.contains("h2 has no label disk=ssd") && said.contains("h3 is disabled"), "{said}");
    let said = plugin
        .run("pool create x --listen 10.9.0.12:80")
        .failed(4, "h1 does not have the address")
        .err;
    assert!(said.contains("is taken by listener own"), "{said}");
    plugin.run("agent drain h2").failed(4, "own: it listens on its host's address");
    plugin.run("agent delete h2").failed(4, "still hosts");
}

#[test]
fn networks_may_overlap_speak_ipv6_and_never_take_an_address_in_use() {
    let mut cluster = Cluster::new(0, QUICK);
    cluster.add_host("--network twin=br1 --network six=br0");
    let (a, b, plugin, host) = (
        cluster.backend("a"),
        Backend::at("b", "[fd09::1]:0".parse().unwrap()),
        &cluster.plugin,
        &cluster.hosts[0],
    );
    host.sh("ip link add br1 up type bridge; ip link add lb00000000-0000 type veth peer theirs");
    let links = host.links();
    plugin.ok("network create twin --cidr 10.9.0.0/24 --range 10.9.0.100-10.9.0.100");
    plugin.ok("network create six --cidr fd09::/64 --range fd09::100-fd09::1ff");
    eventually(json!(["h1"]), || plugin.json("network show twin")["agents"].take());

    let front = cluster.create("web", &a, "");
    assert_eq!(
        plugin.json("pool create twin --listen :80 --network twin")["listen"][0],
        front.to_string()
    );
    plugin.run("lb create more --network twin").failed(4, "no free address");
    plugin.ok(&format!("pool create six --listen :80 --network six --member {}", b.address));
    assert_eq!([who(front), who("[fd09::100]:80".parse().unwrap())], ["a", "b"]);

    sh("ip address add 10.9.0.50/24 dev lan; ip address add fd09::50/64 dev lan nodad");
    plugin
        .run("pool create x --listen 10.9.0.50:80 --network lan")
        .failed(7, "in use on network lan, by 02:ff:00:00:00:09");
    plugin
        .run("pool create y --listen [fd09::50]:80 --network six")
        .failed(7, "in use on network six");
    plugin.run("network delete lan").failed(4, "in use by");
    assert_eq!(plugin.bash("lbctl lb delete x --cascade; lbctl lb delete y --cascade; lbctl export | lbctl diff -f -").succeeded().out, "no change\n");

    ["web", "twin", "six"]
        .iter()
        .for_each(|lb| drop(plugin.ok(&format!("lb delete {lb} --cascade"))));
    assert_eq!((host.links(), host.lbd.proxies()), (links, Vec::new()));
}

#[test]
fn an_agent_without_the_capabilities_names_them() {
    let mut lbd = Lbd::prepare();
    lbd.wrapper = ["setpriv", "--bounding-set=-net_raw,-sys_admin"].map(String::from).into();
    Ran::from(lbd.command().args(["--network", "lan=br0"]).output().unwrap())
        .failed(8, "needs CAP_NET_RAW, CAP_SYS_ADMIN\n");
}

#[test]
fn a_second_agent_shares_the_socket_but_not_the_name() {
    let ([a], mut second) = (backends(), Lbd::prepare());
    let lbd = Lbd::serving(&[&a], "");
    second.socket.clone_from(&lbd.socket);
    Ran::from(second.command().args(["agent", "--host", "one"]).output().unwrap())
        .failed(4, "holds the name one");
    second.launch(&["agent", "--host", "two"]);
    lbd.await_agent("two");
    lbd.ok("lb move web --agent two");
    assert_eq!((who(lbd.front()), lbd.proxies().len(), second.proxies().len()), ("a".into(), 0, 2));
}
