//! End-to-end tests: the built programs, real HAProxy and real sockets, on loopback or in namespaces of their own.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stderr,
    reason = "a test fails by panicking, and says why"
)]

mod access;
mod acme;
mod apply;
mod bgp;
mod changes;
mod clients;
mod command_line;
mod dashboard;
mod differential;
mod discovery;
mod disks;
mod drivers;
mod examples;
mod failover;
mod faults;
mod filters;
mod fuzz;
mod handshakes;
mod harness;
mod health;
mod hosts;
mod incidents;
mod isolation;
mod lifecycle;
mod limits;
mod link;
mod logs;
mod manual;
mod members;
mod mishaps;
mod moving;
mod octavia;
mod outages;
mod partial_failures;
mod ports;
mod projects;
mod reference;
mod release;
mod reloads;
mod repairs;
mod replicas;
mod resources;
mod rollouts;
mod route_test;
mod routes;
mod rpc;
mod stores;
mod structure;
mod stuck;
mod tls;
mod traffic;
mod upkeep;
mod watching;
