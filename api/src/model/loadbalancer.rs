//! Load balancers.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::field::{self, long, resource};
use super::*;
use crate::value::*;

pub type LbId = Id<LoadBalancer>;

resource! {
    /// One or more IP addresses, with their listeners and pools. Each has its own proxy.
    LoadBalancer {
        /// The IP address to listen on. 0.0.0.0 or :: means all of the host's addresses.
        pub vip_address: Ip => fixed().required("192.0.2.1").flag(long("vip", "IP").rest_in("additional_vips")),
        /// Additional IP addresses to listen on.
        #[serde(default)]
        pub additional_vips: Vec<Ip> => fixed(),
        /// The kind of proxy to run; see `lbctl provider list`.
        #[serde(default)]
        pub provider: Text => fixed().default_is("haproxy").flag(long("provider", "PROVIDER").in_pool_create()),
        /// Put the VIP on this network, so that it can move between hosts. If the VIP is omitted or
        /// is a wildcard, the network assigns one.
        #[serde(default)]
        pub network: Option<Name> => fixed().flag(long("network", "NETWORK").in_pool_create()),
        /// Whether to run on one host, or on a pair of hosts with automatic failover.
        #[serde(default)]
        pub topology: Topology => fixed().flag(long("topology", "TOPOLOGY").in_pool_create()),
        /// On a BGP network, how many hosts serve it side by side.
        #[serde(default)]
        pub replicas: Option<ReplicaCount> =>
            default_is("1").plugin_only().flag(long("replicas", "N").in_pool_create()),
        /// Run only on agents in this availability zone.
        #[serde(default)]
        pub availability_zone: Option<Name> => fixed().plugin_only()
            .flag(long("zone", "ZONE").aliases(&["availability-zone"]).in_pool_create()),
        /// Run only on agents with this label.
        #[serde(default)]
        pub agent_labels: Vec<Label> => fixed().plugin_only().flag(long("label", "KEY=VALUE").in_pool_create()),
        /// The room for the headers of one request or response, and for one page.
        #[serde(default)]
        pub buffer_size: Option<BufferSize> =>
            default_is("16k").flag(long("buffer-size", "SIZE").in_pool_create()),
        /// Add this line to the global section of haproxy.cfg. Only administrators may.
        #[serde(default)]
        pub extra: Vec<ExtraLine> => ordered().flag(long("extra", "LINE").syntax(FlagSyntax::AnyText)),
        /// Add this whole section to haproxy.cfg. Only administrators may.
        #[serde(default)]
        pub extra_sections: Vec<ExtraSection> =>
            ordered().flag(long("extra-section", "TEXT").syntax(FlagSyntax::AnyText)),
        /// Which apply files manage the load balancer. `apply --prune` only affects one owner.
        #[serde(default)]
        pub owner: Option<Tag> => kept_unless_stated().plugin_only().flag(long("owner", "NAME")),
    }
}

impl LoadBalancer {
    pub fn vips(&self) -> impl Iterator<Item = Ip> {
        std::iter::once(self.vip_address).chain(self.additional_vips.iter().copied())
    }

    /// Whether the network has yet to assign the load balancer an address.
    pub fn awaits_vip(&self) -> bool {
        self.network.is_some() && self.vip_address.get().is_unspecified()
    }

    /// The minimum number of agents that the load balancer runs on.
    pub fn seats(&self) -> usize {
        if self.is_pair() { 2 } else { self.replicas.map_or(1, |it| it.get().into()) }
    }

    pub fn is_pair(&self) -> bool {
        self.topology == Topology::ActiveStandby
    }

    /// The addresses that the proxy binds. On a network, the proxy has its own namespace and binds
    /// the wildcard, because the VIP may be added and removed.
    pub fn sockets(&self, port: Port) -> Vec<SocketAddr> {
        if self.network.is_some() {
            vec![self.vip_address.any().with_port(port)]
        } else {
            self.binds(port)
        }
    }

    pub fn binds(&self, port: Port) -> Vec<SocketAddr> {
        self.vips().map(|vip| vip.with_port(port)).collect()
    }

    /// Where one of its listeners is to take TCP connections now.
    pub fn tcp_ports(&self, listener: &super::Listener) -> Vec<SocketAddr> {
        let (port, is_udp) = listener.socket();
        if self.admin_state_up && listener.admin_state_up && !is_udp {
            self.binds(port)
        } else {
            Vec::new()
        }
    }
}

impl Spec for LoadBalancer {
    const KIND: Kind = Kind::LoadBalancer;
    type Detail = LbDetail;
    type CreateParams = NewLoadBalancer;

    fn parent(&self) -> Option<Uuid> {
        None
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NewLoadBalancer {
    pub project_id: Option<Project>,
    /// Run on each of these agents. If empty, the plugin chooses.
    pub agents: Vec<HostName>,
    /// Run on every eligible agent, including agents that join later.
    pub all_agents: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LbDetail {
    pub agents: Vec<HostName>,
    /// Increases with each change to the load balancer or anything in it.
    pub revision: u64,
    /// The last revision that went live completely.
    pub applied_revision: u64,
    /// The number of workers from before a reload that still hold connections.
    pub old_workers: usize,
    /// Whether the load balancer runs on every eligible agent, including agents that join later.
    pub all_agents: bool,
    pub hosts: Vec<HostView>,
}

words!(HostRole, "a host's part" {
    Active = "active",
    Standby = "standby",
    /// The host is waiting for another host to release the address.
    Arriving = "arriving",
    Leaving = "leaving",
});

/// A load balancer on one of its hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "HostStatus")]
pub struct HostView {
    pub host: HostName,
    pub alive: bool,
    pub role: HostRole,
    pub operating_status: OperatingStatus,
    pub status_reason: Option<String>,
    /// In a pair or on a BGP network, this host's own address. Members see traffic come from it.
    pub address: Option<Ip>,
}

#[deprecated(note = "renamed to HostView")]
pub type HostStatus = HostView;
