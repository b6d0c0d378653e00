//! The backup format. It is independent of any store's files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::model::*;
use lbctl_api::rpc::{AgentSettings, ListFilter};
use lbctl_api::rules::Check;
use lbctl_api::value::{HostName, Project, Secret, Timestamp};
use lbctl_api::{Error, ErrorKind, Result, for_kind};
use lbctl_store::Writes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::observed::Observations;
use crate::ops::scheduler::LeastLoaded;
use crate::ops::{migrate, networks, projects, quotas, resources, tokens};
use crate::state::{
    AcmeAccount, AgentRecord, AuthorityRecord, Deleted, Deployment, HistoryEntry, NetworkRecord,
    Row, State, Stored, prefix,
};
use crate::txn::{Caller, Context, Providers, Txn};

const FORMAT: &str = "lbctl-backup";
/// Raise it when an older `lbd` would drop or misread anything in a backup.
const VERSION: u64 = 2;

macro_rules! declare_backup {
    ($($kind:ident: $noun:literal, $plural:ident, $command:literal, $title:literal;)+) => {
        #[derive(Default, Serialize, Deserialize)]
        pub struct Backup {
            format: String,
            version: u64,
            pub created_at: Timestamp,
            $(#[serde(default)] pub $plural: Vec<Row<$kind>>,)+
            #[serde(default)]
            pems: BTreeMap<CertificateId, Secret>,
            #[serde(default)]
            previous_pems: BTreeMap<CertificateId, Secret>,
            #[serde(default)]
            acme_accounts: Arc<[AcmeAccount]>,
            deployments: BTreeMap<LbId, Deployment>,
            agents: BTreeMap<HostName, AgentSettings>,
            /// The hashes of the secrets of agents, and of tokens.
            #[serde(default)]
            credentials: BTreeMap<HostName, String>,
            #[serde(default)]
            tokens: BTreeMap<String, TokenView>,
            #[serde(default)]
            authority: Option<Arc<AuthorityRecord>>,
            #[serde(default)]
            networks: Vec<NetworkRecord>,
            #[serde(default)]
            quotas: BTreeMap<Project, Quota>,
            #[serde(default)]
            bounds: BTreeMap<Project, Bounds>,
            #[serde(default)]
            project_defaults: ProjectDefaults,
            #[serde(default)]
            past: Past,
        }

        impl Backup {
            fn with_resources(state: &State) -> Result<Self> {
                let all = &ListFilter::default();
                Ok(Self { $($plural: resources::list(state, all)?,)+ ..Self::default() })
            }

            /// Each kind comes after the kind that owns it.
            fn restore_resources(&self, txn: &mut Txn) -> Result<()> {
                $(restore_all(txn, &self.$plural)?;)+
                Ok(())
            }
        }
    };
}
lbctl_api::with_kinds!(declare_backup);

/// Events, and all that a rollback needs. The automatic backup leaves this out, to stay small.
#[derive(Default, Serialize, Deserialize)]
struct Past {
    events: Vec<Arc<Event>>,
    history: Vec<(LbId, u64, Arc<HistoryEntry>)>,
    deleted: BTreeMap<LbId, Arc<Deleted>>,
    applied_revisions: BTreeMap<LbId, u64>,
}

impl Past {
    fn of(state: &State, applied_revision: impl Fn(LbId) -> u64) -> Self {
        Self {
            events: state.events.values().cloned().collect(),
            history: state
                .history
                .iter()
                .map(|((lb, revision), it)| (*lb, *revision, it.clone()))
                .collect(),
            deleted: state.deleted.clone().into_iter().collect(),
            applied_revisions: state
                .deployments
                .keys()
                .map(|id| (*id, applied_revision(*id)))
                .collect(),
        }
    }

    fn restore(&self, txn: &mut Txn) -> Result<()> {
        for event in &self.events {
            txn.write(prefix::EVENT, event.id, event)?;
            txn.state.events.insert(event.id, event.clone());
        }
        for (lb, revision, entry) in &self.history {
            txn.write(prefix::HISTORY, format!("{lb}/{revision}"), entry)?;
            txn.state.history.insert((*lb, *revision), entry.clone());
        }
        for (id, revision) in &self.applied_revisions {
            txn.context
                .observed
                .update_quietly(*id, |it| it.checkpoint.applied_revision = *revision);
        }
        self.deleted.iter().try_for_each(|(id, it)| txn.put_deleted(*id, Some(Deleted::clone(it))))
    }
}

fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("it is not a whole backup: {problem}"))
        .hint("use a file that `lbctl backup` wrote; `lbctl apply -f` takes an export")
}

