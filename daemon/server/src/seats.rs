//! Shares out the connections of a listener.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lbctl_api::Result;
use lbctl_plugin::{Peer, Slot};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

const IDLE_LIMIT: Duration = Duration::from_secs(20);
/// How long a stranger's connection may take to close.
const LEAVING: Duration = Duration::from_millis(100);

pub struct Seats {
    pub most: usize,
    /// How long a connection may take to send the headers of its next request.
    pub idle_limit: Duration,
    free: Arc<Semaphore>,
    arrivals: AtomicU64,
    /// The connections that have shown no token yet, oldest first. None if nobody needs a token.
    strangers: Option<Mutex<BTreeMap<u64, Arc<Notify>>>>,
}

/// One connection's place.
pub struct Seat {
    seats: Arc<Seats>,
    arrival: u64,
    evicted: Arc<Notify>,
    slot: Mutex<Option<Slot>>,
    _permit: OwnedSemaphorePermit,
}

impl Seats {
    /// First come, first served.
    pub fn open(most: usize) -> Self {
        Self {
            most,
            idle_limit: IDLE_LIMIT,
            free: Semaphore::new(most).into(),
            arrivals: 0.into(),
            strangers: None,
        }
    }

    /// When all are taken, a newcomer replaces the oldest connection that has shown no token.
    pub fn for_tokens(most: usize) -> Self {
        Self { strangers: Some(Mutex::default()), ..Self::open(most) }
    }

    #[must_use]
    pub fn idle_for(self, idle_limit: Duration) -> Self {
        Self { idle_limit, ..self }
    }

    pub async fn take(self: &Arc<Self>) -> Option<Arc<Seat>> {
        let permit = match self.free.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                self.strangers.as_ref()?.lock().pop_first()?.1.notify_one();
                timeout(LEAVING, self.free.clone().acquire_owned()).await.ok()?.ok()?
            }
        };
        let (arrival, evicted) = (self.arrivals.fetch_add(1, Ordering::Relaxed), Arc::default());
        self.strangers.iter().for_each(|it| drop(it.lock().insert(arrival, Arc::clone(&evicted))));
        let (seats, slot) = (self.clone(), Mutex::default());
        Some(Arc::new(Seat { seats, arrival, evicted, slot, _permit: permit }))
    }
}

impl Seat {
    /// Counts the connection against the share of the client, who has shown a token.
    pub fn claim(&self, peer: &Peer) -> Result<()> {
        let mut slot = self.slot.lock();
        if let Some(share) = &peer.share
            && slot.as_ref().is_none_or(|it| !Arc::ptr_eq(&it.share, share))
        {
            *slot = Some(share.connect()?);
        }
        self.stop_being_a_stranger();
        Ok(())
    }

    pub async fn evicted(&self) {
        self.evicted.notified().await;
    }

    fn stop_being_a_stranger(&self) {
        self.seats.strangers.iter().for_each(|it| drop(it.lock().remove(&self.arrival)));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.stop_being_a_stranger();
    }
}
