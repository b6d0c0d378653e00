//! The last seconds of one proxy's requests, and what they show to be wrong.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use lbctl_api::link::{Symptom, Timings};
use lbctl_api::model::{Histogram, PoolId, ProblemKind, Severity};
use lbctl_api::text::millis;
use lbctl_api::value::Timestamp;
use uuid::Uuid;

use super::parse::Path;
use super::tally::{Run, Tally};

/// Figures cover this much time up to the newest request.
const WINDOW: Duration = Duration::from_secs(10);
/// They are dropped once the newest request is this old.
const MEMORY: Duration = Duration::from_secs(60);
const FEWEST_FAULTS: u64 = 3;
/// The percentages of failed requests that make a warning, and a critical problem.
const FAULT_PERCENT: [u64; 2] = [1, 10];
/// A slow member's median is this many times its peers' 95th percentile, and at least `SLOW_MS`.
const SLOW_FACTOR: u32 = 5;
const SLOW_MS: u32 = 200;

#[derive(Default)]
struct Part {
    /// Oldest first, about a second each.
    seconds: VecDeque<(Instant, Tally)>,
    run: Run,
    total: Histogram,
    /// For a member, its pool.
    pool: Option<PoolId>,
}

impl Part {
    fn add(&mut self, tally: &Tally, now: Instant) {
        if self.seconds.back().is_none_or(|(began, _)| now - *began >= Duration::from_secs(1)) {
            self.seconds.push_back((now, Tally::default()));
        }
        self.seconds.back_mut().into_iter().for_each(|(_, second)| second.add(tally));
        self.seconds.retain(|(began, _)| now - *began <= WINDOW);
        self.run = tally.run_after(self.run);
    }

    fn sum(&self, is_wanted: impl Fn(Instant) -> bool) -> Tally {
        let mut sum = Tally::default();
        self.seconds.iter().filter(|(began, _)| is_wanted(*began)).for_each(|(_, it)| sum.add(it));
        sum
    }

    fn failing(&self, now: Instant) -> Option<(Severity, String)> {
        if self.seconds.iter().all(|(_, second)| second.faults == 0) {
            return None;
        }
        // Where successes are sampled, many of them may lie between two lines.
        let Tally { lines, requests, faults, cause, .. } = self.sum(|_| true);
        let weight = (requests - faults).checked_div(lines - faults).unwrap_or(1);
        if self.run.faults >= FEWEST_FAULTS * weight {
            let count = self.run.faults;
            return Some((
                Severity::Critical,
                format!("failed its last {count} requests: {cause}"),
            ));
        }
        let Tally { requests, faults, cause, .. } = self.sum(|began| now - began <= WINDOW);
        // So many successes in a row would be unlikely, were it failing as often as before.
        let gap = requests.saturating_sub(self.run.successes).checked_div(faults)?;
        let has_recovered = self.run.successes >= (8 * gap).max(10);
        let severity = match FAULT_PERCENT.map(|percent| faults * 100 >= requests * percent) {
            _ if has_recovered || faults < FEWEST_FAULTS => return None,
            [_, true] => Severity::Critical,
            [true, _] => Severity::Warning,
            _ => return None,
        };
        let window = WINDOW.as_secs();
        Some((severity, format!("failed {faults} of {requests} requests in {window}s: {cause}")))
    }

    /// Scanners ask for unknown hosts all day, so this counts only when most requests are such.
    fn unrouted(&self, now: Instant) -> Option<String> {
        let Tally { requests, unrouted, .. } = self.sum(|began| now - began <= WINDOW);
        (unrouted >= FEWEST_FAULTS && 2 * unrouted > requests).then(|| {
            format!("failed {unrouted} of {requests} requests, because they match no route")
        })
    }

    /// The median of the newest seconds that hold two lines. Earlier, quick requests would outnumber
    /// the few that a slow member gets through.
    fn latest_median(&self) -> Option<u32> {
        let mut sum = Tally::default();
        let mut newest = self.seconds.iter().rev();
        while sum.lines < 2 {
            sum.add(&newest.next()?.1);
        }
        sum.times.percentile(50)
    }
}

