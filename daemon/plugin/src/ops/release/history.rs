//! Lists a load balancer's revisions, and rolls back to one.

use lbctl_api::manifest::Unstated;
use lbctl_api::model::*;
use lbctl_api::rpc::Hosts;
use lbctl_api::rpc::{Revision, RevisionDiff, RevisionStatus};
use lbctl_api::text::{count, shell_word};
use lbctl_api::{Error, Result};
use serde_json::Value;
use uuid::Uuid;

use super::apply_tree::{apply_tree, put_monitor};
use super::plan;
use crate::observed::Observations;
use crate::observed::Statuses;
use crate::ops::resources::loadbalancer;
use crate::ops::{placement, rollout_edits};
use crate::state::{Deleted, HistoryEntry, Placement, Undo};
use crate::state::{Row, State, find_by_file_name};
use crate::txn::Txn;
use crate::txn::check_is_not_leaving;

/// The status of the newest revision.
pub fn present_status(state: &State, observed: &Observations, lb: LbId) -> RevisionStatus {
    let known = observed.get(lb);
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

/// Why the newest revision is not live, if it is not.
pub fn why_not_live(state: &State, observed: &Observations, lb: LbId) -> Option<String> {
    match present_status(state, observed, lb) {
        RevisionStatus::Failed => observed.get(lb).failure().map(|failure| failure.reason.clone()),
        RevisionStatus::Pending => Some(Statuses::new(state, observed, Some(lb)).waiting_for()),
        _ => None,
    }
}

/// Oldest first.
pub fn list(state: &State, observed: &Observations, lb: LbId) -> Vec<Revision> {
    let mut status = present_status(state, observed, lb);
    let revisions = state.history_of(lb).map(|(revision, entry)| Revision {
        revision,
        time: entry.time,
        user: entry.user.clone(),
        method: entry.method.clone(),
        summary: entry.summary.clone(),
        change_message: entry.message.clone(),
        status: std::mem::replace(&mut status, entry.previous),
    });
    let mut revisions: Vec<_> = revisions.collect();
    revisions.reverse();
    revisions
}

/// All that one revision changed.
pub fn diff(
    state: &State,
    observed: &Observations,
    lb: &Record<LoadBalancer>,
    number: u64,
) -> Result<RevisionDiff> {
    let revision = list(state, observed, lb.id).into_iter().find(|it| it.revision == number);
    let Some((revision, entry)) = revision.zip(state.history.get(&(lb.id, number))) else {
        return Err(Error::not_found(format!(
            "{} has no revision {number} among those kept",
            lb.title()
        ))
        .hint(format!("see `lbctl history {}`", shell_word(&lb.label()))));
    };
    let mut after = state.clone();
    state.history_of(lb.id).take_while(|it| it.0 > number).for_each(|it| it.1.undo(&mut after));
    let mut before = after.clone();
    before.set_deployment(lb.id, None);
    // Hosts are not part of the history, but a deletion that is under way is marked there.
    after.set_deployment(
        lb.id,
        state.deployments.get(&lb.id).filter(|it| it.deleting && it.revision == number).cloned(),
    );
    entry.undo(&mut before);
    let mut touched: Vec<_> = entry.undo.iter().map(Undo::record).collect();
    // The first revision has nothing to undo: it created all that there was.
    if let Some(tree) = after.tree(lb.id).filter(|_| number == 1) {
        (before, touched) = (State::default(), records_of(&tree));
    }
    Ok(RevisionDiff { revision, steps: plan::steps(&before, &after, &touched, usize::MAX)? })
}

fn records_of(
    Tree {
        loadbalancer,
        listeners,
        pools,
        policies,
        certificates: _,
        challenges: _,
        member_cidrs: _,
    }: &Tree,
) -> Vec<(Kind, Uuid)> {
    fn key<S: Spec>(record: &Row<S>) -> (Kind, Uuid) {
        (S::KIND, record.id.uuid())
    }
    let pools = pools.iter().flat_map(|it| {
        [key(&it.pool)]
            .into_iter()
            .chain(it.monitor.iter().map(key))
            .chain(it.members.iter().map(key))
    });
    let routes = policies
        .iter()
        .flat_map(|it| [key(&it.policy)].into_iter().chain(it.rules.iter().map(key)));
    [key(loadbalancer)]
        .into_iter()
        .chain(listeners.iter().map(key))
        .chain(pools)
        .chain(routes)
        .collect()
}

/// One kept revision.
struct Past<'a> {
    revision: u64,
    /// How the revision ended.
    status: RevisionStatus,
    entry: &'a HistoryEntry,
    /// None if the load balancer was deleted at this revision.
    tree: Option<Tree>,
}

/// Newest first.
fn past(state: &State, lb: LbId) -> impl Iterator<Item = Past<'_>> {
    state.history_of(lb).scan(
        (RevisionStatus::Live, state.clone()),
        move |(status, then), (revision, entry)| {
            let status = std::mem::replace(status, entry.previous);
            let tree = then.tree(lb);
            entry.undo(then);
            Some(Past { revision, status, entry, tree })
        },
    )
}

/// What a revision holds, without ids and times.
fn content(tree: &Tree) -> (Option<Value>, Vec<Monitor>, Vec<Member>) {
    let monitors =
        tree.pools.iter().filter_map(|branch| Some(branch.monitor.as_ref()?.spec.clone()));
    let tuned = tree.members().map(|it| &it.spec).filter(|it| it.has_own_settings()).cloned();
    (
        lbctl_api::manifest::write(std::slice::from_ref(tree), &[]).ok(),
        monitors.collect(),
        tuned.collect(),
    )
}

