//! What users can see of agents, and do to them.

use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rpc::*;
use lbctl_api::text::count;
use lbctl_api::value::{HostName, Span};
use lbctl_api::{Error, Result};
use serde_json::json;

use super::placement;
use super::placement::in_one_line;
use crate::state::{AgentRecord, differences, find_agent};
use crate::txn::Txn;

pub fn update(txn: &mut Txn, host: &HostName, fields: Fields) -> Result<AgentRecord> {
    let mut agent = find_agent(txn.state(), host)?;
    let settings = fields.over(&agent.settings)?;
    let before = std::mem::replace(&mut agent.settings, settings);
    if before != agent.settings {
        let changed = differences([txn.state(); 2], [&before, &agent.settings], &[]);
        txn.log(Event::new(EventKind::Updated, format!("agent {host} updated: {changed}")))?;
    }
    txn.put_agent(agent.clone())?;
    Ok(agent)
}

/// Disables the agent, and moves off every load balancer that can move.
pub fn drain(txn: &mut Txn, host: &HostName, grace: Option<Span>) -> Result<Drained> {
    update(txn, host, Fields::of(&json!({"admin_state_up": false}))?)?;
    let mut drained = Drained { host: host.clone(), moved: Vec::new(), stuck: Vec::new() };
    let (before, force_at) = (txn.before, grace.map(|grace| txn.now.plus(grace)));
    txn.moves = true;
    for lb in before
        .hosted_by(host)
        .filter_map(|id| before.get(id))
        .filter(|lb| !before.is_deleting(lb.id))
    {
        let result = match before.agents_of(lb.id).contains(host) {
            true => placement::move_off(txn, lb, host, grace),
            false => txn.amend_deployment(lb.id, |deployment| deployment.dismiss(host, force_at)),
        };
        let reason = result.err().map(|error| {
            in_one_line(&error) + &error.hint.map(|hint| format!("; {hint}")).unwrap_or_default()
        });
        let list = if reason.is_some() { &mut drained.stuck } else { &mut drained.moved };
        list.push(Relocation {
            id: lb.id,
            name: lb.label(),
            agents: txn.state().agents_of(lb.id).to_vec(),
            reason,
        });
    }
    Ok(drained)
}

/// Deletes an agent. An agent that joined over TLS loses its access, even if it is alive.
pub fn delete(txn: &mut Txn, host: &HostName, Eviction { force }: Eviction) -> Result<AgentRecord> {
    let (agent, before, is_alive) =
        (find_agent(txn.state(), host)?, txn.before, txn.context.observed.agents.is_alive(host));
    let hosted = before.hosted_by(host).filter(|id| is_alive || !before.is_deleting(*id)).count();
    if hosted > 0 && !force {
        return Err(Error::conflict(format!(
            "agent {host} still hosts {}",
            count(hosted, "load balancer")
        ))
        .hint(format!(
            "move them with `lbctl agent drain {host}`, or add --force to abandon them there"
        )));
    }
    if is_alive && agent.credential.is_none() {
        return Err(Error::conflict(format!("agent {host} is alive, and would register again"))
            .hint(format!("stop it first, or keep work away with `lbctl agent disable {host}`")));
    }
    for lb in before.hosted_by(host).filter_map(|id| before.get(id)) {
        let is_bound = !before.is_deleting(lb.id) && before.agents_of(lb.id).contains(host);
        if is_bound
            && placement::move_off(txn, lb, host, None).is_err()
            && before.agents_of(lb.id).len() == 1
        {
            placement::unbind(txn, lb, None)?;
        }
        // A deleted agent can never confirm the removal, so do not wait for that.
        if txn.state().hosts_of(lb.id).any(|other| other == host) {
            placement::release(txn, lb.id, host)?;
        }
    }
    // It would never confirm that it has given up its own addresses either.
    for (id, _) in before.deployments.iter().filter(|(_, it)| it.addresses.contains_key(host)) {
        if txn.state().deployments.get(id).is_some_and(|it| it.addresses.contains_key(host)) {
            txn.amend_deployment(*id, |it| _ = it.addresses.remove(host))?;
        }
    }
    if hosted > 0 {
        txn.warn(
            format!(
                "if {host} is still running, its proxies go on serving, and keep their addresses"
            ),
            format!("end them with `lbd stop` on {host}"),
        );
    }
    txn.remove_agent(&agent);
    txn.log(Event::new(EventKind::Deleted, format!("agent {host} deleted")))?;
    Ok(agent)
}
