//! Renders a backend and its servers.

use std::net::{IpAddr, SocketAddr};

use lbctl_api::model::{Listener, MemberId, PoolId};
use lbctl_api::value::*;
use twox_hash::XxHash64;

use super::config::{Config, HAS_LUA, bracketed, is_set, limit, mode, quote};
use super::files::{MAINTENANCE_MAP, map_file};
use super::pool::{Backend, Options, Variant, backend_name};
use super::server::Server;
use super::{check_script, filters, logging, pages};

/// HAProxy compares each cookie that it computes with all the others, so the largest pool would take
/// many seconds to start. Beyond this many servers, the config states the cookies.
const MOST_COMPUTED_COOKIES: usize = 500;
/// From this version, HAProxy makes up a server name for TLS unless it is told not to.
const FIRST_WITH_AUTOMATIC_SNI: (u32, u32) = (3, 3);
const NO_AUTOMATIC_SNI: &str = "no-sni-auto no-check-sni-auto";

fn balance(out: &mut Config, pool: &Backend) {
    let key = pool.options.hash_key.as_ref().map_or("", CookieName::as_str);
    out.line(match pool.algorithm {
        Algorithm::RoundRobin => "balance roundrobin".into(),
        Algorithm::LeastConnections => "balance leastconn".into(),
        Algorithm::SourceIp => "balance source".into(),
        Algorithm::SourceIpPort => "balance hash src,concat(:,txn.port)".into(),
        Algorithm::Header if pool.options.static_hash => {
            format!("balance {}", quote(&format!("hdr({key})")))
        }
        Algorithm::Header => format!("balance hash {}", quote(&format!("req.fhdr({key})"))),
        Algorithm::Cookie => format!("balance hash {}", quote(&format!("req.cook({key})"))),
        Algorithm::Path if pool.options.static_hash => "balance uri".into(),
        Algorithm::Path => "balance hash path".into(),
        Algorithm::Query => format!("balance url_param {}", quote(key)),
        Algorithm::Random => "balance random".into(),
        Algorithm::First => "balance first".into(),
    });
    // The other hash type refuses servers that are added or reweighted at run time.
    if pool.algorithm.is_hash() && !pool.options.static_hash {
        out.line("hash-type consistent");
    }
    if pool.algorithm == Algorithm::SourceIpPort {
        out.line("tcp-request content set-var(txn.port) src_port");
    }
}

fn timeouts(out: &mut Config, pool: &Backend, variant: Variant) {
    // HAProxy has one connect timeout for traffic and checks. A shorter check lowers only the default.
    let for_checks = pool.check.as_ref().filter(|it| {
        it.timeout.millis() < it.interval.millis()
            && !pool.options.has_connect_timeout
            && variant.timeout_connect == Listener::default_connect_timeout()
    });
    let connect = variant.timeout_connect.millis();
    out.line(format!(
        "timeout connect {}ms",
        for_checks.map_or(connect, |it| it.timeout.millis().min(connect))
    ));
    out.line(format!("timeout server {}ms", variant.timeout_server.millis()));
    out.line(format!(
        "timeout queue {}ms",
        limit(pool.options.timeout_queue.unwrap_or(variant.timeout_connect))
    ));
    variant.timeout_tunnel().inspect(|it| out.line(format!("timeout tunnel {}ms", limit(*it))));
    pool.options
        .timeout_member_fin
        .inspect(|it| out.line(format!("timeout server-fin {}ms", it.millis())));
}

fn http_options(out: &mut Config, options: &Options) {
    if let Some(reasons) = &options.retry_on {
        let words: Vec<_> = reasons.iter().map(|it| it.flag_value()).collect();
        out.line(format!("retry-on {}", words.join(" ")));
    } else if options.retries.is_some_and(|it| it.get() > 0) {
        out.line("retry-on all-retryable-errors");
        out.rule("disable-l7-retry", "!{ method GET HEAD OPTIONS }");
    }
    match options.connection_reuse {
        Some(ConnectionReuse::Close) => out.line("option http-server-close"),
        Some(when) => out.line(format!("http-reuse {}", when.flag_value())),
        None => {}
    }
    if options.prefer_last_member {
        out.line("option prefer-last-server");
    }
    pages::errors(out, &options.error_pages);
}

