//! Networks, and the addresses that load balancers take from them.

use std::collections::{BTreeMap, BTreeSet};

use lbctl_api::model::*;
use lbctl_api::text::some_of;
use lbctl_api::value::{HostName, Ip, Name, Project};
use lbctl_api::{Error, Result};
use uuid::Uuid;

use crate::observed::Observations;
use crate::state::{AgentRecord, NetworkRecord, Row, State, find_network, prefix};
use crate::txn::Txn;
use crate::txn::check_is_not_leaving;

fn loadbalancers_on<'a>(
    state: &'a State,
    name: &'a Name,
) -> impl Iterator<Item = &'a Row<LoadBalancer>> {
    state.loadbalancers.iter().filter(move |lb| lb.spec.network.as_ref() == Some(name))
}

fn addresses_in_use(state: &State, name: &Name) -> BTreeMap<Ip, LbId> {
    let own = |lb: LbId| {
        let deployment = state.deployments.get(&lb).into_iter();
        deployment.flat_map(|it| it.halves.iter().chain(it.addresses.values()).copied())
    };
    loadbalancers_on(state, name)
        .flat_map(|lb| lb.spec.vips().chain(own(lb.id)).map(|ip| (ip, lb.id)))
        .collect()
}

pub fn store(txn: &mut Txn, network: &NetworkRecord) -> Result<()> {
    txn.write(prefix::NETWORK, &network.spec.name, network)?;
    txn.state.networks.insert(network.spec.name.clone(), network.clone());
    Ok(())
}

/// Creates a network, or changes the one of that name.
pub fn put(txn: &mut Txn, spec: Network) -> Result<NetworkRecord> {
    spec.check()?;
    let (name, stored) = (spec.name.clone(), txn.state().networks.get(&spec.name).cloned());
    if let Some(same) = stored.as_ref().filter(|stored| stored.spec == spec) {
        return Ok(same.clone());
    }
    txn.caller.check_admin("change networks")?;
    if let Some(was) = stored.as_ref().filter(|was| {
        (was.spec.cidr, was.spec.gateway, was.spec.bgp) != (spec.cidr, spec.gateway, spec.bgp)
    }) {
        check_is_unused(txn.state(), &was.spec.name)
            .map_err(|error| error.hint("only its range and description can change meanwhile"))?;
    }
    let overlaps = |it: &&NetworkRecord| {
        let (ours, theirs) = (spec.cidr, it.spec.cidr);
        it.spec.name != name
            && it.spec.bgp
            && (ours.contains(theirs.first()) || theirs.contains(ours.first()))
    };
    if let Some(other) = txn.state().networks.values().find(overlaps).filter(|_| spec.bgp) {
        let problem = format!("{} overlaps the BGP network {}", spec.cidr, other.spec.name);
        return Err(Error::conflict(problem)
            .field("cidr")
            .hint("give each BGP network addresses of its own"));
    }
    let kind = if stored.is_some() { EventKind::Updated } else { EventKind::Created };
    let (id, created_at) =
        stored.map_or((Uuid::new_v4(), txn.now), |stored| (stored.id, stored.created_at));
    let network = NetworkRecord { id, created_at, spec };
    store(txn, &network)?;
    txn.log(Event::new(kind, format!("network {name} {kind}"))).map(|()| network)
}

fn check_is_unused(state: &State, name: &Name) -> Result<()> {
    match some_of(loadbalancers_on(state, name).map(|lb| lb.label())) {
        users if users.is_empty() => Ok(()),
        users => Err(Error::conflict(format!("network {name} is in use by {users}"))
            .hint("delete them first")),
    }
}

pub fn delete(txn: &mut Txn, name: &Name) -> Result<NetworkRecord> {
    let network = find_network(txn.state(), name)?;
    let name = &network.spec.name;
    check_is_unused(txn.state(), name)?;
    txn.erase(prefix::NETWORK, name);
    txn.state.networks.remove(name);
    txn.log(Event::new(EventKind::Deleted, format!("network {name} deleted"))).map(|()| network)
}

/// The addresses that proxies hold beyond what the store knows, with their hosts. That happens after
/// a restore, and when a load balancer is deleted by force.
fn strays(state: &State, observed: &Observations, network: &Network) -> BTreeMap<Ip, HostName> {
    let mut found = BTreeMap::new();
    for AgentRecord { host, evicted, .. } in state.agents.values() {
        let is_stray = |id: &LbId| match state.get(*id) {
            Some(lb) => network.bgp && lb.spec.network.as_ref() == Some(&network.name),
            None => evicted.contains(id) || !state.deleted.contains_key(id),
        };
        let held = observed.agents.last_heartbeat(host).map(|it| it.held).unwrap_or_default();
        found.extend(held.iter().filter(|(id, _)| is_stray(id)).map(|(_, ip)| (*ip, host.clone())));
    }
    found
}

/// The addresses that load balancers and hosts have on the network.
fn taken(state: &State, observed: &Observations, network: &Network) -> BTreeSet<Ip> {
    let heartbeats = state.agents.keys().filter_map(|host| observed.agents.last_heartbeat(host));
    let offering = heartbeats.filter(|heartbeat| heartbeat.state.offers(network));
    (addresses_in_use(state, &network.name).into_keys())
        .chain(strays(state, observed, network).into_keys())
        .chain(offering.flat_map(|heartbeat| heartbeat.state.addresses.clone()))
        .collect()
}

