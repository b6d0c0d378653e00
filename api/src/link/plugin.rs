//! The trait through which an agent talks to the plugin. The agent makes every call.

use std::net::SocketAddr;

use async_trait::async_trait;

use super::patch::{Changes, PatchReport};
use super::protocol::{Assignment, DesiredState, Heartbeat, HeartbeatReply, Notice, Report};
use crate::model::LbId;
use crate::value::HostName;
use crate::{Error, ErrorKind, Result};

#[async_trait]
pub trait PluginLink: Send + Sync {
    /// Registers the agent, or reports that it is still alive.
    async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply>;
    /// Every load balancer bound to `host`.
    async fn assignments(&self, host: &HostName) -> Result<Vec<Assignment>>;
    /// What `host` should do about one load balancer.
    async fn orders(&self, host: &HostName, id: LbId) -> Result<DesiredState>;
    /// Waits, for a bounded time, until there is something for `host` to look at.
    async fn notices(&self, host: &HostName) -> Result<Vec<Notice>>;
    async fn report(&self, host: &HostName, report: Report) -> Result<()>;

    /// Like `orders`, for an agent that serves `revision`.
    async fn changes(&self, host: &HostName, id: LbId, _revision: u64) -> Result<Changes> {
        self.orders(host, id).await.map(Changes::Whole)
    }

    /// Only for a link whose `changes` gave a patch.
    async fn report_patch(&self, _host: &HostName, _report: PatchReport) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "this plugin sends no patches"))
    }

    /// The load balancer of that driver on `host` that is to listen on `address` now, if any. A proxy that gives the
    /// address up keeps it open for that one.
    async fn port_owner(
        &self,
        _host: &HostName,
        _driver: String,
        _address: SocketAddr,
    ) -> Result<Option<LbId>> {
        Ok(None)
    }
}
