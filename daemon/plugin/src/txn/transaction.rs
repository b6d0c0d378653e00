//! A transaction: edits to a private copy of the state.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexSet;
use lbctl_api::fields::Fields;
use lbctl_api::link::MemberPlace;
use lbctl_api::model::*;
use lbctl_api::rpc::Warning;
use lbctl_api::rules::Check;
use lbctl_api::text::{quoted, shell_word};
use lbctl_api::value::{HostName, Project, RequestId, Timestamp};
use lbctl_api::{Error, Result};
use lbctl_store::Writes;
use serde::Serialize;
use uuid::Uuid;

use super::caller::Caller;
use super::context::Context;
use super::leaving::check_is_not_leaving;
use super::spellings;
use crate::state::{
    AcmeAccount, AgentRecord, AuthorityRecord, Checkpoint, Deleted, Deployment, EVENTS_KEPT,
    HistoryEntry, Leaf, Receipt, RequestRecord, Rollout, Row, State, Stored, prefix,
};

const MOST_WARNINGS: usize = 100;
/// How many records the history of one load balancer may hold, in all of its revisions.
const HISTORY_RECORDS_KEPT: usize = 50_000;

pub struct Txn<'a> {
    pub context: &'a Context,
    pub now: Timestamp,
    /// The RPC method that asked for the change.
    pub method: String,
    pub caller: Caller,
    /// Why the caller makes the change.
    pub message: Option<String>,
    /// The daemon follows the outside world. The history keeps no such change, so none can be undone.
    pub is_upkeep: bool,
    /// A rollout that this change begins or takes up does not wait for dead agents.
    pub skips_dead_agents: bool,
    /// The change follows Octavia's rules, under which siblings may share a name.
    pub is_for_octavia: bool,
    pub(crate) before: &'a State,
    pub(crate) state: State,
    pub(crate) writes: Writes,
    /// Load balancers to wait for.
    pub(crate) affected: BTreeSet<LbId>,
    /// Those that get a new revision, each with its changed leaves, or None if more has changed.
    pub(crate) changed: BTreeMap<LbId, Option<BTreeSet<Leaf>>>,
    /// The resources that must run as desired for the change to count as live.
    pub(crate) subjects: BTreeSet<Uuid>,
    /// Whether the change is live only after the previous hosts have released the load balancer.
    pub(crate) moves: bool,
    /// The records written, in order.
    pub(crate) touched: IndexSet<(Kind, Uuid)>,
    pub(crate) warnings: Vec<Warning>,
}

impl<'a> Txn<'a> {
    pub fn new(before: &'a State, context: &'a Context, caller: Caller) -> Self {
        let mut state = before.clone();
        state.scope = caller.project().cloned();
        Self {
            caller,
            message: None,
            is_upkeep: false,
            skips_dead_agents: false,
            moves: false,
            is_for_octavia: false,
            method: String::new(),
            touched: IndexSet::new(),
            context,
            now: Timestamp::now(),
            before,
            state,
            writes: Writes::new(),
            affected: BTreeSet::new(),
            changed: BTreeMap::new(),
            subjects: BTreeSet::new(),
            warnings: Vec::new(),
        }
    }

    /// The state with this change's edits so far.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Tells the caller of something that the change does, and that they may not have meant.
    pub fn warn(&mut self, message: String, hint: String) {
        if self.warnings.len() < MOST_WARNINGS {
            self.warnings.push(Warning { message, hint });
        }
    }

    pub(crate) fn write(
        &mut self,
        prefix: &str,
        name: impl Display,
        value: &impl Serialize,
    ) -> Result<()> {
        let bytes = serde_json::to_vec(value).map_err(Error::internal)?;
        self.writes.insert(format!("{prefix}/{name}"), Some(bytes));
        Ok(())
    }

    pub(crate) fn erase(&mut self, prefix: &str, name: impl Display) {
        self.writes.insert(format!("{prefix}/{name}"), None);
    }

    pub(crate) fn next_serial(&mut self) -> Result<u64> {
        let serial = self.state.last_serial + 1;
        self.state.last_serial = serial;
        self.write(prefix::COUNTER, "serial", &serial)?;
        Ok(serial)
    }

    /// Makes the reply wait until `record` runs as desired, whether or not it changes.
    pub fn mark_affected<S: Stored>(&mut self, record: &Record<S>) -> Option<LbId> {
        self.subjects.insert(self.state.deployed_as(record));
        let lb = S::loadbalancer(record, &self.state)?;
        self.affected.insert(lb);
        Some(lb)
    }

