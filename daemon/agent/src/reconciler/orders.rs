//! Fetching the desired state, and saving it for a start with no plugin.

use lbctl_api::ErrorKind;
use lbctl_api::link::*;
use tokio::time::Instant;

use super::task::{FIRST_RETRY, Reconciler, Unsaved};

impl Reconciler {
    /// None if the plugin cannot be reached.
    pub(super) async fn fetch_changes(&mut self, is_asked: bool) -> Option<Changes> {
        let confirmed = self.agent.with_slot(self.id, |slot| slot.confirmed.take()).flatten();
        let stands = |last: &&Desired| (Some(last.revision), last.duty) == (confirmed, Duty::Serve);
        if let Some(last) = self.desired.as_ref().filter(stands)
            && !(is_asked || self.may_be_outdated)
            && self.agent.is_connected()
        {
            return Some(Changes::Whole(DesiredState::Run(Box::new(last.clone()))));
        }
        self.may_be_outdated = true;
        let mut session = self.agent.session.subscribe();
        let (link, host, current) = (&self.agent.link, &self.agent.options.host, *session.borrow());
        // In another session, the store may be another one, with other revisions.
        let base = self
            .desired
            .as_ref()
            .filter(|it| it.duty == Duty::Serve && self.session == current && !self.is_orphan);
        let fetch = async {
            match base {
                Some(base) => link.changes(host, self.id, base.revision).await,
                None => link.orders(host, self.id).await.map(Changes::Whole),
            }
        };
        let orders = tokio::select! {
            biased;
            _ = session.wait_for(Option::is_none) => return None,
            orders = fetch => orders,
        };
        self.may_be_outdated =
            !matches!(orders, Ok(Changes::Patch(_) | Changes::Whole(DesiredState::Run(_))));
        if !self.may_be_outdated {
            self.session = current;
        }
        if let Err(error) = &orders {
            self.next_reconcile = Instant::now() + FIRST_RETRY * 4;
            // The heartbeat task logs outages. Log other errors here, or this load balancer would
            // stall silently.
            let is_outage = matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Timeout);
            if !is_outage && self.last_failure.replace(error.to_string()) != Some(error.to_string())
            {
                tracing::error!(%error, "cannot get the desired state; the last one keeps running");
            }
        }
        orders.ok()
    }

    pub(super) async fn save(&mut self) {
        let unsaved = self.unsaved.take();
        let (Some(saved_state), Some(desired)) = (&self.agent.options.saved_state, &self.desired)
        else {
            return;
        };
        let most = 50
            + desired.pems.len()
            + desired.tree.pools.iter().map(|it| it.members.len()).sum::<usize>();
        self.saved_patches = match (unsaved, self.saved_patches) {
            (None, _) => return,
            (Some(Unsaved::Patch(patch)), Some(count)) if count < most => {
                if saved_state.append(self.id, patch).await {
                    Some(count + 1)
                } else {
                    saved_state.save(desired.clone()).await.then_some(0)
                }
            }
            _ => saved_state.save(desired.clone()).await.then_some(0),
        };
    }
}
