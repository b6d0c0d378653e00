//! Validation across fields and resources. The functions are pure, so they need no daemon.

mod check;
mod filters;
mod monitor;
pub(crate) mod provider;
mod resources;
mod routing;
mod tls;

pub use check::{Check, MAX_TAGS, at_most};
pub(crate) use filters::check_pages;
pub use filters::{ERRORS as ERROR_STATUSES, MAX_CIDRS};
pub use provider::supported;
pub use resources::*;
