//! Gives the memory that a large message needed back to the system. glibc would keep it for good.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::Handle;

/// Lets a burst of large messages reuse the memory first.
const DELAY: Duration = Duration::from_secs(1);

static IS_DUE: AtomicBool = AtomicBool::new(false);

/// glibc raises both limits by itself, up to 64 MiB, and `malloc_trim` does not reach what then
/// lies at the end of a thread's heap. Call this before any thread is started.
pub fn limit_spare_memory() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "only the C library can do this")]
    // SAFETY: these only set numbers that the allocator reads.
    unsafe {
        use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};
        mallopt(M_MMAP_THRESHOLD, 1 << 20);
        mallopt(M_TRIM_THRESHOLD, 1 << 20);
        mallopt(M_ARENA_MAX, 4);
    }
}

fn trim() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "only the C library can do this")]
    // SAFETY: it takes the allocator's locks, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

pub fn soon() {
    if let Ok(runtime) = Handle::try_current()
        && !IS_DUE.swap(true, Relaxed)
    {
        runtime.spawn(async {
            tokio::time::sleep(DELAY).await;
            IS_DUE.store(false, Relaxed);
            tokio::task::spawn_blocking(trim);
        });
    }
}
