//! Decides what each host does while a load balancer moves. First the new host gets ready. Then the
//! old host finishes its connections and releases the address. Only then does the new host claim
//! the address.

use std::net::SocketAddr;

use lbctl_api::link::*;
use lbctl_api::model::{LbId, Listener, LoadBalancer, Network, Record};
use lbctl_api::value::{HostName, Ip, Timestamp};
use lbctl_api::{Error, Result};

use super::features;
use crate::observed::Observations;
use crate::state::{Deployment, Leaf, Row, Snapshots, State, find_network};
use crate::txn::Context;

/// Where one host is in a move.
enum Step {
    Run(Duty),
    Remove,
    Yield,
}

/// On a BGP network, a new host announces the VIP once all others know of it, because the routers
/// then send some open connections to other hosts. An old host withdraws once the new ones announce.
fn routed_step(
    observed: &Observations,
    deployment: &Deployment,
    id: LbId,
    host: &HostName,
) -> Step {
    let known = observed.get(id);
    let last = |host: &HostName| known.hosts.get(host)?.last();
    let is_heard = |other: &&HostName| *other != host && !observed.agents.is_suspect(other);
    let Some(force_at) = deployment.leaving.get(host) else {
        let revision =
            |other| last(other).map_or(known.checkpoint.applied_revision, |it| it.revision);
        let is_known = deployment
            .hosts()
            .filter(is_heard)
            .all(|it| revision(it) > deployment.seat(host).after);
        return Step::Run(if is_known { Duty::Serve } else { Duty::Hold });
    };
    let serves = |other| last(other).is_some_and(|it| it.duty == Duty::Serve && !it.is_parked);
    let has_failed = |other| last(other).is_some_and(|it| it.failure.is_some());
    let successors = || deployment.agents.iter().filter(is_heard);
    let is_relieved = deployment.agents.is_empty()
        || successors().any(serves) && successors().all(|it| serves(it) || has_failed(it));
    let is_idle = known
        .hosts
        .get(host)
        .and_then(|it| it.observation.as_ref())
        .is_some_and(|it| it.total.active_connections == 0);
    match last(host).is_some_and(|it| it.duty == Duty::Finish) {
        _ if !is_relieved => Step::Run(Duty::Serve),
        true if is_idle => Step::Remove,
        _ if force_at.is_some_and(|at| Timestamp::now() >= at) => Step::Yield,
        _ => Step::Run(Duty::Finish),
    }
}

fn step(
    observed: &Observations,
    deployment: &Deployment,
    lb: &Record<LoadBalancer>,
    host: &HostName,
) -> Step {
    let has_address = lb.spec.network.is_some();
    let shares_seat = |other: &&HostName| {
        !has_address || deployment.seat(other).index == deployment.seat(host).index
    };
    if deployment.deleting {
        return Step::Remove;
    }
    if deployment.is_routed() {
        return routed_step(observed, deployment, lb.id, host);
    }
    let Some(force_at) = deployment.leaving.get(host) else {
        let must_wait = has_address && deployment.leaving.keys().any(|other| shares_seat(&other));
        return Step::Run(if must_wait { Duty::Hold } else { Duty::Serve });
    };
    let (known, is_late) = (observed.get(lb.id), force_at.is_some_and(|at| Timestamp::now() >= at));
    let current = |host: &HostName| {
        let on_host = known.hosts.get(host)?;
        Some((
            on_host.last().filter(|last| last.revision == deployment.revision)?,
            on_host.observation.as_deref()?,
        ))
    };
    let stack = |host| observed.agents.living(host).map(|declared| declared.network_stack.clone());
    // A successor in the same network stack cannot bind the port until this host releases it.
    let is_ready = |other| {
        current(other).is_some_and(|(last, _)| last.failure.is_none())
            || !has_address && stack(other) == stack(host)
    };
    let successors: Vec<_> = deployment.agents.iter().filter(shares_seat).collect();
    let is_relieved = successors.is_empty()
        || successors.iter().any(|other| !observed.agents.is_suspect(other) && is_ready(other));
    let own = current(host);
    match (has_address && !successors.is_empty(), is_relieved) {
        // After the reload, only old workers hold connections from before the move.
        (true, true) if is_late || own.is_some_and(|(_, seen)| seen.old_workers == 0) => {
            Step::Yield
        }
        (true, _) => Step::Run(Duty::Hold),
        (false, false) => Step::Run(Duty::Serve),
        (false, true) if is_late => Step::Yield,
        (false, true)
            if own.is_some_and(|(last, seen)| {
                last.duty == Duty::Finish && seen.total.active_connections == 0
            }) =>
        {
            Step::Remove
        }
        (false, true) => Step::Run(Duty::Finish),
    }
}

/// Whether the load balancer's address is assigned to live hosts that are certainly not `host`
/// under another name. This can happen after restoring a backup from before a move.
fn has_rival(observed: &Observations, state: &State, id: LbId, host: &HostName) -> bool {
    let stack = |host| observed.agents.living(host).map(|declared| declared.network_stack.clone());
    let bound = state.agents_of(id);
    state.get(id).is_some_and(|lb| lb.spec.network.is_some())
        && !bound.is_empty()
        && bound
            .iter()
            .all(|other| stack(other).zip(stack(host)).is_some_and(|(other, own)| other != own))
}