/// Without lbd, nothing can begin or end maintenance, so the config says how it stands.
fn lasting_maintenance(out: &mut Config, pool: &Backend, is_http: bool) {
    match pool.maintenance.as_ref().map(|it| &it.page) {
        None => {}
        Some(_) if !is_http => out.line("tcp-request content reject"),
        Some(None) => out.rule("deny deny_status 503", ""),
        Some(Some(page)) => out.rule(
            format!("return status 503 {} hdr cache-control no-cache", pages::body(out, page)),
            "",
        ),
    }
}

/// The rules are always there, so that maintenance needs no reload.
fn maintenance(out: &mut Config, id: PoolId, is_http: bool) {
    let entry = format!("str({id}),map_str({MAINTENANCE_MAP})");
    if !is_http {
        return out.line(format!("tcp-request content reject if {{ {entry} -m found }}"));
    }

    out.only_if(&format!("!{HAS_LUA}"), &format!("http-request set-var(txn.maintenance) {entry}"));
    out.only_if(
        HAS_LUA,
        &format!(
            "http-request use-service lua.maintenance if {{ {entry},set-var(txn.maintenance) -m str {id} }}"
        ),
    );
    out.rule("deny deny_status 503", &is_set("maintenance"));
}

pub fn render(
    out: &mut Config,
    (id, index): (PoolId, usize),
    number: usize,
    pool: &Backend,
    variant: Variant,
    servers: &[(MemberId, &Server)],
) {
    let Backend {
        check,
        tls,
        options:
            Options {
                retries,
                first_backup_only,
                tcp_keepalive,
                abort_on_close,
                extra,
                // Written by the functions that this one calls.
                static_hash: _,
                prefer_last_member: _,
                sticky_cookie: _,
                sticky_cookie_options: _,
                persistence_timeout: _,
                persistence_size: _,
                retry_on: _,
                connection_reuse: _,
                member_queue_limit: _,
                timeout_member_fin: _,
                error_pages: _,
                has_connect_timeout: _,
                hash_key: _,
                timeout_queue: _,
                http2: _,
                eject_after: _,
                slow_start: _,
                connection_limit: _,
                close_on_down: _,
            },
        algorithm: _,
        persistence: _,
        protocol: _,
        // The caller picks a variant, and a map says whether there is maintenance.
        variants: _,
        maintenance: _,
    } = pool;
    out.section(format!("backend {}", backend_name(id, index)));
    out.line(mode(variant.http));
    out.line(format!("id {number}"));
    balance(out, pool);
    timeouts(out, pool, variant);
    out.line(format!("retries {}", retries.map_or(3, Count::get)));
    out.line("option redispatch 1");
    if !first_backup_only {
        out.line("option allbackups");
    }
    if *tcp_keepalive {
        out.line("option srvtcpka");
    }
    if *abort_on_close {
        out.line("option abortonclose");
    }
    if out.is_standalone {
        lasting_maintenance(out, pool, variant.http);
    } else {
        maintenance(out, id, variant.http);
        logging::sample(out, variant.http);
    }
    if variant.http {
        http_options(out, &pool.options);
    }
    if variant.compress {
        filters::compress(out);
    }
    persistence(out, (id, index), pool);
    check.iter().for_each(|check| check_script::render(out, check));
    if tls.is_some() || check.as_ref().is_some_and(|it| it.tls) {
        let (major, minor) = FIRST_WITH_AUTOMATIC_SNI;
        out.only_if(
            &format!("version_atleast({major}.{minor})"),
            &format!("default-server {NO_AUTOMATIC_SNI}"),
        );
    }
    extra.iter().for_each(|line| out.line(line.as_str()));
    let stated = states_cookies(pool, servers.len());
    for server in servers {
        out.line(server_line(*server, pool, variant, stated, out.is_standalone));
    }
}

pub fn states_cookies(pool: &Backend, servers: usize) -> bool {
    pool.persists_by(PersistenceType::HttpCookie) && servers > MOST_COMPUTED_COOKIES
}

