//! Builds the view of each resource that replies contain.

use lbctl_api::link::Health;
use lbctl_api::model::PoolRollout;
use lbctl_api::model::*;
use lbctl_api::value::{OperatingStatus, ProvisioningStatus};

use super::statuses::{StatusAndReason, Statuses};
use crate::observed::agent_problems::agent_problems;
use crate::observed::observations::Observations;
use crate::state::{AgentRecord, Placement, State, Stored, certificate_user_paths};

pub trait Viewable: Stored {
    fn operating(_: &Statuses, record: &Record<Self>) -> StatusAndReason<OperatingStatus> {
        match record.spec.admin_state_up() {
            true => (OperatingStatus::Online, None),
            false => (OperatingStatus::Offline, Some("disabled".into())),
        }
    }

    fn detail(statuses: &Statuses, record: &Record<Self>) -> Self::Detail;

    fn problems(_: &Statuses, _: &Record<Self>) -> Vec<Problem> {
        Vec::new()
    }

    fn provisioning(
        statuses: &Statuses,
        record: &Record<Self>,
    ) -> StatusAndReason<ProvisioningStatus> {
        statuses.provisioning(record)
    }

    fn shown_spec(_: &State, record: &Record<Self>) -> Self {
        record.spec.clone()
    }
}

impl Viewable for LoadBalancer {
    fn problems(statuses: &Statuses, lb: &Record<Self>) -> Vec<Problem> {
        statuses.lb_problems(lb)
    }

    fn operating(statuses: &Statuses, lb: &Record<Self>) -> StatusAndReason<OperatingStatus> {
        statuses.lb_status(lb)
    }

    fn detail(statuses: &Statuses, lb: &Record<Self>) -> LbDetail {
        let deployment = statuses.deployment.cloned().unwrap_or_default();
        let runs_nowhere = deployment.agents.is_empty();
        LbDetail {
            revision: deployment.revision,
            applied_revision: if runs_nowhere {
                deployment.revision
            } else {
                statuses.known.checkpoint.applied_revision
            },
            all_agents: deployment.placement == Placement::Everywhere,
            hosts: statuses.hosts(lb),
            agents: deployment.agents,
            old_workers: statuses.observation().map_or(0, |seen| seen.old_workers),
        }
    }
}

impl Viewable for Listener {
    fn problems(statuses: &Statuses, listener: &Record<Self>) -> Vec<Problem> {
        statuses.listener_problems(listener)
    }

    fn operating(statuses: &Statuses, listener: &Record<Self>) -> StatusAndReason<OperatingStatus> {
        statuses.listener_status(listener)
    }

    fn detail(statuses: &Statuses, Record { spec, .. }: &Record<Self>) -> ListenerDetail {
        let lb = statuses.state.get(spec.loadbalancer_id);
        ListenerDetail {
            loadbalancer_name: statuses.state.label(spec.loadbalancer_id),
            default_pool_name: spec.default_pool_id.map(|pool| statuses.state.label(pool)),
            listen: lb.map(|lb| lb.spec.binds(spec.protocol_port)).unwrap_or_default(),
        }
    }
}

impl Viewable for Pool {
    fn problems(statuses: &Statuses, pool: &Record<Self>) -> Vec<Problem> {
        statuses.pool_problems(pool)
    }

    fn operating(statuses: &Statuses, pool: &Record<Self>) -> StatusAndReason<OperatingStatus> {
        statuses.pool_status(pool)
    }

    fn detail(statuses: &Statuses, pool: &Record<Self>) -> PoolDetail {
        let state = statuses.state;
        let members = || state.children::<Member, _>(pool.id);
        PoolDetail {
            loadbalancer_name: state.label(pool.spec.loadbalancer_id),
            healthmonitor_name: pool.spec.healthmonitor_id.map(|monitor| state.label(monitor)),
            listener_ids: state.listeners_of(pool).map(|listener| listener.id).collect(),
            listen: state
                .listeners_of(pool)
                .flat_map(|listener| Listener::detail(statuses, listener).listen)
                .collect(),
            rollout: state.rollout(pool).map(|it| PoolRollout {
                percent: it.percent,
                held: it.is_held(),
                started_by: it.started_by.clone(),
                started_at: it.started_at,
            }),
            member_count: state.members.count_under(pool.id.uuid()),
            checking_count: members()
                .filter(|member| {
                    statuses.sample(member.id).is_some_and(|sample| {
                        matches!(sample.health, Health::Presumed | Health::Held)
                    })
                })
                .count(),
            online_count: members().filter(|member| statuses.is_online(member)).count(),
        }
    }
}

