//! Builds what replies show of each resource.

use lbctl_api::model::*;
use lbctl_api::value::{Location, OperatingStatus, ProvisioningStatus};

use super::{Scene, Verdict};
use crate::plugin::Plugin;
use crate::plugin::cluster::Placement;
use crate::plugin::resources::certificate;
use crate::plugin::state::{State, Stored};

pub trait Shown: Stored {
    fn operating(_: &Scene, record: &Record<Self>) -> Verdict<OperatingStatus> {
        match record.spec.admin_state_up() {
            true => (OperatingStatus::Online, None),
            false => (OperatingStatus::Offline, Some("disabled".into())),
        }
    }

    fn detail(scene: &Scene, record: &Record<Self>) -> Self::Detail;

    fn provisioning(scene: &Scene, record: &Record<Self>) -> Verdict<ProvisioningStatus> {
        scene.provisioning(record)
    }

    fn shown_spec(&self) -> Self {
        self.clone()
    }
}

impl Shown for LoadBalancer {
    fn operating(scene: &Scene, lb: &Record<Self>) -> Verdict<OperatingStatus> {
        scene.lb_status(lb)
    }

    fn detail(scene: &Scene, lb: &Record<Self>) -> LbDetail {
        let deployment = scene.deployment.cloned().unwrap_or_default();
        let runs_nowhere = deployment.agents.is_empty();
        LbDetail {
            revision: deployment.revision,
            applied_revision: if runs_nowhere {
                deployment.revision
            } else {
                scene.known.checkpoint.applied_revision
            },
            all_agents: deployment.placement == Placement::Everywhere,
            hosts: scene.hosts(lb),
            agents: deployment.agents,
            old_workers: scene.observation().map_or(0, |seen| seen.old_workers),
        }
    }
}

impl Shown for Listener {
    fn operating(scene: &Scene, listener: &Record<Self>) -> Verdict<OperatingStatus> {
        scene.listener_status(listener)
    }

    fn detail(scene: &Scene, Record { spec, .. }: &Record<Self>) -> ListenerDetail {
        let lb = scene.state.get(spec.loadbalancer_id);
        ListenerDetail {
            loadbalancer_name: scene.state.label(spec.loadbalancer_id),
            default_pool_name: spec.default_pool_id.map(|pool| scene.state.label(pool)),
            listen: lb.map(|lb| lb.spec.binds(spec.protocol_port)).unwrap_or_default(),
        }
    }
}

impl Shown for Pool {
    fn operating(scene: &Scene, pool: &Record<Self>) -> Verdict<OperatingStatus> {
        scene.pool_status(pool)
    }

    fn detail(scene: &Scene, pool: &Record<Self>) -> PoolDetail {
        let state = scene.state;
        let members = || state.children::<Member, _>(pool.id);
        PoolDetail {
            loadbalancer_name: state.label(pool.spec.loadbalancer_id),
            healthmonitor_name: pool.spec.healthmonitor_id.map(|monitor| state.label(monitor)),
            listener_ids: state.listeners_of(pool).map(|listener| listener.id).collect(),
            listen: state
                .listeners_of(pool)
                .flat_map(|listener| Listener::detail(scene, listener).listen)
                .collect(),
            member_count: members().count(),
            online_count: members().filter(|member| scene.is_online(member)).count(),
        }
    }
}

impl Shown for Member {
    fn operating(scene: &Scene, member: &Record<Self>) -> Verdict<OperatingStatus> {
        scene.member_status(member)
    }

    fn detail(scene: &Scene, member: &Record<Self>) -> MemberDetail {
        MemberDetail {
            pool_name: scene.state.label(member.spec.pool_id),
            last_check: scene.sample(member.id).and_then(|sample| sample.last_check.clone()),
            online: scene.is_online(member),
        }
    }
}

