//! The event log's entries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Kind, LbId, Problem};
use crate::value::{Project, Timestamp, words};

words!(EventKind, "a kind of event" {
    Created = "created",
    Updated = "updated",
    Deleted = "deleted",
    Deployed = "deployed",
    DeployFailed = "deploy_failed",
    ProxyRestarted = "proxy_restarted",
    ProxySilent = "proxy_silent",
    ProxyBack = "proxy_back",
    MemberUp = "member_up",
    MemberDown = "member_down",
    Moved = "moved",
    MoveBlocked = "move_blocked",
    CertificateExpiring = "certificate_expiring",
    CertificateExpired = "certificate_expired",
    AgentStarted = "agent_started",
    AgentLost = "agent_lost",
    AgentBack = "agent_back",
    ProblemFound = "problem_found",
    ProblemSolved = "problem_solved",
    LeaderChanged = "leader_changed",
});

impl EventKind {
    /// For the reference.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Created => "Someone created a resource, or an agent joined.",
            Self::Updated => "Someone changed a resource. The message lists the fields.",
            Self::Deleted => "Someone deleted a resource.",
            Self::Deployed => "A revision went live. The message says whether that took a reload.",
            Self::DeployFailed => "A revision could not go live. The last good one keeps serving.",
            Self::ProxyRestarted => {
                "The agent started a dead proxy again, or mended one. The message says why."
            }
            Self::ProxySilent => "A proxy stopped answering its agent.",
            Self::ProxyBack => "A silent proxy answers again.",
            Self::MemberUp => "A member passed its checks, and gets traffic.",
            Self::MemberDown => "A member failed its checks, and gets no traffic.",
            Self::Moved => "A load balancer moved to other agents, or a standby took its address.",
            Self::MoveBlocked => "A load balancer stays on a dead agent. The message says why.",
            Self::CertificateExpiring => "A certificate has less than 14 days left.",
            Self::CertificateExpired => "A certificate has expired.",
            Self::AgentStarted => "An agent started.",
            Self::AgentLost => "An agent stopped sending heartbeats.",
            Self::AgentBack => "A lost agent sends heartbeats again.",
            Self::ProblemFound => "A problem began that has no kind of event of its own.",
            Self::ProblemSolved => "Such a problem has been gone for ten seconds.",
            Self::LeaderChanged => "One of the plugins that share etcd became the leader.",
        }
    }

    /// Whether a client of the first release can read it.
    pub fn is_of_first_release(self) -> bool {
        !matches!(self, Self::ProblemFound | Self::ProblemSolved | Self::LeaderChanged)
    }

    pub fn is_trouble(self) -> bool {
        matches!(
            self,
            Self::DeployFailed
                | Self::ProxyRestarted
                | Self::ProxySilent
                | Self::MemberDown
                | Self::AgentLost
                | Self::MoveBlocked
                | Self::CertificateExpiring
                | Self::CertificateExpired
                | Self::ProblemFound
        )
    }

    pub fn is_recovery(self) -> bool {
        matches!(
            self,
            Self::ProxyBack
                | Self::MemberUp
                | Self::AgentBack
                | Self::Moved
                | Self::ProblemSolved
                | Self::LeaderChanged
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Rises by one with each event, so a gap shows what was missed.
    pub id: u64,
    pub time: Timestamp,
    pub kind: EventKind,
    pub message: String,
    pub loadbalancer_id: Option<LbId>,
    pub project_id: Option<Project>,
    /// The load balancer's name at the time of the event.
    pub loadbalancer_name: Option<String>,
    pub resource_type: Option<Kind>,
    #[schemars(with = "Option<String>")]
    pub resource_id: Option<Uuid>,
    /// The user who made the change. Null for an event that no user caused.
    pub uid: Option<u32>,
    /// For a command that was run with `sudo`, the user who ran `sudo`.
    pub user: Option<String>,
    /// What the user gave as the change's `--message`.
    #[serde(default)]
    pub change_message: Option<String>,
    /// For `problem_found` and `problem_solved`, the problem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Box<Problem>>,
}

impl Event {
    /// Creates an event with no id. The event log assigns the id when it stores the event.
    pub fn of_project(project: &Project, kind: EventKind, message: String) -> Self {
        Self { project_id: Some(project.clone()), ..Self::new(kind, message) }
    }

    pub fn new(kind: EventKind, message: String) -> Self {
        Self {
            id: 0,
            time: Timestamp::now(),
            kind,
            message,
            loadbalancer_id: None,
            project_id: None,
            loadbalancer_name: None,
            resource_type: None,
            resource_id: None,
            uid: None,
            user: None,
            change_message: None,
            problem: None,
        }
    }

    /// The message, followed by the user's own.
    pub fn text(&self) -> String {
        let own = self.change_message.as_ref().map(|own| format!(" [{own}]"));
        format!("{}{}", self.message, own.unwrap_or_default())
    }

    pub fn author(&self) -> String {
        self.user.clone().or_else(|| Some(format!("uid {}", self.uid?))).unwrap_or_default()
    }
}
