//! The task that reconciles one load balancer. A slow or broken load balancer delays no other.

mod orders;
mod removal;
mod shortcuts;
mod task;

pub use task::Reconciler;
