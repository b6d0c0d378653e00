//! An agent that speaks the real protocol over TLS, as often as a real one, but runs no proxy.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use lbctl_api::client::Destination;
use lbctl_api::link::*;
use lbctl_api::model::{AgentState, LbId};
use lbctl_api::remote::{Remote, token};
use lbctl_api::value::{HostName, Secret};
use tokio::time::sleep;
use uuid::Uuid;

pub const LOADBALANCERS_EACH: usize = 20;
const RESYNC: Duration = Duration::from_secs(10);

struct Agent {
    link: RemoteLink,
    host: HostName,
    run: Uuid,
    /// The last outcome of each load balancer, and how many requests it claims to have served.
    tended: Mutex<BTreeMap<LbId, (Outcome, u64)>>,
}

impl Agent {
    async fn beat(&self, start_flag: bool) -> bool {
        let state = AgentState {
            device_drivers: vec!["haproxy".into()],
            network_stack: self.host.to_string(),
            ..AgentState::default()
        };
        let beat = Heartbeat {
            host: self.host.clone(),
            start_flag,
            state,
            protocols: (PROTOCOL, PROTOCOL),
            instance: self.run,
            run: self.run,
            probed: Vec::new(),
        };
        self.link.heartbeat(beat).await.is_ok()
    }

    async fn obey(&self, Notice { loadbalancer, ask }: Notice) {
        let orders = self.link.orders(&self.host, loadbalancer).await;
        let Ok(Orders::Run(desired)) = orders else { return };
        let Desired { ticket, revision, duty, .. } = *desired;
        let outcome = Outcome {
            ticket,
            revision,
            duty,
            effect: Effect::Runtime,
            failure: None,
            is_parked: false,
        };
        self.tended
            .lock()
            .unwrap()
            .entry(loadbalancer)
            .and_modify(|it| it.0 = outcome.clone())
            .or_insert((outcome, 0));
        self.report(loadbalancer, ask.ticket).await;
    }

    /// Always with new totals, which the plugin has to store.
    async fn report(&self, loadbalancer: LbId, ticket: Ticket) {
        let mut observation =
            Observation { running: true, ledger: self.run, ..Observation::default() };
        let outcome =
            self.tended.lock().unwrap().get_mut(&loadbalancer).map(|(outcome, served)| {
                *served += 1;
                observation.total.counters.total_requests = *served;
                Outcome { effect: std::mem::take(&mut outcome.effect), ..outcome.clone() }
            });
        let report = StateReport {
            loadbalancer,
            ticket,
            outcome,
            observation,
            config: None,
            logs: Vec::new(),
        };
        let _ = self.link.report(&self.host, Report::State(Box::new(report))).await;
    }
}

/// Never returns.
pub async fn run(server: String, join: Secret, host: HostName) {
    let run = Uuid::new_v4();
    let open = |secret: &Secret| {
        let remote = Remote::new(vec![server.parse().unwrap()], Some(secret.clone()), None);
        RemoteLink::new(Destination::Server(remote.unwrap()), run).unwrap()
    };
    let own = token::generate(token::pin(&join).unwrap()).unwrap();
    open(&join).join(&host, Joining { credential: token::hash(&own) }).await.unwrap();
    let agent = Agent { link: open(&own), host, run, tended: Mutex::default() };
    assert!(agent.beat(true).await);
    tokio::join!(
        async {
            loop {
                sleep(Duration::from_secs(1)).await;
                agent.beat(false).await;
            }
        },
        async {
            loop {
                for notice in agent.link.notices(&agent.host).await.unwrap_or_default() {
                    agent.obey(notice).await;
                }
            }
        },
        async {
            for turn in (0..LOADBALANCERS_EACH).cycle() {
                sleep(RESYNC / LOADBALANCERS_EACH as u32).await;
                if turn == 0 {
                    let _ = agent.link.assignments(&agent.host).await;
                }
                let due = agent.tended.lock().unwrap().keys().nth(turn).copied();
                if let Some(id) = due {
                    agent.report(id, Ticket::default()).await;
                }
            }
        },
    );
}
