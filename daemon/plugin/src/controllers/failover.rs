//! Watches agents, and moves load balancers off dead ones.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::Result;
use lbctl_api::link::Probe;
use lbctl_api::model::*;
use lbctl_api::value::{HostName, Timestamp};
use tokio::time::Instant;

use super::liveness::Liveness;
use super::supervisor::Controller;
use crate::commit::Writer;
use crate::observed::TICK;
use crate::ops::placement::in_one_line;
use crate::ops::{handover, placement};
use crate::state::{AgentRecord, State, event_about};
use crate::txn::{Caller, Context, Txn};

/// How many agents probe each address, in case a prober is itself cut off from the network.
const PROBERS: usize = 3;

/// Whether most agents fell silent at about the time `last`. If so, the plugin's own network link
/// is the likelier fault. `silent` holds the last heartbeat time of every silent agent, including
/// the one at `last`.
fn is_mass_loss(last: Timestamp, silent: &[Timestamp], alive: usize, window: Duration) -> bool {
    silent.iter().filter(|other| other.since(last).max(last.since(**other)) <= 2 * window).count()
        > alive
}

/// The address that shows whether `host` still serves the load balancer.
fn address_on(state: &State, lb: &Record<LoadBalancer>, host: &HostName) -> Option<Probe> {
    let deployment = state.deployments.get(&lb.id)?;
    let address = deployment.own_address(host).unwrap_or(lb.spec.vip_address);
    Some(Probe { network: lb.spec.network.clone()?, address, is_routed: deployment.is_routed() })
}

fn is_awaiting_handover(state: &State, id: LbId, host: &HostName, alive: &[&AgentRecord]) -> bool {
    state.deployments.get(&id).is_some_and(|it| {
        let holds_seat = |other: &&AgentRecord| {
            it.leaving.contains_key(&other.host)
                && it.seat(&other.host).index == it.seat(host).index
        };
        !it.is_routed() && it.agents.contains(host) && alive.iter().any(holds_seat)
    })
}

#[derive(Clone)]
pub struct Failover {
    writer: Writer,
    context: Arc<Context>,
    liveness: Liveness,
    /// When the last run ended. A long gap since then means that the plugin was paused.
    last_run: Option<Instant>,
    /// When the plugin last started or resumed, and when an agent last came back, by the registry's
    /// clock. After either event, agents get a full down time to send a heartbeat.
    awake_since: Duration,
    last_return: Duration,
    dead: BTreeSet<HostName>,
}

impl Controller for Failover {
    const NAME: &str = "failover";
    const PERIOD: Duration = TICK;

    async fn run_once(&mut self) -> Result<()> {
        let (state, observed) = (self.writer.state(), self.context.observed.clone());
        let agents = &observed.agents;
        if self.last_run.is_none_or(|at| at.elapsed() > TICK + agents.down_time / 4) {
            self.awake_since = agents.now();
        }
        state.moving.iter().for_each(|id| handover::wake_moving(&observed, &state, *id));
        if self.dead.iter().any(|host| agents.is_alive(host)) {
            self.last_return = agents.now();
        }
        self.dead = state.agents.keys().filter(|host| !agents.is_alive(host)).cloned().collect();
        let is_long_ago = |time: Duration| agents.now().saturating_sub(time) > agents.down_time;
        self.liveness.update(&state, is_long_ago(self.awake_since));
        let result = self.fail_over(is_long_ago(self.awake_since.max(self.last_return))).await;
        self.last_run = Some(Instant::now());
        result
    }
}

impl Failover {
    pub fn new(writer: Writer, context: Arc<Context>) -> Self {
        let liveness = Liveness {
            writer: writer.clone(),
            observed: context.observed.clone(),
            unheard: HashMap::new(),
        };
        Self {
            writer,
            context,
            liveness,
            last_run: None,
            awake_since: Duration::ZERO,
            last_return: Duration::ZERO,
            dead: BTreeSet::new(),
        }
    }

    /// Probes the addresses of suspect agents, so that the results are ready when an agent is
    /// declared dead.
    fn probe(
        &self,
        state: &State,
        silent: &[&AgentRecord],
        alive: &[&AgentRecord],
    ) -> BTreeMap<Probe, bool> {
        let (agents, mut wanted) = (&self.context.observed.agents, HashMap::<_, Vec<_>>::new());
        for agent in silent {
            for probe in state
                .hosted_by(&agent.host)
                .filter_map(|id| address_on(state, state.get(id)?, &agent.host))
            {
                let is_there = |other: &&&AgentRecord| {
                    let network = state.networks.get(&probe.network);
                    agents
                        .living(&other.host)
                        .zip(network)
                        .is_some_and(|(it, network)| it.offers(&network.spec))
                };
                for prober in alive.iter().filter(is_there).take(PROBERS) {
                    wanted.entry(prober.host.clone()).or_default().push(probe.clone());
                }
            }
        }
        agents.probe(wanted)
    }

