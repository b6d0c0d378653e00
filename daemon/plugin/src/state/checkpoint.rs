//! The part of agents' reports that is kept across restarts.

use std::collections::{BTreeMap, BTreeSet};

use lbctl_api::link::{Health, MemberSample, Observation};
use lbctl_api::model::{Counters, ListenerId, MemberId};
use lbctl_api::value::HostName;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub applied_revision: u64,
    /// Members last reported down, so that a restart does not log them again.
    #[serde(default)]
    pub down: BTreeSet<MemberId>,
    /// Totals from counters that have ended (`closed`), and from each host's current counters
    /// (`open`).
    #[serde(default)]
    closed: Totals,
    #[serde(default)]
    open: BTreeMap<HostName, (Uuid, Totals)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Totals {
    whole: Counters,
    listeners: BTreeMap<ListenerId, Counters>,
}

impl Checkpoint {
    /// Reports carry running totals, so a repeated one adds nothing.
    pub fn record(&mut self, host: &HostName, observation: &Observation) {
        if observation.ledger.is_nil() {
            return;
        }
        if self.open.get(host).is_some_and(|(ledger, _)| *ledger != observation.ledger) {
            self.keep_hosts(|other| other != host);
        }
        let (_, totals) =
            self.open.entry(host.clone()).or_insert((observation.ledger, Totals::default()));
        totals.whole = totals.whole.zip(observation.total.counters, u64::max);
        for (id, sample) in &observation.listeners {
            let total = totals.listeners.entry(*id).or_default();
            *total = total.zip(sample.traffic.counters, u64::max);
        }
    }

    pub fn note_health(&mut self, Observation { members, .. }: &Observation) {
        self.down.retain(|id| members.get(id).is_some_and(|sample| sample.health != Health::Up));
        self.down.extend(
            members.iter().filter(|(_, sample)| sample.health == Health::Down).map(|(id, _)| *id),
        );
    }

    /// Like [`Self::note_health`], for one member.
    pub fn note_member(&mut self, id: MemberId, sample: Option<&MemberSample>) {
        match sample.map(|it| it.health) {
            Some(Health::Down) => _ = self.down.insert(id),
            Some(Health::Up) | None => _ = self.down.remove(&id),
            Some(_) => {}
        }
    }

    pub fn keep_hosts(&mut self, stays: impl Fn(&HostName) -> bool) {
        for (_, (_, ended)) in self.open.extract_if(.., |host, _| !stays(host)) {
            self.closed.whole += ended.whole;
            ended
                .listeners
                .into_iter()
                .for_each(|(id, total)| *self.closed.listeners.entry(id).or_default() += total);
        }
    }

    pub fn keep_listeners(&mut self, exists: impl Fn(ListenerId) -> bool) {
        for totals in self.open.values_mut().map(|(_, totals)| totals).chain([&mut self.closed]) {
            totals.listeners.retain(|id, _| exists(*id));
        }
    }

    fn sum(&self, pick: impl Fn(&Totals) -> Counters) -> Counters {
        self.open
            .values()
            .fold(pick(&self.closed), |sum, (_, totals)| sum.zip(pick(totals), u64::saturating_add))
    }

    pub fn total(&self) -> Counters {
        self.sum(|totals| totals.whole)
    }

    pub fn listener(&self, id: ListenerId) -> Counters {
        self.sum(|totals| totals.listeners.get(&id).copied().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn totals_ignore_repeats_and_outlive_a_ledger() {
        let (first, second) = (Uuid::new_v4(), Uuid::new_v4());
        let mut checkpoint = Checkpoint::default();
        for (ledger, reported, expected) in
            [(first, 10, 10), (first, 10, 10), (first, 7, 10), (second, 12, 22)]
        {
            let mut observation = Observation { ledger, ..Observation::default() };
            observation.total.counters.total_requests = reported;
            checkpoint.record(&"a".parse().unwrap(), &observation);
            assert_eq!(checkpoint.total().total_requests, expected);
        }
    }
}
