//! Changes that span many records: apply, member lists, rollouts and rollback.

pub mod apply;
mod apply_tree;
pub mod batch;
pub mod export;
pub mod history;
pub mod membership;
pub mod plan;
pub mod rollout;
