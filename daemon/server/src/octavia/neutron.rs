//! The read-only subset of Neutron that clients need. Each of our networks has one subnet. The
//! network `host` has one subnet per agent address, plus `loopback`.

use std::net::IpAddr;

use lbctl_api::Error;
use lbctl_api::model::{HOST_NETWORK as HOST, Kind};
use lbctl_api::rpc::methods;
use lbctl_api::value::{Cidr, Ip};
use serde_json::{Value, json};
use uuid::Uuid;

use super::fault::Fault;
use super::json::{derived_id, text};
use super::request::{Answer, ApiRequest, Result, found};

const LOOPBACK: &str = "loopback";

pub struct Subnet {
    pub id: Uuid,
    pub network_id: Uuid,
    name: String,
    cidr: String,
    /// Our name for the subnet's network. Null for the `host` network.
    network: Value,
}

/// The subnet that has `ip`, on the network of that name or else on the host.
pub fn subnet_of(networks: &[Value], network: &Value, ip: &str) -> Subnet {
    if let Some(ours) = networks.iter().find(|ours| ours["name"] == *network) {
        let id = text(&ours["id"]);
        return Subnet {
            id: derived_id(id),
            network_id: id.parse().unwrap_or_default(),
            name: text(network).into(),
            cidr: text(&ours["cidr"]).into(),
            network: network.clone(),
        };
    }
    let (name, cidr) = match ip.parse() {
        Ok(IpAddr::V6(_)) => (ip, format!("{ip}/128")),
        Ok(IpAddr::V4(v4)) if v4.is_loopback() => (LOOPBACK, "127.0.0.0/8".into()),
        _ => (ip, format!("{ip}/32")),
    };
    Subnet {
        id: derived_id(name),
        network_id: derived_id(HOST),
        name: name.into(),
        cidr,
        network: Value::Null,
    }
}

async fn subnets(request: &ApiRequest) -> Result<Vec<Subnet>> {
    let (networks, agents) = (
        request.list::<methods::NetworkList>().await?,
        request.list::<methods::AgentList>().await?,
    );
    let addresses =
        agents.iter().filter_map(|agent| agent["addresses"].as_array()).flatten().map(text);
    let on_hosts = ["127.0.0.1", "0.0.0.0"]
        .into_iter()
        .chain(addresses)
        .map(|ip| subnet_of(&[], &Value::Null, ip));
    let mut all: Vec<_> = on_hosts
        .chain(networks.iter().map(|network| subnet_of(&networks, &network["name"], "")))
        .collect();
    let mut seen = std::collections::HashSet::new();
    all.retain(|subnet| seen.insert(subnet.id));
    Ok(all)
}

/// Turns a new load balancer's subnet or network into our `network` and `vip_address`.
pub async fn place(request: &ApiRequest, params: &mut Value) -> Result<()> {
    let mut take =
        |field| params.as_object_mut()?.shift_remove(field)?.as_str()?.parse::<Uuid>().ok();
    let (subnet_id, network_id) = (take("vip_subnet_id"), take("vip_network_id"));
    if subnet_id.or(network_id).is_none() {
        return Ok(());
    }
    let vip = params["vip_address"].as_str().and_then(|ip| ip.parse::<Ip>().ok());
    let fits = |subnet: &Subnet| {
        subnet_id.is_none_or(|id| id == subnet.id)
            && network_id.is_none_or(|id| id == subnet.network_id)
            && vip
                .is_none_or(|vip| subnet.cidr.parse::<Cidr>().is_ok_and(|cidr| cidr.contains(vip)))
    };
    let subnet = subnets(request).await?.into_iter().find(fits).ok_or_else(|| {
        Error::invalid("vip_subnet_id", "no subnet fits the given subnet, network and address")
            .hint("see `openstack subnet list`")
    })?;
    match (subnet.network, vip) {
        (Value::Null, Some(_)) => {}
        (Value::Null, None) if subnet.name == LOOPBACK => {
            // Pick a random loopback address, so that many load balancers can use the same port.
            let [a, b, c, ..] = *Uuid::new_v4().as_bytes();
            params["vip_address"] =
                format!("127.{}.{b}.{}", a.clamp(1, 254), c.clamp(1, 254)).into();
        }
        (Value::Null, None) => params["vip_address"] = subnet.name.into(),
        (network, _) => params["network"] = network,
    }
    Ok(())
}

pub async fn route(request: &ApiRequest, plural: &str, id: Option<&str>) -> Answer {
    let (subnets, mut rows) = (subnets(request).await?, Vec::new());
    match plural {
        "subnets" => rows.extend(subnets.iter().map(|it| {
            json!({
                "id": it.id,
                "name": it.name,
                "network_id": it.network_id,
                "cidr": it.cidr,
                "ip_version": if it.cidr.contains(':') { 6 } else { 4 },
                "enable_dhcp": false,
            })
        })),
        "networks" => {
            rows.extend(subnets.chunk_by(|a, b| a.network_id == b.network_id).filter_map(|own| {
                let (first, ids) =
                    (own.first()?, own.iter().map(|subnet| subnet.id).collect::<Vec<_>>());
                Some(json!({
                    "id": first.network_id,
                    "name": first.network.as_str().unwrap_or(HOST),
                    "subnets": ids,
                    "status": "ACTIVE",
                    "admin_state_up": true,
                    "shared": true,
                    "router:external": false,
                }))
            }))
        }
        "ports" => {
            let networks = request.list::<methods::NetworkList>().await?;
            rows.extend(request.list_of(Kind::LoadBalancer, json!({})).await?.iter().map(|lb| {
                let subnet = subnet_of(&networks, &lb["network"], text(&lb["vip_address"]));
                json!({
                    "id": lb["id"],
                    "name": lb["name"],
                    "project_id": lb["project_id"],
                    "tenant_id": lb["project_id"],
                    "network_id": subnet.network_id,
                    "status": "ACTIVE",
                    "security_groups": [],
                    "fixed_ips": [{"subnet_id": subnet.id, "ip_address": lb["vip_address"]}],
                })
            }));
        }
        "floatingips" | "security-groups" | "extensions" if id.is_none() => {
            return found(json!({plural.replace('-', "_"): []}));
        }
        _ => return Err(Fault::missing("collection", plural)),
    }
    // Networks are shared, so each counts as being in whichever project is asked for.
    let asked =
        ["project_id", "tenant_id"].into_iter().find_map(|it| request.query.values(it).next());
    for row in rows.iter_mut().filter(|_| plural != "ports") {
        (row["project_id"], row["tenant_id"]) =
            (json!(asked.unwrap_or("default")), json!(asked.unwrap_or("default")));
    }
    let singular = plural.trim_end_matches('s');
    found(match id {
        Some(id) => {
            json!({singular: rows.into_iter().find(|row| row["id"] == id).ok_or_else(|| Fault::missing(singular, id))?})
        }
        None => request.query.page(
            plural,
            rows,
            &[
                "id",
                "name",
                "network_id",
                "cidr",
                "ip_version",
                "status",
                "admin_state_up",
                "shared",
                "router:external",
                "enable_dhcp",
                "project_id",
                "tenant_id",
            ],
        )?,
    })
}
