//! Validation of routes and their rules.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::json;

use super::check::{Check, at_most, refuse_set};
use super::filters;
use crate::fields::Fields;
use crate::model::*;
use crate::route::{HostKey, Lookup, with_wider};
use crate::text::{plain, quoted};
use crate::value::{Cidr, ListenerProtocol, RedirectCode, StatusCode, Template, Whole};
use crate::{Error, Result};

const MAX_RULES: usize = 50;
const MAX_POLICIES: usize = 20_000;
/// The proxy tries these routes one by one.
const MAX_COMPLEX_POLICIES: usize = 1000;
const MAX_SHARES: usize = 32;
const MAX_WILDCARD_ENTRIES: usize = 200_000;

impl Check for Policy {
    fn check_own_fields(&self) -> Result<()> {
        let (fields, action) = (Fields::of(self)?, self.action);
        if let Some((owner, target)) =
            PolicyAction::targets().find(|(owner, target)| fields.has(target) != (*owner == action))
        {
            let problem = if owner == action { "is required for" } else { "means nothing to" };
            return Err(Error::invalid(target, format!("{problem} {action}")).hint(
                "give exactly one of a pool, a split, a URL, a prefix, a status and REJECT",
            ));
        }
        filters::check(&self.filters())?;
        check_target(self)?;
        match self.redirect_http_code.map(RedirectCode::get) {
            Some(code) if !action.redirects() => Err(Error::invalid(
                "redirect_http_code",
                format!("{code} means nothing to {action}"),
            )
            .hint("leave it out")),
            Some(code @ 304..=306) => {
                Err(Error::invalid("redirect_http_code", format!("{code} is no redirect"))
                    .hint("use 301, 302, 303, 307 or 308"))
            }
            _ if self.position == Some(Whole(0)) => {
                Err(Error::invalid("position", "0 is before the first").hint("count from 1"))
            }
            _ => Ok(()),
        }
    }
}

fn check_target(policy: &Policy) -> Result<()> {
    if let Some(shares) = &policy.split {
        at_most("split", shares.len(), MAX_SHARES)?;
        if shares.iter().all(|share| share.weight.get() == 0) {
            return Err(
                Error::invalid("split", "no pool has any weight").hint("give one a weight above 0")
            );
        }
        if policy.pools().collect::<BTreeSet<_>>().len() < shares.len() {
            return Err(
                Error::invalid("split", "a pool is there twice").hint("name each pool once")
            );
        }
    }
    if let Some(url) = policy.redirect_template.as_ref().map(Template::as_str) {
        let is_url =
            ["http://", "https://", "{scheme}://", "/"].iter().any(|start| url.starts_with(start));
        // A path that begins with a part of the request could be made to name another site.
        if !is_url || url.starts_with("/{") || !url.chars().all(|c| c.is_ascii_graphic()) {
            return Err(Error::invalid("redirect_template", format!("{} is not a URL", quoted(url))).hint(
                "begin with a scheme or a slash, and use no space, as in https://{host}{path}{query} or /new{path}",
            ));
        }
    }
    match policy.respond_status.map(StatusCode::get) {
        None => refuse_set(policy, &["body"], "needs a status", "give respond_status"),
        Some(status @ (204 | 304)) => {
            refuse_set(policy, &["body"], &format!("cannot go with {status}"), "leave it out")
        }
        Some(_) => Ok(()),
    }
}

impl Check for Rule {
    fn check_own_fields(&self) -> Result<()> {
        let (kind, value) = (self.kind, self.value.as_str());
        if kind.has_key() != self.key.is_some() {
            let problem = if kind.has_key() { "is required for" } else { "means nothing to" };
            return Err(Error::invalid("key", format!("{problem} {kind}")).hint(
                "give a key for header, cookie, query and ssl-dn-field rules, and for no others",
            ));
        }
        let allowed: &[_] = match kind {
            RuleType::FileType => &[CompareType::EqualTo, CompareType::Regex],
            RuleType::HasCertificate
            | RuleType::VerifyResult
            | RuleType::PathPrefix
            | RuleType::Method
            | RuleType::Source => &[CompareType::EqualTo],
            _ => CompareType::ALL,
        };
        if !allowed.contains(&self.compare_type) {
            return Err(Error::invalid(
                "compare_type",
                format!("{kind} cannot take {}", self.compare_type),
            )
            .hint(format!("use {}", plain(&json!(allowed)))));
        }
        let refuse = |problem: &str, hint| {
            Err(Error::invalid("value", format!("{} {problem}", quoted(value))).hint(hint))
        };
        match kind {
            RuleType::HasCertificate if !value.eq_ignore_ascii_case("true") => {
                refuse("is not True", "use True, with invert for the opposite")
            }
            RuleType::VerifyResult
                if !value.bytes().all(|byte| byte.is_ascii_digit()) || value.len() > 9 =>
            {
                refuse("is no result", "use 0 for a valid certificate")
            }
            RuleType::PathPrefix if !value.chars().all(|c| c.is_ascii_graphic()) => {
                refuse("has characters that clients encode", "percent-encode it, as in /my%20docs")
            }
            RuleType::PathPrefix if crate::route::segments(value).is_none() => {
                refuse("is not the start of a path", "begin with /, and leave out any query")
            }
            RuleType::Method
                if !self.choices().all(|it| {
                    !it.is_empty() && it.chars().all(|c| c.is_ascii_alphabetic() || c == '-')
                }) || self.choices().count() > 20 =>
            {
                refuse("is not a list of methods", "use up to 20, such as GET,HEAD")
            }
            RuleType::Source
                if self.choices().any(|it| it.parse::<Cidr>().is_err())
                    || self.choices().count() > 20 =>
            {
                refuse(
                    "is not a list of networks",
                    "use up to 20, such as 192.0.2.0/24,2001:db8::/32",
                )
            }
            _ if self.compare_type != CompareType::Regex => Ok(()),
            _ => crate::route::regex(self).map_or_else(
                |error| {
                    refuse(
                        &format!("does not compile: {error}"),
                        "use PCRE, with named groups for backreferences",
                    )
                },
                |_| Ok(()),
            ),
        }
    }
}

