//! The fields of each resource, under Octavia's names.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::*;
use crate::value::{Label, Name, Topology, *};

resource!(
    /// A set of addresses with the listeners and pools behind them; one proxy process.
    LoadBalancer {
        pub vip_address: Ip,
        #[serde(default)]
        pub additional_vips: Vec<Ip>,
        /// Picks the driver.
        #[serde(default)]
        pub provider: Text,
        /// Gives it a namespace and an address there, which follow it from host to host. With a
        /// wildcard for `vip_address`, or none, the network allocates one.
        #[serde(default)]
        pub network: Option<Name>,
        #[serde(default)]
        pub topology: Topology,
        /// Only agents in this zone may run it.
        #[serde(default)]
        pub availability_zone: Option<Name>,
        /// Only agents with all of these may run it.
        #[serde(default)]
        pub agent_labels: Vec<Label>,
        /// Whose files manage it; `apply --prune` removes only its own.
        #[serde(default)]
        pub owner: Option<Tag>,
    }
);

impl LoadBalancer {
    pub fn vips(&self) -> impl Iterator<Item = Ip> {
        std::iter::once(self.vip_address).chain(self.additional_vips.iter().copied())
    }

    /// Whether its network is yet to give it an address.
    pub fn awaits_vip(&self) -> bool {
        self.network.is_some() && self.vip_address.get().is_unspecified()
    }

    /// How many agents it runs on, unless it is told more.
    pub fn seats(&self) -> usize {
        if self.topology == Topology::ActiveStandby { 2 } else { 1 }
    }

    /// What its proxy opens. In its own namespace that is a wildcard, since a VIP may come and go.
    pub fn sockets(&self, port: Port) -> Vec<SocketAddr> {
        if self.network.is_some() {
            vec![self.vip_address.any().with_port(port)]
        } else {
            self.binds(port)
        }
    }

    pub fn binds(&self, port: Port) -> Vec<SocketAddr> {
        self.vips().map(|vip| vip.with_port(port)).collect()
    }
}

impl Spec for LoadBalancer {
    const KIND: Kind = Kind::LoadBalancer;
    const FIXED: &[&str] = &[
        "vip_address",
        "additional_vips",
        "provider",
        "network",
        "topology",
        "availability_zone",
        "agent_labels",
    ];
    type Detail = LbDetail;

    fn parent(&self) -> Option<Uuid> {
        None
    }
}

resource!(
    /// A port on a load balancer's addresses.
    Listener {
        pub loadbalancer_id: LbId,
        pub protocol: ListenerProtocol,
        pub protocol_port: Port,
        #[serde(default)]
        pub default_pool_id: Option<PoolId>,
        #[serde(default)]
        pub connection_limit: ConnectionLimit,
        /// Milliseconds that a client may be silent.
        #[serde(default = "Listener::default_data_timeout")]
        pub timeout_client_data: Timeout,
        /// Milliseconds that a member may be silent.
        #[serde(default = "Listener::default_data_timeout")]
        pub timeout_member_data: Timeout,
        /// Milliseconds to connect to a member.
        #[serde(default = "Listener::default_connect_timeout")]
        pub timeout_member_connect: Timeout,
        /// Milliseconds to wait for content to inspect.
        #[serde(default = "Listener::default_inspect_timeout")]
        pub timeout_tcp_inspect: Timeout,
        #[serde(default)]
        pub insert_headers: BTreeMap<ForwardedHeader, bool>,
        /// The clients to admit; empty admits all.
        #[serde(default)]
        pub allowed_cidrs: Vec<Cidr>,
        /// What one client address may send; the rest get 429.
        #[serde(default)]
        pub rate_limit: Option<RateLimit>,
        #[serde(default)]
        pub access_log: bool,
        /// Sends what no policy takes to HTTPS on this port, instead of to a default pool.
        #[serde(default)]
        pub https_redirect: Option<Port>,
        #[serde(default)]
        pub default_tls_container_ref: Option<CertificateId>,
        /// More certificates, each for the names that it has.
        #[serde(default)]
        pub sni_container_refs: Vec<CertificateId>,
        #[serde(default)]
        pub client_authentication: ClientAuthentication,
        #[serde(default)]
        pub client_ca_tls_container_ref: Option<CertificateId>,
        #[serde(default)]
        pub client_crl_container_ref: Option<CertificateId>,
        /// Seconds; unset, no HSTS header is sent.
        #[serde(default)]
        pub hsts_max_age: Option<Whole>,
        #[serde(default)]
        pub hsts_include_subdomains: bool,
        #[serde(default)]
        pub hsts_preload: bool,
        /// Unset, TLS 1.2 and 1.3.
        #[serde(default)]
        pub tls_versions: Option<Vec<TlsVersion>>,
        /// Unset, those with forward secrecy and authenticated encryption.
        #[serde(default)]
        pub tls_ciphers: Option<Ciphers>,
        /// In order of preference; unset, all.
        #[serde(default)]
        pub alpn_protocols: Option<Vec<Alpn>>,
    }
);

