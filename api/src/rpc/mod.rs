//! The RPC contract: JSON-RPC 2.0, one value per line.

mod cluster;
mod feed;
mod front;
mod logs;
mod method;
pub mod methods;
mod params;
mod release;
mod rollout;
mod wire;

pub use cluster::*;
pub use feed::*;
pub use front::*;
pub use logs::*;
pub use method::*;
pub use params::*;
pub use release::*;
pub use rollout::*;
pub use wire::*;

pub use crate::model::{NewCertificate, NewLoadBalancer, NewMonitor, NewPolicy, NewPool, NoParams};
