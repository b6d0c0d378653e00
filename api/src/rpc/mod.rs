//! The RPC contract: JSON-RPC 2.0, one value per line.

mod params;
mod wire;

pub use params::*;
pub use wire::*;
