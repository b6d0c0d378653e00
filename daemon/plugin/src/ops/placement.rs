//! Binds load balancers to agents, and takes them off again.

use lbctl_api::model::*;
use lbctl_api::rpc::Hosts;
use lbctl_api::text::{count, shell_word, some_of};
use lbctl_api::value::{HostName, Ip, Span};
use lbctl_api::{Error, Result};

use super::{networks, scheduler};
use crate::state::{Placement, Row, State, find_agent};
use crate::txn::{Context, Txn};

/// The default time that connections get to finish when a load balancer moves.
pub const GRACE: Span = Span::from_millis(15_000);

fn tree_of(txn: &Txn, lb: LbId) -> Result<Tree> {
    txn.state().tree(lb).ok_or_else(|| Error::not_found(format!("no load balancer {lb}")))
}

/// Refuses to pick among several agents for an address that every host has, such as 0.0.0.0. The
/// user could not know which host clients should connect to.
pub fn check_is_unambiguous(state: &State, lb: &LoadBalancer) -> Result<()> {
    if lb.network.is_some() || state.agents.len() < 2 || !lb.vips().all(Ip::is_on_every_host) {
        return Ok(());
    }
    let hosts = some_of(state.agents.keys().map(HostName::to_string));
    Err(Error::invalid("agents", format!("{} could be on any of {hosts}", lb.vip_address)).hint(
        "say where with --agent HOST or --all-agents (in a file, `agents:` or `all_agents: true`)",
    ))
}

/// Binds the load balancer to agents if it needs any, and checks its ports. Runs for every changed
/// load balancer.
pub fn bind_if_needed(txn: &mut Txn, tree: &Tree) -> Result<()> {
    let (lb, before) = (&tree.loadbalancer, txn.before);
    let deployment = txn.state().deployments.get(&lb.id).cloned().unwrap_or_default();
    if let Some(network) = txn.state().network_of(&lb.spec) {
        networks::check_redundancy(network, &lb.spec)?;
        networks::check_ports(network, tree)?;
    }
    if deployment.is_routed() && deployment.replicas != lb.spec.seats() && !deployment.deleting {
        resize(txn, tree, deployment.agents.clone())?;
    }
    if deployment.agents.is_empty()
        && deployment.placement == Placement::Scheduled
        && !tree.listeners.is_empty()
    {
        check_is_unambiguous(txn.state(), &lb.spec)?;
        let hosts = fill(txn, tree, Vec::new(), &[])?;
        return rebind(txn, lb, &hosts, None);
    }
    let is_new = |listener: &Row<Listener>| {
        before.get(listener.id).is_none_or(|was| was.spec.socket() != listener.spec.socket())
    };
    if before.get(lb.id).is_none_or(|was| !was.spec.vips().eq(lb.spec.vips()))
        || tree.listeners.iter().any(is_new)
    {
        deployment
            .agents
            .iter()
            .try_for_each(|host| scheduler::check_ports_are_free(txn.state(), tree, host))?;
    }
    Ok(())
}

/// Follows a change of `replicas`. A host that is dropped keeps its connections until they end.
fn resize(txn: &mut Txn, tree: &Tree, mut hosts: Vec<HostName>) -> Result<()> {
    let (lb, context) = (&tree.loadbalancer, txn.context);
    txn.edit_deployment(lb, |it| it.replicas = lb.spec.seats())?;
    if hosts.is_empty() {
        return Ok(());
    }
    while hosts.len() > lb.spec.seats() {
        let in_zone = |host| {
            let zone = scheduler::zone_of(context, host);
            hosts.iter().filter(|it| scheduler::zone_of(context, it) == zone).count()
        };
        let least_use = hosts
            .iter()
            .max_by_key(|it| (!can_serve(txn.state(), context, lb, it), in_zone(it)))
            .cloned();
        hosts.retain(|it| Some(it) != least_use.as_ref());
    }
    let (hosts, moves) = (fill(txn, tree, hosts, &[])?, txn.moves);
    rebind(txn, lb, &hosts, None)?;
    txn.moves = moves;
    Ok(())
}

/// Whether `host` is alive, and clients can reach it on the load balancer's network.
fn can_serve(state: &State, context: &Context, lb: &Record<LoadBalancer>, host: &HostName) -> bool {
    let declared = context.observed.agents.living(host);
    declared.is_some_and(|it| state.network_of(&lb.spec).is_none_or(|network| it.offers(network)))
}

/// Asks the scheduler for more `hosts` until the load balancer has as many as it needs.
fn fill(
    txn: &Txn,
    tree: &Tree,
    mut hosts: Vec<HostName>,
    excluded: &[HostName],
) -> Result<Vec<HostName>> {
    while hosts.len() < tree.loadbalancer.spec.seats() {
        hosts.push(scheduler::place(txn.state(), txn.context, tree, &hosts, excluded)?);
    }
    Ok(hosts)
}

