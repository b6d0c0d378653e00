//! Renders the filters of a listener and its routes, and the answers that the proxy gives itself.
//! The order is that of `lbctl_api::route::trace`.

use lbctl_api::model::{Filters, ListenerId, RouteAction};
use lbctl_api::value::{CookieName, Header, Ip, Part, Placeholder, RateLimit, Rewrite};

use super::config::{Config, in_networks, is_set, literal, quote, regsub};
use super::files::map_file;
use super::listener::{Frontend, Limit};
use super::matching::is_route;
use super::pages;
use super::relay::IS_RELAYED;
use super::route::{Action, ranked};

const COMPRESSED_TYPES: &str = "text/html text/plain text/css text/csv text/xml text/javascript text/markdown application/javascript application/json application/xml application/xhtml+xml application/rss+xml application/atom+xml application/wasm image/svg+xml";

const NAMED_VALUE_BYTES: usize = 512;

/// A set of filters, and the requests that it is for.
struct Scope<'a> {
    filters: &'a Filters,
    /// Empty for the whole listener.
    condition: String,
    /// Tells it from the listener's other scopes.
    rank: u64,
}

/// The listener's filters, and then those of each route.
fn scopes(frontend: &Frontend) -> Vec<Scope<'_>> {
    let own = Scope { filters: &frontend.options.filters, condition: String::new(), rank: 0 };
    let routes = ranked(&frontend.routes).filter_map(|(rank, route)| {
        Some(Scope { filters: route.filters.as_ref()?, condition: is_route(rank), rank })
    });
    [own].into_iter().chain(routes).collect()
}

/// The headers that are set and added: those of requests, and those of responses.
fn written_headers(filters: &Filters) -> [[&[Header]; 2]; 2] {
    [
        [&filters.set_headers, &filters.add_headers],
        [&filters.set_response_headers, &filters.add_response_headers],
    ]
}

fn text_of(parts: &[Part], path: &str) -> String {
    let part = |part: &Part| match part {
        Part::Text(text) => text.replace('%', "%%"),
        Part::Value(Placeholder::Path) => format!("%[{path}]"),
        Part::Value(name) => format!("%[var(txn.sent_{name})]"),
    };
    quote(&parts.iter().map(part).collect::<String>())
}

fn https_redirect(frontend: &Frontend) -> Option<(u16, Vec<Part>)> {
    if let RouteAction::Redirect { status, location } =
        RouteAction::to_https(frontend.https_redirect?)
    {
        Some((status, location))
    } else {
        None
    }
}

/// Keeps the named values that are in use, before any filter can change the request.
pub fn keep_values(out: &mut Config, frontend: &Frontend) {
    let (scopes, to_https) = (scopes(frontend), https_redirect(frontend));
    let headers =
        scopes.iter().flat_map(|it| written_headers(it.filters).into_iter().flatten().flatten());
    let locations = frontend.routes.iter().filter_map(|it| {
        if let Action::Redirect { location, .. } = &it.action { Some(location) } else { None }
    });
    let parts: Vec<_> = headers
        .flat_map(|it| it.value.parts())
        .chain(locations.chain(to_https.iter().map(|it| &it.1)).flatten())
        .collect();
    for name in Placeholder::ALL.iter().filter(|name| parts.contains(&&Part::Value(**name))) {
        let sample = match name {
            Placeholder::Authority => "req.fhdr(host)".into(),
            Placeholder::ClientIp => "src".into(),
            Placeholder::ClientPort => "src_port".into(),
            Placeholder::Host => format!("req.fhdr(host),{}", regsub(":[0-9]+$", "", "")),
            Placeholder::Method => "method,concat(,,)".into(),
            Placeholder::Path => "path".into(),
            Placeholder::Port => {
                format!("int({})", frontend.binds.first().map_or(0, |bind| bind.port()))
            }
            Placeholder::Query => format!("pathq,{}", regsub("^[^?]*", "", "")),
            Placeholder::RequestId => "uuid".into(),
            Placeholder::Scheme => {
                if frontend.tls.is_some() { "str(https)" } else { "str(http)" }.into()
            }
        };
        out.set(&format!("sent_{name}"), &sample, "");
    }
}

fn rate_table(out: &mut Config, RateLimit { period, .. }: RateLimit) {
    let peers = if out.replicas.is_some() { " peers local" } else { "" };
    out.line(format!(
        "stick-table type ipv6 size 100k expire {0}ms store http_req_rate({0}ms){peers}",
        period.millis()
    ));
}

/// This host's table for a limit, and those of the others. Peers overwrite each other's counts, so
/// each host counts in a table of its own.
fn rate_tables(out: &Config, table: &str) -> (String, Vec<String>) {
    let Some(replicas) = &out.replicas else { return (table.into(), Vec::new()) };
    let name = |ip: &Ip| format!("{table}_{ip}").replace(':', ".");
    (name(&replicas.own), replicas.peers.iter().map(name).collect())
}

