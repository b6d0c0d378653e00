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
mod edits;
mod fleet;
mod growth;
mod logs;
mod peers;
mod report;
mod routes;
mod scale;
mod simulated;
mod traffic;

use common::harness;
use report::Report;

fn main() {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let picked: Vec<_> = words.iter().filter(|word| !word.starts_with('-')).collect();
    // This part has a table and a chart of its own.
    if picked.is_empty() || picked.iter().any(|word| *word == "peers") {
        peers::run(words.iter().any(|word| word == "--chart"));
        if picked.len() == 1 {
            return;
        }
        println!();
    }
    let mut report = Report::new(common::is_quick());
    let parts = [
        ("changes", changes::run as fn(&mut Report)),
        ("traffic", traffic::run),
        ("logs", logs::run),
        ("routes", routes::run),
        ("scale", scale::run),
        ("growth", growth::run),
        ("edits", edits::run),
        ("fleet", fleet::run),
        ("limit", fleet::limit),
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
