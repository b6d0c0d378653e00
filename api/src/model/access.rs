//! Tokens and quotas.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Kind;
use crate::value::{HostName, Limit, Name, Project, Timestamp, words};

words!(TokenRole, "a role" {
    Admin = "admin",
    ReadOnly = "read_only",
    /// Reads and changes one project.
    Project = "project",
    /// Lets an agent join, and nothing else.
    Join = "join",
});

/// A token, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenView {
    #[schemars(with = "String")]
    pub id: Uuid,
    pub name: Name,
    pub role: TokenRole,
    /// The only project that the token can access.
    pub project_id: Option<Project>,
    /// The only agent that a join token admits.
    pub host: Option<HostName>,
    pub uses: Option<u16>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

/// The most of each kind that a project may have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Quota {
    pub loadbalancer: Limit,
    pub listener: Limit,
    pub pool: Limit,
    pub member: Limit,
    pub healthmonitor: Limit,
    pub l7policy: Limit,
    pub l7rule: Limit,
    pub certificate: Limit,
    /// VIPs, and the own address of each host of a pair or of a BGP load balancer.
    pub address: Limit,
}

impl Quota {
    pub fn limits(&self) -> Vec<(Kind, Limit)> {
        vec![
            (Kind::LoadBalancer, self.loadbalancer),
            (Kind::Listener, self.listener),
            (Kind::Pool, self.pool),
            (Kind::Member, self.member),
            (Kind::Monitor, self.healthmonitor),
            (Kind::Policy, self.l7policy),
            (Kind::Rule, self.l7rule),
            (Kind::Certificate, self.certificate),
        ]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QuotaView {
    pub project_id: Project,
    #[serde(flatten)]
    pub quota: Quota,
    pub used: BTreeMap<Kind, usize>,
    #[serde(default)]
    pub addresses_used: usize,
}
