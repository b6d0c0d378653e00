//! What HAProxy should run, with everything left out that does not affect it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;

use lbctl_api::link::{Health, Pair, Replicas};
use lbctl_api::model::*;
use lbctl_api::value::*;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::check::Check;
use super::listener::Frontend;
use super::pool::{Backend, variants_in_use, with_pool_ids};
use super::server::Server;
use super::tls::{Encryption, Termination};
use crate::driver::addresses::Resolved;
use crate::driver::locate;
use crate::process::Account;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proxy {
    pub shape: Shape,
    pub servers: BTreeMap<MemberId, Server>,
    /// The certificates in use, each with its fingerprint. A key pair can change without a reload.
    #[serde(default)]
    pub certificates: BTreeMap<CertificateId, (CertificateKind, Text)>,
}

/// All but the servers and the contents of certificates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub tuning: Tuning,
    pub reloads: u64,
    /// The addresses of an active-standby pair, whose two proxies share stick tables.
    #[serde(default)]
    pub pair: Option<Pair>,
    /// The addresses of the hosts on a BGP network, which share stick tables and rate counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<Replicas>,
    /// Boxed, because a map has room for eleven, and most have one.
    pub frontends: BTreeMap<ListenerId, Box<Frontend>>,
    pub backends: BTreeMap<PoolId, Box<Backend>>,
    #[serde(default)]
    pub buffer_size: Option<BufferSize>,
    #[serde(default)]
    pub extra: Vec<ExtraLine>,
    #[serde(default)]
    pub extra_sections: Vec<ExtraSection>,
    /// The answers to ACME challenges.
    #[serde(default)]
    pub challenges: Vec<String>,
    /// False for a worker that the first release started, whose config looks nothing up in maps.
    #[serde(default)]
    pub has_maps: bool,
    /// False for a worker that has no ring for its access log.
    #[serde(default)]
    pub has_ring: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub threads: u16,
    pub old_worker_lifetime_ms: u64,
    pub account: Option<Account>,
}

pub type HealthByMember = BTreeMap<MemberId, Health>;

impl Shape {
    /// None when no listener is enabled, so that nothing should run.
    pub fn new(tree: &Tree, reloads: u64, tuning: Tuning) -> Option<Self> {
        let LoadBalancer {
            admin_state_up: is_enabled,
            buffer_size,
            extra,
            extra_sections,
            // Read through `LoadBalancer::sockets`.
            vip_address: _,
            additional_vips: _,
            network: _,
            // These choose the agents and the driver.
            provider: _,
            topology: _,
            replicas: _,
            availability_zone: _,
            agent_labels: _,
            // These do not affect the proxy.
            owner: _,
            name: _,
            description: _,
            tags: _,
        } = &tree.loadbalancer.spec;
        let mut variants = variants_in_use(tree);
        let pools = tree.pools.iter().filter(|branch| branch.pool.spec.admin_state_up);
        let backends: BTreeMap<_, _> = pools
            .map(|branch| {
                (
                    branch.pool.id,
                    Box::new(Backend::new(tree, branch, variants.remove(&branch.pool.id))),
                )
            })
            .collect();
        let listeners =
            tree.listeners.iter().filter(|listener| *is_enabled && listener.spec.admin_state_up);
        let frontends: BTreeMap<_, _> = listeners
            .map(|listener| (listener.id, Box::new(Frontend::new(tree, listener, &backends))))
            .collect();
        (!frontends.is_empty()).then_some(Self {
            tuning,
            reloads,
            pair: None,
            replicas: None,
            frontends,
            backends,
            buffer_size: *buffer_size,
            extra: extra.clone(),
            extra_sections: with_pool_ids(tree, extra_sections),
            challenges: tree
                .challenges
                .iter()
                .filter(|it| is_challenge_answer(it))
                .cloned()
                .collect(),
            has_maps: true,
            has_ring: true,
        })
    }

    /// The addresses of the proxies that share tables, this one's first. Empty if it shares none.
    pub fn peers(&self) -> Vec<Ip> {
        let replicas =
            self.replicas.iter().flat_map(|it| [it.own].into_iter().chain(it.peers.clone()));
        self.pair.iter().flat_map(|it| [it.own, it.peer]).chain(replicas).collect()
    }

    pub fn binds(&self) -> impl Iterator<Item = SocketAddr> {
        self.frontends.values().flat_map(|frontend| frontend.binds.iter().copied())
    }

    pub fn certificates(&self) -> impl Iterator<Item = CertificateId> {
        let fronts = self
            .frontends
            .values()
            .flat_map(|frontend| &frontend.tls)
            .flat_map(Termination::certificates);
        fronts.chain(
            self.backends
                .values()
                .flat_map(|backend| &backend.tls)
                .flat_map(Encryption::certificates),
        )
    }

