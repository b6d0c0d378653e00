//! Samples each rollout's members, asks its judge, and commits the step that follows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::link::{SyncRequest, Ticket};
use lbctl_api::model::{Pool, PoolId};
use lbctl_api::rpc::{OfRollout, Role, RolloutPlan, RolloutView, Stage};
use lbctl_api::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::judge::{Decision, Judge, time_limit, verdict};
use crate::commit::Writer;
use crate::controllers::supervisor::Controller;
use crate::observed::Observations;
use crate::ops::release::rollout::{self, Progress};
use crate::state::{Rollout, Row, State};
use crate::txn::{Caller, Txn};

/// The time between samples of a step, and of one that has passed.
const WATCHING: Duration = Duration::from_millis(100);
const HOLDING: Duration = Duration::from_secs(1);
/// A request for a sample is repeated after this long, in case its agent has restarted.
const ASK_AGAIN: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(10);

/// Changes with every step, which then gets a new judge.
type StepKey = (Uuid, u64, Stage, u8);

fn key(rollout: &Rollout) -> StepKey {
    (rollout.id, rollout.attempt, rollout.stage, rollout.percent)
}

enum Step {
    Shift(u8),
    Hold,
    Retire,
    End,
    Revert(Error),
}

/// What is known of one step since it began, or since this plugin took over.
#[derive(Clone)]
struct Watch {
    key: StepKey,
    revision: u64,
    judge: Option<Judge>,
    /// For the members of a rollout that this one has replaced.
    heir: Option<Judge>,
    /// When the step began, or else when it was last seen live.
    heard_at: Instant,
    live_at: Option<Instant>,
    passed_at: Option<Instant>,
    asked: Option<(Ticket, Instant)>,
    next_sample: Instant,
    must_cut: bool,
    /// Why the rollout can go neither on nor back.
    dead_end: Option<Error>,
}

#[derive(Clone)]
pub struct Rollouts {
    writer: Writer,
    observed: Arc<Observations>,
    watches: HashMap<PoolId, Watch>,
}

impl Watch {
    fn new(rollout: &Rollout, revision: u64) -> Self {
        let now = Instant::now();
        Self {
            key: key(rollout),
            revision,
            judge: None,
            heir: None,
            heard_at: now,
            live_at: None,
            passed_at: None,
            asked: None,
            next_sample: now,
            must_cut: false,
            dead_end: None,
        }
    }

    /// Whether a new sample has come. It never waits, so that one slow agent delays no other rollout.
    fn sample(
        &mut self,
        observed: &Observations,
        state: &State,
        pool: &Row<Pool>,
        rollout: &Rollout,
    ) -> bool {
        let (lb, now) = (pool.spec.loadbalancer_id, Instant::now());
        if let Some((ticket, at)) = self.asked {
            let known = observed.get(lb);
            let mut living =
                known.hosts.iter().filter(|(host, _)| observed.agents.is_alive(host)).peekable();
            if (living.peek().is_some() || known.hosts.is_empty())
                && living.all(|(_, it)| it.ticket >= ticket)
            {
                let spacing = if self.passed_at.is_some() { HOLDING } else { WATCHING };
                (self.asked, self.next_sample) = (None, now + spacing.max(now - at));
                return true;
            }
        }
        if now >= self.next_sample {
            let cut =
                rollout.members().filter(|id| self.must_cut && rollout.is_leaving(*id)).collect();
            let request = SyncRequest { ticket: observed.ticket(), cut, ..SyncRequest::default() };
            observed.request(state, lb, &request);
            (self.asked, self.next_sample) =
                (self.asked.or(Some((request.ticket, now))), now + ASK_AGAIN);
        }
        false
    }

