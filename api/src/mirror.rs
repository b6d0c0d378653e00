//! A client's copy of the daemon's state, kept current by a subscription.

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use uuid::Uuid;

use crate::model::*;
use crate::rpc::{Reading, Update};
use crate::value::Timestamp;

/// Oldest first.
pub type Views<S> = IndexMap<Id<S>, View<S>, RandomState>;

#[derive(Clone, Debug, Default)]
pub struct Mirror {
    pub time: Timestamp,
    pub loadbalancers: Views<LoadBalancer>,
    pub listeners: Views<Listener>,
    pub pools: Views<Pool>,
    pub members: Views<Member>,
    pub monitors: Views<Monitor>,
    pub policies: Views<Policy>,
    pub certificates: Views<Certificate>,
    pub agents: Vec<AgentView>,
    /// The problems of the store and the plugins.
    pub problems: Vec<Problem>,
    stats: IndexMap<Uuid, Reading, RandomState>,
}

fn merge<S: Spec>(views: &mut Views<S>, changed: Vec<View<S>>, removed: &HashSet<Uuid>) {
    if !removed.is_empty() {
        views.retain(|id, _| !removed.contains(&id.uuid()));
    }
    views.extend(changed.into_iter().map(|view| (view.id, view)));
}

impl Mirror {
    /// Events and history are not kept; take them out of `update` first.
    pub fn apply(&mut self, update: Update) {
        let removed: HashSet<_> = update.removed.into_iter().collect();
        self.time = update.time;
        merge(&mut self.loadbalancers, update.loadbalancers, &removed);
        merge(&mut self.listeners, update.listeners, &removed);
        merge(&mut self.pools, update.pools, &removed);
        merge(&mut self.members, update.members, &removed);
        merge(&mut self.monitors, update.monitors, &removed);
        merge(&mut self.policies, update.l7policies, &removed);
        merge(&mut self.certificates, update.certificates, &removed);
        for id in &removed {
            self.stats.swap_remove(id);
        }
        self.stats.extend(update.stats);
        if let Some(agents) = update.agents {
            self.agents = agents;
        }
        if let Some(problems) = update.problems {
            self.problems = problems;
        }
    }

    /// Every problem once, each with the load balancer that it is in.
    pub fn all_problems(&self) -> impl Iterator<Item = (Option<&View<LoadBalancer>>, &Problem)> {
        let others = (self.problems.iter())
            .chain(self.agents.iter().flat_map(|it| &it.problems))
            .chain(self.certificates.values().flat_map(|it| &it.problems));
        // A load balancer repeats the problems of its certificates.
        let inside = self.loadbalancers.values().flat_map(|lb| {
            let own = lb.problems.iter().filter(|it| it.resource_type != Some(Kind::Certificate));
            own.map(move |problem| (Some(lb), problem))
        });
        inside.chain(others.map(|problem| (None, problem)))
    }

    pub fn reading(&self, id: Uuid) -> Reading {
        self.stats.get(&id).copied().unwrap_or_default()
    }

    pub fn rate(&self, id: Uuid) -> Rate {
        self.stats.get(&id).map(|reading| reading.rate.rate).unwrap_or_default()
    }

    pub fn listeners_of(&self, lb: LbId) -> impl Iterator<Item = &View<Listener>> {
        self.listeners.values().filter(move |listener| listener.spec.loadbalancer_id == lb)
    }

    pub fn pools_of(&self, lb: LbId) -> impl Iterator<Item = &View<Pool>> {
        self.pools.values().filter(move |pool| pool.spec.loadbalancer_id == lb)
    }

    pub fn members_of(&self, pool: PoolId) -> impl Iterator<Item = &View<Member>> {
        self.members.values().filter(move |member| member.spec.pool_id == pool)
    }
}
