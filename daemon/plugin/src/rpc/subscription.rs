//! Subscriptions. Each update is the difference between the current state and what the subscriber
//! was last sent. Nothing is queued, so a slow subscriber skips ahead and delays nobody.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lbctl_api::mirror::Mirror;
use lbctl_api::model::*;
use lbctl_api::rpc::{Access, EventFilter, Reading, Topic, Update};
use lbctl_api::value::Timestamp;
use lbctl_api::{Error, ErrorKind, Result};
use prometheus_client::metrics::gauge::Gauge;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep_until, timeout_at};
use twox_hash::XxHash64;
use uuid::Uuid;

use super::share::Slot;
use super::turns::Turns;
use crate::observed::{Observations, ObservedState, StatusKey, Statuses};
use crate::state::{EventScope, Snapshots, State};
use crate::txn::Caller;

/// The longest and the shortest time between two updates.
const TICK: Duration = Duration::from_secs(1);
const SPACING: Duration = Duration::from_millis(100);
/// Limited because each subscription compares every resource for itself.
const MAX_SUBSCRIBERS: i64 = 256;

/// What a subscriber was last sent about one load balancer.
#[derive(Default)]
struct Sent {
    /// Statuses are rebuilt only when this changes.
    status_key: Option<StatusKey>,
    loadbalancer: Seen<LoadBalancer>,
    listeners: Seen<Listener>,
    policies: Seen<Policy>,
    pools: Seen<Pool>,
    members: Seen<Member>,
    stats_key: Option<Timestamp>,
    readings: HashMap<Uuid, Digest>,
}

/// Stands for what was sent, in a hundredth of its memory.
type Digest = u64;

fn digest(value: &impl Serialize, buffer: &mut Vec<u8>) -> Digest {
    buffer.clear();
    // What cannot be written cannot be sent either.
    let _ = serde_json::to_writer(&mut *buffer, value);
    XxHash64::oneshot(0, buffer)
}

struct Seen<S: Spec>(HashMap<Id<S>, Digest>);

impl<S: Spec> Default for Seen<S> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<S: Spec> Seen<S> {
    /// Replaces the stored views with `now`, and adds the differences to `changed` and `removed`.
    fn advance(
        &mut self,
        now: impl IntoIterator<Item = View<S>>,
        changed: &mut Vec<View<S>>,
        removed: &mut Vec<Uuid>,
    ) {
        let (mut before, mut buffer) = (std::mem::take(&mut self.0), Vec::new());
        for view in now {
            let (id, digest) = (view.id, digest(&view, &mut buffer));
            changed.extend((before.remove(&id) != Some(digest)).then_some(view));
            self.0.insert(id, digest);
        }
        removed.extend(before.into_keys().map(Id::uuid));
    }
}

impl Sent {
    fn advance_status(&mut self, tree: Option<StatusTree>, update: &mut Update) {
        let (lb, listeners, policies, pools) = tree
            .map(|tree| (Some(tree.loadbalancer), tree.listeners, tree.l7policies, tree.pools))
            .unwrap_or_default();
        let (pools, members): (Vec<_>, Vec<_>) =
            pools.into_iter().map(|branch| (branch.pool, branch.members)).unzip();
        self.loadbalancer.advance(lb, &mut update.loadbalancers, &mut update.removed);
        self.listeners.advance(listeners, &mut update.listeners, &mut update.removed);
        self.policies.advance(policies, &mut update.l7policies, &mut update.removed);
        self.pools.advance(pools, &mut update.pools, &mut update.removed);
        self.members.advance(
            members.into_iter().flatten(),
            &mut update.members,
            &mut update.removed,
        );
    }

