//! Announces addresses to routers, through BIRD.

mod announcer;
mod bird;
mod config;
mod settings;

pub use announcer::Bgp;
pub use bird::{BIRD, Bird};
pub use settings::{BgpSettings, source_towards};
