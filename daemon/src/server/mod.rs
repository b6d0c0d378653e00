//! Transports. They frame and limit requests, and know nothing of what those mean.

mod connection;
mod exposition;
pub mod metrics;
mod socket;

pub use socket::Socket;
