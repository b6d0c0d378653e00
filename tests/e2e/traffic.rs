//! Each setting does to traffic what it says, when changed on a running load balancer.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use crate::harness::*;

fn sources() -> impl Iterator<Item = Ipv4Addr> {
    (1..=24).map(|host| Ipv4Addr::new(127, 0, 9, host))
}

fn choices(lbd: &Lbd) -> Vec<String> {
    sources().map(|source| who_from(source, lbd.front())).collect()
}

#[test]
fn a_new_pool_answers_at_once_from_each_member_in_turn() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a, &b], "--monitor http:/healthz");
    assert_eq!(tally(lbd.front(), 2), [("a".into(), 1), ("b".into(), 1)].into());
    lbd.ok("wait pool web --for online --min 2");
    let status = lbd.ok("status").out;
    assert!(
        status.lines().any(|line| line.contains(&b.address.to_string()) && line.contains("ONLINE")),
        "{status}"
    );
}

#[test]
fn traffic_splits_by_weight() {
    let [a, b, c] = backends();
    let lbd = Lbd::serving(&[&a, &b, &c], "");
    lbd.ok("member update web a --weight 3");
    lbd.ok("member update web c --weight 0");
    let counts = tally(lbd.front(), 400);
    assert!(counts["a"].abs_diff(300) <= 3 && counts["a"] + counts["b"] == 400, "{counts:?}");
}

#[test]
fn backups_share_the_traffic_only_while_no_primary_can() {
    let [a, b, c] = backends();
    let lbd = Lbd::serving(&[&a, &b], "");
    lbd.ok("member update web b --backup");
    lbd.ok(&format!("member create web {} --backup", c.address));
    assert_eq!(answering(lbd.front()), "a");
    lbd.ok("member disable web a");
    assert_eq!(answering(lbd.front()), "b c");
    lbd.ok("member enable web a");
    lbd.ok("member update web b --backup=false");
    assert_eq!(answering(lbd.front()), "a b");
}

#[test]
fn least_connections_avoids_a_busy_member() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "--algorithm least-connections");
    let mut held = [(); 3].map(|()| Connection::open(lbd.front()).unwrap());
    held.iter_mut().for_each(|connection| connection.send("/hold", "").unwrap());
    eventually(3, || a.requests());
    lbd.ok(&format!("member create web {}", b.address));
    assert_eq!(answering(lbd.front()), "b");
}

#[test]
fn hashing_keeps_clients_in_place_when_another_member_leaves() {
    let [a, b, c] = backends();
    let lbd = Lbd::serving(&[&a, &b, &c], "--algorithm source-ip");
    let before = choices(&lbd);
    assert!(before.iter().any(|name| *name != before[0]));
    assert_eq!(lbd.effect("member delete web a"), "runtime");
    lbd.ok("lb reload web");
    assert!(before.iter().zip(choices(&lbd)).all(|(old, new)| *old == new || old == "a"));

    lbd.ok("pool update web --algorithm SOURCE_IP_PORT");
    assert_eq!(tally(lbd.front(), 100).len(), 2, "one source address, many ports");
}

#[test]
fn source_persistence_survives_reloads_from_the_first_second() {
    let [a, b, c] = backends();
    let lbd = Lbd::serving(&[&a, &b, &c], "--persistence source-ip");
    let before = choices(&lbd);
    for limit in [100, 200] {
        assert_eq!(
            lbd.effect(&format!("listener update web --connection-limit {limit}")),
            "reload"
        );
        let mut backwards: Vec<_> = sources().collect();
        backwards.reverse();
        assert!(
            backwards
                .iter()
                .zip(before.iter().rev())
                .all(|(source, name)| who_from(*source, lbd.front()) == *name)
        );
    }
}

#[test]
fn cookies_keep_a_client_on_its_member_through_a_drain_and_a_reload() {
    for persistence in ["http-cookie", "app-cookie:SID"] {
        let [a, b] = backends();
        let lbd = Lbd::serving(&[&a], &format!("--persistence {persistence}"));
        lbd.ok(&format!("member create web {} --name b", b.address));
        let login = (0..4)
            .map(|_| get(lbd.front(), "/login", ""))
            .find(|reply| reply.name() == "b")
            .unwrap();
        let cookies = login
            .head
            .lines()
            .filter_map(|line| line.strip_prefix("set-cookie: ")?.split(';').next());
        let cookie = format!("Cookie: {}\r\n", cookies.collect::<Vec<_>>().join("; "));
        for change in ["member drain web b", "lb reload web"] {
            lbd.ok(change);
            assert!(
                (0..4).all(|_| get(lbd.front(), "/", &cookie).name() == "b"),
                "{persistence}, {change}"
            );
            assert_eq!(answering(lbd.front()), "a");
        }
        lbd.ok("pool update web --unset persistence");
        assert_eq!(get(lbd.front(), "/", &cookie).name(), "a");
    }
}

