//! Resources as replies show them: one flat object of settings and status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;
use crate::value::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(rename = "{S}View", bound = "S: Spec")]
pub struct View<S: Spec> {
    pub id: Id<S>,
    #[serde(flatten)]
    pub spec: S,
    pub provisioning_status: ProvisioningStatus,
    pub operating_status: OperatingStatus,
    /// What a pending resource waits for, or why one is not online.
    pub status_reason: Option<String>,
    /// True if no agent of the load balancer is reporting. The status is then the last known one.
    #[serde(default)]
    pub stale: bool,
    /// What is wrong with the resource or with anything in it, worst first.
    #[serde(default)]
    pub problems: Vec<Problem>,
    #[serde(flatten)]
    pub detail: S::Detail,
    pub project_id: Project,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// How an OpenStack client wrote the fields that are stored in another form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_given: Option<Box<crate::fields::Fields>>,
}

impl<S: Spec> View<S> {
    pub fn label(&self) -> String {
        label(self.id, &self.spec)
    }

    /// Leaves out the problems of the store, which touch no traffic.
    pub fn worst_problem(&self) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.resource_id.is_some())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatusTree {
    #[serde(flatten)]
    pub loadbalancer: View<LoadBalancer>,
    pub listeners: Vec<View<Listener>>,
    #[serde(default)]
    pub l7policies: Vec<View<super::Policy>>,
    pub pools: Vec<PoolStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    #[serde(flatten)]
    pub pool: View<Pool>,
    pub healthmonitor: Option<View<Monitor>>,
    pub members: Vec<View<Member>>,
}

impl View<Member> {
    /// The member's state in the word that an operator would use.
    pub fn state(&self) -> &'static str {
        match self.operating_status {
            OperatingStatus::Online => "up",
            OperatingStatus::NoMonitor => "unmonitored",
            OperatingStatus::Draining => "draining",
            OperatingStatus::Error | OperatingStatus::Degraded => "down",
            OperatingStatus::Offline if !self.spec.admin_state_up => "disabled",
            OperatingStatus::Offline => "offline",
        }
    }
}
