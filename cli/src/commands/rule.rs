use clap::{Args, Subcommand};
use lbctl_api::Result;
use lbctl_api::model::Rule;
use serde::Serialize;
use serde_json::json;

use super::flags::{CommonFlags, IfNew, given};
use super::shared::{self, Doomed, Target};
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// Add a condition to a route
    #[command(visible_alias = "add")]
    Create {
        route: String,
        #[command(flatten)]
        flags: Flags,
        #[command(flatten)]
        if_new: IfNew,
    },
    /// Change the fields that are named, and keep the rest
    #[command(visible_alias = "set")]
    Update(shared::Update<Flags>),
    /// List a route's rules, or all
    #[command(visible_alias = "ls")]
    List { route: Option<String> },
    /// Show every field of one
    #[command(alias = "get")]
    Show(Target),
    /// Delete a rule; a route with none matches nothing
    #[command(visible_alias = "rm")]
    Delete(Doomed),
}

#[derive(Args, Serialize)]
pub struct Flags {
    /// host, path, file-type, header, cookie, ssl-conn-has-cert, ssl-verify-result or ssl-dn-field
    #[arg(long = "type", value_name = "TYPE")]
    #[serde(rename = "type")]
    kind: Option<String>,
    /// equal-to, starts-with, ends-with, contains or regex [default: equal-to]
    #[arg(long, alias = "compare", value_name = "COMPARE")]
    compare_type: Option<String>,
    /// The header, the cookie, or the field of the client's certificate
    #[arg(long)]
    key: Option<String>,
    /// What to compare with
    #[arg(long, allow_hyphen_values = true)]
    value: Option<String>,
    /// Match when the comparison fails; --invert=false undoes that
    #[arg(
        long, num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_name = "BOOL", hide_possible_values = true
    )]
    invert: Option<bool>,
    #[command(flatten)]
    #[serde(flatten)]
    common: CommonFlags,
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Create { route, flags, if_new } => {
                let mut fields = given(&flags)?;
                fields.0.extend(given(&if_new)?.0);
                fields
                    .set("l7policy_id", route)
                    .and_then(|()| shared::change::<Rule>(session, "create", fields, "created"))
            }
            Self::Update(update) => update.run::<Rule>(session, given),
            Self::List { route } => {
                shared::list::<Rule>(session, given(&json!({"l7policy_id": route}))?)
            }
            Self::Show(target) => shared::show::<Rule>(session, &target),
            Self::Delete(target) => shared::delete::<Rule>(session, &target, false),
        }
    }
}
