//! The latest report on one load balancer from each of its hosts, and their combined state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lbctl_api::link::*;
use lbctl_api::model::*;
use lbctl_api::rpc::LogLine;
use lbctl_api::value::{HostName, Timestamp};
use tokio::time::Instant;

use super::hosts::{HostStatus, merge};
use super::rates::Rates;
use crate::state::{Checkpoint, Deployment};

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

    pub fn without(&self, hosts: &[HostName]) -> Self {
        let mut rest = self.clone();
        rest.hosts.retain(|host, _| !hosts.contains(host));
        rest.add_up();
        rest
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
            on_host.add(outcome);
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

    /// A copy whose observations have only these members, and the states of the proxies.
    pub fn about(&self, ids: &[MemberId]) -> Self {
        let part = |seen: &Arc<Observation>| {
            let members = ids.iter().filter_map(|id| Some((*id, seen.members.get(id)?.clone())));
            let Observation { running, silent, is_standby, .. } = **seen;
            Arc::new(Observation {
                running,
                silent,
                is_standby,
                members: members.collect(),
                ..Observation::default()
            })
        };
        let on_host = |it: &HostStatus| HostStatus {
            observation: it.observation.as_ref().map(part),
            ..it.clone()
        };
        let mut checkpoint = Checkpoint::default();
        checkpoint.down.extend(ids.iter().filter(|id| self.checkpoint.down.contains(id)));
        Self {
            hosts: self.hosts.iter().map(|(host, it)| (host.clone(), on_host(it))).collect(),
            observation: self.observation.as_ref().map(part),
            checkpoint,
            ..Self::default()
        }
    }

    pub fn record_patch(
        &mut self,
        host: &HostName,
        PatchReport { ticket, outcome, members, .. }: PatchReport,
    ) {
        fn put(seen: &mut Option<Arc<Observation>>, id: MemberId, sample: Option<MemberSample>) {
            let Some(members) = seen.as_mut().map(|it| &mut Arc::make_mut(it).members) else {
                return;
            };
            match sample {
                Some(sample) => members.insert(id, sample),
                None => members.remove(&id),
            };
        }
        let (ids, is_alone) = (Vec::from_iter(members.keys().copied()), self.hosts.len() == 1);
        let Some(on_host) = self.hosts.get_mut(host) else { return };
        on_host.ticket = on_host.ticket.max(ticket);
        on_host.add(outcome);
        // While it shares the host's observation, a change to that would copy it.
        self.observation.take_if(|_| is_alone);
        members.into_iter().for_each(|(id, sample)| put(&mut on_host.observation, id, sample));
        if is_alone {
            self.observation.clone_from(&on_host.observation);
        } else {
            let mut merged = merge(&self.about(&ids).hosts).unwrap_or_default().members;
            ids.iter().for_each(|id| put(&mut self.observation, *id, merged.remove(id)));
        }
        for id in ids {
            self.checkpoint
                .note_member(id, self.observation.as_ref().and_then(|it| it.members.get(&id)));
        }
        self.status_version += 1;
        self.note_failure();
    }

    fn note_failure(&mut self) {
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
    }

    fn add_up(&mut self) {
        self.note_failure();
        self.observation = match self.hosts.values().next().filter(|_| self.hosts.len() == 1) {
            Some(only) => only.observation.clone(),
            None => merge(&self.hosts).map(Arc::new),
        };
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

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
