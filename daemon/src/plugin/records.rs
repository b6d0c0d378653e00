//! The stored records that are the plugin's own, beside the resources that users create.

use std::collections::{BTreeMap, BTreeSet};

use lbctl_api::model::{LbId, MemberId, PoolId};
use lbctl_api::rpc::{AgentSettings, Stage};
use lbctl_api::value::{HostName, RequestId, Timestamp, Weight};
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
}

/// Where a load balancer runs, and which revision it should be at.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub revision: u64,
    pub changed_at: Timestamp,
    pub agents: Vec<HostName>,
    pub reloads: u64,
    /// The record stays until the agent confirms: it is the word that allows the removal.
    pub deleting: bool,
    /// Those begun and not ended.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rollouts: BTreeMap<PoolId, Rollout>,
}

/// All that is needed to finish a rollout or to undo it, whoever began it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub id: Uuid,
    pub stage: Stage,
    pub percent: u8,
    pub before: BTreeMap<MemberId, Setting>,
    /// The members that it ends with, and their weights then.
    pub target: BTreeMap<MemberId, Weight>,
}

/// The fields of a member that a rollout changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub weight: Weight,
    pub draining: bool,
    pub admin_state_up: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentRecord {
    pub host: HostName,
    pub settings: AgentSettings,
    pub created_at: Timestamp,
    pub started_at: Timestamp,
    /// Whether its silence has been logged.
    #[serde(default)]
    pub lost: bool,
}

/// What a change did: enough to wait for it, and to answer a retry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub value: Value,
    pub changed: bool,
    /// The load balancers concerned, at the revisions that hold the change.
    pub revisions: Vec<(LbId, u64)>,
    /// The resources that must run as desired for the change to count as live.
    pub subjects: BTreeSet<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestRecord {
    pub id: RequestId,
    pub serial: u64,
    /// A hash of the method and its parameters.
    pub fingerprint: u64,
    pub receipt: Receipt,
}
