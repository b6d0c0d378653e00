//! The names behind the ids in a proxy's lines. A line is stored with the names of its time.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use imbl::ordmap::DiffItem;
use lbctl_api::model::{ListenerId, MemberId, PoolId, Tree};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// How many names outlive what they name, for the requests that were under way.
const FORMER_NAMES_KEPT: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Key {
    Resource(Uuid),
    /// The number that HAProxy holds for a request's route.
    Route(ListenerId, u64),
}

/// The agent's copy, from which it works out what to send. Copies share what they have in common.
#[derive(Clone, Debug, Default)]
pub struct Catalog(pub imbl::OrdMap<Key, String>);

/// A name, or None for what is gone.
pub type NameChanges = Vec<(Key, Option<String>)>;

impl Catalog {
    /// Has all names but those of routes.
    pub fn of(tree: &Tree) -> Self {
        let named = tree.members().filter(|it| !it.spec.name.as_str().is_empty());
        let names = [(tree.loadbalancer.id.uuid(), tree.loadbalancer.label())]
            .into_iter()
            .chain(tree.listeners.iter().map(|it| (it.id.uuid(), it.label())))
            .chain(tree.pools.iter().map(|it| (it.pool.id.uuid(), it.pool.label())))
            .chain(named.map(|it| (it.id.uuid(), it.label())));
        Self(names.map(|(id, name)| (Key::Resource(id), name)).collect())
    }

    pub fn changes_from(&self, before: &Self) -> NameChanges {
        let change = |item: DiffItem<Key, String>| match item {
            DiffItem::Remove(key, _) => (*key, None),
            DiffItem::Add(key, name) | DiffItem::Update { new: (key, name), .. } => {
                (*key, Some(name.clone()))
            }
        };
        before.0.diff(&self.0).map(change).collect()
    }
}

/// What nginx's lines do not say about one of its listeners.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamListener {
    pub pool: Option<PoolId>,
    pub logs_all: bool,
    pub members: HashMap<SocketAddr, MemberId>,
}

#[derive(Default)]
struct Name {
    current: String,
    /// The name that it had before, and until when.
    earlier: Option<(String, i64)>,
    is_former: bool,
}

/// The log writer's copy.
#[derive(Default)]
pub struct Names {
    names: HashMap<Key, Name>,
    former: VecDeque<Key>,
    pub streams: HashMap<ListenerId, StreamListener>,
}

impl Names {
    /// `now` is in milliseconds since 1970.
    pub fn change(&mut self, changes: NameChanges, now: i64) {
        for (key, name) in changes {
            let known = self.names.entry(key).or_default();
            known.is_former = name.is_none();
            match name {
                None => self.former.push_back(key),
                Some(name) if name == known.current => {}
                Some(name) => {
                    let before = std::mem::replace(&mut known.current, name);
                    known.earlier = (!before.is_empty()).then_some((before, now));
                }
            }
        }
        for key in self.former.drain(..self.former.len().saturating_sub(FORMER_NAMES_KEPT)) {
            if self.names.get(&key).is_some_and(|it| it.is_former) {
                self.names.remove(&key);
            }
        }
    }

    /// The name at `time`, or an empty text. A route's number passes to another when routes move.
    pub fn at(&self, key: Key, time: i64) -> &str {
        match self.names.get(&key) {
            Some(Name { earlier: Some((name, until)), .. }) if time < *until => name,
            Some(name) => &name.current,
            None => "",
        }
    }

    /// The name of a listener or pool, or else its id.
    pub fn label(&self, id: Uuid) -> Cow<'_, str> {
        match self.at(Key::Resource(id), i64::MAX) {
            "" => id.to_string().into(),
            name => name.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_keeps_the_name_that_its_route_had_when_it_began() {
        let (key, mut names) = (Key::Route(ListenerId::random(), 7), Names::default());
        let [api, docs] = ["api", "docs"].map(|name| Catalog(imbl::OrdMap::unit(key, name.into())));
        names.change(api.changes_from(&Catalog::default()), 10);
        names.change(docs.changes_from(&api), 20);
        names.change(Catalog::default().changes_from(&docs), 30);
        assert_eq!([5, 19, 20, 40].map(|time| names.at(key, time)), ["api", "api", "docs", "docs"]);
    }
}
