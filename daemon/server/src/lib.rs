//! Transports. They frame and limit requests, and the plugin decides what those mean.

pub mod connection;
mod exposition;
pub mod http;
pub mod https;
mod jsonrpc;
mod memory_budget;
pub mod metrics;
pub mod octavia;
pub mod relay;
mod seats;
mod socket;
mod trim;
mod users;
pub mod webhook;

pub use socket::Socket;
pub use trim::limit_spare_memory;
