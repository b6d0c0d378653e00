//! Transports. They frame and limit requests, and know nothing of what those mean.

pub mod connection;
mod exchange;
mod exposition;
pub mod http;
pub mod https;
pub mod intake;
pub mod metrics;
pub mod relay;
mod socket;
mod users;

pub use socket::Socket;
