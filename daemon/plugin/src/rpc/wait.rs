//! Waiting for agents: until a change is live, and for their first reports after a start.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::fields::Fields;
use lbctl_api::link::{Duty, Effect, Ticket};
use lbctl_api::model::*;
use lbctl_api::rpc::Warning;
use lbctl_api::text::shell_word;
use lbctl_api::value::{HostName, Span};
use lbctl_api::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};

use crate::commit::Committed;
use crate::observed::{HostStatus, Observations, ObservedState, Statuses};
use crate::state::{Receipt, Snapshots, State};
use crate::txn::is_about_leaving;

/// How long a change that does not wait until it is live still waits for a deletion in its way.
const DELETION_TIMEOUT: Span = Span::from_millis(10_000);
const WARM_UP: Duration = Duration::from_secs(2);

/// How to wait for a change.
#[derive(Clone, Copy)]
pub struct Patience {
    pub time_limit: Span,
    pub skips_dead_agents: bool,
}

/// Says which hosts will get the change later.
pub fn skipped_agents(state: &State, observed: &Observations, receipt: &Receipt) -> Vec<Warning> {
    let lbs = receipt.revisions.iter().map(|(id, _)| observed.get(*id));
    let hosts = BTreeSet::from_iter(lbs.flat_map(|known| observed.dead_hosts(state, &known)));
    let warning = |host| Warning {
        message: format!("agent {host} is dead, so its proxy may still serve without this change"),
        hint: format!("it catches up when lbd runs on {host} again"),
    };
    hosts.into_iter().map(warning).collect()
}

fn way_out(state: &State, observed: &Observations, id: LbId) -> String {
    let (known, name) = (observed.get(id), shell_word(&state.label(id)));
    match observed.dead_hosts(state, &known).as_slice() {
        _ if state.is_deleting(id) => format!(
            "the deletion is still pending; if the agent is gone for good, run `lbctl lb delete {name} --force`"
        ),
        [] => "the change is still pending; `lbctl status` shows when it is live".into(),
        dead @ [host, ..] => {
            let other_way = match dead.len() < known.hosts.len() {
                true => "add --skip-dead-agents to go by the other hosts".into(),
                false => format!("run `lbctl lb move {name}`"),
            };
            format!(
                "the change is still pending; start lbd on {host}, or {other_way}, or if the host is gone for good, run `lbctl agent delete {host} --force`"
            )
        }
    }
}

/// Returns once every load balancer that the change concerns runs it.
pub async fn until_live(
    snapshots: &Snapshots,
    observed: &Observations,
    Committed { receipt, ticket }: &Committed,
    Patience { time_limit, skips_dead_agents }: Patience,
) -> Result<Effect> {
    let deadline = Instant::now() + time_limit.get();
    let mut effect = Effect::Nothing;
    for (id, revision) in &receipt.revisions {
        let Ok(known) = timeout_at(
            deadline,
            answer(snapshots, observed, *id, *ticket, receipt.moves, skips_dead_agents),
        )
        .await
        else {
            let state = snapshots.latest();
            let waiting = Statuses::new(&state, observed, Some(*id)).waiting_for();
            return Err(Error::new(
                ErrorKind::Timeout,
                format!("stored, but not live after {time_limit}: {waiting}"),
            )
            .hint(way_out(&state, observed, *id)));
        };
        let Some(answer) = known else { continue };
        let failure = answer.failure();
        if let Some(failure) =
            failure.filter(|failure| !receipt.subjects.is_disjoint(&failure.stuck))
        {
            let status = format!("lbctl status {}", shell_word(&snapshots.latest().label(*id)));
            return Err(Error::new(
                ErrorKind::DeployFailed,
                format!("stored, but not live: {}", failure.reason),
            )
            .hint(format!(
                "remove the cause and it goes live by itself, or undo the change; see `{status}`"
            )));
        }
        if let Some(mut known) = observed.watch(*id) {
            let is_clear = |known: &Arc<ObservedState>| {
                known
                    .observation
                    .as_ref()
                    .is_none_or(|seen| seen.still_reachable.is_disjoint(&receipt.subjects))
            };
            if timeout_at(deadline, known.wait_for(is_clear)).await.is_err() {
                let problem = format!(
                    "not live after {time_limit}: an idle client from before a reload can still be served as it was before this change"
                );
                return Err(Error::new(ErrorKind::Timeout, problem)
                    .hint("such clients are closed when their listener's timeouts run out; run this again with a longer --timeout"));
            }
        }
        // A periodic pass may have deployed the change just before the pass that the notice caused.
        let carrier = |on_host: &HostStatus| {
            on_host
                .outcomes
                .iter()
                .find(|pass| receipt.changed && pass.revision >= *revision && !pass.is_parked)
                .map(|pass| pass.effect)
        };
        effect =
            answer.bound().filter_map(|(_, on_host)| carrier(on_host)).fold(effect, Effect::max);
        if receipt.moves && receipt.changed && answer.hosts.is_empty() {
            effect = Effect::Stop;
        }
    }
    Ok(effect)
}