/// The members of the network's load balancers, which often live on the same segment.
fn members_on<'a>(state: &'a State, name: &'a Name) -> impl Iterator<Item = (Ip, &'a Project)> {
    let pools = loadbalancers_on(state, name).flat_map(|lb| state.children::<Pool, _>(lb.id));
    let members = pools.flat_map(|pool| state.children::<Member, _>(pool.id));
    members.filter_map(|it| Some((it.spec.address.ip()?, &it.project_id)))
}

fn is_full(network: &Network) -> Error {
    Error::conflict(format!("network {} has no free address", network.name))
        .hint("widen its range with `lbctl network update`")
}

/// A free address for one more host of a load balancer on a BGP network.
pub fn own_address(state: &State, observed: &Observations, network: &Network) -> Result<Ip> {
    network.free(&taken(state, observed, network)).next_back().ok_or_else(|| is_full(network))
}

/// Refuses a listener on the port that the hosts of a BGP load balancer use among themselves.
pub fn check_ports(network: &Network, tree: &Tree) -> Result<()> {
    let is_tunnel =
        |it: &Row<Listener>| matches!(it.spec.socket(), (port, true) if port.get() == TUNNEL_PORT);
    if network.bgp && tree.listeners.iter().any(is_tunnel) {
        let problem = format!("UDP port {TUNNEL_PORT} is reserved on a BGP network");
        return Err(Error::invalid("protocol_port", problem).hint("use another port"));
    }
    Ok(())
}

/// Checks that the load balancer's way of surviving a host suits its network.
pub fn check_redundancy(network: &Network, lb: &LoadBalancer) -> Result<()> {
    let name = &network.name;
    match lb.replicas {
        _ if network.bgp && lb.is_pair() => Err(Error::invalid(
            "topology",
            format!("{} does not work on the BGP network {name}", lb.topology),
        )
        .hint("use --replicas 2 in its place")),
        Some(replicas) if !network.bgp => Err(Error::invalid(
            "replicas",
            format!("{replicas} needs a BGP network, and {name} is none"),
        )
        .hint("use --topology active-standby, or a network that was made with --bgp")),
        _ => Ok(()),
    }
}

/// Checks a new load balancer's addresses, and allocates any that are missing. For a pair, returns
/// the own address of each of the two hosts.
pub fn allocate(
    txn: &Txn,
    project: &Project,
    lb: &mut LoadBalancer,
    members: impl Iterator<Item = Ip>,
) -> Result<Vec<Ip>> {
    let (state, Some(name)) = (txn.state(), &lb.network) else { return Ok(Vec::new()) };
    let network = find_network(state, name)?.spec;
    lb.network = Some(network.name.clone());
    check_redundancy(&network, lb)?;
    let in_use = addresses_in_use(state, &network.name);
    let (is_bounded, observed) = (txn.caller.project().is_some(), &*txn.context.observed);
    let mut taken = taken(state, observed, &network);
    // Within a range, another team's members count only while there is room, or it could fill that.
    let (firm, soft): (Vec<_>, Vec<_>) =
        members_on(state, &network.name).partition(|(_, owner)| {
            network.range.is_none() || *owner == project || **owner == Project::default()
        });
    taken.extend(firm.into_iter().map(|(ip, _)| ip));
    for vip in lb.vips().skip(lb.awaits_vip().into()) {
        network.check_vip(vip)?;
        if is_bounded {
            network.check_in_range(vip)?;
        }
        if let Some(owner) = in_use.get(&vip).and_then(|id| state.get(*id)) {
            if state.sees(owner) {
                check_is_not_leaving(txn.before, owner)?;
            }
            let owner = if state.sees(owner) { owner.title() } else { "another project".into() };
            return Err(Error::conflict(format!("{vip} is taken by {owner}"))
                .field("vip_address")
                .hint("leave it out to be given a free one"));
        }
        // On a bridge, the agent finds this out for itself, and waits until the orphan is gone.
        if let Some(host) = strays(state, observed, &network).get(&vip).filter(|_| network.bgp) {
            return Err(Error::conflict(format!("{vip} is still served by agent {host}"))
                .field("vip_address")
                .hint(format!(
                    "start lbd on {host}, or end an orphan with `lbctl agent prune {host}`"
                )));
        }
        if is_bounded && taken.contains(&vip) {
            return Err(Error::conflict(format!("{vip} is in use on network {}", network.name))
                .field("vip_address")
                .hint("leave it out to be given a free one"));
        }
    }
    taken.extend(lb.vips().chain(members));
    let cautious = taken.iter().copied().chain(soft.into_iter().map(|(ip, _)| ip)).collect();
    let needed = usize::from(lb.awaits_vip()) + if lb.is_pair() { lb.seats() } else { 0 };
    if network.free(&cautious).take(needed).count() == needed {
        taken = cautious;
    }
    let (mut free, full) = (network.free(&taken), || is_full(&network));
    if lb.awaits_vip() {
        lb.vip_address = free.next().ok_or_else(full)?;
    }
    (0..lb.seats()).filter(|_| lb.is_pair()).map(|_| free.next_back().ok_or_else(full)).collect()
}

pub fn view(
    observed: &Observations,
    state: &State,
    NetworkRecord { id, created_at, spec }: NetworkRecord,
) -> NetworkView {
    let offers_it = |host: &&HostName| {
        observed.agents.living(host).is_some_and(|declared| declared.offers(&spec))
    };
    let agents = state.agents.keys().filter(offers_it).cloned().collect();
    NetworkView {
        id,
        agents,
        addresses_used: (addresses_in_use(state, &spec.name).into_values())
            .filter(|id| state.get(*id).is_some_and(|lb| state.sees(lb)))
            .count(),
        created_at,
        spec,
    }
}
