//! A change as an RPC request, with the `lbctl` command that does the same.

use lbctl_api::mirror::Views;
use lbctl_api::model::*;
use lbctl_api::rpc::Method;
use lbctl_api::rpc::methods::{AgentDelete, AgentUpdate, Verb};
use lbctl_api::text::shell_word;
use serde_json::{Map, Value};

use crate::data::Data;
use crate::item::Item;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub method: String,
    pub params: Map<String, Value>,
    pub command: String,
}

/// The resource's name if that is unambiguous, or else its id.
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
    pub fn new(kind: Kind, method: Verb, verb: &str) -> Self {
        Self {
            method: method.method(kind),
            params: Map::new(),
            command: format!("lbctl {} {verb}", kind.command()),
        }
    }

    /// A call of `method` on `item`, which `lbctl` spells `verb`.
    pub fn on(item: &Item, data: &Data, method: Verb, verb: &str) -> Option<Self> {
        let mirror = &data.mirror;
        let words = match item {
            Item::Lb(id) => reference(&mirror.loadbalancers, *id),
            Item::Listener(id) => reference(&mirror.listeners, *id),
            Item::Pool(id) => reference(&mirror.pools, *id),
            Item::Monitor(id) => reference(&mirror.monitors, *id),
            Item::Route(id) => reference(&mirror.policies, *id),
            Item::Certificate(id) => reference(&mirror.certificates, *id),
            Item::Member(id) => {
                let name = Some(item.name(data)).filter(|name| !name.starts_with('-'));
                let name = name.map_or_else(|| id.short(), |name| shell_word(&name));
                format!("{} {name}", reference(&mirror.pools, item.pool(data)?.id))
            }
            Item::Agent(host) => {
                let command = format!("lbctl agent {verb} {host}");
                return Some(
                    Self {
                        method: if method == Verb::Delete {
                            AgentDelete::name()
                        } else {
                            AgentUpdate::name()
                        },
                        params: Map::new(),
                        command,
                    }
                    .with("host", host.as_str(), ""),
                );
            }
            Item::Event(_) | Item::Problem(..) | Item::Line(_) => return None,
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
