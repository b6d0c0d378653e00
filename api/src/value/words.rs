//! Enumerations: read in any letter case, with `-` or `_`, and written as Octavia spells them.

use super::BadValue;
use crate::text::nearest;

/// An enumeration that `words!` has declared.
pub trait Words {
    /// Each variant as JSON spells it.
    const WORDS: &[&str];
}

/// Declares an enumeration by its spellings. The first spelling of each variant is the one written.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident, $what:literal {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }

            /// The spelling used on the command line.
            pub fn flag_value(self) -> String {
                self.as_str().to_lowercase().replace('_', "-")
            }
        }

        impl $crate::value::Words for $name {
            const WORDS: &[&str] = &[$($word),+];
        }

        impl std::str::FromStr for $name {
            type Err = $crate::value::BadValue;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                use $crate::value::same_word;
                $(if same_word(text, $word) $(|| same_word(text, $alias))* {
                    return Ok(Self::$variant);
                })+
                let choices: Vec<_> = Self::ALL.iter().map(|word| word.flag_value()).collect();
                Err($crate::value::not_one_of(text, $what, &choices))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.pad(self.as_str())
            }
        }

        $crate::value::scalar!($name, {"type": "string", "enum": [$($word),+]});
        $crate::value::written_as_text!($name);
    };
}

pub(crate) use words;

pub(crate) fn same_word(a: &str, b: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|byte| !b"-_".contains(byte)).map(|byte| byte.to_ascii_uppercase())
    }
    letters(a).eq(letters(b))
}

pub(crate) fn not_one_of(text: &str, what: &str, choices: &[String]) -> BadValue {
    let guess = nearest(text, choices.iter().map(String::as_str));
    let guess = guess.map(|word| format!(" (did you mean {word}?)")).unwrap_or_default();
    BadValue::new(text, what, format!("one of {}{guess}", choices.join(", ")))
}

words!(ListenerProtocol, "a listener protocol" {
    Http = "HTTP",
    Tcp = "TCP",
    /// TLS passed through to the members, undecrypted.
    Https = "HTTPS" | "TLS" | "TLS_PASSTHROUGH",
    TerminatedHttps = "TERMINATED_HTTPS",
    Udp = "UDP",
});

words!(#[derive(Default)] PoolProtocol, "a pool protocol" {
    #[default]
    Http = "HTTP",
    Tcp = "TCP",
    Https = "HTTPS",
    Proxy = "PROXY" | "PROXYV1",
    ProxyV2 = "PROXYV2",
    Udp = "UDP",
});

words!(#[derive(Default)] Algorithm, "an algorithm" {
    #[default]
    RoundRobin = "ROUND_ROBIN",
    LeastConnections = "LEAST_CONNECTIONS" | "LEASTCONN",
    SourceIp = "SOURCE_IP" | "SOURCE",
    SourceIpPort = "SOURCE_IP_PORT",
    Header = "HEADER",
    Cookie = "COOKIE",
    Path = "PATH",
    Query = "QUERY",
    Random = "RANDOM",
    /// The first member that is under its connection limit.
    First = "FIRST",
});

words!(ConnectionReuse, "a way to reuse connections" {
    /// Each request gets a connection of its own.
    Close = "CLOSE",
    /// A connection serves only one client.
    Never = "NEVER",
    Safe = "SAFE",
    Aggressive = "AGGRESSIVE",
    Always = "ALWAYS",
});

words!(RetryOn, "a reason to retry" {
    ConnFailure = "CONN_FAILURE",
    EmptyResponse = "EMPTY_RESPONSE",
    JunkResponse = "JUNK_RESPONSE",
    ResponseTimeout = "RESPONSE_TIMEOUT",
    EarlyDataRejected = "0RTT_REJECTED",
    NotFound = "404",
    RequestTimeout = "408",
    TooEarly = "425",
    InternalError = "500",
    NotImplemented = "501",
    BadGateway = "502",
    Unavailable = "503",
    GatewayTimeout = "504",
    All = "ALL_RETRYABLE_ERRORS",
});

words!(PersistenceType, "a kind of persistence" {
    SourceIp = "SOURCE_IP" | "SOURCE",
    HttpCookie = "HTTP_COOKIE",
    AppCookie = "APP_COOKIE",
});

words!(MonitorType, "a monitor type" {
    Http = "HTTP",
    Https = "HTTPS",
    Tcp = "TCP",
    TlsHello = "TLS-HELLO",
    Ping = "PING",
    UdpConnect = "UDP-CONNECT",
    Redis = "REDIS",
    Mysql = "MYSQL" | "MARIADB",
    Postgres = "POSTGRES" | "POSTGRESQL" | "PGSQL",
    Smtp = "SMTP",
    Grpc = "GRPC",
});

