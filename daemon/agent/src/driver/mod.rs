//! Drivers: what carries the traffic, behind one trait.

mod addresses;
mod device;
mod haproxy;
mod nginx;
mod ports;
mod registry;
mod rundir;
mod udp_beside;

pub(crate) use addresses::{Resolved, locate};
pub(crate) use device::{Applied, Device, Patched, Signal};
pub use device::{Driver, Options};
pub(crate) use haproxy::Session as HaproxySession;
pub use registry::{infos, open_all, stop_all};
