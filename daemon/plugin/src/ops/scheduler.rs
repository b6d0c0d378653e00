//! Chooses the agent that runs a load balancer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use lbctl_api::model::*;
use lbctl_api::text::some_of;
use lbctl_api::value::{HostName, Name};
use lbctl_api::{Error, Result};
use uuid::Uuid;

use super::features;
use crate::state::{AgentRecord, Claim, Row, State};
use crate::txn::{Candidate, Context, Scheduler};

pub struct LeastLoaded;

impl Scheduler for LeastLoaded {
    fn choose<'a>(&self, candidates: &'a [Candidate]) -> Option<&'a Candidate> {
        candidates.iter().min_by_key(|candidate| (candidate.bindings, &candidate.host))
    }
}

pub struct Chance;

impl Scheduler for Chance {
    fn choose<'a>(&self, candidates: &'a [Candidate]) -> Option<&'a Candidate> {
        candidates.iter().min_by_key(|_| Uuid::new_v4())
    }
}

/// The agents that can run `tree`, excluding `others`. If there are none, the error gives each
/// agent's reason.
pub fn candidates(
    state: &State,
    context: &Context,
    tree: &Tree,
    others: &[HostName],
) -> Result<Vec<Candidate>> {
    let (mut candidates, mut refusals) = (Vec::new(), Vec::new());
    for agent in state.agents.values().filter(|agent| !others.contains(&agent.host)) {
        match check_fit(state, context, agent, tree) {
            Ok(()) => candidates.push(Candidate {
                host: agent.host.clone(),
                bindings: state.count_bound_to(&agent.host),
            }),
            Err(refusal) => refusals.push(refusal),
        }
    }
    if !candidates.is_empty() {
        return Ok(candidates);
    }
    let none = format!(
        "no {}agent can run {}",
        if others.is_empty() { "" } else { "other " },
        tree.loadbalancer.title()
    );
    Err(match refusals.as_slice() {
        [] if others.is_empty() => Error::conflict(format!("{none}: none has registered"))
            .hint("start lbd without --no-agent, or `lbd agent`"),
        [] => Error::conflict(format!(
            "{none}: there is none besides {}",
            some_of(others.iter().map(HostName::to_string))
        ))
        .hint("`lbctl agent token` adds a host"),
        [only] if only.field.is_some() => only.clone(),
        [only] => Error { message: format!("{none}: {only}"), ..only.clone() },
        _ => Error { details: refusals, ..Error::conflict(none).hint("see `lbctl agent list`") },
    })
}

pub fn zone_of(context: &Context, host: &HostName) -> Option<Name> {
    context.observed.agents.last_heartbeat(host)?.state.availability_zone.clone()
}

/// Chooses one more host beside those that are `kept`, in a zone that has the fewest of them.
pub fn place(
    state: &State,
    context: &Context,
    tree: &Tree,
    kept: &[HostName],
    excluded: &[HostName],
) -> Result<HostName> {
    let mut candidates = candidates(state, context, tree, &[kept, excluded].concat())?;
    let zones: Vec<_> = kept.iter().map(|host| zone_of(context, host)).collect();
    // A suspect agent is the last resort, because it may be dead.
    let drawbacks = |it: &Candidate| {
        let zone = zone_of(context, &it.host);
        (
            context.observed.agents.is_suspect(&it.host),
            zones.iter().filter(|it| **it == zone).count(),
        )
    };
    if let Some(least) = candidates.iter().map(drawbacks).min() {
        candidates.retain(|it| drawbacks(it) <= least);
    }
    let chosen = context
        .scheduler
        .choose(&candidates)
        .ok_or_else(|| Error::internal("the scheduler chose no agent"))?;
    Ok(chosen.host.clone())
}

