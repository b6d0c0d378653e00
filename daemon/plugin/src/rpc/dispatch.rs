//! Checks who is calling, and hands each request to its handler.

use std::sync::Arc;

use lbctl_api::fields::Fields;
use lbctl_api::rpc::Mode;
use lbctl_api::text::{nearest, quoted};
use lbctl_api::value::Secret;
use lbctl_api::{Error, ErrorKind, Result};
use serde_json::Value;
use serde_json::value::to_raw_value;

use super::call::{Call, Handles};
use super::link::Link;
use super::peer::Peer;
use super::registry::{Entry, Registry, Reply};
use super::turns::Turns;
use super::wait::{after_deletions, warm_up};
use super::{discover, methods, remote_link};
use crate::telemetry::LabelledCounter;
use crate::txn::Caller;

/// The plugin's methods, for any transport.
pub struct Methods {
    handles: Arc<Handles>,
    link: Link,
    registry: Registry,
    requests: LabelledCounter,
    gets: Turns,
}

/// Refuses a caller without access, and unknown parameters. For a project's token, `project_id`
/// defaults to that project.
fn admit(caller: &Caller, name: &str, method: &Entry, params: &mut Fields) -> Result<()> {
    caller.check_access(
        name,
        method.access,
        method.mode == Mode::Plan && params.get("dry_run")? == Some(true),
    )?;
    let known: Vec<_> = method.params.iter().flat_map(|group| group.names).copied().collect();
    params.refuse_unknown(&known)?;
    if let Some(own) = caller.project().filter(|_| known.contains(&"project_id")) {
        params.set_default("project_id", own)?;
        caller.check_project(&params.get("project_id")?.unwrap_or_default())?;
    }
    Ok(())
}

impl Methods {
    pub(crate) fn new(handles: Handles, link: Link, requests: LabelledCounter) -> Self {
        Self {
            handles: Arc::new(handles),
            link,
            registry: methods::registry(),
            requests,
            gets: Turns::default(),
        }
    }

    pub fn authenticate(&self, secret: Option<&Secret>) -> Result<Caller> {
        Caller::authenticate(&self.handles.writer.state(), secret)
    }

    /// The living plugins that share etcd, as `HOST:PORT,...`. None until they are known.
    pub fn plugins(&self) -> Option<String> {
        Some(self.handles.context.observed.plugins.lock().join(",")).filter(|it| !it.is_empty())
    }

    pub async fn call(&self, peer: &Arc<Peer>, name: &str, params: Fields) -> Result<Value> {
        serde_json::from_str(self.answer(peer, name, params).await?.get()).map_err(Error::internal)
    }

    pub async fn answer(&self, peer: &Arc<Peer>, name: &str, mut params: Fields) -> Result<Reply> {
        let as_text = |value: Value| to_raw_value(&value).map_err(Error::internal);
        // After a pause, the lease may have expired and this plugin's state may be stale.
        let lease = self.handles.endpoints.lease.as_ref();
        if lease.is_some_and(|lease| lease.borrow().until < std::time::Instant::now()) {
            return Err(lbctl_api::client::leaderless("this plugin's lease has run out"));
        }
        if let Some(verb) = name.strip_prefix("link.") {
            return remote_link::call(&self.link, peer, verb, params).await.and_then(as_text);
        }
        if self.needs_agents(name) {
            warm_up(&self.handles.writer.snapshots, &self.handles.context.observed).await;
        }
        if name == "rpc.discover" {
            return as_text(discover::document(&self.registry));
        }
        let method = self.registry.0.get(name).ok_or_else(|| self.unknown(name))?;
        let answer = async {
            admit(&peer.caller, name, method, &mut params)?;
            let call = |mut params| async move {
                let call =
                    Call::new(self.handles.clone(), peer.clone(), name, method.mode, &mut params)?;
                (method.handler)(call, params)?.await
            };
            if method.mode == Mode::Direct && name != "subscribe" {
                // Some changes begin with a `get`, which must not wait behind long lists.
                let turns = if name.ends_with(".get") {
                    &self.gets
                } else {
                    &self.handles.subscriptions.turns
                };
                return turns.run(call(params)).await;
            }
            if method.mode == Mode::Direct || peer.is_octavia_client {
                return call(params).await;
            }
            after_deletions(self.handles.writer.snapshots.clone(), params, call).await
        };
        let result = answer.await;
        self.requests
            .count(&[("method", name), ("result", if result.is_ok() { "ok" } else { "error" })]);
        result
    }

    /// Whether the method's result depends on which agents are alive. The others need not wait for
    /// an agent that has died together with the last leader.
    fn needs_agents(&self, name: &str) -> bool {
        let is_change = self.registry.0.get(name).is_some_and(|it| it.mode != Mode::Direct);
        let is_inner = name.starts_with("member.")
            || name.ends_with(".update") && name != "loadbalancer.update";
        self.handles.endpoints.lease.is_none() || !(name == "plugin.get" || is_change && is_inner)
    }

    fn unknown(&self, name: &str) -> Error {
        let hint = match nearest(name, self.registry.0.keys().map(String::as_str)) {
            _ if name == "agent.create" => {
                "agents register themselves: start `lbd agent` on the host".to_owned()
            }
            Some(near) => format!("did you mean {near}?"),
            None => "rpc.discover lists the methods".to_owned(),
        };
        Error::new(ErrorKind::UnknownMethod, format!("no method {}", quoted(name))).hint(hint)
    }
}