/// Counts each client's requests in a table, and adds those that earlier workers counted. For these
/// the map gives the time at which they will have drained away, at the rate of the limit. A replica
/// adds those that the other hosts counted.
fn limit_rate(
    out: &mut Config,
    (table, RateLimit { requests, period }): Limit,
    header: Option<&CookieName>,
    when: &str,
) {
    let (period, map, counter) = (period.millis(), map_file(&table), u8::from(!when.is_empty()));
    out.set("counted", "src,ipmask(32,64)", when);
    if let Some(name) = header {
        // A hash of the value, as an address that no client's /64 has.
        let address = regsub(&format!("^{}.*", "(....)".repeat(7)), r"\1:\2:\3:\4:\5:\6:\7:1", "");
        out.set("counted", &format!("req.fhdr({name}),sha1,hex,{address},ipmask(32,128)"), when);
    }
    let (own, others) = rate_tables(out, &table);
    out.rule(format!("track-sc{counter} var(txn.counted) table {own}"), when);
    if out.replicas.is_some() {
        out.set("earlier", "int(0)", when);
        for other in others {
            out.set(
                "earlier",
                &format!("var(txn.counted),table_http_req_rate({other}),add(txn.earlier)"),
                when,
            );
        }
    } else if !out.is_standalone {
        out.set("now", "date(0,ms)", when);
        out.set(
            "earlier",
            &format!(
                "var(txn.counted),map_ip_int({map},0),sub(txn.now),mul({requests}),add({}),div({period})",
                period.saturating_sub(1)
            ),
            when,
        );
    }
    let rate = format!("sc_http_req_rate({counter})");
    out.set(
        "retry",
        &format!("int({})", period.div_ceil(1000)),
        &format!("{when} {{ {rate} gt {requests} }} || {when} {{ {rate},add(txn.earlier) gt {requests} }}"),
    );
    out.rule("deny deny_status 429", &is_set("retry"));
}

/// What applies before a route is known.
pub fn before_routing(out: &mut Config, id: ListenerId, frontend: &Frontend) {
    if let Some(path) = &frontend.options.health_path {
        out.rule(
            r#"return status 200 content-type text/plain string "ok\n" hdr cache-control no-store"#,
            &format!("{{ path -m str {} }}", quote(path.as_str())),
        );
    }
    if let Some(limit) = frontend.rate_limit {
        if out.replicas.is_none() {
            rate_table(out, limit);
        }
        limit_rate(
            out,
            (id.to_string(), limit),
            frontend.options.filters.rate_limit_header.as_ref(),
            "",
        );
    }
}

/// Equal lists are written once, because HAProxy computes each hash that it reads.
fn first_with_users(scopes: &[Scope], scope: &Scope) -> u64 {
    scopes.iter().find(|it| it.filters.basic_auth == scope.filters.basic_auth).unwrap_or(scope).rank
}

/// A password costs a hash only the first time. After that, a table knows its digest.
fn authenticate(out: &mut Config, id: ListenerId, scopes: &[Scope]) {
    let guarded = || scopes.iter().filter(|it| !it.filters.basic_auth.is_empty());
    if guarded().next().is_none() {
        return;
    }
    guarded().for_each(|it| out.set("realm", &format!("int({})", it.rank), &it.condition));
    out.set("login", "req.fhdr(authorization,1),concat(:,txn.realm),sha2(256)", &is_set("realm"));
    for scope @ Scope { condition, .. } in guarded() {
        let rank = first_with_users(scopes, scope);
        out.rule(
            "auth realm Restricted",
            format!(
                "{condition} !{{ var(txn.login),in_table(logins_{id}) -m bool }} !{{ http_auth(users_{id}_{rank}) }}"
            )
            .trim(),
        );
    }
    out.rule(format!("track-sc2 var(txn.login) table logins_{id}"), "");
}

fn rewrite(out: &mut Config, Rewrite { regex, replacement }: &Rewrite, when: &str) {
    // A group may or may not begin with a slash. The mark lets a second rule leave exactly one.
    let mark = if replacement.starts_with('/') { "" } else { "/#" };
    out.rule(
        format!("replace-path {} {}", quote(regex), literal(&format!("{mark}{replacement}"))),
        when,
    );
    if !mark.is_empty() {
        out.rule(r"replace-path '^/#/?(.*)' '/\1'", when);
    }
}

fn headers(
    out: &mut Config,
    stage: &str,
    (removed, [set, added]): (&[CookieName], [&[Header]; 2]),
    when: &str,
) {
    let when = if when.is_empty() { String::new() } else { format!(" if {when}") };
    removed
        .iter()
        .for_each(|name| out.line(format!("{stage} del-header {}{when}", quote(name.as_str()))));
    let written = set.iter().map(|it| ("set", it)).chain(added.iter().map(|it| ("add", it)));
    for (verb, Header { name, value }) in written {
        out.line(format!(
            "{stage} {verb}-header {} {}{when}",
            quote(name.as_str()),
            text_of(value.parts(), "var(txn.sent_path)")
        ));
    }
}

fn answer(out: &Config, action: &Action, is_http: bool) -> Option<String> {
    Some(match action {
        Action::Forward(_) => return None,
        Action::Redirect { status, location } => {
            format!("redirect location {} code {status}", text_of(location, "path"))
        }
        Action::Respond { status, body } => {
            match body.as_ref().filter(|page| !page.as_str().is_empty()) {
                Some(page) => format!("return status {status} {}", pages::body(out, page)),
                None => format!("return status {status}"),
            }
        }
        Action::Reject => if is_http { "deny" } else { "reject" }.into(),
    })
}

