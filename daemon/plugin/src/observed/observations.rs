//! The latest reports of every load balancer. They are kept only in memory.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use lbctl_api::link::{SyncRequest, Ticket};
use lbctl_api::model::LbId;
use lbctl_api::value::{HostName, Timestamp};
use lbctl_api::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::agents::AgentRegistry;
use super::discoveries::Discoveries;
use super::loadbalancer::ObservedState;
use super::problem_board::ProblemBoard;
use super::rollouts::RolloutBoard;
use super::searches::Searches;
use super::segments::Segments;
use crate::state::State;

/// How long a read waits for a fresh report before using the last one.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(2);
const FRESH_FOR: Duration = Duration::from_secs(1);

/// Holds everything that agents have reported, and requests new reports.
pub struct Observations {
    pub agents: AgentRegistry,
    pub rollouts: RolloutBoard,
    pub problems: ProblemBoard,
    pub searches: Searches,
    pub discoveries: Discoveries,
    pub segments: Segments,
    /// The addresses and ports of the living plugins that share etcd.
    pub plugins: Mutex<Vec<String>>,
    /// Rises when a problem may have come or gone with no revision and no report.
    pub outside_version: AtomicU64,
    /// Subscribers that want stats.
    pub watchers: AtomicUsize,
    /// Signalled on each commit and report.
    pub changed: watch::Sender<()>,
    /// The load balancers with a commit or a report since their problems were last looked at.
    pub stirred: Mutex<HashSet<LbId>>,
    last_ticket: AtomicU64,
    loadbalancers: Mutex<HashMap<LbId, watch::Sender<Arc<ObservedState>>>>,
}

impl Observations {
    pub fn new(state: &State, down_time: Duration) -> Self {
        // Starts above any ticket from before a restart that an agent may still answer.
        let first = u64::try_from(Timestamp::now().unix_millis()).unwrap_or(0) << 16;
        let observed = Self {
            agents: AgentRegistry::new(
                down_time,
                state.events.get_max().map_or_else(Timestamp::now, |(_, event)| event.time),
            ),
            rollouts: RolloutBoard::new(),
            problems: ProblemBoard::new(state),
            searches: Searches::default(),
            discoveries: Discoveries::default(),
            segments: Segments::default(),
            plugins: Mutex::default(),
            outside_version: AtomicU64::default(),
            watchers: AtomicUsize::default(),
            changed: watch::Sender::default(),
            stirred: Mutex::default(),
            last_ticket: first.into(),
            loadbalancers: Mutex::default(),
        };
        observed.track(state, state.deployments.keys().copied());
        observed
    }

    pub fn note_outside_change(&self) {
        self.outside_version.fetch_add(1, Ordering::Relaxed);
        self.changed.send_replace(());
    }

    pub fn ticket(&self) -> Ticket {
        Ticket(self.last_ticket.fetch_add(1, Ordering::SeqCst) + 1)
    }

    fn track(&self, state: &State, ids: impl Iterator<Item = LbId>) {
        let mut loadbalancers = self.loadbalancers.lock();
        for id in ids {
            let Some(deployment) = state.deployments.get(&id) else {
                loadbalancers.remove(&id);
                continue;
            };
            let known = loadbalancers.entry(id).or_insert_with(|| {
                watch::Sender::new(Arc::new(ObservedState::new(
                    state.checkpoints.get(&id).map(AsRef::as_ref),
                )))
            });
            if !known.borrow().is_bound_as(deployment) {
                known.send_modify(|known| Arc::make_mut(known).rebind(deployment));
            }
        }
    }

    /// Starts tracking the changed load balancers, and wakes their agents.
    pub fn follow(&self, state: &State, ids: impl Iterator<Item = LbId> + Clone) -> Ticket {
        self.track(state, ids.clone());
        self.stirred.lock().extend(ids.clone());
        let ask = SyncRequest::reconcile(self.ticket());
        ids.for_each(|id| self.request(state, id, &ask));
        ask.ticket
    }

    pub fn follow_all(&self, state: &State) {
        let tracked: Vec<_> =
            self.loadbalancers.lock().keys().chain(state.deployments.keys()).copied().collect();
        self.follow(state, tracked.into_iter());
    }

