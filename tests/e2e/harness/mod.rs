mod backend;
mod by_hand;
mod certificates;
mod cluster;
mod daemon;
mod dice;
mod etcd;
mod http;
mod namespaces;
mod pebble;
mod router;
mod terminal;
mod tokens;

use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::process::Child;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use backend::*;
pub use by_hand::*;
pub use certificates::*;
pub use cluster::*;
pub use daemon::*;
pub use dice::*;
pub use etcd::*;
pub use http::*;
pub use namespaces::*;
pub use pebble::*;
pub use router::*;
pub use terminal::*;
pub use tokens::*;

/// Generous, because it only ever runs out in a test that is about to fail.
pub const PATIENCE: Duration = Duration::from_secs(40);

/// A loopback address that no other test uses, so that ports cannot collide.
pub fn own_ip() -> Ipv4Addr {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = std::process::id() % 16_000 * 1000 + NEXT.fetch_add(1, Ordering::Relaxed) % 1000;
    Ipv4Addr::from(0x7f01_0000 + number)
}

/// Waits until `probe` gives `expected`.
#[track_caller]
pub fn eventually<T: PartialEq<E> + Debug, E: Debug>(expected: E, mut probe: impl FnMut() -> T) {
    let give_up = Instant::now() + PATIENCE;
    loop {
        let seen = probe();
        if seen == expected {
            return;
        }
        assert!(Instant::now() < give_up, "waited for {expected:?}, but last saw {seen:?}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Kills its process when dropped.
pub struct Owned(pub Child);

impl Owned {
    pub fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn exit_code(mut self) -> i32 {
        eventually(true, || self.has_exited());
        self.0.wait().unwrap().code().unwrap()
    }
}

/// A file of the repository.
pub fn source(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn signal(pid: u32, signal: rustix::process::Signal) {
    let pid = rustix::process::Pid::from_raw(pid.try_into().unwrap()).unwrap();
    rustix::process::kill_process(pid, signal).unwrap();
}

/// Sets its flag when dropped, so that a failed test ends its threads.
pub struct Finish<'a>(pub &'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}
