//! All that the dashboard knows.

use std::collections::{HashMap, VecDeque};

use lbctl_api::mirror::Mirror;
use lbctl_api::model::{Event, LbId};
use lbctl_api::rpc::{Point, RATE_HISTORY, Update};
use lbctl_api::value::Timestamp;
use ratatui::layout::Size;
use uuid::Uuid;

use crate::actions::Request;
use crate::form::Form;
use crate::item::{Item, Tone};
use crate::page::{Page, Screen};

pub const EVENTS_KEPT: usize = 2000;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub read_only: bool,
    pub colour: bool,
    /// How to write a time; the host's zone, except in tests.
    pub clock: fn(Timestamp) -> String,
}

pub enum Overlay {
    Help,
    Filter,
    Form(Form),
    Confirm { question: String, request: Request },
}

/// The last action: its command, and how it went.
pub struct Notice {
    pub command: String,
    pub result: Option<(Tone, String)>,
}

pub struct Model {
    pub(crate) options: Options,
    pub(crate) size: Size,
    pub(crate) now: Timestamp,
    /// Why the data is stale, while it is.
    pub(crate) disconnected: Option<String>,
    pub(crate) mirror: Mirror,
    /// Oldest first.
    pub(crate) events: VecDeque<Event>,
    /// Members online and in all, by load balancer.
    pub(crate) health: HashMap<LbId, (usize, usize)>,
    /// Rates of every load balancer, and of the selection.
    pub(crate) series: HashMap<Uuid, Vec<Point>>,
    pub(crate) charted: Option<Uuid>,
    pub(crate) config: Option<Vec<String>>,
    pub(crate) page: Page,
    /// The pages that Esc goes back to.
    pub(crate) trail: Vec<Page>,
    pub(crate) rows: Vec<Item>,
    pub(crate) overlay: Option<Overlay>,
    pub(crate) notice: Option<Notice>,
}

impl Model {
    pub fn new(options: Options, size: Size) -> Self {
        Self {
            options,
            size,
            now: Timestamp::default(),
            disconnected: None,
            mirror: Mirror::default(),
            events: VecDeque::new(),
            health: HashMap::new(),
            series: HashMap::new(),
            charted: None,
            config: None,
            page: Page::new(Screen::Balancers(None)),
            trail: Vec::new(),
            rows: Vec::new(),
            overlay: None,
            notice: None,
        }
    }

    pub(crate) fn selected(&self) -> Option<&Item> {
        self.rows.get(self.page.index)
    }

    pub(crate) fn event(&self, id: u64) -> Option<&Event> {
        self.events.get(self.events.binary_search_by_key(&id, |event| event.id).ok()?)
    }

    /// Says whether rows may have come, gone or changed their status.
    pub(crate) fn absorb(&mut self, mut update: Update) -> bool {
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
        self.now = update.time;
        self.events.extend(update.events.drain(..));
        self.events.drain(..self.events.len().saturating_sub(EVENTS_KEPT));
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
            // The newest old point stays: its rate holds until the next one.
            let old =
                points.partition_point(|point| update.time.since(point.time) > RATE_HISTORY.get());
            points.drain(..old.saturating_sub(1));
        }
        self.mirror.apply(update);
        if is_reshaped {
            self.health.clear();
            for pool in self.mirror.pools.values() {
                let (online, all) = self.health.entry(pool.spec.loadbalancer_id).or_default();
                (*online, *all) =
                    (*online + pool.detail.online_count, *all + pool.detail.member_count);
            }
        }
        is_reshaped
    }
}
