//! Sends heartbeats that describe this host, and detects when the plugin is unreachable.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lbctl_api::link::*;
use lbctl_api::model::AgentState;
use lbctl_api::value::{Ip, Name};
use lbctl_api::{ErrorKind, Result};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::agent::Agent;

/// The retry delay after a failed heartbeat. Short, so that a restarted plugin hears from the agent
/// before declaring the agent dead.
const RETRY: Duration = Duration::from_millis(200);

/// The drivers' checks of the host change rarely, and would be most of an idle daemon's work.
const CHECKUP_INTERVAL: Duration = Duration::from_secs(3);

pub struct HeartbeatSender {
    agent: Arc<Agent>,
    /// What the drivers last said, and when.
    checkup: Option<(Instant, AgentState)>,
    start_flag: bool,
    interval: Duration,
    /// The results so far, and what the plugin wants probed next.
    probed: Vec<(Probe, bool)>,
    probes: Vec<Probe>,
    /// The same for the witnesses of each network.
    heard: BTreeMap<Name, Option<WitnessAnswer>>,
    witnesses: BTreeMap<Name, Vec<Ip>>,
    /// Only the error's kind is kept, because the message varies during one outage.
    last_failure: Option<ErrorKind>,
}

/// The one-minute load average per core. Blocks.
fn load() -> Option<f32> {
    let average: f32 = fs::read_to_string("/proc/loadavg").ok()?.split(' ').next()?.parse().ok()?;
    Some(
        (average / std::thread::available_parallelism().ok()?.get() as f32 * 100.0).round() / 100.0,
    )
}

impl HeartbeatSender {
    pub fn new(agent: Arc<Agent>) -> Self {
        Self {
            interval: agent.options.report_interval,
            agent,
            checkup: None,
            start_flag: true,
            probed: Vec::new(),
            probes: Vec::new(),
            heard: BTreeMap::new(),
            witnesses: BTreeMap::new(),
            last_failure: None,
        }
    }

    async fn checkup(&mut self) -> AgentState {
        if let Some((at, state)) = &self.checkup
            && at.elapsed() < CHECKUP_INTERVAL
        {
            return state.clone();
        }
        let (mut state, mut features) = (AgentState::default(), BTreeMap::new());
        for driver in &self.agent.options.drivers {
            let (version, findings) = driver.checkup().await;
            state.findings.extend(findings);
            if let Some(version) = version {
                let name = driver.provider().driver;
                state.device_drivers.push(name.clone());
                features.insert(name.clone(), driver.features());
                state.proxy_versions.insert(name, version);
            }
        }
        state.features = Some(features);
        self.checkup.insert((Instant::now(), state)).1.clone()
    }

    async fn state(&mut self) -> AgentState {
        let checkup = self.checkup().await;
        let options = &self.agent.options;
        let mut orphans: Vec<_> = self
            .agent
            .slots
            .lock()
            .iter()
            .filter(|(_, slot)| slot.is_orphan)
            .map(|(id, _)| *id)
            .collect();
        orphans.sort();
        let networks = options.networks.clone();
        let (mut survey, load) =
            spawn_blocking(move || (networks.survey(), load())).await.unwrap_or_default();
        options.networks.check_uplinks(&mut survey).await;
        let mut state = AgentState {
            version: env!("CARGO_PKG_VERSION").into(),
            instances: self.agent.instances(),
            orphans,
            availability_zone: options.zone.clone(),
            labels: options.labels.clone(),
            addresses: survey.addresses,
            binds_any_address: survey.binds_any_address,
            networks: survey.networks,
            has_keepalived: survey.has_keepalived,
            network_stack: survey.stack,
            findings: [survey.findings, options.logs.findings(), checkup.findings].concat(),
            load: load.unwrap_or_default(),
            searches_logs: true,
            ..checkup
        };
        options.networks.describe_bgp(&mut state).await;
        let slots = self.agent.slots.lock();
        state.former_logs = options.logs.former(|id| slots.contains_key(&id));
        state
    }

    pub async fn beat(&mut self) -> Result<()> {
        let (state, options) = (self.state().await, &self.agent.options);
        let heartbeat = Heartbeat {
            host: options.host.clone(),
            start_flag: self.start_flag,
            state,
            protocols: (OLDEST_PROTOCOL, PROTOCOL),
            instance: options.instance,
            run: options.run,
            probed: self.probed.clone(),
            heard: self.heard.clone(),
            interval: Some(self.interval.into()),
            held: self.agent.held_addresses(),
        };
        let reply = self.agent.link.heartbeat(heartbeat).await;
        let session = reply.as_ref().ok().map(|reply| reply.session);
        self.agent.session.send_if_modified(|known| std::mem::replace(known, session) != session);
        let failure = reply.as_ref().err().map(|error| {
            if error.kind == ErrorKind::Timeout { ErrorKind::Unavailable } else { error.kind }
        });
        match (std::mem::replace(&mut self.last_failure, failure), &reply) {
            (Some(_), Ok(_)) => tracing::info!("connected to the plugin again"),
            (last, Err(error)) if last != self.last_failure => {
                tracing::warn!(%error, "cannot reach the plugin; the load balancers keep running as they are")
            }
            _ => {}
        }
        let reply = reply?;
        (self.start_flag, self.probes, self.witnesses) = (false, reply.probes, reply.witnesses);
        self.interval = options.report_interval.min(reply.down_time.get() / 2);
        Ok(())
    }

    /// Never returns.
    pub async fn send_forever(&mut self) {
        let mut last_probe = Instant::now();
        loop {
            // A failover is waiting for the first result of a probe.
            let is_urgent =
                self.probes.iter().any(|new| self.probed.iter().all(|(it, _)| it != new));
            let pause = match self.last_failure {
                Some(_) => RETRY,
                None if is_urgent => RETRY.min(self.interval),
                None => self.interval,
            };
            let witnesses = std::mem::take(&mut self.witnesses);
            let (networks, limit) =
                (&self.agent.options.networks, self.interval.max(Duration::from_millis(500)));
            let (probed, heard, ()) = tokio::join!(
                timeout(limit, networks.probe(std::mem::take(&mut self.probes))),
                timeout(limit, networks.listen_for(witnesses)),
                sleep(pause)
            );
            (self.probed, self.heard) = (probed.unwrap_or_default(), heard.unwrap_or_default());
            if self.beat().await.is_err() && last_probe.elapsed() >= self.interval {
                // The plugin is unreachable, so each reconciler checks for itself whether another
                // host has taken over its address.
                self.agent.reconcile_all(|slot| slot.is_on_a_network);
                last_probe = Instant::now();
            }
        }
    }
}
