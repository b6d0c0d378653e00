//! Pools.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::field::{self, long, resource, switch};
use super::*;
use crate::fields::Fields;
use crate::value::*;

pub type PoolId = Id<Pool>;

const TLS: &str = "TLS to members";
const PERSISTENCE: &str = "Persistence";
const MEMBERS: &str = "Members";

resource! {
    /// A group of members, and how traffic is shared among them.
    Pool {
        /// The load balancer that the pool belongs to.
        pub loadbalancer_id: LbId => parent(),
        /// The members' protocol. https passes TLS through; proxy and proxyv2 add a PROXY header.
        #[serde(default)]
        pub protocol: PoolProtocol => fixed().default_is("the listener's, else http").flag(long("protocol", "PROTOCOL")),
        /// How a member is chosen for each new client or request.
        #[serde(default)]
        pub lb_algorithm: Algorithm => flag(long("algorithm", "ALGORITHM"))
            .form(1, "Algorithm", "round-robin, least-connections, source-ip, path, ..."),
        /// The name of what the algorithms header, cookie and query hash.
        #[serde(default)]
        pub hash_key: Option<CookieName> => flag(long("hash-key", "NAME")),
        /// Hash as HAProxy does by default. Each change of a member then reloads, and moves most clients.
        #[serde(default)]
        pub static_hash: bool => flag(switch("static-hash")),
        /// Keep a client on one member: source-ip, http-cookie, app-cookie:NAME or none.
        #[serde(default)]
        pub session_persistence: Option<Persistence> => flag(long("persistence", "KIND"))
            .form(2, "Persistence", "source-ip, http-cookie or app-cookie:NAME"),
        /// The name of the cookie that http-cookie persistence uses.
        #[serde(default)]
        pub sticky_cookie: Option<CookieName> =>
            default_is("SRV").flag(long("sticky-cookie", "NAME").heading(PERSISTENCE)),
        /// How that cookie is set, in the words of HAProxy's `cookie` line.
        #[serde(default)]
        pub sticky_cookie_options: Option<Vec<CookieOption>> => default_is("insert,indirect,nocache")
            .flag(long("sticky-cookie-options", "OPTION,...").syntax(FlagSyntax::Commas).heading(PERSISTENCE)),
        /// How long source-ip and app-cookie persistence remember an idle client.
        #[serde(default)]
        pub persistence_timeout: Option<Timeout> =>
            default_is("24h").flag(long("persistence-timeout", "DURATION").heading(PERSISTENCE)),
        /// How many clients they remember.
        #[serde(default)]
        pub persistence_size: Option<Whole> =>
            default_is("10240").flag(long("persistence-size", "N").heading(PERSISTENCE)),
        /// The monitor that checks the pool's members.
        #[serde(default)]
        pub healthmonitor_id: Option<MonitorId> => implied().flag(long("monitor", "MONITOR").syntax(FlagSyntax::UnsetOnly)),
        /// Take members from dns:NAME:PORT, srv:NAME, file:PATH or a URL, and follow its changes.
        #[serde(default)]
        pub discover: Vec<MemberSource> =>
 ordered().plugin_only().flag(long("discover", "SOURCE").heading(MEMBERS)),
        /// Speak HTTP/2 to members, as gRPC needs. Without TLS, that is cleartext HTTP/2.
        #[serde(default)]
        pub http2: bool => flag(switch("http2").heading(MEMBERS)),
        /// Mark a member down after this many failed requests in a row, until it passes its checks.
        #[serde(default)]
        pub eject_after: Option<Count> => flag(long("eject-after", "N").heading(MEMBERS)),
        /// Raise the weight of a member that comes up gradually, over this long.
        #[serde(default)]
        pub slow_start: Option<Timeout> => flag(long("slow-start", "DURATION").heading(MEMBERS)),
        /// Try this many other times if connecting fails, or if a GET, HEAD or OPTIONS request does.
        #[serde(default)]
        pub retries: Option<Count> =>
            default_is("3, and only to connect").flag(long("retries", "N").heading(MEMBERS)),
        /// Retry for exactly these reasons, whatever the method of the request.
        #[serde(default)]
        pub retry_on: Option<Vec<RetryOn>> =>
            flag(long("retry-on", "REASON,...").syntax(FlagSyntax::Commas).heading(MEMBERS)),
        /// When a request may use an idle connection to a member. The words are HAProxy's, and close.
        #[serde(default)]
        pub connection_reuse: Option<ConnectionReuse> =>
            default_is("safe").flag(long("connection-reuse", "WHEN").heading(MEMBERS)),
        /// Send a client's next request to the member that got its last, while that is connected.
        #[serde(default)]
        pub prefer_last_member: bool => flag(switch("prefer-last-member").heading(MEMBERS)),
        /// Give up a waiting request once its client stops sending.
        #[serde(default)]
        pub abort_on_close: bool => flag(switch("abort-on-close").heading(MEMBERS)),
        /// The most connections or requests that one member gets at once. Others wait in a queue.
        #[serde(default)]
        pub member_connection_limit: Option<Whole> =>
            flag(long("member-connection-limit", "N").heading(MEMBERS)),
        /// The most requests that wait for one member. Further ones go to another, despite persistence.
        #[serde(default)]
        pub member_queue_limit: Option<Whole> => flag(long("member-queue-limit", "N").heading(MEMBERS)),
        /// Close a member's connections when it goes down.
        #[serde(default)]
        pub close_on_down: bool => flag(switch("close-on-down").heading(MEMBERS)),
        /// When the backups are needed, use only the first that is up.
        #[serde(default)]
        pub first_backup_only: bool => flag(switch("first-backup-only").heading(MEMBERS)),
        /// Count the pool as well while this many members are online, as with one primary and replicas.
        #[serde(default)]
        pub expect_online: Option<Whole> =>
            plugin_only().default_is("all").flag(long("expect-online", "N").heading(MEMBERS)),
        /// How long a member may be idle before its connection is closed.
        #[serde(default)]
        pub timeout_member_data: Option<Timeout> =>
            default_is("the listener's").flag(long("timeout-member-data", "DURATION").heading(MEMBERS)),
        /// How long connecting to a member may take.
        #[serde(default)]
        pub timeout_member_connect: Option<Timeout> =>
            default_is("the listener's").flag(long("timeout-member-connect", "DURATION").heading(MEMBERS)),
        /// How long a WebSocket, or another upgraded connection, may be idle.
        #[serde(default)]
        pub timeout_tunnel: Option<Timeout> =>
            default_is("the listener's").flag(long("timeout-tunnel", "DURATION").heading(MEMBERS)),
        /// How long a member may be idle once one direction of its connection is closed.
        #[serde(default)]
        pub timeout_member_fin: Option<Timeout> =>
            default_is("the data timeout").flag(long("timeout-member-fin", "DURATION").heading(MEMBERS)),
        /// How long a request may wait in the queue before it gets 503.
        #[serde(default)]
        pub timeout_queue: Option<Timeout> =>
            default_is("the connect timeout").flag(long("timeout-queue", "DURATION").heading(MEMBERS)),
        /// Send TCP keep-alive probes to members.
        #[serde(default)]
        pub tcp_keepalive: bool => flag(switch("tcp-keepalive").heading(MEMBERS)),
        /// Answer every request with 503, and go on checking the members.
        #[serde(default)]
        pub maintenance: bool => kept_unless_stated().flag(switch("maintenance")),
        /// The HTML page to show during maintenance. The flag names a file.
        #[serde(default)]
        pub maintenance_page: Option<Page> =>
            kept_unless_stated().default_is("the listener's page for 503").flag(long("maintenance-page", "FILE").syntax(FlagSyntax::File)),
        /// The page for an error of the proxy's own, by status, in place of the listener's.
        #[serde(default)]
        pub error_pages: Pages => flag(long("error-page", "STATUS=FILE").syntax(FlagSyntax::File)),
        /// Add this line to the pool's backend section of haproxy.cfg. Only administrators may.
        #[serde(default)]
        pub extra: Vec<ExtraLine> => ordered().flag(long("extra", "LINE").syntax(FlagSyntax::AnyText)),
        /// Connect to members over TLS.
        #[serde(default)]
        pub tls_enabled: bool => flag(switch("tls").heading(TLS)),
        /// Present this client certificate to members.
        #[serde(default)]
        pub tls_container_ref: Option<CertificateId> => certificate(CertificateKind::KeyPair)
            .flag(long("member-cert", "CERT").heading(TLS)),
        /// The server name to send and verify: a name, the `member`'s, the `client`'s, the `host`, or `none`.
        #[serde(default)]
        pub member_sni: Option<MemberSni> =>
            kept_unless_stated().default_is("member").flag(long("member-sni", "NAME").heading(TLS)),
        /// Verify members against this certificate authority (CA). The flag also turns TLS on.
        #[serde(default)]
        pub ca_tls_container_ref: Option<CertificateId> => certificate(CertificateKind::Authority)
            .default_is("not verified").flag(long("ca", "CERT").implies("tls_enabled", "true").heading(TLS)),
        /// Refuse members whose certificate is on this revocation list (CRL).
        #[serde(default)]
        pub crl_container_ref: Option<CertificateId> => certificate(CertificateKind::Revocations)
            .flag(long("crl", "CERT").heading(TLS)),
        /// The versions of TLS that members may use.
        #[serde(default)]
        pub tls_versions: Option<Vec<TlsVersion>> => default_is("TLSv1.2,TLSv1.3")
            .flag(long("tls-versions", "VERSION,...").syntax(FlagSyntax::Commas).heading(TLS)),
        /// The ciphers that members may use, as OpenSSL names separated by colons.
        #[serde(default)]
        pub tls_ciphers: Option<Ciphers> => default_is("those with forward secrecy and AEAD")
            .flag(long("tls-ciphers", "LIST").heading(TLS)),
        /// The versions of HTTP to offer members, in order of preference.
        #[serde(default)]
        pub alpn_protocols: Option<Vec<Alpn>> => ordered().default_is("all")
            .flag(long("alpn", "PROTOCOL,...").syntax(FlagSyntax::Commas).heading(TLS)),
    }
}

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
    type Detail = PoolDetail;
    type CreateParams = NewPool;

    fn parent(&self) -> Option<Uuid> {
        Some(self.loadbalancer_id.uuid())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Persistence {
    #[serde(rename = "type")]
    pub kind: PersistenceType,
    /// The name of the application's cookie. Only for APP_COOKIE.
    #[serde(default)]
    pub cookie_name: Option<CookieName>,
}

impl Persistence {
    /// `KIND` or `KIND:COOKIE`, as `--persistence` takes it.
    pub fn shorthand(&self) -> String {
        let cookie = self.cookie_name.as_ref().map(|name| format!(":{name}"));
        self.kind.flag_value() + &cookie.unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NewPool {
    /// Create the pool in this listener's load balancer, as the listener's default pool.
    pub listener_id: Option<Ref>,
    /// Also create a load balancer and a listener on this address, named after the pool.
    pub listen: Option<Listen>,
    /// The project of the load balancer that `listen` creates.
    pub project_id: Option<Project>,
    /// More `loadbalancer.create` parameters for that load balancer, such as `network` or `agents`.
    pub loadbalancer: Fields,
    /// More fields for the listener that `listen` creates. With a certificate, it terminates TLS.
    pub listener: Fields,
    /// Also create a listener on this address that redirects HTTP to the HTTPS listener.
    pub redirect_http: Option<Listen>,
    /// Members to create, each with the fields of `member.create`.
    pub members: Vec<Fields>,
    /// A monitor that the pool will own, with the fields of `monitor.create`.
    pub monitor: Option<Fields>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolDetail {
    pub loadbalancer_name: String,
    pub healthmonitor_name: Option<String>,
    pub listener_ids: Vec<ListenerId>,
    /// The addresses whose traffic reaches this pool.
    pub listen: Vec<SocketAddr>,
    pub member_count: usize,
    /// The number of members that take traffic: they pass their checks, or have no monitor.
    pub online_count: usize,
    /// The number of members whose first checks are not finished, whether or not they get traffic.
    #[serde(default)]
    pub checking_count: usize,
    /// The rollout that is under way.
    #[serde(default)]
    pub rollout: Option<PoolRollout>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolRollout {
    /// The new members' share of traffic.
    pub percent: u8,
    /// Whether it waits to be promoted.
    pub held: bool,
    pub started_by: Option<String>,
    pub started_at: Timestamp,
}
