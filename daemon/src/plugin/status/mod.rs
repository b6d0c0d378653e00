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

use super::live::{Known, Live};
use super::records::Deployment;
use super::state::State;

/// A status, and the reason for it where one helps.
type Verdict<Status> = (Status, Option<String>);

/// All that the statuses within one load balancer depend on.
pub struct Scene<'a> {
    state: &'a State,
    live: &'a Live,
    id: Option<LbId>,
    deployment: Option<&'a Deployment>,
    known: Arc<Known>,
    dead_agent: Option<&'a HostName>,
    now: Timestamp,
}

impl<'a> Scene<'a> {
    pub fn new(state: &'a State, live: &'a Live, id: Option<LbId>) -> Self {
        let deployment = id.and_then(|id| state.deployments.get(&id));
        Self {
            state,
            live,
            id,
            deployment,
            known: id.map(|id| live.known(id)).unwrap_or_default(),
            dead_agent: deployment
                .and_then(|found| found.agents.iter().find(|host| !live.is_alive(host))),
            now: Timestamp::now(),
        }
    }

    pub fn known(&self) -> &Known {
        &self.known
    }

    /// Changes whenever any status in the load balancer may have.
    pub fn status_key(&self) -> (u64, u64, bool, bool) {
        let revision = self.deployment.map_or(0, |deployment| deployment.revision);
        (revision, self.known.status_version, self.dead_agent.is_some(), self.is_overdue())
    }

    fn observation(&self) -> Option<&Observation> {
        self.known.observation.as_deref()
    }

    pub fn sample(&self, id: MemberId) -> Option<&MemberSample> {
        self.observation()?.members.get(&id)
    }

    fn is_enabled(&self) -> bool {
        self.id.and_then(|id| self.state.get(id)).is_some_and(|lb| lb.spec.admin_state_up)
    }
}
