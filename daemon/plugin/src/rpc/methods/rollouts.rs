//! Methods about rollouts.

use lbctl_api::Result;
use lbctl_api::link::SyncRequest;
use lbctl_api::model::{MemberId, Pool};
use lbctl_api::rpc::methods::*;
use lbctl_api::rpc::{BeginRollout, Changed, OfRollout, RolloutPlan, RolloutView, Shift};
use lbctl_api::value::Span;

use crate::commit::Committed;
use crate::ops::release::rollout::{self, Progress};
use crate::rpc::call::Call;
use crate::rpc::registry::Registry;
use crate::rpc::wait::{Patience, until_live};
use crate::state::{Receipt, find};
use crate::txn::Txn;

/// How long one call of `rollout.follow` waits for a rollout's last step to go live.
const LAST_STEP_TIMEOUT: Span = Span::from_millis(25_000);

/// Commits a step. If the caller stays with the rollout, that counts as attending to it.
async fn commit(
    call: Call,
    attends: bool,
    step: impl FnOnce(&mut Txn) -> Result<Progress> + Send + 'static,
) -> Result<Changed<RolloutView>> {
    let step = move |txn: &mut Txn| {
        let (pool, rollout) = step(txn)?;
        if attends {
            txn.context.observed.rollouts.attend(rollout.id);
        }
        if rollout.plan.is_some() && !rollout.is_over() {
            // If the members cannot be deployed, the controller rolls back, and `follow` says so.
            txn.subjects.clear();
        }
        Ok((pool, rollout))
    };
    call.change(step, rollout::view).await
}

async fn begin(
    call: Call,
    wanted: BeginRollout,
    plan: Option<RolloutPlan>,
) -> Result<Changed<RolloutView>> {
    let state = call.state();
    if let Some(earlier) = state.rollout(&*find::<Pool>(&state, &wanted.pool_id)?) {
        call.observed().rollouts.settle(earlier.id).await;
    }
    commit(call, plan.as_ref().is_none_or(|plan| plan.attended), |txn| {
        rollout::begin(txn, wanted, plan)
    })
    .await
}

async fn step(
    call: Call,
    attends: bool,
    which: OfRollout,
    step: impl FnOnce(&mut Txn, Progress) -> Result<Progress> + Send + 'static,
) -> Result<Changed<RolloutView>> {
    commit(call, attends, move |txn| step(txn, rollout::locate(txn.state(), &which)?)).await
}

async fn get(call: Call, which: OfRollout) -> Result<RolloutView> {
    let (pool, rollout) = rollout::locate_even_if_ended(&call.state(), &which)?;
    if rollout.plan.is_none() && which.rollout_id.is_some() && !call.peer.caller.is_read_only() {
        call.observed().rollouts.attend(rollout.id);
    }
    call.observed()
        .require_fresh(&call.state(), pool.spec.loadbalancer_id, SyncRequest::default())
        .await?;
    let state = call.state();
    Ok(rollout::view(call.observed(), &state, rollout::locate_even_if_ended(&state, &which)?))
}

async fn follow(call: Call, which: OfRollout) -> Result<RolloutView> {
    let (state, observed) = (call.state(), call.observed());
    let last =
        state.last_rollouts.get(&find::<Pool>(&state, &which.pool_id)?.id).map(|last| last.id);
    let (pool, rollout) =
        rollout::locate_even_if_ended(&state, &which).or_else(|error| match which.rollout_id {
            None if last.is_some() => {
                rollout::locate_even_if_ended(&state, &OfRollout { rollout_id: last, ..which })
            }
            _ => Err(error),
        })?;
    if rollout.is_over() {
        let lb = pool.spec.loadbalancer_id;
        let receipt = Receipt {
            revisions: vec![(lb, state.revision(lb))],
            subjects: rollout.members().map(MemberId::uuid).collect(),
            ..Receipt::default()
        };
        let committed = Committed { receipt, ticket: observed.follow(&state, [lb].into_iter()) };
        let patience = Patience {
            time_limit: LAST_STEP_TIMEOUT,
            skips_dead_agents: rollout.skips_dead_agents,
        };
        until_live(&call.handles.writer.snapshots, observed, &committed, patience).await?;
    } else {
        observed.rollouts.attend(rollout.id);
    }
    Ok(rollout::view(observed, &state, (pool, rollout)))
}

pub fn register(registry: &mut Registry) {
    registry.add(RolloutStart, |call, (wanted, plan)| begin(call, wanted, Some(plan)));
    registry.add(RolloutFollow, follow);
    registry.add(RolloutPromote, |call, (which, sequel)| {
        step(call, sequel.attended, which, |txn, it| rollout::promote(txn, it, sequel))
    });
    registry.add(RolloutAbort, |call, (which, sequel)| {
        step(call, sequel.attended, which, |txn, it| rollout::abort(txn, it, sequel))
    });
    registry.add(RolloutBegin, |call, wanted| begin(call, wanted, None));
    registry.add(RolloutGet, get);
    registry.add(RolloutShift, |call, (which, Shift { percent })| {
        step(call, true, which, move |txn, it| rollout::shift(txn, it, percent))
    });
    registry.add(RolloutRetire, |call, which| step(call, true, which, rollout::retire));
    registry.add(RolloutRevert, |call, which| step(call, true, which, rollout::revert));
    registry.add(RolloutEnd, |call, which| {
        commit(call, true, move |txn| {
            rollout::end(txn, rollout::locate_even_if_ended(txn.state(), &which)?)
        })
    });
}
