//! The device-driver trait: what an agent needs from whatever carries the traffic.

mod access_log;
mod haproxy;
mod nginx;
mod ports;
mod rundir;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, try_join_all};
use lbctl_api::link::{Desired, Effect, Failure, Forecast, Observation};
use lbctl_api::model::{Finding, LbId, Member, MemberId, Provider, Tree};
use lbctl_api::rpc::LogLine;
use lbctl_api::rules::check_no_loop;
use lbctl_api::value::{Address, Ip, Span};
use lbctl_api::{Error, Result};

use crate::process::{self, Account, Marker, STOP_GRACE};

/// For each host name among the members: its usable addresses, best first, or why it has none.
pub type Resolved = BTreeMap<String, Result<Vec<Ip>, String>>;

#[async_trait]
pub trait Driver: Send + Sync {
    fn provider(&self) -> Provider;
    /// The load balancers that have files or processes on this host.
    async fn existing(&self) -> io::Result<Vec<LbId>>;
    /// The version of the proxy that is installed, if one is, and how fit the host is to run it.
    async fn checkup(&self) -> (Option<String>, Vec<Finding>);

    /// Takes charge of one load balancer, adopting whatever of it already runs.
    async fn open(&self, id: LbId) -> io::Result<Box<dyn Device>>;
}

#[derive(Debug, Default)]
pub struct Applied {
    pub effect: Effect,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Something worth observing may have changed.
    Stirred,
    Died,
}

/// One load balancer on this host.
#[async_trait]
pub trait Device: Send + Sync {
    /// Makes as much of `desired` live as it can without harming traffic.
    /// With a network `namespace`, its processes start there, and listen on every address.
    async fn apply(
        &mut self,
        desired: &Desired,
        resolved: &Resolved,
        namespace: Option<Arc<OwnedFd>>,
    ) -> Applied;
    async fn observe(&mut self) -> Observation;
    /// Closes the connections that these members hold, in old workers too.
    async fn cut(&mut self, members: &BTreeSet<MemberId>);

    /// Waits for a reason to look again. Safe to cancel.
    async fn signal(&mut self) -> Signal;
    /// The configuration that runs; empty if none does.
    fn config(&self) -> String;
    /// The lines of its access log that it has not given before.
    fn take_logs(&self) -> Vec<LogLine>;

    /// Its running processes, the one that outlives reloads first.
    fn pids(&self) -> Vec<i32>;

    /// Takes no new connection, and gives the open ones `grace` to end.
    async fn stop(&mut self, grace: Duration) -> io::Result<()>;

    /// Ends its processes and deletes its files.
    async fn remove(&mut self) -> io::Result<()>;
}

/// A named member keeps its address while DNS still lists it, or cannot be reached.
pub fn locate(
    tree: &Tree,
    member: &Member,
    resolved: &Resolved,
    current: Option<Ip>,
) -> Result<Ip, String> {
    let name = match &member.address {
        Address::Ip(ip) => return Ok(*ip),
        Address::Name(name) => name,
    };
    let ip = match resolved.get(name) {
        Some(Ok(listed)) => current.filter(|ip| listed.contains(ip)).or(listed.first().copied()),
        Some(Err(cause)) if current.is_none() => {
            return Err(format!("cannot resolve {name}: {cause}"));
        }
        _ => current,
    };
    let ip = ip.ok_or_else(|| format!("{name} has no address"))?;
    check_no_loop(tree, member, ip).map_err(|error| error.problem().to_owned())?;
    Ok(ip)
}

/// For a forecast, on which it has no bearing what a name resolves to.
fn resolved_anywhere(tree: &Tree) -> Resolved {
    tree.members()
        .map(|member| {
            (member.spec.address.to_string(), Ok(vec![IpAddr::from([192, 0, 2, 1]).into()]))
        })
        .collect()
}

/// What a user can say of how proxies run.
#[derive(Clone)]
pub struct Options {
    /// By driver.
    pub programs: BTreeMap<&'static str, PathBuf>,
    pub user: Option<String>,
    pub threads: u16,
    pub old_worker_lifetime: Span,
}

/// All that the rest of the daemon knows of a driver.
pub struct Entry {
    pub provider: fn() -> Provider,
    pub forecast: Forecast,
    marker: Marker,
    open: Opener,
}

/// Takes its directory, which must be canonical: its path is how processes are recognised.
type Opener = fn(PathBuf, Options) -> BoxFuture<'static, Result<Arc<dyn Driver>>>;

const REGISTRY: &[Entry] = &[haproxy::ENTRY, nginx::ENTRY];

pub fn providers() -> Vec<(Provider, Forecast)> {
    REGISTRY.iter().map(|entry| ((entry.provider)(), entry.forecast)).collect()
}

pub async fn open_all(state_dir: &Path, options: &Options) -> Result<Vec<Arc<dyn Driver>>> {
    try_join_all(
        REGISTRY
            .iter()
            .map(|entry| (entry.open)(state_dir.join((entry.provider)().driver), options.clone())),
    )
    .await
}

/// Ends every proxy of a state directory, with or without a daemon, and says how many there were.
pub async fn stop_all(state_dir: &Path, user: Option<&str>) -> Result<usize> {
    let (mut found, mut ends) = (BTreeSet::new(), Vec::new());
    for entry in REGISTRY {
        let root = state_dir.join((entry.provider)().driver);
        // The account may have been chosen by a flag that this command was not given.
        for account in [Account::for_proxies(user)?, Account::recorded(&root)] {
            for (id, family) in
                process::scan(entry.marker, &root, account).await.map_err(Error::internal)?
            {
                found.insert(id);
                ends.push(async move {
                    process::end(&family, &[(entry.marker.soft_stop, STOP_GRACE)]).await
                });
            }
        }
    }
    try_join_all(ends).await.map(|_| found.len()).map_err(Error::internal)
}
