//! Tells whether a worker still runs what it was given.

use std::collections::HashSet;

use super::journal::Deployed;
use super::model::Proxy;
use super::stats::{Row, Subject};
use super::worker::Worker;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drift {
    Reloaded,
    ServersEdited,
    FilesRemoved,
}

impl Drift {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Reloaded => {
                "HAProxy was reloaded from outside lbd, on a config that may have been edited"
            }
            Self::FilesRemoved => "a socket of HAProxy was removed",
            Self::ServersEdited => "members were changed on HAProxy's own socket",
        }
    }
}

pub fn of_worker(good: &Deployed, worker: &Worker) -> Option<Drift> {
    let is_ours = worker.generation == Some(good.generation)
        && good.worker.is_none_or(|it| it == worker.identity);
    (!is_ours).then_some(Drift::Reloaded)
}

pub fn of_servers(proxy: &Proxy, rows: &[Row]) -> Option<Drift> {
    let mut seen = HashSet::with_capacity(proxy.servers.len());
    for row in rows {
        let Subject::Member(id) = row.subject else { continue };
        let server = proxy.servers.get(&id).filter(|it| it.is_twin == row.is_twin);
        let is_as_given = match server.filter(|it| it.enabled) {
            Some(server) => {
                !row.status.starts_with("MAINT")
                    && row.weight == u64::from(server.weight.get())
                    && (row.weight == 0 || !row.status.starts_with("DRAIN"))
            }
            None => row.status.starts_with("MAINT"),
        };
        if !is_as_given {
            return Some(Drift::ServersEdited);
        }
        seen.extend(server.map(|_| id));
    }
    (seen.len() < proxy.servers.len()).then_some(Drift::ServersEdited)
}
