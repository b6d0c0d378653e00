//! Builds the traffic figures of a load balancer from the last report.

use lbctl_api::model::*;

use super::Scene;

fn figures<S: Spec>(record: &Record<S>, traffic: Option<Traffic>) -> Figures<S> {
    Figures { id: record.id, name: record.label(), traffic: traffic.unwrap_or_default() }
}

impl Scene<'_> {
    pub fn stats(&self, lb: &Record<LoadBalancer>, stale: bool) -> LbStats {
        let (seen, totals) = (self.observation(), &self.known.checkpoint);
        // The agent's own count may have restarted; the checkpoint's has not.
        let lasting =
            |now: Option<Traffic>, counters| Some(Traffic { counters, ..now.unwrap_or_default() });
        let listener = |listener: &Record<Listener>| {
            let now =
                seen.and_then(|seen| seen.listeners.get(&listener.id)).map(|sample| sample.traffic);
            figures(listener, lasting(now, totals.listener(listener.id)))
        };
        let member = |member: &Record<Member>| {
            figures(member, self.sample(member.id).map(|sample| sample.traffic))
        };
        let pool = |pool: &Record<Pool>| PoolStats {
            pool: figures(
                pool,
                seen.and_then(|seen| seen.pools.get(&pool.id)).map(|sample| sample.traffic),
            ),
            members: self.state.children(pool.id).map(|row| member(row)).collect(),
        };
        LbStats {
            loadbalancer: figures(lb, lasting(seen.map(|seen| seen.total), totals.total())),
            stale,
            listeners: self.state.children(lb.id).map(|row| listener(row)).collect(),
            pools: self.state.children(lb.id).map(|row| pool(row)).collect(),
        }
    }
}
