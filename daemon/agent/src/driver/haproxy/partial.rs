//! Works out what can go live while another change is stuck. It does no I/O.
//!
//! The parts of a proxy are its listeners, pools and certificates. Parts that changed together go
//! live together, so that half of a change never takes traffic down.

use std::collections::{BTreeMap, BTreeSet};

use lbctl_api::model::Id;
use uuid::Uuid;

use super::model::{Proxy, Shape};
use super::pool::Backend;

/// Each retry tries every group, so older ones are merged beyond this many.
const MOST_GROUPS: usize = 8;

pub type Parts = BTreeSet<Uuid>;

/// A pool's variants follow from its listeners, so they count as part of those.
pub fn differing_parts(a: &Proxy, b: &Proxy) -> Parts {
    let mut parts = Proxy::differences(Some(a), Some(b));
    a.servers.keys().chain(b.servers.keys()).for_each(|id| _ = parts.remove(&id.uuid()));

    for (id, ours) in &a.shape.backends {
        if b.shape.backends.get(id).is_some_and(|theirs| {
            **ours == Backend { variants: ours.variants.clone(), ..Backend::clone(theirs) }
        }) {
            parts.remove(&id.uuid());
        }
    }
    // The place of a variant among its pool's others makes no difference to a listener.
    let resolved = |shape: &Shape, id| {
        let mut frontend = shape.frontends.get(id)?.clone();
        let variants: Vec<_> = frontend
            .targets_mut()
            .map(|(pool, index)| {
                shape.backends.get(&pool)?.variants.get(std::mem::take(index)).copied()
            })
            .collect();
        Some((frontend, variants))
    };
    for id in a.shape.frontends.keys() {
        if resolved(&a.shape, id) == resolved(&b.shape, id) {
            parts.remove(&id.uuid());
        } else {
            parts.insert(id.uuid());
        }
    }
    parts
}

fn pick<S, V: Clone>(
    parts: &Parts,
    running: &BTreeMap<Id<S>, V>,
    wanted: &BTreeMap<Id<S>, V>,
) -> BTreeMap<Id<S>, V> {
    let kept = running.iter().filter(|(id, _)| !parts.contains(&id.uuid()));
    kept.chain(wanted.iter().filter(|(id, _)| parts.contains(&id.uuid())))
        .map(|(id, it)| (*id, it.clone()))
        .collect()
}

/// `running`, with `parts` as in `wanted`. None if a listener would then lack one of its pools.
pub fn merge(running: &Shape, wanted: &Shape, parts: &Parts) -> Option<Shape> {
    let (mut frontends, mut backends) = (
        pick(parts, &running.frontends, &wanted.frontends),
        pick(parts, &running.backends, &wanted.backends),
    );
    for (id, backend) in &mut backends {
        wanted.backends.get(id).inspect(|it| backend.variants.clone_from(&it.variants));
    }
    for (id, frontend) in &mut frontends {
        let source = if parts.contains(&id.uuid()) { wanted } else { running };
        for (pool, index) in frontend.targets_mut() {
            let (variant, variants) = (
                *source.backends.get(&pool)?.variants.get(*index)?,
                &mut backends.get_mut(&pool)?.variants,
            );
            variants.extend((!variants.contains(&variant)).then_some(variant));
            *index = variants.iter().position(|other| *other == variant)?;
        }
    }
    Some(Shape { frontends, backends, ..running.clone() })
}

/// The changes that are not live, in groups that can each go live alone.
#[derive(Default)]
pub struct Withheld {
    last_wanted: Option<Proxy>,
    /// Oldest first.
    pub groups: Vec<Parts>,
}

impl Withheld {
    /// Call this after each failure to run `wanted`.
    pub fn update(&mut self, running: &Proxy, wanted: &Proxy) {
        let (pending, last) =
            (differing_parts(running, wanted), self.last_wanted.replace(wanted.clone()));
        let mut newest = last.map(|last| differing_parts(&last, wanted)).unwrap_or_default();
        newest.extend(
            pending.iter().filter(|id| self.groups.iter().all(|group| !group.contains(id))),
        );
        let joined: Vec<_> =
            self.groups.extract_if(.., |group| !group.is_disjoint(&newest)).flatten().collect();
        newest.extend(joined);
        self.groups.push(newest);
        self.groups.iter_mut().for_each(|group| group.retain(|id| pending.contains(id)));
        self.groups.retain(|group| !group.is_empty());
        let excess = self.groups.len().saturating_sub(MOST_GROUPS);
        let oldest: Parts = self.groups.drain(..excess).flatten().collect();
        self.groups.first_mut().into_iter().for_each(|next| next.extend(&oldest));
    }
}