    fn decide(
        &mut self,
        observed: &Observations,
        state: &State,
        pool: &Row<Pool>,
        rollout: &Rollout,
        plan: &RolloutPlan,
    ) -> Decision {
        let (mut known, now) = (observed.get(pool.spec.loadbalancer_id), Instant::now());
        if rollout.skips_dead_agents {
            known = observed.without_dead_agents(state, known);
        }
        let is_tried = known.hosts.is_empty() || known.attempted_revision() >= self.revision;
        let view = rollout::view(observed, state, (pool.clone(), rollout.clone()));
        let judge = self.judge.get_or_insert_with(|| {
            Judge::new(&view, plan, rollout.is_step_passed).since(&rollout.baseline)
        });
        let failure = known
            .failure()
            .filter(|it| is_tried && rollout.target.keys().any(|id| it.stuck.contains(&id.uuid())));
        match failure {
            _ if rollout.stage == Stage::Reverting => {}
            Some(failure) => {
                return Decision::Revert(verdict(format!(
                    "stored, but not live: {}",
                    failure.reason
                )));
            }
            None if !rollout::has_newcomer(state, rollout) => {
                return Decision::Revert(verdict("no new member is left in service".into()));
            }
            None => {}
        }
        if let Some(plan) = rollout
            .inherited_plan
            .as_ref()
            .filter(|_| rollout.stage == Stage::Shifting && rollout.percent < 100)
        {
            let mut members = view.members.clone();
            members.retain(|it| it.role == Role::Old && rollout.added.contains(&it.id));
            members.iter_mut().for_each(|it| (it.role, it.down) = (Role::New, false));
            let view = RolloutView { members, percent: rollout.percent.max(1), ..view.clone() };
            let heir = self.heir.get_or_insert_with(|| Judge::new(&view, plan, true));
            if let Decision::Revert(why) = heir.decide(&view, plan, self.live_at.map(|at| now - at))
            {
                return Decision::Revert(verdict(format!(
                    "the rollout that this one replaced has failed: {why}"
                )));
            }
        }
        if is_tried {
            (self.heard_at, self.live_at) = (now, self.live_at.or(Some(now)));
        }
        judge.decide(&view, plan, self.live_at.map(|at| now - at))
    }

    /// The step that is due, if any.
    fn run(
        &mut self,
        observed: &Observations,
        state: &State,
        pool: &Row<Pool>,
        rollout: &Rollout,
        plan: &RolloutPlan,
    ) -> Option<Step> {
        let decision = self
            .sample(observed, state, pool, rollout)
            .then(|| self.decide(observed, state, pool, rollout, plan));
        let silence = (self.heard_at.elapsed() > time_limit(plan).get() + HOLDING).then(|| {
            let waiting = observed.statuses(state, pool).waiting_for();
            Error::new(
                ErrorKind::Timeout,
                format!("stored, but not live after {}: {waiting}", time_limit(plan)),
            )
            .hint("if an agent is dead, start it, or run this again with --skip-dead-agents")
        });
        let is_cornered = || {
            rollout::has_no_way_back(state, pool, rollout) && rollout::has_newcomer(state, rollout)
        };
        let decision = match decision {
            Some(Decision::Revert(verdict)) if is_cornered() => {
                let problem =
                    format!("{verdict}; and no old member is left in service to go back to");
                (self.dead_end, self.passed_at) =
                    (Some(Error::new(ErrorKind::DeployFailed, problem)), None);
                None
            }
            Some(decision) => {
                self.dead_end = None;
                Some(decision)
            }
            None => None,
        };
        let activity =
            self.judge.as_ref().map(|it| it.activity.clone()).filter(|it| !it.title.is_empty());
        observed.rollouts.post(
            rollout,
            (
                activity,
                silence.or(self.dead_end.clone()).or_else(|| self.judge.as_ref()?.obstacle.clone()),
            ),
        );
        match decision {
            Some(Decision::Revert(verdict)) => return Some(Step::Revert(verdict)),
            Some(Decision::End) => return Some(Step::End),
            Some(Decision::Advance) => self.passed_at = self.passed_at.or(Some(Instant::now())),
            Some(Decision::Cut) => self.must_cut = true,
            Some(Decision::Wait) | None => {}
        }
        let passed_at = self.passed_at.filter(|_| self.heard_at.elapsed() < HOLDING + ASK_AGAIN)?;
        if rollout.is_held()
            || plan.attended && observed.rollouts.attended_at(rollout.id) <= Some(passed_at)
        {
            return None;
        }
        Some(match plan.steps.iter().copied().find(|step| *step > rollout.percent).unwrap_or(100) {
            100 if plan.hold && rollout.percent < 100 => Step::Hold,
            _ if rollout.percent == 100 => Step::Retire,
            percent => Step::Shift(percent),
        })
    }
}

