//! What HAProxy should run, with everything left out that does not affect it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use lbctl_api::link::Pair;
use lbctl_api::model::*;
use lbctl_api::value::*;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::driver::haproxy::frontend::Route;
use crate::driver::haproxy::tls::{Encryption, Termination};
use crate::driver::{Resolved, locate};
use crate::process::Account;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proxy {
    pub shape: Shape,
    pub servers: BTreeMap<MemberId, Server>,
    /// With the fingerprint of each, which can change with no reload.
    #[serde(default)]
    pub certificates: BTreeMap<CertificateId, (CertificateKind, Text)>,
}

/// The part that only a reload can change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub tuning: Tuning,
    pub reloads: u64,
    /// The other half of a pair, which shares its stick tables.
    #[serde(default)]
    pub pair: Option<Pair>,
    pub frontends: BTreeMap<ListenerId, Frontend>,
    pub backends: BTreeMap<PoolId, Backend>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub threads: u16,
    pub old_worker_lifetime_ms: u64,
    pub account: Option<Account>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frontend {
    pub binds: Vec<SocketAddr>,
    pub http: bool,
    pub connection_limit: u32,
    pub timeout_client: Timeout,
    pub inspect_delay: Timeout,
    pub headers: Vec<ForwardedHeader>,
    pub allowed: Vec<Cidr>,
    /// A pool, and which of its variants.
    pub backend: Option<(PoolId, usize)>,
    /// That variant again, so that a listener differs when its own timeouts do.
    pub variant: Option<Variant>,
    #[serde(default)]
    pub routes: Vec<Route>,
    #[serde(default)]
    pub tls: Option<Termination>,
    #[serde(default)]
    pub https_redirect: Option<Port>,
    #[serde(default)]
    pub rate_limit: Option<RateLimit>,
    #[serde(default)]
    pub access_log: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backend {
    pub algorithm: Algorithm,
    pub persistence: Option<Persistence>,
    pub protocol: PoolProtocol,
    pub check: Option<Check>,
    /// One HAProxy backend each. There are several only where the pool's listeners differ.
    pub variants: Vec<Variant>,
    #[serde(default)]
    pub tls: Option<Encryption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub http: bool,
    pub timeout_connect: Timeout,
    pub timeout_server: Timeout,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub interval: Interval,
    pub timeout: Interval,
    pub rise: Retries,
    pub fall: Retries,
    pub tls: bool,
    pub server_name: Option<DomainName>,
    pub http: Option<HttpCheck>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpCheck {
    pub method: HttpMethod,
    pub path: UrlPath,
    pub version: HttpVersion,
    pub host: Option<Address>,
    pub expected: ExpectedCodes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub pool: PoolId,
    /// HAProxy's server id, which consistent hashing and stick tables go by.
    pub number: u32,
    pub address: SocketAddr,
    pub weight: Weight,
    pub enabled: bool,
    pub backup: bool,
    pub check_address: Option<Ip>,
    pub check_port: Option<Port>,
}

pub fn backend_name(pool: PoolId, variant: usize) -> String {
    if variant == 0 { pool.to_string() } else { format!("{pool}_{variant}") }
}

impl Backend {
    pub fn persists_by(&self, kind: PersistenceType) -> bool {
        self.persistence.as_ref().is_some_and(|persistence| persistence.kind == kind)
    }

    pub fn has_stick_table(&self) -> bool {
        self.persists_by(PersistenceType::SourceIp) || self.persists_by(PersistenceType::AppCookie)
    }

    pub fn names(&self, pool: PoolId) -> impl Iterator<Item = String> + use<> {
        (0..self.variants.len()).map(move |variant| backend_name(pool, variant))
    }

    fn new(tree: &Tree, PoolTree { pool, monitor, .. }: &PoolTree) -> Self {
        let mut variants = Vec::new();
        for listener in tree.listeners_of(pool.id).filter(|listener| listener.spec.admin_state_up) {
            let variant = Variant::new(&pool.spec, Some(&listener.spec));
            if !variants.contains(&variant) {
                variants.push(variant);
            }
        }
        // A pool that nothing feeds still runs its checks, so its health is known before a switch.
        if variants.is_empty() {
            variants.push(Variant::new(&pool.spec, None));
        }
        let monitor = monitor.as_ref().filter(|monitor| monitor.spec.admin_state_up);
        Self {
            algorithm: pool.spec.lb_algorithm,
            persistence: pool.spec.session_persistence.clone(),
            protocol: pool.spec.protocol,
            check: monitor.map(|monitor| {
                Check::new(
                    monitor.spec.effective(),
                    tree.loadbalancer.spec.vip_address,
                    pool.spec.tls_enabled,
                )
            }),
            variants,
            tls: Encryption::new(&pool.spec),
        }
    }
}

impl Variant {
    fn new(pool: &Pool, listener: Option<&Listener>) -> Self {
        Self {
            http: pool.is_http_behind(listener.map(|listener| listener.protocol)),
            timeout_connect: listener
                .map_or_else(Listener::default_connect_timeout, |it| it.timeout_member_connect),
            timeout_server: listener
                .map_or_else(Listener::default_data_timeout, |it| it.timeout_member_data),
        }
    }
}

impl Check {
    fn new(monitor: Monitor, vip: Ip, is_encrypted: bool) -> Self {
        let tls = matches!(monitor.kind, MonitorType::Https | MonitorType::TlsHello);
        let version = monitor.http_version.unwrap_or_default();
        // HTTP 1.1 demands a Host header; without a name, send what a client of the VIP would.
        let host = match &monitor.domain_name {
            Some(name) => Address::Name(name.to_string()),
            None if vip.get().is_unspecified() => Address::Name("localhost".into()),
            None => Address::Ip(vip),
        };
        Self {
            interval: monitor.delay,
            timeout: monitor.timeout.unwrap_or(monitor.delay),
            rise: monitor.max_retries,
            fall: monitor.max_retries_down,
            tls,
            server_name: monitor.domain_name.filter(|_| tls || is_encrypted),
            http: monitor.kind.is_http().then(|| HttpCheck {
                method: monitor.http_method.unwrap_or_default(),
                path: monitor.url_path.unwrap_or_default(),
                version,
                host: (version == HttpVersion::V1_1).then_some(host),
                expected: monitor.expected_codes.unwrap_or_default(),
            }),
        }
    }
}

impl Shape {
    /// None when no listener is enabled, so that nothing should run.
    pub fn new(tree: &Tree, reloads: u64, tuning: Tuning) -> Option<Self> {
        let lb = &tree.loadbalancer.spec;
        let pools = tree.pools.iter().filter(|branch| branch.pool.spec.admin_state_up);
        let backends: BTreeMap<_, _> =
            pools.map(|branch| (branch.pool.id, Backend::new(tree, branch))).collect();
        let frontend = |Record { id, spec: listener, .. }: &Record<Listener>| {
            let backend_of = |pool: PoolId| {
                let variant = Variant::new(&tree.pool(pool)?.pool.spec, Some(listener));
                Some((
                    pool,
                    backends.get(&pool)?.variants.iter().position(|other| *other == variant)?,
                    variant,
                ))
            };
            let route = listener.default_pool_id.and_then(backend_of);
            let backend_name =
                |pool| backend_of(pool).map(|(pool, index, _)| backend_name(pool, index));
            Frontend {
                binds: lb.sockets(listener.protocol_port),
                // Only an HTTP frontend lets keep-alive clients through a reload unharmed.
                http: listener.protocol.is_http()
                    || route.is_some_and(|(.., variant)| variant.http),
                connection_limit: listener.connection_limit.connections(),
                timeout_client: listener.timeout_client_data,
                inspect_delay: listener.timeout_tcp_inspect,
                headers: listener.inserted_headers().collect(),
                allowed: listener.allowed_cidrs.clone(),
                backend: route.map(|(pool, index, _)| (pool, index)),
                variant: route.map(|(.., variant)| variant),
                routes: tree
                    .policies_of(*id)
                    .filter(|branch| branch.can_match())
                    .map(|branch| Route::new(branch, backend_name))
                    .collect(),
                tls: Termination::new(listener),
                https_redirect: listener.https_redirect,
                rate_limit: listener.rate_limit,
                access_log: listener.access_log,
            }
        };
        let listeners = tree
            .listeners
            .iter()
            .filter(|listener| lb.admin_state_up && listener.spec.admin_state_up);
        let frontends: BTreeMap<_, _> =
            listeners.map(|listener| (listener.id, frontend(listener))).collect();
        (!frontends.is_empty()).then_some(Self { tuning, reloads, pair: None, frontends, backends })
    }

    pub fn binds(&self) -> impl Iterator<Item = SocketAddr> {
        self.frontends.values().flat_map(|frontend| frontend.binds.iter().copied())
    }

    pub fn certificates(&self) -> impl Iterator<Item = CertificateId> {
        let fronts = self
            .frontends
            .values()
            .flat_map(|frontend| &frontend.tls)
            .flat_map(Termination::certificates);
        fronts.chain(
            self.backends
                .values()
                .flat_map(|backend| &backend.tls)
                .flat_map(Encryption::certificates),
        )
    }

    pub fn check(&self, pool: PoolId) -> Option<&Check> {
        self.backends.get(&pool)?.check.as_ref()
    }
}

/// Members that cannot be deployed, and why.
pub type Unplaced = BTreeMap<MemberId, String>;

impl Proxy {
    /// Fills `shape` with the members of `tree`. A pool that has left the tree keeps what it ran.
    pub fn new(
        shape: Shape,
        tree: &Tree,
        resolved: &Resolved,
        running: Option<&Self>,
    ) -> (Self, Unplaced) {
        let (mut servers, mut unplaced) = (BTreeMap::new(), Unplaced::new());
        for (pool, backend) in &shape.backends {
            let Some(branch) = tree.pool(*pool) else {
                let kept = running.iter().flat_map(|running| running.servers_of(*pool));
                servers.extend(kept.map(|(id, server)| (id, server.clone())));
                continue;
            };
            for member in &branch.members {
                let current = running.and_then(|running| running.servers.get(&member.id));
                match locate(
                    tree,
                    &member.spec,
                    resolved,
                    current.map(|server| server.address.ip().into()),
                ) {
                    Ok(ip) => drop(servers.insert(member.id, Server::new(member, ip, backend))),
                    Err(_) if !member.spec.admin_state_up => {}
                    Err(reason) => drop(unplaced.insert(member.id, reason)),
                }
            }
        }
        let certificate = |id| {
            let wanted = tree
                .certificates
                .iter()
                .find(|it| it.id == id)
                .map(|it| (it.spec.kind, it.spec.fingerprint.clone()));
            Some((id, wanted.or_else(|| running?.certificates.get(&id).cloned())?))
        };
        let certificates = shape.certificates().filter_map(certificate).collect();
        (Self { shape, servers, certificates }, unplaced)
    }

    pub fn servers_of(&self, pool: PoolId) -> impl Iterator<Item = (MemberId, &Server)> {
        self.servers
            .iter()
            .filter(move |(_, server)| server.pool == pool)
            .map(|(id, server)| (*id, server))
    }

    /// The listeners, pools and members that differ between the two.
    pub fn differences(wanted: Option<&Self>, running: Option<&Self>) -> BTreeSet<Uuid> {
        fn differing<'a, S, V: PartialEq>(
            maps: [Option<&'a BTreeMap<Id<S>, V>>; 2],
        ) -> impl Iterator<Item = Uuid> + 'a
        where
            S: 'a,
        {
            let ids = maps.into_iter().flatten().flat_map(BTreeMap::keys);
            ids.filter(move |id| {
                maps[0].and_then(|map| map.get(id)) != maps[1].and_then(|map| map.get(id))
            })
            .map(|id| id.uuid())
        }

        let both = [wanted, running];
        differing(both.map(|proxy| Some(&proxy?.shape.frontends)))
            .chain(differing(both.map(|proxy| Some(&proxy?.shape.backends))))
            .chain(differing(both.map(|proxy| Some(&proxy?.servers))))
            .chain(differing(both.map(|proxy| Some(&proxy?.certificates))))
            .collect()
    }
}

impl Server {
    fn new(Record { spec, serial, .. }: &Record<Member>, ip: Ip, backend: &Backend) -> Self {
        let is_checked = backend.check.is_some();
        Self {
            pool: spec.pool_id,
            number: u32::try_from(serial % 0x7fff_fffe).unwrap_or_default() + 1,
            address: ip.with_port(spec.protocol_port),
            weight: spec.effective_weight(),
            enabled: spec.admin_state_up,
            backup: spec.backup,
            check_address: spec.monitor_address.filter(|_| is_checked),
            check_port: spec.monitor_port.filter(|_| is_checked),
        }
    }

    pub fn is_probed_like(&self, other: &Self) -> bool {
        (self.check_address, self.check_port) == (other.check_address, other.check_port)
    }
}
