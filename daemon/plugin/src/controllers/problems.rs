//! Dates problems, and logs when they begin and end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lbctl_api::Result;
use lbctl_api::model::{Event, EventKind, LbId, Problem};
use lbctl_api::value::Timestamp;
use tokio::time::Instant;

use super::supervisor::Controller;
use crate::commit::Writer;
use crate::observed::{Observations, StatusKey, Statuses};
use crate::state::event_about;

/// Keeps one large outage from pushing everything else out of the log.
const MOST_EVENTS_AT_ONCE: usize = 20;

/// A change can become overdue with no commit and no report.
const SURVEY_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Problems {
    writer: Writer,
    observed: Arc<Observations>,
    /// The load balancers that need no look until their key changes.
    settled: HashMap<LbId, StatusKey>,
    /// When all were last looked at, with what they all depend on.
    surveyed: Option<(Instant, (u64, usize))>,
}

impl Problems {
    pub fn new(writer: Writer, observed: Arc<Observations>) -> Self {
        Self { writer, observed, settled: HashMap::new(), surveyed: None }
    }

    /// `about` makes an event for the problems' owner.
    fn log(&self, due: Vec<(EventKind, Problem)>, about: impl Fn(EventKind, String) -> Event) {
        let event = |(kind, problem): (EventKind, Problem)| {
            let lead = if kind == EventKind::ProblemSolved { "no longer: " } else { "" };
            let message = format!("{lead}{}", problem.message);
            tracing::warn!(kind = %problem.kind, "{message}");
            let (resource_type, resource_id) = (problem.resource_type, problem.resource_id);
            Event {
                resource_type,
                resource_id,
                problem: Some(problem.into()),
                ..about(kind, message)
            }
        };
        let events: Vec<_> = due.into_iter().take(MOST_EVENTS_AT_ONCE).map(event).collect();
        if !events.is_empty() {
            self.writer
                .commit_in_background(|txn| events.into_iter().try_for_each(|it| txn.log(it)));
        }
    }
}

impl Controller for Problems {
    const NAME: &str = "problems";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn run_once(&mut self) -> Result<()> {
        let (state, board, now) = (self.writer.state(), &self.observed.problems, Timestamp::now());
        let alive = state.agents.keys().filter(|host| self.observed.agents.is_alive(host)).count();
        let shared = (self.observed.outside_version.load(Ordering::Relaxed), alive);
        let mut ids = std::mem::take(&mut *self.observed.stirred.lock());
        if self.surveyed.is_none_or(|(at, was)| was != shared || at.elapsed() > SURVEY_INTERVAL) {
            self.surveyed = Some((Instant::now(), shared));
            self.settled.retain(|id, _| state.deployments.contains_key(id));
            board.keep(|id| state.deployments.contains_key(&id));
            ids.extend(state.deployments.keys());
        }
        // What was stirred may be newer than the state that was read first.
        let state = self.writer.state();
        for lb in ids.into_iter().filter_map(|id| state.get(id)) {
            tokio::task::coop::consume_budget().await;
            let statuses = Statuses::new(&state, &self.observed, Some(lb.id));
            let key = statuses.status_key();
            if self.settled.get(&lb.id) == Some(&key) {
                continue;
            }
            let (due, is_unsettled) = board.update(Some(lb.id), statuses.lb_problems(lb), now);
            match is_unsettled {
                true => {
                    self.observed.stirred.lock().insert(lb.id);
                    self.settled.remove(&lb.id)
                }
                false => self.settled.insert(lb.id, key),
            };
            self.log(due, |kind, message| event_about(&state, lb, kind, message));
            tokio::task::yield_now().await;
        }
        self.log(board.update(None, self.observed.shared_problems(&state), now).0, Event::new);
        Ok(())
    }
}
