//! Measures lbctl beside its baselines. `scripts/bench` runs it; words on the command line pick parts.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stdout,
    clippy::print_stderr,
    reason = "a benchmark reports, or fails"
)]

mod baseline;
mod changes;
#[path = "../common/mod.rs"]
mod common;
mod fleet;
mod growth;
mod logs;
mod report;
mod routes;
mod scale;
mod simulated;
mod traffic;

use common::harness;
use report::Report;

fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let mut report = Report::new(common::is_quick());
    let parts = [
        ("changes", changes::run as fn(&mut Report)),
        ("traffic", traffic::run),
        ("logs", logs::run),
        ("routes", routes::run),
        ("scale", scale::run),
        ("growth", growth::run),
        ("fleet", fleet::run),
        ("store", scale::store),
        ("leader", changes::leader),
    ];
    let is_picky = words.iter().any(|word| !word.starts_with('-'));
    parts
        .iter()
        .filter(|(name, _)| !is_picky || words.iter().any(|word| word == name))
        .for_each(|(_, run)| run(&mut report));
    if words.iter().any(|word| word == "--chart") {
        std::fs::write("docs/performance.svg", report.chart()).unwrap();
    }
}
