//! A plugin, and the store and agents that stand in for real ones.

use std::sync::Arc;
use std::time::Duration;

use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::link::*;
use lbctl_api::model::*;
use lbctl_api::value::*;
use lbctl_store::{Records, Store, StoreError, Writes};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;
use uuid::Uuid;

use crate::{Caller, LeastLoaded, Link, Methods, Options, Peer, Plugin, Providers};

pub const DOWN_TIME: Duration = Duration::from_secs(5);

/// How the next commit goes wrong.
#[derive(Clone, Copy)]
pub enum StoreFault {
    FailsBeforeWriting,
    FailsAfterWriting,
    Panics,
}

#[derive(Clone, Default)]
pub struct MemoryStore {
    records: Arc<Mutex<Records>>,
    pub fault: Arc<Mutex<Option<StoreFault>>>,
}

impl Store for MemoryStore {
    fn load(&mut self) -> Result<Records, StoreError> {
        Ok(self.records.lock().clone())
    }

    fn commit(&mut self, writes: &Writes) -> Result<(), StoreError> {
        let fault = self.fault.lock().take();
        assert!(!matches!(fault, Some(StoreFault::Panics)), "the store was told to panic");
        if !matches!(fault, Some(StoreFault::FailsBeforeWriting)) {
            let mut records = self.records.lock();
            for (key, value) in writes.clone() {
                match value {
                    Some(value) => records.insert(key, value),
                    None => records.remove(&key),
                };
            }
        }
        fault.map_or(Ok(()), |_| Err(std::io::Error::other("the disk failed").into()))
    }
}

/// What a test can change about an agent while it runs.
#[derive(Default)]
pub struct Behaviour {
    /// The agent sends nothing at all.
    pub is_dead: bool,
    /// The agent sends heartbeats, but no reports.
    pub is_busy: bool,
    /// Every address that the agent probes answers.
    pub hears_addresses: bool,
    /// These resources fail to deploy.
    pub stuck: Vec<Uuid>,
    /// Features that the agent does not declare.
    pub lacks: Vec<&'static str>,
}

pub type Agent = Arc<Mutex<Behaviour>>;

pub struct Fixture {
    pub plugin: Arc<Plugin>,
    pub store: MemoryStore,
    /// Ends with the error that makes `lbd` exit.
    pub running: tokio::task::JoinHandle<lbctl_api::Error>,
    methods: Methods,
}

fn providers() -> Providers {
    let provider = Provider {
        name: "haproxy".into(),
        description: String::new(),
        driver: "haproxy".into(),
        default: true,
        listener_protocols: ListenerProtocol::ALL.into(),
        pool_protocols: PoolProtocol::ALL.into(),
        monitor_types: MonitorType::ALL.into(),
        agent_monitor_types: Vec::new(),
        features: Feature::ALL.into(),
    };
    let features = lbctl_api::features::all().clone();
    Providers(vec![DriverInfo {
        export: None,
        provider,
        forecast: |_, _| Effect::Runtime,
        features,
    }])
}

impl Fixture {
    /// With the network `lan`.
    pub async fn new() -> Self {
        let fixture = Self::on(MemoryStore::default());
        fixture.ok("network.create", json!({"name": "lan", "cidr": "192.0.2.0/24"})).await;
        fixture
    }

    pub fn on(store: MemoryStore) -> Self {
        let options = Options {
            acme: Default::default(),
            resolver: None,
            providers: providers(),
            scheduler: Box::new(LeastLoaded),
            down_time: DOWN_TIME,
            endpoints: Default::default(),
            backup_file: None,
        };
        let (plugin, writer_loop) = Plugin::load(Box::new(store.clone()), options).unwrap();
        tokio::spawn(writer_loop.run());
        let plugin = Arc::new(plugin);
        let shared = plugin.clone();
        let running = tokio::spawn(async move { shared.run().await });
        Self { methods: plugin.methods(), plugin, store, running }
    }

