//! Makes pools follow their sources of members.

mod controller;
mod dns;
mod lists;
mod sources;
mod steps;

pub use controller::Discovery;
