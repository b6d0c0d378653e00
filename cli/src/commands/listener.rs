use std::collections::BTreeMap;

use clap::{Args, Subcommand};
use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::model::Listener;
use lbctl_api::value::ListenerProtocol;
use serde::{Serialize, Serializer};

use super::flags::{CommonFlags, IfNew, given};
use super::shared::{self, Doomed, SharedVerb};
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// Open a port on a load balancer
    #[command(visible_alias = "add")]
    Create(Box<Create>),
    /// Change the fields that are named, and keep the rest
    #[command(visible_alias = "set")]
    Update(shared::Update<Box<Flags>>),
    /// Close a port; its pool stays
    #[command(visible_alias = "rm")]
    Delete(Doomed),
    #[command(flatten)]
    Shared(SharedVerb),
}

#[derive(Args, Serialize)]
pub struct Create {
    name: String,
    #[command(flatten)]
    #[serde(flatten)]
    if_new: IfNew,
    /// Its load balancer
    #[arg(long = "lb", value_name = "LB")]
    loadbalancer_id: String,
    /// http, tcp, udp, or https: with --cert that ends TLS, and without it passes TLS through
    #[arg(long)]
    protocol: String,
    /// The port to listen on
    #[arg(long = "port", value_name = "PORT")]
    protocol_port: String,
    #[command(flatten)]
    #[serde(flatten)]
    flags: Flags,
}

#[derive(Args, Serialize)]
pub struct Flags {
    /// The pool that gets its traffic
    #[arg(long = "default-pool", value_name = "POOL")]
    default_pool_id: Option<String>,
    /// The most connections at once; more wait their turn [default: 50000]
    #[arg(long, value_name = "N")]
    connection_limit: Option<String>,
    /// Insert x-forwarded-for, x-forwarded-port or x-forwarded-proto; repeat for more
    #[arg(long = "header", value_name = "HEADER", value_delimiter = ',')]
    #[serde(serialize_with = "all_on", skip_serializing_if = "Vec::is_empty")]
    insert_headers: Vec<String>,
    /// Admit only clients in this network; repeat for more
    #[arg(long = "allow-cidr", alias = "allowed-cidr", value_name = "CIDR", value_delimiter = ',')]
    allowed_cidrs: Vec<String>,
    /// How long a client may be silent [default: 50s]
    #[arg(long, value_name = "DURATION", value_parser = with_unit)]
    timeout_client_data: Option<String>,
    /// How long a member may be silent [default: 50s]
    #[arg(long, value_name = "DURATION", value_parser = with_unit)]
    timeout_member_data: Option<String>,
    /// How long connecting to a member may take [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = with_unit)]
    timeout_member_connect: Option<String>,
    /// How long to wait for content to inspect [default: 0]
    #[arg(long, value_name = "DURATION", value_parser = with_unit)]
    timeout_tcp_inspect: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    common: CommonFlags,
    /// Redirect what no route takes to HTTPS on this port
    #[arg(long, value_name = "PORT")]
    https_redirect: Option<String>,
    #[command(flatten)]
    #[serde(skip)]
    front: super::tls::Front,
    #[command(flatten)]
    #[serde(flatten)]
    handshake: super::tls::Handshake,
}

fn all_on<S: Serializer>(headers: &[String], to: S) -> Result<S::Ok, S::Error> {
    headers.iter().map(|header| (header, true)).collect::<BTreeMap<_, _>>().serialize(to)
}

/// A bare number is seconds on the command line, but milliseconds in these JSON fields.
fn with_unit(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_owned() })
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Create(create) => {
                let mut fields = given(&create)?;
                fields.0.extend(create.flags.front.fields()?.0);
                if !create.flags.front.cert.is_empty()
                    && create.protocol.eq_ignore_ascii_case("https")
                {
                    fields.set("protocol", ListenerProtocol::TerminatedHttps)?;
                }
                shared::change::<Listener>(session, "create", fields, "created")
            }
            Self::Update(update) => update.run::<Listener>(session, |flags| {
                Ok(Fields(given(flags)?.0.into_iter().chain(flags.front.fields()?.0).collect()))
            }),
            Self::Delete(target) => shared::delete::<Listener>(session, &target, false),
            Self::Shared(verb) => verb.run::<Listener>(session),
        }
    }
}
