//! Certificates from a real ACME authority, as a client that trusts only it sees them.

use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use crate::harness::*;

const HERE: &str = "127.0.0.1";

fn port(number: u16) -> SocketAddr {
    ([127, 0, 0, 1], number).into()
}

fn authority(settings: serde_json::Value) -> (Pebble, Backend) {
    own_network();
    (Pebble::new(HERE, settings), Backend::new("a"))
}

fn create(lbd: &Lbd, member: &Backend, flags: &str) -> Ran {
    lbd.run(&format!("pool create web --listen :443 --member {} {flags}", member.address))
}

#[test]
fn one_command_gives_a_trusted_site_that_outlives_its_authority() {
    let (mut pebble, a) = authority(json!({}));
    create(&Lbd::new(), &a, "--acme a.test").failed(2, "--acme-accept-terms");
    let mut lbd = pebble.client(Pebble::DIRECTORY, "");
    create(&lbd, &a, "--acme a.test").succeeded();
    let first = pebble.visit("a.test", HERE).unwrap();
    assert_eq!(get(port(80), "/x", "").header("location"), Some("https://test/x"));
    assert_eq!(lbd.bash("lbctl export | lbctl apply -f -").out, "no change\n");

    let (proxies, history) = (lbd.proxies(), lbd.ok("history web -q").out);
    lbd.ok("cert renew a.test");
    let second = pebble.visit("a.test", HERE).unwrap();
    assert_ne!(first, second);
    assert_eq!((lbd.proxies(), lbd.ok("history web -q").out), (proxies, history));

    pebble.authority = None;
    lbd.run("cert renew a.test").failed(7, "the authority cannot be reached");
    assert_eq!(pebble.visit("a.test", HERE), Ok(second.clone()));
    assert!(lbd.run("doctor").out.contains("cannot be reached"));
    lbd.restart();
    lbd.ok("lb reload web");
    assert_eq!(pebble.visit("a.test", HERE), Ok(second));
}

#[test]
fn a_wrong_name_says_why_and_holds_up_no_other() {
    let (pebble, a) = authority(json!({}));
    let lbd = pebble.client(Pebble::DIRECTORY, "");
    let dns = |action: &str| {
        script(
            &lbd,
            &format!(
                r#"curl -sSf -d '{{"host": "typo.test", "addresses": ["127.0.0.2"]}}' 127.0.0.1:8055/{action}"#
            ),
        )
    };
    dns("add-a");
    lbd.write("web.yaml", &format!(
        "name: web\nvip_address: {HERE}\npools:\n- {{name: web, protocol: HTTP, members: [{}]}}\nlisteners:\n\
         - {{name: plain, protocol: HTTP, protocol_port: 80, default_pool: web}}\n\
         - {{name: web, protocol: TERMINATED_HTTPS, protocol_port: 443, default_pool: web, acme: [typo.test, a.test], acme_routes: true}}\n",
        a.address
    ));
    lbd.run("apply -f web.yaml").failed(7, "the authority could not connect");
    pebble.visit("a.test", HERE).unwrap();
    lbd.ok("route create web --host b.test --pool web");
    pebble.visit("b.test", HERE).unwrap();
    lbd.ok("cert create own --acme own.test");
    assert_eq!(lbd.json("listener update web --add-cert own")["sni_container_refs"], json!([]));
    assert_eq!(get(port(80), "/.well-known/acme-challenge/own", "").name(), "a");
    assert_eq!(pebble.logged("Added order"), 4);
    assert!(lbd.problems().iter().any(|it| it.starts_with("acme_failed")));

    dns("clear-a");
    lbd.ok("cert renew typo.test");
    pebble.visit("typo.test", HERE).unwrap();
    eventually(Vec::<String>::new(), || lbd.problems());
}

#[test]
fn a_short_certificate_renews_itself_with_an_external_account() {
    let key = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3JldA";
    let (pebble, a) = authority(
        json!({"certificateValidityPeriod": 9, "externalAccountBindingRequired": true, "externalAccountMACKeys": {"me": key}}),
    );
    create(&pebble.client(Pebble::DIRECTORY, ""), &a, "--acme a.test").failed(7, "--acme-eab-id");
    pebble.home.write("eab", &format!("{key}\r\n"));
    let flags =
        format!("--acme-eab-id me --acme-eab-key-file {}/eab", pebble.home.dir.path().display());
    let lbd = pebble.client(Pebble::DIRECTORY, &flags);
    create(&lbd, &a, "--acme a.test").succeeded();
    let mut seen = std::collections::HashSet::new();
    eventually(2, || {
        seen.extend(pebble.visit("a.test", HERE));
        seen.len()
    });
}

