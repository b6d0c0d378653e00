//! `apply`.

use std::collections::BTreeSet;
use std::sync::Arc;

use lbctl_api::fields::Fields;
use lbctl_api::manifest::{self, Manifest};
use lbctl_api::model::*;
use lbctl_api::rpc::{Apply, NewCertificate};
use lbctl_api::rules::check_tree;
use lbctl_api::text::{quoted, shell_word};
use lbctl_api::value::Project;
use lbctl_api::{Error, Result};
use uuid::Uuid;

use super::apply_tree::{apply_tree, mean_the_same, put_monitor};
use crate::ops::resources::Resource;
use crate::ops::{networks, placement, resources};
use crate::state::{Row, State, find_by_file_name};
use crate::txn::Txn;
use crate::txn::check_is_not_leaving;

pub fn apply(txn: &mut Txn, Apply { manifest, prune }: Apply) -> Result<()> {
    let manifest =
        manifest::read_in(&txn.state().scope.clone().unwrap_or_default(), manifest, &|_| None)?;
    let projects = manifest.loadbalancers.iter().map(|(_, tree)| &tree.loadbalancer.project_id);
    projects
        .chain(manifest.monitors.iter().map(|monitor| &monitor.project_id))
        .try_for_each(|project| txn.caller.check_project(project))?;
    manifest
        .networks
        .iter()
        .try_for_each(|network| networks::put(txn, network.clone()).map(drop))?;
    if prune && manifest.owners.is_empty() {
        return Err(Error::invalid("prune", "the file names no owner")
            .hint("add `owner: NAME` at its top; only that owner's load balancers are pruned"));
    }
    for (path, project, fields) in &manifest.certificates {
        txn.caller
            .check_project(project)
            .and_then(|()| put_certificate(txn, project, fields.clone()))
            .map_err(|error| error.within(path))?;
    }
    for wanted in &manifest.monitors {
        let stored = find_by_file_name(txn.state(), &wanted.project_id, &wanted.spec.name);
        put_monitor(txn, stored.map_or(wanted.id, |row| row.id), wanted, None, &manifest.unstated)?;
    }
    let (mut kept, mut problems) = (BTreeSet::new(), Vec::new());
    for (path, tree) in &manifest.loadbalancers {
        match apply_one(txn, path, tree.clone(), &manifest) {
            Ok(id) => drop(kept.insert(id)),
            Err(error) => problems.push(error),
        }
    }
    let kind = problems.first().map(|first| first.kind);
    Error::all(problems).map_err(|error| Error { kind: kind.unwrap_or(error.kind), ..error })?;
    let visible = txn.state().clone();
    let is_pruned =
        |lb: &&Row<LoadBalancer>| {
            prune
                && visible.sees(lb)
                && !kept.contains(&lb.id)
                && lb.spec.owner.clone().is_some_and(|owner| {
                    manifest.prunable.contains(&(lb.project_id.clone(), owner))
                })
        };
    txn.before
        .loadbalancers
        .iter()
        .filter(is_pruned)
        .try_for_each(|lb| LoadBalancer::delete(txn, lb, true))
}

fn put_certificate(
    txn: &mut Txn,
    project: &Project,
    mut fields: Fields,
) -> Result<Row<Certificate>> {
    match find_by_file_name(txn.state(), project, &fields.get("name")?.unwrap_or_default()) {
        Some(stored) => Certificate::update(txn, &stored, fields),
        None => Certificate::create(
            txn,
            NewCertificate { project_id: Some(project.clone()), ..fields.split()? },
            fields,
        ),
    }
}

/// Replaces the certificates that the file refers to by name with the stored ones.
fn find_certificates(state: &State, tree: &mut Tree, manifest: &Manifest) -> Result<()> {
    fn replace<S: Spec>(
        row: &mut Row<S>,
        find: impl FnMut(&str, &str) -> Result<String>,
    ) -> Result<()> {
        let mut fields = Fields::of(&row.spec)?;
        map_certificates(&mut fields, find)?;
        fields.parse().map(|spec| Arc::make_mut(row).spec = spec)
    }
    let (project, found) = (&tree.loadbalancer.project_id, &mut tree.certificates);
    let mut find = |field: &str, id: &str| {
        let name = id
            .parse::<Uuid>()
            .ok()
            .and_then(|id| manifest.certificate_names.get(&id.into()))
            .cloned()
            .unwrap_or_default();
        let missing = || {
            Error::not_found(format!("no certificate {}", quoted(name.as_str())))
                .field(field)
                .hint("list it under `certificates:`, or run `lbctl cert create`")
        };
        Ok(found
            .push_mut(find_by_file_name(state, project, &name).ok_or_else(missing)?)
            .id
            .to_string())
    };
    tree.listeners.iter_mut().try_for_each(|listener| replace(listener, &mut find))?;
    tree.pools.iter_mut().try_for_each(|branch| replace(&mut branch.pool, &mut find))
}

