//! Reads a file's documents into trees, and checks all that can be checked with no daemon.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::contents::{Manifest, TOP_KEYS, join, key_names};
use super::entry::{Reader, Seen};
use super::routes::pools_of_routes;
use crate::error::Place;
use crate::fields::{Fields, unknown_field};
use crate::model::Kind;
use crate::model::*;
use crate::rpc::Hosts;
use crate::rules::{MAX_MEMBERS, at_most, check_listener, check_no_loop};
use crate::text::plain;
use crate::value::{AcmeName, Address, Endpoint, ListenerProtocol, PoolProtocol, Project, Tag};
use crate::{Error, Result, shorthand};

/// `documents` is one document or a list of them; `locate` finds a path's place in its file.
pub fn read(documents: Value, locate: &dyn Fn(&str) -> Option<Place>) -> Result<Manifest> {
    read_in(&Project::default(), documents, locate)
}

/// Like [`read`], with `project` for whatever names none.
pub fn read_in(
    project: &Project,
    documents: Value,
    locate: &dyn Fn(&str) -> Option<Place>,
) -> Result<Manifest> {
    let mut reader = Reader {
        locate,
        problems: Vec::new(),
        manifest: Manifest::default(),
        typed_paths: Default::default(),
        certificate_ids: Default::default(),
    };
    reader.documents("", documents, project, &mut Seen::new());
    Error::all(reader.problems).map(|()| reader.manifest)
}