/// Pebble gives no advice and has no limits, so HAProxy stands in for those two parts of it.
#[test]
fn the_authoritys_advice_and_its_pauses_are_followed() {
    let (pebble, a) = authority(json!({}));
    let (home, own) = (&pebble.home, "https://localhost:14001");
    script(
        home,
        &format!(
            r#"curl -sS --cacert ca.crt {} >dir; jq '.renewalInfo = "{own}/advice"' dir >advising; jq '.newOrder = "{own}/order"' dir >limited"#,
            Pebble::DIRECTORY
        ),
    );
    home.write(
        "advice",
        r#"{"suggestedWindow": {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}}"#,
    );
    home.write("order", r#"{"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many", "status": 429}"#);
    let answer = |(name, status)| {
        format!(
            " http-request return status {status} content-type application/json file {name} hdr retry-after 7200 if {{ path_beg /{name} }}\n"
        )
    };
    let answers =
        [("advising", 200), ("limited", 200), ("advice", 200), ("order", 429)].map(answer).concat();
    home.write(
        "mock.cfg",
        &format!("frontend mock\n mode http\n bind {HERE}:14001 ssl crt localhost.pem\n{answers}"),
    );
    let _mock = ByHand::start(home, "haproxy -f mock.cfg", port(14001));

    let limited = pebble.client(&format!("{own}/limited"), "");
    create(&limited, &a, "--acme a.test")
        .failed(7, "a limit of the authority is used up: too many");
    limited.run("cert renew a.test").failed(4, "has asked lbd to wait until");
    drop(limited);

    let lbd = pebble.client(&format!("{own}/advising"), "");
    create(&lbd, &a, "--acme a.test").succeeded();
    let first = pebble.visit("a.test", HERE).unwrap();
    eventually(true, || pebble.visit("a.test", HERE).unwrap() != first);
}

#[test]
fn a_wildcard_is_proved_by_a_dns_update() {
    own_network();
    let key = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LXNlY3I=";
    let knot = |home: &Lbd| {
        let dir = home.dir.path().display();
        home.write("a.test.zone", "@ 1 SOA ns admin 1 60 60 60 1\n@ 1 NS ns\nns 1 A 127.0.0.1\n");
        home.write("knot.conf", &format!(
            "server:\n  listen: {HERE}@8053\n  rundir: {dir}\ndatabase:\n  storage: {dir}\n\
             key:\n- id: lbd\n  algorithm: hmac-sha256\n  secret: {key}\nacl:\n- id: lbd\n  key: lbd\n  action: update\n\
             zone:\n- domain: a.test\n  storage: {dir}\n  acl: lbd\n"
        ));
        ByHand::start(home, "knotd -c knot.conf", port(8053))
    };
    let (pebble, a) = (Pebble::with_dns(knot, json!({})), Backend::new("a"));
    let ask = |what: &str| script(&pebble.home, &format!("kdig +short -p 8053 @{HERE} {what}"));
    eventually(false, || ask("a.test SOA").is_empty());
    create(&pebble.client(Pebble::DIRECTORY, ""), &a, "--acme *.a.test")
        .failed(2, "--acme-dns-server");
    pebble.home.write("key", &format!("hmac-sha256:lbd:{key}\n"));
    let flags = format!(
        "--acme-dns-server {HERE}:8053 --acme-dns-key-file {}/key --acme-dns-wait 0s",
        pebble.home.dir.path().display()
    );
    let lbd = pebble.client(Pebble::DIRECTORY, &flags);
    lbd.ok("cert create all --acme *.a.test a.test");
    create(&lbd, &a, "--cert all").succeeded();
    assert_eq!(pebble.visit("www.a.test", HERE).unwrap(), pebble.visit("a.test", HERE).unwrap());
    eventually("", || ask("_acme-challenge.a.test TXT"));
}

#[test]
fn a_wildcard_is_proved_by_a_program() {
    let (pebble, a) = authority(json!({}));
    pebble.home.write("hook", r#"#!/bin/sh
[ "$1" = cleanup ] || curl -sSf --noproxy '*' -d "{\"host\": \"$2\", \"value\": \"$3\"}" 127.0.0.1:8055/set-txt
"#);
    script(&pebble.home, "chmod +x hook");
    let flags =
        format!("--acme-dns-program {}/hook --acme-dns-wait 0s", pebble.home.dir.path().display());
    let lbd = pebble.client(Pebble::DIRECTORY, &flags);
    create(&lbd, &a, "--acme *.a.test").succeeded();
    pebble.visit("www.a.test", HERE).unwrap();
}

#[test]
fn three_hosts_share_each_renewal_and_no_handshake_fails_as_the_leader_dies() {
    let mut cluster = Cluster::new(0, ["10s", "250ms"]);
    let (pebble, etcd, a) =
        (Pebble::new("10.9.0.12", json!({})), Etcd::new(1), cluster.backend("a"));
    let [mut leader, mut standby] = [Lbd::prepare(), Lbd::prepare()];
    for (plugin, port) in [(&mut leader, 7444), (&mut standby, 7445)] {
        let flags = format!(
            "--no-agent --store {} --listen 10.8.0.1:{port} --leader-lease 3s {}",
            etcd.url(),
            pebble.flags_for(Pebble::DIRECTORY)
        );
        plugin.launch(&flags.split(' ').collect::<Vec<_>>());
        eventually(0, || plugin.run("agent list").code);
    }
    (cluster.plugin, cluster.servers) = (standby, "https://10.8.0.1:7444,https://10.8.0.1:7445");
    (0..3).for_each(|_| cluster.add_host(""));
    let (lbd, hosts) = (&cluster.plugin, ["10.9.0.11", "10.9.0.12", "10.9.0.13"]);
    ["h1", "h2", "h3"].into_iter().for_each(|host| lbd.await_agent(host));
    create(lbd, &a, "--acme a.test --agent h1 --agent h2 --agent h3").succeeded();
    let served = || hosts.map(|ip| pebble.visit("a.test", ip).unwrap());
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _finish = Finish(&is_over);
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                served();
            }
        });
        for round in 0..3 {
            let (before, validations) = (served(), pebble.logged("Pulled a task"));
            if round == 1 {
                lbd.ok("cert renew a.test --no-wait");
                eventually(true, || pebble.logged("Pulled a task") > validations);
                leader.kill();
                eventually(true, || served().iter().all(|it| *it != before[0]));
            } else {
                lbd.ok("cert renew a.test");
            }
            let now = served();
            assert!(now.iter().all(|it| *it == now[0] && *it != before[0]), "{now:?}");
        }
    });
    assert_eq!(pebble.logged("Added order"), 4);
}

#[test]
fn one_projects_proof_gives_another_no_certificate() {
    let (pebble, a) = authority(json!({"reusePercent": 100}));
    let lbd = pebble.client(Pebble::DIRECTORY, "");
    create(&lbd, &a, "--acme a.test --project ours").succeeded();
    lbd.ok("pool create other --listen :81 --project theirs");
    lbd.run("cert create theirs --acme a.test --project theirs").failed(7, "the wrong answer");
}

#[test]
fn a_listener_that_moves_to_acme_keeps_its_certificate_until_it_has_another() {
    let (pebble, a) = authority(json!({}));
    let lbd = pebble.client(Pebble::DIRECTORY, "");
    script(
        &lbd,
        "issue ca self 90; issue a.test ca 90; lbctl cert create old a.test.key a.test.crt",
    );
    create(&lbd, &a, "--cert old").succeeded();
    lbd.run("listener update web --unset cert --acme a.test").failed(7, "no listener can answer");
    script(&lbd, "curl -fsS --cacert ca.crt --resolve a.test:443:127.0.0.1 https://a.test/");
    lbd.ok("listener create plain --lb web --protocol http --port 80 --https-redirect 443");
    lbd.ok("cert renew a.test");
    pebble.visit("a.test", HERE).unwrap();
}