    fn advance_stats(
        &mut self,
        lb: LbId,
        statuses: &Statuses,
        known: &ObservedState,
        update: &mut Update,
    ) {
        let (before, mut buffer) = (std::mem::take(&mut self.readings), Vec::new());
        let idle = Reading::default();
        for (id, traffic) in statuses.traffic(lb) {
            let now = Reading { traffic, rate: known.rates.latest(lb, id) };
            let figures = (now.traffic, now.rate.rate);
            let digest =
                (figures != (idle.traffic, idle.rate.rate)).then(|| digest(&figures, &mut buffer));
            if digest != before.get(&id).copied() {
                update.stats.insert(id, now);
            }
            self.readings.extend(digest.map(|it| (id, it)));
        }
    }
}

/// A handle that opens subscriptions.
#[derive(Clone)]
pub struct Subscriptions {
    pub(crate) snapshots: Snapshots,
    pub(crate) observed: Arc<Observations>,
    pub(crate) count: Gauge,
    pub(crate) turns: Turns,
}

impl Subscriptions {
    /// Events alone are cheap, and need no turn.
    pub(crate) async fn turn(&self, topics: &[Topic]) -> Option<OwnedSemaphorePermit> {
        if topics == [Topic::Events] { None } else { self.turns.take().await }
    }

    /// Every status and total that `caller` may see, no more than a second old, and each resource's
    /// times so far.
    pub async fn survey(&self, caller: Caller) -> Result<(Mirror, HashMap<Uuid, Histogram>)> {
        caller.check_access("metrics", Access::Read, false)?;
        let state = caller.scoped(self.snapshots.latest());
        let seen = || state.loadbalancers.iter().filter(|it| state.sees(it)).map(|it| it.id);
        self.observed.refresh_old(&state, Vec::from_iter(seen()).into_iter()).await;
        let _turn = self.turns.take().await;
        // On a large store, even dropping the subscription takes too long for an async thread.
        tokio::task::block_in_place(|| {
            let topics = vec![Topic::Status, Topic::Stats];
            let (_, everything) =
                Subscription::open(self.clone(), caller, topics, EventFilter::default())?;
            let mut mirror = Mirror::default();
            mirror.apply(everything);
            let mut times = HashMap::new();
            for id in seen() {
                let statuses = Statuses::new(&state, &self.observed, Some(id));
                times.extend(statuses.timings(id).map(|(id, it)| (id, it.total.clone())));
            }
            Ok((mirror, times))
        })
    }
}

pub struct Subscription {
    pub(crate) slot: Option<Slot>,
    source: Subscriptions,
    caller: Caller,
    topics: Vec<Topic>,
    scope: EventScope,
    filter: EventFilter,
    sent: HashMap<LbId, Sent>,
    monitors: Seen<Monitor>,
    certificates: Seen<Certificate>,
    state: Option<Arc<State>>,
    changed: watch::Receiver<()>,
    last_update: Instant,
}

