//! One change: edits to a private copy of the state, then the checks that every change must pass.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexSet;
use lbctl_api::model::*;
use lbctl_api::rules::{Check, check_tree};
use lbctl_api::text::quoted;
use lbctl_api::value::{Project, RequestId, Timestamp};
use lbctl_api::{Error, Result};
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use super::checkpoint::Checkpoint;
use super::events::{EVENTS_KEPT, changes};
use super::live::Live;
use super::records::*;
use super::state::{Row, State, Stored};
use super::{Caller, Providers, Scheduler, scheduler};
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
}

pub struct Txn<'a> {
    pub context: &'a Context,
    pub now: Timestamp,
    caller: Caller,
    before: &'a State,
    state: State,
    writes: Writes,
    /// Load balancers to wait for, and those of them that get a new revision.
    concerned: BTreeSet<LbId>,
    changed: BTreeSet<LbId>,
    subjects: BTreeSet<Uuid>,
    /// The records written, in order.
    touched: IndexSet<(Kind, Uuid)>,
}

impl<'a> Txn<'a> {
    pub fn new(before: &'a State, context: &'a Context, caller: Caller) -> Self {
        Self {
            caller,
            touched: IndexSet::new(),
            context,
            now: Timestamp::now(),
            before,
            state: before.clone(),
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

    fn write(&mut self, prefix: &str, name: impl Display, value: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(value).map_err(Error::internal)?;
        self.writes.insert(format!("{prefix}/{name}"), Some(bytes));
        Ok(())
    }

    fn erase(&mut self, prefix: &str, name: impl Display) {
        self.writes.insert(format!("{prefix}/{name}"), None);
    }

    fn next_serial(&mut self) -> Result<u64> {
        let serial = self.state.last_serial + 1;
        self.state.last_serial = serial;
        self.write(prefix::COUNTER, "serial", &serial)?;
        Ok(serial)
    }

    /// Makes the reply wait until `record` runs as desired, whether or not it changes.
    pub fn concern<S: Stored>(&mut self, record: &Record<S>) -> Option<LbId> {
        let lb = S::loadbalancer(record, &self.state)?;
        self.subjects.insert(record.id.uuid());
        self.concerned.insert(lb);
        Some(lb)
    }

    /// Marks `record`'s load balancer as changed, and gives the revision that it will have.
    fn touch<S: Stored>(&mut self, record: &Record<S>) -> Result<u64> {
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

    pub fn insert<S: Stored + Check>(&mut self, project_id: Project, spec: S) -> Result<Row<S>> {
        spec.check()?;
        self.check_name_is_free(&project_id, &spec)?;
        let serial = self.next_serial()?;
        let (created_at, updated_at) = (self.now, self.now);
        self.put(Record {
            id: Id::random(),
            project_id,
            serial,
            created_at,
            updated_at,
            created_revision: 0,
            revision: 0,
            spec,
        })
    }

    pub fn update<S: Stored + Check>(&mut self, row: &Row<S>, spec: S) -> Result<Row<S>> {
        if spec == row.spec {
            self.concern(row);
            return Ok(row.clone());
        }
        spec.check()?;
        if spec.name() != row.spec.name() {
            self.check_name_is_free(&row.project_id, &spec)?;
        }
        self.put(Record { spec, updated_at: self.now, ..Record::clone(row) })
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

    fn check_name_is_free<S: Stored>(&self, project: &Project, spec: &S) -> Result<()> {
        let mut namesakes = S::table(&self.state).named(spec.name(), spec.parent());
        if namesakes
            .any(|other| other.spec.parent() == spec.parent() && other.project_id == *project)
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
        change(self.state.deployments.entry(lb.id).or_default());
        Ok(())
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
        self.state.deployments.remove(&id);
        self.state.checkpoints.remove(&id);
    }

    pub fn put_checkpoint(&mut self, id: LbId, checkpoint: Checkpoint) -> Result<()> {
        self.write(prefix::CHECKPOINT, id, &checkpoint)?;
        self.state.checkpoints.insert(id, Arc::new(checkpoint));
        Ok(())
    }

    pub fn put_agent(&mut self, agent: AgentRecord) -> Result<()> {
        if self.state.agents.get(&agent.host) != Some(&agent) {
            self.write(prefix::AGENT, &agent.host, &agent)?;
            self.state.agents.insert(agent.host.clone(), agent);
        }
        Ok(())
    }

    pub fn remove_agent(&mut self, agent: &AgentRecord) {
        self.erase(prefix::AGENT, &agent.host);
        self.state.agents.remove(&agent.host);
    }

    /// Adds to the event log, in this change's caller's name.
    pub fn log(&mut self, mut event: Event) -> Result<()> {
        event.id = self.state.last_event() + 1;
        if let Caller::Local { uid, name } = &self.caller {
            (event.uid, event.user) = (Some(*uid), name.clone());
        }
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
            let mut deployment = self.state.deployments.get(&id).cloned().unwrap_or_default();
            if deployment.agents.is_empty() && !tree.listeners.is_empty() {
                deployment.agents.push(scheduler::place(
                    &self.state,
                    self.context,
                    &tree,
                    provider,
                )?);
            } else if tree.listeners.iter().any(|listener| self.before.get(listener.id).is_none()) {
                for host in &deployment.agents {
                    scheduler::check_ports_are_free(&self.state, &tree, host)?;
                }
            }
            deployment.revision += 1;
            deployment.changed_at = self.now;
            self.write(prefix::DEPLOYMENT, id, &deployment)?;
            self.state.deployments.insert(id, deployment);
        }
        let touched: Vec<_> = self.touched.drain(..).collect();
        changes::describe(self.before, &self.state, &touched)
            .into_iter()
            .try_for_each(|event| self.log(event))?;
        let revision =
            |id| self.state.deployments.get(&id).map_or(0, |deployment| deployment.revision);
        Ok(Receipt {
            value,
            changed: !self.writes.is_empty(),
            revisions: self.concerned.iter().map(|id| (*id, revision(*id))).collect(),
            subjects: std::mem::take(&mut self.subjects),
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

    pub fn finish(self) -> (State, Writes) {
        (self.state, self.writes)
    }
}
