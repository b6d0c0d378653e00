//! Builds the traffic figures of a load balancer from the last report.

use std::collections::HashMap;

use lbctl_api::link::Timings;
use lbctl_api::model::*;
use lbctl_api::value::HostName;
use uuid::Uuid;

use super::statuses::Statuses;
use crate::observed::hosts::HostStatus;

impl Statuses<'_> {
    /// The traffic of the load balancer and each part of it, by id.
    pub fn traffic(&self, lb: LbId) -> HashMap<Uuid, Traffic> {
        let seen = self
            .observation()
            .into_iter()
            .flat_map(|seen| seen.parts().chain([(lb.uuid(), &seen.total)]));
        let mut traffic: HashMap<_, _> = seen.map(|(id, traffic)| (id, *traffic)).collect();
        // The agent's own count may have restarted; the checkpoint's has not.
        traffic.entry(lb.uuid()).or_default().counters = self.known.checkpoint.total();
        for listener in self.state.children::<Listener, _>(lb) {
            traffic.entry(listener.id.uuid()).or_default().counters =
                self.known.checkpoint.listener(listener.id);
        }
        for (id, timings) in self.timings(lb) {
            traffic.entry(id).and_modify(|it| it.latency = timings.recent.latency());
        }
        traffic
    }

    pub fn timings(&self, lb: LbId) -> impl Iterator<Item = (Uuid, &Timings)> {
        let all = self.observation().into_iter().flat_map(|seen| &seen.timings);
        all.map(move |(id, timings)| (if id.is_nil() { lb.uuid() } else { *id }, timings))
    }

    pub fn stats(&self, lb: &Record<LoadBalancer>, stale: bool) -> LbStats {
        fn figures<S: Spec>(record: &Record<S>, traffic: &HashMap<Uuid, Traffic>) -> Figures<S> {
            Figures {
                id: record.id,
                name: record.label(),
                traffic: traffic.get(&record.id.uuid()).copied().unwrap_or_default(),
            }
        }

        let traffic = &self.traffic(lb.id);
        let pool = |pool: &Record<Pool>| PoolStats {
            pool: figures(pool, traffic),
            members: self.state.children(pool.id).map(|member| figures(member, traffic)).collect(),
        };
        let host = |(host, on_host): (&HostName, &HostStatus)| HostStats {
            host: host.clone(),
            stale: !self.observed.agents.is_alive(host),
            traffic: (on_host.observation.as_ref())
                .map(|seen| Traffic {
                    latency: seen.timings.get(&Uuid::nil()).and_then(|it| it.recent.latency()),
                    ..seen.total
                })
                .unwrap_or_default(),
        };
        LbStats {
            loadbalancer: figures(lb, traffic),
            project_id: lb.project_id.clone(),
            stale: stale || !self.dead_agents.is_empty(),
            hosts: self.known.hosts.iter().map(host).collect(),
            listeners: self
                .state
                .children(lb.id)
                .map(|listener| figures(listener, traffic))
                .collect(),
            pools: self.state.children(lb.id).map(|row| pool(row)).collect(),
        }
    }
}
