//! A transaction, its caller, and the context that it may read.

mod caller;
mod context;
mod leaving;
mod providers;
mod spellings;
mod transaction;

pub use caller::Caller;
pub use context::{AcmeAbility, Candidate, Context, Scheduler};
pub use leaving::{check_is_not_leaving, is_about_leaving};
pub use providers::Providers;
pub use transaction::Txn;