fn take(txn: &mut Txn, (pool, rollout): Progress, step: Step) -> Result<Progress> {
    let verb = match step {
        Step::Shift(_) => "shift",
        Step::Hold => "hold",
        Step::Retire => "retire",
        Step::End => "end",
        Step::Revert(_) => "revert",
    };
    txn.method = format!("rollout.{verb}");
    match step {
        Step::Shift(percent) => rollout::shift(txn, (pool, rollout), percent),
        Step::Hold => rollout::hold(txn, (pool, rollout)),
        Step::Retire => rollout::retire(txn, (pool, rollout)),
        Step::End => rollout::end(txn, (pool, rollout)),
        Step::Revert(verdict) => {
            rollout::revert(txn, (pool, Rollout { verdict: Some(verdict), ..rollout }))
        }
    }
}

impl Rollouts {
    pub fn new(writer: Writer, observed: Arc<Observations>) -> Self {
        Self { writer, observed, watches: HashMap::new() }
    }

    async fn run_one(&mut self, state: &State, pool: &Row<Pool>, rollout: &Rollout) -> Result<()> {
        let Some(plan) = &rollout.plan else { return Ok(()) };
        let watch = self
            .watches
            .entry(pool.id)
            .or_insert_with(|| Watch::new(rollout, state.revision(pool.spec.loadbalancer_id)));
        let Some(step) = watch.run(&self.observed, state, pool, rollout, plan) else {
            return Ok(());
        };
        let (judged, note) = (watch.key, watch.judge.as_mut().and_then(|judge| judge.note.take()));
        let which = OfRollout { pool_id: pool.id.uuid().into(), rollout_id: Some(rollout.id) };
        let change = move |txn: &mut Txn| match rollout::locate(txn.state(), &which) {
            Ok((pool, mut rollout)) if key(&rollout) == judged => {
                rollout.warnings.extend(note.map(str::to_owned));
                take(txn, (pool, rollout), step).map(drop)
            }
            // A user's change came first.
            _ => Ok(()),
        };
        self.writer.commit(Caller::Daemon, None, change).await.map(drop)
    }
}

impl Controller for Rollouts {
    const NAME: &str = "rollouts";
    const PERIOD: Duration = Duration::from_millis(25);

    async fn run_once(&mut self) -> Result<()> {
        let state = self.writer.state();
        let deployments = state.rolling.iter().filter_map(|lb| state.deployments.get(lb));
        let rollouts: HashMap<_, _> = deployments.flat_map(|it| &it.rollouts).collect();
        self.watches
            .retain(|pool, watch| rollouts.get(pool).is_some_and(|it| key(it) == watch.key));
        self.observed.rollouts.retain(|id| rollouts.values().any(|it| it.id == id));
        if rollouts.is_empty() {
            drop(rollouts);
            drop(state);
            let _ =
                timeout(IDLE, self.writer.snapshots.0.wait_for(|state| !state.rolling.is_empty()))
                    .await;
            return Ok(());
        }
        let mut result = Ok(());
        for (pool, rollout) in
            rollouts.into_iter().filter_map(|(id, it)| Some((state.get(*id)?, it)))
        {
            result = result.and(self.run_one(&state, pool, rollout).await);
        }
        result
    }
}
