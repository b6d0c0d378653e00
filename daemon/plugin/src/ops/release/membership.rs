//! Changes to many members at once, and cutting a member's connections.

use std::collections::{BTreeMap, BTreeSet};

use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rpc::{SwitchAddress, SyncMembers};
use lbctl_api::rules::{MAX_MEMBERS, at_most};
use lbctl_api::value::Endpoint;
use lbctl_api::{Error, Result};

use crate::ops::{pending, rollout_edits};
use crate::state::{Row, State, find};
use crate::txn::Txn;

/// One member of a list: the stored member at that address, if any, and the member with the listed
/// fields applied.
pub type Listed = (Option<Row<Member>>, Member);

pub fn read_list(
    state: &State,
    pool: PoolId,
    field: &str,
    list: Vec<Fields>,
) -> Result<Vec<Listed>> {
    at_most(field, list.len(), MAX_MEMBERS)?;
    let stored: BTreeMap<_, _> =
        state.children::<Member, _>(pool).map(|row| (row.spec.endpoint(), row)).collect();
    let mut seen = BTreeMap::new();
    let mut read = |index: usize, mut fields: Fields| {
        fields.set("pool_id", pool)?;
        let spec: Member = fields.clone().parse()?;
        if let Some(first) = seen.insert(spec.endpoint(), index) {
            return Err(Error::invalid(
                "address",
                format!("{} is already {field}[{first}]", spec.endpoint()),
            )
            .hint("give each member once"));
        }
        Ok(match stored.get(&spec.endpoint()) {
            Some(row) => (Some(Row::clone(row)), fields.patch(&row.spec)?),
            None => (None, spec),
        })
    };
    list.into_iter()
        .enumerate()
        .map(|(index, fields)| {
            read(index, fields).map_err(|error| error.within(&format!("{field}[{index}]")))
        })
        .collect()
}

pub fn sync(
    txn: &mut Txn,
    SyncMembers { pool_id, mut members, allow_empty }: SyncMembers,
) -> Result<()> {
    let pool = find::<Pool>(txn.state(), &pool_id)?;
    if members.is_empty() && !allow_empty {
        return Err(Error::invalid(
            "members",
            format!("there are none, which would empty {}", pool.title()),
        )
        .hint("add --allow-empty if that is what you want"));
    }
    let take = |it: &mut Fields| {
        let given = it.get::<Fields>("as_given");
        it.0.shift_remove("as_given");
        given.map(Option::unwrap_or_default)
    };
    let mut as_given = members.iter_mut().map(take).collect::<Result<Vec<_>>>()?;
    let listed = read_list(txn.state(), pool.id, "members", members)?;
    let kept: BTreeSet<_> = listed.iter().filter_map(|(row, _)| Some(row.as_ref()?.id)).collect();
    txn.before
        .children(pool.id)
        .filter(|row: &&Row<Member>| !kept.contains(&row.id) && row.spec.source.is_none())
        .try_for_each(|row| txn.remove(row))?;
    let set = |(row, spec): Listed| {
        txn.set(row.map_or_else(Id::random, |row| row.id), &pool.project_id, spec)
    };
    for (index, row) in listed.into_iter().map(set).collect::<Vec<_>>().into_iter().enumerate() {
        let given = as_given.get_mut(index).map(std::mem::take).unwrap_or_default();
        row.and_then(|row| txn.check_name(&row).and_then(|()| txn.spell(&row, given)))
            .map_err(|error| error.within(&format!("members[{index}]")))?;
    }
    txn.affected.insert(pool.spec.loadbalancer_id);
    pending::await_removed_members(txn, &pool);
    rollout_edits::end_unfinished(txn, &pool)
}

pub fn switch(txn: &mut Txn, wanted: SwitchAddress) -> Result<Vec<Row<Member>>> {
    let is_there = |row: &&Row<Member>| {
        row.spec.address == wanted.address
            && wanted.protocol_port.is_none_or(|port| port == row.spec.protocol_port)
    };
    let mut members: Vec<_> =
        txn.before.members.iter().filter(|row| txn.state().sees(row)).filter(is_there).collect();
    if members.is_empty() {
        let place = wanted.protocol_port.map_or(wanted.address.to_string(), |port| {
            Endpoint { address: wanted.address.clone(), port }.to_string()
        });
        return Err(Error::not_found(format!("no pool has a member at {place}"))
            .hint("see `lbctl member list`"));
    }
    members.sort_by_key(|member| member.serial);
    let switch = |member: &mut Member| {
        member.draining = wanted.draining.unwrap_or(member.draining);
        member.admin_state_up = wanted.admin_state_up.unwrap_or(member.admin_state_up);
    };
    if wanted.draining == Some(false) || wanted.admin_state_up == Some(true) {
        members
            .iter()
            .try_for_each(|member| rollout_edits::check_may_enable(txn.state(), member))?;
    }
    members.into_iter().map(|member| txn.edit(member, switch)).collect()
}
