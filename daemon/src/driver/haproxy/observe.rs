//! Samples every worker, and turns what they say into health and totals.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::time::Duration;

use lbctl_api::link::*;
use lbctl_api::model::{MemberId, Traffic};
use tokio::time::Instant;
use uuid::Uuid;

use super::device::{Condition, HaproxyDevice, Worker};
use super::files::{ADMIN_SOCKET, LEDGER, MASTER_SOCKET};
use super::ledger::WHOLE;
use super::model::Check;
use super::runtime::{Family, Session, ask_master};
use super::stats::{self, Row, Subject};
use crate::driver::rundir::RunDir;
use crate::process::Identity;

/// Shorter gaps come with every restart.
const TELLING_SILENCE: Duration = Duration::from_secs(3);
/// HAProxy before 2.9 can crash deleting a server that a request has only just been given.
const DELETE_DELAY: Duration = Duration::from_secs(1);

const LOG_TRIM_INTERVAL: Duration = Duration::from_secs(30);

fn open_connections(rows: &[Row], is_counted: fn(Subject) -> bool) -> u64 {
    rows.iter()
        .filter(|row| is_counted(row.subject))
        .map(|row| row.traffic.active_connections)
        .sum()
}

fn clients(rows: &[Row]) -> u64 {
    open_connections(rows, |subject| matches!(subject, Subject::Listener(_)))
}

fn condition(
    row: &Row,
    check: Option<&Check>,
    is_held: bool,
    before: Option<&Condition>,
) -> Condition {
    let passed = row.check.as_ref().map(|result| result.passed());
    let health = match (row.status.as_str(), check) {
        (status, _) if status.starts_with("MAINT") => {
            return Condition { health: Health::Disabled, ..Condition::default() };
        }
        (_, None) => return Condition { health: Health::Unmonitored, ..Condition::default() },
        (status, _) if status.starts_with("DOWN") && is_held && passed != Some(false) => {
            Health::Held
        }
        (status, _) if status.starts_with("DOWN") => Health::Down,
        _ if passed == Some(true)
            || before.map_or(passed.is_some(), |it| it.health == Health::Up) =>
        {
            Health::Up
        }
        _ => Health::Presumed,
    };
    // A new worker has no result until its first check, and a partial one adds nothing to its like.
    let before = before.cloned().unwrap_or_default();
    match row
        .check
        .as_ref()
        .filter(|result| !result.is_partial || result.outcome != before.outcome)
        .zip(check)
    {
        Some((result, check)) => Condition {
            health,
            last_check: Some(result.describe(check)),
            outcome: result.outcome.clone(),
        },
        None => Condition { health, ..before },
    }
}

impl Worker {
    async fn ask(&mut self, dir: &RunDir, line: &str) -> io::Result<String> {
        match &mut self.session {
            Some(session) => session.ask(line).await,
            None => {
                ask_master(
                    &dir.path.join(MASTER_SOCKET),
                    &format!("@!{} {line}", self.identity.pid),
                )
                .await
            }
        }
    }
}

/// The handle of each stream in `show sess` that one of `members` serves.
fn streams_to<'a>(
    sessions: &'a str,
    members: &BTreeSet<MemberId>,
) -> impl Iterator<Item = &'a str> {
    sessions.lines().filter_map(|line| {
        let server: Uuid =
            line.split_whitespace().find_map(|word| word.strip_prefix("srv="))?.parse().ok()?;
        Some(line.split_once(':')?.0).filter(|_| members.contains(&server.into()))
    })
}

impl HaproxyDevice {
    /// Stream by stream, because an old worker refuses `shutdown sessions server`.
    pub(super) async fn cut_connections(&mut self, members: &BTreeSet<MemberId>) {
        let _ = self.connect().await;
        for worker in self.worker.iter_mut().chain(&mut self.old_workers) {
            let sessions = worker.ask(&self.dir, "show sess").await.unwrap_or_default();
            for stream in streams_to(&sessions, members) {
                if worker.ask(&self.dir, &format!("shutdown session {stream}")).await.is_err() {
                    break;
                }
            }
        }
    }

    pub(super) fn session(&mut self) -> Option<&mut Session> {
        self.worker.as_mut()?.session.as_mut()
    }

