//! The messages between an agent and the plugin.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::observation::Observation;
use super::search::{Search, SearchResult};
use crate::Result;
use crate::features::Features;
use crate::model::{AgentState, CertificateId, LbId, MemberId, Provider, Tree};
use crate::rpc::LogLine;
use crate::value::{Cidr, HostName, Ip, Name, Secret, Span};

/// The protocol version. Raise it for a change that would make an older peer misbehave, but not for
/// a new field that the peer can ignore. Each release must also speak the previous version, so that
/// hosts can be upgraded one at a time.
pub const PROTOCOL: u32 = 1;
pub const OLDEST_PROTOCOL: u32 = 1;
/// The longest that a call for notices waits.
pub const NOTICE_TIMEOUT: Duration = Duration::from_secs(20);

/// How many access log lines the plugin keeps for a load balancer whose agent has none on disk.
pub const LOG_LINES_KEPT: usize = 2000;

/// The sequence number of a request to an agent. A report answers every request whose ticket is no
/// higher than the report's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub host: HostName,
    /// Set until the first heartbeat after a start is acknowledged.
    pub start_flag: bool,
    pub state: AgentState,
    /// The oldest and newest protocol versions that the agent speaks.
    pub protocols: (u32, u32),
    /// `instance` identifies the agent's state directory, and `run` this run of the agent.
    pub instance: Uuid,
    pub run: Uuid,
    /// For each probe of the last reply, whether anything answered.
    pub probed: Vec<(Probe, bool)>,
    /// For each network with witnesses in the last reply, one that answered.
    #[serde(default)]
    pub heard: BTreeMap<Name, Option<WitnessAnswer>>,
    /// The time until the next heartbeat.
    #[serde(default)]
    pub interval: Option<Span>,
    /// The addresses that the agent's load balancers have on networks.
    #[serde(default)]
    pub held: Vec<(LbId, Ip)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeartbeatReply {
    pub admin_state_up: bool,
    /// The newest protocol version that both the agent and the plugin speak.
    pub protocol: u32,
    /// Changes when the agent may have missed notices.
    pub session: Uuid,
    pub down_time: Span,
    pub probes: Vec<Probe>,
    /// For each network, addresses of other machines. A host that hears none may be cut off.
    #[serde(default)]
    pub witnesses: BTreeMap<Name, Vec<Ip>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WitnessAnswer {
    pub address: Ip,
    pub mac: [u8; 6],
    /// It used to answer from another MAC address, and no other witness answers.
    pub is_doubtful: bool,
}

/// Asks whether an address is in use on a network.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Probe {
    pub network: Name,
    pub address: Ip,
    /// The address is behind a router, so only a ping can reach it.
    #[serde(default)]
    pub is_routed: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "SentAssignment")]
pub struct Assignment {
    pub loadbalancer: LbId,
    /// Set if the agent only has to serve the load balancer. An agent that already has this
    /// revision need not fetch the desired state again.
    pub revision: Option<u64>,
}

/// An older plugin sends the id alone.
#[derive(Deserialize)]
#[serde(untagged)]
enum SentAssignment {
    Whole { loadbalancer: LbId, revision: Option<u64> },
    Id(LbId),
}

impl From<SentAssignment> for Assignment {
    fn from(sent: SentAssignment) -> Self {
        match sent {
            SentAssignment::Whole { loadbalancer, revision } => Self { loadbalancer, revision },
            SentAssignment::Id(loadbalancer) => Self { loadbalancer, revision: None },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub loadbalancer: LbId,
    pub ask: SyncRequest,
}

/// What a notice asks the agent to do. Each gets a fresh observation, unless it only asks to reconcile
/// and the agent is given a patch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SyncRequest {
    pub ticket: Ticket,
    pub reconcile: bool,
    /// A report on a patch will not do.
    #[serde(default)]
    pub observe: bool,
    pub config: bool,
    pub logs: bool,
    /// Members whose open connections are to be closed.
    pub cut: BTreeSet<MemberId>,
    /// Each gets a report of its own, with its id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub searches: Vec<(Uuid, Search)>,
}

impl SyncRequest {
    pub fn reconcile(ticket: Ticket) -> Self {
        Self { ticket, reconcile: true, ..Self::default() }
    }

