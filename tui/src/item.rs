//! Identifies a table row, and provides what all rows have in common.

use std::borrow::Cow;

use lbctl_api::model::*;
use lbctl_api::rpc::LogLine;
use lbctl_api::value::{HostName, OperatingStatus, ProvisioningStatus};
use uuid::Uuid;

use crate::data::Data;

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Lb(LbId),
    Listener(ListenerId),
    Pool(PoolId),
    Member(MemberId),
    Monitor(MonitorId),
    Route(PolicyId),
    Certificate(CertificateId),
    Agent(HostName),
    Event(u64),
    /// Its resource, its kind and its host.
    Problem(Option<Uuid>, ProblemKind, Option<HostName>),
    /// A line of the access log, by its number.
    Line(u64),
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warn,
    Busy,
    Good,
    Plain,
    Faint,
}

/// A symbol and a word, so that colour is never the only sign.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status(pub Tone, pub &'static str);

impl Status {
    /// The sort key. Rows with problems come first, and the other rows keep their order.
    pub fn urgency(self) -> Tone {
        self.0.min(Tone::Busy)
    }

    pub fn is_problem(self) -> bool {
        self.0 < Tone::Busy
    }

    pub fn of_problem(problem: &Problem) -> Self {
        match (problem.severity, problem.kind) {
            (Severity::Critical, _) => Self(Tone::Bad, "✗ FAILING"),
            (_, ProblemKind::RequestsFailing) => Self(Tone::Warn, "▲ ERRORS"),
            (_, ProblemKind::MemberSlow | ProblemKind::MemberHanging) => Self(Tone::Warn, "▲ SLOW"),
            _ => Self(Tone::Warn, "▲ WARNING"),
        }
    }

    fn of<S: Spec>(view: &View<S>) -> Self {
        use OperatingStatus::*;
        match (view.provisioning_status, view.operating_status) {
            _ if view.stale => Self(Tone::Bad, "? STALE"),
            (ProvisioningStatus::Error, _) => Self(Tone::Bad, "✗ FAILED"),
            (_, Error) => Self(Tone::Bad, "✗ DOWN"),
            _ if let Some(problem) =
                view.worst_problem().filter(|it| it.severity == Severity::Critical) =>
            {
                Self::of_problem(problem)
            }
            (_, Degraded) => Self(Tone::Warn, "▲ DEGRADED"),
            _ if let Some(problem) = view.worst_problem() => Self::of_problem(problem),
            (pending, _) if pending != ProvisioningStatus::Active => Self(Tone::Busy, "◌ PENDING"),
            (_, Draining) => Self(Tone::Busy, "◐ DRAINING"),
            (_, Offline) if !view.spec.admin_state_up() => Self(Tone::Faint, "○ DISABLED"),
            (_, Offline) => Self(Tone::Faint, "○ OFFLINE"),
            (_, NoMonitor) => Self(Tone::Plain, "● NO CHECK"),
            (_, Online) => Self(Tone::Good, "● ONLINE"),
        }
    }
}

/// Evaluates `$body` with the view of any item that is a resource.
macro_rules! with_view {
    ($item:expr, $data:expr, |$view:ident| $body:expr) => {
        match $item {
            Item::Lb(id) => $data.mirror.loadbalancers.get(id).map(|$view| $body),
            Item::Listener(id) => $data.mirror.listeners.get(id).map(|$view| $body),
            Item::Pool(id) => $data.mirror.pools.get(id).map(|$view| $body),
            Item::Member(id) => $data.mirror.members.get(id).map(|$view| $body),
            Item::Monitor(id) => $data.mirror.monitors.get(id).map(|$view| $body),
            Item::Route(id) => $data.mirror.policies.get(id).map(|$view| $body),
            Item::Certificate(id) => $data.mirror.certificates.get(id).map(|$view| $body),
            Item::Agent(_) | Item::Event(_) | Item::Problem(..) | Item::Line(_) => None,
        }
    };
}

impl Item {
    pub fn resource(&self) -> Option<(Kind, Uuid)> {
        match self {
            Self::Lb(id) => Some((Kind::LoadBalancer, id.uuid())),
            Self::Listener(id) => Some((Kind::Listener, id.uuid())),
            Self::Pool(id) => Some((Kind::Pool, id.uuid())),
            Self::Member(id) => Some((Kind::Member, id.uuid())),
            Self::Monitor(id) => Some((Kind::Monitor, id.uuid())),
            Self::Route(id) => Some((Kind::Policy, id.uuid())),
            Self::Certificate(id) => Some((Kind::Certificate, id.uuid())),
            Self::Agent(_) | Self::Event(_) | Self::Problem(..) | Self::Line(_) => None,
        }
    }

