//! The apply file: load balancers as nested documents, with names in place of ids.

mod entry;
mod read;
mod routes;
mod schema;
#[cfg(test)]
mod tests;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use read::{read, read_in};
pub use schema::schema;
use uuid::Uuid;
pub use write::{stated, write};

use crate::fields::Fields;
use crate::model::{LbId, Network, *};
use crate::rpc::Hosts;
use crate::value::{Project, Tag, Text};

/// The ids in it are made up, and only tie its parts together.
#[derive(Debug, Default)]
pub struct Manifest {
    /// Those named at the top of a document, whose other load balancers may be pruned.
    pub owners: BTreeSet<Tag>,
    pub monitors: Vec<Arc<Record<Monitor>>>,
    pub networks: Vec<Network>,
    /// Each with its path in the file, its project, and the fields of `certificate.create`.
    pub certificates: Vec<(String, Project, Fields)>,
    /// The name that each made-up id of a certificate stands for.
    pub certificate_names: BTreeMap<CertificateId, Text>,
    /// For the load balancers that say where they run.
    pub hosts: BTreeMap<LbId, Hosts>,
    /// Each with its path in the file.
    pub loadbalancers: Vec<(String, Tree)>,
    /// For a pool that names a shared monitor: the path of that key, and the name.
    pub shared_monitors: BTreeMap<PoolId, (String, Text)>,
    pub unstated: Unstated,
}

/// The keys that a file leaves out and that therefore keep their present values.
#[derive(Debug, Default)]
pub struct Unstated(HashMap<Uuid, [bool; KEPT_UNLESS_STATED.len()]>);

impl Unstated {
    pub fn has(&self, id: Uuid, key: &str) -> bool {
        let left_out = self.0.get(&id).into_iter().flatten();
        left_out.zip(KEPT_UNLESS_STATED).any(|(is_left_out, kept)| *is_left_out && kept == key)
    }

    fn note(&mut self, id: Uuid, given: &Fields) {
        self.0.insert(id, KEPT_UNLESS_STATED.map(|key| !given.0.contains_key(key)));
    }
}

const KEPT_UNLESS_STATED: [&str; 4] = ["admin_state_up", "draining", "members", "owner"];

/// Fields that follow from where an entry stands in the file.
const IMPLIED: &[&str] = &[
    "loadbalancer_id",
    "pool_id",
    "default_pool_id",
    "healthmonitor_id",
    "owner_pool_id",
    "listener_id",
    "l7policy_id",
    "redirect_pool_id",
    "position",
];

/// The keys that an entry has beside the fields of its resource.
fn extra_keys(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::LoadBalancer => &["project", "agents", "all_agents", "listeners", "pools"],
        Kind::Listener => &["default_pool", "l7policies"],
        Kind::Policy => &["redirect_pool", "rules"],
        Kind::Pool => &["monitor", "shared_monitor", "members"],
        Kind::Member | Kind::Rule | Kind::Certificate => &[],
        Kind::Monitor => &["project"],
    }
}

/// A valid value for each required field.
fn stand_ins(kind: Kind) -> serde_json::Value {
    use serde_json::json;
    let id = Uuid::nil();
    match kind {
        Kind::LoadBalancer => json!({"vip_address": "192.0.2.1"}),
        Kind::Listener => json!({"loadbalancer_id": id, "protocol": "TCP", "protocol_port": 1}),
        Kind::Pool => json!({"loadbalancer_id": id}),
        Kind::Member => json!({"pool_id": id, "address": "192.0.2.1", "protocol_port": 1}),
        Kind::Monitor => json!({"type": "HTTP"}),
        Kind::Policy => json!({"listener_id": id, "action": "REJECT"}),
        Kind::Rule => json!({"l7policy_id": id, "type": "PATH", "value": "/"}),
        Kind::Certificate => json!({}),
    }
}

/// `parent.key`
pub fn join(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
}
