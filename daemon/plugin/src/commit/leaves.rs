//! Checks a change to a few members or key pairs, without reading the rest of their load balancer.

use std::collections::{BTreeMap, BTreeSet};

use lbctl_api::Result;
use lbctl_api::model::*;
use lbctl_api::rules::{MAX_MEMBERS, at_most, check_members};
use lbctl_api::value::PoolProtocol;

use crate::ops::{discovered, features};
use crate::state::{Leaf, MOST_LEAVES, Row, State};
use crate::txn::Txn;

/// Whether the member could point back at its own load balancer, which only the routes can tell.
fn may_loop(state: &State, lb: &Record<LoadBalancer>, member: &Member) -> bool {
    let is_own =
        |ip: lbctl_api::value::Ip| ip.get().is_loopback() || lb.spec.vips().any(|vip| vip == ip);
    member.address.ip().is_some_and(is_own)
        && state
            .children::<Listener, _>(lb.id)
            .any(|it| it.spec.protocol_port == member.protocol_port)
}

/// The leaves with all that their rules read. None if that takes the whole tree.
fn excerpt(state: &State, id: LbId, leaves: &BTreeSet<Leaf>) -> Option<Tree> {
    let lb = state.get(id)?;
    if leaves.len() > MOST_LEAVES || state.rolling.contains(&id) || state.agents_of(id).is_empty() {
        return None;
    }
    let mut members = BTreeMap::<PoolId, BTreeMap<u64, Row<Member>>>::new();
    let mut certificates = Vec::new();
    for leaf in leaves {
        match leaf {
            Leaf::Certificate(id) => certificates.extend(state.get(*id).cloned()),
            Leaf::Member(place) => {
                let Some(member) = state.get(place.id) else { continue };
                if may_loop(state, lb, &member.spec) {
                    return None;
                }
                let twins = state.members_at(&member.spec.endpoint(), Some(place.pool));
                members
                    .entry(place.pool)
                    .or_default()
                    .extend(twins.map(|it| (it.serial, it.clone())));
            }
        }
    }
    let branch = |(pool, members): (PoolId, BTreeMap<_, _>)| {
        let pool = state.get(pool).filter(|it| it.spec.protocol != PoolProtocol::Udp)?.clone();
        Some(PoolTree { pool, monitor: None, members: members.into_values().collect() })
    };
    Some(Tree {
        loadbalancer: lb.clone(),
        pools: members.into_iter().map(branch).collect::<Option<_>>()?,
        certificates,
        listeners: Vec::new(),
        policies: Vec::new(),
        challenges: Vec::new(),
        member_cidrs: state.bounds_of(&lb.project_id).member_cidrs.clone(),
    })
}

/// False if the whole tree has to be checked after all.
pub fn check(txn: &Txn, id: LbId, leaves: &BTreeSet<Leaf>) -> Result<bool> {
    let Some(tree) = excerpt(txn.state(), id, leaves) else { return Ok(false) };
    for branch in &tree.pools {
        at_most("members", txn.state().members.count_under(branch.pool.id.uuid()), MAX_MEMBERS)?;
        check_members(&tree, branch)?;
    }
    discovered::check(txn, &tree)?;
    features::check_change(txn, &tree).map(|()| true)
}
