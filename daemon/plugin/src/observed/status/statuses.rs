//! The inputs that all statuses within one load balancer are derived from.

use std::sync::Arc;

use lbctl_api::link::{MemberSample, Observation};
use lbctl_api::model::*;
use lbctl_api::value::{HostName, Timestamp};

use crate::observed::loadbalancer::ObservedState;
use crate::observed::observations::Observations;
use crate::state::{Deployment, State};

/// A status, and the reason for it where one helps.
pub type StatusAndReason<Status> = (Status, Option<String>);

pub type StatusKey = (u64, u64, usize, bool);

/// All that the statuses within one load balancer depend on.
#[derive(Clone)]
pub struct Statuses<'a> {
    pub(super) state: &'a State,
    pub(super) observed: &'a Observations,
    pub(super) id: Option<LbId>,
    pub(super) deployment: Option<&'a Deployment>,
    pub(super) known: Arc<ObservedState>,
    /// The merged observation of all hosts, or one host's when these statuses are for that host.
    pub(super) seen: Option<Arc<Observation>>,
    pub(super) dead_agents: Vec<&'a HostName>,
    pub(super) is_one_host: bool,
    /// The hosts that are meant.
    pub(super) agents: &'a [HostName],
    /// Whether no agent is left to report.
    pub(super) is_stale: bool,
    pub(super) now: Timestamp,
}

impl<'a> Statuses<'a> {
    pub fn new(state: &'a State, observed: &'a Observations, id: Option<LbId>) -> Self {
        let deployment = id.and_then(|id| state.deployments.get(&id));
        let (known, agents) = (
            id.map(|id| observed.get(id)).unwrap_or_default(),
            deployment.map_or(&[][..], |found| &found.agents),
        );
        let dead_agents: Vec<_> =
            agents.iter().filter(|host| !observed.agents.is_alive(host)).collect();
        let is_stale = !agents.is_empty() && dead_agents.len() == agents.len();
        Self {
            state,
            observed,
            id,
            deployment,
            seen: known.observation.clone(),
            known,
            dead_agents,
            is_one_host: false,
            agents,
            is_stale,
            now: Timestamp::now(),
        }
    }

    pub(super) fn on(&self, host: &'a HostName) -> Self {
        let is_stale = !self.observed.agents.is_alive(host);
        let seen = self.known.hosts.get(host).and_then(|on_host| on_host.observation.clone());
        Self {
            seen,
            is_one_host: true,
            agents: std::slice::from_ref(host),
            is_stale,
            dead_agents: Vec::from_iter(is_stale.then_some(host)),
            ..self.clone()
        }
    }

    /// The statuses by the hosts whose agents are alive, if there are any.
    #[must_use]
    pub fn skipping_dead_agents(self) -> Self {
        let known = self.observed.without_dead_agents(self.state, self.known.clone());
        let dead_agents =
            self.dead_agents.iter().copied().filter(|it| known.hosts.contains_key(*it)).collect();
        Self { seen: known.observation.clone(), known, dead_agents, ..self }
    }

    /// The living hosts that clients cannot reach on the load balancer's network.
    pub(super) fn cut_off(&self, lb: &LoadBalancer) -> Vec<&'a HostName> {
        let Some(network) = self.state.network_of(lb) else { return Vec::new() };
        let is_cut_off = |host: &&HostName| {
            self.observed.agents.living(host).is_some_and(|it| !it.offers(network))
        };
        self.agents.iter().filter(is_cut_off).collect()
    }

    /// Whether no host is left that is alive and on the network.
    pub(super) fn is_unreachable(&self, lb: &LoadBalancer) -> bool {
        let cut_off = self.cut_off(lb).len();
        cut_off > 0 && cut_off + self.dead_agents.len() == self.agents.len()
    }

    pub(super) fn is_vip_unheld(&self) -> bool {
        !self.is_one_host && self.observation().is_some_and(|it| it.is_standby && it.is_vip_unheld)
    }

    pub fn reported(&self) -> &ObservedState {
        &self.known
    }

    /// Changes whenever any status in the load balancer may have.
    pub fn status_key(&self) -> StatusKey {
        let revision = self.deployment.map_or(0, |deployment| deployment.revision);
        let outside = self.observed.outside_version.load(std::sync::atomic::Ordering::Relaxed);
        (revision, self.known.status_version + outside, self.dead_agents.len(), self.is_overdue())
    }

    pub(super) fn observation(&self) -> Option<&Observation> {
        self.seen.as_deref()
    }

    pub fn sample(&self, id: MemberId) -> Option<&MemberSample> {
        self.observation()?.members.get(&id)
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.id.and_then(|id| self.state.get(id)).is_some_and(|lb| lb.spec.admin_state_up)
    }
}
