use clap::{Args, Subcommand};
use lbctl_api::Result;
use lbctl_api::model::AgentView;
use lbctl_api::rpc::{Changed, Pruned};
use lbctl_api::text::count;
use serde::Serialize;
use serde_json::{Value, json};

use crate::output::{agent_table, provider_table, typed};
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// List agents, with their liveness and load
    #[command(visible_alias = "ls")]
    List,
    /// Show every field of one
    #[command(alias = "get")]
    Show(Target),
    /// Change an agent's description
    #[command(visible_alias = "set")]
    Update {
        host: String,
        /// A note for people
        #[arg(long, value_name = "TEXT")]
        description: String,
    },
    /// Let it take new load balancers
    Enable(Target),
    /// Give it no new load balancer; those that it has keep serving
    Disable(Target),
    /// Stop the proxies on its host that the store has no record of
    Prune(Target),
    /// Forget a dead agent that hosts nothing
    #[command(visible_alias = "rm")]
    Delete(Target),
}

#[derive(Args, Serialize)]
pub struct Target {
    host: String,
}

#[derive(Subcommand)]
pub enum ProviderVerb {
    /// List providers, and what each supports
    #[command(visible_alias = "ls")]
    List,
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let switch = |Target { host }, up: bool| json!({"host": host, "admin_state_up": up});
        match self {
            Self::List => {
                let reply = session.call("agent.list", json!({}))?;
                session.out.table(&reply, || Ok(agent_table(&typed::<Vec<_>>(&reply)?)))
            }
            Self::Show(target) => {
                let reply = session.call("agent.get", target)?;
                session.out.record(&reply)
            }
            Self::Update { host, description } => change(
                session,
                "agent.update",
                json!({"host": host, "description": description}),
                "updated",
            ),
            Self::Enable(target) => {
                change(session, "agent.update", switch(target, true), "enabled")
            }
            Self::Disable(target) => {
                change(session, "agent.update", switch(target, false), "disabled")
            }
            Self::Delete(target) => change(session, "agent.delete", json!(target), "deleted"),
            Self::Prune(target) => {
                let reply = session.call("agent.prune", target)?;
                session.out.note(&format!(
                    "stopped {}",
                    count(typed::<Pruned>(&reply)?.removed.len(), "orphan")
                ));
                session.out.data(&reply, || Ok(String::new()))
            }
        }
    }
}

fn change(session: &mut Session, method: &str, params: Value, done: &str) -> Result<()> {
    let reply = session.change(method, params)?;
    let Changed::<AgentView> { resource, changed, .. } = typed(&reply)?;
    session.out.note(&format!(
        "agent {} {}",
        resource.host,
        if changed { done } else { "unchanged" }
    ));
    session.out.data(&reply, || Ok(String::new()))
}

impl ProviderVerb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let reply = session.call("provider.list", json!({}))?;
        session.out.table(&reply, || Ok(provider_table(&typed::<Vec<_>>(&reply)?)))
    }
}
