//! Projects, and the bounds on what they may use.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LoadBalancer, Quota};
use crate::text::some_of;
use crate::value::{Cidr, Ip, Label, Name, Port, PortRange, Project};
use crate::{Error, ErrorKind, Result};

/// Among a project's networks, this stands for the hosts' own addresses.
pub const HOST_NETWORK: &str = "host";

/// What a project may use. An empty list sets no bound.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Bounds {
    /// The networks that its load balancers may be on. `host` allows the hosts' own addresses.
    pub networks: Vec<Name>,
    /// Its load balancers run only on agents that have all of these labels.
    pub agent_labels: Vec<Label>,
    /// The ports that its listeners may have.
    pub ports: Vec<PortRange>,
    /// Where its members, and their checks, may be.
    pub member_cidrs: Vec<Cidr>,
}

fn outside(project: &Project, field: &str, value: String, allowed: String, flag: &str) -> Error {
    Error::new(ErrorKind::Forbidden, format!("{value} is outside the bounds of project {project}"))
        .within(field)
        .hint(format!(
            "keep to {allowed}, or have that widened with `lbctl project set {project} --{flag}`"
        ))
}

/// Whether traffic or checks may go to `ip`, for a project that has these `member_cidrs`.
pub fn check_reach(project: &Project, cidrs: &[Cidr], field: &str, ip: Ip) -> Result<()> {
    if cidrs.is_empty() || cidrs.iter().any(|it| it.contains(ip)) {
        return Ok(());
    }
    let allowed = some_of(cidrs.iter().map(Cidr::to_string));
    Err(outside(project, field, ip.to_string(), allowed, "member-cidr"))
}

impl Bounds {
    pub fn check_network(&self, project: &Project, lb: &LoadBalancer) -> Result<()> {
        let name = lb.network.as_ref().map_or(HOST_NETWORK, Name::as_str);
        if self.networks.is_empty() || self.networks.iter().any(|it| it.as_str() == name) {
            return Ok(());
        }
        let value = match lb.network {
            Some(_) => name.to_owned(),
            None => format!("a host's own address, such as {},", lb.vip_address),
        };
        let allowed = some_of(self.networks.iter().map(|it| format!("--network {it}")));
        Err(outside(project, "network", value, allowed, "network"))
    }

    pub fn check_port(&self, project: &Project, port: Port) -> Result<()> {
        if self.ports.is_empty() || self.ports.iter().any(|it| it.contains(port)) {
            return Ok(());
        }
        let allowed = some_of(self.ports.iter().map(PortRange::to_string));
        Err(outside(project, "protocol_port", port.to_string(), allowed, "ports"))
    }
}

/// What a project is given when it gets its first token, resource or setting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProjectDefaults {
    #[serde(flatten)]
    pub bounds: Bounds,
    pub quota: Quota,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProjectView {
    pub project_id: Project,
    #[serde(flatten)]
    pub bounds: Bounds,
    pub quota: Quota,
    pub loadbalancers: usize,
    pub tokens: usize,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fields::read;

    #[test]
    fn each_bound_includes_its_edges_and_an_empty_one_allows_all() {
        let given = json!({"ports": ["80", "9000-9099"], "member_cidrs": ["10.1.0.0/16"]});
        let (bounds, shop): (Bounds, _) = (read(given).unwrap(), Project::default());
        let port = |it| bounds.check_port(&shop, Port::new(it).unwrap()).is_ok();
        assert_eq!(
            [80, 81, 8999, 9000, 9099, 9100].map(port),
            [true, false, false, true, true, false]
        );
        let reach = |cidrs, ip: &str| check_reach(&shop, cidrs, "a", ip.parse().unwrap()).is_ok();
        let addresses = ["10.1.255.255", "::ffff:10.1.0.1", "10.2.0.0", "::ffff:10.2.0.1", "::1"];
        assert_eq!(
            addresses.map(|it| reach(&bounds.member_cidrs, it)),
            [true, true, false, false, false]
        );
        assert!(reach(&[], "::1"));
        for bad in ["", "0-9", "9-8", "1-65536", "1-2-3", "http"] {
            assert!(bad.parse::<PortRange>().is_err(), "{bad}");
        }
    }
}
