//! Tables of the things that belong to no load balancer, such as agents and networks.

use lbctl_api::model::*;
use lbctl_api::rpc::{PluginRole, PluginView};
use lbctl_api::text::{age, plain};
use lbctl_api::value::Timestamp;
use serde_json::Value;

use super::style;
use super::table::{Cell, Table};

pub fn agent_table(agents: &[AgentView]) -> Table {
    let mut table = Table::new(&[
        "HOST",
        "STATE",
        "ADMIN",
        "HEARTBEAT",
        "LBS",
        "RUNNING",
        "ORPHANS",
        "LOAD",
        "DRIVERS",
        "NETWORKS",
        "ZONE",
        "VERSION",
    ]);
    for agent in agents {
        table.push(vec![
            Cell::plain(&agent.host),
            if agent.alive {
                Cell::new("alive", style::GOOD)
            } else {
                Cell::new("dead", style::BAD)
            },
            if agent.admin_state_up {
                Cell::plain("enabled")
            } else {
                Cell::new("disabled", style::WARN)
            },
            Cell::number(age(Timestamp::now().since(agent.heartbeat_timestamp))),
            Cell::number(agent.loadbalancers.len()),
            Cell::number(agent.state.instances),
            Cell::number(agent.state.orphans.len()),
            Cell::number(format!("{:.2}", agent.state.load)),
            Cell::joined(&agent.state.device_drivers),
            Cell::joined(
                agent
                    .state
                    .networks
                    .iter()
                    .map(|it| it.as_str())
                    .chain(agent.state.bgp_asn.map(|_| "(BGP)")),
            ),
            Cell::joined(&agent.state.availability_zone),
            Cell::plain(&agent.state.version),
        ]);
    }
    table
}

pub fn provider_table(providers: &[Provider]) -> Table {
    let mut table = Table::new(&["NAME", "DEFAULT", "LISTENERS", "POOLS", "MONITORS", "FEATURES"]);
    for provider in providers {
        table.push(vec![
            Cell::plain(&provider.name),
            Cell::plain(if provider.default { "yes" } else { "no" }),
            Cell::joined(&provider.listener_protocols),
            Cell::joined(&provider.pool_protocols),
            Cell::joined(&provider.monitor_types),
            Cell::joined(&provider.features),
        ]);
    }
    table
}

pub fn network_table(networks: &[NetworkView]) -> Table {
    let mut table = Table::new(&["NAME", "CIDR", "RANGE", "GATEWAY", "USED", "AGENTS"]);
    for NetworkView { spec, agents, addresses_used, .. } in networks {
        let (range, gateway) = (
            Cell::joined(spec.range),
            if spec.bgp { Cell::plain("BGP") } else { Cell::joined(spec.gateway) },
        );
        table.push(vec![
            Cell::plain(&spec.name),
            Cell::plain(spec.cidr),
            range,
            gateway,
            Cell::number(addresses_used),
            Cell::joined(agents),
        ]);
    }
    table
}

pub fn token_table(tokens: &[TokenView]) -> Table {
    let mut table = Table::new(&["NAME", "ROLE", "PROJECT", "CREATED", "EXPIRES"]);
    for TokenView { name, role, project_id, created_at, expires_at, .. } in tokens {
        let (created, expires) =
            (Cell::plain(created_at.local()), Cell::joined(expires_at.map(|at| at.local())));
        table.push(vec![
            Cell::plain(name),
            Cell::plain(role.flag_value()),
            Cell::joined(project_id),
            created,
            expires,
        ]);
    }
    table
}

pub fn quota_table(quotas: &[QuotaView]) -> Table {
    let mut table = Table::new(&["PROJECT", "KIND", "USED", "LIMIT"]);
    for QuotaView { project_id, quota, used, addresses_used } in quotas {
        let kinds = quota.limits().into_iter();
        let kinds = kinds.map(|(kind, limit)| (kind.noun(), used.get(&kind).unwrap_or(&0), limit));
        for (kind, used, limit) in kinds.chain([("address", addresses_used, quota.address)]) {
            let limit = Cell::number(limit.get().map_or("none".into(), |most| most.to_string()));
            table.push(vec![Cell::plain(project_id), Cell::plain(kind), Cell::number(used), limit]);
        }
    }
    table
}

fn bound_cell(allowed: &[impl ToString]) -> Cell {
    if allowed.is_empty() {
        Cell::new("any", style::FAINT)
    } else {
        Cell::joined(allowed.iter().map(ToString::to_string))
    }
}

pub fn project_table(projects: &[ProjectView]) -> Table {
    let mut table =
        Table::new(&["NAME", "LBS", "TOKENS", "NETWORKS", "AGENTS", "PORTS", "MEMBERS IN"]);
    for ProjectView { project_id, bounds, loadbalancers, tokens, .. } in projects {
        table.push(vec![
            Cell::plain(project_id),
            Cell::number(loadbalancers),
            Cell::number(tokens),
            bound_cell(&bounds.networks),
            bound_cell(&bounds.agent_labels),
            bound_cell(&bounds.ports),
            bound_cell(&bounds.member_cidrs),
        ]);
    }
    table
}

/// A project, or the defaults of new ones.
pub fn project_record(reply: &Value) -> Table {
    let mut table = Table::new(&[]);
    for (name, value) in reply.as_object().into_iter().flatten() {
        let cell = match value {
            Value::Array(allowed) => bound_cell(&Vec::from_iter(allowed.iter().map(plain))),
            Value::Object(quota) => {
                let limits = quota.iter().filter(|(_, most)| **most != -1);
                bound_cell(&Vec::from_iter(limits.map(|(kind, most)| format!("{kind} {most}"))))
            }
            _ => Cell::plain(plain(value)),
        };
        table.push(vec![Cell::new(name, style::FAINT), cell]);
    }
    table
}

pub fn plugin_table(plugins: &[PluginView]) -> Table {
    let mut table = Table::new(&["NAME", "ROLE", "VERSION"]);
    for PluginView { name, role, version } in plugins {
        let tone = if *role == PluginRole::Dead { style::BAD } else { style::PLAIN };
        table.push(vec![Cell::plain(name), Cell::new(role, tone), Cell::plain(version)]);
    }
    table
}
