//! Methods about a load balancer as a whole.

use futures_util::future::join_all;
use lbctl_api::link::{Standalone, SyncRequest};
use lbctl_api::model::*;
use lbctl_api::rpc::methods::*;
use lbctl_api::rpc::*;
use lbctl_api::{Error, Result};

use super::crud::change;
use crate::ops::{placement, resources};
use crate::rpc::call::Call;
use crate::rpc::config_names;
use crate::rpc::registry::Registry;
use crate::state::{Row, State, find};

fn select(state: &State, chosen: &OptionalTarget) -> Result<Vec<Row<LoadBalancer>>> {
    match &chosen.id {
        Some(id) => Ok(vec![find(state, id)?]),
        None => resources::list(state, &ListFilter::default()),
    }
}

pub fn register(registry: &mut Registry) {
    registry.add(LbStatus, async |call: Call, chosen| {
        let (observed, state) = (call.observed(), call.state());
        let lbs = select(&state, &chosen)?;
        observed.refresh_old(&state, lbs.iter().map(|lb| lb.id)).await;
        // A store that is in trouble is every load balancer's trouble.
        let shared = observed.store_problems(&state);
        let tree = |lb: &Row<LoadBalancer>| {
            let mut tree = observed.statuses(&state, lb).status_tree(lb);
            tree.loadbalancer.problems.extend(shared.iter().cloned());
            tree.loadbalancer.problems.sort_by_key(|problem| problem.severity);
            tree
        };
        Ok(OneOrAll::new(&chosen, lbs.iter().map(tree).collect()))
    });
    registry.add(LbTraffic, async |call: Call, chosen| {
        let (observed, state) = (call.observed(), call.state());
        let lbs = select(&state, &chosen)?;
        let current = join_all(lbs.iter().map(|lb| observed.refresh(&state, lb.id))).await;
        let stats = lbs
            .iter()
            .zip(current)
            .map(|(lb, current)| observed.statuses(&state, lb).stats(lb, !current));
        Ok(OneOrAll::new(&chosen, stats.collect()))
    });
    registry.add(LbConfig, config);
    registry.add(LbExportHaproxy, export_haproxy);
    registry.add(LbReload, |call, Target { id }| {
        change(call, move |txn| {
            let lb = find(txn.state(), &id)?;
            txn.edit_deployment(&lb, |deployment| deployment.reloads += 1).map(|()| lb)
        })
    });
    registry.add(LbMove, |call, (Target { id }, (hosts, Departure { force_after }))| {
        change(call, move |txn| {
            let lb = find(txn.state(), &id)?;
            placement::assign(txn, &lb, hosts, force_after.or(Some(placement::GRACE))).map(|()| lb)
        })
    });
    registry.add(LbUnbind, |call, (Target { id }, Departure { force_after })| {
        change(call, move |txn| {
            let lb = find(txn.state(), &id)?;
            placement::unbind(txn, &lb, force_after.or(Some(placement::GRACE))).map(|()| lb)
        })
    });
    registry.add(ProviderList, async |call: Call, ()| {
        Ok(call.handles.context.providers.all().cloned().collect())
    });
}

async fn config(call: Call, Target { id }: Target) -> Result<RenderedConfig> {
    let state = call.state();
    let lb = find::<LoadBalancer>(&state, &id)?;
    call.observed()
        .require_fresh(
            &state,
            lb.id,
            SyncRequest { config: true, reconcile: true, ..SyncRequest::default() },
        )
        .await?;
    match call.observed().get(lb.id).config.as_deref() {
        Some(config) if !config.is_empty() => {
            let config = state
                .tree(lb.id)
                .map_or_else(|| config.to_owned(), |tree| config_names::annotate(config, &tree));
            Ok(RenderedConfig { id: lb.id, config })
        }
        _ => Err(Error::not_found(format!("{} runs no proxy", lb.title()))
            .hint("`lbctl status` says why")),
    }
}

async fn export_haproxy(
    call: Call,
    (Target { id }, WithKeys { with_keys }): (Target, WithKeys),
) -> Result<HaproxyExport> {
    let state = call.state();
    let lb = find::<LoadBalancer>(&state, &id)?;
    if with_keys {
        call.peer.caller.check_admin("export private keys")?;
    }
    let export = call.handles.context.providers.driver(&lb.spec.provider)?.export;
    let tree = state.tree(lb.id).ok_or_else(|| Error::internal("the load balancer is gone"))?;
    let left_out = tree.listeners.iter().filter(|it| it.spec.socket().1).map(|it| it.title());
    let left_out = left_out.collect();
    let written = tokio::task::spawn_blocking(move || export?(&tree.part(false)));
    let Some(Standalone { config, mut files, certificates }) =
        written.await.map_err(Error::internal)?
    else {
        let problem = format!("{} has no enabled listener that HAProxy runs", lb.title());
        return Err(Error::conflict(problem).hint("`lbctl export` writes any load balancer"));
    };
    let mut withheld = Vec::new();
    for (name, id) in certificates {
        match state.pems.get(&id).filter(|_| with_keys) {
            Some(pem) => drop(files.insert(name, pem.reveal().to_owned())),
            None => withheld.push(name),
        }
    }
    Ok(HaproxyExport { config, files, withheld, left_out })
}
