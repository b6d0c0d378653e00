//! What the daemon has told the dashboard. Rows and their cells are made from this alone.

use std::collections::{HashMap, VecDeque};

use lbctl_api::mirror::Mirror;
use lbctl_api::model::{Event, LbId, Problem};
use lbctl_api::rpc::RolloutView;
use lbctl_api::value::Timestamp;

use crate::log_lines::LogView;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub read_only: bool,
    pub colour: bool,
    /// Formats a time. Uses the host's time zone, except in tests.
    pub clock: fn(Timestamp) -> String,
}

pub struct Data {
    pub options: Options,
    pub now: Timestamp,
    /// Why the dashboard is disconnected. `None` while it is connected.
    pub disconnected: Option<String>,
    pub mirror: Mirror,
    /// Oldest first.
    pub events: VecDeque<Event>,
    /// The online and total member counts of each load balancer.
    pub health: HashMap<LbId, (usize, usize)>,
    /// Worst first, each with the load balancer that it is in.
    pub problems: Vec<(Option<LbId>, Problem)>,
    pub log: LogView,
    /// The rollout in the selected row, as it was last fetched.
    pub rollout: Option<RolloutView>,
}

impl Data {
    pub fn event(&self, id: u64) -> Option<&Event> {
        self.events.get(self.events.binary_search_by_key(&id, |event| event.id).ok()?)
    }
}
