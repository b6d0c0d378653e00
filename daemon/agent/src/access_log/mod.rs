//! Access logs, and what they say about latency and failing members.
//!
//! A second process, the log writer, reads the proxies' lines and stores them, so that none is lost
//! while `lbd` is down. It sends the agent a tally of what it has read. The agent tells it what to
//! read and what things are called, and searches its files.

mod catalog;
mod client;
mod ending;
mod entry;
mod handle;
mod parse;
mod protocol;
mod recent;
mod search;
mod segments;
mod tally;
mod writer;

pub(crate) use catalog::{Catalog, Key, StreamListener};
pub use client::AccessLogs;
pub(crate) use handle::ProxyLog;
pub(crate) use parse::{RING, haproxy_formats};
pub(crate) use protocol::{ProxyKind, Source};
pub use protocol::{Settings, Syslog};
pub use writer::run_writer;
