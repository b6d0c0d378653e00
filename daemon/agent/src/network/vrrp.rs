//! Runs keepalived, which moves the VIP between the two hosts of a pair without help from lbd.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use lbctl_api::link::Pair;
use lbctl_api::model::LbId;
use lbctl_api::value::Ip;

use super::announcer::{Announcer, Arp, Site};
use super::keepalived::{KEEPALIVED, program};
use super::namespace::LINK;
use super::neighbours::{self, THOROUGH};
use super::networks::Networks;
use super::watcher::{Output, Watched, Watcher};
use crate::process::Companion;

/// The file in which the watcher says how well the proxy serves.
const PRIORITY: &str = "priority";
/// How long to wait for keepalived to elect the active host of a pair.
const ELECTION: Duration = Duration::from_secs(5);

/// Renders keepalived's config. Advertisements are unicast to the peer, so router ids cannot clash.
/// Failover follows three missed advertisements, or 0.3 s. Without `router_id`, keepalived would
/// wait for DNS to resolve the host's name.
fn config(Pair { own, peer }: Pair, vips: &[Ip]) -> String {
    let vips: String = vips
        .iter()
        .map(|vip| format!("    {vip}{}\n", if vip.get().is_ipv6() { "/128 nodad" } else { "/32" }))
        .collect();
    format!(
        "global_defs {{
  router_id lbd
  vrrp_version 3
  max_auto_priority -1
}}
track_file proxy {{
  file /proc/self/cwd/{PRIORITY}
}}
vrrp_instance vip {{
  state BACKUP
  nopreempt
  interface {LINK}
  virtual_router_id 1
  advert_int 0.1
  garp_master_refresh 10
  unicast_src_ip {own}
  unicast_peer {{
    {peer}
  }}
  virtual_ipaddress {{
{vips}  }}
  track_file {{
    proxy weight 1
  }}
}}
",
    )
}

pub struct Vrrp {
    networks: Arc<Networks>,
    keepalived: Companion,
    watcher: Watcher,
}

impl Vrrp {
    pub fn new(networks: Arc<Networks>, id: LbId) -> Self {
        let keepalived = Companion::new(KEEPALIVED, &networks.state_dir, id);
        Self { watcher: Watcher::new(&networks.state_dir, id), keepalived, networks }
    }

    async fn start(&mut self, site: &Site, config: String) -> io::Result<()> {
        let program = program().ok_or_else(|| io::Error::other("keepalived is not installed"))?;
        let mut command = tokio::process::Command::new(program);
        command.args(["--dont-fork", "--log-console", "--no-syslog", "--vrrp", "--use-file"]);
        command.arg(KEEPALIVED.config_file());
        // keepalived would put a relative pid file name under /run.
        command.args(["--pid", "/proc/self/cwd/main.pid", "--vrrp_pid", "/proc/self/cwd/vrrp.pid"]);
        command.args(["--config-id", &KEEPALIVED.marker.value(&self.keepalived.dir)]);
        self.keepalived.start(command, config, Some(site.namespace.0.clone())).await?;
        let (device, give_up) =
            (self.networks.device(&site.plug.network)?, Instant::now() + ELECTION);
        while neighbours::find_any(device, site.vips.clone(), THOROUGH / 2).await?.is_none() {
            if self.keepalived.has_died() || Instant::now() > give_up {
                let said = self.keepalived.last_words().await;
                return Err(io::Error::other(format!(
                    "keepalived has not brought the VIP up: {said}"
                )));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Announcer for Vrrp {
    async fn announce(
        &mut self,
        site: &Site,
        proxy: Option<Watched>,
        is_due: bool,
    ) -> io::Result<()> {
        Arp.announce(site, None, is_due).await?;
        let Some((pair, proxy)) = site.plug.pair.zip(proxy) else {
            self.withdraw().await?;
            return site.namespace.release(Some(site.vips.clone())).await;
        };
        let (config, running) = (config(pair, &site.vips), self.keepalived.config().await?);
        // The first release's keepalived checks the proxy itself. Replacing it while it has the VIP
        // would cut the connections.
        if running.is_some_and(|it| it.contains(&format!("kill -0 {}'", proxy.pid)))
            && site.namespace.addresses().await?.1.iter().any(|ip| site.vips.contains(ip))
        {
            return Ok(());
        }
        let is_running = running == Some(&config);
        if !is_running {
            self.withdraw().await?;
            // A keepalived that was killed leaves its VIPs on the link.
            site.namespace.release(Some(site.vips.clone())).await?;
            self.keepalived.write(PRIORITY, "0\n").await?;
        }
        self.watcher.watch(proxy, Output::Priority(self.keepalived.dir.join(PRIORITY))).await?;
        if is_running { Ok(()) } else { self.start(site, config).await }
    }

    async fn withdraw(&mut self) -> io::Result<()> {
        self.keepalived.stop().await?;
        self.watcher.stop().await
    }

    fn needs_repair(&self) -> bool {
        self.keepalived.has_died() || self.watcher.has_died()
    }
}