impl Reader<'_> {
    fn documents(&mut self, path: &str, mut value: Value, project: &Project, seen: &mut Seen) {
        if let Some(items) = value.as_array_mut().filter(|items| !items.is_empty()) {
            return items.drain(..).enumerate().for_each(|(index, item)| {
                self.documents(&format!("{path}[{index}]"), item, project, seen)
            });
        }
        let Some(mut fields) = self.object(path, value) else { return };
        fields.0.shift_remove("$schema");
        let first = self.manifest.loadbalancers.len();
        let is_one = ["name", "vip_address", "vip", "listeners", "pools"]
            .iter()
            .any(|key| fields.0.contains_key(*key));
        if is_one && !fields.0.contains_key("loadbalancers") {
            self.loadbalancer(path, &mut fields, project, seen);
            return self.note_owner(fields.get("owner").ok().flatten(), None, first);
        }
        let top_keys = key_names(TOP_KEYS);
        for key in fields
            .0
            .keys()
            .filter(|key| !top_keys.contains(&key.as_str()) && !key.starts_with("x_"))
        {
            self.complain(path, unknown_field(key, &top_keys));
        }
        let (owner, project) = (
            self.value::<Tag>(path, &fields, "owner"),
            self.value(path, &fields, "project").unwrap_or_else(|| project.clone()),
        );
        if !fields.0.contains_key("loadbalancers")
            && (owner.is_some()
                || !["monitors", "networks", "certificates"].iter().any(|key| fields.has(key)))
        {
            self.complain(
                path,
                Error::invalid("loadbalancers", "is required")
                    .hint("write `loadbalancers: []` if there should be none"),
            );
        }
        for (path, item) in self.list(path, &mut fields, "networks") {
            match self.object(&path, item).map(Fields::parse::<Network>) {
                Some(Ok(network)) => {
                    network.check().unwrap_or_else(|error| self.complain(&path, error));
                    self.once(seen, &path, format!("network {}", network.name));
                    self.manifest.networks.push(network);
                }
                Some(Err(error)) => self.complain(&path, error),
                None => {}
            }
        }
        for (path, item) in self.list(path, &mut fields, "certificates") {
            let Some(mut fields) = self.object(&path, item) else { continue };
            self.require_name(&path, &fields);
            fields
                .refuse_unknown(&[
                    "name",
                    "project",
                    "type",
                    "files",
                    "pem",
                    "acme",
                    "acme_dns",
                    "description",
                    "tags",
                ])
                .unwrap_or_else(|error| self.complain(&path, error));
            let project = self.value(&path, &fields, "project").unwrap_or_else(|| project.clone());
            fields.0.shift_remove("project");
            if let Some(one @ Value::String(_)) = fields.0.get_mut("acme") {
                *one = json!([one]);
            }
            self.value::<Vec<AcmeName>>(&path, &fields, "acme");
            self.manifest.certificates.push((path, project, fields));
        }
        for (path, item) in self.list(path, &mut fields, "monitors") {
            self.shared_monitor(&path, item, &project, seen);
        }
        for (path, item) in self.list(path, &mut fields, "loadbalancers") {
            let Some(mut fields) = self.object(&path, item) else { continue };
            if let Some(owner) = &owner {
                fields.0.entry("owner").or_insert(json!(owner));
            }
            self.loadbalancer(&path, &mut fields, &project, seen);
        }
        let is_about_project = fields.has("project") || self.manifest.loadbalancers.len() == first;
        self.note_owner(owner, is_about_project.then_some(project), first);
    }

    /// Notes what a document may prune: its owner's load balancers in `project`, and in the projects
    /// of its own load balancers, which begin at index `first`.
    fn note_owner(&mut self, owner: Option<Tag>, project: Option<Project>, first: usize) {
        let Some(owner) = owner else { return };
        let Manifest { loadbalancers, owners, prunable, .. } = &mut self.manifest;
        let own =
            loadbalancers.iter().skip(first).map(|(_, tree)| tree.loadbalancer.project_id.clone());
        prunable.extend(own.chain(project).map(|project| (project, owner.clone())));
        owners.insert(owner);
    }

    fn shared_monitor(&mut self, path: &str, value: Value, project: &Project, seen: &mut Seen) {
        let Some(mut fields) = self.object(path, value) else { return };
        self.lengthen_keys(Kind::Monitor, path, &mut fields);
        self.require_name(path, &fields);
        let project = self.value(path, &fields, "project").unwrap_or_else(|| project.clone());
        if let Some(monitor) = self.record(path, &fields, &project, json!({})) {
            self.name_once(seen, path, &monitor);
            self.manifest.monitors.push(monitor);
        }
    }

    fn loadbalancer(
        &mut self,
        path: &str,
        fields: &mut Fields,
        project: &Project,
        seen: &mut Seen,
    ) {
        self.lengthen_keys(Kind::LoadBalancer, path, fields);
        self.require_name(path, fields);
        let project = self.value(path, fields, "project").unwrap_or_else(|| project.clone());
        let implied =
            if fields.has("network") { json!({"vip_address": "0.0.0.0"}) } else { json!({}) };
        let lb = self.record::<LoadBalancer>(path, fields, &project, implied);
        lb.iter().for_each(|lb| self.name_once(seen, path, lb));
        let (id, mut seen) = (lb.as_ref().map_or_else(Id::random, |lb| lb.id), Seen::new());

        let all_agents =
            fields.0.get("all_agents").and_then(|value| shorthand::switch(&plain(value)));
        let hosts = Hosts {
            agents: self.value(path, fields, "agents").unwrap_or_default(),
            all_agents: all_agents
                .or_else(|| self.value(path, fields, "all_agents"))
                .unwrap_or_default(),
        };
        self.manifest.hosts.extend((hosts != Hosts::default()).then_some((id, hosts)));

        let listeners = self.list(path, fields, "listeners").into_iter();
        let mut listeners: Vec<_> = listeners
            .filter_map(|(path, item)| Some((self.listener_entry(&path, item)?, path)))
            .collect();
        let redirect = redirect_for_acme(listeners.iter().map(|it| &it.0));
        listeners.extend(redirect.map(|it| (it, join(path, "listeners"))));
        // A default pool's listener comes last, so that it counts.
        let routed =
            listeners.iter().flat_map(|it| pools_of_routes(&it.0).map(move |name| (name, it)));
        let defaults =
            listeners.iter().rev().filter_map(|it| Some((plain(it.0.0.get("default_pool")?), it)));
        let feeders: BTreeMap<_, _> = routed.chain(defaults).collect();
        let (mut pools, mut member_paths) = (Vec::new(), BTreeMap::new());
        for (path, item) in self.list(path, fields, "pools") {
            let Some(mut fields) = self.object(&path, item) else { continue };
            let feeding = fields.0.get("name").and_then(|name| feeders.get(&plain(name)));
            if let Some(protocol) = feeding
                .and_then(|(listener, _)| listener.get::<ListenerProtocol>("protocol").ok()?)
            {
                fields.0.entry("protocol").or_insert(json!(protocol.natural_pool()));
            }
            let Some(branch) = self.pool(&path, &mut fields, id, &project, &mut member_paths)
            else {
                continue;
            };
            self.name_once(&mut seen, &path, &branch.pool);
            pools.push(branch);
        }

        let (mut records, mut paths, mut policies) = (Vec::new(), Vec::new(), Vec::new());
        for (mut fields, path) in listeners {
            let pool = self.pool_named(&path, &fields, "default_pool", &pools);
            settle_protocol(
                &mut fields,
                pools.iter().find(|it| Some(it.pool.id) == pool).map(|it| it.pool.spec.protocol),
            );
            let implied = json!({"loadbalancer_id": id, "default_pool_id": pool});
            let Some(listener) = self.record::<Listener>(&path, &fields, &project, implied) else {
                continue;
            };
            self.name_once(&mut seen, &path, &listener);
            self.once(
                &mut seen,
                &join(&path, "protocol_port"),
                format!(
                    "{}port {}",
                    if listener.spec.socket().1 { "UDP " } else { "" },
                    listener.spec.protocol_port
                ),
            );
            policies.extend(self.policies(&path, &mut fields, &listener, &pools));
            records.push(listener);
            paths.push(path);
        }

        let Some(loadbalancer) = lb else { return };
        let tree = Tree {
            loadbalancer,
            listeners: records,
            pools,
            policies,
            certificates: Vec::new(),
            challenges: Vec::new(),
            member_cidrs: Vec::new(),
        };
        for (listener, path) in tree.listeners.iter().zip(paths) {
            check_listener(&tree, listener).unwrap_or_else(|error| self.complain(&path, error));
        }
        for member in tree.members() {
            if let (Address::Ip(ip), Some(path)) =
                (&member.spec.address, member_paths.get(&member.id))
            {
                check_no_loop(&tree, &member.spec, *ip)
                    .unwrap_or_else(|error| self.complain(path, error));
            }
        }
        crate::rules::check_pages(&tree)
            .and_then(|()| crate::rules::check_pool_names(&tree))
            .unwrap_or_else(|error| self.complain(path, error));
        self.manifest.loadbalancers.push((path.to_owned(), tree));
    }

    fn listener_entry(&mut self, path: &str, item: Value) -> Option<Fields> {
        let mut fields = self.object(path, item)?;
        self.lengthen_keys(Kind::Listener, path, &mut fields);
        Some(fields)
    }

    fn pool(
        &mut self,
        path: &str,
        fields: &mut Fields,
        lb: LbId,
        project: &Project,
        member_paths: &mut BTreeMap<MemberId, String>,
    ) -> Option<PoolTree> {
        self.lengthen_keys(Kind::Pool, path, fields);
        self.require_name(path, fields);
        let pool = self.record::<Pool>(path, fields, project, json!({"loadbalancer_id": lb}))?;
        let monitor = fields.0.get("monitor").filter(|value| !value.is_null());
        let monitor = monitor
            .and_then(|value| self.own_monitor(&join(path, "monitor"), value.clone(), &pool));
        if let Some(name) = self.value(path, fields, "shared_monitor") {
            let path = join(path, "shared_monitor");
            if fields.has("monitor") {
                self.refuse(
                    &path,
                    "the pool has a monitor of its own".into(),
                    "keep one of the two",
                );
            }
            self.manifest.shared_monitors.insert(pool.id, (path, name));
        }
        let (items, mut members, mut seen) =
            (self.list(path, fields, "members"), Vec::new(), Seen::new());
        at_most("members", items.len(), MAX_MEMBERS)
            .unwrap_or_else(|error| self.complain(path, error));
        for (path, item) in items.into_iter().take(MAX_MEMBERS) {
            let Some(member) = self.member(&path, item, &pool) else { continue };
            self.once(&mut seen, &path, member.spec.endpoint().to_string());
            self.name_once(&mut seen, &path, &member);
            member_paths.insert(member.id, path);
            members.push(member);
        }
        Some(PoolTree { pool, monitor, members })
    }

    fn own_monitor(
        &mut self,
        path: &str,
        value: Value,
        pool: &Record<Pool>,
    ) -> Option<Arc<Record<Monitor>>> {
        let mut fields =
            self.object(path, value.as_str().map(shorthand::monitor).unwrap_or(value))?;
        self.lengthen_keys(Kind::Monitor, path, &mut fields);
        if fields.has("project") {
            self.refuse(
                &join(path, "project"),
                "a pool's monitor is in the pool's project".into(),
                "leave it out",
            );
        }
        fields.0.entry("name").or_insert(json!(pool.spec.name));
        self.record(path, &fields, &pool.project_id, json!({"owner_pool_id": pool.id}))
    }

    fn member(
        &mut self,
        path: &str,
        value: Value,
        pool: &Record<Pool>,
    ) -> Option<Arc<Record<Member>>> {
        let mut fields = self.short_or_object(path, value, shorthand::member)?;
        self.lengthen_keys(Kind::Member, path, &mut fields);
        if !fields.has("protocol_port")
            && let Ok(Some(Endpoint { address, port })) = fields.get("address")
        {
            fields.0.extend([
                ("address".into(), json!(address)),
                ("protocol_port".into(), json!(port)),
            ]);
        }
        self.record(path, &fields, &pool.project_id, json!({"pool_id": pool.id}))
    }
}

