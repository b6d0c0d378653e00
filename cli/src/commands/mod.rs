//! One file per noun. Values go to the daemon as typed, so that it alone decides what is valid.

mod agent;
mod flags;
mod lb;
mod listener;
mod member;
mod monitor;
mod pool;
mod shared;
mod status;
mod wait;
mod watch;

use clap::Subcommand;
use lbctl_api::Result;

pub use flags::flag_for;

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
    /// Agents: the hosts that run proxies
    #[command(subcommand)]
    Agent(agent::Verb),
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
    /// Watch and operate everything from a dashboard
    Top {
        /// Offer no key that changes anything
        #[arg(long)]
        read_only: bool,
    },
    /// Wait until something is online or drained
    #[command(subcommand)]
    Wait(wait::Subject),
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
            Self::Provider(verb) => verb.run(session),
            Self::Status { lb } => status::status(session, lb),
            Self::Stats { lb, watch: false } => status::stats(session, lb),
            Self::Stats { lb, watch: true } => watch::stats(session, lb),
            Self::Events(events) => events.run(session),
            Self::Top { read_only } => watch::top(session, read_only),
            Self::Wait(subject) => subject.run(session),
        }
    }
}
