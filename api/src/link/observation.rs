//! What an agent sees of one load balancer.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::{Histogram, ListenerId, MemberId, PoolId, ProblemKind, Severity, Traffic};
use crate::value::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub running: bool,
    /// The proxy is running, but has not answered for some seconds.
    pub silent: bool,
    pub old_workers: usize,
    /// This host is the standby of an active-standby pair, so it does not have the VIP.
    pub is_standby: bool,
    /// This standby has asked for the VIP, and no host has answered.
    #[serde(default)]
    pub is_vip_unheld: bool,
    /// The version of the worker that takes new connections.
    pub proxy_version: Option<String>,
    /// The most connections that the proxy can hold.
    pub capacity: Option<u64>,
    /// Identifies this series of cumulative counters. A new id means that they restarted from zero.
    pub ledger: Uuid,
    pub total: Traffic,
    pub listeners: BTreeMap<ListenerId, ListenerSample>,
    pub pools: BTreeMap<PoolId, PoolSample>,
    pub members: BTreeMap<MemberId, MemberSample>,
    /// What has been removed or changed, but still holds for an idle client from before a reload.
    /// Unless it is empty, it includes the load balancer's own id.
    pub still_reachable: BTreeSet<Uuid>,
    /// For each listener, pool and member that has had a request. The nil id has the sum.
    #[serde(default)]
    pub timings: BTreeMap<Uuid, Timings>,
    #[serde(default)]
    pub symptoms: Vec<Symptom>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timings {
    pub recent: Histogram,
    /// Since the agent started.
    pub total: Histogram,
}

/// Something wrong that only the agent can see. The plugin makes a problem of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symptom {
    /// The load balancer, or one of its listeners, pools or members.
    pub subject: Uuid,
    #[serde(deserialize_with = "ProblemKind::read_any")]
    pub kind: ProblemKind,
    pub severity: Severity,
    pub since: Timestamp,
    /// The words that follow the subject's name, such as `failed 3 of 4 requests`.
    pub text: String,
}

impl Symptom {
    pub fn warning(subject: Uuid, kind: ProblemKind, text: String) -> Self {
        Self { subject, kind, severity: Severity::Warning, since: Timestamp::now(), text }
    }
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

    pub fn is_at_capacity(&self) -> bool {
        // The total includes the clients of old workers, which each have their own capacity.
        self.old_workers == 0
            && self.capacity.is_some_and(|most| self.total.active_connections >= most)
    }

    /// Whether the two observations agree on everything that a status depends on.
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
            && (self.capacity, self.is_vip_unheld) == (other.capacity, other.is_vip_unheld)
            && self.is_at_capacity() == other.is_at_capacity()
            && self.symptoms == other.symptoms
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
    /// The connection limit is reached.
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
    /// Connections that could still reach the member through a worker from before a reload.
    pub lingering: u64,
}

impl MemberSample {
    /// The number of connections that must end before the member is drained.
    pub fn held(&self) -> u64 {
        self.traffic.active_connections.max(self.lingering)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    /// The member is not in the running proxy.
    #[default]
    Absent,
    Disabled,
    Unmonitored,
    /// The member gets traffic before its first check, because no other member can serve.
    Presumed,
    /// The member gets no traffic until it passes its first checks.
    Held,
    Up,
    Down,
}

impl Health {
    pub fn is_usable(self) -> bool {
        matches!(self, Self::Unmonitored | Self::Presumed | Self::Up)
    }
}
