//! Makes a load balancer match a whole tree, for apply and rollback.
//!
//! Each wanted record replaces the stored record with the same id, or else the same name, port or
//! address. Ids are therefore kept, and unchanged records are not written.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;

use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::manifest::Unstated;
use lbctl_api::model::*;
use lbctl_api::rules::Check;
use serde_json::Value;

use crate::ops::discovered;
use crate::ops::resources::pool::settle_member_sni;
use crate::ops::resources::{Resource, monitor};
use crate::ops::rollout_edits;
use crate::state::State;
use crate::state::{Row, Stored};
use crate::txn::Txn;

/// Pairs wanted records with stored ones, by one key after another.
struct Pairing<'a, S> {
    wanted: Vec<(&'a Record<S>, Option<Id<S>>)>,
    spare: Vec<Row<S>>,
}

impl<'a, S: Stored> Pairing<'a, S> {
    fn new<Parent>(
        txn: &Txn,
        parent: Id<Parent>,
        wanted: impl IntoIterator<Item = &'a Row<S>>,
    ) -> Self {
        let (wanted, spare) = (
            wanted.into_iter().map(|row| (&**row, None)).collect(),
            txn.state().children(parent).cloned().collect(),
        );
        Self { wanted, spare }.by(|record| record.id)
    }

    fn by<Key: Eq + Hash>(self, key: impl Fn(&Record<S>) -> Key) -> Self {
        self.by_keys(&key, &key)
    }

    /// Also by the name that an export gives in place of a repeated one.
    fn by_label(self) -> Self {
        self.by(Record::label).by_keys(Record::label, Record::unique_name)
    }

    fn by_keys<Key: Eq + Hash>(
        mut self,
        key: impl Fn(&Record<S>) -> Key,
        stored_key: impl Fn(&Record<S>) -> Key,
    ) -> Self {
        let mut ids = HashMap::<_, VecDeque<_>>::new();
        self.spare.iter().for_each(|row| ids.entry(stored_key(row)).or_default().push_back(row.id));
        for (record, id) in self.wanted.iter_mut().filter(|(_, id)| id.is_none()) {
            *id = ids.get_mut(&key(record)).and_then(VecDeque::pop_front);
        }
        let taken: HashSet<_> = self.wanted.iter().filter_map(|(_, id)| *id).collect();
        self.spare.retain(|row| !taken.contains(&row.id));
        self
    }

