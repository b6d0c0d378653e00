//! The one trait through which an agent meets the plugin. The agent makes every call.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Result;
use crate::model::*;
use crate::value::HostName;

#[async_trait]
pub trait PluginLink: Send + Sync {
    /// Registers the agent, or says that it still lives.
    async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply>;
    /// Every load balancer bound to `host`.
    async fn assignments(&self, host: &HostName) -> Result<Vec<LbId>>;
    /// What `host` should do about one load balancer.
    async fn orders(&self, host: &HostName, id: LbId) -> Result<Orders>;
    /// Waits, for a bounded time, until there is something for `host` to look at.
    async fn notices(&self, host: &HostName) -> Result<Vec<Notice>>;
    async fn report(&self, host: &HostName, report: Report) -> Result<()>;
}

/// Orders questions and answers: an answer covers every question with a ticket up to its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub host: HostName,
    /// Set until the first heartbeat after a start is acknowledged.
    pub start_flag: bool,
    pub state: AgentState,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HeartbeatReply {
    pub admin_state_up: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub loadbalancer: LbId,
    pub ask: Ask,
}

/// What a notice asks for beyond a fresh observation, which every notice gets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub ticket: Ticket,
    pub reconcile: bool,
    pub config: bool,
    /// Members whose open connections are to be closed.
    pub cut: BTreeSet<MemberId>,
}

impl Ask {
    pub fn reconcile(ticket: Ticket) -> Self {
        Self { ticket, reconcile: true, ..Self::default() }
    }

    /// Makes this one ask for both.
    pub fn merge(&mut self, other: Self) {
        self.ticket = self.ticket.max(other.ticket);
        self.reconcile |= other.reconcile;
        self.config |= other.config;
        self.cut.extend(other.cut);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Orders {
    Run(Desired),
    /// Positive word that the load balancer was deleted or belongs elsewhere.
    Remove,
    /// The plugin has no record of it, which is no reason to stop its traffic.
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Desired {
    pub ticket: Ticket,
    pub revision: u64,
    pub driver: String,
    /// Rises when a user asks for a reload that no setting calls for.
    pub reloads: u64,
    pub tree: Tree,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    State(Box<StateReport>),
    Removed(LbId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateReport {
    pub loadbalancer: LbId,
    /// The newest notice that the observation answers.
    pub ticket: Ticket,
    pub outcome: Option<Outcome>,
    pub observation: Observation,
    pub config: Option<String>,
}

/// What it took to make a change live, least disruptive first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    #[default]
    Nothing,
    Runtime,
    Reload,
    Start,
    Stop,
}

/// What a driver would do to get from one tree to another. None stands for no load balancer.
pub type Forecast = fn(Option<&Tree>, Option<&Tree>) -> Effect;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub ticket: Ticket,
    pub revision: u64,
    pub effect: Effect,
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    /// The resources that do not run as desired. All the others do.
    pub stuck: BTreeSet<Uuid>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub running: bool,
    /// It runs, but has not answered for some seconds.
    pub silent: bool,
    pub old_workers: usize,
    /// Of the process that takes new connections.
    pub proxy_version: Option<String>,
    /// The most connections that it can hold.
    pub capacity: Option<u64>,
    /// Names the count that the totals belong to. A new one starts from zero.
    pub ledger: Uuid,
    pub total: Traffic,
    pub listeners: BTreeMap<ListenerId, ListenerSample>,
    pub pools: BTreeMap<PoolId, PoolSample>,
    pub members: BTreeMap<MemberId, MemberSample>,
    /// Removed or disabled members that an idle client from before a reload could still reach.
    pub still_reachable: BTreeSet<Uuid>,
}

impl Observation {
    /// The traffic of each listener, pool and member.
    pub fn parts(&self) -> impl Iterator<Item = (Uuid, &Traffic)> {
        let listeners = self.listeners.iter().map(|(id, sample)| (id.uuid(), &sample.traffic));
        let pools = self.pools.iter().map(|(id, sample)| (id.uuid(), &sample.traffic));
        listeners
            .chain(pools)
            .chain(self.members.iter().map(|(id, sample)| (id.uuid(), &sample.traffic)))
    }

    /// Whether the two agree on everything that a status depends on.
    pub fn has_same_states(&self, other: &Self) -> bool {
        fn states(
            seen: &Observation,
        ) -> (
            impl Iterator<Item: PartialEq>,
            impl Iterator<Item: PartialEq>,
            impl Iterator<Item: PartialEq>,
        ) {
            (
                seen.listeners.iter().map(|(id, sample)| (*id, sample.state)),
                seen.pools.iter().map(|(id, sample)| (*id, sample.present)),
                seen.members.iter().map(|(id, sample)| (*id, sample.health, &sample.last_check)),
            )
        }
        let (ours, theirs) = (states(self), states(other));
        (self.running, self.silent, self.old_workers)
            == (other.running, other.silent, other.old_workers)
            && ours.0.eq(theirs.0)
            && ours.1.eq(theirs.1)
            && ours.2.eq(theirs.2)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListenerSample {
    pub state: ListenerState,
    pub traffic: Traffic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ListenerState {
    #[default]
    Absent,
    Open,
    /// At its connection limit.
    Full,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolSample {
    pub present: bool,
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberSample {
    pub health: Health,
    pub last_check: Option<String>,
    pub traffic: Traffic,
    /// Connections that could still reach it through a worker from before a reload.
    pub lingering: u64,
}

impl MemberSample {
    /// The connections that keep it from being drained.
    pub fn held(&self) -> u64 {
        self.traffic.active_connections.max(self.lingering)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    /// Not in the running proxy.
    #[default]
    Absent,
    Disabled,
    Unmonitored,
    /// Takes traffic ahead of its first check, because nothing else in its pool could.
    Presumed,
    /// Gets no traffic until it passes its first checks.
    Held,
    Up,
    Down,
}

impl Health {
    pub fn is_usable(self) -> bool {
        matches!(self, Self::Unmonitored | Self::Presumed | Self::Up)
    }
}