    /// The names of the tables that are handed to the next worker.
    pub fn tables(&self) -> impl Iterator<Item = String> {
        let rates = self.frontends.iter().flat_map(|(id, it)| it.limits(*id)).map(|(name, _)| name);
        rates.chain(
            self.backends
                .iter()
                .filter(|(_, it)| it.has_stick_table())
                .map(|(id, _)| id.to_string()),
        )
    }

    pub fn extra_lines(&self) -> impl Iterator<Item = &ExtraLine> {
        let fronts = self.frontends.values().flat_map(|it| &it.options.extra);
        self.extra
            .iter()
            .chain(fronts)
            .chain(self.backends.values().flat_map(|it| &it.options.extra))
    }

    /// The part that only a reload can change.
    pub fn skeleton(&self) -> Self {
        let mut skeleton = Self { challenges: Vec::new(), ..self.clone() };
        skeleton.frontends.values_mut().for_each(|it| it.strip_to_skeleton());
        skeleton.backends.values_mut().for_each(|backend| backend.maintenance = None);
        skeleton
    }

    /// Lets a worker of the first release go on for as long as only its members change. Its access log
    /// could not be read, so one that has that on is not spared.
    #[must_use]
    pub fn sparing(self, running: Option<&Self>) -> Self {
        let spared = running.filter(|it| {
            !it.has_maps
                && self.frontends.values().all(|frontend| !frontend.access_log)
                && self == Self { has_maps: true, has_ring: true, ..(*it).clone() }
        });
        spared.cloned().unwrap_or(self)
    }

    pub fn check(&self, pool: PoolId) -> Option<&Check> {
        self.backends.get(&pool)?.check.as_ref()
    }
}

/// Members that cannot be deployed, and why.
pub type Unresolved = BTreeMap<MemberId, String>;

impl Proxy {
    /// Fills `shape` with the members of `tree`. A pool that is no longer in the tree keeps its
    /// running members.
    pub fn new(
        shape: Shape,
        tree: &Tree,
        resolved: &Resolved,
        running: Option<&Self>,
    ) -> (Self, Unresolved) {
        let (mut servers, mut unresolved) = (BTreeMap::new(), Unresolved::new());
        for (pool, backend) in &shape.backends {
            let Some(branch) = tree.pool(*pool) else {
                let kept = running.iter().flat_map(|running| running.servers_of(*pool));
                servers.extend(kept.map(|(id, server)| (id, server.clone())));
                continue;
            };
            for member in &branch.members {
                let current = running.and_then(|running| running.servers.get(&member.id));
                match locate(
                    tree,
                    &member.spec,
                    resolved,
                    current.map(|server| server.address.ip().into()),
                ) {
                    Ok(ip) => {
                        _ = servers.insert(member.id, Server::new(member, ip, backend, current))
                    }
                    Err(_) if !member.spec.admin_state_up => {}
                    Err(reason) => drop(unresolved.insert(member.id, reason)),
                }
            }
        }
        let known: HashMap<_, _> = tree.certificates.iter().map(|it| (it.id, it)).collect();
        let certificate = |id| {
            let wanted = known.get(&id).map(|it| (it.spec.kind, it.spec.fingerprint.clone()));
            Some((id, wanted.or_else(|| running?.certificates.get(&id).cloned())?))
        };
        let certificates = shape.certificates().filter_map(certificate).collect();
        (Self { shape, servers, certificates }, unresolved)
    }

    pub fn servers_of(&self, pool: PoolId) -> impl Iterator<Item = (MemberId, &Server)> {
        self.servers
            .iter()
            .filter(move |(_, server)| server.pool == pool)
            .map(|(id, server)| (*id, server))
    }

    pub fn has_server(&self, id: MemberId, is_twin: bool) -> bool {
        self.servers.get(&id).is_some_and(|server| server.is_twin == is_twin)
    }

    /// The listeners, pools and members that differ between the two.
    pub fn differences(wanted: Option<&Self>, running: Option<&Self>) -> BTreeSet<Uuid> {
        fn differing<'a, S, V: PartialEq>(
            maps: [Option<&'a BTreeMap<Id<S>, V>>; 2],
        ) -> impl Iterator<Item = Uuid> + 'a
        where
            S: 'a,
        {
            let ids = maps.into_iter().flatten().flat_map(BTreeMap::keys);
            ids.filter(move |id| {
                maps[0].and_then(|map| map.get(id)) != maps[1].and_then(|map| map.get(id))
            })
            .map(|id| id.uuid())
        }

        let both = [wanted, running];
        differing(both.map(|proxy| Some(&proxy?.shape.frontends)))
            .chain(differing(both.map(|proxy| Some(&proxy?.shape.backends))))
            .chain(differing(both.map(|proxy| Some(&proxy?.servers))))
            .chain(differing(both.map(|proxy| Some(&proxy?.certificates))))
            .collect()
    }
}