    /// Deletes the unmatched stored records, and gives each wanted record its id.
    fn assign_ids(self, txn: &mut Txn) -> Result<Vec<(&'a Record<S>, Id<S>)>>
    where
        S: Resource,
    {
        self.spare.iter().try_for_each(|row| S::discard(txn, row))?;
        Ok(self
            .wanted
            .into_iter()
            .map(|(record, id)| (record, id.unwrap_or_else(Id::random)))
            .collect())
    }
}

/// Compares lists as sets, and treats a header that is switched off as absent.
pub fn mean_the_same(a: &Value, b: &Value) -> bool {
    let items = |value: &Value| match value {
        Value::Array(items) => Some(items.iter().map(Value::to_string).collect::<HashSet<_>>()),
        Value::Object(map) => Some(
            map.iter().filter(|(_, on)| **on != false).map(|entry| format!("{entry:?}")).collect(),
        ),
        _ => None,
    };
    items(a).is_some_and(|items_of_a| Some(items_of_a) == items(b))
}

/// Stores `spec` under `id`. `spec` is the spec of `wanted`, with references resolved to ids.
pub fn put<S: Stored + Check>(
    txn: &mut Txn,
    id: Id<S>,
    wanted: &Record<S>,
    mut spec: S,
    unstated: &Unstated,
) -> Result<Row<S>> {
    if let Some(stored) = txn.state().get(id).filter(|stored| stored.spec != spec) {
        let mut fields = Fields::of(&spec)?;
        let values = fields.0.values_mut().zip(Fields::of(&stored.spec)?.0.into_values());
        for (field, (value, was)) in S::FIELDS.iter().zip(values) {
            // An export writes these in place of an empty or a repeated name.
            let is_label = field.name == "name"
                && (*value == stored.label() || *value == stored.unique_name());
            if is_label
                || unstated.has(wanted.id.uuid(), field.name) && field.name != "member_sni"
                || !field.is_ordered && mean_the_same(value, &was)
            {
                *value = was;
            }
        }
        spec = fields.parse()?;
    }
    txn.set(id, &wanted.project_id, spec)
}

pub fn put_monitor(
    txn: &mut Txn,
    id: MonitorId,
    wanted: &Record<Monitor>,
    owner_pool_id: Option<PoolId>,
    unstated: &Unstated,
) -> Result<Row<Monitor>> {
    let mut spec = Monitor { owner_pool_id, ..wanted.spec.clone() };
    if let Some(stored) = txn.state().get(id) {
        let restated = Monitor { admin_state_up: spec.admin_state_up, ..stored.spec.clone() };
        if restated.effective() == spec.effective() {
            spec = restated;
        }
    }
    let monitor = put(txn, id, wanted, spec, unstated)?;
    monitor::mark_pools_affected(txn, &monitor).map(|()| monitor)
}

/// A shared monitor in `tree` must be a stored one.
pub fn apply_tree(txn: &mut Txn, id: LbId, tree: &Tree, unstated: &Unstated) -> Result<()> {
    let lb = put(txn, id, &tree.loadbalancer, tree.loadbalancer.spec.clone(), unstated)?;
    txn.check_name(&lb)?;
    let listeners = Pairing::new(txn, id, &tree.listeners)
        .by(|listener| listener.spec.socket())
        .by_label()
        .assign_ids(txn)?;
    let mut policies = Vec::new();
    for (wanted, listener) in &listeners {
        let own = tree.policies_of(wanted.id).map(|branch| &branch.policy);
        let pairs = Pairing::new(txn, *listener, own)
            .by_label()
            .by(|policy| policy.spec.position)
            .assign_ids(txn)?;
        policies.extend(
            tree.policies_of(wanted.id).zip(pairs).map(|(branch, (_, id))| (branch, id, *listener)),
        );
    }
    let pools = Pairing::new(txn, id, tree.pools.iter().map(|branch| &branch.pool))
        .by_label()
        .assign_ids(txn)?;
    for (branch, (_, pool)) in tree.pools.iter().zip(&pools) {
        apply_pool(txn, id, *pool, branch, unstated)?;
    }
    let pool_ids: HashMap<_, _> = pools.iter().map(|(wanted, id)| (wanted.id, *id)).collect();
    let stored_id = |pool: PoolId| pool_ids.get(&pool).copied();
    for (wanted, listener) in listeners {
        let spec = Listener {
            loadbalancer_id: id,
            acme_certificates: txn
                .state()
                .get(listener)
                .map(|it| it.spec.acme_certificates.clone())
                .unwrap_or_default(),
            default_pool_id: wanted.spec.default_pool_id.and_then(stored_id),
            ..wanted.spec.clone()
        };
        put(txn, listener, wanted, spec, unstated)?;
    }
    for (PolicyTree { policy, rules }, id, listener_id) in policies {
        let share = |share: &Share| Some(Share { pool_id: stored_id(share.pool_id)?, ..*share });
        let split =
            policy.spec.split.as_ref().map(|shares| shares.iter().filter_map(share).collect());
        put(
            txn,
            id,
            policy,
            Policy {
                listener_id,
                redirect_pool_id: policy.spec.redirect_pool_id.and_then(stored_id),
                split,
                ..policy.spec.clone()
            },
            unstated,
        )?;
        for (wanted, rule) in Pairing::new(txn, id, rules)
            .by(|rule| rule.spec.summary())
            .by(|rule| rule.spec.kind)
            .assign_ids(txn)?
        {
            put(txn, rule, wanted, Rule { l7policy_id: id, ..wanted.spec.clone() }, unstated)?;
        }
    }
    Ok(())
}

fn apply_pool(
    txn: &mut Txn,
    lb: LbId,
    id: PoolId,
    branch: &PoolTree,
    unstated: &Unstated,
) -> Result<()> {
    let own = branch.monitor.iter().filter(|monitor| monitor.spec.owner_pool_id.is_some());
    let own = Pairing::new(txn, id, own).by(|_| ()).assign_ids(txn)?.pop();
    let healthmonitor_id =
        own.map(|(_, id)| id).or(branch.monitor.as_ref().map(|shared| shared.id));
    let mut spec = Pool { loadbalancer_id: lb, healthmonitor_id, ..branch.pool.spec.clone() };
    let stored = txn.state().get(id).cloned();
    // A rollback states nothing, and brings back what was stored.
    if spec.member_sni.is_some() || unstated.has(branch.pool.id.uuid(), "member_sni") {
        let is_stated = spec.member_sni.is_some();
        settle_member_sni(txn, stored.as_ref().map(|it| &it.spec), &mut spec, is_stated);
    }
    let pool = put(txn, id, &branch.pool, spec, unstated)?;
    if let Some((wanted, monitor)) = own {
        put_monitor(txn, monitor, wanted, Some(id), unstated)?;
    }
    if unstated.has(branch.pool.id.uuid(), "members") {
        return Ok(());
    }
    // Discovered members are left alone, unless the file lists one and so makes it its own.
    let listed = branch.members.iter().filter(|member| member.spec.source.is_none());
    let mut pairs = Pairing::new(txn, id, listed).by(|member| member.spec.endpoint());
    pairs.spare.retain(|member| member.spec.source.is_none());
    for member in std::mem::take(&mut pairs.spare) {
        match discovered::heir(txn, &pool, &member.spec) {
            Some(source) => drop(txn.edit(&member, |spec| spec.source = Some(source))?),
            None => pairs.spare.push(member),
        }
    }
    // Only a rollback lists discovered members, for the sake of what an operator has set on them.
    let earlier = branch.members.iter().filter(|it| it.spec.source.is_some());
    let earlier: HashMap<_, _> = earlier.map(|it| (it.spec.endpoint(), &it.spec)).collect();
    for member in txn.before.children::<Member, _>(id).filter(|it| it.spec.source.is_some()) {
        if let Some(was) = earlier
            .get(&member.spec.endpoint())
            .filter(|_| txn.state().get(member.id) == Some(member))
        {
            txn.update(member, Member { source: member.spec.source.clone(), ..(*was).clone() })?;
        }
    }
    for (wanted, member) in pairs.assign_ids(txn)? {
        put(txn, member, wanted, Member { pool_id: id, ..wanted.spec.clone() }, unstated)?;
    }
    let ids =
        |state: &State| state.children::<Member, _>(id).map(|member| member.id).collect::<Vec<_>>();
    if txn.state().rollout(&pool).is_none() || ids(txn.before) == ids(txn.state()) {
        return Ok(());
    }
    rollout_edits::end_unfinished(txn, &pool)
}
