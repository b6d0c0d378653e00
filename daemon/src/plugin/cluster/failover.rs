//! Watches agents, and moves what the dead ones leave behind.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lbctl_api::link::Probe;
use lbctl_api::model::*;
use lbctl_api::text::some_of;
use lbctl_api::value::{HostName, Span, Timestamp};
use lbctl_api::{Error, Result};
use tokio::time::sleep;

use crate::plugin::cluster::clock::TICK;
use crate::plugin::cluster::{agents, placement};
use crate::plugin::events::about;
use crate::plugin::records::AgentRecord;
use crate::plugin::state::{Row, State};
use crate::plugin::txn::Txn;
use crate::plugin::{Caller, Plugin};

/// How many agents look for one address, in case one of them is cut off from the network itself.
const WITNESSES: usize = 3;

/// For each agent with no heartbeat yet: when it joined, and when by the roll's clock that was seen.
type Unheard = HashMap<HostName, (Timestamp, Duration)>;

/// Whether most agents fell silent along with one that was last heard at `last`. The fault is then
/// more likely the plugin's own link. `silent` includes that one; those lost long before are left out.
fn is_mass_loss(last: Timestamp, silent: &[Timestamp], alive: usize, window: Duration) -> bool {
    silent.iter().filter(|other| other.since(last).max(last.since(**other)) <= 2 * window).count()
        > alive
}

/// The address that shows whether `host` still serves the load balancer.
fn address_on(state: &State, lb: &Record<LoadBalancer>, host: &HostName) -> Option<Probe> {
    let deployment = state.deployments.get(&lb.id)?;
    let address =
        deployment.halves.get(deployment.seat(host).index).copied().unwrap_or(lb.spec.vip_address);
    Some(Probe { network: lb.spec.network.clone()?, address })
}

fn is_awaiting_handover(state: &State, id: LbId, host: &HostName, alive: &[&AgentRecord]) -> bool {
    state.deployments.get(&id).is_some_and(|it| {
        let holds_seat = |other: &&AgentRecord| {
            it.leaving.contains_key(&other.host)
                && it.seat(&other.host).index == it.seat(host).index
        };
        it.agents.contains(host) && alive.iter().any(holds_seat)
    })
}

impl Plugin {
    pub(in crate::plugin) async fn keep_watching_agents(&self) {
        let (roll, down_time) = (&self.live().roll, self.live().roll.down_time);
        // After the plugin's own start or pause, agents get one whole dead period to be heard from.
        // After one returns, so do the others, which may be about to.
        let (mut awake_since, mut last_return, mut dead) =
            (roll.now(), roll.now(), BTreeSet::new());
        let (mut stranded, mut unheard) = (HashMap::new(), Unheard::new());
        let is_long_ago = |time: Duration| roll.now().saturating_sub(time) > down_time;
        for turn in 0_u64.. {
            let asleep = Instant::now();
            sleep(TICK).await;
            if asleep.elapsed() > TICK + down_time / 4 {
                awake_since = roll.now();
            }
            let state = self.state();
            state.moving.iter().for_each(|id| self.nudge(&state, *id));
            let were_dead = std::mem::replace(
                &mut dead,
                state.agents.keys().filter(|host| !roll.is_alive(host)).cloned().collect(),
            );
            if were_dead.iter().any(|host| roll.is_alive(host)) {
                last_return = roll.now();
            }
            self.note_liveness(&state, is_long_ago(awake_since), &mut unheard);
            let tended = async {
                self.fail_over(is_long_ago(awake_since.max(last_return))).await?;
                if turn % 10 == 0 {
                    self.relieve(&mut stranded).await?;
                    self.fill_vacancies().await?;
                }
                Ok::<_, Error>(())
            };
            if let Err(error) = tended.await {
                tracing::warn!(%error, "cannot record a change among the agents");
                sleep(down_time / 5).await;
            }
        }
    }

    fn last_heard(&self, agent: &AgentRecord) -> Timestamp {
        let roll = &self.live().roll;
        roll.pulse(&agent.host)
            .map(|pulse| pulse.timestamp)
            .or(agent.lost_at)
            .unwrap_or(roll.last_awake.max(agent.started_at))
    }

