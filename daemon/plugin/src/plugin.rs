//! Puts the plugin together, and hands out the handles that other parts of `lbd` need.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::future::join_all;
use lbctl_api::model::{Event, EventKind};
use lbctl_api::text::{age, shell_word};
use lbctl_api::{Error, Result};
use lbctl_store::Store;
use lbctl_store::StoreError;

use crate::commit::{Writer, WriterLoop};
use crate::controllers::{
    Acme, AcmeSettings, CertificateExpiry, Checkpoints, Controller, Discovery, Failover,
    ListeningClock, Sampling, StoreRecovery, Supervisor,
};
use crate::controllers::{Backups, Deletions, Problems, Rollouts, StoreHealth, Stranded};
use crate::observed::Observations;
use crate::rpc::{Endpoints, EventLog, Handles, Link, Methods, Subscriptions, Turns};
use crate::state::{AuthorityRecord, State};
use crate::telemetry::Telemetry;
use crate::txn::{AcmeAbility, Context, Providers, Scheduler};

pub struct Options {
    pub providers: Providers,
    pub scheduler: Box<dyn Scheduler>,
    /// How long an agent may be silent and still count as alive.
    pub down_time: Duration,
    pub endpoints: Endpoints,
    /// Where to keep a recent backup.
    pub backup_file: Option<PathBuf>,
    pub acme: AcmeSettings,
    /// The DNS server that discovery asks, in place of the system's.
    pub resolver: Option<std::net::SocketAddr>,
}

pub struct Plugin {
    pub(crate) writer: Writer,
    pub(crate) context: Arc<Context>,
    pub(crate) controllers: Supervisor,
    endpoints: Endpoints,
    telemetry: Telemetry,
    turns: Turns,
    acme: AcmeSettings,
    resolver: Option<std::net::SocketAddr>,
    backup_file: Option<PathBuf>,
}

/// The error for a store that does not open. For a damaged one, it names the backup. Blocks.
fn explain(error: StoreError, backup_file: Option<&Path>) -> Error {
    let backup = backup_file.filter(|_| matches!(error, StoreError::Damaged(_)));
    let Some((file, written)) =
        backup.and_then(|file| Some((file, file.metadata().ok()?.modified().ok()?)))
    else {
        return error.into();
    };
    Error::from(error).hint(format!(
        "its files are unchanged, and running load balancers keep serving; `lbd restore {} --state-dir {}` goes back to the automatic backup of {} ago",
        shell_word(&file.to_string_lossy()),
        shell_word(&file.parent().unwrap_or(file).to_string_lossy()),
        age(written.elapsed().unwrap_or_default())
    ))
}

impl Plugin {
    /// Blocks while it reads and verifies the store.
    pub fn open(store: Box<dyn Store>, options: Options) -> Result<Self> {
        let (plugin, writer_loop) = Self::load(store, options)?;
        writer_loop.spawn().map(|()| plugin)
    }

    pub(crate) fn load(
        mut store: Box<dyn Store>,
        Options { providers, scheduler, down_time, endpoints, backup_file, acme, resolver }: Options,
    ) -> Result<(Self, WriterLoop)> {
        let loaded = store.load().and_then(State::from_records);
        let (state, telemetry) =
            (loaded.map_err(|error| explain(error, backup_file.as_deref()))?, Telemetry::default());
        let observed = Arc::new(Observations::new(&state, down_time));
        let ability = AcmeAbility {
            directory: acme.directory.clone(),
            accepts_terms: acme.accepts_terms,
            can_change_dns: acme.dns.is_some(),
        };
        let context = Arc::new(Context { observed, providers, scheduler, acme: ability });
        let (writer, mut writer_loop) =
            Writer::new(store, state, context.clone(), telemetry.clone());
        writer_loop.commit_first(crate::ops::migrate)?;
        Ok((
            Self {
                writer,
                context,
                controllers: Supervisor::default(),
                endpoints,
                telemetry,
                turns: Turns::default(),
                acme,
                resolver,
                backup_file,
            },
            writer_loop,
        ))
    }

