//! Renders the rules that find a request's route. They leave its rank in `txn.route`.

use lbctl_api::model::{CompareType, ListenerId, RuleType};
use lbctl_api::route::{HOST_REFUSES, HostKey, MOST_DOT_SEGMENTS, MOST_WILDCARD_LABELS, SEPARATOR};
use lbctl_api::value::CookieName;

use super::config::{Config, in_networks, is_set, quote, regsub};
use super::files::route_map;
use super::listener::Frontend;
use super::maps::{DRAWS, NEEDS_KEY, NO_POOL, Needs};
use super::pool::backend_name;
use super::route::{ASK_MAP, Action, Match, Route, Target, ranked};
use super::tls::{SNI, Termination};

/// Of the 64 words that HAProxy accepts on a line, those for a route's rules.
const WORDS_FOR_RULES: usize = 48;

fn needs(bit: u32) -> String {
    format!("{{ var(txn.needs),and({bit}) -m bool }}")
}

/// The condition that the request's route is the one with this rank.
pub fn is_route(rank: u64) -> String {
    format!("{{ var(txn.route) -m int {rank} }}")
}

/// Decodes percent signs, and leaves alone those that begin no code.
fn decoded(is_form: bool) -> String {
    format!("{},url_dec({})", regsub("%(?![0-9a-f]{2})", "%25", "gi"), u8::from(is_form))
}

/// Puts the host in its one spelling, which a plain one is in already.
fn read_host(out: &mut Config) {
    let refused: String = HOST_REFUSES.bytes().map(|byte| format!(r"\x{byte:02x}")).collect();
    // What is left is a character that no host has, or a name, or an IPv6 address.
    let parts = format!(r"^[^{refused}]*+(.).*|^(?!\[)([^:]*[^:.]|).*|^(.*?)[.]*(?::[0-9]+)?$");
    let is_plain = "{ req.fhdr(host) -m reg '^[a-z0-9._-]*[a-z0-9](?::[0-9]+)?$' }";
    let condition = format!(
        "{} {{ req.fhdr(host),field(1,:),set-var(txn.host) -m found }} !{is_plain}",
        needs(Needs::HOST)
    );
    out.set(
        "host",
        &format!("req.fhdr(host),{},lower,set-var(txn.odd_host)", regsub(&parts, r"\1\2\3", "")),
        &condition,
    );
    let characters: Vec<_> = HOST_REFUSES.bytes().map(|byte| format!(r"\x{byte:02x}")).collect();
    out.rule(
        "deny deny_status 400",
        &format!("{{ var(txn.odd_host) -m str {} }}", characters.join(" ")),
    );
}

/// Finds the narrowest wildcard that the host lies under.
fn find_wildcard(out: &mut Config, map: &str) {
    let labels = format!("^[^.]*+(?:[.][^.]*+)*?{}$", "([.][^.]*+)?".repeat(MOST_WILDCARD_LABELS));
    let reversed: String =
        (1..=MOST_WILDCARD_LABELS).rev().map(|group| format!(r"\{group}")).collect();
    out.set(
        "wildcard",
        &format!("var(txn.host),{},map_beg({map})", regsub(&labels, &format!("@{reversed}."), "")),
        &needs(Needs::WILDCARD),
    );
}

/// Puts the path in its one spelling, as `lbctl_api::route` defines it. Every request pays for each
/// rule, so one rule does all the work, and only for a path that is not plain.
fn read_path(out: &mut Config) {
    let site = r"(?i:https?://[\w\[][\w.:\[\]-]*+)";
    let is_plain =
        format!(r"{{ url -m reg '^{site}?(?=/)(?:/[^/%;#?\x5c.][^/%;#?\x5c]*+)*+/?(?:[?]|$)' }}");
    let slashes = [
        regsub("%2e", ".", "gi"),
        regsub(SEPARATOR, "/", "g"),
        regsub(";[^/]*", "", "g"),
        regsub("/(?:[.]?/)+", "/", "g"),
    ]
    .join(",");
    // Both always hold, and are there for the variables that they set.
    let (keep_path, mark_odd) =
        ("!{ path,set-var(txn.segments) -m len 0 }", "{ str(),set-var(txn.odd) -m found }");
    let dots = vec![regsub("^/[.][.]/|/[^/]+/[.][.]/", "/", ""); MOST_DOT_SEGMENTS].join(",");
    let steps = format!(
        "path,set-var(txn.odd),concat(/),{slashes},set-var(txn.dots),{dots},set-var(txn.resolved),{}",
        decoded(false)
    );
    out.set(
        "segments",
        &steps,
        &format!("{} {keep_path} !{is_plain} {mark_odd}", needs(Needs::SEGMENTS)),
    );
    let too_many =
        format!("var(txn.dots) -m reg '^(?>.*?/[.][.](?=/)){{{}}}'", MOST_DOT_SEGMENTS + 1);
    let hidden_slash = format!("var(txn.odd) -m reg ';[^/]*?(?!/){SEPARATOR}'");
    let no_path = format!("url -m reg '^(?!/|[*]$|{site}(?:[/?]|$))|#'");
    let is_bad = out.acl("bad_path", vec![too_many, hidden_slash, no_path]);
    out.rule("deny deny_status 400", &format!("{} {is_bad}", is_set("odd")));
    // The member must get the path that was judged, and a last slash only if one was sent.
    let ending = regsub(r"^(/)[?].*|^(.*/)[?].*/$|^(.*)/[?].*", r"\1\2\3", "");
    out.rule(
        format!("set-path {}", quote(&format!("%[var(txn.resolved),concat(?,txn.odd),{ending}]"))),
        "{ var(txn.dots) -m sub /../ }",
    );
    out.set("path", "path", &needs(Needs::PATH));
}