impl Viewable for Member {
    fn problems(statuses: &Statuses, member: &Record<Self>) -> Vec<Problem> {
        statuses.member_problems(member)
    }

    fn operating(statuses: &Statuses, member: &Record<Self>) -> StatusAndReason<OperatingStatus> {
        statuses.member_status(member)
    }

    fn detail(statuses: &Statuses, member: &Record<Self>) -> MemberDetail {
        MemberDetail {
            pool_name: statuses.state.label(member.spec.pool_id),
            last_check: statuses.sample(member.id).and_then(|sample| sample.last_check.clone()),
            online: statuses.is_online(member),
            own_weight: statuses
                .state
                .get(member.spec.pool_id)
                .and_then(|pool| statuses.state.rollout(pool))
                .map(|_| member.spec.weight),
        }
    }

    fn shown_spec(state: &State, member: &Record<Self>) -> Self {
        state.effective(member).into_owned()
    }
}

impl Viewable for Monitor {
    fn detail(statuses: &Statuses, monitor: &Record<Self>) -> MonitorDetail {
        let (pools, pool_names) =
            statuses.state.pools_of(monitor).iter().map(|pool| (pool.id, pool.label())).unzip();
        MonitorDetail { pools, pool_names, has_http_version: monitor.spec.http_version.is_some() }
    }

    /// A monitor is deployed as part of its pools, so its status is that of the pool that is
    /// furthest behind.
    fn provisioning(
        statuses: &Statuses,
        monitor: &Record<Self>,
    ) -> StatusAndReason<ProvisioningStatus> {
        let pools = statuses.state.pools_of(monitor).into_iter();
        pools
            .map(|pool| {
                Statuses::new(statuses.state, statuses.observed, Some(pool.spec.loadbalancer_id))
                    .provisioning(&pool)
            })
            .max_by_key(|(status, _)| *status)
            .unwrap_or((ProvisioningStatus::Active, None))
    }

    fn shown_spec(_: &State, monitor: &Record<Self>) -> Self {
        monitor.spec.effective()
    }
}

impl Viewable for Policy {
    fn problems(statuses: &Statuses, route: &Record<Self>) -> Vec<Problem> {
        statuses.route_problems(route)
    }

    fn detail(
        Statuses { state, .. }: &Statuses,
        Record { id, spec, .. }: &Record<Self>,
    ) -> PolicyDetail {
        let rules: Vec<_> = state
            .children::<Rule, _>(*id)
            .filter(|rule| rule.spec.admin_state_up)
            .map(|rule| rule.spec.summary())
            .collect();
        PolicyDetail {
            listener_name: state.label(spec.listener_id),
            condition: if rules.is_empty() {
                "never: it has no rule".into()
            } else {
                rules.join(" and ")
            },
            target: spec.target(|pool| state.label(pool)),
            filters: spec.filters().summary(),
        }
    }
}

impl Viewable for Rule {
    fn detail(statuses: &Statuses, Record { spec, .. }: &Record<Self>) -> RuleDetail {
        RuleDetail {
            l7policy_name: statuses.state.label(spec.l7policy_id),
            summary: spec.summary(),
        }
    }
}

impl Viewable for Certificate {
    fn problems(statuses: &Statuses, certificate: &Record<Self>) -> Vec<Problem> {
        statuses.certificate_problems(certificate)
    }

    fn operating(
        statuses: &Statuses,
        certificate: &Record<Self>,
    ) -> StatusAndReason<OperatingStatus> {
        match certificate.spec.expiry(statuses.now) {
            Some((is_over, when)) => (
                if is_over { OperatingStatus::Error } else { OperatingStatus::Degraded },
                Some(when),
            ),
            None => (OperatingStatus::Online, None),
        }
    }

    fn detail(statuses: &Statuses, certificate: &Record<Self>) -> CertificateDetail {
        CertificateDetail { used_by: certificate_user_paths(statuses.state, certificate.id) }
    }
}

