//! `logs`.

use std::time::Duration;

use clap::Args;
use lbctl_api::rpc::*;
use lbctl_api::text::some_of;
use lbctl_api::value::{Ip, Span, Text};
use lbctl_api::{Error, Result};
use serde_json::json;

use super::flags::reference;
use super::watch::call_again;
use crate::output::{groups_table, log_lines};
use crate::session::Session;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Logs {
    /// The name or id of the load balancer
    lb: String,
    /// Keep printing requests as they end
    #[arg(short, long)]
    follow: bool,
    /// Only the newest N lines [default: all that are kept, or 10 with --follow or --top]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Sum the lines up by path, client, member, pool, route, host, status or reason
    #[arg(long, value_name = "FIELD", conflicts_with = "follow")]
    top: Option<GroupBy>,
    /// Only requests within this time before now, such as 20m
    #[arg(long, value_name = "DURATION")]
    since: Option<Span>,
    /// Only requests that ended at least this long ago
    #[arg(long, value_name = "DURATION", conflicts_with = "follow")]
    until: Option<Span>,
    /// Only these statuses, such as 5xx or 404,429
    #[arg(long, value_name = "STATUS", value_delimiter = ',')]
    status: Vec<StatusPattern>,
    /// Only requests that got a 5xx, or were refused, timed out or broken off
    #[arg(long)]
    failed: bool,
    /// Only requests that took at least this long
    #[arg(long, value_name = "DURATION")]
    slow: Option<Span>,
    /// Only requests to this listener
    #[arg(long, value_name = "LISTENER")]
    listener: Option<Text>,
    /// Only requests that matched this route
    #[arg(long, value_name = "ROUTE")]
    route: Option<Text>,
    /// Only requests to this pool
    #[arg(long, value_name = "POOL")]
    pool: Option<Text>,
    /// Only requests to this member, by name or address. It may have been removed since
    #[arg(long, value_name = "MEMBER")]
    member: Option<Text>,
    /// Only requests from this address
    #[arg(long, value_name = "IP")]
    client: Option<Text>,
    /// Only lines that hold this text, such as a path or a request id
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    grep: Option<Text>,
}

/// Fetches pages, and warns once of each thing that they lack.
struct Reader<'a> {
    session: &'a mut Session,
    target: Target,
    matching: LogMatch,
    began: std::time::Instant,
    is_following: bool,
    warned: Vec<String>,
}

impl Reader<'_> {
    fn fetch(&mut self, paging: LogPaging) -> Result<LogPage> {
        // Each page must cover the same times, however long the reader has taken.
        let elapsed = self.began.elapsed().as_millis() as u64;
        let back = |span: Span| Span::from_millis(span.millis().saturating_add(elapsed));
        let (since, until) = (self.matching.since.map(back), self.matching.until.map(back));
        let matching = LogMatch { since, until, ..self.matching.clone() };
        let params = (self.target.clone(), (matching, paging)).into_fields()?;
        let page = match self.session.call_typed::<methods::LbSearchLogs>(params.clone()) {
            Err(_) if self.is_following => {
                call_again::<methods::LbSearchLogs>(self.session, &json!(params))?
            }
            page => page?,
        };
        let missing = page
            .missing
            .iter()
            .map(|(host, why)| format!("the lines of {host} are left out: {why}"));
        // A gap that is still growing has the same start each time.
        let gaps =
            page.gaps.iter().map(|gap| (format!("{} {}", gap.host, gap.from), gap.to_string()));
        for (key, text) in missing.map(|text| (text.clone(), text)).chain(gaps) {
            if !self.warned.contains(&key) {
                self.session.out.warn("warning", &lbctl_api::Error::internal(text));
                self.warned.push(key);
            }
        }
        Ok(page)
    }

    fn print(&self, lines: &[LogLine]) -> Result<()> {
        self.session.out.stream(lines, || log_lines(lines))
    }

    /// Gives the newest `count` lines, in a page that ends where the log does.
    fn newest(&mut self, count: usize) -> Result<LogPage> {
        let mut page = self.fetch(LogPaging { limit: Some(count), ..LogPaging::default() })?;
        let (mut older, mut left) = (Vec::new(), count.saturating_sub(page.lines.len()));
        while page.more && left > 0 {
            let before = Some(page.first);
            let LogPage { lines, more, first, .. } =
                self.fetch(LogPaging { before, limit: Some(left), ..LogPaging::default() })?;
            (page.more, page.first, left) = (more, first, left.saturating_sub(lines.len()));
            older.push(lines);
        }
        page.lines.splice(..0, older.into_iter().rev().flatten());
        Ok(LogPage { more: false, ..page })
    }
}

impl Logs {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let Self {
            lb,
            follow,
            limit,
            top,
            since,
            until,
            status,
            failed,
            slow,
            listener,
            route,
            pool,
            member,
            client,
            grep: text,
        } = self;
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since <= until) {
            return Err(Error::invalid("until", format!("{until} ago is not after {since} ago"))
                .hint("give --since the longer time"));
        }
        let is_address = |it: &&Text| {
            it.as_str().parse::<Ip>().is_ok() || it.as_str().parse::<std::net::SocketAddr>().is_ok()
        };
        if let Some(bad) = client.as_ref().filter(|it| !is_address(it)) {
            return Err(Error::invalid("client", format!("{bad} is not one address"))
                .hint("give an IP address, or find part of one with --grep"));
        }
        let wants_successes = !failed
            && (status.is_empty() || status.iter().any(|it| !it.to_string().starts_with('5')));
        let matching = LogMatch {
            since,
            until,
            status,
            failed,
            slow,
            listener,
            route,
            pool,
            member,
            client,
            text,
        };
        let target = Target { id: reference("id", &lb)? };
        let mut reader = Reader {
            session,
            target,
            matching,
            began: std::time::Instant::now(),
            is_following: false,
            warned: Vec::new(),
        };
        let forward = |after| LogPaging { after: Some(after), ..LogPaging::default() };
        let mut page = match limit.or((follow && since.is_none()).then_some(10)) {
            _ if top.is_some() => reader.fetch(LogPaging { top, limit, ..LogPaging::default() })?,
            Some(count) => reader.newest(count)?,
            None => reader.fetch(forward(LogCursor::new()))?,
        };
        if wants_successes && !page.failures_only.is_empty() {
            reader.session.out.note(&format!(
                "only failed requests are logged on listener {}; `lbctl listener update LISTENER --access-log` logs all",
                some_of(page.failures_only.clone())
            ));
        }
        if page.lines.is_empty() && page.groups.is_empty() && !follow {
            reader.session.out.note("no line matches");
        }
        if let Some(top) = top {
            return reader
                .session
                .out
                .table(&json!(page.groups), || Ok(groups_table(top, &page.groups)));
        }
        reader.is_following = follow;
        loop {
            reader.print(&page.lines)?;
            if !(follow || page.more) || reader.session.out.is_closed() {
                return Ok(());
            }
            if !page.more {
                std::thread::sleep(FOLLOW_INTERVAL);
            }
            page = reader.fetch(forward(page.last))?;
        }
    }
}
