//! Hosts that die, are cut off, or only seem to be.

use std::net::{Ipv4Addr, SocketAddr};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

const PAIR: &str = "--topology active-standby";

fn moves(cluster: &Cluster) -> usize {
    cluster.plugin.ok("events").out.matches(" moved from ").count()
}

#[test]
fn a_dead_hosts_addresses_answer_again_and_its_own_address_stays() {
    let mut cluster = Cluster::new(3, QUICK);
    let a = cluster.backend("a");
    let fronts = ["one", "two"].map(|name| cluster.create(name, &a, "--agent h1"));
    cluster.plugin.ok(&format!("pool create own --listen :80 --agent h1 --member {}", a.address));
    assert_eq!(fronts.map(who), ["a"; 2]);

    cluster.hosts[0].crash();
    fronts.iter().for_each(|front| reaches(*front, "a"));
    let mut owners = fronts.map(|front| cluster.owners(front));
    owners.sort();
    assert_eq!(owners, ["h2", "h3"]);
    eventually(true, || cluster.reason("own").contains("clients could not follow"));
    assert!(cluster.plugin.ok("member list own").out.contains("STALE"));

    cluster.hosts[0].reconnect();
    cluster.hosts[0].start();
    reaches("10.9.0.11:80".parse().unwrap(), "a");
    eventually(["lo", "ctl", "lan", "br0"], || cluster.hosts[0].links());
    eventually(false, || cluster.plugin.json("member list own")[0]["stale"].take());
}

#[test]
fn a_partition_heals_to_one_owner_with_or_without_the_plugin() {
    let cluster = Cluster::new(3, QUICK);
    let a = cluster.backend("a");
    let front = cluster.create("web", &a, "");
    let partition = |host: usize, healed: &[&str], heir: &str| {
        cluster.hosts[host].cut_off();
        reaches(front, "a");
        assert_eq!(
            (cluster.owners(front), cluster.agents_of("web")),
            ("h1, h2".into(), heir.into())
        );
        cluster.hosts[host].set_links(healed, "up");
        eventually(heir, || cluster.owners(front));
        assert_eq!((who(front), cluster.agents_of("web")), ("a".into(), heir.into()));
    };
    partition(0, &["lan", "ctl"], "h2");
    // Until the plugin's word ends its proxy, h1 would stand in for h2 with no failover.
    eventually(Vec::<u32>::new(), || cluster.hosts[0].lbd.proxies());
    partition(1, &["lan"], "h1");
}

#[test]
fn an_old_holder_with_no_plugin_stands_in_and_then_hands_its_clients_back() {
    let mut cluster = Cluster::new(0, QUICK);
    (0..2).for_each(|_| cluster.add_host("--network six=br0"));
    let (a, b) = (cluster.backend("a"), Backend::at("a", "[fd09::1]:0".parse().unwrap()));
    cluster.plugin.ok("network create six --cidr fd09::/64 --range fd09::100-fd09::1ff");
    eventually(json!(["h1", "h2"]), || cluster.plugin.json("network show six")["agents"].take());
    let fronts = [cluster.create("web", &a, "--agent h1"), "[fd09::100]:80".parse().unwrap()];
    cluster.plugin.ok(&format!(
        "pool create six --listen :80 --network six --agent h1 --member {}",
        b.address
    ));
    let [old, successor] = [0, 1];
    let settles = |cluster: &Cluster, owners: &str| {
        eventually([owners; 2], || fronts.map(|front| cluster.owners(front)));
        fronts.iter().for_each(|front| reaches(*front, "a"));
    };
    cluster.hosts[old].cut_off();
    settles(&cluster, "h1, h2");
    cluster.plugin.kill();
    cluster.hosts[old].set_links(&["lan"], "up");
    settles(&cluster, "h2");

    // Like a router, the client will remember h1 for hours, unless it is told otherwise.
    sh(
        "for table in arp_cache ndisc_cache; do ip ntable change name $table dev lan base_reachable 14400000; done",
    );
    cluster.hosts[successor].set_links(&["lan"], "down");
    settles(&cluster, "h1, h2");
    sh("ip neighbour flush dev lan");
    settles(&cluster, "h1, h2");

    cluster.hosts[successor].set_links(&["lan"], "up");
    settles(&cluster, "h2");
}

