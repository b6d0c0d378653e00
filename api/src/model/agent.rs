//! Agents, and the providers that they can run.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LbId, Network, Problem, Severity};
use crate::value::*;

/// What an agent reports about itself in each heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AgentState {
    pub version: String,
    /// The drivers that work on this host.
    pub device_drivers: Vec<String>,
    /// The features of each driver. Null for an agent of the first release, which reports none.
    pub features: Option<BTreeMap<String, BTreeSet<String>>>,
    /// The number of running proxies.
    pub instances: usize,
    /// Proxies that keep serving although the plugin has no record of them.
    pub orphans: Vec<LbId>,
    /// The version of each driver's proxy that is installed now.
    pub proxy_versions: BTreeMap<String, String>,
    /// The results of the agent's checks of its host.
    pub findings: Vec<Finding>,
    pub availability_zone: Option<Name>,
    pub labels: Vec<Label>,
    /// The host's own addresses.
    pub addresses: Vec<Ip>,
    /// Whether the host lets a program listen on addresses that it does not have.
    pub binds_any_address: bool,
    pub networks: Vec<Name>,
    /// Whether the host has keepalived, which an active-standby pair needs.
    pub has_keepalived: bool,
    /// Identifies the host's network stack. Agents that share one compete for ports.
    pub network_stack: String,
    /// The host's one-minute load average, divided by its number of cores.
    pub load: f32,
    /// Whether the agent keeps access logs on disk, and can search them.
    pub searches_logs: bool,
    /// The load balancers that have left this host, and whose access logs it still has.
    pub former_logs: Vec<LbId>,
    /// The host's AS number, if it speaks BGP.
    pub bgp_asn: Option<u32>,
    pub bgp_sessions: Vec<BgpSession>,
    /// The IP versions, 4 and 6, whose addresses the host can announce now.
    pub bgp_ip_versions: Vec<u8>,
}

impl AgentState {
    /// Whether clients can reach a load balancer of `network` on this host.
    pub fn offers(&self, network: &Network) -> bool {
        match network.bgp {
            true => self.bgp_ip_versions.contains(if network.cidr.is_ipv4() { &4 } else { &6 }),
            false => self.networks.contains(&network.name),
        }
    }
}

/// A host's session with one router.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BgpSession {
    pub peer: Ip,
    pub asn: u32,
    /// BGP's own word for it, in lower case, such as `established` or `connect`.
    pub state: String,
    /// Whether BFD is up. Null if it is turned off.
    pub bfd: Option<bool>,
    /// Why the session is not established, if that is known.
    pub error: Option<String>,
}

impl BgpSession {
    pub fn is_established(&self) -> bool {
        self.state == "established"
    }
}

/// The result of one of `doctor`'s checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub check: String,
    pub ok: bool,
    pub message: String,
    pub fix: Option<String>,
    /// Set if the finding is one of the problems that `status` shows.
    #[serde(default)]
    pub severity: Option<Severity>,
}

impl Finding {
    pub fn fine(check: &str, message: impl Into<String>) -> Self {
        Self { check: check.into(), ok: true, message: message.into(), fix: None, severity: None }
    }

    pub fn wrong(check: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { ok: false, fix: Some(fix.into()), ..Self::fine(check, message) }
    }

    /// Worth knowing, but no fault.
    pub fn advice(check: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { ok: true, ..Self::wrong(check, message, fix) }
    }

    pub fn of_error(check: &str, error: crate::Error) -> Self {
        Self::wrong(check, error.message, error.hint.unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentView {
    pub host: HostName,
    pub alive: bool,
    /// If false, the agent gets no new load balancers. Its current ones keep serving.
    pub admin_state_up: bool,
    pub description: Text,
    pub heartbeat_timestamp: Timestamp,
    pub started_at: Timestamp,
    pub created_at: Timestamp,
    pub loadbalancers: Vec<LbId>,
    #[serde(default)]
    pub loadbalancer_names: Vec<String>,
    #[serde(default)]
    pub problems: Vec<Problem>,
    #[serde(flatten)]
    pub state: AgentState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Provider {
    pub name: String,
    pub description: String,
    pub driver: String,
    pub default: bool,
    pub listener_protocols: Vec<ListenerProtocol>,
    pub pool_protocols: Vec<PoolProtocol>,
    pub monitor_types: Vec<MonitorType>,
    /// The monitor types that the agent runs itself, because the proxy cannot.
    pub agent_monitor_types: Vec<MonitorType>,
    pub features: Vec<Feature>,
}

words!(Feature, "a feature" {
    Persistence = "persistence",
    ConnectionLimit = "connection_limit",
    InspectDelay = "inspect_delay",
    /// Client and member may have different timeouts.
    SeparateTimeouts = "separate_timeouts",
    PoolTls = "pool_tls",
    /// HTTP checks of a PROXY pool.
    ProxiedChecks = "proxied_checks",
    /// Members can change without a reload.
    RuntimeMembers = "runtime_members",
    /// A TCP listener can end TLS.
    TcpTls = "tcp_tls",
    /// UDP listeners beside the others. nginx carries their traffic.
    UdpBeside = "udp_beside",
    /// A member's host name is held to its project's bounds.
    BoundedNames = "bounded_names",
});
impl Provider {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }
}
