//! The latest report on one load balancer from each of its hosts, and their combined state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use lbctl_api::link::*;
use lbctl_api::model::*;
use lbctl_api::rpc::LogLine;
use lbctl_api::value::{HostName, Timestamp};
use tokio::time::Instant;
use uuid::Uuid;

use super::rates::Rates;
use crate::state::{Checkpoint, Deployment};

/// Enough for a waiting client to find the pass that applied its change.
const OUTCOMES_KEPT: usize = 16;

/// The load balancer on one host.
#[derive(Clone, Debug, Default)]
pub struct HostStatus {
    pub ticket: Ticket,
    /// Oldest first.
    pub outcomes: VecDeque<Arc<Outcome>>,
    pub observation: Option<Arc<Observation>>,
    pub is_leaving: bool,
    /// The host's agent is dead.
    pub is_stale: bool,
    observed_at: Option<Instant>,
}

#[derive(Clone, Debug, Default)]
pub struct ObservedState {
    pub hosts: BTreeMap<HostName, HostStatus>,
    /// The merged observation of all hosts.
    pub observation: Option<Arc<Observation>>,
    failure: Option<Arc<Failure>>,
    /// Why the load balancer cannot be moved off a dead agent.
    pub move_blocker: Option<String>,
    pub checkpoint: Checkpoint,
    pub config: Option<Arc<str>>,
    /// Oldest first.
    pub logs: imbl::Vector<LogLine>,
    pub rates: Rates,
    /// Rises whenever a status may have changed.
    pub status_version: u64,
}

impl HostStatus {
    pub fn last(&self) -> Option<&Outcome> {
        self.outcomes.back().map(AsRef::as_ref)
    }

    pub fn is_parked(&self) -> bool {
        self.last().is_some_and(|last| last.is_parked)
    }

    /// Whether clients are served here now.
    fn is_active(&self) -> bool {
        self.serves() && self.observation.as_ref().is_some_and(|it| !it.silent && !it.is_standby)
    }

    /// Whether this host gets new clients, or is ready to.
    fn serves(&self) -> bool {
        let is_finishing = self.last().is_some_and(|last| last.duty == Duty::Finish);
        !self.is_stale
            && !is_finishing
            && self.observation.as_ref().is_some_and(|seen| seen.running)
    }
}

impl ObservedState {
    pub fn new(checkpoint: Option<&Checkpoint>) -> Self {
        Self { checkpoint: checkpoint.cloned().unwrap_or_default(), ..Self::default() }
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_deref()
    }

    /// The hosts that are not leaving.
    pub fn bound(&self) -> impl Iterator<Item = (&HostName, &HostStatus)> {
        self.hosts.iter().filter(|(_, on_host)| !on_host.is_leaving)
    }

    /// When the host that has been quiet for longest last reported.
    pub fn observed_at(&self) -> Option<Instant> {
        self.hosts.values().filter(|it| !it.is_stale).map(|it| it.observed_at).min()?
    }

    /// The last observation of each living host that is neither arriving nor leaving.
    pub fn reporting(&self) -> impl Iterator<Item = (&HostName, &Observation)> {
        let settled = self.bound().filter(|(_, it)| !it.is_stale && !it.is_parked());
        settled.filter_map(|(host, it)| Some((host, it.observation.as_deref()?)))
    }

    /// Whether some host serves clients now.
    pub fn is_served(&self) -> bool {
        self.hosts.values().any(HostStatus::is_active)
    }

    /// The hosts whose view of the members decides what clients get.
    pub fn deciding(&self) -> impl Iterator<Item = &HostName> {
        self.hosts.iter().filter(|(_, on_host)| on_host.is_active()).map(|(host, _)| host)
    }

    /// The newest revision that every agent has tried.
    pub fn attempted_revision(&self) -> u64 {
        let tried = |(_, on_host): (_, &HostStatus)| {
            on_host.last().map_or(self.checkpoint.applied_revision, |last| last.revision)
        };
        self.bound().map(tried).min().unwrap_or(self.checkpoint.applied_revision)
    }

    /// Whether no host is still arriving or leaving.
    pub fn is_at_rest(&self) -> bool {
        self.hosts.values().all(|on_host| !on_host.is_leaving && !on_host.is_parked())
    }

    pub fn is_bound_as(&self, deployment: &Deployment) -> bool {
        let is_in_place = |host| {
            self.hosts
                .get(host)
                .is_some_and(|on_host| on_host.is_leaving == deployment.leaving.contains_key(host))
        };
        self.hosts.len() == deployment.hosts().count() && deployment.hosts().all(is_in_place)
    }

