//! How far a certificate has come with its authority, and the account that asks for it.

use lbctl_api::model::{Certificate, LbId, Record};
use lbctl_api::value::{Secret, Timestamp};
use serde::{Deserialize, Serialize};

/// Exists from when a certificate is first asked for, or is due, until it has been issued.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Order {
    /// The authority's URL for the order, and the key that it is for. Another leader goes on with it.
    pub placed: Option<(String, Secret)>,
    /// The answers to its HTTP challenges, and the load balancers that give them.
    pub answers: Vec<String>,
    pub answered_by: Vec<LbId>,
    /// The user has asked for a new certificate, although none is due.
    pub is_forced: bool,
    /// How many attempts have failed in a row.
    pub failures: u32,
    pub failure: Option<Failure>,
    pub next_attempt: Option<Timestamp>,
    /// The authority has asked not to be asked before this time.
    pub held_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    pub hint: String,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AcmeAccount {
    pub directory: String,
    /// See [`account_owner`].
    pub owner: String,
    pub credentials: Secret,
}

/// An authority remembers which names an account has proved, and issues for them again without
/// asking. So each project has an account of its own, and another for what lbd's DNS key proves.
pub fn account_owner(certificate: &Record<Certificate>) -> String {
    let way = if certificate.spec.is_proved_by_dns() { "dns" } else { "http" };
    format!("{way}/{}", certificate.project_id)
}
