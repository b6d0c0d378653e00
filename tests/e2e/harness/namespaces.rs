//! Network namespaces of a test's own, and the shell that sets them up.

use std::process::{Command, Stdio};

use super::{Owned, Ran, eventually};

#[track_caller]
pub fn sh(script: &str) -> String {
    Ran::from(
        Command::new("sh")
            .args(["-ec", &format!("PATH=$PATH:/usr/sbin; {script}")])
            .output()
            .unwrap(),
    )
    .succeeded()
    .out
}

/// Moves this test to a network of its own, where ports 80 and 443 are free.
pub fn own_network() {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).expect("these tests need root");
    sh("ip link set lo up");
}

/// A process that keeps a new network namespace in being.
pub fn hold_namespace() -> Owned {
    let holder =
        Owned(Command::new("unshare").args(["-n", "cat"]).stdin(Stdio::piped()).spawn().unwrap());
    eventually("cat\n", || {
        std::fs::read_to_string(format!("/proc/{}/comm", holder.0.id())).unwrap()
    });
    holder
}
