//! Finds HAProxy and its running processes, and opens a device for each load balancer.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use lbctl_api::features::{Features, MAINTENANCE_PAGE, is_extra};
use lbctl_api::model::{Feature, Finding, LbId, Provider};
use lbctl_api::value::{ListenerProtocol, MonitorType, PoolProtocol};
use lbctl_api::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::binary::Installed;
use super::device::HaproxyDevice;
use super::host::{Host, MARKER, NAME};
use super::model::Tuning;
use super::{binary, checkup, plan, standalone};
use crate::access_log::AccessLogs;
use crate::driver::device::{Device, Driver, Entry, Options};
use crate::driver::rundir::RunDir;
use crate::process;
use crate::process::{Account, Found, Privileges};

pub const ENTRY: Entry = Entry {
    provider,
    forecast: plan::forecast,
    export: Some(standalone::export),
    features,
    marker: MARKER,
    open: |root, options, logs| {
        Box::pin(async { Ok(Arc::new(Haproxy::new(root, options, logs).await?) as _) })
    },
};

fn features() -> Features {
    lbctl_api::features::all().clone()
}

pub(super) fn provider() -> Provider {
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
            ListenerProtocol::Udp,
        ],
        pool_protocols: vec![P::Http, P::Tcp, P::Https, P::Proxy, P::ProxyV2, P::Udp],
        monitor_types: M::ALL.into(),
        agent_monitor_types: vec![M::Ping, M::UdpConnect],
        features: Feature::ALL.into(),
    }
}

pub struct Haproxy {
    host: Arc<Host>,
    /// What the scan at start found, so that adopting each load balancer needs no scan of its own.
    found: Mutex<HashMap<LbId, Vec<Found>>>,
    installed: tokio::sync::Mutex<Installed>,
    has_lua: AtomicBool,
}

impl Haproxy {
    async fn new(root: PathBuf, options: Options, logs: Arc<AccessLogs>) -> Result<Self> {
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
        let host = Host {
            allows_extra_lines: options.allows_extra_lines,
            most_old_workers: options.most_old_workers,
            logs,
            binary,
            link,
            root,
            privileges,
            tuning,
            starts: Semaphore::new(8),
            handovers: Default::default(),
        };
        Ok(Self {
            host: Arc::new(host),
            found: Mutex::default(),
            has_lua: installed.has_lua.into(),
            installed: installed.into(),
        })
    }
}

#[async_trait]
impl Driver for Haproxy {
    fn provider(&self) -> Provider {
        provider()
    }

    fn features(&self) -> Features {
        let is_offered = |feature: &String| match feature.as_str() {
            MAINTENANCE_PAGE => self.has_lua.load(Ordering::Relaxed),
            extra if is_extra(extra) => self.host.allows_extra_lines,
            // The driver that wraps this one adds it.
            other => other != Feature::UdpBeside.as_str(),
        };
        features().into_iter().filter(is_offered).collect()
    }

    async fn existing(&self) -> io::Result<Vec<LbId>> {
        let mut found = process::scan(MARKER, &self.host.root, self.host.tuning.account).await?;
        for id in RunDir::list(&self.host.root).await? {
            found.entry(id).or_default();
        }
        let ids = found.keys().copied().collect();
        *self.found.lock() = found;
        Ok(ids)
    }

    async fn checkup(&self) -> (Option<String>, Vec<Finding>) {
        let mut installed = self.installed.lock().await;
        let version = installed.version(&self.host.binary).await;
        self.has_lua.store(installed.has_lua, Ordering::Relaxed);
        drop(installed);
        (version.clone().ok(), checkup::findings(self.host.clone(), version).await)
    }

    async fn open(&self, id: LbId) -> io::Result<Box<dyn Device>> {
        let scanned = self.found.lock().remove(&id);
        Ok(Box::new(HaproxyDevice::open(self.host.clone(), id, scanned).await?))
    }
}
