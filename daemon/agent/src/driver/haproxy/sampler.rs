//! Samples every worker, and turns what they say into health and totals.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::link::*;
use lbctl_api::model::{LbId, ListenerId, MemberId, PoolId, Traffic, Tree};
use lbctl_api::value::Timestamp;
use tokio::time::Instant;
use uuid::Uuid;

use super::counters::{CumulativeCounters, WHOLE};
use super::drift::Drift;
use super::files::{ADMIN_SOCKET, COUNTERS, MASTER_SOCKET, relay_socket};
use super::hanging::Hanging;
use super::health::{Condition, MemberHealth};
use super::journal::Journal;
use super::model::Proxy;
use super::processes::Processes;
use super::removed::Removed;
use super::stats::{Row, Subject};
use super::worker::Worker;
use super::{drift, relay, runtime, stats};
use crate::driver::rundir::RunDir;

/// How long HAProxy may fail to answer before it counts as silent. Every restart causes a shorter
/// gap.
const SILENT_AFTER: Duration = Duration::from_secs(3);

fn open_connections(rows: &[Row], is_counted: fn(Subject) -> bool) -> u64 {
    rows.iter()
        .filter(|row| is_counted(row.subject))
        .map(|row| row.traffic.active_connections)
        .sum()
}

fn clients(rows: &[Row]) -> u64 {
    open_connections(rows, |subject| matches!(subject, Subject::Listener(_)))
}

struct OldSample {
    rows: Arc<[Row]>,
    /// Clients that it would serve by its own config, if they sent a request.
    idle: u64,
    /// The listeners and pools that those can reach, and the ones among them that have changed.
    reach: BTreeSet<Uuid>,
    outdated: BTreeSet<Uuid>,
}

/// Every resource of the latest desired tree is reported, enabled or not.
struct Reported {
    loadbalancer: LbId,
    listeners: BTreeSet<ListenerId>,
    pools: BTreeSet<PoolId>,
    members: BTreeSet<MemberId>,
}

impl Reported {
    fn has(&self, id: Uuid) -> bool {
        self.members.contains(&id.into())
            || self.pools.contains(&id.into())
            || self.listeners.contains(&id.into())
    }
}

/// Samples the workers of one load balancer, and keeps health and totals between samples.
pub struct Sampler {
    dir: RunDir,
    reported: Option<Reported>,
    pub health: MemberHealth,
    hanging: Hanging,
    counters: CumulativeCounters,
    saved_counters: CumulativeCounters,
    removed: Removed,
    /// Whether an old worker had an idle client that it would serve itself, at the last sample.
    has_idle_clients: bool,
    /// HAProxy has just started from nothing, so its state is known without asking.
    pub is_just_started: bool,
    /// How the worker differed from what it was given, at the last sample.
    pub drift: Option<Drift>,
}

impl Sampler {
    pub async fn load(dir: RunDir) -> Self {
        let counters = dir.load(COUNTERS).await.unwrap_or_else(CumulativeCounters::new);
        Self {
            dir,
            reported: None,
            health: MemberHealth::default(),
            hanging: Hanging::default(),
            saved_counters: counters.clone(),
            counters,
            removed: Removed::default(),
            has_idle_clients: false,
            is_just_started: false,
            drift: None,
        }
    }

    pub fn follow(&mut self, tree: &Tree) {
        self.reported = Some(Reported {
            loadbalancer: tree.loadbalancer.id,
            listeners: tree.listeners.iter().map(|it| it.id).collect(),
            pools: tree.pools.iter().map(|it| it.pool.id).collect(),
            members: tree.members().map(|it| it.id).collect(),
        });
    }

    /// `excerpts` are those from before and after the patch.
    pub fn follow_patch(&mut self, patch: &Patch, excerpts: [&Proxy; 2]) {
        self.removed.add(excerpts);
        let Some(Reported { members, .. }) = &mut self.reported else { return };
        for (id, record) in patch.outcomes() {
            if record.is_some() {
                members.insert(id);
            } else {
                members.remove(&id);
                self.health.forget(id);
            }
        }
    }

    pub fn has_servers_to_delete(&self) -> bool {
        !self.removed.is_empty()
    }

