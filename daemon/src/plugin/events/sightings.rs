//! Events that nobody asked for: deploys, failures, and health.

use lbctl_api::link::{Effect, Health, Outcome};
use lbctl_api::model::*;
use lbctl_api::text::count;
use lbctl_api::value::HostName;

use super::about;
use super::changes::full_title;
use crate::plugin::Plugin;
use crate::plugin::live::known::Known;
use crate::plugin::state::State;

/// Keeps one large outage from pushing everything else out of the log.
const MOST_PER_REPORT: usize = 100;

fn deploy(last: Option<&Outcome>, outcome: &Outcome) -> Option<(EventKind, String)> {
    let last = last.filter(|last| !last.is_parked);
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

/// What `now` says that `known` did not, after a report from one host.
fn news(
    state: &State,
    lb: &Record<LoadBalancer>,
    [known, now]: [&Known; 2],
    (host, outcome): (&HostName, Option<&Outcome>),
) -> Vec<Event> {
    let (Some(site), Some(seen)) = (known.sites.get(host), now.observation.as_deref()) else {
        return Vec::new();
    };
    let place = if now.sites.len() > 1 { format!("on {host}: ") } else { String::new() };
    let mut turns: Vec<_> =
        outcome.and_then(|outcome| deploy(site.last(), outcome)).into_iter().collect();
    let states = [known, now].map(|known| known.sites.get(host)?.observation.as_deref());
    match states.map(|seen| seen.is_some_and(|seen| seen.silent)) {
        [false, true] => {
            turns.push((EventKind::ProxySilent, "the proxy has stopped answering".into()))
        }
        [true, false] if seen.running => {
            turns.push((EventKind::ProxyBack, "the proxy answers again".into()))
        }
        _ => {}
    }
    if states.map(|seen| seen.filter(|seen| seen.running).map(|seen| seen.is_standby))
        == [Some(true), Some(false)]
    {
        turns.push((EventKind::Moved, "the standby has taken the address".into()));
    }
    let mut events: Vec<_> = turns
        .into_iter()
        .map(|(kind, message)| about(state, lb, kind, format!("{place}{message}")))
        .collect();
    let was_held = |id| {
        known
            .observation
            .as_ref()
            .and_then(|seen| seen.members.get(id))
            .is_some_and(|was| was.health == Health::Held)
    };
    let mut turns = seen.members.iter().filter_map(|(id, sample)| {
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
    pub(in crate::plugin) fn log_news(
        &self,
        state: &State,
        id: LbId,
        before: &Known,
        report: (&HostName, Option<&Outcome>),
    ) {
        let Some(lb) = state.get(id) else { return };
        let events = news(state, lb, [before, &self.live().known(id)], report);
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
}
