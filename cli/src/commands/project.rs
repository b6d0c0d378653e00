//! The verbs of `project`.

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use lbctl_api::rpc::methods;
use lbctl_api::{Error, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::flags::given;
use super::shared::{change_setting, tabulate};
use crate::output::{project_record, project_table};
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// List projects and their bounds
    #[command(visible_alias = "ls")]
    List,
    /// Show a project's bounds and quota
    #[command(alias = "get")]
    Show(Which),
    /// Set what a project may use; each flag that is given replaces its list
    #[command(alias = "update")]
    Set {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        bounds: Bounds,
        /// Lift a bound; repeat for more
        #[arg(long, value_name = "FLAG", value_delimiter = ',')]
        unset: Vec<Bound>,
    },
    /// Forget the bounds and the quota of a project that has no resource and no token
    #[command(visible_alias = "rm")]
    Delete {
        /// The project
        project: String,
    },
}

#[derive(Args, Serialize)]
#[command(group = ArgGroup::new("which").required(true).args(["project_id", "default"]))]
pub struct Which {
    /// The project
    #[arg(value_name = "PROJECT")]
    pub project_id: Option<String>,
    /// In place of a project: what each new project starts with
    #[arg(long)]
    #[serde(skip)]
    default: bool,
}

#[derive(Args, Serialize)]
pub struct Bounds {
    /// A network that its load balancers may be on, or `host` for the hosts' own addresses
    #[arg(long = "network", value_name = "NETWORK", value_delimiter = ',')]
    networks: Vec<String>,
    /// Run its load balancers only on agents that have this label
    #[arg(long = "agent-label", value_name = "KEY=VALUE", value_delimiter = ',')]
    agent_labels: Vec<String>,
    /// The ports that it may listen on, such as 80,443,9000-9099
    #[arg(long, alias = "port", value_name = "RANGE", value_delimiter = ',')]
    ports: Vec<String>,
    /// A network that its members and their checks may be in
    #[arg(long = "member-cidr", value_name = "CIDR", value_delimiter = ',')]
    member_cidrs: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Bound {
    Network,
    AgentLabel,
    Ports,
    MemberCidr,
}

impl Bound {
    fn field(self) -> &'static str {
        match self {
            Self::Network => "networks",
            Self::AgentLabel => "agent_labels",
            Self::Ports => "ports",
            Self::MemberCidr => "member_cidrs",
        }
    }
}

fn set(session: &mut Session, which: Which, bounds: &Bounds, unset: &[Bound]) -> Result<()> {
    let mut fields = given(bounds)?;
    for field in unset.iter().map(|it| it.field()) {
        if fields.has(field) {
            return Err(
                Error::invalid(field, "is both set and unset").hint("keep one of the two flags")
            );
        }
        fields.set(field, Value::Null)?;
    }
    let Some(project) = which.project_id else {
        return change_setting(
            session,
            methods::ProjectUpdateDefaults,
            fields,
            "default bounds",
            "set",
        );
    };
    fields.set("project_id", &project)?;
    change_setting(session, methods::ProjectUpdate, fields, &format!("bounds of {project}"), "set")
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::List => tabulate(session, methods::ProjectList, project_table),
            Self::Show(which) => {
                let reply = match which.default {
                    true => session.call::<methods::ProjectGetDefaults>(())?.0,
                    false => session.call_with_flags::<methods::ProjectGet>(given(&which)?)?.0,
                };
                session.out.table(&reply, || Ok(project_record(&reply)))
            }
            Self::Set { which, bounds, unset } => set(session, which, &bounds, &unset),
            Self::Delete { project } => change_setting(
                session,
                methods::ProjectDelete,
                json!({"project_id": project}),
                &format!("project {project}"),
                "deleted",
            ),
        }
    }
}
