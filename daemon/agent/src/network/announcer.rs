//! The trait that brings clients to the host on which a proxy serves, and its simplest form: ARP.

use std::io;

use async_trait::async_trait;
use lbctl_api::link::Plug;
use lbctl_api::value::Ip;

use super::namespace::Namespace;
use super::neighbours;
use super::watcher::Watched;

/// A load balancer's place on its network.
#[derive(Clone)]
pub struct Site {
    pub namespace: Namespace,
    pub plug: Plug,
    pub vips: Vec<Ip>,
}

impl Site {
    /// The addresses that lbd itself puts on the link. In a pair, keepalived manages the VIPs.
    pub fn own_addresses(&self) -> Vec<Ip> {
        match (self.plug.pair, &self.plug.replicas) {
            (Some(pair), _) => vec![pair.own],
            (_, replicas) => replicas.iter().map(|it| it.own).chain(self.vips.clone()).collect(),
        }
    }
}

/// Tells the network where a load balancer's VIPs are.
#[async_trait]
pub trait Announcer: Send + Sync {
    /// Returns once clients are led to `proxy`, or to a host that stands in for it. `is_due` means
    /// that the neighbours may not know the addresses.
    async fn announce(
        &mut self,
        site: &Site,
        proxy: Option<Watched>,
        is_due: bool,
    ) -> io::Result<()>;

    /// Ends whatever keeps announcing, also if an earlier agent started it.
    async fn withdraw(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Whether a process that it relies on has died.
    fn needs_repair(&self) -> bool {
        false
    }
}

/// For a load balancer on one host. IPv6 has neighbour advertisements in place of ARP.
pub struct Arp;

#[async_trait]
impl Announcer for Arp {
    async fn announce(&mut self, site: &Site, _: Option<Watched>, is_due: bool) -> io::Result<()> {
        if is_due {
            neighbours::announce(&site.namespace, site.own_addresses()).await
        } else {
            Ok(())
        }
    }
}
