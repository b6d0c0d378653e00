//! One proxy's hold on the access logs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lbctl_api::link::{Observation, Symptom};
use lbctl_api::model::{
    Counters, ListenerId, Member, MemberId, ProblemKind, Record, Severity, Tree,
};
use lbctl_api::value::Timestamp;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::catalog::{Catalog, Key, StreamListener};
use super::client::{AccessLogs, ProxyState, Wanted};
use super::protocol::{ProxyId, Source};

/// The longest that a change waits for the log writer.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(1);
/// The least time between two judgements of the recent requests.
const JUDGE_SPACING: Duration = Duration::from_millis(500);
/// How long a gap counts as a problem.
const GAP_LIFE: Duration = Duration::from_secs(300);

pub struct ProxyLog {
    logs: Arc<AccessLogs>,
    id: ProxyId,
    wanted: Wanted,
    /// The ticket of the last change of source.
    ticket: u64,
    /// The symptoms of the last observation, without their figures.
    reported: Vec<(Uuid, ProblemKind, Severity)>,
}

fn outline(symptoms: &[Symptom]) -> Vec<(Uuid, ProblemKind, Severity)> {
    symptoms.iter().map(|it| (it.subject, it.kind, it.severity)).collect()
}

impl ProxyLog {
    pub fn new(logs: Arc<AccessLogs>, id: ProxyId) -> Self {
        Self { logs, id, wanted: Wanted::default(), ticket: 0, reported: Vec::new() }
    }

    fn with_state<T>(&self, action: impl FnOnce(&mut ProxyState) -> T) -> T {
        action(self.logs.shared.lock().proxies.entry(self.id).or_default())
    }

    /// Gives the ticket under which the log writer will confirm it.
    fn publish(&self, wanted: Option<Wanted>) -> u64 {
        let mut shared = self.logs.shared.lock();
        match wanted {
            Some(wanted) => shared.proxies.entry(self.id).or_default().wanted = Some(wanted),
            None => drop(shared.proxies.remove(&self.id)),
        }
        // With no log writer, nothing empties the list. The next one is told everything anyway.
        if shared.outage.is_none() {
            shared.unsent.push(self.id);
        }
        shared.ticket += 1;
        self.logs.has_unsent.notify_one();
        shared.ticket
    }

    /// `catalog` has the names of `tree`.
    pub fn describe(
        &mut self,
        tree: &Tree,
        catalog: Catalog,
        streams: HashMap<ListenerId, StreamListener>,
    ) {
        let ids: std::collections::HashSet<_> = tree.ids().chain([Uuid::nil()]).collect();
        self.with_state(|state| state.recent.keep(|id| ids.contains(id)));
        (self.wanted.catalog, self.wanted.streams) = (catalog.into(), streams.into());
        self.publish(Some(self.wanted.clone()));
    }

    /// Each member has its new record, or None if it is gone.
    pub fn rename(&mut self, members: BTreeMap<MemberId, Option<&Record<Member>>>) {
        let mut catalog = Catalog::clone(&self.wanted.catalog);
        for (id, record) in members {
            let key = Key::Resource(id.uuid());
            match record.filter(|it| !it.spec.name.as_str().is_empty()).map(Record::label) {
                name if name.as_ref() == catalog.0.get(&key) => {}
                Some(name) => drop(catalog.0.insert(key, name)),
                None => drop(catalog.0.remove(&key)),
            }
            if record.is_none() {
                self.with_state(|state| state.recent.forget(id.uuid()));
            }
        }
        if !catalog.0.ptr_eq(&self.wanted.catalog.0) {
            self.wanted.catalog = catalog.into();
            self.publish(Some(self.wanted.clone()));
        }
    }

    pub fn follow(&mut self, source: Source) {
        if source != self.wanted.source {
            self.follow_afresh(source);
        }
    }

    /// For a source whose socket may have been removed.
    pub fn follow_afresh(&mut self, source: Source) {
        (self.wanted.source, self.wanted.attempt) = (source, self.wanted.attempt + 1);
        self.ticket = self.publish(Some(self.wanted.clone()));
    }

    /// Waits until the log writer follows the last source. A worker can be reached only until the
    /// next one starts.
    pub async fn confirmed(&self) {
        let mut confirmed = self.logs.confirmed.subscribe();
        if self.logs.shared.lock().outage.is_none() {
            let _ = timeout(CONFIRM_TIMEOUT, confirmed.wait_for(|it| *it >= self.ticket)).await;
        }
    }

    /// The log stays until it is too old.
    pub async fn forget(&mut self) {
        (self.ticket, self.wanted) = (self.publish(None), Wanted::default());
        self.logs.shared.lock().gaps.remove(&self.id.0);
        self.confirmed().await;
        self.logs.list_owners().await;
    }

    /// What the lines have counted since the last call, by resource. The nil id has the sum.
    pub fn take_counters(&self) -> HashMap<Uuid, Counters> {
        self.with_state(|state| std::mem::take(&mut state.counted))
    }

    fn symptoms(&self) -> Vec<Symptom> {
        let mut symptoms = self.with_state(|state| state.recent.symptoms(Instant::now()));
        let shared = self.logs.shared.lock();
        let gap =
            shared.gaps.get(&self.id.0).filter(|it| Timestamp::now().since(it.0.to) < GAP_LIFE);
        symptoms.extend(gap.map(|(gap, _)| {
            let text = format!("has lines missing from its access log: {}", gap.reason);
            Symptom {
                since: gap.from,
                ..Symptom::warning(self.id.0.uuid(), ProblemKind::LogGap, text)
            }
        }));
        symptoms
    }

    pub fn annotate(&mut self, seen: &mut Observation) {
        let symptoms = self.symptoms();
        self.reported = outline(&symptoms);
        seen.symptoms.extend(symptoms);
        seen.timings = self.with_state(|state| state.recent.timings(Instant::now()));
    }

    /// Waits until a symptom has come or gone. Safe to cancel.
    pub async fn changed(&self) {
        let news = self.with_state(|state| state.news.clone());
        loop {
            // A symptom can also end because no request comes.
            if self.reported.is_empty() {
                news.notified().await;
            }
            sleep(JUDGE_SPACING).await;
            if outline(&self.symptoms()) != self.reported {
                return;
            }
        }
    }
}
