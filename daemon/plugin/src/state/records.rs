//! The stored records that are the plugin's own, beside the resources that users create.

use std::collections::BTreeSet;

use lbctl_api::model::{LbId, Network};
use lbctl_api::rpc::AgentSettings;
use lbctl_api::rpc::Warning;
use lbctl_api::value::{HostName, Secret, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

/// The first part of each key. A resource's key starts with its noun.
pub mod prefix {
    pub const DEPLOYMENT: &str = "deployment";
    pub const CHECKPOINT: &str = "checkpoint";
    pub const AGENT: &str = "agent";
    pub const REQUEST: &str = "request";
    pub const EVENT: &str = "event";
    pub const HISTORY: &str = "history";
    pub const COUNTER: &str = "counter";
    pub const NETWORK: &str = "network";
    pub const TOKEN: &str = "token";
    pub const BOUNDS: &str = "bounds";
    pub const DEFAULTS: &str = "defaults";
    pub const QUOTA: &str = "quota";
    pub const PEM: &str = "pem";
    pub const PREVIOUS_PEM: &str = "previous-pem";
    pub const DELETED: &str = "deleted";
    pub const LAST_ROLLOUT: &str = "last-rollout";
    pub const ORDER: &str = "acme-order";
    pub const ACME_ACCOUNTS: &str = "acme-accounts";
    pub const AUTHORITY: &str = "authority";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentRecord {
    pub host: HostName,
    pub settings: AgentSettings,
    pub created_at: Timestamp,
    pub started_at: Timestamp,
    /// When the agent was last heard from. Set once its loss has been logged.
    #[serde(default)]
    pub lost_at: Option<Timestamp>,
    /// The hash of the agent's token, if the agent joined over TLS.
    #[serde(default)]
    pub credential: Option<String>,
    /// Load balancers that were taken from the agent while it was dead. The agent must drop them
    /// when it returns.
    #[serde(default)]
    pub evicted: BTreeSet<LbId>,
}

impl AgentRecord {
    pub fn new(host: HostName, now: Timestamp) -> Self {
        let settings = AgentSettings::default();
        Self {
            host,
            settings,
            created_at: now,
            started_at: now,
            lost_at: None,
            credential: None,
            evicted: BTreeSet::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkRecord {
    pub id: Uuid,
    pub created_at: Timestamp,
    pub spec: Network,
}

/// The certificate authority that signs the TLS listener's certificate. Every token contains the
/// authority's hash. Both fields are PEM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuthorityRecord {
    pub certificate: String,
    pub key: Secret,
}

/// What a change did: enough to wait for it, and to answer a retry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub value: Value,
    pub changed: bool,
    /// The load balancers affected, at the revisions that hold the change.
    pub revisions: Vec<(LbId, u64)>,
    /// The resources that must run as desired for the change to count as live.
    pub subjects: BTreeSet<Uuid>,
    /// Whether the change is live only after the previous hosts have released the load balancer.
    #[serde(default)]
    pub moves: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}
