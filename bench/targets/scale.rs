//! 200 load balancers with 10,000 members on one host, and a store that has seen 300,000 changes.

use std::time::Duration;

use lbctl_api::client::Client;
use serde_json::json;

use crate::baseline::{ByHand, memory, rpc, tuned, until};
use crate::changes::until_reached;
use crate::common::{cpu_seconds, millis};
use crate::harness::*;
use crate::report::{Report, interleave};

const OTHERS: u16 = 199;
const MEMBERS: u16 = 50;

pub fn run(report: &mut Report) {
    let [a, b] = backends();
    let (small, mut large) = (Lbd::serving(&[&a], ""), Lbd::serving(&[&a], ""));
    report.bound(
        "lbd memory, one load balancer",
        &[memory(&[small.pid()], "Rss:")],
        "MB",
        20.0,
        "",
    );
    let members: Vec<_> = (0..MEMBERS).map(|index| large.port(1000 + index)).collect();
    let flags: String = members.iter().map(|member| format!(" --member {member}")).collect();
    (1..=OTHERS).for_each(|index| {
        drop(large.ok(&format!("pool create p{index} --listen {}{flags}", large.port(index))))
    });
    // The one that is measured has a single member, so another makes up the 10,000.
    for index in 1..MEMBERS {
        large.ok(&format!("member create p1 {}", large.port(2000 + index)));
    }
    let [ours, theirs] = interleave(
        report.many(200),
        [&mut || until_reached(&large, &b), &mut || until_reached(&small, &b)],
    );
    report.compare("The same among 200, against one", [&ours, &theirs], "ms", 1.5);

    // Whole resync periods.
    let (idle, before) =
        (Duration::from_secs(10 * report.many(2) as u64), cpu_seconds(large.pid()));
    std::thread::sleep(idle);
    report.bound(
        "lbd idle CPU, 200 load balancers",
        &[(cpu_seconds(large.pid()) - before) / idle.as_secs_f64() * 100.0],
        "%",
        2.0,
        "",
    );
    report.bound(
        "lbd memory, 200 with 10,000 members",
        &[memory(&[large.pid()], "Rss:")],
        "MB",
        80.0,
        "",
    );

    let proxies = large.proxies();
    let restart = |_| {
        large.kill();
        let starts = large.log().matches(" ready").count();
        millis(|| {
            large.launch(&[]);
            until(|| large.log().matches(" ready").count() > starts)
        })
    };
    report.bound(
        "Restart and adopt 200",
        &(0..report.many(5)).map(restart).collect::<Vec<_>>(),
        "ms",
        1000.0,
        "",
    );
    assert_eq!(large.proxies(), proxies, "a restart reloaded something");

    // One after the other, because each shares the program's pages with its own kind.
    let ours = memory(&proxies, "Pss:") / f64::from(OTHERS + 1);
    let config = large.ok("lb config p2").out;
    drop(large);
    let by_hand: Vec<_> = (1..=OTHERS)
        .map(|index| {
            (
                ByHand::start(&tuned(&config, small.port(index), &members)),
                until(|| std::net::TcpStream::connect(small.port(index)).is_ok()),
            )
                .0
        })
        .collect();
    until(|| by_hand.iter().all(|proxy| proxy.pids().len() == 2));
    std::thread::sleep(Duration::from_secs(1));
    let theirs = memory(&by_hand.iter().flat_map(ByHand::pids).collect::<Vec<_>>(), "Pss:")
        / f64::from(OTHERS);
    report.compare("Memory of an idle proxy, against hand-tuned", [&[ours], &[theirs]], "MB", 1.1);
}

/// sled's file takes about 100,000 changes to fill, and then swings as its log is cleaned.
pub fn store(report: &mut Report) {
    const WRITERS: usize = 25;
    const SAMPLES: usize = 40;
    let (lbd, changes) = (Lbd::new(), report.many(300_000));
    (0..WRITERS).for_each(|index| drop(lbd.ok(&format!("lb create l{index} --vip {}", lbd.ip))));
    let sizes: [f64; SAMPLES] = std::array::from_fn(|round| {
        std::thread::scope(|scope| {
            for index in 0..WRITERS {
                let mut client = Client::connect(Some(&lbd.socket)).unwrap();
                scope.spawn(move || {
                    (0..changes / SAMPLES / WRITERS).for_each(|step| {
                        drop(rpc(
                            &mut client,
                            "loadbalancer.update",
                            json!({
                                "id": format!("l{index}"),
                                "description": format!("{round} {step}"),
                            }),
                        ))
                    })
                });
            }
        });
        let said =
            Ran::from(lbd.program("du").arg("-sB1").arg(lbd.state.join("store")).output().unwrap())
                .out;
        said.split('\t').next().unwrap().parse::<f64>().unwrap() / 1e6
    });
    let (early, late) = sizes.split_at(SAMPLES / 2);
    report.compare(
        &format!("Store over {changes} changes, second half against first"),
        [late, early],
        "MB",
        1.25,
    );
}
