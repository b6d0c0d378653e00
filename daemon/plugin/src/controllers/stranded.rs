//! Moves load balancers off live hosts that have lost their network, and fills empty seats.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lbctl_api::Result;
use lbctl_api::model::*;
use lbctl_api::value::{HostName, Ip, Span};
use tokio::time::Instant;

use super::supervisor::Controller;
use crate::commit::Writer;
use crate::observed::Witness;
use crate::ops::placement;
use crate::state::State;
use crate::txn::{Caller, Context, Txn};

/// How many hosts, and how many members, are witnesses on one network.
const WITNESSES: usize = 4;
/// How many load balancers of a host, and members of a pool, are looked at for one.
const LOOKED_AT: usize = 20;
const AT_ONCE: usize = 64;

#[derive(Clone)]
pub struct Stranded {
    writer: Writer,
    context: Arc<Context>,
    /// When each load balancer was first able to leave a live host that has lost its network.
    since: HashMap<(LbId, HostName), Instant>,
}

/// The gateway, and an address on each of some hosts. Members stand in for a missing gateway.
fn witnesses(
    state: &State,
    alive: &[(&HostName, Arc<AgentState>)],
    network: &Network,
) -> Vec<Witness> {
    let is_inside = |ip: &Ip| network.cidr.hosts().is_some_and(|hosts| hosts.contains(*ip));
    let offering = || alive.iter().filter(|(_, it)| it.offers(network)).take(WITNESSES);
    let loadbalancers = |host| {
        let bound = state.bound_to(host).take(LOOKED_AT).filter_map(|id| state.get(id));
        bound.filter(|lb| lb.spec.network.as_ref() == Some(&network.name))
    };
    let of_machine = |address: Ip| {
        let hosts = alive.iter().filter(|(_, it)| it.addresses.contains(&address));
        Witness { address, hosts: hosts.map(|(host, _)| (*host).clone()).collect() }
    };
    let mut all = Vec::from_iter(network.gateway.map(of_machine));
    for (host, declared) in offering() {
        let of_loadbalancer = || {
            let lb = loadbalancers(host).next()?;
            let own = state.deployments.get(&lb.id)?.own_address(host);
            let hosts = state.hosts_of(lb.id).filter(|it| own.is_none() || it == host);
            Some(Witness {
                address: own.unwrap_or(lb.spec.vip_address),
                hosts: hosts.cloned().collect(),
            })
        };
        let own = declared.addresses.iter().copied().find(is_inside);
        all.extend(own.map(of_machine).or_else(of_loadbalancer));
    }
    if network.gateway.is_none() {
        let pools = (offering().flat_map(|(host, _)| loadbalancers(host)))
            .flat_map(|lb| state.children::<Pool, _>(lb.id).take(LOOKED_AT));
        let members = pools.flat_map(|it| state.children::<Member, _>(it.id).take(LOOKED_AT));
        let addresses = members.filter_map(|it| it.spec.address.ip()).filter(is_inside);
        all.extend(addresses.take(WITNESSES).map(of_machine));
    }
    all
}

impl Controller for Stranded {
    const NAME: &str = "placement";
    const PERIOD: Duration = Duration::from_millis(500);

    async fn run_once(&mut self) -> Result<()> {
        let (state, observed) = (self.writer.state(), self.context.observed.clone());
        let hosts = state.agents.keys().filter(|_| !state.networks.is_empty());
        let alive: Vec<_> =
            hosts.filter_map(|it| Some((it, observed.agents.living(it)?))).collect();
        let bridged = state.networks.values().filter(|it| !it.spec.bgp && state.agents.len() > 1);
        let chosen = bridged.map(|it| (it.spec.name.clone(), witnesses(&state, &alive, &it.spec)));
        observed.segments.set_witnesses(BTreeMap::from_iter(chosen));
        self.move_stranded(&state, &alive).await?;
        self.fill_vacancies().await
    }
}

impl Stranded {
    pub fn new(writer: Writer, context: Arc<Context>) -> Self {
        Self { writer, context, since: HashMap::new() }
    }

    async fn move_stranded(
        &mut self,
        state: &State,
        alive: &[(&HostName, Arc<AgentState>)],
    ) -> Result<()> {
        let down_time = self.context.observed.agents.down_time;
        let (before, mut moves) = (std::mem::take(&mut self.since), Vec::new());
        for (host, declared) in alive {
            if state.networks.values().all(|it| declared.offers(&it.spec)) {
                continue;
            }
            for lb in state.bound_to(host).filter_map(|id| state.get(id)) {
                let Some(network) = state.network_of(&lb.spec).filter(|it| !declared.offers(it))
                else {
                    continue;
                };
                // After an outage of all hosts, the first one back must not take everything.
                if placement::hosts_without(state, &self.context, lb, host).is_err() {
                    continue;
                }
                let serves = |(other, it): &(&HostName, Arc<AgentState>)| {
                    it.offers(network) && state.hosts_of(lb.id).any(|it| it == *other)
                };
                // A link that is only reset should move nothing. Other replicas hand this one
                // its connections, so there is time for BIRD to come back.
                let patience = match network.bgp && alive.iter().any(serves) {
                    true => down_time * 4,
                    false => down_time / 3,
                };
                let key = (lb.id, (*host).clone());
                let since = before.get(&key).copied().unwrap_or_else(Instant::now);
                self.since.insert(key.clone(), since);
                if since.elapsed() > patience {
                    moves.push(key);
                }
            }
        }
        if moves.is_empty() {
            return Ok(());
        }
        let change = move |txn: &mut Txn| {
            txn.method = "failover".into();
            for (id, host) in moves {
                let is_due =
                    txn.state().agents_of(id).contains(&host) && !txn.state().is_deleting(id);
                if let Some(lb) = txn.state().get(id).cloned().filter(|_| is_due)
                    && placement::move_off(txn, &lb, &host, Some(Span::from_millis(0))).is_ok()
                {
                    tracing::warn!(lb = lb.label(), from = %host, "its host has lost the network");
                }
            }
            Ok(())
        };
        self.writer.commit(Caller::Daemon, None, change).await.map(drop)
    }

    async fn fill_vacancies(&self) -> Result<()> {
        let state = self.writer.state();
        let has_vacancy = |id: &LbId| !placement::vacancies(&state, &self.context, *id).is_empty();
        let short: Vec<_> = state.spreading.iter().copied().filter(has_vacancy).collect();
        // Each has its own commit, so that one that fails holds up no other.
        let spread = |id| {
            self.writer.commit(Caller::Daemon, None, move |txn: &mut Txn| {
                txn.method = "spread".into();
                placement::spread(txn, id)
            })
        };
        let mut result = Ok(());
        for some in short.chunks(AT_ONCE) {
            let done = join_all(some.iter().copied().map(spread)).await;
            result = result.and(done.into_iter().try_for_each(|it| it.map(drop)));
        }
        result
    }
}
