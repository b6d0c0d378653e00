//! One of several plugins that share etcd. The plugin leads, relays its clients to the leader, or
//! refuses them.
//!
//! Each period in a role runs on its own Tokio runtime. Shutting that runtime down ends every task
//! and connection, so a plugin that has lost leadership cannot keep answering.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lbctl_api::value::Secret;
use lbctl_api::{Error, ErrorKind, Result};
use lbctl_plugin::{AuthorityRecord, Backup};
use lbctl_server::relay::{self, Purpose, Relay};
use lbctl_server::{connection, http, https, metrics};
use lbctl_store::StoreError;
use lbctl_store::etcd::{ElectionState, EtcdStore, Gateway, LeaderTerm, Outage, Role};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::block_in_place;

use crate::service::Service;

/// How long clients wait after the lease expires, to give etcd time to elect its own leader.
const ETCD_ELECTION: Duration = Duration::from_millis(1500);
const FULL_RETRY: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(100);

/// What the leader tells the others.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct LeaderNotice {
    /// The URL of the leader's TLS listener, and the secret for its relay.
    way_in: Option<(String, Secret)>,
    /// Lets a standby accept TLS connections, to tell clients that etcd is unreachable.
    authority: Arc<AuthorityRecord>,
}

#[derive(Clone, PartialEq)]
enum ReplicaMode {
    /// Clients wait in the backlog.
    Wait,
    Lead(LeaderTerm),
    Follow(LeaderNotice),
    Refuse,
    /// etcd is out of space, so no plugin can lead. The store can still be read.
    OnlyBackup,
}

fn duty(ElectionState { role, until, trouble }: &ElectionState, now: Instant) -> ReplicaMode {
    // Count from the first failure too. After a pause the lease has long expired, and the call in
    // progress fails even though etcd is healthy.
    let has_lasted = |trouble: &Outage| now > trouble.since.max(*until) + ETCD_ELECTION;
    match role {
        _ if trouble.as_ref().is_some_and(|it| it.is_full) => ReplicaMode::OnlyBackup,
        _ if trouble.as_ref().is_some_and(has_lasted) => ReplicaMode::Refuse,
        Role::Leader(fence) if now <= *until => ReplicaMode::Lead(fence.clone()),
        // Relaying needs no lease, so a short stall of etcd should cut no client.
        Role::Follower(notice) if now <= *until + 2 * ETCD_ELECTION => {
            serde_json::from_slice(notice).map_or(ReplicaMode::Wait, ReplicaMode::Follow)
        }
        _ => ReplicaMode::Wait,
    }
}

impl ReplicaMode {
    fn goes_on(&self, standing: &ElectionState) -> bool {
        // A standby that only has to join the election again keeps its clients meanwhile.
        let is_rejoining = standing.role == Role::Undecided && standing.trouble.is_none();
        is_rejoining && matches!(self, Self::Follow(_)) || duty(standing, Instant::now()) == *self
    }
}

struct RoleRuntime(Option<tokio::runtime::Runtime>);

impl Drop for RoleRuntime {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

#[derive(Clone)]
pub struct Replica {
    service: Arc<Service>,
    etcd: Gateway,
    standing: watch::Receiver<ElectionState>,
    authority: watch::Sender<Option<Arc<AuthorityRecord>>>,
}

impl Replica {
    pub fn new(
        service: Arc<Service>,
        etcd: Gateway,
        standing: watch::Receiver<ElectionState>,
    ) -> Self {
        Self { service, etcd, standing, authority: watch::Sender::default() }
    }

    /// Runs each role in turn. Returns only on an error that the next term would also hit.
    pub async fn run(&self) -> Result<()> {
        loop {
            let (mut standing, current) =
                (self.standing.clone(), duty(&self.standing.borrow(), Instant::now()));
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .enable_all()
                .build()
                .map_err(Error::internal)?;
            let work = runtime.spawn(self.clone().perform(current.clone()));
            let _runtime = RoleRuntime(Some(runtime));
            let is_over = async {
                while current.goes_on(&standing.borrow_and_update()) {
                    let _ = tokio::time::timeout(TICK, standing.changed()).await;
                }
            };
            tokio::select! {
                () = is_over => {}
                ended = work => match ended.map_err(Error::internal)? {
                    Err(error) if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Timeout) => {
                        tracing::warn!(%error, "cannot take the lead yet");
                        tokio::time::sleep(TICK).await;
                    }
                    other => return other,
                },
            }
        }
    }

