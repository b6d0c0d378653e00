//! Gets certificates from an ACME authority, and renews them.

mod authority;
mod controller;
mod dns;
mod issuance;
mod schedule;
mod setback;
mod settings;

pub use controller::Acme;
pub use settings::{AcmeSettings, DnsUpdates};
