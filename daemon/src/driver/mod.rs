//! The device-driver trait: what an agent needs from whatever carries the traffic.

pub mod haproxy;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use async_trait::async_trait;
use lbctl_api::link::{Desired, Effect, Failure, Forecast, Observation};
use lbctl_api::model::{Finding, LbId, MemberId, Provider};
use lbctl_api::value::Ip;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

/// For each host name among the members: its usable addresses, best first, or why it has none.
pub type Resolved = BTreeMap<String, Result<Vec<Ip>, String>>;

#[async_trait]
pub trait Driver: Send + Sync {
    fn name(&self) -> &'static str;
    /// The load balancers that have files or processes on this host.
    async fn existing(&self) -> io::Result<Vec<LbId>>;
    /// The version of the proxy that is installed, and how fit the host is to run it.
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
    /// Its running processes, the one that outlives reloads first.
    fn pids(&self) -> Vec<i32>;

    /// Takes no new connection, and gives the open ones `grace` to end.
    async fn stop(&mut self, grace: Duration) -> io::Result<()>;

    /// Ends its processes and deletes its files.
    async fn remove(&mut self) -> io::Result<()>;
}

/// The providers that this build has drivers for.
pub fn providers() -> Vec<(Provider, Forecast)> {
    vec![(haproxy::provider(), haproxy::forecast)]
}
