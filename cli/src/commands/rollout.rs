//! `pool rollout`: starts a rollout in the daemon, and shows how it goes.

use std::time::{Duration, Instant};

use clap::Args;
use lbctl_api::model::Member;
use lbctl_api::rpc::{
    BeginRollout, Condition, Locator, OfRollout, Role, RolloutActivity, RolloutPlan, RolloutSequel,
    RolloutView, Stage, WaitFor, methods,
};
use lbctl_api::text::shell_word;
use lbctl_api::value::Span;
use lbctl_api::{Error, ErrorKind, Result, shorthand};
use serde_json::{Value, json};

use super::drain::Force;
use super::flags::reference;
use crate::output::{Output, Progress, typed};
use crate::session::Session;

const POLL: Duration = Duration::from_millis(100);
/// The flags that describe a new rollout.
const PLAN: [&str; 7] =
    ["to", "steps", "pause", "max_error_rate", "max_latency", "min_requests", "hold"];

#[derive(Args)]
pub struct Rollout {
    /// The name or id of the pool
    pool: String,
    /// The pool's members after the rollout, as ADDRESS:PORT[,weight=N][,name=NAME]
    #[arg(long, value_name = "ADDRESS:PORT", num_args = 1.., required_unless_present_any = ["abort", "promote"])]
    to: Vec<String>,
    /// The new members' percentage of traffic at each step, such as 10,50,100 [default: all at
    /// once]
    #[arg(long, value_name = "PERCENT,...", value_delimiter = ',', value_parser = percent)]
    steps: Vec<u8>,
    /// How long to watch each step [default: 10s with --steps or a --max flag, else 0]
    #[arg(long, value_name = "DURATION")]
    pause: Option<Span>,
    /// Roll back if the new members' error rate in a step exceeds this, such as 2% or 0.02
    #[arg(long, value_name = "RATE", value_parser = rate)]
    max_error_rate: Option<f64>,
    /// Roll back if a new member's mean response time exceeds this
    #[arg(long, value_name = "DURATION")]
    max_latency: Option<Span>,
    /// Pass a step only once the new members have had this many requests in it
    #[arg(long, value_name = "N")]
    min_requests: Option<u64>,
    /// Stop before 100%, and stay there under the guards until --promote or --abort
    #[arg(long)]
    hold: bool,
    #[command(flatten)]
    force: Force,
    /// Finish a rollout that is held or was interrupted
    #[arg(long, conflicts_with_all = PLAN, conflicts_with = "abort")]
    promote: bool,
    /// Roll back the rollout that is under way
    #[arg(long, conflicts_with_all = PLAN)]
    abort: bool,
}

fn percent(text: &str) -> Result<u8, &'static str> {
    text.trim()
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|number| (1..=100).contains(number))
        .ok_or("use whole numbers from 1 to 100")
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.strip_suffix('%').map_or_else(
        || text.parse(),
        |percent| percent.parse().map(|percent: f64| percent / 100.0),
    );
    rate.ok()
        .filter(|rate| (0.0..1.0).contains(rate))
        .ok_or("use a percentage below 100 such as 2%, or a fraction below 1 such as 0.02")
}

/// Prints each activity, note and verdict of a rollout once.
#[derive(Default)]
struct Narrator {
    bar: Option<(String, Progress)>,
    notes_told: usize,
    is_verdict_told: bool,
}

impl Narrator {
    fn tell(&mut self, out: &Output, view: &RolloutView) {
        if let Some(verdict) = view.verdict.as_ref().filter(|_| !self.is_verdict_told) {
            (self.bar, self.is_verdict_told) = (None, true);
            out.note(&format!("rolling back: {verdict}"));
        }
        let is_past = |(title, _): &mut (String, _)| {
            view.activity.as_ref().is_none_or(|now| now.title != *title)
        };
        self.bar.take_if(is_past).into_iter().for_each(|(_, bar)| bar.finish());
        for note in view.notes.iter().skip(self.notes_told) {
            out.warn("warning", &Error::internal(note));
        }
        self.notes_told = view.notes.len();
        // Just after a verdict, the activity may still be the step that failed.
        let is_current = |it: &&RolloutActivity| {
            view.stage != Stage::Reverting || it.title.starts_with("draining")
        };
        if let Some(now) = view.activity.as_ref().filter(is_current) {
            let (_, bar) = self.bar.get_or_insert_with(|| {
                (now.title.clone(), out.progress(now.title.clone(), now.length))
            });
            bar.show(now.position, now.detail.clone());
        }
    }
}

/// Follows the rollout until it ends or holds. A restart of the daemon does not interrupt that.
fn follow(session: &mut Session, first: &RolloutView) -> Result<Value> {
    let which =
        OfRollout { pool_id: first.pool_id.uuid().into(), rollout_id: Some(first.rollout_id) };
    let (mut narrator, mut heard_at) =
        (Narrator { notes_told: first.notes.len(), ..Narrator::default() }, Instant::now());
    loop {
        let asked_at = Instant::now();
        match session.call::<methods::RolloutFollow>(which.clone()) {
            Ok(reply) => {
                let view = reply.typed()?;
                narrator.tell(&session.out, &view);
                if view.held || matches!(view.stage, Stage::Done | Stage::Reverted) {
                    return Ok(reply.0);
                }
                view.obstacle.map_or(Ok(()), Err)?;
                heard_at = Instant::now();
            }
            Err(error)
                if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Timeout)
                    && heard_at.elapsed() < session.timeout().get() =>
            {
                session.disconnect()
            }
            Err(error) => return Err(error),
        }
        // A large pool is asked less often.
        std::thread::sleep(asked_at.elapsed().clamp(POLL, 5 * POLL));
    }
}

