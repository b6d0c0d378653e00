//! What nginx should run, and its nginx.conf. The file contains no free text from users.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use lbctl_api::Result;
use lbctl_api::link::Effect;
use lbctl_api::model::*;
use lbctl_api::value::{Algorithm, Cidr, Count, ListenerProtocol, PoolProtocol, Timeout, Weight};
use serde::{Deserialize, Serialize};

use crate::access_log::StreamListener;
use crate::driver::addresses::{Resolved, locate, resolved_anywhere};

/// Stands in for "no timeout", which nginx cannot express.
const FOR_EVER_MS: u64 = 2_073_600_000;
pub const LOG_SOCKET: &str = "access.sock";
const DNS_PORT: u16 = 53;
/// By default, how long a flow waits for the replies that would end it. Each flow holds a socket.
const LOST_REPLY_WAIT: Timeout = Timeout::from_millis(5000);

#[derive(Default)]
pub struct Host {
    pub module: Option<PathBuf>,
    /// The user that workers run as, if the master stays root.
    pub user: Option<String>,
    pub old_worker_lifetime_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proxy {
    pub reloads: u64,
    pub servers: BTreeMap<ListenerId, Server>,
    pub upstreams: BTreeMap<PoolId, Upstream>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub binds: Vec<SocketAddr>,
    pub is_udp: bool,
    pub pool: Option<PoolId>,
    sends_proxy_header: bool,
    idle: Timeout,
    connect: Timeout,
    allowed: Vec<Cidr>,
    /// How many replies to a datagram end its flow.
    #[serde(default)]
    replies: Option<u16>,
    /// The most flows at once. nginx takes no higher limit, and cannot hold as many anyway.
    #[serde(default)]
    limit: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upstream {
    algorithm: Algorithm,
    /// The members that get new clients.
    members: Vec<(MemberId, SocketAddr, Weight)>,
}

/// Each member's socket address, or the reason why it has none.
pub type MemberAddresses = BTreeMap<MemberId, Result<SocketAddr, String>>;

/// Each flow takes two: one to the client, and one to the member.
pub fn most_connections(descriptor_limit: u64) -> u64 {
    descriptor_limit.clamp(64, 20_000)
}

/// What the log writer must know to make sense of each listener's lines.
pub fn streams(tree: &Tree, places: &MemberAddresses) -> HashMap<ListenerId, StreamListener> {
    let stream = |listener: &Listener| {
        let members = listener
            .default_pool_id
            .and_then(|id| tree.pool(id))
            .into_iter()
            .flat_map(|it| &it.members);
        StreamListener {
            pool: listener.default_pool_id,
            logs_all: listener.access_log,
            members: members
                .filter_map(|it| Some((*places.get(&it.id)?.as_ref().ok()?, it.id)))
                .collect(),
        }
    };
    tree.listeners.iter().map(|it| (it.id, stream(&it.spec))).collect()
}

pub fn places(tree: &Tree, resolved: &Resolved, before: &MemberAddresses) -> MemberAddresses {
    let place = |member: &Record<Member>| {
        let current =
            before.get(&member.id).and_then(|place| Some(place.as_ref().ok()?.ip().into()));
        locate(tree, &member.spec, resolved, current)
            .map(|ip| ip.with_port(member.spec.protocol_port))
    };
    tree.members().map(|member| (member.id, place(member))).collect()
}

impl Upstream {
    /// Decides whether to use the backup members. nginx does not allow backups with hash balancing,
    /// and has no health checks to tell when they are needed.
    fn new(PoolTree { pool, members, .. }: &PoolTree, places: &MemberAddresses) -> Self {
        let Pool {
            lb_algorithm,
            session_persistence,
            // Read where the listeners are built.
            protocol: _,
            admin_state_up: _,
            // The agent runs the checks.
            healthmonitor_id: _,
            // The plugin refuses these for nginx.
            tls_enabled: _,
            hash_key: _,
            static_hash: _,
            sticky_cookie: _,
            sticky_cookie_options: _,
            persistence_timeout: _,
            persistence_size: _,
            retry_on: _,
            connection_reuse: _,
            abort_on_close: _,
            prefer_last_member: _,
            member_queue_limit: _,
            timeout_member_fin: _,
            error_pages: _,
            timeout_tunnel: _,
            http2: _,
            eject_after: _,
            slow_start: _,
            retries: _,
            member_connection_limit: _,
            close_on_down: _,
            first_backup_only: _,
            timeout_member_data: _,
            timeout_member_connect: _,
            timeout_queue: _,
            tcp_keepalive: _,
            maintenance: _,
            maintenance_page: _,
            extra: _,
            member_sni: _,
            tls_container_ref: _,
            ca_tls_container_ref: _,
            crl_container_ref: _,
            tls_versions: _,
            tls_ciphers: _,
            alpn_protocols: _,
            // These do not affect the proxy.
            expect_online: _,
            discover: _,
            loadbalancer_id: _,
            name: _,
            description: _,
            tags: _,
        } = &pool.spec;
        let usable = |wants_backups: bool| {
            let entry = |member: &Arc<Record<Member>>| {
                let Member {
                    weight,
                    backup,
                    draining,
                    admin_state_up,
                    // Resolved into `places`.
                    address: _,
                    protocol_port: _,
                    // The agent runs the checks.
                    monitor_address: _,
                    monitor_port: _,
                    // The plugin refuses these for nginx.
                    connection_limit: _,
                    cookie: _,
                    // These do not affect the proxy.
                    subnet_id: _,
                    source: _,
                    source_weight: _,
                    source_backup: _,
                    pool_id: _,
                    name: _,
                    description: _,
                    tags: _,
                } = member.spec;
                let is_wanted =
                    admin_state_up && backup == wants_backups && !draining && weight > Weight::ZERO;
                is_wanted.then_some((member.id, *places.get(&member.id)?.as_ref().ok()?, weight))
            };
            members.iter().filter_map(entry).collect::<Vec<_>>()
        };
        Self {
            // nginx keeps no table of clients, so a hash of the address stands in for one.
            algorithm: session_persistence.as_ref().map_or(*lb_algorithm, |_| Algorithm::SourceIp),
            members: Some(usable(false))
                .filter(|primaries| !primaries.is_empty())
                .unwrap_or_else(|| usable(true)),
        }
    }
}

/// Whether the load balancer should run. Every field is listed, so a new field fails to compile
/// until it is handled here.
fn is_enabled(lb: &LoadBalancer) -> bool {
    let LoadBalancer {
        admin_state_up,
        // Read through `LoadBalancer::sockets`.
        vip_address: _,
        additional_vips: _,
        network: _,
        // These choose the agents and the driver.
        provider: _,
        topology: _,
        replicas: _,
        availability_zone: _,
        agent_labels: _,
        // These do not affect the proxy.
        owner: _,
        name: _,
        description: _,
        tags: _,
        // The plugin refuses these for nginx.
        buffer_size: _,
        extra_sections: _,
        extra: _,
    } = lb;
    *admin_state_up
}

impl Server {
    fn new(tree: &Tree, listener: &Listener) -> Self {
        let Listener {
            protocol,
            protocol_port,
            default_pool_id,
            timeout_client_data,
            timeout_member_connect,
            allowed_cidrs,
            udp_replies,
            connection_limit,
            // Read by the caller.
            admin_state_up: _,
            // nginx logs every flow, and the log writer chooses which lines to keep.
            access_log: _,
            // The plugin refuses these for nginx.
            timeout_member_data: _,
            timeout_tcp_inspect: _,
            timeout_client_fin: _,
            close_connections: _,
            buffer_requests: _,
            forwarded_for_except: _,
            no_tls_tickets: _,
            strict_sni: _,
            acme: _,
            acme_routes: _,
            acme_certificates: _,
            add_headers: _,
            add_response_headers: _,
            timeout_tunnel: _,
            tcp_keepalive: _,
            trusted_proxies: _,
            accept_proxy: _,
            extra: _,
            // These need an HTTP listener, which the plugin refuses for nginx.
            insert_headers: _,
            hide_query: _,
            rate_limit: _,
            timeout_request: _,
            timeout_keep_alive: _,
            health_path: _,
            error_pages: _,
            rate_limit_header: _,
            basic_auth: _,
            strip_prefix: _,
            rewrite: _,
            remove_headers: _,
            set_headers: _,
            remove_response_headers: _,
            set_response_headers: _,
            compress: _,
            https_redirect: _,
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
            alpn_protocols: _,
            // These do not affect the proxy.
            loadbalancer_id: _,
            name: _,
            description: _,
            tags: _,
        } = listener;
        let pool = default_pool_id.and_then(|id| tree.pool(id));
        let is_udp = *protocol == ListenerProtocol::Udp;
        let ports: HashSet<_> =
            pool.iter().flat_map(|it| &it.members).map(|it| it.spec.protocol_port.get()).collect();
        let is_dns = is_udp && (protocol_port.get() == DNS_PORT || ports == [DNS_PORT].into());
        let replies = udp_replies.map(Count::get).or(is_dns.then_some(1));
        let is_brief =
            replies.is_some() && *timeout_client_data == Listener::default_data_timeout();
        Self {
            replies,
            limit: Some(connection_limit)
                .filter(|it| **it != Default::default())
                .and_then(|it| it.connections().try_into().ok()),
            binds: tree.loadbalancer.spec.sockets(*protocol_port),
            is_udp,
            pool: *default_pool_id,
            sends_proxy_header: pool.is_some_and(|it| it.pool.spec.protocol == PoolProtocol::Proxy),
            idle: if is_brief { LOST_REPLY_WAIT } else { *timeout_client_data },
            connect: *timeout_member_connect,
            allowed: allowed_cidrs.clone(),
        }
    }
}

impl Proxy {
    /// None when no listener is enabled, so that nothing should run.
    pub fn new(tree: &Tree, reloads: u64, places: &MemberAddresses) -> Option<Self> {
        let is_enabled = is_enabled(&tree.loadbalancer.spec);
        let pools = tree.pools.iter().filter(|branch| branch.pool.spec.admin_state_up);
        let upstreams =
            pools.map(|branch| (branch.pool.id, Upstream::new(branch, places))).collect();

        let listeners =
            tree.listeners.iter().filter(|listener| is_enabled && listener.spec.admin_state_up);
        let servers: BTreeMap<_, _> =
            listeners.map(|listener| (listener.id, Server::new(tree, &listener.spec))).collect();
        (!servers.is_empty()).then_some(Self { reloads, servers, upstreams })
    }

    pub fn sockets(&self) -> impl Iterator<Item = (SocketAddr, bool)> {
        self.servers
            .values()
            .flat_map(|server| server.binds.iter().map(|bind| (*bind, server.is_udp)))
    }

    pub fn render(&self, host: &Host, descriptor_limit: u64) -> String {
        let millis =
            |timeout: Timeout| if timeout.millis() == 0 { FOR_EVER_MS } else { timeout.millis() };
        let mut lines = vec!["# Written by lbd, which replaces it on each change.".to_owned()];
        lines.extend(host.module.iter().map(|module| format!("load_module {module:?};")));
        lines.extend(host.user.iter().map(|user| format!("user {user};")));
        // One worker, because all datagrams of a flow must reach the same worker.
        lines.push(format!(
            "daemon off;\npid nginx.pid;\nerror_log stderr crit;\nworker_processes 1;\nworker_shutdown_timeout {}ms;",
            host.old_worker_lifetime_ms
        ));
        lines.push(format!(
            "events {{ worker_connections {}; multi_accept on; }}\nstream {{",
            most_connections(descriptor_limit)
        ));
        for (id, Upstream { algorithm, members }) in
            self.upstreams.iter().filter(|(_, it)| !it.members.is_empty())
        {
            lines.push(format!("  upstream {id} {{"));
            lines.extend(match algorithm {
                Algorithm::RoundRobin => None,
                // The plugin refuses these for nginx.
                Algorithm::Header
                | Algorithm::Cookie
                | Algorithm::Path
                | Algorithm::Query
                | Algorithm::Random
                | Algorithm::First => None,
                Algorithm::LeastConnections => Some("    least_conn;".into()),
                Algorithm::SourceIp => Some("    hash $remote_addr consistent;".into()),
                Algorithm::SourceIpPort => {
                    Some("    hash $remote_addr:$remote_port consistent;".into())
                }
            });
            lines.extend(members.iter().map(|(_, address, weight)| {
                format!("    server {address} weight={weight} max_fails=0;")
            }));
            lines.push("  }".into());
        }
        // The last member that was tried.
        lines.push("  map $upstream_addr $member { '~([^ ]+)$' $1; default -; }".into());
        for (id, server) in &self.servers {
            lines.push(format!(
                "  log_format {id} '$remote_addr:$remote_port {id} $member $status $bytes_received $bytes_sent $session_time';"
            ));
            lines.extend(
                server.limit.map(|_| format!("  limit_conn_zone $protocol zone={id}_flows:1m;")),
            );
            lines.push(format!(
                "  server {{\n    access_log syslog:server=unix:{},nohostname,tag=lbctl {id};",
                LOG_SOCKET
            ));
            lines.extend(server.binds.iter().map(|bind| {
                format!(
                    "    listen {bind}{};",
                    if server.is_udp { " udp rcvbuf=4m" } else { " backlog=4096" }
                )
            }));
            lines.extend(server.allowed.iter().map(|cidr| format!("    allow {cidr};")));
            match server
                .pool
                .filter(|pool| self.upstreams.get(pool).is_some_and(|it| !it.members.is_empty()))
            {
                Some(pool) => lines.push(format!("    proxy_pass {pool};")),
                None => lines.push("    return '';".into()),
            }
            lines.extend((!server.allowed.is_empty()).then(|| "    deny all;".into()));
            lines.extend(server.limit.map(|most| format!("    limit_conn {id}_flows {most};")));
            lines.extend(server.replies.map(|replies| format!("    proxy_responses {replies};")));
            // The default would cut a datagram short at 16 kB.
            lines.extend(server.is_udp.then(|| "    proxy_buffer_size 64k;".into()));
            lines.extend(server.sends_proxy_header.then(|| "    proxy_protocol on;".into()));
            lines.push(format!(
                "    proxy_timeout {}ms;\n    proxy_connect_timeout {}ms;",
                millis(server.idle),
                millis(server.connect)
            ));
            lines.push("    proxy_next_upstream_tries 4;\n    proxy_half_close on;\n  }".into());
        }
        lines.join("\n") + "\n}\n"
    }
}

pub fn forecast(before: Option<&Tree>, after: Option<&Tree>) -> Effect {
    let proxy = |tree: &Tree| {
        Proxy::new(tree, 0, &places(tree, &resolved_anywhere(tree), &MemberAddresses::new()))
    };
    match (before.and_then(proxy), after.and_then(proxy)) {
        (before, after) if before == after => Effect::Nothing,
        (None, _) => Effect::Start,
        (_, None) => Effect::Stop,
        _ => Effect::Reload,
    }
}
