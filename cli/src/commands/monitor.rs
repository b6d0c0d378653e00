use clap::{Args, Subcommand};
use lbctl_api::Result;
use lbctl_api::model::Monitor;
use serde::Serialize;

use super::flags::{CommonFlags, IfNew, given};
use super::shared::{self, Doomed, SharedVerb};
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// Create a health check that any number of pools can use
    #[command(visible_alias = "add")]
    Create(Create),
    /// Change the fields that are named, and keep the rest
    #[command(visible_alias = "set")]
    Update(shared::Update<Flags>),
    /// Delete a monitor; the members of its pools all count as up
    #[command(visible_alias = "rm")]
    Delete(Doomed),
    #[command(flatten)]
    Shared(SharedVerb),
    /// Check a pool's members with this monitor
    Attach(Attachment),
    /// Stop checking a pool's members
    Detach(Attachment),
}

#[derive(Args, Serialize)]
pub struct Attachment {
    #[arg(value_name = "MONITOR")]
    id: String,
    #[arg(value_name = "POOL")]
    pool_id: String,
}

#[derive(Args, Serialize)]
pub struct Create {
    name: String,
    #[command(flatten)]
    #[serde(flatten)]
    if_new: IfNew,
    /// http, https, tcp, tls-hello, ping or udp-connect
    #[arg(long = "type", value_name = "TYPE")]
    #[serde(rename = "type")]
    kind: String,
    /// Attach it to this pool; repeat for more
    #[arg(long = "pool", value_name = "POOL")]
    pools: Vec<String>,
    /// [default: its pools', else default]
    #[arg(long = "project", value_name = "PROJECT")]
    project_id: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    flags: Flags,
}

#[derive(Args, Serialize)]
pub struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    probe: Probe,
    #[command(flatten)]
    #[serde(flatten)]
    common: CommonFlags,
}

#[derive(Args, Serialize)]
pub struct Probe {
    /// The time between checks [default: 2s]
    #[arg(long, value_name = "DURATION")]
    delay: Option<String>,
    /// How long a check may take [default: the delay]
    #[arg(long, value_name = "DURATION")]
    #[serde(rename = "timeout")]
    probe_timeout: Option<String>,
    /// Passes in a row that bring a member up [default: 2]
    #[arg(long = "rise", value_name = "N")]
    max_retries: Option<String>,
    /// Failures in a row that take a member down [default: 3]
    #[arg(long = "fall", value_name = "N")]
    max_retries_down: Option<String>,
    /// The path to request [default: /]
    #[arg(long, value_name = "PATH")]
    url_path: Option<String>,
    /// The statuses that pass: 200, 200,202 or 200-204 [default: 200]
    #[arg(long, value_name = "CODES")]
    expected_codes: Option<String>,
    /// The method of the request [default: GET]
    #[arg(long, value_name = "METHOD")]
    http_method: Option<String>,
    /// 1.0 or 1.1 [default: 1.0, or 1.1 with --domain-name]
    #[arg(long, value_name = "VERSION")]
    http_version: Option<String>,
    /// The Host header, and the server name for TLS
    #[arg(long, value_name = "NAME")]
    domain_name: Option<String>,
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Create(create) => {
                shared::change::<Monitor>(session, "create", given(&create)?, "created")
            }
            Self::Update(update) => update.run::<Monitor>(session, given),
            Self::Delete(target) => shared::delete::<Monitor>(session, &target, false),
            Self::Shared(verb) => verb.run::<Monitor>(session),
            Self::Attach(attachment) => {
                shared::change::<Monitor>(session, "attach", attachment, "attached")
            }
            Self::Detach(attachment) => {
                shared::change::<Monitor>(session, "detach", attachment, "detached")
            }
        }
    }
}
