//! Statuses are never stored: they follow from what is wanted and what was last reported.

mod operating;
mod provisioning;
mod stats;
mod views;

use std::sync::Arc;

use lbctl_api::link::{MemberSample, Observation};
use lbctl_api::model::*;
use lbctl_api::value::{HostName, Timestamp};
pub use views::Shown;

use super::state::State;
use crate::plugin::cluster::Deployment;
use crate::plugin::live::Live;
use crate::plugin::live::known::Known;

/// A status, and the reason for it where one helps.
type Verdict<Status> = (Status, Option<String>);

/// All that the statuses within one load balancer depend on.
#[derive(Clone)]
pub struct Scene<'a> {
    state: &'a State,
    live: &'a Live,
    id: Option<LbId>,
    deployment: Option<&'a Deployment>,
    known: Arc<Known>,
    /// Of all its hosts, or in a scene of one host alone, of that one.
    seen: Option<Arc<Observation>>,
    dead_agents: Vec<&'a HostName>,
    /// Whether no agent is left to report.
    is_stale: bool,
    now: Timestamp,
}

impl<'a> Scene<'a> {
    pub fn new(state: &'a State, live: &'a Live, id: Option<LbId>) -> Self {
        let deployment = id.and_then(|id| state.deployments.get(&id));
        let (known, agents) = (
            id.map(|id| live.known(id)).unwrap_or_default(),
            deployment.map_or(&[][..], |found| &found.agents),
        );
        let dead_agents: Vec<_> = agents.iter().filter(|host| !live.roll.is_alive(host)).collect();
        let is_stale = !agents.is_empty() && dead_agents.len() == agents.len();
        Self {
            state,
            live,
            id,
            deployment,
            seen: known.observation.clone(),
            known,
            dead_agents,
            is_stale,
            now: Timestamp::now(),
        }
    }

    fn on(&self, host: &'a HostName) -> Self {
        let is_stale = !self.live.roll.is_alive(host);
        let seen = self.known.sites.get(host).and_then(|site| site.observation.clone());
        Self {
            seen,
            is_stale,
            dead_agents: Vec::from_iter(is_stale.then_some(host)),
            ..self.clone()
        }
    }

    pub fn known(&self) -> &Known {
        &self.known
    }

    /// Changes whenever any status in the load balancer may have.
    pub fn status_key(&self) -> (u64, u64, usize, bool) {
        let revision = self.deployment.map_or(0, |deployment| deployment.revision);
        (revision, self.known.status_version, self.dead_agents.len(), self.is_overdue())
    }

    fn observation(&self) -> Option<&Observation> {
        self.seen.as_deref()
    }

    pub fn sample(&self, id: MemberId) -> Option<&MemberSample> {
        self.observation()?.members.get(&id)
    }

    fn is_enabled(&self) -> bool {
        self.id.and_then(|id| self.state.get(id)).is_some_and(|lb| lb.spec.admin_state_up)
    }
}
