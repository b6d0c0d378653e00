//! `export`.

use std::sync::Arc;

use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rpc::ListFilter;
use lbctl_api::value::{Name, Ref};
use lbctl_api::{Result, manifest};
use serde_json::{Value, json};

use crate::ops::{placement, resources};
use crate::state::{Placement, Row, State, Stored, find};

/// An OpenStack client may repeat a name, and an apply file may not.
fn rename<S: Stored>(state: &State, row: &mut Row<S>) -> Result<()> {
    if state
        .siblings_named::<S>(row.spec.name(), row.spec.parent(), &row.project_id)
        .nth(1)
        .is_some()
    {
        Arc::make_mut(row).spec =
            Fields::of(&json!({"name": row.unique_name()}))?.over(&row.spec)?;
    }
    Ok(())
}

fn rename_all(state: &State, tree: &mut Tree) -> Result<()> {
    rename(state, &mut tree.loadbalancer)?;
    tree.listeners.iter_mut().try_for_each(|it| rename(state, it))?;
    for PolicyTree { policy, rules } in &mut tree.policies {
        rename(state, policy)?;
        rules.iter_mut().try_for_each(|it| rename(state, it))?;
    }
    for PoolTree { pool, monitor, members } in &mut tree.pools {
        rename(state, pool)?;
        monitor.iter_mut().try_for_each(|it| rename(state, it))?;
        members.iter_mut().try_for_each(|it| rename(state, it))?;
    }
    Ok(())
}

/// One load balancer with the shared monitors that it uses, or everything.
pub fn export(state: &State, only: Option<&Ref>) -> Result<Value> {
    let filter = ListFilter { loadbalancer_id: only.cloned(), ..ListFilter::default() };
    let lbs = match only {
        Some(reference) => vec![find(state, reference)?],
        None => resources::list::<LoadBalancer>(state, &filter)?,
    };
    let mut trees: Vec<_> = lbs
        .iter()
        .filter(|lb| !state.is_deleting(lb.id))
        .filter_map(|lb| state.tree(lb.id))
        .collect();
    let mut monitors = resources::list::<Monitor>(state, &filter)?;
    monitors.retain(|monitor| monitor.spec.owner_pool_id.is_none());
    trees.iter_mut().try_for_each(|tree| rename_all(state, tree))?;
    monitors.iter_mut().try_for_each(|monitor| rename(state, monitor))?;
    let mut file = manifest::write(&trees, &monitors)?;
    for (entry, tree) in file["loadbalancers"].as_array_mut().into_iter().flatten().zip(&trees) {
        match state.deployments.get(&tree.loadbalancer.id).map(|deployment| &deployment.placement) {
            Some(Placement::Chosen(hosts)) => entry["agents"] = json!(hosts),
            Some(Placement::Everywhere) => entry["all_agents"] = true.into(),
            // The load balancer was placed when there was only one agent. With several, the file
            // must name the agent.
            _ if placement::check_is_unambiguous(state, &tree.loadbalancer.spec).is_err() => {
                entry["agents"] = json!(state.agents_of(tree.loadbalancer.id))
            }
            _ => {}
        }
    }
    let is_wanted = |name: &Name| {
        only.is_none()
            || trees.iter().any(|tree| tree.loadbalancer.spec.network.as_ref() == Some(name))
    };
    let networks: Vec<_> = state
        .networks
        .values()
        .map(|network| &network.spec)
        .filter(|network| is_wanted(&network.name))
        .collect();
    if let Some(file) = file.as_object_mut().filter(|_| !networks.is_empty()) {
        file.shift_insert(0, "networks".into(), json!(networks));
    }
    Ok(file)
}
