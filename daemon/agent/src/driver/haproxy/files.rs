//! The names in a run directory.

use std::fmt::Display;

use twox_hash::XxHash64;

pub const CONFIG: &str = "haproxy.cfg";
pub const CANDIDATE: &str = "candidate.cfg";
pub const STATE: &str = "server-state";
pub const JOURNAL: &str = "running.json";
pub const COUNTERS: &str = "ledger.json";
pub const MASTER_SOCKET: &str = "master.sock";
pub const ADMIN_SOCKET: &str = "admin.sock";
pub const LOG_SOCKET: &str = "log.sock";

pub const PEER_SOCKET: &str = "peer.sock";
pub const MAP_SUFFIX: &str = ".map";
pub const RELAY_SUFFIX: &str = ".relay";

/// The file in which a pool's or a listener's table reaches a new worker.
pub fn map_file(id: impl Display) -> String {
    format!("{id}{MAP_SUFFIX}")
}

pub fn relay_socket(listener: impl Display) -> String {
    format!("{listener}{RELAY_SUFFIX}")
}

pub const MAINTENANCE_MAP: &str = "maintenance.map";
pub const MAINTENANCE_SCRIPT: &str = "maintenance.lua";
pub const PAGE_SUFFIX: &str = ".page";

pub fn route_map(listener: impl Display) -> String {
    format!("routes-{listener}{MAP_SUFFIX}")
}

pub fn certificate_list(listener: impl Display) -> String {
    format!("{listener}.list")
}

/// Named after its text, so that a candidate config never overwrites a page of the last good one.
pub fn page_file(text: &str) -> String {
    format!("{:016x}{PAGE_SUFFIX}", XxHash64::oneshot(0, text.as_bytes()))
}

pub const CHALLENGE_MAP: &str = "challenges.map";
