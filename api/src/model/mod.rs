//! The resources that users create, and what is reported about them.

/// Passes the list of resource kinds to another macro. Each row holds the type, its noun in RPC
/// methods and store keys, its plural in backups, its command, and its name in messages.
#[macro_export]
macro_rules! with_kinds {
    ($($callback:ident)::+ $(, $($first:tt)*)?) => {
        $($callback)::+! {
            $($($first)*)?
            LoadBalancer: "loadbalancer", loadbalancers, "lb", "load balancer";
            Listener: "listener", listeners, "listener", "listener";
            Pool: "pool", pools, "pool", "pool";
            Member: "member", members, "member", "member";
            Monitor: "monitor", monitors, "monitor", "monitor";
            Policy: "l7policy", l7policies, "route", "route";
            Rule: "l7rule", l7rules, "rule", "rule";
            Certificate: "certificate", certificates, "cert", "certificate";
        }
    };
}

mod access;
mod agent;
mod event;
mod field;
mod field_type;
mod filters;
mod id;
mod kind;
mod latency;
mod listener;
mod loadbalancer;
mod member;
mod monitor;
mod network;
mod pool;
mod problem;
mod project;
mod record;
mod routing;
mod stats;
mod tls;
mod tree;
mod view;

pub use access::*;
pub use agent::*;
pub use event::*;
pub use field::*;
pub use field_type::*;
pub use filters::*;
pub use id::*;
pub use kind::*;
pub use latency::*;
pub use listener::*;
pub use loadbalancer::*;
pub use member::*;
pub use monitor::*;
pub use network::*;
pub use pool::*;
pub use problem::*;
pub use project::*;
pub use record::*;
pub use routing::*;
pub use stats::*;
pub use tls::*;
pub use tree::*;
pub use view::*;
