//! The HAProxy driver: one detached master and worker per load balancer.
//!
//! `model`, `plan`, `render`, `stats` and `ledger` are pure. The rest do what those decide.

mod binary;
mod checkup;
mod deploy;
mod device;
mod files;
mod frontend;
mod keys;
mod ledger;
mod model;
mod observe;
mod plan;
#[cfg(test)]
mod properties;
mod render;
mod runtime;
mod stats;
mod sticky;
mod tls;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use binary::Installed;
use device::HaproxyDevice;
use lbctl_api::model::{Feature, Finding, LbId, Provider};
use lbctl_api::value::{ListenerProtocol, MonitorType, PoolProtocol};
use lbctl_api::{Error, Result};
use model::Tuning;
use rustix::process::Signal;
use tokio::sync::Semaphore;

use super::{Device, Driver, Entry, Options};
use crate::driver::rundir::RunDir;
use crate::process;
use crate::process::{Account, Found, Marker, Privileges};
use crate::sync::lock;

const NAME: &str = "haproxy";

/// HAProxy ignores the name of its master socket, and keeps it across reloads.
const MARKER: Marker = Marker {
    program: NAME,
    flag: Some("-S"),
    lead: "unix@master.sock,mode,600,name,",
    soft_stop: Signal::USR1,
};

pub const ENTRY: Entry = Entry {
    provider,
    forecast: plan::forecast,
    marker: MARKER,
    open: |root, options| Box::pin(async { Ok(Arc::new(Haproxy::new(root, options).await?) as _) }),
};

fn provider() -> Provider {
    use MonitorType as M;
    use PoolProtocol as P;
    Provider {
        name: NAME.into(),
        description: "HAProxy, one process per load balancer".into(),
        driver: NAME.into(),
        default: true,
        listener_protocols: vec![
            ListenerProtocol::Http,
            ListenerProtocol::Tcp,
            ListenerProtocol::Https,
            ListenerProtocol::TerminatedHttps,
        ],
        pool_protocols: vec![P::Http, P::Tcp, P::Https, P::Proxy, P::ProxyV2],
        monitor_types: vec![M::Http, M::Https, M::Tcp, M::TlsHello, M::Ping],
        agent_monitor_types: vec![M::Ping],
        features: Feature::ALL.into(),
    }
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
    async fn new(root: PathBuf, options: Options) -> Result<Self> {
        let binary = binary::locate(options.programs.get(NAME).map(PathBuf::as_path))?;
        let installed = Installed::new(&binary).await?;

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
    fn provider(&self) -> Provider {
        provider()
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
