//! Parameters and replies of the methods about hosts, networks, tokens and quotas.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{LbId, TokenRole, TokenView};
use crate::value::{HostName, Name, Project, Secret, Span, Text, words};

/// Where a load balancer should run. If neither field is set, the plugin chooses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Hosts {
    pub agents: Vec<HostName>,
    pub all_agents: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Departure {
    /// How long connections on the old host may stay open. If unset, there is no limit.
    pub force_after: Option<Span>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Eviction {
    /// Take the load balancers off the agent without waiting for it to confirm.
    pub force: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drained {
    pub host: HostName,
    pub moved: Vec<Relocation>,
    pub stuck: Vec<Relocation>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Relocation {
    pub id: LbId,
    pub name: String,
    /// The agents that run the load balancer now.
    pub agents: Vec<HostName>,
    /// Why the load balancer cannot move.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OfProject {
    pub project_id: Project,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewToken {
    pub role: TokenRole,
    /// The token's name. If omitted, one is generated.
    #[serde(default)]
    pub name: Option<Name>,
    #[serde(default)]
    pub project_id: Option<Project>,
    /// How long the token is valid. The default is 15 minutes for a join token, else no limit.
    #[serde(default)]
    pub ttl: Option<Span>,
    /// The only agent that a join token admits. That agent may take over a dead agent's name.
    #[serde(default)]
    pub host: Option<HostName>,
    /// How many agents a join token admits; 1 unless given.
    #[serde(default)]
    pub uses: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub view: TokenView,
    /// The token's secret. It cannot be shown again.
    pub token: Secret,
    /// The URL of the plugin's TLS listener, if it has one.
    pub server: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Authority {
    /// The certificate, as PEM text.
    pub certificate: String,
}

/// The plugin that answered. With several plugins, this is the leader.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PluginInfo {
    /// Whether the store is etcd.
    pub replicated: bool,
    /// The URL of its TLS listener.
    pub server: Option<String>,
    /// The URL of its Octavia API.
    pub octavia: Option<String>,
}

/// One of the plugins that share etcd.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PluginView {
    /// The address and port of its TLS listener, or else its host's name.
    pub name: String,
    pub role: PluginRole,
    pub version: String,
}

words!(PluginRole, "a plugin's role" {
    Leader = "leader",
    Standby = "standby",
    Dead = "dead",
});

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PluginTarget {
    pub name: Text,
}
