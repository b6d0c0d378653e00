//! The steps of a rollout that has begun.

use std::sync::Arc;

use lbctl_api::model::{Member, MemberId, Pool, Record};
use lbctl_api::rpc::{OfRollout, Role, RolloutSequel, Stage};
use lbctl_api::text::shell_word;
use lbctl_api::{Error, Result};

use super::view::view;
use crate::state::{MemberSetting, Rollout, Row, State, find, prefix};
use crate::txn::Txn;

pub type Progress = (Row<Pool>, Rollout);

pub fn locate(state: &State, OfRollout { pool_id, rollout_id }: &OfRollout) -> Result<Progress> {
    let pool = find::<Pool>(state, pool_id)?;
    match state.rollout(&pool).cloned() {
        Some(rollout) if rollout_id.is_none_or(|id| id == rollout.id) => Ok((pool, rollout)),
        _ if rollout_id.is_some() => Err(Error::conflict(format!(
            "another change to {} has ended this rollout",
            pool.title()
        ))
        .hint(format!(
            "see `lbctl history {}`",
            shell_word(&state.label(pool.spec.loadbalancer_id))
        ))),
        _ => Err(Error::not_found(format!("{} has no rollout under way", pool.title()))
            .field("rollout_id")
            .hint("begin one with --to")),
    }
}

/// Like [`locate`], but also finds the pool's last rollout after its end, if it is named by id.
pub fn locate_even_if_ended(state: &State, which: &OfRollout) -> Result<Progress> {
    let pool = find::<Pool>(state, &which.pool_id)?;
    match state.last_rollouts.get(&pool.id).filter(|last| Some(last.id) == which.rollout_id) {
        Some(last) => Ok((pool, Rollout::clone(last))),
        None => locate(state, which),
    }
}

/// Whether any of the members that the rollout leads to can take traffic.
pub fn has_newcomer(state: &State, rollout: &Rollout) -> bool {
    let mut members =
        rollout.target.iter().filter_map(|(id, weight)| Some((&state.get(*id)?.spec, *weight)));
    members.any(|(member, weight)| {
        !member.backup && MemberSetting { weight, ..MemberSetting::of(member) }.serves()
    })
}

/// Whether users have taken every member that a rollback would return to out of service.
pub fn has_no_way_back(state: &State, pool: &Record<Pool>, rollout: &Rollout) -> bool {
    let would_serve = |member: &Row<Member>| {
        !rollout.added.contains(&member.id)
            && rollout.before.get(&member.id).is_none_or(|was| was.serves())
            && MemberSetting::of(&member.spec).serves()
    };
    rollout.before.values().any(|was| was.serves()) && !state.children(pool.id).any(would_serve)
}

pub(super) fn edit_each(
    txn: &mut Txn,
    pool: &Record<Pool>,
    edit: impl Fn(MemberId, &mut Member),
) -> Result<()> {
    for member in txn.state().children::<Member, _>(pool.id).cloned().collect::<Vec<_>>() {
        let mut spec = member.spec.clone();
        edit(member.id, &mut spec);
        if spec != member.spec {
            txn.update(&member, spec)?;
        }
    }
    Ok(())
}

pub(super) fn store(txn: &mut Txn, (pool, mut rollout): Progress) -> Result<Progress> {
    rollout.skips_dead_agents |= txn.skips_dead_agents;
    txn.affected.insert(pool.spec.loadbalancer_id);
    txn.put_rollout(&pool, Some(rollout.clone()).filter(|_| !rollout.is_over()))?;
    // A rollout changes only members, so it need not wait for a stuck change to the pool.
    txn.subjects.remove(&pool.id.uuid());
    txn.subjects.extend(rollout.members().map(MemberId::uuid));
    Ok((pool, rollout))
}

pub fn shift(txn: &mut Txn, (pool, mut rollout): Progress, percent: u8) -> Result<Progress> {
    if !(rollout.percent..=100).contains(&percent) || rollout.stage == Stage::Reverting {
        return Err(Error::invalid(
            "percent",
            format!("cannot go from {} ({}) to {percent}", rollout.percent, rollout.stage),
        )
        .hint("go up, to at most 100; or revert"));
    }
    rollout.is_step_passed &= rollout.percent == percent;
    rollout.percent = percent;
    let members = view(&txn.context.observed, txn.before, (pool.clone(), rollout.clone())).members;
    rollout.baseline = members
        .iter()
        .filter(|it| it.role != Role::Old && it.requests > 0)
        .map(|it| (it.id, (it.requests, it.errors)))
        .collect();
    store(txn, (pool, rollout))
}

