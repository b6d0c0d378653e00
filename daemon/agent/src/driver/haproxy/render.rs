//! Writes haproxy.cfg and the server-state file. Every name in them is an id.

use std::collections::BTreeMap;

use lbctl_api::link::Health;
use lbctl_api::model::PoolId;
use lbctl_api::value::BufferSize;
use uuid::Uuid;

use super::config::{Binding, Config, HAS_LUA, bracketed, mode};
use super::files::{
    ADMIN_SOCKET, LOG_SOCKET, MAINTENANCE_SCRIPT, PEER_SOCKET, STATE, relay_socket,
};
use super::maps::{NO_POOL, backend_ids};
use super::model::{HealthByMember, Proxy, Shape};
use super::pool::Backend;
use super::server::Server;
use super::{backend, filters, frontend, logging, relay};

/// HAProxy sizes its descriptor table at start; this leaves room for members added later.
const SPARE_CONNECTIONS: u64 = 2000;
const PEER_PORT: u16 = 1025;
/// The bytes of each buffer that HAProxy keeps free for headers.
const DEFAULT_RESERVE: usize = 1024;

/// `generation` comes back in `show info`, which proves that this config is the one running.
pub fn config(proxy: &Proxy, generation: Uuid, binding: Binding, descriptor_limit: u64) -> String {
    let text = "# Written by lbd, which replaces it on each change.\n".into();
    let mut out = Config { text, is_standalone: false, replicas: proxy.shape.replicas.clone() };
    global(&mut out, proxy, generation, binding, descriptor_limit);
    logging::ring(&mut out, &proxy.shape);
    for (id, listener) in &proxy.shape.frontends {
        let relay_bind = relay::is_possible(&proxy.shape, listener)
            .then(|| binding.unix(&relay_socket(id), proxy.shape.tuning.account));
        frontend::render(&mut out, *id, listener, relay_bind);
    }
    backends(&mut out, proxy);
    out.text
}

pub fn backends(out: &mut Config, proxy: &Proxy) {
    let mut servers: BTreeMap<PoolId, BTreeMap<u32, _>> = BTreeMap::new();
    for (id, server) in &proxy.servers {
        servers.entry(server.pool).or_default().insert(server.number, (*id, server));
    }
    for ((id, pool), first) in
        proxy.shape.backends.iter().zip(backend_ids(&proxy.shape).into_values())
    {
        let servers: Vec<_> = servers.remove(id).unwrap_or_default().into_values().collect();
        for (index, variant) in pool.variants.iter().enumerate() {
            backend::render(out, (*id, index), first + index, pool, *variant, &servers);
        }
    }
    // HAProxy logs that the first of these has stopped, which tells the agent of a reload that it did not ask for.
    // Routes to a disabled pool end here too.
    for (name, is_http) in NO_POOL.into_iter().zip([false, true]) {
        out.section(format!("backend {name}"));
        out.line(mode(is_http));
        out.line(format!("id {}", 1 + u8::from(is_http)));
        out.line("timeout connect 1s");
        out.line("timeout server 1s");
        if !is_http {
            out.line("log global");
        }
    }
    proxy.shape.extra_sections.iter().for_each(|it| out.extra_section(it.as_str()));
}

/// The global lines that follow from what the user has asked for.
pub fn tuning(out: &mut Config, shape: &Shape) {
    // Headers that filters add need room of their own, or a full buffer would turn into a 500.
    let added = shape.frontends.values().map(|it| filters::added_bytes(it)).max().unwrap_or(0);
    if shape.buffer_size.is_some() || added > 0 {
        let (size, reserve) = (
            shape.buffer_size.unwrap_or(BufferSize::DEFAULT).get() as usize,
            DEFAULT_RESERVE + added,
        );
        out.line(format!("tune.bufsize {}", (size + added).max(2 * reserve).next_multiple_of(16)));
        out.line(format!("tune.maxrewrite {reserve}"));
    }
    shape.extra.iter().for_each(|line| out.line(line.as_str()));
}

