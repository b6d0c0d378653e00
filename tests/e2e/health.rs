//! Monitors, and how member health rolls up.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::*;

const QUICK: &str = "--monitor http:/healthz --delay 300ms";

fn statuses(lbd: &Lbd) -> serde_json::Value {
    let tree = lbd.json("status web");
    json!([
        tree["pools"][0]["operating_status"],
        tree["listeners"][0]["operating_status"],
        tree["operating_status"]
    ])
}

#[test]
fn a_stopped_backend_leaves_and_rejoins() {
    let [mut a, b] = backends();
    let lbd = Lbd::serving(&[&a, &b], QUICK);
    lbd.ok("wait pool web --for online --min 2");
    a.stop();
    assert_eq!(answering(lbd.front()), "b", "retries cover the time before the checks notice");
    eventually(json!(["DEGRADED", "DEGRADED", "DEGRADED"]), || statuses(&lbd));
    assert_eq!(lbd.json("member show web a")["last_check"], "connection refused");

    b.set_health(301);
    eventually(json!(["ERROR", "ERROR", "ERROR"]), || statuses(&lbd));
    assert!(lbd.ok("status").out.contains("got 301, expected 200"));
    lbd.run("wait pool web --for online --timeout 0")
        .failed(6, "b is down (got 301, expected 200)");

    a.start();
    lbd.ok("monitor update web --expected-codes 200,301");
    lbd.ok("wait pool web --for online --min 2");
    assert_eq!(
        (answering(lbd.front()), statuses(&lbd)),
        ("a b".into(), json!(["ONLINE", "ONLINE", "ONLINE"]))
    );
}

#[test]
fn a_new_member_gets_no_client_until_it_passes_a_check() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], QUICK);
    lbd.ok("wait pool web --for online");
    let load = Load::on(lbd.front());
    b.set_health(503);
    lbd.ok(&format!("member create web {} --name b", b.address));
    for change in [
        "lb reload web",
        "member update web b --weight 7",
        "member disable web b",
        "member enable web b",
        "monitor update web --fall 4",
    ] {
        lbd.ok(change);
        load.flows();
    }
    eventually("ERROR", || lbd.status("member show web b"));
    assert_eq!(b.requests(), 0);

    b.set_health(200);
    lbd.ok("wait member web b --for online");
    eventually(true, || b.requests() > 0);
    load.finish();
}

#[test]
fn replacing_the_only_member_without_waiting_drops_no_request() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "--monitor http:/healthz --delay 1h");
    let load = Load::on(lbd.front());
    assert_eq!(lbd.status(&format!("member create web {}", b.address)), "OFFLINE");
    lbd.ok("member delete web a");
    assert_eq!(answering(lbd.front()), "b");
    load.finish();
}

#[test]
fn down_draining_disabled_and_unmonitored_are_told_apart() {
    let [a, b, c, d] = backends();
    d.set_health(500);
    let lbd = Lbd::serving(&[&a, &b, &c, &d], QUICK);
    lbd.ok("member drain web b");
    lbd.ok("member disable web c");
    let members = || {
        json!(
            lbd.json("member list web")
                .as_array()
                .unwrap()
                .iter()
                .map(|it| &it["operating_status"])
                .collect::<Vec<_>>()
        )
    };
    eventually(json!(["ONLINE", "DRAINING", "OFFLINE", "ERROR"]), members);
    lbd.ok("lb reload web");
    assert_eq!(
        (members(), answering(lbd.front())),
        (json!(["ONLINE", "DRAINING", "OFFLINE", "ERROR"]), "a".into())
    );

    lbd.ok("monitor disable web");
    assert_eq!(
        (members(), answering(lbd.front())),
        (json!(["NO_MONITOR", "DRAINING", "OFFLINE", "NO_MONITOR"]), "a d".into())
    );
}

#[test]
fn checks_can_go_to_another_address_and_port() {
    let [a, sidecar] = backends();
    a.set_health(500);
    let lbd = Lbd::serving(&[&a], QUICK);
    eventually("ERROR", || lbd.status("member show web a"));
    lbd.ok(&format!(
        "member update web a --monitor-address {} --monitor-port {}",
        sidecar.address.ip(),
        sidecar.address.port()
    ));
    lbd.ok("monitor update web --domain-name app.test --http-method post");
    lbd.ok("wait member web a --for online");
    let check = sidecar.behaviour.last_check.lock().unwrap().clone();
    assert!(
        check.starts_with("POST /healthz HTTP/1.1") && check.contains("host: app.test"),
        "{check}"
    );
    assert_eq!(who(lbd.front()), "a");

    lbd.ok("member update web a --unset monitor-address,monitor_port");
    eventually("ERROR", || lbd.status("member show web a"));
}

#[test]
fn one_monitor_checks_the_pools_of_several_load_balancers() {
    let [a] = backends();
    a.set_health(204);
    let lbd = Lbd::serving(&[&a], "");
    lbd.ok(&format!("pool create api --listen {} --member {}", lbd.port(1), a.address));
    lbd.ok("monitor create ping --pool web --type http --url-path /healthz --delay 300ms");
    assert_eq!(lbd.json("monitor attach ping api")["pool_names"], json!(["web", "api"]));
    let pools = || [lbd.status("pool show web"), lbd.status("pool show api")];
    eventually(["ERROR", "ERROR"], pools);
    lbd.ok("monitor update ping --expected-codes 200-204");
    assert_eq!([who(lbd.front()), who(lbd.port(1))], ["a", "a"]);

    lbd.run("monitor create other --pool web --type tcp").failed(4, "already has monitor ping");
    lbd.ok("pool delete api --cascade");
    lbd.ok("monitor delete ping");
    assert_eq!(lbd.status("member show web a"), "NO_MONITOR");
}

#[test]
fn tls_passes_through_and_tls_monitors_tell_a_plain_member_apart() {
    let lbd = Lbd::new();
    let openssl = |line: String| {
        let mut command = Command::new("openssl");
        command
            .args(line.split(' '))
            .current_dir(lbd.dir.path())
            .stdin(Stdio::null())
            .stderr(Stdio::null());
        command
    };
    let key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=member.test -keyout key -out cert";
    assert!(openssl(key.into()).status().unwrap().success());
    let secure = lbd.port(9);
    let _server = Owned(
        openssl(format!("s_server -quiet -www -key key -cert cert -accept {secure}"))
            .spawn()
            .unwrap(),
    );
    let [plain] = backends();
    lbd.create_web(&[&plain], &format!("--protocol https --member {secure},name=tls"));

    for (kind, passed) in [("tls-hello", "TLS handshake completed"), ("https", "got 200")] {
        lbd.ok(&format!("monitor create {kind} --pool web --type {kind} --delay 500ms"));
        lbd.ok("wait member web tls --for online");
        lbd.ok("lb reload web");
        eventually("ERROR", || lbd.status("member show web a"));
        eventually(passed, || lbd.json("member show web tls")["last_check"].take());
        let greeting =
            Ran::from(openssl(format!("s_client -connect {}", lbd.front())).output().unwrap());
        assert!(greeting.out.contains("member.test"), "{greeting:?}");
        lbd.ok(&format!("monitor detach {kind} web"));
    }
}
