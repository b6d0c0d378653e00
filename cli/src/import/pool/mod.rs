//! Reads a backend into a pool, with its members and its monitor.

mod backend;
mod checks;
mod persistence;
mod servers;

pub use backend::Backend;
