//! What callers can ask of the plugin, apart from any transport: methods, waits and subscriptions.

mod call;
mod conditions;
mod config_names;
mod discover;
mod dispatch;
mod doctor;
mod event_log;
mod link;
mod methods;
mod outside;
mod peer;
mod registry;
mod remote_link;
mod share;
mod subscription;
mod turns;
mod wait;

pub use call::{Endpoints, Handles};
pub use dispatch::Methods;
pub use event_log::EventLog;
pub use link::Link;
pub use peer::Peer;
pub use share::{Share, Slot};
pub use subscription::{Subscription, Subscriptions};
pub use turns::Turns;
