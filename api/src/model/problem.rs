//! What is wrong with a resource. `status`, `doctor`, the dashboard, events and metrics all show this.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

use super::Kind;
use crate::value::{HostName, Timestamp, words};

words!(Severity, "a severity" {
    /// Clients are failing, or changes cannot be stored.
    Critical = "critical",
    /// Clients are served, but slowly or with less in reserve.
    Warning = "warning",
});

words!(ProblemKind, "a kind of problem" {
    RequestsFailing = "requests_failing",
    MemberSlow = "member_slow",
    MemberHanging = "member_hanging",
    MemberDown = "member_down",
    NoMember = "no_member",
    TooFewMembers = "too_few_members",
    NoPool = "no_pool",
    NotListening = "not_listening",
    ConnectionLimit = "connection_limit",
    OpenFileLimit = "open_file_limit",
    ProxySilent = "proxy_silent",
    ProxyDrifted = "proxy_drifted",
    OldWorkers = "old_workers",
    LogGap = "log_gap",
    DeployFailed = "deploy_failed",
    CertificateExpiry = "certificate_expiry",
    AcmeFailed = "acme_failed",
    DiscoveryFailed = "discovery_failed",
    AgentDead = "agent_dead",
    HostUnfit = "host_unfit",
    NetworkLost = "network_lost",
    AddressUnheld = "address_unheld",
    TooFewHosts = "too_few_hosts",
    BgpSessionDown = "bgp_session_down",
    StoreUnwritable = "store_unwritable",
    StoreFilling = "store_filling",
    EtcdMemberDead = "etcd_member_dead",
    PluginDead = "plugin_dead",
    Other = "other",
});

impl ProblemKind {
    /// For the reference.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::RequestsFailing => "Requests to a member, pool or listener fail.",
            Self::MemberSlow => "A member takes much longer to answer than the others of its pool.",
            Self::MemberHanging => "A member takes requests, and answers none of them.",
            Self::MemberDown => "A member fails its checks.",
            Self::NoMember => "A listener leads to a pool in which no member can serve.",
            Self::TooFewMembers => "A pool has fewer members online than `--expect-online`.",
            Self::NoPool => "A listener or route leads to no pool, or to a disabled one.",
            Self::NotListening => "A listener's port is not open.",
            Self::ConnectionLimit => {
                "A listener or proxy has all the connections or UDP sessions that it can hold."
            }
            Self::OpenFileLimit => "The limit on open files is too low for the connection limits.",
            Self::ProxySilent => "A proxy is frozen: it does not answer its agent.",
            Self::ProxyDrifted => "A proxy or its sockets were changed from outside `lbd`.",
            Self::OldWorkers => "Many workers from before a reload still hold connections.",
            Self::LogGap => "Lines of the access log were lost in the last five minutes.",
            Self::DeployFailed => "A stored change is not live.",
            Self::CertificateExpiry => "A certificate has expired, or has less than 14 days left.",
            Self::AcmeFailed => "The ACME authority did not issue or renew a certificate.",
            Self::DiscoveryFailed => {
                "A source of members fails, lists none, or lists what cannot be stored."
            }
            Self::AgentDead => "An agent has stopped reporting.",
            Self::HostUnfit => "An agent's check of its own host failed, such as for disk space.",
            Self::NetworkLost => "A load balancer is on a host that is cut off from its network.",
            Self::AddressUnheld => "Neither host of a pair has the VIP.",
            Self::TooFewHosts => "A load balancer runs on fewer hosts than it asks for.",
            Self::BgpSessionDown => "A host's BGP or BFD session with a router is down.",
            Self::StoreUnwritable => "The store takes no writes, so changes are refused.",
            Self::StoreFilling => "etcd is near its size limit, or is never compacted.",
            Self::EtcdMemberDead => "A member of etcd does not answer.",
            Self::PluginDead => "A standby plugin is gone.",
            Self::Other => "A kind that only a later version knows.",
        }
    }

    /// Reads the kinds of a later version as [`Self::Other`].
    pub(crate) fn read_any<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(String::deserialize(from)?.parse().unwrap_or(Self::Other))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    #[serde(deserialize_with = "ProblemKind::read_any")]
    pub kind: ProblemKind,
    pub severity: Severity,
    /// What is wrong, and its cause.
    pub message: String,
    /// What to do next.
    pub hint: String,
    pub since: Timestamp,
    /// What has the problem. Null for a problem of an agent, a plugin or the store.
    pub resource_type: Option<Kind>,
    #[schemars(with = "Option<String>")]
    pub resource_id: Option<Uuid>,
    /// The agent that has the problem, or the one host of several on which a resource has it.
    pub host: Option<HostName>,
}

impl Problem {
    /// A problem that begins now, and belongs to no resource.
    pub fn new(kind: ProblemKind, severity: Severity, message: String, hint: String) -> Self {
        let (resource_type, resource_id, host) = (None, None, None);
        Self {
            kind,
            severity,
            message,
            hint,
            since: Timestamp::now(),
            resource_type,
            resource_id,
            host,
        }
    }
}
