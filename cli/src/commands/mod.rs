//! One file per noun. Values go to the daemon as typed, so that it alone decides what is valid.

mod agent;
mod apply;
mod cert;
mod drain;
mod flags;
mod lb;
mod listener;
mod member;
mod monitor;
mod network;
mod pool;
mod quota;
mod rollout;
mod route;
mod rule;
mod shared;
mod status;
mod tls;
mod token;
mod upkeep;
mod wait;
mod watch;

use std::path::PathBuf;

use clap::{Args, Subcommand};
pub use flags::flag_for;
use lbctl_api::{Error, Result, manifest};
use serde_json::json;

use crate::completion::Shell;
use crate::output::{history_table, typed};
use crate::session::Session;

#[derive(Subcommand)]
pub enum Command {
    /// Pools: members, and how traffic is shared among them
    #[command(subcommand)]
    Pool(pool::Verb),
    /// Members: the backend servers of a pool
    #[command(subcommand)]
    Member(member::Verb),
    /// Monitors: health checks for members
    #[command(subcommand, alias = "healthmonitor")]
    Monitor(monitor::Verb),
    /// Listeners: the ports of a load balancer
    #[command(subcommand)]
    Listener(listener::Verb),
    /// Load balancers: addresses, each served by its own proxy
    #[command(subcommand, alias = "loadbalancer")]
    Lb(lb::Verb),
    /// Routes: L7 policies, which send some of a listener's requests elsewhere
    #[command(subcommand, aliases = ["l7policy", "policy"])]
    Route(route::Verb),
    /// Rules: the conditions of a route
    #[command(subcommand, alias = "l7rule")]
    Rule(rule::Verb),
    /// Certificates, authorities and revocation lists
    #[command(subcommand, alias = "certificate")]
    Cert(cert::Verb),
    /// Agents: the hosts that run proxies
    #[command(subcommand)]
    Agent(agent::Verb),
    /// Networks: addresses that follow a load balancer from host to host
    #[command(subcommand)]
    Network(network::Verb),
    /// Tokens: access from other machines
    #[command(subcommand)]
    Token(token::Verb),
    /// Quotas: how much each project may have
    #[command(subcommand)]
    Quota(quota::Verb),
    /// Providers: the kinds of proxy on offer
    #[command(subcommand)]
    Provider(agent::ProviderVerb),
    /// Show load balancers as a tree, with each member's health
    Status {
        /// Only this load balancer
        lb: Option<String>,
    },
    /// Show traffic totals
    Stats {
        /// This load balancer, by listener, pool and member
        lb: Option<String>,
        /// Keep printing rates, once a second
        #[arg(short, long)]
        watch: bool,
    },
    /// Show who changed what, and what happened
    Events(watch::Events),
    /// Show a load balancer's access log
    Logs(watch::Logs),
    /// Watch and operate everything from a dashboard
    Top {
        /// Offer no key that changes anything
        #[arg(long)]
        read_only: bool,
    },
    /// Wait until something is online or drained
    #[command(subcommand)]
    Wait(wait::Subject),
    /// Make load balancers match a file, in one transaction
    Apply {
        #[command(flatten)]
        wanted: apply::Wanted,
        #[command(flatten)]
        dry_run: apply::DryRun,
    },
    /// Show what apply would do, and exit 9 if that is anything
    Diff(apply::Wanted),
    /// Check an apply file, with no daemon
    Validate(apply::Files),
    /// Print load balancers as an apply file
    Export {
        /// Only this load balancer
        lb: Option<String>,
    },
    /// Print the JSON Schema of an apply file
    Schema,
    /// Turn another program's config into an apply file
    #[command(subcommand)]
    Import(apply::Import),
    /// List a load balancer's recent revisions
    History { lb: String },
    /// Return a load balancer to an earlier revision
    Rollback {
        lb: String,
        /// [default: the last good one that differs from the present]
        #[arg(long, value_name = "REVISION")]
        to: Option<u64>,
        #[command(flatten)]
        dry_run: apply::DryRun,
    },
    /// Save everything to a file, for `lbd restore`
    Backup {
        /// Or - for standard output
        file: PathBuf,
    },
    /// Check the installation, say how to fix what is wrong, and exit 9 if anything is
    Doctor,
    /// Print the script that makes a shell complete commands and names
    Completions { shell: Shell },
    /// Write the man pages into a directory
    Man { dir: PathBuf },
}