    async fn delete_removed_servers(&mut self, processes: &mut Processes, journal: &Journal) {
        if let (Some(session), Some(good)) = (processes.session(), journal.certain()) {
            self.removed.delete_idle(session, &good.proxy).await;
        }
    }

    /// Tidies up, and says whether an old worker differs from its last sample.
    pub async fn has_news(&mut self, processes: &mut Processes, journal: &Journal) -> bool {
        self.delete_removed_servers(processes, journal).await;
        for worker in &mut processes.old_workers {
            if !worker.is_as_sampled(&self.dir).await {
                return true;
            }
        }
        false
    }

    /// Records the health of the servers of `excerpt`, and gives their rows in every worker. None if they
    /// are not as the excerpt says.
    pub async fn sample_part(
        &mut self,
        processes: &mut Processes,
        journal: &mut Journal,
        excerpt: &Proxy,
    ) -> Option<Vec<Row>> {
        self.is_just_started = false;
        let (session, mut rows) = (processes.session()?, Vec::new());
        for server in excerpt.servers.values() {
            for name in excerpt.shape.backends.get(&server.pool)?.names(server.pool) {
                let reply = session.ask(&stats::of_server(&name, server.number)).await.ok()?;
                rows.extend(stats::parse(&reply).ok()?);
            }
        }
        drift::of_servers(excerpt, &rows).is_none().then_some(())?;
        self.health.record_part(&rows, journal.entries.good.as_mut()?);
        let old = processes.old_workers.iter().filter_map(|it| it.sample.as_deref()).flatten();
        let is_wanted = |row: &&Row| matches!(row.subject, Subject::Member(id) if excerpt.servers.contains_key(&id));
        rows.extend(old.filter(is_wanted).cloned());
        Some(rows)
    }

    /// What a whole observation would say of these members. None if that depends on the others.
    pub fn members(
        &self,
        ids: impl Iterator<Item = MemberId>,
        rows: &[Row],
    ) -> Option<MemberSamples> {
        let reported = &self.reported.as_ref().filter(|_| !self.has_idle_clients)?.members;
        let sample = |id: MemberId| {
            let mut traffic = Traffic::default();
            rows.iter()
                .filter(|it| it.subject == Subject::Member(id))
                .for_each(|it| traffic += it.traffic);
            traffic.counters = self.counters.total(id.uuid());
            let Condition { health, last_check, .. } = self.health.of(id);
            MemberSample { health, last_check, traffic, lingering: 0 }
        };
        Some(ids.map(|id| (id, reported.contains(&id).then(|| sample(id)))).collect())
    }

