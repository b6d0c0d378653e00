//! Keeps connections alive when routers send them to another host of the same load balancer.
//!
//! A segment that belongs to no connection here is copied to all the other hosts, over VXLAN. The
//! one that has the connection takes it, and says so now and then. The kernel's reset is held back,
//! until nobody has owned up to several segments. All of this runs in the kernel, with no `lbd`.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use futures_util::StreamExt;
use lbctl_api::link::Replicas;
use lbctl_api::model::TUNNEL_PORT as PORT;
use lbctl_api::value::Ip;
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::neighbour::NeighbourFlags;
use rtnetlink::{Handle, LinkVxlan};
use rustix::thread::CapabilitySet;

use super::frames::Mac;
use super::namespace::{Namespace, find_link, refused};
use super::routed::{add_neighbour, link_local, route_to};
use crate::process;

const LINK: &str = "peers";
/// The two kinds of copy, each with the last byte of its next hop and its frames' destination.
const QUESTION: (u8, Mac) = (2, Mac([0xff; 6]));
const ANSWER: (u8, Mac) = (3, Mac([3, 0, 0, 0, 0, 1]));

pub fn program() -> Option<PathBuf> {
    process::locate(Path::new("nft"))
}

/// What is left of 1,500 bytes inside the tunnel: for a packet, and for a TCP segment's data.
pub fn mtu_and_mss(own: Ip) -> (u32, u32) {
    if own.get().is_ipv4() { (1450, 1410) } else { (1430, 1370) }
}

/// A socket inherits the mark of its first packet, which tells a connection from a listener. A flush
/// keeps the sets, and so the count of unanswered segments.
fn rules(Replicas { own, peers }: &Replicas, vips: &[Ip]) -> String {
    let list = |all: &[Ip]| Vec::from_iter(all.iter().map(Ip::to_string)).join(", ");
    let (ip, kind, too_big) = match own.get() {
        IpAddr::V4(_) => ("ip", "ipv4_addr", "icmp type destination-unreachable"),
        IpAddr::V6(_) => ("ip6", "ipv6_addr", "icmpv6 type packet-too-big"),
    };
    let (vips, friends) = (list(vips), list(&[peers, &[*own][..]].concat()));
    let [ask, answer] = [QUESTION, ANSWER]
        .map(|(last, _)| format!("dup to {} device {LINK}", link_local(*own, last)));
    let (from, to) = (
        format!("{ip} saddr . tcp sport . tcp dport"),
        format!("{ip} daddr . tcp dport . tcp sport"),
    );
    let (set, answer_mac) =
        (format!("type {kind} . inet_service . inet_service; flags dynamic; size 65536"), ANSWER.1);
    let if_alone = if peers.is_empty() { "accept" } else { "" };
    format!(
        "table {ip} handover
flush table {ip} handover
table {ip} handover {{
  set recent {{ {set}; timeout 2s; }}
  set unanswered {{ {set}; timeout 2m; }}
  chain incoming {{
    type filter hook prerouting priority mangle;
    {ip} saddr != {{ {friends} }} udp dport {PORT} drop
    {ip} saddr != {{ {friends} }} tcp flags & (syn | ack) == syn {ip} daddr {own} drop
    {ip} daddr != {{ {vips} }} accept
    iifname {LINK} goto copied
    meta mark set 1 {if_alone}
    tcp flags & (syn | ack) == syn accept
    socket mark 1 accept
    meta l4proto tcp {ask}
    {too_big} {ask}
  }}
  chain copied {{
    ether daddr {answer_mac} delete @unanswered {{ {from} }}
    ether daddr {answer_mac} drop
    socket mark 0 drop
    socket mark 1 {from} != @recent {answer} add @recent {{ {from} }}
    socket transparent 0 meta pkttype set host accept
    drop
  }}
  chain outgoing {{
    type filter hook output priority mangle;
    {ip} saddr {{ {vips} }} meta mark 0 tcp flags == rst goto unknown
  }}
  chain unknown {{
    {if_alone}
    {to} != @recent add @recent {{ {to} }} update @unanswered {{ {to} limit rate over 1/hour burst 3 packets }} accept
    drop
  }}
}}
"
    )
}

/// Has the tunnel send every frame to `peer` too. The library has no call that appends.
async fn add_peer(handle: &Handle, link: u32, peer: Ip) -> io::Result<()> {
    let mut entry = handle
        .neighbours()
        .add_bridge(link, &[0; 6])
        .flags(NeighbourFlags::Own)
        .destination(peer.get());
    let mut request =
        NetlinkMessage::from(RouteNetlinkMessage::NewNeighbour(entry.message_mut().clone()));
    request.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_APPEND;
    match handle.clone().request(request).map_err(refused)?.next().await.map(|reply| reply.payload)
    {
        Some(NetlinkPayload::Error(error)) if error.code.is_some() => Err(error.to_io()),
        _ => Ok(()),
    }
}

async fn make_link(handle: &Handle, Replicas { own, peers }: Replicas) -> io::Result<()> {
    if let Some(old) = find_link(handle, LINK).await {
        handle.link().del(old.header.index).execute().await.map_err(refused)?;
    }
    let link = LinkVxlan::new(LINK, 1).port(PORT).learning(false).mtu(mtu_and_mss(own).0).up();
    let link = match own.get() {
        IpAddr::V4(ip) => link.local(ip),
        IpAddr::V6(ip) => link.local6(ip),
    };
    handle.link().add(link.build()).execute().await.map_err(refused)?;
    let index = find_link(handle, LINK).await.ok_or(io::ErrorKind::NotFound)?.header.index;
    for (last, mac) in [QUESTION, ANSWER] {
        add_neighbour(handle, index, link_local(own, last), mac).await?;
        let route = route_to(link_local(own, last), index)?.build();
        handle.route().add(route).replace().execute().await.map_err(refused)?;
    }
    for peer in peers {
        add_peer(handle, index, peer).await?;
    }
    Ok(())
}

/// Makes the tunnel, in place of any that is there.
pub async fn open(namespace: &Namespace, replicas: &Replicas, vips: &[Ip]) -> io::Result<()> {
    let failed = |error: io::Error| {
        io::Error::other(format!("cannot make the tunnel to its other hosts: {error}"))
    };
    let own = replicas.clone();
    let make = namespace.inside(async |handle| {
        // Copies arrive on a link that does not lead back to their senders.
        for (name, value) in [
            ("tcp_fwmark_accept", "1"),
            ("conf/all/rp_filter", "0"),
            ("conf/default/rp_filter", "0"),
        ] {
            std::fs::write(format!("/proc/sys/net/ipv4/{name}"), value)?;
        }
        make_link(handle, own).await
    });
    make.await.map_err(failed)?;
    let mut nft = tokio::process::Command::new(
        program().ok_or_else(|| io::Error::other("nft is not installed"))?,
    );
    nft.arg(rules(replicas, vips));
    process::run(nft, CapabilitySet::NET_ADMIN, namespace.0.clone()).await.map_err(failed)
}
