//! Decides how to get from what runs to what should: nothing, runtime commands or a reload.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use lbctl_api::link::{Effect, Health};
use lbctl_api::model::{CertificateId, CertificateKind, ListenerId, MemberId, PoolId, Tree};
use lbctl_api::value::{PersistenceType, Weight};

use super::backend::server_options;
use super::listener::Frontend;
use super::model::{HealthByMember, Proxy, Shape, Tuning};
use super::pool::Backend;
use super::runtime::Command;
use super::server::Server;
use crate::driver::addresses::resolved_anywhere;

/// Beyond this many changed servers, one reload is quicker than the commands.
const LARGEST_RUNTIME_BATCH: usize = 2000;

#[derive(Debug, PartialEq)]
pub enum Plan {
    Nothing,
    Runtime,
    Reload,
}

fn key_pairs(frontend: &Frontend) -> &[CertificateId] {
    frontend.tls.as_ref().map_or(&[], |tls| &tls.key_pairs)
}

/// Whether maps, and certificates at the end of a list, make up the whole difference.
fn can_adjust(running: &Shape, wanted: &Shape) -> bool {
    let mut pairs = running.frontends.values().zip(wanted.frontends.values());
    running.has_maps
        && running.skeleton() == wanted.skeleton()
        && pairs.all(|(was, is)| key_pairs(is).starts_with(key_pairs(was)))
}

/// The certificates that a [`Plan::Runtime`] adds to each listener.
pub fn added_certificates<'a>(
    running: &'a Shape,
    wanted: &'a Shape,
) -> impl Iterator<Item = (ListenerId, CertificateId)> + 'a {
    wanted.frontends.iter().zip(running.frontends.values()).flat_map(|((id, is), was)| {
        key_pairs(is).iter().skip(key_pairs(was).len()).map(|added| (*id, *added))
    })
}

pub fn plan(running: &Proxy, wanted: &Proxy) -> Plan {
    if running == wanted {
        return Plan::Nothing;
    }
    let changed = Proxy::differences(Some(wanted), Some(running)).len();
    let needs_reload = |(id, server): (&MemberId, &Server)| {
        let old = running.servers.get(id);
        let twins = wanted.shape.backends.get(&server.pool).is_some_and(|it| it.allows_twins());
        // No runtime command gives a server its cookie.
        server.cookie.is_some() && !running.has_server(*id, server.is_twin)
            || old.is_some_and(|old| {
                old.backup != server.backup && !twins
                    || (&old.cookie, old.connection_limit)
                        != (&server.cookie, server.connection_limit)
            })
    };
    // HAProxy builds the table of a static hash only at start.
    let rehashes = |(pool, backend): (&PoolId, &Backend)| {
        backend.options.static_hash && !running.servers_of(*pool).eq(wanted.servers_of(*pool))
    };
    // A resumed TLS session is not verified again. Only a reload ends such sessions.
    let changes_trust = wanted.certificates.iter().any(|(id, it)| {
        it.0 != CertificateKind::KeyPair && running.certificates.get(id) != Some(it)
    });
    // HAProxy loads a pool's certificates with its first server, and only at start.
    let lacks_certificates = |(pool, backend): (&PoolId, &Backend)| {
        backend.tls.iter().any(|tls| tls.certificates().next().is_some())
            && running.servers_of(*pool).next().is_none()
            && wanted.servers_of(*pool).next().is_some()
    };
    let lacks_defaults = |(id, server): (&MemberId, &Server)| {
        !running.has_server(*id, server.is_twin)
            && wanted.shape.backends.get(&server.pool).is_some_and(|it| it.has_server_defaults())
    };
    if running.shape != wanted.shape && !can_adjust(&running.shape, &wanted.shape)
        || wanted.servers.iter().any(lacks_defaults)
        || wanted.shape.backends.iter().any(|(id, it)| lacks_certificates((id, it)))
        || wanted.shape.backends.iter().any(|(id, it)| rehashes((id, it)))
        || changes_trust
        || changed > LARGEST_RUNTIME_BATCH
        || wanted.servers.iter().any(needs_reload)
    {
        Plan::Reload
    } else if changed > 0 || running.shape.challenges != wanted.shape.challenges {
        Plan::Runtime
    } else {
        Plan::Nothing
    }
}

