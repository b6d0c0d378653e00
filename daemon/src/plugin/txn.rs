//! One change: edits to a private copy of the state, then the checks that every change must pass.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexSet;
use lbctl_api::model::*;
use lbctl_api::rules::{Check, check_tree};
use lbctl_api::text::{quoted, shell_word};
use lbctl_api::value::{Project, RequestId, Timestamp};
use lbctl_api::{Error, Result};
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use super::events::{EVENTS_KEPT, changes};
use super::live::Live;
use super::live::checkpoint::Checkpoint;
use super::records::*;
use super::state::{Row, State, Stored};
use super::{Caller, Options, Providers, Scheduler};
use crate::plugin::access::quotas;
use crate::plugin::cluster::{Deployment, placement};
use crate::store::Writes;
use crate::telemetry::Telemetry;

/// How many request ids are remembered.
const REQUESTS_KEPT: usize = 4096;

/// What a change may consult beside the state.
pub struct Context {
    pub live: Live,
    pub providers: Providers,
    pub scheduler: Box<dyn Scheduler>,
    pub telemetry: Telemetry,
    pub server: Option<String>,
    pub octavia: Option<String>,
    pub lease: Option<tokio::sync::watch::Receiver<crate::store::etcd::Standing>>,
}

impl Context {
    pub fn new(
        state: &State,
        Options { providers, scheduler, down_time, server, octavia, lease }: Options,
    ) -> Self {
        Self {
            live: Live::new(state, down_time),
            providers,
            scheduler,
            telemetry: Telemetry::default(),
            server,
            octavia,
            lease,
        }
    }
}

pub struct Txn<'a> {
    pub context: &'a Context,
    pub now: Timestamp,
    /// The RPC method that asked for the change.
    pub method: String,
    pub caller: Caller,
    /// Whether siblings may share a name.
    pub allows_namesakes: bool,
    pub(super) before: &'a State,
    pub(super) state: State,
    writes: Writes,
    /// Load balancers to wait for, and those of them that get a new revision.
    pub(super) concerned: BTreeSet<LbId>,
    pub(super) changed: BTreeSet<LbId>,
    subjects: BTreeSet<Uuid>,
    /// Whether it is live only once other hosts have let go.
    pub(super) moves: bool,
    /// The records written, in order.
    pub(super) touched: IndexSet<(Kind, Uuid)>,
}

impl<'a> Txn<'a> {
    pub fn new(before: &'a State, context: &'a Context, caller: Caller) -> Self {
        let mut state = before.clone();
        state.scope = caller.project().cloned();
        Self {
            caller,
            moves: false,
            allows_namesakes: false,
            method: String::new(),
            touched: IndexSet::new(),
            context,
            now: Timestamp::now(),
            before,
            state,
            writes: Writes::new(),
            concerned: BTreeSet::new(),
            changed: BTreeSet::new(),
            subjects: BTreeSet::new(),
        }
    }

