//! Stores the members that sources list, and removes those that they no longer do.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use lbctl_api::link::Health;
use lbctl_api::model::{Member, MemberId, Pool, PoolId, Tree};
use lbctl_api::rules::{check_no_loop, check_target};
use lbctl_api::text::some_of;
use lbctl_api::value::{Endpoint, MemberSource};
use lbctl_api::{Error, ErrorKind, Result};
use serde_json::json;
use tokio::time::Instant;

use super::sources::Sources;
use super::steps::{self, Present, Standing, Step, Targets};
use crate::commit::Writer;
use crate::controllers::supervisor::Controller;
use crate::observed::{Look, Observations};
use crate::state::{Claim, Row, State};
use crate::txn::{Caller, Txn};

/// How long an operator's settings wait for a member that has left its source to return.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);
/// A change that was refused, as by a quota, is tried again after this long.
const RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Discovery {
    writer: Writer,
    observed: Arc<Observations>,
    sources: Sources,
    seen: Weak<State>,
    /// The pools that have sources or discovered members, with their load balancer's revision.
    pools: HashMap<PoolId, u64>,
    /// Those that need a look, and when.
    due: HashMap<PoolId, Instant>,
    departed: HashMap<(PoolId, Endpoint), (Instant, Member)>,
}

fn new_member(
    pool: PoolId,
    (endpoint, source, Standing { weight, backup }): &(Endpoint, MemberSource, Standing),
) -> Result<Member> {
    lbctl_api::fields::read(json!({
        "pool_id": pool, "address": endpoint.address, "protocol_port": endpoint.port,
        "weight": weight, "backup": backup,
        "source": source, "source_weight": weight, "source_backup": backup,
    }))
}

fn source_error(source: &MemberSource, reason: impl std::fmt::Display) -> Error {
    let hint = match source {
        MemberSource::Dns(..) | MemberSource::Srv(_) => {
            "check the record with `dig`, and lbd's --resolver"
        }
        MemberSource::File(_) => "check the file on the host of each plugin",
        MemberSource::Url(_) => "check the URL from the plugin's host",
    };
    Error::new(ErrorKind::DeployFailed, format!("{source}: {reason}"))
        .hint(format!("{hint}; until then, the members stay as they are"))
}

impl Discovery {
    pub fn new(writer: Writer, observed: Arc<Observations>, resolver: Option<SocketAddr>) -> Self {
        let (pools, due, departed) = Default::default();
        Self {
            writer,
            observed,
            sources: Sources::new(resolver),
            seen: Weak::new(),
            pools,
            due,
            departed,
        }
    }

    fn read_pools(&mut self, state: &Arc<State>) {
        let is_first = self.seen.ptr_eq(&Weak::new());
        let has_discovered = |pool: &Row<Pool>| {
            state.children::<Member, _>(pool.id).any(|it| it.spec.source.is_some())
        };
        let everything = is_first.then(|| state.pools.iter()).into_iter().flatten();
        let known = everything.chain(self.pools.keys().filter_map(|id| state.get(*id)));
        let ending = known.filter(|pool| pool.spec.discover.is_empty() && has_discovered(pool));
        let concerned: Vec<_> = state.pools.claiming(Claim::Discovery).chain(ending).collect();
        let pools: HashMap<_, _> =
            concerned.iter().map(|it| (it.id, state.revision(it.spec.loadbalancer_id))).collect();
        let changed = pools.iter().filter(|(id, revision)| self.pools.get(id) != Some(revision));
        self.due.extend(changed.map(|(id, _)| (*id, Instant::now())));
        self.sources.follow(concerned.iter().flat_map(|it| &it.spec.discover).collect());
        self.observed.discoveries.keep(|id| pools.contains_key(&id));
        self.departed.retain(|_, (at, _)| at.elapsed() < REMEMBERED_FOR);
        (self.pools, self.seen) = (pools, Arc::downgrade(state));
    }

