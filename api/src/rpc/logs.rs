//! Parameters and replies of the methods about the access log.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::{BadValue, HostName, Span, Text, Timestamp, scalar, words, written_as_text};

/// The most lines in one reply.
pub const LOG_PAGE: usize = 2000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogFilter {
    /// Only lines after the one with this id.
    pub after: Option<u64>,
    /// At most this many lines, keeping the newest.
    pub limit: Option<usize>,
}

/// One HTTP request, TCP connection or UDP flow, once it has ended. A text that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogLine {
    /// Rises with each line of one agent.
    pub id: u64,
    /// When the request ended.
    pub time: Timestamp,
    /// The agent whose proxy took the request.
    pub host: String,
    pub client: String,
    pub listener: String,
    /// The member's address and port, or `-`. In `loadbalancer.logs`, its name if it has one.
    pub member: String,
    pub status: Option<u16>,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub duration_ms: u64,
    /// The method, the path and the query.
    pub request: String,
    /// The request's Host header.
    pub request_host: String,
    pub method: String,
    pub path: String,
    pub route: String,
    pub pool: String,
    pub member_name: String,
    /// The time to receive the request's headers. Each time is null if that step did not end.
    pub request_ms: Option<u32>,
    /// The time spent waiting for a free member.
    pub queue_ms: Option<u32>,
    pub connect_ms: Option<u32>,
    /// The time until the member's response began.
    pub response_ms: Option<u32>,
    pub retries: u32,
    pub user_agent: String,
    pub request_id: String,
    /// Whether the status is 5xx, or the request ended in any but the normal way.
    pub failed: bool,
    /// Why the request ended.
    pub reason: String,
    /// HAProxy's two letters for that reason.
    pub termination: String,
}

/// A status such as 503, or a class such as 5xx.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StatusPattern {
    Exact(u16),
    Class(u16),
}

impl StatusPattern {
    pub fn matches(self, status: u16) -> bool {
        self == Self::Exact(status) || self == Self::Class(status / 100)
    }
}

impl FromStr for StatusPattern {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let pattern = match text.to_ascii_lowercase().strip_suffix("xx") {
            Some(class) => class.parse().ok().filter(|it| (1..=5).contains(it)).map(Self::Class),
            None => text.parse().ok().filter(|it| (100..=999).contains(it)).map(Self::Exact),
        };
        pattern.ok_or_else(|| BadValue::new(text, "a status", "one such as 503, or 1xx to 5xx"))
    }
}

impl fmt::Display for StatusPattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exact(status) => write!(out, "{status}"),
            Self::Class(class) => write!(out, "{class}xx"),
        }
    }
}

scalar!(StatusPattern, {"type": ["string", "integer"], "examples": ["5xx", 404]});
written_as_text!(StatusPattern);

words!(GroupBy, "something to sum up by" {
    Path = "path",
    Client = "client",
    Member = "member",
    Pool = "pool",
    Route = "route",
    Host = "host",
    Status = "status",
    Reason = "reason",
});

/// What a line must match. Names are those that the resources had when the line was written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogMatch {
    /// Only requests that ended this recently.
    pub since: Option<Span>,
    /// Only requests that ended at least this long ago.
    pub until: Option<Span>,
    /// Any one of these.
    pub status: Vec<StatusPattern>,
    pub failed: bool,
    /// Only requests that took at least this long.
    pub slow: Option<Span>,
    pub listener: Option<Text>,
    pub route: Option<Text>,
    pub pool: Option<Text>,
    /// A name, an address, or an address and port.
    pub member: Option<Text>,
    /// An address.
    pub client: Option<Text>,
    /// Text that any field holds, in any letter case.
    pub text: Option<Text>,
}

/// For each agent, the id of a line.
pub type LogCursor = BTreeMap<HostName, u64>;

/// Which of the matching lines to reply with. By default, the newest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogPaging {
    /// The oldest lines after these. An empty object starts at the oldest that are kept.
    pub after: Option<LogCursor>,
    /// The newest lines before these.
    pub before: Option<LogCursor>,
    /// At most this many lines, and never more than 2,000. With `top`, groups; the default is then 10.
    pub limit: Option<usize>,
    /// Sum all matching lines up, and reply with the largest groups.
    pub top: Option<GroupBy>,
}

/// A stretch of time from which lines are missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogGap {
    pub host: String,
    pub from: Timestamp,
    pub to: Timestamp,
    /// The most lines that can be missing, if that is known.
    pub lines: Option<u64>,
    pub reason: String,
}

impl fmt::Display for LogGap {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let lines =
            self.lines.map_or("lines may be".into(), |most| format!("up to {most} lines are"));
        let (from, to) = (self.from.local(), self.to.local());
        write!(out, "on {}, {lines} missing from {from} to {to}: {}", self.host, self.reason)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogGroup {
    pub key: String,
    pub requests: u64,
    pub failed: u64,
    pub bytes_out: u64,
    /// The sum of the requests' durations, and the longest.
    pub total_ms: u64,
    pub longest_ms: u64,
}

impl LogGroup {
    pub fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.failed = self.failed.saturating_add(other.failed);
        self.bytes_out = self.bytes_out.saturating_add(other.bytes_out);
        self.total_ms = self.total_ms.saturating_add(other.total_ms);
        self.longest_ms = self.longest_ms.max(other.longest_ms);
    }

    /// The `most` largest, largest first.
    pub fn largest(groups: impl IntoIterator<Item = (String, Self)>, most: usize) -> Vec<Self> {
        let mut groups: Vec<_> = groups.into_iter().map(|(key, it)| Self { key, ..it }).collect();
        groups.sort_unstable_by(|a, b| (b.requests, &a.key).cmp(&(a.requests, &b.key)));
        groups.truncate(most);
        groups
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogPage {
    /// Oldest first.
    pub lines: Vec<LogLine>,
    pub groups: Vec<LogGroup>,
    pub gaps: Vec<LogGap>,
    /// Whether more lines match, in the direction of the search.
    pub more: bool,
    /// Pass this as `before` to get older lines.
    pub first: LogCursor,
    /// Pass this as `after` to get newer lines.
    pub last: LogCursor,
    /// The agents whose lines are left out, and why.
    pub missing: BTreeMap<HostName, String>,
    /// The listeners that log only their failed requests.
    pub failures_only: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_pattern_is_a_code_or_a_class() {
        let matches = |text: &str, status| text.parse::<StatusPattern>().unwrap().matches(status);
        assert!(matches("5XX", 503) && matches("404", 404));
        assert!(!matches("5xx", 404) && !matches("500", 503));
        for bad in ["", "5", "6xx", "50x", "xx", "1000"] {
            assert!(bad.parse::<StatusPattern>().is_err(), "{bad}");
        }
    }
}
