//! Creating, changing and deleting load balancers.

use lbctl_api::fields::Fields;
use lbctl_api::model::{Id, LbId, Listener, LoadBalancer, Pool, Record};
use lbctl_api::rpc::{Hosts, NewLoadBalancer};
use lbctl_api::text::count;
use lbctl_api::value::{Ip, Project};
use lbctl_api::{Error, Result};

use super::resource::{Resource, find_same_name};
use crate::ops::{networks, placement, projects};
use crate::state::{Row, State, find_network};
use crate::txn::Txn;

/// `members` lists addresses that must not be allocated to the load balancer.
pub fn create(
    txn: &mut Txn,
    extra: NewLoadBalancer,
    mut fields: Fields,
    members: Vec<Ip>,
) -> Result<Row<LoadBalancer>> {
    if fields.has("network") {
        fields.set_default("vip_address", "0.0.0.0")?;
    }
    let hosts = Hosts { agents: extra.agents, all_agents: extra.all_agents };
    let lb = store_new(
        txn,
        Id::random(),
        &extra.project_id.unwrap_or_default(),
        fields.parse()?,
        members,
    )?;
    match hosts == Hosts::default() {
        true => placement::check_is_unambiguous(txn.state(), &lb.spec)?,
        false => placement::assign(txn, &lb, hosts, None)?,
    }
    Ok(lb)
}

/// Stores a new load balancer, with its addresses.
pub fn store_new(
    txn: &mut Txn,
    id: LbId,
    project: &Project,
    mut spec: LoadBalancer,
    members: Vec<Ip>,
) -> Result<Row<LoadBalancer>> {
    spec.provider = txn.context.providers.get(&spec.provider)?.name.parse()?;
    projects::adopt(txn, project)?;
    // Before anything could tell what is on a network that the project may not use.
    let known = spec.network.as_ref().and_then(|it| find_network(txn.state(), it).ok());
    spec.network = known.map(|it| it.spec.name).or(spec.network);
    txn.state().bounds_of(project).check_network(project, &spec)?;
    let halves = networks::allocate(txn, project, &mut spec, members.into_iter())?;
    let lb = txn.set(id, project, spec)?;
    txn.check_name(&lb)?;
    let is_routed = txn.state().network_of(&lb.spec).is_some_and(|it| it.bgp);
    let replicas = if is_routed { lb.spec.seats() } else { 0 };
    txn.edit_deployment(&lb, |it| (it.halves, it.replicas) = (halves, replicas)).map(|()| lb)
}

/// Lets the deletions in this change end without the confirmation of dead agents.
pub fn force_deletions(txn: &mut Txn) -> Result<()> {
    for id in txn.affected.clone() {
        let Some(deployment) = txn.state().deployments.get(&id).filter(|it| it.deleting).cloned()
        else {
            continue;
        };
        for host in deployment.hosts().filter(|host| txn.context.observed.agents.is_suspect(host)) {
            txn.warn(
                format!(
                    "agent {host} is not answering, so its proxy for {} may go on serving",
                    txn.state().label(id)
                ),
                format!("it stops when the agent returns, or with `lbd stop` on {host}"),
            );
        }
        if !deployment.is_forced {
            txn.amend_deployment(id, |deployment| deployment.is_forced = true)?;
        }
    }
    Ok(())
}

impl Resource for LoadBalancer {
    fn create(txn: &mut Txn, extra: NewLoadBalancer, fields: Fields) -> Result<Row<Self>> {
        create(txn, extra, fields, Vec::new())
    }

    fn update(txn: &mut Txn, lb: &Row<Self>, fields: Fields) -> Result<Row<Self>> {
        let is_label =
            |field: &String| ["name", "description", "tags", "owner"].contains(&field.as_str());
        let has_only_labels = fields.0.keys().all(is_label);
        let updated = txn.update(lb, fields.patch(&lb.spec)?)?;
        if has_only_labels {
            // No proxy reads these, so they are live even while another change is stuck.
            txn.subjects.clear();
        }
        Ok(updated)
    }

    fn existing(state: &State, params: &Fields) -> Option<Row<Self>> {
        find_same_name(state, params).filter(|lb| !state.is_deleting(lb.id))
    }

    fn delete(txn: &mut Txn, lb: &Row<Self>, cascade: bool) -> Result<()> {
        if txn.state().is_deleting(lb.id) {
            txn.mark_affected(lb);
            return Ok(());
        }
        let listeners: Vec<Row<Listener>> = txn.state().children(lb.id).cloned().collect();
        let pools: Vec<Row<Pool>> = txn.state().children(lb.id).cloned().collect();
        if !(cascade || listeners.is_empty() && pools.is_empty()) {
            let (listeners, pools) =
                (count(listeners.len(), "listener"), count(pools.len(), "pool"));
            return Err(Error::conflict(format!(
                "{} still has {listeners} and {pools}",
                lb.title()
            ))
            .hint("add --cascade to delete them too"));
        }
        listeners.iter().try_for_each(|listener| Listener::delete(txn, listener, false))?;
        pools.iter().try_for_each(|pool| Pool::delete(txn, pool, false))?;

        txn.edit_deployment(lb, |deployment| deployment.deleting = true)
    }

    fn concerns_pool(lb: &Record<Self>, pool: &Record<Pool>) -> bool {
        pool.spec.loadbalancer_id == lb.id
    }
}