    async fn sample_current(
        &mut self,
        processes: &mut Processes,
        journal: &Journal,
    ) -> io::Result<Vec<Row>> {
        // Skip `show stat` just after a start. With many servers, the command takes half as long as
        // the start itself.
        if let (true, Some(good)) =
            (std::mem::take(&mut self.is_just_started), &journal.entries.good)
        {
            return Ok(stats::at_start(&good.proxy));
        }
        if processes.ping().await {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let asked = Instant::now();
        let mut ask = async || processes.connect().await?.ask("show stat").await;
        let reply = match ask().await {
            // The daemon itself was suspended, so HAProxy had no chance to answer in time.
            Err(_) if asked.elapsed() > runtime::TIMEOUT + Duration::from_secs(1) => ask().await,
            reply => reply,
        };
        let rows = stats::parse(&reply?)?;
        if let Some(worker) = &processes.worker {
            self.counters.record(worker.identity, &rows);
            self.drift = journal.certain().and_then(|good| {
                drift::of_worker(&good, worker).or_else(|| drift::of_servers(&good.proxy, &rows))
            });
        }
        Ok(rows)
    }

    /// The stats of each old worker that still has clients. The other old workers are allowed to
    /// exit.
    async fn sample_old(&mut self, processes: &mut Processes, journal: &Journal) -> Vec<OldSample> {
        let successor = journal.good().filter(|_| processes.is_running());
        let mut samples = Vec::new();
        for mut worker in std::mem::take(&mut processes.old_workers) {
            let Ok(rows) = worker.stats(&self.dir).await else {
                if worker.identity.is_alive().await {
                    processes.old_workers.push(Worker { session: None, ..worker });
                }
                continue;
            };
            self.counters.record(worker.identity, &rows);
            if clients(&rows) > 0 {
                let (idle, reach) = self.relay(&mut worker, &rows, successor.as_deref()).await;
                let outdated =
                    worker.outdated.as_ref().map_or_else(|| reach.clone(), |parts| parts & &reach);
                samples.push(OldSample { rows, idle, reach, outdated });
                processes.old_workers.push(worker);
            }
        }
        processes.limit_old_workers().await;
        samples
    }

    /// Has an old worker relay every listener that `successor` can take requests for. Returns the number
    /// of idle clients that the old worker would still serve itself, and the listeners and pools that
    /// they can reach.
    async fn relay(
        &self,
        worker: &mut Worker,
        rows: &[Row],
        successor: Option<&Proxy>,
    ) -> (u64, BTreeSet<Uuid>) {
        let (mut unrelayed, mut busy) =
            (0, open_connections(rows, |subject| matches!(subject, Subject::Member(_))));
        let mut reach = BTreeSet::new();
        for row in rows.iter().filter(|row| row.is_http && row.traffic.active_connections > 0) {
            let Subject::Listener(id) = row.subject else { continue };
            if row.relayed.is_some() {
                let is_offered = !worker.is_cut_off
                    && successor.is_some_and(|it| relay::is_offered(&it.shape, id));
                worker
                    .set_relay(&self.dir, id, is_offered && self.dir.has(&relay_socket(id)).await)
                    .await;
            }
            busy += row.relayed.unwrap_or(0);
            if row.relayed.is_none() || worker.relays.get(&id) != Some(&true) {
                unrelayed += row.traffic.active_connections;
                reach.insert(id.uuid());
                match successor.and_then(|it| it.shape.frontends.get(&id)).filter(|_| {
                    worker.outdated.as_ref().is_some_and(|parts| !parts.contains(&id.uuid()))
                }) {
                    Some(frontend) => reach.extend(frontend.targets().map(|(pool, _)| pool.uuid())),
                    // The listener may have led to other pools then.
                    None => reach.extend(
                        rows.iter()
                            .filter(|row| matches!(row.subject, Subject::Pool(_)))
                            .map(|row| row.subject.uuid()),
                    ),
                }
            }
        }
        (clients(rows).saturating_sub(busy).min(unrelayed), reach)
    }

    /// Saves the totals before they are reported, so that they never go down after a restart.
    async fn save_counters(&mut self, processes: &Processes) {
        for worker in self.counters.workers() {
            if !processes
                .worker
                .iter()
                .chain(&processes.old_workers)
                .any(|it| it.identity == worker)
                && !worker.is_alive().await
            {
                self.counters.forget_worker(worker);
            }
        }
        if let Some(reported) = &self.reported {
            self.counters.keep(|id| reported.has(*id));
        }
        if self.counters != self.saved_counters {
            match self.dir.save(COUNTERS, &self.counters).await {
                Ok(()) => self.saved_counters = self.counters.clone(),
                Err(error) => tracing::debug!(%error, "cannot save traffic totals"),
            }
        }
    }

    pub async fn sample(
        &mut self,
        processes: &mut Processes,
        journal: &mut Journal,
    ) -> Observation {
        let mut current = None;
        self.drift = None;
        if processes.is_running() {
            let asked = Instant::now();
            current = self
                .sample_current(processes, journal)
                .await
                .inspect_err(|error| tracing::debug!(%error, "no sample"))
                .ok();
            processes.silent_since =
                current.is_none().then(|| processes.silent_since.unwrap_or(asked));
        } else {
            (processes.worker, processes.silent_since, self.is_just_started) = (None, None, false);
            self.removed = Removed::default();
        }
        // The master cannot reload without its directory, so this must not wait for the next resync.
        if current.is_some()
            && !(self.dir.has(MASTER_SOCKET).await && self.dir.has(ADMIN_SOCKET).await)
        {
            self.drift = Some(Drift::FilesRemoved);
        }
        if let Some(rows) = &current {
            if let Some(good) = &mut journal.entries.good {
                self.health.record(rows, good);
            }
            journal.certain().inspect(|good| self.removed.find(rows, &good.proxy));
            self.delete_removed_servers(processes, journal).await;
        }
        let old = self.sample_old(processes, journal).await;
        self.has_idle_clients = old.iter().any(|it| it.idle > 0);
        self.save_counters(processes).await;
        let current = current.unwrap_or_default();
        let mut seen = self.observation(processes, journal, &current, &old);
        seen.symptoms = self.hanging.symptoms(&current, Timestamp::now());
        seen
    }

    fn observation(
        &self,
        processes: &Processes,
        journal: &Journal,
        current: &[Row],
        old: &[OldSample],
    ) -> Observation {
        let mut gauges: HashMap<Uuid, Traffic> = HashMap::new();
        let rows = current.iter().chain(old.iter().flat_map(|it| it.rows.iter()));
        for row in rows.filter(|row| row.traffic != Traffic::default()) {
            *gauges.entry(row.subject.uuid()).or_default() += row.traffic;
            if let Subject::Listener(_) = row.subject {
                *gauges.entry(WHOLE).or_default() += row.traffic;
            }
        }
        let traffic = |id| Traffic {
            counters: self.counters.total(id),
            ..gauges.get(&id).copied().unwrap_or_default()
        };
        let (proxy_version, capacity) =
            processes.worker.as_ref().and_then(|worker| worker.build.clone()).unzip();
        let mut seen = Observation {
            running: processes.is_running(),
            silent: processes
                .silent_since
                .is_some_and(|since| processes.is_frozen || since.elapsed() > SILENT_AFTER),
            old_workers: old.len(),
            proxy_version,
            capacity,
            ledger: self.counters.id,
            total: traffic(WHOLE),
            ..Observation::default()
        };
        let Some(Reported { loadbalancer, listeners, pools, members }) = &self.reported else {
            return seen;
        };
        let listener = |id: &ListenerId| {
            (*id, ListenerSample { traffic: traffic(id.uuid()), ..Default::default() })
        };
        let pool = |id: &PoolId| (*id, PoolSample { traffic: traffic(id.uuid()), present: false });
        let member = |id: &MemberId| {
            (*id, MemberSample { traffic: traffic(id.uuid()), ..Default::default() })
        };
        seen.listeners = listeners.iter().map(listener).collect();
        seen.pools = pools.iter().map(pool).collect();
        seen.members = members.iter().map(member).collect();
        for row in current {
            match row.subject {
                Subject::Listener(id) => {
                    // HAProxy 2.6 says OPEN even at the limit.
                    let limit = journal
                        .good()
                        .and_then(|good| Some(good.shape.frontends.get(&id)?.connection_limit));
                    let is_full =
                        limit.is_some_and(|limit| row.traffic.active_connections >= limit.into());
                    let state = if is_full { ListenerState::Full } else { ListenerState::Open };
                    seen.listeners.entry(id).and_modify(|sample| sample.state = state);
                }
                Subject::Pool(id) => {
                    seen.pools.entry(id).and_modify(|sample| sample.present = true);
                }
                Subject::Member(id) => {
                    let Condition { health, last_check, .. } = self.health.of(id);
                    seen.members.entry(id).and_modify(|sample| {
                        (sample.health, sample.last_check) = (health, last_check)
                    });
                }
            }
        }
        for OldSample { rows, idle, reach, outdated } in old.iter().filter(|it| it.idle > 0) {
            seen.still_reachable.extend(outdated);
            // An idle client of an old worker may yet send a request to any server that it knows.
            let is_in_reach = |row: &Row| {
                row.proxy_name
                    .split('_')
                    .next()
                    .and_then(|pool| pool.parse().ok())
                    .is_some_and(|pool| reach.contains(&pool))
            };
            for row in
                rows.iter().filter(|row| !row.status.starts_with("MAINT") && is_in_reach(row))
            {
                if let Subject::Member(id) = row.subject {
                    seen.members.entry(id).and_modify(|sample| sample.lingering += idle);
                    let is_in_service = journal.good().is_some_and(|good| {
                        good.servers.get(&id).is_some_and(|server| server.enabled)
                    });
                    seen.still_reachable.extend((!is_in_service).then_some(id.uuid()));
                }
            }
        }
        if !seen.still_reachable.is_empty() {
            seen.still_reachable.insert(loadbalancer.uuid());
        }
        seen
    }
}
