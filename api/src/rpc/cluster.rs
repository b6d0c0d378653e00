//! Parameters and replies of the methods about hosts, networks, tokens and quotas.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{LbId, TokenRole, TokenView};
use crate::value::{HostName, Name, Project, Secret, Span};

/// Where a load balancer should run. With neither field, the scheduler chooses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Hosts {
    pub agents: Vec<HostName>,
    pub all_agents: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Departure {
    /// How long the connections on a host that is left may go on; unset, until they end.
    pub force_after: Option<Span>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Eviction {
    /// Take its load balancers off it without waiting for its word.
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
    /// Where it runs now.
    pub agents: Vec<HostName>,
    /// Why it cannot move.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OfProject {
    pub project_id: Project,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewToken {
    pub role: TokenRole,
    /// Made up if left out.
    #[serde(default)]
    pub name: Option<Name>,
    #[serde(default)]
    pub project_id: Option<Project>,
    /// How long it works: 15 minutes for a join token, and for ever for the others, unless given.
    #[serde(default)]
    pub ttl: Option<Span>,
    /// The only agent that a join token admits. It may then take over a dead agent's name.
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
    /// Shown this once.
    pub token: Secret,
    /// Where the plugin listens, if it does.
    pub server: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Authority {
    /// PEM.
    pub certificate: String,
}

/// The plugin that answers, which among several is the leader.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PluginInfo {
    /// Whether the store is etcd.
    pub replicated: bool,
    /// The URL of its TLS listener.
    pub server: Option<String>,
    /// The URL of its Octavia API.
    pub octavia: Option<String>,
}
