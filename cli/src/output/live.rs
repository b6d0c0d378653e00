//! What the commands that keep running print.

use lbctl_api::mirror::Mirror;
use lbctl_api::model::*;
use lbctl_api::rpc::{GroupBy, LogGroup, LogLine};
use lbctl_api::text::{bytes, millis, printable};

use super::style;
use super::table::{Cell, Table};

/// Fixed widths, so that lines printed later still align.
pub fn event_lines(events: &[Event]) -> String {
    let line = |event: &Event| {
        let tone = match event.kind {
            kind if kind.is_trouble() => style::BAD,
            kind if kind.is_recovery() => style::GOOD,
            _ => style::PLAIN,
        };
        let or_dash = |text: &str| printable(if text.is_empty() { "-" } else { text });
        let lb = event.loadbalancer_name.as_deref().unwrap_or_default();
        let (lb, who) = (
            or_dash(&event.project_id.clone().unwrap_or_default().qualify(lb)),
            or_dash(&event.author()),
        );
        let (time, faint) = (event.time.local(), style::FAINT);
        format!(
            "{faint}{time}{faint:#}  {tone}{:15}{tone:#}  {lb:10}  {who:8}  {}\n",
            event.kind,
            printable(&event.text())
        )
    };
    events.iter().map(line).collect()
}

/// Fixed fields come first, and then `name=value` for those that the request has.
pub fn log_lines(lines: &[LogLine]) -> String {
    let line = |line: &LogLine| {
        let LogLine {
            time,
            client,
            listener,
            member,
            member_name,
            bytes_out,
            duration_ms,
            request,
            ..
        } = line;
        let status = line.status.map_or("-".into(), |status| status.to_string());
        let label = if member_name.is_empty() { member } else { member_name };
        let start = format!(
            "{} {client} {listener} {label} {status} {bytes_out}B {duration_ms}ms {request}",
            time.local()
        );
        let steps = [line.request_ms, line.queue_ms, line.connect_ms, line.response_ms];
        let steps = steps.map(|ms| ms.map_or("-".into(), |ms| ms.to_string())).join("/");
        let named = [
            ("host", line.request_host.as_str()),
            ("route", &line.route),
            ("pool", &line.pool),
            ("member", if label == member { "" } else { member }),
            ("times", if steps == "-/-/-/-" { "" } else { &steps }),
            ("on", &line.host),
            ("id", &line.request_id),
            ("user-agent", &line.user_agent),
        ];
        let named =
            named.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| {
                // The quotes keep a client's text from passing for a field.
                if value.contains([' ', '"']) {
                    format!(" {name}={value:?}")
                } else {
                    format!(" {name}={value}")
                }
            });
        let tone = if line.failed { style::BAD } else { style::PLAIN };
        let reason = match line.failed || line.retries > 0 {
            true => format!(" {tone}({}){tone:#}", printable(&line.reason)),
            false => String::new(),
        };
        let (faint, named) = (style::FAINT, printable(&named.collect::<String>()));
        format!("{}{reason}{faint}{named}{faint:#}\n", printable(start.trim_end()))
    };
    lines.iter().map(line).collect()
}

pub fn groups_table(by: GroupBy, groups: &[LogGroup]) -> Table {
    let mut table =
        Table::new(&["REQUESTS", "FAILED", "MEAN", "LONGEST", "OUT", &by.as_str().to_uppercase()]);
    for LogGroup { key, requests, failed, bytes_out, total_ms, longest_ms } in groups {
        let mean = total_ms.checked_div(*requests).unwrap_or(0);
        let figures = [
            requests.to_string(),
            failed.to_string(),
            millis(mean),
            millis(*longest_ms),
            bytes(*bytes_out),
        ];
        table.push(figures.map(Cell::number).into_iter().chain([Cell::plain(key)]).collect());
    }
    table
}

/// The cells under P50, P95 and P99.
pub(super) fn latency_cells(latency: Option<Latency>) -> [Cell; 3] {
    let times = latency.map(|it| [it.p50_ms, it.p95_ms, it.p99_ms].map(|ms| millis(ms.into())));
    times.unwrap_or_default().map(Cell::number)
}

pub fn rates_table(mirror: &Mirror, in_detail: bool) -> Table {
    fn row<S: Spec>(mirror: &Mirror, view: &View<S>, prefix: &str) -> Vec<Cell> {
        let reading = mirror.reading(view.id.uuid());
        let (rate, traffic) = (reading.rate.rate, reading.traffic);
        let figures = [
            traffic.active_connections.to_string(),
            format!("{:.1}", rate.requests),
            bytes(rate.bytes_in as u64),
            bytes(rate.bytes_out as u64),
            format!("{:.1}", rate.errors),
            traffic.counters.total_requests.to_string(),
        ];
        [Cell::plain(format!("{prefix}{}", view.label()))]
            .into_iter()
            .chain(figures.map(Cell::number))
            .chain(latency_cells(traffic.latency))
            .collect()
    }

    let mut table = Table::new(&[
        "NAME", "ACTIVE", "REQ/S", "IN/S", "OUT/S", "ERR/S", "REQUESTS", "P50", "P95", "P99",
    ]);
    for lb in mirror.loadbalancers.values() {
        table.push(row(mirror, lb, ""));
        for listener in mirror.listeners_of(lb.id).filter(|_| in_detail) {
            table.push(row(mirror, listener, "  listener "));
        }
        for pool in mirror.pools_of(lb.id).filter(|_| in_detail) {
            table.push(row(mirror, pool, "  pool "));
            mirror.members_of(pool.id).for_each(|member| table.push(row(mirror, member, "    ")));
        }
    }
    table
}
