//! End-to-end tests: the built programs, real HAProxy and real sockets, all on loopback.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stderr,
    reason = "a test fails by panicking, and says why"
)]

mod apply;
mod changes;
mod command_line;
mod dashboard;
mod harness;
mod health;
mod lifecycle;
mod manual;
mod release;
mod resources;
mod rpc;
mod traffic;
mod upkeep;
mod watching;
