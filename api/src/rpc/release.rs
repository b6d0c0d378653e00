//! Parameters and replies of the methods that scripts deploy with.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fields::Fields;
use crate::link::Effect;
use crate::model::*;
use crate::value::*;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DryRun {
    /// Reply with the plan, and change nothing.
    pub dry_run: bool,
}

#[deprecated(note = "renamed to DryRun")]
pub type Rehearsal = DryRun;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Apply {
    /// An apply file as JSON, or an array of them.
    pub manifest: Value,
    /// Also delete the other load balancers of the manifest's owner, in the manifest's projects.
    #[serde(default)]
    pub prune: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SyncMembers {
    pub pool_id: Ref,
    /// The members, each with the fields of `member.create`. For an existing member, omitted fields
    /// keep their values.
    pub members: Vec<Fields>,
    #[serde(default)]
    pub allow_empty: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    pub parts: Vec<BatchPart>,
}

/// One resource to create or to update.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchPart {
    pub kind: Kind,
    /// The resource to update. Without it, one is created.
    #[serde(default)]
    pub id: Option<Ref>,
    /// The parameters of the kind's `create` or `update` that describe the resource.
    pub fields: Fields,
    /// Fields that take the id of an earlier part, by its index. A list becomes a list of that id.
    #[serde(default)]
    pub links: BTreeMap<String, usize>,
    /// Only for the Octavia API: how its client wrote the values.
    #[serde(default)]
    pub as_given: Fields,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BatchIds {
    /// The id of each part.
    #[schemars(with = "Vec<String>")]
    pub ids: Vec<uuid::Uuid>,
}

/// The members at one address, in every pool.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SwitchAddress {
    pub address: Address,
    #[serde(default)]
    pub protocol_port: Option<Port>,
    #[serde(default)]
    pub draining: Option<bool>,
    #[serde(default)]
    pub admin_state_up: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Members {
    pub members: Vec<View<Member>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RollbackTo {
    /// The revision to restore. If omitted, the last good revision that differs from the current
    /// one, and that no earlier rollback has left.
    pub to: Option<u64>,
}

/// What a change does, or would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Every load balancer concerned, changed or not.
    pub loadbalancers: Vec<Prospect>,
    /// The networks that the change creates or updates.
    pub networks: Vec<Name>,
}

words!(Action, "an action" {
    Create = "create",
    Update = "update",
    Delete = "delete",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub action: Action,
    pub resource_type: Kind,
    /// The resource's full name, such as `shop/web/10.0.0.1:80`.
    pub name: String,
    #[serde(default)]
    pub project_id: Project,
    pub fields: Vec<FieldChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    pub field: String,
    /// The old value. Null for a new resource.
    pub from: Option<String>,
    pub to: String,
}

impl std::fmt::Display for FieldChange {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let from = self.from.as_ref().map(|from| format!("{from} → ")).unwrap_or_default();
        write!(out, "{} {from}{}", self.field, self.to)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prospect {
    pub id: LbId,
    pub name: String,
    #[serde(default)]
    pub project_id: Project,
    /// The revision that the plan starts from, as `if_revision` takes it.
    pub from_revision: u64,
    pub effect: Effect,
    /// In a dry run: why what is already stored is not live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_live: Option<String>,
}

words!(RevisionStatus, "a revision's status" {
    Live = "live",
    Pending = "pending",
    Failed = "failed",
    /// The revision went live, and was later replaced.
    Good = "good",
    /// The revision was replaced before it went live.
    Skipped = "skipped",
    /// The revision was a step of a rollout.
    Rollout = "rollout",
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    pub revision: u64,
    pub time: Timestamp,
    pub user: Option<String>,
    /// The RPC method that made the revision.
    pub method: String,
    pub summary: String,
    pub status: RevisionStatus,
    /// What the user gave as the change's `--message`.
    #[serde(default)]
    pub change_message: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OfRevision {
    pub revision: u64,
}

/// A revision, and all that it changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionDiff {
    #[serde(flatten)]
    pub revision: Revision,
    pub steps: Vec<Step>,
}
