//! Methods about agents. None creates one: they register themselves.

use lbctl_api::rpc::*;

use super::registry::{Call, Methods, params};
use crate::plugin::agents;

pub fn register(methods: &mut Methods) {
    let (target, options) = (params::<AgentTarget>(), params::<ChangeOptions>());

    methods.add(
        "agent.list",
        "List agents, with their liveness and load.",
        &[],
        async |call: Call| {
            let state = call.plugin.state();
            Ok(state
                .agents
                .values()
                .map(|agent| call.plugin.agent_view(&state, agent))
                .collect::<Vec<_>>())
        },
    );

    methods.add("agent.get", "Show one agent.", &[target], async |call: Call| {
        let (state, AgentTarget { host }) = (call.plugin.state(), call.params.parse()?);
        Ok(call.plugin.agent_view(&state, &agents::find(&state, &host)?))
    });

    let groups = [target, params::<AgentSettings>(), options];
    methods.add("agent.update", "Enable, disable or describe an agent.", &groups, |call| {
        call.change(
            |txn, mut fields| agents::update(txn, &fields.split::<AgentTarget>()?.host, fields),
            |plugin, state, agent| plugin.agent_view(state, &agent),
        )
    });

    methods.add(
        "agent.delete",
        "Forget a dead agent that hosts nothing.",
        &[target, options],
        |call| {
            call.change(
                |txn, fields| agents::delete(txn, &fields.parse::<AgentTarget>()?.host),
                |plugin, state, agent| plugin.agent_view(state, &agent),
            )
        },
    );

    let summary = "Stop the proxies on an agent's host that the store has no record of.";
    methods.add("agent.prune", summary, &[target], async |call: Call| {
        call.plugin.prune(&call.params.parse::<AgentTarget>()?.host).await
    });
}