    pub async fn call_as(&self, caller: &Caller, method: &str, params: Value) -> Result<Value> {
        self.methods.call(&Peer::new(caller.clone()), method, Fields::of(&params)?).await
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value> {
        self.call_as(&Caller::Local { uid: 0, name: None }, method, params).await
    }

    pub async fn ok(&self, method: &str, params: Value) -> Value {
        self.call(method, params).await.unwrap()
    }

    /// The caller that a new token stands for.
    pub async fn token(&self, params: Value) -> Caller {
        let secret = self.ok("token.create", params).await["token"].as_str().unwrap().to_owned();
        self.methods.authenticate(Some(&secret.into())).unwrap()
    }

    /// Creates a pool with one member, and its load balancer on `lan` and on `host`.
    pub async fn create(&self, name: &str, host: &str) -> Value {
        let loadbalancer = json!({"network": "lan", "agents": [host]});
        let members = json!([{"name": "a", "address": "198.51.100.1", "protocol_port": 80}]);
        let params = json!({"name": name, "listen": ":80", "loadbalancer": loadbalancer, "members": members, "wait": "5s"});
        self.ok("pool.create", params).await
    }

    pub async fn loadbalancer(&self, name: &str) -> Value {
        self.ok("loadbalancer.get", json!({"id": name})).await
    }

    pub async fn events(&self, kind: EventKind) -> Vec<String> {
        let events: Vec<Event> =
            serde_json::from_value(self.ok("event.list", json!({})).await).unwrap();
        events.into_iter().filter(|event| event.kind == kind).map(|event| event.message).collect()
    }

    /// Starts the agents `h1`, `h2` and so on, and waits until the plugin would fail over.
    pub async fn agents<const N: usize>(&self) -> [Agent; N] {
        let agents = std::array::from_fn(|index| {
            let (agent, host) = (Agent::default(), format!("h{}", index + 1).parse().unwrap());
            let played = PlayedAgent { link: self.plugin.link(), host, behaviour: agent.clone() };
            tokio::spawn(
                async move { tokio::join!(played.send_heartbeats(), played.answer_notices()) },
            );
            agent
        });
        sleep(2 * DOWN_TIME).await;
        agents
    }
}

struct PlayedAgent {
    link: Link,
    host: HostName,
    behaviour: Agent,
}

impl PlayedAgent {
    async fn wait_while(&self, condition: fn(&Behaviour) -> bool) {
        while condition(&self.behaviour.lock()) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn heartbeat(&self, run: Uuid, probes: Vec<Probe>) -> Heartbeat {
        let behaviour = self.behaviour.lock();
        let mut features = lbctl_api::features::all().clone();
        features.retain(|feature| !behaviour.lacks.contains(&feature.as_str()));
        let state = AgentState {
            device_drivers: vec!["haproxy".into()],
            features: Some([("haproxy".into(), features)].into()),
            networks: vec!["lan".parse().unwrap()],
            network_stack: self.host.to_string(),
            ..AgentState::default()
        };
        Heartbeat {
            heard: Default::default(),
            interval: None,
            held: Vec::new(),
            host: self.host.clone(),
            start_flag: false,
            state,
            protocols: (PROTOCOL, PROTOCOL),
            instance: run,
            run,
            probed: probes.into_iter().map(|probe| (probe, behaviour.hears_addresses)).collect(),
        }
    }

    async fn send_heartbeats(&self) {
        let (run, mut probes) = (Uuid::new_v4(), Vec::new());
        loop {
            self.wait_while(|behaviour| behaviour.is_dead).await;
            probes = self.link.heartbeat(self.heartbeat(run, probes)).await.unwrap().probes;
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn answer_notices(&self) {
        loop {
            for Notice { loadbalancer, ask } in self.link.notices(&self.host).await.unwrap() {
                self.wait_while(|behaviour| behaviour.is_dead || behaviour.is_busy).await;
                let outcome = match self.link.orders(&self.host, loadbalancer).await {
                    Ok(DesiredState::Run(desired)) => Some(self.outcome(&desired)),
                    Ok(DesiredState::Remove | DesiredState::Yield) => {
                        self.link.report(&self.host, Report::Removed(loadbalancer)).await.unwrap();
                        continue;
                    }
                    Ok(DesiredState::Unknown) | Err(_) => None,
                };
                let report = StateReport {
                    loadbalancer,
                    ticket: ask.ticket,
                    outcome,
                    observation: Observation { running: true, ..Observation::default() },
                    config: None,
                    logs: Vec::new(),
                };
                self.link.report(&self.host, Report::State(Box::new(report))).await.unwrap();
            }
        }
    }

    fn outcome(&self, desired: &Desired) -> Outcome {
        let stuck = self.behaviour.lock().stuck.clone();
        let failure = (!stuck.is_empty()).then(|| Failure {
            reason: "the port is taken".into(),
            stuck: stuck.into_iter().chain([desired.tree.loadbalancer.id.uuid()]).collect(),
        });
        Outcome {
            ticket: desired.ticket,
            revision: desired.revision,
            effect: Effect::Runtime,
            failure,
            duty: desired.duty,
            is_parked: desired.duty == Duty::Hold,
            repair: None,
        }
    }
}

pub fn id_of(resource: &Value) -> Uuid {
    resource["id"].as_str().unwrap().parse().unwrap()
}
