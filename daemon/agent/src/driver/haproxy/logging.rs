//! Renders what HAProxy logs: every failed request, and either all others or a sample of them.

use super::config::{Config, quote};
use super::listener::Frontend;
use super::model::Shape;
use crate::access_log::{RING, haproxy_formats};

const LONGEST_LINE: usize = 4096;
/// Up to about this many requests a second to one pool are timed.
const SAMPLES_PER_SECOND: u32 = 500;

/// The ring holds the lines of a busy moment, or of a restart of the log writer.
pub fn ring_bytes(shape: &Shape) -> u64 {
    if shape.frontends.values().any(|it| it.access_log) { 8 << 20 } else { 1 << 20 }
}

pub fn ring(out: &mut Config, shape: &Shape) {
    out.section(format!("ring {RING}"));
    out.line("format raw");
    out.line(format!("maxlen {LONGEST_LINE}"));
    out.line(format!("size {}", ring_bytes(shape)));
}

/// HAProxy logs a failed request at the level `err`, a sample at `notice`, and the rest at `info`.
pub fn frontend(out: &mut Config, Frontend { http, access_log, hide_query, .. }: &Frontend) {
    if out.is_standalone {
        out.line("log global");
        out.line(if *http { "option httplog" } else { "option tcplog" });
        if !access_log {
            out.line("option dontlog-normal");
        }
        return;
    }
    let level = if *access_log { "info" } else { "notice" };
    out.line(format!("log ring@{RING} len {LONGEST_LINE} format raw local0 {level}"));
    let [format, error_format] = haproxy_formats(*http, *access_log, *hide_query);
    out.line(format!("log-format {}", quote(&format)));
    out.line(format!("error-log-format {}", quote(&error_format)));
    out.line("option log-separate-errors");
    out.line("option dontlognull");
}

/// Must follow the extra lines, which refer to their own captures by number.
pub fn captures(out: &mut Config) {
    for (header, longest) in [("host", 128), ("user-agent", 256), ("x-request-id", 128)] {
        out.line(format!("capture request header {header} len {longest}"));
    }
}

/// Samples one in `txn.weight` of a backend's requests.
pub fn sample(out: &mut Config, is_http: bool) {
    let stage = if is_http { "http-request" } else { "tcp-request content" };
    let weigh = format!("be_sess_rate,div({SAMPLES_PER_SECOND}),add(1),set-var(txn.weight)");
    out.line(format!(
        "{stage} set-log-level notice if {{ {weigh} -m found }} {{ rand,mod(txn.weight) eq 0 }}"
    ));
}
