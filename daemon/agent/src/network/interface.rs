//! The trait that connects a namespace to a network.

use std::io;

use async_trait::async_trait;
use lbctl_api::model::LbId;

use super::frames::Mac;
use super::namespace::Namespace;

/// Connects a namespace to a network.
#[async_trait]
pub trait InterfaceDriver: Send + Sync {
    /// The name and the address of the link's end on the host.
    fn host_end(&self, id: LbId) -> (String, Mac);

    /// Creates [`LINK`] in the namespace, and connects it to `bridge`, or else to the host alone.
    /// Repairs an existing link.
    async fn plug(&self, id: LbId, namespace: &Namespace, bridge: Option<&str>) -> io::Result<()>;

    /// Removes the link. This also works when only closing sockets keep the namespace, and its
    /// address, alive.
    async fn unplug(&self, id: LbId) -> io::Result<()>;

    /// Whether `device` has uplinks, and all of them are down.
    async fn are_uplinks_down(&self, device: &str) -> io::Result<bool>;
}