/// The revision that a rollback goes to unless it is told: the last good one that differs from the
/// present one, and that no earlier rollback has left.
fn last_good(state: &State, lb: LbId, present: RevisionStatus) -> Option<(u64, Tree)> {
    let is_unsettled = present == RevisionStatus::Failed || state.rolling.contains(&lb);
    let newest = state.history_of(lb).next().and_then(|(_, entry)| entry.restored_revision());
    // Until a rollback is live, running it again is a retry.
    let retried = newest.filter(|_| present != RevisionStatus::Live);
    let mut unwanted =
        Vec::from_iter(state.tree(lb).filter(|_| !is_unsettled).as_ref().map(content));
    let mut ceiling = u64::MAX;
    for Past { revision, status, entry, tree } in past(state, lb) {
        let Some(tree) = tree else { continue };
        let is_good =
            status == RevisionStatus::Good || status == RevisionStatus::Skipped && !is_unsettled;
        if revision > ceiling {
            if entry.restored_revision().is_none() && is_good {
                unwanted.push(content(&tree));
            }
        } else if retried == Some(revision) || is_good && !unwanted.contains(&content(&tree)) {
            return Some((revision, tree));
        } else {
            ceiling = entry.restored_revision().unwrap_or(ceiling);
        }
    }
    None
}

/// Stores a deleted load balancer again, under its old id and on the hosts that it was given.
fn undelete(txn: &mut Txn, tree: &Tree, Deleted { placement, agents, .. }: &Deleted) -> Result<()> {
    let Record { id, project_id, spec, .. } = &*tree.loadbalancer;
    let members = tree.members().filter_map(|member| member.spec.address.ip()).collect();
    let lb = loadbalancer::store_new(txn, *id, project_id, spec.clone(), members)?;
    txn.put_deleted(*id, None)?;
    let dangling = |branch: &&PoolTree| {
        branch.pool.spec.healthmonitor_id.is_some() && branch.monitor.is_none()
    };
    for branch in tree.pools.iter().filter(dangling) {
        txn.warn(
            format!("the monitor of {} has been deleted since", branch.pool.title()),
            "attach another with `lbctl monitor attach`".into(),
        );
    }
    let hosts = match placement {
        Placement::Nowhere => return placement::unbind(txn, &lb, None),
        Placement::Everywhere => Hosts { all_agents: true, ..Hosts::default() },
        Placement::Chosen(hosts) => Hosts { agents: hosts.clone(), all_agents: false },
        // Clients know it by its host's address.
        Placement::Scheduled
            if spec.network.is_none() && txn.state().agents.len() > 1 && !agents.is_empty() =>
        {
            Hosts { agents: agents.clone(), all_agents: false }
        }
        Placement::Scheduled => return Ok(()),
    };
    if let Some(host) = hosts.agents.iter().find(|host| !txn.context.observed.agents.is_alive(host))
    {
        txn.warn(
            format!("agent {host} is gone, so {} runs nowhere", lb.title()),
            format!("give it an agent with `lbctl lb move {}`", shell_word(&lb.label())),
        );
        return placement::unbind(txn, &lb, None);
    }
    placement::assign(txn, &lb, hosts, None)
}

pub fn rollback(txn: &mut Txn, lb: &Record<LoadBalancer>, to: Option<u64>) -> Result<()> {
    let (now, history) = (txn.before, format!("see `lbctl history {}`", shell_word(&lb.label())));
    check_is_not_leaving(now, lb)?;
    let found = match to {
        Some(to) => {
            past(now, lb.id).find(|it| it.revision == to).and_then(|it| Some((to, it.tree?)))
        }
        // A deletion is undone whole, whatever had become of the revision before it.
        None if now.get(lb.id).is_none() => {
            past(now, lb.id).find_map(|it| Some((it.revision, it.tree?)))
        }
        None => last_good(now, lb.id, present_status(now, &txn.context.observed, lb.id)),
    };
    let Some((revision, mut tree)) = found else {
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
            .or_else(|| find_by_file_name(txn.state(), &shared.project_id, &shared.spec.name));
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
    if let Some(deleted) = now.deleted.get(&lb.id) {
        undelete(txn, &tree, deleted)?;
    }
    let skipped = now
        .history_of(lb.id)
        .take_while(|(number, _)| *number > revision)
        .filter(|(_, it)| !it.method.starts_with("rollout."));
    if let (skipped @ 1.., None, true) = (skipped.count(), to, now.rolling.contains(&lb.id)) {
        txn.warn(
            format!(
                "this goes back to before the rollout, and also undoes {} made since",
                count(skipped, "other change")
            ),
            format!("{history}; --to picks another revision"),
        );
    }
    for PoolTree { pool, .. } in tree.pools.iter().filter(|it| {
        it.members.is_empty() && now.children::<Member, _>(it.pool.id).next().is_some()
    }) {
        txn.warn(
            format!(
                "at revision {revision}, {} has no members, so its clients will fail",
                pool.title()
            ),
            format!(
                "`lbctl rollback {} --to {}` undoes this",
                shell_word(&lb.label()),
                now.revision(lb.id)
            ),
        );
    }
    now.children(lb.id).try_for_each(|pool| rollout_edits::end_unfinished(txn, pool))?;
    apply_tree(txn, lb.id, &tree, &Unstated::default())
}
