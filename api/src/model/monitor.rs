//! Monitors: health checks for members.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::field::{self, long, resource};
use super::*;
use crate::value::*;

pub type MonitorId = Id<Monitor>;

resource! {
    /// A health check, for the members of any number of pools.
    Monitor {
        /// How members are checked.
        pub kind as "type": MonitorType => fixed().required("HTTP").flag(long("type", "TYPE")),
        /// The time between checks.
        #[serde(default = "Monitor::default_delay")]
        pub delay: Interval => flag(long("delay", "DURATION").in_pool_create())
            .form(3, "Delay", "between checks; 2s if empty"),
        /// The time between checks while a member is on its way up or down.
        #[serde(default)]
        pub fast_delay: Option<Interval> => default_is("the delay").flag(long("fast-delay", "DURATION")),
        /// The time between checks while a member is down.
        #[serde(default)]
        pub down_delay: Option<Interval> => default_is("the delay").flag(long("down-delay", "DURATION")),
        /// How long a check may wait to connect, and then for its answer.
        #[serde(default)]
        pub timeout: Option<Interval> => default_is("the delay")
            .flag(long("probe-timeout", "DURATION").in_pool_create()).form(4, "Timeout", "the delay if empty"),
        /// How many checks in a row must pass to mark a member up.
        #[serde(default = "Retries::default_rise")]
        pub max_retries: Retries => flag(long("rise", "N").in_pool_create())
            .form(5, "Rise", "passes to come up; 2 if empty"),
        /// How many checks in a row must fail to mark a member down.
        #[serde(default = "Retries::default_fall")]
        pub max_retries_down: Retries => flag(long("fall", "N").in_pool_create())
            .form(6, "Fall", "failures to go down; 3 if empty"),
        /// The method of an HTTP check.
        #[serde(default)]
        pub http_method: Option<HttpMethod> => default_is("get").flag(long("http-method", "METHOD").in_pool_create()),
        /// The path that an HTTP check requests.
        #[serde(default)]
        pub url_path: Option<UrlPath> => default_is("/").flag(long("url-path", "PATH").in_pool_create())
            .form(1, "Path", "for http and https; / if empty"),
        /// The status codes that pass an HTTP check, such as `200`, `200,202` or `200-204`.
        #[serde(default)]
        pub expected_codes: Option<ExpectedCodes> => default_is("200")
            .flag(long("expected-codes", "CODES").in_pool_create()).form(2, "Statuses", "200, 200,202 or 200-204"),
        /// Keep a member that answers 404 for the clients that persistence sends it, and give it no others.
        #[serde(default)]
        pub drain_on_404: bool => flag(switch("drain-on-404")),
        /// The HTTP version that a check uses.
        #[serde(default)]
        pub http_version: Option<HttpVersion> => default_is("1.0, or 1.1 with a domain name")
            .flag(long("http-version", "VERSION").in_pool_create()),
        /// The Host header of an HTTP check, and the server name for TLS.
        #[serde(default)]
        pub domain_name: Option<DomainName> => flag(long("domain-name", "NAME").in_pool_create()),
        /// A header of an HTTP check.
        #[serde(default)]
        pub headers: Vec<Header> => ordered().flag(long("probe-header", "NAME=VALUE").in_pool_create()),
        /// What a TCP check sends once it has connected. `\r`, `\n` and `\xHH` stand for bytes.
        #[serde(default)]
        pub send: Option<Payload> => flag(long("send", "TEXT").syntax(FlagSyntax::AnyText).in_pool_create()),
        /// What the answer to a TCP check, or the body of an HTTP one, must contain.
        #[serde(default)]
        pub expect: Option<Payload> =>
            flag(long("expect", "TEXT").syntax(FlagSyntax::AnyText).in_pool_create()),
        /// A step of a TCP check that has several: `send TEXT`, `expect TEXT` or `match REGEX`.
        #[serde(default)]
        pub steps: Vec<CheckStep> => ordered().flag(long("step", "STEP").syntax(FlagSyntax::AnyText)),
        /// The database user that a MySQL or PostgreSQL check logs in as, with no password.
        #[serde(default)]
        pub user: Option<Name> =>
            default_is("none for MySQL; postgres").flag(long("probe-user", "NAME").in_pool_create()),
        /// Pass only the primary of PostgreSQL 14 or later, which must trust the check's user.
        #[serde(default)]
        pub primary: bool => flag(switch("primary").in_pool_create()),
        /// The service that a gRPC check asks about.
        #[serde(default)]
        pub service: Option<Tag> =>
            default_is("the whole server").flag(long("service", "NAME").in_pool_create()),
        /// Check without the pool's PROXY header, TLS and HTTP/2, as on a separate check port.
        #[serde(default)]
        pub plain: bool => flag(switch("probe-plain").in_pool_create()),
        /// The pool that owns the monitor, if any. Deleting that pool deletes the monitor.
        #[serde(default)]
        pub owner_pool_id: Option<PoolId> => parent().plugin_only(),
    }
}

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
    type Detail = MonitorDetail;
    type CreateParams = NewMonitor;

    fn parent(&self) -> Option<Uuid> {
        self.owner_pool_id.map(Id::uuid)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NewMonitor {
    /// Make the monitor belong to its only pool, so that deleting the pool deletes the monitor.
    pub owned: bool,
    pub project_id: Option<Project>,
    /// The pools to attach the monitor to.
    pub pools: Vec<Ref>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MonitorDetail {
    pub pools: Vec<PoolId>,
    pub pool_names: Vec<String>,
    /// False if `http_version` shows a default.
    #[serde(default)]
    pub has_http_version: bool,
}
