//! The records of one kind, indexed by id, parent, name and what they claim.

use std::any::Any;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use lbctl_api::model::{Id, Listener, LoadBalancer, Member, Pool, Record, Spec};
use lbctl_api::value::{Endpoint, Ip, Port, Project, Text};
use twox_hash::XxHash64;
use uuid::Uuid;

pub type Row<S> = Arc<Record<S>>;

/// Something that a record takes or uses, and is found by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// These two are the halves of what a listener takes on a host.
    Port(u16),
    Address(std::net::IpAddr),
    /// A certificate or a monitor.
    Use(Uuid),
    /// A pool has a source of members.
    Discovery,
    /// Digests of a member's address with its port, and of its pool.
    Endpoint(u32, u32),
}

impl Claim {
    pub fn port(port: Port) -> Self {
        Self::Port(port.get())
    }

    pub fn address(ip: Ip) -> Self {
        Self::Address(ip.get())
    }

    /// The first and the last claim of members that may be at `endpoint`, in one pool or in any.
    pub fn endpoint(endpoint: &Endpoint, pool: Option<Uuid>) -> [Self; 2] {
        let digest = XxHash64::oneshot(0, endpoint.to_string().as_bytes()) as u32;
        pool.map_or([0, u32::MAX], |it| [it.as_fields().0; 2]).map(|it| Self::Endpoint(digest, it))
    }

    fn all(spec: &dyn Any) -> Vec<Self> {
        if let Some(it) = spec.downcast_ref::<Member>() {
            vec![Self::endpoint(&it.endpoint(), Some(it.pool_id.uuid()))[0]]
        } else if let Some(it) = spec.downcast_ref::<Listener>() {
            it.certificates()
                .map(|id| Self::Use(id.uuid()))
                .chain([Self::port(it.protocol_port)])
                .collect()
        } else if let Some(it) = spec.downcast_ref::<Pool>() {
            let monitor = it.healthmonitor_id.map(Id::uuid);
            it.certificates()
                .map(Id::uuid)
                .chain(monitor)
                .map(Self::Use)
                .chain(it.discover.first().map(|_| Self::Discovery))
                .collect()
        } else {
            let vips = spec.downcast_ref::<LoadBalancer>().into_iter().flat_map(LoadBalancer::vips);
            vips.map(Self::address).collect()
        }
    }
}

fn count<K: Ord + Clone>(counts: &mut OrdMap<K, usize>, key: K, change: isize) {
    match counts.get(&key).copied().unwrap_or_default().saturating_add_signed(change) {
        0 => counts.remove(&key),
        now => counts.insert(key, now),
    };
}

#[derive(Clone)]
pub struct Table<S> {
    by_id: OrdMap<Uuid, Row<S>>,
    /// Has the rows too, since looking each up would be most of the cost of a status.
    by_parent: OrdMap<(Option<Uuid>, u64, Uuid), Row<S>>,
    by_name: OrdSet<(Text, Option<Uuid>, Uuid)>,
    by_claim: OrdSet<(Claim, Uuid)>,
    parent_counts: OrdMap<Option<Uuid>, usize>,
    project_counts: OrdMap<Project, usize>,
}

impl<S> Default for Table<S> {
    fn default() -> Self {
        Self {
            by_id: OrdMap::new(),
            by_parent: OrdMap::new(),
            by_name: OrdSet::new(),
            by_claim: OrdSet::new(),
            parent_counts: OrdMap::new(),
            project_counts: OrdMap::new(),
        }
    }
}

impl<S: Spec> Table<S> {
    pub fn get(&self, id: Id<S>) -> Option<&Row<S>> {
        self.by_id.get(&id.uuid())
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = &Row<S>> {
        self.by_id.values()
    }

    pub fn starting_at(&self, first: Uuid) -> impl Iterator<Item = &Row<S>> {
        self.by_id.range(first..).map(|(_, row)| row)
    }

    /// Oldest first.
    pub fn children(&self, parent: Uuid) -> impl Iterator<Item = &Row<S>> {
        let range = (Some(parent), 0, Uuid::nil())..=(Some(parent), u64::MAX, Uuid::max());
        self.by_parent.range(range).map(|(_, row)| row)
    }

    /// The records called `name` under `parent`, or under any parent if `parent` is None.
    pub fn named(
        &self,
        name: &Text,
        parent: Option<Uuid>,
    ) -> impl Iterator<Item = &Row<S>> + use<'_, S> {
        let last = parent.or(Some(Uuid::max()));
        let range = (name.clone(), parent, Uuid::nil())..=(name.clone(), last, Uuid::max());
        self.by_name.range(range).filter_map(|(_, _, id)| self.by_id.get(id))
    }

    pub fn claiming(&self, claim: Claim) -> impl Iterator<Item = &Row<S>> {
        self.claiming_any([claim; 2])
    }

    pub fn claiming_any(&self, [first, last]: [Claim; 2]) -> impl Iterator<Item = &Row<S>> {
        let range = (first, Uuid::nil())..=(last, Uuid::max());
        self.by_claim.range(range).filter_map(|(_, id)| self.by_id.get(id))
    }

    pub fn count_under(&self, parent: Uuid) -> usize {
        self.parent_counts.get(&Some(parent)).copied().unwrap_or_default()
    }

    pub fn count_in(&self, project: &Project) -> usize {
        self.project_counts.get(project).copied().unwrap_or_default()
    }

    pub fn projects(&self) -> impl Iterator<Item = &Project> {
        self.project_counts.keys()
    }

    pub fn insert(&mut self, row: Row<S>) {
        let keys = |it: &Row<S>| {
            (
                it.spec.parent(),
                it.serial,
                it.spec.name().clone(),
                it.project_id.clone(),
                Claim::all(&it.spec),
            )
        };
        let (id, new) = (row.id.uuid(), keys(&row));
        if self.get(row.id).is_none_or(|old| keys(old) != new) {
            self.remove(row.id);
            let (parent, _, name, project, claims) = new;
            if !name.as_str().is_empty() {
                self.by_name.insert((name, parent, id));
            }
            self.by_claim.extend(claims.into_iter().map(|claim| (claim, id)));
            count(&mut self.parent_counts, parent, 1);
            count(&mut self.project_counts, project, 1);
        }
        self.by_parent.insert((row.spec.parent(), row.serial, id), row.clone());
        self.by_id.insert(id, row);
    }

    pub fn remove(&mut self, id: Id<S>) {
        if let Some(row) = self.by_id.remove(&id.uuid()) {
            self.by_parent.remove(&(row.spec.parent(), row.serial, id.uuid()));
            self.by_name.remove(&(row.spec.name().clone(), row.spec.parent(), id.uuid()));
            for claim in Claim::all(&row.spec) {
                self.by_claim.remove(&(claim, id.uuid()));
            }
            count(&mut self.parent_counts, row.spec.parent(), -1);
            count(&mut self.project_counts, row.project_id.clone(), -1);
        }
    }
}
