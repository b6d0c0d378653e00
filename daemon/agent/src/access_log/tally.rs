//! What a stretch of log lines adds up to.

use lbctl_api::model::{Counters, Histogram};
use serde::{Deserialize, Serialize};

use super::ending;
use super::parse::Request;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub lines: u64,
    /// The requests that the lines stand for.
    pub requests: u64,
    pub faults: u64,
    /// The requests that failed because no route matched, and the listener has no default pool.
    #[serde(default)]
    pub unrouted: u64,
    pub run: Run,
    /// Why one of the newest faults happened.
    pub cause: String,
    pub times: Histogram,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

/// How the newest requests went. One of the two is always zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub faults: u64,
    pub successes: u64,
}

impl Tally {
    pub fn count(&mut self, Request { entry, path, weight, .. }: &Request) {
        // Having no member to choose is a problem of its own.
        let had_no_member = path.member.is_none() && entry.termination == "SC";
        self.unrouted += u64::from(had_no_member && path.pool.is_none());
        // Many protocols end a connection with a reset, but none before it has said a word.
        let was_reset = entry.status.is_none() && entry.termination == "SD" && entry.bytes_out == 0;
        if was_reset || ending::is_fault(entry.termination, entry.status) && !had_no_member {
            (self.faults, self.run) =
                (self.faults + 1, Run { faults: self.run.faults + 1, successes: 0 });
            if self.faults == 1 {
                self.cause = ending::reason(entry.termination, entry.status, path.member.is_some());
            }
        } else {
            self.run = Run { faults: 0, successes: self.run.successes + weight };
        }
        let time = match entry.steps_ms {
            [_, _, Some(connect), Some(response)] => Some(connect.saturating_add(response)),
            [None, _, connect, None] => connect,
            // The member never answered, so it took at least as long as the request waited.
            _ if entry.termination.starts_with(['s', 'C']) => u32::try_from(entry.duration_ms).ok(),
            _ => None,
        };
        if let Some(ms) = time.filter(|_| path.member.is_some()) {
            self.times.record(ms, *weight);
        }
        (self.lines, self.requests) = (self.lines + 1, self.requests + weight);
        self.bytes_in = self.bytes_in.saturating_add(entry.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(entry.bytes_out);
    }

    /// Adds a later tally.
    pub fn add(&mut self, later: &Self) {
        self.run = later.run_after(self.run);
        (self.lines, self.requests) = (self.lines + later.lines, self.requests + later.requests);
        (self.faults, self.unrouted) = (self.faults + later.faults, self.unrouted + later.unrouted);
        if later.faults > 0 {
            self.cause.clone_from(&later.cause);
        }
        self.times += &later.times;
        self.bytes_in = self.bytes_in.saturating_add(later.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(later.bytes_out);
    }

    /// The run once these requests have followed `before`.
    pub fn run_after(&self, before: Run) -> Run {
        match self.faults {
            0 if self.requests == 0 => before,
            0 => Run { faults: 0, successes: before.successes + self.requests },
            all if all == self.requests => Run { faults: before.faults + all, successes: 0 },
            _ => self.run,
        }
    }

    /// For a proxy that keeps no totals of its own.
    pub fn counters(&self) -> Counters {
        Counters {
            total_connections: self.requests,
            bytes_in: self.bytes_in,
            bytes_out: self.bytes_out,
            connection_errors: self.faults,
            ..Counters::default()
        }
    }
}
