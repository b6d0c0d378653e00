//! Says which reader a line of a proxy section is for.

use super::read::Line;

pub const NO_FIELD: &str = "lbctl has no field for it";
pub const LOGS: &str = "lbd keeps the access log itself: see `lbctl logs`, and `lbd --access-log-syslog` to send it on";
pub const STATS: &str =
    "the stats page and socket are gone: see `lbctl top`, `lbctl stats` and `lbd --metrics`";
pub const TUNING: &str = "lbd runs and tunes HAProxy itself: see `lbd --help`";

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Bind,
    Frontend,
    Backend,
    /// For both of those. Every unknown line is here.
    Both,
    Server,
    Check,
    /// What takes effect in an order, or only together with such a line.
    Rule,
    /// What lbd does in its own way, with the note that says so.
    Ours(&'static str),
}

fn of_option(name: &str) -> Part {
    match name {
        "httplog"
        | "tcplog"
        | "httpslog"
        | "dontlognull"
        | "dontlog-normal"
        | "logasap"
        | "log-separate-errors"
        | "log-health-checks" => Part::Ours(LOGS),
        "contstats" | "socket-stats" => Part::Ours(STATS),
        "splice-auto"
        | "splice-request"
        | "splice-response"
        | "tcp-smart-accept"
        | "tcp-smart-connect"
        | "http-use-htx"
        | "http-no-delay"
        | "idle-close-on-response"
        | "http-ignore-probes" => Part::Ours(TUNING),
        "forwardfor" | "originalto" => Part::Rule,
        "clitcpka"
        | "accept-invalid-http-request"
        | "accept-unsafe-violations-in-http-request"
        | "disable-h2-upgrade"
        | "http-use-proxy-header"
        | "h1-case-adjust-bogus-client" => Part::Frontend,
        "srvtcpka"
        | "redispatch"
        | "allbackups"
        | "abortonclose"
        | "persist"
        | "checkcache"
        | "prefer-last-server"
        | "http-pretend-keepalive"
        | "accept-invalid-http-response"
        | "accept-unsafe-violations-in-http-response"
        | "transparent"
        | "h1-case-adjust-bogus-server" => Part::Backend,
        _ if name.ends_with("chk") || name.ends_with("-check") => Part::Check,
        _ => Part::Both,
    }
}

pub fn part(line: &Line) -> Part {
    match (line.word(0), line.word(1)) {
        ("option", name) => of_option(name),
        ("no", "log")
        | ("log" | "log-format" | "log-format-sd" | "log-tag" | "error-log-format", _) => {
            Part::Ours(LOGS)
        }
        ("stats", _) => Part::Ours(STATS),
        ("email-alert", _) => {
            Part::Ours("lbd sends no mail: see `lbctl events` and `lbd --webhook`")
        }
        (
            "backlog"
            | "fullconn"
            | "bind-process"
            | "grace"
            | "id"
            | "guid"
            | "description"
            | "load-server-state-from-file"
            | "server-state-file-name"
            | "max-keep-alive-queue",
            _,
        ) => Part::Ours(TUNING),
        ("bind", _) => Part::Bind,
        ("server" | "default-server" | "server-template" | "dispatch", _) => Part::Server,
        ("http-check" | "tcp-check" | "external-check", _) | ("timeout", "check") => Part::Check,
        (
            "timeout",
            "client" | "clitimeout" | "client-fin" | "client-hs" | "http-request"
            | "http-keep-alive",
        )
        | (
            "clitimeout" | "maxconn" | "default_backend" | "rate-limit" | "clitcpka-cnt"
            | "clitcpka-idle" | "clitcpka-intvl",
            _,
        ) => Part::Frontend,
        ("timeout", "tarpit")
        | (
            "acl"
            | "http-request"
            | "http-response"
            | "http-after-response"
            | "tcp-request"
            | "tcp-response"
            | "redirect"
            | "use_backend"
            | "use-server"
            | "block"
            | "capture"
            | "declare"
            | "compression"
            | "filter"
            | "monitor"
            | "monitor-uri"
            | "stick-table"
            | "unique-id-format"
            | "unique-id-header"
            | "force-persist"
            | "ignore-persist",
            _,
        ) => Part::Rule,
        (keyword, _) if keyword.starts_with("req") || keyword.starts_with("rsp") => Part::Rule,
        (
            "timeout"
            | "contimeout"
            | "srvtimeout"
            | "balance"
            | "hash-type"
            | "hash-balance-factor"
            | "cookie"
            | "dynamic-cookie-key"
            | "stick"
            | "retries"
            | "retry-on"
            | "redispatch"
            | "http-reuse"
            | "source"
            | "persist"
            | "appsession"
            | "use-fcgi-app"
            | "http-send-name-header"
            | "srvtcpka-cnt"
            | "srvtcpka-idle"
            | "srvtcpka-intvl",
            _,
        ) => Part::Backend,
        _ => Part::Both,
    }
}

/// Whether the last `mode` among the lines is http.
pub fn is_http(lines: &[&Line]) -> bool {
    lines.iter().rfind(|line| line.word(0) == "mode").is_some_and(|line| line.word(1) == "http")
}

/// Whether the line makes its section serve HAProxy's own pages.
pub fn serves_stats(line: &Line) -> bool {
    line.word(0) == "stats"
        || line.word(1) == "use-service" && line.word(2) == "prometheus-exporter"
}
