//! Who is calling, and what they may do.

mod authority;
pub mod quotas;
pub mod tokens;

use std::sync::Arc;

use lbctl_api::model::{TokenRole, TokenView};
use lbctl_api::remote::token;
use lbctl_api::value::{HostName, Project, Secret, Timestamp};
use lbctl_api::{Error, ErrorKind, Result};

use crate::plugin::Plugin;
use crate::plugin::state::State;

#[derive(Clone, Debug, PartialEq)]
pub enum Caller {
    /// The daemon's own bookkeeping.
    Daemon,
    /// A client of the Unix socket.
    Local {
        uid: u32,
        name: Option<String>,
    },
    Token(Arc<TokenView>),
    /// An agent that has joined over TLS.
    Agent(HostName),
}

/// The last words of the methods that change nothing.
const READS: &[&str] = &[
    "get",
    "list",
    "status",
    "stats",
    "rates",
    "config",
    "wait",
    "history",
    "route",
    "logs",
    "export",
    "subscribe",
    "discover",
];
/// The first words of the methods about one project's resources.
const TENANTS: &[&str] = &[
    "loadbalancer",
    "listener",
    "pool",
    "member",
    "monitor",
    "l7policy",
    "l7rule",
    "certificate",
    "rollout",
    "apply",
];

impl Caller {
    pub(super) fn name(&self) -> Option<String> {
        match self {
            Self::Daemon => None,
            Self::Local { uid, name } => Some(name.clone().unwrap_or_else(|| format!("uid {uid}"))),
            Self::Token(token) => Some(format!("token {}", token.name)),
            Self::Agent(host) => Some(format!("agent {host}")),
        }
    }

    pub(super) fn uid(&self) -> Option<u32> {
        if let Self::Local { uid, .. } = self { Some(*uid) } else { None }
    }

    /// The only project that it can see.
    pub fn project(&self) -> Option<&Project> {
        if let Self::Token(token) = self { token.project_id.as_ref() } else { None }
    }

    fn role(&self) -> TokenRole {
        match self {
            Self::Daemon | Self::Local { .. } => TokenRole::Admin,
            Self::Token(token) => token.role,
            Self::Agent(_) => TokenRole::Join,
        }
    }

    pub(super) fn is_read_only(&self) -> bool {
        self.role() == TokenRole::ReadOnly
    }

    pub(super) fn refusal(&self, action: &str) -> Error {
        let what = match (self.role(), self.project()) {
            (TokenRole::ReadOnly, _) => "it is read-only".into(),
            (_, Some(project)) => format!("it is for project {project}"),
            _ => "it is an agent's".into(),
        };
        Error::new(ErrorKind::Forbidden, format!("this token may not {action}: {what}"))
            .hint("ask an administrator for one from `lbctl token create`")
    }

    pub(super) fn check_admin(&self, action: &str) -> Result<()> {
        if self.role() == TokenRole::Admin { Ok(()) } else { Err(self.refusal(action)) }
    }

    pub(super) fn check_project(&self, project: &Project) -> Result<()> {
        match self.project() {
            Some(own) if own != project => Err(self.refusal(&format!("reach project {project}"))),
            _ => Ok(()),
        }
    }

    /// What is not listed here is an administrator's alone.
    pub(super) fn check_method(&self, method: &str, is_dry_run: bool) -> Result<()> {
        let (noun, verb) = method.split_once('.').unwrap_or((method, method));
        let is_read =
            READS.contains(&verb) && noun != "token" || is_dry_run && TENANTS.contains(&noun);
        let is_allowed = match self.role() {
            TokenRole::Admin => true,
            TokenRole::ReadOnly => is_read || method == "doctor" && self.project().is_none(),
            TokenRole::Project => is_read || TENANTS.contains(&noun),
            TokenRole::Join => false,
        };
        if is_allowed { Ok(()) } else { Err(self.refusal(&format!("call {method}"))) }
    }
}

impl Plugin {
    /// The state as `caller` may see it.
    pub(super) fn state_for(&self, caller: &Caller) -> Arc<State> {
        let mut state = self.state();
        if let Some(project) = caller.project() {
            Arc::make_mut(&mut state).scope = Some(project.clone());
        }
        state
    }

    pub fn authenticate(&self, secret: Option<&Secret>) -> Result<Caller> {
        let (state, hash) = (self.state(), secret.map(token::hash).unwrap_or_default());
        let is_valid = |token: &&TokenView| token.expires_at.is_none_or(|at| Timestamp::now() < at);
        let user = state
            .tokens
            .get(&hash)
            .filter(is_valid)
            .map(|token| Caller::Token(token.clone().into()));
        user.or_else(|| state.credentials.get(&hash).cloned().map(Caller::Agent)).ok_or_else(|| {
            let problem = if secret.is_some() {
                "the token is unknown, revoked, expired or used up"
            } else {
                "the request has no token"
            };
            Error::new(ErrorKind::Forbidden, problem)
                .hint("get one with `lbctl token create`, or for an agent `lbctl agent token`")
        })
    }
}
