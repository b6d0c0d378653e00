//! How costs grow with size. Each row is measured at its size and at a tenth of it.

use std::io::{BufRead, BufReader, Write};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lbctl_api::client::Client;
use serde_json::{Value, json};

use crate::baseline::{memory, rpc};
use crate::common::{cpu_seconds, millis};
use crate::harness::*;
use crate::report::Report;

/// The agent looks at each proxy once in this time.
const RESYNC: Duration = Duration::from_secs(10);
/// For `lbd` to give back the memory of large messages.
const SETTLING: Duration = Duration::from_secs(2);

pub fn endpoints(count: u32, port: u32) -> Vec<String> {
    (1..=count).map(|index| format!("{}:{port}", Ipv4Addr::from(0x7f00_1000 + index))).collect()
}

fn site(lbd: &Lbd, name: &str, port: u32, members: u32) -> Value {
    json!({
        "name": name, "vip_address": lbd.ip,
        "listeners": [{"name": name, "protocol": "HTTP", "protocol_port": port, "default_pool": name}],
        "pools": [{"name": name, "protocol": "HTTP", "members": endpoints(members, 9)}],
    })
}

pub fn with_pool(members: u32) -> Lbd {
    let lbd = Lbd::new();
    lbd.write("lb.json", &site(&lbd, "web", lbd.front().port().into(), members).to_string());
    lbd.ok("apply -f lb.json");
    lbd
}

fn many_sites(lbd: &Lbd, count: u32) {
    let sites: Vec<_> = (0..count).map(|it| site(lbd, &format!("s{it}"), 22_000 + it, 1)).collect();
    lbd.write("all.json", &json!({"loadbalancers": sites}).to_string());
}

fn resident(lbd: &Lbd) -> f64 {
    std::thread::sleep(SETTLING);
    memory(&[lbd.pid()], "Rss:")
}

/// An agent takes a proxy for quiet at its third look.
fn idle_percents<const N: usize>(lbds: [&Lbd; N]) -> [f64; N] {
    let after = |pause| {
        std::thread::sleep(pause);
        lbds.map(|lbd| cpu_seconds(lbd.pid()))
    };
    let (before, now) = (after(3 * RESYNC), after(RESYNC));
    std::array::from_fn(|index| (now[index] - before[index]) / RESYNC.as_secs_f64() * 100.0)
}

