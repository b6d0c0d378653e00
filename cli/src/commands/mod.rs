//! One file per noun. Values go to the daemon as the user typed them, and the daemon validates
//! them.

mod agent;
mod apply;
mod cert;
mod drain;
mod field_flags;
mod flags;
mod import;
mod lb;
mod listener;
mod logs;
mod member;
mod monitor;
mod network;
mod plugin;
mod pool;
mod project;
mod quota;
mod rollout;
mod route;
mod rule;
mod shared;
mod shell;
mod status;

mod takeover;
mod token;
mod upkeep;
mod wait;
mod watch;

use std::path::PathBuf;

use clap::Subcommand;
use lbctl_api::rpc::{OfRevision, Params, RollbackTo, Target, methods};
use lbctl_api::{Error, Result, manifest};

use self::flags::reference;
use self::shell::Shell;
use crate::output::{history_table, revision_text};
use crate::session::Session;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Pools: members, and how traffic is shared among them
    #[command(subcommand)]
    Pool(pool::Verb),
    /// Members: the servers in a pool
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
    /// Routes: send matching HTTP requests to another pool, or redirect or reject them
    #[command(subcommand, aliases = ["l7policy", "policy"])]
    Route(route::Verb),
    /// Rules: the conditions of a route
    #[command(subcommand, alias = "l7rule")]
    Rule(rule::Verb),
    /// Certificates, certificate authorities and revocation lists
    #[command(subcommand, alias = "certificate")]
    Cert(cert::Verb),
    /// Agents: the hosts that run proxies
    #[command(subcommand)]
    Agent(agent::Verb),
    /// Plugins: the daemons that share one etcd
    #[command(subcommand)]
    Plugin(plugin::Verb),
    /// Networks: addresses that follow a load balancer from host to host
    #[command(subcommand)]
    Network(network::Verb),
    /// Tokens: access from other machines
    #[command(subcommand)]
    Token(token::Verb),
    /// Projects: what each team may use
    #[command(subcommand)]
    Project(project::Verb),
    /// Quotas: how much each project may have
    #[command(subcommand)]
    Quota(quota::Verb),
    /// Providers: the available kinds of proxy
    #[command(subcommand)]
    Provider(agent::ProviderVerb),
    /// Show load balancers as a tree, with each member's health, and every problem
    Status {
        /// Only this load balancer
        lb: Option<String>,
    },
    /// Show traffic totals, and recent latency
    Stats {
        /// Show this load balancer in detail, by listener, pool and member
        lb: Option<String>,
        /// Keep printing rates, once a second
        #[arg(short, long)]
        watch: bool,
    },
    /// Show who changed what, and what happened
    Events(watch::Events),
    /// Search a load balancer's access log, or sum it up
    Logs(logs::Logs),
    /// Open a live dashboard to watch and change load balancers
    Top {
        /// Disable the keys that make changes
        #[arg(long)]
        read_only: bool,
    },
    /// Wait until a resource is online or drained
    #[command(subcommand)]
    Wait(wait::Subject),
    /// Make load balancers match an apply file, in one transaction
    Apply {
        #[command(flatten)]
        wanted: apply::ApplyArgs,
        #[command(flatten)]
        dry_run: apply::DryRun,
    },
    /// Show what apply would change; exit 9 if there are changes, or stored ones that are not live
    Diff(apply::ApplyArgs),
    /// Check an apply file without contacting the daemon
    Validate(apply::Files),
    /// Print load balancers as an apply file
    Export {
        /// Only this load balancer
        lb: Option<String>,
        /// Print a haproxy.cfg that runs the load balancer without lbd
        #[arg(long, requires = "lb")]
        haproxy: bool,
        /// Write that config into this new directory, with its certificates and their keys
        #[arg(long, value_name = "DIR", requires = "haproxy")]
        dir: Option<std::path::PathBuf>,
    },
    /// Print the JSON Schema of an apply file
    Schema,
    /// Turn another program's config into an apply file
    #[command(subcommand)]
    Import(import::Import),
    /// Move the traffic of a running proxy to lbd
    #[command(subcommand)]
    Takeover(takeover::Takeover),
    /// List a load balancer's recent revisions
    History {
        /// The load balancer
        lb: String,
        /// Show all that this revision changed
        #[arg(long, value_name = "REVISION")]
        diff: Option<u64>,
    },
    /// Return a load balancer to an earlier revision, or bring a deleted one back
    Rollback {
        /// The name or id of the load balancer
        lb: String,
        /// The revision to restore [default: the last good one that differs from the current one]
        #[arg(long, value_name = "REVISION")]
        to: Option<u64>,
        #[command(flatten)]
        dry_run: apply::DryRun,
    },
    /// Save everything to a file, for `lbd restore`
    Backup {
        /// The file to write, or - for standard output
        file: PathBuf,
        /// Encrypt the file to this age public key; repeat for more
        #[arg(long, alias = "encrypt-to", value_name = "AGE_KEY")]
        recipient: Vec<String>,
    },
    /// Check the installation and suggest fixes; exit 9 if there are problems
    Doctor,
    /// Print a shell completion script
    Completions {
        /// The shell to print the script for
        shell: Shell,
    },
    /// Write the man pages into a directory
    Man {
        /// The directory, which is created if it is missing
        dir: PathBuf,
    },
}

