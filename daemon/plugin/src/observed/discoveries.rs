//! How each pool's last look at its sources went.

use std::collections::HashMap;

use lbctl_api::Error;
use lbctl_api::model::{Pool, PoolId, Record};
use lbctl_api::value::{Endpoint, MemberSource};
use parking_lot::Mutex;

#[derive(Clone, PartialEq)]
pub struct Look {
    pub sources: Vec<MemberSource>,
    pub failure: Option<Error>,
    /// The static members that a source lists too.
    pub shadowed: HashMap<Endpoint, MemberSource>,
}

#[derive(Default)]
pub struct Discoveries(Mutex<HashMap<PoolId, Look>>);

impl Discoveries {
    /// None until each of the pool's present sources has been asked.
    pub fn of(&self, pool: &Record<Pool>) -> Option<Look> {
        self.0.lock().get(&pool.id).filter(|look| look.sources == pool.spec.discover).cloned()
    }

    /// Returns whether that is news.
    pub fn record(&self, pool: PoolId, look: Look) -> bool {
        self.0.lock().insert(pool, look.clone()) != Some(look)
    }

    pub fn keep(&self, exists: impl Fn(PoolId) -> bool) {
        self.0.lock().retain(|id, _| exists(*id));
    }
}
