//! Logs and stores that an agent has been lost, or is back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::model::{Event, EventKind};
use lbctl_api::value::{HostName, Timestamp};

use crate::commit::Writer;
use crate::observed::Observations;
use crate::ops::handover;
use crate::state::{AgentRecord, State};

#[derive(Clone)]
pub struct Liveness {
    pub writer: Writer,
    pub observed: Arc<Observations>,
    /// For each agent with no heartbeat yet: its join time, and the registry's clock when the join
    /// was noticed.
    pub unheard: HashMap<HostName, (Timestamp, Duration)>,
}

impl Liveness {
    /// Whether the agent joined so recently that its first heartbeat is not yet overdue.
    fn is_newcomer(&mut self, agent: &AgentRecord) -> bool {
        let agents = &self.observed.agents;
        let known =
            self.unheard.remove(&agent.host).filter(|(joined, _)| *joined == agent.started_at);
        if agents.last_heartbeat(&agent.host).is_some() {
            return false;
        }
        let since = known.map_or_else(|| agents.now(), |(_, since)| since);
        self.unheard.insert(agent.host.clone(), (agent.started_at, since));
        agents.now().saturating_sub(since) <= agents.down_time
    }

    /// `may_declare_dead` is false until agents have had time to reach a plugin that has just started.
    pub fn update(&mut self, state: &State, may_declare_dead: bool) {
        self.unheard.retain(|host, _| state.agents.contains_key(host));
        for agent in state.agents.values() {
            // Check this before `is_alive`, because the first heartbeat may arrive between the two
            // calls.
            let may_declare_dead = !self.is_newcomer(agent) && may_declare_dead;
            let is_alive = self.observed.agents.is_alive(&agent.host);
            let (lost_at, kind, news) = match (agent.lost_at, is_alive) {
                (Some(_), true) => (None, EventKind::AgentBack, "is back"),
                (None, false) if may_declare_dead => (
                    Some(self.observed.agents.last_heard(agent)),
                    EventKind::AgentLost,
                    "has stopped reporting",
                ),
                _ => continue,
            };
            let host = agent.host.clone();
            for id in state.hosted_by(&host).filter(|_| !is_alive) {
                self.observed.update(id, |known| known.mark_stale(&host));
                handover::wake_moving(&self.observed, state, id);
            }
            self.writer.commit_in_background(move |txn| {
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
                    txn.amend_agent(&host, |agent| agent.lost_at = lost_at)?;
                }
                Ok(())
            });
        }
    }
}
