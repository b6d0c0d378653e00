//! `lbctl top` in a real terminal.

use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn an_operator_creates_a_pool_watches_it_and_rides_out_an_incident() {
    let [mut a, b, c] = backends();
    let mut lbd = Lbd::new();
    let mut top = Terminal::open(&lbd, "top");
    top.sees(&["Press n to create one"]);

    top.press(&format!(
        "nweb\t{}\t{},name=a {},name=b {}\thtp:/healthz\r",
        lbd.front(),
        a.address,
        b.address,
        c.address
    ));
    top.sees(&["\"htp\" is not a monitor type"]);
    top.press("\x15http:/healthz\r");
    top.sees(&["✓ live", "$ lbctl pool create web --listen"]);
    top.sees(&["ONLINE", "web", "3/3"]);

    let load = Load::on(lbd.front());
    top.sees_line(|line| {
        line.split_once("3/3")
            .and_then(|(_, rest)| rest.split_whitespace().next())
            .is_some_and(|rate| rate != "0")
    });
    load.finish();

    a.stop();
    top.sees(&["DEGRADED", "2/3"]);
    top.press("\r\r");
    top.sees(&["DOWN", " a ", "connection refused"]);
    top.press(&format!("/{}\r", b.address));
    top.sees(&["1 of 1"]);
    top.press("d");
    top.sees(&["✓ live", "$ lbctl member drain web b"]);
    top.sees(&["DRAINING", " b "]);
    assert_eq!(answering(lbd.front()), "c");

    lbd.kill();
    top.sees(&["STALE"]);
    top.sees(&["DRAINING", " b "]);
    lbd.restart();
    lbd.ok("member enable web b");
    top.sees(&["ONLINE", " b "]);
    top.press("c");
    top.sees(&["nbthread"]);
    top.press("5");
    top.sees(&["member a of pool web is down"]);
    top.press("q");
    assert_eq!(top.exits(), 0);
}

#[test]
fn three_keys_lead_to_the_requests_of_a_failing_member_and_of_a_slow_one() {
    let [a, b, c] = backends();
    let lbd = Lbd::serving(&[&a, &b, &c], "--monitor http:/healthz --access-log");
    b.behaviour.status.store(500, SeqCst);
    c.behaviour.delay_ms.store(400, SeqCst);
    for (keys, member, status) in [("pL", " b ", " 500 "), ("pjL", " c ", " 200 ")] {
        let mut top = Terminal::open(&lbd, "top");
        eventually(2, || {
            tally(lbd.front(), 6);
            lbd.problems().len()
        });
        top.sees(&["member b of pool web failed"]);
        top.sees(&["member c of pool web takes"]);
        top.press(keys);
        top.sees(&[status, member, "GET /"]);
    }
}

#[test]
fn a_held_rollout_is_aborted_or_promoted_with_one_key() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let mut top = Terminal::open(&lbd, "top");
    for (key, left) in [("A", "a"), ("P", "b")] {
        lbd.ok(&format!("pool rollout web --to {} --steps 50 --pause 100ms --hold", b.address));
        top.sees(&["50%"]);
        top.press(&format!("{key}y"));
        eventually(left, || answering(lbd.front()));
        top.sees(&["web", "1/1"]);
    }
}

#[test]
fn a_certificate_a_listener_and_its_route_are_made_with_forms() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let directory = script(&lbd, "issue site.test self 30; pwd");
    let (directory, secure) = (directory.trim(), lbd.port(1));
    let mut top = Terminal::open(&lbd, "top");
    top.sees(&["web", "1/1"]);
    top.press("6");
    top.sees(&["n new certificate"]);
    top.press(&format!("nsite\t{directory}/site.test.crt {directory}/site.test.key\r"));
    top.sees(&["✓ live", "lbctl cert create site"]);
    top.press(&format!("1Nsecure\tterminated-https\t{}\tsite\r", secure.port()));
    top.sees(&["✓ live", "lbctl listener create --lb web secure"]);
    top.press("\r/secure\r");
    top.sees(&["1 of 1"]);
    top.press("rall\tpath-prefix /\t\tweb\r");
    top.sees(&["✓ live", "lbctl route create secure"]);
    let fetch = format!(
        "curl -fsS --cacert site.test.crt --connect-to ::{secure} https://site.test/ | head -1"
    );
    assert_eq!(lbd.bash(&fetch).succeeded().out, "a\n");
}

#[test]
fn a_stuck_daemon_shows_as_stale_and_the_terminal_is_restored_on_any_exit() {
    let lbd = Lbd::serving(&[], "");
    let [mut interrupted, terminated] =
        ["top", "top --read-only"].map(|line| Terminal::open(&lbd, line));
    interrupted.sees(&["FAILING", "pool web has no member"]);
    terminated.sees(&["read-only"]);
    signal(lbd.pid(), Signal::STOP);
    interrupted.sees(&["STALE"]);
    interrupted.press("\x03");
    signal(terminated.pid(), Signal::TERM);
    assert_eq!([interrupted.exits(), terminated.exits()], [0, 143]);
}

#[test]
fn without_a_terminal_or_a_daemon_it_says_so() {
    let lbd = Lbd::prepare();
    lbd.run("top").failed(2, "needs a terminal");
    let top = Terminal::open(&lbd, "top");
    top.sees(&["lbd is not listening"]);
    assert_eq!(top.exits(), 5);
}
