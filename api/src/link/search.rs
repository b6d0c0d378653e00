//! A search of the access log on one host.

use serde::{Deserialize, Serialize};

use crate::rpc::{GroupBy, LogGap, LogGroup, LogLine, LogMatch};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub matching: LogMatch,
    /// Only lines whose ids lie between these.
    pub after: Option<u64>,
    pub before: Option<u64>,
    /// Whether to take the oldest matching lines, and not the newest.
    pub is_forward: bool,
    pub limit: usize,
    pub top: Option<GroupBy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SearchResult {
    /// Oldest first.
    pub lines: Vec<LogLine>,
    pub groups: Vec<LogGroup>,
    /// Each with its id among the lines.
    pub gaps: Vec<(u64, LogGap)>,
    /// Whether the search stopped at its limit.
    pub more: bool,
    /// The id of the newest line that the search passed, matching or not.
    pub newest: u64,
}
