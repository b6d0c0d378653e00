//! What one change costs in a small load balancer and in a large one.

use std::time::Duration;

use serde_json::{Value, json};

use crate::baseline::{ByHand, config_files, until};
use crate::common::{cpu_seconds, millis};
use crate::growth::{endpoints, with_pool};
use crate::harness::*;
use crate::report::{Report, interleave};

const ROUNDS: u32 = 200;
/// Long enough for the work that a change leaves for later.
const AFTERMATH: Duration = Duration::from_secs(2);

/// `lbd`'s CPU time in ms, and the kB that it writes, for each run of a command. The first run is not
/// counted: after a start or a reload, it writes a large config whole.
fn cost(lbd: &Lbd, command: impl Fn(u32) -> String) -> [f64; 2] {
    let used = || {
        std::thread::sleep(AFTERMATH);
        let io = std::fs::read_to_string(format!("/proc/{}/io", lbd.pid())).unwrap();
        let written: f64 =
            io.lines().find_map(|it| it.strip_prefix("wchar: ")).unwrap().parse().unwrap();
        [cpu_seconds(lbd.pid()) * 1000.0, written / 1000.0]
    };
    lbd.ok(&command(0));
    let before = used();
    (1..=ROUNDS).for_each(|round| assert_eq!(lbd.effect(&command(round)), "runtime"));
    let after = used();
    [0, 1].map(|index| (after[index] - before[index]) / f64::from(ROUNDS))
}

fn compare(report: &mut Report, what: &str, large: [f64; 2], small: [f64; 2]) {
    for (index, measure, unit) in [(0, "CPU", "ms"), (1, "Writes", "kB")] {
        report.compare(
            &format!("{measure} for {what}"),
            [&[large[index]], &[small[index]]],
            unit,
            2.0,
        );
    }
}

/// Of a weight, of a weight in a second pool of ten, and of a create.
fn member_costs(members: u32) -> [[f64; 2]; 3] {
    let (lbd, ten) = (with_pool(members), endpoints(10, 9));
    lbd.ok(&format!("pool create small --lb web --member {}", ten.join(" --member ")));
    let weight = |pool| {
        cost(&lbd, |round| format!("member update {pool} {} --weight {}", ten[0], 2 + round % 2))
    };
    let create = |round| format!("member create web 127.0.0.1:{}", 1 + round);
    [weight("web"), weight("small"), cost(&lbd, create)]
}

fn pem(number: u32) -> String {
    let made = rcgen::generate_simple_self_signed([format!("h{number}.test")]).unwrap();
    made.cert.pem() + &made.signing_key.serialize_pem()
}

fn with_certificates(count: u32) -> Lbd {
    let (lbd, names) = (Lbd::new(), Vec::from_iter((0..count).map(|it| format!("c{it}"))));
    let certificates: Value =
        names.iter().zip(0..).map(|(name, it)| json!({"name": name, "pem": pem(it)})).collect();
    let listener =
        json!({"name": "web", "port": lbd.front().port(), "pool": "web", "certs": names});
    let lb =
        json!({"name": "web", "vip": lbd.ip, "listeners": [listener], "pools": [{"name": "web"}]});
    lbd.write("f.json", &json!({"certificates": certificates, "loadbalancers": [lb]}).to_string());
    lbd.ok("apply -f f.json --timeout 5m");
    lbd
}

fn renewal(lbd: &Lbd) -> [f64; 2] {
    cost(lbd, |_| {
        lbd.write("new.pem", &pem(1));
        "cert update c1 new.pem".into()
    })
}

fn reload(report: &mut Report, lbd: &Lbd, count: u32) {
    let (own, other) = (lbd.front().to_string(), lbd.port(1));
    let mut files = config_files(lbd);
    files.iter_mut().for_each(|(_, text)| *text = text.replace(&own, &other.to_string()));
    let [ours, theirs] = interleave(
        5,
        [&mut || millis(|| drop(lbd.ok("lb reload web --timeout 5m"))), &mut || {
            let proxy = ByHand::with_files(&files);
            millis(|| until(|| proxy.worker().is_some()))
        }],
    );
    report.compare(
        &format!("A reload with {count} certificates, against a start"),
        [&ours, &theirs],
        "ms",
        1.2,
    );
}

pub fn run(report: &mut Report) {
    let small = member_costs(10);
    for members in [1000, 10_000] {
        let names = ["a weight among", "a weight in a small pool beside", "a new member among"];
        for ((name, large), small) in names.into_iter().zip(member_costs(members)).zip(small) {
            compare(report, &format!("{name} {members} members, against 10"), large, small);
        }
    }
    let small = renewal(&with_certificates(10));
    for count in [100, 1000] {
        let lbd = with_certificates(count);
        compare(
            report,
            &format!("a renewal among {count} certificates, against 10"),
            renewal(&lbd),
            small,
        );
        reload(report, &lbd, count);
    }
}