pub fn check_listener(listener: &Listener) -> Result<()> {
    if !listener.protocol.is_http() {
        refuse_set(
            listener,
            &[
                &filters::HTTP_FILTERS[..],
                &[
                    "health_path",
                    "error_pages",
                    "timeout_request",
                    "timeout_keep_alive",
                    "hide_query",
                    "close_connections",
                    "buffer_requests",
                ],
            ]
            .concat(),
            &format!("a {} listener sees no requests", listener.protocol),
            "use an HTTP listener",
        )?;
    }
    if listener.protocol != ListenerProtocol::Http || listener.default_pool_id.is_some() {
        refuse_set(
            listener,
            &["https_redirect"],
            "needs an HTTP listener with no default pool",
            "keep one of the two",
        )?;
    }
    Ok(())
}

pub fn check_policies(tree: &Tree, listener: &Record<Listener>) -> Result<()> {
    at_most("l7policies", tree.policies_of(listener.id).count(), MAX_POLICIES)?;
    let (mut complex, mut wildcards) = (0, HashMap::<_, usize>::new());
    for branch in tree.policies_of(listener.id).filter(|branch| branch.can_match()) {
        match Lookup::of(&listener.spec, branch).map(|lookup| lookup.host) {
            None => complex += 1,
            Some(HostKey::Under(name)) => *wildcards.entry(name).or_default() += 1,
            Some(HostKey::Any | HostKey::Exact(_)) => {}
        }
    }
    let entries: usize = wildcards
        .keys()
        .flat_map(|name| with_wider(name))
        .filter_map(|name| wildcards.get(name))
        .sum();
    if entries > MAX_WILDCARD_ENTRIES {
        return Err(Error::invalid(
            "l7policies",
            format!("the routes of wildcard hosts count as {entries}, since each counts again for every wildcard under its own"),
        )
        .hint(format!("keep that to {MAX_WILDCARD_ENTRIES}")));
    }
    if complex > MAX_COMPLEX_POLICIES {
        return Err(Error::invalid("l7policies", format!("{complex} are too many")).hint(format!(
            "give at most {MAX_COMPLEX_POLICIES} that do more than send a host or a path prefix to a pool"
        )));
    }
    for PolicyTree { policy, rules } in tree.policies_of(listener.id) {
        let refuse = |field, problem: String, hint| {
            Err(Error::invalid(
                field,
                format!("{} {} {problem}", listener.spec.protocol, listener.title()),
            )
            .hint(hint))
        };
        if !listener.spec.protocol.is_http() {
            let is_by_connection = |rule: &Arc<Record<Rule>>| {
                matches!(rule.spec.kind, RuleType::Sni | RuleType::Source)
                    || rule.spec.kind.needs_tls()
            };
            let can_act =
                matches!(policy.spec.route_action(), RouteAction::Forward(_) | RouteAction::Reject);
            if listener.spec.socket().1
                || !can_act
                || rules.is_empty()
                || !rules.iter().all(is_by_connection)
            {
                return refuse(
                    "listener_id",
                    "sees no requests to route".into(),
                    "use an HTTP or TERMINATED_HTTPS listener, or route TCP by --sni or --source",
                );
            }
            refuse_set(
                &policy.spec,
                &filters::HTTP_FILTERS,
                "needs an HTTP listener",
                "leave it out",
            )?;
        }
        if listener.spec.protocol == ListenerProtocol::Http
            && rules.iter().any(|rule| rule.spec.kind == RuleType::Sni)
        {
            return refuse("type", "has no TLS, and so no SNI".into(), "match the host instead");
        }
        if policy.spec.strip_prefix
            && !rules.is_empty()
            && rules.iter().all(|rule| crate::route::Prefix::of(&rule.spec).is_none())
        {
            return Err(Error::invalid(
                "strip_prefix",
                format!("{} matches no prefix", policy.title()),
            )
            .hint("add --path-prefix, or use --rewrite"));
        }
        if let Some(rule) = rules
            .iter()
            .find(|rule| rule.spec.kind.needs_tls() && listener.spec.handshake().is_none())
        {
            return refuse(
                "type",
                format!("has nothing for {} to test", rule.spec.kind),
                "use a TERMINATED_HTTPS listener",
            );
        }
        if rules.len() > MAX_RULES {
            return Err(Error::conflict(format!(
                "{} would have more than {MAX_RULES} rules",
                policy.title()
            ))
            .hint("use a REGEX, or more routes"));
        }
    }
    Ok(())
}
