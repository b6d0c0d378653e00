//! Begins a rollout, joins the same one, or takes the place of one that has been abandoned.

use std::collections::BTreeMap;

use lbctl_api::fields::Fields;
use lbctl_api::model::{Id, Member, MemberId, Pool, Record};
use lbctl_api::rpc::{BeginRollout, Role, RolloutPlan, Stage};
use lbctl_api::text::{quoted, shell_word};
use lbctl_api::value::Weight;
use lbctl_api::{Error, Result};
use uuid::Uuid;

use super::steps::{Progress, edit_each, has_newcomer, store};
use crate::ops::pending;
use crate::ops::release::membership::read_list;
use crate::state::{MemberSetting, Rollout, State, find, prefix};
use crate::txn::Txn;

fn check(state: &State, pool: &Record<Pool>, plan: &RolloutPlan) -> Result<()> {
    if !plan.steps.is_sorted_by(|a, b| a < b)
        || plan.steps.iter().any(|step| !(1..=100).contains(step))
    {
        return Err(Error::invalid(
            "steps",
            format!("{} do not rise", quoted(&format!("{:?}", plan.steps))),
        )
        .hint("use percentages from 1 to 100, such as 10,50,100"));
    }
    if let Some(rate) = plan.max_error_rate.filter(|rate| !(0.0..1.0).contains(rate)) {
        return Err(Error::invalid("max_error_rate", format!("{rate} is not a fraction below 1"))
            .hint("use one such as 0.02"));
    }
    match plan.max_latency {
        Some(limit) if limit.millis() == 0 => {
            Err(Error::invalid("max_latency", "no member can answer in 0s")
                .hint("use a time such as 500ms"))
        }
        Some(limit) if !state.is_http(pool) => Err(Error::invalid(
            "max_latency",
            format!("{limit} cannot be checked: {} does not carry HTTP", pool.title()),
        )
        .hint("leave it out; only HTTP requests have a response time")),
        _ => Ok(()),
    }
}

/// Stores the listed members, and returns their weights after the rollout.
fn put_members(
    txn: &mut Txn,
    pool: &Record<Pool>,
    to: Vec<Fields>,
) -> Result<BTreeMap<MemberId, Weight>> {
    let has_weight: Vec<_> = to.iter().map(|fields| fields.has("weight")).collect();
    let mut target = BTreeMap::new();
    for ((stored, spec), has_weight) in
        read_list(txn.state(), pool.id, "to", to)?.into_iter().zip(has_weight)
    {
        let weight = if has_weight { spec.weight } else { spec.weight.max(Weight::default()) };
        let (id, own) =
            stored.map_or_else(|| (Id::random(), weight), |row| (row.id, row.spec.weight));
        let row = txn.set(id, &pool.project_id, Member { weight: own, ..spec })?;
        txn.check_name(&row)?;
        target.insert(id, weight);
    }
    Ok(target)
}

/// The plan of a rollout that a second command joins. No guard is ever loosened.
fn joined(first: &RolloutPlan, second: &RolloutPlan, takes_over: bool) -> RolloutPlan {
    RolloutPlan {
        max_error_rate: first
            .max_error_rate
            .into_iter()
            .chain(second.max_error_rate)
            .reduce(f64::min),
        max_latency: first.max_latency.into_iter().chain(second.max_latency).min(),
        min_requests: first.min_requests.max(second.min_requests),
        hold: first.hold || second.hold,
        attended: first.attended && second.attended,
        ..if takes_over { second } else { first }.clone()
    }
}

fn pool_is_held(pool: &Record<Pool>, holder: &Rollout) -> Error {
    let (name, who) =
        (shell_word(&pool.label()), holder.started_by.as_deref().unwrap_or("another client"));
    let (doing, first) = match holder.stage {
        Stage::Reverting => ("is rolling back".into(), "wait for it to end".into()),
        _ if holder.is_held() => (
            format!("holds at {}%", holder.percent),
            format!("finish it with `lbctl pool rollout {name} --promote`"),
        ),
        _ => (format!("is at {}%", holder.percent), "wait for it to end".to_owned()),
    };
    Error::conflict(format!(
        "{} is held by another rollout, which {who} began at {} and which {doing}",
        pool.title(),
        holder.started_at
    ))
    .hint(format!("{first}, or undo it with `lbctl pool rollout {name} --abort`"))
}