    async fn perform(self, duty: ReplicaMode) -> Result<()> {
        if let (Some(listener), false) =
            (self.service.metrics.clone(), matches!(duty, ReplicaMode::Lead(_)))
        {
            tokio::spawn(metrics::serve(listener, None));
        }
        match duty {
            ReplicaMode::Wait => std::future::pending().await,
            ReplicaMode::Lead(fence) => match self.lead(fence).await {
                // A plugin that had its lease before etcd filled up is elected, but cannot begin.
                Err(full) if full == StoreError::EtcdFull.into() => {
                    self.service.metrics.clone().map(|it| tokio::spawn(metrics::serve(it, None)));
                    let _ = tokio::time::timeout(FULL_RETRY, self.serve_only_backups()).await;
                    Err(full)
                }
                ended => ended,
            },
            ReplicaMode::OnlyBackup => self.serve_only_backups().await,
            ReplicaMode::Follow(leader) => self.follow(leader).await,
            ReplicaMode::Refuse => {
                let trouble = self.standing.borrow().trouble.clone();
                let trouble = trouble.map(|trouble| trouble.latest).unwrap_or_default();
                self.refuse(
                    format!("etcd has no quorum or is out of reach ({trouble})"),
                    "traffic is untouched; see `etcdctl endpoint health`",
                )
                .await
            }
        }
    }

    async fn lead(&self, fence: LeaderTerm) -> Result<()> {
        let store = Box::new(EtcdStore::new(self.etcd.clone(), fence.clone()));
        let (plugin, methods, relay) =
            self.service.open(store, Some((self.etcd.clone(), self.standing.clone()))).await?;
        let authority = plugin.authority().await?;
        self.authority.send_replace(Some(authority.clone()));
        let way_in = self.service.server.clone().zip(relay.map(|relay| relay.secret.clone()));
        let notice =
            serde_json::to_vec(&LeaderNotice { way_in, authority }).map_err(Error::internal)?;
        block_in_place(|| fence.publish_notice(&self.etcd, &notice))?;
        tracing::info!("leading");
        plugin.note_leadership(&self.service.name());
        tokio::select! {
            () = self.service.socket.serve(methods) => Ok(()),
            error = plugin.run() => Err(error),
        }
    }

    async fn follow(&self, LeaderNotice { way_in, authority }: LeaderNotice) -> Result<()> {
        self.authority.send_replace(Some(authority));
        let Some((server, secret)) = way_in else {
            return self
                .refuse("the leader has no TLS listener".into(), "start every plugin with --listen")
                .await;
        };
        if self.service.is_own(&server).await {
            let problem = format!("the leader says that it is at {server}, which is this standby");
            return self
                .refuse(problem, "start the leader with --advertise and its own address")
                .await;
        }
        tracing::info!(leader = server, "standing by");
        let leader = Relay::new(server, secret)?;
        if let Some((listener, leader)) = self.service.remote.clone().zip(Some(leader.clone())) {
            tokio::spawn(relay::splice(listener, move || leader.clone().dial()));
        }
        if let Some((listener, leader)) = self.service.octavia.clone().zip(Some(leader.clone())) {
            tokio::spawn(relay::splice(listener, move || leader.clone().run(Purpose::Octavia)));
        }
        self.service
            .socket
            .accept(move |client, caller| leader.clone().carry(client, caller))
            .await;
        Ok(())
    }

    async fn serve_only_backups(&self) -> Result<()> {
        let why = Error::from(StoreError::EtcdFull);
        self.refuse_on_ports(&why)?;
        let etcd = self.etcd.clone();
        let serve = move |client, _| {
            let etcd = etcd.clone();
            let backup = move || Ok(json!(Backup::of_records(EtcdStore::read_only(&etcd)?)?));
            connection::serve_only_backup(client, why.clone(), backup)
        };
        self.service.socket.accept(serve).await;
        Ok(())
    }

    fn refuse_on_ports(&self, why: &Error) -> Result<()> {
        tracing::error!(problem = why.message, "turning clients away");
        let authority = self.authority.borrow().clone();
        let tls = authority
            .map(|authority| https::acceptor(&authority, self.service.names.clone()))
            .transpose()?;
        if let Some(listener) = self.service.remote.clone() {
            tokio::spawn(http::reject(listener, tls.clone(), https::unavailable, why.clone()));
        }
        if let Some(listener) = self.service.octavia.clone() {
            let tls = tls.filter(|_| self.service.is_octavia_secure());
            tokio::spawn(http::reject(listener, tls, lbctl_server::octavia::refuse, why.clone()));
        }
        Ok(())
    }

    async fn refuse(&self, problem: String, hint: &str) -> Result<()> {
        let why = Error::new(ErrorKind::Unavailable, problem).field("store").hint(hint);
        self.refuse_on_ports(&why)?;
        self.service
            .socket
            .accept(move |client, _| {
                connection::reject(client, why.clone());
                std::future::ready(Ok(()))
            })
            .await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Times are in seconds from the end of the lease.
    fn refuses(trouble_since: u64, now: u64) -> bool {
        let until = Instant::now();
        let at = |seconds| until + Duration::from_secs(seconds);
        let trouble =
            Some(Outage { since: at(trouble_since), latest: String::new(), is_full: false });
        duty(&ElectionState { role: Role::Undecided, until, trouble }, at(now))
            == ReplicaMode::Refuse
    }

    #[test]
    fn clients_are_turned_away_once_trouble_has_outlasted_an_etcd_election() {
        assert_eq!([refuses(0, 1), refuses(0, 2)], [false, true]);
    }

    #[test]
    fn one_failure_on_waking_from_a_pause_is_not_a_lost_quorum() {
        assert_eq!([refuses(60, 60), refuses(60, 62)], [false, true]);
    }
}