    /// Leaves out what no member may be, and gives the first such refusal.
    fn allowed(
        tree: &Tree,
        pool: PoolId,
        source: &MemberSource,
        targets: &Targets,
    ) -> (Targets, Option<Error>) {
        let check = |endpoint: &Endpoint, standing: Standing| {
            let Some(ip) = endpoint.address.ip() else { return Ok(()) };
            check_target("address", ip)?;
            tree.check_reach(ip)?;
            let may_loop = ip.get().is_loopback()
                || tree.listeners.iter().any(|it| it.spec.protocol_port == endpoint.port);
            if may_loop {
                check_no_loop(
                    tree,
                    &new_member(pool, &(endpoint.clone(), source.clone(), standing))?,
                    ip,
                )
            } else {
                Ok(())
            }
        };
        let (mut kept, mut refusal) = (targets.clone(), None);
        kept.retain(|endpoint, it| {
            check(endpoint, *it)
                .map_err(|error| {
                    let said = source_error(source, error.problem());
                    let is_bound = error.kind == ErrorKind::Forbidden;
                    refusal.get_or_insert(if is_bound {
                        Error { hint: error.hint, ..said }
                    } else {
                        said
                    })
                })
                .is_ok()
        });
        (kept, refusal)
    }

    async fn commit(
        &self,
        pool: &Row<Pool>,
        revision: u64,
        put: Vec<(MemberId, Member)>,
        remove: Vec<MemberId>,
    ) -> Result<()> {
        let pool = pool.clone();
        let change = move |txn: &mut Txn| {
            // Someone has changed the pool meanwhile, which earns it a new look.
            if txn.state().revision(pool.spec.loadbalancer_id) != revision {
                return Ok(());
            }
            (txn.method, txn.is_upkeep) = ("discovery".into(), true);
            remove
                .iter()
                .filter_map(|id| txn.before.get(*id))
                .try_for_each(|member| txn.remove(member))?;
            put.into_iter().try_for_each(|(id, spec)| txn.set(id, &pool.project_id, spec).map(drop))
        };
        self.writer.commit(Caller::Daemon, None, change).await.map(drop)
    }

    async fn take(&mut self, state: &State, pool: &Row<Pool>, step: Step) -> Result<()> {
        let returning = |new @ (endpoint, source, _): &(Endpoint, MemberSource, Standing)| {
            let spec = match self.departed.get(&(pool.id, endpoint.clone())) {
                Some((_, was)) => Member { source: Some(source.clone()), ..was.clone() },
                None => new_member(pool.id, new)?,
            };
            Ok((MemberId::random(), spec))
        };
        let put = [step.add.iter().map(returning).collect::<Result<_>>()?, step.change].concat();
        let revision = state.revision(pool.spec.loadbalancer_id);
        let result = self.commit(pool, revision, put, step.remove.clone()).await;
        for spec in step.remove.iter().filter_map(|id| Some(&state.get(*id)?.spec)) {
            let key = (pool.id, spec.endpoint());
            match spec.has_own_settings() {
                true => self.departed.insert(key, (Instant::now(), spec.clone())),
                false => self.departed.remove(&key),
            };
        }
        result
    }

