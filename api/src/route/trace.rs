//! Follows one request through a listener, in the proxy's own order.

use std::net::{IpAddr, SocketAddr};

use super::path::{Prefix, resolve};
use super::request::{HOST_REFUSES, Request};
use crate::Result;
use crate::model::*;
use crate::rpc::{SentRequest, Trace, Trial};
use crate::value::Ip;
use crate::value::*;

/// How many proxies in a row a listener looks through, to find the client.
pub const MOST_HOPS: usize = 5;
/// How the names begin of the headers that a client could use to pose as another. Some members read
/// an underscore as a dash.
pub const FORWARDED_HEADERS: [&str; 7] =
    ["forwarded", "x-forwarded", "x_forwarded", "x-real-ip", "x_real_ip", "x-real_ip", "x_real-ip"];

/// An answer of the proxy's own, and the reason for it.
type Refusal = (u16, String);

struct Journey<'a> {
    tree: &'a Tree,
    listener: &'a Listener,
    request: Request<'a>,
    /// The path as it has been changed so far.
    path: String,
    sent_path: String,
    is_from_proxy: bool,
    trace: Trace,
}

/// Reads one entry of X-Forwarded-For, which may have a port.
fn address_of(hop: &str) -> Option<Ip> {
    hop.parse::<SocketAddr>()
        .map(|it| it.ip())
        .or_else(|_| hop.trim_matches(['[', ']']).parse::<IpAddr>())
        .ok()
        .map(|ip| ip.to_canonical().into())
}

fn rewritten(rewrite: &Rewrite, path: &str) -> Option<String> {
    let groups = rewrite.compile().ok()?.captures(path.as_bytes()).ok()??;
    let group = |number: Option<u32>| {
        path.get(groups.get(number? as usize).map(|it| it.start()..it.end())?)
    };
    let (first, rest) = rewrite.pieces();
    let new = rest.fold(first.to_owned(), |new, (number, text)| {
        new + group(number).unwrap_or_default() + text
    });
    Some(if new.starts_with('/') { new } else { format!("/{new}") })
}

