//! Starts a detached process, finds it again, and signals only what is provably ours.
//!
//! A process is ours when its command line carries a marker that names our run directory and it
//! belongs to a user that we run it as. Signals go through a pidfd that was opened before
//! the process's start time was checked, so a reused pid is never hit.

mod account;
mod companion;
mod handle;
mod spawn;

pub use account::{Account, Privileges};
pub use companion::{Companion, Program};
pub use handle::*;
pub use lbctl_api::open_port::OpenPort;
pub use spawn::{run, spawn};

/// This very program, even after an upgrade has replaced its file.
pub const OWN_PROGRAM: &str = "/proc/self/exe";
