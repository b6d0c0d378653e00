//! The socket, the ring and the file that HAProxy logs to.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use lbctl_api::link::Patch;
use lbctl_api::model::Tree;
use tokio::net::UnixDatagram;
use tokio::time::Instant;
use uuid::Uuid;

use super::excerpt::Step;
use super::files::{ADMIN_SOCKET, LOG_SOCKET};
use super::model::Shape;
use super::processes::Processes;
use super::route::ASK_MAP;
use super::{logging, maps};
use crate::access_log::{Catalog, Key, ProxyLog, Source};
use crate::driver::rundir::RunDir;

const TRIM_INTERVAL: Duration = Duration::from_secs(30);

pub struct Logs {
    dir: RunDir,
    /// HAProxy logs each change of health here. A line only triggers a read of `show stat`.
    health: Option<UnixDatagram>,
    pub requests: ProxyLog,
    /// The revision whose names the log writer has.
    described: Option<u64>,
    /// The last worker that took new connections. It stays that while it does not answer.
    current: Option<i32>,
    trimmed_at: Instant,
}

impl Logs {
    /// A proxy on a disk that takes no writes is adopted all the same, with no socket to log to.
    pub async fn open(dir: RunDir, requests: ProxyLog) -> Self {
        let health = dir.prepare(LOG_SOCKET).await.ok();
        Self { health, requests, described: None, current: None, trimmed_at: Instant::now(), dir }
    }

    /// Binds the socket again if its file is gone.
    pub async fn mend(&mut self) -> io::Result<()> {
        if self.health.is_some() && self.dir.has(LOG_SOCKET).await {
            Ok(())
        } else {
            self.reopen().await
        }
    }

    /// Binds the socket again, because its directory may have been removed.
    pub async fn reopen(&mut self) -> io::Result<()> {
        self.health = Some(self.dir.prepare(LOG_SOCKET).await?);
        Ok(())
    }

    /// Gives the log writer the names for the lines of `shape`. Without a `revision`, the shape is not
    /// the one that `tree` asks for.
    pub fn describe(&mut self, tree: &Tree, shape: &Shape, revision: Option<u64>) {
        if std::mem::replace(&mut self.described, revision) == revision && revision.is_some() {
            return;
        }
        let mut catalog = Catalog::of(tree);
        let routes: HashMap<_, _> =
            tree.policies.iter().map(|it| (it.policy.serial % ASK_MAP, &it.policy)).collect();
        for (listener, value, number) in maps::route_values(shape) {
            let name = routes.get(&number.into()).map(|route| route.label());
            catalog.0.extend(name.map(|name| (Key::Route(listener, value), name)));
        }
        self.requests.describe(tree, catalog, HashMap::new());
    }

    /// Like [`Self::describe`], for the members of a patch.
    pub fn rename(&mut self, patch: &Patch, revision: u64) {
        self.described = Some(revision);
        self.requests.rename(patch.outcomes());
    }

    /// Tells the log writer which workers there are. `shape` is what the newest of them runs.
    pub fn follow(&mut self, processes: &Processes, shape: Option<&Shape>) {
        // A worker of the first release has no ring.
        let Some(shape) = shape.filter(|it| it.has_ring) else { return };
        let old: Vec<_> = processes
            .old_workers
            .iter()
            .filter(|it| !it.lacks_ring)
            .map(|it| it.identity.pid)
            .collect();
        let current = processes.worker.as_ref().map(|it| it.identity.pid).or(self.current);
        self.current = current.filter(|pid| processes.is_running() && !old.contains(pid));
        self.requests.follow(Source::Rings {
            socket: self.dir.path().join(ADMIN_SOCKET),
            ring_bytes: logging::ring_bytes(shape),
            current: self.current,
            old,
        });
    }

    /// Waits until a member's health, or a symptom in the access log, may have changed.
    pub async fn changed(&self) {
        let health = async {
            match &self.health {
                Some(socket) => drop(socket.recv(&mut [0; 1]).await),
                None => std::future::pending().await,
            }
        };
        tokio::select! { () = health => {}, () = self.requests.changed() => {} }
    }

    pub fn discard_health_changes(&self) {
        while self.health.as_ref().is_some_and(|socket| socket.try_recv(&mut [0; 1]).is_ok()) {}
    }

    /// Takes what HAProxy has logged, and says whether any of it is about others than the servers of `step`.
    pub fn has_news_beyond(&self, step: &Step) -> bool {
        let (mut line, mut has_news) = ([0; 128], false);
        while let Some(length) = self.health.as_ref().and_then(|it| it.try_recv(&mut line).ok()) {
            let text = String::from_utf8_lossy(&line[..length]);
            let server = text
                .strip_prefix("Server ")
                .and_then(|it| it.split(['/', ' ']).nth(1)?.parse::<Uuid>().ok());
            has_news |= server.is_none_or(|id| !step.servers.contains_key(&id.into()));
        }
        has_news
    }

    pub async fn trim_if_due(&mut self) {
        if self.trimmed_at.elapsed() > TRIM_INTERVAL {
            self.trimmed_at = Instant::now();
            // Opening the file trims it.
            let _ = self.dir.open_log().await;
        }
    }
}
