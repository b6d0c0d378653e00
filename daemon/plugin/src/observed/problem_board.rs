//! Since when each problem has stood, and whether the event log knows of it.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use lbctl_api::model::*;
use lbctl_api::value::{HostName, Timestamp};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::state::State;

/// A script that builds a load balancer step by step passes through states that deserve no event.
const LOGGED_AFTER: Duration = Duration::from_secs(2);
/// A problem that returns within this time is the same one.
const SOLVED_AFTER: Duration = Duration::from_secs(10);

/// A load balancer. None stands for the store, the plugins and the agents.
pub type Owner = Option<LbId>;
type Key = (Option<Uuid>, ProblemKind, Option<HostName>);

struct Entry {
    problem: Problem,
    /// None while only readers have seen it.
    noticed_at: Option<Timestamp>,
    gone_since: Option<Timestamp>,
    is_logged: bool,
}

impl Entry {
    fn new(problem: Problem) -> Self {
        Self { problem, noticed_at: None, gone_since: None, is_logged: false }
    }
}

fn key(problem: &Problem) -> Key {
    (problem.resource_id, problem.kind, problem.host.clone())
}

fn has_own_event(kind: ProblemKind) -> bool {
    use ProblemKind::*;
    matches!(kind, MemberDown | ProxySilent | DeployFailed | CertificateExpiry | AgentDead)
}

#[derive(Default)]
pub struct ProblemBoard {
    entries: Mutex<HashMap<Owner, HashMap<Key, Entry>>>,
    /// The present problems of the store and the plugins.
    pub of_store: Mutex<Vec<Problem>>,
    /// Why the last write to the store failed, until one succeeds.
    pub write_failure: Mutex<Option<lbctl_api::Error>>,
}

impl ProblemBoard {
    /// Starts with what the event log says is unsolved.
    pub fn new(state: &State) -> Self {
        let mut entries = HashMap::<Owner, HashMap<Key, Entry>>::new();
        for event in state.events.values() {
            let problem = match (event.kind, &event.problem) {
                (_, Some(problem)) => Problem::clone(problem),
                (EventKind::MemberDown | EventKind::MemberUp, _) => Problem {
                    since: event.time,
                    resource_id: event.resource_id,
                    ..Problem::new(
                        ProblemKind::MemberDown,
                        Severity::Warning,
                        String::new(),
                        String::new(),
                    )
                },
                _ => continue,
            };
            let (own, key) = (entries.entry(event.loadbalancer_id).or_default(), key(&problem));
            let is_logged = event.problem.is_some();
            match event.kind.is_recovery() {
                true => own.remove(&key),
                false => own.insert(
                    key,
                    Entry { problem, noticed_at: Some(event.time), gone_since: None, is_logged },
                ),
            };
        }
        entries.retain(|_, own| !own.is_empty());
        Self { entries: entries.into(), ..Self::default() }
    }

    /// `problem` with the time at which anyone first saw it, so that two reads agree.
    pub fn dated(&self, owner: Owner, mut problem: Problem) -> Problem {
        let mut all = self.entries.lock();
        let entry = all.entry(owner).or_default().entry(key(&problem));
        let first = &entry.or_insert_with(|| Entry::new(problem.clone())).problem;
        problem.since = problem.since.min(first.since);
        problem
    }

    /// Takes all of an owner's present problems. Gives those that are due an event, each with its
    /// kind, and whether time alone can bring more.
    pub fn update(
        &self,
        owner: Owner,
        present: Vec<Problem>,
        now: Timestamp,
    ) -> (Vec<(EventKind, Problem)>, bool) {
        let mut all = self.entries.lock();
        let (entries, mut due) = (all.entry(owner).or_default(), Vec::new());
        let keys: HashSet<_> = present.iter().map(key).collect();
        for problem in present {
            let entry = entries.entry(key(&problem)).or_insert_with(|| Entry::new(problem.clone()));
            let noticed_at = *entry.noticed_at.get_or_insert(now);
            (entry.problem, entry.gone_since) =
                (Problem { since: entry.problem.since.min(problem.since), ..problem }, None);
            if !entry.is_logged
                && !has_own_event(entry.problem.kind)
                && now.since(noticed_at) >= LOGGED_AFTER
            {
                entry.is_logged = true;
                due.push((EventKind::ProblemFound, entry.problem.clone()));
            }
        }
        for (_, entry) in entries.iter_mut().filter(|(key, _)| !keys.contains(key)) {
            entry.gone_since.get_or_insert(now);
        }
        let is_solved =
            |entry: &Entry| entry.gone_since.is_some_and(|it| now.since(it) >= SOLVED_AFTER);
        let solved = entries.extract_if(|_, entry| is_solved(entry)).filter(|(_, it)| it.is_logged);
        due.extend(solved.map(|(_, entry)| (EventKind::ProblemSolved, entry.problem)));
        let is_waiting = |it: &Entry| {
            it.gone_since.is_some() || !it.is_logged && !has_own_event(it.problem.kind)
        };
        let is_unsettled = entries.values().any(is_waiting);
        if entries.is_empty() {
            all.remove(&owner);
        }
        (due, is_unsettled)
    }

    pub fn keep(&self, exists: impl Fn(LbId) -> bool) {
        self.entries.lock().retain(|owner, _| owner.is_none_or(&exists));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_that_comes_and_goes_gets_one_pair_of_events_and_keeps_its_start() {
        let (board, at) =
            (ProblemBoard::default(), |second: i64| Timestamp::from_unix_millis(second * 1000));
        let problem = |second| Problem {
            since: at(second),
            ..Problem::new(ProblemKind::MemberSlow, Severity::Warning, String::new(), String::new())
        };
        let mut events = Vec::new();
        for second in 0..40 {
            let present = Vec::from_iter((second < 20 && second % 5 != 4).then(|| problem(second)));
            let due = board.update(None, present, at(second)).0;
            events.extend(due.into_iter().map(|(kind, it)| (second, kind, it.since)));
        }
        assert_eq!(
            events,
            [(2, EventKind::ProblemFound, at(0)), (29, EventKind::ProblemSolved, at(0))]
        );
        assert_eq!(board.dated(None, problem(50)).since, at(50));
        assert_eq!(board.dated(None, problem(51)).since, at(50), "a second read agrees");
    }
}