    /// Whether it has joined so lately that its first heartbeat is not overdue.
    fn is_newcomer(&self, agent: &AgentRecord, unheard: &mut Unheard) -> bool {
        let roll = &self.live().roll;
        let known = unheard.remove(&agent.host).filter(|(joined, _)| *joined == agent.started_at);
        if roll.pulse(&agent.host).is_some() {
            return false;
        }
        let since = known.map_or_else(|| roll.now(), |(_, since)| since);
        unheard.insert(agent.host.clone(), (agent.started_at, since));
        roll.now().saturating_sub(since) <= roll.down_time
    }

    fn note_liveness(&self, state: &State, may_judge: bool, unheard: &mut Unheard) {
        unheard.retain(|host, _| state.agents.contains_key(host));
        for agent in state.agents.values() {
            // Asked first, because its first heartbeat may come between the two questions.
            let may_judge = !self.is_newcomer(agent, unheard) && may_judge;
            let is_alive = self.live().roll.is_alive(&agent.host);
            let (lost_at, kind, news) = match (agent.lost_at, is_alive) {
                (Some(_), true) => (None, EventKind::AgentBack, "is back"),
                (None, false) if may_judge => {
                    (Some(self.last_heard(agent)), EventKind::AgentLost, "has stopped reporting")
                }
                _ => continue,
            };
            let host = agent.host.clone();
            for id in state.hosted_by(&host).filter(|_| !is_alive) {
                self.live().learn(id, |known| known.mark_stale(&host));
            }
            self.commit_unattended(move |txn| {
                if txn
                    .state()
                    .agents
                    .get(&host)
                    .is_some_and(|agent| agent.lost_at.is_some() != lost_at.is_some())
                {
                    let message = format!("agent {host} {news}");
                    match lost_at {
                        Some(last_heard) => tracing::warn!(%last_heard, "{message}"),
                        None => tracing::info!("{message}"),
                    }
                    txn.log(Event::new(kind, message))?;
                    agents::amend(txn, &host, |agent| agent.lost_at = lost_at)?;
                }
                Ok(())
            });
        }
    }

