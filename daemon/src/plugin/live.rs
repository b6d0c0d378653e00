//! What is kept only in memory: heartbeats, the latest reports, and notices for agents.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lbctl_api::link::*;
use lbctl_api::model::{AgentState, LbId};
use lbctl_api::value::{HostName, Timestamp};
use tokio::sync::{Notify, watch};

use super::checkpoint::Checkpoint;
use super::rates::Rates;
use super::state::State;
use crate::sync::lock;

pub const AGENT_DOWN_TIME: Duration = Duration::from_secs(5);
/// Enough for a waiter to find the pass that carried its change.
const OUTCOMES_KEPT: usize = 16;

/// The latest word on one load balancer.
#[derive(Clone, Debug, Default)]
pub struct Known {
    pub ticket: Ticket,
    /// Oldest first.
    pub outcomes: VecDeque<Arc<Outcome>>,
    pub observation: Option<Arc<Observation>>,
    pub checkpoint: Checkpoint,
    pub config: Option<Arc<str>>,
    pub observed_at: Option<Instant>,
    pub rates: Rates,
    /// Rises whenever a status may have changed.
    pub status_version: u64,
}

impl Known {
    pub fn failure(&self) -> Option<&Failure> {
        self.outcomes.back()?.failure.as_ref()
    }

    pub fn absorb(&mut self, report: StateReport) {
        self.ticket = self.ticket.max(report.ticket);
        let is_same =
            self.observation.as_ref().is_some_and(|last| last.has_same_states(&report.observation));
        self.status_version += u64::from(!is_same);
        if let Some(outcome) = report.outcome {
            let is_same = self.outcomes.back().is_some_and(|last| {
                (last.revision, &last.failure) == (outcome.revision, &outcome.failure)
            });
            self.status_version += u64::from(!is_same);
            if outcome.failure.is_none() {
                self.checkpoint.applied_revision = outcome.revision;
            }
            if self.outcomes.len() == OUTCOMES_KEPT {
                self.outcomes.pop_front();
            }
            self.outcomes.push_back(Arc::new(outcome));
        }
        if let Some(config) = report.config {
            self.config = Some(config.into());
        }
        self.checkpoint.absorb(&report.observation);
        let now = *self.observed_at.insert(Instant::now());
        self.rates.absorb(
            self.observation.insert(Arc::new(report.observation)),
            now,
            Timestamp::now(),
        );
    }
}

#[derive(Clone, Debug)]
pub struct Pulse {
    at: Instant,
    pub timestamp: Timestamp,
    pub state: Arc<AgentState>,
}

impl Pulse {
    pub fn is_alive(&self) -> bool {
        self.at.elapsed() <= AGENT_DOWN_TIME
    }
}

#[derive(Default)]
struct Host {
    pulse: Option<Pulse>,
    /// One entry per load balancer, however many notices it was sent.
    mailbox: HashMap<LbId, Ask>,
    mail: Arc<Notify>,
    /// Orphans that an operator has condemned.
    pruned: HashSet<LbId>,
}

pub struct Live {
    /// Subscribers that want stats.
    pub watchers: AtomicUsize,
    /// Signalled on each commit and report.
    pub stirred: watch::Sender<()>,
    last_ticket: AtomicU64,
    loadbalancers: Mutex<HashMap<LbId, watch::Sender<Arc<Known>>>>,
    hosts: Mutex<HashMap<HostName, Host>>,
}

impl Live {
    pub fn new(state: &State) -> Self {
        // Starts above any ticket from before a restart that an agent may still answer.
        let first = u64::try_from(Timestamp::now().unix_millis()).unwrap_or(0) << 16;
        let live = Self {
            watchers: AtomicUsize::default(),
            stirred: watch::Sender::default(),
            last_ticket: first.into(),
            loadbalancers: Mutex::default(),
            hosts: Mutex::default(),
        };
        live.track(state, state.deployments.keys().copied());
        live
    }

    pub fn ticket(&self) -> Ticket {
        Ticket(self.last_ticket.fetch_add(1, Ordering::SeqCst) + 1)
    }