impl Listener {
    pub fn default_data_timeout() -> Timeout {
        Timeout::from_millis(50_000)
    }

    pub fn default_connect_timeout() -> Timeout {
        Timeout::from_millis(5000)
    }

    fn default_inspect_timeout() -> Timeout {
        Timeout::from_millis(0)
    }

    /// TCP and UDP each have their own ports.
    pub fn socket(&self) -> (Port, bool) {
        (self.protocol_port, self.protocol == ListenerProtocol::Udp)
    }

    pub fn inserted_headers(&self) -> impl Iterator<Item = ForwardedHeader> {
        self.insert_headers.iter().filter(|(_, on)| **on).map(|(header, _)| *header)
    }
}

impl Spec for Listener {
    const KIND: Kind = Kind::Listener;
    const FIXED: &[&str] = &["loadbalancer_id", "protocol", "protocol_port"];
    type Detail = ListenerDetail;

    fn parent(&self) -> Option<Uuid> {
        Some(self.loadbalancer_id.uuid())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Persistence {
    #[serde(rename = "type")]
    pub kind: PersistenceType,
    /// The application's own cookie; for APP_COOKIE alone.
    #[serde(default)]
    pub cookie_name: Option<CookieName>,
}

resource!(
    /// Members, and the way that traffic is shared among them.
    Pool {
        pub loadbalancer_id: LbId,
        #[serde(default)]
        pub protocol: PoolProtocol,
        #[serde(default)]
        pub lb_algorithm: Algorithm,
        #[serde(default)]
        pub session_persistence: Option<Persistence>,
        #[serde(default)]
        pub healthmonitor_id: Option<MonitorId>,
        /// Speak TLS to the members.
        #[serde(default)]
        pub tls_enabled: bool,
        /// The certificate to show them.
        #[serde(default)]
        pub tls_container_ref: Option<CertificateId>,
        /// The authority to verify theirs against; unset, they are not verified.
        #[serde(default)]
        pub ca_tls_container_ref: Option<CertificateId>,
        #[serde(default)]
        pub crl_container_ref: Option<CertificateId>,
        #[serde(default)]
        pub tls_versions: Option<Vec<TlsVersion>>,
        #[serde(default)]
        pub tls_ciphers: Option<Ciphers>,
        #[serde(default)]
        pub alpn_protocols: Option<Vec<Alpn>>,
    }
);

impl Pool {
    pub fn uses_cookies(&self) -> bool {
        self.session_persistence.as_ref().is_some_and(|kept| kept.kind != PersistenceType::SourceIp)
    }

    /// Whether traffic to this pool is handled as HTTP when it comes through `listener`.
    pub fn is_http_behind(&self, listener: Option<ListenerProtocol>) -> bool {
        match self.protocol {
            PoolProtocol::Http => true,
            PoolProtocol::Proxy | PoolProtocol::ProxyV2 => {
                listener.map_or(self.uses_cookies(), ListenerProtocol::is_http)
            }
            PoolProtocol::Tcp | PoolProtocol::Https | PoolProtocol::Udp => false,
        }
    }
}

impl Spec for Pool {
    const KIND: Kind = Kind::Pool;
    const FIXED: &[&str] = &["loadbalancer_id", "protocol"];
    type Detail = PoolDetail;

    fn parent(&self) -> Option<Uuid> {
        Some(self.loadbalancer_id.uuid())
    }
}

resource!(
    /// A backend server in a pool.
    Member {
        pub pool_id: PoolId,
        pub address: Address,
        pub protocol_port: Port,
        /// Its share of new clients; 0 takes only those that persistence sends.
        #[serde(default)]
        pub weight: Weight,
        /// Takes traffic only while no other member can.
        #[serde(default)]
        pub backup: bool,
        /// Takes no new client, and keeps its weight for when it does again.
        #[serde(default)]
        pub draining: bool,
        #[serde(default)]
        pub monitor_address: Option<Ip>,
        #[serde(default)]
        pub monitor_port: Option<Port>,
    }
);

impl Member {
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { address: self.address.clone(), port: self.protocol_port }
    }

    pub fn effective_weight(&self) -> Weight {
        if self.draining { Weight::ZERO } else { self.weight }
    }
}

impl Spec for Member {
    const KIND: Kind = Kind::Member;
    const FIXED: &[&str] = &["pool_id", "address", "protocol_port"];
    type Detail = MemberDetail;

