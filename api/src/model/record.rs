//! What every resource has in common.

use std::fmt;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Id;
use crate::value::{Project, Tag, Text, Timestamp};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    LoadBalancer,
    Listener,
    Pool,
    Member,
    Monitor,
    #[serde(rename = "l7policy")]
    Policy,
    #[serde(rename = "l7rule")]
    Rule,
    Certificate,
}

impl Kind {
    /// The noun in RPC methods and store keys.
    pub fn noun(self) -> &'static str {
        match self {
            Self::LoadBalancer => "loadbalancer",
            Self::Listener => "listener",
            Self::Pool => "pool",
            Self::Member => "member",
            Self::Monitor => "monitor",
            Self::Policy => "l7policy",
            Self::Rule => "l7rule",
            Self::Certificate => "certificate",
        }
    }

    /// The noun on the command line.
    pub fn command(self) -> &'static str {
        match self {
            Self::LoadBalancer => "lb",
            Self::Policy => "route",
            Self::Rule => "rule",
            Self::Certificate => "cert",
            other => other.noun(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::LoadBalancer => "load balancer",
            Self::Certificate => self.noun(),
            other => other.command(),
        })
    }
}

/// A value that can be stored, sent and described.
pub trait Data:
    Clone + fmt::Debug + PartialEq + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
}

impl<T> Data for T where
    T: Clone
        + fmt::Debug
        + PartialEq
        + Serialize
        + DeserializeOwned
        + JsonSchema
        + Send
        + Sync
        + 'static
{
}

/// The fields that every resource has.
pub trait Common {
    fn name(&self) -> &Text;
    fn tags(&self) -> &[Tag];
    fn admin_state_up(&self) -> bool;
}

/// The fields of a resource that users set.
pub trait Spec: Common + Data {
    const KIND: Kind;
    /// The fields that cannot change after creation.
    const FIXED: &[&str];
    /// The read-only fields shown beside these.
    type Detail: Data;

    /// The resource that owns this one; none where the project does.
    fn parent(&self) -> Option<Uuid>;

    /// Another way to refer to the resource, for one that has no name.
    fn alias(&self) -> Option<String> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record<S> {
    pub id: Id<S>,
    pub project_id: Project,
    /// Rises with each record in a store. It orders lists and keeps hashing stable.
    pub serial: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// The revisions of its load balancer that created and last changed this record.
    pub created_revision: u64,
    pub revision: u64,
    pub spec: S,
}

/// What to call a resource in front of people. The result also works as a reference.
pub fn label<S: Spec>(id: Id<S>, spec: &S) -> String {
    match spec.name().as_str() {
        "" => spec.alias().unwrap_or_else(|| id.short()),
        name => name.to_owned(),
    }
}

impl<S: Spec> Record<S> {
    /// A record that is not stored yet.
    pub fn draft(project_id: Project, spec: S) -> Self {
        let never = Timestamp::default();
        Self {
            id: Id::random(),
            project_id,
            serial: 0,
            created_at: never,
            updated_at: never,
            created_revision: 0,
            revision: 0,
            spec,
        }
    }

    pub fn label(&self) -> String {
        label(self.id, &self.spec)
    }

    /// `pool web`
    pub fn title(&self) -> String {
        format!("{} {}", S::KIND, self.label())
    }
}
