//! A field that a provider cannot honour is refused, never ignored.

use std::fmt::Display;

use crate::model::*;
use crate::value::PoolProtocol;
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

pub fn check(tree: &Tree, provider: &Provider) -> Result<()> {
    let require =
        |is_used: bool, feature, field, what: &str, hint| match is_used && !provider.has(feature) {
            true => Err(unsupported(provider, field, what, hint)),
            false => Ok(()),
        };
    for Record { spec, .. } in tree.listeners.iter().map(AsRef::as_ref) {
        supported(provider, "protocol", spec.protocol, &provider.listener_protocols)?;
        require(
            spec.connection_limit != Default::default(),
            Feature::ConnectionLimit,
            "connection_limit",
            "a limit",
            "leave it out",
        )?;
        require(
            spec.timeout_tcp_inspect.millis() > 0,
            Feature::InspectDelay,
            "timeout_tcp_inspect",
            "inspection",
            "leave it out",
        )?;
        let differ = spec.timeout_client_data != spec.timeout_member_data;
        require(
            differ,
            Feature::SeparateTimeouts,
            "timeout_member_data",
            "two timeouts",
            "give it and timeout_client_data one value",
        )?;
    }
    for PoolTree { pool, monitor, .. } in &tree.pools {
        supported(provider, "protocol", pool.spec.protocol, &provider.pool_protocols)?;
        require(
            pool.spec.session_persistence.is_some(),
            Feature::Persistence,
            "session_persistence",
            "persistence",
            "use the algorithm SOURCE_IP",
        )?;
        require(
            pool.spec.tls_enabled,
            Feature::PoolTls,
            "tls_enabled",
            "TLS to members",
            "leave it out",
        )?;
        if let Some(kind) = monitor.as_ref().map(|monitor| monitor.spec.kind) {
            supported(provider, "type", kind, &provider.monitor_types)?;
            let is_proxied =
                matches!(pool.spec.protocol, PoolProtocol::Proxy | PoolProtocol::ProxyV2);
            require(
                is_proxied && kind.is_http(),
                Feature::ProxiedChecks,
                "type",
                "HTTP checks of a PROXY pool",
                "use TCP",
            )?;
        }
    }
    Ok(())
}