fn apply_one(txn: &mut Txn, path: &str, mut tree: Tree, manifest: &Manifest) -> Result<LbId> {
    let here = |error: Error| if path.is_empty() { error } else { error.within(path) };
    let mut lb = Record::clone(&tree.loadbalancer);
    let stored = find_by_file_name::<LoadBalancer>(txn.state(), &lb.project_id, &lb.spec.name);
    let provider = txn.context.providers.get(&lb.spec.provider).map_err(here)?;
    lb.spec.provider = provider.name.parse()?;
    let current = match &stored {
        Some(stored) => check_is_not_leaving(txn.before, stored).map(|()| stored.clone())?,
        None => {
            let members = tree.members().filter_map(|member| member.spec.address.ip()).collect();
            resources::loadbalancer::store_new(txn, lb.id, &lb.project_id, lb.spec.clone(), members)
                .map_err(here)?
        }
    };
    if lb.spec.awaits_vip() {
        lb.spec.vip_address = current.spec.vip_address;
    }
    check_may_replace(&current, &lb.spec).map_err(here)?;
    let hosts = manifest.hosts.get(&lb.id).cloned();
    for branch in &mut tree.pools {
        if let Some((path, name)) = manifest.shared_monitors.get(&branch.pool.id) {
            let missing = || {
                Error::not_found(format!("no monitor {}", quoted(name.as_str())))
                    .within(path)
                    .hint("describe it under `monitors:`, or run `lbctl monitor create`")
            };
            branch.monitor =
                Some(find_by_file_name(txn.state(), &lb.project_id, name).ok_or_else(missing)?);
        }
    }
    find_certificates(txn.state(), &mut tree, manifest).map_err(here)?;
    let (id, has_owner) = (current.id, lb.spec.owner.is_some());
    tree.loadbalancer = lb.into();
    check_tree(&tree, provider)
        .and_then(|()| apply_tree(txn, id, &tree, &manifest.unstated))
        .map_err(here)?;
    let placed = match hosts {
        Some(hosts) => placement::assign(txn, &current, hosts, Some(placement::GRACE)),
        None if stored.is_none() => placement::check_is_unambiguous(txn.state(), &current.spec),
        None => Ok(()),
    };
    if let Some(owner) =
        current.spec.owner.as_ref().filter(|_| !has_owner && txn.changed.contains_key(&id))
    {
        txn.warn(
            format!("this file names no owner, and changes {}, which belongs to {owner}", current.title()),
            format!("the next apply of that owner's file may undo this; if this is that file, add `owner: {owner}`"),
        );
    }
    placed.map(|()| id).map_err(here)
}

fn check_may_replace(stored: &Record<LoadBalancer>, wanted: &LoadBalancer) -> Result<()> {
    let [was, is] = [Fields::of(&stored.spec)?.0, Fields::of(wanted)?.0];
    // The VIP can change on the host's own network, but is fixed on a named network.
    let mut fixed =
        LoadBalancer::FIXED.iter().filter(|name| wanted.network.is_some() || !name.contains("vip"));
    if let Some(name) =
        fixed.find(|name| was[**name] != is[**name] && !mean_the_same(&was[**name], &is[**name]))
    {
        return Err(Error::invalid(
            name,
            format!("cannot change from {} to {}", was[*name], is[*name]),
        )
        .hint("give the new load balancer another name"));
    }
    match (&stored.spec.owner, &wanted.owner) {
        (Some(holder), Some(claimant)) if holder != claimant => {
            let hand_over = format!(
                "lbctl lb update {} --owner {}",
                shell_word(&stored.label()),
                shell_word(claimant.as_str())
            );
            Err(Error::conflict(format!("{} belongs to {holder}", stored.title()))
                .within("owner")
                .hint(format!("choose another name, or hand it over with `{hand_over}`")))
        }
        _ => Ok(()),
    }
}
