//! A member as HAProxy should run it.

use std::net::SocketAddr;

use lbctl_api::model::{Member, MemberId, PoolId, Record};
use lbctl_api::value::{Address, CookieValue, Ip, PersistenceType, Port, Weight, Whole};
use serde::{Deserialize, Serialize};

use super::pool::Backend;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub pool: PoolId,
    /// HAProxy's server id, which consistent hashing and stick tables use.
    pub number: u32,
    pub address: SocketAddr,
    pub weight: Weight,
    pub enabled: bool,
    pub backup: bool,
    pub check_address: Option<Ip>,
    pub check_port: Option<Port>,
    /// HAProxy cannot make a running server a backup. A twin with another name and id takes its place.
    #[serde(default)]
    pub is_twin: bool,
    /// The member's own name, if the pool sends that to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection_limit: Option<Whole>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cookie: Option<CookieValue>,
}

pub fn server_name(id: MemberId, is_twin: bool) -> String {
    if is_twin { format!("{id}_twin") } else { id.to_string() }
}

impl Server {
    pub fn new(
        Record { spec, serial, .. }: &Record<Member>,
        ip: Ip,
        backend: &Backend,
        running: Option<&Self>,
    ) -> Self {
        let Member {
            pool_id,
            protocol_port,
            backup,
            monitor_address,
            monitor_port,
            admin_state_up,
            connection_limit,
            ref cookie,
            // Resolved into `ip`, and read by `Member::effective_weight`.
            address: _,
            weight: _,
            draining: _,
            // These do not affect the proxy.
            subnet_id: _,
            source: _,
            source_weight: _,
            source_backup: _,
            name: _,
            description: _,
            tags: _,
        } = *spec;
        let is_checked = backend.check.is_some();
        let is_twin =
            running.is_some_and(|it| it.is_twin ^ (it.backup != backup && backend.allows_twins()));
        let number = u32::try_from(serial % 0x7fff_fffe).unwrap_or_default() + 1;
        Self {
            pool: pool_id,
            number: if is_twin { 0x7fff_ffff - number } else { number },
            host_name: match &spec.address {
                Address::Name(name)
                    if backend.tls.as_ref().is_some_and(|tls| tls.sends_own_names()) =>
                {
                    Some(name.clone())
                }
                _ => None,
            },
            is_twin,
            connection_limit,
            cookie: cookie.clone().filter(|_| backend.persists_by(PersistenceType::HttpCookie)),
            address: ip.with_port(protocol_port),
            weight: spec.effective_weight(),
            enabled: admin_state_up,
            backup,
            check_address: monitor_address.filter(|_| is_checked),
            check_port: monitor_port.filter(|_| is_checked),
        }
    }

    pub fn name(&self, id: MemberId) -> String {
        server_name(id, self.is_twin)
    }

    /// Where its checks go.
    pub fn probed_at(&self) -> SocketAddr {
        SocketAddr::new(
            self.check_address.map_or(self.address.ip(), Ip::get),
            self.check_port.map_or(self.address.port(), Port::get),
        )
    }

    pub fn is_probed_like(&self, other: &Self) -> bool {
        (self.check_address, self.check_port) == (other.check_address, other.check_port)
    }
}