#[test]
fn an_address_that_still_answers_is_not_taken_over() {
    let mut cluster = Cluster::new(3, QUICK);
    let a = cluster.backend("a");
    let front = cluster.create("web", &a, "");
    let (load, proxies) = (Load::on(front), cluster.hosts[0].lbd.proxies());
    let is_blocked =
        |cluster: &Cluster| cluster.reason("web").contains("still answers on the network");

    cluster.hosts[0].lbd.kill();
    eventually(true, || is_blocked(&cluster));
    cluster.hosts[0].start();
    eventually("ONLINE", || cluster.plugin.status("lb show web"));

    cluster.hosts[0].set_links(&["ctl"], "down");
    eventually(true, || is_blocked(&cluster));
    // Even when an operator insists.
    cluster.plugin.run("lb move web --agent h2").failed(7, "is in use on network lan");
    assert_eq!((cluster.owners(front), cluster.hosts[0].lbd.proxies()), ("h1".into(), proxies));
    load.finish();

    cluster.hosts[0].reconnect();
    eventually("h2", || cluster.owners(front));
    reaches(front, "a");
}

#[test]
fn neither_the_plugins_outage_nor_losing_most_agents_moves_anything() {
    let mut cluster = Cluster::new(3, QUICK);
    let a = cluster.backend("a");
    let fronts = ["one", "two", "three"].map(|name| cluster.create(name, &a, ""));
    let out_of_touch =
        |cluster: &Cluster| cluster.hosts[0].lbd.log().matches("cannot reach the plugin").count();

    signal(cluster.plugin.pid(), Signal::STOP);
    eventually(true, || out_of_touch(&cluster) > 0);
    signal(cluster.plugin.pid(), Signal::CONT);
    cluster.plugin.ok("pool update one --algorithm source-ip");

    cluster.hosts[..2].iter().for_each(Host::cut_off);
    for _ in 0..2 {
        eventually(true, || {
            ["one", "two"].iter().all(|lb| cluster.reason(lb).contains("most agents fell silent"))
        });
        cluster.plugin.kill();
        cluster.start_plugin();
    }
    cluster.hosts[..2].iter().for_each(Host::reconnect);
    for (lb, front) in ["one", "two", "three"].iter().zip(fronts) {
        cluster.plugin.ok(&format!("wait lb {lb}"));
        reaches(front, "a");
    }
    assert_eq!(moves(&cluster), 0);
}

#[test]
fn an_agent_that_reboots_without_its_plugin_serves_what_nobody_else_does() {
    let mut cluster = Cluster::new(3, QUICK);
    let a = cluster.backend("a");
    let (lost, kept) =
        (cluster.create("lost", &a, "--agent h1"), cluster.create("kept", &a, "--agent h2"));
    cluster.plugin.ok("agent disable h2");
    cluster.hosts[0].crash();
    reaches(lost, "a");
    cluster.plugin.kill();
    cluster.hosts[1].crash();

    for host in &mut cluster.hosts[..2] {
        host.reconnect();
        host.start();
    }
    reaches(kept, "a");
    eventually(true, || cluster.hosts[0].lbd.log().contains("is in use on network lan"));
    assert_eq!([cluster.owners(lost), cluster.owners(kept)], ["h3", "h2"]);
}

