//! What one project, or one token of no project, may hold at once, so that enough is left for others.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use lbctl_api::model::TokenRole;
use lbctl_api::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::txn::Caller;

/// Each is an eighth of the smallest limit for all clients together.
const CONNECTIONS: usize = 256;
const SUBSCRIPTIONS: usize = 32;
const BYTES: usize = 16 << 20;
/// An administrator's token may hold this many times as much.
const ADMIN_FACTOR: usize = 4;

static IN_USE: Mutex<BTreeMap<String, Weak<Share>>> = Mutex::new(BTreeMap::new());

pub struct Share {
    /// Such as `project shop`.
    pub owner: String,
    /// The size of its requests and replies that are in memory now.
    pub bytes: AtomicUsize,
    factor: usize,
    connections: Arc<Semaphore>,
    subscriptions: Arc<Semaphore>,
}

/// One connection or subscription, until it is dropped.
pub struct Slot {
    pub share: Arc<Share>,
    _permit: OwnedSemaphorePermit,
}

impl Share {
    /// None for agents, and for clients of the socket.
    pub(crate) fn of(caller: &Caller) -> Option<Arc<Self>> {
        let is_limited = matches!(caller, Caller::Token(it) if it.role != TokenRole::Join);
        let (owner, mut all) = (is_limited.then(|| caller.party())??, IN_USE.lock());
        if let Some(share) = all.get(&owner).and_then(Weak::upgrade) {
            return Some(share);
        }
        let factor = if caller.role() == TokenRole::Admin { ADMIN_FACTOR } else { 1 };
        let [connections, subscriptions] =
            [CONNECTIONS, SUBSCRIPTIONS].map(|most| Semaphore::new(most * factor).into());
        let share = Arc::new(Self { owner, bytes: 0.into(), factor, connections, subscriptions });
        all.retain(|_, it| it.strong_count() > 0);
        all.insert(share.owner.clone(), Arc::downgrade(&share));
        Some(share)
    }

    pub fn most_bytes(&self) -> usize {
        BYTES * self.factor
    }

    pub fn connect(self: &Arc<Self>) -> Result<Slot> {
        self.take(&self.connections, CONNECTIONS, "connections")
    }

    pub(crate) fn subscribe(self: &Arc<Self>) -> Result<Slot> {
        self.take(&self.subscriptions, SUBSCRIPTIONS, "subscribers")
    }

    fn take(self: &Arc<Self>, from: &Arc<Semaphore>, most: usize, what: &str) -> Result<Slot> {
        let permit = from.clone().try_acquire_owned().map_err(|_| {
            let problem = format!("{} already has {} {what}", self.owner, most * self.factor);
            Error::new(ErrorKind::Unavailable, problem).hint("close some, and try again")
        })?;
        Ok(Slot { share: self.clone(), _permit: permit })
    }
}
