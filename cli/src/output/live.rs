//! What the commands that keep running print.

use lbctl_api::mirror::Mirror;
use lbctl_api::model::*;
use lbctl_api::rpc::LogLine;
use lbctl_api::text::{bytes, printable};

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
        let (lb, who) = (
            or_dash(event.loadbalancer_name.as_deref().unwrap_or_default()),
            or_dash(&event.author()),
        );
        let (time, faint) = (event.time.local(), style::FAINT);
        format!(
            "{faint}{time}{faint:#}  {tone}{:15}{tone:#}  {lb:10}  {who:8}  {}\n",
            event.kind,
            printable(&event.message)
        )
    };
    events.iter().map(line).collect()
}

pub fn log_lines(lines: &[LogLine]) -> String {
    let line = |LogLine {
                    time,
                    client,
                    listener,
                    member,
                    status,
                    bytes_out,
                    duration_ms,
                    request,
                    ..
                }: &LogLine| {
        let status = status.map_or("-".into(), |status| status.to_string());
        printable(
            format!(
                "{} {client} {listener} {member} {status} {bytes_out}B {duration_ms}ms {request}",
                time.local()
            )
            .trim_end(),
        ) + "\n"
    };
    lines.iter().map(line).collect()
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
            .collect()
    }

    let mut table = Table::new(&["NAME", "ACTIVE", "REQ/S", "IN/S", "OUT/S", "ERR/S", "REQUESTS"]);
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
