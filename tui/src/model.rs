//! The dashboard's state.

use std::collections::{HashMap, VecDeque};

use lbctl_api::mirror::Mirror;
use lbctl_api::rpc::{Point, RATE_HISTORY, Update};
use lbctl_api::value::Timestamp;
use ratatui::layout::Size;
use uuid::Uuid;

use crate::data::{Data, Options};
use crate::form::Form;
use crate::item::{Item, Tone};
use crate::page::Page;
use crate::request::Request;
use crate::screen::Screen;

pub const EVENTS_KEPT: usize = 2000;

pub enum Overlay {
    Help,
    Filter,
    Form(Form),
    Confirm { question: String, request: Request },
}

/// The last action: its command, and how it went.
pub struct Notice {
    /// Empty for a key that did nothing.
    pub command: String,
    pub result: Option<(Tone, String)>,
}

pub struct Model {
    pub(crate) data: Data,
    pub(crate) size: Size,
    /// Rates of every load balancer, and of the selection.
    pub(crate) series: HashMap<Uuid, Vec<Point>>,
    pub(crate) charted: Option<Uuid>,
    pub(crate) config: Option<Vec<String>>,
    pub(crate) page: Page,
    /// The pages that Esc goes back to.
    pub(crate) back_stack: Vec<Page>,
    pub(crate) rows: Vec<Item>,
    pub(crate) overlay: Option<Overlay>,
    pub(crate) notice: Option<Notice>,
}

impl Model {
    pub fn new(options: Options, size: Size) -> Self {
        Self {
            data: Data {
                options,
                now: Timestamp::default(),
                disconnected: None,
                mirror: Mirror::default(),
                events: VecDeque::new(),
                health: HashMap::new(),
                problems: Vec::new(),
                log: Default::default(),
                rollout: None,
            },
            size,
            series: HashMap::new(),
            charted: None,
            config: None,
            page: Page::new(Screen::Balancers(None)),
            back_stack: Vec::new(),
            rows: Vec::new(),
            overlay: None,
            notice: None,
        }
    }

    pub(crate) fn selected(&self) -> Option<&Item> {
        self.rows.get(self.page.index)
    }

    /// The lines of the config that the filter admits, each under the heading of its section.
    pub(crate) fn config_lines(&self) -> Vec<&str> {
        let (needle, mut heading, mut lines) = (self.page.filter.to_lowercase(), None, Vec::new());
        for line in self.config.iter().flatten().map(String::as_str) {
            let is_heading = line.starts_with(char::is_alphabetic);
            heading = Some(line).filter(|_| is_heading).or(heading);
            if line.to_lowercase().contains(&needle) {
                lines.extend(heading.take().filter(|_| !is_heading).into_iter().chain([line]));
            }
        }
        lines
    }

    /// The screen that Enter opens. `None` if that is the current screen.
    pub(crate) fn screen_behind_selection(&self) -> Option<Screen> {
        Screen::behind(self.selected()?, &self.data).filter(|screen| *screen != self.page.screen)
    }

    /// Applies an update. Returns whether rows may have been added, removed or changed status.
    pub(crate) fn apply_update(&mut self, mut update: Update) -> bool {
        let Update { loadbalancers, listeners, pools, members, monitors, removed, events, .. } =
            &update;
        let is_reshaped = [
            loadbalancers.len(),
            listeners.len(),
            pools.len(),
            members.len(),
            monitors.len(),
            removed.len(),
            events.len(),
            update.l7policies.len() + update.certificates.len(),
        ] != [0; 8];
        self.data.now = update.time;
        self.data.events.extend(update.events.drain(..));
        self.data.events.drain(..self.data.events.len().saturating_sub(EVENTS_KEPT));
        self.series.extend(std::mem::take(&mut update.history));
        self.series.extend(
            update
                .loadbalancers
                .iter()
                .map(|lb| lb.id.uuid())
                .filter(|id| !self.series.contains_key(id))
                .map(|id| (id, Vec::new()))
                .collect::<Vec<_>>(),
        );
        for id in &update.removed {
            self.series.remove(id);
        }
        for (id, points) in &mut self.series {
            let point = update
                .stats
                .get(id)
                .map(|reading| reading.rate)
                .filter(|point| point.seconds > 0.0);
            points
                .extend(point.filter(|new| points.last().is_none_or(|last| last.time < new.time)));
            // Keep the newest expired point, because its rate applies until the next point.
            let old =
                points.partition_point(|point| update.time.since(point.time) > RATE_HISTORY.get());
            points.drain(..old.saturating_sub(1));
        }
        self.data.mirror.apply(update);
        let problems = self.data.mirror.all_problems();
        self.data.problems = problems.map(|(lb, it)| (lb.map(|lb| lb.id), it.clone())).collect();
        self.data.problems.sort_by_key(|(_, problem)| (problem.severity, problem.kind));
        if is_reshaped {
            self.data.health.clear();
            for pool in self.data.mirror.pools.values() {
                let (online, all) = self.data.health.entry(pool.spec.loadbalancer_id).or_default();
                (*online, *all) =
                    (*online + pool.detail.online_count, *all + pool.detail.member_count);
            }
        }
        is_reshaped
    }
}
