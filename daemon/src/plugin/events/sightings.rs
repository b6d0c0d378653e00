//! Events that nobody asked for: deploys, failures, health, and agents coming and going.

use std::time::Duration;

use lbctl_api::Result;
use lbctl_api::link::{Effect, Health, Outcome, StateReport};
use lbctl_api::model::*;
use lbctl_api::text::count;

use super::about;
use super::changes::full_title;
use crate::plugin::live::{AGENT_DOWN_TIME, Known};
use crate::plugin::records::AgentRecord;
use crate::plugin::state::State;
use crate::plugin::{Caller, Plugin};

/// Keeps one large outage from pushing everything else out of the log.
const MOST_PER_REPORT: usize = 100;

fn deploy(known: &Known, outcome: &Outcome) -> Option<(EventKind, String)> {
    let last = known.outcomes.back();
    let last_failure = last.and_then(|last| Some((last.revision, &last.failure.as_ref()?.reason)));
    let revision = outcome.revision;
    if let Some(failure) = &outcome.failure {
        let is_new = last_failure != Some((revision, &failure.reason));
        return is_new.then(|| {
            (EventKind::DeployFailed, format!("revision {revision} failed: {}", failure.reason))
        });
    }
    let is_repeat = last.is_some_and(|last| last.revision == revision) && last_failure.is_none();
    let how = match outcome.effect {
        Effect::Start if is_repeat => {
            return Some((EventKind::ProxyRestarted, "the proxy died and was restarted".into()));
        }
        Effect::Nothing if last_failure.is_none() => return None,
        Effect::Nothing | Effect::Runtime => "with no reload",
        Effect::Reload => "after a reload",
        Effect::Start => "proxy started",
        Effect::Stop => "proxy stopped",
    };
    Some((EventKind::Deployed, format!("revision {revision} is live, {how}")))
}

/// What `report` says that `known` did not.
fn news(state: &State, known: &Known, report: &StateReport) -> Vec<Event> {
    let Some(lb) = state.get(report.loadbalancer) else { return Vec::new() };
    let deployed = report.outcome.as_ref().and_then(|outcome| deploy(known, outcome));
    let mut events: Vec<_> =
        deployed.map(|(kind, message)| about(state, lb, kind, message)).into_iter().collect();
    match (known.observation.as_ref().is_some_and(|was| was.silent), report.observation.silent) {
        (false, true) => events.push(about(
            state,
            lb,
            EventKind::ProxySilent,
            "the proxy has stopped answering".into(),
        )),
        (true, false) if report.observation.running => {
            events.push(about(state, lb, EventKind::ProxyBack, "the proxy answers again".into()))
        }
        _ => {}
    }
    let was_held = |id| {
        known
            .observation
            .as_ref()
            .and_then(|seen| seen.members.get(id))
            .is_some_and(|was| was.health == Health::Held)
    };
    let mut turns = report.observation.members.iter().filter_map(|(id, sample)| {
        let (kind, word) = match (sample.health, known.checkpoint.down.contains(id)) {
            (Health::Down, false) => (EventKind::MemberDown, "down"),
            (Health::Up, was_down) if was_down || was_held(id) => (EventKind::MemberUp, "up"),
            _ => return None,
        };
        let (member, reason) =
            (state.get(*id)?, sample.last_check.as_deref().unwrap_or("no result yet"));
        Some(about(
            state,
            member,
            kind,
            format!("{} is {word}: {reason}", full_title(state, member)),
        ))
    });
    events.extend(turns.by_ref().take(MOST_PER_REPORT));
    let (down, up): (Vec<_>, Vec<_>) = turns.partition(|event| event.kind == EventKind::MemberDown);
    for (rest, kind, word) in
        [(down, EventKind::MemberDown, "down"), (up, EventKind::MemberUp, "up")]
    {
        events.extend((!rest.is_empty()).then(|| {
            about(state, lb, kind, format!("{} went {word}", count(rest.len(), "more member")))
        }));
    }
    events
}

impl Plugin {
    pub(in crate::plugin) fn log_news(&self, state: &State, report: &StateReport) {
        let events = news(state, &self.live().known(report.loadbalancer), report);
        for event in events
            .iter()
            .filter(|event| matches!(event.kind, EventKind::MemberDown | EventKind::MemberUp))
        {
            tracing::info!(lb = event.loadbalancer_name.as_deref(), "{}", event.message);
        }
        if !events.is_empty() {
            self.commit_unattended(|txn| events.into_iter().try_for_each(|event| txn.log(event)));
        }
    }

    /// After a start, agents get one whole dead period to be heard from.
    pub(in crate::plugin) async fn keep_watching_agents(&self) {
        tokio::time::sleep(AGENT_DOWN_TIME).await;
        loop {
            if self
                .state()
                .agents
                .values()
                .any(|agent| agent.lost == self.live().is_alive(&agent.host))
            {
                let _ = self
                    .note_liveness()
                    .await
                    .inspect_err(|error| tracing::warn!(%error, "cannot log an agent's state"));
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    async fn note_liveness(&self) -> Result<()> {
        let noted = self.commit(Caller::Daemon, None, |txn| {
            for agent in txn.state().agents.clone().values() {
                let (host, lost) = (&agent.host, !txn.context.live.is_alive(&agent.host));
                if lost != agent.lost {
                    txn.log(match lost {
                        true => Event::new(
                            EventKind::AgentLost,
                            format!("agent {host} has stopped reporting"),
                        ),
                        false => Event::new(EventKind::AgentBack, format!("agent {host} is back")),
                    })?;
                    txn.put_agent(AgentRecord { lost, ..agent.clone() })?;
                }
            }
            Ok(())
        });
        noted.await.map(drop)
    }
}
