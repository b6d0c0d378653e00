//! Traffic figures.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;
use crate::value::HostName;

macro_rules! counters {
    ($($name:ident),+) => {
        /// Cumulative counters. Reloads and restarts do not reset them.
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

impl Counters {
    /// Failed requests, connections and responses.
    pub fn errors(&self) -> u64 {
        self.request_errors
            .saturating_add(self.connection_errors)
            .saturating_add(self.response_errors)
    }

    /// The number of HTTP requests or of connections, whichever is larger. TCP has no requests.
    pub fn attempts(&self) -> u64 {
        self.total_requests.max(self.total_connections)
    }

    /// The larger of 5xx responses and errors. An error usually causes a 5xx too, so a sum would
    /// count it twice.
    pub fn failures(&self) -> u64 {
        self.responses_5xx.max(self.errors())
    }
}

/// Average rates per second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rate {
    /// HTTP requests or connections, whichever is larger. TCP has no requests.
    pub requests: f32,
    pub bytes_in: f32,
    pub bytes_out: f32,
    /// 5xx responses, or failed requests and connections, whichever is larger.
    pub errors: f32,
    /// The 95th percentile of latency at the end of the period.
    #[serde(default)]
    pub p95_ms: f32,
}

impl Rate {
    pub fn between(before: Counters, after: Counters, seconds: f32) -> Self {
        let added = after.zip(before, u64::saturating_sub);
        let mean = |count: u64| count as f32 / seconds;
        Self {
            requests: mean(
                added
                    .total_requests
                    .max(added.total_connections.saturating_sub(added.connection_errors)),
            ),
            bytes_in: mean(added.bytes_in),
            bytes_out: mean(added.bytes_out),
            errors: mean(added.failures()),
            p95_ms: 0.0,
        }
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, u64::saturating_add);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    /// Connections that are open now, including those of old workers.
    pub active_connections: u64,
    #[serde(flatten)]
    pub counters: Counters,
    /// Connections that wait for a member.
    pub queued: u64,
    /// The mean over the last 1,024 requests.
    pub response_time_ms: u64,
    /// Null unless a request has ended in the last minute.
    #[serde(default)]
    pub latency: Option<Latency>,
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
    /// The sum over the load balancer's listeners, including deleted ones.
    #[serde(flatten)]
    pub loadbalancer: Figures<LoadBalancer>,
    #[serde(default)]
    pub project_id: crate::value::Project,
    /// True if the agent did not answer. These are then the last known figures.
    pub stale: bool,
    pub listeners: Vec<Figures<Listener>>,
    pub pools: Vec<PoolStats>,
    pub hosts: Vec<HostStats>,
}

/// A load balancer's traffic on one host, since it started running there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostStats {
    pub host: HostName,
    pub stale: bool,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStats {
    #[serde(flatten)]
    pub pool: Figures<Pool>,
    pub members: Vec<Figures<Member>>,
}
