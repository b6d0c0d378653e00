//! Lets an old worker pass requests to the new one.
//!
//! A reload leaves idle clients connected to the old worker. Closing those connections could drop a
//! request, and serving them would follow the old config. So each HTTP frontend also listens on a
//! Unix socket, and an old worker that has been told to relays every new request there.

use lbctl_api::model::ListenerId;
use lbctl_api::value::ExtraLine;

use super::config::Config;
use super::files::relay_socket;
use super::listener::Frontend;
use super::model::Shape;

/// Ends the name of a relay's backend.
pub const SUFFIX: &str = "_relay";
pub const IS_RELAYED: &str = "{ var(txn.relay) -m found }";

/// A relayed request has lost the client's TLS session, so nothing may depend on that. It passes
/// through two workers, so no extra line may be one that both would apply.
pub fn is_possible(shape: &Shape, frontend: &Frontend) -> bool {
    let has =
        |lines: &[ExtraLine], word: &str| lines.iter().any(|line| line.as_str().contains(word));
    let reads_session = || {
        has(&frontend.options.extra, "ssl_")
            || shape.backends.values().any(|it| has(&it.options.extra, "ssl_"))
    };
    frontend.http
        && ["-response", "forwardfor", "originalto"]
            .iter()
            .all(|it| !has(&frontend.options.extra, it))
        && frontend.tls.as_ref().is_none_or(|tls| !tls.asks_for_certificates() && !reads_session())
}

/// Whether a worker that runs `shape` takes relayed requests for the listener.
pub fn is_offered(shape: &Shape, id: ListenerId) -> bool {
    shape.frontends.get(&id).is_some_and(|frontend| is_possible(shape, frontend))
}

fn variable(id: ListenerId) -> String {
    format!("proc.relay_{}", id.uuid().simple())
}

/// The runtime command that says whether to relay, once the worker is stopping.
pub fn switch(id: ListenerId, is_on: bool) -> String {
    format!("set var {} int({})", variable(id), u8::from(is_on))
}

/// Must come before the frontend's other `http-request` rules, which the new worker applies.
pub fn rules(out: &mut Config, id: ListenerId) {
    out.line(format!(
        "http-request set-var(txn.relay) int(1) if {{ stopping }} {{ var({}) -m int 1 }}",
        variable(id)
    ));
    out.line(format!("http-request set-log-level silent if {IS_RELAYED}"));
    out.line(format!("http-request allow if {IS_RELAYED}"));
}

pub fn use_backend(id: ListenerId) -> String {
    format!("use_backend {id}{SUFFIX} if {IS_RELAYED}")
}

pub fn backend(out: &mut Config, id: ListenerId) {
    out.section(format!("backend {id}{SUFFIX}"));
    out.line("mode http");
    out.line("timeout connect 10s");
    // The new worker applies the real limit.
    out.line("timeout server 24d");
    out.line("timeout tunnel 24d");
    out.line("option http-server-close");
    out.line("http-reuse never");
    out.line(format!(
        "server next unix@{} send-proxy-v2 proxy-v2-options authority",
        relay_socket(id)
    ));
}
