//! Networks, and the addresses that they hand out.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::value::{Cidr, HostName, Ip, IpRange, Name, Text, Timestamp};
use crate::{Error, ErrorKind, Result};

/// The UDP port on which the hosts of a BGP load balancer pass each other packets.
pub const TUNNEL_PORT: u16 = 4789;

/// Addresses that can follow a load balancer: on one layer-2 segment, or announced over BGP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    pub name: Name,
    pub cidr: Cidr,
    /// The addresses to assign to load balancers. If unset, all addresses of the network.
    #[serde(default)]
    pub range: Option<IpRange>,
    /// The default gateway of the load balancers on this network.
    #[serde(default)]
    pub gateway: Option<Ip>,
    /// Whether agents announce the addresses to their routers, and need no bridge.
    #[serde(default)]
    pub bgp: bool,
    #[serde(default)]
    pub description: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NetworkView {
    #[schemars(with = "String")]
    pub id: Uuid,
    #[serde(flatten)]
    pub spec: Network,
    /// The live agents that are connected to this network.
    pub agents: Vec<HostName>,
    pub addresses_used: usize,
    pub created_at: Timestamp,
}

impl Network {
    pub fn check(&self) -> Result<()> {
        let is_usable = |ip: Ip| !ip.is_on_every_host() && !ip.get().is_multicast();
        if !self.cidr.hosts().is_some_and(|hosts| self.cidr.prefix() >= 8 && is_usable(hosts.first))
        {
            return Err(Error::invalid(
                "cidr",
                format!("{} is not a network that hosts can share", self.cidr),
            )
            .hint("give the network's CIDR, such as 192.0.2.0/24"));
        }
        if let Some(gateway) = self.gateway.filter(|_| self.bgp) {
            return Err(Error::invalid("gateway", format!("{gateway} has no use with BGP"))
                .hint("leave it out; each load balancer goes by its host's routes"));
        }
        self.gateway.map_or(Ok(()), |ip| self.check_inside("gateway", ip))?;
        self.range
            .iter()
            .flat_map(|range| [range.first, range.last])
            .try_for_each(|ip| self.check_inside("range", ip))
    }

    fn check_inside(&self, field: &str, ip: Ip) -> Result<()> {
        if self.cidr.hosts().is_some_and(|hosts| hosts.contains(ip)) {
            return Ok(());
        }
        Err(Error::invalid(field, format!("{ip} is not a host's address in {}", self.cidr))
            .hint(format!("use one that belongs to network {}", self.name)))
    }

    /// Checks a VIP that the user chose. Such a VIP may be outside `range`.
    pub fn check_vip(&self, ip: Ip) -> Result<()> {
        if self.gateway == Some(ip) {
            return Err(Error::invalid("vip_address", format!("{ip} is the gateway"))
                .hint("use another address"));
        }
        self.check_inside("vip_address", ip)
    }

    /// Checks a VIP that a project chose. What is outside `range` may be another machine's.
    pub fn check_in_range(&self, ip: Ip) -> Result<()> {
        let Some(range) = self.range.filter(|it| !it.contains(ip)) else { return Ok(()) };
        let problem = format!("{ip} is outside the range of network {}", self.name);
        Err(Error::new(ErrorKind::Forbidden, problem)
            .within("vip_address")
            .hint(format!("use one in {range}, or leave it out to be given one")))
    }

    /// The addresses that are not `taken`, lowest first.
    pub fn free(&self, taken: &BTreeSet<Ip>) -> impl DoubleEndedIterator<Item = Ip> {
        let all = self.range.or(self.cidr.hosts()).into_iter().flat_map(IpRange::iter);
        all.filter(|ip| !taken.contains(ip) && self.gateway != Some(*ip))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn network(mut fields: Value) -> Result<Network> {
        fields["name"] = "lan".into();
        crate::fields::read::<Network>(fields).and_then(|network| network.check().map(|()| network))
    }

    #[test]
    fn allocation_skips_the_edges_the_gateway_and_what_is_taken() {
        let taken = BTreeSet::from(["10.0.0.3".parse().unwrap()]);
        let lan = network(json!({"cidr": "10.0.0.0/29", "gateway": "10.0.0.1"})).unwrap();
        assert_eq!(
            json!(Vec::from_iter(lan.free(&taken))),
            json!(["10.0.0.2", "10.0.0.4", "10.0.0.5", "10.0.0.6"])
        );
        let wide = network(json!({"cidr": "fd00::/64"})).unwrap();
        assert_eq!(
            json!([wide.free(&taken).next(), wide.free(&taken).next_back()]),
            json!(["fd00::1", "fd00::ffff:ffff:ffff:ffff"])
        );
    }

    #[test]
    fn what_does_not_fit_the_cidr_is_refused_by_its_field() {
        for (fields, culprit) in [
            (json!({"cidr": "10.0.0.1/32"}), "cidr"),
            (json!({"cidr": "127.0.0.0/8"}), "cidr"),
            (json!({"cidr": "0.0.0.0/0"}), "cidr"),
            (json!({"cidr": "10.0.0.0/24", "gateway": "fd00::1"}), "gateway"),
            (json!({"cidr": "10.0.0.0/24", "gateway": "10.0.0.1", "bgp": true}), "gateway"),
            (json!({"cidr": "10.0.0.0/24", "range": "10.0.0.9-10.0.0.255"}), "range"),
            (json!({"cidr": "10.0.0.0/24", "range": "10.0.0.9-10.0.0.8"}), "range"),
        ] {
            assert_eq!(network(fields).unwrap_err().field.unwrap(), culprit);
        }
    }
}
