//! The agent makes one host match what the plugin wants.

pub mod access_log;
mod agent;
mod checks;
pub mod driver;
pub mod files;
mod heartbeat;
pub mod network;
mod probes;
mod process;
mod reconciler;
mod resolver;
mod saved_state;
mod start;
mod tasks;

pub use agent::{Agent, Options};
pub use saved_state::SavedState;