#[derive(Default)]
pub struct Recent {
    parts: HashMap<Uuid, Part>,
    /// When each present symptom was first seen.
    onsets: HashMap<(Uuid, ProblemKind), Timestamp>,
}

impl Recent {
    /// Without `now`, the requests are from some time ago, and count only towards the totals.
    pub fn add(&mut self, path: Path, tally: &Tally, now: Option<Instant>) {
        let ids = [path.member.map(|id| id.uuid()), path.pool.map(|id| id.uuid())];
        let ids = ids.into_iter().flatten().chain([path.listener.uuid(), Uuid::nil()]);
        // A fault counts against the last thing that the request reached.
        let blameless = Tally { faults: 0, unrouted: 0, ..tally.clone() };
        for (index, id) in ids.enumerate() {
            let part = self.parts.entry(id).or_default();
            part.total.add_coarsely(&tally.times);
            part.pool = path.pool.filter(|_| index == 0 && path.member.is_some());
            now.inspect(|now| part.add(if index == 0 { tally } else { &blameless }, *now));
        }
    }

    pub fn keep(&mut self, exists: impl Fn(&Uuid) -> bool) {
        self.parts.retain(|id, _| exists(id));
    }

    pub fn forget(&mut self, id: Uuid) {
        self.parts.remove(&id);
    }

    fn expire(&mut self, now: Instant) {
        for part in self.parts.values_mut() {
            if part.seconds.back().is_some_and(|(began, _)| now - *began > MEMORY) {
                (part.seconds, part.run) = Default::default();
            }
        }
    }

    pub fn timings(&mut self, now: Instant) -> BTreeMap<Uuid, Timings> {
        self.expire(now);
        let timed = self.parts.iter().filter(|(_, part)| part.total.count() > 0);
        let timings =
            |part: &Part| Timings { recent: part.sum(|_| true).times, total: part.total.clone() };
        timed.map(|(id, part)| (*id, timings(part))).collect()
    }

    fn slow_members(&self) -> Vec<(Uuid, String)> {
        let mut pools: HashMap<PoolId, Vec<(Uuid, &Part)>> = HashMap::new();
        for (id, part) in self.parts.iter().filter(|(_, part)| !part.seconds.is_empty()) {
            part.pool.inspect(|pool| pools.entry(*pool).or_default().push((*id, part)));
        }
        let mut slow = Vec::new();
        for members in pools.values() {
            let medians = members.iter().filter_map(|(id, it)| Some((*id, it.latest_median()?)));
            let suspects: Vec<_> = medians.filter(|(_, median)| *median >= SLOW_MS).collect();
            if suspects.is_empty() {
                continue;
            }
            // Members that turn slow together, as behind one slow database, are not to blame.
            let p95 = |(id, it): &(Uuid, &Part)| {
                Some((it.sum(|_| true).times.percentile(95).max(it.latest_median())?, *id))
            };
            let mut usual: Vec<_> = members.iter().filter_map(p95).collect();
            usual.sort_unstable();
            for (id, median) in suspects {
                let middle = usual.len().saturating_sub(2) / 2;
                let peer = usual.iter().filter(|(_, other)| *other != id).nth(middle);
                if let Some((peers, _)) =
                    peer.filter(|it| median >= it.0.saturating_mul(SLOW_FACTOR))
                {
                    let [median, peers] = [median, (*peers).max(1)].map(|ms| millis(ms.into()));
                    slow.push((
                        id,
                        format!("takes {median} to answer, where its peers take up to {peers}"),
                    ));
                }
            }
        }
        slow
    }

    pub fn symptoms(&mut self, now: Instant) -> Vec<Symptom> {
        self.expire(now);
        let failing = self.parts.iter().filter_map(|(id, part)| {
            let (severity, text) = part.failing(now)?;
            Some(Symptom { severity, ..Symptom::warning(*id, ProblemKind::RequestsFailing, text) })
        });
        let slow = self.slow_members().into_iter();
        let slow = slow.map(|(id, text)| Symptom::warning(id, ProblemKind::MemberSlow, text));
        let unrouted = self.parts.iter().filter_map(|(id, part)| {
            Some(Symptom::warning(*id, ProblemKind::NoPool, part.unrouted(now)?))
        });
        let mut symptoms: Vec<_> = failing.chain(slow).chain(unrouted).collect();
        symptoms.sort_by_key(|it| (it.subject, it.kind));
        let before = std::mem::take(&mut self.onsets);
        for Symptom { subject, kind, since, .. } in &mut symptoms {
            *since = before.get(&(*subject, *kind)).copied().unwrap_or(*since);
            self.onsets.insert((*subject, *kind), *since);
        }
        symptoms
    }
}

