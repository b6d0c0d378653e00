//! Seeded chance. `scripts/soak` sets the seed, and asks for more of everything.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

pub struct Dice(TestRunner);

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// How many times the fault test kills something.
pub fn kills() -> u64 {
    variable("LBCTL_SOAK_KILLS").unwrap_or(8)
}

/// How many parts of a cluster the test of outages breaks, one after another.
pub fn outages() -> u64 {
    variable("LBCTL_SOAK_OUTAGES").unwrap_or(3)
}

impl Dice {
    pub fn new() -> Self {
        Self(TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(variable("LBCTL_SOAK_SEED").unwrap_or(1)),
            ..Config::default()
        }))
    }

    pub fn below(&mut self, end: usize) -> usize {
        (0..end).new_tree(&mut self.0).unwrap().current()
    }
}