    fn track(&self, state: &State, ids: impl Iterator<Item = LbId>) {
        let mut loadbalancers = lock(&self.loadbalancers);
        for id in ids {
            if state.get(id).is_none() {
                loadbalancers.remove(&id);
                continue;
            }
            loadbalancers.entry(id).or_insert_with(|| {
                let checkpoint = state.checkpoints.get(&id).map(|saved| Checkpoint::clone(saved));
                watch::Sender::new(Arc::new(Known {
                    checkpoint: checkpoint.unwrap_or_default(),
                    ..Known::default()
                }))
            });
        }
    }

    /// Takes note of changed load balancers, and wakes their agents.
    pub fn follow(&self, state: &State, ids: impl Iterator<Item = LbId> + Clone) -> Ticket {
        self.track(state, ids.clone());
        let ask = Ask::reconcile(self.ticket());
        ids.for_each(|id| self.ask(state, id, &ask));
        ask.ticket
    }

    pub fn follow_all(&self, state: &State) {
        let tracked: Vec<_> =
            lock(&self.loadbalancers).keys().chain(state.deployments.keys()).copied().collect();
        self.follow(state, tracked.into_iter());
    }

    pub fn ask(&self, state: &State, id: LbId, ask: &Ask) {
        state.agents_of(id).iter().for_each(|host| self.post(host, id, ask.clone()));
    }

    fn with_host<T>(&self, host: &HostName, action: impl FnOnce(&mut Host) -> T) -> T {
        action(lock(&self.hosts).entry(host.clone()).or_default())
    }

    fn post(&self, host: &HostName, id: LbId, ask: Ask) {
        self.with_host(host, |host| {
            host.mailbox.entry(id).or_default().merge(ask);
            host.mail.notify_one();
        });
    }

    pub async fn take_notices(&self, host: &HostName, patience: Duration) -> Vec<Notice> {
        let mail = self.with_host(host, |host| host.mail.clone());
        let _ = tokio::time::timeout(patience, mail.notified()).await;
        let mailbox = self.with_host(host, |host| std::mem::take(&mut host.mailbox));
        mailbox.into_iter().map(|(loadbalancer, ask)| Notice { loadbalancer, ask }).collect()
    }

    pub fn known(&self, id: LbId) -> Arc<Known> {
        lock(&self.loadbalancers).get(&id).map(|known| known.borrow().clone()).unwrap_or_default()
    }

    pub fn all(&self) -> Vec<(LbId, Arc<Known>)> {
        lock(&self.loadbalancers).iter().map(|(id, known)| (*id, known.borrow().clone())).collect()
    }

    /// The receiver closes when the load balancer is gone.
    pub fn watch(&self, id: LbId) -> Option<watch::Receiver<Arc<Known>>> {
        lock(&self.loadbalancers).get(&id).map(watch::Sender::subscribe)
    }

    pub fn learn(&self, id: LbId, change: impl FnOnce(&mut Known)) {
        let sender = lock(&self.loadbalancers).get(&id).cloned();
        if let Some(sender) = sender {
            sender.send_modify(|known| change(Arc::make_mut(known)));
            self.stirred.send_replace(());
        }
    }

    pub fn beat(&self, host: &HostName, state: AgentState) {
        self.with_host(host, |host| {
            host.pruned.retain(|id| state.orphans.contains(id));
            host.pulse = Some(Pulse {
                at: Instant::now(),
                timestamp: Timestamp::now(),
                state: state.into(),
            });
        });
    }

    pub fn pulse(&self, host: &HostName) -> Option<Pulse> {
        lock(&self.hosts).get(host)?.pulse.clone()
    }

    pub fn is_alive(&self, host: &HostName) -> bool {
        self.pulse(host).is_some_and(|pulse| pulse.is_alive())
    }

    pub fn condemn(&self, host: &HostName, orphan: LbId) {
        self.with_host(host, |host| host.pruned.insert(orphan));
        self.post(host, orphan, Ask::reconcile(self.ticket()));
    }

    pub fn is_condemned(&self, host: &HostName, orphan: LbId) -> bool {
        self.with_host(host, |host| host.pruned.contains(&orphan))
    }
}
