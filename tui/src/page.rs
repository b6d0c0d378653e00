//! Screens, and which rows each one shows in what order.

use lbctl_api::model::*;
use lbctl_api::value::HostName;

use crate::columns::Column;
use crate::item::Item;
use crate::model::Model;

#[derive(Clone, Debug, PartialEq)]
pub enum Screen {
    /// All of them, or those of one agent.
    Balancers(Option<HostName>),
    Balancer(LbId),
    /// All of them, or those of one pool.
    Members(Option<PoolId>),
    Monitors,
    PoolsOf(MonitorId),
    Agents,
    Events,
    Certificates,
    Config(LbId),
}

pub const TABS: [(&str, Screen); 6] = [
    ("Overview", Screen::Balancers(None)),
    ("Members", Screen::Members(None)),
    ("Monitors", Screen::Monitors),
    ("Agents", Screen::Agents),
    ("Events", Screen::Events),
    ("Certs", Screen::Certificates),
];

impl Screen {
    pub fn title(&self, model: &Model) -> String {
        match self {
            Self::Balancers(None) => "Load balancers".into(),
            Self::Balancers(Some(host)) => host.to_string(),
            Self::Balancer(id) => Item::Lb(*id).name(model).into(),
            Self::Members(None) => "Members".into(),
            Self::Members(Some(id)) => Item::Pool(*id).title(model),
            Self::Monitors => "Monitors".into(),
            Self::PoolsOf(id) => Item::Monitor(*id).name(model).into(),
            Self::Agents => "Agents".into(),
            Self::Events => "Events".into(),
            Self::Certificates => "Certificates".into(),
            Self::Config(id) => format!("config of {}", Item::Lb(*id).name(model)),
        }
    }

    pub fn exists(&self, model: &Model) -> bool {
        match self {
            Self::Balancer(id) | Self::Config(id) => model.mirror.loadbalancers.contains_key(id),
            Self::Members(Some(id)) => model.mirror.pools.contains_key(id),
            Self::PoolsOf(id) => model.mirror.monitors.contains_key(id),
            _ => true,
        }
    }

    /// Where Enter leads from `item`.
    pub fn behind(item: &Item, model: &Model) -> Option<Self> {
        match item {
            Item::Lb(_) | Item::Event(_) => Some(Self::Balancer(item.loadbalancer(model)?.id)),
            Item::Certificate(_) => None,
            Item::Listener(_) | Item::Route(_) | Item::Pool(_) | Item::Member(_) => {
                Some(Self::Members(Some(item.pool(model)?.id)))
            }
            Item::Monitor(id) => Some(Self::PoolsOf(*id)),
            Item::Agent(host) => Some(Self::Balancers(Some(host.clone()))),
        }
        .filter(|screen| *screen != model.page.screen)
    }
}

#[derive(Clone, Debug)]
pub struct Page {
    pub screen: Screen,
    /// Remembered so that the cursor follows the resource when rows move.
    pub selected: Option<Item>,
    pub index: usize,
    /// The first row, or line of config, on screen.
    pub top: usize,
    pub filter: String,
    pub problems_only: bool,
    pub sort: Option<Column>,
    pub reversed: bool,
}

impl Page {
    pub fn new(screen: Screen) -> Self {
        Self {
            screen,
            selected: None,
            index: 0,
            top: 0,
            filter: String::new(),
            problems_only: false,
            sort: None,
            reversed: false,
        }
    }

    pub fn is_narrowed(&self) -> bool {
        self.problems_only || !self.filter.is_empty()
    }

    fn admits(&self, item: &Item, model: &Model, needle: &str) -> bool {
        let holds = |text: &str| text.to_lowercase().contains(needle);
        let places = [Column::Address, Column::Pool, Column::Agent, Column::Kind, Column::Who];
        let is_match = || {
            holds(&item.name(model))
                || holds(item.status(model).1)
                || holds(item.note(model))
                || places.iter().any(|column| holds(&column.text(item, model)))
        };
        (!self.problems_only || item.status(model).is_problem())
            && (needle.is_empty() || is_match())
    }

    fn arrange(&self, items: impl Iterator<Item = Item>, model: &Model) -> Vec<Item> {
        let needle = self.filter.to_lowercase();
        let mut rows: Vec<_> = items.filter(|item| self.admits(item, model, &needle)).collect();
        match self.sort {
            None if self.screen == Screen::Events => {}
            sort => sort.unwrap_or(Column::Status).sort(&mut rows, model),
        }
        if self.reversed {
            rows.reverse();
        }
        rows
    }

    pub fn rows(&self, model: &Model) -> Vec<Item> {
        let mirror = &model.mirror;
        let members = |pool| {
            self.arrange(mirror.members_of(pool).map(|member| Item::Member(member.id)), model)
        };
        match &self.screen {
            Screen::Balancers(host) => {
                let lbs = mirror
                    .loadbalancers
                    .values()
                    .filter(|lb| host.as_ref().is_none_or(|host| lb.detail.agents.contains(host)));
                self.arrange(lbs.map(|lb| Item::Lb(lb.id)), model)
            }
            Screen::Balancer(lb) => {
                let mut rows = Vec::new();
                for listener in self.arrange(
                    mirror.listeners_of(*lb).map(|listener| Item::Listener(listener.id)),
                    model,
                ) {
                    let mut routes: Vec<_> = mirror
                        .policies
                        .values()
                        .filter(|it| Item::Listener(it.spec.listener_id) == listener)
                        .collect();
                    routes.sort_by_key(|route| route.spec.position);
                    rows.extend(
                        [listener]
                            .into_iter()
                            .chain(routes.into_iter().map(|route| Item::Route(route.id))),
                    );
                }
                let mut pools: Vec<_> = mirror.pools_of(*lb).map(|pool| pool.id).collect();
                pools.sort_by_cached_key(|pool| Item::Pool(*pool).status(model).urgency());
                for pool in pools {
                    let members = members(pool);
                    if !members.is_empty()
                        || self.admits(&Item::Pool(pool), model, &self.filter.to_lowercase())
                    {
                        rows.extend([Item::Pool(pool)].into_iter().chain(members));
                    }
                }
                rows
            }
            Screen::Members(Some(pool)) => members(*pool),
            Screen::Members(None) => {
                self.arrange(mirror.members.keys().copied().map(Item::Member), model)
            }
            Screen::Monitors => {
                self.arrange(mirror.monitors.keys().copied().map(Item::Monitor), model)
            }
            Screen::PoolsOf(monitor) => {
                let pools = mirror
                    .pools
                    .values()
                    .filter(|pool| pool.spec.healthmonitor_id == Some(*monitor));
                self.arrange(pools.map(|pool| Item::Pool(pool.id)), model)
            }
            Screen::Agents => self
                .arrange(mirror.agents.iter().map(|agent| Item::Agent(agent.host.clone())), model),
            Screen::Events => {
                self.arrange(model.events.iter().rev().map(|event| Item::Event(event.id)), model)
            }
            Screen::Certificates => {
                self.arrange(mirror.certificates.keys().copied().map(Item::Certificate), model)
            }
            Screen::Config(_) => Vec::new(),
        }
    }
}
