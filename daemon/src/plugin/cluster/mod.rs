//! Agents, and which of them runs what.

pub mod agents;
mod clock;
mod deployment;
mod failover;
mod handover;
mod link;
pub mod networks;
pub mod placement;
mod roll;
pub mod scheduler;

pub use deployment::{Deployment, Placement};
pub use roll::Roll;
