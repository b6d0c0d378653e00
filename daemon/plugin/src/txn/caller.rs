//! Who is calling, and what they may do.

use std::sync::Arc;

use lbctl_api::model::{TokenRole, TokenView};
use lbctl_api::remote::token;
use lbctl_api::rpc::Access;
use lbctl_api::value::{HostName, Project, Secret, Timestamp};
use lbctl_api::{Error, ErrorKind, Result};

use crate::state::State;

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

impl Caller {
    pub(crate) fn name(&self) -> Option<String> {
        match self {
            Self::Daemon => None,
            Self::Local { uid, name } => Some(name.clone().unwrap_or_else(|| format!("uid {uid}"))),
            Self::Token(token) => Some(format!("token {}", token.name)),
            Self::Agent(host) => Some(format!("agent {host}")),
        }
    }

    /// Whose turns and limits its calls count against. A project's tokens count as one.
    pub(crate) fn party(&self) -> Option<String> {
        self.project().map(|it| format!("project {it}")).or_else(|| self.name())
    }

    pub(crate) fn uid(&self) -> Option<u32> {
        if let Self::Local { uid, .. } = self { Some(*uid) } else { None }
    }

    /// The project that the caller is restricted to, if any.
    pub fn project(&self) -> Option<&Project> {
        if let Self::Token(token) = self { token.project_id.as_ref() } else { None }
    }

    pub(crate) fn role(&self) -> TokenRole {
        match self {
            Self::Daemon | Self::Local { .. } => TokenRole::Admin,
            Self::Token(token) => token.role,
            Self::Agent(_) => TokenRole::Join,
        }
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.role() == TokenRole::ReadOnly
    }

    pub(crate) fn refusal(&self, action: &str) -> Error {
        let what = match (self.role(), self.project()) {
            (TokenRole::ReadOnly, _) => "it is read-only".into(),
            (_, Some(project)) => format!("it is for project {project}"),
            _ => "it is an agent's".into(),
        };
        Error::new(ErrorKind::Forbidden, format!("this token may not {action}: {what}"))
            .hint("ask an administrator for one from `lbctl token create`")
    }

    pub(crate) fn check_admin(&self, action: &str) -> Result<()> {
        if self.role() == TokenRole::Admin { Ok(()) } else { Err(self.refusal(action)) }
    }

    pub(crate) fn check_project(&self, project: &Project) -> Result<()> {
        match self.project() {
            Some(own) if own != project => Err(self.refusal(&format!("reach project {project}"))),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_access(
        &self,
        method: &str,
        access: Access,
        is_dry_run: bool,
    ) -> Result<()> {
        let is_allowed = match (self.role(), access) {
            (TokenRole::Admin, _) => true,
            (TokenRole::Join, _) | (_, Access::Admin) => false,
            (TokenRole::ReadOnly | TokenRole::Project, Access::Read)
            | (TokenRole::Project, Access::Project) => true,
            (TokenRole::ReadOnly, Access::Project) => is_dry_run,
            (TokenRole::ReadOnly, Access::ReadAll) => self.project().is_none(),
            (TokenRole::Project, Access::ReadAll) => false,
        };
        if is_allowed { Ok(()) } else { Err(self.refusal(&format!("call {method}"))) }
    }

    /// `state` as this caller may see it.
    pub(crate) fn scoped(&self, mut state: Arc<State>) -> Arc<State> {
        if let Some(project) = self.project() {
            Arc::make_mut(&mut state).scope = Some(project.clone());
        }
        state
    }

    /// The caller that a token stands for.
    pub(crate) fn authenticate(state: &State, secret: Option<&Secret>) -> Result<Self> {
        let hash = secret.map(token::hash).unwrap_or_default();
        let is_valid = |token: &&TokenView| token.expires_at.is_none_or(|at| Timestamp::now() < at);
        let user =
            state.tokens.get(&hash).filter(is_valid).map(|token| Self::Token(token.clone().into()));
        user.or_else(|| state.credentials.get(&hash).cloned().map(Self::Agent)).ok_or_else(|| {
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
