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

pub fn run(report: &mut Report) {
    let lbd = Lbd::new();
    let _origin = ByHand::start(&format!(
        "global\n nbthread 1\nfrontend a\n mode http\n bind {}\n http-request return status 200 content-type text/plain string a\n",
        lbd.port(1)
    ));
    lbd.ok(&format!("pool create web --listen {} --member {}", lbd.front(), lbd.port(1)));
    let config = lbd.ok("lb config web").out;
    let proxy = ByHand::detached(&tuned(&config, lbd.port(2), &[lbd.port(1)]));
    until(|| who(lbd.port(2)) == "a");
    // Whichever goes second finds the machine warmer, so they take that in turn.
    let turn = |turn: usize| {
        let (fronts, mut figures) = ([lbd.front(), lbd.port(2)], [[0.0; 2]; 2]);
        [turn % 2, 1 - turn % 2]
            .into_iter()
            .for_each(|side| figures[side] = wrk(&lbd, fronts[side]));
        figures
    };
    let runs: Vec<_> = (0..report.many(30)).map(turn).collect();
    for (figure, name, unit, most) in [
        (0, "Time per request, against hand-tuned", "µs", 1.0 / 0.97),
        (1, "p99 latency, against hand-tuned", "ms", 1.1),
    ] {
        let [ours, theirs] =
            [0, 1].map(|side| runs.iter().map(|run| run[side][figure]).collect::<Vec<_>>());
        report.compare(name, [&ours, &theirs], unit, most);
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