fn dangling<S: Spec>(row: &Record<S>) -> Error {
    damaged(format!("{} is there twice, or refers to something that is missing", row.title()))
}

fn restore_all<S: Stored + Check>(txn: &mut Txn, rows: &[Row<S>]) -> Result<()> {
    for row in rows {
        let exists = |(kind, id): (Kind, Uuid)| for_kind!(kind, P => txn.state().get::<P>(id.into()).is_some());
        if txn.state().get(row.id).is_some()
            || !S::KIND.parent().zip(row.spec.parent()).is_none_or(exists)
        {
            return Err(dangling(row));
        }
        row.spec.check().map_err(|error| damaged(format!("{}: {error}", row.title())))?;
        txn.state.last_serial = txn.state.last_serial.max(row.serial);
        txn.put(Record::clone(row))?;
    }
    Ok(())
}

/// Checks the references that normal validation does not cover: a load balancer's network and a
/// pool's monitor.
fn check_references(state: &State) -> Result<()> {
    let lacks_network = |lb: &&Row<LoadBalancer>| {
        lb.spec.network.as_ref().is_some_and(|name| !state.networks.contains_key(name))
    };
    let lacks_monitor =
        |pool: &&Row<Pool>| pool.spec.healthmonitor_id.is_some_and(|id| state.get(id).is_none());
    let lb = state.loadbalancers.iter().find(lacks_network).map(|lb| dangling(lb));
    lb.or(state.pools.iter().find(lacks_monitor).map(|pool| dangling(pool))).map_or(Ok(()), Err)
}

impl Backup {
    /// For a store that can be read, but not opened.
    pub fn of_records(records: lbctl_store::Records) -> Result<Self> {
        let state = State::from_records(records)?;
        Self::with_past(&state, |id| state.checkpoints.get(&id).map_or(0, |it| it.applied_revision))
    }

    pub(crate) fn with_past(state: &State, applied_revision: impl Fn(LbId) -> u64) -> Result<Self> {
        Ok(Self { past: Past::of(state, applied_revision), ..Self::of(state)? })
    }

