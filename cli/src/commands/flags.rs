//! Flags that several nouns share, and how flags become RPC fields.

use clap::{Args, ValueEnum};
use lbctl_api::fields::{Fields, names_of, unknown_field};
use lbctl_api::model::Spec;
use lbctl_api::{Error, ErrorKind, Result};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// The flags whose names differ from their fields'.
const RENAMED: &[(&str, &str)] = &[
    ("algorithm", "lb_algorithm"),
    ("allow-cidr", "allowed_cidrs"),
    ("admin-state", "admin_state_up"),
    ("default-pool", "default_pool_id"),
    ("fall", "max_retries_down"),
    ("header", "insert_headers"),
    ("monitor", "healthmonitor_id"),
    ("persistence", "session_persistence"),
    ("probe-timeout", "timeout"),
    ("rise", "max_retries"),
    ("tag", "tags"),
    ("cert", "default_tls_container_ref"),
    ("client-ca", "client_ca_tls_container_ref"),
    ("client-auth", "client_authentication"),
    ("client-crl", "client_crl_container_ref"),
    ("hsts", "hsts_max_age"),
    ("alpn", "alpn_protocols"),
    ("tls", "tls_enabled"),
    ("ca", "ca_tls_container_ref"),
    ("crl", "crl_container_ref"),
    ("member-cert", "tls_container_ref"),
    ("code", "redirect_http_code"),
    ("zone", "availability_zone"),
    ("label", "agent_labels"),
    ("vip", "vip_address"),
];

/// The flag that sets `field`, where the field's name does not give it away.
pub fn flag_for(field: &str) -> Option<&'static str> {
    let field = field.strip_prefix("monitor.").unwrap_or(field);
    RENAMED
        .iter()
        .find(|(_, name)| *name == field && field != "healthmonitor_id")
        .map(|(flag, _)| *flag)
}

/// The flags that were given, as fields.
pub fn given(flags: &impl Serialize) -> Result<Fields> {
    let mut fields = Fields::of(flags)?;
    fields.0.retain(|_, value| {
        !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
    });
    Ok(fields)
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum AdminState {
    #[value(alias = "true")]
    Up,
    #[value(alias = "false")]
    Down,
}

impl Serialize for AdminState {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bool(*self == Self::Up)
    }
}

/// The fields that every resource has.
#[derive(Args, Serialize)]
pub struct CommonFlags {
    /// A note for people
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// A label to filter lists by; repeat for more
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Down takes it out of service and keeps its settings
    #[arg(long = "admin-state", value_name = "STATE", ignore_case = true)]
    admin_state_up: Option<AdminState>,
}

/// What `update` takes beside a resource's own flags.
#[derive(Args)]
pub struct UpdateFlags {
    /// A new name
    #[arg(long)]
    name: Option<String>,
    /// Restore the default of a flag, such as `--unset description`; repeat for more
    #[arg(long, value_name = "FLAG", value_delimiter = ',')]
    unset: Vec<String>,
}

impl UpdateFlags {
    pub fn with<S: Spec>(self, mut fields: Fields) -> Result<Fields> {
        if let Some(name) = self.name {
            fields.set("name", name)?;
        }
        for flag in &self.unset {
            let flag = flag.to_lowercase().replace('_', "-");
            let renamed = RENAMED.iter().find(|(name, _)| *name == flag);
            let field =
                renamed.map_or_else(|| flag.replace('-', "_"), |(_, field)| (*field).to_owned());
            if !names_of::<S>().contains(&field.as_str()) {
                return Err(unknown_field(&field, names_of::<S>()));
            }
            if fields.has(&field) {
                return Err(Error::invalid(&field, "is both set and unset")
                    .hint("keep one of the two flags"));
            }
            fields.set(&field, Value::Null)?;
        }
        if fields.0.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "nothing to change")
                .hint(format!("`lbctl {} update --help` lists the flags", S::KIND.command())));
        }
        Ok(fields)
    }
}

#[derive(Args, Serialize)]
pub struct IfNew {
    /// Succeed, and change nothing, if it exists already
    #[arg(long)]
    if_not_exists: bool,
}