    pub fn rebind(&mut self, deployment: &Deployment) {
        let mut before = std::mem::take(&mut self.hosts);
        for host in deployment.hosts() {
            let on_host = HostStatus {
                is_leaving: deployment.leaving.contains_key(host),
                ..before.remove(host).unwrap_or_default()
            };
            self.hosts.insert(host.clone(), on_host);
        }
        self.checkpoint.keep_hosts(|host| self.hosts.contains_key(host));
        self.move_blocker = None;
        self.status_version += 1;
        self.add_up();
    }

    pub fn mark_stale(&mut self, host: &HostName) {
        self.hosts.entry(host.clone()).and_modify(|on_host| on_host.is_stale = true);
        self.status_version += 1;
        self.add_up();
    }

    pub fn record(&mut self, host: &HostName, mut report: StateReport) {
        let Some(on_host) = self.hosts.get_mut(host) else { return };
        report.observation.symptoms.sort_by_key(|symptom| symptom.subject);
        on_host.observed_at = Some(Instant::now());
        on_host.ticket = on_host.ticket.max(report.ticket);
        let mut is_same = on_host
            .observation
            .as_ref()
            .is_some_and(|last| last.has_same_states(&report.observation));
        if std::mem::take(&mut on_host.is_stale) {
            (is_same, self.move_blocker) = (false, None);
        }
        if let Some(outcome) = report.outcome {
            is_same &= on_host.last().is_some_and(|last| {
                (last.revision, &last.failure, last.duty)
                    == (outcome.revision, &outcome.failure, outcome.duty)
            });
            if on_host.outcomes.len() == OUTCOMES_KEPT {
                on_host.outcomes.pop_front();
            }
            on_host.outcomes.push_back(Arc::new(outcome));
        }
        if let Some(config) =
            report.config.filter(|config| !config.is_empty() || !on_host.is_parked())
        {
            self.config = Some(config.into());
        }
        for line in report.logs {
            // Start ids from the current time, so that a client's cursor stays valid across a
            // restart.
            let id = self
                .logs
                .back()
                .map_or(Timestamp::now().unix_millis().cast_unsigned() * 1000, |last| last.id + 1);
            self.logs.push_back(LogLine { id, host: host.to_string(), ..line });
            if self.logs.len() > LOG_LINES_KEPT {
                self.logs.pop_front();
            }
        }
        self.status_version += u64::from(!is_same);
        self.checkpoint.record(host, on_host.observation.insert(Arc::new(report.observation)));
        self.add_up();
        if let Some(seen) = &self.observation {
            self.checkpoint.note_health(seen);
            self.rates.record(seen, Instant::now(), Timestamp::now());
        }
    }

    fn add_up(&mut self) {
        let is_alone = self.hosts.len() == 1;
        let mut failure: Option<Failure> = None;
        for (host, on_host) in self.bound() {
            if let Some(Failure { reason, stuck }) =
                on_host.last().and_then(|last| last.failure.as_ref())
            {
                let reason = if is_alone { reason.clone() } else { format!("on {host}: {reason}") };
                failure
                    .get_or_insert(Failure { reason, stuck: BTreeSet::new() })
                    .stuck
                    .extend(stuck);
            }
        }
        if failure.is_none() {
            self.checkpoint.applied_revision = self.attempted_revision();
        }
        self.failure = failure.map(Arc::new);
        self.observation = match self.hosts.values().next().filter(|_| is_alone) {
            Some(only) => only.observation.clone(),
            None => merge(&self.hosts).map(Arc::new),
        };
    }
}

