//! What all HAProxy processes on this host share.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::process::Signal;
use tokio::sync::Semaphore;

use super::handover::Handovers;
use super::model::Tuning;
use crate::access_log::AccessLogs;
use crate::process::{Marker, Privileges};

pub const NAME: &str = "haproxy";

/// The marker is the name of the master socket. HAProxy ignores that name, and keeps it across
/// reloads.
pub const MARKER: Marker = Marker {
    program: NAME,
    flag: Some("-S"),
    lead: "unix@master.sock,mode,600,name,",
    soft_stop: Signal::USR1,
};

/// What all load balancers on this host share.
pub struct Host {
    pub binary: PathBuf,
    /// The symlink that masters are started through, and that they re-execute on a reload.
    pub link: PathBuf,
    pub root: PathBuf,
    pub privileges: Privileges,
    pub tuning: Tuning,
    pub most_old_workers: Option<usize>,
    pub allows_extra_lines: bool,
    /// Limits concurrent starts, so that they do not time out when many load balancers start at
    /// boot.
    pub starts: Semaphore,
    pub handovers: Handovers,
    pub logs: Arc<AccessLogs>,
}

impl Host {
    /// Makes the link again if it was removed. A master that cannot re-execute it exits.
    pub async fn mend_link(&self) -> io::Result<()> {
        if tokio::fs::symlink_metadata(&self.link).await.is_ok() {
            return Ok(());
        }
        tokio::fs::create_dir_all(&self.root).await?;
        match tokio::fs::symlink(&self.binary, &self.link).await {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }
}
