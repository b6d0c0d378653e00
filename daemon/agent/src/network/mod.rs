//! Gives a load balancer a namespace and an address on a network.

mod announcer;
mod bgp;
mod frames;
mod interface;
mod keepalived;
mod namespace;
mod neighbours;
mod networks;
mod port;
mod routed;
mod tunnel;
mod veth;
mod vrrp;
mod watcher;
mod witnesses;

pub use bgp::{BgpSettings, source_towards};
pub use networks::{Networks, host_addresses, stop_all};
pub(crate) use port::VipPort;
pub(crate) use watcher::Watched;
pub use watcher::run as run_watcher;
