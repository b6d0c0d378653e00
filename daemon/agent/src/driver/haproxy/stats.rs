//! Reads `show stat`, by column name.

use std::collections::HashMap;

use lbctl_api::model::*;
use uuid::Uuid;

use super::check::{Check, Script};
use super::model::Proxy;
use super::relay;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Listener(ListenerId),
    Pool(PoolId),
    Member(MemberId),
}

impl Subject {
    pub fn uuid(self) -> Uuid {
        match self {
            Self::Listener(id) => id.uuid(),
            Self::Pool(id) => id.uuid(),
            Self::Member(id) => id.uuid(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub subject: Subject,
    pub proxy_name: String,
    pub status: String,
    pub is_twin: bool,
    pub is_http: bool,
    /// A server's id in HAProxy, and its weight as it was set.
    pub number: u32,
    pub weight: u64,
    /// For a frontend that can relay, the requests that it is relaying now.
    pub relayed: Option<u64>,
    /// For a server: its HTTP responses of every class, and the time since it got a request.
    pub responses: u64,
    /// The requests that their clients gave up on.
    pub abandoned: u64,
    pub idle_seconds: u32,
    pub check: Option<CheckResult>,
    pub traffic: Traffic,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckResult {
    pub outcome: String,
    /// A check is in progress, so HAProxy has cleared the previous code and detail.
    pub is_partial: bool,
    code: u64,
    detail: String,
}

const TEXTS: [&str; 6] = ["# pxname", "mode", "svname", "status", "check_status", "last_chk"];
#[rustfmt::skip]
const NUMBERS: [&str; 24] = [
    "sid", "uweight", "hrsp_1xx", "hrsp_other", "lastsess", "cli_abrt",
    "check_code", "qcur", "scur", "rtime", "stot", "req_tot", "bin", "bout", "ereq", "econ", "wretr",
    "wredis", "eresp", "chkfail", "hrsp_2xx", "hrsp_3xx", "hrsp_4xx", "hrsp_5xx",
];

/// The command for the row of one server.
pub fn of_server(backend: &str, number: u32) -> String {
    format!("show stat {backend} 4 {number}")
}

pub fn parse(reply: &str) -> std::io::Result<Vec<Row>> {
    let Some(heading) = reply.lines().next().filter(|line| line.starts_with(TEXTS[0])) else {
        return Err(std::io::Error::other("`show stat` gave no table"));
    };
    let place = |name| heading.split(',').position(|column| column == name);
    let (texts, numbers) = (TEXTS.map(place), NUMBERS.map(place));
    let needed = texts.iter().chain(&numbers).flatten().max().map_or(0, |last| last + 1);
    let mut cells = Vec::with_capacity(needed);
    let rows = reply.lines().skip(1).filter_map(|line| {
        cells.clear();
        cells.extend(split(line).take(needed));
        // A column that does not apply to a row is empty.
        let cell = |place: Option<usize>| cells.get(place?).copied();
        row(
            texts.map(|place| cell(place).unwrap_or_default()),
            numbers.map(|place| cell(place).and_then(|text| text.parse().ok()).unwrap_or(0)),
        )
    });
    Ok(without_relays(rows.collect()))
}

/// The new worker counts each relayed request, so the old one's frontend must not.
fn without_relays(mut rows: Vec<Row>) -> Vec<Row> {
    let relays: HashMap<_, _> = rows
        .extract_if(.., |row| row.proxy_name.ends_with(relay::SUFFIX))
        .map(|row| (row.subject.uuid(), row.traffic))
        .collect();
    for row in rows.iter_mut().filter(|row| matches!(row.subject, Subject::Listener(_))) {
        if let Some(Traffic { counters, active_connections, .. }) = relays.get(&row.subject.uuid())
        {
            // A backend counts a request as a connection at its start, and as a request only at its end.
            let twice = Counters {
                total_requests: counters.total_connections,
                total_connections: 0,
                ..*counters
            };
            row.traffic.counters = row.traffic.counters.zip(twice, u64::saturating_sub);
            row.relayed = Some(*active_connections);
        }
    }
    rows
}

/// Splits a CSV line. A CSV library cannot skip the two thirds of the columns that we ignore, and
/// took most of an idle daemon's CPU time. HAProxy puts no line break in a cell.
fn split(line: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let ends_cell = move |character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    };
    line.split(ends_cell).map(|cell| cell.trim_matches('"'))
}

fn row(texts: [&str; TEXTS.len()], numbers: [u64; NUMBERS.len()]) -> Option<Row> {
    let [pxname, mode, svname, status, check_status, last_chk] = texts;
    #[rustfmt::skip]
    let [
        sid, uweight, hrsp_1xx, hrsp_other, lastsess, cli_abrt, check_code, qcur, scur, rtime, stot, req_tot, bin, bout, ereq, econ, wretr,
        wredis, eresp, chkfail, hrsp_2xx, hrsp_3xx, hrsp_4xx, hrsp_5xx,
    ] = numbers;
    let proxy: Uuid = pxname.split('_').next()?.parse().ok()?;
    let subject = match svname {
        "FRONTEND" => Subject::Listener(proxy.into()),
        "BACKEND" => Subject::Pool(proxy.into()),
        server => Subject::Member(server.split('_').next()?.parse::<Uuid>().ok()?.into()),
    };

    // A retry hides a refused connection from the client, but the member still failed it.
    let retried = if let Subject::Member(_) = subject { wretr.saturating_add(wredis) } else { 0 };
    // A star marks a check in progress; the result after it is the previous one.
    let outcome = check_status.trim_start_matches("* ");
    Some(Row {
        subject,
        proxy_name: pxname.to_owned(),
        status: status.to_owned(),
        is_twin: svname.contains('_'),
        is_http: mode == "http",
        number: u32::try_from(sid).unwrap_or(0),
        weight: uweight,
        abandoned: cli_abrt,
        responses: [hrsp_1xx, hrsp_2xx, hrsp_3xx, hrsp_4xx, hrsp_5xx, hrsp_other]
            .into_iter()
            .fold(0, u64::saturating_add),
        idle_seconds: u32::try_from(lastsess).unwrap_or(0),
        relayed: None,
        check: (!matches!(outcome, "" | "INI" | "UNK")).then(|| CheckResult {
            outcome: outcome.to_owned(),
            is_partial: outcome != check_status,
            code: check_code,
            detail: last_chk.to_owned(),
        }),
        traffic: Traffic {
            active_connections: scur,
            queued: qcur,
            response_time_ms: rtime,
            latency: None,
            counters: Counters {
                total_connections: stot,
                total_requests: req_tot,
                bytes_in: bin,
                bytes_out: bout,
                request_errors: ereq,
                connection_errors: econ.saturating_add(retried),
                response_errors: eresp,
                failed_checks: chkfail,
                responses_2xx: hrsp_2xx,
                responses_3xx: hrsp_3xx,
                responses_4xx: hrsp_4xx,
                responses_5xx: hrsp_5xx,
            },
        },
    })
}

/// The rows that a worker would report just after starting on `proxy`, with no health carried over.
pub fn at_start(proxy: &Proxy) -> Vec<Row> {
    let row = |subject, status: &str| Row {
        is_twin: false,
        is_http: false,
        number: 0,
        weight: 0,
        responses: 0,
        abandoned: 0,
        idle_seconds: 0,
        relayed: None,
        subject,
        proxy_name: String::new(),
        status: status.into(),
        check: None,
        traffic: Traffic::default(),
    };
    let listeners = proxy.shape.frontends.keys().map(|id| row(Subject::Listener(*id), "OPEN"));
    let pools = proxy.shape.backends.keys().map(|id| row(Subject::Pool(*id), "UP"));
    let members = proxy.servers.iter().map(|(id, server)| {
        let status = if server.enabled { "UP" } else { "MAINT" };
        Row {
            is_twin: server.is_twin,
            weight: server.weight.get().into(),
            ..row(Subject::Member(*id), status)
        }
    });
    listeners.chain(pools).chain(members).collect()
}

impl CheckResult {
    pub fn passed(&self) -> bool {
        matches!(self.outcome.as_str(), "L4OK" | "L6OK" | "L7OK" | "L7OKC")
    }

    /// Describes the result without HAProxy's detail text, which can quote whatever the member
    /// sent.
    pub fn describe(&self, check: &Check) -> String {
        let code = if self.code > 0 { self.code.to_string() } else { "a response".into() };
        match (self.outcome.as_str(), &check.http) {
            ("L7OK" | "L7OKC", None) => "got the expected answer".into(),
            ("L7STS" | "L7RSP", None) => check
                .script
                .as_ref()
                .map_or("the answer is not the expected one", Script::failure)
                .into(),
            ("L7TOUT", None) => format!("no passing answer within {}", check.timeout),
            ("L7RSP", Some(http)) if http.body.is_some() => {
                "the response is not HTTP, or lacks the expected text".into()
            }
            ("HANA", _) => "ejected after failed requests".into(),
            ("L7OK" | "L7OKC", _) => format!("got {code}"),
            ("L7STS", Some(http)) => format!("got {code}, expected {}", http.expected),
            ("L7TOUT", _) => format!("no response within {}", check.timeout),
            ("L7RSP", _) => "the response is not HTTP".into(),
            ("L6OK", _) => "TLS handshake completed".into(),
            ("L6TOUT", _) => "TLS handshake timed out".into(),
            ("L6RSP", _) => "TLS handshake failed".into(),
            ("L4OK", _) => "connected".into(),
            ("L4TOUT", _) => "connection timed out".into(),
            // The detail is the system's error here, followed by HAProxy's name for the step.
            ("L4CON" | "SOCKERR", _) => {
                match self.detail.split(" at ").next().unwrap_or_default().trim() {
                    "" => "connection failed".into(),
                    // Newer versions put the error's name first, and its text in brackets.
                    cause => cause
                        .rsplit('(')
                        .next()
                        .unwrap_or(cause)
                        .trim_end_matches(')')
                        .to_lowercase(),
                }
            }
            (other, _) => format!("check failed ({other})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn fuzzed_rows_never_outnumber_their_lines(cells in "(,|\"|\n|-1|UP|[*] L7|9{25}|é){0,40}") {
        let (pool, member) = (PoolId::random(), MemberId::random());
        let reply = format!("# pxname,svname,stot,status,check_status,check_code,bin,rtime,\n{pool},{member},{cells}\n");
        proptest::prop_assert!(parse(&reply).map_or(0, |rows| rows.len()) <= 1);
    }
    }

    #[test]
    fn columns_are_found_by_name_and_foreign_rows_skipped() {
        let (pool, member) = (PoolId::random(), MemberId::random());
        let reply = format!(
            "# pxname,svname,new,stot,status,check_status,check_code,last_chk,\n\
             {pool}_1,{member},x,7,UP 1/3,* L7STS,301,\"Moved, sorry\",\nMASTER,FRONTEND,,1,OPEN,,,,\n"
        );
        let rows = parse(&reply).unwrap();
        assert_eq!((rows.len(), rows[0].subject), (1, Subject::Member(member)));
        assert_eq!(rows[0].traffic.counters.total_connections, 7);
        let check = rows[0].check.as_ref().unwrap();
        assert_eq!(
            (check.passed(), check.code, check.detail.as_str()),
            (false, 301, "Moved, sorry")
        );
        assert!(parse("Can't find the target PID").is_err());
    }
}
