//! Tables of the things that belong to no load balancer, such as agents and networks.

use lbctl_api::model::*;
use lbctl_api::rpc::{PluginRole, PluginView};
use lbctl_api::text::age;
use lbctl_api::value::Timestamp;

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
            Cell::joined(&agent.state.networks),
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
    for QuotaView { project_id, quota, used } in quotas {
        for (kind, limit) in quota.limits() {
            let limit = Cell::number(limit.get().map_or("none".into(), |most| most.to_string()));
            table.push(vec![
                Cell::plain(project_id),
                Cell::plain(kind.noun()),
                Cell::number(used.get(&kind).unwrap_or(&0)),
                limit,
            ]);
        }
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
