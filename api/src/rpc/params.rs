//! Named parameters, beside the fields of the resources themselves.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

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
    /// Like `request_id`, but only replicated plugins remember it. Clients generate one per change.
    pub retry_id: Option<RequestId>,
    /// Fail with a conflict unless the load balancer is at this revision. 0 means it must not
    /// exist.
    pub if_revision: Option<u64>,
    /// Why the change is made, such as a commit id. Events and history show it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Text>,
    /// Count the change as live once it is so on the hosts whose agents are alive.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_dead_agents: bool,
}

/// The reply to a change.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Changed{T}")]
pub struct Changed<T> {
    #[serde(flatten)]
    pub resource: T,
    /// False when everything was already as asked.
    pub changed: bool,
    /// What was needed to make the change live. Null without `wait`.
    pub effect: Option<Effect>,
    /// What the change does that its caller may not have meant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

impl<T> Changed<T> {
    pub fn map<U>(self, map: impl FnOnce(T) -> U) -> Changed<U> {
        let Self { resource, changed, effect, warnings } = self;
        Changed { resource: map(resource), changed, effect, warnings }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub message: String,
    pub hint: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    pub id: Ref,
}

/// Look for the member only in this pool.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct InPool {
    pub pool_id: Option<Ref>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OptionalTarget {
    /// The load balancer. If omitted, the reply is an array that covers every load balancer.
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
    /// Only resources that have all of these tags.
    pub tags: Vec<Tag>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeleteOptions {
    /// For a load balancer, also delete everything in it. For a pool, also delete the listeners
    /// that use it, and the load balancer if it is then empty.
    pub cascade: bool,
    /// Succeed, with `changed` false and no other field, if there is nothing to delete.
    pub if_exists: bool,
    /// When a load balancer is deleted, do not wait for its dead agents. Their proxies may serve
    /// until those agents return.
    pub force: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CreateOptions {
    /// If a resource with this name, or a member with this address, exists, reply with that one.
    pub if_not_exists: bool,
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
    /// How long to wait. The default is 30 seconds.
    #[serde(default)]
    pub timeout: Option<Span>,
    /// Go by the hosts whose agents are alive.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_dead_agents: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentTarget {
    pub host: HostName,
}

/// The fields of an agent that users set. The agent reports the other fields.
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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WithKeys {
    /// Include the files of certificates, with their private keys. Only administrators may.
    pub with_keys: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HaproxyExport {
    pub config: String,
    /// The text of each file that must lie beside the config, by name.
    pub files: BTreeMap<String, String>,
    /// The names of the files that only `with_keys` includes.
    pub withheld: Vec<String>,
    /// The UDP listeners, which HAProxy cannot run.
    pub left_out: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pruned {
    /// The orphans that were stopped.
    pub removed: Vec<LbId>,
}

/// The reply to an [`OptionalTarget`].
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "OneOrAll{T}")]
pub enum OneOrAll<T> {
    One(T),
    All(Vec<T>),
}

impl<T> OneOrAll<T> {
    pub fn new(target: &OptionalTarget, mut items: Vec<T>) -> Self {
        match target.id.as_ref().and_then(|_| items.pop()) {
            Some(one) => Self::One(one),
            None => Self::All(items),
        }
    }

    pub fn into_vec(self) -> Vec<T> {
        match self {
            Self::One(one) => vec![one],
            Self::All(all) => all,
        }
    }
}

/// Not derived: an untagged enum would copy the whole reply first, and lose the cause of an error.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrAll<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = OneOrAll<T>;

            fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str("an object or an array of them")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(OneOrAll::One)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(OneOrAll::All)
            }
        }
        from.deserialize_any(Either(PhantomData))
    }
}
