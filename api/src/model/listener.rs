//! Listeners.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::field::{self, long, resource, switch};
use super::filters::{FILTERS, resource_with_filters};
use super::*;
use crate::value::*;

pub type ListenerId = Id<Listener>;

resource_with_filters! {
    /// A port on a load balancer's addresses.
    Listener {
        /// The load balancer that the listener belongs to.
        pub loadbalancer_id: LbId => parent().flag(long("lb", "LB")),
        /// The protocol that clients use. https passes TLS through unless there is a certificate.
        pub protocol: ListenerProtocol => fixed().required("TCP").flag(long("protocol", "PROTOCOL")),
        /// The port to listen on.
        pub protocol_port: Port => fixed().required("1").flag(long("port", "PORT")),
        /// The pool that gets the traffic that matches no route.
        #[serde(default)]
        pub default_pool_id: Option<PoolId> => implied().flag(long("default-pool", "POOL")),
        /// The maximum number of open connections. Further clients wait.
        #[serde(default)]
        pub connection_limit: ConnectionLimit => default_is("50000").flag(long("connection-limit", "N")),
        /// How long a client may be idle before its connection is closed.
        #[serde(default = "Listener::default_data_timeout")]
        pub timeout_client_data: Timeout => flag(long("timeout-client-data", "DURATION")),
        /// How long a member may be idle before its connection is closed.
        #[serde(default = "Listener::default_data_timeout")]
        pub timeout_member_data: Timeout => flag(long("timeout-member-data", "DURATION")),
        /// How long connecting to a member may take.
        #[serde(default = "Listener::default_connect_timeout")]
        pub timeout_member_connect: Timeout => flag(long("timeout-member-connect", "DURATION")),
        /// How long to wait for a client's first data, in order to inspect it.
        #[serde(default = "Listener::default_inspect_timeout")]
        pub timeout_tcp_inspect: Timeout => flag(long("timeout-tcp-inspect", "DURATION")),
        /// How long a client may take to send the headers of a request.
        #[serde(default)]
        pub timeout_request: Option<Timeout> => default_is("10s").flag(long("timeout-request", "DURATION")),
        /// How long a client may be idle between two requests.
        #[serde(default)]
        pub timeout_keep_alive: Option<Timeout> =>
            default_is("10s").flag(long("timeout-keep-alive", "DURATION")),
        /// How long a WebSocket, or another upgraded connection, may be idle.
        #[serde(default)]
        pub timeout_tunnel: Option<Timeout> =>
            default_is("1h, or the data timeouts if longer").flag(long("timeout-tunnel", "DURATION")),
        /// How long a client may be idle once one direction of its connection is closed.
        #[serde(default)]
        pub timeout_client_fin: Option<Timeout> =>
            default_is("the data timeout").flag(long("timeout-client-fin", "DURATION")),
        /// Close a client's connection after each response.
        #[serde(default)]
        pub close_connections: bool => flag(switch("close-connections")),
        /// Wait for a request's body, as far as the buffer holds it, before choosing a member.
        #[serde(default)]
        pub buffer_requests: bool => flag(switch("buffer-requests")),
        /// Send TCP keep-alive probes to idle clients.
        #[serde(default)]
        pub tcp_keepalive: bool => flag(switch("tcp-keepalive")),
        /// Believe this network about who the client is, and nobody else. `none` believes nobody.
        #[serde(default)]
        pub trusted_proxies: Option<Vec<Cidr>> =>
            flag(long("trusted-proxy", "CIDR").syntax(FlagSyntax::Commas).in_pool_create()),
        /// Expect a PROXY header from each trusted proxy, or from everyone if none is named.
        #[serde(default)]
        pub accept_proxy: bool => flag(switch("accept-proxy").in_pool_create()),
        /// Answer this path with 200, without asking any member.
        #[serde(default)]
        pub health_path: Option<UrlPath> => flag(long("health-path", "PATH").aliases(&["health-url"])),
        /// The page for an error of the proxy's own, by status. The flag names a file; repeat for more.
        #[serde(default)]
        pub error_pages: Pages => flag(long("error-page", "STATUS=FILE").syntax(FlagSyntax::File)),
        /// End a UDP flow after this many replies to one datagram.
        #[serde(default)]
        pub udp_replies: Option<Count> =>
            default_is("1 if the listener or all members are on port 53, else no limit").flag(long("udp-replies", "N").in_pool_create()),
        /// Add this line to the listener's frontend section of haproxy.cfg. Only administrators may.
        #[serde(default)]
        pub extra: Vec<ExtraLine> => ordered().flag(long("extra", "LINE").syntax(FlagSyntax::AnyText)),
        /// Add this header to each request, to tell members about the client.
        #[serde(default)]
        pub insert_headers: BTreeMap<ForwardedHeader, bool> => flag(long("header", "HEADER").syntax(FlagSyntax::Commas).in_pool_create()),
        /// Leave X-Forwarded-For as it is for clients in this network.
        #[serde(default)]
        pub forwarded_for_except: Vec<Cidr> =>
            flag(long("forwarded-for-except", "CIDR").syntax(FlagSyntax::Commas)),
        /// Allow only clients in this address range.
        #[serde(default)]
        pub allowed_cidrs: Vec<Cidr> => default_is("all clients")
            .flag(long("allow-cidr", "CIDR").aliases(&["allowed-cidr"]).syntax(FlagSyntax::Commas)),
        /// The request limit for each client address, such as 100/10s. Excess requests get 429.
        #[serde(default)]
        pub rate_limit: Option<RateLimit> => flag(long("rate-limit", "RATE").in_pool_create()),
        /// Log every request for `lbctl logs`, and not only the failed ones.
        #[serde(default)]
        pub access_log: bool => flag(switch("access-log").in_pool_create()),
        /// Leave query strings out of the access log.
        #[serde(default)]
        pub hide_query: bool => flag(switch("hide-query").in_pool_create()),
        /// Redirect requests that match no route to HTTPS on this port.
        #[serde(default)]
        pub https_redirect: Option<Port> => flag(long("https-redirect", "PORT")),
        /// End TLS with this certificate. A tcp listener can do that too.
        #[serde(default)]
        pub default_tls_container_ref: Option<CertificateId> => certificate(CertificateKind::KeyPair)
            .flag(long("cert", "CERT").rest_in("sni_container_refs").in_pool_create()),
        /// Additional certificates. A client gets the first that matches its server name (SNI).
        #[serde(default)]
        pub sni_container_refs: Vec<CertificateId> => ordered().certificate(CertificateKind::KeyPair),
        /// Get a certificate for this name from the ACME authority, and keep it renewed.
        #[serde(default)]
        pub acme: Vec<AcmeName> =>
 ordered().plugin_only().flag(long("acme", "DOMAIN").syntax(FlagSyntax::Commas).in_pool_create()),
        /// Do the same for each host that a route names.
        #[serde(default)]
        pub acme_routes: bool => plugin_only().flag(switch("acme-routes").in_pool_create()),
        /// The certificates that lbd keeps for those names.
        #[serde(default)]
        pub acme_certificates: Vec<CertificateId> => implied().ordered(),
        /// Whether clients must present a certificate.
        #[serde(default)]
        pub client_authentication: ClientAuthentication => default_is("none; mandatory with the flag --client-ca")
            .flag(long("client-auth", "MODE").in_pool_create()),
        /// Verify client certificates against this certificate authority (CA).
        #[serde(default)]
        pub client_ca_tls_container_ref: Option<CertificateId> => certificate(CertificateKind::Authority)
            .flag(long("client-ca", "CERT").implies("client_authentication", "MANDATORY").in_pool_create()),
        /// Refuse client certificates that are on this revocation list (CRL).
        #[serde(default)]
        pub client_crl_container_ref: Option<CertificateId> => certificate(CertificateKind::Revocations)
            .flag(long("client-crl", "CERT").in_pool_create()),
        /// Tell browsers to use only HTTPS (HSTS) for this many seconds. The flag also takes units.
        #[serde(default)]
        pub hsts_max_age: Option<Whole> =>
            flag(long("hsts", "DURATION").aliases(&["hsts-max-age"]).syntax(FlagSyntax::Seconds).in_pool_create()),
        /// Tell browsers to use only HTTPS for subdomains too (HSTS).
        #[serde(default)]
        pub hsts_include_subdomains: bool => flag(switch("hsts-include-subdomains").in_pool_create()),
        /// Allow browsers to list the site as HTTPS-only before their first visit (HSTS preload).
        #[serde(default)]
        pub hsts_preload: bool => flag(switch("hsts-preload").in_pool_create()),
        /// The versions of TLS that clients may use.
        #[serde(default)]
        pub tls_versions: Option<Vec<TlsVersion>> => default_is("TLSv1.2,TLSv1.3")
            .flag(long("tls-versions", "VERSION,...").syntax(FlagSyntax::Commas)),
        /// The ciphers that clients may use, as OpenSSL names separated by colons.
        #[serde(default)]
        pub tls_ciphers: Option<Ciphers> => default_is("those with forward secrecy and AEAD")
            .flag(long("tls-ciphers", "LIST")),
        /// Give clients no TLS session tickets. They can still resume sessions from the cache.
        #[serde(default)]
        pub no_tls_tickets: bool => flag(switch("no-tls-tickets")),
        /// Refuse clients whose server name (SNI) matches no certificate.
        #[serde(default)]
        pub strict_sni: bool => flag(switch("strict-sni")),
        /// The versions of HTTP to offer clients, in order of preference.
        #[serde(default)]
        pub alpn_protocols: Option<Vec<Alpn>> => ordered().default_is("all")
            .flag(long("alpn", "PROTOCOL,...").syntax(FlagSyntax::Commas)),
    }
}

