//! Renders who a client is, whether it may come in, and what members are told about it.

use lbctl_api::route::{FORWARDED_HEADERS, MOST_HOPS};
use lbctl_api::value::ForwardedHeader;

use super::config::{Config, in_networks, is_set, quote, regsub};
use super::listener::Frontend;
use super::tls::SNI;

/// Whether the client's address is known only once a request has been read.
fn is_behind_headers(frontend: &Frontend) -> bool {
    frontend.http && frontend.options.trusted_proxies.as_ref().is_some_and(|it| !it.is_empty())
}

/// The rules for a new connection. `relay` is the id of the socket that old workers relay to.
pub fn admit(out: &mut Config, frontend: &Frontend, relay: Option<usize>) {
    let Frontend { allowed, options, tls, .. } = frontend;
    if let Some(proxies) = &options.trusted_proxies {
        out.acl("trusted", in_networks(proxies));
    }
    if options.accept_proxy && options.trusted_proxies.is_some() {
        out.line("tcp-request connection expect-proxy layer4 if trusted");
    }
    if !allowed.is_empty() {
        out.acl("allowed", in_networks(allowed));
    }
    if !allowed.is_empty() && !is_behind_headers(frontend) {
        // An address from a PROXY header, as on the relay socket, is known only once the session begins.
        if !options.accept_proxy {
            out.line(format!(
                "tcp-request connection reject if !allowed{}",
                relay.map(|id| format!(" !{{ so_id {id} }}")).unwrap_or_default()
            ));
        }
        out.line("tcp-request session reject if !allowed");
    }
    if tls.is_some() {
        out.line(format!("tcp-request session set-var({SNI}) ssl_fc_sni"));
        relay.inspect(|id| {
            out.line(format!(
                "tcp-request session set-var({SNI}) fc_pp_authority if {{ so_id {id} }}"
            ))
        });
    }
}

/// Takes the client's address from the last hop of X-Forwarded-For that is no trusted proxy.
pub fn identify(out: &mut Config, frontend: &Frontend) {
    if frontend.options.trusted_proxies.is_none() {
        return;
    }
    out.set("hop0", "src", "trusted");
    for start in FORWARDED_HEADERS {
        out.rule(format!("del-header {start} -m beg"), &format!("!{}", is_set("hop0")));
    }
    if !is_behind_headers(frontend) {
        return;
    }
    // Some proxies add a port. What is no address at all must not pass for one that it begins with.
    let bare = regsub(
        r"^(?:::ffff:)?([0-9]+[.][0-9.]+)(?::[0-9]+)?$|^\[([0-9a-f:]+)\](?::[0-9]+)?$|^([0-9a-f:]+)$|^.*",
        r"\1\2\3",
        "i",
    );
    for hop in 1..=MOST_HOPS {
        let address = format!("req.hdr(x-forwarded-for,-{hop}),{bare},ipmask(32,128)");
        out.set(
            &format!("hop{hop}"),
            &address,
            &format!("{} trusted", is_set(&format!("hop{}", hop - 1))),
        );
        out.rule(format!("set-src var(txn.hop{hop})"), "");
    }
    if !frontend.allowed.is_empty() {
        out.rule("deny", "!allowed");
    }
}

fn insert(out: &mut Config, header: ForwardedHeader, frontend: &Frontend) {
    let is_guarded = frontend.options.trusted_proxies.is_some();
    // What a trusted proxy says of the client's own connection stands.
    let unless_sent =
        if is_guarded { format!("!{{ req.fhdr({header}) -m found }}") } else { String::new() };
    let mut set = |value: &str, condition: &str| {
        out.rule(format!("set-header {header} {}", quote(value)), condition)
    };
    let sample = match header {
        ForwardedHeader::For => {
            let earlier = (1..=MOST_HOPS)
                .rev()
                .filter(|_| !is_guarded)
                .map(|line| format!("%[req.fhdr({header},-{line}),concat(\", \")]"));
            let excepted = !frontend.options.forwarded_for_except.is_empty();
            let condition = if excepted { "!not_forwarded" } else { "" };
            return set(&(earlier.collect::<String>() + "%[src]"), condition);
        }
        ForwardedHeader::Proto => {
            return set(if frontend.tls.is_some() { "https" } else { "http" }, &unless_sent);
        }
        ForwardedHeader::Port => return set("%[dst_port]", &unless_sent),
        ForwardedHeader::ClientHasCert => return set("%[ssl_c_used]", ""),
        ForwardedHeader::ClientVerify => {
            frontend.tls.as_ref().map_or("ssl_c_verify", |tls| tls.verify_result())
        }
        ForwardedHeader::ClientDn => "ssl_c_s_dn",
        ForwardedHeader::ClientCn => "ssl_c_s_dn(cn)",
        ForwardedHeader::Issuer => "ssl_c_i_dn",
        ForwardedHeader::ClientSha1 => "ssl_c_sha1,hex",
        ForwardedHeader::ClientNotBefore => "ssl_c_notbefore",
        ForwardedHeader::ClientNotAfter => "ssl_c_notafter",
    };
    // Drop any such header from the client. Skip values with control characters, so that a
    // certificate cannot inject a line break.
    out.rule(format!("del-header {header}"), "");
    out.rule(
        format!("set-header {header} %[{sample}]"),
        &format!("{{ ssl_c_used }} !{{ {sample} -m reg [[:cntrl:]] }}"),
    );
}

pub fn describe(out: &mut Config, frontend: &Frontend) {
    if let networks @ [_, ..] = frontend.options.forwarded_for_except.as_slice() {
        out.acl("not_forwarded", in_networks(networks));
    }
    let implied = frontend
        .options
        .trusted_proxies
        .as_ref()
        .map(|_| ForwardedHeader::For)
        .filter(|it| !frontend.headers.contains(it));
    frontend
        .headers
        .iter()
        .copied()
        .chain(implied)
        .for_each(|header| insert(out, header, frontend));
}
