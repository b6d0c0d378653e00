//! A listener as HAProxy should run it.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use lbctl_api::model::*;
use lbctl_api::value::*;
use serde::{Deserialize, Serialize};

use super::pool::{Backend, Variant, with_pool_ids};
use super::route::{Action, Route};
use super::tls::Termination;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frontend {
    pub binds: Vec<SocketAddr>,
    pub http: bool,
    pub connection_limit: u32,
    pub timeout_client: Timeout,
    pub inspect_delay: Timeout,
    pub headers: Vec<ForwardedHeader>,
    pub allowed: Vec<Cidr>,
    /// The default pool, and the index of its variant.
    pub backend: Option<(PoolId, usize)>,
    /// A copy of that variant, so that a change to the listener's member timeouts shows as a change
    /// to the listener.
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
    #[serde(default)]
    pub hide_query: bool,
    #[serde(default)]
    pub options: Options,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// All but `allowed` and `rate_limit`, which the first release recorded by themselves.
    pub filters: Filters,
    pub timeout_request: Option<Timeout>,
    pub timeout_keep_alive: Option<Timeout>,
    pub timeout_fin: Option<Timeout>,
    pub close_connections: bool,
    pub buffer_requests: bool,
    pub forwarded_for_except: Vec<Cidr>,
    pub tcp_keepalive: bool,
    pub trusted_proxies: Option<Vec<Cidr>>,
    pub accept_proxy: bool,
    pub health_path: Option<UrlPath>,
    pub error_pages: Pages,
    pub extra: Vec<ExtraLine>,
}

/// A rate limit, with the name of its table.
pub type Limit = (String, RateLimit);

impl Frontend {
    pub fn new(
        tree: &Tree,
        Record { id, spec: listener, .. }: &Record<Listener>,
        backends: &BTreeMap<PoolId, Box<Backend>>,
    ) -> Self {
        let Listener {
            protocol,
            protocol_port,
            default_pool_id,
            connection_limit,
            timeout_client_data,
            timeout_tcp_inspect,
            allowed_cidrs,
            rate_limit,
            access_log,
            hide_query,
            https_redirect,
            timeout_request,
            timeout_keep_alive,
            timeout_client_fin,
            close_connections,
            buffer_requests,
            forwarded_for_except,
            tcp_keepalive,
            trusted_proxies,
            accept_proxy,
            health_path,
            error_pages,
            extra,
            // Read by `Listener::filters`.
            rate_limit_header: _,
            basic_auth: _,
            strip_prefix: _,
            rewrite: _,
            remove_headers: _,
            set_headers: _,
            remove_response_headers: _,
            set_response_headers: _,
            add_headers: _,
            add_response_headers: _,
            compress: _,
            // Read by `Listener::inserted_headers` and `Variant`.
            insert_headers: _,
            timeout_member_data: _,
            timeout_member_connect: _,
            timeout_tunnel: _,
            // Read by `Termination`.
            default_tls_container_ref: _,
            sni_container_refs: _,
            client_authentication: _,
            client_ca_tls_container_ref: _,
            client_crl_container_ref: _,
            hsts_max_age: _,
            hsts_include_subdomains: _,
            hsts_preload: _,
            tls_versions: _,
            tls_ciphers: _,
            no_tls_tickets: _,
            strict_sni: _,
            acme: _,
            acme_routes: _,
            acme_certificates: _,
            alpn_protocols: _,
            // The caller leaves out a disabled listener, and one for UDP.
            admin_state_up: _,
            udp_replies: _,
            // These do not affect the proxy.
            loadbalancer_id: _,
            name: _,
            description: _,
            tags: _,
        } = listener;
        let pools: HashMap<_, _> =
            tree.pools.iter().map(|it| (it.pool.id, &it.pool.spec)).collect();
        let variant_of = |pool: PoolId, route: Option<&Policy>| {
            let variant = Variant::new(pools.get(&pool)?, Some(listener), route);
            Some((
                backends.get(&pool)?.variants.iter().position(|other| *other == variant)?,
                variant,
            ))
        };
        let (index, variant) = default_pool_id.and_then(|pool| variant_of(pool, None)).unzip();
        let route = |branch: &PolicyTree| {
            Route::new(listener, branch, |pool| {
                Some(variant_of(pool, Some(&branch.policy.spec))?.0)
            })
        };
        let routes: Vec<_> =
            tree.policies_of(*id).filter(|branch| branch.can_match()).map(route).collect();
        Self {
            binds: tree.loadbalancer.spec.sockets(*protocol_port),
            // Only an HTTP frontend can reload without breaking keep-alive connections.
            http: protocol.is_http()
                || routes.is_empty()
                    && extra.is_empty()
                    && variant.is_some_and(|variant| variant.http),
            connection_limit: connection_limit.connections(),
            timeout_client: *timeout_client_data,
            inspect_delay: *timeout_tcp_inspect,
            headers: listener.inserted_headers().collect(),
            allowed: allowed_cidrs.clone(),
            backend: default_pool_id.zip(index),
            variant,
            routes,
            tls: Termination::new(listener),
            https_redirect: *https_redirect,
            rate_limit: *rate_limit,
            access_log: *access_log,
            hide_query: *hide_query,
            options: Options {
                filters: Filters {
                    allowed_cidrs: Vec::new(),
                    rate_limit: None,
                    ..listener.filters()
                },
                timeout_request: *timeout_request,
                timeout_keep_alive: *timeout_keep_alive,
                timeout_fin: *timeout_client_fin,
                close_connections: *close_connections,
                buffer_requests: *buffer_requests,
                forwarded_for_except: forwarded_for_except.clone(),
                tcp_keepalive: *tcp_keepalive,
                trusted_proxies: trusted_proxies.clone(),
                accept_proxy: *accept_proxy,
                health_path: health_path.clone(),
                error_pages: error_pages.clone(),
                extra: with_pool_ids(tree, extra),
            },
        }
    }

    pub fn answers_challenges(&self) -> bool {
        self.http && self.tls.is_none()
    }

    /// Each pool that it forwards to, and the index of the variant.
    pub fn targets(&self) -> impl Iterator<Item = (PoolId, usize)> {
        self.backend
            .into_iter()
            .chain(self.routes.iter().flat_map(Route::targets).map(|it| (it.pool, it.variant)))
    }

    pub fn targets_mut(&mut self) -> impl Iterator<Item = (PoolId, &mut usize)> {
        let routed = self
            .routes
            .iter_mut()
            .flat_map(Route::targets_mut)
            .map(|it| (it.pool, &mut it.variant));
        self.backend.iter_mut().map(|(pool, index)| (*pool, index)).chain(routed)
    }

    pub fn limits(&self, id: ListenerId) -> impl Iterator<Item = Limit> {
        let own = self.rate_limit.map(|limit| (id.to_string(), limit));
        own.into_iter().chain(self.routes.iter().filter_map(move |route| route.limit(id)))
    }

    /// Leaves out what can change without a reload.
    pub fn strip_to_skeleton(&mut self) {
        self.routes.retain(|route| route.lookup.is_none());
        for route in &mut self.routes {
            if let Action::Forward(targets) = &mut route.action {
                targets.clear();
            }
        }
        self.tls.iter_mut().for_each(|tls| tls.key_pairs.truncate(1));
    }
}
