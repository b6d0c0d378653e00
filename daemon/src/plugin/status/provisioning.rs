//! Whether the proxy runs a resource as it is stored.

use std::time::Duration;

use lbctl_api::model::*;
use lbctl_api::value::ProvisioningStatus::{self, *};

use super::{Scene, Verdict};
use crate::plugin::state::Stored;

/// How long a change may go unconfirmed before it counts as an error.
const DEADLINE: Duration = Duration::from_secs(60);

impl Scene<'_> {
    /// The newest revision that the agent has tried.
    fn attempted_revision(&self) -> u64 {
        self.known
            .outcomes
            .back()
            .map_or(self.known.checkpoint.applied_revision, |last| last.revision)
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.deployment.is_some_and(|deployment| self.now.since(deployment.changed_at) > DEADLINE)
    }

    pub fn waiting_for(&self) -> String {
        match (self.dead_agent, self.deployment.and_then(|found| found.agents.first())) {
            (Some(host), _) => format!("waiting for agent {host}, which is dead"),
            (None, Some(host)) => format!("waiting for agent {host}"),
            (None, None) => "waiting for an agent".to_owned(),
        }
    }

    pub(super) fn provisioning<S: Stored>(
        &self,
        record: &Record<S>,
    ) -> Verdict<ProvisioningStatus> {
        let Some(deployment) = self.deployment.filter(|found| !found.agents.is_empty()) else {
            return (Active, None);
        };
        let is_whole = S::KIND == Kind::LoadBalancer;
        let (wanted, attempted) = (
            if is_whole { deployment.revision } else { record.revision },
            self.attempted_revision(),
        );
        if wanted <= attempted && !deployment.deleting {
            let failure = self.known.failure();
            return match failure
                .filter(|failure| is_whole || failure.stuck.contains(&record.id.uuid()))
            {
                Some(failure) => (Error, Some(failure.reason.clone())),
                None => (Active, None),
            };
        }
        let status = if self.is_overdue() {
            Error
        } else if deployment.deleting {
            PendingDelete
        } else if record.created_revision > attempted && wanted == record.created_revision {
            PendingCreate
        } else {
            PendingUpdate
        };
        (status, Some(self.waiting_for()))
    }
}