/// Finds the first of the routes that are in the map.
fn look_up(out: &mut Config, map: &str) {
    for (host, start) in [
        (HostKey::Exact(String::new()), "var(txn.host)"),
        (HostKey::Under(String::new()), "var(txn.wildcard)"),
        (HostKey::Any, "str()"),
    ] {
        for (is_by_segments, path) in [(false, "|,txn.path,?"), (true, "?,txn.segments,/")] {
            out.rule(
                format!("set-var(txn.route,ifgt) {start},concat({path}),map_beg({map}),add(0)"),
                &needs(Needs::lookup(&host, is_by_segments)),
            );
        }
    }
}

/// The samples and patterns of a rule, any one of which matches.
fn tests(Match { kind, key, compare, values, invert: _ }: &Match) -> Vec<String> {
    let key = key.as_ref().map_or("", CookieName::as_str);
    let patterns = values.iter().map(|value| quote(value)).collect::<Vec<_>>().join(" ");
    let sample = match kind {
        RuleType::HasCertificate => return vec!["ssl_c_used".into()],
        RuleType::VerifyResult => return vec![format!("var(txn.verified) -m int {patterns}")],
        RuleType::Source => {
            return in_networks(
                &values.iter().filter_map(|it| it.parse().ok()).collect::<Vec<_>>(),
            );
        }
        RuleType::PathPrefix => {
            return vec![format!("str(),concat(,txn.segments,/) -m beg -- {patterns}")];
        }
        RuleType::Host => "var(txn.host) -i".into(),
        RuleType::Sni => "var(txn.sni) -i".into(),
        RuleType::Method => "method -i".into(),
        RuleType::Path => "path".into(),
        RuleType::FileType => "var(txn.type)".into(),
        RuleType::Header => quote(&format!("req.fhdr({key})")),
        RuleType::Cookie => quote(&format!("req.cook({key})")),
        RuleType::Query => quote(&format!("url_param({key}),{}", decoded(true))),
        RuleType::DnField => quote(&format!("ssl_c_s_dn({key})")),
    };
    let method = match compare {
        CompareType::EqualTo => "str",
        CompareType::StartsWith => "beg",
        CompareType::EndsWith => "end",
        CompareType::Contains => "sub",
        CompareType::Regex => "reg",
    };
    vec![format!("{sample} -m {method} -- {patterns}")]
}

/// Takes the route if it matches, and no earlier one has. Most conditions have no name, because
/// HAProxy compares each name with every other one, which takes minutes for the largest listener.
fn try_route(out: &mut Config, stage: &str, rank: u64, rules: &[Match]) {
    let (mut condition, mut words) = (format!("!{{ var(txn.route) -m int lt {rank} }}"), 0);
    for (rule, index) in rules.iter().zip(0..) {
        let test = match tests(rule).as_slice() {
            // Quoted or not, that word would end a condition in braces.
            [test] if rule.values.iter().all(|value| value != "}") => format!("{{ {test} }}"),
            tests => out.acl(&format!("r{rank}_{index}"), tests.into()),
        };
        words += rule.values.len() + 8;
        if words > WORDS_FOR_RULES {
            out.line(format!("{stage} set-var(txn.step) int({}) if {condition}", rank + index));
            (condition, words) =
                (format!("{{ var(txn.step) -m int {} }}", rank + index), rule.values.len() + 8);
        }
        condition += &format!(" {}{test}", if rule.invert { "!" } else { "" });
    }
    out.line(format!("{stage} set-var(txn.route) int({rank}) if {condition}"));
}

