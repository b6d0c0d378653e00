//! Resources as replies show them: one flat object of settings and status.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;
use crate::value::{Ip, words, *};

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
    /// No agent of its load balancer reports, so its health is the last that was known.
    #[serde(default)]
    pub stale: bool,
    #[serde(flatten)]
    pub detail: S::Detail,
    pub project_id: Project,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl<S: Spec> View<S> {
    pub fn label(&self) -> String {
        label(self.id, &self.spec)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LbDetail {
    pub agents: Vec<HostName>,
    /// Rises with each change to the load balancer or anything in it.
    pub revision: u64,
    /// The last revision that ran whole.
    pub applied_revision: u64,
    /// Processes from before a reload that still hold connections.
    pub old_workers: usize,
    /// Whether it runs on every agent that is able, those that join later too.
    pub all_agents: bool,
    pub hosts: Vec<HostStatus>,
}

words!(HostRole, "a host's part" {
    Active = "active",
    Standby = "standby",
    /// It waits for the address that another host is giving up.
    Arriving = "arriving",
    Leaving = "leaving",
});

/// A load balancer on one of its hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostStatus {
    pub host: HostName,
    pub alive: bool,
    pub role: HostRole,
    pub operating_status: OperatingStatus,
    pub status_reason: Option<String>,
    /// For half of an active-standby pair: its own address, which members see.
    pub address: Option<Ip>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListenerDetail {
    pub loadbalancer_name: String,
    pub default_pool_name: Option<String>,
    pub listen: Vec<SocketAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolDetail {
    pub loadbalancer_name: String,
    pub healthmonitor_name: Option<String>,
    pub listener_ids: Vec<ListenerId>,
    /// The addresses whose traffic reaches this pool.
    pub listen: Vec<SocketAddr>,
    pub member_count: usize,
    /// Members that take traffic: checked and up, or unmonitored.
    pub online_count: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberDetail {
    pub pool_name: String,
    /// The result of the last health check, such as `got 301, expected 200`.
    pub last_check: Option<String>,
    /// Whether it takes traffic: checked and up, or unmonitored.
    pub online: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MonitorDetail {
    pub pools: Vec<PoolId>,
    pub pool_names: Vec<String>,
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