    /// Adds the requests of `other` to this one.
    pub fn merge(&mut self, other: Self) {
        self.ticket = self.ticket.max(other.ticket);
        self.reconcile |= other.reconcile;
        self.observe |= other.observe;
        self.config |= other.config;
        self.logs |= other.logs;
        self.cut.extend(other.cut);
        self.searches.extend(other.searches);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DesiredState {
    Run(Box<Desired>),
    /// The load balancer was deleted or belongs on another host, so the agent must remove it.
    Remove,
    /// Like `Remove`, but another host needs the address, so connections get only a moment to end.
    Yield,
    /// The plugin has no record of the load balancer. The agent keeps its proxy running.
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Desired {
    pub ticket: Ticket,
    pub revision: u64,
    pub driver: String,
    /// Counts the reloads that users have asked for. An increase forces a reload.
    pub reloads: u64,
    pub tree: Tree,
    pub duty: Duty,
    pub plug: Option<Plug>,
    /// The PEM of each of the tree's certificates.
    #[serde(default)]
    pub pems: BTreeMap<CertificateId, Secret>,
    /// The members that were last reported down, for a proxy that starts with no history.
    #[serde(default)]
    pub down: BTreeSet<MemberId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    #[default]
    Serve,
    /// The address is moving between hosts. If this host has it, keep serving. Otherwise prepare
    /// the proxy, but do not take the address.
    Hold,
    /// Take no new clients, and let the open connections finish.
    Finish,
}

/// How a load balancer is connected to its network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plug {
    pub network: Name,
    pub cidr: Cidr,
    pub gateway: Option<Ip>,
    /// Increases with each binding to a host. If two hosts claim one address, this shows which
    /// claim is newer.
    pub epoch: u64,
    pub pair: Option<Pair>,
    /// Set on a BGP network.
    #[serde(default)]
    pub replicas: Option<Replicas>,
}

/// The own addresses of the hosts that serve one VIP side by side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replicas {
    pub own: Ip,
    /// In rising order. Hosts that are arriving or leaving are included.
    pub peers: Vec<Ip>,
}

/// The hosts' own addresses in an active-standby pair.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub own: Ip,
    pub peer: Ip,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    State(Box<StateReport>),
    Removed(LbId),
    Searched(Uuid, Result<SearchResult>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateReport {
    pub loadbalancer: LbId,
    /// The newest notice that the observation answers.
    pub ticket: Ticket,
    pub outcome: Option<Outcome>,
    pub observation: Observation,
    pub config: Option<String>,
    /// Access log lines that the agent has not sent before.
    #[serde(default)]
    pub logs: Vec<LogLine>,
}

/// What was needed to make a change live. The least disruptive effect is first.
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

/// Predicts what a driver would do to get from one tree to another. `None` means that the load
/// balancer does not exist.
pub type Forecast = fn(Option<&Tree>, Option<&Tree>) -> Effect;

/// Writes a load balancer so that it runs without lbd. Gives `None` if nothing would listen.
pub type Exporter = fn(&Tree) -> Option<Standalone>;

pub struct Standalone {
    pub config: String,
    /// What must lie beside the config, by file name.
    pub files: BTreeMap<String, String>,
    pub certificates: BTreeMap<String, CertificateId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub ticket: Ticket,
    pub revision: u64,
    pub effect: Effect,
    pub failure: Option<Failure>,
    pub duty: Duty,
    /// The load balancer is ready on this host, but does not have its address.
    pub is_parked: bool,
    /// What was wrong with the proxy, if the pass had to mend it.
    #[serde(default)]
    pub repair: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    /// The resources that do not run as desired. All the others do.
    pub stuck: BTreeSet<Uuid>,
}

/// What the plugin knows of a driver. An agent of another version may have other features.
pub struct DriverInfo {
    pub provider: Provider,
    pub forecast: Forecast,
    pub export: Option<Exporter>,
    pub features: Features,
}

#[deprecated(note = "renamed to DesiredState")]
pub type Orders = DesiredState;
#[deprecated(note = "renamed to SyncRequest")]
pub type Ask = SyncRequest;
#[deprecated(note = "renamed to NOTICE_TIMEOUT")]
pub const NOTICE_PATIENCE: Duration = NOTICE_TIMEOUT;
