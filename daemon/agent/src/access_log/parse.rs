//! The lines that the proxies write, and how to read them.

use std::borrow::Cow;
use std::net::SocketAddr;

use lbctl_api::model::{ListenerId, MemberId, PoolId};
use lbctl_api::text::printable;
use percent_encoding::percent_decode_str;
use uuid::Uuid;

use super::catalog::{Key, Names};
use super::entry::Entry;

/// The buffer in HAProxy that holds its lines until the log writer reads them.
pub const RING: &str = "requests";

/// Where a request went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Path {
    pub listener: ListenerId,
    pub pool: Option<PoolId>,
    pub member: Option<MemberId>,
}

#[derive(Debug)]
pub struct Request<'a> {
    pub entry: Entry<'a>,
    pub path: Path,
    /// How many requests the line stands for. Above 1 for a sample.
    pub weight: u64,
    pub is_to_store: bool,
}

/// HAProxy's `log-format` and `error-log-format`. The first word says which lines to store.
pub fn haproxy_formats(is_http: bool, logs_all: bool, hides_query: bool) -> [String; 2] {
    let (mark, start) = (if logs_all { "all" } else { "some" }, "%pid-%rt %Ts%ms %Tt %ci:%cp %f");
    let common = "%b %s %si:%sp %U %B %ts %rc %[var(txn.route)] %[var(txn.weight)] %Tw %Tc";
    let target = if hides_query { "%HP" } else { "%HU" };
    let (status, http) = match is_http {
        true => ("%ST", format!(" %TR %Tr %Ta %[var(txn.sent_request_id)] %HM {target} %hr")),
        false => ("-", String::new()),
    };
    [
        format!("{mark} {start} {status} {common}{http}"),
        format!("early {start} {status} %ts %[fc_err_str]"),
    ]
}

/// Brackets an IPv6 address that has its port after a colon.
fn address(text: &str) -> Cow<'_, str> {
    match text.rsplit_once(':') {
        Some((ip, port)) if ip.contains(':') && !ip.starts_with('[') => {
            format!("[{ip}]:{port}").into()
        }
        _ if text.starts_with('-') => "".into(),
        _ => text.into(),
    }
}

/// The id at the start of the name of a frontend, backend or server.
fn id_in(name: &str) -> Option<Uuid> {
    Uuid::try_parse(name.get(..36)?).ok()
}

/// HAProxy writes each unusual byte of a header as `#` and two hex digits.
fn header(text: &str) -> Cow<'_, str> {
    if !text.contains('#') {
        return text.into();
    }
    let encoded = text.replace('%', "%25").replace('#', "%");
    printable(&percent_decode_str(&encoded).decode_utf8_lossy()).into()
}

/// HTTP/2 clients send the whole URL.
fn without_site(target: &str) -> &str {
    match target.split_once("://").filter(|_| !target.starts_with('/')) {
        Some((_, rest)) => rest.find(['/', '?']).map_or("/", |start| &rest[start..]),
        None => target,
    }
}

pub fn haproxy<'a>(line: &'a str, names: &'a Names) -> Option<Request<'a>> {
    let mut rest = line;
    let mut word = || {
        let word;
        (word, rest) = rest.split_once(' ').unwrap_or((rest, ""));
        word
    };
    let (mark, serial, accepted) = (word(), word(), word().parse::<i64>().ok()?);
    let (total_ms, client, listener) =
        (word().parse::<u32>().ok()?, address(word()), id_in(word())?);
    let mut entry = Entry {
        time: accepted.saturating_add(total_ms.into()),
        duration_ms: total_ms.into(),
        status: word().parse().ok().filter(|status| *status > 0),
        listener: names.label(listener),
        serial,
        client,
        ..Entry::default()
    };
    let mut path = Path { listener: listener.into(), pool: None, member: None };
    if mark == "early" {
        entry.termination = Some(word()).filter(|it| !it.starts_with('-')).unwrap_or("CR");
        entry.detail = if rest == "Success" { "" } else { rest };
        return Some(Request { entry, path, weight: 1, is_to_store: true });
    }
    // Without a backend, HAProxy names the frontend.
    let (pool, member) = (id_in(word()).filter(|id| *id != listener), id_in(word()));
    (path.pool, path.member) = (pool.map(Into::into), member.map(Into::into));
    entry.pool = pool.map(|id| names.label(id)).unwrap_or_default();
    entry.member_name = member.map_or("", |id| names.at(Key::Resource(id), i64::MAX));
    entry.member = address(word());
    (entry.bytes_in, entry.bytes_out) = (word().parse().ok()?, word().parse().ok()?);
    (entry.termination, entry.retries) = (word(), word().parse().ok()?);
    let (route, weight) = (word().parse().ok(), word().parse().unwrap_or(1));
    let [queue, connect, request, response, active] = [(); 5].map(|()| word().parse().ok());
    entry.steps_ms = [request, queue, connect, response];
    // The total includes the time for which a client was idle before its request.
    entry.duration_ms = active.unwrap_or(total_ms).into();
    let began = entry.time.saturating_sub_unsigned(entry.duration_ms);
    entry.route = route.map_or("", |route| names.at(Key::Route(path.listener, route), began));
    let own_id = word();
    (entry.method, entry.target) = (word(), without_site(word()));
    // Extra lines may capture other headers, which come first.
    let mut captures = rest.trim_start_matches('{').trim_end_matches('}').rsplit('|').map(header);
    if rest.ends_with('}') {
        [entry.request_id, entry.user_agent, entry.request_host] =
            [(); 3].map(|()| captures.next().unwrap_or_default());
    }
    if own_id.len() > 1 {
        entry.request_id = own_id.into();
    }
    let is_to_store = mark == "all" || entry.has_failed() || entry.retries > 0;
    Some(Request { entry, path, weight: if is_to_store { 1 } else { weight }, is_to_store })
}

