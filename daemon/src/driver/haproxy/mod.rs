//! The HAProxy driver: one detached master and worker per load balancer.
//!
//! `model`, `plan`, `render`, `stats` and `ledger` are pure. The rest do what those decide.

mod binary;
mod checkup;
mod deploy;
mod device;
mod ledger;
mod model;
mod observe;
mod plan;
mod ports;
#[cfg(test)]
mod properties;
mod render;
mod rundir;
mod runtime;
mod stats;
mod sticky;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use lbctl_api::model::{Finding, LbId, Provider};
use lbctl_api::value::{ListenerProtocol, MonitorType, PoolProtocol, Span};
use lbctl_api::{Error, Result};
use tokio::sync::Semaphore;

use super::{Device, Driver};
use crate::process;
use crate::process::Found;
use crate::process::Marker;
use crate::process::{Account, Privileges};
use crate::sync::lock;
use binary::Installed;
use device::HaproxyDevice;
use model::Tuning;
pub use plan::forecast;
use rundir::RunDir;

const NAME: &str = "haproxy";

/// HAProxy ignores the name of its master socket, and keeps it across reloads.
const MARKER: Marker =
    Marker { program: NAME, flag: "-S", lead: "unix@master.sock,mode,600,name," };

pub fn provider() -> Provider {
    use {MonitorType as M, PoolProtocol as P};
    Provider {
        name: NAME.into(),
        description: "HAProxy, one process per load balancer".into(),
        driver: NAME.into(),
        default: true,
        listener_protocols: vec![
            ListenerProtocol::Http,
            ListenerProtocol::Tcp,
            ListenerProtocol::Https,
        ],
        pool_protocols: vec![P::Http, P::Tcp, P::Https, P::Proxy, P::ProxyV2],
        monitor_types: vec![M::Http, M::Https, M::Tcp, M::TlsHello],
    }
}

pub struct Options {
    pub binary: Option<PathBuf>,
    pub user: Option<String>,
    pub threads: u16,
    pub old_worker_lifetime: Span,
}

/// What all load balancers on this host share.
struct Host {
    binary: PathBuf,
    /// What masters are started by, and so what they execute again on a reload.
    link: PathBuf,
    root: PathBuf,
    privileges: Privileges,
    tuning: Tuning,
    /// Keeps a boot with many load balancers from starving each start past its deadline.
    starts: Semaphore,
}

pub struct Haproxy {
    host: Arc<Host>,
    /// What the scan at start found, so that adopting each load balancer needs no scan of its own.
    found: Mutex<HashMap<LbId, Vec<Found>>>,
    installed: tokio::sync::Mutex<Installed>,
}

impl Haproxy {
    /// `state_dir` must be canonical: its path is how processes are recognised.
    pub async fn new(state_dir: &Path, options: Options) -> Result<Self> {
        let binary = binary::locate(options.binary.as_deref())?;
        let installed = Installed::new(&binary).await?;
        let root = state_dir.join(NAME);
        let account = Account::for_proxies(options.user.as_deref())?;
        let prepared = Privileges::prepare(account, &root, &binary)
            .and_then(|privileges| Ok((privileges, binary::link(&binary, &root)?)));
        let (privileges, link) = prepared.map_err(|error| {
            Error::internal(format!("cannot prepare {}: {error}", root.display()))
        })?;
        let tuning = Tuning {
            threads: options.threads,
            old_worker_lifetime_ms: options.old_worker_lifetime.millis(),
            account,
        };
        let host = Host { binary, link, root, privileges, tuning, starts: Semaphore::new(8) };
        Ok(Self { host: Arc::new(host), found: Mutex::default(), installed: installed.into() })
    }
}

#[async_trait]
impl Driver for Haproxy {
    fn name(&self) -> &'static str {
        NAME
    }

    async fn existing(&self) -> io::Result<Vec<LbId>> {
        let mut found = process::scan(MARKER, &self.host.root, self.host.tuning.account).await?;
        for id in RunDir::list(&self.host.root).await? {
            found.entry(id).or_default();
        }
        let ids = found.keys().copied().collect();
        *lock(&self.found) = found;
        Ok(ids)
    }

    async fn checkup(&self) -> (Option<String>, Vec<Finding>) {
        let version = self.installed.lock().await.version(&self.host.binary).await;
        (version.clone().ok(), checkup::findings(self.host.clone(), version).await)
    }

    async fn open(&self, id: LbId) -> io::Result<Box<dyn Device>> {
        let scanned = lock(&self.found).remove(&id);
        Ok(Box::new(HaproxyDevice::open(self.host.clone(), id, scanned).await?))
    }
}

/// Ends every proxy of a state directory, with or without a daemon, and says how many there were.
pub async fn stop_all(state_dir: &Path, user: Option<&str>) -> Result<usize> {
    let root = state_dir.join(NAME);
    // The account may have been chosen by a flag that this command was not given.
    let accounts = [Account::for_proxies(user)?, Account::recorded(&root)];
    let mut found = HashMap::new();
    for account in accounts {
        let scanned = process::scan(MARKER, &root, account).await.map_err(Error::internal)?;
        scanned
            .into_iter()
            .for_each(|(id, processes)| found.entry(id).or_insert_with(Vec::new).extend(processes));
    }
    let all: Vec<_> = found.values().flatten().copied().collect();
    process::end_gracefully(&all).await.map_err(Error::internal)?;
    Ok(found.len())
}