/// What applies once the route is known, up to the proxy's own answers.
pub fn after_routing(out: &mut Config, id: ListenerId, frontend: &Frontend) {
    let (scopes, stage) =
        (scopes(frontend), if frontend.http { "http-request" } else { "tcp-request content" });
    for Scope { filters, condition, rank } in
        scopes.iter().filter(|it| !it.filters.allowed_cidrs.is_empty())
    {
        let allowed = out.acl(&format!("allowed_{rank}"), in_networks(&filters.allowed_cidrs));
        out.line(format!(
            "{stage} {} if {condition} !{allowed}",
            if frontend.http { "deny" } else { "reject" }
        ));
    }
    for (rank, route) in ranked(&frontend.routes) {
        if let Some((limit, filters)) = route.limit(id).zip(route.filters.as_ref()) {
            limit_rate(out, limit, filters.rate_limit_header.as_ref(), &is_route(rank));
        }
    }
    authenticate(out, id, &scopes);
    for (rank, prefix) in
        ranked(&frontend.routes).filter_map(|(rank, route)| Some((rank, route.strip.as_ref()?)))
    {
        out.rule(format!(r"replace-path {} '/\1'", quote(&prefix.regex())), &is_route(rank));
    }
    for scope in scopes.iter().rev() {
        scope.filters.rewrite.iter().for_each(|it| rewrite(out, it, &scope.condition));
    }
    for (rank, route) in ranked(&frontend.routes) {
        answer(out, &route.action, frontend.http)
            .inspect(|action| out.line(format!("{stage} {action} if {}", is_route(rank))));
    }
    if let Some((status, location)) = https_redirect(frontend) {
        answer(out, &Action::Redirect { status, location }, true)
            .inspect(|action| out.rule(action, &format!("!{}", is_set("route"))));
    }
}

pub fn change_requests(out: &mut Config, frontend: &Frontend) {
    for Scope { filters, condition, .. } in scopes(frontend) {
        headers(
            out,
            "http-request",
            (&filters.remove_headers, written_headers(filters)[0]),
            &condition,
        );
    }
}

pub fn compress(out: &mut Config) {
    out.line("compression algo gzip");
    out.line(format!("compression type {COMPRESSED_TYPES}"));
}

pub fn change_responses(out: &mut Config, id: ListenerId, frontend: &Frontend) {
    if frontend.limits(id).next().is_some() {
        out.line(format!(
            "http-after-response set-header Retry-After %[var(txn.retry)] if {}",
            is_set("retry")
        ));
    }
    for Scope { filters, condition, .. } in scopes(frontend) {
        let when = if condition.is_empty() { format!("!{IS_RELAYED}") } else { condition };
        headers(
            out,
            "http-after-response",
            (&filters.remove_response_headers, written_headers(filters)[1]),
            &when,
        );
    }
    if frontend.options.filters.compress {
        compress(out);
    }
    pages::errors(out, &frontend.options.error_pages);
}

/// The sections that hold the filters' tables and users.
pub fn sections(out: &mut Config, id: ListenerId, frontend: &Frontend) {
    let of_listener =
        frontend.rate_limit.filter(|_| out.replicas.is_some()).map(|it| (id.to_string(), it));
    for (table, limit) in
        frontend.routes.iter().filter_map(|route| route.limit(id)).chain(of_listener)
    {
        let (own, others) = rate_tables(out, &table);
        for table in [own].into_iter().chain(others) {
            out.section(format!("backend {table}"));
            rate_table(out, limit);
        }
    }
    let scopes = scopes(frontend);
    let lists = scopes
        .iter()
        .filter(|it| !it.filters.basic_auth.is_empty() && first_with_users(&scopes, it) == it.rank);
    for (index, Scope { filters, rank, .. }) in lists.enumerate() {
        if index == 0 {
            out.section(format!("backend logins_{id}"));
            out.line("stick-table type binary len 32 size 20k expire 1h");
        }
        out.section(format!("userlist users_{id}_{rank}"));
        filters.basic_auth.iter().for_each(|it| {
            out.line(format!("user {} password {}", quote(&it.user), quote(&it.hash)))
        });
    }
}

/// About how many bytes the filters can add to one request or response.
pub fn added_bytes(frontend: &Frontend) -> usize {
    let part =
        |part: &Part| if let Part::Text(text) = part { text.len() } else { NAMED_VALUE_BYTES };
    let size = |headers: &[Header]| {
        headers
            .iter()
            .map(|it| 8 + it.name.as_str().len() + it.value.parts().iter().map(part).sum::<usize>())
            .sum::<usize>()
    };
    let mut sizes = scopes(frontend).into_iter().filter_map(|it| {
        written_headers(it.filters).map(|[set, added]| size(set) + size(added)).into_iter().max()
    });
    sizes.next().unwrap_or(0) + sizes.max().unwrap_or(0)
}
