//! A load balancer with all that it owns: the unit that is validated and deployed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub loadbalancer: Arc<Record<LoadBalancer>>,
    pub listeners: Vec<Arc<Record<Listener>>>,
    pub pools: Vec<PoolTree>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolTree {
    pub pool: Arc<Record<Pool>>,
    pub monitor: Option<Arc<Record<Monitor>>>,
    pub members: Vec<Arc<Record<Member>>>,
}

impl Tree {
    pub fn pool(&self, id: PoolId) -> Option<&PoolTree> {
        self.pools.iter().find(|branch| branch.pool.id == id)
    }

    pub fn listeners_of(&self, pool: PoolId) -> impl Iterator<Item = &Arc<Record<Listener>>> {
        self.listeners.iter().filter(move |listener| listener.spec.default_pool_id == Some(pool))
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
