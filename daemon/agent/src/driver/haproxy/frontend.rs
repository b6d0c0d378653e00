//! Renders a frontend: its ports and timeouts, and the order of its rules.

use lbctl_api::model::{CHALLENGE_PATH, ListenerId, RuleType};

use super::config::{Config, limit, mode, quote};
use super::files::CHALLENGE_MAP;
use super::listener::{Frontend, Options};
use super::pool::backend_name;
use super::relay::{self, IS_RELAYED};
use super::{clients, filters, logging, matching};

/// For the headers of a request, and between two requests. The latter also limits how long an idle
/// client can keep an old worker alive.
const DEFAULT_WAIT_MS: u64 = 10_000;
/// How long a client gets to send its server name, when TLS is passed through.
const HELLO_WAIT_MS: u64 = 5000;

fn listen(
    out: &mut Config,
    id: ListenerId,
    frontend: &Frontend,
    relay_bind: Option<String>,
) -> Option<usize> {
    let tls = frontend
        .tls
        .as_ref()
        .map(|tls| tls.bind_options(id, out.is_standalone))
        .unwrap_or_default();
    let from_all = frontend.options.accept_proxy && frontend.options.trusted_proxies.is_none();
    for (bind, number) in frontend.binds.iter().zip(1..) {
        out.line(format!(
            "bind {bind} id {number}{}{}{tls}",
            if bind.is_ipv6() { " v6only" } else { "" },
            if from_all { " accept-proxy" } else { "" }
        ));
    }
    let number = frontend.binds.len() + 1;
    out.line(format!("bind {} id {number} accept-proxy", relay_bind?));
    Some(number)
}

/// `relay_bind` is the socket on which old workers can relay requests, if they can.
pub fn render(out: &mut Config, id: ListenerId, frontend: &Frontend, relay_bind: Option<String>) {
    let Frontend {
        http,
        connection_limit,
        timeout_client,
        inspect_delay,
        backend,
        routes,
        tls,
        options:
            Options {
                timeout_request,
                timeout_keep_alive,
                timeout_fin,
                close_connections,
                buffer_requests,
                tcp_keepalive,
                extra,
                // Written by `clients` and `filters`.
                filters: _,
                forwarded_for_except: _,
                trusted_proxies: _,
                accept_proxy: _,
                health_path: _,
                error_pages: _,
            },
        access_log: _,
        hide_query: _,
        headers: _,
        allowed: _,
        https_redirect: _,
        rate_limit: _,
        binds: _,
        variant: _,
    } = frontend;
    out.section(format!("frontend {id}"));
    out.line(mode(*http));
    let relay = listen(out, id, frontend, relay_bind);
    out.line(format!("maxconn {connection_limit}"));
    out.line("option contstats");
    out.line(format!("timeout client {}ms", timeout_client.millis()));
    timeout_fin.inspect(|it| out.line(format!("timeout client-fin {}ms", it.millis())));
    if *close_connections {
        out.line("option httpclose");
    }
    if *buffer_requests {
        out.line("option http-buffer-request");
    }
    if *tcp_keepalive {
        out.line("option clitcpka");
    }
    if *http {
        out.line(format!(
            "timeout http-request {}ms",
            timeout_request.map_or(DEFAULT_WAIT_MS, limit)
        ));
        out.line(format!(
            "timeout http-keep-alive {}ms",
            timeout_keep_alive.map_or(limit(*timeout_client).min(DEFAULT_WAIT_MS), limit)
        ));
        // Browsers open connections that they may never use. Those deserve no 408.
        out.line("option http-ignore-probes");
        out.line("option idle-close-on-response");
    }
    logging::frontend(out, frontend);
    clients::admit(out, frontend, relay);
    let awaits_hello = tls.is_none()
        && routes.iter().flat_map(|route| &route.matches).any(|it| it.kind == RuleType::Sni);
    if let Some(delay) =
        Some(inspect_delay.millis()).filter(|it| *it > 0).or(awaits_hello.then_some(HELLO_WAIT_MS))
    {
        out.line(format!("tcp-request inspect-delay {delay}ms"));
    }
    if relay.is_some() {
        relay::rules(out, id);
    }
    // A token that is not ours goes on to the members, which may have challenges of their own.
    if frontend.answers_challenges() && !out.is_standalone {
        let answer = format!("path,map_str({CHALLENGE_MAP})");
        out.rule(
            format!("return status 200 content-type text/plain lf-string %[{answer}]"),
            &format!("{{ path_beg {CHALLENGE_PATH} }} {{ {answer} -m found }}"),
        );
    }
    if *http {
        clients::identify(out, frontend);
        filters::keep_values(out, frontend);
        filters::before_routing(out, id, frontend);
    }
    // Under lbd, an HTTP listener stands ready for routes that need no reload.
    let has_routing = *http && !out.is_standalone || !routes.is_empty();
    if has_routing {
        matching::render(out, id, frontend);
    }
    filters::after_routing(out, id, frontend);
    if *http {
        clients::describe(out, frontend);
        filters::change_requests(out, frontend);
        if let Some(hsts) = tls.as_ref().and_then(|tls| tls.hsts.as_ref()) {
            out.line(format!(
                "http-after-response set-header Strict-Transport-Security {} unless {IS_RELAYED}",
                quote(hsts)
            ));
        }
        filters::change_responses(out, id, frontend);
    }
    let (choices, others): (Vec<_>, Vec<_>) = extra
        .iter()
        .map(|line| line.as_str())
        .partition(|line| line.trim_start().starts_with("use_backend"));
    others.into_iter().for_each(|line| out.line(line));
    if *http && !out.is_standalone {
        logging::captures(out);
    }
    relay.inspect(|_| out.line(relay::use_backend(id)));
    choices.into_iter().for_each(|line| out.line(line));
    if has_routing {
        matching::use_backend(out, id, frontend);
    }
    if let Some((pool, variant)) = *backend {
        out.line(format!("default_backend {}", backend_name(pool, variant)));
    }
    if relay.is_some() {
        relay::backend(out, id);
    }
    filters::sections(out, id, frontend);
}
