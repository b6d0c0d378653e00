//! Communication between an agent and the plugin.

mod observation;
mod protocol;
mod remote;
mod search;

pub use observation::*;
pub use protocol::*;
pub use remote::{Envelope, Joining, RemoteLink};
pub use search::*;
