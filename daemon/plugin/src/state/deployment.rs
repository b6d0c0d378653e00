//! Where a load balancer runs, and which revision it should be at.

use std::collections::BTreeMap;

use lbctl_api::model::PoolId;
use lbctl_api::value::{HostName, Ip, Timestamp};
use serde::{Deserialize, Serialize};

use super::rollout::Rollout;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deployment {
    pub revision: u64,
    pub changed_at: Timestamp,
    pub placement: Placement,
    pub agents: Vec<HostName>,
    /// Hosts that the load balancer is leaving, each with the deadline for its open connections.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub leaving: BTreeMap<HostName, Option<Timestamp>>,
    pub seats: BTreeMap<HostName, Seat>,
    pub last_epoch: u64,
    /// The own address of each host of an active-standby pair, by seat index.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub halves: Vec<Ip>,
    /// On a BGP network, how many hosts it should have. Otherwise 0.
    #[serde(skip_serializing_if = "is_zero")]
    pub replicas: usize,
    /// On a BGP network, each host's own address. A host that was lost keeps its address until it
    /// confirms that it has let go, because two hosts must never announce the same one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<HostName, Ip>,
    pub reloads: u64,
    /// The record stays until every host confirms the removal, because an agent removes a proxy
    /// only when the plugin tells it to.
    pub deleting: bool,
    /// The deletion does not wait for dead agents.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_forced: bool,
    /// The rollouts in progress.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rollouts: BTreeMap<PoolId, Rollout>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    #[default]
    Scheduled,
    /// Hosts that the user named. A drained host gets the load balancer back once it is enabled.
    Chosen(Vec<HostName>),
    Everywhere,
    Nowhere,
}

/// A host's position in a deployment. On a network, hosts with the same index use the same address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub index: usize,
    pub epoch: u64,
    /// The last revision that did not have this host.
    #[serde(default)]
    pub after: u64,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

impl Deployment {
    pub fn is_routed(&self) -> bool {
        self.replicas > 0
    }

    /// The address that `host` has beside the VIP, if any.
    pub fn own_address(&self, host: &HostName) -> Option<Ip> {
        self.addresses.get(host).or(self.halves.get(self.seat(host).index)).copied()
    }

    /// How many hosts a pair, or a load balancer on a BGP network, should have.
    pub fn wanted_hosts(&self) -> usize {
        self.replicas.max(self.halves.len())
    }

    pub fn hosts(&self) -> impl Iterator<Item = &HostName> {
        self.agents.iter().chain(self.leaving.keys())
    }

    /// Whether all that `host` has to do is serve.
    pub fn is_steady_on(&self, host: &HostName) -> bool {
        !self.deleting && self.leaving.is_empty() && self.agents.contains(host)
    }

    /// Whether the load balancer may need more hosts than it has.
    pub fn may_spread(&self) -> bool {
        !self.deleting
            && match &self.placement {
                Placement::Everywhere => true,
                Placement::Chosen(hosts) => hosts.len() > self.agents.len(),
                Placement::Scheduled => (1..self.wanted_hosts()).contains(&self.agents.len()),
                Placement::Nowhere => false,
            }
    }

    pub fn seat(&self, host: &HostName) -> Seat {
        self.seats.get(host).copied().unwrap_or_default()
    }

    pub fn bind(&mut self, host: &HostName) {
        if self.agents.contains(host) {
            return;
        }
        let is_free =
            |index: &usize| self.agents.iter().all(|other| self.seat(other).index != *index);
        // A leaving host that is bound again keeps its seat, if that is still free.
        let seat =
            self.seats.get(host).copied().filter(|seat| self.is_routed() || is_free(&seat.index));
        let seat = seat.unwrap_or(Seat {
            index: (0..=self.agents.len()).find(is_free).unwrap_or(0),
            epoch: self.last_epoch + 1,
            after: self.revision,
        });
        self.last_epoch = self.last_epoch.max(seat.epoch);
        self.leaving.remove(host);
        self.seats.insert(host.clone(), seat);
        self.agents.push(host.clone());
    }

    pub fn dismiss(&mut self, host: &HostName, force_at: Option<Timestamp>) {
        self.agents.retain(|other| other != host);
        self.leaving.insert(host.clone(), force_at);
    }

    pub fn forget(&mut self, host: &HostName) {
        self.agents.retain(|other| other != host);
        self.leaving.remove(host);
        self.seats.remove(host);
    }

    /// Renames the only host, to restore a single-host backup on another host.
    pub fn rename(&mut self, host: &HostName) {
        self.agents.iter_mut().for_each(|agent| *agent = host.clone());
        self.leaving.clear();
        self.addresses = self.addresses.values().map(|ip| (host.clone(), *ip)).collect();
        self.seats = std::mem::take(&mut self.seats)
            .into_values()
            .map(|seat| (host.clone(), seat))
            .collect();
        if let Placement::Chosen(hosts) = &mut self.placement {
            *hosts = vec![host.clone()];
        }
    }
}
