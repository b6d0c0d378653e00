//! The HAProxy driver: one detached master and worker per load balancer.
//!
//! `model` says what should run, from the parts in `listener`, `route`, `pool`, `server`, `check` and
//! `tls`. `plan` says how to get there. `render` writes it as a config, through `frontend` and
//! `backend`, and `maps` holds what can change without a reload. All of those are pure. `deploy` and
//! `replace` carry out a plan, and `patching` that of an `excerpt`. `repair` looks for what has gone
//! wrong, and `sampler` reads what runs.

mod assets;
mod backend;
mod binary;
mod carry;
mod check;
mod check_script;
mod checkup;
mod clients;
mod config;
mod counters;
mod deploy;
mod device;
mod drift;
mod driver;
mod excerpt;
mod files;
mod filters;
mod frontend;
mod handover;
mod hanging;
mod health;
mod host;
mod journal;
mod journal_v1;
mod layout;
mod listener;
mod logging;
mod logs;
mod maps;
mod matching;
mod model;
mod pages;
mod partial;
#[cfg(test)]
mod patch_properties;
mod patching;
mod plan;
mod pool;
mod processes;
#[cfg(test)]
mod properties;
mod relay;
mod removed;
mod render;
mod repair;
mod replace;
mod route;
mod runtime;
mod sampler;
mod server;
mod standalone;
mod stats;

mod tls;
mod worker;

pub use driver::ENTRY;
pub(crate) use runtime::Session;
