//! The records of one kind, indexed by id, parent, name and what they claim.

use std::any::Any;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use lbctl_api::model::{Id, Listener, LoadBalancer, Record, Spec};
use lbctl_api::value::{Ip, Port, Text};
use uuid::Uuid;

pub type Row<S> = Arc<Record<S>>;

/// Half of what a listener takes on a host: its port, or an address of its load balancer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Port(u16),
    Address(std::net::IpAddr),
}

impl Claim {
    pub fn port(port: Port) -> Self {
        Self::Port(port.get())
    }

    pub fn address(ip: Ip) -> Self {
        Self::Address(ip.get())
    }

    fn all(spec: &dyn Any) -> impl Iterator<Item = Self> {
        let port = spec.downcast_ref::<Listener>().map(|it| Self::port(it.protocol_port));
        let vips = spec.downcast_ref::<LoadBalancer>().into_iter().flat_map(LoadBalancer::vips);
        vips.map(Self::address).chain(port)
    }
}

#[derive(Clone)]
pub struct Table<S> {
    by_id: OrdMap<Uuid, Row<S>>,
    by_parent: OrdSet<(Option<Uuid>, u64, Uuid)>,
    by_name: OrdSet<(Text, Option<Uuid>, Uuid)>,
    by_claim: OrdSet<(Claim, Uuid)>,
}

impl<S> Default for Table<S> {
    fn default() -> Self {
        Self {
            by_id: OrdMap::new(),
            by_parent: OrdSet::new(),
            by_name: OrdSet::new(),
            by_claim: OrdSet::new(),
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
        self.by_parent.range(range).filter_map(|(_, _, id)| self.by_id.get(id))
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
        let range = (claim, Uuid::nil())..=(claim, Uuid::max());
        self.by_claim.range(range).filter_map(|(_, id)| self.by_id.get(id))
    }

    pub fn insert(&mut self, row: Row<S>) {
        self.remove(row.id);
        let (id, parent) = (row.id.uuid(), row.spec.parent());
        self.by_parent.insert((parent, row.serial, id));
        if !row.spec.name().as_str().is_empty() {
            self.by_name.insert((row.spec.name().clone(), parent, id));
        }
        self.by_claim.extend(Claim::all(&row.spec).map(|claim| (claim, id)));
        self.by_id.insert(id, row);
    }

    pub fn remove(&mut self, id: Id<S>) {
        if let Some(row) = self.by_id.remove(&id.uuid()) {
            self.by_parent.remove(&(row.spec.parent(), row.serial, id.uuid()));
            self.by_name.remove(&(row.spec.name().clone(), row.spec.parent(), id.uuid()));
            Claim::all(&row.spec).for_each(|claim| _ = self.by_claim.remove(&(claim, id.uuid())));
        }
    }
}