/// Traffic is summed, and each state is the worst among the hosts that clients reach.
fn merge(hosts: &BTreeMap<HostName, HostStatus>) -> Option<Observation> {
    let badness = |health| {
        [
            Health::Up,
            Health::Unmonitored,
            Health::Presumed,
            Health::Held,
            Health::Disabled,
            Health::Absent,
            Health::Down,
        ]
        .iter()
        .position(|other| *other == health)
    };
    let any_serves = hosts.values().any(HostStatus::serves);
    let any_is_active = hosts.values().any(HostStatus::is_active);
    let mut seen: Vec<_> = hosts
        .iter()
        .filter_map(|(host, on_host)| Some((host, on_host, on_host.observation.as_deref()?)))
        .collect();
    // Sort serving hosts first. They decide the states; the other hosts only add traffic.
    seen.sort_by_key(|(_, on_host, seen)| (!on_host.is_active(), !on_host.serves(), !seen.running));
    let mut all = Observation {
        is_standby: true,
        proxy_version: seen.first()?.2.proxy_version.clone(),
        ..Observation::default()
    };
    for (host, on_host, seen) in seen {
        let counts = on_host.serves() || !any_serves && seen.running;
        let traffic = |traffic: Traffic| {
            if on_host.is_stale {
                Traffic { counters: traffic.counters, ..Traffic::default() }
            } else {
                traffic
            }
        };
        all.ledger = Uuid::from_u128(all.ledger.as_u128() ^ seen.ledger.as_u128());
        all.total += traffic(seen.total);
        if counts {
            all.running |= seen.running;
            all.is_standby &= seen.is_standby;
            all.capacity = all.capacity.into_iter().chain(seen.capacity).min();
            all.old_workers += seen.old_workers;
            all.still_reachable.extend(&seen.still_reachable);
        }
        // A standby, or a frozen proxy beside one that works, says nothing about what clients get.
        let counts = counts && (on_host.is_active() || !any_is_active);
        all.silent |= counts && seen.silent;
        for (id, timings) in &seen.timings {
            let sum = all.timings.entry(*id).or_default();
            sum.total += &timings.total;
            if !on_host.is_stale {
                sum.recent += &timings.recent;
            }
        }
        for (id, sample) in &seen.listeners {
            let sum = all
                .listeners
                .entry(*id)
                .or_insert(ListenerSample { traffic: Traffic::default(), ..*sample });
            sum.traffic += traffic(sample.traffic);
            if counts && (sample.state == ListenerState::Full || sum.state == ListenerState::Absent)
            {
                sum.state = sample.state;
            }
        }
        for (id, sample) in &seen.pools {
            let sum = all.pools.entry(*id).or_default();
            sum.traffic += traffic(sample.traffic);
            sum.present |= counts && sample.present;
        }
        for (id, sample) in &seen.members {
            let sum = all.members.entry(*id).or_insert(MemberSample {
                traffic: Traffic::default(),
                lingering: 0,
                ..sample.clone()
            });
            sum.traffic += traffic(sample.traffic);
            sum.lingering += if on_host.is_stale { 0 } else { sample.lingering };
            if counts && sum.health != sample.health {
                let is_worse = badness(sample.health) > badness(sum.health);
                if is_worse {
                    (sum.health, sum.last_check) = (sample.health, sample.last_check.clone());
                }
                let side = if is_worse { "on" } else { "but not on" };
                if let Some(check) = sum.last_check.as_mut().filter(|check| !check.contains(" on "))
                {
                    *check += &format!(", {side} {host}");
                }
            }
        }
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_add_up_and_a_dead_one_keeps_its_totals_but_loses_its_say() {
        let (member, mut deployment, mut known) =
            (MemberId::random(), Deployment::default(), ObservedState::default());
        for (host, health) in [("a", Health::Up), ("b", Health::Down)] {
            let (host, mut traffic) =
                (host.parse().unwrap(), Traffic { active_connections: 1, ..Traffic::default() });
            traffic.counters.total_requests = 10;
            deployment.bind(&host);
            known.rebind(&deployment);
            let members = [(
                member,
                MemberSample { health, last_check: Some("got 503".into()), traffic, lingering: 0 },
            )]
            .into();
            let observation = Observation {
                running: true,
                ledger: Uuid::new_v4(),
                total: traffic,
                members,
                ..Observation::default()
            };
            known.record(
                &host,
                StateReport {
                    loadbalancer: LbId::random(),
                    ticket: Ticket(1),
                    outcome: None,
                    observation,
                    config: None,
                    logs: Vec::new(),
                },
            );
        }
        let sum = |known: &ObservedState| {
            let sample = &known.observation.as_ref().unwrap().members[&member];
            (sample.health, sample.held(), known.checkpoint.total().total_requests)
        };
        assert_eq!(sum(&known), (Health::Down, 2, 20));
        assert_eq!(
            known.observation.as_ref().unwrap().members[&member].last_check.as_deref(),
            Some("got 503, on b")
        );
        known.mark_stale(&deployment.agents[1]);
        assert_eq!(sum(&known), (Health::Up, 1, 20));
        deployment.forget(&"b".parse().unwrap());
        known.rebind(&deployment);
        assert_eq!(sum(&known), (Health::Up, 1, 20));
    }
}