words!(#[derive(Default)] HttpMethod, "an HTTP method" {
    #[default]
    Get = "GET",
    Head = "HEAD",
    Post = "POST",
    Put = "PUT",
    Delete = "DELETE",
    Trace = "TRACE",
    Options = "OPTIONS",
    Connect = "CONNECT",
    Patch = "PATCH",
});

words!(#[derive(Default)] HttpVersion, "an HTTP version" {
    #[default]
    V1_0 = "1.0" | "1",
    V1_1 = "1.1",
});

words!(ForwardedHeader, "a header that a listener can insert" {
    For = "X-Forwarded-For",
    Port = "X-Forwarded-Port",
    Proto = "X-Forwarded-Proto",
    ClientVerify = "X-SSL-Client-Verify",
    ClientHasCert = "X-SSL-Client-Has-Cert",
    ClientDn = "X-SSL-Client-DN",
    ClientCn = "X-SSL-Client-CN",
    Issuer = "X-SSL-Issuer",
    ClientSha1 = "X-SSL-Client-SHA1",
    ClientNotBefore = "X-SSL-Client-Not-Before",
    ClientNotAfter = "X-SSL-Client-Not-After",
});

words!(#[derive(Default)] Topology, "a topology" {
    #[default]
    Single = "SINGLE",
    ActiveStandby = "ACTIVE_STANDBY",
});

words!(ProvisioningStatus, "a provisioning status" {
    Active = "ACTIVE",
    PendingCreate = "PENDING_CREATE",
    PendingUpdate = "PENDING_UPDATE",
    PendingDelete = "PENDING_DELETE",
    Deleted = "DELETED",
    Error = "ERROR",
});

words!(OperatingStatus, "an operating status" {
    Online = "ONLINE",
    NoMonitor = "NO_MONITOR",
    Draining = "DRAINING",
    Offline = "OFFLINE",
    Degraded = "DEGRADED",
    Error = "ERROR",
});

impl ListenerProtocol {
    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::TerminatedHttps)
    }

    pub fn fits(self, pool: PoolProtocol) -> bool {
        match (self, pool) {
            (Self::Udp, pool) => pool == PoolProtocol::Udp,
            (_, PoolProtocol::Udp) => false,
            (Self::Tcp, _) | (_, PoolProtocol::Proxy | PoolProtocol::ProxyV2) => true,
            (Self::Https, pool) => pool != PoolProtocol::Http,
            (Self::Http | Self::TerminatedHttps, pool) => pool == PoolProtocol::Http,
        }
    }

    /// The default protocol of a pool that is created for this listener.
    pub fn natural_pool(self) -> PoolProtocol {
        match self {
            Self::Http | Self::TerminatedHttps => PoolProtocol::Http,
            Self::Tcp => PoolProtocol::Tcp,
            Self::Https => PoolProtocol::Https,
            Self::Udp => PoolProtocol::Udp,
        }
    }
}

impl Algorithm {
    pub fn is_hash(self) -> bool {
        !matches!(self, Self::RoundRobin | Self::LeastConnections | Self::Random | Self::First)
    }

    /// Whether it hashes the part of a request that the pool's `hash_key` names.
    pub fn has_key(self) -> bool {
        matches!(self, Self::Header | Self::Cookie | Self::Query)
    }
}

impl MonitorType {
    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_read_in_any_case_and_write_as_octavia_does() {
        assert_eq!("round-Robin".parse::<Algorithm>().unwrap().as_str(), "ROUND_ROBIN");
        assert_eq!("tls_hello".parse::<MonitorType>().unwrap().as_str(), "TLS-HELLO");
        let error = "round-robbin".parse::<Algorithm>().unwrap_err().to_string();
        assert!(error.contains("did you mean round-robin?"), "{error}");
    }

    #[test]
    fn listeners_fit_the_pools_of_the_matrix() {
        let fitting = |listener: ListenerProtocol| {
            let pools = PoolProtocol::ALL.iter().filter(|pool| listener.fits(**pool));
            pools.map(|pool| pool.as_str()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(fitting(ListenerProtocol::Http), "HTTP PROXY PROXYV2");
        assert_eq!(fitting(ListenerProtocol::Https), "TCP HTTPS PROXY PROXYV2");
        assert_eq!(fitting(ListenerProtocol::Tcp), "HTTP TCP HTTPS PROXY PROXYV2");
        assert_eq!(fitting(ListenerProtocol::Udp), "UDP");
    }
}
