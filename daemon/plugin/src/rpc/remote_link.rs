//! The `link.*` methods: [`PluginLink`] for an agent in another process.

use std::sync::atomic::Ordering;

use lbctl_api::fields::Fields;
use lbctl_api::link::*;
use lbctl_api::text::quoted;
use lbctl_api::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::link::Link;
use super::peer::Peer;
use crate::ops::tokens;
use crate::txn::Caller;

fn read<T: DeserializeOwned>(body: Value) -> Result<T> {
    serde_json::from_value(body).map_err(|error| {
        Error::invalid("body", error).hint("upgrade the older of agent and plugin")
    })
}

pub async fn call(link: &Link, peer: &Peer, verb: &str, params: Fields) -> Result<Value> {
    let Envelope::<Value> { host, run, body } = read(Value::Object(params.0))?;
    let credential = match &peer.caller {
        caller if verb == "join" => {
            let joining = read(body)?;
            return link
                .writer
                .commit(caller.clone(), None, |txn| tokens::join(txn, host, joining))
                .await
                .map(|_| Value::Null);
        }
        Caller::Agent(own) if *own == host => {
            link.writer.state().agents.get(own).and_then(|agent| agent.credential.clone())
        }
        Caller::Local { .. } => None,
        other => return Err(other.refusal(&format!("speak for agent {host}"))),
    };
    peer.is_agent.store(true, Ordering::Relaxed);
    if verb == "heartbeat" {
        if credential.is_none() && matches!(peer.caller, Caller::Agent(_)) {
            return Err(peer.caller.refusal("register again"));
        }
        return Ok(json!(link.beat(Heartbeat { host, run, ..read(body)? }, credential).await?));
    }
    if !link.context.observed.agents.is_held_by(&host, run) {
        return Err(Error::new(
            ErrorKind::Unavailable,
            format!("this run of agent {host} has no accepted heartbeat"),
        )
        .field("run"));
    }
    Ok(match verb {
        "assignments" => {
            let assignments = link.assignments(&host).await?;
            // An older agent does not ask for revisions, and can parse only a list of ids.
            if body["with_revisions"] == true {
                json!(assignments)
            } else {
                assignments.iter().map(|it| json!(it.loadbalancer)).collect()
            }
        }
        "orders" => json!(link.orders(&host, read(body)?).await?),
        "changes" => {
            let (id, revision) = read(body)?;
            json!(link.changes(&host, id, revision).await?)
        }
        "report_patch" => json!(link.report_patch(&host, read(body)?).await?),
        "port_owner" => {
            let (driver, address) = read(body)?;
            json!(link.port_owner(&host, driver, address).await?)
        }
        "notices" => json!(link.notices(&host).await?),
        "report" => json!(link.report(&host, read(body)?).await?),
        _ => {
            return Err(Error::new(
                ErrorKind::UnknownMethod,
                format!("no method link.{}", quoted(verb)),
            ));
        }
    })
}
