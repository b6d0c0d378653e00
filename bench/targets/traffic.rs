//! What clients get.

use std::net::SocketAddr;

use crate::baseline::{ByHand, tuned, until};
use crate::harness::*;
use crate::report::Report;

/// Microseconds for each request, which is the inverse of their rate, and the p99 in ms.
fn wrk(lbd: &Lbd, front: SocketAddr) -> [f64; 2] {
    lbd.write("done.lua", "done = function(all, latency) io.stderr:write(all.duration / all.requests, ' ', latency:percentile(99) / 1000) end");
    let said = lbd.bash(&format!("wrk -t1 -c32 -d1s -s done.lua http://{front}/")).succeeded().err;
    let (cost, p99) = said.split_once(' ').unwrap();
    [cost, p99].map(|figure| figure.parse().unwrap())
}

/// A member that answers at once.
pub fn origin(address: SocketAddr) -> ByHand {
    ByHand::start(&format!(
        "global\n nbthread 1\nfrontend a\n mode http\n bind {address}\n http-request return status 200 content-type text/plain string a\n"
    ))
}

/// Both figures of each turn, for `lbd`'s proxy and for the one on the test's port 2.
pub fn take_turns(lbd: &Lbd, turns: usize) -> [[Vec<f64>; 2]; 2] {
    let (fronts, mut figures) = ([lbd.front(), lbd.port(2)], <[[Vec<f64>; 2]; 2]>::default());
    // Whichever goes second finds the machine warmer, so they take that in turn.
    for side in (0..turns).flat_map(|turn| [turn % 2, 1 - turn % 2]) {
        figures[side].iter_mut().zip(wrk(lbd, fronts[side])).for_each(|(all, one)| all.push(one));
    }
    figures
}

pub fn run(report: &mut Report) {
    let lbd = Lbd::new();
    let _origin = origin(lbd.port(1));
    lbd.ok(&format!("pool create web --listen {} --member {}", lbd.front(), lbd.port(1)));
    let config = lbd.ok("lb config web").out;
    let proxy = ByHand::detached(&tuned(&config, lbd.port(2), &[lbd.port(1)]));
    until(|| who(lbd.port(2)) == "a");
    let [ours, theirs] = take_turns(&lbd, report.many(30));
    for (figure, name, unit, most) in [
        (0, "Time per request, against hand-tuned", "µs", 1.0 / 0.97),
        (1, "p99 latency, against hand-tuned", "ms", 1.1),
    ] {
        report.compare(name, [&ours[figure], &theirs[figure]], unit, most);
    }

    let [b] = backends();
    let added = format!("member create web {} --name b", b.address);
    let changes = [
        &added,
        "member update web b --weight 3",
        "pool update web --algorithm least-connections",
        "member drain web b --no-wait",
        "member enable web b",
        "member disable web b",
        "pool update web --algorithm round-robin",
        "member delete web b",
    ];
    let (count, load) = (report.many(1000), Load::on(lbd.front()));
    changes.iter().cycle().take(count).for_each(|change| drop(lbd.ok(change)));
    let (ours, load) = (load.failures().len(), Load::on(lbd.port(2)));
    let reloads = count / 4;
    (0..reloads).for_each(|_| proxy.reload());
    let theirs = load.failures().len();
    let beside = format!(
        "{theirs}{} in {reloads} plain reloads",
        if theirs >= 10 { " or more" } else { "" }
    );
    report.bound(
        &format!("Failed requests in {count} changes"),
        &[ours as f64],
        "requests",
        0.0,
        &beside,
    );
}
