//! What users can see of agents, and do to them.

use std::time::Duration;

use lbctl_api::fields::Fields;
use lbctl_api::model::{AgentState, AgentView, Event, EventKind};
use lbctl_api::rpc::Pruned;
use lbctl_api::text::{count, nearest};
use lbctl_api::value::HostName;
use lbctl_api::{Error, ErrorKind, Result};

use super::Plugin;
use super::events::changes::differences;
use super::records::AgentRecord;
use super::state::State;
use super::txn::Txn;

const PRUNE_PATIENCE: Duration = Duration::from_secs(20);

pub fn find(state: &State, host: &HostName) -> Result<AgentRecord> {
    state.agents.get(host).cloned().ok_or_else(|| {
        let near = nearest(host.as_str(), state.agents.keys().map(HostName::as_str));
        let hint = near
            .map_or("see `lbctl agent list`".to_owned(), |near| format!("did you mean {near}?"));
        Error::not_found(format!("no agent \"{host}\"")).hint(hint)
    })
}

pub fn update(txn: &mut Txn, host: &HostName, fields: Fields) -> Result<AgentRecord> {
    let mut agent = find(txn.state(), host)?;
    let mut settings = Fields::of(&agent.settings)?;
    settings.0.extend(fields.0);
    let before = std::mem::replace(&mut agent.settings, settings.parse()?);
    if before != agent.settings {
        let changed = differences([txn.state(); 2], [&before, &agent.settings]);
        txn.log(Event::new(EventKind::Updated, format!("agent {host} updated: {changed}")))?;
    }
    txn.put_agent(agent.clone())?;
    Ok(agent)
}

pub fn delete(txn: &mut Txn, host: &HostName) -> Result<AgentRecord> {
    let agent = find(txn.state(), host)?;
    let bound: Vec<_> = txn.state().bound_to(host).collect();

    let hosted = bound.iter().filter(|id| !txn.state().is_deleting(**id)).count();
    if hosted > 0 {
        return Err(Error::conflict(format!(
            "agent {host} still hosts {}",
            count(hosted, "load balancer")
        ))
        .hint(format!("delete them first; `lbctl agent show {host}` lists them")));
    }
    if txn.context.live.is_alive(host) {
        return Err(Error::conflict(format!("agent {host} is alive, and would register again"))
            .hint(format!("stop it first, or keep work away with `lbctl agent disable {host}`")));
    }
    // These wait for a confirmation that will now never come.
    bound.into_iter().for_each(|id| txn.forget(id));
    txn.remove_agent(&agent);
    txn.log(Event::new(EventKind::Deleted, format!("agent {host} deleted")))?;
    Ok(agent)
}

impl Plugin {
    pub(super) fn agent_view(&self, state: &State, agent: &AgentRecord) -> AgentView {
        let pulse = self.live().pulse(&agent.host);
        AgentView {
            host: agent.host.clone(),
            alive: pulse.as_ref().is_some_and(|pulse| pulse.is_alive()),
            admin_state_up: agent.settings.admin_state_up,
            description: agent.settings.description.clone(),
            heartbeat_timestamp: pulse.as_ref().map_or(agent.started_at, |pulse| pulse.timestamp),
            started_at: agent.started_at,
            created_at: agent.created_at,
            loadbalancers: state.bound_to(&agent.host).collect(),
            state: pulse.map(|pulse| AgentState::clone(&pulse.state)).unwrap_or_default(),
        }
    }

    /// Gives the word to stop an agent's orphans, and waits until its heartbeat shows them gone.
    pub(super) async fn prune(&self, host: &HostName) -> Result<Pruned> {
        find(&self.state(), host)?;
        let Some(pulse) = self.live().pulse(host).filter(|pulse| pulse.is_alive()) else {
            return Err(Error::conflict(format!("agent {host} is dead"))
                .hint(format!("start lbd on {host}")));
        };
        let removed = pulse.state.orphans.clone();
        removed.iter().for_each(|id| self.live().condemn(host, *id));
        let all_gone = async {
            while removed.iter().any(|id| self.live().is_condemned(host, *id)) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(PRUNE_PATIENCE, all_gone).await.map_err(|_| {
            Error::new(ErrorKind::Timeout, format!("agent {host} has not confirmed yet"))
                .hint("read its log")
        })?;
        Ok(Pruned { removed })
    }
}
