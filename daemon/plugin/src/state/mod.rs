//! Everything that is stored: the records, their indexes, and finding one by name.

mod checkpoint;
mod deployment;
mod diff;
mod edits;
mod events;
mod history;
mod load;
mod lookup;
mod orders;
mod past;
mod projects;
mod records;
mod requests;
mod rollout;
mod snapshot;
mod table;

pub use checkpoint::*;
pub use deployment::*;
pub use diff::*;
pub use edits::*;
pub use events::*;
pub use history::*;
pub use lookup::*;
pub use orders::{AcmeAccount, Failure, Order, account_owner};
pub use past::*;
pub use records::*;
pub use requests::*;
pub use rollout::*;
pub use snapshot::*;
pub use table::*;
