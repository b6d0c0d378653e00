//! The live access log: which lines are wanted, and those that have come.

use std::collections::VecDeque;

use lbctl_api::Result;
use lbctl_api::model::LbId;
use lbctl_api::rpc::{LogCursor, LogLine, LogMatch, LogPage};

pub const LINES_KEPT: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub struct LogRequest {
    pub lb: LbId,
    pub matching: LogMatch,
    /// None asks for the newest lines.
    pub after: Option<LogCursor>,
}

#[derive(Default)]
pub struct LogView {
    /// What to fetch next.
    pub next: Option<LogRequest>,
    /// Oldest first. `first_number` is that of the oldest, and the others follow.
    lines: VecDeque<LogLine>,
    first_number: u64,
    /// What the lines leave out, or why there are none.
    pub remark: Option<String>,
    pub has_answer: bool,
}

impl LogView {
    /// Starts again unless these lines are wanted already.
    pub fn want(&mut self, lb: LbId, matching: LogMatch) -> bool {
        let is_new = self.next.as_ref().is_none_or(|it| (it.lb, &it.matching) != (lb, &matching));
        if is_new {
            *self =
                Self { next: Some(LogRequest { lb, matching, after: None }), ..Self::default() };
        }
        is_new
    }

    pub fn take(&mut self, request: &LogRequest, page: Result<LogPage>) {
        let Some(next) = self.next.as_mut().filter(|next| *next == request) else { return };
        self.has_answer = true;
        let page = match page {
            Ok(page) => page,
            Err(error) => return self.remark = Some(error.message),
        };
        let missing =
            page.missing.iter().map(|(host, why)| format!("without the lines of {host}: {why}"));
        let remark = missing.chain(page.gaps.last().map(ToString::to_string)).next();
        let quiet = !page.failures_only.is_empty() && !request.matching.failed;
        if remark.is_some() || request.after.is_none() {
            self.remark = remark
                .or(quiet.then(|| "without --access-log, only failed requests are logged".into()));
        }
        // Lines come faster than they can be shown, so the next fetch skips to the newest.
        let is_behind = page.more && request.after.is_some();
        next.after = Some(page.last).filter(|_| !is_behind);
        let outdated = if request.after.is_none() { self.lines.len() } else { 0 };
        self.lines.extend(page.lines);
        let surplus = self.lines.len().saturating_sub(LINES_KEPT).max(outdated);
        self.lines.drain(..surplus);
        self.first_number += surplus as u64;
    }

    pub fn line(&self, number: u64) -> Option<&LogLine> {
        self.lines.get(usize::try_from(number.checked_sub(self.first_number)?).ok()?)
    }

    pub fn newest_first(&self) -> impl Iterator<Item = u64> + use<> {
        (self.first_number..self.first_number + self.lines.len() as u64).rev()
    }
}
