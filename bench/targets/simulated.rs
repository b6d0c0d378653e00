//! Agents that speak the real protocol over TLS, as often as real ones, but run no proxy.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lbctl_api::client::Destination;
use lbctl_api::link::*;
use lbctl_api::model::{AgentState, LbId};
use lbctl_api::remote::{Remote, token};
use lbctl_api::value::{HostName, Secret};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::time::sleep;
use uuid::Uuid;

use crate::harness::eventually;

/// How many load balancers of each agent have traffic.
const BUSY_EACH: usize = 20;
const RESYNC: Duration = Duration::from_secs(10);
const BEAT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(200);

struct Agent {
    link: RemoteLink,
    host: HostName,
    run: Uuid,
    /// The last outcome of each load balancer, and how many requests it claims to have served.
    tended: Mutex<BTreeMap<LbId, (Outcome, u64)>>,
    /// Rung after a failed heartbeat or wait, since notices may then have been lost.
    lost_touch: Notify,
    last_heard: Mutex<Instant>,
}

impl Agent {
    async fn beat(&self, start_flag: bool) -> bool {
        let state = AgentState {
            device_drivers: vec!["haproxy".into()],
            network_stack: self.host.to_string(),
            ..AgentState::default()
        };
        let beat = Heartbeat {
            heard: Default::default(),
            interval: None,
            held: Vec::new(),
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
        if ask.reconcile {
            self.reconcile(loadbalancer).await;
        }
        self.report(loadbalancer, ask.ticket).await;
    }

    async fn reconcile(&self, loadbalancer: LbId) {
        let orders = self.link.orders(&self.host, loadbalancer).await;
        let Ok(DesiredState::Run(desired)) = orders else { return };
        let Desired { ticket, revision, duty, .. } = *desired;
        let outcome = Outcome {
            repair: None,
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

    async fn keep_beating(&self, longest_silence: &Mutex<Duration>) {
        loop {
            sleep(BEAT).await;
            while !self.beat(false).await {
                self.lost_touch.notify_one();
                sleep(RETRY).await;
            }
            let mut longest = longest_silence.lock().unwrap();
            let before = std::mem::replace(&mut *self.last_heard.lock().unwrap(), Instant::now());
            *longest = before.elapsed().max(*longest);
        }
    }

    async fn keep_listening(&self) {
        loop {
            let Ok(notices) = self.link.notices(&self.host).await else {
                self.lost_touch.notify_one();
                sleep(RETRY).await;
                continue;
            };
            join_all(notices.into_iter().map(|notice| self.obey(notice))).await;
        }
    }

    async fn keep_catching_up(&self) {
        loop {
            self.lost_touch.notified().await;
            let ids: Vec<_> = self.tended.lock().unwrap().keys().copied().collect();
            let notice = |loadbalancer| Notice {
                loadbalancer,
                ask: SyncRequest::reconcile(Ticket::default()),
            };
            join_all(ids.into_iter().map(|id| self.obey(notice(id)))).await;
            let _ = self.link.assignments(&self.host).await;
        }
    }

    /// A real agent reports on a proxy that has traffic at each resync, and on a quiet one at every thirtieth.
    async fn keep_reporting(&self) {
        const STEPS: usize = 20;
        for step in 0.. {
            sleep(RESYNC / STEPS as u32).await;
            if step % STEPS == 0 {
                let _ = self.link.assignments(&self.host).await;
            }
            let is_due = |index: usize| if index < BUSY_EACH { (index + step) % STEPS } else { (index + step) % (30 * STEPS) } == 0;
            let ids: Vec<_> = self.tended.lock().unwrap().keys().copied().collect();
            for (_, id) in ids.into_iter().enumerate().filter(|(index, _)| is_due(*index)) {
                self.report(id, Ticket::default()).await;
            }
        }
    }
}

pub struct Fleet {
    server: String,
    work: Runtime,
    /// A real agent has a host to itself. In one queue with the work of 499 others, its heartbeat
    /// would be late by no fault of the plugin's.
    heartbeats: Runtime,
    agents: Vec<Arc<Agent>>,
    longest_silence: Arc<Mutex<Duration>>,
}

impl Fleet {
    pub fn new(server: String) -> Self {
        Self {
            server,
            work: Runtime::new().unwrap(),
            heartbeats: Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap(),
            agents: Vec::new(),
            longest_silence: Arc::default(),
        }
    }

    /// Returns once the agent has registered.
    pub fn add(&mut self, host: HostName, join: &Secret) {
        let run = Uuid::new_v4();
        let open = |secret: &Secret| {
            let servers = vec![self.server.parse().unwrap()];
            let remote = Remote::new(servers, Some(secret.clone()), None).unwrap();
            RemoteLink::new(Destination::Server(remote), run).unwrap()
        };
        let own = token::generate(token::pin(join).unwrap()).unwrap();
        let joining = Joining { credential: token::hash(&own) };
        self.work.block_on(open(join).join(&host, joining)).unwrap();
        let agent = Arc::new(Agent {
            link: open(&own),
            host,
            run,
            tended: Mutex::default(),
            lost_touch: Notify::new(),
            last_heard: Instant::now().into(),
        });
        self.agents.push(agent.clone());
        assert!(self.heartbeats.block_on(agent.beat(true)));
        let (heart, silence) = (agent.clone(), self.longest_silence.clone());
        self.heartbeats.spawn(async move { heart.keep_beating(&silence).await });
        self.work.spawn(async move {
            tokio::join!(agent.keep_listening(), agent.keep_reporting(), agent.keep_catching_up())
        });
    }

    /// The longest that any agent has gone from one answered heartbeat to the next. Waits for those
    /// that are silent now.
    pub fn longest_silence(&self) -> Duration {
        let asked = Instant::now();
        eventually(true, || self.agents.iter().all(|it| *it.last_heard.lock().unwrap() > asked));
        *self.longest_silence.lock().unwrap()
    }
}
