//! Everything stored, in memory. Copies share structure, so a snapshot costs nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use lbctl_api::model::*;
use lbctl_api::value::{HostName, Name, Project, RequestId, Secret, Text};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::live::checkpoint::Checkpoint;
use super::records::*;
use super::release::history;
use crate::plugin::cluster::Deployment;
use crate::store::{Records, StoreError};

pub type Row<S> = Arc<Record<S>>;

#[derive(Clone)]
pub struct Table<S> {
    by_id: OrdMap<Uuid, Row<S>>,
    by_parent: OrdSet<(Option<Uuid>, u64, Uuid)>,
    by_name: OrdSet<(Text, Option<Uuid>, Uuid)>,
}

impl<S> Default for Table<S> {
    fn default() -> Self {
        Self { by_id: OrdMap::new(), by_parent: OrdSet::new(), by_name: OrdSet::new() }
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

    /// Those called `name`, under `parent` or with none given anywhere.
    pub fn named(
        &self,
        name: &Text,
        parent: Option<Uuid>,
    ) -> impl Iterator<Item = &Row<S>> + use<'_, S> {
        let last = parent.or(Some(Uuid::max()));
        let range = (name.clone(), parent, Uuid::nil())..=(name.clone(), last, Uuid::max());
        self.by_name.range(range).filter_map(|(_, _, id)| self.by_id.get(id))
    }

    pub fn insert(&mut self, row: Row<S>) {
        self.remove(row.id);
        let (id, parent) = (row.id.uuid(), row.spec.parent());
        self.by_parent.insert((parent, row.serial, id));
        if !row.spec.name().as_str().is_empty() {
            self.by_name.insert((row.spec.name().clone(), parent, id));
        }
        self.by_id.insert(id, row);
    }

    pub fn remove(&mut self, id: Id<S>) {
        if let Some(row) = self.by_id.remove(&id.uuid()) {
            self.by_parent.remove(&(row.spec.parent(), row.serial, id.uuid()));
            self.by_name.remove(&(row.spec.name().clone(), row.spec.parent(), id.uuid()));
        }
    }
}

#[derive(Clone, Default)]
pub struct State {
    pub loadbalancers: Table<LoadBalancer>,
    pub listeners: Table<Listener>,
    pub pools: Table<Pool>,
    pub members: Table<Member>,
    pub monitors: Table<Monitor>,
    pub policies: Table<Policy>,
    pub rules: Table<Rule>,
    pub certificates: Table<Certificate>,
    pub pems: OrdMap<CertificateId, Secret>,
    pub deployments: OrdMap<LbId, Deployment>,
    /// Three indexes of the deployments, which [`Self::set_deployment`] keeps.
    bindings: OrdSet<(HostName, Uuid)>,
    pub moving: OrdSet<LbId>,
    pub spreading: OrdSet<LbId>,
    pub checkpoints: OrdMap<LbId, Arc<Checkpoint>>,
    pub agents: OrdMap<HostName, AgentRecord>,
    /// Agents and tokens, by the hash of their secrets.
    pub credentials: OrdMap<String, HostName>,
    pub tokens: OrdMap<String, TokenView>,
    pub authority: Option<Arc<AuthorityRecord>>,
    pub networks: OrdMap<Name, NetworkRecord>,
    pub quotas: OrdMap<Project, Quota>,
    pub requests: OrdMap<RequestId, Arc<RequestRecord>>,
    pub requests_by_age: OrdMap<u64, RequestId>,
    pub events: OrdMap<u64, Arc<Event>>,
    pub history: OrdMap<(LbId, u64), Arc<history::Entry>>,
    pub last_serial: u64,
    /// Never stored. In a copy made for one project's caller, lookups and lists see only that project.
    pub scope: Option<Project>,
}

/// Calls a function that is generic over the resource, for the one that `kind` names.
macro_rules! for_kind {
    ($kind:expr, $function:ident($($argument:expr),*)) => {
        match $kind {
            Kind::LoadBalancer => $function::<LoadBalancer>($($argument),*),
            Kind::Listener => $function::<Listener>($($argument),*),
            Kind::Pool => $function::<Pool>($($argument),*),
            Kind::Member => $function::<Member>($($argument),*),
            Kind::Monitor => $function::<Monitor>($($argument),*),
            Kind::Policy => $function::<Policy>($($argument),*),
            Kind::Rule => $function::<Rule>($($argument),*),
            Kind::Certificate => $function::<Certificate>($($argument),*),
        }
    };
}

pub(super) use for_kind;

/// A resource that has a table.
pub trait Stored: Spec {
    fn table(state: &State) -> &Table<Self>;
    fn table_mut(state: &mut State) -> &mut Table<Self>;
    /// The load balancer that owns it. A monitor has none; it reaches them through its pools.
    fn loadbalancer(record: &Record<Self>, state: &State) -> Option<LbId>;
}

