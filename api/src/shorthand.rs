//! The one-word forms of a member, a monitor and persistence that people type.

use serde_json::{Value, json};

use crate::fields::Fields;
use crate::text::quoted;
use crate::value::Endpoint;
use crate::{Error, Result};

/// `ADDRESS:PORT`, as a member's fields.
pub fn endpoint(text: &str) -> Result<Fields> {
    let Endpoint { address, port } =
        text.parse().map_err(|bad| Error::from(bad).within("member"))?;
    Fields::of(&json!({"address": address, "protocol_port": port}))
}

/// `ADDRESS:PORT[,weight=N][,name=NAME][,backup]`
pub fn member(text: &str) -> Result<Fields> {
    let mut parts = text.split(',');
    let mut fields = endpoint(parts.next().unwrap_or_default())?;
    for part in parts {
        match part.split_once('=') {
            Some((key @ ("weight" | "name"), value)) => fields.set(key, value)?,
            None if part == "backup" => fields.set("backup", true)?,
            _ => {
                return Err(Error::invalid(
                    "member",
                    format!("{} is not an option of a member", quoted(part)),
                )
                .hint("use weight=N, name=NAME or backup, and give each member apart"));
            }
        }
    }
    Ok(fields)
}

fn split_kind(text: &str) -> (&str, Option<&str>) {
    text.split_once(':').map_or((text, None), |(kind, detail)| (kind, Some(detail)))
}

/// `TYPE` or `TYPE:PATH`
pub fn monitor(text: &str) -> Value {
    let (kind, path) = split_kind(text);
    json!({"type": kind, "url_path": path})
}

/// `none`, `KIND` or `KIND:COOKIE`
pub fn persistence(text: &str) -> Value {
    let (kind, cookie) = split_kind(text);
    if text.eq_ignore_ascii_case("none") {
        Value::Null
    } else {
        json!({"type": kind, "cookie_name": cookie})
    }
}