impl Subscription {
    /// Opens a subscription. Also returns the first update, which holds the full state.
    pub(crate) fn open(
        source: Subscriptions,
        caller: Caller,
        topics: Vec<Topic>,
        filter: EventFilter,
    ) -> Result<(Self, Update)> {
        let scope = EventScope::new(&caller.scoped(source.snapshots.latest()), &filter)?;
        let topics = if topics.is_empty() { Topic::ALL.to_vec() } else { topics };
        let subscribers = &source.count;
        if subscribers.inc() >= MAX_SUBSCRIBERS && !matches!(caller, Caller::Daemon) {
            subscribers.dec();
            let problem = format!("lbd already has {MAX_SUBSCRIBERS} subscribers");
            return Err(Error::new(ErrorKind::Unavailable, problem)
                .hint("close a dashboard, `events --follow` or `stats --watch`"));
        }
        source
            .observed
            .watchers
            .fetch_add(topics.contains(&Topic::Stats).into(), Ordering::Relaxed);
        let changed = source.observed.changed.subscribe();
        let (sent, monitors, last_update) = (HashMap::new(), Seen::default(), Instant::now());
        let mut subscription = Self {
            slot: None,
            source,
            caller,
            topics,
            scope,
            filter,
            sent,
            monitors,
            certificates: Seen::default(),
            state: None,
            changed,
            last_update,
        };
        let first = subscription.catch_up();
        let first = Update { last_event: subscription.filter.after, ..first };
        Ok((subscription, first))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Update {
        let due = self.last_update + TICK;
        let mut earliest = self.last_update + SPACING;
        loop {
            sleep_until(earliest.min(due)).await;
            let _ = timeout_at(due, self.changed.changed()).await;
            let _turn = self.source.turn(&self.topics).await;
            let mut update = self.catch_up();
            // These are in every update, so they trigger none.
            let (agents, problems) = (update.agents.take(), update.problems.take());
            if Instant::now() >= due
                || update != (Update { time: update.time, ..Update::default() })
            {
                self.last_update = Instant::now();
                return Update { agents, problems, ..update };
            }
            earliest = Instant::now() + SPACING;
        }
    }

    fn catch_up(&mut self) -> Update {
        // The first update of a large store takes too long for an async thread.
        tokio::task::block_in_place(|| self.differences())
    }

    fn differences(&mut self) -> Update {
        let (observed, state) =
            (self.source.observed.clone(), self.caller.scoped(self.source.snapshots.latest()));
        let previous = self.state.replace(state.clone());
        let mut update = Update { time: Timestamp::now(), ..Update::default() };
        if self.topics.contains(&Topic::Events) {
            update.events = self.scope.select(&state, &self.filter);
            self.filter = EventFilter {
                after: Some(state.last_event()),
                with_problems: self.filter.with_problems,
                ..EventFilter::default()
            };
        }
        let (status, stats) =
            (self.topics.contains(&Topic::Status), self.topics.contains(&Topic::Stats));
        let in_scope = |id: LbId| {
            matches!(self.scope, EventScope::All)
                || matches!(self.scope, EventScope::Living(only) if only == id)
        };
        let mut lbs: Vec<_> = state
            .loadbalancers
            .iter()
            .filter(|lb| (status || stats) && in_scope(lb.id) && state.sees(lb))
            .collect();
        lbs.sort_by_key(|lb| lb.serial);
        for lb in &lbs {
            let (statuses, sent) =
                (observed.statuses(&state, lb), self.sent.entry(lb.id).or_default());
            let (known, status_key) = (statuses.reported(), Some(statuses.status_key()));
            let is_reshaped = std::mem::replace(&mut sent.status_key, status_key) != status_key;
            if status && is_reshaped {
                sent.advance_status(Some(statuses.status_tree(lb)), &mut update);
            }
            if stats
                && (sent.stats_key.replace(known.rates.version()) != Some(known.rates.version())
                    || is_reshaped)
            {
                sent.advance_stats(lb.id, &statuses, known, &mut update);
            }
            if stats && previous.is_none() {
                update.history.insert(lb.id.uuid(), known.rates.series(lb.id, lb.id.uuid()));
            }
        }
        let living: HashSet<_> = lbs.iter().map(|lb| lb.id).collect();
        for (_, mut gone) in self.sent.extract_if(|id, _| !living.contains(id)) {
            gone.advance_status(None, &mut update);
        }
        if status {
            update.problems = Some(observed.store_problems(&state));
            update.agents = Some(
                state.agents.values().map(|agent| observed.agent_view(&state, agent)).collect(),
            );
            if !update.pools.is_empty()
                || previous.is_none_or(|previous| !Arc::ptr_eq(&previous, &state))
            {
                let mut monitors: Vec<_> =
                    state.monitors.iter().filter(|monitor| state.sees(monitor)).collect();
                monitors.sort_by_key(|monitor| monitor.serial);
                let views = monitors.into_iter().map(|monitor| observed.view(&state, monitor));
                self.monitors.advance(views, &mut update.monitors, &mut update.removed);
                let views = state
                    .certificates
                    .iter()
                    .filter(|it| state.sees(it))
                    .map(|it| observed.view(&state, it));
                self.certificates.advance(views, &mut update.certificates, &mut update.removed);
            }
        }
        update
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.source.count.dec();
        self.source
            .observed
            .watchers
            .fetch_sub(self.topics.contains(&Topic::Stats).into(), Ordering::Relaxed);
    }
}
