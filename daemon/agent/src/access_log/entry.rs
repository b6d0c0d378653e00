//! A line as it is stored: its id, and then its fields, with tabs between them.
//!
//! A gap is stored as its id, a tab and a JSON object. A later version may add fields at the end.

use std::borrow::Cow;
use std::fmt::Write;

use lbctl_api::rpc::{GroupBy, LogGap, LogLine, LogMatch};
use lbctl_api::value::{Text, Timestamp};

use super::ending;

/// No text holds a tab or a line break.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry<'a> {
    /// When the request ended, in milliseconds since 1970.
    pub time: i64,
    pub status: Option<u16>,
    pub duration_ms: u64,
    pub termination: &'a str,
    pub client: Cow<'a, str>,
    pub listener: Cow<'a, str>,
    pub route: &'a str,
    pub pool: Cow<'a, str>,
    pub member: Cow<'a, str>,
    pub member_name: &'a str,
    pub method: &'a str,
    pub target: &'a str,
    pub request_host: Cow<'a, str>,
    pub user_agent: Cow<'a, str>,
    /// Empty if that is the `serial`.
    pub request_id: Cow<'a, str>,
    /// The worker's pid, a dash, and the worker's number for the request.
    pub serial: &'a str,
    /// The proxy's own words for why a connection failed.
    pub detail: &'a str,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub retries: u32,
    /// For the request's headers, the queue, the connection and the response's headers.
    pub steps_ms: [Option<u32>; 4],
}

#[allow(
    clippy::large_enum_variant,
    reason = "a search makes one for each line, and a box would slow it"
)]
pub enum Stored<'a> {
    Entry(Entry<'a>),
    Gap(LogGap),
}

/// The id of a stored line, and the rest of the line.
pub fn split_id(line: &str) -> Option<(u64, &str)> {
    let (id, rest) = line.split_once('\t')?;
    Some((id.parse().ok()?, rest))
}

impl<'a> Stored<'a> {
    /// Reads what follows the id.
    pub fn read(text: &'a str) -> Option<Self> {
        if text.starts_with('{') {
            return serde_json::from_str(text).ok().map(Self::Gap);
        }
        let mut fields = text.split('\t');
        let mut next = || fields.next();
        Some(Self::Entry(Entry {
            time: next()?.parse().ok()?,
            status: next()?.parse().ok(),
            duration_ms: next()?.parse().ok()?,
            termination: next()?,
            client: next()?.into(),
            listener: next()?.into(),
            route: next()?,
            pool: next()?.into(),
            member: next()?.into(),
            member_name: next()?,
            method: next()?,
            target: next()?,
            request_host: next()?.into(),
            user_agent: next()?.into(),
            request_id: next()?.into(),
            serial: next()?,
            detail: next()?,
            bytes_in: next()?.parse().ok()?,
            bytes_out: next()?.parse().ok()?,
            retries: next()?.parse().ok()?,
            steps_ms: [next()?, next()?, next()?, next()?].map(|text| text.parse().ok()),
        }))
    }
}

/// An address without its port and brackets.
fn ip_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(ip, _)| ip).trim_matches(['[', ']'])
}

impl Entry<'_> {
    pub fn write(&self, id: u64, out: &mut String) {
        let number = |out: &mut String, number: Option<u64>| {
            out.push('\t');
            number.inspect(|number| _ = write!(out, "{number}"));
        };
        let _ = write!(out, "{id}\t{}", self.time);
        number(out, self.status.map(u64::from));
        number(out, Some(self.duration_ms));
        for text in [
            self.termination,
            &self.client,
            &self.listener,
            self.route,
            &self.pool,
            &self.member,
            self.member_name,
            self.method,
            self.target,
            &self.request_host,
            &self.user_agent,
            &self.request_id,
            self.serial,
            self.detail,
        ] {
            out.extend(["\t", text]);
        }
        [self.bytes_in, self.bytes_out, self.retries.into()]
            .into_iter()
            .for_each(|it| number(out, Some(it)));
        self.steps_ms.into_iter().for_each(|it| number(out, it.map(u64::from)));
        out.push('\n');
    }

    pub fn has_failed(&self) -> bool {
        self.status >= Some(500) || !ending::is_normal(self.termination)
    }

    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(self.target, |(path, _)| path)
    }

    pub fn reason(&self) -> String {
        let reason = match self.detail {
            "" => ending::reason(self.termination, self.status, !self.member.is_empty()),
            detail => format!("the client's connection failed: {detail}"),
        };
        match self.retries {
            0 => reason,
            1 => format!("{reason}, after 1 retry"),
            retries => format!("{reason}, after {retries} retries"),
        }
    }

    /// Tests all but the time and the free text.
    pub fn matches(&self, wanted: &LogMatch) -> bool {
        let LogMatch { status, failed, slow, listener, route, pool, member, client, .. } = wanted;
        let is = |wanted: &Option<Text>, texts: &[&str]| {
            wanted.as_ref().is_none_or(|wanted| texts.contains(&wanted.as_str()))
        };
        (status.is_empty() || status.iter().any(|it| it.matches(self.status.unwrap_or(0))))
            && (!failed || self.has_failed())
            && slow.is_none_or(|least| self.duration_ms >= least.millis())
            && is(listener, &[&self.listener])
            && is(route, &[self.route])
            && is(pool, &[&self.pool])
            && is(member, &[self.member_name, &self.member, ip_of(&self.member)])
            && is(client, &[&self.client, ip_of(&self.client)])
    }

    pub fn key(&self, group: GroupBy) -> Cow<'_, str> {
        match group {
            GroupBy::Path => self.path().into(),
            GroupBy::Client => ip_of(&self.client).into(),
            GroupBy::Member if self.member_name.is_empty() => Cow::from(&*self.member),
            GroupBy::Member => format!("{} {}", self.member_name, self.member).into(),
            GroupBy::Pool => Cow::from(&*self.pool),
            GroupBy::Route => self.route.into(),
            GroupBy::Host => Cow::from(&*self.request_host),
            GroupBy::Status => self.status.map(|it| it.to_string()).unwrap_or_default().into(),
            GroupBy::Reason => self.reason().into(),
        }
    }

    pub fn to_line(&self, id: u64, host: &str) -> LogLine {
        let [request_ms, queue_ms, connect_ms, response_ms] = self.steps_ms;
        LogLine {
            id,
            time: Timestamp::from_unix_millis(self.time),
            host: host.into(),
            client: self.client.to_string(),
            listener: self.listener.to_string(),
            member: if self.member.is_empty() { "-" } else { &self.member }.into(),
            status: self.status,
            bytes_in: self.bytes_in,
            bytes_out: self.bytes_out,
            duration_ms: self.duration_ms,
            request: format!("{} {}", self.method, self.target).trim().into(),
            request_host: self.request_host.to_string(),
            method: self.method.into(),
            path: self.path().into(),
            route: self.route.into(),
            pool: self.pool.to_string(),
            member_name: self.member_name.into(),
            request_ms,
            queue_ms,
            connect_ms,
            response_ms,
            retries: self.retries,
            user_agent: self.user_agent.to_string(),
            request_id: if self.request_id.is_empty() { self.serial } else { &self.request_id }
                .into(),
            failed: self.has_failed(),
            reason: self.reason(),
            termination: self.termination.into(),
        }
    }
}
