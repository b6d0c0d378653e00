//! One load balancer's attachment to its network. On a bridge, an address is claimed only if no
//! other host answers for it.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lbctl_api::link::{Duty, Plug, Replicas};
use lbctl_api::model::LbId;
use lbctl_api::value::Ip;
use twox_hash::XxHash64;

use super::announcer::{Announcer, Arp, Site};
use super::bgp::Bgp;
use super::frames::Mac;
use super::namespace::Namespace;
use super::neighbours::{BRIEF, THOROUGH};
use super::networks::Networks;
use super::vrrp::Vrrp;
use super::watcher::Watched;
use super::{neighbours, routed, tunnel};

/// How long a standby trusts that the VIP has a holder, and how long it waits after each of three
/// probes. Together those outlast a failover.
const HOLDER_TRUST: Duration = Duration::from_secs(2);
const HOLDER_WAIT: Duration = Duration::from_millis(250);

pub struct VipPort {
    id: LbId,
    networks: Arc<Networks>,
    namespace: Option<Namespace>,
    /// Made once the load balancer turns out to be on a network.
    announcers: Option<Box<Announcers>>,
    /// Where the addresses were last claimed.
    held: Option<Site>,
    was_parked: bool,
    must_announce: bool,
    holder_seen_at: Option<Instant>,
}

struct Announcers {
    arp: Arp,
    vrrp: Vrrp,
    bgp: Bgp,
}

impl Announcers {
    fn of(&mut self, plug: &Plug) -> &mut dyn Announcer {
        match plug {
            Plug { replicas: Some(_), .. } => &mut self.bgp,
            Plug { pair: Some(_), .. } => &mut self.vrrp,
            _ => &mut self.arp,
        }
    }
}

/// Derives a MAC address from the load balancer's id and the epoch. Two hosts with the same IP
/// address can compare epochs to see which is newer, without asking the plugin.
fn mac(id: LbId, epoch: u64) -> Mac {
    let ([a, b, c, ..], [.., high, low]) =
        (XxHash64::oneshot(0, id.uuid().as_bytes()).to_be_bytes(), epoch.to_be_bytes());
    Mac([0x02, a, b, c, high, low])
}

fn is_same_loadbalancer(Mac(other): Mac, Mac(own): Mac) -> bool {
    other[..4] == own[..4]
}

fn is_successor(Mac(other): Mac, Mac(own): Mac) -> bool {
    let epoch = |[.., high, low]: [u8; 6]| i16::from_be_bytes([high, low]);
    is_same_loadbalancer(Mac(other), Mac(own)) && epoch(other).wrapping_sub(epoch(own)) > 0
}

impl VipPort {
    pub fn new(id: LbId, networks: Arc<Networks>) -> Self {
        Self {
            id,
            networks,
            namespace: None,
            announcers: None,
            held: None,
            was_parked: false,
            must_announce: false,
            holder_seen_at: None,
        }
    }

    fn announcers(&mut self) -> &mut Announcers {
        let (id, networks) = (self.id, &self.networks);
        self.announcers.get_or_insert_with(|| {
            let (vrrp, bgp) = (Vrrp::new(networks.clone(), id), Bgp::new(networks.clone(), id));
            Announcers { arp: Arp, vrrp, bgp }.into()
        })
    }

    /// Whether helper processes announce the address, which may die or hand it over.
    pub fn has_helpers(&self) -> bool {
        self.held.as_ref().is_some_and(|it| it.plug.pair.is_some() || it.plug.replicas.is_some())
    }

    /// Takes over the namespace of a proxy that an earlier agent started.
    pub async fn adopt(&mut self, proxy: Option<i32>) -> io::Result<()> {
        if let Some(pid) = proxy.filter(|_| self.namespace.is_none() && !self.networks.is_empty()) {
            self.namespace = Namespace::of_process(pid).await?;
        }
        Ok(())
    }

    /// The addresses that the load balancer has here, or would take over.
    pub async fn addresses(&self) -> Vec<Ip> {
        match (&self.held, &self.namespace) {
            (Some(site), _) => {
                BTreeSet::from_iter([site.own_addresses(), site.vips.clone()].concat())
                    .into_iter()
                    .collect()
            }
            (None, Some(namespace)) => namespace.addresses().await.unwrap_or_default().1,
            (None, None) => Vec::new(),
        }
    }