pub fn server_line(
    (id, server): (MemberId, &Server),
    pool: &Backend,
    variant: Variant,
    states_cookie: bool,
    is_standalone: bool,
) -> String {
    let cookie = if let Some(own) = &server.cookie {
        format!(" cookie {own}")
    } else if states_cookie {
        format!(" cookie {:016x}", dynamic_cookie(&server.pool.to_string(), server.address))
    } else {
        String::new()
    };
    let disabled = if server.enabled { "" } else { " disabled" };
    let address = match server.host_name.as_ref().filter(|_| is_standalone) {
        Some(name) => format!("{name}:{} init-addr libc,none", server.address.port()),
        None => server.address.to_string(),
    };
    format!(
        "server {} {address} {}{cookie}{disabled}",
        server.name(id),
        server_options(server, pool, variant)
    )
}

fn persistence(out: &mut Config, (id, index): (PoolId, usize), pool: &Backend) {
    let Some(persistence) = &pool.persistence else { return };
    let options = &pool.options;
    // A pool's variants share the table of the first.
    let mut table = |kind: &str, key: &str, lookup: &str| {
        if index == 0 {
            let size = options.persistence_size.map_or("10k".into(), |Whole(it)| it.to_string());
            let expire =
                options.persistence_timeout.map_or("24h".into(), |it| format!("{}ms", limit(it)));
            let peers = if out.is_standalone { "" } else { " peers local" };
            out.line(format!("stick-table type {kind} size {size} expire {expire}{peers}"));
        }
        if out.is_standalone {
            return;
        }
        // A new worker's table starts empty. Until it is filled, the map says where clients were.
        let earlier = format!("{key},{lookup}({})", map_file(id));
        let (server, is_known) =
            (quote(&format!("%[{earlier}]")), quote(&format!("{key},in_table({id})")));
        out.line(format!(
            "use-server {server} if {{ {} -m found }} !{{ {is_known} }}",
            quote(&earlier)
        ));
    };
    match (persistence.kind, &persistence.cookie_name) {
        (PersistenceType::SourceIp, _) => {
            table("ipv6", "src", "map_ip");
            out.line(format!("stick on src table {id}"));
        }
        (PersistenceType::AppCookie, Some(name)) => {
            // Hashed, so that long values stay distinct and keys are safe in runtime commands.
            table("string len 40", &format!("req.cook({name}),sha1,hex"), "map_str");
            out.line(format!(
                "stick store-response {} table {id}",
                quote(&format!("res.cook({name}),sha1,hex"))
            ));
            out.line(format!(
                "stick match {} table {id}",
                quote(&format!("req.cook({name}),sha1,hex"))
            ));
        }
        // The rules refuse an application cookie that has no name.
        (PersistenceType::HttpCookie, _) | (PersistenceType::AppCookie, None) => {
            // Dynamic, because a server added at run time cannot be given a cookie.
            let name = options.sticky_cookie.as_ref().map_or("SRV", CookieName::as_str);
            let words = |option: &CookieOption| match option.as_str().split_once('=') {
                Some((name, value)) => format!(" {name} {}", quote(value)),
                None => format!(" {option}"),
            };
            let how = (options.sticky_cookie_options.as_ref())
                .map_or(" insert indirect nocache".into(), |all| {
                    all.iter().map(words).collect::<String>()
                });
            out.line(format!("cookie {name}{how} dynamic"));
            out.line(format!("dynamic-cookie-key {id}"));
        }
    }
}

/// The value that HAProxy computes for a server that is given no cookie.
fn dynamic_cookie(key: &str, address: SocketAddr) -> u64 {
    let ip = match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    XxHash64::oneshot(0, &[key.as_bytes(), &ip, &u32::from(address.port()).to_be_bytes()].concat())
}

/// What the config gives each server by default. One that is added at run time must be told.
pub fn server_defaults(version: Option<(u32, u32)>) -> String {
    if version >= Some(FIRST_WITH_AUTOMATIC_SNI) {
        format!(" {NO_AUTOMATIC_SNI}")
    } else {
        String::new()
    }
}