pub fn forecast(before: Option<&Tree>, after: Option<&Tree>) -> Effect {
    // The host's settings have no bearing on the kind of plan.
    let tuning = Tuning { threads: 1, old_worker_lifetime_ms: 0, account: None };
    let proxy = |tree: &Tree| {
        let resolved = resolved_anywhere(tree);
        Some(Proxy::new(Shape::new(tree, 0, tuning)?, tree, &resolved, None).0)
    };
    match (before.and_then(proxy), after.and_then(proxy)) {
        (None, None) => Effect::Nothing,
        (None, Some(_)) => Effect::Start,
        (Some(_), None) => Effect::Stop,
        (Some(running), Some(wanted)) => match plan(&running, &wanted) {
            Plan::Nothing => Effect::Nothing,
            Plan::Runtime => Effect::Runtime,
            Plan::Reload => Effect::Reload,
        },
    }
}

/// The initial health of each enabled, monitored server of `wanted`. A server that is missing from
/// the result gets traffic until a check fails.
pub fn starting_health(running: &Proxy, wanted: &Proxy, seen: &HealthByMember) -> HealthByMember {
    let checked = || {
        wanted
            .servers
            .iter()
            .filter(|(_, server)| server.enabled && wanted.shape.check(server.pool).is_some())
    };
    let before = |id: &MemberId| {
        let was_enabled = running.servers.get(id).is_some_and(|old| old.enabled);
        was_enabled.then(|| seen.get(id).copied().unwrap_or(Health::Presumed))
    };
    let serving: BTreeSet<PoolId> = checked()
        .filter(|(id, server)| {
            server.weight > Weight::ZERO && before(id).is_some_and(Health::is_usable)
        })
        .map(|(_, server)| server.pool)
        .collect();
    let same_check = |id: &MemberId, server: &Server| {
        running.shape.check(server.pool) == wanted.shape.check(server.pool)
            && running
                .servers
                .get(id)
                .is_some_and(|old| old.is_probed_like(server) && old.address == server.address)
    };
    checked()
        .filter_map(|(id, server)| {
            let others_serve = serving.contains(&server.pool);
            // If no other member can serve, a new member gets traffic before its checks pass.
            let health = match before(id) {
                None | Some(Health::Held) if others_serve => Health::Held,
                Some(Health::Down) if others_serve || same_check(id, server) => Health::Down,
                Some(Health::Up) if same_check(id, server) => Health::Up,
                _ => return None,
            };
            Some((*id, health))
        })
        .collect()
}

/// Marks down the members that were last reported so, and that this agent has not seen since. A pool
/// that would have no member left starts with all of them.
pub fn recall_down(
    wanted: &Proxy,
    down: &BTreeSet<MemberId>,
    seen: &HealthByMember,
    starting: &mut HealthByMember,
) {
    let usable = || {
        wanted.servers.iter().filter(|(_, it)| it.enabled && wanted.shape.check(it.pool).is_some())
    };
    let serving: BTreeSet<_> = usable()
        .filter(|(id, it)| it.weight > Weight::ZERO && !down.contains(id))
        .map(|(_, it)| it.pool)
        .collect();
    let recalled = usable().filter(|(id, it)| {
        down.contains(id) && !seen.contains_key(id) && serving.contains(&it.pool)
    });
    starting.extend(recalled.map(|(id, _)| (*id, Health::Down)));
}