/// Waits until every host has reported on `ticket`, and returns the observed state. None if the
/// load balancer is gone.
async fn answer(
    snapshots: &Snapshots,
    observed: &Observations,
    id: LbId,
    ticket: Ticket,
    must_end_move: bool,
    skips_dead_agents: bool,
) -> Option<Arc<ObservedState>> {
    let (state, mut reports) = (snapshots.latest(), observed.watch(id)?);
    let is_routed = state.deployments.get(&id).is_some_and(|it| it.is_routed());
    let is_answered = |known: &ObservedState| {
        let is_moving = known.hosts.values().any(|on_host| on_host.is_leaving);
        let has_answered = |on_host: &HostStatus| {
            let duty = if on_host.is_leaving { Duty::Finish } else { Duty::Serve };
            on_host.last().is_some_and(|last| {
                last.ticket >= ticket
                    && (is_moving && !is_routed
                        || last.duty == duty
                        || last.failure.is_some() && is_routed)
            })
        };
        known.hosts.values().all(has_answered)
            && (!must_end_move || !is_moving || known.failure().is_some())
    };
    let mut had_living_host = false;
    loop {
        let mut known = reports.borrow_and_update().clone();
        if skips_dead_agents {
            let state = snapshots.latest();
            let has_living_host = observed.dead_hosts(&state, &known).len() < known.hosts.len();
            // A deleted load balancer loses each host that has removed it.
            if state.is_deleting(id) && had_living_host && !has_living_host {
                return None;
            }
            had_living_host |= has_living_host;
            known = observed.without_dead_agents(&state, known);
        }
        if !state.is_deleting(id) && is_answered(&known) {
            return Some(known);
        }
        drop(known);
        reports.changed().await.ok()?;
    }
}

/// Just after a start, waits a moment for the agents, so that early clients see true statuses.
pub async fn warm_up(snapshots: &Snapshots, observed: &Observations) {
    let agents = &observed.agents;
    while agents.started.elapsed() < WARM_UP.min(agents.down_time) {
        let state = snapshots.latest();
        let has_reported = |host: &HostName, id| {
            observed.get(id).hosts.get(host).is_none_or(|on_host| on_host.observation.is_some())
        };
        let is_heard =
            |host| agents.is_alive(host) && state.bound_to(host).all(|id| has_reported(host, id));
        if state.agents.values().all(|agent| agent.lost_at.is_some() || is_heard(&agent.host)) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Makes the change `call`. If a load balancer that is being deleted still holds a name or a port
/// that it needs, waits for that deletion first.
pub async fn after_deletions<T, Reply: Future<Output = Result<T>>>(
    Snapshots(mut snapshots): Snapshots,
    mut params: Fields,
    call: impl Fn(Fields) -> Reply,
) -> Result<T> {
    let wait: Option<Span> = params.get("wait")?;
    let deadline = Instant::now() + wait.unwrap_or(DELETION_TIMEOUT).get();
    loop {
        let deleting = snapshots.borrow().deleting.clone();
        if deleting.is_empty() {
            return call(params).await;
        }
        let error = match call(params.clone()).await {
            Err(error) if is_about_leaving(&error) => error,
            result => return result,
        };
        if !matches!(
            timeout_at(deadline, snapshots.wait_for(|state| state.deleting != deleting)).await,
            Ok(Ok(_))
        ) {
            return Err(Error { kind: ErrorKind::Timeout, ..error });
        }
        params.set(
            "wait",
            wait.map(|_| Span::from(deadline.saturating_duration_since(Instant::now()))),
        )?;
    }
}
