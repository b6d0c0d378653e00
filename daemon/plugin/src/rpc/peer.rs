//! One connected client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::share::Share;
use super::subscription::Subscription;
use crate::txn::Caller;

/// One client, for as long as it stays connected.
pub struct Peer {
    pub(crate) caller: Caller,
    pub share: Option<Arc<Share>>,
    /// Follow Octavia's rules: names may repeat, and a change that is not live in time returns its
    /// status instead of an error.
    pub(crate) is_octavia_client: bool,
    /// On the Unix socket, a client counts as an agent once it has called an agent's method.
    pub(crate) is_agent: AtomicBool,
    /// Where `subscribe` leaves its subscription for the transport to take.
    pub opened: Mutex<Option<Subscription>>,
}

impl Peer {
    pub fn new(caller: Caller) -> Arc<Self> {
        Self::with(caller, false)
    }

    pub fn lenient(caller: Caller) -> Arc<Self> {
        Self::with(caller, true)
    }

    fn with(caller: Caller, is_octavia_client: bool) -> Arc<Self> {
        let is_agent = matches!(caller, Caller::Agent(_)).into();
        Arc::new(Self {
            share: Share::of(&caller),
            caller,
            is_octavia_client,
            is_agent,
            opened: Mutex::default(),
        })
    }

    pub fn is_agent(&self) -> bool {
        self.is_agent.load(Ordering::Relaxed)
    }
}
