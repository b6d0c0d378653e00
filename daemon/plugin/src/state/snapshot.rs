//! Everything stored, in memory. Copies share structure, so a snapshot costs nothing.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use lbctl_api::model::*;
use lbctl_api::value::{Endpoint, HostName, Name, Project, Secret, Text};
use lbctl_api::{for_kind, with_kinds};
use tokio::sync::watch;
use uuid::Uuid;

use super::checkpoint::Checkpoint;
use super::deployment::Deployment;
use super::edits::{Edits, Leaf};
use super::history::Deleted;
use super::history::HistoryEntry;
use super::orders::{AcmeAccount, Order};
use super::records::{AgentRecord, AuthorityRecord, NetworkRecord};
use super::requests::Requests;
use super::rollout::Rollout;
use super::table::{Claim, Row, Table};

macro_rules! declare_state {
    ($($kind:ident: $noun:literal, $plural:ident, $command:literal, $title:literal;)+) => {
        #[derive(Clone, Default)]
        pub struct State {
            $(pub $plural: Table<$kind>,)+
            pub pems: OrdMap<CertificateId, Secret>,
            /// What each certificate was before its last update.
            pub previous_pems: OrdMap<CertificateId, Secret>,
            pub orders: OrdMap<CertificateId, Order>,
            pub acme_accounts: Arc<[AcmeAccount]>,
            pub deployments: OrdMap<LbId, Deployment>,
            /// Indexes of the deployments, which [`Self::set_deployment`] keeps.
            bindings: OrdSet<(HostName, Uuid)>,
            bound_counts: OrdMap<HostName, usize>,
            pub moving: OrdSet<LbId>,
            pub spreading: OrdSet<LbId>,
            pub deleting: OrdSet<LbId>,
            pub rolling: OrdSet<LbId>,
            pub edits: OrdMap<LbId, Edits>,
            /// How each pool's last rollout ended.
            pub last_rollouts: OrdMap<PoolId, Arc<Rollout>>,
            pub deleted: OrdMap<LbId, Arc<Deleted>>,
            pub checkpoints: OrdMap<LbId, Arc<Checkpoint>>,
            pub agents: OrdMap<HostName, AgentRecord>,
            /// Agents and tokens, by the hash of their secrets.
            pub credentials: OrdMap<String, HostName>,
            pub tokens: OrdMap<String, TokenView>,
            pub authority: Option<Arc<AuthorityRecord>>,
            pub networks: OrdMap<Name, NetworkRecord>,
            pub quotas: OrdMap<Project, Quota>,
            pub bounds: OrdMap<Project, Bounds>,
            pub project_defaults: Arc<ProjectDefaults>,
            pub requests: Requests,
            pub events: OrdMap<u64, Arc<Event>>,
            pub history: OrdMap<(LbId, u64), Arc<HistoryEntry>>,
            pub last_serial: u64,
            /// Never stored. In a copy made for one project's caller, lookups and lists see only
            /// that project.
            pub scope: Option<Project>,
        }

        $(impl Stored for $kind {
            fn table(state: &State) -> &Table<Self> {
                &state.$plural
            }

            fn table_mut(state: &mut State) -> &mut Table<Self> {
                &mut state.$plural
            }
        })+
    };
}
with_kinds!(declare_state);

/// A resource that has a table.
pub trait Stored: Spec {
    fn table(state: &State) -> &Table<Self>;

    fn table_mut(state: &mut State) -> &mut Table<Self>;

    /// The load balancer that owns `record`. None for a monitor or a certificate.
    fn loadbalancer(record: &Record<Self>, state: &State) -> Option<LbId> {
        match (Self::KIND, Self::KIND.parent()) {
            (Kind::LoadBalancer, _) => Some(record.id.uuid().into()),
            (Kind::Monitor, _) | (_, None) => None,
            (_, Some(Kind::LoadBalancer)) => record.spec.parent().map(LbId::from),
            (_, Some(parent)) => {
                for_kind!(parent, P => P::loadbalancer(state.get(record.spec.parent()?.into())?, state))
            }
        }
    }
}

/// A handle that reads the latest committed state.
#[derive(Clone)]
pub struct Snapshots(pub watch::Receiver<Arc<State>>);

impl Snapshots {
    pub fn latest(&self) -> Arc<State> {
        self.0.borrow().clone()
    }

