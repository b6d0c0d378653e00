//! One plugin, and simulated agents that speak the real protocol over TLS but run no proxy.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::client::{Client, Destination};
use lbctl_api::link::{
    self, Effect, Heartbeat, Joining, Observation, Orders, Outcome, PluginLink, RemoteLink,
    StateReport, Ticket,
};
use lbctl_api::model::{AgentState, LbId};
use lbctl_api::remote::{Remote, token};
use lbctl_api::value::{HostName, Secret};
use serde_json::json;
use tokio::time::sleep;
use uuid::Uuid;

use crate::baseline::{rpc, until};
use crate::harness::*;
use crate::report::{Report, millis, quantile};

const EACH: usize = 20;
const RESYNC: Duration = Duration::from_secs(10);

async fn obey(link: &RemoteLink, host: &HostName, id: LbId, ticket: Ticket) {
    let Ok(Orders::Run(desired)) = link.orders(host, id).await else { return };
    let outcome = Outcome {
        ticket: desired.ticket,
        revision: desired.revision,
        effect: Effect::Runtime,
        failure: None,
        duty: desired.duty,
        is_parked: false,
    };
    let observation = Observation { running: true, ..Observation::default() };
    let report = StateReport {
        loadbalancer: id,
        ticket,
        outcome: Some(outcome),
        observation,
        config: None,
        logs: Vec::new(),
    };
    let _ = link.report(host, link::Report::State(Box::new(report))).await;
}

async fn agent(server: String, join: Secret, host: HostName) {
    let run = Uuid::new_v4();
    let open = |secret: &Secret| {
        RemoteLink::new(
            Destination::Server(
                Remote::new(vec![server.parse().unwrap()], Some(secret.clone()), None).unwrap(),
            ),
            run,
        )
        .unwrap()
    };
    let own = token::generate(token::pin(&join).unwrap()).unwrap();
    open(&join).join(&host, Joining { credential: token::hash(&own) }).await.unwrap();
    let (link, known) = (Arc::new(open(&own)), std::sync::Mutex::new(BTreeSet::new()));
    let state = AgentState {
        device_drivers: vec!["haproxy".into()],
        network_stack: host.to_string(),
        ..AgentState::default()
    };
    let beat = async |start_flag| {
        let beat = Heartbeat {
            host: host.clone(),
            start_flag,
            state: state.clone(),
            protocols: (link::PROTOCOL, link::PROTOCOL),
            instance: run,
            run,
            probed: Vec::new(),
        };
        link.heartbeat(beat).await
    };
    beat(true).await.unwrap();
    tokio::join!(
        async {
            loop {
                sleep(Duration::from_secs(1)).await;
                let _ = beat(false).await;
            }
        },
        async {
            loop {
                for notice in link.notices(&host).await.unwrap_or_default() {
                    known.lock().unwrap().insert(notice.loadbalancer);
                    obey(&link, &host, notice.loadbalancer, notice.ask.ticket).await;
                }
            }
        },
        async {
            for turn in 0.. {
                sleep(RESYNC / EACH as u32).await;
                let due = known.lock().unwrap().iter().nth(turn % EACH).copied();
                if let Some(id) = due {
                    obey(&link, &host, id, Ticket::default()).await;
                }
            }
        },
    );
}

/// The p99 of a change, and how many agents were taken for dead.
fn trial(agents: usize, changes: usize) -> (f64, usize) {
    let (mut lbd, runtime) = (Lbd::prepare(), tokio::runtime::Runtime::new().unwrap());
    lbd.start(&[
        "--no-agent",
        "--metrics",
        &lbd.port(8).to_string(),
        "--listen",
        &lbd.port(9).to_string(),
    ]);
    let connect = || Client::connect(Some(&lbd.socket)).unwrap();
    let (mut client, join) =
        (connect(), lbd.ok(&format!("agent token --uses {agents}")).out.trim().to_owned());
    for index in 0..agents {
        runtime.spawn(agent(
            format!("https://{}", lbd.port(9)),
            join.clone().into(),
            format!("h{index}").parse().unwrap(),
        ));
        until(|| {
            client
                .call::<serde_json::Value>(
                    "agent.get",
                    json!({"host": format!("h{index}")}),
                    PATIENCE,
                )
                .is_ok_and(|agent| agent["alive"] == true)
        });
    }
    let ids: Vec<_> = std::thread::scope(|scope| {
        let create = |first: usize| {
            let mut client = connect();
            let one = |index: usize| {
                rpc(&mut client, "pool.create", json!({"name": format!("p{index}"), "listen": format!("0.0.0.0:{}", 1 + index / agents),
                "loadbalancer": {"agents": [format!("h{}", index % agents)]}, "members": [{"address": "192.0.2.1", "protocol_port": 80}], "wait": "60s"}))["id"].take()
            };
            (first..agents * EACH).step_by(8).map(one).collect::<Vec<_>>()
        };
        [0, 1, 2, 3, 4, 5, 6, 7]
            .map(|first| scope.spawn(move || create(first)))
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    let change = |step: usize| {
        millis(|| {
            drop(rpc(
                &mut client,
                "member.create",
                json!({"pool_id": ids[step * 37 % ids.len()], "address": "192.0.2.2", "protocol_port": step + 1, "wait": "60s"}),
            ))
        })
    };
    let p99 = quantile(&(0..changes).map(change).collect::<Vec<_>>(), 0.99);
    // Their events would have been pushed out of the log by now, but the count of them stays.
    let deaths = get(lbd.port(8), "/metrics", "")
        .body
        .lines()
        .find(|line| line.contains("agent_lost"))
        .map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap());
    runtime.shutdown_background();
    (p99, deaths)
}

pub fn run(report: &mut Report) {
    let (agents, changes) = (report.many(500), report.many(1000));
    let ((whole, deaths), (tenth, _)) = (trial(agents, changes), trial(agents / 10, changes));
    report.compare(
        &format!("p99 of a change, {agents} agents against a tenth"),
        [&[whole], &[tenth]],
        "ms",
        2.0,
    );
    report.bound("False deaths among them", &[deaths as f64], "agents", 0.0, "");
}
