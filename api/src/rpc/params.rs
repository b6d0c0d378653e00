//! Named parameters, beside the fields of the resources themselves.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fields::Fields;
use crate::link::Effect;
use crate::model::*;
use crate::value::*;

/// Accepted by every method that changes something.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ChangeOptions {
    /// Reply only once the change is live, waiting at most this long.
    pub wait: Option<Span>,
    /// A retry that repeats this id is applied once.
    pub request_id: Option<RequestId>,
    /// As `request_id`, but only replicated plugins remember it. Clients make one up for each change.
    pub retry_id: Option<RequestId>,
    /// Fail with a conflict unless the load balancer is at this revision; 0 if it must not exist.
    pub if_revision: Option<u64>,
}

/// The reply to a change.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Changed{T}")]
pub struct Changed<T> {
    #[serde(flatten)]
    pub resource: T,
    /// False when everything was already as asked.
    pub changed: bool,
    /// What it took to go live; null without `wait`.
    pub effect: Option<Effect>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct NoParams {}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    pub id: Ref,
}

/// Narrows where a member is looked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct InPool {
    pub pool_id: Option<Ref>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OptionalTarget {
    /// Left out, the reply is an array that covers every load balancer.
    pub id: Option<Ref>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ListFilter {
    pub loadbalancer_id: Option<Ref>,
    /// For policies, and for rules.
    pub listener_id: Option<Ref>,
    pub l7policy_id: Option<Ref>,
    pub pool_id: Option<Ref>,
    pub project_id: Option<Project>,
    /// Only resources that have every one of these.
    pub tags: Vec<Tag>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeleteOptions {
    /// For a load balancer: also delete all that it has. For a pool: also delete the listeners
    /// that feed it, and the load balancer if that leaves it empty.
    pub cascade: bool,
    /// Succeed, with `changed` false and no other field, if there is nothing to delete.
    pub if_exists: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CreateOptions {
    /// Reply with the one of this name, or the member at this address, if it exists already.
    pub if_not_exists: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NewLoadBalancer {
    pub project_id: Option<Project>,
    /// Run it on each of these, instead of leaving the choice to the scheduler.
    pub agents: Vec<HostName>,
    /// Run it on every agent that is able, those that join later too.
    pub all_agents: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NewPool {
    /// Become this listener's default pool, in its load balancer.
    pub listener_id: Option<Ref>,
    /// Also create a load balancer and a listener here, named like the pool.
    pub listen: Option<Listen>,
    /// The project of the load balancer that `listen` creates.
    pub project_id: Option<Project>,
    /// More parameters of `loadbalancer.create` for it, such as `network` or `agents`.
    pub loadbalancer: Fields,
    /// More fields for its listener. With a certificate among them, that terminates TLS.
    pub listener: Fields,
    /// Also create a listener here that redirects HTTP to that one.
    pub redirect_http: Option<Listen>,
    /// Members to create, each with the fields of `member.create`.
    pub members: Vec<Fields>,
    /// A monitor that the pool will own, with the fields of `monitor.create`.
    pub monitor: Option<Fields>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NewMonitor {
    /// It belongs to its one pool, and is deleted with it.
    pub owned: bool,
    pub project_id: Option<Project>,
    /// Pools to attach it to.
    pub pools: Vec<Ref>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attachment {
    /// The monitor.
    pub id: Ref,
    pub pool_id: Ref,
}

words!(Condition, "a condition" {
    Online = "online",
    Drained = "drained",
});

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WaitFor {
    #[serde(rename = "for")]
    pub condition: Condition,
    /// How many members of a pool must be online.
    #[serde(default)]
    pub min: Option<usize>,
    /// 30 seconds unless given.
    #[serde(default)]
    pub timeout: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentTarget {
    pub host: HostName,
}

/// The fields of an agent that users set; it reports the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AgentSettings {
    pub admin_state_up: bool,
    pub description: Text,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self { admin_state_up: true, description: Text::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RenderedConfig {
    pub id: LbId,
    pub config: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pruned {
    /// The orphans that were stopped.
    pub removed: Vec<LbId>,
}
