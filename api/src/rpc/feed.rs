//! Subscriptions: what a client asks for, and the updates that the daemon then pushes.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::*;
use crate::value::*;

/// The method of each pushed notification.
pub const UPDATE_METHOD: &str = "update";
/// How far back rates are kept.
pub const RATE_HISTORY: Span = Span::from_millis(300_000);

words!(Topic, "a topic" {
    Status = "status",
    Stats = "stats",
    Events = "events",
});

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Subscribe {
    /// The topics to receive. Empty means all topics.
    pub topics: Vec<Topic>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EventFilter {
    /// Only events of this load balancer. For a deleted one, give its last name.
    pub loadbalancer_id: Option<Ref>,
    /// Only events this recent.
    pub since: Option<Span>,
    /// Only events after the one with this id.
    pub after: Option<u64>,
    /// At most this many stored events, keeping the newest.
    pub limit: Option<usize>,
    /// Include the kinds `problem_found` and `problem_solved`, which the first release cannot read.
    pub with_problems: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RatesOf {
    pub loadbalancer_id: Ref,
    /// The id of a listener, pool or member. If omitted, the whole load balancer.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub resource_id: Option<Uuid>,
}

/// Average rates per second over the `seconds` that end at `time`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    pub time: Timestamp,
    pub seconds: f32,
    #[serde(flatten)]
    pub rate: Rate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    pub traffic: Traffic,
    pub rate: Point,
}

/// The first update holds everything. Later ones hold what has changed since the one before, and
/// come at least once a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Update {
    pub time: Timestamp,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub loadbalancers: Vec<View<LoadBalancer>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<View<Listener>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<View<Pool>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<View<Member>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub monitors: Vec<View<Monitor>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub l7policies: Vec<View<Policy>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<View<Certificate>>,
    /// The ids of resources that are gone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub removed: Vec<Uuid>,
    /// Every agent, when present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agents: Option<Vec<AgentView>>,
    /// Every problem of the store and the plugins, when present.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problems: Option<Vec<Problem>>,
    /// Traffic by resource id. Resources that have had no traffic are omitted.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Reading>")]
    pub stats: IndexMap<Uuid, Reading>,
    /// Each load balancer's recent rates. Only the first update has them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Vec<Point>>")]
    pub history: BTreeMap<Uuid, Vec<Point>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    /// The newest event's id, to pass as `after` when reconnecting. Only the first update has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_event: Option<u64>,
}
