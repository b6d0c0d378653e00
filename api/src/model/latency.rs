//! How long members take to answer.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Recent percentiles of the time until a member's response began. For TCP, of the time to connect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub p50_ms: u32,
    pub p95_ms: u32,
    pub p99_ms: u32,
}

/// Counts of times in milliseconds. Each time is rounded up to two digits, so by at most a tenth.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    counts: BTreeMap<u32, u64>,
    pub sum_ms: u64,
}

fn bucket(ms: u32) -> u32 {
    let step = 10_u32.pow(ms.checked_ilog10().unwrap_or(0).saturating_sub(1));
    ms.div_ceil(step).saturating_mul(step)
}

impl Histogram {
    /// The bounds of the buckets that Prometheus gets.
    pub const BOUNDS_MS: [u32; 14] =
        [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000];

    /// Counts one time as `weight` requests.
    pub fn record(&mut self, ms: u32, weight: u64) {
        self.add(bucket(ms), weight);
        self.sum_ms = self.sum_ms.saturating_add(weight.saturating_mul(ms.into()));
    }

    fn add(&mut self, bucket: u32, weight: u64) {
        let count = self.counts.entry(bucket).or_default();
        *count = count.saturating_add(weight);
    }

    /// How many times are at most `ms`.
    pub fn count_up_to(&self, ms: u32) -> u64 {
        self.counts.range(..=ms).fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    pub fn count(&self) -> u64 {
        self.count_up_to(u32::MAX)
    }

    /// The shortest time that `percent` of the times do not exceed.
    pub fn percentile(&self, percent: u64) -> Option<u32> {
        let mut left = self.count().saturating_mul(percent).div_ceil(100);
        let reaches = |(_, count): &(&u32, &u64)| {
            left = left.saturating_sub(**count);
            left == 0
        };
        self.counts.iter().find(reaches).map(|(ms, _)| *ms)
    }

    pub fn latency(&self) -> Option<Latency> {
        let [p50_ms, p95_ms, p99_ms] = [50, 95, 99].map(|percent| self.percentile(percent));
        Some(Latency { p50_ms: p50_ms?, p95_ms: p95_ms?, p99_ms: p99_ms? })
    }

    /// Adds `other` with each time rounded up to one of [`Self::BOUNDS_MS`], which keeps a total small.
    pub fn add_coarsely(&mut self, other: &Self) {
        for (ms, count) in &other.counts {
            let bound = Self::BOUNDS_MS.into_iter().find(|bound| bound >= ms);
            self.add(bound.unwrap_or(u32::MAX), *count);
        }
        self.sum_ms = self.sum_ms.saturating_add(other.sum_ms);
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, other: &Self) {
        other.counts.iter().for_each(|(ms, count)| self.add(*ms, *count));
        self.sum_ms = self.sum_ms.saturating_add(other.sum_ms);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_rounded_up_by_at_most_a_tenth_and_never_past_a_bound() {
        for ms in (0..40_000).chain([u32::MAX - 1]) {
            assert!(bucket(ms) >= ms && bucket(ms) - ms <= ms / 10, "{ms}");
        }
        assert_eq!(Histogram::BOUNDS_MS.map(bucket), Histogram::BOUNDS_MS);
    }

    #[test]
    fn percentiles_follow_the_weights() {
        let mut times = Histogram::default();
        assert_eq!(times.latency(), None);
        [(2, 94), (2001, 5), (9000, 1)].into_iter().for_each(|(ms, n)| times.record(ms, n));
        assert_eq!(times.latency(), Some(Latency { p50_ms: 2, p95_ms: 2100, p99_ms: 2100 }));
        let mut total = Histogram::default();
        total.add_coarsely(&times);
        assert_eq!([2, 1000, 2500, 10_000].map(|ms| total.count_up_to(ms)), [94, 94, 99, 100]);
        assert_eq!(total.sum_ms, 188 + 10_005 + 9000);
    }
}
