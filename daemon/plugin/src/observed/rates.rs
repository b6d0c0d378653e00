//! A few minutes of one load balancer's rates, in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use imbl::Vector;
use lbctl_api::link::Observation;
use lbctl_api::model::{Counters, LbId, Rate};
use lbctl_api::rpc::{Point, RATE_HISTORY};
use lbctl_api::value::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

/// Reports that come closer together than this share a frame, so that rates stay smooth.
const SHORTEST_FRAME: Duration = Duration::from_millis(700);
/// Above this many stored rates, the oldest frames keep only the load balancer's total.
const MOST_RATES: usize = 200_000;

#[derive(Clone, Debug)]
struct Frame {
    whole: Point,
    /// The rates of listeners, pools and members that had traffic. None once dropped to save
    /// memory.
    parts: Option<Arc<HashMap<Uuid, Rate>>>,
}

impl Frame {
    fn point(&self, part: Option<Uuid>) -> Option<Point> {
        let Some(part) = part else { return Some(self.whole) };
        Some(Point {
            rate: self.parts.as_ref()?.get(&part).copied().unwrap_or_default(),
            ..self.whole
        })
    }

    fn size(&self) -> usize {
        self.parts.as_ref().map_or(0, |parts| parts.len())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rates {
    /// Oldest first.
    frames: Vector<Frame>,
    /// Where the next frame begins.
    start: Option<Arc<Start>>,
}

#[derive(Debug)]
struct Start {
    at: Instant,
    ledger: Uuid,
    whole: Counters,
    /// Those that have had traffic.
    parts: HashMap<Uuid, Counters>,
}

impl Rates {
    pub fn record(&mut self, seen: &Observation, at: Instant, time: Timestamp) {
        if self.start.as_ref().is_some_and(|it| at.duration_since(it.at) < SHORTEST_FRAME) {
            return;
        }
        let parts = seen.parts().map(|(id, traffic)| (id, traffic.counters));
        let parts = parts.filter(|(_, counters)| *counters != Counters::default()).collect();
        let start = Start { at, ledger: seen.ledger, whole: seen.total.counters, parts };
        let Some(before) = self.start.replace(start.into()).filter(|it| it.ledger == seen.ledger)
        else {
            return;
        };
        let seconds = at.duration_since(before.at).as_secs_f32();
        let rate = |id, before, now| {
            let p95 = seen.timings.get(&id).and_then(|it| it.recent.percentile(95));
            Rate { p95_ms: p95.unwrap_or(0) as f32, ..Rate::between(before, now, seconds) }
        };
        let rates = seen.parts().map(|(id, now)| {
            (id, rate(id, before.parts.get(&id).copied().unwrap_or_default(), now.counters))
        });
        self.frames.push_back(Frame {
            whole: Point {
                time,
                seconds,
                rate: rate(Uuid::nil(), before.whole, seen.total.counters),
            },
            parts: Some(Arc::new(rates.filter(|(_, rate)| *rate != Rate::default()).collect())),
        });
        // Also limit the number of frames, in case the clock is set back.
        let is_old = |frame: &Frame| time.since(frame.whole.time) > RATE_HISTORY.get();
        while self.frames.front().is_some_and(is_old) || self.frames.len() > 500 {
            self.frames.pop_front();
        }
        let mut size: usize = self.frames.iter().map(Frame::size).sum();
        for frame in self.frames.iter_mut() {
            if size <= MOST_RATES {
                break;
            }
            size -= frame.size();
            frame.parts = None;
        }
    }

    pub fn latest(&self, lb: LbId, id: Uuid) -> Point {
        self.frames
            .back()
            .and_then(|frame| frame.point(Some(id).filter(|id| *id != lb.uuid())))
            .unwrap_or_default()
    }

    /// When the newest frame ended.
    pub fn version(&self) -> Timestamp {
        self.frames.back().map(|frame| frame.whole.time).unwrap_or_default()
    }

    pub fn series(&self, lb: LbId, id: Uuid) -> Vec<Point> {
        self.frames
            .iter()
            .filter_map(|frame| frame.point(Some(id).filter(|id| *id != lb.uuid())))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_per_second_and_old_ones_are_dropped() {
        let (lb, start, mut rates) = (LbId::random(), Instant::now(), Rates::default());
        for second in (0..400_u32).step_by(2) {
            let mut seen = Observation::default();
            seen.total.counters.total_requests = u64::from(second) * 50;
            let time = Timestamp::from_unix_millis(i64::from(second) * 1000);
            rates.record(&seen, start + Duration::from_secs(second.into()), time);
        }
        let series = rates.series(lb, lb.uuid());
        assert_eq!(series.len(), 151);
        assert!(series.iter().all(|point| point.rate.requests == 50.0));
    }
}