fn one_pool(report: &mut Report, members: u32) {
    let lbd = with_pool(members);
    let times: Vec<_> = (0..5).map(|_| millis(|| drop(lbd.ok("status")))).collect();
    report.bound(&format!("`status`, {members} members"), &times, "ms", 150.0, "");
    lbd.ok("export");
    report.bound(
        &format!("lbd memory after `status` and `export`, {members} members"),
        &[resident(&lbd)],
        "MB",
        50.0,
        "",
    );
    lbd.ok(&format!("pool create small --listen {}", lbd.port(1)));
    let is_over = AtomicBool::new(false);
    let slowest = std::thread::scope(|scope| {
        let _finish = Finish(&is_over);
        for method in ["loadbalancer.status", "member.list", "export"].repeat(10) {
            let (stream, is_over) = (UnixStream::connect(&lbd.socket).unwrap(), &is_over);
            scope.spawn(move || {
                let mut replies = BufReader::with_capacity(1 << 20, &stream);
                while !is_over.load(Relaxed) {
                    writeln!(&stream, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": method}))
                        .unwrap();
                    replies.skip_until(b'\n').unwrap();
                }
            });
        }
        slowest_change(&lbd)
    });
    report.bound(
        &format!("Slowest change beside 30 that read without pause, {members} members"),
        &[slowest],
        "ms",
        100.0,
        "",
    );
}

/// Of 50 to the pool `small`.
fn slowest_change(lbd: &Lbd) -> f64 {
    let change =
        |round| millis(|| drop(lbd.ok(&format!("pool update small --description {round}"))));
    (0..50).map(change).fold(0.0, f64::max)
}

fn subscribers(report: &mut Report, lbd: &Lbd, members: u32) {
    let subscribe = |_| {
        let mut stream = UnixStream::connect(&lbd.socket).unwrap();
        writeln!(stream, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": "subscribe"})).unwrap();
        stream
    };
    let before = resident(lbd);
    let streams: Vec<_> = (0..20).map(subscribe).collect();
    let with = std::thread::scope(|scope| {
        let read = |stream| {
            let mut lines = BufReader::new(stream).lines();
            assert!(lines.next().unwrap().unwrap().contains(r#""result""#));
            scope.spawn(move || lines.take_while(Result::is_ok).count());
        };
        streams.iter().for_each(read);
        let with = resident(lbd);
        streams.iter().for_each(|it| it.shutdown(std::net::Shutdown::Both).unwrap());
        with
    });
    report.bound(
        &format!("Memory for each of 20 subscribers, {members} members"),
        &[(with - before) / 20.0],
        "MB",
        1.0,
        "",
    );
    drop(streams);
    let kept = (resident(lbd) - before).max(0.0) / 20.0;
    report.bound(
        &format!("Kept for each after they leave, {members} members"),
        &[kept],
        "MB",
        0.25,
        "",
    );

    lbd.ok(&format!("pool create small --listen {}", lbd.port(1)));
    let _deaf: Vec<_> = (0..300).map(subscribe).collect();
    let slowest = slowest_change(lbd);
    report.bound(
        &format!("Slowest change beside 300 that never read, {members} members"),
        &[slowest],
        "ms",
        100.0,
        "",
    );
}

fn old_workers(report: &mut Report, members: u32) {
    let lbds = [0, 1, 10].map(|count| {
        let (lbd, mut held) = (with_pool(members), Vec::new());
        for round in 1..=count {
            held.push(Connection::open(lbd.front()).unwrap());
            eventually(round, || lbd.json("stats web")["active_connections"].take());
            lbd.ok("lb reload web");
        }
        assert_eq!(lbd.json("lb show web")["old_workers"], count);
        (lbd, held)
    });
    let percents = idle_percents(lbds.each_ref().map(|(lbd, _)| lbd));
    for (percent, workers) in
        percents.into_iter().zip(["no old worker", "one old worker", "ten old workers"])
    {
        report.bound(
            &format!("Idle CPU, {members} members and {workers}"),
            &[percent],
            "%",
            2.0,
            "",
        );
    }
    let [.., (lbd, held)] = lbds;
    drop(held);
    eventually(0, || lbd.json("lb show web")["old_workers"].take());
    subscribers(report, &lbd, members);
}

fn request_ids(report: &mut Report, calls: u32) {
    let lbd = with_pool(1);
    for call in 0..calls {
        let list: String =
            endpoints(500, 9).iter().map(|it| format!("{it},weight={}\n", 2 + call % 2)).collect();
        lbd.write("members", &list);
        lbd.ok(&format!("member sync web -f members --no-wait --request-id r{call}"));
    }
    report.bound(
        &format!("lbd memory after {calls} syncs of 500 members with request ids"),
        &[resident(&lbd)],
        "MB",
        128.0,
        "",
    );
}

fn dry_run(report: &mut Report, count: u32) {
    let lbd = Lbd::new();
    let [small, large] = [count / 4, count].map(|count| {
        many_sites(&lbd, count);
        [(); 3].map(|()| millis(|| drop(lbd.ok("apply -f all.json --dry-run"))))
    });
    report.compare(
        &format!("Dry run of {count} load balancers, against a quarter"),
        [&large, &small],
        "ms",
        5.0,
    );
}

fn idle_sites(report: &mut Report, count: u32) {
    let lbd = Lbd::new();
    many_sites(&lbd, count);
    lbd.ok("apply -f all.json --timeout 2m");
    report.bound(&format!("lbd memory, {count} load balancers"), &[resident(&lbd)], "MB", 60.0, "");
    report.bound(
        &format!("Idle CPU, {count} load balancers"),
        &idle_percents([&lbd]),
        "%",
        1.0,
        "",
    );
}

/// The pools have no listener, so that no proxy's cost is counted.
fn discovery(report: &mut Report, count: u32) {
    let mut lbd = Lbd::prepare();
    lbd.write(
        "hosts",
        &(0..count).map(|it| format!("127.0.16.1 p{it}.test\n")).collect::<String>(),
    );
    let _dns = dnsmasq(&lbd, "--local-ttl=10");
    lbd.start(&["--resolver", &format!("{}:5353", lbd.ip)]);
    let pool = |it| json!({"name": format!("p{it}"), "protocol": "HTTP", "discover": [format!("dns:p{it}.test:9")]});
    let lb = |it: u32| json!({"name": format!("l{it}"), "vip_address": lbd.ip, "pools": (it * 50..it * 50 + 50).map(pool).collect::<Vec<_>>()});
    lbd.write(
        "all.json",
        &json!({"loadbalancers": (0..count / 50).map(lb).collect::<Vec<_>>()}).to_string(),
    );
    lbd.ok("apply -f all.json --timeout 2m");
    let mut client = Client::connect(Some(&lbd.socket)).unwrap();
    assert_eq!(
        rpc(&mut client, "member.list", json!({})).as_array().unwrap().len(),
        count as usize
    );
    report.bound(
        &format!("Idle CPU, {count} pools in DNS with a TTL of 10 s"),
        &idle_percents([&lbd]),
        "%",
        2.0,
        "",
    );
}

pub fn run(report: &mut Report) {
    let parts = [
        (one_pool as fn(&mut Report, u32), 10_000),
        (old_workers, 5000),
        (request_ids, 400),
        (dry_run, 5000),
        (idle_sites, 500),
        (discovery, 1000),
    ];
    for (measure, size) in parts {
        [size / 10, size].into_iter().for_each(|size| measure(report, size));
    }
}