/// Binds the load balancer to `hosts`. A live host that is dropped hands over gracefully. A dead
/// host is told to stop when it returns.
fn rebind(
    txn: &mut Txn,
    lb: &Record<LoadBalancer>,
    hosts: &[HostName],
    grace: Option<Span>,
) -> Result<()> {
    let force_at = grace.map(|grace| txn.now.plus(grace));
    for host in txn.state().agents_of(lb.id).to_vec().iter().filter(|host| !hosts.contains(host)) {
        txn.edit_deployment(lb, |deployment| deployment.dismiss(host, force_at))?;
        txn.moves = true;
        if !txn.context.observed.agents.is_alive(host) {
            evict(txn, lb.id, host)?;
        }
    }
    for host in hosts {
        if !txn.state().agents_of(lb.id).contains(host) {
            let network = txn.state().network_of(&lb.spec).filter(|it| it.bgp);
            let has_one = txn
                .state()
                .deployments
                .get(&lb.id)
                .is_some_and(|it| it.addresses.contains_key(host));
            let address = network
                .filter(|_| !has_one)
                .map(|it| networks::own_address(txn.state(), &txn.context.observed, it));
            let address = address.transpose()?.map(|ip| (host.clone(), ip));
            txn.edit_deployment(lb, |deployment| {
                deployment.bind(host);
                deployment.addresses.extend(address);
            })?;
            txn.amend_agent(host, |agent| agent.evicted.retain(|id| *id != lb.id))?;
        }
    }
    Ok(())
}

/// Unbinds `host` without waiting for its confirmation. Records that the agent must drop the load
/// balancer when it returns.
pub fn evict(txn: &mut Txn, id: LbId, host: &HostName) -> Result<()> {
    txn.amend_agent(host, |agent| agent.evicted.extend([id]))?;
    release(txn, id, host)
}

/// Records that `host` no longer runs the load balancer. A deleted load balancer's record is
/// removed with its last host.
pub fn release(txn: &mut Txn, id: LbId, host: &HostName) -> Result<()> {
    let has_let_go = txn.state().agents.get(host).is_some_and(|it| !it.evicted.contains(&id));
    txn.amend_deployment(id, |deployment| {
        deployment.forget(host);
        deployment.addresses.retain(|other, _| other != host || !has_let_go);
    })?;
    if txn.state().deployments.get(&id).is_some_and(|it| it.is_routed() && !it.deleting) {
        // The other hosts have one peer less.
        txn.mark_changed(id, None);
    }
    if txn.state().is_deleting(id) && txn.state().hosts_of(id).next().is_none() {
        txn.forget(id);
    }
    Ok(())
}

fn set_placement(txn: &mut Txn, lb: &Record<LoadBalancer>, placement: Placement) -> Result<()> {
    txn.mark_affected(lb);
    if txn.state().deployments.get(&lb.id).map(|deployment| &deployment.placement)
        == Some(&placement)
    {
        return Ok(());
    }
    txn.edit_deployment(lb, |deployment| deployment.placement = placement)
}

/// Places a load balancer on the hosts that the user names. If none is named, the load balancer
/// moves off its current hosts.
pub fn assign(
    txn: &mut Txn,
    lb: &Record<LoadBalancer>,
    Hosts { mut agents, all_agents }: Hosts,
    grace: Option<Span>,
) -> Result<()> {
    let (tree, bound, seats) =
        (tree_of(txn, lb.id)?, txn.state().agents_of(lb.id).to_vec(), lb.spec.seats());
    agents.sort();
    agents.dedup();
    let refuse = |problem: String, hint: &str| Err(Error::invalid("agents", problem).hint(hint));
    if all_agents && !agents.is_empty() {
        return refuse("these cannot go with all_agents".into(), "keep one of the two");
    }
    if lb.spec.network.is_some() && (all_agents || agents.len() > seats) {
        return refuse(
            format!("on a network it runs on exactly {}", count(seats, "host")),
            "name no more; --topology active-standby takes two, and --replicas more",
        );
    }
    if bound.len() > 1 && !all_agents && agents.len() < seats {
        return refuse(
            format!("{} is on {}", lb.title(), count(bound.len(), "host")),
            "name every host that it should be on",
        );
    }
    txn.moves = true;
    let is_named = all_agents || !agents.is_empty();
    let placement = match all_agents {
        true => Placement::Everywhere,
        false if is_named && lb.spec.network.is_none() => Placement::Chosen(agents.clone()),
        false => Placement::Scheduled,
    };
    // Repeating the same placement must not undo a drain.
    let is_restated = placement != Placement::Scheduled
        && txn.state().deployments.get(&lb.id).is_some_and(|it| it.placement == placement);
    let is_there = agents.len() == 1
        && agents == bound
        && txn
            .state()
            .deployments
            .get(&lb.id)
            .is_some_and(|it| it.placement == Placement::Scheduled);
    if is_restated || is_there {
        txn.mark_affected(lb);
        return Ok(());
    }
    for host in agents.iter().filter(|host| !bound.contains(host)) {
        scheduler::check_fit(txn.state(), txn.context, &find_agent(txn.state(), host)?, &tree)?;
    }
    let hosts = match all_agents {
        true => {
            let able = scheduler::candidates(txn.state(), txn.context, &tree, &bound);
            let able = if bound.is_empty() { able? } else { able.unwrap_or_default() };
            bound.into_iter().chain(able.into_iter().map(|candidate| candidate.host)).collect()
        }
        false if is_named => fill(txn, &tree, agents, &[])?,
        false => check_is_unambiguous(txn.state(), &lb.spec)
            .and_then(|()| fill(txn, &tree, agents, &bound))?,
    };
    set_placement(txn, lb, placement)?;
    rebind(txn, lb, &hosts, grace)
}