macro_rules! stored {
    ($spec:ty, $table:ident, $loadbalancer:expr) => {
        impl Stored for $spec {
            fn table(state: &State) -> &Table<Self> {
                &state.$table
            }

            fn table_mut(state: &mut State) -> &mut Table<Self> {
                &mut state.$table
            }

            fn loadbalancer(record: &Record<Self>, state: &State) -> Option<LbId> {
                let find: fn(&Record<Self>, &State) -> Option<LbId> = $loadbalancer;
                find(record, state)
            }
        }
    };
}

stored!(LoadBalancer, loadbalancers, |lb, _| Some(lb.id));
stored!(Listener, listeners, |listener, _| Some(listener.spec.loadbalancer_id));
stored!(Pool, pools, |pool, _| Some(pool.spec.loadbalancer_id));
stored!(Member, members, |member, state| Some(
    state.get(member.spec.pool_id)?.spec.loadbalancer_id
));
stored!(Monitor, monitors, |_, _| None);
stored!(Policy, policies, |policy, state| Some(
    state.get(policy.spec.listener_id)?.spec.loadbalancer_id
));
stored!(Rule, rules, |rule, state| Policy::loadbalancer(state.get(rule.spec.l7policy_id)?, state));
stored!(Certificate, certificates, |_, _| None);

impl State {
    pub fn from_records(records: Records) -> Result<Self, StoreError> {
        let mut state = Self::default();
        for (key, value) in records {
            state
                .load(&key, &value)
                .map_err(|cause| StoreError::Damaged(format!("record {key}: {cause}")))?;
        }
        Ok(state)
    }

    fn load(&mut self, key: &str, value: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        fn read<T: DeserializeOwned>(value: &[u8]) -> serde_json::Result<T> {
            serde_json::from_slice(value)
        }

        let (kind, name) = key.split_once('/').unwrap_or((key, ""));
        match kind {
            "loadbalancer" => self.loadbalancers.insert(read(value)?),
            "listener" => self.listeners.insert(read(value)?),
            "pool" => self.pools.insert(read(value)?),
            "member" => self.members.insert(read(value)?),
            "monitor" => self.monitors.insert(read(value)?),
            "l7policy" => self.policies.insert(read(value)?),
            "l7rule" => self.rules.insert(read(value)?),
            "certificate" => self.certificates.insert(read(value)?),
            prefix::PEM => drop(self.pems.insert(name.parse::<Uuid>()?.into(), read(value)?)),
            prefix::DEPLOYMENT => {
                self.set_deployment(name.parse::<Uuid>()?.into(), Some(read(value)?))
            }
            prefix::CHECKPOINT => {
                drop(self.checkpoints.insert(name.parse::<Uuid>()?.into(), read(value)?))
            }
            prefix::AGENT => self.set_agent(&name.parse()?, Some(read(value)?)),
            prefix::TOKEN => drop(self.tokens.insert(name.into(), read(value)?)),
            prefix::AUTHORITY => self.authority = Some(read(value)?),
            prefix::NETWORK => drop(self.networks.insert(name.parse()?, read(value)?)),
            prefix::QUOTA => drop(self.quotas.insert(name.parse()?, read(value)?)),
            prefix::REQUEST => self.remember(read(value)?),
            prefix::EVENT => drop(self.events.insert(name.parse()?, read(value)?)),
            prefix::HISTORY => {
                let (lb, revision) = name.split_once('/').ok_or("it names no revision")?;
                self.history.insert((lb.parse::<Uuid>()?.into(), revision.parse()?), read(value)?);
            }
            prefix::COUNTER => self.last_serial = read(value)?,
            _ => return Err("its kind is unknown".into()),
        }
        Ok(())
    }

    pub fn set_deployment(&mut self, id: LbId, deployment: Option<Deployment>) {
        for host in self.deployments.remove(&id).iter().flat_map(Deployment::hosts) {
            self.bindings.remove(&(host.clone(), id.uuid()));
        }
        self.moving.remove(&id);
        self.spreading.remove(&id);
        if let Some(deployment) = deployment {
            self.bindings.extend(deployment.hosts().map(|host| (host.clone(), id.uuid())));
            self.moving.extend((!deployment.leaving.is_empty()).then_some(id));
            self.spreading.extend(deployment.may_spread().then_some(id));
            self.deployments.insert(id, deployment);
        }
    }

    pub fn set_agent(&mut self, host: &HostName, agent: Option<AgentRecord>) {
        if let Some(credential) = self.agents.remove(host).and_then(|old| old.credential) {
            self.credentials.remove(&credential);
        }
        if let Some(agent) = agent {
            self.credentials.extend(agent.credential.clone().map(|hash| (hash, host.clone())));
            self.agents.insert(host.clone(), agent);
        }
    }

    pub fn sees<S>(&self, record: &Record<S>) -> bool {
        self.scope.as_ref().is_none_or(|scope| record.project_id == *scope)
    }

    pub fn remember(&mut self, request: RequestRecord) {
        self.requests_by_age.insert(request.serial, request.id.clone());
        self.requests.insert(request.id.clone(), Arc::new(request));
    }

    pub fn get<S: Stored>(&self, id: Id<S>) -> Option<&Row<S>> {
        S::table(self).get(id)
    }

    pub fn children<S: Stored, Parent>(&self, parent: Id<Parent>) -> impl Iterator<Item = &Row<S>> {
        S::table(self).children(parent.uuid())
    }