    async fn fail_over(&self, may_fail_over: bool) -> Result<()> {
        let (state, agents) = (self.writer.state(), &self.context.observed.agents);
        let (silent, alive): (Vec<_>, Vec<_>) =
            state.agents.values().partition(|agent| agents.is_suspect(&agent.host));
        let answered = self.probe(&state, &silent, &alive);
        let last_heard: Vec<_> =
            silent.iter().map(|agent| self.context.observed.agents.last_heard(agent)).collect();
        let mut moves = Vec::new();
        for (agent, last) in silent.iter().zip(&last_heard).filter(|_| may_fail_over) {
            let (host, is_mass) =
                (&agent.host, is_mass_loss(*last, &last_heard, alive.len(), agents.down_time));
            let is_dead = !agents.is_alive(host);
            for lb in state.hosted_by(host).filter_map(|id| state.get(id)) {
                if !is_dead && !self.is_urgent(&state, lb, host) {
                    continue;
                }
                let is_going = state.is_deleting(lb.id) || !state.agents_of(lb.id).contains(host);
                let move_blocker = match address_on(&state, lb, host) {
                    None if !state.agents_of(lb.id).contains(host) => None,
                    None if state.agents_of(lb.id).len() > 1 || is_going => continue,
                    None => Some(format!(
                        "clients could not follow its host's address {}",
                        lb.spec.vip_address
                    )),
                    // The dead host never had the address. The previous host still has it.
                    Some(_) if is_awaiting_handover(&state, lb.id, host, &alive) => {
                        placement::hosts_without(&state, &self.context, lb, host)
                            .err()
                            .map(|error| in_one_line(&error))
                    }
                    Some(_) if is_mass => Some(
                        "most agents fell silent at once, so the fault may be the plugin's".into(),
                    ),
                    Some(probe) => match (
                        answered.get(&probe),
                        placement::hosts_without(&state, &self.context, lb, host),
                    ) {
                        (Some(true), _) => {
                            Some(format!("{} still answers on the network", probe.address))
                        }
                        (_, Err(error)) if !is_going => Some(in_one_line(&error)),
                        (None, _) => continue,
                        (Some(false), _) => None,
                    },
                };
                match move_blocker {
                    Some(reason) if is_dead => self.note_move_blocker(&state, lb, host, reason),
                    Some(_) => {}
                    None => moves.push((lb.id, host.clone())),
                }
            }
        }
        if !moves.is_empty() {
            self.writer.commit(Caller::Daemon, None, |txn| move_off_dead_hosts(txn, moves)).await?;
        }
        Ok(())
    }

    /// Whether `host` alone has been serving the load balancer's address. If that has stopped
    /// answering too, the clients have nothing to gain from a wait for the down time.
    fn is_urgent(&self, state: &State, lb: &Record<LoadBalancer>, host: &HostName) -> bool {
        let known = self.context.observed.get(lb.id);
        lb.spec.network.is_some()
            && !state.is_deleting(lb.id)
            && known.hosts.len() == 1
            && known.deciding().eq([host])
    }

    fn note_move_blocker(
        &self,
        state: &State,
        lb: &Record<LoadBalancer>,
        host: &HostName,
        reason: String,
    ) {
        let known = self.context.observed.get(lb.id);
        // If both hosts of a pair are dead, log only the first one's reason. Otherwise the two
        // reasons would alternate in the log.
        let first_dead =
            known.hosts.keys().find(|other| !self.context.observed.agents.is_alive(other));
        if known.move_blocker.as_ref() != Some(&reason) && first_dead == Some(host) {
            let event = event_about(
                state,
                lb,
                EventKind::MoveBlocked,
                format!("stays on dead agent {host}: {reason}"),
            );
            self.context.observed.update(lb.id, |known| {
                (known.move_blocker, known.status_version) =
                    (Some(reason), known.status_version + 1)
            });
            self.writer.commit_in_background(|txn| txn.log(event));
        }
    }
}

fn move_off_dead_hosts(txn: &mut Txn, moves: Vec<(LbId, HostName)>) -> Result<()> {
    txn.method = "failover".into();
    for (id, host) in moves {
        let is_still_due = txn.context.observed.agents.is_suspect(&host)
            && txn.state().hosts_of(id).any(|other| *other == host);
        let Some(lb) = txn.state().get(id).cloned().filter(|_| is_still_due) else { continue };
        if txn.state().is_deleting(id) || !txn.state().agents_of(id).contains(&host) {
            placement::evict(txn, id, &host)?;
        } else if placement::move_off(txn, &lb, &host, None).is_ok() {
            tracing::warn!(lb = lb.label(), from = %host, "failing over");
            // Its agent may not count as dead yet.
            if txn.state().hosts_of(id).any(|other| *other == host) {
                placement::evict(txn, id, &host)?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_majority_lost_together_holds_failover_back() {
        let is_held = |silent: &[i64], alive| {
            let silent: Vec<_> =
                silent.iter().map(|second| Timestamp::from_unix_millis(second * 1000)).collect();
            is_mass_loss(silent[0], &silent, alive, Duration::from_secs(5))
        };
        assert_eq!(
            [
                is_held(&[100], 1),
                is_held(&[100, 101], 1),
                is_held(&[100, 10], 1),
                is_held(&[100, 99], 2),
                is_held(&[100], 0)
            ],
            [false, true, false, false, true]
        );
    }
}
