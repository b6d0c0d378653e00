//! Checks a load balancer against its provider. An unsupported field is refused, never ignored.

use std::fmt::Display;

use crate::model::*;
use crate::value::{ListenerProtocol, MonitorType, PersistenceType, PoolProtocol};
use crate::{Error, ErrorKind, Result};

fn unsupported(provider: &Provider, field: &str, what: impl Display, hint: &str) -> Error {
    let problem = format!("provider {} does not support {what}", provider.name);
    Error::new(ErrorKind::Unsupported, problem)
        .within(field)
        .hint(format!("{hint}; `lbctl provider list` shows what the others do"))
}

pub fn supported<T: PartialEq + Display>(
    provider: &Provider,
    field: &str,
    value: T,
    offered: &[T],
) -> Result<()> {
    if offered.contains(&value) {
        return Ok(());
    }
    let offered: Vec<_> = offered.iter().map(T::to_string).collect();
    Err(unsupported(provider, field, value, &format!("use one of {}", offered.join(", "))))
}

/// A setting that is in use and that not every provider has.
pub(crate) struct Use {
    pub feature: Feature,
    field: &'static str,
    what: &'static str,
    hint: &'static str,
}

pub(crate) fn uses(tree: &Tree) -> Vec<Use> {
    let mut uses = Vec::new();
    let mut note = |is_used: bool, feature, field, what, hint| {
        uses.extend(is_used.then_some(Use { feature, field, what, hint }));
    };
    for Record { spec, .. } in tree.listeners.iter().map(AsRef::as_ref) {
        note(
            spec.connection_limit != Default::default(),
            Feature::ConnectionLimit,
            "connection_limit",
            "a limit",
            "leave it out",
        );
        note(
            spec.ends_tls() && !spec.protocol.is_http(),
            Feature::TcpTls,
            "default_tls_container_ref",
            "ending TLS",
            "leave it out",
        );
        note(
            spec.timeout_tcp_inspect.millis() > 0 && spec.protocol != ListenerProtocol::Udp,
            Feature::InspectDelay,
            "timeout_tcp_inspect",
            "inspection",
            "leave it out",
        );
        note(
            spec.timeout_client_data != spec.timeout_member_data,
            Feature::SeparateTimeouts,
            "timeout_member_data",
            "two timeouts",
            "give it and timeout_client_data one value",
        );
    }
    for PoolTree { pool, monitor, .. } in &tree.pools {
        note(
            pool.spec.session_persistence.is_some(),
            Feature::Persistence,
            "session_persistence",
            "persistence",
            "use the algorithm SOURCE_IP",
        );
        note(
            pool.spec.tls_enabled,
            Feature::PoolTls,
            "tls_enabled",
            "TLS to members",
            "leave it out",
        );
        let is_proxied = matches!(pool.spec.protocol, PoolProtocol::Proxy | PoolProtocol::ProxyV2);
        let has_http_checks = monitor.as_ref().is_some_and(|monitor| monitor.spec.kind.is_http());
        note(
            is_proxied && has_http_checks,
            Feature::ProxiedChecks,
            "type",
            "HTTP checks of a PROXY pool",
            "use TCP",
        );
    }
    note(
        tree.has_udp() && tree.loadbalancer.spec.provider.as_str() == "haproxy",
        Feature::UdpBeside,
        "protocol",
        "UDP",
        "use the provider nginx",
    );
    note(
        !tree.member_cidrs.is_empty() && tree.members().any(|it| it.spec.address.ip().is_none()),
        Feature::BoundedNames,
        "address",
        "a host name in a project that has member CIDRs",
        "use an IP address",
    );
    uses
}

pub fn check(tree: &Tree, provider: &Provider) -> Result<()> {
    let speaks_http = provider.listener_protocols.contains(&ListenerProtocol::Http);
    for listener in &tree.listeners {
        supported(provider, "protocol", listener.spec.protocol, &provider.listener_protocols)?;
    }
    for PoolTree { pool, monitor, .. } in &tree.pools {
        supported(provider, "protocol", pool.spec.protocol, &provider.pool_protocols)?;
        let kind = pool.spec.session_persistence.as_ref().map(|it| it.kind);
        if let Some(kind) = kind.filter(|_| !speaks_http) {
            supported(provider, "session_persistence", kind, &[PersistenceType::SourceIp])?;
        }
        if let Some(monitor) = monitor {
            if monitor.spec.kind == MonitorType::UdpConnect
                && pool.spec.protocol != PoolProtocol::Udp
                && provider.has(Feature::UdpBeside)
            {
                return Err(unsupported(
                    provider,
                    "type",
                    format!("{} for a {} pool", monitor.spec.kind, pool.spec.protocol),
                    "use TCP",
                ));
            }
            supported(provider, "type", monitor.spec.kind, &provider.monitor_types)?;
        }
    }
    if !tree.policies.is_empty() && !speaks_http {
        return Err(unsupported(provider, "listener_id", "routes", "use the provider haproxy"));
    }
    match uses(tree).into_iter().find(|used| !provider.has(used.feature)) {
        Some(Use { field, what, hint, .. }) => Err(unsupported(provider, field, what, hint)),
        None => Ok(()),
    }
}