    /// The id under which the item's traffic is counted.
    pub fn stats_id(&self) -> Option<Uuid> {
        self.resource()
            .filter(|(kind, _)| {
                matches!(kind, Kind::LoadBalancer | Kind::Listener | Kind::Pool | Kind::Member)
            })
            .map(|(_, id)| id)
    }

    pub fn member<'a>(&self, data: &'a Data) -> Option<&'a View<Member>> {
        if let Self::Member(id) = self { data.mirror.members.get(id) } else { None }
    }

    pub fn monitor<'a>(&self, data: &'a Data) -> Option<&'a View<Monitor>> {
        if let Self::Monitor(id) = self { data.mirror.monitors.get(id) } else { None }
    }

    pub fn certificate<'a>(&self, data: &'a Data) -> Option<&'a View<Certificate>> {
        if let Self::Certificate(id) = self { data.mirror.certificates.get(id) } else { None }
    }

    /// `path starts with /v1 → pool api`
    pub fn route(&self, data: &Data) -> Option<String> {
        let Self::Route(id) = self else { return None };
        data.mirror.policies.get(id).map(|View { detail, .. }| {
            [vec![format!("{} → {}", detail.condition, detail.target)], detail.filters.clone()]
                .concat()
                .join("; ")
        })
    }

    pub fn agent<'a>(&self, data: &'a Data) -> Option<&'a AgentView> {
        if let Self::Agent(host) = self {
            data.mirror.agents.iter().find(|agent| agent.host == *host)
        } else {
            None
        }
    }

    pub fn event<'a>(&self, data: &'a Data) -> Option<&'a Event> {
        if let Self::Event(id) = self { data.event(*id) } else { None }
    }

    pub fn of_problem(problem: &Problem) -> Self {
        Self::Problem(problem.resource_id, problem.kind, problem.host.clone())
    }

    fn listed_problem<'a>(&self, data: &'a Data) -> Option<&'a (Option<LbId>, Problem)> {
        let Self::Problem(id, kind, host) = self else { return None };
        data.problems
            .iter()
            .find(|(_, it)| (&it.resource_id, &it.kind, &it.host) == (id, kind, host))
    }

    /// The problem that the item is, or else the worst that it has.
    pub fn problem<'a>(&self, data: &'a Data) -> Option<&'a Problem> {
        match self {
            Self::Problem(..) => self.listed_problem(data).map(|(_, problem)| problem),
            Self::Agent(_) => self.agent(data)?.problems.first(),
            _ => with_view!(self, data, |view| view.worst_problem())?,
        }
    }

    /// What a problem is about.
    pub fn subject(&self, data: &Data) -> Option<Self> {
        let (_, problem) = self.listed_problem(data)?;
        let Some((kind, id)) = problem.resource_type.zip(problem.resource_id) else {
            return problem.host.clone().map(Self::Agent);
        };
        Some(match kind {
            Kind::LoadBalancer => Self::Lb(id.into()),
            Kind::Listener => Self::Listener(id.into()),
            Kind::Pool => Self::Pool(id.into()),
            Kind::Member => Self::Member(id.into()),
            Kind::Policy => Self::Route(id.into()),
            Kind::Certificate => Self::Certificate(id.into()),
            Kind::Monitor | Kind::Rule => return None,
        })
    }

    pub fn line<'a>(&self, data: &'a Data) -> Option<&'a LogLine> {
        if let Self::Line(number) = self { data.log.line(*number) } else { None }
    }

    /// The pool with a rollout that the item is, is in, or has.
    pub fn rolling_pool<'a>(&self, data: &'a Data) -> Option<&'a View<Pool>> {
        let is_rolling = |pool: &&View<Pool>| pool.detail.rollout.is_some();
        match self {
            Self::Lb(id) => data.mirror.pools_of(*id).find(is_rolling),
            _ => self.pool(data).filter(is_rolling),
        }
    }

    /// The item's pool: the item itself, the pool that contains it, or the pool that it sends to.
    pub fn pool<'a>(&self, data: &'a Data) -> Option<&'a View<Pool>> {
        let id = match self {
            Self::Pool(id) => *id,
            Self::Route(id) => data.mirror.policies.get(id)?.spec.pools().next()?,
            Self::Listener(id) => data.mirror.listeners.get(id)?.spec.default_pool_id?,
            _ => self.member(data)?.spec.pool_id,
        };
        data.mirror.pools.get(&id)
    }

    pub fn loadbalancer<'a>(&self, data: &'a Data) -> Option<&'a View<LoadBalancer>> {
        let id = match self {
            Self::Lb(id) => *id,
            Self::Listener(id) => data.mirror.listeners.get(id)?.spec.loadbalancer_id,
            Self::Route(id) => {
                return Self::Listener(data.mirror.policies.get(id)?.spec.listener_id)
                    .loadbalancer(data);
            }
            Self::Event(id) => data.event(*id)?.loadbalancer_id?,
            Self::Problem(..) => self.listed_problem(data)?.0?,
            _ => self.pool(data)?.spec.loadbalancer_id,
        };
        data.mirror.loadbalancers.get(&id)
    }

    pub fn name<'a>(&'a self, data: &'a Data) -> Cow<'a, str> {
        match self {
            Self::Agent(host) => host.as_str().into(),
            Self::Lb(_) | Self::Problem(..) => {
                let lb = self.loadbalancer(data);
                lb.map(|it| it.project_id.qualify(&it.label())).unwrap_or_default().into()
            }
            Self::Event(_) => self
                .event(data)
                .and_then(|event| event.loadbalancer_name.as_deref())
                .unwrap_or_default()
                .into(),
            _ => with_view!(self, data, |view| match view.spec.name.as_str() {
                "" => view.label().into(),
                name => name.into(),
            })
            .unwrap_or_default(),
        }
    }

    /// `pool web`
    pub fn title(&self, data: &Data) -> String {
        match self {
            Self::Agent(host) => format!("agent {host}"),
            Self::Event(id) => format!("event {id}"),
            Self::Problem(_, kind, _) => kind.as_str().replace('_', " "),
            Self::Line(_) => "request".into(),
            _ => self
                .resource()
                .map(|(kind, _)| format!("{kind} {}", self.name(data)))
                .unwrap_or_default(),
        }
    }

    pub fn note<'a>(&self, data: &'a Data) -> &'a str {
        let reason = with_view!(self, data, |view| view.status_reason.as_deref()).flatten();
        let reason = reason.or_else(|| Some(&self.problem(data)?.message));
        let reason = reason.or_else(|| Some(&self.line(data)?.reason));
        let reason = reason.or_else(|| self.member(data)?.detail.last_check.as_deref());
        reason.or_else(|| Some(&self.event(data)?.message)).unwrap_or_default()
    }

    pub fn is_enabled(&self, data: &Data) -> Option<bool> {
        if self.certificate(data).is_some() {
            return None;
        }
        with_view!(self, data, |view| view.spec.admin_state_up)
            .or_else(|| Some(self.agent(data)?.admin_state_up))
    }

    pub fn status(&self, data: &Data) -> Status {
        let own = with_view!(self, data, |view| Status::of(view));
        let status = match self {
            Self::Problem(..) => self.problem(data).map(Status::of_problem),
            Self::Line(_) => self.line(data).map(|line| match line.failed {
                true => Status(Tone::Bad, "✗"),
                false => Status(Tone::Plain, "·"),
            }),
            Self::Lb(_) | Self::Pool(_) if self.rolling_pool(data).is_some() => {
                own.map(|own| if own.is_problem() { own } else { Status(Tone::Busy, "◐ ROLLOUT") })
            }
            Self::Certificate(_) => own.map(|Status(tone, _)| match tone {
                Tone::Bad => Status(tone, "✗ EXPIRED"),
                Tone::Warn => Status(tone, "▲ EXPIRING"),
                _ => Status(tone, "● VALID"),
            }),
            Self::Agent(_) => self.agent(data).map(|agent| match agent {
                AgentView { alive: false, .. } => Status(Tone::Bad, "✗ DEAD"),
                _ if !agent.state.orphans.is_empty() => Status(Tone::Warn, "▲ ORPHANS"),
                _ if !agent.problems.is_empty() => Status(Tone::Warn, "▲ WARNING"),
                AgentView { admin_state_up: false, .. } => Status(Tone::Faint, "○ DISABLED"),
                _ => Status(Tone::Good, "● ALIVE"),
            }),
            Self::Event(_) => self.event(data).map(|event| match event.kind {
                kind if kind.is_trouble() => Status(Tone::Bad, "✗"),
                kind if kind.is_recovery() => Status(Tone::Good, "●"),
                _ => Status(Tone::Plain, "·"),
            }),
            _ => own,
        };
        status.unwrap_or(Status(Tone::Faint, "○ GONE"))
    }
}
