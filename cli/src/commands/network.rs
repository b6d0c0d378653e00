//! The verbs of `network`.

use clap::{Args, Subcommand};
use lbctl_api::Result;
use lbctl_api::rpc::methods;
use serde::Serialize;
use serde_json::json;

use super::flags::{IfNew, given};
use super::shared::{Target, change_setting, tabulate};
use crate::output::network_table;
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// Create a network; connect an agent to it with `lbd --network NAME=BRIDGE`, or over BGP
    #[command(visible_alias = "add")]
    Create(Create),
    /// List networks, and the agents connected to each
    #[command(visible_alias = "ls")]
    List,
    /// Show all fields of a network
    #[command(alias = "get")]
    Show(Target),
    /// Change a network's settings; omitted flags keep their values
    #[command(visible_alias = "set")]
    Update(Update),
    /// Delete a network that no load balancer uses
    #[command(visible_alias = "rm")]
    Delete {
        #[command(flatten)]
        target: Target,
        /// Succeed if there is nothing to delete
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(Args, Serialize)]
pub struct Create {
    /// A name for the network
    name: String,
    /// The network's address range, such as 192.0.2.0/24
    #[arg(long)]
    cidr: String,
    /// Announce the addresses to routers over BGP, from agents that have --bgp-asn
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    bgp: bool,
    #[command(flatten)]
    #[serde(flatten)]
    flags: Flags,
    #[command(flatten)]
    #[serde(flatten)]
    if_new: IfNew,
}

#[derive(Args, Serialize)]
pub struct Update {
    #[command(flatten)]
    #[serde(flatten)]
    target: Target,
    #[command(flatten)]
    #[serde(flatten)]
    flags: Flags,
}

#[derive(Args, Serialize)]
struct Flags {
    /// The addresses that load balancers may be given [default: all]
    #[arg(long, value_name = "FIRST-LAST")]
    range: Option<String>,
    /// The router through which to reach clients and members on other networks
    #[arg(long, value_name = "IP")]
    gateway: Option<String>,
    /// A free-form description
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Create(create) => change_setting(
                session,
                methods::NetworkCreate,
                given(&create)?,
                &format!("network {}", create.name),
                "created",
            ),
            Self::Update(update) => change_setting(
                session,
                methods::NetworkUpdate,
                given(&update)?,
                &format!("network {}", update.target.id),
                "updated",
            ),
            Self::Delete { target: Target { id }, if_exists } => change_setting(
                session,
                methods::NetworkDelete,
                json!({"id": id, "if_exists": if_exists}),
                &format!("network {id}"),
                "deleted",
            ),
            Self::List => tabulate(session, methods::NetworkList, network_table),
            Self::Show(target) => session
                .call_with_flags::<methods::NetworkGet>(given(&target)?)
                .and_then(|reply| session.out.record(&reply)),
        }
    }
}
