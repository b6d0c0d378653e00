//! The device-driver trait: what an agent needs from whatever carries the traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use lbctl_api::Result;
use lbctl_api::features::Features;
use lbctl_api::link::{Desired, Effect, Failure, Forecast, MemberSamples, Observation, Patch};
use lbctl_api::model::{Finding, LbId, MemberId, Provider};
use lbctl_api::value::Span;

use super::addresses::Resolved;
use crate::access_log::AccessLogs;
use crate::process::Marker;

#[async_trait]
pub trait Driver: Send + Sync {
    fn provider(&self) -> Provider;

    /// The features that this driver supports with the installed proxy. The plugin sends no
    /// configuration that needs other features.
    fn features(&self) -> Features;
    /// The load balancers that have files or processes on this host.
    async fn existing(&self) -> io::Result<Vec<LbId>>;
    /// The version of the installed proxy, if any, and the host's findings for `lbctl doctor`.
    async fn checkup(&self) -> (Option<String>, Vec<Finding>);

    /// Opens the device for one load balancer, and adopts any of its running processes.
    async fn open(&self, id: LbId) -> io::Result<Box<dyn Device>>;
}

#[derive(Debug, Default)]
pub struct Applied {
    pub effect: Effect,
    pub failure: Option<Failure>,
    /// What was wrong with the proxy, if it had to be mended.
    pub repair: Option<String>,
}

pub struct Patched {
    pub effect: Effect,
    /// None if more has changed than these members, so that it takes a whole observation.
    pub members: Option<MemberSamples>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Something worth observing may have changed.
    Changed,
    /// It is time to ask [`Device::has_news`].
    Poll,
    /// The proxy no longer runs what it was given.
    Drifted,
    Died,
}

/// One load balancer on this host.
#[async_trait]
pub trait Device: Send + Sync {
    /// Applies as much of `desired` as is possible without harming traffic. If a network
    /// `namespace` is given, the proxy starts in that namespace and listens on every address.
    async fn apply(
        &mut self,
        desired: &Desired,
        resolved: &Resolved,
        namespace: Option<Arc<OwnedFd>>,
    ) -> Applied;

    /// A quicker way to the result of `apply`, when that went well for the base of `patch`. `desired` has
    /// the patch already. After None, `apply` must follow.
    async fn patch(&mut self, _desired: &Desired, _patch: &Patch) -> Option<Patched> {
        None
    }

    /// Whether the proxy has been idle and untouched over the last three calls, as far as a cheap look can tell.
    async fn is_quiet(&mut self) -> bool {
        false
    }

    async fn observe(&mut self) -> Observation;
    /// Closes the connections that these members hold, in old workers too.
    async fn cut(&mut self, members: &BTreeSet<MemberId>);

    /// Waits until the proxy dies or its state may have changed. Safe to cancel.
    async fn signal(&mut self) -> Signal;
    /// Whether an observation would differ from the last, as far as a cheap look can tell.
    async fn has_news(&mut self) -> bool {
        true
    }
    /// The configuration that runs; empty if none does.
    fn config(&self) -> String;

    /// The proxy's running processes, master first.
    fn pids(&self) -> Vec<i32>;

    /// Where a running HAProxy takes commands.
    fn admin_socket(&self) -> Option<PathBuf> {
        None
    }

    /// The ports in the host's own network stack that the driver could hand to another of its proxies.
    fn ports(&self) -> Vec<SocketAddr> {
        Vec::new()
    }

    /// Says which of those the next `apply` or `stop` must keep open until their new proxy has them.
    fn hand_over(&mut self, _ports: Vec<SocketAddr>) {}

    /// Stops accepting connections, and gives the open ones `grace` to finish.
    async fn stop(&mut self, grace: Duration) -> io::Result<()>;

    /// Stops the proxy's processes and deletes its files.
    async fn remove(&mut self) -> io::Result<()>;
}

/// The user's settings for how proxies run.
#[derive(Clone)]
pub struct Options {
    /// The path of the proxy program, by driver name.
    pub programs: BTreeMap<&'static str, PathBuf>,
    pub user: Option<String>,
    pub threads: u16,
    pub old_worker_lifetime: Span,
    pub most_old_workers: Option<usize>,
    pub allows_extra_lines: bool,
}

/// All that the rest of the daemon knows of a driver.
pub struct Entry {
    pub provider: fn() -> Provider,
    pub forecast: Forecast,
    pub export: Option<lbctl_api::link::Exporter>,
    /// What the driver can do with the newest version of its proxy.
    pub features: fn() -> Features,
    pub marker: Marker,
    pub open: Opener,
}

/// Opens a driver in a directory. The path must be canonical, because the driver recognises its
/// processes by that path.
type Opener = fn(PathBuf, Options, Arc<AccessLogs>) -> BoxFuture<'static, Result<Arc<dyn Driver>>>;