    fn parent(&self) -> Option<Uuid> {
        Some(self.pool_id.uuid())
    }

    fn alias(&self) -> Option<String> {
        Some(self.endpoint().to_string())
    }
}

resource!(
    /// A health check, for the members of any number of pools.
    Monitor {
        #[serde(rename = "type")]
        pub kind: MonitorType,
        /// Seconds between checks.
        #[serde(default = "Monitor::default_delay")]
        pub delay: Interval,
        /// Seconds that a check may take; unset, it follows `delay`.
        #[serde(default)]
        pub timeout: Option<Interval>,
        /// Passes in a row that bring a member up.
        #[serde(default = "Retries::default_rise")]
        pub max_retries: Retries,
        /// Failures in a row that take a member down.
        #[serde(default = "Retries::default_fall")]
        pub max_retries_down: Retries,
        #[serde(default)]
        pub http_method: Option<HttpMethod>,
        #[serde(default)]
        pub url_path: Option<UrlPath>,
        #[serde(default)]
        pub expected_codes: Option<ExpectedCodes>,
        #[serde(default)]
        pub http_version: Option<HttpVersion>,
        /// The Host header, and the server name for TLS. Needs HTTP 1.1.
        #[serde(default)]
        pub domain_name: Option<DomainName>,
        /// The pool that this monitor was made with, and goes with.
        #[serde(default)]
        pub owner_pool_id: Option<PoolId>,
    }
);

impl Monitor {
    fn default_delay() -> Interval {
        Interval::from_millis(2000)
    }

    /// This monitor with the defaults that depend on other fields filled in.
    #[must_use]
    pub fn effective(&self) -> Self {
        let mut monitor = self.clone();
        monitor.timeout.get_or_insert(self.delay);
        if self.kind.is_http() {
            monitor.http_method.get_or_insert_default();
            monitor.url_path.get_or_insert_default();
            monitor.expected_codes.get_or_insert_default();
            let named = self.domain_name.is_some();
            monitor.http_version.get_or_insert(if named {
                HttpVersion::V1_1
            } else {
                HttpVersion::V1_0
            });
        }
        monitor
    }

    /// `HTTP /healthz every 2s`
    pub fn summary(&self) -> String {
        let path = self.effective().url_path.map(|path| format!(" {path}")).unwrap_or_default();
        format!("{}{path} every {}", self.kind, self.delay)
    }
}

impl Spec for Monitor {
    const KIND: Kind = Kind::Monitor;
    const FIXED: &[&str] = &["type", "owner_pool_id"];
    type Detail = MonitorDetail;

    fn parent(&self) -> Option<Uuid> {
        self.owner_pool_id.map(Id::uuid)
    }
}
