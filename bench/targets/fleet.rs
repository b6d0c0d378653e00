//! One plugin with many simulated agents.

use std::time::Duration;

use lbctl_api::client::Client;
use serde_json::{Value, json};

use crate::baseline::{memory, rpc};
use crate::common::{cpu_seconds, millis, quantile};
use crate::harness::*;
use crate::report::{Report, summary};
use crate::simulated::Fleet;

const CREATORS: usize = 16;
const CHANGES_A_ROUND: usize = 400;
/// Makes a round last some seconds, so that the rounds meet every timer of the plugin's.
const PAUSE: Duration = Duration::from_millis(5);
/// Longer than a dead period, so that a death that the scrape causes is counted.
const AFTERMATH: Duration = Duration::from_secs(6);

const SCRAPE_SECONDS: u32 = 60;
const REST: Duration = Duration::from_secs(10);

fn connect(lbd: &Lbd) -> Client {
    Client::connect(Some(&lbd.socket)).unwrap()
}

/// Gives the id of each.
fn create_pools(lbd: &Lbd, agents: usize, each: usize) -> Vec<Value> {
    let create = |first: usize| {
        let mut client = connect(lbd);
        let one = |index: usize| {
            let pool = json!({
                "name": format!("p{index}"),
                "listen": format!("0.0.0.0:{}", 1 + index / agents),
                "loadbalancer": {"agents": [format!("h{}", index % agents)]},
                "members": [{"address": "192.0.2.1", "protocol_port": 80}],
                "wait": "60s",
            });
            rpc(&mut client, "pool.create", pool)["id"].take()
        };
        (first..agents * each).step_by(CREATORS).map(one).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..CREATORS).map(|first| scope.spawn(move || create(first))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

struct Trial {
    /// Of a change, in each round.
    p99s: Vec<f64>,
    /// How many agents were taken for dead.
    deaths: f64,
    /// None if the scrape failed, because the agents may then stay silent.
    longest_silence: Option<Duration>,
    /// Of all load balancers, in ms.
    creation: f64,
    /// Of the metrics, in ms. None if it failed.
    scrape: Option<f64>,
    /// Of the plugin, with no change to make.
    cpu_percent: f64,
    memory: f64,
}

fn trial(agents: usize, each: usize, rounds: usize) -> Trial {
    let mut lbd = Lbd::prepare();
    let (metrics, server) = (lbd.port(8), lbd.port(9).to_string());
    lbd.start(&["--no-agent", "--metrics", &metrics.to_string(), "--listen", &server]);
    let (mut client, mut fleet) = (connect(&lbd), Fleet::new(server));
    let join = lbd.ok(&format!("agent token --uses {agents}")).out.trim().to_owned().into();
    (0..agents).for_each(|index| fleet.add(format!("h{index}").parse().unwrap(), &join));
    let mut pools = Vec::new();
    let creation = millis(|| pools = create_pools(&lbd, agents, each));
    let change = |step: usize| {
        let pool = &pools[step * 37 % pools.len()];
        let member = json!({
            "pool_id": pool,
            "address": "192.0.2.2",
            "protocol_port": step + 1,
            "wait": "60s",
        });
        std::thread::sleep(PAUSE);
        millis(|| drop(rpc(&mut client, "member.create", member)))
    };
    let times: Vec<_> = (0..rounds * CHANGES_A_ROUND).map(change).collect();
    let before = cpu_seconds(lbd.pid());
    std::thread::sleep(REST);
    let (cpu_percent, memory) = (
        (cpu_seconds(lbd.pid()) - before) / REST.as_secs_f64() * 100.0,
        memory(&[lbd.pid()], "Rss:"),
    );

    // A scrape has every agent report on everything at once, which is the hardest moment.
    let (command, mut is_scraped) =
        (format!("curl -sf -m {SCRAPE_SECONDS} -o /dev/null http://{metrics}/metrics"), false);
    let time = millis(|| is_scraped = lbd.bash(&command).code == 0);
    let scrape = is_scraped.then_some(time);
    std::thread::sleep(AFTERMATH);
    let longest_silence = scrape.map(|_| fleet.longest_silence());
    let log = lbd.log();
    let deaths = log.lines().filter(|line| line.contains("has stopped reporting"));
    Trial {
        p99s: times.chunks(CHANGES_A_ROUND).map(|round| quantile(round, 0.99)).collect(),
        deaths: deaths.inspect(|line| eprintln!("{line}")).count() as f64,
        longest_silence,
        creation,
        cpu_percent,
        memory,
        scrape,
    }
}

pub fn run(report: &mut Report) {
    let (agents, rounds) = (report.many(500), report.many(7));
    // Two fleets at once would share the cores, so the small one runs before and after.
    let small = (agents / 10, rounds.div_ceil(2));
    let trials = [small, (agents, rounds), small].map(|(agents, rounds)| trial(agents, 20, rounds));
    let [before, whole, after] = trials.each_ref().map(|trial| trial.p99s.as_slice());
    let name = format!("p99 of a change, {agents} agents against a tenth");
    report.compare(&name, [whole, &[before, after].concat()], "ms", 2.0);
    let deaths = trials.iter().map(|trial| trial.deaths).sum();
    report.bound("False deaths among them", &[deaths], "agents", 0.0, "");
    let silence =
        trials.iter().map(|trial| trial.longest_silence.expect("the scrape failed")).max().unwrap();
    report.bound("Their longest time between heartbeats", &[silence.as_secs_f64()], "s", 5.0, "");
}

/// One plugin with 100,000 load balancers, and with a tenth of them.
pub fn limit(report: &mut Report) {
    for agents in [50, 500] {
        let (it, size) = (trial(agents, 200, 3), format!("{} load balancers", agents * 200));
        report.bound(&format!("p99 of a change, {size}"), &it.p99s, "ms", 100.0, "");
        report.bound(&format!("False deaths, {size}"), &[it.deaths], "agents", 0.0, "");
        for (name, figure, unit) in [
            ("Creating", it.creation / 1000.0, "s"),
            ("The plugin's memory with", it.memory, "MB"),
            ("Its CPU at rest with", it.cpu_percent, "%"),
        ] {
            println!("| {name} {size} | {} | | | | |", summary(&[figure], unit));
        }
        let scrape = it.scrape.map_or("fails".into(), |time| summary(&[time / 1000.0], "s"));
        println!("| A scrape of the metrics of {size} | {scrape} | | | | |");
    }
}