    pub fn request(&self, state: &State, id: LbId, ask: &SyncRequest) {
        let ask = SyncRequest { observe: !ask.reconcile, ..ask.clone() };
        state.hosts_of(id).for_each(|host| self.agents.post(host, id, ask.clone()));
    }

    pub fn get(&self, id: LbId) -> Arc<ObservedState> {
        self.loadbalancers.lock().get(&id).map(|known| known.borrow().clone()).unwrap_or_default()
    }

    /// Leaves out the hosts whose agents are dead, unless no other would be left.
    pub fn without_dead_agents(
        &self,
        state: &State,
        known: Arc<ObservedState>,
    ) -> Arc<ObservedState> {
        let dead = self.dead_hosts(state, &known);
        if dead.is_empty() || known.bound().all(|(host, _)| dead.contains(host)) {
            return known;
        }
        Arc::new(known.without(&dead))
    }

    /// Those of a load balancer's hosts whose agents have been declared dead.
    pub fn dead_hosts(&self, state: &State, known: &ObservedState) -> Vec<HostName> {
        let is_lost = |host| state.agents.get(host).is_some_and(|it| it.lost_at.is_some());
        let dead = known.hosts.iter().filter(|(host, it)| it.is_stale || is_lost(*host));
        dead.map(|(host, _)| host.clone()).filter(|host| !self.agents.is_alive(host)).collect()
    }

    pub fn all(&self) -> Vec<(LbId, Arc<ObservedState>)> {
        self.loadbalancers.lock().iter().map(|(id, known)| (*id, known.borrow().clone())).collect()
    }

    /// The receiver closes when the load balancer is gone.
    pub fn watch(&self, id: LbId) -> Option<watch::Receiver<Arc<ObservedState>>> {
        self.loadbalancers.lock().get(&id).map(watch::Sender::subscribe)
    }

    pub fn update(&self, id: LbId, change: impl FnOnce(&mut ObservedState)) {
        let sender = self.loadbalancers.lock().get(&id).cloned();
        if let Some(sender) = sender {
            sender.send_modify(|known| change(Arc::make_mut(known)));
            self.stirred.lock().insert(id);
            self.changed.send_replace(());
        }
    }

    /// For a change that no status depends on.
    pub fn update_quietly(&self, id: LbId, change: impl FnOnce(&mut ObservedState)) {
        let sender = self.loadbalancers.lock().get(&id).cloned();
        if let Some(sender) = sender {
            sender.send_if_modified(|known| {
                change(Arc::make_mut(known));
                false
            });
        }
    }

    /// Asks the load balancer's agents for a new report, and says whether they sent one.
    pub async fn refresh(&self, state: &State, id: LbId) -> bool {
        self.request_and_wait(state, id, SyncRequest::default()).await
    }

    /// Gets a new report on each of these whose last one is more than a second old.
    pub async fn refresh_old(&self, state: &State, ids: impl Iterator<Item = LbId>) {
        let is_old =
            |id: &LbId| self.get(*id).observed_at().is_none_or(|at| at.elapsed() > FRESH_FOR);
        futures_util::future::join_all(ids.filter(is_old).map(|id| self.refresh(state, id))).await;
    }

    /// Fails unless the load balancer's agents carry out `request` and report.
    pub async fn require_fresh(&self, state: &State, id: LbId, request: SyncRequest) -> Result<()> {
        if self.request_and_wait(state, id, request).await {
            return Ok(());
        }
        let problem = format!("the agent of load balancer {} did not answer", state.label(id));
        Err(Error::new(ErrorKind::Timeout, problem).hint("see `lbctl agent list`"))
    }

    async fn request_and_wait(&self, state: &State, id: LbId, request: SyncRequest) -> bool {
        let Some(mut known) = self.watch(id) else { return false };
        let living: Vec<_> = state.hosts_of(id).filter(|host| self.agents.is_alive(host)).collect();
        if living.is_empty() {
            return state.agents_of(id).is_empty();
        }
        let ticket = self.ticket();
        self.request(state, id, &SyncRequest { ticket, ..request });
        let is_answered = |known: &Arc<ObservedState>| {
            living
                .iter()
                .filter_map(|host| known.hosts.get(*host))
                .all(|on_host| on_host.ticket >= ticket)
        };
        timeout(SAMPLE_TIMEOUT, known.wait_for(is_answered)).await.is_ok_and(|seen| seen.is_ok())
    }
}