impl Command {
    /// Runs the command. `definition` builds the full command tree, which the man pages need.
    pub fn run(self, session: &mut Session, definition: fn() -> clap::Command) -> Result<()> {
        match self {
            Self::Pool(verb) => verb.run(session),
            Self::Member(verb) => verb.run(session),
            Self::Monitor(verb) => verb.run(session),
            Self::Listener(verb) => verb.run(session),
            Self::Lb(verb) => verb.run(session),
            Self::Agent(verb) => verb.run(session),
            Self::Plugin(verb) => verb.run(session),
            Self::Route(verb) => verb.run(session),
            Self::Rule(verb) => verb.run(session),
            Self::Cert(verb) => verb.run(session),
            Self::Logs(logs) => logs.run(session),
            Self::Network(verb) => verb.run(session),
            Self::Token(verb) => verb.run(session),
            Self::Project(verb) => verb.run(session),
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
            Self::Export { lb: Some(lb), haproxy: true, dir } => {
                import::export_haproxy(session, &lb, dir.as_deref())
            }
            Self::Export { lb, .. } => apply::export(session, lb),
            Self::Schema => session.out.write(&format!("{:#}\n", manifest::schema())),
            Self::Takeover(takeover) => takeover.run(session),
            Self::Import(import) => import.run(session),
            Self::History { lb, diff: Some(revision) } => {
                let params = (Target { id: reference("id", &lb)? }, OfRevision { revision });
                let reply = session.call::<methods::LbRevision>(params)?;
                session.out.data(&reply, || Ok(revision_text(&reply.typed()?)))
            }
            Self::History { lb, diff: None } => {
                let reply =
                    session.call::<methods::LbHistory>(Target { id: reference("id", &lb)? })?;
                session.out.table(&reply, || Ok(history_table(&reply.typed()?)))
            }
            Self::Rollback { lb, to, dry_run } => dry_run
                .run::<methods::LbRollback>(
                    session,
                    (Target { id: reference("id", &lb)? }, RollbackTo { to }).into_fields()?,
                )
                .map(drop),
            Self::Backup { file, recipient } => upkeep::backup(session, &file, &recipient),
            Self::Doctor => upkeep::doctor(session),
            Self::Completions { shell } => session.out.write(shell.script()),
            Self::Man { dir } => std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(definition(), &dir))
                .map_err(|error| {
                    Error::internal(format!("cannot write to {}: {error}", dir.display()))
                }),
        }
    }
}
