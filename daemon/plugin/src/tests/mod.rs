//! The whole plugin on a paused clock, with a store in memory and agents that run nothing.

mod access;
mod failover;
mod faults;
mod features;
mod fixture;
mod patches;
mod waits;