    /// Connects the namespace to the network, and returns the namespace once it has its addresses.
    /// With `verify`, checks the actual link instead of trusting the cached state.
    pub async fn connect(
        &mut self,
        plug: &Plug,
        vips: Vec<Ip>,
        duty: Duty,
        verify: bool,
    ) -> io::Result<Option<Namespace>> {
        let namespace = match &self.namespace {
            Some(namespace) => namespace.clone(),
            None => self.namespace.insert(Namespace::create().await?).clone(),
        };
        let site = Site { namespace, plug: plug.clone(), vips };
        if verify || self.held.as_ref().is_none_or(|held| held.plug != *plug) {
            match &plug.replicas {
                Some(replicas) => self.route(&site, replicas).await?,
                None if self.claim(&site, duty == Duty::Serve).await? => {}
                None => return Ok(None),
            }
        }
        if duty == Duty::Finish {
            self.announcers().of(plug).withdraw().await?;
        }
        Ok(Some(self.held.insert(site).namespace.clone()))
    }

    /// Every host of a load balancer on a BGP network has its VIPs, so there is nothing to claim.
    async fn route(
        &mut self,
        Site { namespace, plug, vips }: &Site,
        replicas: &Replicas,
    ) -> io::Result<()> {
        let (networks, own) = (self.networks.clone(), replicas.own);
        let bird = networks.bird()?;
        self.announcers().bgp.vips.clone_from(vips);
        networks.driver.plug(self.id, namespace, None).await?;
        let had_address = namespace.addresses().await?.1.contains(&own);
        routed::connect(
            namespace,
            networks.driver.host_end(self.id),
            (own, vips),
            tunnel::mtu_and_mss(own).1,
        )
        .await?;
        if !had_address || self.held.as_ref().is_none_or(|held| held.plug != *plug) {
            tunnel::open(namespace, replicas, vips).await?;
        }
        // The members' answers to the proxy's first checks must find their way back.
        if had_address { Ok(()) } else { bird.await_routes(&[own]).await }
    }

    /// False while another host still has the addresses.
    async fn claim(&mut self, site: &Site, may_claim: bool) -> io::Result<bool> {
        let (networks, Site { namespace, plug, vips }) = (self.networks.clone(), site);
        let device = networks.device(&plug.network)?;
        networks.driver.plug(self.id, namespace, Some(device)).await?;
        let (own, wanted_mac, (own_mac, present)) =
            (site.own_addresses(), mac(self.id, plug.epoch), namespace.addresses().await?);
        let has_them = own.iter().all(|ip| present.contains(ip));
        if !has_them && !may_claim {
            (self.held, self.was_parked) = (None, true);
            return Ok(false);
        }
        if may_claim && !(has_them && own_mac == Some(wanted_mac)) {
            let time_limit = if std::mem::take(&mut self.was_parked) { BRIEF } else { THOROUGH };
            let asked =
                own.iter().chain(vips.iter().filter(|vip| !own.contains(vip))).copied().collect();
            let holders = neighbours::find_holders(device, asked, time_limit).await?;
            // Only the other host of a pair may already hold the VIP.
            let is_rival = |(ip, holder): &(Ip, Mac)| {
                Some(*holder) != own_mac
                    && (own.contains(ip) || !is_same_loadbalancer(*holder, wanted_mac))
            };
            if let Some((ip, holder)) = holders.into_iter().find(is_rival) {
                self.release_addresses().await?;
                return Err(io::Error::other(format!(
                    "{ip} is in use on network {}, by {holder}",
                    plug.network
                )));
            }
            namespace.claim(wanted_mac, own, plug.cidr, plug.gateway).await?;
            self.must_announce = true;
        }
        Ok(true)
    }

    /// Releases the addresses if a host with a later epoch also has them. Used while the plugin is
    /// unreachable.
    pub async fn defer_to_successor(&mut self) -> io::Result<()> {
        let Some(site) = self.held.clone().filter(|it| it.plug.replicas.is_none()) else {
            return Ok(());
        };
        let Site { namespace, plug, .. } = &site;
        let mut successors = neighbours::find_holders(
            self.networks.device(&plug.network)?,
            site.own_addresses(),
            THOROUGH,
        )
        .await?;
        successors.retain(|(_, holder)| is_successor(*holder, mac(self.id, plug.epoch)));
        if successors.is_empty() {
            return Ok(());
        }
        tracing::warn!("another host has taken over; giving up the address");
        self.release_addresses().await?;
        // Neighbours would keep sending to this host for hours. Announce the successor, which
        // cannot learn of the conflict while the plugin is down.
        neighbours::refer(namespace, successors).await
    }

