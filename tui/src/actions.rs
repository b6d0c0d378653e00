//! Changes as RPC requests, each with the `lbctl` command that does the same.

use lbctl_api::mirror::Views;
use lbctl_api::model::*;
use lbctl_api::text::{count, shell_word};
use serde_json::{Map, Value};

use crate::item::Item;
use crate::keys::Change;
use crate::model::Model;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub method: String,
    pub params: Map<String, Value>,
    pub command: String,
}

/// Its name if that picks it alone, and else its id.
pub fn reference<S: Spec>(views: &Views<S>, id: Id<S>) -> String {
    let name = views.get(&id).map(|view| view.spec.name());
    let is_clear = |name: &&lbctl_api::value::Text| {
        !name.as_str().is_empty()
            && !name.as_str().starts_with('-')
            && views.values().filter(|other| other.spec.name() == *name).count() == 1
    };
    name.filter(is_clear).map_or_else(|| id.short(), |name| shell_word(name.as_str()))
}

impl Request {
    pub fn new(kind: Kind, method: &str, verb: &str) -> Self {
        Self {
            method: format!("{}.{method}", kind.noun()),
            params: Map::new(),
            command: format!("lbctl {} {verb}", kind.command()),
        }
    }

    /// A call of `method` on `item`, which `lbctl` spells `verb`.
    pub fn on(item: &Item, model: &Model, method: &str, verb: &str) -> Option<Self> {
        let mirror = &model.mirror;
        let words =
            match item {
                Item::Lb(id) => reference(&mirror.loadbalancers, *id),
                Item::Listener(id) => reference(&mirror.listeners, *id),
                Item::Pool(id) => reference(&mirror.pools, *id),
                Item::Monitor(id) => reference(&mirror.monitors, *id),
                Item::Route(id) => reference(&mirror.policies, *id),
                Item::Certificate(id) => reference(&mirror.certificates, *id),
                Item::Member(id) => {
                    let name = Some(item.name(model)).filter(|name| !name.starts_with('-'));
                    let name = name.map_or_else(|| id.short(), |name| shell_word(&name));
                    format!("{} {name}", reference(&mirror.pools, item.pool(model)?.id))
                }
                Item::Agent(host) => {
                    let command = format!("lbctl agent {verb} {host}");
                    return Some(
                        Self { method: format!("agent.{method}"), params: Map::new(), command }
                            .with("host", host.as_str(), ""),
                    );
                }
                Item::Event(_) => return None,
            };
        let (kind, id) = item.resource()?;
        Some(Self::new(kind, method, verb).with("id", id.to_string(), &words))
    }

    /// Adds a parameter, and the words that stand for it in the command.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Value>, words: &str) -> Self {
        self.params.insert(name.to_owned(), value.into());
        self.command = format!("{} {words}", self.command).trim_end().to_owned();
        self
    }
}

const UNCHECKED: &str = " Members that are down will get traffic.";

/// A warning, if `item` is the one member that its pool has left.
pub fn last_online(item: &Item, model: &Model) -> Option<String> {
    let member = item.member(model);
    let pool = item.pool(model).filter(|pool| {
        member.is_some_and(|member| member.detail.online) && pool.detail.online_count == 1
    });
    pool.map(|pool| format!(" It is the last member online in pool {}.", pool.label()))
}

/// The request for a change that takes one key, and a question if it could cut traffic.
pub fn one_key(change: Change, item: &Item, model: &Model) -> Option<(Request, Option<String>)> {
    let (title, member) = (item.title(model), item.member(model));
    let update = |verb| Request::on(item, model, "update", verb);
    let last = last_online(item, model);
    Some(match change {
        Change::Drain => (
            update("drain")?.with("draining", true, ""),
            last.map(|last| format!("Drain {title}?{last}")),
        ),
        Change::Enable if member.is_some() => {
            (update("enable")?.with("admin_state_up", true, "").with("draining", false, ""), None)
        }
        Change::Enable => (update("enable")?.with("admin_state_up", true, ""), None),
        Change::Disable => {
            let warning = match item {
                Item::Member(_) | Item::Agent(_) => last,
                Item::Monitor(_) => Some(UNCHECKED.into()),
                Item::Route(_) => Some(" Its requests go to the next that matches.".into()),
                _ => Some(" Its traffic stops.".into()),
            };
            (
                update("disable")?.with("admin_state_up", false, ""),
                warning.map(|warning| format!("Disable {title}?{warning}")),
            )
        }
        Change::Delete => {
            let mut request = Request::on(item, model, "delete", "delete")?;
            let warning = match item {
                Item::Lb(id) => {
                    request = request.with("cascade", true, "--cascade");
                    let (listeners, pools) = (
                        model.mirror.listeners_of(*id).count(),
                        model.mirror.pools_of(*id).count(),
                    );
                    format!(
                        " With it go {} and {}.",
                        count(listeners, "listener"),
                        count(pools, "pool")
                    )
                }
                Item::Pool(_) => format!(
                    " With it go {}.",
                    count(item.pool(model)?.detail.member_count, "member")
                ),
                Item::Monitor(_) if !item.monitor(model)?.detail.pools.is_empty() => {
                    UNCHECKED.into()
                }
                _ => last.unwrap_or_default(),
            };
            (request, Some(format!("Delete {title}?{warning}")))
        }
        Change::Weight | Change::New | Change::Edit => return None,
    })
}