/// A line is `lbctl: CLIENT LISTENER MEMBER STATUS BYTES_IN BYTES_OUT SECONDS`, and ends at `now`.
pub fn nginx<'a>(line: &'a str, names: &'a Names, now: i64) -> Option<Request<'a>> {
    let mut words = line.split_once("lbctl: ")?.1.split_whitespace();
    let (client, listener) = (address(words.next()?), ListenerId::from(id_in(words.next()?)?));
    let stream = names.streams.get(&listener)?;
    let (member, status) = (words.next()?, words.next()?);
    let address = member.parse::<SocketAddr>().ok();
    let id = address.and_then(|address| stream.members.get(&address).copied());
    // The seconds have three decimals.
    let mut number = || words.next()?.replace('.', "").parse().ok();
    let entry = Entry {
        time: now,
        termination: match status {
            "200" => "--",
            "400" => "CR",
            "403" => "PR",
            "502" => "SC",
            _ => "IR",
        },
        client,
        listener: names.label(listener.uuid()),
        pool: stream.pool.map(|id| names.label(id.uuid())).unwrap_or_default(),
        member: address.map_or("", |_| member).into(),
        member_name: id.map_or("", |id| names.at(Key::Resource(id.uuid()), i64::MAX)),
        bytes_in: number()?,
        bytes_out: number()?,
        duration_ms: number()?,
        ..Entry::default()
    };
    let is_to_store = stream.logs_all || entry.has_failed();
    Some(Request {
        entry,
        path: Path { listener, pool: stream.pool, member: id },
        weight: 1,
        is_to_store,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access_log::entry::{Stored, split_id};

    fn line(status: u16, target: &str, captures: &str) -> String {
        let [listener, pool, member] = [1, 2, 3].map(Uuid::from_u128);
        format!(
            "some 7-9 1000 50 ::1:4000 {listener} {status} {pool}_1 {member}_twin 10.0.0.1:80 5 6 -- 0 - 40 \
             0 1 2 3 8 - GET {target} {captures}"
        )
    }

    #[test]
    fn a_line_keeps_its_fields_through_the_store_and_headers_stay_text() {
        let (names, mut stored) = (Names::default(), String::new());
        let text = line(500, "https://a.test/x?y=1", "{theirs|a.test|x#7Cy 5% #09#C3#A9|}");
        let request = haproxy(&text, &names).unwrap();
        request.entry.write(12, &mut stored);
        let (id, rest) = split_id(stored.trim_end_matches('\n')).unwrap();
        let Some(Stored::Entry(entry)) = Stored::read(rest) else { panic!("{stored}") };
        assert_eq!((id, &entry), (12, &request.entry));
        let shown = entry.to_line(id, "one");
        assert_eq!(
            [shown.client, shown.request, shown.request_id],
            ["[::1]:4000", "GET /x?y=1", "7-9"]
        );
        assert_eq!([shown.request_host, shown.user_agent], ["a.test", r"x|y 5% \té"]);
        assert_eq!(
            (shown.time.unix_millis(), shown.duration_ms, shown.response_ms),
            (1050, 8, Some(3))
        );
    }

    #[test]
    fn a_success_is_only_a_sample_and_a_failure_stands_for_itself() {
        let names = Names::default();
        let judge = |status| {
            haproxy(&line(status, "/", "{||}"), &names).map(|it| (it.is_to_store, it.weight))
        };
        assert_eq!([200, 503].map(judge), [Some((false, 40)), Some((true, 1))]);
    }

    #[test]
    fn a_line_that_is_cut_anywhere_never_panics() {
        let (names, text) = (Names::default(), line(200, "/é", "{é|#|#F}"));
        let read = text.char_indices().filter(|(end, _)| haproxy(&text[..*end], &names).is_some());
        assert!((1..text.len()).contains(&read.count()));
    }
}
