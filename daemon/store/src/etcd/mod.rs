//! The store in etcd, and the election of the one plugin that may write to it.

mod batches;
mod election;
mod gateway;
mod health;
mod store;

pub use election::{Election, ElectionState, LeaderTerm, Outage, Role};
pub use gateway::{Gateway, Location, Login};
pub use health::Health;
pub use store::EtcdStore;
