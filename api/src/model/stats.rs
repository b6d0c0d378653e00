//! Traffic figures.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;

macro_rules! counters {
    ($($name:ident),+) => {
        /// Running totals. They never fall, whatever reloads or restarts.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        pub struct Counters {
            $(pub $name: u64,)+
        }

        impl Counters {
            /// Combines the two, counter by counter.
            #[must_use]
            pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
                Self { $($name: combine(self.$name, other.$name),)+ }
            }
        }
    };
}

counters!(
    total_connections,
    total_requests,
    bytes_in,
    bytes_out,
    request_errors,
    connection_errors,
    response_errors,
    failed_checks,
    responses_2xx,
    responses_3xx,
    responses_4xx,
    responses_5xx
);

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, u64::saturating_add);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    /// Open now, in old workers too.
    pub active_connections: u64,
    #[serde(flatten)]
    pub counters: Counters,
    /// Connections that wait for a member.
    pub queued: u64,
    /// The mean over the last 1,024 requests.
    pub response_time_ms: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.counters += other.counters;
        self.active_connections = self.active_connections.saturating_add(other.active_connections);
        self.queued = self.queued.saturating_add(other.queued);
        self.response_time_ms = self.response_time_ms.max(other.response_time_ms);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
#[schemars(rename = "Figures", bound = "")]
pub struct Figures<S> {
    pub id: Id<S>,
    pub name: String,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LbStats {
    /// The sum over its listeners, deleted ones included.
    #[serde(flatten)]
    pub loadbalancer: Figures<LoadBalancer>,
    /// Whether the agent failed to answer, so that these are the last known figures.
    pub stale: bool,
    pub listeners: Vec<Figures<Listener>>,
    pub pools: Vec<PoolStats>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStats {
    #[serde(flatten)]
    pub pool: Figures<Pool>,
    pub members: Vec<Figures<Member>>,
}
