//! The `wait` methods: waiting until a resource is online or drained.

use std::time::Duration;

use lbctl_api::link::MemberSample;
use lbctl_api::model::*;
use lbctl_api::rpc::{Condition, WaitFor};
use lbctl_api::text::count;
use lbctl_api::value::{OperatingStatus, ProvisioningStatus, Span};
use lbctl_api::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};

use crate::observed::{Observations, Statuses, Viewable};
use crate::state::{MemberSetting, Row, Snapshots, State};

const CONDITION_POLL: Duration = Duration::from_millis(200);

const DEFAULT_TIMEOUT: Span = Span::from_millis(30_000);

pub async fn until<S: Awaited>(
    snapshots: &Snapshots,
    observed: &Observations,
    id: Id<S>,
    wanted: &WaitFor,
) -> Result<View<S>> {
    let time_limit = wanted.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let deadline = Instant::now() + time_limit.get();
    loop {
        let state = snapshots.latest();
        let lb = state.get(id).and_then(|record| S::loadbalancer(record, &state));
        let is_current = match lb {
            Some(lb) => observed.refresh(&state, lb).await,
            None => false,
        };
        let state = snapshots.latest();
        let record = state
            .get(id)
            .ok_or_else(|| Error::not_found(format!("{} {id} was deleted", S::KIND)))?;
        let statuses = match observed.statuses(&state, record) {
            statuses if wanted.skip_dead_agents => statuses.skipping_dead_agents(),
            statuses => statuses,
        };
        let obstacle = match S::obstacle(&statuses, &state, record, wanted)? {
            None if is_current => return Ok(statuses.view(record)),
            None => statuses.waiting_for(),
            Some(obstacle) => obstacle,
        };
        if Instant::now() >= deadline {
            let problem = format!(
                "{} is not {} after {time_limit}: {obstacle}",
                record.title(),
                wanted.condition
            );
            let waiting = S::members(&state, record).into_iter().filter(|member| {
                wanted.condition == Condition::Online && !statuses.is_online(member)
            });
            let details = waiting
                .map(|member| Error::new(ErrorKind::Timeout, describe(&statuses.view(&member))))
                .collect();
            return Err(Error {
                details,
                ..Error::new(ErrorKind::Timeout, problem)
                    .hint("see `lbctl status`, or raise --timeout")
            });
        }
        // A pushed change of health ends the pause early.
        if let Some(mut known) = lb.and_then(|lb| observed.watch(lb)) {
            tokio::time::sleep(CONDITION_POLL / 8).await;
            let _ =
                timeout_at(deadline.min(Instant::now() + CONDITION_POLL), known.changed()).await;
        }
    }
}

/// A resource that `wait` can watch.
pub trait Awaited: Viewable {
    /// The resource's members, which a timeout error lists.
    fn members(_: &State, _: &Record<Self>) -> Vec<Row<Member>> {
        Vec::new()
    }

    /// What keeps the condition from holding, if anything.
    fn obstacle(
        statuses: &Statuses,
        state: &State,
        record: &Record<Self>,
        wanted: &WaitFor,
    ) -> Result<Option<String>>;
}

fn only_online(wanted: &WaitFor) -> Result<()> {
    match wanted.condition {
        Condition::Online => Ok(()),
        Condition::Drained => {
            Err(Error::invalid("for", "only a member can be drained").hint("use online"))
        }
    }
}

fn describe(member: &View<Member>) -> String {
    let reason = member.status_reason.as_deref().filter(|reason| *reason != member.state());
    let check = member.detail.last_check.as_deref().filter(|check| Some(*check) != reason);
    format!(
        "{} is {}{}{}",
        member.label(),
        member.state(),
        reason.map(|why| format!(" ({why})")).unwrap_or_default(),
        check.map(|check| format!("; last check: {check}")).unwrap_or_default()
    )
}

impl Awaited for Member {
    fn obstacle(
        statuses: &Statuses,
        _: &State,
        member: &Record<Self>,
        wanted: &WaitFor,
    ) -> Result<Option<String>> {
        if let Some(min) = wanted.min {
            return Err(Error::invalid("min", format!("{min} means nothing for one member"))
                .hint("wait for its pool"));
        }
        let view = statuses.view(member);
        let held = statuses.sample(member.id).map_or(0, MemberSample::held);
        Ok(match wanted.condition {
            _ if view.provisioning_status != ProvisioningStatus::Active => view.status_reason,
            Condition::Online => (!view.detail.online).then(|| describe(&view)),
            Condition::Drained if MemberSetting::of(&view.spec).serves() => {
                Some("it is neither draining nor disabled".to_owned())
            }
            Condition::Drained => (held > 0).then(|| {
                format!(
                    "{} still open",
                    count(usize::try_from(held).unwrap_or(usize::MAX), "connection")
                )
            }),
        })
    }
}

impl Awaited for Pool {
    fn members(state: &State, pool: &Record<Self>) -> Vec<Row<Member>> {
        state.children(pool.id).cloned().collect()
    }

    fn obstacle(
        statuses: &Statuses,
        state: &State,
        pool: &Record<Self>,
        wanted: &WaitFor,
    ) -> Result<Option<String>> {
        only_online(wanted)?;
        let online = state.children(pool.id).filter(|member| statuses.is_online(member)).count();
        let needed = wanted.min.unwrap_or(1);
        Ok((online < needed)
            .then(|| format!("{online} of the {} needed online", count(needed, "member"))))
    }
}

impl Awaited for LoadBalancer {
    fn members(state: &State, lb: &Record<Self>) -> Vec<Row<Member>> {
        state.children(lb.id).flat_map(|pool| Pool::members(state, pool)).collect()
    }

    fn obstacle(
        statuses: &Statuses,
        state: &State,
        lb: &Record<Self>,
        wanted: &WaitFor,
    ) -> Result<Option<String>> {
        only_online(wanted)?;
        let view = statuses.view(lb);
        if view.provisioning_status != ProvisioningStatus::Active
            || view.operating_status == OperatingStatus::Offline
        {
            return Ok(view.status_reason);
        }
        for listener in
            state.children::<Listener, _>(lb.id).filter(|listener| listener.spec.admin_state_up)
        {
            let answers_itself = listener.spec.https_redirect.is_some()
                || !state.policies_of(listener.id).is_empty();
            if listener.spec.default_pool_id.is_none() && !answers_itself {
                return Ok(Some(format!("{} has no default pool", listener.title())));
            }
            for pool in state.pools_behind(listener).filter_map(|id| state.get(id)) {
                if let Some(obstacle) = Pool::obstacle(statuses, state, pool, wanted)? {
                    return Ok(Some(format!("{} has {obstacle}", pool.title())));
                }
            }
        }
        Ok(view.status_reason.filter(|_| view.operating_status == OperatingStatus::Error))
    }
}