pub fn unbind(txn: &mut Txn, lb: &Record<LoadBalancer>, grace: Option<Span>) -> Result<()> {
    txn.moves = true;
    set_placement(txn, lb, Placement::Nowhere)?;
    rebind(txn, lb, &[], grace)
}

/// Like [`scheduler::place`], but fails too if a BGP network has no address left for that host.
fn one_more_host(
    state: &State,
    context: &Context,
    tree: &Tree,
    kept: &[HostName],
    excluded: &[HostName],
) -> Result<HostName> {
    let (lb, host) = (&tree.loadbalancer, scheduler::place(state, context, tree, kept, excluded)?);
    let has_one = state.deployments.get(&lb.id).is_some_and(|it| it.addresses.contains_key(&host));
    if let Some(network) = state.network_of(&lb.spec).filter(|it| it.bgp && !has_one) {
        networks::own_address(state, &context.observed, network)?;
    }
    Ok(host)
}

/// The hosts that the load balancer would have after leaving `host`, or why it cannot leave.
pub fn hosts_without(
    state: &State,
    context: &Context,
    lb: &Record<LoadBalancer>,
    host: &HostName,
) -> Result<Vec<HostName>> {
    let bound = state.agents_of(lb.id);
    let mut hosts: Vec<_> = bound.iter().filter(|other| *other != host).cloned().collect();
    let is_routed = state.network_of(&lb.spec).is_some_and(|it| it.bgp);
    match state.tree(lb.id).filter(|_| lb.spec.network.is_some()) {
        Some(tree) => match one_more_host(state, context, &tree, &hosts, bound) {
            // The other replicas take its share, until a host is free.
            Err(_) if is_routed && hosts.iter().any(|it| can_serve(state, context, lb, it)) => {}
            found => hosts.push(found?),
        },
        None if hosts.iter().any(|other| context.observed.agents.is_alive(other)) => {}
        None => {
            let name = shell_word(&lb.label());
            return Err(Error::conflict(format!("it listens on its host's address {}, and clients could not follow it", lb.spec.vip_address))
                .hint(format!("send them elsewhere, then `lbctl lb move {name} --agent HOST` or `lbctl lb unbind {name}`")));
        }
    }
    Ok(hosts)
}

/// Moves the load balancer off `host`. Changes nothing on failure.
pub fn move_off(
    txn: &mut Txn,
    lb: &Record<LoadBalancer>,
    host: &HostName,
    grace: Option<Span>,
) -> Result<()> {
    let hosts = hosts_without(txn.state(), txn.context, lb, host)?;
    rebind(txn, lb, &hosts, grace)
}

/// The agents that a load balancer should be on, and can be, but is not.
pub fn vacancies(state: &State, context: &Context, id: LbId) -> Vec<HostName> {
    let Some(deployment) = state.deployments.get(&id).filter(|it| it.may_spread()) else {
        return Vec::new();
    };
    let wanted: Vec<_> = match &deployment.placement {
        Placement::Everywhere => state.agents.values().collect(),
        Placement::Chosen(hosts) => {
            hosts.iter().filter_map(|host| state.agents.get(host)).collect()
        }
        Placement::Scheduled | Placement::Nowhere => {
            return state
                .tree(id)
                .and_then(|tree| one_more_host(state, context, &tree, &deployment.agents, &[]).ok())
                // A host that was lost must first drop what it has left of the load balancer.
                .filter(|host| state.agents.get(host).is_some_and(|it| !it.evicted.contains(&id)))
                .into_iter()
                .collect();
        }
    };
    let is_fit = |agent| {
        state
            .tree(id)
            .is_some_and(|tree| scheduler::check_fit(state, context, agent, &tree).is_ok())
    };
    let vacant = wanted
        .into_iter()
        .filter(|agent| !deployment.agents.contains(&agent.host) && is_fit(agent));
    vacant.map(|agent| agent.host.clone()).collect()
}

pub fn spread(txn: &mut Txn, id: LbId) -> Result<()> {
    let hosts = [txn.state().agents_of(id), &vacancies(txn.state(), txn.context, id)].concat();
    txn.state().get(id).cloned().map_or(Ok(()), |lb| rebind(txn, &lb, &hosts, None))
}

/// An error with its details, for a status or a list.
pub fn in_one_line(error: &Error) -> String {
    match error.details.as_slice() {
        [] => error.to_string(),
        details => format!("{error}: {}", some_of(details.iter().map(Error::to_string))),
    }
}