#[cfg(test)]
mod tests {
    use lbctl_api::model::ListenerId;

    use super::*;

    struct Pool {
        recent: Recent,
        start: Instant,
    }

    impl Pool {
        fn new() -> Self {
            Self { recent: Recent::default(), start: Instant::now() }
        }

        /// The faults are spread among the requests, and one of them comes last.
        fn serve(&mut self, second: u64, member: u128, requests: u64, faults: u64, ms: u32) {
            let run = Run { faults: faults.min(1), successes: 0 };
            let mut tally = Tally { lines: requests, requests, faults, run, ..Tally::default() };
            tally.times.record(ms, requests);
            let path = Path {
                listener: ListenerId::from(Uuid::max()),
                pool: Some(Uuid::from_u128(100).into()),
                member: Some(Uuid::from_u128(member).into()),
            };
            let now = self.start + Duration::from_secs(second);
            self.recent.add(path, &tally, Some(now));
        }

        fn at(&mut self, second: u64) -> Vec<String> {
            let symptoms = self.recent.symptoms(self.start + Duration::from_secs(second));
            let show =
                |it: &Symptom| format!("{} {} {}", it.subject.as_u128(), it.kind, it.severity);
            symptoms.iter().map(show).collect()
        }
    }

    #[test]
    fn failures_count_from_three_and_one_percent_and_only_against_their_member() {
        let mut pool = Pool::new();
        for (member, requests, faults) in [(1, 2, 2), (2, 1000, 9), (3, 100, 5), (4, 100, 10)] {
            pool.serve(0, member, requests, faults, 1);
        }
        assert_eq!(pool.at(1), ["3 requests_failing warning", "4 requests_failing critical"]);
        assert_eq!(pool.at(11), [""; 0]);
    }

    #[test]
    fn a_member_that_fails_every_rare_request_shows_until_it_serves_again() {
        let mut pool = Pool::new();
        [0, 20, 40].into_iter().for_each(|second| pool.serve(second, 1, 1, 1, 1));
        assert_eq!(pool.at(55), ["1 requests_failing critical"]);
        pool.serve(56, 1, 1, 0, 1);
        assert_eq!(pool.at(56), [""; 0]);
    }

    #[test]
    fn a_few_failures_in_a_row_mean_nothing_where_successes_are_sampled() {
        let (mut part, now) = (Part::default(), Instant::now());
        let run = Run { faults: 3, successes: 0 };
        part.add(&Tally { lines: 23, requests: 2003, faults: 3, run, ..Tally::default() }, now);
        assert_eq!(part.failing(now), None);
    }

    #[test]
    fn a_run_of_successes_ends_the_problem_before_the_window_does() {
        let mut pool = Pool::new();
        pool.serve(0, 1, 500, 500, 1);
        pool.serve(1, 1, 9, 0, 1);
        assert_eq!(pool.at(1), ["1 requests_failing critical"]);
        pool.serve(2, 1, 1, 0, 1);
        assert_eq!(pool.at(2), [""; 0]);
    }

    #[test]
    fn a_member_is_slow_from_its_second_slow_request_unless_its_peers_have_those_too() {
        let mut pool = Pool::new();
        (1..=3).for_each(|member| pool.serve(0, member, 1000, 0, 2));
        pool.serve(2, 1, 1, 0, 2000);
        assert_eq!(pool.at(2), [""; 0]);
        pool.serve(4, 1, 1, 0, 2000);
        assert_eq!(pool.at(4), ["1 member_slow warning"]);
        (2..=3).for_each(|member| pool.serve(5, member, 100, 0, 1500));
        assert_eq!(pool.at(5), [""; 0]);
    }
}