pub fn check_fit(state: &State, context: &Context, agent: &AgentRecord, tree: &Tree) -> Result<()> {
    let (host, lb) = (&agent.host, &tree.loadbalancer.spec);
    let unfit = |problem: String, hint: String| {
        Err(Error::conflict(format!("agent {host} {problem}")).hint(hint))
    };
    let Some(declared) = context.observed.agents.living(host) else {
        return unfit("is dead".into(), format!("start lbd on {host}"));
    };
    let driver = &context.providers.get(&lb.provider)?.driver;
    if !agent.settings.admin_state_up {
        return unfit("is disabled".into(), format!("run `lbctl agent enable {host}`"));
    }
    if !declared.device_drivers.contains(driver) {
        return unfit(
            format!("has no {driver} driver"),
            format!("install {driver} there, and restart lbd"),
        );
    }
    if let Some(zone) =
        lb.availability_zone.as_ref().filter(|_| declared.availability_zone != lb.availability_zone)
    {
        return unfit(format!("is not in zone {zone}"), format!("start it with --zone {zone}"));
    }
    if let Some(label) = lb.agent_labels.iter().find(|label| !declared.labels.contains(label)) {
        return unfit(format!("has no label {label}"), format!("start it with --label {label}"));
    }
    let project = &tree.loadbalancer.project_id;
    let bound = &state.bounds_of(project).agent_labels;
    if let Some(label) = bound.iter().find(|label| !declared.labels.contains(label)) {
        return unfit(
            format!("has no label {label}, which project {project} is bound to"),
            format!("use an agent that has it, or start this one with --label {label}"),
        );
    }
    if let Some(Network { name, bgp, cidr, .. }) =
        state.network_of(lb).filter(|it| !declared.offers(it))
    {
        let (version, show) =
            (if cidr.is_ipv4() { 4 } else { 6 }, format!("see `lbctl agent show {host}`"));
        return match (bgp, declared.bgp_asn) {
            (true, None) => {
                unfit("does not speak BGP".into(), "start it with --bgp-asn and --bgp-peer".into())
            }
            (true, Some(_)) => unfit(format!("cannot announce IPv{version} addresses now"), show),
            (false, _) => unfit(
                format!("does not offer network {name}"),
                format!("start it with --network {name}=BRIDGE, or {show}"),
            ),
        };
    }
    if lb.is_pair() && !declared.has_keepalived {
        return unfit("has no keepalived".into(), "install it there".into());
    }
    // With only one agent, skip this check: trying to bind the address is more reliable than the
    // last heartbeat.
    let must_have = lb.network.is_none() && !declared.binds_any_address && state.agents.len() > 1;
    if let Some(vip) = lb
        .vips()
        .find(|vip| must_have && !vip.is_on_every_host() && !declared.addresses.contains(vip))
    {
        return unfit(
            format!("does not have the address {vip}"),
            "use one of its own, or a --network".into(),
        );
    }
    features::check_fit(context, host, tree)?;
    check_ports_are_free(state, tree, host)
}

/// Some load balancers, among which are all that compete with `tree` for a port on `host`. Each of
/// three lists has them all, and the shortest is found without reading the others to their ends.
fn rivals(state: &State, tree: &Tree, host: &HostName) -> Vec<LbId> {
    let lb = &tree.loadbalancer.spec;
    let ports = tree.listeners.iter().map(|it| Claim::port(it.spec.protocol_port));
    let on_port =
        ports.flat_map(|it| state.listeners.claiming(it)).map(|it| it.spec.loadbalancer_id);
    let wildcards = [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()];
    let addresses = lb.vips().map(Claim::address).chain(wildcards.map(Claim::Address));
    let on_address = addresses.flat_map(|it| state.loadbalancers.claiming(it)).map(|it| it.id);
    let mut lists: Vec<(Box<dyn Iterator<Item = LbId>>, _)> =
        vec![(Box::new(state.bound_to(host)), Vec::new()), (Box::new(on_port), Vec::new())];
    if lb.vips().all(|it| !it.get().is_unspecified()) {
        lists.push((Box::new(on_address), Vec::new()));
    }
    loop {
        for (rest, found) in &mut lists {
            match rest.next() {
                Some(id) => found.push(id),
                None => return std::mem::take(found),
            }
        }
    }
}

/// Disabled listeners count too, so that enabling one can never collide.
pub fn check_ports_are_free(state: &State, tree: &Tree, host: &HostName) -> Result<()> {
    let lb = &tree.loadbalancer;
    if lb.spec.network.is_some() {
        return Ok(());
    }
    let neighbours = rivals(state, tree, host)
        .into_iter()
        .filter(|id| state.agents_of(*id).contains(host))
        .filter_map(|id| state.get(id))
        .filter(|other| other.id != lb.id && other.spec.network.is_none());
    for owner in neighbours {
        let Some(held) =
            owner.spec.vips().find(|held| lb.spec.vips().any(|vip| vip.overlaps(*held)))
        else {
            continue;
        };
        let is_wanted = |other: &&Row<Listener>| {
            tree.listeners.iter().any(|own| own.spec.socket() == other.spec.socket())
        };
        if let Some(other) = state.children::<Listener, _>(owner.id).find(is_wanted) {
            let holder = if state.sees(owner) {
                format!("{} of {}", other.title(), owner.title())
            } else {
                "another project".into()
            };
            let problem = format!(
                "{} on {host} is taken by {holder}",
                held.with_port(other.spec.protocol_port)
            );
            return Err(Error::conflict(problem)
                .field("protocol_port")
                .hint("choose another address or port, or delete that listener"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fewest_bindings_win_unless_chance_decides() {
        let candidate = |host: &str, bindings| Candidate { host: host.parse().unwrap(), bindings };
        let candidates = [candidate("a", 3), candidate("c", 1), candidate("b", 1)];
        assert_eq!(LeastLoaded.choose(&candidates).unwrap().host.as_str(), "b");
        let drawn: std::collections::BTreeSet<_> =
            (0..200).map(|_| &Chance.choose(&candidates).unwrap().host).collect();
        assert_eq!(drawn.len(), 3);
    }
}
