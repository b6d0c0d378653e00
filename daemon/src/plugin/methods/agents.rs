//! Methods about agents. None creates one: they register themselves.

use lbctl_api::rpc::*;

use super::registry::{Call, Methods, params};
use crate::plugin::cluster::agents;

pub fn register(methods: &mut Methods) {
    let (target, options) = (params::<AgentTarget>(), params::<ChangeOptions>());

    methods.add(
        "agent.list",
        "List agents, with their liveness and load.",
        &[],
        async |call: Call| {
            let state = call.state();
            Ok(state
                .agents
                .values()
                .map(|agent| call.plugin.agent_view(&state, agent))
                .collect::<Vec<_>>())
        },
    );

    methods.add("agent.get", "Show one agent.", &[target], async |call: Call| {
        let (state, AgentTarget { host }) = (call.state(), call.params.parse()?);
        Ok(call.plugin.agent_view(&state, &agents::find(&state, &host)?))
    });

    let groups = [target, params::<AgentSettings>(), options];
    methods.add("agent.update", "Enable, disable or describe an agent.", &groups, |call| {
        call.change(
            |txn, mut fields| agents::update(txn, &fields.split::<AgentTarget>()?.host, fields),
            |plugin, state, agent| plugin.agent_view(state, &agent),
        )
    });

    let summary = "Forget an agent that hosts nothing, and revoke its credential.";
    methods.add("agent.delete", summary, &[target, params::<Eviction>(), options], |call| {
        call.change(
            |txn, mut fields| {
                agents::delete(txn, &fields.split::<AgentTarget>()?.host, fields.parse()?)
            },
            |plugin, state, agent| {
                let view = plugin.agent_view(state, &agent);
                plugin.live().roll.forget(&agent.host);
                view
            },
        )
    });
    let summary = "Disable an agent, and move off it all that can move.";
    methods.add("agent.drain", summary, &[target, params::<Departure>(), options], |call| {
        call.change(
            |txn, mut fields| {
                agents::drain(
                    txn,
                    &fields.split::<AgentTarget>()?.host,
                    fields.parse::<Departure>()?.force_after,
                )
            },
            |_, _, drained| drained,
        )
    });
    let summary = "Stop the proxies on an agent's host that the store has no record of.";
    methods.add("agent.prune", summary, &[target], async |call: Call| {
        call.plugin.prune(&call.params.parse::<AgentTarget>()?.host).await
    });
}
