//! Cuts a large proxy down to what a patch concerns, so that the planner need not read the rest.
//! It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use lbctl_api::link::{Health, Patch};
use lbctl_api::model::{CertificateId, CertificateKind, MemberId, PoolId, Tree};
use lbctl_api::value::{Text, Weight};
use serde::{Deserialize, Serialize};

use super::model::{Proxy, Shape};
use super::server::Server;

/// Each server of an excerpt is sampled by itself, so a larger one is no quicker than the whole.
const MOST_SERVERS: usize = 100;

/// The difference between two proxies of one shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub servers: BTreeMap<MemberId, Option<Server>>,
    pub certificates: BTreeMap<CertificateId, (CertificateKind, Text)>,
}

impl Step {
    /// None if it takes a lookup of a name, or a twin.
    pub fn of(running: &Proxy, patch: &Patch) -> Option<Self> {
        let mut step = Self::default();
        for (id, record) in patch.outcomes() {
            let current = running.servers.get(&id);
            let wanted = match record
                .and_then(|it| Some((it, running.shape.backends.get(&it.spec.pool_id)?)))
            {
                Some((it, backend)) => {
                    Some(Server::new(it, it.spec.address.ip()?, backend, current))
                }
                None => None,
            };
            if wanted.as_ref().zip(current).is_some_and(|(is, was)| is.number != was.number) {
                return None;
            }
            step.servers.insert(id, wanted);
        }
        let used =
            patch.certificates.iter().filter(|(it, _)| running.certificates.contains_key(&it.id));
        step.certificates =
            used.map(|(it, _)| (it.id, (it.spec.kind, it.spec.fingerprint.clone()))).collect();
        Some(step)
    }

    pub fn apply(&self, proxy: &mut Proxy) {
        for (id, server) in &self.servers {
            match server {
                Some(server) => proxy.servers.insert(*id, server.clone()),
                None => proxy.servers.remove(id),
            };
        }
        proxy.certificates.extend(self.certificates.clone());
    }

    /// The parts of `running` that decide the plan for this step, before it and after it: the servers that
    /// change, those that are `held`, and in each of their pools one more that speaks for the others.
    pub fn excerpts(
        &self,
        running: &Proxy,
        tree: &Tree,
        held: &BTreeSet<MemberId>,
        health: impl Fn(MemberId) -> Option<Health>,
    ) -> Option<[Proxy; 2]> {
        if self.servers.len() + held.len() > MOST_SERVERS {
            return None;
        }
        let entry = |id: &MemberId| Some((*id, running.servers.get(id)?));
        let mut servers: BTreeMap<_, _> =
            self.servers.keys().chain(held).filter_map(entry).collect();
        let pools: BTreeSet<PoolId> = servers
            .values()
            .copied()
            .chain(self.servers.values().flatten())
            .map(|it| it.pool)
            .collect();
        for pool in &pools {
            let members = &tree.pool(*pool)?.members;
            let others = || {
                members
                    .iter()
                    .filter(|it| !self.servers.contains_key(&it.id))
                    .filter_map(|it| entry(&it.id))
            };
            let serves = |(id, server): &(MemberId, &Server)| {
                running.shape.check(*pool).is_none()
                    || server.enabled
                        && server.weight > Weight::ZERO
                        && health(*id).is_none_or(Health::is_usable)
            };
            servers.extend(others().find(serves).or_else(|| others().next()));
        }
        let backend = |pool: &PoolId| Some((*pool, running.shape.backends.get(pool)?.clone()));
        let certificate = |id: &CertificateId| Some((*id, running.certificates.get(id)?.clone()));
        let before = Proxy {
            shape: Shape {
                backends: pools.iter().filter_map(backend).collect(),
                frontends: BTreeMap::new(),
                extra: Vec::new(),
                extra_sections: Vec::new(),
                challenges: Vec::new(),
                replicas: None,
                ..running.shape
            },
            servers: servers.into_iter().map(|(id, server)| (id, server.clone())).collect(),
            certificates: self.certificates.keys().filter_map(certificate).collect(),
        };
        let mut after = before.clone();
        self.apply(&mut after);
        Some([before, after])
    }
}
