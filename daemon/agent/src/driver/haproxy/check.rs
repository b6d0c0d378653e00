//! A health check as HAProxy should run it.

use lbctl_api::model::*;
use lbctl_api::value::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub interval: Interval,
    pub timeout: Interval,
    pub rise: Retries,
    pub fall: Retries,
    pub tls: bool,
    pub server_name: Option<DomainName>,
    pub http: Option<HttpCheck>,
    #[serde(default)]
    pub script: Option<Script>,
    #[serde(default)]
    pub is_plain: bool,
    #[serde(default)]
    pub fast_interval: Option<Interval>,
    #[serde(default)]
    pub down_interval: Option<Interval>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpCheck {
    pub method: HttpMethod,
    pub path: UrlPath,
    pub version: HttpVersion,
    pub host: Option<Address>,
    pub expected: ExpectedCodes,
    #[serde(default)]
    pub headers: Vec<Header>,
    #[serde(default)]
    pub body: Option<Payload>,
    #[serde(default)]
    pub drain_on_404: bool,
}

/// What a check says once it has connected, unless that is HTTP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Script {
    Exchange { send: Option<Payload>, expect: Option<Payload> },
    Steps(Vec<CheckStep>),
    Redis,
    Mysql { user: Option<Name> },
    Postgres { user: Option<Name>, is_primary: bool },
    Smtp,
    Grpc { service: Option<Tag>, is_encrypted: bool },
}

impl Check {
    /// The check of a pool that needs one, and has no monitor.
    pub fn connecting() -> Self {
        let time = Interval::from_millis(2000);
        Self {
            interval: time,
            timeout: time,
            rise: Retries::default_rise(),
            fall: Retries::default_fall(),
            tls: false,
            server_name: None,
            http: None,
            script: None,
            is_plain: false,
            fast_interval: None,
            down_interval: None,
        }
    }

    pub fn is_grpc(&self) -> bool {
        matches!(self.script, Some(Script::Grpc { .. }))
    }

    pub fn new(monitor: &Monitor, vip: Ip, is_encrypted: bool, is_http2: bool) -> Self {
        let Monitor {
            kind,
            delay,
            timeout,
            max_retries,
            max_retries_down,
            http_method,
            url_path,
            expected_codes,
            http_version,
            domain_name,
            headers,
            send,
            expect,
            user,
            primary,
            service,
            plain,
            fast_delay,
            down_delay,
            steps,
            drain_on_404,
            // The caller leaves out a disabled monitor.
            admin_state_up: _,
            // These do not affect the proxy.
            owner_pool_id: _,
            name: _,
            description: _,
            tags: _,
        } = monitor.effective();
        let tls = matches!(kind, MonitorType::Https | MonitorType::TlsHello);
        let version = http_version.unwrap_or_default();
        // HTTP 1.1 demands a Host header; without a name, send what a client of the VIP would.
        let host = match &domain_name {
            Some(name) => Address::Name(name.to_string()),
            None if vip.get().is_unspecified() => Address::Name("localhost".into()),
            None => Address::Ip(vip),
        };
        let script = match kind {
            MonitorType::Tcp if !steps.is_empty() => Some(Script::Steps(steps)),
            MonitorType::Tcp => (send.is_some() || expect.is_some())
                .then(|| Script::Exchange { send, expect: expect.clone() }),
            MonitorType::Redis => Some(Script::Redis),
            MonitorType::Mysql => Some(Script::Mysql { user }),
            MonitorType::Postgres => Some(Script::Postgres { user, is_primary: primary }),
            MonitorType::Smtp => Some(Script::Smtp),
            MonitorType::Grpc => {
                Some(Script::Grpc { service, is_encrypted: is_encrypted && !plain })
            }
            MonitorType::Http | MonitorType::Https | MonitorType::TlsHello => None,
            // The agent runs these.
            MonitorType::Ping | MonitorType::UdpConnect => None,
        };
        Self {
            script,
            is_plain: plain,
            fast_interval: fast_delay,
            down_interval: down_delay,
            interval: delay,
            timeout: timeout.unwrap_or(delay),
            rise: max_retries,
            fall: max_retries_down,
            tls,
            server_name: domain_name.filter(|_| tls || is_encrypted),
            http: kind.is_http().then(|| HttpCheck {
                method: http_method.unwrap_or_default(),
                path: url_path.unwrap_or_default(),
                version,
                host: (version == HttpVersion::V1_1 || is_http2).then_some(host),
                headers,
                body: expect,
                drain_on_404,
                expected: expected_codes.unwrap_or_default(),
            }),
        }
    }
}

impl Script {
    /// What an answer means that does not pass.
    pub fn failure(&self) -> &'static str {
        match self {
            Self::Exchange { .. } | Self::Steps(_) => "the answer lacks the expected text",
            Self::Redis => "it is not the master, or wants a password",
            Self::Postgres { is_primary: true, .. } => {
                "it is not the primary, or does not trust the check's user"
            }
            Self::Mysql { .. } | Self::Postgres { .. } => "it refused the login",
            Self::Smtp => "it refused the greeting",
            Self::Grpc { .. } => "it is not serving",
        }
    }
}