impl Journey<'_> {
    fn find_client(&mut self) {
        let is_trusted =
            |ip| self.listener.trusted_proxies.iter().flatten().any(|cidr| cidr.contains(ip));
        self.is_from_proxy = is_trusted(self.request.source);
        if self.listener.trusted_proxies.is_some() && !self.is_from_proxy {
            self.request.headers.retain(|(name, _)| {
                FORWARDED_HEADERS.iter().all(|start| !name.to_ascii_lowercase().starts_with(start))
            });
        }
        let hops: Vec<_> =
            self.request.header("x-forwarded-for").flat_map(|line| line.split(',')).collect();
        for hop in hops.iter().rev().take(MOST_HOPS).map_while(|hop| address_of(hop.trim())) {
            if !is_trusted(self.request.source) {
                break;
            }
            self.request.source = hop;
        }
    }

    fn fill(&self, parts: &[Part], path: &str) -> String {
        let part = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Value(Placeholder::Authority) => {
                self.request.header("host").last().unwrap_or_default().into()
            }
            Part::Value(Placeholder::ClientIp) => self.request.source.to_string(),
            Part::Value(Placeholder::Host) => self.request.host().unwrap_or_default().into(),
            Part::Value(Placeholder::Method) => self.request.method.clone(),
            Part::Value(Placeholder::Path) => path.into(),
            Part::Value(Placeholder::Port) => self.listener.protocol_port.to_string(),
            Part::Value(Placeholder::Query) => self.request.query.into(),
            Part::Value(Placeholder::Scheme) => {
                if self.listener.ends_tls() { "https" } else { "http" }.into()
            }
            Part::Value(unknown @ (Placeholder::ClientPort | Placeholder::RequestId)) => {
                format!("{{{unknown}}}")
            }
        };
        parts.iter().map(part).collect()
    }

    fn admit(&self, filters: &Filters) -> Result<(), Refusal> {
        let (networks, source) = (&filters.allowed_cidrs, self.request.source);
        if networks.is_empty() || networks.iter().any(|cidr| cidr.contains(source)) {
            return Ok(());
        }
        Err((403, format!("{source} is not an allowed client")))
    }

    /// Refuses what no rule could judge, and resolves `..` so that the member gets what was judged.
    fn check_spelling(&mut self, routes: &[&PolicyTree]) -> Result<(), Refusal> {
        let uses = |kind| {
            routes
                .iter()
                .filter(|it| it.can_match())
                .flat_map(|it| it.enabled_rules())
                .any(|rule| rule.kind == kind)
        };
        if uses(RuleType::Host)
            && self.request.header("host").any(|host| host.contains(|c| HOST_REFUSES.contains(c)))
        {
            return Err((400, "the Host header is not a host name".into()));
        }
        let passes_tls = !self.listener.protocol.is_http() && !self.listener.ends_tls();
        if passes_tls
            && self.request.server_name().is_none()
            && routes.iter().any(|it| it.can_match() && it.guards_by_sni())
        {
            return Err((403, "the client names no server".into()));
        }
        if uses(RuleType::PathPrefix) {
            let resolved = resolve(&self.path)
                .ok_or((400, "members would differ on what the path means".into()))?;
            if resolved.had_dot_segments {
                let keeps_slash = self.path.ends_with('/') || resolved.path == "/";
                self.path = if keeps_slash {
                    resolved.path
                } else {
                    resolved.path.trim_end_matches('/').into()
                };
                self.request.path.clone_from(&self.path);
            }
        }
        Ok(())
    }

    fn headers(&self, filters: &[Filters]) -> Vec<(String, String)> {
        let mut headers: Vec<_> = self
            .request
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        let mut set = |name: &str, value: Option<String>| {
            headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
            headers.extend(value.map(|value| (name.into(), value)));
        };
        let (value, is_guarded) =
            (|name| self.fill(&[Part::Value(name)], ""), self.listener.trusted_proxies.is_some());
        let is_excepted =
            self.listener.forwarded_for_except.iter().any(|it| it.contains(self.request.source));
        for header in
            self.listener.inserted_headers().chain(is_guarded.then_some(ForwardedHeader::For))
        {
            let mut sent: Vec<_> = self.request.header(header.as_str()).map(String::from).collect();
            sent.drain(..sent.len().saturating_sub(MOST_HOPS));
            match header {
                ForwardedHeader::For if is_excepted => {}
                ForwardedHeader::For if is_guarded => {
                    set(header.as_str(), Some(value(Placeholder::ClientIp)))
                }
                ForwardedHeader::For => set(
                    header.as_str(),
                    Some([sent, vec![value(Placeholder::ClientIp)]].concat().join(", ")),
                ),
                ForwardedHeader::Proto | ForwardedHeader::Port
                    if self.is_from_proxy && !sent.is_empty() => {}
                ForwardedHeader::Proto => set(header.as_str(), Some(value(Placeholder::Scheme))),
                ForwardedHeader::Port => set(header.as_str(), Some(value(Placeholder::Port))),
                _ => set(header.as_str(), Some("{from the client's certificate}".into())),
            }
        }
        for filters in filters {
            let filled =
                |it: &Header| (it.name.to_string(), self.fill(it.value.parts(), &self.sent_path));
            let remove = |headers: &mut Vec<(String, String)>, name: &CookieName| {
                headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name.as_str()))
            };
            filters.remove_headers.iter().for_each(|name| remove(&mut headers, name));
            for header in &filters.set_headers {
                remove(&mut headers, &header.name);
                headers.push(filled(header));
            }
            headers.extend(filters.add_headers.iter().map(filled));
        }
        headers
    }

    fn forward(&mut self, mut shares: Vec<Share>, filters: &[Filters]) -> Result<(), Refusal> {
        let pool = |share: &Share| self.tree.pool(share.pool_id).map(|branch| &branch.pool);
        let first = shares
            .iter()
            .find(|share| share.weight.get() > 0)
            .and_then(pool)
            .ok_or((503, "there is no default pool".into()))?;
        shares.retain(|share| {
            share.weight.get() > 0 && pool(share).is_some_and(|it| it.spec.admin_state_up)
        });
        let whole: f64 = shares.iter().map(|share| f64::from(share.weight.get())).sum();
        let part = |share: &Share| {
            let fate = if pool(share)?.spec.maintenance {
                ", which is in maintenance and answers 503"
            } else {
                ""
            };
            Some(format!(
                "{:.1}% go to {}{fate}",
                100.0 * f64::from(share.weight.get()) / whole,
                pool(share)?.title()
            ))
        };
        self.trace.notes.extend(shares.iter().filter(|_| shares.len() > 1).filter_map(part));
        let likeliest = shares
            .iter()
            .rev()
            .max_by_key(|share| share.weight)
            .and_then(pool)
            .ok_or((503, format!("{} is disabled", first.title())))?;
        if likeliest.spec.maintenance {
            return Err((503, format!("{} is in maintenance", likeliest.title())));
        }
        if !likeliest.spec.extra.is_empty() {
            self.trace
                .notes
                .push(format!("the extra lines of {} may change this answer", likeliest.title()));
        }
        (self.trace.pool_id, self.trace.pool_name) = (Some(likeliest.id), Some(likeliest.label()));
        self.trace.request = self.listener.protocol.is_http().then(|| SentRequest {
            method: self.request.method.clone(),
            target: format!("{}{}", self.path, self.request.query),
            headers: self.headers(filters),
        });
        Ok(())
    }

    fn run(&mut self, routes: &[&PolicyTree]) -> Result<(), Refusal> {
        let mut filters = vec![self.listener.filters()];
        self.trace.filters = filters.iter().flat_map(Filters::summary).collect();
        self.find_client();
        filters.iter().try_for_each(|it| self.admit(it))?;
        if self.listener.health_path.as_ref().is_some_and(|path| path.as_str() == self.path) {
            return Err((200, "it is the listener's health path".into()));
        }
        self.check_spelling(routes)?;
        let found = routes
            .iter()
            .find(|branch| self.trace.steps.push_mut(self.request.step(branch)).matched);
        let policy = found.map(|branch| &branch.policy);
        self.trace.l7policy_id = policy.map(|it| it.id);
        self.trace.reason =
            policy.map_or("no route matches".into(), |it| format!("{} matches", it.title()));
        filters.extend(policy.map(|it| it.spec.filters()));
        self.trace.filters = filters.iter().flat_map(Filters::summary).collect();
        filters.iter().try_for_each(|it| self.admit(it))?;
        if filters.iter().any(|it| !it.basic_auth.is_empty()) {
            self.request
                .header("authorization")
                .next()
                .ok_or((401, "the request has no password".into()))?;
            self.trace.notes.push("this takes the password to be right".into());
        }
        let prefix = found.and_then(|branch| branch.enabled_rules().find_map(Prefix::of));
        if let Some(prefix) = prefix.filter(|_| filters.iter().any(|it| it.strip_prefix)) {
            self.path = prefix.strip(&self.path);
        }
        for rewrite in filters.iter().rev().filter_map(|it| it.rewrite.as_ref()) {
            self.path = rewritten(rewrite, &self.path).unwrap_or(std::mem::take(&mut self.path));
        }
        let default =
            self.listener.default_pool_id.map(|pool_id| Share { pool_id, weight: Count::ONE });
        match policy
            .map(|it| it.spec.route_action())
            .or(self.listener.https_redirect.map(RouteAction::to_https))
        {
            None => return self.forward(default.into_iter().collect(), &filters),
            Some(RouteAction::Forward(shares)) => return self.forward(shares, &filters),
            Some(RouteAction::Redirect { status, location }) => {
                (self.trace.status, self.trace.location) =
                    (Some(status), Some(self.fill(&location, &self.path)))
            }
            Some(RouteAction::Respond { status, .. }) => self.trace.status = Some(status.get()),
            Some(RouteAction::Reject) => self.trace.status = Some(403),
        }
        Ok(())
    }
}

pub fn trace(
    tree: &Tree,
    Record { id, spec: listener, .. }: &Record<Listener>,
    trial: &Trial,
) -> Result<Trace> {
    let request = Request::new(trial)?;
    let mut journey = Journey {
        tree,
        listener,
        path: request.path.clone(),
        sent_path: request.path.clone(),
        request,
        is_from_proxy: false,
        trace: Trace::default(),
    };
    let (result, mut trace) =
        (journey.run(&tree.policies_of(*id).collect::<Vec<_>>()), journey.trace);
    if let Err((status, why)) = result {
        trace.status = Some(status);
        trace.reason =
            if trace.reason.is_empty() { why } else { format!("{}, and {why}", trace.reason) };
    }
    if !listener.protocol.is_http() && trace.status.take().is_some() {
        trace.reason += "; the connection is closed";
    }
    if !listener.extra.is_empty() {
        trace.notes.push("the listener's extra lines may change this answer".into());
    }
    if !listener.admin_state_up || !tree.loadbalancer.spec.admin_state_up {
        trace.reason += "; but the listener is out of service";
    }
    Ok(trace)
}
