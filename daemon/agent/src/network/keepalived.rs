//! How to find, start and recognise keepalived.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::Signal;
use rustix::thread::CapabilitySet;

use crate::process::{self, Marker, Program};

const NAME: &str = "keepalived";

pub const KEEPALIVED: Program = Program {
    name: NAME,
    marker: Marker { program: NAME, flag: Some("--config-id"), lead: "", soft_stop: Signal::TERM },
    capabilities: CapabilitySet::NET_ADMIN.union(CapabilitySet::NET_RAW),
    // On SIGTERM, keepalived notifies its peer at once but takes a second to exit.
    grace: Duration::from_millis(30),
};

pub fn program() -> Option<PathBuf> {
    process::locate(Path::new(NAME))
}
