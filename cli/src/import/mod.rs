//! Turns a haproxy.cfg into an apply file.
//!
//! A line carries over only if all of its words are understood. Each reader matches the whole line,
//! and its last arm reports a loss. `read` turns text into sections, `pool` reads backends, `route`
//! turns ordered rules into routes, and `assemble` puts the results together.

mod assemble;
mod balancer;
mod binds;
mod context;
mod danger;
mod entries;
mod extra;
mod frontend;
mod global;
mod host;
mod keywords;
mod listeners;
mod pages;
mod pool;
mod read;
mod report;
mod route;
#[cfg(test)]
mod tests;
mod tls;

pub use assemble::{Imported, haproxy};
pub use host::{Host, Version};
pub use report::Verdict;
