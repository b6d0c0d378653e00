//! The verbs of `wait`.

use clap::{Args, Subcommand};
use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::model::{LoadBalancer, Member, Pool};
use lbctl_api::rpc::{Condition, Params, WaitFor, methods};
use serde::Serialize;

use super::drain::DRAIN_TIMEOUT;
use super::member;
use super::shared::Target;
use crate::output::Listed;
use crate::session::Session;

#[derive(Subcommand)]
pub enum Subject {
    /// Wait until a load balancer's changes are live and each listener's pool is online
    #[command(alias = "loadbalancer")]
    Lb(Group),
    /// Wait until at least one member of a pool, or --min members, take traffic
    Pool(Group),
    /// Wait until a member takes traffic or, with --for drained, has no connections
    Member {
        #[command(flatten)]
        target: member::Target,
        /// What to wait for: online or drained
        #[arg(long = "for", value_name = "CONDITION", default_value = "online", add = conditions())]
        condition: Condition,
    },
}

#[derive(Args)]
pub struct Group {
    #[command(flatten)]
    target: Target,
    /// What to wait for
    #[arg(long = "for", value_name = "CONDITION", default_value = "online", add = conditions())]
    condition: Condition,
    /// How many members of a pool must be online [default: 1]
    #[arg(long, value_name = "N")]
    min: Option<usize>,
}

impl Subject {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Lb(Group { target, condition, min }) => {
                wait::<LoadBalancer>(session, &target, condition, min)
            }
            Self::Pool(Group { target, condition, min }) => {
                wait::<Pool>(session, &target, condition, min)
            }
            Self::Member { target, condition } => wait::<Member>(session, &target, condition, None),
        }
    }
}

fn wait<S: Listed>(
    session: &mut Session,
    target: &impl Serialize,
    condition: Condition,
    min: Option<usize>,
) -> Result<()> {
    let timeout = match condition {
        Condition::Online => session.timeout(),
        Condition::Drained => session.timeout_or(DRAIN_TIMEOUT),
    };
    let mut params = Fields::of(target)?;
    params.0.extend(
        WaitFor {
            condition,
            min,
            timeout: Some(timeout),
            skip_dead_agents: session.skips_dead_agents(),
        }
        .into_fields()?
        .0,
    );
    let reply = session.call_within::<methods::Wait<S>>(params, timeout)?;
    session.out.note(&format!("{} {} is {condition}", S::KIND, reply.typed()?.label()));
    session.out.data(&reply, || Ok(String::new()))
}

fn conditions() -> clap_complete::ArgValueCandidates {
    clap_complete::ArgValueCandidates::new(|| {
        Condition::ALL.iter().map(|word| word.as_str().into()).collect()
    })
}
