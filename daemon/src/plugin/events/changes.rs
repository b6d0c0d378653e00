//! Says who changed what, by comparing records before and after a transaction.

use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rpc::FieldChange;
use lbctl_api::text::{count, cut, plain, some_of};
use lbctl_api::value::HostName;
use serde_json::Value;
use uuid::Uuid;

use super::about;
use crate::plugin::state::{State, Stored, for_kind};

/// Keeps one bulk change from pushing everything else out of the log.
const MOST_PER_CHANGE: usize = 20;

/// `touched` lists records in the order that they were written.
pub fn describe(before: &State, after: &State, touched: &[(Kind, Uuid)]) -> Vec<Event> {
    let one = |(kind, id): &(Kind, Uuid)| match kind {
        Kind::LoadBalancer => loadbalancer(before, after, (*id).into()),
        other => for_kind!(other, record(before, after, (*id).into())),
    };
    let (members, mut shown): (Vec<_>, Vec<_>) = touched
        .iter()
        .copied()
        .enumerate()
        .partition(|(_, (kind, _))| matches!(kind, Kind::Member | Kind::Policy | Kind::Rule));
    let (listed, rest) = members.split_at(members.len().min(MOST_PER_CHANGE));
    shown.extend(listed);
    shown.sort_unstable();
    let mut events: Vec<_> = shown.iter().filter_map(|(_, key)| one(key)).collect();
    if let Some(next) = rest.iter().find_map(|(_, key)| one(key)) {
        events.push(Event {
            message: format!(
                "and {}",
                count(rest.len(), &format!("more {}", next.resource_type.unwrap_or(Kind::Member)))
            ),
            resource_id: None,
            ..next
        });
    }
    events
}

/// Deleting and reloading change a load balancer's deployment, not its record.
fn loadbalancer(before: &State, after: &State, id: LbId) -> Option<Event> {
    let deployments = before.deployments.get(&id).zip(after.deployments.get(&id));
    let happened = |kind, what: &str| {
        Some(about(before, before.get(id)?, kind, format!("{} {what}", before.get(id)?.title())))
    };
    match deployments {
        Some((old, new)) if new.deleting && !old.deleting => {
            happened(EventKind::Deleted, "deleted")
        }
        Some((old, new))
            if new.agents != old.agents
                && (!old.agents.is_empty() || old.placement != new.placement) =>
        {
            let list = |hosts: &[HostName]| {
                if hosts.is_empty() {
                    "no agent".into()
                } else {
                    some_of(hosts.iter().map(HostName::to_string))
                }
            };
            happened(
                EventKind::Moved,
                &format!("moved from {} to {}", list(&old.agents), list(&new.agents)),
            )
        }
        Some((old, new)) if new.reloads != old.reloads => {
            happened(EventKind::Updated, "told to reload")
        }
        _ if before.deployments.get(&id).is_some_and(|old| old.deleting) => None,
        _ => record(before, after, id),
    }
}

/// `member a of pool web`
pub fn full_title<S: Stored>(state: &State, record: &Record<S>) -> String {
    match record.spec.parent().filter(|_| S::KIND == Kind::Member) {
        Some(pool) => format!("{} of pool {}", record.title(), state.label::<Pool>(pool.into())),
        None => record.title(),
    }
}

fn record<S: Stored>(before: &State, after: &State, id: Id<S>) -> Option<Event> {
    let (state, record, kind, details) = match (before.get(id), after.get(id)) {
        (None, Some(new)) => (after, new, EventKind::Created, String::new()),
        (Some(old), None) => (before, old, EventKind::Deleted, String::new()),
        (Some(old), Some(new)) if old.spec != new.spec => (
            after,
            new,
            EventKind::Updated,
            format!(": {}", differences([before, after], [&old.spec, &new.spec])),
        ),
        (Some(_), Some(pool)) => return monitor_of(before, after, pool),
        (None, None) => return None,
    };
    Some(about(state, record, kind, format!("{} {kind}{details}", full_title(state, record))))
}

/// A monitor has no load balancer, so its change is logged under each pool that it checks too.
fn monitor_of<S: Stored>(before: &State, after: &State, touched: &Record<S>) -> Option<Event> {
    let pool = after.get::<Pool>(touched.id.uuid().into())?;
    let changed = record(before, after, pool.spec.healthmonitor_id?)?;
    Some(about(after, pool, EventKind::Updated, format!("{}: {}", pool.title(), changed.message)))
}

/// `weight 1 → 5, backup false → true`
pub fn differences<T: serde::Serialize>(states: [&State; 2], specs: [&T; 2]) -> String {
    let parts: Vec<_> = changed_fields(states, specs).iter().map(FieldChange::to_string).collect();
    parts.join(", ")
}

pub fn changed_fields<T: serde::Serialize>(
    states: [&State; 2],
    specs: [&T; 2],
) -> Vec<FieldChange> {
    let [old, new] = specs.map(|spec| Fields::of(spec).unwrap_or_default().0);
    let shown = |state: &State, name: &str, value: &Value| {
        let id = value.as_str().and_then(|text| text.parse::<Uuid>().ok());
        match (name, id, plain(value)) {
            (_, Some(id), _) if name.ends_with("container_ref") => {
                state.label::<Certificate>(id.into())
            }
            ("default_pool_id" | "redirect_pool_id", Some(id), _) => state.label::<Pool>(id.into()),
            ("healthmonitor_id", Some(id), _) => state.label::<Monitor>(id.into()),
            (.., text) if text.is_empty() => "none".to_owned(),
            ("delay" | "timeout", _, text) => text + "s",
            (.., text) if name.starts_with("timeout_") => text + "ms",
            (.., text) => cut(&text, 200),
        }
    };
    let changed = old.iter().zip(new.values()).filter(|((_, was), is)| was != is);
    let parts = changed.map(|((name, was), is)| FieldChange {
        field: name.clone(),
        from: Some(shown(states[0], name, was)),
        to: shown(states[1], name, is),
    });
    parts.collect()
}
