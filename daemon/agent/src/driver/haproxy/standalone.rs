//! Writes a load balancer as a haproxy.cfg that runs without lbd. It shares the renderer with the
//! configs that lbd runs, so the two behave alike.

use std::collections::{HashMap, HashSet};

use lbctl_api::link::Standalone;
use lbctl_api::model::{Record, Spec, Tree};
use lbctl_api::value::{Address, Port};
use uuid::Uuid;

use super::config::Config;
use super::files::certificate_list;
use super::maps::NO_POOL;
use super::model::{Proxy, Shape, Tuning};
use super::tls::pem_file;
use super::{frontend, pages, render};
use crate::driver::addresses::resolved_anywhere;

const ID_LENGTH: usize = uuid::fmt::Hyphenated::LENGTH;

/// Gives each id a name that HAProxy accepts, and that no other id has.
#[derive(Default)]
struct Names {
    by_id: HashMap<Uuid, String>,
    taken: HashSet<(Option<Uuid>, String)>,
}

impl Names {
    /// Names must differ among those of one `scope`.
    fn add<S: Spec>(&mut self, record: &Record<S>, scope: Option<Uuid>, suffix: &str) {
        // An underscore would clash with the endings of a pool's variants.
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
        let label: String = record.label().chars().map(plain).take(60).collect();
        let mut name = format!("{}{suffix}", label.trim_start_matches('.'));
        if name.is_empty() || !self.taken.insert((scope, name.clone())) {
            name = format!("{name}-{}", record.serial);
        }
        self.by_id.insert(record.id.uuid(), name);
    }

    fn of(tree: &Tree) -> Self {
        let mut names = Self::default();
        names.taken.extend(NO_POOL.map(|name| (None, name.into())));
        tree.pools.iter().for_each(|it| names.add(&it.pool, None, ""));
        tree.listeners.iter().for_each(|it| names.add(it, None, "-in"));
        tree.members().for_each(|it| names.add(it, it.spec.parent(), ""));
        tree.certificates.iter().for_each(|it| names.add(it, Some(Uuid::nil()), ""));
        names
    }

    fn put_in(&self, text: &str) -> String {
        let (mut named, mut rest) = (String::new(), text);
        while let Some(first) = rest.chars().next() {
            let id = rest.get(..ID_LENGTH).and_then(|start| Uuid::try_parse(start).ok());
            // Clients' cookies are computed from the key, so it stays.
            let name = id.filter(|_| !named.ends_with("dynamic-cookie-key "));
            let length = match name.and_then(|id| self.by_id.get(&id)) {
                Some(name) => {
                    named += name;
                    ID_LENGTH
                }
                None => {
                    named.push(first);
                    first.len_utf8()
                }
            };
            rest = &rest[length..];
        }
        named
    }
}

fn proxy(tree: &Tree) -> Option<Proxy> {
    let tuning = Tuning { threads: 1, old_worker_lifetime_ms: 0, account: None };
    let mut shape = Shape::new(tree, 0, tuning)?;
    for (id, frontend) in &mut shape.frontends {
        let branches = tree.policies_of(*id).filter(|branch| branch.can_match());
        frontend.routes.iter_mut().zip(branches).for_each(|(route, it)| route.leave_map(it));
        // On a network, lbd gives the proxy a namespace of its own, where it binds every address.
        let port = frontend.binds.first().and_then(|bind| Port::new(bind.port()))?;
        frontend.binds = tree.loadbalancer.spec.binds(port);
    }
    let (mut proxy, _) = Proxy::new(shape, tree, &resolved_anywhere(tree), None);
    for member in tree.members() {
        if let (Address::Name(name), Some(server)) =
            (&member.spec.address, proxy.servers.get_mut(&member.id))
        {
            server.host_name = Some(name.clone());
        }
    }
    Some(proxy)
}

/// None if no listener is enabled.
pub fn export(tree: &Tree) -> Option<Standalone> {
    let (proxy, names) = (proxy(tree)?, Names::of(tree));
    let text = "# Exported by lbctl. It needs only HAProxy 2.6 or later.\n".into();
    let mut out = Config { text, is_standalone: true, replicas: None };
    out.section("global");
    out.line("# If root starts it, add `user haproxy` so that it does not serve as root.");
    out.line("default-path config");
    out.line("log /dev/log local0");
    render::tuning(&mut out, &proxy.shape);
    for (id, listener) in &proxy.shape.frontends {
        frontend::render(&mut out, *id, listener, None);
    }
    render::backends(&mut out, &proxy);
    let lists = proxy.shape.frontends.iter().filter_map(|(id, it)| {
        let tls = it.tls.as_ref().filter(|tls| tls.key_pairs.len() > 1)?;
        Some((names.put_in(&certificate_list(id)), names.put_in(&tls.list())))
    });
    let pems = proxy.certificates.keys().map(|id| (names.put_in(&pem_file(*id)), *id));
    Some(Standalone {
        config: names.put_in(&out.text),
        files: lists.chain(pages::files(&proxy.shape, true)).collect(),
        certificates: pems.collect(),
    })
}