    /// Lets a controller that has nothing to do sleep. Returns now and then, so it is not taken as stuck.
    pub async fn rest_until_after(&self, seen: &Arc<State>) {
        let mut changes = self.0.clone();
        let changed = changes.wait_for(|state| !Arc::ptr_eq(state, seen));
        let _ = tokio::time::timeout(std::time::Duration::from_secs(10), changed).await;
    }
}

impl State {
    pub fn set_deployment(&mut self, id: LbId, deployment: Option<Deployment>) {
        if let Some(old) = self.deployments.remove(&id) {
            old.hosts().for_each(|host| _ = self.bindings.remove(&(host.clone(), id.uuid())));
            old.agents
                .iter()
                .for_each(|host| *self.bound_counts.entry(host.clone()).or_insert(1) -= 1);
        }
        self.moving.remove(&id);
        self.spreading.remove(&id);
        self.deleting.remove(&id);
        self.rolling.remove(&id);
        if let Some(deployment) = deployment {
            self.bindings.extend(deployment.hosts().map(|host| (host.clone(), id.uuid())));
            deployment
                .agents
                .iter()
                .for_each(|host| *self.bound_counts.entry(host.clone()).or_default() += 1);
            self.moving.extend((!deployment.leaving.is_empty()).then_some(id));
            self.spreading.extend(deployment.may_spread().then_some(id));
            self.deleting.extend(deployment.deleting.then_some(id));
            self.rolling.extend((!deployment.rollouts.is_empty()).then_some(id));
            self.deployments.insert(id, deployment);
        } else {
            self.edits.remove(&id);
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

    pub fn get<S: Stored>(&self, id: Id<S>) -> Option<&Row<S>> {
        S::table(self).get(id)
    }

    pub fn children<S: Stored, Parent>(&self, parent: Id<Parent>) -> impl Iterator<Item = &Row<S>> {
        S::table(self).children(parent.uuid())
    }

    /// The records called `name` under `parent`, or at the top level of `project` if `parent` is
    /// None.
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
        let deleted = || self.deleted.get(&id).map_or(0, |deleted| deleted.revision);
        self.deployments.get(&id).map_or_else(deleted, |deployment| deployment.revision)
    }

    /// What has changed in a load balancer after `revision`, if that is only leaves.
    pub fn leaves_since(&self, id: LbId, revision: u64) -> Option<BTreeSet<Leaf>> {
        self.edits.get(&id)?.between(revision, self.revision(id))
    }

    /// In one pool, or in any.
    pub fn members_at<'a>(
        &'a self,
        endpoint: &Endpoint,
        pool: Option<PoolId>,
    ) -> impl Iterator<Item = &'a Row<Member>> + use<'a> {
        let (claims, endpoint) = (Claim::endpoint(endpoint, pool.map(Id::uuid)), endpoint.clone());
        self.members.claiming_any(claims).filter(move |it| {
            it.spec.endpoint() == endpoint && pool.is_none_or(|pool| it.spec.pool_id == pool)
        })
    }

