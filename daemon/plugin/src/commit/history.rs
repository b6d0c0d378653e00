//! Records each new revision of a load balancer, with the data needed to undo it.

use std::collections::BTreeMap;
use std::sync::Arc;

use lbctl_api::model::*;
use lbctl_api::rpc::RevisionStatus;
use lbctl_api::text::cut;
use lbctl_api::{Result, for_kind};
use uuid::Uuid;

use crate::ops::release::history::present_status;
use crate::state::Deleted;
use crate::state::{HistoryEntry, State, Stored, Undo, prefix};
use crate::txn::Txn;

const REVISIONS_KEPT: usize = 50;

/// A higher limit while a change is failing, so that later drains do not push the last good
/// revision out of the history.
const REVISIONS_KEPT_WHILE_FAILING: usize = 1000;

/// How to undo a write, for each load balancer that the write affected.
fn undo(before: &State, after: &State, kind: Kind, id: Uuid) -> Vec<(LbId, Undo)> {
    match kind {
        // A new monitor needs no undo entry: undoing the pool removes it from the tree.
        Kind::Monitor => {
            let Some(old) = before.get::<Monitor>(id.into()) else { return Vec::new() };
            let undo = Undo::Monitor(old.id, Some(old.clone()));
            before
                .pools_of(old)
                .iter()
                .map(|pool| (pool.spec.loadbalancer_id, undo.clone()))
                .collect()
        }
        // Certificates get no undo entry, so a rollback never restores a leaked key.
        other => for_kind!(other, S => {
            let id = Id::<S>::from(id);
            let lb = [before, after].iter().find_map(|state| S::loadbalancer(state.get(id)?, state));
            Vec::from_iter(lb.map(|lb| (lb, (id, before.get(id).cloned()).into())))
        }),
    }
}

impl Txn<'_> {
    /// Keeps what a rollback needs of a load balancer that this change deletes.
    pub(crate) fn record_deletion(&mut self, id: LbId) -> Result<()> {
        let (Some(loadbalancer), Some(was)) =
            (self.state.get(id).cloned(), self.state.deployments.get(&id))
        else {
            return Ok(());
        };
        let deleted = Deleted {
            loadbalancer,
            placement: was.placement.clone(),
            agents: was.agents.clone(),
            revision: was.revision,
            time: self.now,
            records: self.state.history_of(id).map(|(_, entry)| 1 + entry.undo.len()).sum(),
        };
        self.put_deleted(id, Some(deleted))?;
        if self.state.hosts_of(id).next().is_none() {
            self.forget(id);
        }
        Ok(())
    }

    /// Call this after the revisions have been raised.
    pub(crate) fn record_history(
        &mut self,
        touched: &[(Kind, Uuid)],
        events: &[Event],
    ) -> Result<()> {
        let mut undos: BTreeMap<LbId, Vec<Undo>> =
            self.changed.keys().map(|lb| (*lb, Vec::new())).collect();
        for (lb, was) in
            touched.iter().flat_map(|(kind, id)| undo(self.before, &self.state, *kind, *id))
        {
            // The first revision has nothing to undo.
            undos
                .get_mut(&lb)
                .filter(|_| self.before.revision(lb) > 0)
                .into_iter()
                .for_each(|undo| undo.push(was.clone()));
        }
        for (lb, undo) in undos {
            let previous = match present_status(self.before, &self.context.observed, lb) {
                RevisionStatus::Failed => RevisionStatus::Failed,
                _ if self.before.rolling.contains(&lb) => RevisionStatus::Rollout,
                RevisionStatus::Live => RevisionStatus::Good,
                _ => RevisionStatus::Skipped,
            };
            let mut own = events.iter().filter(|event| event.loadbalancer_id == Some(lb));
            let first = own.next().map(|event| cut(&event.message, 200)).unwrap_or_default();
            let summary = match own.count().max(undo.len().saturating_sub(2)) {
                0 => first,
                more => format!("{first}; and {more} more"),
            };
            let entry = HistoryEntry {
                time: self.now,
                user: self.caller.name(),
                method: self.method.clone(),
                summary,
                message: self.message.clone(),
                previous,
                undo,
            };
            let revision = self.state.revision(lb);
            self.write(prefix::HISTORY, format!("{lb}/{revision}"), &entry)?;
            self.state.history.insert((lb, revision), Arc::new(entry));
            self.trim_history(
                lb,
                if previous == RevisionStatus::Failed {
                    REVISIONS_KEPT_WHILE_FAILING
                } else {
                    REVISIONS_KEPT
                },
            );
        }
        Ok(())
    }
}
