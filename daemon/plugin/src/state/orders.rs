//! How far a certificate has come with its authority, and the account that asks for it.

use lbctl_api::model::LbId;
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
    pub credentials: Secret,
}
