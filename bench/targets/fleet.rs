//! One plugin with many simulated agents.

use std::time::Duration;

use lbctl_api::client::Client;
use serde_json::{Value, json};

use crate::baseline::{rpc, until};
use crate::common::{millis, quantile};
use crate::harness::*;
use crate::report::Report;
use crate::simulated::{self, LOADBALANCERS_EACH};

const CREATORS: usize = 16;
const CHANGES_A_ROUND: usize = 400;
/// Makes a round last some seconds, so that the rounds meet every timer of the plugin's.
const PAUSE: Duration = Duration::from_millis(5);

fn connect(lbd: &Lbd) -> Client {
    Client::connect(Some(&lbd.socket)).unwrap()
}

/// Gives the id of each.
fn create_pools(lbd: &Lbd, agents: usize) -> Vec<Value> {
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
        (first..agents * LOADBALANCERS_EACH).step_by(CREATORS).map(one).collect::<Vec<_>>()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..CREATORS).map(|first| scope.spawn(move || create(first))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// The p99 of a change in each round, and how many agents were taken for dead.
fn trial(agents: usize, rounds: usize) -> (Vec<f64>, f64) {
    let (mut lbd, runtime) = (Lbd::prepare(), tokio::runtime::Runtime::new().unwrap());
    let (metrics, server) = (lbd.port(8), lbd.port(9).to_string());
    lbd.start(&["--no-agent", "--metrics", &metrics.to_string(), "--listen", &server]);
    let (mut client, join) = (connect(&lbd), lbd.ok(&format!("agent token --uses {agents}")).out);
    for host in (0..agents).map(|index| format!("h{index}")) {
        runtime.spawn(simulated::run(
            server.clone(),
            join.trim().to_owned().into(),
            host.parse().unwrap(),
        ));
        until(|| {
            let agent = client.call::<Value>("agent.get", json!({"host": host}), PATIENCE);
            agent.is_ok_and(|agent| agent["alive"] == true)
        });
    }
    let pools = create_pools(&lbd, agents);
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

    // Their events would have been pushed out of the log by now, but the count of them stays.
    let counts = get(metrics, "/metrics", "").body;
    let deaths = counts.lines().find(|line| line.contains("agent_lost"));
    let deaths = deaths.map_or(0.0, |line| line.rsplit(' ').next().unwrap().parse().unwrap());
    runtime.shutdown_background();
    (times.chunks(CHANGES_A_ROUND).map(|round| quantile(round, 0.99)).collect(), deaths)
}

pub fn run(report: &mut Report) {
    let (agents, rounds) = (report.many(500), report.many(7));
    // Two fleets at once would share the cores, so the small one runs before and after.
    let small = (agents / 10, rounds.div_ceil(2));
    let [before, (whole, deaths), after] =
        [small, (agents, rounds), small].map(|(agents, rounds)| trial(agents, rounds));
    let (tenth, deaths) = ([before.0, after.0].concat(), before.1 + deaths + after.1);
    let name = format!("p99 of a change, {agents} agents against a tenth");
    report.compare(&name, [&whole, &tenth], "ms", 2.0);
    report.bound("False deaths among them", &[deaths], "agents", 0.0, "");
}
