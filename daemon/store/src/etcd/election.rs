//! Leader election on etcd. Each plugin keeps a key under its own lease, and the plugin with the
//! oldest key leads.
//!
//! The election polls, because a watch would have to be resumed across members and compactions.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::watch;

use super::gateway::{Gateway, encode, number};
use super::health::CANDIDATES as FOLDER;
use crate::StoreError;

const POLL: Duration = Duration::from_millis(100);

/// The proof of one term as leader.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaderTerm {
    lease: i64,
    created: i64,
}

fn key(etcd: &Gateway, lease: i64) -> String {
    etcd.key(&format!("{FOLDER}/{lease:x}"))
}

impl LeaderTerm {
    pub(super) fn holds(&self, etcd: &Gateway) -> Value {
        json!({
            "key": key(etcd, self.lease),
            "target": "CREATE",
            "result": "EQUAL",
            "create_revision": self.created,
        })
    }

    /// Tells the others how to reach the leader. Blocks.
    pub fn publish_notice(&self, etcd: &Gateway, notice: &[u8]) -> Result<(), StoreError> {
        let put = json!({"request_put": {"key": key(etcd, self.lease), "value": encode(notice), "lease": self.lease.to_string()}});
        etcd.call(
            "kv/txn",
            &json!({"compare": [self.holds(etcd)], "success": [put]}),
            super::gateway::TIMEOUT,
        )
        .map(drop)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Undecided,
    Leader(LeaderTerm),
    /// Holds the leader's notice, which is empty while the leader starts.
    Follower(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct ElectionState {
    pub role: Role,
    /// The lease is certain to be valid until this time.
    pub until: Instant,
    pub trouble: Option<Outage>,
}

/// An unbroken run of failures to reach etcd.
#[derive(Clone, Debug)]
pub struct Outage {
    pub since: Instant,
    pub latest: String,
    /// Whether that failure was for want of space.
    pub is_full: bool,
}

pub struct Election {
    pub standing: watch::Receiver<ElectionState>,
    is_over: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

struct Candidate {
    etcd: Gateway,
    ttl: Duration,
    name: Option<String>,
    /// The lease's id, and when its last renewal was requested.
    lease: Option<(i64, Instant)>,
}

impl Candidate {
    fn call(&self, path: &str, body: Value) -> Result<Value, StoreError> {
        self.etcd.call(path, &body, self.ttl / 3)
    }

    fn step(&mut self) -> Result<ElectionState, StoreError> {
        let now = Instant::now();
        let undecided = ElectionState { role: Role::Undecided, until: now, trouble: None };
        let (lease, renewed) = match self.lease {
            None => {
                (number(&self.call("lease/grant", json!({"TTL": self.ttl.as_secs()}))?["ID"]), now)
            }
            Some((lease, renewed)) if now - renewed < self.ttl / 8 => (lease, renewed),
            Some((lease, _))
                if number(
                    &self.call("lease/keepalive", json!({"ID": lease.to_string()}))?["result"]["TTL"],
                ) > 0 =>
            {
                (lease, now)
            }
            Some(_) => {
                self.lease = None;
                return Ok(undecided);
            }
        };
        self.lease = Some((lease, renewed));
        let mut candidates =
            self.etcd.entries(FOLDER, &self.call("kv/range", self.etcd.range(FOLDER, ""))?);
        candidates.sort_by_key(|candidate| candidate.created);
        let role = match (
            candidates.iter().position(|candidate| candidate.key == format!("{lease:x}")),
            candidates.into_iter().next(),
        ) {
            (Some(0), Some(own)) => Role::Leader(LeaderTerm { lease, created: own.created }),
            (Some(_), Some(leader)) => Role::Follower(leader.value),
            _ => {
                let put = json!({"request_put": {"key": key(&self.etcd, lease), "lease": lease.to_string()}});
                let registration =
                    self.name.as_ref().map(|name| self.etcd.registration(name, lease));
                let puts = Vec::from_iter(registration.into_iter().chain([put]));
                return self.call("kv/txn", json!({"success": puts})).map(|_| undecided);
            }
        };
        Ok(ElectionState { role, until: renewed + self.ttl, trouble: None })
    }
}

impl Election {
    /// Joins the election as a candidate. `ttl` is in whole seconds. A plugin gives its `name`, so
    /// that it is missed when it dies.
    pub fn enter(etcd: Gateway, ttl: Duration, name: Option<String>) -> std::io::Result<Self> {
        let (publish, standing) = watch::channel(ElectionState {
            role: Role::Undecided,
            until: Instant::now(),
            trouble: None,
        });
        let (mut candidate, is_over) =
            (Candidate { etcd, ttl, name, lease: None }, Arc::<AtomicBool>::default());
        let must_end = is_over.clone();
        let thread = std::thread::Builder::new().name("election".into()).spawn(move || {
            while !must_end.load(Relaxed) && !publish.is_closed() {
                match candidate.step() {
                    Ok(standing) => drop(publish.send_replace(standing)),
                    Err(error) => publish.send_modify(|ElectionState { trouble, .. }| {
                        let since = trouble.as_ref().map_or_else(Instant::now, |it| it.since);
                        *trouble = Some(Outage {
                            since,
                            latest: error.to_string(),
                            is_full: matches!(error, StoreError::EtcdFull),
                        });
                    }),
                }
                std::thread::sleep(POLL);
            }
            // The next leader then need not wait for the lease to run out.
            let _ = candidate
                .lease
                .map(|(lease, _)| candidate.call("lease/revoke", json!({"ID": lease.to_string()})));
        })?;
        Ok(Self { standing, is_over, thread })
    }

    /// Waits for the first election result. Fails unless this candidate is the leader.
    pub async fn win(&mut self) -> Result<LeaderTerm, StoreError> {
        let decided =
            self.standing.wait_for(|it| it.role != Role::Undecided || it.trouble.is_some()).await;
        match decided.map_err(std::io::Error::other)?.clone() {
            ElectionState { role: Role::Leader(fence), .. } => Ok(fence),
            ElectionState { trouble: Some(trouble), .. } => {
                Err(std::io::Error::other(trouble.latest).into())
            }
            _ => Err(StoreError::Led),
        }
    }

    /// Blocks.
    pub fn leave(self) {
        self.is_over.store(true, Relaxed);
        let _ = self.thread.join();
    }
}