/// A listener that states no protocol gets the one that its default pool and certificate call for.
fn settle_protocol(listener: &mut Fields, pool: Option<PoolProtocol>) {
    let ends_tls = crate::shorthand::asks_for_tls(listener);
    let protocol = match (listener.get("protocol"), pool) {
        (Ok(None), Some(PoolProtocol::Tcp)) => ListenerProtocol::Tcp,
        (Ok(None), Some(PoolProtocol::Udp)) => ListenerProtocol::Udp,
        (Ok(None | Some(ListenerProtocol::Https)), _) if ends_tls => {
            ListenerProtocol::TerminatedHttps
        }
        (Ok(None), Some(PoolProtocol::Https)) => ListenerProtocol::Https,
        (Ok(None), _) => ListenerProtocol::Http,
        _ => return,
    };
    listener.0.insert("protocol".into(), json!(protocol));
}

/// An authority asks over plain HTTP on port 80, so a site on 443 that has no such listener gets one.
fn redirect_for_acme<'a>(
    mut listeners: impl Iterator<Item = &'a Fields> + Clone,
) -> Option<Fields> {
    let is_on = |listener: &Fields, port: &str| {
        listener.0.get("protocol_port").is_some_and(|it| plain(it) == port)
    };
    let is_needed = listeners.clone().any(|it| is_on(it, "443") && shorthand::asks_for_acme(it));
    let redirect = json!({"protocol": "HTTP", "protocol_port": 80, "https_redirect": 443});
    Fields::of(&redirect).ok().filter(|_| is_needed && !listeners.any(|it| is_on(it, "80")))
}
