//! Finds out who has an address on a network, and announces addresses.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use lbctl_api::value::Ip;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, bind, socket};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, SendFlags};
use tokio::task::spawn_blocking;

use super::frames;
use super::frames::Mac;
use super::namespace::{LINK, Namespace};

/// How long to wait after each of three probes.
pub const THOROUGH: Duration = Duration::from_millis(60);
/// A shorter wait, for an address whose previous holder has just confirmed releasing it.
pub const BRIEF: Duration = Duration::from_millis(2);

pub struct PacketSocket {
    socket: OwnedFd,
    mac: Mac,
}

impl PacketSocket {
    /// Opens a raw socket on `device`. Without a `protocol`, the socket can only send.
    fn open(device: &str, protocol: Option<SockProtocol>) -> io::Result<Self> {
        let mut links =
            nix::ifaddrs::getifaddrs()?.filter(|interface| interface.interface_name == device);
        let link = links.find_map(|interface| interface.address?.as_link_addr().copied());
        let link = link.ok_or_else(|| io::Error::other(format!("there is no bridge {device}")))?;
        let socket = socket(
            AddressFamily::Packet,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
            protocol,
        )?;
        bind(socket.as_raw_fd(), &link)?;
        Ok(Self { socket, mac: Mac(link.addr().unwrap_or_default()) })
    }

    fn send(&self, frame: Option<Vec<u8>>) -> io::Result<()> {
        rustix::net::send(&self.socket, &frame.unwrap_or_default(), SendFlags::empty())?;
        Ok(())
    }

    /// Ends early once `hear` has had enough, and says whether it has.
    fn listen(
        &self,
        time_limit: Duration,
        mut hear: impl FnMut(Ip, Mac) -> bool,
    ) -> io::Result<bool> {
        let (until, mut frame) = (Instant::now() + time_limit, [0; 256]);
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            poll(
                &mut [PollFd::new(&self.socket, PollFlags::IN)],
                Timespec::try_from(left).ok().as_ref(),
            )?;
            if let Ok((length, _)) = rustix::net::recv(&self.socket, &mut frame, RecvFlags::empty())
                && frames::claim(&frame[..length]).is_some_and(|(ip, mac)| hear(ip.into(), mac))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Closes the socket on another thread, because closing takes tens of milliseconds.
    fn close(self) {
        std::thread::spawn(move || drop(self));
    }
}

/// Everyone who answers for any of `addresses`, which are all of one IP version.
pub async fn find_holders(
    device: &str,
    addresses: Vec<Ip>,
    time_limit: Duration,
) -> io::Result<BTreeSet<(Ip, Mac)>> {
    ask(device, addresses, time_limit, false).await
}

/// One of `addresses` that answers. The first is asked for alone at first, to spare the network.
pub async fn find_any(
    device: &str,
    addresses: Vec<Ip>,
    time_limit: Duration,
) -> io::Result<Option<(Ip, Mac)>> {
    Ok(ask(device, addresses, time_limit, true).await?.pop_first())
}

async fn ask(
    device: &str,
    addresses: Vec<Ip>,
    time_limit: Duration,
    is_one_enough: bool,
) -> io::Result<BTreeSet<(Ip, Mac)>> {
    let Some(first) = addresses.first() else { return Ok(BTreeSet::new()) };
    let (device, is_ipv4) = (device.to_owned(), first.get().is_ipv4());
    let asked = spawn_blocking(move || {
        let (wire, mut holders) =
            (PacketSocket::open(&device, Some(SockProtocol::EthAll))?, BTreeSet::new());
        socket2::SockRef::from(&wire.socket).attach_filter(&only_neighbour_traffic(is_ipv4))?;
        for round in 0..3 {
            let count = if is_one_enough && round == 0 { 1 } else { addresses.len() };
            addresses
                .iter()
                .take(count)
                .try_for_each(|ip| wire.send(frames::probe(wire.mac, ip.get())))?;
            let hear = |ip, mac| {
                holders.extend(addresses.contains(&ip).then_some((ip, mac)));
                is_one_enough && !holders.is_empty()
            };
            if wire.listen(time_limit, hear)? {
                break;
            }
        }
        wire.close();
        Ok(holders)
    });
    asked.await?
}

/// A BPF filter that passes only ARP or neighbour discovery, so that other traffic cannot fill the
/// socket's buffer.
fn only_neighbour_traffic(is_ipv4: bool) -> [socket2::SockFilter; 4] {
    const LOAD_HALF: u16 = 0x28;
    const JUMP_IF_EQUAL: u16 = 0x15;
    const RETURN: u16 = 0x06;
    // The frame's type is ARP; or the next header is ICMPv6 and the hop limit 255.
    let (offset, value) = if is_ipv4 { (12, 0x0806) } else { (20, 0x3aff) };
    [(LOAD_HALF, 0, offset), (JUMP_IF_EQUAL, 1, value), (RETURN, 0, 256), (RETURN, 0, 0)]
        .map(|(code, otherwise, operand)| socket2::SockFilter::new(code, 0, otherwise, operand))
}

pub async fn announce(namespace: &Namespace, addresses: Vec<Ip>) -> io::Result<()> {
    namespace.enter(move || tell(|own| addresses.iter().map(|ip| (*ip, own)).collect())).await
}

/// Announces the new `holders` of the addresses, so that neighbours send traffic to them.
pub async fn refer(namespace: &Namespace, holders: BTreeSet<(Ip, Mac)>) -> io::Result<()> {
    namespace.enter(move || tell(|_| holders)).await
}

fn tell(holders: impl FnOnce(Mac) -> BTreeSet<(Ip, Mac)>) -> io::Result<()> {
    let wire = PacketSocket::open(LINK, None)?;
    for (ip, holder) in holders(wire.mac) {
        wire.send(frames::announcement(wire.mac, ip.get(), holder))?;
    }
    wire.close();
    Ok(())
}