fn await_health(session: &mut Session, view: &RolloutView) -> Result<()> {
    for member in view.members.iter().filter(|it| it.role != Role::Old && !it.healthy) {
        let wanted = WaitFor {
            condition: Condition::Online,
            min: None,
            timeout: Some(session.timeout()),
            skip_dead_agents: session.skips_dead_agents(),
        };
        session
            .call::<methods::Wait<Member>>((Locator::new(member.id.uuid().into(), None), wanted))?;
    }
    Ok(())
}

fn finish(session: &Session, reply: &Value, note: &str) -> Result<()> {
    session.out.note(note);
    session.out.data(reply, || Ok(String::new()))
}

impl Rollout {
    /// Starts, promotes or aborts the rollout.
    fn ask(&self, session: &mut Session, which: OfRollout) -> Result<Value> {
        let (attended, force_after) = (session.waits(), self.force.force_after);
        let drain_timeout =
            if attended { Some(self.force.begin(session)?.time_limit) } else { None };
        let sequel = RolloutSequel { attended, drain_timeout, force_after };
        if self.abort {
            return Ok(session.call::<methods::RolloutAbort>((which, sequel))?.0);
        }
        if self.promote {
            return Ok(session.call::<methods::RolloutPromote>((which, sequel))?.0);
        }
        let to = self.to.iter().map(|text| shorthand::member(text)).collect::<Result<_>>()?;
        let Self { pause, max_error_rate, max_latency, min_requests, hold, .. } = *self;
        let plan = RolloutPlan {
            steps: self.steps.clone(),
            pause,
            max_error_rate,
            max_latency,
            min_requests,
            hold,
            attended,
            timeout: Some(session.timeout()),
            drain_timeout,
            force_after,
        };
        Ok(session
            .call::<methods::RolloutStart>((BeginRollout { pool_id: which.pool_id, to }, plan))?
            .0)
    }

    pub fn run(self, session: &mut Session) -> Result<()> {
        // A rollout is safe to repeat without a request id. With one, the daemon would replay an
        // outdated reply to the first step.
        session.drop_request_id();
        let which = OfRollout { pool_id: reference("pool_id", &self.pool)?, rollout_id: None };
        let first = match self.ask(session, which.clone()) {
            Err(error) if error.field.as_deref() == Some("rollout_id") && self.abort => {
                // An earlier abort may be stored, and not be live yet.
                match session.call::<methods::RolloutFollow>(which) {
                    Err(error) if error.kind != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
                return finish(session, &json!({"changed": false}), &format!("{error}: no change"));
            }
            // The rollout may have ended since it was held.
            Err(error) if error.field.as_deref() == Some("rollout_id") => {
                let mut last = session.call::<methods::RolloutFollow>(which)?.0;
                last["changed"] = false.into();
                return self.conclude(session, &last);
            }
            reply => reply?,
        };
        let view: RolloutView = typed(&first)?;
        if view.stage == Stage::Done {
            if session.waits() {
                await_health(session, &view)?;
            }
            return finish(
                session,
                &first,
                &format!("pool {} already has these members: no change", view.pool_name),
            );
        }
        if !view.monitored && !self.abort && !self.promote {
            session
                .out
                .note("the pool has no monitor, so its new members count as healthy unchecked");
        }
        if !session.waits() {
            return finish(
                session,
                &first,
                &format!(
                    "lbd goes on with the rollout of pool {}; `lbctl events` shows how",
                    view.pool_name
                ),
            );
        }
        let unfinished = |error: Error| {
            match error.kind {
            ErrorKind::Conflict => error,
            ErrorKind::DeployFailed => {
                error.hint("enable or add an old member, or roll out to other members")
            }
            _ => error.hint(format!(
                "the pool keeps serving; run this again to finish, or `lbctl pool rollout {} --abort`",
                shell_word(&self.pool)
            )),
        }
        };
        let mut last = follow(session, &view).map_err(unfinished)?;
        (last["changed"], last["effect"]) = (true.into(), first["effect"].clone());
        self.conclude(session, &last)
    }

    fn conclude(&self, session: &Session, reply: &Value) -> Result<()> {
        let RolloutView { pool_name: name, stage, percent, verdict, members, .. } = typed(reply)?;
        let promote =
            format!("`lbctl pool rollout {} --promote` finishes it", shell_word(&self.pool));
        match stage {
            Stage::Done => finish(session, reply, &format!("pool {name} is rolled out")),
            Stage::Reverted if self.abort => {
                finish(session, reply, &format!("pool {name} is back as it was"))
            }
            Stage::Reverted => {
                let why = verdict.unwrap_or_else(|| {
                    Error::new(ErrorKind::RolledBack, "the rollout was aborted")
                });
                Err(Error { message: format!("rolled back: {why}"), ..why }.hint(
                    if members.is_empty() {
                        "the pool has no members, as before"
                    } else {
                        "the old members serve as before"
                    },
                ))
            }
            _ if self.hold => {
                finish(session, reply, &format!("pool {name} holds at {percent}%; {promote}"))
            }
            _ => Err(Error::conflict(format!(
                "the rollout of pool {name} was begun with --hold, and holds at {percent}%"
            ))
            .hint(promote)),
        }
    }
}