    /// Marks `record`'s load balancer as changed, and gives the revision that it will have.
    fn touch<S: Stored>(&mut self, record: &Record<S>) -> Result<u64> {
        self.caller.check_project(&record.project_id)?;
        self.touched.insert((S::KIND, record.id.uuid()));
        let Some(lb) = self.mark_affected(record) else { return Ok(0) };
        if self.before.is_deleting(lb) {
            return Err(Error::conflict(format!(
                "load balancer {} is being deleted",
                self.state.label(lb)
            ))
            .hint("wait for its agent to confirm; `lbctl status` says what it waits for"));
        }
        let member = (record as &dyn Any).downcast_ref::<Record<Member>>();
        self.mark_changed(lb, member.map(|it| Leaf::Member(MemberPlace::of(it))));
        Ok(self.before.revision(lb) + 1)
    }

    /// Gives the load balancer a new revision, in which `leaf` has changed, or else anything may have.
    pub(crate) fn mark_changed(&mut self, lb: LbId, leaf: Option<Leaf>) {
        let leaves = self.changed.entry(lb).or_insert_with(|| Some(BTreeSet::new()));
        match (leaves.as_mut(), leaf) {
            (Some(leaves), Some(leaf)) => _ = leaves.insert(leaf),
            _ => *leaves = None,
        }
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

    /// Creates or changes a record without checking its name, so that siblings can swap names. Call
    /// [`Self::check_name`] afterwards.
    pub fn set<S: Stored + Check>(
        &mut self,
        id: Id<S>,
        project: &Project,
        spec: S,
    ) -> Result<Row<S>> {
        let now = self.now;
        let record = match self.state.get(id).cloned() {
            Some(row) if row.spec == spec => {
                self.mark_affected(&row);
                return Ok(row);
            }
            Some(row) => {
                let as_given = spellings::still_true(&row, &spec)?;
                Record { spec, as_given, updated_at: now, ..Record::clone(&row) }
            }
            None => Record {
                id,
                project_id: project.clone(),
                serial: self.next_serial()?,
                created_at: now,
                updated_at: now,
                created_revision: 0,
                revision: 0,
                spec,
                as_given: None,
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

    /// Notes how the caller wrote some of the record's fields.
    pub fn spell<S: Stored>(&mut self, row: &Record<S>, given: Fields) -> Result<()> {
        // Only the Octavia API is sure to give what the fields were really made from.
        if !given.0.is_empty() && !self.is_for_octavia {
            return Err(
                Error::invalid("as_given", "is only for the Octavia API").hint("leave it out")
            );
        }
        if !given.0.is_empty()
            && let as_given = spellings::with(row, given)?
            && as_given != row.as_given
        {
            self.put(Record { as_given, ..row.clone() })?;
        }
        Ok(())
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

    /// Remove children before their parents, because a record's load balancer is found through its
    /// parents.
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
        let mut namesakes = self.state.siblings_named::<S>(spec.name(), spec.parent(), project_id);
        if !self.is_for_octavia
            && !is_kept
            && let Some(other) = namesakes.find(|other| other.id != *id)
        {
            check_is_not_leaving(self.before, other)?;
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

    /// Changes a deployment without creating a new revision.
    pub(crate) fn amend_deployment(
        &mut self,
        id: LbId,
        change: impl FnOnce(&mut Deployment),
    ) -> Result<()> {
        let fresh = || Deployment { revision: self.before.revision(id), ..Deployment::default() };
        let mut deployment = self.state.deployments.get(&id).cloned().unwrap_or_else(fresh);
        change(&mut deployment);
        self.affected.insert(id);
        self.write(prefix::DEPLOYMENT, id, &deployment)?;
        self.state.set_deployment(id, Some(deployment));
        Ok(())
    }

    /// Stores the state of a pool's rollout. None removes the rollout.
    pub fn put_rollout(&mut self, pool: &Record<Pool>, rollout: Option<Rollout>) -> Result<()> {
        if self.state.rollout(pool) == rollout.as_ref() {
            return Ok(());
        }
        self.touch(pool)?;
        self.amend_deployment(pool.spec.loadbalancer_id, |deployment| {
            deployment.rollouts.remove(&pool.id);
            deployment.rollouts.extend(rollout.map(|rollout| (pool.id, rollout)));
        })
    }

    /// Fails unless the change concerns one load balancer, which was at `expected` before it.
    pub fn require_revision(&self, expected: u64) -> Result<()> {
        let (Some(lb), 1) = (self.affected.first(), self.affected.len()) else {
            let problem = format!("this change concerns {} load balancers", self.affected.len());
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
        self.affected.insert(id);
        self.changed.remove(&id);
        self.touched.insert((Kind::LoadBalancer, id.uuid()));
        for prefix in [Kind::LoadBalancer.noun(), prefix::DEPLOYMENT, prefix::CHECKPOINT] {
            self.erase(prefix, id);
        }
        self.state.loadbalancers.remove(id);
        self.state.set_deployment(id, None);
        self.state.checkpoints.remove(&id);
        if !self.state.deleted.contains_key(&id) {
            self.trim_history(id, 0);
        }
    }

    /// Keeps a deleted load balancer for a rollback, or with None stops keeping it.
    pub fn put_deleted(&mut self, id: LbId, deleted: Option<Deleted>) -> Result<()> {
        match deleted {
            Some(deleted) => {
                self.write(prefix::DELETED, id, &deleted)?;
                self.state.deleted.insert(id, Arc::new(deleted));
            }
            None => {
                self.erase(prefix::DELETED, id);
                self.state.deleted.remove(&id);
            }
        }
        Ok(())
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

    /// Keeps at most the `most` newest revisions of a load balancer.
    pub(crate) fn trim_history(&mut self, lb: LbId, most: usize) {
        let mut records = 0;
        let is_kept = |(index, (_, entry)): &(usize, (u64, &Arc<HistoryEntry>))| {
            // However large a change is, the revision before it stays within reach.
            let fits = *index < most && (*index < 2 || records <= HISTORY_RECORDS_KEPT);
            records += entry.undo.len();
            fits
        };
        let dropped: Vec<_> = self
            .state
            .history_of(lb)
            .enumerate()
            .skip_while(is_kept)
            .map(|(_, (revision, _))| revision)
            .collect();
        for revision in dropped {
            self.erase(prefix::HISTORY, format!("{lb}/{revision}"));
            self.state.history.remove(&(lb, revision));
        }
    }

    pub(crate) fn put_authority(&mut self, authority: Arc<AuthorityRecord>) -> Result<()> {
        self.write(prefix::AUTHORITY, "tls", &authority)?;
        self.state.authority = Some(authority);
        Ok(())
    }

    pub(crate) fn put_acme_accounts(&mut self, accounts: Arc<[AcmeAccount]>) -> Result<()> {
        match *accounts {
            [] => self.erase(prefix::ACME_ACCOUNTS, "all"),
            _ => self.write(prefix::ACME_ACCOUNTS, "all", &accounts)?,
        }
        self.state.acme_accounts = accounts;
        Ok(())
    }

    /// Changes an agent's record, if there is one.
    pub fn amend_agent(
        &mut self,
        host: &HostName,
        change: impl FnOnce(&mut AgentRecord),
    ) -> Result<()> {
        let Some(mut agent) = self.state.agents.get(host).cloned() else { return Ok(()) };
        change(&mut agent);
        self.put_agent(agent)
    }

    pub fn remove_agent(&mut self, agent: &AgentRecord) {
        self.erase(prefix::AGENT, &agent.host);
        self.state.set_agent(&agent.host, None);
    }

    /// Adds an event to the log, attributed to this change's caller.
    pub fn log(&mut self, mut event: Event) -> Result<()> {
        event.id = self.state.last_event() + 1;
        (event.uid, event.user) = (self.caller.uid(), self.caller.name());
        event.change_message.clone_from(&self.message);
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

    /// Stores a request's receipt in the same commit as its change.
    pub fn remember(&mut self, id: RequestId, fingerprint: u64, receipt: &Receipt) -> Result<()> {
        let receipt = serde_json::value::to_raw_value(receipt).map_err(Error::internal)?;
        let (serial, project) = (self.next_serial()?, self.caller.project().cloned());
        let request =
            RequestRecord { id, project, serial, fingerprint, receipt, made_at: Some(self.now) };
        self.write(prefix::REQUEST, request.key(), &request)?;
        self.state.requests.insert(request);
        while let Some(oldest) = self.state.requests.forget_one(serial, self.now) {
            self.erase(prefix::REQUEST, oldest.key());
        }
        Ok(())
    }

    pub fn finish(mut self) -> (State, Writes) {
        self.state.scope = None;
        (self.state, self.writes)
    }
}
