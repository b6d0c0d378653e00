//! What is wrong within a load balancer, with the cause and the next command.

use std::collections::{BTreeMap, BTreeSet};

use lbctl_api::link::{Health, ListenerState, Symptom};
use lbctl_api::model::ProblemKind::*;
use lbctl_api::model::Severity::{Critical, Warning};
use lbctl_api::model::*;
use lbctl_api::text::{count, shell_word};
use lbctl_api::value::{HostName, OperatingStatus, ProvisioningStatus, Whole};

use super::statuses::Statuses;
use crate::state::{Row, Stored, find, full_title, path};

/// Keeps a large outage from making every reply large. The worst come first.
const MOST_PROBLEMS: usize = 100;
/// From this many, old workers are a problem. Each holds a few megabytes.
const MANY_OLD_WORKERS: usize = 16;

fn worst_first(mut problems: Vec<Problem>) -> Vec<Problem> {
    // A pool's own problem says more than those of its members.
    problems.sort_by_key(|it| (it.severity, it.kind == MemberDown));
    problems.truncate(MOST_PROBLEMS);
    problems
}

impl Statuses<'_> {
    /// How a command names `record`.
    pub(super) fn reference<S: Stored>(&self, record: &Record<S>) -> String {
        let label = record.label();
        let is_clear = label.parse().is_ok_and(|it| find::<S>(self.state, &it).is_ok());
        shell_word(&if is_clear { label } else { path(self.state, record) })
    }

    fn lb_reference(&self) -> String {
        self.id.and_then(|id| self.state.get(id)).map(|lb| self.reference(lb)).unwrap_or_default()
    }

    /// `text` follows the resource's name. `host` is named only if there are several.
    pub(super) fn problem<S: Stored>(
        &self,
        (record, host): (&Record<S>, Option<&HostName>),
        (kind, severity): (ProblemKind, Severity),
        text: &str,
        hint: String,
    ) -> Problem {
        let host = host.filter(|_| self.known.hosts.len() > 1).cloned();
        let place = host.as_ref().map(|host| format!("on {host}: ")).unwrap_or_default();
        let message = format!("{place}{} {text}", full_title(self.state, record));
        let (resource_type, resource_id) = (Some(S::KIND), Some(record.id.uuid()));
        let problem = Problem::new(kind, severity, message, hint);
        self.observed
            .problems
            .dated(self.id, Problem { resource_type, resource_id, host, ..problem })
    }

    /// The problems that agents have seen in `record`.
    fn symptoms<S: Stored>(
        &self,
        record: &Record<S>,
        hint: impl Fn(ProblemKind) -> String,
    ) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (host, seen) in self.known.reporting() {
            let id = record.id.uuid();
            let from = &seen.symptoms[seen.symptoms.partition_point(|it| it.subject < id)..];
            for Symptom { kind, severity, since, text, .. } in
                from.iter().take_while(|it| it.subject == id)
            {
                let problem =
                    self.problem((record, Some(host)), (*kind, *severity), text, hint(*kind));
                problems.push(Problem { since: problem.since.min(*since), ..problem });
            }
        }
        problems
    }

    pub(super) fn member_problems(&self, member: &Record<Member>) -> Vec<Problem> {
        let name = || shell_word(&member.label());
        let command = |verb: &str| {
            let pool = self.state.get(member.spec.pool_id).map(|pool| self.reference(pool));
            format!("`lbctl member {verb} {} {}`", pool.unwrap_or_default(), name())
        };
        // With `--expect-online`, the user has said how many members may be down.
        let may_be_down = || {
            self.state.get(member.spec.pool_id).is_some_and(|it| it.spec.expect_online.is_some())
        };
        match self.member_status(member) {
            (OperatingStatus::Error, reason) if !may_be_down() => {
                let text =
                    format!("fails its checks: {}", reason.as_deref().unwrap_or("no result yet"));
                let hint = format!(
                    "mend the server at {}, or run {}",
                    member.spec.endpoint(),
                    command("disable")
                );
                vec![self.problem((member, None), (MemberDown, Warning), &text, hint)]
            }
            (OperatingStatus::Online | OperatingStatus::NoMonitor, _) => {
                self.symptoms(member, |kind| {
                    let logs = format!(
                        "see `lbctl logs {} --member {} --failed`; ",
                        self.lb_reference(),
                        name()
                    );
                    let first = match kind {
                        RequestsFailing => &logs,
                        MemberHanging => {
                            "if it does not hold them on purpose, and others can serve, "
                        }
                        _ => "",
                    };
                    format!("{first}{} takes it out of service", command("drain"))
                })
            }
            // It gets no new clients, so its last requests no longer matter.
            _ => Vec::new(),
        }
    }

    /// Why no member can take a new client. None if one can, or is about to.
    fn lack_of_members(&self, pool: &Record<Pool>) -> Option<String> {
        let (mut all, mut down, mut first_check) = (0, 0, None);
        for member in self.state.children::<Member, _>(pool.id) {
            let (spec, sample) = (self.state.effective(member), self.sample(member.id));
            let is_wanted = spec.admin_state_up && spec.effective_weight().get() > 0;
            let is_pending = member.revision > self.known.attempted_revision();
            match sample.map_or(Health::Absent, |it| it.health) {
                Health::Down if is_wanted => {
                    (down, first_check) = (down + 1, first_check.or(sample?.last_check.as_deref()))
                }
                health if is_wanted && (health.is_usable() || is_pending) => return None,
                _ => {}
            }
            all += 1;
        }
        Some(match (all, down) {
            (0, _) => "has no member".into(),
            (_, 0) => "has only members that are drained, disabled or not deployed".into(),
            _ => format!(
                "has no member that can serve: {down} of {} down ({})",
                count(all, "member"),
                first_check.unwrap_or("no result yet")
            ),
        })
    }

    fn own_pool_problems(&self, pool: &Record<Pool>) -> Vec<Problem> {
        if self.why_pool_is_offline(pool).is_some() {
            return Vec::new();
        }
        let mut problems = self.symptoms(pool, |_| {
            format!(
                "see `lbctl logs {} --pool {} --failed`",
                self.lb_reference(),
                shell_word(&pool.label())
            )
        });
        let lacks: Vec<_> = (self.known.deciding())
            .map(|host| (host, self.on(host).lack_of_members(pool)))
            .collect();
        let severity =
            if lacks.iter().all(|(_, lack)| lack.is_some()) { Critical } else { Warning };
        let is_in_use = || self.state.listeners_of(pool).any(|it| it.spec.admin_state_up);
        let mut lacks = lacks.into_iter().filter_map(|(host, lack)| Some((host, lack?))).peekable();
        if lacks.peek().is_some() && is_in_use() {
            let name = self.reference(pool);
            let hint = format!(
                "see `lbctl member list {name}`; `lbctl member create {name} ADDRESS:PORT` adds one"
            );
            problems.extend(lacks.take(if severity == Critical { 1 } else { usize::MAX }).map(
                |(host, lack)| {
                    let (place, text) = (
                        (pool, Some(host).filter(|_| severity == Warning)),
                        lack + ", so its clients fail",
                    );
                    self.problem(place, (NoMember, severity), &text, hint.clone())
                },
            ));
        } else if let Some(Whole(expected)) = pool.spec.expect_online
            && let (OperatingStatus::Degraded, reason) = self.pool_status(pool)
        {
            let text = format!(
                "has fewer than the {expected} members online that it expects: {}",
                reason.unwrap_or_default()
            );
            let hint = format!("see `lbctl member list {}`", self.reference(pool));
            problems.push(self.problem((pool, None), (TooFewMembers, Warning), &text, hint));
        }
        problems
    }

    /// Some of the pool's members, oldest first, among which are all that have a problem.
    fn suspects(&self, pool: &Record<Pool>) -> Vec<&Row<Member>> {
        let symptoms = || self.known.reporting().flat_map(|(_, seen)| &seen.symptoms);
        let (down, all) =
            (&self.known.checkpoint.down, self.state.members.count_under(pool.id.uuid()));
        if self.is_one_host || down.len() >= all || symptoms().nth(all).is_some() {
            return self.state.children(pool.id).collect();
        }
        let ids = symptoms().map(|it| it.subject.into()).chain(down.iter().copied());
        let members = ids
            .filter_map(|id| self.state.get::<Member>(id))
            .filter(|it| it.spec.pool_id == pool.id);
        BTreeMap::from_iter(members.map(|it| (it.serial, it))).into_values().collect()
    }

    pub(super) fn pool_problems(&self, pool: &Record<Pool>) -> Vec<Problem> {
        let mut problems = self.own_pool_problems(pool);
        problems.extend(self.discovery_problem(pool));
        let mut down = 0;
        for member in self.suspects(pool) {
            let is_down = self.sample(member.id).is_some_and(|it| it.health == Health::Down);
            down += usize::from(is_down);
            if !is_down || down <= MOST_PROBLEMS {
                problems.extend(self.member_problems(member));
            }
        }
        worst_first(problems)
    }

    /// The problem of a listener or route whose pools are all disabled.
    fn disabled_pools<S: Stored>(
        &self,
        record: &Record<S>,
        pools: impl Iterator<Item = PoolId>,
    ) -> Option<Problem> {
        let pools: Vec<_> = pools.filter_map(|id| self.state.get(id)).collect();
        let pool = pools.first().filter(|_| pools.iter().all(|it| !it.spec.admin_state_up))?;
        let text = format!("leads to {}, which is disabled, so its clients fail", pool.title());
        let hint = format!("run `lbctl pool enable {}`", self.reference(pool));
        Some(self.problem((record, None), (NoPool, Critical), &text, hint))
    }

    pub(super) fn route_problems(&self, route: &Record<Policy>) -> Vec<Problem> {
        let listener = self.state.get(route.spec.listener_id);
        let is_live =
            route.spec.admin_state_up && listener.is_some_and(|it| it.spec.admin_state_up);
        Vec::from_iter(
            self.disabled_pools(route, route.spec.pools()).filter(|_| is_live && self.is_enabled()),
        )
    }

    /// Those of the listener and its routes, without its pools and certificates.
    fn own_listener_problems(&self, listener: &Record<Listener>) -> Vec<Problem> {
        let Record { id, spec, .. } = listener;
        let state = self.observation().and_then(|seen| seen.listeners.get(id)).map(|it| it.state);
        if !spec.admin_state_up
            || !self.is_enabled()
            || self.observation().is_none_or(|it| it.silent)
        {
            return Vec::new();
        }
        let problem =
            |kind, text: &str, hint| self.problem((listener, None), (kind, Critical), text, hint);
        let update = |flags: &str| {
            format!("run `lbctl listener update {} {flags}`", self.reference(listener))
        };
        let mut routes = self.state.children::<Policy, _>(*id).peekable();
        let answers_itself =
            spec.https_redirect.is_some() || spec.health_path.is_some() || !spec.extra.is_empty();
        let own = match state.unwrap_or_default() {
            ListenerState::Absent
                if self.should_listen(listener)
                    && self.deployment.is_some_and(|it| !it.deleting) =>
            {
                let hint =
                    format!("see `lbctl events --lb {}`, and lbd's log", self.lb_reference());
                Some(problem(NotListening, "is not listening, so its clients are refused", hint))
            }
            ListenerState::Absent => None,
            ListenerState::Full => {
                let text = format!(
                    "is at its limit of {} connections, so new clients wait",
                    spec.connection_limit.connections()
                );
                Some(problem(ConnectionLimit, &text, update("--connection-limit N")))
            }
            ListenerState::Open
                if spec.default_pool_id.is_none() && !answers_itself && routes.peek().is_none() =>
            {
                Some(problem(
                    NoPool,
                    "has no pool and no route, so its clients fail",
                    update("--default-pool POOL"),
                ))
            }
            ListenerState::Open => self.disabled_pools(listener, spec.default_pool_id.into_iter()),
        };
        let hint = |kind| {
            let logs = format!("see `lbctl logs {} --failed`", self.lb_reference());
            match kind {
                NoPool => format!("{logs}; add a route, or {}", update("--default-pool POOL")),
                _ => logs,
            }
        };
        let certain: Vec<_> =
            own.into_iter().chain(routes.flat_map(|route| self.route_problems(route))).collect();
        let mut problems = self.symptoms(listener, hint);
        let lacks_routes =
            spec.default_pool_id.is_none() && certain.iter().all(|it| it.kind != NoPool);
        problems.retain(|it| it.kind != NoPool || lacks_routes);
        problems.extend(certain);
        problems
    }

    fn problems_of_certificates<'a>(
        &self,
        listeners: impl Iterator<Item = &'a Listener>,
    ) -> Vec<Problem> {
        let ids: BTreeSet<_> =
            listeners.filter(|it| it.admin_state_up).flat_map(Listener::key_pairs).collect();
        ids.into_iter()
            .filter_map(|id| self.state.get(id))
            .flat_map(|it| self.certificate_problems(it))
            .collect()
    }

    pub(super) fn listener_problems(&self, listener: &Record<Listener>) -> Vec<Problem> {
        let pools: BTreeSet<_> =
            self.state.pools_behind(listener).filter(|_| listener.spec.admin_state_up).collect();
        let mut problems = self.own_listener_problems(listener);
        problems.extend(
            pools
                .into_iter()
                .filter_map(|id| self.state.get(id))
                .flat_map(|it| self.pool_problems(it)),
        );
        problems.extend(self.problems_of_certificates([&listener.spec].into_iter()));
        worst_first(problems)
    }

    /// The problems of the load balancer's proxy on each of its hosts.
    fn proxy_problems(&self, lb: &Record<LoadBalancer>) -> Vec<Problem> {
        let mut problems = Vec::new();
        // Only limits that the user has set count, and not the default.
        let limits = self.state.children::<Listener, _>(lb.id).map(|it| it.spec.connection_limit);
        let asked: u64 = limits
            .filter(|it| *it != Default::default())
            .map(|it| u64::from(it.connections()))
            .sum();
        let more_files = || {
            let files = asked.max(50_000) * 2 + 5000;
            format!(
                "raise lbd's limit on open files to {files} (LimitNOFILE), restart lbd, then disable and enable {}",
                lb.title()
            )
        };
        let severity = if self.known.is_served() { Warning } else { Critical };
        for (host, seen) in self.known.reporting() {
            let mut add = |kind, text: &str, hint| {
                problems.push(self.problem((lb, Some(host)), kind, text, hint))
            };
            if seen.silent {
                let hint = format!(
                    "check the load and memory of {host}; lbd resumes or restarts the proxy after 30s"
                );
                add(
                    (ProxySilent, severity),
                    "has a frozen proxy, which answers neither lbd nor clients",
                    hint,
                );
            }
            let capacity = seen.capacity.unwrap_or(u64::MAX);
            if seen.is_at_capacity() {
                let text = format!(
                    "has all of the {capacity} connections that its open files allow, so new clients wait"
                );
                add((ConnectionLimit, Critical), &text, more_files());
            } else if capacity < asked {
                add(
                    (OpenFileLimit, Warning),
                    &format!("asks for {asked} connections, but can hold {capacity}"),
                    more_files(),
                );
            }
            if seen.old_workers >= MANY_OLD_WORKERS {
                let text = format!(
                    "keeps {} old workers in memory, for connections from before its reloads",
                    seen.old_workers
                );
                let hint =
                    "have those clients reconnect, or lower lbd's --old-worker-lifetime".into();
                add((OldWorkers, Warning), &text, hint);
            }
            let is_at_rest =
                self.known.is_at_rest() && self.known.is_served() && self.known.failure().is_none();
            if !seen.running && is_at_rest {
                let hint = format!(
                    "see `lbctl events --lb {}`, and lbd's log on {host}",
                    self.reference(lb)
                );
                add((NotListening, Warning), "has no running proxy", hint);
            }
        }
        problems.extend(self.symptoms(lb, |kind| match kind {
            LogGap => format!("`lbctl logs {}` shows when; check the disk of lbd's state directory", self.reference(lb)),
            ConnectionLimit => "end flows sooner: `lbctl listener update LISTENER --udp-replies 1`, or a shorter --timeout-client-data".into(),
            _ => format!("lbd mends this with a reload; if it stays, see `lbctl events --lb {}`", self.reference(lb)),
        }));
        problems
    }

    pub fn lb_problems(&self, lb: &Record<LoadBalancer>) -> Vec<Problem> {
        let mut problems = Vec::new();
        let listeners = || self.state.children::<Listener, _>(lb.id);
        let should_serve = lb.spec.admin_state_up && listeners().any(|it| it.spec.admin_state_up);
        if should_serve {
            problems.extend(self.host_problems(lb));
        }
        if let (ProvisioningStatus::Error, reason) = self.provisioning(lb) {
            let is_running = self.observation().is_some_and(|seen| seen.running);
            let severity = if should_serve && !is_running { Critical } else { Warning };
            let text = format!("has a change that is not live: {}", reason.unwrap_or_default());
            let hint = format!("remove the cause, or run `lbctl rollback {}`", self.reference(lb));
            problems.push(self.problem((lb, None), (DeployFailed, severity), &text, hint));
        }
        // What a dead agent last saw says nothing about now.
        if should_serve && !self.is_stale {
            problems.extend(self.proxy_problems(lb));
            problems.extend(listeners().flat_map(|it| self.own_listener_problems(it)));
            problems.extend(self.state.children(lb.id).flat_map(|it| self.pool_problems(it)));
            problems.extend(self.problems_of_certificates(listeners().map(|it| &it.spec)));
        }
        worst_first(problems)
    }
}
