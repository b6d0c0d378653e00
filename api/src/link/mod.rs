//! Communication between an agent and the plugin.

mod observation;
mod patch;
mod plugin;
mod protocol;
mod remote;
mod search;

pub use observation::*;
pub use patch::*;
pub use plugin::PluginLink;
pub use protocol::*;
pub use remote::{Envelope, Joining, RemoteLink};
pub use search::*;