/// What `host` should do about a load balancer now.
pub fn desired_state(
    snapshots: &Snapshots,
    context: &Context,
    host: &HostName,
    id: LbId,
) -> Result<DesiredState> {
    let observed = &*context.observed;
    // Take the ticket first, so that the snapshot holds every change with an earlier ticket.
    let ticket = observed.ticket();
    let state = snapshots.latest();
    // A binding to another host is not an instruction to stop: this host may have been renamed.
    let deployment =
        state.deployments.get(&id).filter(|found| found.hosts().any(|other| other == host));
    let (Some(deployment), Some(tree)) =
        (deployment, deployment.and_then(|_| state.effective_tree(id)))
    else {
        return Ok(match state.agents.get(host).is_some_and(|agent| agent.evicted.contains(&id)) {
            true => DesiredState::Yield,
            false if has_rival(observed, &state, id, host) => DesiredState::Yield,
            false if observed.agents.is_marked_for_pruning(host, id) => DesiredState::Remove,
            false => DesiredState::Unknown,
        });
    };
    let duty = match step(observed, deployment, &tree.loadbalancer, host) {
        Step::Run(duty) => duty,
        Step::Remove => return Ok(DesiredState::Remove),
        Step::Yield => return Ok(DesiredState::Yield),
    };
    features::check_agent(&state, context, host, &tree.loadbalancer)?;
    let (lb, seat) = (&tree.loadbalancer.spec, deployment.seat(host));
    let plug = |name| {
        let Network { cidr, gateway, .. } = find_network(&state, name)?.spec;
        let halves = deployment.halves.get(seat.index).zip(deployment.halves.get(seat.index ^ 1));
        let pair = halves.map(|(own, peer)| Pair { own: *own, peer: *peer });
        let others = deployment.hosts().filter(|other| *other != host);
        let mut peers =
            Vec::from_iter(others.filter_map(|it| deployment.addresses.get(it).copied()));
        peers.sort();
        let replicas = deployment.addresses.get(host).map(|own| Replicas { own: *own, peers });
        Ok::<_, Error>(Plug {
            network: name.clone(),
            cidr,
            gateway,
            epoch: seat.epoch,
            pair,
            replicas,
        })
    };
    // A reload makes the proxy close each kept connection after its next response.
    let parting = if deployment.is_routed() { Duty::Finish } else { Duty::Hold };
    Ok(DesiredState::Run(Box::new(Desired {
        ticket,
        revision: deployment.revision,
        driver: context.providers.get(&lb.provider)?.driver.clone(),
        reloads: deployment.reloads
            + u64::from(duty == parting && deployment.leaving.contains_key(host)),
        duty,
        down: observed.get(id).checkpoint.down.clone(),
        pems: tree
            .certificates
            .iter()
            .filter_map(|it| Some((it.id, state.pems.get(&it.id)?.clone())))
            .collect(),
        plug: lb.network.as_ref().map(plug).transpose()?,
        tree,
    })))
}

/// What has changed for a `host` that serves `base`. None unless that is only leaves.
pub fn patch(
    snapshots: &Snapshots,
    context: &Context,
    host: &HostName,
    id: LbId,
    base: u64,
) -> Option<Patch> {
    let ticket = context.observed.ticket();
    let state = snapshots.latest();
    let deployment = state.deployments.get(&id).filter(|it| it.is_steady_on(host))?;
    let (mut members, mut certificates) = (Vec::new(), Vec::new());
    for leaf in state.leaves_since(id, base)? {
        match leaf {
            Leaf::Member(place) => {
                members.push((
                    place,
                    state.get(place.id).filter(|it| MemberPlace::of(it) == place).cloned(),
                ));
            }
            Leaf::Certificate(id) => {
                certificates.push((state.get(id)?.clone(), state.pems.get(&id)?.clone()))
            }
        }
    }
    features::check_agent(&state, context, host, state.get(id)?).ok()?;
    Some(Patch { ticket, base, revision: deployment.revision, members, certificates })
}

/// Wakes each host of a moving load balancer whose duty has changed since its last report.
pub fn wake_moving(observed: &Observations, state: &State, id: LbId) {
    let (Some(deployment), Some(lb)) = (state.deployments.get(&id), state.get(id)) else {
        return;
    };
    for (host, on_host) in &observed.get(id).hosts {
        let is_at_it = |duty| on_host.last().is_none_or(|last| last.duty == duty);
        let step = step(observed, deployment, lb, host);
        if !matches!(step, Step::Run(duty) if is_at_it(duty)) {
            observed.agents.post(host, id, SyncRequest::reconcile(Ticket::default()));
        }
    }
}

/// The load balancer of `driver` that is to listen on `address`, or on one that competes with it, in
/// the network stack of `host`.
pub fn port_owner(
    state: &State,
    context: &Context,
    host: &HostName,
    driver: &str,
    address: SocketAddr,
) -> Option<LbId> {
    let competes = |own: SocketAddr| {
        own.port() == address.port() && Ip::from(own.ip()).overlaps(address.ip().into())
    };
    let listens = |lb: &&Row<LoadBalancer>| {
        lb.spec.network.is_none()
            && context.providers.get(&lb.spec.provider).is_ok_and(|it| it.driver == driver)
            && state
                .children::<Listener, _>(lb.id)
                .flat_map(|it| lb.spec.tcp_ports(&it.spec))
                .any(competes)
    };
    state.bound_to(host).filter_map(|id| state.get(id)).find(listens).map(|lb| lb.id)
}
