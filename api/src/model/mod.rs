//! The resources that users create, and what is reported about them.

mod agent;
mod event;
mod id;
mod record;
mod resources;
mod stats;
mod tree;
mod view;

pub use agent::*;
pub use event::*;
pub use id::*;
pub use record::*;
pub use resources::*;
pub use stats::*;
pub use tree::*;
pub use view::*;
