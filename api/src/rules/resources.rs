//! The rules of load balancers, listeners, pools, members and monitors, and of a whole tree.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::check::{Check, MAX_TAGS, at_most, refuse_set};
use super::{filters, provider, routing, tls};
use crate::model::*;
use crate::value::*;
use crate::{Error, Result};

pub const MAX_VIPS: usize = 32;
const MAX_EXTRA_LINES: usize = 1000;

pub const MAX_MEMBERS: usize = 20_000;

/// Cloud metadata services, which hand out credentials to whoever reaches them.
const RESERVED: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(169, 254, 169, 254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

fn is_group_address(ip: Ip) -> bool {
    ip.get().is_multicast() || ip.get() == IpAddr::V4(Ipv4Addr::BROADCAST)
}

/// Whether traffic or probes may be sent to `ip`.
pub fn check_target(field: &str, ip: Ip) -> Result<()> {
    let problem = if RESERVED.contains(&ip.get()) {
        "is reserved for cloud metadata"
    } else if ip.get().is_unspecified() || is_group_address(ip) {
        "is not the address of one host"
    } else {
        return Ok(());
    };
    Err(Error::invalid(field, format!("{ip} {problem}")).hint("use the server's own address"))
}

impl Check for LoadBalancer {
    fn check_own_fields(&self) -> Result<()> {
        at_most("additional_vips", self.additional_vips.len(), MAX_VIPS)?;
        at_most("extra", self.extra.len(), MAX_EXTRA_LINES)?;
        at_most("extra_sections", self.extra_sections.len(), MAX_EXTRA_LINES)?;
        at_most("agent_labels", self.agent_labels.len(), MAX_TAGS)?;
        if let Some(replicas) = self.replicas.filter(|_| self.network.is_none()) {
            return Err(Error::invalid("replicas", format!("{replicas} needs a BGP network"))
                .hint("add one with --network; on hosts' own addresses, use --all-agents"));
        }
        if self.is_pair() && self.network.is_none() {
            return Err(Error::invalid(
                "topology",
                format!("{} needs an address that can move", self.topology),
            )
            .hint("add a network; see `lbctl network list`"));
        }
        for (index, vip) in self.vips().enumerate() {
            let field = if index == 0 { "vip_address" } else { "additional_vips" };
            if is_group_address(vip) {
                return Err(Error::invalid(field, format!("{vip} is not the address of one host"))
                    .hint("use an address of the agent's host, or 0.0.0.0 for all of them"));
            }
            if let Some(other) = self.vips().take(index).find(|other| other.overlaps(vip)) {
                return Err(Error::invalid(field, format!("{vip} overlaps {other}"))
                    .hint("list each address once; a wildcard must be the only address"));
            }
        }
        Ok(())
    }
}

impl Check for Listener {
    fn check_own_fields(&self) -> Result<()> {
        filters::check(&self.filters())?;
        at_most("extra", self.extra.len(), MAX_EXTRA_LINES)?;
        at_most(
            "trusted_proxies",
            self.trusted_proxies.iter().flatten().count(),
            filters::MAX_CIDRS,
        )?;
        match &self.trusted_proxies {
            Some(nobody) if nobody.is_empty() && self.accept_proxy => {
                return Err(Error::invalid(
                    "accept_proxy",
                    "no proxy is trusted to send the header",
                )
                .hint("name one in trusted_proxies"));
            }
            Some(_) if !self.accept_proxy && !self.protocol.is_http() => {
                return Err(Error::invalid(
                    "trusted_proxies",
                    format!("a {} listener sees no headers", self.protocol),
                )
                .hint("add accept_proxy"));
            }
            _ => {}
        }
        if self.protocol != ListenerProtocol::Udp {
            refuse_set(self, &["udp_replies"], "needs a UDP listener", "leave it out")?;
        }
        at_most("forwarded_for_except", self.forwarded_for_except.len(), filters::MAX_CIDRS)?;
        if self.inserted_headers().all(|header| header != ForwardedHeader::For) {
            let hint = "add X-Forwarded-For to insert_headers";
            refuse_set(self, &["forwarded_for_except"], "has no header to leave out", hint)?;
        }
        tls::check_listener(self)?;
        routing::check_listener(self)?;
        match self.inserted_headers().next() {
            Some(header) if !self.protocol.is_http() => {
                let problem = format!("a {} listener cannot insert {header}", self.protocol);
                Err(Error::invalid("insert_headers", problem)
                    .hint("use an HTTP listener, or a PROXY pool to pass on the client's address"))
            }
            _ => Ok(()),
        }
    }
}

impl Check for Pool {
    fn check_own_fields(&self) -> Result<()> {
        tls::check_pool(self)?;
        at_most("extra", self.extra.len(), MAX_EXTRA_LINES)?;
        at_most("discover", self.discover.len(), 16)?;
        check_balancing(self)?;
        check_persistence_settings(self)?;
        let Some(Persistence { kind, cookie_name }) = &self.session_persistence else {
            return Ok(());
        };
        let field = "session_persistence.cookie_name";
        match (kind, cookie_name) {
            (PersistenceType::AppCookie, None) => {
                Err(Error::invalid(field, "is required for APP_COOKIE").hint(
                    "name the application's cookie, as in --persistence app-cookie:JSESSIONID",
                ))
            }
            (PersistenceType::SourceIp | PersistenceType::HttpCookie, Some(name)) => {
                Err(Error::invalid(field, format!("{kind} takes no cookie name, but got {name}"))
                    .hint("leave the name out, or use APP_COOKIE"))
            }
            _ if self.uses_cookies() && !self.is_http_behind(None) => {
                Err(cookies_need_http(format!("a {} pool", self.protocol)))
            }
            _ => Ok(()),
        }
    }
}

fn check_balancing(pool: &Pool) -> Result<()> {
    let algorithm = pool.lb_algorithm;
    match (algorithm.has_key(), &pool.hash_key) {
        (true, None) => {
            return Err(Error::invalid("hash_key", format!("is required for {algorithm}"))
                .hint("name the header, cookie or query parameter"));
        }
        (false, Some(key)) => {
            return Err(Error::invalid("hash_key", format!("{key} means nothing to {algorithm}"))
                .hint("unset it, or use the algorithm HEADER, COOKIE or QUERY"));
        }
        _ => {}
    }
    if !algorithm.is_hash() {
        let problem = format!("means nothing to {algorithm}");
        refuse_set(pool, &["static_hash"], &problem, "unset it, or use an algorithm that hashes")?;
    }
    if pool.retry_on.as_ref().is_some_and(|it| !(1..=RetryOn::ALL.len()).contains(&it.len())) {
        return Err(Error::invalid("retry_on", "needs one or more reasons, each once")
            .hint("to retry nothing, set retries to 0"));
    }
    for (field, is_zero) in [
        ("member_queue_limit", pool.member_queue_limit == Some(Whole(0))),
        ("persistence_size", pool.persistence_size == Some(Whole(0))),
        ("eject_after", pool.eject_after.is_some_and(|it| it.get() == 0)),
        ("member_connection_limit", pool.member_connection_limit == Some(Whole(0))),
        ("expect_online", pool.expect_online == Some(Whole(0))),
    ] {
        if is_zero {
            return Err(Error::invalid(field, "0 is too few").hint("give 1 or more, or unset it"));
        }
    }
    if pool.protocol == PoolProtocol::Http || pool.is_http_behind(Some(ListenerProtocol::Http)) {
        return Ok(());
    }
    let problem = format!("needs HTTP, which a {} pool does not read", pool.protocol);
    if algorithm.has_key() || algorithm == Algorithm::Path {
        return Err(
            Error::invalid("lb_algorithm", format!("{algorithm} {problem}")).hint("use SOURCE_IP")
        );
    }
    refuse_set(
        pool,
        &["http2", "maintenance_page", "error_pages", "connection_reuse", "retry_on"],
        &problem,
        "use an HTTP pool",
    )
}

fn check_persistence_settings(pool: &Pool) -> Result<()> {
    let kind = pool.session_persistence.as_ref().map(|it| it.kind);
    if kind != Some(PersistenceType::HttpCookie) {
        let (fields, hint) = (["sticky_cookie", "sticky_cookie_options"], "unset it");
        refuse_set(pool, &fields, "needs HTTP_COOKIE persistence", hint)?;
    }
    if kind.is_none_or(|kind| kind == PersistenceType::HttpCookie) {
        let fields = ["persistence_timeout", "persistence_size"];
        refuse_set(pool, &fields, "needs SOURCE_IP or APP_COOKIE persistence", "unset it")?;
    }
    let options = pool.sticky_cookie_options.as_deref().unwrap_or_default();
    at_most("sticky_cookie_options", options.len(), 20)?;
    if options.iter().filter(|it| COOKIE_MODES.contains(&it.as_str())).count() > 1 {
        return Err(Error::invalid("sticky_cookie_options", "has two ways to set the cookie")
            .hint("keep one of insert, prefix and rewrite"));
    }
    Ok(())
}

/// Checks that extra lines name only pools that exist.
pub fn check_pool_names(tree: &Tree) -> Result<()> {
    let lb = &tree.loadbalancer.spec;
    let lines = (tree.listeners.iter().flat_map(|it| &it.spec.extra))
        .chain(tree.pools.iter().flat_map(|it| &it.pool.spec.extra));
    let mut texts =
        lines.map(ExtraLine::as_str).chain(lb.extra_sections.iter().map(ExtraSection::as_str));
    texts.find_map(|text| tree.with_pool_ids(text).err()).map_or(Ok(()), |name| {
        let name = crate::text::quoted(name);
        let problem = format!(
            "an extra line of load balancer {} needs one pool named {name}",
            tree.loadbalancer.label()
        );
        Err(Error::new(crate::ErrorKind::Invalid, problem)
            .hint("change the line first, or name such a pool"))
    })
}

fn cookies_need_http(culprit: String) -> Error {
    Error::invalid(
        "session_persistence",
        format!("cookies need HTTP, which {culprit} does not read"),
    )
    .hint("use SOURCE_IP persistence, or HTTP for the listener and pool")
}

impl Check for Member {
    fn check_own_fields(&self) -> Result<()> {
        if self.connection_limit == Some(Whole(0)) {
            return Err(Error::invalid("connection_limit", "0 is too few")
                .hint("give 1 or more, or unset it"));
        }
        if let Address::Ip(ip) = self.address {
            check_target("address", ip)?;
        }
        self.monitor_address.map_or(Ok(()), |ip| check_target("monitor_address", ip))
    }
}

/// Checks how the parts of a load balancer fit together, and that its provider can run them.
pub fn check_tree(tree: &Tree, provider: &Provider) -> Result<()> {
    provider::check(tree, provider)?;
    tls::check_references(tree)?;
    filters::check_pages(tree)?;
    filters::check_passwords(tree)?;
    check_pool_names(tree)?;
    for (index, listener) in tree.listeners.iter().enumerate() {
        let port = listener.spec.protocol_port;
        let mut earlier = tree.listeners.iter().take(index);
        if let Some(other) = earlier.find(|other| other.spec.socket() == listener.spec.socket()) {
            return Err(Error::conflict(format!("port {port} is taken by {}", other.title()))
                .field("protocol_port")
                .hint("choose another port, or delete that listener"));
        }
        check_listener(tree, listener)?;
    }
    for branch in &tree.pools {
        check_members(tree, branch)?;
    }
    Ok(())
}

/// Checks that a listener fits its load balancer's addresses and its pool.
pub fn check_listener(tree: &Tree, listener: &Record<Listener>) -> Result<()> {
    check_cidrs(&listener.spec, &tree.loadbalancer.spec)?;
    routing::check_policies(tree, listener)?;
    BTreeSet::from_iter(tree.pools_behind(listener))
        .into_iter()
        .try_for_each(|pool| check_feeds(tree, listener, pool))
}

fn check_cidrs(listener: &Listener, lb: &LoadBalancer) -> Result<()> {
    let reachable = |cidr: &&Cidr| {
        listener.accept_proxy
            || listener.trusted_proxies.is_some()
            || lb.awaits_vip()
            || lb.vips().any(|vip| vip.get().is_ipv4() == cidr.is_ipv4())
    };
    match listener.allowed_cidrs.iter().find(|cidr| !reachable(cidr)) {
        Some(cidr) => {
            let problem = format!("{cidr} is not of the same IP version as {}", lb.vip_address);
            Err(Error::invalid("allowed_cidrs", problem)
                .hint("list networks that can reach the VIP"))
        }
        None => Ok(()),
    }
}

fn check_feeds(tree: &Tree, listener: &Record<Listener>, pool: PoolId) -> Result<()> {
    let Some(PoolTree { pool, .. }) = tree.pool(pool) else {
        let problem = format!("pool {pool} is not in {}", tree.loadbalancer.title());
        return Err(Error::not_found(problem).field("default_pool_id"));
    };
    let protocol = listener.spec.protocol;
    if !protocol.fits(pool.spec.protocol) {
        let fitting = PoolProtocol::ALL.iter().filter(|other| protocol.fits(**other));
        let fitting: Vec<_> = fitting.map(|other| other.as_str()).collect();
        let problem = format!(
            "{protocol} {} cannot feed {} {}",
            listener.title(),
            pool.spec.protocol,
            pool.title()
        );
        return Err(Error::invalid("protocol", problem).hint(format!(
            "use a pool of {}{}",
            fitting.join(", "),
            if listener.spec.ends_tls() { "; or a tcp listener with a certificate" } else { "" }
        )));
    }
    if pool.spec.uses_cookies() && !pool.spec.is_http_behind(Some(protocol)) {
        return Err(cookies_need_http(format!("{protocol} {}", listener.title())));
    }
    Ok(())
}

/// Checks the members of one pool against each other, and against the listeners.
pub fn check_members(tree: &Tree, branch: &PoolTree) -> Result<()> {
    at_most("members", branch.members.len(), MAX_MEMBERS)?;
    let mut seen = BTreeSet::new();
    for member in &branch.members {
        let Member { address, protocol_port, .. } = &member.spec;
        if !seen.insert((address, protocol_port)) {
            let problem =
                format!("{} is already in {}", member.spec.endpoint(), branch.pool.title());
            return Err(Error::conflict(problem)
                .field("address")
                .hint("update that member instead"));
        }
        if let Address::Ip(ip) = address {
            check_no_loop(tree, &member.spec, *ip)?;
        }
    }
    Ok(())
}

/// Refuses a member at `ip` that points back at a listener of its own pool. Traffic would loop.
pub fn check_no_loop(tree: &Tree, member: &Member, ip: Ip) -> Result<()> {
    if let Some(network) =
        tree.loadbalancer.spec.network.as_ref().filter(|_| ip.get().is_loopback())
    {
        return Err(Error::invalid(
            "address",
            format!(
                "{ip} would point at the load balancer itself, which has its own network namespace"
            ),
        )
        .hint(format!("give an address that network {network} can reach")));
    }
    let is_own = |vip: Ip| vip == ip || (ip.get().is_loopback() && vip.overlaps(ip));
    let mut same_port = tree
        .listeners
        .iter()
        .filter(|listener| listener.spec.protocol_port == member.protocol_port);
    match same_port.find(|listener| tree.pools_behind(listener).any(|pool| pool == member.pool_id))
    {
        Some(listener) if tree.loadbalancer.spec.vips().any(is_own) => {
            let problem = format!(
                "{} is {} itself, so traffic would loop",
                member.endpoint(),
                listener.title()
            );
            Err(Error::invalid("address", problem).hint("give the backend's address and port"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fields::Fields;

    fn refused_field<S: Check>(fields: Value) -> Option<String> {
        Fields::of(&fields)
            .unwrap()
            .parse::<S>()
            .unwrap()
            .check()
            .err()
            .and_then(|error| error.field)
    }

    #[test]
    fn metadata_and_group_addresses_are_refused_in_every_spelling() {
        for bad in [
            "169.254.169.254",
            "::ffff:169.254.169.254",
            "::ffff:a9fe:a9fe",
            "fd00:ec2::254",
            "0.0.0.0",
            "::",
            "224.0.0.1",
        ] {
            assert!(check_target("address", bad.parse().unwrap()).is_err(), "{bad}");
        }
        assert!(check_target("address", "169.254.169.253".parse().unwrap()).is_ok());
        let member = json!({"pool_id": PoolId::random(), "address": "10.0.0.1", "protocol_port": 80,
            "monitor_address": "169.254.169.254"});
        assert_eq!(refused_field::<Member>(member).unwrap(), "monitor_address");
    }

    #[test]
    fn monitor_fields_must_agree() {
        for (fields, refused) in [
            (json!({"type": "tcp", "url_path": "/"}), Some("url_path")),
            (json!({"type": "http", "delay": 1, "timeout": 2}), None),
            (json!({"type": "redis", "send": "PING"}), Some("send")),
            (
                json!({"type": "http", "domain_name": "a.test", "http_version": 1.0}),
                Some("domain_name"),
            ),
            (json!({"type": "http", "domain_name": "a.test", "delay": 0.1}), None),
        ] {
            assert_eq!(refused_field::<Monitor>(fields).as_deref(), refused);
        }
    }

    #[test]
    fn a_cookie_name_goes_with_app_cookie_alone_and_cookies_with_http() {
        let refused = |protocol: &str, persistence: Value| {
            let pool = json!({"loadbalancer_id": LbId::random(), "protocol": protocol,
                "session_persistence": persistence});
            refused_field::<Pool>(pool).is_some()
        };
        assert!(refused("http", json!({"type": "app_cookie"})));
        assert!(refused("http", json!({"type": "http_cookie", "cookie_name": "a"})));
        assert!(refused("tcp", json!({"type": "http_cookie"})));
        assert!(!refused("proxy", json!({"type": "app_cookie", "cookie_name": "a"})));
    }
}
