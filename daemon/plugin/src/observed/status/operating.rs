//! Whether a resource serves traffic: member health, rolled up to the load balancer.

use std::collections::BTreeSet;

use lbctl_api::link::{Health, ListenerState};
use lbctl_api::model::*;
use lbctl_api::text::count;
use lbctl_api::value::OperatingStatus::{self, *};
use lbctl_api::value::Whole;

use super::statuses::{StatusAndReason, Statuses};
use crate::observed::hosts::HostStatus;

const SILENT: &str = "the proxy does not answer";

fn because(status: OperatingStatus, reason: impl Into<String>) -> StatusAndReason<OperatingStatus> {
    (status, Some(reason.into()))
}

impl Statuses<'_> {
    fn health(&self, id: MemberId) -> Health {
        self.sample(id).map_or(Health::Absent, |sample| sample.health)
    }

    fn is_silent(&self) -> bool {
        self.observation().is_some_and(|seen| seen.silent)
    }

    /// Why nothing in the load balancer runs, or else why one part of it does not.
    fn not_running(&self) -> &'static str {
        let listeners = self.id.into_iter().flat_map(|id| self.state.children::<Listener, _>(id));
        if !self.is_enabled() {
            "its load balancer is disabled"
        } else if listeners.filter(|listener| listener.spec.admin_state_up).count() == 0 {
            "no listener is enabled"
        } else if self.deployment.is_some_and(|found| found.hosts().next().is_none()) {
            "it is bound to no agent"
        } else if self.is_silent() {
            SILENT
        } else {
            "not deployed"
        }
    }

    pub fn is_online(&self, member: &Record<Member>) -> bool {
        // Presumed up is not enough: no check has passed yet.
        matches!(self.member_status(member).0, Online | NoMonitor)
            && self.health(member.id) != Health::Presumed
    }

    pub(crate) fn member_status(
        &self,
        member: &Record<Member>,
    ) -> StatusAndReason<OperatingStatus> {
        let (pool, spec) = (self.state.get(member.spec.pool_id), self.state.effective(member));
        match self.health(member.id) {
            _ if !spec.admin_state_up => because(Offline, "disabled"),
            _ if !pool.is_some_and(|pool| pool.spec.admin_state_up) => {
                because(Offline, "its pool is disabled")
            }
            _ if !self.is_enabled() => because(Offline, self.not_running()),
            Health::Absent | Health::Disabled => because(Offline, self.not_running()),
            Health::Down => {
                (Error, self.sample(member.id).and_then(|sample| sample.last_check.clone()))
            }
            _ if spec.draining => (Draining, None),
            _ if spec.weight.get() == 0 => because(Draining, "weight 0"),
            Health::Held => because(Offline, "starting: no traffic until it passes its checks"),
            Health::Unmonitored => (NoMonitor, None),
            Health::Presumed => because(Online, "not checked yet"),
            Health::Up => (Online, None),
        }
    }

    pub(super) fn why_pool_is_offline(&self, pool: &Record<Pool>) -> Option<&'static str> {
        let sample = self.observation().and_then(|seen| seen.pools.get(&pool.id));
        if !pool.spec.admin_state_up {
            Some("disabled")
        } else if !self.is_enabled() || !sample.is_some_and(|sample| sample.present) {
            Some(self.not_running())
        } else {
            pool.spec.maintenance.then_some("in maintenance")
        }
    }

    pub(crate) fn pool_status(&self, pool: &Record<Pool>) -> StatusAndReason<OperatingStatus> {
        if let Some(reason) = self.why_pool_is_offline(pool) {
            return because(Offline, reason);
        }
        let enabled = || {
            self.state
                .children::<Member, _>(pool.id)
                .filter(|member| self.state.effective(member).admin_state_up)
        };
        let (all, down) = enabled().fold((0, 0), |(all, down), one| {
            (all + 1, down + usize::from(self.health(one.id) == Health::Down))
        });
        let tally = || format!("{down} of {} down", count(all, "member"));
        let has_member_up =
            |host| enabled().any(|one| self.on(host).health(one.id) != Health::Down);
        let expected = pool.spec.expect_online.map(|Whole(expected)| expected as usize);
        match down {
            _ if down < all && expected.is_some_and(|expected| all - down >= expected) => {
                (Online, (down > 0).then(|| format!("{} of {all} online, as expected", all - down)))
            }
            0 if all > 0 && expected.is_some() => because(
                Degraded,
                format!("{} online, of {} expected", all, expected.unwrap_or_default()),
            ),
            0 if all == 0 => because(Online, "no member is enabled"),
            0 => (
                Online,
                self.state.rollout(pool).map(|rollout| {
                    format!(
                        "a rollout {} at {}%",
                        if rollout.is_held() { "holds" } else { "stands" },
                        rollout.percent
                    )
                }),
            ),
            _ if down == all && !self.is_one_host && self.known.deciding().any(has_member_up) => {
                because(Degraded, format!("{} on some hosts", tally()))
            }
            _ if down == all => because(Error, tally()),
            _ => because(Degraded, tally()),
        }
    }

    pub(crate) fn listener_status(
        &self,
        listener: &Record<Listener>,
    ) -> StatusAndReason<OperatingStatus> {
        let sample = self.observation().and_then(|seen| seen.listeners.get(&listener.id));
        let socket = sample.map_or(ListenerState::Absent, |sample| sample.state);
        let pools: BTreeSet<_> = self.state.pools_behind(listener).collect();
        let pools_behind: Vec<_> = pools.into_iter().filter_map(|id| self.state.get(id)).collect();
        let mut pools: Vec<_> =
            pools_behind.iter().map(|pool| (pool.title(), self.pool_status(pool))).collect();
        pools.sort_by_key(|(_, (status, _))| *status);
        let worst =
            if pools.iter().all(|(_, (status, _))| *status == Error) { Error } else { Degraded };
        let pool = pools.pop();
        match (socket, pool) {
            _ if !listener.spec.admin_state_up => because(Offline, "disabled"),
            _ if !self.is_enabled() => because(Offline, self.not_running()),
            _ if self.is_silent() => because(Error, SILENT),
            (ListenerState::Absent, _) if self.should_listen(listener) => {
                because(Error, "not listening")
            }
            (ListenerState::Absent, _) => because(Offline, "not deployed"),
            (_, Some((pool, (Error | Degraded, reason)))) => {
                because(worst, format!("{pool}: {}", reason.unwrap_or_default()))
            }
            _ if !pools_behind.is_empty()
                && pools_behind.iter().all(|it| !it.spec.admin_state_up) =>
            {
                because(Degraded, "its pool is disabled")
            }
            (ListenerState::Full, _) => because(Degraded, "at its connection limit"),
            (ListenerState::Open, None)
                if listener.spec.https_redirect.is_none()
                    && self.state.children::<Policy, _>(listener.id).next().is_none() =>
            {
                because(Online, "no default pool")
            }
            (ListenerState::Open, _) => (Online, None),
        }
    }

    /// Whether the listener is deployed, and so are the load balancer's own fields, such as its admin
    /// state.
    pub(super) fn should_listen(&self, listener: &Record<Listener>) -> bool {
        let lb = self.id.and_then(|id| self.state.get(id));
        let newest = lb.map_or(0, |lb| lb.revision).max(listener.revision);
        self.observation().is_some() && newest <= self.known.checkpoint.applied_revision
    }

    pub(crate) fn hosts(&self, lb: &Record<LoadBalancer>) -> Vec<HostView> {
        let Some(deployment) = self.deployment else { return Vec::new() };
        let status = |host| {
            let (statuses, on_host) = (self.on(host), self.known.hosts.get(host));
            let role = match statuses.observation() {
                _ if deployment.leaving.contains_key(host) => HostRole::Leaving,
                _ if on_host.is_some_and(HostStatus::is_parked) => HostRole::Arriving,
                Some(seen) if seen.is_standby => HostRole::Standby,
                _ => HostRole::Active,
            };
            let (operating_status, status_reason) = statuses.own_status(lb);
            let address = deployment.own_address(host);
            HostView {
                host: host.clone(),
                alive: !statuses.is_stale,
                role,
                operating_status,
                status_reason,
                address,
            }
        };
        deployment.hosts().map(status).collect()
    }

    /// The load balancer's operating status. With several hosts, a problem on one host makes the
    /// status degraded.
    pub(crate) fn lb_status(&self, lb: &Record<LoadBalancer>) -> StatusAndReason<OperatingStatus> {
        let whole = self.own_status(lb);
        if !matches!(whole.0, Online | Degraded) || self.known.hosts.len() < 2 {
            return whole;
        }
        let is_at_rest =
            |host: &HostView| matches!(host.role, HostRole::Active | HostRole::Standby);
        match self
            .hosts(lb)
            .into_iter()
            .filter(is_at_rest)
            .find(|host| matches!(host.operating_status, Error | Offline))
        {
            Some(HostView { host, status_reason, .. }) => {
                because(Degraded, format!("on {host}: {}", status_reason.unwrap_or_default()))
            }
            None => whole,
        }
    }

    fn own_status(&self, lb: &Record<LoadBalancer>) -> StatusAndReason<OperatingStatus> {
        let enabled = self
            .state
            .children::<Listener, _>(lb.id)
            .filter(|listener| listener.spec.admin_state_up);
        let listeners: Vec<_> = enabled.map(|listener| self.listener_status(listener)).collect();
        let all_are = |wanted| listeners.iter().all(|(status, _)| *status == wanted);
        let trouble = listeners.iter().find(|(status, _)| matches!(status, Error | Degraded));
        match (self.dead_agents.first().filter(|_| self.is_stale), trouble) {
            _ if !lb.spec.admin_state_up => because(Offline, "disabled"),
            (Some(host), _) if !listeners.is_empty() => {
                let fate = self
                    .known
                    .move_blocker
                    .as_ref()
                    .map_or("its proxy may still be serving".into(), |why| {
                        format!("it stays there: {why}")
                    });
                because(Error, format!("agent {host} is dead; {fate}"))
            }
            _ if all_are(Offline) => because(Offline, self.not_running()),
            _ if self.is_unreachable(&lb.spec) => because(Error, "cut off from its network"),
            _ if self.is_vip_unheld() => because(Error, "no host has its address"),
            (_, Some((_, reason))) => {
                (if all_are(Error) { Error } else { Degraded }, reason.clone())
            }
            _ => (Online, None),
        }
    }
}
