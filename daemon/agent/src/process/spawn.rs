//! Starts a program that outlives the daemon, with no more rights than it needs.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::text::printable;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType};
use tokio::process::Command;

use super::account::{Account, Privileges};
use super::handle::Process;

const RUN_TIMEOUT: Duration = Duration::from_secs(10);

fn confine(
    command: &mut Command,
    privileges: Privileges,
    keeps: CapabilitySet,
    namespace: Option<Arc<OwnedFd>>,
) {
    // The daemon's environment may hold secrets, or a service manager's socket.
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"));
    #[allow(unsafe_code, reason = "std has no safe way to start a session or keep a capability")]
    // SAFETY: `detach` makes only system calls; it takes no lock and allocates nothing.
    unsafe {
        command.pre_exec(move || detach(privileges, keeps, namespace.as_deref()));
    }
}

/// `keeps` lists the capabilities that the process keeps. A process that stays root keeps them all.
pub fn spawn(
    mut command: Command,
    log: File,
    privileges: Privileges,
    keeps: CapabilitySet,
    namespace: Option<Arc<OwnedFd>>,
) -> io::Result<Process> {
    confine(&mut command, privileges, keeps, namespace);
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    // Dropping the child leaves it running, and Tokio reaps it if it exits before we do.
    let child = command.spawn()?;
    Process::open(child.id().and_then(|pid| i32::try_from(pid).ok()).unwrap_or_default())
}

/// Runs a tool to its end in `namespace`. The error is the first line of its complaint.
pub async fn run(
    mut command: Command,
    keeps: CapabilitySet,
    namespace: Arc<OwnedFd>,
) -> io::Result<()> {
    confine(&mut command, Privileges::Inherited, keeps, Some(namespace));
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(RUN_TIMEOUT, output).await??;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(printable(complaint.lines().next().unwrap_or("it failed"))))
}

/// Runs in the child. A new session isolates the child from the daemon's terminal and signals.
fn detach(
    privileges: Privileges,
    keeps: CapabilitySet,
    namespace: Option<&OwnedFd>,
) -> io::Result<()> {
    rustix::process::setsid()?;
    if let Some(namespace) = namespace {
        thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
    }
    match privileges {
        Privileges::WorkerDropped(_) => return Ok(()),
        Privileges::Inherited if rustix::process::geteuid().is_root() => return Ok(()),
        Privileges::Inherited => {}
        Privileges::Dropped(Account { uid, gid }) => {
            let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
            thread::set_keep_capabilities(true)?;
            // A user namespace may forbid this, and then has no groups to leave.
            let _ = thread::set_thread_groups(&[]);
            thread::set_thread_res_gid(gid, gid, gid)?;
            thread::set_thread_res_uid(uid, uid, uid)?;
            thread::set_no_new_privs(true)?;
        }
    }
    // Skip capabilities that the daemon lacks. An operation that needs one fails later, with its
    // own error.
    let keeps = keeps & thread::capabilities(None)?.permitted;
    thread::set_capabilities(
        None,
        CapabilitySets { effective: keeps, permitted: keeps, inheritable: keeps },
    )?;
    Ok(keeps.iter().try_for_each(|one| thread::configure_capability_in_ambient_set(one, true))?)
}
