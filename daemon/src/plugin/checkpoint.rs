//! The little of what agents report that is kept across restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use lbctl_api::Result;
use lbctl_api::link::{Health, Observation};
use lbctl_api::model::{Counters, ListenerId, MemberId};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Caller, Plugin};

const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub applied_revision: u64,
    /// Members last reported down, so that a restart does not log them again.
    #[serde(default)]
    pub down: BTreeSet<MemberId>,
    ledger: Uuid,
    total: Tally,
    listeners: BTreeMap<ListenerId, Tally>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Tally {
    earlier_ledgers: Counters,
    this_ledger: Counters,
}

impl Tally {
    fn sum(self) -> Counters {
        self.earlier_ledgers.zip(self.this_ledger, u64::saturating_add)
    }

    fn raise(&mut self, reported: Counters) {
        self.this_ledger = self.this_ledger.zip(reported, u64::max);
    }
}

impl Checkpoint {
    /// Reports carry running totals, so a repeated one adds nothing.
    pub fn absorb(&mut self, observation: &Observation) {
        if observation.ledger != self.ledger {
            self.ledger = observation.ledger;
            for tally in self.listeners.values_mut().chain([&mut self.total]) {
                *tally = Tally { earlier_ledgers: tally.sum(), this_ledger: Counters::default() };
            }
        }
        self.down.retain(|id| {
            observation.members.get(id).is_some_and(|sample| sample.health != Health::Up)
        });
        self.down.extend(
            observation
                .members
                .iter()
                .filter(|(_, sample)| sample.health == Health::Down)
                .map(|(id, _)| *id),
        );
        self.total.raise(observation.total.counters);
        for (id, sample) in &observation.listeners {
            self.listeners.entry(*id).or_default().raise(sample.traffic.counters);
        }
    }

    pub fn keep_listeners(&mut self, exists: impl Fn(ListenerId) -> bool) {
        self.listeners.retain(|id, _| exists(*id));
    }

    pub fn total(&self) -> Counters {
        self.total.sum()
    }

    pub fn listener(&self, id: ListenerId) -> Counters {
        self.listeners.get(&id).copied().unwrap_or_default().sum()
    }
}

impl Plugin {
    /// Takes a last report from every agent and saves it, ahead of an exit.
    pub async fn settle(&self) -> Result<()> {
        join_all(self.state().deployments.keys().map(|id| self.refresh(*id))).await;
        self.save_checkpoints().await
    }

    async fn save_checkpoints(&self) -> Result<()> {
        let saved = self.commit(Caller::Daemon, None, |txn| {
            for (id, known) in txn.context.live.all() {
                let stored = txn.state().checkpoints.get(&id).map(AsRef::as_ref);
                if txn.state().get(id).is_some()
                    && stored.unwrap_or(&Checkpoint::default()) != &known.checkpoint
                {
                    txn.put_checkpoint(id, known.checkpoint.clone())?;
                }
            }
            Ok(())
        });
        saved.await.map(drop)
    }

    pub(super) async fn keep_saving_checkpoints(&self) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Err(error) = self.save_checkpoints().await {
                tracing::warn!(%error, "cannot save traffic totals");
            }
        }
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
            checkpoint.absorb(&observation);
            assert_eq!(checkpoint.total().total_requests, expected);
        }
    }
}
