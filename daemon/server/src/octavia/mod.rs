//! The Octavia v2 API: a translation onto the plugin's methods, which make every decision.

mod batch;
mod collection;
mod fault;
mod flavors;
mod identity;
mod json;
mod lbaas;
mod neutron;
mod query;
mod request;
mod serve;
mod views;

pub use serve::{refuse, serve};