    /// The session of the worker that takes new connections.
    pub(super) async fn connect(&mut self) -> io::Result<&mut Session> {
        if let Some(session) = self.session() {
            match session.info().await {
                Ok(info) if info.stopping => self.old_workers.extend(self.worker.take()),
                Ok(_) => {}
                Err(_) => self.worker = None,
            }
        }
        if self.worker.is_none() {
            let mut session = Session::open(&self.dir.path.join(ADMIN_SOCKET)).await?;
            let info = session.info().await?;
            let identity = Identity::of(info.pid).await.filter(|_| !info.stopping);
            let identity = identity.ok_or_else(|| io::Error::other("the worker is leaving"))?;
            self.worker = Some(Worker {
                identity,
                generation: info.generation,
                build: info.build,
                session: Some(session),
            });
        }
        self.session().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }

    /// Finds the workers that reloads by an earlier daemon left behind.
    pub(super) async fn find_old_workers(&mut self) {
        let family = Family::ask(&self.dir.path.join(MASTER_SOCKET)).await;
        for pid in family.map(|family| family.old_workers).unwrap_or_default() {
            let worker = Identity::of(pid).await.map(|identity| Worker {
                identity,
                generation: None,
                build: None,
                session: None,
            });
            self.old_workers.extend(worker);
        }
    }

    async fn sample_current(&mut self) -> io::Result<Vec<Row>> {
        // With many servers, asking takes half as long as the start did. The next look asks.
        if let (true, Some(good)) = (std::mem::take(&mut self.is_newborn), &self.journal.good) {
            return Ok(stats::at_start(&good.proxy));
        }
        let rows = stats::parse(&self.connect().await?.ask("show stat").await?)?;
        if let Some(worker) = &self.worker {
            self.ledger.record(worker.identity, &rows);
        }
        Ok(rows)
    }

    /// The rows of each old worker that still holds clients. The others are let go.
    async fn sample_old(&mut self) -> Vec<Vec<Row>> {
        let mut samples = Vec::new();
        for mut worker in std::mem::take(&mut self.old_workers) {
            let reply = worker.ask(&self.dir, "show stat").await;
            let Ok(rows) = reply.and_then(|reply| stats::parse(reply.trim())) else {
                if worker.identity.is_alive().await {
                    self.old_workers.push(Worker { session: None, ..worker });
                }
                continue;
            };
            self.ledger.record(worker.identity, &rows);
            if clients(&rows) > 0 {
                self.old_workers.push(worker);
                samples.push(rows);
            }
        }
        samples
    }

    fn note_health(&mut self, rows: &[Row]) {
        let Some(good) = &mut self.journal.good else { return };
        let mut conditions = BTreeMap::<MemberId, Condition>::new();
        for row in rows {
            let Subject::Member(id) = row.subject else { continue };
            let Some(server) = good.proxy.servers.get(&id) else { continue };
            let now = condition(
                row,
                good.proxy.shape.check(server.pool),
                good.held.contains(&id),
                self.conditions.get(&id),
            );
            // Each variant of a pool checks for itself; the member is as well as the worst says.
            if conditions
                .get(&id)
                .is_none_or(|other| other.health.is_usable() && now.health != Health::Up)
            {
                conditions.insert(id, now);
            }
        }
        good.held.retain(|id| conditions.get(id).is_some_and(|now| now.health == Health::Held));
        self.conditions = conditions;
    }

    /// Deletes removed servers once they hold no connection. None is ever cut short.
    async fn delete_leavers(&mut self, rows: &[Row]) {
        let Some(good) = self.good().filter(|_| self.journal.next.is_none()) else { return };
        let mut leaving = HashMap::new();
        for row in rows {
            let Subject::Member(id) = row.subject else { continue };
            if good.servers.contains_key(&id) {
                continue;
            }
            let path = format!("{}/{id}", row.proxy_name);
            let since = self.leaving.get(&path).copied().unwrap_or_else(Instant::now);
            if since.elapsed() > DELETE_DELAY
                && row.traffic.active_connections == 0
                && let Some(session) = self.session()
            {
                // Refused while an idle connection remains; the next look tries again.
                let _ = session.ask(&format!("del server {path}")).await;
            }
            leaving.insert(path, since);
        }
        self.leaving = leaving;
    }

