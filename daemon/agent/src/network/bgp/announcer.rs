//! Announces one load balancer's VIPs, for as long as its proxy serves.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lbctl_api::model::LbId;
use lbctl_api::value::Ip;
use tokio::time::sleep;

use crate::network::announcer::{Announcer, Site};
use crate::network::networks::Networks;
use crate::network::routed;
use crate::network::watcher::{Output, Watched, Watcher};

/// BGP confirms nothing. A router usually needs some 20 ms to take a route up, or to drop it.
const ANNOUNCING: Duration = Duration::from_millis(100);
const WITHDRAWING: Duration = Duration::from_millis(500);

pub struct Bgp {
    networks: Arc<Networks>,
    link: String,
    watcher: Watcher,
    /// The VIPs whose routes may be there.
    pub vips: Vec<Ip>,
    /// Whether BIRD has had the routes since the watcher started.
    is_confirmed: bool,
}

impl Bgp {
    pub fn new(networks: Arc<Networks>, id: LbId) -> Self {
        let (link, watcher) =
            (networks.driver.host_end(id).0, Watcher::new(&networks.state_dir, id));
        Self { networks, link, watcher, vips: Vec::new(), is_confirmed: false }
    }

    pub async fn is_announcing(&mut self) -> io::Result<bool> {
        self.watcher.is_running().await
    }
}

#[async_trait]
impl Announcer for Bgp {
    async fn announce(&mut self, site: &Site, proxy: Option<Watched>, _: bool) -> io::Result<()> {
        let Some(proxy) = proxy else { return self.withdraw().await };
        let routes = Output::Routes { link: self.link.clone(), vips: site.vips.clone() };
        self.is_confirmed &= !self.watcher.watch(proxy, routes).await?;
        if !self.is_confirmed {
            self.networks.bird()?.await_routes(&site.vips).await?;
            sleep(ANNOUNCING).await;
            self.is_confirmed = true;
        }
        Ok(())
    }

    async fn withdraw(&mut self) -> io::Result<()> {
        let was_announcing = self.is_announcing().await?;
        self.watcher.stop().await?;
        if !self.vips.is_empty() {
            routed::announce(&self.link, &self.vips, None).await?;
            sleep(WITHDRAWING * u32::from(was_announcing)).await;
        }
        Ok(())
    }

    fn needs_repair(&self) -> bool {
        self.watcher.has_died()
    }
}