/// A new rollout. If it replaces `earlier`, it goes on from that one's weights, and rolls back to
/// the members from before that one.
fn fresh(
    txn: &Txn,
    pool: &Record<Pool>,
    earlier: Option<&Rollout>,
    target: BTreeMap<MemberId, Weight>,
) -> Rollout {
    let Rollout { mut before, mut added, overlay, .. } = earlier.cloned().unwrap_or_default();
    for row in txn.before.children::<Member, _>(pool.id).filter(|row| !added.contains(&row.id)) {
        if !row.spec.backup || target.contains_key(&row.id) {
            before.entry(row.id).or_insert(MemberSetting::of(&row.spec));
        }
    }
    added.extend(target.keys().filter(|id| !before.contains_key(id)));
    let in_use =
        |setting: MemberSetting| if setting.serves() { setting.weight } else { Weight::ZERO };
    let is_there = earlier.is_none()
        && before.len() == target.len()
        && target
            .iter()
            .all(|(id, weight)| before.get(id).is_some_and(|was| in_use(*was) == *weight));
    let (stage, percent) = if is_there { (Stage::Done, 100) } else { (Stage::Shifting, 0) };
    Rollout {
        id: Uuid::new_v4(),
        stage,
        percent,
        inherited: overlay
            .into_iter()
            .flatten()
            .map(|(id, setting)| (id, in_use(setting)))
            .collect(),
        before,
        target,
        added,
        started_by: txn.caller.name(),
        started_at: txn.now,
        ..Rollout::default()
    }
}

/// Adds the new members, with no traffic yet. With no `plan`, the caller takes each later step.
pub fn begin(
    txn: &mut Txn,
    BeginRollout { pool_id, to }: BeginRollout,
    plan: Option<RolloutPlan>,
) -> Result<Progress> {
    let pool = find::<Pool>(txn.state(), &pool_id)?;
    if let Some(source) = pool.spec.discover.first() {
        return Err(Error::conflict(format!("{} takes its members from {source}", pool.title()))
            .hint("change them there, or split a route between this pool and another"));
    }
    plan.iter().try_for_each(|plan| check(txn.state(), &pool, plan))?;
    let target = put_members(txn, &pool, to)?;
    let (earlier, board) = (txn.before.rollout(&pool), &txn.context.observed.rollouts);
    let is_attended = earlier.is_some_and(|it| board.is_attended(it.id));
    let is_taken = is_attended || earlier.is_some_and(|it| it.is_held() || it.runs_alone());
    let is_same = |it: &&Rollout| {
        it.stage != Stage::Reverting
            && if is_taken { it.target == target } else { it.target.keys().eq(target.keys()) }
    };
    let rollout = match (earlier.filter(is_same), earlier) {
        (Some(same), _) => {
            let takes_over = !is_attended && (!same.runs_alone() || same.stage == Stage::Retiring);
            let plan = match (&same.plan, plan) {
                (Some(first), Some(second)) => Some(joined(first, &second, takes_over)),
                (first, second) => first.clone().or(second),
            };
            Rollout { target, plan, attempt: same.attempt + u64::from(takes_over), ..same.clone() }
        }
        (None, Some(holder)) if is_taken => return Err(pool_is_held(&pool, holder)),
        (None, _) => {
            let inherited_plan = earlier.and_then(|it| {
                it.plan.clone().filter(|_| it.percent > 0).or(it.inherited_plan.clone())
            });
            let rollout = Rollout { plan, inherited_plan, ..fresh(txn, &pool, earlier, target) };
            if !rollout.is_over() && txn.state.last_rollouts.remove(&pool.id).is_some() {
                txn.erase(prefix::LAST_ROLLOUT, pool.id);
            }
            edit_each(txn, &pool, |id, member| {
                if let (Some(Role::New), Some(&weight)) =
                    (rollout.role(id), rollout.target.get(&id))
                {
                    *member = MemberSetting { weight, draining: false, admin_state_up: true }
                        .over(member);
                }
            })?;
            rollout
        }
    };
    if !has_newcomer(txn.state(), &rollout) {
        return Err(Error::invalid("to", "none of these members would take traffic")
            .hint("give one that is no backup and has a weight above 0"));
    }
    if rollout.is_over() {
        pending::await_removed_members(txn, &pool);
    }
    store(txn, (pool, rollout))
}