    /// Runs the controllers. Returns only if the writer has stopped; `lbd` must then exit, because
    /// it could only refuse every change.
    pub async fn run(&self) -> Error {
        let (writer, observed, supervisor) =
            (&self.writer, &self.context.observed, &self.controllers);
        let controllers = async {
            tokio::join!(
                supervisor.run(CertificateExpiry::new(writer.clone())),
                supervisor.run(Acme::new(writer.clone(), observed.clone(), self.acme.clone())),
                supervisor.run(Discovery::new(writer.clone(), observed.clone(), self.resolver)),
                supervisor.run(self.checkpoints()),
                supervisor.run(ListeningClock(observed.clone())),
                supervisor.run(Failover::new(writer.clone(), self.context.clone())),
                supervisor.run(Stranded::new(writer.clone(), self.context.clone())),
                supervisor.run(Sampling {
                    snapshots: writer.snapshots.clone(),
                    observed: observed.clone()
                }),
                supervisor.run(StoreRecovery(writer.clone())),
                supervisor.run(Deletions { writer: writer.clone(), observed: observed.clone() }),
                supervisor.run(Rollouts::new(writer.clone(), observed.clone())),
                supervisor.run(Problems::new(writer.clone(), observed.clone())),
                supervisor.run(StoreHealth {
                    writer: writer.clone(),
                    observed: observed.clone(),
                    etcd: self.endpoints.etcd.clone(),
                    quota: None
                }),
                OptionFuture::from(self.backups().map(|backups| supervisor.run(backups))),
            )
        };
        tokio::select! {
            _ = controllers => Error::internal("the controllers have stopped"),
            error = writer.stopped() => error,
        }
    }

    /// Logs that this plugin has become the leader.
    pub fn note_leadership(&self, name: &str) {
        let event =
            Event::new(EventKind::LeaderChanged, format!("plugin {name} is now the leader"));
        self.writer.commit_in_background(|txn| txn.log(event));
    }

    fn backups(&self) -> Option<Backups> {
        Some(Backups::new(self.writer.snapshots.clone(), self.backup_file.clone()?))
    }

    fn checkpoints(&self) -> Checkpoints {
        Checkpoints { writer: self.writer.clone(), observed: self.context.observed.clone() }
    }

    /// Ahead of an exit, saves what only memory holds: the agents' last totals, and a store that
    /// has just been removed.
    pub async fn save(&self) -> Result<()> {
        let state = self.writer.state();
        join_all(state.deployments.keys().map(|id| self.context.observed.refresh(&state, *id)))
            .await;
        StoreRecovery(self.writer.clone()).run_once().await?;
        self.checkpoints().run_once().await?;
        match self.backups() {
            Some(mut backups) => backups.run_once().await,
            None => Ok(()),
        }
    }

    pub async fn authority(&self) -> Result<Arc<AuthorityRecord>> {
        self.writer.authority().await
    }

    pub fn methods(&self) -> Methods {
        let handles = Handles {
            writer: self.writer.clone(),
            context: self.context.clone(),
            subscriptions: self.subscriptions(),
            controllers: self.controllers.clone(),
            endpoints: self.endpoints.clone(),
        };
        Methods::new(handles, self.link(), self.telemetry.requests.clone())
    }

    pub fn link(&self) -> Link {
        Link { writer: self.writer.clone(), context: self.context.clone() }
    }

    pub fn subscriptions(&self) -> Subscriptions {
        Subscriptions {
            snapshots: self.writer.snapshots.clone(),
            observed: self.context.observed.clone(),
            count: self.telemetry.subscribers.clone(),
            turns: self.turns.clone(),
        }
    }

    pub fn event_log(&self) -> EventLog {
        EventLog(self.writer.snapshots.clone())
    }

    pub fn telemetry(&self) -> Telemetry {
        self.telemetry.clone()
    }
}
