//! Methods about agents. None creates one: agents register themselves.

use std::time::Duration;

use lbctl_api::rpc::methods::*;
use lbctl_api::rpc::*;
use lbctl_api::{Error, ErrorKind, Result};
use tokio::time::{sleep, timeout};

use crate::ops::agents;
use crate::rpc::call::Call;
use crate::rpc::registry::Registry;
use crate::state::find_agent;

const PRUNE_TIMEOUT: Duration = Duration::from_secs(20);

pub fn register(registry: &mut Registry) {
    registry.add(AgentList, async |call: Call, ()| {
        let state = call.state();
        Ok(state.agents.values().map(|agent| call.observed().agent_view(&state, agent)).collect())
    });
    registry.add(AgentGet, async |call: Call, AgentTarget { host }| {
        let state = call.state();
        Ok(call.observed().agent_view(&state, &find_agent(&state, &host)?))
    });
    registry.add(AgentUpdate, |call, (AgentTarget { host }, Patch(fields, _))| {
        call.change(
            move |txn| agents::update(txn, &host, fields),
            |observed, state, agent| observed.agent_view(state, &agent),
        )
    });
    registry.add(AgentDelete, |mut call: Call, (AgentTarget { host }, eviction)| {
        call.is_done_when_stored = true;
        call.change(
            move |txn| agents::delete(txn, &host, eviction),
            |observed, state, agent| {
                let view = observed.agent_view(state, &agent);
                observed.agents.forget(&agent.host);
                view
            },
        )
    });
    registry.add(AgentDrain, |call, (AgentTarget { host }, Departure { force_after })| {
        call.change(move |txn| agents::drain(txn, &host, force_after), |_, _, drained| drained)
    });
    registry.add(AgentPrune, prune);
}

/// Tells an agent to stop its orphans, and waits until its heartbeat shows them gone.
async fn prune(call: Call, AgentTarget { host }: AgentTarget) -> Result<Pruned> {
    find_agent(&call.state(), &host)?;
    let agents = &call.observed().agents;
    let Some(declared) = agents.living(&host) else {
        return Err(
            Error::conflict(format!("agent {host} is dead")).hint(format!("start lbd on {host}"))
        );
    };
    let removed = declared.orphans.clone();
    removed.iter().for_each(|id| agents.mark_for_pruning(&host, *id));
    let all_gone = async {
        while removed.iter().any(|id| agents.is_marked_for_pruning(&host, *id)) {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(PRUNE_TIMEOUT, all_gone).await.map_err(|_| {
        Error::new(ErrorKind::Timeout, format!("agent {host} has not confirmed yet"))
            .hint("read its log")
    })?;
    Ok(Pruned { removed })
}