    /// The state with this change's edits so far.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub(super) fn write(
        &mut self,
        prefix: &str,
        name: impl Display,
        value: &impl Serialize,
    ) -> Result<()> {
        let bytes = serde_json::to_vec(value).map_err(Error::internal)?;
        self.writes.insert(format!("{prefix}/{name}"), Some(bytes));
        Ok(())
    }

    pub(super) fn erase(&mut self, prefix: &str, name: impl Display) {
        self.writes.insert(format!("{prefix}/{name}"), None);
    }

    pub(super) fn next_serial(&mut self) -> Result<u64> {
        let serial = self.state.last_serial + 1;
        self.state.last_serial = serial;
        self.write(prefix::COUNTER, "serial", &serial)?;
        Ok(serial)
    }

    /// Makes the reply wait until `record` runs as desired, whether or not it changes.
    pub fn concern<S: Stored>(&mut self, record: &Record<S>) -> Option<LbId> {
        self.subjects.insert(self.state.deployed_as(record));
        let lb = S::loadbalancer(record, &self.state)?;
        self.concerned.insert(lb);
        Some(lb)
    }

    /// Marks `record`'s load balancer as changed, and gives the revision that it will have.
    fn touch<S: Stored>(&mut self, record: &Record<S>) -> Result<u64> {
        self.caller.check_project(&record.project_id)?;
        self.touched.insert((S::KIND, record.id.uuid()));
        let Some(lb) = self.concern(record) else { return Ok(0) };
        let deployment = self.before.deployments.get(&lb);
        if deployment.is_some_and(|deployment| deployment.deleting) {
            return Err(Error::conflict(format!(
                "load balancer {} is being deleted",
                self.state.label(lb)
            ))
            .hint("wait for its agent to confirm; `lbctl status` says what it waits for"));
        }
        self.changed.insert(lb);
        Ok(deployment.map_or(0, |deployment| deployment.revision) + 1)
    }

    /// Stores `record` as part of its load balancer's next revision.
    pub fn put<S: Stored>(&mut self, mut record: Record<S>) -> Result<Row<S>> {
        record.revision = self.touch(&record)?;
        if self.before.get(record.id).is_none() {
            record.created_revision = record.revision;
        }
        self.write(S::KIND.noun(), record.id, &record)?;
        let row = Arc::new(record);
        S::table_mut(&mut self.state).insert(row.clone());
        Ok(row)
    }

    /// Creates or changes a record. Its name is left for [`Self::check_name`], so that siblings
    /// can trade names.
    pub fn set<S: Stored + Check>(
        &mut self,
        id: Id<S>,
        project: &Project,
        spec: S,
    ) -> Result<Row<S>> {
        let now = self.now;
        let record = match self.state.get(id).cloned() {
            Some(row) if row.spec == spec => {
                self.concern(&row);
                return Ok(row);
            }
            Some(row) => Record { spec, updated_at: now, ..Record::clone(&row) },
            None => Record {
                id,
                project_id: project.clone(),
                serial: self.next_serial()?,
                created_at: now,
                updated_at: now,
                created_revision: 0,
                revision: 0,
                spec,
            },
        };
        record.spec.check()?;
        self.put(record)
    }

    pub fn insert<S: Stored + Check>(&mut self, project_id: Project, spec: S) -> Result<Row<S>> {
        let row = self.set(Id::random(), &project_id, spec)?;
        self.check_name(&row).map(|()| row)
    }

    pub fn update<S: Stored + Check>(&mut self, row: &Row<S>, spec: S) -> Result<Row<S>> {
        let updated = self.set(row.id, &row.project_id, spec)?;
        if updated.spec.name() != row.spec.name() {
            self.check_name(&updated)?;
        }
        Ok(updated)
    }

    /// Changes some fields of a record.
    pub fn edit<S: Stored + Check>(
        &mut self,
        row: &Row<S>,
        change: impl FnOnce(&mut S),
    ) -> Result<Row<S>> {
        let mut spec = row.spec.clone();
        change(&mut spec);
        self.update(row, spec)
    }

    /// Remove children before their parents, which lead to the load balancer.
    pub fn remove<S: Stored>(&mut self, record: &Record<S>) -> Result<()> {
        self.touch(record)?;
        self.erase(S::KIND.noun(), record.id);
        S::table_mut(&mut self.state).remove(record.id);
        Ok(())
    }

    pub fn check_name<S: Stored>(
        &self,
        Record { id, project_id, spec, .. }: &Record<S>,
    ) -> Result<()> {
        let is_kept = self.before.get(*id).is_some_and(|was| was.spec.name() == spec.name());
        if !self.allows_namesakes
            && !is_kept
            && self
                .state
                .siblings_named::<S>(spec.name(), spec.parent(), project_id)
                .any(|other| other.id != *id)
        {
            return Err(Error::conflict(format!(
                "{} {} already exists",
                S::KIND,
                quoted(spec.name().as_str())
            ))
            .field("name")
            .hint(format!(
                "choose another name, or change it with `lbctl {} update`",
                S::KIND.command()
            )));
        }
        Ok(())
    }

    pub fn edit_deployment(
        &mut self,
        lb: &Record<LoadBalancer>,
        change: impl FnOnce(&mut Deployment),
    ) -> Result<()> {
        self.touch(lb)?;
        self.amend_deployment(lb.id, change)
    }

    /// For bookkeeping, which makes no new revision.
    pub(super) fn amend_deployment(
        &mut self,
        id: LbId,
        change: impl FnOnce(&mut Deployment),
    ) -> Result<()> {
        let mut deployment = self.state.deployments.get(&id).cloned().unwrap_or_default();
        change(&mut deployment);
        self.concerned.insert(id);
        self.write(prefix::DEPLOYMENT, id, &deployment)?;
        self.state.set_deployment(id, Some(deployment));
        Ok(())
    }

    /// Stores the state of a pool's rollout, or with none forgets it.
    pub fn put_rollout(&mut self, pool: &Record<Pool>, rollout: Option<Rollout>) -> Result<()> {
        if self.state.rollout(pool) != rollout.as_ref() {
            self.touch(pool)?;
            let rollouts =
                &mut self.state.deployments.entry(pool.spec.loadbalancer_id).or_default().rollouts;
            match rollout {
                Some(rollout) => rollouts.insert(pool.id, rollout),
                None => rollouts.remove(&pool.id),
            };
        }
        Ok(())
    }

    /// Fails unless the change concerns one load balancer, which was at `expected` before it.
    pub fn require_revision(&self, expected: u64) -> Result<()> {
        let (Some(lb), 1) = (self.concerned.first(), self.concerned.len()) else {
            let problem = format!("this change concerns {} load balancers", self.concerned.len());
            return Err(
                Error::invalid("if_revision", problem).hint("use it for a change to exactly one")
            );
        };
        let (found, name) = (
            self.before.revision(*lb),
            self.state.get(*lb).or(self.before.get(*lb)).map(|lb| lb.label()),
        );
        if found == expected {
            return Ok(());
        }
        let name = name.unwrap_or_default();
        Err(Error::conflict(format!("load balancer {name} is at revision {found}, not {expected}"))
            .field("if_revision")
            .hint(format!("`lbctl history {}` shows what has changed", shell_word(&name))))
    }

    /// Drops the last records of a load balancer that owns nothing and runs nowhere.
    pub fn forget(&mut self, id: LbId) {
        self.concerned.insert(id);
        self.changed.remove(&id);
        self.touched.insert((Kind::LoadBalancer, id.uuid()));
        for prefix in [Kind::LoadBalancer.noun(), prefix::DEPLOYMENT, prefix::CHECKPOINT] {
            self.erase(prefix, id);
        }
        self.state.loadbalancers.remove(id);
        self.state.set_deployment(id, None);
        self.state.checkpoints.remove(&id);
        self.forget_history(id);
    }

    pub fn put_checkpoint(&mut self, id: LbId, checkpoint: Checkpoint) -> Result<()> {
        self.write(prefix::CHECKPOINT, id, &checkpoint)?;
        self.state.checkpoints.insert(id, Arc::new(checkpoint));
        Ok(())
    }

    pub fn put_agent(&mut self, agent: AgentRecord) -> Result<()> {
        if self.state.agents.get(&agent.host) != Some(&agent) {
            self.write(prefix::AGENT, &agent.host, &agent)?;
            self.state.set_agent(&agent.host.clone(), Some(agent));
        }
        Ok(())
    }

    pub fn remove_agent(&mut self, agent: &AgentRecord) {
        self.erase(prefix::AGENT, &agent.host);
        self.state.set_agent(&agent.host, None);
    }

    /// Adds to the event log, in this change's caller's name.
    pub fn log(&mut self, mut event: Event) -> Result<()> {
        event.id = self.state.last_event() + 1;
        (event.uid, event.user) = (self.caller.uid(), self.caller.name());
        self.write(prefix::EVENT, event.id, &event)?;
        self.state.events.insert(event.id, Arc::new(event));
        if self.state.events.len() > EVENTS_KEPT
            && let Some((oldest, _)) = self.state.events.get_min().cloned()
        {
            self.state.events.remove(&oldest);
            self.erase(prefix::EVENT, oldest);
        }
        Ok(())
    }

    /// Validates and schedules each changed load balancer, and raises its revision.
    pub fn seal(&mut self, value: Value) -> Result<Receipt> {
        for id in self.changed.clone() {
            let Some(tree) = self.state.tree(id) else { continue };
            let provider = self.context.providers.get(&tree.loadbalancer.spec.provider)?;
            check_tree(&tree, provider)?;
            placement::settle(self, &tree)?;
            let now = self.now;
            self.amend_deployment(id, |deployment| {
                deployment.rollouts.retain(|pool, _| tree.pool(*pool).is_some());
                (deployment.revision, deployment.changed_at) = (deployment.revision + 1, now);
            })?;
        }
        quotas::check(self)?;
        let touched: Vec<_> = self.touched.drain(..).collect();
        let events = changes::describe(self.before, &self.state, &touched);
        self.record_history(&touched, &events)?;
        events.into_iter().try_for_each(|event| self.log(event))?;
        Ok(Receipt {
            value,
            changed: !self.writes.is_empty(),
            revisions: self.concerned.iter().map(|id| (*id, self.state.revision(*id))).collect(),
            subjects: std::mem::take(&mut self.subjects),
            moves: self.moves,
        })
    }

    /// Stores a request's receipt in the same commit as its change.
    pub fn remember(&mut self, id: RequestId, fingerprint: u64, receipt: Receipt) -> Result<()> {
        let request = RequestRecord { id, serial: self.next_serial()?, fingerprint, receipt };
        self.write(prefix::REQUEST, &request.id, &request)?;
        self.state.remember(request);
        if self.state.requests.len() > REQUESTS_KEPT
            && let Some((serial, oldest)) = self.state.requests_by_age.get_min().cloned()
        {
            self.state.requests_by_age.remove(&serial);
            self.state.requests.remove(&oldest);
            self.erase(prefix::REQUEST, oldest);
        }
        Ok(())
    }

    pub fn finish(mut self) -> (State, Writes) {
        self.state.scope = None;
        (self.state, self.writes)
    }
}
