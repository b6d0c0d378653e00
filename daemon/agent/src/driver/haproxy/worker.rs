//! One HAProxy worker, and the way to ask it things.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use lbctl_api::model::ListenerId;
use uuid::Uuid;

use super::files::MASTER_SOCKET;
use super::runtime::{Session, ask_master};
use super::stats::{Row, Subject};
use super::{relay, stats};
use crate::driver::rundir::RunDir;
use crate::process::Identity;

pub struct Worker {
    pub identity: Identity,
    pub generation: Option<Uuid>,
    /// The worker's HAProxy version and connection limit.
    pub build: Option<(String, u64)>,
    /// None for an old worker that can be reached only through the master.
    pub session: Option<Session>,
    /// Whether each listener has been told to relay.
    pub relays: BTreeMap<ListenerId, bool>,
    /// For an old worker, the listeners and pools that have changed since it started.
    /// None if that is unknown.
    pub outdated: Option<BTreeSet<Uuid>>,
    /// Its working directory may be gone, and with it the way to the relay sockets.
    pub is_cut_off: bool,
    /// An earlier release started it, so it has no access log to read.
    pub lacks_ring: bool,
    /// An old worker's last stats, which hold for as long as its totals do.
    pub sample: Option<Arc<[Row]>>,
}

impl Worker {
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            generation: None,
            build: None,
            session: None,
            relays: BTreeMap::new(),
            outdated: None,
            is_cut_off: false,
            lacks_ring: false,
            sample: None,
        }
    }

    pub async fn ask(&mut self, dir: &RunDir, line: &str) -> io::Result<String> {
        match &mut self.session {
            Some(session) => session.ask(line).await,
            None => {
                ask_master(
                    &dir.path().join(MASTER_SOCKET),
                    &format!("@!{} {line}", self.identity.pid),
                )
                .await
            }
        }
    }

    /// Whether its listeners and pools are as in the last sample. That costs the same for any number
    /// of members.
    pub async fn is_as_sampled(&mut self, dir: &RunDir) -> bool {
        let Some(sample) = self.sample.clone() else { return false };
        let Ok(reply) = self.ask(dir, "show stat -1 3 -1").await else { return false };
        let totals = sample.iter().filter(|row| !matches!(row.subject, Subject::Member(_)));
        let figures = |row: &Row| (row.subject, row.traffic, row.relayed);
        stats::parse(reply.trim()).is_ok_and(|now| now.iter().map(figures).eq(totals.map(figures)))
    }

    /// The stats of an old worker.
    pub async fn stats(&mut self, dir: &RunDir) -> io::Result<Arc<[Row]>> {
        match (self.is_as_sampled(dir).await, self.sample.take()) {
            (true, Some(sample)) => Ok(self.sample.insert(sample).clone()),
            _ => {
                let rows = stats::parse(self.ask(dir, "show stat").await?.trim())?;
                Ok(self.sample.insert(rows.into()).clone())
            }
        }
    }

    /// Tells the worker whether to relay a listener's requests after a reload.
    pub async fn set_relay(&mut self, dir: &RunDir, id: ListenerId, is_on: bool) {
        // HAProxy 2.6 counts `set var` as experimental.
        const UNLOCK: &str = "experimental-mode on";
        if self.relays.get(&id) == Some(&is_on) {
            return;
        }
        let line = relay::switch(id, is_on);
        let reply = match &mut self.session {
            Some(session) => {
                async {
                    session.ask(UNLOCK).await?;
                    session.ask(&line).await
                }
                .await
            }
            None => {
                ask_master(
                    &dir.path().join(MASTER_SOCKET),
                    &format!("{UNLOCK}; @!{} {line}", self.identity.pid),
                )
                .await
            }
        };
        if reply.is_ok_and(|reply| reply.trim().is_empty()) {
            self.relays.insert(id, is_on);
        }
    }
}
