//! The latest report on one load balancer from one host, and the sum of several.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use lbctl_api::link::*;
use lbctl_api::model::Traffic;
use lbctl_api::value::HostName;
use tokio::time::Instant;
use uuid::Uuid;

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
    /// The last revision that the agent had every feature for, and a digest of those that it lacked.
    pub fits: Option<(u64, u64)>,
    pub(super) observed_at: Option<Instant>,
}

impl HostStatus {
    pub fn last(&self) -> Option<&Outcome> {
        self.outcomes.back().map(AsRef::as_ref)
    }

    pub(super) fn add(&mut self, outcome: Outcome) {
        if self.outcomes.len() == OUTCOMES_KEPT {
            self.outcomes.pop_front();
        }
        self.outcomes.push_back(Arc::new(outcome));
    }

    pub fn is_parked(&self) -> bool {
        self.last().is_some_and(|last| last.is_parked)
    }

    /// Whether clients are served here now.
    pub(super) fn is_active(&self) -> bool {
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

/// Traffic is summed, and each state is the worst among the hosts that clients reach.
pub fn merge(hosts: &BTreeMap<HostName, HostStatus>) -> Option<Observation> {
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
            all.is_vip_unheld |= seen.is_vip_unheld;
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
