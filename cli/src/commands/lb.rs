use clap::{Args, Subcommand};
use lbctl_api::Result;
use lbctl_api::model::LoadBalancer;
use lbctl_api::rpc::RenderedConfig;
use serde::Serialize;

use super::flags::{CommonFlags, IfNew, UpdateFlags, given};
use super::shared::{self, Doomed, SharedVerb, Target};
use crate::output::typed;
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// Create a load balancer; it runs once it has a listener
    #[command(visible_alias = "add")]
    Create(Create),
    /// Change the fields that are named, and keep the rest
    #[command(visible_alias = "set")]
    Update {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        flags: Flags,
        #[command(flatten)]
        update: UpdateFlags,
    },
    /// Delete a load balancer
    #[command(visible_alias = "rm")]
    Delete {
        #[command(flatten)]
        target: Doomed,
        /// Also delete its listeners, pools and members
        #[arg(long)]
        cascade: bool,
    },
    #[command(flatten)]
    Shared(SharedVerb),
    /// Print the configuration that its proxy runs
    Config(Target),
    /// Reload its proxy, dropping no request, for instance onto an upgraded HAProxy
    Reload(Target),
}

#[derive(Args, Serialize)]
pub struct Create {
    name: String,
    #[command(flatten)]
    #[serde(flatten)]
    if_new: IfNew,
    /// An address to listen on, or 0.0.0.0 or :: for all; repeat for more
    #[arg(long, value_name = "IP", required = true)]
    #[serde(skip)]
    vip: Vec<String>,
    /// See `lbctl provider list`
    #[arg(long)]
    provider: Option<String>,
    /// Run it on this agent, instead of the least loaded
    #[arg(long = "agent", value_name = "HOST")]
    agents: Vec<String>,
    /// [default: default]
    #[arg(long = "project", value_name = "PROJECT")]
    project_id: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    flags: Flags,
}

#[derive(Args, Serialize)]
pub struct Flags {
    /// Whose apply files manage it
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    common: CommonFlags,
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Create(create) => {
                let mut fields = given(&create)?;
                fields.set("vip_address", create.vip.first())?;
                fields.set("additional_vips", create.vip.get(1..))?;
                shared::change::<LoadBalancer>(session, "create", fields, "created")
            }
            Self::Update { target, flags, update } => shared::update::<LoadBalancer>(
                session,
                &target,
                update.with::<LoadBalancer>(given(&flags)?)?,
                "updated",
            ),
            Self::Delete { target, cascade } => {
                shared::delete::<LoadBalancer>(session, &target, cascade)
            }
            Self::Shared(verb) => verb.run::<LoadBalancer>(session),
            Self::Reload(target) => {
                shared::change::<LoadBalancer>(session, "reload", target, "reloaded")
            }
            Self::Config(target) => {
                let reply = session.call("loadbalancer.config", target)?;
                session.out.data(&reply, || Ok(typed::<RenderedConfig>(&reply)?.config))
            }
        }
    }
}
