//! What each change means. Every function here works on a transaction or a snapshot, and waits for
//! nothing.

pub mod agents;
pub mod discovered;
pub mod features;
pub mod handover;
mod migrations;
pub mod networks;
pub mod pending;
pub mod placement;
pub mod projects;
pub mod quotas;
pub mod release;
pub mod resources;
pub mod rollout_edits;
pub mod scheduler;
pub mod tokens;

pub use migrations::migrate;