    /// Those called `name` under `parent`, or with none directly in the project.
    pub fn siblings_named<'a, S: Stored>(
        &'a self,
        name: &Text,
        parent: Option<Uuid>,
        project: &'a Project,
    ) -> impl Iterator<Item = &'a Row<S>> + use<'a, S> {
        S::table(self).named(name, parent).filter(move |row| {
            row.spec.parent() == parent && row.project_id == *project && self.sees(row)
        })
    }

    pub fn revision(&self, id: LbId) -> u64 {
        self.deployments.get(&id).map_or(0, |deployment| deployment.revision)
    }

    pub fn is_deleting(&self, id: LbId) -> bool {
        self.deployments.get(&id).is_some_and(|deployment| deployment.deleting)
    }

    pub fn label<S: Stored>(&self, id: Id<S>) -> String {
        self.get(id).map_or_else(|| id.short(), |row| row.label())
    }

    pub fn listeners_of<'a>(
        &'a self,
        pool: &'a Record<Pool>,
    ) -> impl Iterator<Item = &'a Row<Listener>> {
        let listeners = self.listeners.children(pool.spec.loadbalancer_id.uuid());
        listeners.filter(|listener| self.pools_behind(listener).any(|other| other == pool.id))
    }

    /// Its default pool, and those that its policies lead to.
    pub fn pools_behind<'a>(
        &'a self,
        listener: &Record<Listener>,
    ) -> impl Iterator<Item = PoolId> + use<'a> {
        let routed = self
            .policies
            .children(listener.id.uuid())
            .filter_map(|policy| policy.spec.redirect_pool_id);
        listener.spec.default_pool_id.into_iter().chain(routed)
    }

    /// In order of position.
    pub fn policies_of(&self, listener: ListenerId) -> Vec<Row<Policy>> {
        let mut policies: Vec<Row<Policy>> = self.children(listener).cloned().collect();
        policies.sort_by_key(|policy| policy.spec.position);
        policies
    }

    /// What an agent speaks of when `record` does not run as desired: a route is part of its listener.
    pub fn deployed_as<S: Spec>(&self, record: &Record<S>) -> Uuid {
        let parent = record.spec.parent().filter(|_| matches!(S::KIND, Kind::Policy | Kind::Rule));
        parent.map_or(record.id.uuid(), |id| {
            self.policies.get(id.into()).map_or(id, |policy| policy.spec.listener_id.uuid())
        })
    }

    /// Oldest first.
    pub fn pools_of(&self, monitor: &Record<Monitor>) -> Vec<Row<Pool>> {
        let uses_it = |pool: &&Row<Pool>| pool.spec.healthmonitor_id == Some(monitor.id);
        let mut pools: Vec<_> = match monitor.spec.owner_pool_id {
            Some(owner) => self.get(owner).into_iter().filter(uses_it).cloned().collect(),
            None => self.pools.iter().filter(uses_it).cloned().collect(),
        };
        pools.sort_by_key(|pool| pool.serial);
        pools
    }

    pub fn agents_of(&self, id: LbId) -> &[HostName] {
        self.deployments.get(&id).map_or(&[], |deployment| &deployment.agents)
    }

    /// What it runs, or is still giving up.
    pub fn hosted_by<'a>(&'a self, host: &HostName) -> impl Iterator<Item = LbId> + use<'a> {
        self.bindings
            .range((host.clone(), Uuid::nil())..=(host.clone(), Uuid::max()))
            .map(|(_, id)| (*id).into())
    }

    pub fn bound_to<'a>(&'a self, host: &'a HostName) -> impl Iterator<Item = LbId> + 'a {
        self.hosted_by(host)
            .filter(|id| !self.moving.contains(id) || self.agents_of(*id).contains(host))
    }

    pub fn hosts_of(&self, id: LbId) -> impl Iterator<Item = &HostName> {
        self.deployments.get(&id).into_iter().flat_map(Deployment::hosts)
    }

    pub fn tree(&self, id: LbId) -> Option<Tree> {
        let branch = |pool: &Row<Pool>| PoolTree {
            pool: pool.clone(),
            monitor: pool.spec.healthmonitor_id.and_then(|id| self.get(id)).cloned(),
            members: self.children(pool.id).cloned().collect(),
        };
        let listeners = || self.children::<Listener, _>(id);
        let policies = listeners().flat_map(|listener| self.policies_of(listener.id));
        let of_pools = self.children::<Pool, _>(id).flat_map(|pool| pool.spec.certificates());
        let certificates: BTreeSet<_> =
            listeners().flat_map(|listener| listener.spec.certificates()).chain(of_pools).collect();
        Some(Tree {
            policies: policies
                .map(|policy| PolicyTree {
                    rules: self.children(policy.id).cloned().collect(),
                    policy,
                })
                .collect(),
            certificates: certificates.into_iter().filter_map(|id| self.get(id).cloned()).collect(),
            loadbalancer: self.get(id)?.clone(),
            listeners: self.children(id).cloned().collect(),
            pools: self.children(id).map(branch).collect(),
        })
    }
}