fn global(
    out: &mut Config,
    Proxy { shape, servers, .. }: &Proxy,
    generation: Uuid,
    binding: Binding,
    descriptor_limit: u64,
) {
    let wanted =
        shape.frontends.values().map(|frontend| u64::from(frontend.connection_limit)).sum::<u64>();
    // Each connection takes two descriptors, and each check one.
    let reserved = 200 + servers.len() as u64 + shape.binds().count() as u64;
    let affordable = (descriptor_limit.saturating_sub(reserved) / 2).max(100);
    out.section("global");
    out.line(format!("description {generation}"));
    out.line(format!("maxconn {}", (wanted + SPARE_CONNECTIONS).min(affordable).min(1_000_000)));
    out.line("no strict-limits");
    out.line(format!("nbthread {}", shape.tuning.threads));
    // Without this, a second process could bind the same port and take part of its traffic.
    if !binding.shares_ports {
        out.line("noreuseport");
    }
    out.line(format!("hard-stop-after {}ms", shape.tuning.old_worker_lifetime_ms));
    out.line("max-spread-checks 500ms");
    // Skips loading the system's CAs for a client that is never used, which halves start time.
    out.line("httpclient.ssl.verify none");
    out.line(format!("stats socket {} level admin", binding.unix(ADMIN_SOCKET, None)));
    out.line("stats timeout 1h");
    out.line(format!("log unix@{LOG_SOCKET} format raw local0 notice"));
    out.line(format!("server-state-file {STATE}"));
    let peers = shape.peers();
    out.line(format!("localpeer {}", peers.first().map_or("me".into(), ToString::to_string)));
    if let Some(account) = shape.tuning.account {
        out.line(format!("uid {}", account.uid));
        out.line(format!("gid {}", account.gid));
    }
    if !shape.backends.is_empty() {
        // Newer versions warn unless they are told.
        out.only_if(
            &format!("'{HAS_LUA} && version_atleast(3.1.1)'"),
            "tune.lua.bool-sample-conversion normal",
        );
        out.only_if(HAS_LUA, &format!("lua-load {MAINTENANCE_SCRIPT}"));
    }
    tuning(out, shape);
    if shape.backends.values().any(|it| it.has_stick_table())
        || shape.replicas.is_some() && shape.tables().next().is_some()
    {
        out.section("peers local");
        if !peers.is_empty() {
            // All the proxies have the same listeners, so they pick the same port.
            let port = (PEER_PORT..)
                .find(|port| shape.binds().all(|bind| bind.port() != *port))
                .unwrap_or(PEER_PORT);
            peers
                .into_iter()
                .for_each(|ip| out.line(format!("peer {ip} {}:{port}", bracketed(ip))));
        } else {
            out.line(format!("bind {}", binding.unix(PEER_SOCKET, shape.tuning.account)));
            out.line("server me");
        }
    }
}

/// Renders the server-state file, which passes health to a new worker. The file is built from the
/// wanted config. A dump of the old worker would override the new ports and weights.
pub fn server_state(proxy: &Proxy, starting: &HealthByMember) -> String {
    let mut out = String::from("1\n");
    for (id, health) in starting {
        let Some(server) = proxy.servers.get(id) else { continue };
        let Some(backend @ Backend { check: Some(check), .. }) =
            proxy.shape.backends.get(&server.pool).map(Box::as_ref)
        else {
            continue;
        };
        let (operating, score) = if *health == Health::Up {
            (2, check.rise.get() + check.fall.get() - 1)
        } else {
            (0, 0)
        };
        let Server { number, address, weight, .. } = server;
        for name in backend.names(server.pool) {
            let (ip, port, id) = (address.ip(), address.port(), server.name(*id));
            out += &format!(
                "0 {name} {number} {id} {ip} {operating} 0 {weight} {weight} 0 1 0 {score} 6 0 0 1 - {port} -\n"
            );
        }
    }
    out
}
