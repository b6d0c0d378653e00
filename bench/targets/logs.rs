//! What the access log costs, and how quickly it is searched.

use crate::baseline::{ByHand, tuned, until};
use crate::common::millis;
use crate::harness::*;
use crate::report::Report;
use crate::traffic::{origin, take_turns};

const LINES: u64 = 1_000_000;

pub fn run(report: &mut Report) {
    let lbd = Lbd::new();
    let _origin = origin(lbd.port(1));
    lbd.ok(&format!(
        "pool create web --listen {} --member {} --access-log",
        lbd.front(),
        lbd.port(1)
    ));
    let file = lbd.dir.path().join("by-hand.log");
    let logging = " log stdout format raw local0\n option httplog\n capture request header host len 128\n \
                   capture request header user-agent len 256\n default_backend";
    let config = tuned(&lbd.ok("lb config web").out, lbd.port(2), &[lbd.port(1)]);
    let _by_hand = ByHand::logging_to(&file, &config.replace(" default_backend", logging));
    until(|| who(lbd.port(2)) == "a");
    let [ours, theirs] = take_turns(&lbd, report.many(50)).map(|[cost, _]| cost);
    report.compare(
        "Time per request with an access log, against HAProxy's to a file",
        [&ours, &theirs],
        "µs",
        1.0 / 0.9,
    );
    assert!(file.metadata().unwrap().len() > 0);

    let count = |field: &str, line: &str| lbd.json(line).pointer(field).unwrap().as_u64().unwrap();
    while count("/total_requests", "stats web") < LINES {
        lbd.bash(&format!("wrk -t1 -c32 -d1s http://{}/", lbd.front())).succeeded();
    }
    let sent = count("/total_requests", "stats web");
    let logged = count("/0/requests", "logs web --top pool");
    let beside = format!("of {sent} requests");
    report.bound(
        "Lines missing from that log",
        &[sent.saturating_sub(logged) as f64],
        "lines",
        0.0,
        &beside,
    );
    for (name, flags) in [
        ("Search", "--status 5xx --member a"),
        ("Summary", "--top path"),
        ("Text search", "--grep nowhere"),
    ] {
        let time = |_| {
            millis(|| drop(lbd.ok(&format!("logs web {flags}")))) * LINES as f64 / logged as f64
        };
        report.bound(
            &format!("{name} of a million lines"),
            &Vec::from_iter((0..5).map(time)),
            "ms",
            2000.0,
            "",
        );
    }
}
