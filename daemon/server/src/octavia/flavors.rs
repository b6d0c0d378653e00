//! Flavors, each of which stands for a topology, and availability zones. Both can only be read.

use std::collections::BTreeSet;

use lbctl_api::rpc::methods;
use lbctl_api::{Error, Result};
use serde_json::{Value, json};

use super::fault::Fault;
use super::json::{derived_id, text};
use super::request::{Answer, ApiRequest, found};

struct Flavor {
    name: &'static str,
    description: &'static str,
    topology: &'static str,
    replicas: Option<u8>,
}

const fn flavor(
    name: &'static str,
    topology: &'static str,
    replicas: Option<u8>,
    description: &'static str,
) -> Flavor {
    Flavor { name, description, topology, replicas }
}

const FLAVORS: [Flavor; 4] = [
    flavor("single", "SINGLE", None, "One host"),
    flavor("active-standby", "ACTIVE_STANDBY", None, "A pair of hosts, on a layer-2 network"),
    flavor("active-active-2", "SINGLE", Some(2), "Two hosts side by side, on a BGP network"),
    flavor("active-active-3", "SINGLE", Some(3), "Three hosts side by side, on a BGP network"),
];

impl Flavor {
    fn id(&self) -> Value {
        json!(derived_id(&format!("flavor {}", self.name)))
    }
}

/// Turns a new load balancer's `flavor_id` into our fields.
pub fn apply(params: &mut serde_json::Map<String, Value>) -> Result<()> {
    let Some(id) = params.shift_remove("flavor_id").filter(|id| !id.is_null()) else {
        return Ok(());
    };
    let flavor =
        FLAVORS.iter().find(|it| it.id() == text(&id).to_lowercase()).ok_or_else(|| {
            Error::invalid("flavor_id", format!("{id} is no flavor"))
                .hint("see `openstack loadbalancer flavor list`")
        })?;
    params.insert("topology".into(), flavor.topology.into());
    params.insert("replicas".into(), flavor.replicas.into());
    Ok(())
}

/// `key` is the field that picks one row.
fn list(
    request: &ApiRequest,
    [plural, singular, key]: [&str; 3],
    rows: Vec<Value>,
    id: Option<&str>,
) -> Answer {
    found(match id {
        Some(id) => {
            let row = rows.into_iter().find(|it| it[key] == id);
            json!({singular: request.query.select(row.ok_or_else(|| Fault::missing(singular, id))?)})
        }
        None => {
            let columns =
                [key, "name", "description", "enabled", &format!("{singular}_profile_id")];
            request.query.page(plural, rows, &columns)?
        }
    })
}

pub fn flavors(request: &ApiRequest, id: Option<&str>) -> Answer {
    let row = |it: &Flavor| {
        json!({
            "id": it.id(),
            "name": it.name,
            "description": it.description,
            "enabled": true,
            "flavor_profile_id": it.id(),
        })
    };
    list(request, ["flavors", "flavor", "id"], FLAVORS.iter().map(row).collect(), id)
}

pub async fn zones(request: &ApiRequest, name: Option<&str>) -> Answer {
    let agents = request.list::<methods::AgentList>().await?;
    let names =
        BTreeSet::from_iter(agents.iter().filter_map(|it| it["availability_zone"].as_str()));
    let row = |name: &str| {
        let is_open = |it: &Value| it["availability_zone"] == name && it["admin_state_up"] == true;
        json!({
            "name": name,
            "description": "",
            "enabled": agents.iter().any(is_open),
            "availability_zone_profile_id": derived_id(&format!("zone {name}")),
        })
    };
    let words = ["availability_zones", "availability_zone", "name"];
    list(request, words, names.into_iter().map(row).collect(), name)
}