pub fn render(out: &mut Config, id: ListenerId, frontend: &Frontend) {
    let (map, stage) =
        (route_map(id), if frontend.http { "http-request" } else { "tcp-request content" });
    let uses = |kind| {
        frontend.routes.iter().flat_map(|route| &route.matches).any(|rule| rule.kind == kind)
    };
    if out.is_standalone {
        let spellings = [(RuleType::Host, Needs::HOST), (RuleType::PathPrefix, Needs::SEGMENTS)];
        let bits: u32 = spellings.into_iter().filter(|it| uses(it.0)).map(|it| it.1).sum();
        if bits > 0 {
            out.line(
                "# These rules give the host and the path one spelling, for the routes below.",
            );
            out.line(format!("{stage} set-var(txn.needs) int({bits})"));
        }
        if uses(RuleType::Host) {
            read_host(out);
        }
        if uses(RuleType::PathPrefix) {
            read_path(out);
        }
    } else {
        out.line(format!(
            "# The routes by host and prefix, and the pools of all routes, are in {map}."
        ));
        out.line(format!("{stage} set-var(txn.needs) str({NEEDS_KEY}),map_beg({map}),add(0)"));
        if frontend.http {
            read_host(out);
            find_wildcard(out, &map);
            read_path(out);
            look_up(out, &map);
        }
    }
    if uses(RuleType::FileType) {
        out.set("type", "path,field(-1,.)", "{ path_reg '[.][^/.]+$' }");
    }
    if uses(RuleType::Sni) {
        let (name, when) = if frontend.tls.is_some() {
            (format!("var({SNI})"), "")
        } else {
            ("req.ssl_sni".into(), " if { req.ssl_hello_type 1 }")
        };
        out.line(format!("{stage} set-var(txn.sni) {name},rtrim(.),lower{when}"));
        // A client could hide the name from the proxy by sending it late, or in pieces.
        if frontend.tls.is_none() && frontend.routes.iter().any(Route::guards_by_sni) {
            out.line(format!("{stage} reject if !{}", is_set("sni")));
        }
    }
    if let Some(result) = frontend
        .tls
        .as_ref()
        .filter(|_| uses(RuleType::VerifyResult))
        .map(Termination::verify_result)
    {
        out.line(format!("{stage} set-var(txn.verified) {result} if {{ ssl_c_used }}"));
    }
    for (rank, route) in ranked(&frontend.routes).filter(|(_, route)| route.lookup.is_none()) {
        try_route(out, stage, rank, &route.matches);
    }
}

/// Names each route's backends. A split draws for each of its pools in turn.
fn use_named_backends(out: &mut Config, frontend: &Frontend) {
    for (rank, route) in ranked(&frontend.routes) {
        let Action::Forward(targets) = &route.action else { continue };
        let mut left: u32 = targets.iter().map(|it| it.weight).sum();
        for Target { pool, variant, weight } in targets {
            let draw = if *weight < left {
                format!(" {{ rand({left}) lt {weight} }}")
            } else {
                String::new()
            };
            let name = backend_name(*pool, *variant);
            out.line(format!("use_backend {name} if {}{draw}", is_route(rank)));
            left -= weight;
        }
        if targets.is_empty() {
            let name = NO_POOL[usize::from(frontend.http)];
            out.line(format!("use_backend {name} if {}", is_route(rank)));
        }
    }
}

/// Sends a request to the pool of its route. The rank gives either the backend's id or, if the map
/// must be asked, the route's number.
pub fn use_backend(out: &mut Config, id: ListenerId, frontend: &Frontend) {
    if out.is_standalone {
        return use_named_backends(out, frontend);
    }
    let ending = format!("var(txn.route),and({})", 2 * ASK_MAP - 1);
    let draw = format!("{{ rand({DRAWS}),add({DRAWS}),set-var(txn.draw) -m found }}");
    let asked =
        format!("{ending},{},concat(/,txn.draw),map_beg({})", regsub("^", "@", ""), route_map(id));
    out.line(format!(
        "use_backend {} if {{ var(txn.route),and({ASK_MAP}) -m bool }} {draw}",
        quote(&format!("#%[{asked}]"))
    ));
    out.line(format!("use_backend '#%[{ending}]' if {}", is_set("route")));
}
