//! What `lbd` and its clients share: the model, its rules, the RPC contract and a client.

pub mod client;
pub mod error;
mod failure;
pub mod features;
pub mod fields;
pub mod file_values;
pub mod files;
pub mod link;
pub mod manifest;
pub mod mirror;
pub mod model;
#[doc(hidden)]
pub mod open_port;
pub mod paths;
pub mod remote;
pub mod route;
pub mod rpc;
pub mod rules;
pub mod shorthand;
pub mod text;
pub mod value;

pub use error::{Error, ErrorKind, Result};
