//! Screens, and which rows each one shows in what order.

use crate::columns::Column;
use crate::data::Data;
use crate::item::Item;
use crate::screen::Screen;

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

    fn admits(&self, item: &Item, data: &Data, needle: &str) -> bool {
        let holds = |text: &str| text.to_lowercase().contains(needle);
        let places = [Column::Address, Column::Pool, Column::Agent, Column::Kind, Column::Who];
        let is_match = || {
            holds(&item.name(data))
                || holds(item.status(data).1)
                || holds(item.note(data))
                || places.iter().any(|column| holds(&column.text(item, data)))
        };
        (!self.problems_only || item.status(data).is_problem()) && (needle.is_empty() || is_match())
    }

    fn arrange(&self, items: impl Iterator<Item = Item>, data: &Data) -> Vec<Item> {
        let needle = self.filter.to_lowercase();
        let mut rows: Vec<_> = items.filter(|item| self.admits(item, data, &needle)).collect();
        match self.sort {
            None if self.screen.is_log() => {}
            sort => sort.unwrap_or(Column::Status).sort(&mut rows, data),
        }
        if self.reversed {
            rows.reverse();
        }
        rows
    }

    pub fn rows(&self, data: &Data) -> Vec<Item> {
        let mirror = &data.mirror;
        let members = |pool| {
            self.arrange(mirror.members_of(pool).map(|member| Item::Member(member.id)), data)
        };
        match &self.screen {
            Screen::Balancers(host) => {
                let lbs = mirror
                    .loadbalancers
                    .values()
                    .filter(|lb| host.as_ref().is_none_or(|host| lb.detail.agents.contains(host)));
                self.arrange(lbs.map(|lb| Item::Lb(lb.id)), data)
            }
            Screen::Balancer(lb) => {
                let mut rows = Vec::new();
                for listener in self.arrange(
                    mirror.listeners_of(*lb).map(|listener| Item::Listener(listener.id)),
                    data,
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
                pools.sort_by_cached_key(|pool| Item::Pool(*pool).status(data).urgency());
                for pool in pools {
                    let members = members(pool);
                    if !members.is_empty()
                        || self.admits(&Item::Pool(pool), data, &self.filter.to_lowercase())
                    {
                        rows.extend([Item::Pool(pool)].into_iter().chain(members));
                    }
                }
                rows
            }
            Screen::Members(Some(pool)) => members(*pool),
            Screen::Members(None) => {
                self.arrange(mirror.members.keys().copied().map(Item::Member), data)
            }
            Screen::Monitors => {
                self.arrange(mirror.monitors.keys().copied().map(Item::Monitor), data)
            }
            Screen::PoolsOf(monitor) => {
                let pools = mirror
                    .pools
                    .values()
                    .filter(|pool| pool.spec.healthmonitor_id == Some(*monitor));
                self.arrange(pools.map(|pool| Item::Pool(pool.id)), data)
            }
            Screen::Agents => self
                .arrange(mirror.agents.iter().map(|agent| Item::Agent(agent.host.clone())), data),
            Screen::Events => {
                self.arrange(data.events.iter().rev().map(|event| Item::Event(event.id)), data)
            }
            Screen::Certificates => {
                self.arrange(mirror.certificates.keys().copied().map(Item::Certificate), data)
            }
            Screen::Problems => {
                self.arrange(data.problems.iter().map(|it| Item::of_problem(&it.1)), data)
            }
            // The daemon has filtered the lines, and searched all that are kept.
            Screen::Log(..) => {
                let page = Self { filter: String::new(), problems_only: false, ..self.clone() };
                page.arrange(data.log.newest_first().map(Item::Line), data)
            }
            Screen::Config(_) => Vec::new(),
        }
    }
}
