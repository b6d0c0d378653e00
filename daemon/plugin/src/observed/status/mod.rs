//! Statuses are never stored: they follow from what is wanted and what was last reported.

mod host_problems;
mod operating;
mod outside;
mod problems;
mod provisioning;
mod stats;
mod statuses;
mod views;

pub use statuses::{StatusKey, Statuses};
pub use views::Viewable;
