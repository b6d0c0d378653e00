//! The log writer: one process for each agent, which outlives `lbd` as the proxies do.
//!
//! `sources` read the proxies' lines, `recorder` stores and counts them on a thread of its own, and
//! `shipping` passes them on. `control` takes the agent's commands.

mod control;
mod recorder;
mod shipping;
mod sources;

pub use control::run_writer;
