//! The verbs of `quota`.

use clap::{Args, Subcommand};
use lbctl_api::Result;
use lbctl_api::rpc::methods;
use serde::Serialize;
use serde_json::json;

use super::flags::given;
use super::project::Which;
use super::shared::{change_setting, tabulate};
use crate::output::quota_table;
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// Set a project's limits; -1 removes a limit
    #[command(alias = "update")]
    Set(Box<Limits>),
    /// List the projects that have a quota
    #[command(visible_alias = "ls")]
    List,
    /// Show a project's usage and limits
    #[command(alias = "get")]
    Show {
        /// The project
        project: String,
    },
    /// Remove every limit of a project
    #[command(visible_alias = "rm")]
    Delete {
        /// The project
        project: String,
    },
}

#[derive(Args, Serialize)]
pub struct Limits {
    #[command(flatten)]
    #[serde(flatten)]
    which: Which,
    /// The most load balancers that the project may have
    #[arg(long = "loadbalancers", alias = "loadbalancer", value_name = "N")]
    loadbalancer: Option<String>,
    /// The most listeners that the project may have
    #[arg(long = "listeners", alias = "listener", value_name = "N")]
    listener: Option<String>,
    /// The most pools that the project may have
    #[arg(long = "pools", alias = "pool", value_name = "N")]
    pool: Option<String>,
    /// The most members that the project may have
    #[arg(long = "members", alias = "member", value_name = "N")]
    member: Option<String>,
    /// The most monitors that the project may have
    #[arg(long = "monitors", alias = "healthmonitor", value_name = "N")]
    healthmonitor: Option<String>,
    /// The most routes that the project may have
    #[arg(long = "routes", alias = "l7policy", value_name = "N")]
    l7policy: Option<String>,
    /// The most rules that the project may have
    #[arg(long = "rules", alias = "l7rule", value_name = "N")]
    l7rule: Option<String>,
    /// The most certificates that the project may have
    #[arg(long = "certificates", aliases = ["certificate", "certs"], value_name = "N")]
    certificate: Option<String>,
    /// The most addresses that the project's load balancers may take
    #[arg(long = "addresses", alias = "address", value_name = "N")]
    address: Option<String>,
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Set(limits) => match (given(&limits)?, &limits.which.project_id) {
                (fields, Some(project)) => {
                    let subject = format!("quota of {project}");
                    change_setting(session, methods::QuotaUpdate, fields, &subject, "set")
                }
                (fields, None) => change_setting(
                    session,
                    methods::QuotaUpdateDefaults,
                    fields,
                    "default quota",
                    "set",
                ),
            },
            Self::Delete { project } => change_setting(
                session,
                methods::QuotaDelete,
                json!({"project_id": project}),
                &format!("quota of {project}"),
                "lifted",
            ),
            Self::List => tabulate(session, methods::QuotaList, quota_table),
            Self::Show { project } => {
                let reply = session.call_with_flags::<methods::QuotaGet>(given(
                    &json!({"project_id": project}),
                )?)?;
                session.out.table(&reply, || Ok(quota_table(&[reply.typed()?])))
            }
        }
    }
}