    /// Returns when the pool needs its next look, if nothing else changes.
    async fn look(&mut self, state: &State, pool: &Row<Pool>) -> Option<Duration> {
        let (lb, mut failure, mut answers) = (pool.spec.loadbalancer_id, None, Vec::new());
        let tree = state.tree(lb).filter(|_| !state.is_deleting(lb))?;
        for source in &pool.spec.discover {
            let (targets, refusal) = match self.sources.latest(source)? {
                Ok(targets) => Self::allowed(&tree, pool.id, source, &targets),
                Err(reason) => (Targets::new(), Some(source_error(source, reason))),
            };
            failure = failure.or(refusal);
            answers.push((source, targets));
        }
        let answers: Vec<_> = answers
            .iter()
            .map(|(source, it)| (*source, Some(it).filter(|it| !it.is_empty())))
            .collect();
        let statuses = self.observed.statuses(state, pool);
        let present = |it: &'_ Row<Member>| statuses.sample(it.id).map(|sample| sample.health);
        let members: Vec<_> = state
            .children::<Member, _>(pool.id)
            .map(|it| Present { id: it.id, spec: &it.spec, health: present(it) })
            .collect();
        let monitor = pool.spec.healthmonitor_id.and_then(|id| state.get(id));
        let mut step =
            steps::next(&members, &answers, monitor.is_some_and(|it| it.spec.admin_state_up));
        // One that is outside the project's bounds leaves even if none is left.
        let is_outside = |it: &&Present| {
            it.spec.source.is_some()
                && it.spec.address.ip().is_some_and(|ip| tree.check_reach(ip).is_err())
        };
        let outside: HashSet<_> = members.iter().filter(is_outside).map(|it| it.id).collect();
        [&mut step.lingering, &mut step.remove]
            .into_iter()
            .for_each(|ids| ids.retain(|it| !outside.contains(it)));
        step.remove.extend(outside);
        let listed = |endpoint: Endpoint| {
            let (source, _) =
                answers.iter().find(|(_, it)| it.is_some_and(|it| it.contains_key(&endpoint)))?;
            Some((endpoint, (*source).clone()))
        };
        let own = members.iter().filter(|it| it.spec.source.is_none());
        let shadowed = own.filter_map(|it| listed(it.spec.endpoint())).collect();
        let is_judged = members.iter().all(|it| it.health.is_some_and(|it| it != Health::Held));
        if is_judged && step.add.is_empty() && !step.lingering.is_empty() {
            let old = some_of(step.lingering.iter().map(|id| state.label(*id)));
            let problem = format!(
                "the source no longer lists {old}, which must serve on, since no other member can"
            );
            failure = failure.or(Some(
                Error::new(ErrorKind::DeployFailed, problem)
                    .hint("see why in `lbctl member list`, before you stop the old ones"),
            ));
        }
        let mut next = (!step.lingering.is_empty()).then_some(Duration::ZERO);
        // A rollout counts on its members. Its end is a revision, and so brings a new look.
        if !step.is_empty()
            && state.rollout(pool).is_none()
            && let Err(error) = self.take(state, pool, step).await
        {
            (failure, next) = (Some(error), Some(RETRY_DELAY));
        }
        if self
            .observed
            .discoveries
            .record(pool.id, Look { sources: pool.spec.discover.clone(), failure, shadowed })
        {
            self.observed.note_outside_change();
        }
        next
    }
}

impl Controller for Discovery {
    const NAME: &str = "discovery";
    const PERIOD: Duration = Duration::from_millis(100);

    async fn run_once(&mut self) -> Result<()> {
        let state = self.writer.state();
        if !self.seen.ptr_eq(&Arc::downgrade(&state)) {
            self.read_pools(&state);
        }
        if self.pools.is_empty() {
            self.writer.snapshots.rest_until_after(&state).await;
            return Ok(());
        }
        let (changed, now): (HashSet<_>, _) = (self.sources.take_changed(), Instant::now());
        if !changed.is_empty() {
            let follows = |id: &&PoolId| {
                state
                    .get(**id)
                    .is_some_and(|it| it.spec.discover.iter().any(|it| changed.contains(it)))
            };
            self.due.extend(self.pools.keys().filter(follows).map(|id| (*id, now)));
        }
        for id in self.due.extract_if(|_, at| *at <= now).map(|(id, _)| id).collect::<Vec<_>>() {
            // Each look may commit, and the next pool may be in the same load balancer.
            let state = self.writer.state();
            let Some(pool) = state.get(id) else { continue };
            if let Some(pause) = self.look(&state, pool).await {
                self.due.insert(id, Instant::now() + pause);
            }
        }
        Ok(())
    }
}
