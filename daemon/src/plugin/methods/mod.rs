//! The RPC methods, apart from any transport.

mod access;
mod agents;
mod crud;
mod discover;
mod link;
mod loadbalancers;
mod networks;
mod registry;
mod release;
mod watching;

use lbctl_api::model::*;
pub use registry::{Methods, Peer};

fn register_all(methods: &mut Methods) {
    crud::register::<LoadBalancer>(methods);
    crud::register::<Listener>(methods);
    crud::register::<Pool>(methods);
    crud::register::<Member>(methods);
    crud::register::<Monitor>(methods);
    crud::register::<Policy>(methods);
    crud::register::<Rule>(methods);
    crud::register::<Certificate>(methods);
    crud::register_wait::<LoadBalancer>(methods);
    crud::register_wait::<Pool>(methods);
    crud::register_wait::<Member>(methods);
    crud::register_attachments(methods);
    loadbalancers::register(methods);
    agents::register(methods);
    networks::register(methods);
    access::register(methods);
    release::register(methods);
    watching::register(methods);
}
