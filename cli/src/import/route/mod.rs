//! Turns HAProxy's ordered rules into routes, of which the first that matches wins.
//!
//! `conditions` and `rules` read lines into steps. `walk` follows every way that a request can take
//! through those steps, and each way becomes a route. `filters` then moves what all routes share up
//! to the listener.

mod acl;
mod actions;
mod conditions;
mod filters;
mod formats;
mod logic;
mod program;
mod rules;
mod users;
mod walk;

pub use actions::not_found;
pub use filters::{Routed, share_filters};
pub use formats::as_text;
pub use logic::Place;
pub use program::Program;
pub use rules::backends_named;
pub use walk::{Outcome, routes};
