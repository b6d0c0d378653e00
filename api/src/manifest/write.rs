//! Writes trees as an apply file, leaving out what is at its default.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::Result;
use crate::fields::Fields;
use crate::model::*;
use crate::value::{MemberSni, Project};

/// The fields of `spec` that a file must state, with units on its durations.
pub fn stated<S: Spec>(spec: &S) -> Result<Fields> {
    let mut stated = Fields::default();
    for (field, (key, value)) in S::FIELDS.iter().zip(Fields::of(spec)?.0) {
        // A pool's protocol has no one default: it follows the listener's.
        let is_default = key != "protocol" && defaults::<S>().0.get(&key) == Some(&value);
        if !field.is_implied && !is_default {
            let value = if field.unit().is_some() { field.as_typed(&value).into() } else { value };
            stated.0.insert(key, value);
        }
    }
    Ok(stated)
}

/// An entry that `apply` matches by name. A resource with no name is written with its label.
fn named<S: Spec>(record: &Record<S>) -> Result<Fields> {
    let mut fields = Fields::of(&json!({"name": record.label()}))?;
    if record.spec.parent().is_none() && record.project_id != Project::default() {
        fields.set("project", &record.project_id)?;
    }
    fields.0.extend(stated(&record.spec)?.0);
    Ok(fields)
}

fn member(member: &Member) -> Result<Value> {
    let fields = stated(member)?;
    Ok(if fields.0.len() == 2 { json!(member.endpoint()) } else { json!(fields) })
}

fn name_certificates(tree: &Tree, mut fields: Fields) -> Result<Fields> {
    let labels: HashMap<_, _> =
        tree.certificates.iter().map(|it| (it.id.to_string(), it)).collect();
    let name = |id: &str| labels.get(id).map_or_else(|| id.to_owned(), |it| it.label());
    map_certificates(&mut fields, |_, id| Ok(name(id))).map(|()| fields)
}

fn policy(tree: &Tree, PolicyTree { policy, rules }: &PolicyTree) -> Result<Fields> {
    let mut fields = stated(&policy.spec)?;
    if let Some(branch) = policy.spec.redirect_pool_id.and_then(|id| tree.pool(id)) {
        fields.set("redirect_pool", branch.pool.label())?;
    }
    if let Some(shares) = &policy.spec.split {
        let share =
            |share: &Share| Some((tree.pool(share.pool_id)?.pool.label(), json!(share.weight)));
        fields.set("redirect_pool", Fields(shares.iter().filter_map(share).collect()))?;
    }
    fields
        .set("rules", rules.iter().map(|rule| stated(&rule.spec)).collect::<Result<Vec<_>>>()?)
        .map(|()| fields)
}

fn pool(tree: &Tree, PoolTree { pool, monitor, members }: &PoolTree) -> Result<Fields> {
    let mut fields = name_certificates(tree, named(pool)?)?;
    // A new pool would take another default.
    if pool.spec.tls_enabled {
        fields.set_default("member_sni", MemberSni::Client)?;
    }
    match monitor {
        Some(own) if own.spec.owner_pool_id.is_some() => {
            let mut inline = stated(&own.spec)?;
            inline.set("name", &own.spec.name)?;
            inline.0.retain(|key, name| key != "name" || *name != pool.label());
            fields.set("monitor", inline)?;
        }
        Some(shared) => fields.set("shared_monitor", shared.label())?,
        None => {}
    }
    fields.set(
        "members",
        members
            .iter()
            .filter(|it| it.spec.source.is_none())
            .map(|it| member(&it.spec))
            .collect::<Result<Vec<_>>>()?,
    )?;
    Ok(fields)
}

fn loadbalancer(tree: &Tree) -> Result<Fields> {
    let listener = |listener: &Arc<Record<Listener>>| {
        let mut fields = name_certificates(tree, stated(&listener.spec)?)?;
        if let Some(branch) = listener.spec.default_pool_id.and_then(|id| tree.pool(id)) {
            fields.set("default_pool", branch.pool.label())?;
        }
        let policies = tree
            .policies_of(listener.id)
            .map(|branch| policy(tree, branch))
            .collect::<Result<Vec<_>>>()?;
        if !policies.is_empty() {
            fields.set("l7policies", policies)?;
        }
        Ok(fields)
    };
    let mut fields = named(&tree.loadbalancer)?;
    fields.set("listeners", tree.listeners.iter().map(listener).collect::<Result<Vec<_>>>()?)?;
    fields.set(
        "pools",
        tree.pools.iter().map(|branch| pool(tree, branch)).collect::<Result<Vec<_>>>()?,
    )?;
    Ok(fields)
}

/// Writes `owner` in each load balancer instead of at the top of the file. `apply --prune` then
/// refuses the file, which may hold only some of the owner's load balancers.
pub fn write(trees: &[Tree], shared_monitors: &[Arc<Record<Monitor>>]) -> Result<Value> {
    let mut file = Fields::default();
    if !shared_monitors.is_empty() {
        file.set(
            "monitors",
            shared_monitors.iter().map(|monitor| named(monitor)).collect::<Result<Vec<_>>>()?,
        )?;
    }
    file.set("loadbalancers", trees.iter().map(loadbalancer).collect::<Result<Vec<_>>>()?)?;
    Ok(json!(file))
}
