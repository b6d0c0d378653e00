//! A route as HAProxy should run it: what a request must match, and what happens to it then.

use lbctl_api::model::*;
use lbctl_api::route::{Lookup, Prefix, compared_value, segments};
use lbctl_api::value::{CookieName, Page, Part, RateLimit, StatusCode};
use serde::{Deserialize, Serialize};

/// The bit of a rank which says that the bits below it are a route's number, and not a backend's id.
pub const ASK_MAP: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// Stays the same while other routes come and go.
    pub number: u32,
    /// Set if a map can find the route. Otherwise the config tests its `matches`.
    pub lookup: Option<Lookup>,
    pub matches: Vec<Match>,
    pub filters: Option<Box<Filters>>,
    pub strip: Option<Prefix>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Match {
    pub kind: RuleType,
    pub key: Option<CookieName>,
    pub compare: CompareType,
    /// In the spelling that requests are compared in. Any one of them matches.
    pub values: Vec<String>,
    pub invert: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// With no target if each of its pools is disabled.
    Forward(Vec<Target>),
    Redirect {
        status: u16,
        location: Vec<Part>,
    },
    Respond {
        status: StatusCode,
        body: Option<Page>,
    },
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub pool: PoolId,
    pub variant: usize,
    pub weight: u32,
}

impl Match {
    fn new(rule: &Rule) -> Self {
        let Rule {
            kind,
            compare_type,
            key,
            value,
            invert,
            admin_state_up: _,
            l7policy_id: _,
            name: _,
            description: _,
            tags: _,
        } = rule;
        let values = match kind {
            RuleType::Method | RuleType::Source => rule.choices().map(String::from).collect(),
            RuleType::PathPrefix => segments(value.as_str()).into_iter().collect(),
            _ => vec![compared_value(rule)],
        };
        Self { kind: *kind, key: key.clone(), compare: *compare_type, values, invert: *invert }
    }
}

impl Route {
    /// `variant` returns the index of the pool's variant to use, or None for a disabled pool.
    pub fn new(
        listener: &Listener,
        branch: &PolicyTree,
        variant: impl Fn(PoolId) -> Option<usize>,
    ) -> Self {
        let target = |share: &Share| {
            Some(Target {
                pool: share.pool_id,
                variant: variant(share.pool_id)?,
                weight: share.weight.get().into(),
            })
        };
        let action = match branch.policy.spec.route_action() {
            RouteAction::Forward(shares) => Action::Forward(
                shares.iter().filter_map(target).filter(|it| it.weight > 0).collect(),
            ),
            RouteAction::Redirect { status, location } => Action::Redirect { status, location },
            RouteAction::Respond { status, body } => Action::Respond { status, body },
            RouteAction::Reject => Action::Reject,
        };
        let (filters, lookup) = (branch.policy.spec.filters(), Lookup::of(listener, branch));
        Self {
            number: (branch.policy.serial % ASK_MAP) as u32,
            matches: branch.enabled_rules().filter(|_| lookup.is_none()).map(Match::new).collect(),
            lookup,
            strip: branch
                .enabled_rules()
                .filter(|_| filters.strip_prefix || listener.strip_prefix)
                .find_map(Prefix::of),
            filters: (filters != Filters::default()).then(|| filters.into()),
            action,
        }
    }

    /// Makes the config itself test the route.
    pub fn leave_map(&mut self, branch: &PolicyTree) {
        (self.lookup, self.matches) = (None, branch.enabled_rules().map(Match::new).collect());
    }

    /// As `PolicyTree::guards_by_sni`.
    pub fn guards_by_sni(&self) -> bool {
        let is_guard = self.action == Action::Reject
            || self.filters.as_ref().is_some_and(|it| !it.allowed_cidrs.is_empty());
        is_guard && self.matches.iter().any(|it| it.kind == RuleType::Sni)
    }

    pub fn targets(&self) -> &[Target] {
        if let Action::Forward(targets) = &self.action { targets } else { &[] }
    }

    pub fn targets_mut(&mut self) -> &mut [Target] {
        if let Action::Forward(targets) = &mut self.action { targets } else { &mut [] }
    }

    /// The route's rate limit, with the name of its table.
    pub fn limit(&self, listener: ListenerId) -> Option<(String, RateLimit)> {
        Some((format!("rate_{listener}_{}", self.number), self.filters.as_ref()?.rate_limit?))
    }
}

/// Gives each route a rank, which is lower for an earlier one and ends in the route's number. The
/// rank of a route that the config tests does not depend on those in the map.
pub fn ranked(routes: &[Route]) -> impl Iterator<Item = (u64, &Route)> {
    routes.iter().scan((0, 0), |(tested, since): &mut (u64, u64), route| {
        (*tested, *since) =
            if route.lookup.is_some() { (*tested, *since + 1) } else { (*tested + 1, 0) };
        Some(((*tested << 16 | *since) << 31 | ASK_MAP | u64::from(route.number), route))
    })
}