fn check_options(server: &Server, pool: &Backend, sends_proxy_header: bool) -> Vec<String> {
    let Some(check) = &pool.check else { return Vec::new() };
    let (tls, is_http2) =
        (pool.tls.as_ref().filter(|_| !check.is_plain), pool.options.http2 && !check.is_plain);
    let mut words = vec![format!(
        "check inter {}ms rise {} fall {}",
        check.interval.millis(),
        check.rise,
        check.fall
    )];
    words.extend(check.fast_interval.map(|it| format!("fastinter {}ms", it.millis())));
    words.extend(check.down_interval.map(|it| format!("downinter {}ms", it.millis())));
    words.extend(server.check_address.map(|ip| format!("addr {}", bracketed(ip))));
    // With `addr` alone, HAProxy has no port to probe. With no port, it checks as it sends traffic.
    let needs_port =
        server.check_port.is_some() || server.check_address.is_some() || check.is_plain;
    words.extend(needs_port.then(|| format!("port {}", server.probed_at().port())));
    words.extend((sends_proxy_header && !check.is_plain).then(|| "check-send-proxy".into()));
    words.extend((check.tls || tls.is_some()).then(|| "check-ssl".into()));
    words.extend(tls.map(|_| {
        format!("check-alpn {}", if is_http2 || check.is_grpc() { "h2" } else { "http/1.1" })
    }));
    let is_cleartext_http2 = pool.options.http2 && pool.tls.is_none();
    words.extend(
        check
            .http
            .as_ref()
            .filter(|_| is_cleartext_http2)
            .map(|_| format!("check-proto {}", if is_http2 && !check.tls { "h2" } else { "h1" })),
    );
    words.extend((check.tls && pool.tls.is_none()).then(|| "verify none".into()));
    let name = tls
        .and_then(|tls| tls.fixed_name(server.host_name.as_deref()))
        .or(check.server_name.as_ref().map(DomainName::as_str));
    words.extend(name.map(|name| format!("check-sni {name}")));
    words.extend(pool.options.close_on_down.then(|| "on-marked-down shutdown-sessions".into()));
    words
}

/// Shared by the config and `add server`, so that the two cannot drift apart.
pub fn server_options(server: &Server, pool: &Backend, variant: Variant) -> String {
    let proxy_protocol = match pool.protocol {
        PoolProtocol::Proxy => Some("send-proxy"),
        PoolProtocol::ProxyV2 => Some("send-proxy-v2"),
        PoolProtocol::Http | PoolProtocol::Tcp | PoolProtocol::Https | PoolProtocol::Udp => None,
    };
    // The caller writes the address, the cookie, and whether the server is disabled.
    let Server {
        number,
        weight,
        backup,
        host_name,
        connection_limit,
        cookie: _,
        check_address: _,
        check_port: _,
        address: _,
        enabled: _,
        pool: _,
        is_twin: _,
    } = server;
    let (options, is_http2) = (&pool.options, pool.options.http2 && variant.http);
    let mut words = vec![format!("id {number} weight {weight}")];
    words.extend(backup.then(|| "backup".into()));
    words.extend(proxy_protocol.map(String::from));
    words.extend(pool.tls.iter().flat_map(|tls| {
        tls.server_options(pool.protocol == PoolProtocol::Http || is_http2, host_name.as_deref())
    }));
    // Over TLS, the handshake chooses. Forcing the protocol there makes checks hang.
    words.extend((is_http2 && pool.tls.is_none()).then(|| "proto h2".into()));
    words.extend(
        connection_limit.or(options.connection_limit).map(|Whole(most)| format!("maxconn {most}")),
    );
    words.extend(options.member_queue_limit.map(|Whole(most)| format!("maxqueue {most}")));
    words.extend(options.slow_start.map(|time| format!("slowstart {}ms", time.millis())));
    words.extend(options.eject_after.map(|errors| {
        format!(
            "observe layer{} error-limit {errors} on-error mark-down",
            if variant.http { 7 } else { 4 }
        )
    }));
    words.extend(check_options(server, pool, proxy_protocol.is_some()));
    words.join(" ")
}