    pub fn is_deleting(&self, id: LbId) -> bool {
        self.deleting.contains(&id)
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

    /// Whether every listener in front of the pool passes it HTTP requests.
    pub fn is_http(&self, pool: &Record<Pool>) -> bool {
        self.listeners_of(pool)
            .all(|listener| pool.spec.is_http_behind(Some(listener.spec.protocol)))
    }

    /// The listener's default pool, and the pools that its policies forward to.
    pub fn pools_behind<'a>(
        &'a self,
        listener: &Record<Listener>,
    ) -> impl Iterator<Item = PoolId> + use<'a> {
        let routed =
            self.l7policies.children(listener.id.uuid()).flat_map(|policy| policy.spec.pools());
        listener.spec.default_pool_id.into_iter().chain(routed)
    }

    /// In order of position.
    pub fn policies_of(&self, listener: ListenerId) -> Vec<Row<Policy>> {
        let mut policies: Vec<Row<Policy>> = self.children(listener).cloned().collect();
        policies.sort_by_key(|policy| policy.spec.position);
        policies
    }

    /// The id under which an agent reports a failure of `record`. Policies and rules are reported
    /// as their listener.
    pub fn deployed_as<S: Spec>(&self, record: &Record<S>) -> Uuid {
        let parent = record.spec.parent().filter(|_| matches!(S::KIND, Kind::Policy | Kind::Rule));
        parent.map_or(record.id.uuid(), |id| {
            self.l7policies.get(id.into()).map_or(id, |policy| policy.spec.listener_id.uuid())
        })
    }

    /// Oldest first.
    pub fn pools_of(&self, monitor: &Record<Monitor>) -> Vec<Row<Pool>> {
        let mut pools: Vec<_> =
            self.pools.claiming(Claim::Use(monitor.id.uuid())).cloned().collect();
        pools.sort_by_key(|pool| pool.serial);
        pools
    }

    pub fn agents_of(&self, id: LbId) -> &[HostName] {
        self.deployments.get(&id).map_or(&[], |deployment| &deployment.agents)
    }

    /// The load balancers that `host` runs, including those that are moving off it.
    pub fn hosted_by<'a>(&'a self, host: &HostName) -> impl Iterator<Item = LbId> + use<'a> {
        self.bindings
            .range((host.clone(), Uuid::nil())..=(host.clone(), Uuid::max()))
            .map(|(_, id)| (*id).into())
    }

    pub fn bound_to<'a>(&'a self, host: &'a HostName) -> impl Iterator<Item = LbId> + 'a {
        self.hosted_by(host)
            .filter(|id| !self.moving.contains(id) || self.agents_of(*id).contains(host))
    }

    pub fn count_bound_to(&self, host: &HostName) -> usize {
        self.bound_counts.get(host).copied().unwrap_or_default()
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
            challenges: Vec::new(),
            member_cidrs: self.bounds_of(&self.get(id)?.project_id).member_cidrs.clone(),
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

    pub fn rollout(&self, pool: &Record<Pool>) -> Option<&Rollout> {
        self.deployments.get(&pool.spec.loadbalancer_id)?.rollouts.get(&pool.id)
    }

    /// The member as its proxy runs it: a rollout's settings lie over the member's own.
    pub fn effective<'a>(&self, member: &'a Record<Member>) -> Cow<'a, Member> {
        let pool = self.get(member.spec.pool_id).filter(|_| !self.rolling.is_empty());
        match pool.and_then(|pool| self.rollout(pool)?.overlay.as_ref()?.get(&member.id)) {
            Some(setting) => Cow::Owned(setting.over(&member.spec)),
            None => Cow::Borrowed(&member.spec),
        }
    }

    /// Like [`Self::tree`], with the members as their proxy runs them, and the challenges to answer.
    pub fn effective_tree(&self, id: LbId) -> Option<Tree> {
        let mut tree = self.tree(id)?;
        let orders = self.orders.values().filter(|order| order.answered_by.contains(&id));
        tree.challenges = orders.flat_map(|order| order.answers.clone()).collect();
        for branch in tree.pools.iter_mut().filter(|branch| self.rollout(&branch.pool).is_some()) {
            for member in &mut branch.members {
                Arc::make_mut(member).spec = self.effective(member).into_owned();
            }
        }
        Some(tree)
    }

    /// Newest first.
    pub fn history_of(&self, lb: LbId) -> impl Iterator<Item = (u64, &Arc<HistoryEntry>)> {
        self.history
            .range((lb, 0)..=(lb, u64::MAX))
            .rev()
            .map(|((_, revision), entry)| (*revision, entry))
    }

    pub fn acme_account(&self, directory: &str, owner: &str) -> Option<&AcmeAccount> {
        self.acme_accounts.iter().find(|it| it.directory == directory && it.owner == owner)
    }

    /// An account shows that someone once accepted them.
    pub fn has_accepted_terms(&self, directory: &str) -> bool {
        self.acme_accounts.iter().any(|it| it.directory == directory)
    }

    pub fn last_event(&self) -> u64 {
        self.events.get_max().map_or(0, |(id, _)| *id)
    }

    /// The listeners and pools that name a certificate.
    pub fn certificate_users(&self, id: CertificateId) -> (Vec<Row<Listener>>, Vec<Row<Pool>>) {
        let claim = Claim::Use(id.uuid());
        (
            self.listeners.claiming(claim).cloned().collect(),
            self.pools.claiming(claim).cloned().collect(),
        )
    }
}
