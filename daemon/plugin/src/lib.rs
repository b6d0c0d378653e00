//! The plugin stores what users want, chooses agents for it, and keeps what agents report.
//!
//! Each folder imports only those before it: `state`, `observed`, `txn`, `ops`, `commit`,
//! `controllers`, `rpc`.

mod commit;
mod controllers;
mod observed;
mod ops;
mod panic;
mod plugin;
mod rpc;
mod state;
mod telemetry;
#[cfg(test)]
mod tests;
mod txn;

pub use commit::Backup;
pub use controllers::{AcmeSettings, DnsUpdates};
pub use ops::scheduler::{Chance, LeastLoaded};
pub use plugin::{Options, Plugin};
pub use rpc::{Endpoints, EventLog, Link, Methods, Peer, Share, Slot, Subscription, Subscriptions};
pub use state::AuthorityRecord;
pub use telemetry::{LabelledCounter, Telemetry};
pub use txn::{Caller, Providers, Scheduler};
