//! The changes that came with a request id, which are remembered so that a retry applies once.

use std::sync::Arc;

use imbl::OrdMap;
use lbctl_api::value::{Project, RequestId, Span, Timestamp};
use serde::{Deserialize, Serialize};

const KEPT: usize = 4096;
const BYTES_KEPT: usize = 16 << 20;
const KEPT_FOR: Span = Span::from_millis(30 * 86_400_000);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequestRecord {
    pub id: RequestId,
    /// The project of the caller's token. Each has ids of its own.
    #[serde(default)]
    pub project: Option<Project>,
    pub serial: u64,
    /// A hash of the method and its parameters.
    pub fingerprint: u64,
    /// A `Receipt`, as text, which takes a tenth of the memory.
    pub receipt: Box<serde_json::value::RawValue>,
    /// The first release did not note it.
    #[serde(default)]
    pub made_at: Option<Timestamp>,
}

impl RequestRecord {
    /// Its name in the store. No id has a space.
    pub fn key(&self) -> String {
        self.project.as_ref().map_or(self.id.to_string(), |it| format!("{it} {}", self.id))
    }
}

#[derive(Clone, Default)]
struct OfProject {
    by_id: OrdMap<RequestId, Arc<RequestRecord>>,
    by_age: OrdMap<u64, Arc<RequestRecord>>,
    bytes: usize,
}

#[derive(Clone, Default)]
pub struct Requests(OrdMap<Option<Project>, OfProject>);

impl Requests {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<RequestRecord>> {
        self.0.values().flat_map(|it| it.by_id.values())
    }

    pub fn get(
        &self,
        project: Option<&Project>,
        id: &RequestId,
        fingerprint: u64,
    ) -> Option<&Arc<RequestRecord>> {
        let find = |project: Option<&Project>| self.0.get(&project.cloned())?.by_id.get(id);
        // The first release kept all projects' ids together. A fingerprint covers the project.
        find(project).or_else(|| find(None).filter(|it| it.fingerprint == fingerprint))
    }

    pub fn insert(&mut self, request: RequestRecord) {
        let (own, request) =
            (self.0.entry(request.project.clone()).or_default(), Arc::new(request));
        own.bytes += request.receipt.get().len();
        own.by_age.insert(request.serial, request.clone());
        own.by_id.insert(request.id.clone(), request);
    }

    /// Forgets one that is too old, or else, if there are too many, the oldest of the project that
    /// has the most. The `newest` always stays.
    pub fn forget_one(&mut self, newest: u64, now: Timestamp) -> Option<Arc<RequestRecord>> {
        let oldest = |it: &OfProject| {
            it.by_age.get_min().map(|(_, it)| it.clone()).filter(|it| it.serial != newest)
        };
        let of_largest = |size: fn(&OfProject) -> usize, most| {
            let is_over = self.0.values().map(size).sum::<usize>() > most;
            is_over.then(|| oldest(self.0.values().max_by_key(|it| size(it))?))?
        };
        let is_old = |it: &Arc<RequestRecord>| it.made_at.is_some_and(|at| at.plus(KEPT_FOR) < now);
        let due = (self.0.values().filter_map(oldest).find(is_old))
            .or_else(|| of_largest(|it| it.by_id.len(), KEPT))
            .or_else(|| of_largest(|it| it.bytes, BYTES_KEPT))?;
        let own = self.0.get_mut(&due.project)?;
        own.bytes -= due.receipt.get().len();
        own.by_age.remove(&due.serial);
        own.by_id.remove(&due.id);
        if own.by_id.is_empty() {
            self.0.remove(&due.project);
        }
        Some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_forgotten_by_age_and_by_size_and_a_flood_costs_only_its_own_project() {
        let (mut requests, start) = (Requests::default(), Timestamp::from_unix_millis(0));
        for (serial, project) in (0..).zip(["quiet", "loud", "loud", "loud", "loud"]) {
            let size = if project == "loud" { BYTES_KEPT / 3 } else { 1 };
            requests.insert(RequestRecord {
                id: format!("r{serial}").parse().unwrap(),
                project: project.parse().ok(),
                serial,
                fingerprint: 0,
                receipt: serde_json::value::to_raw_value(&"x".repeat(size)).unwrap(),
                made_at: Some(start),
            });
        }
        let mut forgotten =
            |now| Vec::from_iter(std::iter::from_fn(|| Some(requests.forget_one(4, now)?.key())));
        assert_eq!(forgotten(start.plus(KEPT_FOR)), ["loud r1", "loud r2"]);
        assert_eq!(forgotten(Timestamp::now()), ["loud r3", "quiet r0"]);
    }
}
