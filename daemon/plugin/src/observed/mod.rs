//! What agents report, and the statuses and events that are derived from it.

mod agent_problems;
mod agents;
mod clock;
mod discoveries;
mod hosts;
mod loadbalancer;
mod observations;
mod problem_board;
mod rates;
mod rollouts;
mod searches;
mod segments;
mod status;
mod status_events;

pub use agents::name_is_held;
pub use clock::TICK;
pub use discoveries::Look;
pub use hosts::HostStatus;
pub use loadbalancer::ObservedState;
pub use observations::Observations;
pub use segments::Witness;
pub use status::{StatusKey, Statuses, Viewable};
pub use status_events::status_events;
