//! What creating, changing and deleting means for each kind of resource.

pub mod acme;
pub mod certificate;
mod listener;
pub mod loadbalancer;
mod member;
pub mod monitor;
mod pem;
mod policy;
pub mod pool;
mod resource;
pub mod revocations;

pub use resource::{Resource, list, locate};