impl Statuses<'_> {
    pub fn view<S: Viewable>(&self, record: &Record<S>) -> View<S> {
        let ((provisioning_status, pending), (operating_status, trouble)) =
            match self.state.get(record.id) {
                Some(_) => (S::provisioning(self, record), S::operating(self, record)),
                None => ((ProvisioningStatus::Deleted, None), (OperatingStatus::Offline, None)),
            };
        View {
            id: record.id,
            spec: S::shown_spec(self.state, record),
            provisioning_status,
            operating_status,
            status_reason: pending.or(trouble),
            stale: self.is_stale,
            problems: self
                .state
                .get(record.id)
                .map(|_| S::problems(self, record))
                .unwrap_or_default(),
            detail: S::detail(self, record),
            project_id: record.project_id.clone(),
            created_at: record.created_at,
            updated_at: record.updated_at,
            as_given: record.as_given.clone(),
        }
    }

    pub fn pool_tree(&self, pool: &Record<Pool>) -> PoolStatus {
        let monitor = pool.spec.healthmonitor_id.and_then(|id| self.state.get(id));
        PoolStatus {
            pool: self.view(pool),
            healthmonitor: monitor.map(|monitor| self.view(monitor)),
            members: self.state.children(pool.id).map(|member| self.view(member)).collect(),
        }
    }

    pub fn status_tree(&self, lb: &Record<LoadBalancer>) -> StatusTree {
        let policies = self
            .state
            .children::<Listener, _>(lb.id)
            .flat_map(|listener| self.state.policies_of(listener.id));
        StatusTree {
            l7policies: policies.map(|policy| self.view(&policy)).collect(),
            loadbalancer: self.view(lb),
            listeners: self.state.children(lb.id).map(|listener| self.view(listener)).collect(),
            pools: self.state.children(lb.id).map(|pool| self.pool_tree(pool)).collect(),
        }
    }
}

impl Observations {
    /// The statuses within the load balancer that owns `record`.
    pub fn statuses<'a, S: Stored>(&'a self, state: &'a State, record: &Record<S>) -> Statuses<'a> {
        Statuses::new(state, self, S::loadbalancer(record, state))
    }

    /// Shows `record` as it is stored now, or as deleted.
    pub fn view<S: Viewable>(&self, state: &State, record: &Record<S>) -> View<S> {
        let record = state.get(record.id).map_or(record, AsRef::as_ref);
        self.statuses(state, record).view(record)
    }

    pub fn agent_view(&self, state: &State, agent: &AgentRecord) -> AgentView {
        let heartbeat = self.agents.last_heartbeat(&agent.host);
        let hosted =
            state.hosted_by(&agent.host).filter_map(|id| state.get(id)).filter(|lb| state.sees(lb));
        let mut hosted: Vec<_> = hosted.collect();
        hosted.sort_by_key(|lb| lb.serial);
        let (loadbalancers, loadbalancer_names) =
            hosted.into_iter().map(|lb| (lb.id, lb.label())).unzip();
        let mut view = AgentView {
            problems: Vec::new(),
            host: agent.host.clone(),
            alive: self.agents.is_alive(&agent.host),
            admin_state_up: agent.settings.admin_state_up,
            description: agent.settings.description.clone(),
            heartbeat_timestamp: heartbeat
                .as_ref()
                .map(|heartbeat| heartbeat.timestamp)
                .or(agent.lost_at)
                .unwrap_or(agent.started_at),
            started_at: agent.started_at,
            created_at: agent.created_at,
            loadbalancers,
            loadbalancer_names,
            state: heartbeat
                .map(|heartbeat| AgentState::clone(&heartbeat.state))
                .unwrap_or_default(),
        };
        view.state.former_logs.retain(|id| state.get(*id).is_some_and(|lb| state.sees(lb)));
        // These tell of the host, and of what other projects run on it.
        if state.scope.is_some() {
            let seen = &mut view.state;
            (seen.orphans, seen.findings, seen.bgp_sessions) = Default::default();
            seen.instances = seen.instances.min(view.loadbalancers.len());
        }
        // Agents get some time to reach a plugin that has just started.
        if view.alive || agent.lost_at.is_some() {
            view.problems =
                agent_problems(&view).into_iter().map(|it| self.problems.dated(None, it)).collect();
        }
        view
    }

    pub fn store_problems(&self, state: &State) -> Vec<Problem> {
        let mut problems = self.problems.of_store.lock().clone();
        // A project learns that its changes would be refused, and nothing of the control plane.
        if state.scope.is_some() {
            problems.retain(|it| it.kind == ProblemKind::StoreUnwritable);
            for problem in &mut problems {
                problem.message = "the store takes no writes, so changes are refused".into();
                problem.hint = "tell an administrator".into();
            }
        }
        problems.into_iter().map(|problem| self.problems.dated(None, problem)).collect()
    }

    /// The problems that belong to no resource: those of the store, the plugins and the agents.
    pub fn shared_problems(&self, state: &State) -> Vec<Problem> {
        let agents = state.agents.values().flat_map(|agent| self.agent_view(state, agent).problems);
        self.store_problems(state).into_iter().chain(agents).collect()
    }
}
