//! A pool as HAProxy should run it.

use std::collections::HashMap;
use std::str::FromStr;

use lbctl_api::model::*;
use lbctl_api::value::*;
use serde::{Deserialize, Serialize};

use super::check::Check;
use super::tls::Encryption;

const SHORTEST_DEFAULT_TUNNEL: Timeout = Timeout::from_millis(3_600_000);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backend {
    pub algorithm: Algorithm,
    pub persistence: Option<Persistence>,
    pub protocol: PoolProtocol,
    pub check: Option<Check>,
    /// One HAProxy backend each. There are several only where the ways to the pool differ.
    pub variants: Vec<Variant>,
    #[serde(default)]
    pub tls: Option<Encryption>,
    #[serde(default)]
    pub options: Options,
    #[serde(default)]
    pub maintenance: Option<Maintenance>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub hash_key: Option<CookieName>,
    pub http2: bool,
    pub eject_after: Option<Count>,
    pub slow_start: Option<Timeout>,
    pub retries: Option<Count>,
    pub connection_limit: Option<Whole>,
    pub close_on_down: bool,
    pub first_backup_only: bool,
    pub timeout_queue: Option<Timeout>,
    pub tcp_keepalive: bool,
    pub static_hash: bool,
    pub sticky_cookie: Option<CookieName>,
    pub sticky_cookie_options: Option<Vec<CookieOption>>,
    pub persistence_timeout: Option<Timeout>,
    pub persistence_size: Option<Whole>,
    pub retry_on: Option<Vec<RetryOn>>,
    pub connection_reuse: Option<ConnectionReuse>,
    pub abort_on_close: bool,
    pub prefer_last_member: bool,
    pub member_queue_limit: Option<Whole>,
    pub timeout_member_fin: Option<Timeout>,
    pub error_pages: Pages,
    /// Whether the pool has a connect timeout of its own, which a short check then leaves alone.
    pub has_connect_timeout: bool,
    pub extra: Vec<ExtraLine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Maintenance {
    pub page: Option<Page>,
}

/// The settings of a backend that come from a listener or a route.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub http: bool,
    pub timeout_connect: Timeout,
    pub timeout_server: Timeout,
    /// None if it follows from `timeout_server`.
    #[serde(default)]
    timeout_tunnel: Option<Timeout>,
    #[serde(default)]
    pub compress: bool,
}

pub fn backend_name(pool: PoolId, variant: usize) -> String {
    if variant == 0 { pool.to_string() } else { format!("{pool}_{variant}") }
}

/// Puts backends in place of the pools that extra config names. The rules have checked those names.
pub fn with_pool_ids<T: Clone + FromStr + ToString>(tree: &Tree, extra: &[T]) -> Vec<T> {
    let named = |text: &T| tree.with_pool_ids(&text.to_string()).ok()?.parse().ok();
    extra.iter().map(|text| named(text).unwrap_or_else(|| text.clone())).collect()
}

/// The longer of two, where 0 stands for no limit.
fn longer(a: Timeout, b: Timeout) -> Timeout {
    std::cmp::max_by_key(a, b, |it| it.millis().wrapping_sub(1))
}

impl Variant {
    pub fn new(pool: &Pool, listener: Option<&Listener>, route: Option<&Policy>) -> Self {
        let http = pool.is_http_behind(listener.map(|listener| listener.protocol));
        let timeout_server = pool
            .timeout_member_data
            .or(listener.map(|it| it.timeout_member_data))
            .unwrap_or_else(Listener::default_data_timeout);
        let long_client =
            listener.map(|it| longer(it.timeout_client_data, timeout_server)).filter(|it| {
                http && *it != timeout_server && longer(*it, SHORTEST_DEFAULT_TUNNEL) == *it
            });
        Self {
            http,
            timeout_connect: pool
                .timeout_member_connect
                .or(listener.map(|it| it.timeout_member_connect))
                .unwrap_or_else(Listener::default_connect_timeout),
            timeout_server,
            timeout_tunnel: pool
                .timeout_tunnel
                .or(listener.and_then(|it| it.timeout_tunnel))
                .or(long_client),
            compress: route.is_some_and(|it| it.compress)
                && !listener.is_some_and(|it| it.compress),
        }
    }

    /// None for plain TCP, which keeps its data timeouts.
    pub fn timeout_tunnel(self) -> Option<Timeout> {
        self.timeout_tunnel
            .or(self.http.then(|| longer(self.timeout_server, SHORTEST_DEFAULT_TUNNEL)))
    }
}