/// The commands that change the servers in a [`Plan::Runtime`]: those that add capacity, and those
/// that then take some away. Running them twice does no harm. `defaults` ends each new server.
pub fn commands(
    running: &Proxy,
    wanted: &Proxy,
    seen: &HealthByMember,
    starting: &HealthByMember,
    defaults: &str,
) -> [Vec<Command>; 2] {
    let (mut adding, mut removing) = (Vec::new(), Vec::new());
    let paths = |id: MemberId, server: &Server| {
        let backend = wanted.shape.backends.get(&server.pool);
        let names = backend.into_iter().flat_map(|backend| backend.names(server.pool));
        names.map(|name| format!("{name}/{}", server.name(id))).collect::<Vec<_>>()
    };
    let set = |path: &str, setting: String| Command::silent(format!("set server {path} {setting}"));
    for (id, server) in &wanted.servers {
        let (old, Some(backend)) =
            (running.servers.get(id), wanted.shape.backends.get(&server.pool))
        else {
            continue;
        };
        let is_held = starting.get(id) == Some(&Health::Held);
        let is_released = server.enabled && !is_held && seen.get(id) == Some(&Health::Held);
        if old == Some(server) && !is_released {
            continue;
        }
        let is_replaced = old.is_some_and(|old| old.is_twin != server.is_twin);
        let old = old.filter(|_| !is_replaced);
        let is_moved = old.is_some_and(|old| old.address != server.address);
        let is_probed_anew = backend.check.is_some()
            && (is_replaced || is_moved || old.is_some_and(|old| !old.is_probed_like(server)));
        // A member that was down gets the benefit of the doubt if no other one can serve.
        let is_released = is_released
            || is_probed_anew
                && server.enabled
                && seen.get(id) == Some(&Health::Down)
                && !starting.contains_key(id);
        for (path, variant) in paths(*id, server).into_iter().zip(&backend.variants) {
            // HAProxy gives a server its cookie when its port changes. The command that is meant for this
            // takes time with the square of the pool's size, and stalls all traffic meanwhile.
            let needs_cookie = old.is_none() && backend.persists_by(PersistenceType::HttpCookie);
            if old.is_none() {
                let options = server_options(
                    &Server { weight: Weight::ZERO, ..server.clone() },
                    backend,
                    *variant,
                );
                let port = if needs_cookie {
                    server.address.port() % u16::MAX + 1
                } else {
                    server.address.port()
                };
                let address = SocketAddr::new(server.address.ip(), port);
                adding.push(Command::add_server(
                    format!("add server {path} {address} {options}{defaults}"),
                    is_replaced,
                ));
            }
            if is_moved || is_replaced || needs_cookie {
                adding.push(Command::set_address(format!(
                    "set server {path} addr {} port {}",
                    server.address.ip(),
                    server.address.port()
                )));
            }
            if old.is_none() && backend.check.is_some() {
                adding.push(Command::silent(format!("enable health {path}")));
            }
            if is_probed_anew {
                adding.push(set(
                    &path,
                    format!(
                        "check-addr {} port {}",
                        server.probed_at().ip(),
                        server.probed_at().port()
                    ),
                ));
            }

            if server.enabled && !old.is_some_and(|old| old.enabled) {
                // Leaving maintenance marks a server up. Weight 0 keeps traffic away until the
                // server is marked down.
                adding.extend(old.map(|_| set(&path, "weight 0".into())));
                adding.push(set(&path, "state ready".into()));
                let starts_down = is_held || starting.get(id) == Some(&Health::Down);
                adding.extend(starts_down.then(|| set(&path, "health down".into())));
            } else if is_released {
                adding.push(set(&path, "health up".into()));
            } else if !server.enabled {
                removing.push(set(&path, "state maint".into()));
            }
            let shrinks = old.is_some_and(|old| old.enabled && server.weight < old.weight);
            let list = if shrinks || !server.enabled { &mut removing } else { &mut adding };
            list.push(set(&path, format!("weight {}", server.weight)));
        }
    }
    // A removed server is deleted later, once its last connection has ended.
    for (id, server) in
        running.servers.iter().filter(|(id, old)| !wanted.has_server(**id, old.is_twin))
    {
        removing.extend(paths(*id, server).iter().map(|path| set(path, "state maint".into())));
    }
    [adding, removing]
}

#[cfg(test)]
mod tests {
    use lbctl_api::value::Interval;

    use super::*;
    use crate::driver::haproxy::properties::monitored_proxy;

    fn without(proxy: &Proxy, id: MemberId) -> Proxy {
        let mut smaller = proxy.clone();
        smaller.servers.remove(&id);
        smaller
    }

    #[test]
    fn a_new_member_is_held_only_while_another_serves() {
        let (both, [old, new]) = monitored_proxy();
        let running = without(&both, new);
        let starts =
            |health| starting_health(&running, &both, &[(old, health)].into()).get(&new).copied();
        assert_eq!(starts(Health::Up), Some(Health::Held));
        assert_eq!(starts(Health::Down), None);
    }

    #[test]
    fn a_held_member_is_released_before_the_last_serving_one_goes() {
        let (both, [old, new]) = monitored_proxy();
        let (wanted, seen) = (without(&both, old), [(old, Health::Up), (new, Health::Held)].into());
        let commands = commands(&both, &wanted, &seen, &starting_health(&both, &wanted, &seen), "");
        let lines: Vec<_> = commands
            .iter()
            .flatten()
            .map(|command| command.line.split_once('/').unwrap().1.to_owned())
            .collect();
        assert_eq!(
            lines,
            [format!("{new} health up"), format!("{new} weight 1"), format!("{old} state maint")]
        );
    }

    #[test]
    fn a_corrected_check_gives_a_dead_pool_a_fresh_start() {
        let (running, [a, b]) = monitored_proxy();
        let seen: HealthByMember = [(a, Health::Down), (b, Health::Down)].into();
        assert_eq!(starting_health(&running, &running, &seen), seen);

        let mut wanted = running.clone();
        wanted
            .shape
            .backends
            .values_mut()
            .for_each(|it| it.check.as_mut().unwrap().timeout = Interval::from_millis(700));
        assert_eq!(plan(&running, &wanted), Plan::Reload);
        assert_eq!(starting_health(&running, &wanted, &seen), HealthByMember::new());
    }
}
