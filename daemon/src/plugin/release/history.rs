//! Each load balancer's recent revisions, kept as what it takes to undo each one.

use std::collections::BTreeMap;
use std::sync::Arc;

use lbctl_api::manifest::Unstated;
use lbctl_api::model::*;
use lbctl_api::rpc::{Revision, RevisionStatus};
use lbctl_api::text::{count, cut, shell_word};
use lbctl_api::value::Timestamp;
use lbctl_api::{Error, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::apply::known_as;
use super::conform::{conform, put_monitor};
use crate::plugin::live::Live;
use crate::plugin::records::prefix;
use crate::plugin::state::{Row, State, Stored};
use crate::plugin::txn::Txn;

const REVISIONS_KEPT: usize = 50;
/// While a change is stuck, so that the drains made meanwhile do not push out the last good one.
const REVISIONS_KEPT_WHILE_FAILING: usize = 1000;
const RECORDS_KEPT: usize = 50_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    time: Timestamp,
    user: Option<String>,
    method: String,
    summary: String,
    /// How the revision before this one ended.
    previous: RevisionStatus,
    undo: Vec<Was>,
}

/// A record as it was before a revision; none if that revision created it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Was {
    LoadBalancer(LbId, Option<Row<LoadBalancer>>),
    Listener(ListenerId, Option<Row<Listener>>),
    Pool(PoolId, Option<Row<Pool>>),
    Member(MemberId, Option<Row<Member>>),
    Monitor(MonitorId, Option<Row<Monitor>>),
    Policy(PolicyId, Option<Row<Policy>>),
    Rule(RuleId, Option<Row<Rule>>),
}

impl Was {
    fn restore(&self, state: &mut State) {
        fn restore<S: Stored>(state: &mut State, id: Id<S>, row: Option<&Row<S>>) {
            S::table_mut(state).remove(id);
            row.into_iter().for_each(|row| S::table_mut(state).insert(row.clone()));
        }
        match self {
            Self::LoadBalancer(id, row) => restore(state, *id, row.as_ref()),
            Self::Listener(id, row) => restore(state, *id, row.as_ref()),
            Self::Pool(id, row) => restore(state, *id, row.as_ref()),
            Self::Member(id, row) => restore(state, *id, row.as_ref()),
            Self::Monitor(id, row) => restore(state, *id, row.as_ref()),
            Self::Policy(id, row) => restore(state, *id, row.as_ref()),
            Self::Rule(id, row) => restore(state, *id, row.as_ref()),
        }
    }
}

/// How to undo a write, for each load balancer that it reached.
fn undo(before: &State, after: &State, kind: Kind, id: Uuid) -> Vec<(LbId, Was)> {
    fn owned<S: Stored>(
        states: [&State; 2],
        id: Id<S>,
        was: fn(Id<S>, Option<Row<S>>) -> Was,
    ) -> Vec<(LbId, Was)> {
        let lb = states.iter().find_map(|state| S::loadbalancer(state.get(id)?, state));
        lb.map(|lb| (lb, was(id, states[0].get(id).cloned()))).into_iter().collect()
    }
    match kind {
        Kind::LoadBalancer => owned([before, after], id.into(), Was::LoadBalancer),
        Kind::Listener => owned([before, after], id.into(), Was::Listener),
        Kind::Pool => owned([before, after], id.into(), Was::Pool),
        Kind::Member => owned([before, after], id.into(), Was::Member),
        Kind::Policy => owned([before, after], id.into(), Was::Policy),
        Kind::Rule => owned([before, after], id.into(), Was::Rule),
        // A rollback must not bring back a certificate that has expired or leaked.
        Kind::Certificate => Vec::new(),
        // Only a pool brings a monitor into a tree, so one that was created needs no undoing.
        Kind::Monitor => {
            let Some(old) = before.get::<Monitor>(id.into()) else { return Vec::new() };
            before
                .pools_of(old)
                .iter()
                .map(|pool| (pool.spec.loadbalancer_id, Was::Monitor(old.id, Some(old.clone()))))
                .collect()
        }
    }
}

/// How the newest revision fares.
fn present_status(state: &State, live: &Live, lb: LbId) -> RevisionStatus {
    let known = live.known(lb);
    match known.failure() {
        Some(_) => RevisionStatus::Failed,
        None if state.agents_of(lb).is_empty()
            || known.checkpoint.applied_revision == state.revision(lb) =>
        {
            RevisionStatus::Live
        }
        None => RevisionStatus::Pending,
    }
}

impl State {
    /// Newest first.
    fn history_of(&self, lb: LbId) -> impl Iterator<Item = (u64, &Arc<Entry>)> {
        self.history
            .range((lb, 0)..=(lb, u64::MAX))
            .rev()
            .map(|((_, revision), entry)| (*revision, entry))
    }
}

