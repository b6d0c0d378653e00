//! Writes a frontend: its ports, who it admits, its headers and its routes.

use lbctl_api::model::*;
use lbctl_api::value::{Cidr, CookieName, ForwardedHeader, RateLimit};
use serde::{Deserialize, Serialize};

use super::model::{Frontend, backend_name};
use super::render::{Config, mode, quote};
use crate::driver::access_log;
use crate::driver::haproxy::tls::Termination;

/// Bounds how long an idle client can keep an old worker, and so a drained member, in use.
const LONGEST_KEEP_ALIVE_MS: u64 = 10_000;
/// HAProxy takes 64 words on a line.
const PATTERNS_PER_LINE: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// Each rule's sample and pattern, and whether it is inverted.
    tests: Vec<(String, bool)>,
    action: String,
}

/// Text for a place where HAProxy expands `%`.
fn literal(text: &str) -> String {
    quote(&text.replace('%', "%%"))
}

fn test(rule: &Rule) -> String {
    let keyed = |fetch: &str| {
        quote(&format!("{fetch}({})", rule.key.as_ref().map_or("", CookieName::as_str)))
    };
    let sample = match rule.kind {
        RuleType::HasCertificate => return "ssl_c_used".into(),
        RuleType::VerifyResult => return format!("ssl_c_verify eq {}", rule.value),
        RuleType::Host => "var(txn.host) -i".into(),
        RuleType::Path => "path".into(),
        RuleType::FileType => "var(txn.type)".into(),
        RuleType::Header => keyed("req.fhdr"),
        RuleType::Cookie => keyed("req.cook"),
        RuleType::DnField => keyed("ssl_c_s_dn"),
    };
    let method = match rule.compare_type {
        CompareType::EqualTo => "str",
        CompareType::StartsWith => "beg",
        CompareType::EndsWith => "end",
        CompareType::Contains => "sub",
        CompareType::Regex => "reg",
    };
    format!("{sample} -m {method} -- {}", quote(rule.value.as_str()))
}

impl Route {
    /// `backend` names a pool's backend, unless the pool is disabled.
    pub fn new(branch: &PolicyTree, backend: impl Fn(PoolId) -> Option<String>) -> Self {
        let policy = &branch.policy.spec;
        let redirect = |kind, text: &str| {
            format!("http-request redirect {kind} {} code {}", literal(text), policy.status_code())
        };
        let action = match (policy.redirect_pool_id, &policy.redirect_url, &policy.redirect_prefix)
        {
            (Some(pool), ..) => backend(pool)
                .map_or("http-request deny deny_status 503".into(), |name| {
                    format!("use_backend {name}")
                }),
            (_, Some(url), _) => redirect("location", url.as_str()),
            (_, _, Some(prefix)) => redirect("prefix", prefix.as_str().trim_end_matches('/')),
            _ => "http-request deny".into(),
        };
        Self {
            tests: branch.enabled_rules().map(|rule| (test(rule), rule.invert)).collect(),
            action,
        }
    }
}

/// Every `http-request` runs before any `use_backend`, so the first match is noted and acted on after.
/// Gives the `use_backend` lines, which belong last.
fn routing(out: &mut Config, Frontend { routes, https_redirect, .. }: &Frontend) -> Vec<String> {
    let uses = |sample| {
        routes.iter().flat_map(|route| &route.tests).any(|(test, _)| test.starts_with(sample))
    };
    if uses("var(txn.host)") || https_redirect.is_some() {
        out.line("http-request set-var(txn.host) 'req.fhdr(host),regsub(:[0-9]+$,)'");
    }
    if uses("var(txn.type)") {
        out.line("http-request set-var(txn.type) path,field(-1,.) if { path_reg '[.][^/.]+$' }");
    }
    for (route, position) in routes.iter().zip(1..) {
        let mut condition = String::new();
        for (index, (test, is_inverted)) in route.tests.iter().enumerate() {
            out.line(format!("acl r{position}_{index} {test}"));
            condition += &format!(" {}r{position}_{index}", if *is_inverted { "!" } else { "" });
        }
        out.line(format!("http-request set-var(txn.route) int({position}) if !{{ var(txn.route) -m found }}{condition}"));
    }
    let (to_pools, answers): (Vec<_>, Vec<_>) =
        routes.iter().zip(1..).partition(|(route, _)| route.action.starts_with("use_backend"));
    let act = |(route, position): (&Route, i32)| {
        format!("{} if {{ var(txn.route) -m int {position} }}", route.action)
    };
    answers.into_iter().for_each(|route| out.line(act(route)));
    if let Some(port) = https_redirect {
        let port = if port.get() == 443 { String::new() } else { format!(":{port}") };
        out.line(format!("http-request redirect location https://%[var(txn.host)]{port}%[pathq] code 301 unless {{ var(txn.route) -m found }}"));
    }
    to_pools.into_iter().map(act).collect()
}

