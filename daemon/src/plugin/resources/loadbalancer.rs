use lbctl_api::rpc::NewLoadBalancer;
use lbctl_api::text::count;

use super::*;
use crate::plugin::{agents, scheduler};

impl Resource for LoadBalancer {
    type Extra = NewLoadBalancer;

    fn create(txn: &mut Txn, extra: NewLoadBalancer, fields: Fields) -> Result<Row<Self>> {
        let mut spec: Self = fields.parse()?;
        let provider = txn.context.providers.get(&spec.provider)?;
        spec.provider = provider.name.parse()?;
        lbctl_api::rules::at_most("agents", extra.agents.len(), 1)?;
        for host in &extra.agents {
            scheduler::check_fit(txn.context, &agents::find(txn.state(), host)?, provider)?;
        }
        let lb = txn.insert(extra.project_id.unwrap_or_default(), spec)?;
        txn.edit_deployment(&lb, |deployment| deployment.agents = extra.agents)?;
        Ok(lb)
    }

    fn existing(state: &State, params: &Fields) -> Option<Row<Self>> {
        namesake(state, params).filter(|lb| !state.is_deleting(lb.id))
    }

    fn delete(txn: &mut Txn, lb: &Row<Self>, cascade: bool) -> Result<()> {
        if txn.state().is_deleting(lb.id) {
            txn.concern(lb);
            return Ok(());
        }
        let listeners: Vec<Row<Listener>> = txn.state().children(lb.id).cloned().collect();
        let pools: Vec<Row<Pool>> = txn.state().children(lb.id).cloned().collect();
        if !(cascade || listeners.is_empty() && pools.is_empty()) {
            let (listeners, pools) =
                (count(listeners.len(), "listener"), count(pools.len(), "pool"));
            return Err(Error::conflict(format!(
                "{} still has {listeners} and {pools}",
                lb.title()
            ))
            .hint("add --cascade to delete them too"));
        }
        listeners.iter().try_for_each(|listener| txn.remove(listener))?;
        pools.iter().try_for_each(|pool| Pool::delete(txn, pool, false))?;
        if txn.state().agents_of(lb.id).is_empty() {
            txn.forget(lb.id);
            return Ok(());
        }
        txn.edit_deployment(lb, |deployment| deployment.deleting = true)
    }

    fn concerns_pool(lb: &Record<Self>, pool: &Record<Pool>) -> bool {
        pool.spec.loadbalancer_id == lb.id
    }
}
