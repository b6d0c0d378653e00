//! Readers take turns, off the async threads, so that however many there are, changes keep a core.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self(Semaphore::new(cores.div_ceil(2)).into())
    }
}

impl Turns {
    pub async fn take(&self) -> Option<OwnedSemaphorePermit> {
        self.0.clone().acquire_owned().await.ok()
    }

    /// Has a turn while `work` computes, and none while it waits.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
            return work.await;
        }
        let mut work = pin!(work);
        loop {
            let turn = self.take().await;
            let step =
                poll_fn(|cx| Poll::Ready(tokio::task::block_in_place(|| work.as_mut().poll(cx))));
            if let Poll::Ready(result) = step.await {
                return result;
            }
            drop(turn);
            let mut is_woken = false;
            poll_fn(|_| {
                if std::mem::replace(&mut is_woken, true) { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
    }
}