type Define = fn(clap::Command) -> clap::Command;

/// The commands that scripts run again and again.
const FREQUENT: [(&str, Define); 7] = [
    ("pool", pool::Verb::augment_subcommands),
    ("member", member::Verb::augment_subcommands),
    ("monitor", monitor::Verb::augment_subcommands),
    ("listener", listener::Verb::augment_subcommands),
    ("lb", lb::Verb::augment_subcommands),
    ("wait", wait::Subject::augment_subcommands),
    ("apply", |command| apply::DryRun::augment_args(apply::Wanted::augment_args(command))),
];

pub fn define_alone(word: &str) -> Option<clap::Command> {
    let (name, define) = FREQUENT.into_iter().find(|(name, _)| *name == word)?;
    Some(define(clap::Command::new(name)))
}

impl Command {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Pool(verb) => verb.run(session),
            Self::Member(verb) => verb.run(session),
            Self::Monitor(verb) => verb.run(session),
            Self::Listener(verb) => verb.run(session),
            Self::Lb(verb) => verb.run(session),
            Self::Agent(verb) => verb.run(session),
            Self::Route(verb) => verb.run(session),
            Self::Rule(verb) => verb.run(session),
            Self::Cert(verb) => verb.run(session),
            Self::Logs(logs) => logs.run(session),
            Self::Network(verb) => verb.run(session),
            Self::Token(verb) => verb.run(session),
            Self::Quota(verb) => verb.run(session),
            Self::Provider(verb) => verb.run(session),
            Self::Status { lb } => status::status(session, lb),
            Self::Stats { lb, watch: false } => status::stats(session, lb),
            Self::Stats { lb, watch: true } => watch::stats(session, lb),
            Self::Events(events) => events.run(session),
            Self::Top { read_only } => watch::top(session, read_only),
            Self::Wait(subject) => subject.run(session),
            Self::Apply { wanted, dry_run } => wanted.apply(session, &dry_run).map(drop),
            Self::Diff(wanted) => wanted.diff(session),
            Self::Validate(files) => files.validate(session),
            Self::Export { lb } => apply::export(session, lb),
            Self::Schema => session.out.write(&format!("{:#}\n", manifest::schema())),
            Self::Import(import) => import.run(session),
            Self::History { lb } => {
                let reply = session.call("loadbalancer.history", json!({"id": lb}))?;
                session.out.table(&reply, || Ok(history_table(&typed::<Vec<_>>(&reply)?)))
            }
            Self::Rollback { lb, to, dry_run } => {
                dry_run.run(session, "loadbalancer.rollback", json!({"id": lb, "to": to})).map(drop)
            }
            Self::Backup { file } => upkeep::backup(session, &file),
            Self::Doctor => upkeep::doctor(session),
            Self::Completions { shell } => session.out.write(shell.script()),
            Self::Man { dir } => std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(crate::definition(), &dir))
                .map_err(|error| {
                    Error::internal(format!("cannot write to {}: {error}", dir.display()))
                }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_defined_alone_takes_what_it_takes_among_all() {
        let words = |command: &clap::Command| -> Vec<String> {
            let arguments = command.get_arguments().map(|argument| argument.get_id().to_string());
            arguments.chain(command.get_subcommands().map(|verb| verb.get_name().into())).collect()
        };
        for (name, _) in FREQUENT {
            let among_all = words(crate::definition().find_subcommand(name).unwrap());
            assert_eq!(words(&define_alone(name).unwrap()), among_all);
        }
    }
}
