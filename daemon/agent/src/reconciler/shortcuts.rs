//! Two ways to spare a whole pass: when a few members have changed, and when nothing has.

use lbctl_api::link::*;
use tokio::time::Instant;

use super::task::{FIRST_RETRY, Reconciler};
use crate::agent::next_resync;

/// One in this many resyncs of a quiet proxy is a whole pass all the same.
const QUIET_RESYNCS: u128 = 30;

impl Reconciler {
    /// Whether the last pass made all of its desired state live, and only the device keeps it so.
    fn is_settled(&self) -> bool {
        self.is_live && self.last_failure.is_none() && self.checks.is_empty()
    }

    /// `self.desired` has the patch already. None if it takes a whole pass.
    pub(super) async fn take_patch(
        &mut self,
        patch: &Patch,
    ) -> Option<(Outcome, Option<MemberSamples>)> {
        if !self.is_settled() {
            return None;
        }
        let desired = self.desired.as_ref()?;
        let has_checks = |(place, _): &(MemberPlace, _)| {
            desired.tree.pool(place.pool).is_none_or(|it| self.checks.is_own(it))
        };
        if patch.members.iter().any(has_checks) {
            return None;
        }
        let patched = self.device.as_mut()?.patch(desired, patch).await?;
        self.log_result(patch.revision, patched.effect, None);
        let outcome = Outcome {
            ticket: patch.ticket,
            revision: patch.revision,
            effect: patched.effect,
            failure: None,
            duty: Duty::Serve,
            is_parked: false,
            repair: None,
        };
        Some((outcome, patched.members))
    }

    pub(super) async fn report_patch(&mut self, report: PatchReport) {
        if self.agent.link.report_patch(&self.agent.options.host, report).await.is_err() {
            self.next_reconcile = self.next_reconcile.min(Instant::now() + FIRST_RETRY * 4);
        }
    }

    /// Puts off a resync that is due and would find nothing.
    pub(super) async fn skip_resync(&mut self) -> bool {
        let confirmed = self.agent.with_slot(self.id, |slot| slot.confirmed).flatten();
        let stands = |it: &Desired| Some(it.revision) == confirmed && it.plug.is_none();
        if self.next_reconcile < self.next_resync
            || !(self.is_settled() && self.resolver.is_empty() && self.agent.is_connected())
            || !self.desired.as_ref().is_some_and(stands)
            || self.may_be_outdated
        {
            return false;
        }
        let Some(device) = &mut self.device else { return false };
        self.resyncs += 1;
        // The id spreads the whole passes of many load balancers over time.
        if !device.is_quiet().await
            || self.id.uuid().as_u128().wrapping_add(self.resyncs).is_multiple_of(QUIET_RESYNCS)
        {
            return false;
        }
        self.agent.with_slot(self.id, |slot| slot.confirmed = None);
        self.next_resync = next_resync(self.agent.started, Instant::now());
        self.next_reconcile = self.next_resync;
        true
    }
}