    pub(crate) fn of(state: &State) -> Result<Self> {
        let mut resources = Self::with_resources(state)?;
        resources.loadbalancers.retain(|lb| !state.is_deleting(lb.id));
        Ok(Self {
            format: FORMAT.into(),
            version: VERSION,
            created_at: Timestamp::now(),

            pems: state.pems.clone().into_iter().collect(),
            previous_pems: state.previous_pems.clone().into_iter().collect(),
            deployments: state
                .deployments
                .iter()
                .filter(|(_, it)| !it.deleting)
                .map(|(id, it)| (*id, it.clone()))
                .collect(),
            credentials: state
                .credentials
                .iter()
                .map(|(hash, host)| (host.clone(), hash.clone()))
                .collect(),
            tokens: state.tokens.clone().into_iter().collect(),
            authority: state.authority.clone(),
            acme_accounts: state.acme_accounts.clone(),
            networks: state.networks.values().cloned().collect(),
            quotas: state.quotas.clone().into_iter().collect(),
            bounds: state.bounds.clone().into_iter().collect(),
            project_defaults: ProjectDefaults::clone(&state.project_defaults),
            agents: state
                .agents
                .values()
                .map(|agent| (agent.host.clone(), agent.settings.clone()))
                .collect(),
            ..resources
        })
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: String,
            version: u64,
        }
        /// Every backup has these. The lists of later kinds may be missing.
        #[derive(Deserialize)]
        #[expect(dead_code, reason = "only their presence counts")]
        struct Required {
            loadbalancers: IgnoredAny,
            listeners: IgnoredAny,
            pools: IgnoredAny,
            members: IgnoredAny,
            monitors: IgnoredAny,
        }
        match serde_json::from_str(text).map_err(damaged)? {
            Header { format, .. } if format != FORMAT => {
                Err(damaged(format!("its format is not {FORMAT}")))
            }
            Header { version, .. } if version > VERSION => Err(Error::new(
                ErrorKind::Unsupported,
                format!("it has version {version}, and this lbd reads up to {VERSION}"),
            )
            .hint("restore it with the newer lbd that wrote it")),
            _ => serde_json::from_str::<Required>(text)
                .and_then(|_| serde_json::from_str(text))
                .map_err(damaged),
        }
    }

    /// The one agent of a single-host deployment.
    pub fn only_host(&self) -> Option<HostName> {
        let mut hosts: BTreeSet<_> =
            self.deployments.values().flat_map(|deployment| &deployment.agents).collect();
        hosts
            .pop_first()
            .filter(|_| hosts.is_empty() && self.agents.len() <= 1 && self.credentials.is_empty())
            .cloned()
    }

    /// Moves a single-host deployment to `host`.
    pub fn rehome(&mut self, host: &HostName) {
        self.deployments.values_mut().for_each(|deployment| deployment.rename(host));
        self.agents = std::mem::take(&mut self.agents)
            .into_values()
            .map(|settings| (host.clone(), settings))
            .collect();
    }

    /// Validates the backup like any other change, and returns the records for a new store.
    pub fn records(&self, providers: Providers) -> Result<Writes> {
        let mut before = State::default();
        self.deployments
            .iter()
            .for_each(|(id, deployment)| before.set_deployment(*id, Some(deployment.clone())));
        let observed = Arc::new(Observations::new(&before, Duration::ZERO));
        let context = Context {
            observed,
            providers,
            scheduler: Box::new(LeastLoaded),
            acme: Default::default(),
        };
        let mut txn = Txn::new(&before, &context, Caller::Daemon);
        txn.method = "restore".into();

        self.networks.iter().try_for_each(|network| networks::store(&mut txn, network))?;
        self.restore_resources(&mut txn)?;
        check_references(txn.state())?;
        for certificate in &self.certificates {
            let pem = self
                .pems
                .get(&certificate.id)
                .ok_or_else(|| damaged(format!("{} has no PEM", certificate.title())))?;
            resources::acme::store_pem(&mut txn, certificate.id, pem.clone())?;
            let previous = self.previous_pems.get(&certificate.id).cloned();
            resources::certificate::store_previous_pem(&mut txn, certificate.id, previous)?;
        }
        txn.next_serial()?;
        migrate(&mut txn)?;
        for (host, settings) in self.agents.clone() {
            let credential = self.credentials.get(&host).cloned();
            txn.put_agent(AgentRecord { settings, credential, ..AgentRecord::new(host, txn.now) })?;
        }
        self.tokens
            .clone()
            .into_iter()
            .try_for_each(|(hash, token)| tokens::store(&mut txn, hash, Some(token)))?;
        self.quotas
            .iter()
            .try_for_each(|(project, quota)| quotas::put(&mut txn, project, quota.clone()))?;
        for (project, bounds) in &self.bounds {
            projects::store(&mut txn, project, bounds.clone())?;
        }
        projects::put_defaults(&mut txn, self.project_defaults.clone())?;
        self.authority.clone().map_or(Ok(()), |authority| txn.put_authority(authority))?;
        txn.put_acme_accounts(self.acme_accounts.clone())?;
        self.past.restore(&mut txn)?;
        // Log one event for the restore instead of one per record.
        txn.touched.clear();
        txn.log(Event::new(
            EventKind::Created,
            format!("the store was restored from a backup of {}", self.created_at),
        ))?;
        txn.seal(Value::Null).map_err(damaged)?;
        Ok(txn.finish().1)
    }
}
