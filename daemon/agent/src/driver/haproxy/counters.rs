//! Traffic totals that survive reloads. Each new worker counts from zero.

use std::collections::{BTreeMap, HashMap};

use lbctl_api::model::Counters;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::stats::{Row, Subject};
use crate::process::Identity;

/// The key of the sum over listeners.
pub const WHOLE: Uuid = Uuid::nil();

type Counts = BTreeMap<Uuid, Counters>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CumulativeCounters {
    pub id: Uuid,
    totals: Counts,
    /// Each worker's last sample. Only what a worker has counted since then is added.
    workers: Vec<(Identity, Counts)>,
}

impl CumulativeCounters {
    pub fn new() -> Self {
        Self { id: Uuid::new_v4(), totals: Counts::new(), workers: Vec::new() }
    }

    pub fn record(&mut self, worker: Identity, rows: &[Row]) {
        let mut sample: HashMap<(Uuid, bool), Counters> = HashMap::new();
        for row in rows.iter().filter(|row| row.traffic.counters != Counters::default()) {
            *sample.entry((row.subject.uuid(), row.is_twin)).or_default() += row.traffic.counters;
            if let Subject::Listener(_) = row.subject {
                *sample.entry((WHOLE, false)).or_default() += row.traffic.counters;
            }
        }
        let known = self.workers.iter().position(|(other, _)| *other == worker);
        let last = known.map(|index| self.workers.remove(index).1).unwrap_or_default();
        let mut next = Counts::new();
        for ((id, is_twin), now) in sample {
            // A twin counts from zero beside the server that it replaces.
            let key = Uuid::from_u128(id.as_u128() ^ u128::from(is_twin) << 64);
            let before = last.get(&key).copied().unwrap_or_default();
            *self.totals.entry(id).or_default() += now.zip(before, u64::saturating_sub);
            next.insert(key, now);
        }
        self.workers.insert(known.unwrap_or(self.workers.len()), (worker, next));
    }

    pub fn workers(&self) -> Vec<Identity> {
        self.workers.iter().map(|(worker, _)| *worker).collect()
    }

    /// Call this only for a worker that has exited. A live worker would be counted twice.
    pub fn forget_worker(&mut self, gone: Identity) {
        self.workers.retain(|(worker, _)| *worker != gone);
    }

    pub fn keep(&mut self, exists: impl Fn(&Uuid) -> bool) {
        self.totals.retain(|id, _| *id == WHOLE || exists(id));
    }

    pub fn total(&self, id: Uuid) -> Counters {
        self.totals.get(&id).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use lbctl_api::model::{ListenerId, Traffic};

    use super::*;

    #[test]
    fn totals_add_up_across_workers_even_when_a_new_one_overtakes() {
        let listener = ListenerId::random();
        let (old, new) = (Identity { pid: 7, started: 1 }, Identity { pid: 7, started: 2 });
        let mut ledger = CumulativeCounters::new();
        for (worker, seen, total) in
            [(old, 5, 5), (old, 5, 5), (new, 9, 14), (old, 6, 15), (new, 10, 16)]
        {
            let counters = Counters { total_requests: seen, ..Counters::default() };
            let traffic = Traffic { counters, ..Traffic::default() };
            let subject = Subject::Listener(listener);
            ledger.record(
                worker,
                &[Row {
                    is_twin: false,
                    is_http: false,
                    number: 0,
                    weight: 0,
                    responses: 0,
                    abandoned: 0,
                    idle_seconds: 0,
                    relayed: None,
                    subject,
                    proxy_name: String::new(),
                    status: String::new(),
                    check: None,
                    traffic,
                }],
            );
            assert_eq!(ledger.total(listener.uuid()).total_requests, total);
        }
        ledger.keep(|_| false);
        assert_eq!(ledger.total(WHOLE).total_requests, 16, "a deleted listener stays in the sum");
    }
}