impl Listener {
    pub fn ends_tls(&self) -> bool {
        self.protocol == ListenerProtocol::TerminatedHttps
            || self.protocol == ListenerProtocol::Tcp
                && (self.default_tls_container_ref.is_some() || self.uses_acme())
    }

    pub fn uses_acme(&self) -> bool {
        self.acme_routes || !self.acme.is_empty()
    }

    pub fn default_data_timeout() -> Timeout {
        Timeout::from_millis(50_000)
    }

    pub fn default_connect_timeout() -> Timeout {
        Timeout::from_millis(5000)
    }

    fn default_inspect_timeout() -> Timeout {
        Timeout::from_millis(0)
    }

    /// The port, and whether it is UDP. A TCP and a UDP listener can share a port number.
    pub fn socket(&self) -> (Port, bool) {
        (self.protocol_port, self.protocol == ListenerProtocol::Udp)
    }

    pub fn inserted_headers(&self) -> impl Iterator<Item = ForwardedHeader> {
        self.insert_headers.iter().filter(|(_, on)| **on).map(|(header, _)| *header)
    }
}

impl Spec for Listener {
    const KIND: Kind = Kind::Listener;
    type Detail = ListenerDetail;
    type CreateParams = NoParams;

    fn parent(&self) -> Option<Uuid> {
        Some(self.loadbalancer_id.uuid())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListenerDetail {
    pub loadbalancer_name: String,
    pub default_pool_name: Option<String>,
    pub listen: Vec<SocketAddr>,
}

/// Changes to a listener's certificates that leave the others as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CertificateEdit {
    /// Certificates to add at the end of `sni_container_refs`.
    pub add_certs: Vec<Ref>,
    pub remove_certs: Vec<Ref>,
}
