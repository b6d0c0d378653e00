//! The backup format, which `docs/installing.md` describes. It is independent of any store's files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::model::*;
use lbctl_api::rpc::{AgentSettings, ListFilter};
use lbctl_api::rules::Check;
use lbctl_api::value::{HostName, Project, Secret, Timestamp};
use lbctl_api::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::records::AgentRecord;
use super::state::{Row, State, Stored};
use super::txn::{Context, Txn};
use super::{Caller, LeastLoaded, Providers, resources};
use crate::plugin::Options;
use crate::plugin::access::{quotas, tokens};
use crate::plugin::cluster::{Deployment, networks};
use crate::plugin::records::{AuthorityRecord, NetworkRecord};
use crate::store::Writes;

const FORMAT: &str = "lbctl-backup";
/// Raise it when an older `lbd` would drop or misread anything in a backup.
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Backup {
    format: String,
    version: u64,
    pub created_at: Timestamp,
    pub loadbalancers: Vec<Row<LoadBalancer>>,
    listeners: Vec<Row<Listener>>,
    pools: Vec<Row<Pool>>,
    members: Vec<Row<Member>>,
    monitors: Vec<Row<Monitor>>,
    #[serde(default)]
    l7policies: Vec<Row<Policy>>,
    #[serde(default)]
    l7rules: Vec<Row<Rule>>,
    #[serde(default)]
    certificates: Vec<Row<Certificate>>,
    #[serde(default)]
    pems: BTreeMap<CertificateId, Secret>,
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
}

fn damaged(problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("it is not a whole backup: {problem}"))
        .hint("use a file that `lbctl backup` wrote; `lbctl apply -f` takes an export")
}

fn restore_all<S: Stored + Check>(
    txn: &mut Txn,
    rows: &[Row<S>],
    has_its_references: impl Fn(&State, &S) -> bool,
) -> Result<()> {
    for row in rows {
        if txn.state().get(row.id).is_some() || !has_its_references(txn.state(), &row.spec) {
            return Err(damaged(format!(
                "{} is there twice, or refers to something that is missing",
                row.title()
            )));
        }
        row.spec.check().map_err(|error| damaged(format!("{}: {error}", row.title())))?;
        txn.state.last_serial = txn.state.last_serial.max(row.serial);
        txn.put(Record::clone(row))?;
    }
    Ok(())
}

impl Backup {
    pub(super) fn of(state: &State) -> Result<Self> {
        let all = &ListFilter::default();
        let mut loadbalancers = resources::list::<LoadBalancer>(state, all)?;
        loadbalancers.retain(|lb| !state.is_deleting(lb.id));
        Ok(Self {
            format: FORMAT.into(),
            version: VERSION,
            created_at: Timestamp::now(),
            loadbalancers,
            listeners: resources::list(state, all)?,
            pools: resources::list(state, all)?,
            members: resources::list(state, all)?,
            monitors: resources::list(state, all)?,
            l7policies: resources::list(state, all)?,
            l7rules: resources::list(state, all)?,
            certificates: resources::list(state, all)?,
            pems: state.pems.clone().into_iter().collect(),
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
            networks: state.networks.values().cloned().collect(),
            quotas: state.quotas.clone().into_iter().collect(),
            agents: state
                .agents
                .values()
                .map(|agent| (agent.host.clone(), agent.settings.clone()))
                .collect(),
        })
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: String,
            version: u64,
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
            _ => serde_json::from_str(text).map_err(damaged),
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

    /// The records of a new store, once they have passed every check that a change must.
    pub fn records(&self, providers: Providers) -> Result<Writes> {
        let mut before = State::default();
        self.deployments
            .iter()
            .for_each(|(id, deployment)| before.set_deployment(*id, Some(deployment.clone())));
        let context = Context::new(
            &before,
            Options {
                providers,
                scheduler: Box::new(LeastLoaded),
                down_time: Duration::ZERO,
                server: None,
                octavia: None,
                lease: None,
            },
        );
        let mut txn = Txn::new(&before, &context, Caller::Daemon);
        txn.method = "restore".into();
        let owns = |pool: PoolId| self.pools.iter().any(|row| row.id == pool);
        self.networks.iter().try_for_each(|network| networks::store(&mut txn, network))?;
        restore_all(&mut txn, &self.loadbalancers, |state, lb| {
            lb.network.as_ref().is_none_or(|name| state.networks.contains_key(name))
        })?;
        restore_all(&mut txn, &self.monitors, |_, monitor| monitor.owner_pool_id.is_none_or(owns))?;
        restore_all(&mut txn, &self.pools, |state, pool| {
            state.get(pool.loadbalancer_id).is_some()
                && pool.healthmonitor_id.is_none_or(|id| state.get(id).is_some())
        })?;
        restore_all(&mut txn, &self.listeners, |state, listener| {
            state.get(listener.loadbalancer_id).is_some()
        })?;
        restore_all(&mut txn, &self.members, |state, member| state.get(member.pool_id).is_some())?;
        restore_all(&mut txn, &self.l7policies, |state, policy| {
            state.get(policy.listener_id).is_some()
        })?;
        restore_all(&mut txn, &self.l7rules, |state, rule| state.get(rule.l7policy_id).is_some())?;
        restore_all(&mut txn, &self.certificates, |_, _| true)?;
        for certificate in &self.certificates {
            let pem = self
                .pems
                .get(&certificate.id)
                .ok_or_else(|| damaged(format!("{} has no PEM", certificate.title())))?;
            resources::certificate::store_pem(&mut txn, certificate.id, pem.clone())?;
        }
        txn.next_serial()?;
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
        self.authority.clone().map_or(Ok(()), |authority| txn.put_authority(authority))?;
        // One event says it better than one for each record.
        txn.touched.clear();
        txn.log(Event::new(
            EventKind::Created,
            format!("the store was restored from a backup of {}", self.created_at),
        ))?;
        txn.seal(Value::Null).map_err(damaged)?;
        Ok(txn.finish().1)
    }
}