/// Stops at the gate, until the rollout is promoted.
pub fn hold(txn: &mut Txn, (pool, rollout): Progress) -> Result<Progress> {
    store(txn, (pool, Rollout { is_step_passed: true, ..rollout }))
}

/// Disables the old members. Unlike a drain, this also moves clients with sticky sessions.
pub fn retire(txn: &mut Txn, progress: Progress) -> Result<Progress> {
    let (pool, rollout) = shift(txn, progress, 100)?;
    store(txn, (pool, Rollout { stage: Stage::Retiring, is_step_passed: false, ..rollout }))
}

pub fn revert(txn: &mut Txn, (pool, mut rollout): Progress) -> Result<Progress> {
    if rollout.stage != Stage::Reverting {
        if has_no_way_back(txn.state(), &pool, &rollout) && has_newcomer(txn.state(), &rollout) {
            return Err(Error::conflict(format!(
                "no old member of {} is left in service to go back to",
                pool.title()
            ))
            .hint("enable or add one first, or roll out to other members"));
        }
        (rollout.stage, rollout.percent) = (Stage::Reverting, 0);
        rollout.inherited.clear();
        // The only members whose own settings a rollout changes are those that it puts in service.
        edit_each(txn, &pool, |id, member| {
            if let Some(was) = rollout.before.get(&id).filter(|was| !was.serves()) {
                *member = was.over(member);
            }
        })?;
    }
    store(txn, (pool, rollout))
}

/// Removes the members that are leaving.
pub fn end(txn: &mut Txn, (pool, mut rollout): Progress) -> Result<Progress> {
    let stage = match rollout.stage {
        Stage::Done | Stage::Reverted => return Ok((pool, rollout)),
        Stage::Retiring if has_newcomer(txn.state(), &rollout) => Stage::Done,
        Stage::Retiring => {
            return Err(
                Error::conflict("no new member is left in service").hint("call rollout.revert")
            );
        }
        Stage::Reverting => Stage::Reverted,
        Stage::Shifting => {
            return Err(Error::conflict("the rollout is still shifting traffic")
                .hint("call rollout.retire or rollout.revert first"));
        }
    };
    txn.before
        .children::<Member, _>(pool.id)
        .filter(|member| rollout.is_leaving(member.id))
        .try_for_each(|member| txn.remove(member))?;
    if stage == Stage::Done {
        edit_each(txn, &pool, |id, member| {
            member.weight = rollout.target.get(&id).copied().unwrap_or(member.weight)
        })?;
    }
    (rollout.stage, rollout.overlay) = (stage, None);
    txn.write(prefix::LAST_ROLLOUT, pool.id, &rollout)?;
    txn.state.last_rollouts.insert(pool.id, Arc::new(rollout.clone()));
    store(txn, (pool, rollout))
}

/// Hands the rollout to the controller, with the time limits of the command that takes it up.
fn take_up(
    rollout: &mut Rollout,
    RolloutSequel { attended, drain_timeout, force_after }: RolloutSequel,
) {
    let plan = rollout.plan.get_or_insert_default();
    (plan.hold, plan.attended) = (false, attended);
    (plan.drain_timeout, plan.force_after) =
        (drain_timeout.or(plan.drain_timeout), force_after.or(plan.force_after));
    rollout.attempt += 1;
}

pub fn promote(
    txn: &mut Txn,
    (pool, mut rollout): Progress,
    sequel: RolloutSequel,
) -> Result<Progress> {
    take_up(&mut rollout, sequel);
    // The last step is always watched, so that promoting twice is as safe as promoting once.
    rollout.is_step_passed |= (1..100).contains(&rollout.percent);
    store(txn, (pool, rollout))
}

pub fn abort(
    txn: &mut Txn,
    (pool, mut rollout): Progress,
    sequel: RolloutSequel,
) -> Result<Progress> {
    take_up(&mut rollout, sequel);
    let members = view(&txn.context.observed, txn.before, (pool.clone(), rollout.clone())).members;
    let mut old = members.iter().filter(|it| it.role != Role::New).peekable();
    if old.peek().is_some() && old.all(|it| it.down) {
        txn.warn(
            format!("every member that {} goes back to is down", pool.title()),
            "clients fail until one passes its checks; `lbctl status` says why".into(),
        );
    }
    revert(txn, (pool, rollout))
}
