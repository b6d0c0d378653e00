use clap::{ArgGroup, Args, Subcommand};
use lbctl_api::fields::Fields;
use lbctl_api::model::Pool;
use lbctl_api::{Error, Result, shorthand};
use serde::Serialize;

use super::flags::{CommonFlags, IfNew, given};
use super::monitor;
use super::rollout::Rollout;
use super::shared::{self, Doomed, SharedVerb};
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// Create a pool, and with --listen all that it needs to serve
    #[command(visible_alias = "add")]
    Create(Box<Create>),
    /// Change the fields that are named, and keep the rest
    #[command(visible_alias = "set")]
    Update(shared::Update<Box<Flags>>),
    /// Delete a pool, its members and a monitor made with it
    #[command(visible_alias = "rm")]
    Delete {
        #[command(flatten)]
        target: Doomed,
        /// Also delete the listeners that feed it, and its load balancer if that is left empty
        #[arg(long)]
        cascade: bool,
    },
    /// Replace its members with new ones, and roll back if those fail
    Rollout(Rollout),
    #[command(flatten)]
    Shared(SharedVerb),
}

#[derive(Args, Serialize)]
#[command(group = ArgGroup::new("place").required(true).multiple(true).args(["listen", "listener_id", "loadbalancer_id"]))]
pub struct Create {
    name: String,
    #[command(flatten)]
    #[serde(flatten)]
    if_new: IfNew,
    /// Also create a load balancer and listener here, named like the pool
    #[arg(long, value_name = "IP:PORT", conflicts_with_all = ["listener_id", "loadbalancer_id"])]
    listen: Option<String>,
    /// Become the default pool of this listener
    #[arg(long = "listener", value_name = "LISTENER")]
    listener_id: Option<String>,
    /// Create it in this load balancer, with no traffic yet
    #[arg(long = "lb", value_name = "LB")]
    loadbalancer_id: Option<String>,
    /// A member, as ADDRESS:PORT[,weight=N][,name=NAME][,backup]; repeat for more
    #[arg(long, value_name = "ADDRESS:PORT")]
    #[serde(skip)]
    member: Vec<String>,
    /// A health check: http:/PATH, https:/PATH, tcp, tls-hello, ping or udp-connect
    #[arg(long, value_name = "TYPE[:PATH]")]
    #[serde(skip)]
    monitor: Option<String>,
    /// http, tcp, udp, https (passthrough), or proxy or proxyv2 to send a PROXY header [default: the listener's, else http]
    #[arg(long)]
    protocol: Option<String>,
    /// The project of the load balancer that --listen creates [default: default]
    #[arg(long = "project", value_name = "PROJECT")]
    project_id: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    flags: Flags,
    #[command(flatten, next_help_heading = "With --listen")]
    #[serde(skip)]
    site: super::lb::Site,
    /// Also listen here, and redirect HTTP to HTTPS
    #[arg(long, value_name = ":PORT")]
    redirect_http: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    front: super::tls::Front,
    #[command(flatten, next_help_heading = "With --monitor")]
    #[serde(skip)]
    probe: monitor::Probe,
}

#[derive(Args, Serialize)]
pub struct Flags {
    /// round-robin, least-connections, source-ip or source-ip-port [default: round-robin]
    #[arg(long = "algorithm", value_name = "ALGORITHM")]
    lb_algorithm: Option<String>,
    /// Keep a client on one member: source-ip, http-cookie, app-cookie:NAME or none
    #[arg(long, value_name = "KIND")]
    #[serde(skip)]
    persistence: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    common: CommonFlags,
    #[command(flatten, next_help_heading = "TLS to members")]
    #[serde(flatten)]
    tls: super::tls::Back,
}

impl Flags {
    fn fields(&self) -> Result<Fields> {
        let mut fields = given(self)?;
        if let Some(text) = &self.persistence {
            fields.set("session_persistence", shorthand::persistence(text))?;
        }
        Ok(fields)
    }
}

impl Create {
    fn fields(&self) -> Result<Fields> {
        let mut fields = given(self)?;
        fields.0.extend(self.flags.fields()?.0);
        fields.set("loadbalancer", given(&self.site)?)?;
        fields.set("listener", self.front.fields()?)?;
        fields.set(
            "members",
            self.member.iter().map(|text| shorthand::member(text)).collect::<Result<Vec<_>>>()?,
        )?;
        let mut probe = given(&self.probe)?;
        match (self.monitor.as_deref(), probe.0.keys().next()) {
            (Some(text), _) => {
                Fields::of(&shorthand::monitor(text))?
                    .0
                    .iter()
                    .try_for_each(|(name, value)| probe.set_default(name, value))?;
                fields.set("monitor", probe)?;
            }
            (None, Some(field)) => {
                return Err(Error::invalid(field, "there is no monitor to set it on")
                    .hint("add --monitor, such as --monitor http:/healthz"));
            }
            (None, None) => {}
        }
        Ok(fields)
    }
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Create(create) => {
                shared::change::<Pool>(session, "create", create.fields()?, "created")
            }
            Self::Update(update) => update.run::<Pool>(session, |flags| flags.fields()),
            Self::Delete { target, cascade } => shared::delete::<Pool>(session, &target, cascade),
            Self::Rollout(rollout) => rollout.run(session),
            Self::Shared(verb) => verb.run::<Pool>(session),
        }
    }
}