fn insert(out: &mut Config, header: ForwardedHeader, is_tls: bool) {
    let sample = match header {
        ForwardedHeader::For => return out.line("option forwardfor"),
        ForwardedHeader::Proto => {
            return out.line(format!(
                "http-request set-header {header} http{}",
                if is_tls { "s" } else { "" }
            ));
        }
        ForwardedHeader::Port => {
            return out.line(format!("http-request set-header {header} %[dst_port]"));
        }
        ForwardedHeader::ClientHasCert => {
            return out.line(format!("http-request set-header {header} %[ssl_c_used]"));
        }
        ForwardedHeader::ClientVerify => "ssl_c_verify",
        ForwardedHeader::ClientDn => "ssl_c_s_dn",
        ForwardedHeader::ClientCn => "ssl_c_s_dn(cn)",
        ForwardedHeader::Issuer => "ssl_c_i_dn",
        ForwardedHeader::ClientSha1 => "ssl_c_sha1,hex",
        ForwardedHeader::ClientNotBefore => "ssl_c_notbefore",
        ForwardedHeader::ClientNotAfter => "ssl_c_notafter",
    };
    // A client must not supply its own, nor a certificate smuggle in a line break.
    out.line(format!("http-request del-header {header}"));
    out.line(format!("http-request set-header {header} %[{sample}] if {{ ssl_c_used }} !{{ {sample} -m reg [[:cntrl:]] }}"));
}

pub fn render(out: &mut Config, id: ListenerId, frontend: &Frontend) {
    out.section(format!("frontend {id}"));
    out.line(mode(frontend.http));
    for (bind, number) in frontend.binds.iter().zip(1..) {
        let tls = frontend.tls.as_ref().map(Termination::bind_options).unwrap_or_default();
        out.line(format!(
            "bind {bind} id {number}{}{tls}",
            if bind.is_ipv6() { " v6only" } else { "" }
        ));
    }
    out.line(format!("maxconn {}", frontend.connection_limit));
    out.line("option contstats");
    out.line(format!("timeout client {}ms", frontend.timeout_client.millis()));
    admission(out, frontend);
    if frontend.inspect_delay.millis() > 0 {
        out.line(format!("tcp-request inspect-delay {}ms", frontend.inspect_delay.millis()));
    }
    if frontend.http {
        let client = Some(frontend.timeout_client.millis()).filter(|millis| *millis > 0);
        out.line(format!(
            "timeout http-keep-alive {}ms",
            client.unwrap_or(u64::MAX).min(LONGEST_KEEP_ALIVE_MS)
        ));
        out.line("option idle-close-on-response");
    }
    if frontend.access_log {
        out.line(format!("log unix@{} format raw local0 info", access_log::SOCKET));
        let (status, request) = if frontend.http { ("%ST", " %HM %HU") } else { ("-", "") };
        out.line(format!("log-format 'lbctl: %ci:%cp %f %s {status} %U %B %Tt{request}'"));
        out.line("option dontlognull");
    }
    if let Some(RateLimit { requests, period }) = frontend.rate_limit {
        out.line(format!(
            "stick-table type ipv6 size 100k expire {0}ms store http_req_rate({0}ms)",
            period.millis()
        ));
        out.line("http-request track-sc0 src");
        out.line(format!(
            "http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt {requests} }}"
        ));
    }
    let to_pools = routing(out, frontend);
    frontend.headers.iter().for_each(|header| insert(out, *header, frontend.tls.is_some()));
    to_pools.into_iter().for_each(|line| out.line(line));
    if let Some(hsts) = frontend.tls.as_ref().and_then(|tls| tls.hsts.as_ref()) {
        out.line(format!(
            "http-after-response set-header Strict-Transport-Security {}",
            quote(hsts)
        ));
    }
    if let Some((pool, variant)) = frontend.backend {
        out.line(format!("default_backend {}", backend_name(pool, variant)));
    }
}

/// HAProxy matches addresses across IP versions, so `::/0` alone would admit every IPv4 client.
fn admission(out: &mut Config, Frontend { binds, allowed, .. }: &Frontend) {
    if allowed.is_empty() {
        return;
    }
    for (ipv4, acl) in [(true, "allowed_ipv4"), (false, "allowed_ipv6")] {
        let networks: Vec<_> =
            allowed.iter().filter(|cidr| cidr.is_ipv4() == ipv4).map(Cidr::to_string).collect();
        for chunk in networks.chunks(PATTERNS_PER_LINE) {
            out.line(format!("acl {acl} src {}", chunk.join(" ")));
        }
        for (_, number) in
            binds.iter().zip(1..).filter(|(bind, _)| bind.is_ipv4() == ipv4 && !networks.is_empty())
        {
            out.line(format!("tcp-request connection accept if {{ so_id {number} }} {acl}"));
        }
    }
    out.line("tcp-request connection reject");
}
