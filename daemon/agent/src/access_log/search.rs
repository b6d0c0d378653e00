//! Searches one load balancer's log on this host.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use lbctl_api::link::{Search, SearchResult};
use lbctl_api::model::LbId;
use lbctl_api::rpc::{LOG_PAGE, LogGroup};
use lbctl_api::value::{Span, Timestamp};
use lbctl_api::{Error, ErrorKind, Result};

use super::entry::{Entry, Stored, split_id};
use super::protocol::Settings;
use super::segments;

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// Bounds the memory of a summary. Later keys share one group.
const MOST_GROUPS: usize = 100_000;
const LONGEST_KEY: usize = 256;
const OTHERS: &str = "(others)";
const MOST_GAPS: usize = 100;

struct Scan<'a> {
    search: &'a Search,
    host: &'a str,
    /// In milliseconds since 1970.
    times: std::ops::RangeInclusive<i64>,
    /// In lower case.
    text: Option<String>,
    groups: HashMap<String, LogGroup>,
    result: SearchResult,
}

impl Scan<'_> {
    fn count(&mut self, key: &str, entry: &Entry) {
        let one = LogGroup {
            requests: 1,
            failed: entry.has_failed().into(),
            bytes_out: entry.bytes_out,
            total_ms: entry.duration_ms,
            longest_ms: entry.duration_ms,
            ..LogGroup::default()
        };
        let key = &key[..key.floor_char_boundary(LONGEST_KEY)];
        let has_room = self.groups.len() < MOST_GROUPS;
        match self.groups.get_mut(key) {
            Some(group) => group.add(&one),
            None => {
                self.groups.entry(if has_room { key } else { OTHERS }.into()).or_default().add(&one)
            }
        }
    }

    fn visit(&mut self, line: &str) -> ControlFlow<()> {
        let Search { matching, after, before, is_forward, limit, top } = self.search;
        let Some((id, rest)) = split_id(line) else { return ControlFlow::Continue(()) };
        if Some(id) <= *after || before.is_some_and(|before| id >= before) {
            let is_past_the_end = *is_forward == (Some(id) > *after);
            return if is_past_the_end {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            };
        }
        let has_text = |entry: &Entry, text: &String| {
            rest.to_lowercase().contains(text)
                || entry.has_failed() && entry.reason().contains(text)
        };
        match Stored::read(rest) {
            Some(Stored::Gap(gap)) => {
                let [from, to] = [gap.from, gap.to].map(Timestamp::unix_millis);
                let overlaps = to >= *self.times.start() && from <= *self.times.end();
                self.result
                    .gaps
                    .extend((overlaps && self.result.gaps.len() < MOST_GAPS).then_some((id, gap)));
            }
            Some(Stored::Entry(entry))
                if self.times.contains(&entry.time)
                    && entry.matches(matching)
                    && self.text.as_ref().is_none_or(|text| has_text(&entry, text)) =>
            {
                match top {
                    Some(group) => self.count(&entry.key(*group), &entry),
                    None if self.result.lines.len() >= LOG_PAGE.min(*limit) => {
                        self.result.more = true;
                        self.result.newest =
                            self.result.newest.max(if *is_forward { 0 } else { id });
                        return ControlFlow::Break(());
                    }
                    None => self.result.lines.push(entry.to_line(id, self.host)),
                }
            }
            _ => {}
        }
        self.result.newest = self.result.newest.max(id);
        ControlFlow::Continue(())
    }
}

/// The lines of `text` from about the first whose id is above `id`.
fn skip_to(text: &str, id: u64) -> &str {
    let (mut low, mut high) = (0, text.len());
    while high - low > 1 << 14 {
        let middle = low.midpoint(high);
        let start =
            text.as_bytes()[middle..].iter().position(|it| *it == b'\n').map(|at| middle + at + 1);
        match start.filter(|at| *at < high && split_id(&text[*at..]).is_some_and(|it| it.0 <= id)) {
            Some(start) => low = start,
            None => high = middle,
        }
    }
    &text[low..]
}

/// Blocks.
pub fn search(root: &Path, settings: &Settings, lb: LbId, search: &Search) -> Result<SearchResult> {
    let (began, now) = (Instant::now(), Timestamp::now().unix_millis());
    let ago = |span: Span| now.saturating_sub_unsigned(span.millis());
    let kept = Span::from(settings.most_age);
    let oldest = ago(search.matching.since.map_or(kept, |since| since.min(kept)));
    let mut scan = Scan {
        search,
        host: &settings.host,
        times: oldest..=search.matching.until.map_or(i64::MAX, ago),
        text: search.matching.text.as_ref().map(|text| text.as_str().to_lowercase()),
        groups: HashMap::new(),
        result: SearchResult { newest: search.after.unwrap_or(0), ..SearchResult::default() },
    };
    // An id is the time of writing in microseconds, so no line with a lower one is recent enough.
    let floor = search.after.unwrap_or(0).max(u64::try_from(oldest).unwrap_or(0) * 1000);
    let mut segments = segments::list(root, lb);
    segments.drain(..segments.partition_point(|it| it.first_id <= floor).saturating_sub(1));
    segments.retain(|it| search.before.is_none_or(|before| it.first_id < before));
    if !search.is_forward {
        segments.reverse();
    }
    for segment in segments {
        if began.elapsed() > TIME_LIMIT {
            let problem = format!("the search took longer than {}s", TIME_LIMIT.as_secs());
            return Err(Error::new(ErrorKind::Timeout, problem).hint("narrow it with --since"));
        }
        let text = match segment.read(u64::MAX) {
            // It has just made room for new lines.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            text => text
                .map_err(|error| Error::internal(format!("{}: {error}", segment.path.display())))?,
        };
        let mut lines = skip_to(&text, floor).split_terminator('\n');
        let flow = match search.is_forward {
            true => lines.try_for_each(|line| scan.visit(line)),
            false => lines.rev().try_for_each(|line| scan.visit(line)),
        };
        if flow.is_break() {
            break;
        }
    }
    let Scan { mut result, groups, .. } = scan;
    result.lines.sort_by_key(|line| line.id);
    Ok(SearchResult { groups: LogGroup::largest(groups, LOG_PAGE), ..result })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_in_either_direction_give_each_matching_line_once() {
        let (root, lb, now) =
            (tempfile::tempdir().unwrap(), LbId::random(), Timestamp::now().unix_millis());
        let (mut files, first) =
            (segments::Segments::open(root.path().into()), now.cast_unsigned() * 1000);
        files.most_bytes = 1 << 20;
        for id in first..first + 4000 {
            let (status, mut line) = (Some(if id % 10 == 0 { 503 } else { 200 }), String::new());
            Entry { time: now, status, termination: "--", ..Entry::default() }.write(id, &mut line);
            files.append(lb, id, &line).unwrap();
        }
        let settings = Settings {
            host: "a".into(),
            most_bytes: 0,
            most_age: Duration::MAX,
            syslog: None,
            file: None,
        };
        for is_forward in [true, false] {
            let (mut wanted, mut ids) =
                (Search { is_forward, limit: 70, ..Search::default() }, Vec::new());
            wanted.matching.failed = true;
            loop {
                let page = search(root.path(), &settings, lb, &wanted).unwrap();
                ids.extend(page.lines.iter().map(|line| line.id));
                match (page.more, is_forward) {
                    (false, _) => break,
                    (_, true) => wanted.after = Some(page.newest),
                    (_, false) => wanted.before = Some(page.lines[0].id),
                }
            }
            ids.sort_unstable();
            assert_eq!(ids, Vec::from_iter((first..first + 4000).step_by(10)));
        }
    }
}
