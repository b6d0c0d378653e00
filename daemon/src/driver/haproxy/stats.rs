//! Reads `show stat`, by column name.

use lbctl_api::model::*;
use serde::Deserialize;
use uuid::Uuid;

use super::model::Check;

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
    pub check: Option<CheckResult>,
    pub traffic: Traffic,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckResult {
    pub outcome: String,
    /// A check is under way, and has wiped the last one's code and detail.
    pub is_partial: bool,
    code: Option<u64>,
    detail: String,
}

/// A column that does not apply to a row is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Columns<'a> {
    #[serde(rename = "# pxname")]
    pxname: &'a str,
    svname: &'a str,
    status: &'a str,
    check_status: &'a str,
    check_code: Option<u64>,
    last_chk: &'a str,
    qcur: Option<u64>,
    scur: Option<u64>,
    stot: Option<u64>,
    bin: Option<u64>,
    bout: Option<u64>,
    ereq: Option<u64>,
    econ: Option<u64>,
    wretr: Option<u64>,
    wredis: Option<u64>,
    eresp: Option<u64>,
    chkfail: Option<u64>,
    req_tot: Option<u64>,
    rtime: Option<u64>,
    hrsp_2xx: Option<u64>,
    hrsp_3xx: Option<u64>,
    hrsp_4xx: Option<u64>,
    hrsp_5xx: Option<u64>,
}

pub fn parse(reply: &str) -> std::io::Result<Vec<Row>> {
    if !reply.starts_with("# pxname") {
        return Err(std::io::Error::other("`show stat` gave no table"));
    }
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(reply.as_bytes());
    let headers = reader.headers()?.clone();
    let (mut rows, mut record) = (Vec::new(), csv::StringRecord::new());
    while reader.read_record(&mut record)? {
        rows.extend(row(&record.deserialize(Some(&headers))?));
    }
    Ok(rows)
}

fn row(columns: &Columns) -> Option<Row> {
    let proxy: Uuid = columns.pxname.split('_').next()?.parse().ok()?;
    let subject = match columns.svname {
        "FRONTEND" => Subject::Listener(proxy.into()),
        "BACKEND" => Subject::Pool(proxy.into()),
        server => Subject::Member(server.parse::<Uuid>().ok()?.into()),
    };
    let number = |column: Option<u64>| column.unwrap_or(0);
    // A retry hides a refused connection from the client, but the member still failed it.
    let retried = if let Subject::Member(_) = subject {
        number(columns.wretr).saturating_add(number(columns.wredis))
    } else {
        0
    };
    // A star marks a check in progress; the result after it is the previous one.
    let outcome = columns.check_status.trim_start_matches("* ");
    Some(Row {
        subject,
        proxy_name: columns.pxname.to_owned(),
        status: columns.status.to_owned(),
        check: (!matches!(outcome, "" | "INI" | "UNK")).then(|| CheckResult {
            outcome: outcome.to_owned(),
            is_partial: outcome != columns.check_status,
            code: columns.check_code,
            detail: columns.last_chk.to_owned(),
        }),
        traffic: Traffic {
            active_connections: number(columns.scur),
            queued: number(columns.qcur),
            response_time_ms: number(columns.rtime),
            counters: Counters {
                total_connections: number(columns.stot),
                total_requests: number(columns.req_tot),
                bytes_in: number(columns.bin),
                bytes_out: number(columns.bout),
                request_errors: number(columns.ereq),
                connection_errors: number(columns.econ).saturating_add(retried),
                response_errors: number(columns.eresp),
                failed_checks: number(columns.chkfail),
                responses_2xx: number(columns.hrsp_2xx),
                responses_3xx: number(columns.hrsp_3xx),
                responses_4xx: number(columns.hrsp_4xx),
                responses_5xx: number(columns.hrsp_5xx),
            },
        },
    })
}

impl CheckResult {
    pub fn passed(&self) -> bool {
        matches!(self.outcome.as_str(), "L4OK" | "L6OK" | "L7OK" | "L7OKC")
    }

    /// In our own words: HAProxy's detail can quote whatever the member sent.
    pub fn describe(&self, check: &Check) -> String {
        let code =
            self.code.filter(|code| *code > 0).map_or("a response".into(), |code| code.to_string());
        match (self.outcome.as_str(), &check.http) {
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
                    cause => cause.to_lowercase(),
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
        assert!(!rows[0].check.as_ref().unwrap().passed());
        assert!(parse("Can't find the target PID").is_err());
    }
}