impl Shown for Monitor {
    fn detail(scene: &Scene, monitor: &Record<Self>) -> MonitorDetail {
        let (pools, pool_names) =
            scene.state.pools_of(monitor).iter().map(|pool| (pool.id, pool.label())).unzip();
        MonitorDetail { pools, pool_names }
    }

    /// A monitor is deployed as part of its pools, so it is as far along as the last of them.
    fn provisioning(scene: &Scene, monitor: &Record<Self>) -> Verdict<ProvisioningStatus> {
        let pools = scene.state.pools_of(monitor).into_iter();
        pools
            .map(|pool| {
                Scene::new(scene.state, scene.live, Some(pool.spec.loadbalancer_id))
                    .provisioning(&pool)
            })
            .max_by_key(|(status, _)| *status)
            .unwrap_or((ProvisioningStatus::Active, None))
    }

    fn shown_spec(&self) -> Self {
        self.effective()
    }
}

impl Shown for Policy {
    fn detail(Scene { state, .. }: &Scene, Record { id, spec, .. }: &Record<Self>) -> PolicyDetail {
        let rules: Vec<_> = state
            .children::<Rule, _>(*id)
            .filter(|rule| rule.spec.admin_state_up)
            .map(|rule| rule.spec.summary())
            .collect();
        let pool = spec.redirect_pool_id.map(|pool| format!("pool {}", state.label(pool)));
        let place = spec
            .redirect_url
            .as_ref()
            .map(Location::to_string)
            .or(spec.redirect_prefix.as_ref().map(|prefix| format!("{prefix}…")));
        PolicyDetail {
            listener_name: state.label(spec.listener_id),
            condition: if rules.is_empty() {
                "never: it has no rule".into()
            } else {
                rules.join(" and ")
            },
            target: pool
                .or(place.map(|place| format!("{} {place}", spec.status_code())))
                .unwrap_or("403".into()),
        }
    }
}

impl Shown for Rule {
    fn detail(scene: &Scene, Record { spec, .. }: &Record<Self>) -> RuleDetail {
        RuleDetail { l7policy_name: scene.state.label(spec.l7policy_id), summary: spec.summary() }
    }
}

impl Shown for Certificate {
    fn operating(scene: &Scene, certificate: &Record<Self>) -> Verdict<OperatingStatus> {
        match certificate.spec.expiry(scene.now) {
            Some((is_over, when)) => (
                if is_over { OperatingStatus::Error } else { OperatingStatus::Degraded },
                Some(when),
            ),
            None => (OperatingStatus::Online, None),
        }
    }

    fn detail(scene: &Scene, certificate: &Record<Self>) -> CertificateDetail {
        CertificateDetail { used_by: certificate::user_names(scene.state, certificate.id) }
    }
}

impl Scene<'_> {
    pub fn view<S: Shown>(&self, record: &Record<S>) -> View<S> {
        let ((provisioning_status, pending), (operating_status, trouble)) =
            match self.state.get(record.id) {
                Some(_) => (S::provisioning(self, record), S::operating(self, record)),
                None => ((ProvisioningStatus::Deleted, None), (OperatingStatus::Offline, None)),
            };
        View {
            id: record.id,
            spec: record.spec.shown_spec(),
            provisioning_status,
            operating_status,
            status_reason: pending.or(trouble),
            stale: self.is_stale,
            detail: S::detail(self, record),
            project_id: record.project_id.clone(),
            created_at: record.created_at,
            updated_at: record.updated_at,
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

impl Plugin {
    pub(in crate::plugin) fn scene<'a, S: Stored>(
        &'a self,
        state: &'a State,
        record: &Record<S>,
    ) -> Scene<'a> {
        Scene::new(state, self.live(), S::loadbalancer(record, state))
    }

    /// Shows `record` as it is stored now, or as deleted.
    pub(in crate::plugin) fn view<S: Shown>(&self, state: &State, record: &Record<S>) -> View<S> {
        let record = state.get(record.id).map_or(record, AsRef::as_ref);
        self.scene(state, record).view(record)
    }
}
