//! The handler of each RPC method.

mod access;
mod agents;
mod crud;
mod loadbalancers;
mod logs;
mod networks;
mod plugins;
mod projects;
mod release;
mod rollouts;
mod watching;

use crate::rpc::registry::Registry;

pub fn registry() -> Registry {
    let mut registry = Registry::default();
    access::register(&mut registry);
    agents::register(&mut registry);
    crud::register(&mut registry);
    loadbalancers::register(&mut registry);
    logs::register(&mut registry);
    networks::register(&mut registry);
    plugins::register(&mut registry);
    projects::register(&mut registry);
    release::register(&mut registry);
    rollouts::register(&mut registry);
    watching::register(&mut registry);
    registry
}
