//! A load balancer with all that it owns: the unit that is validated and deployed.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::*;
use crate::value::{Cidr, Ip, PoolProtocol, with_backends};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub loadbalancer: Arc<Record<LoadBalancer>>,
    pub listeners: Vec<Arc<Record<Listener>>>,
    pub pools: Vec<PoolTree>,
    /// The routes. Those of one listener are in order of position.
    #[serde(default)]
    pub policies: Vec<PolicyTree>,
    /// The certificates that the listeners and pools use.
    #[serde(default)]
    pub certificates: Vec<Arc<Record<Certificate>>>,
    /// The answers to the ACME challenges that are under way, each as `TOKEN.THUMBPRINT`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub challenges: Vec<String>,
    /// The project's bound on where members may be. The agent holds host names to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub member_cidrs: Vec<Cidr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyTree {
    pub policy: Arc<Record<Policy>>,
    pub rules: Vec<Arc<Record<Rule>>>,
}

impl PolicyTree {
    pub fn enabled_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().map(|rule| &rule.spec).filter(|rule| rule.admin_state_up)
    }

    /// Whether the route keeps some clients from a server name.
    pub fn guards_by_sni(&self) -> bool {
        let Policy { action, allowed_cidrs, .. } = &self.policy.spec;
        (*action == PolicyAction::Reject || !allowed_cidrs.is_empty())
            && self.enabled_rules().any(|rule| rule.kind == RuleType::Sni)
    }

    /// Whether the route is enabled and has an enabled rule. A route with no rules never matches.
    pub fn can_match(&self) -> bool {
        self.policy.spec.admin_state_up && self.enabled_rules().next().is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolTree {
    pub pool: Arc<Record<Pool>>,
    pub monitor: Option<Arc<Record<Monitor>>>,
    pub members: Vec<Arc<Record<Member>>>,
}

impl Tree {
    /// The TCP ports that the load balancer is to listen on.
    pub fn tcp_ports(&self) -> impl Iterator<Item = SocketAddr> {
        self.listeners.iter().flat_map(|listener| self.loadbalancer.spec.tcp_ports(&listener.spec))
    }

    /// Whether the project may have a member at `ip`.
    pub fn check_reach(&self, ip: Ip) -> crate::Result<()> {
        check_reach(&self.loadbalancer.project_id, &self.member_cidrs, "address", ip)
    }

    pub fn pool(&self, id: PoolId) -> Option<&PoolTree> {
        self.pools.iter().find(|branch| branch.pool.id == id)
    }

    /// Extra config with the id of each pool that it names. Fails with a name that no one pool has.
    pub fn with_pool_ids<'a>(&self, extra: &'a str) -> Result<String, &'a str> {
        with_backends(extra, |name| {
            let mut named = self.pools.iter().filter(|it| it.pool.spec.name.as_str() == name);
            named.next().filter(|_| named.next().is_none()).map(|it| it.pool.id.to_string())
        })
    }

    pub fn policies_of(&self, listener: ListenerId) -> impl Iterator<Item = &PolicyTree> {
        self.policies.iter().filter(move |branch| branch.policy.spec.listener_id == listener)
    }

    /// The listener's default pool, and the pools that its routes lead to.
    pub fn pools_behind(&self, listener: &Record<Listener>) -> impl Iterator<Item = PoolId> {
        listener
            .spec
            .default_pool_id
            .into_iter()
            .chain(self.policies_of(listener.id).flat_map(|branch| branch.policy.spec.pools()))
    }

    pub fn listeners_of(&self, pool: PoolId) -> impl Iterator<Item = &Arc<Record<Listener>>> {
        self.listeners
            .iter()
            .filter(move |listener| self.pools_behind(listener).any(|other| other == pool))
    }

    /// Whether any listener or pool is for UDP.
    pub fn has_udp(&self) -> bool {
        self.listeners.iter().any(|it| it.spec.socket().1)
            || self.pools.iter().any(|it| it.pool.spec.protocol == PoolProtocol::Udp)
    }

    /// The listeners and pools that are for UDP, or else all the others.
    #[must_use]
    pub fn part(&self, is_udp: bool) -> Self {
        let mut part = self.clone();
        part.listeners.retain(|it| it.spec.socket().1 == is_udp);
        part.pools.retain(|it| (it.pool.spec.protocol == PoolProtocol::Udp) == is_udp);
        if is_udp {
            (part.policies, part.certificates, part.challenges) = Default::default();
            let lb = &mut Arc::make_mut(&mut part.loadbalancer).spec;
            (lb.buffer_size, lb.extra, lb.extra_sections) = Default::default();
        }
        part
    }

    /// The ids of its listeners, pools and members.
    pub fn ids(&self) -> impl Iterator<Item = uuid::Uuid> {
        let listeners = self.listeners.iter().map(|listener| listener.id.uuid());
        let pools = self.pools.iter().map(|branch| branch.pool.id.uuid());
        listeners.chain(pools).chain(self.members().map(|member| member.id.uuid()))
    }

    pub fn members(&self) -> impl Iterator<Item = &Arc<Record<Member>>> {
        self.pools.iter().flat_map(|branch| &branch.members)
    }
}
