//! Moves a port from one proxy to another on this host, without closing it in between.
//!
//! The proxy that gives the port up offers its socket, and the other one listens beside that. New
//! clients then go to the second socket, and the first closes once it has none left to accept.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use lbctl_api::model::LbId;
use lbctl_api::paths::takeover_socket;
use lbctl_api::value::Ip;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::driver::ports;
use crate::process::{Account, OpenPort, copy_ports};

/// How long one side waits for the other.
const PATIENCE: Duration = Duration::from_secs(4);
/// An offer that nobody takes closes its port after this long.
const OFFER_LIFETIME: Duration = Duration::from_secs(10);
/// Lets the handshakes that have begun on a socket finish before it closes.
pub const HANDSHAKE_TIME: Duration = Duration::from_millis(200);

pub struct Offer {
    pub port: OpenPort,
    from: LbId,
    is_taken: watch::Sender<bool>,
}

pub type Offers = Vec<Arc<Offer>>;

/// The ports that a proxy is about to listen on beside another.
#[derive(Default)]
pub struct Claim {
    pub offers: Offers,
    /// Whether `lbctl takeover` offers a port of an HAProxy that is not ours.
    takes_over: bool,
}

impl Claim {
    pub fn shares_ports(&self) -> bool {
        self.takes_over || !self.offers.is_empty()
    }
}

/// Whether `lbctl takeover` has made the port ready to share. Only root or our own user is believed.
async fn is_being_taken_over(address: SocketAddr, account: Option<Account>) -> bool {
    let own = rustix::process::geteuid().as_raw();
    let ask = async {
        let mut stream =
            UnixStream::connect(format!("\0{}", takeover_socket(address))).await.ok()?;
        stream.peer_cred().ok().filter(|peer| [0, own].contains(&peer.uid()))?;
        stream.write_u32(account.map_or(own, |it| it.uid)).await.ok()?;
        stream.read_u8().await.ok()
    };
    timeout(PATIENCE, ask).await.is_ok_and(|answer| answer.is_some())
}

fn compete(a: SocketAddr, b: SocketAddr) -> bool {
    a.port() == b.port() && Ip::from(a.ip()).overlaps(b.ip().into())
}

impl Offer {
    /// Call this once the new proxy listens.
    pub fn take(&self) {
        self.port.prefer_successor();
        self.is_taken.send_replace(true);
    }

    async fn taken(&self, time_limit: Duration) {
        let _ = timeout(time_limit, self.is_taken.subscribe().wait_for(|is_taken| *is_taken)).await;
    }
}

/// Returns when the proxy that made the offers can close those ports. A proxy that takes ports in
/// the same step cannot wait for its successors, which may be waiting for it.
pub async fn let_go(offers: &[Arc<Offer>], may_wait: bool) {
    if offers.is_empty() {
        return;
    }
    join_all(offers.iter().filter(|_| may_wait).map(|offer| offer.taken(PATIENCE))).await;
    offers.iter().for_each(|offer| _ = offer.port.ignore_new_clients());
    sleep(HANDSHAKE_TIME).await;
}

/// The ports that this daemon's proxies hold in the host's own network stack.
#[derive(Default)]
pub struct Handovers {
    held: Mutex<HashMap<LbId, Vec<SocketAddr>>>,
    offers: Arc<Mutex<Offers>>,
}

impl Handovers {
    pub fn note_ports(&self, lb: LbId, ports: Vec<SocketAddr>) {
        let mut held = self.held.lock();
        if ports.is_empty() {
            held.remove(&lb)
        } else {
            held.insert(lb, ports)
        };
    }

    pub async fn offer(&self, from: LbId, pids: Vec<i32>, addresses: &[SocketAddr]) -> Offers {
        let ports = copy_ports(pids)
            .await
            .into_iter()
            .filter(|port| addresses.contains(&port.address) && port.share());
        let offers: Offers = ports
            .map(|port| Arc::new(Offer { port, from, is_taken: watch::Sender::new(false) }))
            .collect();
        for offer in &offers {
            let (offer, all) = (offer.clone(), self.offers.clone());
            all.lock().push(offer.clone());
            tokio::spawn(async move {
                offer.taken(OFFER_LIFETIME).await;
                all.lock().retain(|other| !Arc::ptr_eq(other, &offer));
            });
        }
        offers
    }

    /// Ends other proxies' offers of ports that `lb` never gave up, as when a move is undone.
    pub fn withdraw(&self, lb: LbId, kept: &[SocketAddr]) {
        for offer in
            self.offers.lock().iter().filter(|it| it.from != lb && kept.contains(&it.port.address))
        {
            offer.port.prefer_predecessor();
            offer.is_taken.send_replace(true);
        }
    }

    /// Checks that `lb` can listen on each address, and returns the offers that it needs for that.
    pub async fn claim(
        &self,
        lb: LbId,
        addresses: &[SocketAddr],
        account: Option<Account>,
        may_wait: bool,
    ) -> io::Result<Claim> {
        let give_up = Instant::now() + PATIENCE;
        loop {
            let mut offers = self.offers.lock().clone();
            offers.retain(|offer| {
                addresses.iter().any(|address| compete(*address, offer.port.address))
            });
            let is_offered = |address: &SocketAddr| {
                offers.iter().any(|offer| compete(*address, offer.port.address))
            };
            let is_awaited = |port: &SocketAddr| {
                !is_offered(port) && addresses.iter().any(|address| compete(*address, *port))
            };
            let must_wait = self
                .held
                .lock()
                .iter()
                .any(|(holder, ports)| *holder != lb && ports.iter().any(is_awaited));
            if !must_wait || !may_wait || Instant::now() > give_up {
                let (mut others, mut takes_over) = (Vec::new(), false);
                for address in addresses.iter().filter(|address| !is_offered(address)) {
                    if is_being_taken_over(*address, account).await {
                        takes_over = true;
                    } else {
                        others.push((*address, false));
                    }
                }
                return ports::check(&others, may_wait)
                    .await
                    .map(|()| Claim { offers, takes_over });
            }
            sleep(Duration::from_millis(5)).await;
        }
    }
}