    /// Leads clients to `proxy`, which must be listening. `again` repeats the announcement for
    /// neighbours that missed it.
    pub async fn announce(
        &mut self,
        proxy: Option<Watched>,
        duty: Duty,
        again: bool,
    ) -> io::Result<()> {
        let Some(site) = self.held.clone() else { return Ok(()) };
        let is_due = std::mem::take(&mut self.must_announce) || again;
        let announcers = self.announcers();
        if site.plug.replicas.is_some()
            && duty != Duty::Serve
            && !announcers.bgp.is_announcing().await?
        {
            // Forgets a watcher that has died.
            return announcers.bgp.withdraw().await;
        }
        announcers.of(&site.plug).announce(&site, proxy, is_due).await
    }

    pub fn needs_repair(&self) -> bool {
        self.announcers.as_ref().is_some_and(|it| it.vrrp.needs_repair() || it.bgp.needs_repair())
    }

    pub async fn is_standby(&self) -> bool {
        let Some(Site { namespace, vips, .. }) =
            self.held.as_ref().filter(|it| it.plug.pair.is_some())
        else {
            return false;
        };
        !namespace
            .addresses()
            .await
            .is_ok_and(|(_, present)| vips.iter().all(|vip| present.contains(vip)))
    }

    /// For a standby: whether no host answers for the VIP.
    pub async fn is_vip_unheld(&mut self) -> bool {
        let is_trusted = self.holder_seen_at.is_some_and(|at| at.elapsed() < HOLDER_TRUST);
        let Some(Site { plug, vips, .. }) = self.held.as_ref().filter(|_| !is_trusted) else {
            return false;
        };
        let Ok(device) = self.networks.device(&plug.network) else { return false };
        let is_unheld =
            matches!(neighbours::find_any(device, vips.clone(), HOLDER_WAIT).await, Ok(None));
        self.holder_seen_at = (!is_unheld).then(Instant::now);
        is_unheld
    }

    /// Has the routers of a BGP network send new clients to the other hosts.
    pub async fn withdraw_routes(&mut self) -> io::Result<()> {
        match &mut self.announcers {
            Some(announcers) if !announcers.bgp.vips.is_empty() => announcers.bgp.withdraw().await,
            _ => Ok(()),
        }
    }

    /// Gives the kernel up to `grace` to deliver what the proxy has written. On a bridge, another
    /// host may be waiting for the address.
    pub async fn flush(&self, grace: Duration) {
        let Some(site) = self.held.as_ref().filter(|it| it.plug.replicas.is_some()) else { return };
        let give_up = Instant::now() + grace;
        while site.namespace.has_unsent_data().await.unwrap_or(false) && Instant::now() < give_up {
            tokio::time::sleep(THOROUGH).await;
        }
    }

    pub async fn release_addresses(&mut self) -> io::Result<()> {
        self.held = None;
        // This ends the watcher of a BGP network too, whose routes go with their link.
        self.announcers().vrrp.withdraw().await?;
        match &self.namespace {
            Some(namespace) => namespace.release(None).await,
            None => Ok(()),
        }
    }

    pub async fn remove(&mut self) -> io::Result<()> {
        self.release_addresses().await?;
        if !self.networks.is_empty() {
            self.networks.driver.unplug(self.id).await?;
        }
        self.namespace = None;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_epoch_of_the_same_load_balancer_is_a_successor() {
        let (id, other) =
            (LbId::from(uuid::Uuid::from_u128(1)), LbId::from(uuid::Uuid::from_u128(2)));
        let follows = |(id_a, a), b| is_successor(mac(id_a, a), mac(id, b));
        assert_eq!(
            [
                follows((id, 2), 1),
                follows((id, 65_536), 65_535),
                follows((id, 1), 2),
                follows((id, 1), 1),
                follows((other, 2), 1)
            ],
            [true, true, false, false, false]
        );
    }
}
