//! The nginx driver, for UDP and TCP: one detached master and worker per load balancer.
//!
//! nginx has no runtime API, so every change is a reload. nginx also has no active health checks,
//! so the agent runs them.

mod config;
mod device;
mod driver;
mod exhaustion;
mod installation;
mod sockets;

pub use driver::ENTRY;
