use clap::{Args, Subcommand};
use lbctl_api::fields::Fields;
use lbctl_api::model::Member;
use lbctl_api::value::Span;
use lbctl_api::{Result, shorthand};
use serde::Serialize;
use serde_json::json;

use super::flags::{CommonFlags, UpdateFlags, given};
use super::shared::{self, Filter};
use crate::session::Session;

pub const DRAIN_TIMEOUT: Span = Span::from_millis(300_000);

#[derive(Subcommand)]
pub enum Verb {
    /// Add a member; in a monitored pool that is serving, it gets traffic once its checks pass
    #[command(visible_alias = "add")]
    Create {
        pool: String,
        /// An IP address or host name, and a port
        #[arg(value_name = "ADDRESS:PORT")]
        endpoint: String,
        /// A name to refer to it by, beside its address
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Change the fields that are named, and keep the rest
    #[command(visible_alias = "set")]
    Update {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        flags: Flags,
        #[command(flatten)]
        update: UpdateFlags,
    },
    /// Remove a member; its open connections run to their end
    #[command(visible_alias = "rm")]
    Delete(Target),
    /// List the members of a pool, or of all
    #[command(visible_alias = "ls")]
    List {
        pool: Option<String>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show every field of one
    #[command(alias = "get")]
    Show(Target),
    /// Send it no new client, and wait until it holds no connection
    Drain(Target),
    /// End a drain or a disable
    Enable(Target),
    /// Send it nothing, not even clients that persistence ties to it
    Disable(Target),
}

#[derive(Args, Serialize)]
pub struct Target {
    #[arg(value_name = "POOL")]
    pool_id: String,
    /// A name, ADDRESS:PORT, id or id prefix
    #[arg(value_name = "MEMBER")]
    id: String,
}

#[derive(Args, Serialize)]
pub struct Flags {
    /// Its share of new clients, 0 to 256 [default: 1]
    #[arg(long, value_name = "N")]
    weight: Option<String>,
    /// Use it only while no other member is usable; --backup=false undoes that
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true)]
    backup: Option<bool>,
    /// Check this address instead of its own
    #[arg(long, value_name = "IP")]
    monitor_address: Option<String>,
    /// Check this port instead of its own
    #[arg(long, value_name = "PORT")]
    monitor_port: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    common: CommonFlags,
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Create { pool, endpoint, name, flags } => {
                let mut fields = shorthand::endpoint(&endpoint)?;
                fields.0.extend(given(&flags)?.0);
                fields.set("pool_id", pool)?;
                fields.set("name", name)?;
                shared::change::<Member>(session, "create", fields, "created")
            }
            Self::Update { target, flags, update } => shared::update::<Member>(
                session,
                &target,
                update.with::<Member>(given(&flags)?)?,
                "updated",
            ),
            Self::Delete(target) => shared::delete::<Member>(session, &target, false),
            Self::List { pool, filter } => {
                let mut filter = given(&filter)?;
                filter.set("pool_id", pool)?;
                shared::list::<Member>(session, filter)
            }
            Self::Show(target) => shared::show::<Member>(session, &target),
            Self::Drain(target) => drain(session, &target),
            Self::Enable(target) => {
                let fields = Fields::of(&json!({"admin_state_up": true, "draining": false}))?;
                shared::update::<Member>(session, &target, fields, "enabled")
            }
            Self::Disable(target) => {
                shared::update::<Member>(session, &target, shared::admin_state(false)?, "disabled")
            }
        }
    }
}

fn drain(session: &mut Session, target: &Target) -> Result<()> {
    let mut reply = session.change(
        "member.update",
        json!({"pool_id": target.pool_id, "id": target.id, "draining": true}),
    )?;
    if !session.waits() {
        return shared::report::<Member>(session, &reply, "set to drain");
    }
    let timeout = session.timeout_or(DRAIN_TIMEOUT);
    let drained = session.call_within(
        "member.wait",
        json!({"id": reply["id"], "for": "drained", "timeout": timeout}),
        timeout,
    )?;
    if let Some(reply) = reply.as_object_mut() {
        reply.extend(Fields::of(&drained)?.0);
    }
    shared::report::<Member>(session, &reply, "drained")
}