#[test]
fn a_pair_fails_over_with_no_plugin_and_keeps_its_clients_members() {
    let mut cluster = Cluster::new(2, QUICK);
    let (a, b) = (cluster.backend("a"), cluster.backend("b"));
    let front = cluster.create(
        "web",
        &a,
        &format!("{PAIR} --persistence source-ip --member {}", b.address),
    );
    let clients: Vec<_> = (20..26).map(|last| Ipv4Addr::new(10, 9, 0, last)).collect();
    clients.iter().for_each(|ip| drop(sh(&format!("ip address add {ip}/24 dev lan"))));
    let before: Vec<_> = clients.iter().map(|ip| who_from(*ip, front)).collect();
    let active = usize::from(cluster.owners(front) == "h2");
    let roles = || {
        cluster.plugin.json("lb show web")["hosts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|host| host["role"].clone())
            .collect::<Vec<_>>()
    };
    eventually(json!("standby"), || roles()[1 - active].take());
    let standby = cluster.hosts[1 - active]
        .lbd
        .state
        .join("haproxy")
        .join(cluster.plugin.ok("lb list -q").out.trim());
    let table = || {
        Ran::from(
            cluster
                .plugin
                .program("sh")
                .args(["-c", "echo show table | socat - UNIX:admin.sock"])
                .current_dir(&standby)
                .output()
                .unwrap(),
        )
        .out
    };
    eventually(true, || table().contains("used:6"));

    cluster.plugin.kill();
    cluster.hosts[1 - active].lbd.kill();
    cluster.hosts[active].crash();
    eventually(cluster.hosts[1 - active].name.clone(), || cluster.owners(front));
    // In the other order, round robin alone would swap them.
    let mut after: Vec<_> = clients.iter().rev().map(|ip| who_from(*ip, front)).collect();
    after.reverse();
    assert_eq!(after, before);
}

#[test]
fn a_pairs_lost_half_is_replaced_and_a_restarted_agent_adopts_its_own() {
    let mut cluster = Cluster::new(3, QUICK);
    let a = cluster.backend("a");
    let front: SocketAddr = cluster.create("web", &a, PAIR);
    // A master and a worker each, of HAProxy and of keepalived.
    eventually(4, || cluster.hosts[1].lbd.proxies().len());
    let processes = cluster.hosts[1].lbd.proxies();
    cluster.hosts[1].lbd.kill();
    cluster.hosts[1].start();
    cluster.plugin.ok("pool update web --description again");
    assert_eq!(cluster.hosts[1].lbd.proxies(), processes);

    cluster.hosts[0].crash();
    reaches(front, "a");
    eventually("h2, h3", || cluster.agents_of("web"));
    eventually("ONLINE", || cluster.plugin.status("lb show web"));
    cluster.hosts[0].reconnect();
    cluster.hosts[0].start();

    let load = Load::on(front);
    cluster.plugin.ok("agent drain h2");
    load.finish();
    assert_eq!(
        (cluster.agents_of("web"), cluster.hosts[1].lbd.proxies()),
        ("h3, h1".into(), Vec::new())
    );
    cluster.plugin.ok("lb delete web --cascade");
    assert!(
        cluster.hosts.iter().all(|host| host.lbd.proxies().is_empty() && host.links().len() == 4)
    );
}

#[test]
fn a_pair_takes_no_address_that_answers() {
    let cluster = Cluster::new(2, QUICK);
    sh("ip address add 10.9.0.51/24 dev lan");
    cluster
        .plugin
        .run(&format!("pool create web --listen 10.9.0.51:80 --network lan {PAIR}"))
        .failed(7, "10.9.0.51 is in use on network lan");
    assert_eq!(cluster.owners("10.9.0.51:80".parse().unwrap()), "");
}

#[test]
fn a_host_that_loses_only_the_network_is_relieved_and_shunned() {
    let cluster = Cluster::new(2, QUICK);
    let a = cluster.backend("a");
    let front = cluster.create("web", &a, "--agent h1");
    cluster.hosts[0].set_links(&["lan"], "down");
    eventually("h2", || cluster.owners(front));
    reaches(front, "a");
    assert!(cluster.plugin.run("doctor").out.contains("has no carrier"));
    assert_ne!(cluster.plugin.run("lb move web --agent h1").code, 0);
    assert_eq!(cluster.agents_of("web"), "h2");
}

#[test]
fn a_move_to_a_host_that_dies_is_called_off() {
    let mut cluster = Cluster::new(2, QUICK);
    let a = cluster.backend("a");
    let front = cluster.create("web", &a, "--agent h1");
    cluster.hosts[1].crash();
    cluster.plugin.ok("lb move web --agent h2 --no-wait");
    eventually("h1", || cluster.agents_of("web"));
    cluster.plugin.ok("pool update web --algorithm source-ip");
    assert_eq!(who(front), "a");
}

#[test]
fn a_restore_from_before_a_move_moves_it_back() {
    let mut cluster = Cluster::new(2, QUICK);
    let a = cluster.backend("a");
    let front = cluster.create("web", &a, "--agent h1");
    cluster.plugin.ok("backup f");
    cluster.plugin.ok("lb move web --agent h2");
    cluster.plugin.kill();
    cluster.plugin.restore("f").succeeded();
    cluster.start_plugin();
    eventually("h1", || cluster.owners(front));
    reaches(front, "a");
}
