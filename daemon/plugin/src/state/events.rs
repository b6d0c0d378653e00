//! The event log: bounded, durable, and written in the same commit as what it describes.

use lbctl_api::Result;
use lbctl_api::model::*;
use lbctl_api::rpc::EventFilter;
use lbctl_api::value::Timestamp;

use super::lookup::find;
use super::snapshot::Stored;
use crate::state::State;

pub const EVENTS_KEPT: usize = 10_000;

/// An event about `record`, which may be one that `state` no longer holds.
pub fn event_about<S: Stored>(
    state: &State,
    record: &Record<S>,
    kind: EventKind,
    message: String,
) -> Event {
    let lb = S::loadbalancer(record, state);
    Event {
        loadbalancer_id: lb,
        project_id: Some(record.project_id.clone()),
        loadbalancer_name: lb.map(|lb| state.label(lb)),
        resource_type: Some(S::KIND),
        resource_id: Some(record.id.uuid()),
        ..Event::new(kind, message)
    }
}

/// Which load balancer's events are wanted.
#[derive(Clone, Debug)]
pub enum EventScope {
    All,
    Living(LbId),
    /// A deleted load balancer, by its name or id.
    Past(String),
}

impl EventScope {
    pub fn new(state: &State, filter: &EventFilter) -> Result<Self> {
        let Some(reference) = &filter.loadbalancer_id else { return Ok(Self::All) };
        find::<LoadBalancer>(state, reference).map(|lb| Self::Living(lb.id)).or_else(|error| {
            let past = Self::Past(reference.to_string());
            let is_logged = error.kind == lbctl_api::ErrorKind::NotFound
                && state.events.values().any(|event| past.covers(state, event));
            if is_logged { Ok(past) } else { Err(error) }
        })
    }

    fn covers(&self, state: &State, event: &Event) -> bool {
        match self {
            _ if state.scope.is_some() && state.scope != event.project_id => false,
            Self::All => true,
            Self::Living(id) => event.loadbalancer_id == Some(*id),
            Self::Past(word) => {
                event.loadbalancer_name.as_ref() == Some(word)
                    || event.loadbalancer_id.is_some_and(|id| id.to_string() == *word)
            }
        }
    }

    /// Oldest first.
    pub fn select(&self, state: &State, filter: &EventFilter) -> Vec<Event> {
        let now = Timestamp::now();
        let newer = state
            .events
            .range(filter.after.map_or(0, |id| id.saturating_add(1))..)
            .rev()
            .map(|(_, event)| event);
        let wanted = newer.filter(|event| {
            self.covers(state, event)
                && (filter.with_problems || event.kind.is_of_first_release())
                && filter.since.is_none_or(|span| now.since(event.time) <= span.get())
        });
        let mut events: Vec<_> = wanted
            .take(filter.limit.unwrap_or(usize::MAX))
            .map(|event| Event::clone(event))
            .collect();
        events.reverse();
        events
    }
}

/// `member a of pool web`
pub fn full_title<S: Stored>(state: &State, record: &Record<S>) -> String {
    match record.spec.parent().filter(|_| S::KIND == Kind::Member) {
        Some(pool) => format!("{} of pool {}", record.title(), state.label::<Pool>(pool.into())),
        None => record.title(),
    }
}
