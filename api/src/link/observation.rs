//! What an agent sees of one load balancer.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::{ListenerId, MemberId, PoolId, Traffic};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub running: bool,
    /// It runs, but has not answered for some seconds.
    pub silent: bool,
    pub old_workers: usize,
    /// It is the half of a pair that does not have the VIP.
    pub is_standby: bool,
    /// Of the process that takes new connections.
    pub proxy_version: Option<String>,
    /// The most connections that it can hold.
    pub capacity: Option<u64>,
    /// Names the count that the totals belong to. A new one starts from zero.
    pub ledger: Uuid,
    pub total: Traffic,
    pub listeners: BTreeMap<ListenerId, ListenerSample>,
    pub pools: BTreeMap<PoolId, PoolSample>,
    pub members: BTreeMap<MemberId, MemberSample>,
    /// Removed or disabled members that an idle client from before a reload could still reach.
    pub still_reachable: BTreeSet<Uuid>,
}

impl Observation {
    /// The traffic of each listener, pool and member.
    pub fn parts(&self) -> impl Iterator<Item = (Uuid, &Traffic)> {
        let listeners = self.listeners.iter().map(|(id, sample)| (id.uuid(), &sample.traffic));
        let pools = self.pools.iter().map(|(id, sample)| (id.uuid(), &sample.traffic));
        listeners
            .chain(pools)
            .chain(self.members.iter().map(|(id, sample)| (id.uuid(), &sample.traffic)))
    }

    /// Whether the two agree on everything that a status depends on.
    pub fn has_same_states(&self, other: &Self) -> bool {
        fn states(
            seen: &Observation,
        ) -> (
            impl Iterator<Item: PartialEq>,
            impl Iterator<Item: PartialEq>,
            impl Iterator<Item: PartialEq>,
        ) {
            (
                seen.listeners.iter().map(|(id, sample)| (*id, sample.state)),
                seen.pools.iter().map(|(id, sample)| (*id, sample.present)),
                seen.members.iter().map(|(id, sample)| (*id, sample.health, &sample.last_check)),
            )
        }
        let (ours, theirs) = (states(self), states(other));
        (self.running, self.silent, self.old_workers, self.is_standby)
            == (other.running, other.silent, other.old_workers, other.is_standby)
            && ours.0.eq(theirs.0)
            && ours.1.eq(theirs.1)
            && ours.2.eq(theirs.2)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListenerSample {
    pub state: ListenerState,
    pub traffic: Traffic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ListenerState {
    #[default]
    Absent,
    Open,
    /// At its connection limit.
    Full,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolSample {
    pub present: bool,
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberSample {
    pub health: Health,
    pub last_check: Option<String>,
    pub traffic: Traffic,
    /// Connections that could still reach it through a worker from before a reload.
    pub lingering: u64,
}

impl MemberSample {
    /// The connections that keep it from being drained.
    pub fn held(&self) -> u64 {
        self.traffic.active_connections.max(self.lingering)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    /// Not in the running proxy.
    #[default]
    Absent,
    Disabled,
    Unmonitored,
    /// Takes traffic ahead of its first check, because nothing else in its pool could.
    Presumed,
    /// Gets no traffic until it passes its first checks.
    Held,
    Up,
    Down,
}

impl Health {
    pub fn is_usable(self) -> bool {
        matches!(self, Self::Unmonitored | Self::Presumed | Self::Up)
    }
}
