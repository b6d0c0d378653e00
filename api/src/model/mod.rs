//! The resources that users create, and what is reported about them.

mod access;
mod agent;
mod event;
mod id;
mod network;
mod record;
mod resources;
mod stats;
mod tree;
mod view;

pub use access::*;
pub use agent::*;
pub use event::*;
pub use id::*;
pub use network::*;
pub use record::*;
pub use resources::*;
pub use stats::*;
pub use tree::*;
pub use view::*;