impl Txn<'_> {
    /// Call it once the revisions are raised.
    pub(in crate::plugin) fn record_history(
        &mut self,
        touched: &[(Kind, Uuid)],
        events: &[Event],
    ) -> Result<()> {
        let mut undos: BTreeMap<LbId, Vec<Was>> =
            self.changed.iter().map(|lb| (*lb, Vec::new())).collect();
        for (lb, was) in
            touched.iter().flat_map(|(kind, id)| undo(self.before, &self.state, *kind, *id))
        {
            // Nothing comes before the first revision.
            undos
                .get_mut(&lb)
                .filter(|_| self.before.get(lb).is_some())
                .into_iter()
                .for_each(|undo| undo.push(was.clone()));
        }
        for (lb, undo) in undos {
            if self.state.get(lb).is_none() || self.state.is_deleting(lb) {
                self.forget_history(lb);
                continue;
            }
            let in_rollout =
                self.before.deployments.get(&lb).is_some_and(|was| !was.rollouts.is_empty());
            let previous = match present_status(self.before, &self.context.live, lb) {
                RevisionStatus::Failed => RevisionStatus::Failed,
                _ if in_rollout && self.method.starts_with("rollout.") => RevisionStatus::Rollout,
                RevisionStatus::Live => RevisionStatus::Good,
                _ => RevisionStatus::Skipped,
            };
            let mut own = events.iter().filter(|event| event.loadbalancer_id == Some(lb));
            let first = own.next().map(|event| cut(&event.message, 200)).unwrap_or_default();
            let summary = match own.count().max(undo.len().saturating_sub(2)) {
                0 => first,
                more => format!("{first}; and {more} more"),
            };
            let entry = Entry {
                time: self.now,
                user: self.caller.name(),
                method: self.method.clone(),
                summary,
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

    pub(in crate::plugin) fn forget_history(&mut self, lb: LbId) {
        self.trim_history(lb, 0);
    }

    fn trim_history(&mut self, lb: LbId, most: usize) {
        let mut records = 0;
        let is_kept = |(index, (_, entry)): &(usize, (u64, &Arc<Entry>))| {
            let fits = *index < most && records <= RECORDS_KEPT;
            records += entry.undo.len();
            fits
        };
        let dropped: Vec<_> = self
            .state
            .history_of(lb)
            .enumerate()
            .skip_while(is_kept)
            .map(|(_, (revision, _))| revision)
            .collect();
        for revision in dropped {
            self.erase(prefix::HISTORY, format!("{lb}/{revision}"));
            self.state.history.remove(&(lb, revision));
        }
    }
}

/// Oldest first.
pub fn list(state: &State, live: &Live, lb: LbId) -> Vec<Revision> {
    let mut status = present_status(state, live, lb);
    let revisions = state.history_of(lb).map(|(revision, entry)| Revision {
        revision,
        time: entry.time,
        user: entry.user.clone(),
        method: entry.method.clone(),
        summary: entry.summary.clone(),
        status: std::mem::replace(&mut status, entry.previous),
    });
    let mut revisions: Vec<_> = revisions.collect();
    revisions.reverse();
    revisions
}

/// The tree at each kept revision, newest first, with how that revision ended.
fn past(state: &State, lb: LbId) -> impl Iterator<Item = (u64, RevisionStatus, State)> {
    state.history_of(lb).scan(
        (RevisionStatus::Live, state.clone()),
        |(status, then), (revision, entry)| {
            let item = (revision, std::mem::replace(status, entry.previous), then.clone());
            entry.undo.iter().for_each(|was| was.restore(then));
            Some(item)
        },
    )
}

pub fn rollback(txn: &mut Txn, lb: &Record<LoadBalancer>, to: Option<u64>) -> Result<()> {
    let (now, history) = (txn.before, format!("see `lbctl history {}`", shell_word(&lb.label())));
    let describe =
        |state: &State| lbctl_api::manifest::write(state.tree(lb.id).as_slice(), &[]).ok();
    let (present, is_failing) = (describe(now), txn.context.live.known(lb.id).failure().is_some());
    let monitors = |state: &State| {
        state.tree(lb.id).map(|tree| {
            tree.pools
                .into_iter()
                .filter_map(|branch| Some(branch.monitor?.spec.clone()))
                .collect::<Vec<_>>()
        })
    };
    let found = past(now, lb.id).find(|(revision, status, then)| match (to, status) {
        (Some(to), _) => *revision == to,
        (None, RevisionStatus::Good) if is_failing => true,
        (None, RevisionStatus::Good | RevisionStatus::Skipped) if !is_failing => {
            describe(then) != present || monitors(then) != monitors(now)
        }
        (None, _) => false,
    });
    let Some((revision, mut tree)) =
        found.and_then(|(revision, _, then)| Some((revision, then.tree(lb.id)?)))
    else {
        let kept = count(now.history_of(lb.id).count(), "revision");
        let wanted = to.map_or("earlier good revision".into(), |to| format!("revision {to}"));
        return Err(Error::not_found(format!(
            "{} has no {wanted} among the {kept} kept",
            lb.title()
        ))
        .hint(history));
    };
    for shared in tree
        .pools
        .iter_mut()
        .filter_map(|branch| branch.monitor.as_mut())
        .filter(|monitor| monitor.spec.owner_pool_id.is_none())
    {
        let stored = txn
            .state()
            .get(shared.id)
            .cloned()
            .or_else(|| known_as(txn.state(), &shared.project_id, &shared.spec.name));
        let serves_others = |monitor: &Row<Monitor>| {
            now.pools_of(monitor).iter().any(|pool| pool.spec.loadbalancer_id != lb.id)
        };
        *shared = match stored {
            Some(stored) if serves_others(&stored) => stored,
            stored => put_monitor(
                txn,
                stored.map_or(shared.id, |row| row.id),
                shared,
                None,
                &Unstated::default(),
            )?,
        };
        txn.check_name(shared)?;
    }
    txn.method = format!("{} to {revision}", txn.method);
    conform(txn, lb.id, &tree, &Unstated::default())
}