/// The variants of each pool that traffic can reach.
pub fn variants_in_use(tree: &Tree) -> HashMap<PoolId, Vec<Variant>> {
    let pools: HashMap<_, _> = tree.pools.iter().map(|it| (it.pool.id, &it.pool.spec)).collect();
    let mut variants = HashMap::<_, Vec<_>>::new();
    for listener in tree.listeners.iter().filter(|it| it.spec.admin_state_up) {
        let routed = tree
            .policies_of(listener.id)
            .flat_map(|it| it.policy.spec.pools().map(|pool| (pool, Some(&it.policy.spec))));
        for (id, route) in
            listener.spec.default_pool_id.map(|pool| (pool, None)).into_iter().chain(routed)
        {
            let (variant, known) = (
                pools.get(&id).map(|pool| Variant::new(pool, Some(&listener.spec), route)),
                variants.entry(id).or_default(),
            );
            known.extend(variant.filter(|it| !known.contains(it)));
        }
    }
    variants
}

impl Backend {
    pub fn new(
        tree: &Tree,
        PoolTree { pool, monitor, .. }: &PoolTree,
        variants: Option<Vec<Variant>>,
    ) -> Self {
        let Pool {
            protocol,
            lb_algorithm,
            session_persistence,
            tls_enabled,
            hash_key,
            http2,
            eject_after,
            slow_start,
            retries,
            member_connection_limit,
            close_on_down,
            first_backup_only,
            timeout_queue,
            tcp_keepalive,
            maintenance,
            maintenance_page,
            static_hash,
            sticky_cookie,
            sticky_cookie_options,
            persistence_timeout,
            persistence_size,
            retry_on,
            connection_reuse,
            abort_on_close,
            prefer_last_member,
            member_queue_limit,
            timeout_member_fin,
            error_pages,
            extra,
            timeout_member_connect,
            // Read by `Variant`.
            timeout_member_data: _,
            timeout_tunnel: _,
            // Read by `Encryption`.
            tls_container_ref: _,
            member_sni: _,
            ca_tls_container_ref: _,
            crl_container_ref: _,
            tls_versions: _,
            tls_ciphers: _,
            alpn_protocols: _,
            // The tree holds the monitor, and the caller leaves out a disabled pool.
            healthmonitor_id: _,
            admin_state_up: _,
            // These do not affect the proxy.
            expect_online: _,
            discover: _,
            loadbalancer_id: _,
            name: _,
            description: _,
            tags: _,
        } = &pool.spec;
        // A pool with no traffic still runs its checks, and stands ready for a route that needs no reload.
        let likely =
            tree.listeners.iter().map(|it| &it.spec).find(|it| {
                it.admin_state_up && it.protocol.is_http() && it.protocol.fits(*protocol)
            });
        let monitor = monitor.as_ref().filter(|monitor| monitor.spec.admin_state_up);
        let check = monitor.map(|it| {
            Check::new(&it.spec, tree.loadbalancer.spec.vip_address, *tls_enabled, *http2)
        });
        Self {
            algorithm: *lb_algorithm,
            persistence: session_persistence.clone(),
            protocol: *protocol,
            // Only a check can bring an ejected member back.
            check: check.or_else(|| eject_after.map(|_| Check::connecting())),
            variants: variants.unwrap_or_else(|| vec![Variant::new(&pool.spec, likely, None)]),
            tls: Encryption::new(&pool.spec),
            options: Options {
                hash_key: hash_key.clone(),
                http2: *http2,
                eject_after: *eject_after,
                slow_start: *slow_start,
                retries: *retries,
                connection_limit: *member_connection_limit,
                close_on_down: *close_on_down,
                first_backup_only: *first_backup_only,
                timeout_queue: *timeout_queue,
                tcp_keepalive: *tcp_keepalive,
                static_hash: *static_hash,
                sticky_cookie: sticky_cookie.clone(),
                sticky_cookie_options: sticky_cookie_options.clone(),
                persistence_timeout: *persistence_timeout,
                persistence_size: *persistence_size,
                retry_on: retry_on.clone(),
                connection_reuse: *connection_reuse,
                abort_on_close: *abort_on_close,
                prefer_last_member: *prefer_last_member,
                member_queue_limit: *member_queue_limit,
                timeout_member_fin: *timeout_member_fin,
                error_pages: error_pages.clone(),
                has_connect_timeout: timeout_member_connect.is_some(),
                extra: with_pool_ids(tree, extra),
            },
            maintenance: maintenance.then(|| Maintenance { page: maintenance_page.clone() }),
        }
    }

    pub fn persists_by(&self, kind: PersistenceType) -> bool {
        self.persistence.as_ref().is_some_and(|persistence| persistence.kind == kind)
    }

    pub fn has_stick_table(&self) -> bool {
        self.persists_by(PersistenceType::SourceIp) || self.persists_by(PersistenceType::AppCookie)
    }

    /// Stick tables and hashes go by a server's id, so they would lose a member that became its twin.
    pub fn allows_twins(&self) -> bool {
        !self.has_stick_table() && !self.algorithm.is_hash()
    }

    /// A server that is added at run time would not get what such a line says.
    pub fn has_server_defaults(&self) -> bool {
        self.options.extra.iter().any(|line| line.as_str().contains("default-server"))
    }

    pub fn names(&self, pool: PoolId) -> impl Iterator<Item = String> + use<> {
        (0..self.variants.len()).map(move |variant| backend_name(pool, variant))
    }
}