#[test]
fn members_learn_the_client_by_proxy_protocol() {
    for (protocol, preamble) in
        [("proxy", "PROXY TCP4 127.0.9.1 "), ("proxyv2", "PROXYV2 [127, 0, 9, 1]")]
    {
        let [a] = backends();
        let lbd = Lbd::serving(&[], &format!("--protocol {protocol} --monitor http:/healthz"));
        lbd.ok(&format!("member create web {} --monitor-port {}", a.address, a.address.port()));
        lbd.ok("wait pool web --for online");
        let reply = Connection::open_from(sources().next().unwrap(), lbd.front())
            .unwrap()
            .get("/", "")
            .unwrap();
        assert!(reply.body.contains(preamble), "{reply:?}");
        assert!(a.behaviour.last_check.lock().unwrap().starts_with("PROXY"));
    }
}

#[test]
fn forwarded_headers_come_and_go() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    lbd.ok(
        "listener update web --header x-forwarded-for,X-Forwarded-Port --header x-forwarded-proto",
    );
    let seen = get(lbd.front(), "/", "X-Forwarded-Proto: forged\r\n").body;
    for header in
        ["x-forwarded-for: 127.", "x-forwarded-port: 21000\r", "x-forwarded-proto: http\r"]
    {
        assert!(seen.contains(header) && !seen.contains("forged"), "{seen}");
    }
    lbd.ok("listener update web --unset header");
    assert!(!get(lbd.front(), "/", "").body.contains("x-forwarded"));
}

#[test]
fn both_ip_versions_serve_and_each_is_admitted_by_its_own_networks() {
    let six = Backend::at("six", "[::1]:0".parse().unwrap());
    let lbd = Lbd::new();
    // Below the range that the kernel hands out, so that nothing takes it in the meantime.
    let port = (22_000..).find(|port| TcpListener::bind(("::1", *port)).is_ok()).unwrap();
    let (v4, v6) = (SocketAddr::from((lbd.ip, port)), format!("[::1]:{port}").parse().unwrap());
    lbd.ok(&format!("lb create shop --vip {} --vip ::1", lbd.ip));
    lbd.ok(&format!("listener create front --lb shop --protocol http --port {port}"));
    assert_eq!(who(v4), "503");
    lbd.ok("pool create web --listener front --monitor tcp");
    lbd.ok(&format!("member create web {} --monitor-address ::1", six.address));
    lbd.ok("wait lb shop --for online");
    assert_eq!([who(v4), who(v6)], ["six", "six"]);

    lbd.ok("listener update front --allow-cidr ::/0 --allow-cidr 127.0.9.0/30");
    let from = |host| who_from(Ipv4Addr::new(127, 0, 9, host), v4);
    assert_eq!([from(1), from(9), who(v6)], ["six", "closed", "six"]);
}

#[test]
fn the_connection_limit_makes_clients_wait_their_turn() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "--protocol tcp");
    lbd.ok("listener update web --connection-limit 1");
    let mut first = Connection::open(lbd.front()).unwrap();
    first.get("/", "").unwrap();
    let mut second = Connection::open(lbd.front()).unwrap();
    second.send("/", "").unwrap();
    assert_eq!(lbd.json("stats web")["active_connections"], 1);
    assert_eq!((lbd.status("listener show web"), a.requests()), ("DEGRADED".into(), 1));
    drop(first);
    assert_eq!(second.receive().unwrap().name(), "a");
}

#[test]
fn listeners_that_share_a_pool_keep_their_own_timeouts() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let hasty = lbd.port(1);
    lbd.ok(&format!("listener create hasty --lb web --protocol tcp --port {} --default-pool web --timeout-member-data 0.3", hasty.port()));
    let mut patient = Connection::open(lbd.front()).unwrap();
    patient.send("/hold", "").unwrap();
    assert_eq!(get(hasty, "/hold", "").status, 504);
    a.release();
    assert_eq!(patient.receive().unwrap().name(), "a");
    assert_eq!(lbd.effect(&format!("member create web {}", b.address)), "runtime");
    assert_eq!([answering(hasty), answering(lbd.front())], ["a b", "a b"]);
}

#[test]
fn admin_state_works_at_every_level() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    for (noun, target, answer) in [
        ("member", "web a", "503"),
        ("pool", "web", "503"),
        ("listener", "web", "refused"),
        ("lb", "web", "refused"),
    ] {
        assert_eq!(lbd.status(&format!("{noun} disable {target}")), "OFFLINE");
        assert_eq!(
            (who(lbd.front()), lbd.status("member show web a")),
            (answer.into(), "OFFLINE".into()),
            "{noun}"
        );
        lbd.ok(&format!("{noun} update {target} --admin-state up"));
        assert_eq!(who(lbd.front()), "a");
    }
    assert_eq!(lbd.json("stats web")["total_requests"], 6, "totals outlive a stop");
}

#[test]
fn a_member_may_be_a_host_name() {
    let local = Backend::at("local", "127.0.0.1:0".parse().unwrap());
    let lbd = Lbd::serving(&[], "");
    lbd.ok(&format!("member create web LocalHost:{}", local.address.port()));
    assert_eq!(who(lbd.front()), "local");
}
