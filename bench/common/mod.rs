//! What the benchmarks share: the tests' harness, and ways to measure.

#![allow(dead_code, unused_imports, reason = "each benchmark needs only a part")]

#[path = "../../tests/e2e/harness/mod.rs"]
pub mod harness;

use std::time::Instant;

pub fn is_quick() -> bool {
    std::env::args().any(|word| word == "--quick")
}

pub fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

/// Of all its threads, those that have ended included.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}