    /// Saved before any total is reported, so that no restart can report less.
    async fn save_ledger(&mut self) {
        for worker in self.ledger.workers() {
            if !self.worker.iter().chain(&self.old_workers).any(|it| it.identity == worker)
                && !worker.is_alive().await
            {
                self.ledger.forget_worker(worker);
            }
        }
        if self.roster.tree.is_some() {
            self.ledger.keep(|id| self.roster.ids.contains(id));
        }
        if self.ledger != self.saved_ledger {
            match self.dir.save(LEDGER, &self.ledger).await {
                Ok(()) => self.saved_ledger = self.ledger.clone(),
                Err(error) => tracing::debug!(%error, "cannot save traffic totals"),
            }
        }
    }

    pub(super) async fn look(&mut self) -> Observation {
        while !self.is_newborn && self.announcements.try_recv(&mut [0; 1]).is_ok() {}
        let mut current = None;
        if self.is_running() {
            let asked = Instant::now();
            current = self
                .sample_current()
                .await
                .inspect_err(|error| tracing::debug!(%error, "no sample"))
                .ok();
            self.silent_since = current.is_none().then(|| self.silent_since.unwrap_or(asked));
            if self.log_trimmed_at.elapsed() > LOG_TRIM_INTERVAL {
                self.log_trimmed_at = Instant::now();
                let _ = self.dir.open_log().await;
            }
        } else {
            (self.worker, self.silent_since, self.is_newborn) = (None, None, false);
            self.leaving.clear();
        }
        if let Some(rows) = &current {
            self.note_health(rows);
            self.delete_leavers(rows).await;
        }
        let old = self.sample_old().await;
        self.save_ledger().await;
        self.observation(current.as_deref().unwrap_or_default(), &old)
    }

    fn observation(&self, current: &[Row], old: &[Vec<Row>]) -> Observation {
        let mut gauges: HashMap<Uuid, Traffic> = HashMap::new();
        for row in current.iter().chain(old.iter().flatten()) {
            *gauges.entry(row.subject.uuid()).or_default() += row.traffic;
            if let Subject::Listener(_) = row.subject {
                *gauges.entry(WHOLE).or_default() += row.traffic;
            }
        }
        let traffic = |id| Traffic {
            counters: self.ledger.total(id),
            ..gauges.get(&id).copied().unwrap_or_default()
        };
        let (proxy_version, capacity) =
            self.worker.as_ref().and_then(|worker| worker.build.clone()).unzip();
        let mut seen = Observation {
            running: self.is_running(),
            silent: self.silent_since.is_some_and(|since| since.elapsed() > TELLING_SILENCE),
            old_workers: old.len(),
            proxy_version,
            capacity,
            ledger: self.ledger.id,
            total: traffic(WHOLE),
            ..Observation::default()
        };
        let Some(tree) = &self.roster.tree else { return seen };
        seen.listeners = tree
            .listeners
            .iter()
            .map(|it| {
                (it.id, ListenerSample { traffic: traffic(it.id.uuid()), ..Default::default() })
            })
            .collect();
        seen.pools = tree
            .pools
            .iter()
            .map(|it| {
                (it.pool.id, PoolSample { traffic: traffic(it.pool.id.uuid()), present: false })
            })
            .collect();
        seen.members = tree
            .members()
            .map(|it| {
                (it.id, MemberSample { traffic: traffic(it.id.uuid()), ..Default::default() })
            })
            .collect();
        for row in current {
            match row.subject {
                Subject::Listener(id) => {
                    // HAProxy 2.6 says OPEN even at the limit.
                    let limit = self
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
                    let Condition { health, last_check, .. } =
                        self.conditions.get(&id).cloned().unwrap_or_default();
                    seen.members.entry(id).and_modify(|sample| {
                        (sample.health, sample.last_check) = (health, last_check)
                    });
                }
            }
        }
        for rows in old {
            // An idle client of an old worker may yet send a request to any server that it knows.
            let idle = clients(rows).saturating_sub(open_connections(rows, |subject| {
                matches!(subject, Subject::Member(_))
            }));
            for row in rows.iter().filter(|row| !row.status.starts_with("MAINT")) {
                if let Subject::Member(id) = row.subject {
                    seen.members.entry(id).and_modify(|sample| sample.lingering += idle);
                    let is_in_service = self.good().is_some_and(|good| {
                        good.servers.get(&id).is_some_and(|server| server.enabled)
                    });
                    seen.still_reachable.extend((idle > 0 && !is_in_service).then_some(id.uuid()));
                }
            }
        }
        seen
    }
}