    /// Moves load balancers off living hosts that have been without their network for a whole dead
    /// period. `stranded` remembers since when.
    async fn relieve(&self, stranded: &mut HashMap<(LbId, HostName), Instant>) -> Result<()> {
        let (state, roll, before) = (self.state(), &self.live().roll, std::mem::take(stranded));
        let mut moves = Vec::new();
        let lacks_one = |said: &Arc<AgentState>| {
            state.networks.keys().any(|name| !said.networks.contains(name))
        };
        let hosts = state
            .agents
            .keys()
            .filter_map(|host| Some((host, roll.living(host).filter(lacks_one)?)));
        for (host, said) in hosts {
            let is_stranded = |lb: &&Row<LoadBalancer>| {
                lb.spec.network.as_ref().is_some_and(|name| !said.networks.contains(name))
            };
            for lb in state.bound_to(host).filter_map(|id| state.get(id)).filter(is_stranded) {
                let key = (lb.id, host.clone());
                let since = stranded
                    .entry(key.clone())
                    .or_insert(before.get(&key).copied().unwrap_or_else(Instant::now));
                if since.elapsed() > roll.down_time
                    && placement::hosts_without(&state, &self.context, lb, host).is_ok()
                {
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
                if let Some(lb) = txn.state().get(id).cloned().filter(|_| {
                    txn.state().agents_of(id).contains(&host) && !txn.state().is_deleting(id)
                }) {
                    placement::move_off(txn, &lb, &host, Some(Span::from_millis(0)))?;
                }
            }
            Ok(())
        };
        self.commit(Caller::Daemon, None, change).await.map(drop)
    }

    async fn fill_vacancies(&self) -> Result<()> {
        let state = self.state();
        let short: Vec<_> = state
            .spreading
            .iter()
            .copied()
            .filter(|id| !placement::vacancies(&state, &self.context, *id).is_empty())
            .collect();
        if !short.is_empty() {
            let spread = move |txn: &mut Txn| {
                txn.method = "spread".into();
                short.into_iter().try_for_each(|id| placement::spread(txn, id))
            };
            self.commit(Caller::Daemon, None, spread).await?;
        }
        Ok(())
    }

    /// Addresses are probed from the first suspicion on, so that the answer is there when needed.
    fn probe(
        &self,
        state: &State,
        silent: &[&AgentRecord],
        alive: &[&AgentRecord],
    ) -> BTreeMap<Probe, bool> {
        let (roll, mut wanted) = (&self.live().roll, HashMap::<_, Vec<_>>::new());
        for agent in silent {
            for probe in state
                .hosted_by(&agent.host)
                .filter_map(|id| address_on(state, state.get(id)?, &agent.host))
            {
                let is_there = |other: &&&AgentRecord| {
                    roll.living(&other.host)
                        .is_some_and(|said| said.networks.contains(&probe.network))
                };
                for witness in alive.iter().filter(is_there).take(WITNESSES) {
                    wanted.entry(witness.host.clone()).or_default().push(probe.clone());
                }
            }
        }
        roll.probe(wanted)
    }

    async fn fail_over(&self, is_calm: bool) -> Result<()> {
        let (state, roll) = (self.state(), &self.live().roll);
        let (silent, alive): (Vec<_>, Vec<_>) =
            state.agents.values().partition(|agent| roll.is_suspect(&agent.host));
        let answered = self.probe(&state, &silent, &alive);
        let last_heard: Vec<_> = silent.iter().map(|agent| self.last_heard(agent)).collect();
        let mut moves = Vec::new();
        for (agent, last) in silent
            .iter()
            .zip(&last_heard)
            .filter(|(agent, _)| is_calm && !roll.is_alive(&agent.host))
        {
            let (host, is_mass) =
                (&agent.host, is_mass_loss(*last, &last_heard, alive.len(), roll.down_time));
            for lb in state.hosted_by(host).filter_map(|id| state.get(id)) {
                let is_going = state.is_deleting(lb.id) || !state.agents_of(lb.id).contains(host);
                let hindrance = match address_on(&state, lb, host) {
                    None if !state.agents_of(lb.id).contains(host) => None,
                    None if state.agents_of(lb.id).len() > 1 || is_going => continue,
                    None => Some(format!(
                        "clients could not follow its host's address {}",
                        lb.spec.vip_address
                    )),
                    // It never had the address: the host that it was to take over from still does.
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
                match hindrance {
                    Some(reason) => self.note_hindrance(&state, lb, host, reason),
                    None => moves.push((lb.id, host.clone())),
                }
            }
        }
        if !moves.is_empty() {
            self.commit(Caller::Daemon, None, |txn| rescue(txn, moves)).await?;
        }
        Ok(())
    }

    fn note_hindrance(
        &self,
        state: &State,
        lb: &Record<LoadBalancer>,
        host: &HostName,
        reason: String,
    ) {
        let known = self.live().known(lb.id);
        // A pair with two dead halves has two reasons, which must not take turns in the log.
        let first_dead = known.sites.keys().find(|other| !self.live().roll.is_alive(other));
        if known.hindrance.as_ref() != Some(&reason) && first_dead == Some(host) {
            let event = about(
                state,
                lb,
                EventKind::MoveBlocked,
                format!("stays on dead agent {host}: {reason}"),
            );
            self.live().learn(lb.id, |known| {
                (known.hindrance, known.status_version) = (Some(reason), known.status_version + 1)
            });
            self.commit_unattended(|txn| txn.log(event));
        }
    }
}

fn rescue(txn: &mut Txn, moves: Vec<(LbId, HostName)>) -> Result<()> {
    txn.method = "failover".into();
    for (id, host) in moves {
        let is_still_due = !txn.context.live.roll.is_alive(&host)
            && txn.state().hosts_of(id).any(|other| *other == host);
        let Some(lb) = txn.state().get(id).cloned().filter(|_| is_still_due) else { continue };
        if txn.state().is_deleting(id) || !txn.state().agents_of(id).contains(&host) {
            placement::evict(txn, id, &host)?;
        } else if placement::move_off(txn, &lb, &host, None).is_ok() {
            tracing::warn!(lb = lb.label(), from = %host, "failing over");
        }
    }
    Ok(())
}

/// An error with its details, for a status or a list.
pub fn in_one_line(error: &Error) -> String {
    match error.details.as_slice() {
        [] => error.to_string(),
        details => format!("{error}: {}", some_of(details.iter().map(Error::to_string))),
    }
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
