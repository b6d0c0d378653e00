//! The interface driver that uses a veth pair, with one end on the host or in its bridge.

use std::io;
use std::os::fd::AsRawFd;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use lbctl_api::model::LbId;
use lbctl_api::value::HostName;
use rtnetlink::packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use rtnetlink::{LinkMessageBuilder, LinkUnspec, LinkVeth};
use twox_hash::XxHash64;

use super::frames::Mac;
use super::interface::InterfaceDriver;
use super::namespace::{LINK, Namespace, find_link, mac_of, on_host, refused};

pub struct Veth {
    /// Makes link names unique when two agents share a machine.
    pub host: HostName,
}

fn is_bridge(link: &LinkMessage) -> bool {
    link.attributes.iter().any(|attribute| match attribute {
        LinkAttribute::LinkInfo(info) => info.contains(&LinkInfo::Kind(InfoKind::Bridge)),
        _ => false,
    })
}

fn is_ours(link: &LinkMessage) -> bool {
    link.attributes.iter().any(|attribute| match attribute {
        LinkAttribute::IfName(name) => name.starts_with("lb") && name.contains('-'),
        _ => false,
    })
}

fn mtu_of(link: &LinkMessage) -> u32 {
    let mtu = link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::Mtu(mtu) => Some(*mtu),
        _ => None,
    });
    mtu.unwrap_or(1500)
}

#[async_trait]
impl InterfaceDriver for Veth {
    /// The MAC address identifies the link as ours. It starts with 0xfe because a bridge adopts the
    /// lowest address among its ports.
    fn host_end(&self, id: LbId) -> (String, Mac) {
        let [a, b, c, d, e, ..] =
            XxHash64::oneshot(0, format!("{id} {}", self.host).as_bytes()).to_be_bytes();
        (format!("lb{}-{a:02x}{b:02x}", id.short()), Mac([0xfe, a, b, c, d, e]))
    }

    async fn plug(&self, id: LbId, namespace: &Namespace, device: Option<&str>) -> io::Result<()> {
        let (name, mac) = self.host_end(id);
        let is_there =
            namespace.inside(async |handle| Ok(find_link(handle, LINK).await.is_some())).await?;
        if !is_there {
            self.unplug(id).await?;
        }
        let (device, fd) = (device.map(String::from), namespace.0.clone());
        on_host(async move |handle| {
            let (mut mtu, mut joined) = (1500, LinkUnspec::new_with_name(&name).up());
            if let Some(device) = device {
                let bridge = find_link(handle, &device).await.filter(is_bridge);
                let bridge = bridge
                    .ok_or_else(|| io::Error::other(format!("there is no bridge {device}")))?;
                (mtu, joined) = (mtu_of(&bridge), joined.controller(bridge.header.index));
            }
            if !is_there {
                let inner =
                    LinkUnspec::new_with_name(LINK).setns_by_fd(fd.as_raw_fd()).mtu(mtu).build();
                let pair = LinkMessageBuilder::<LinkVeth>::new_with_info_kind(InfoKind::Veth)
                    .name(&name)
                    .address(mac.0.into())
                    .mtu(mtu)
                    .set_info_data(InfoData::Veth(InfoVeth::Peer(inner)));
                handle.link().add(pair.build()).execute().await.map_err(refused)?;
            }
            handle.link().set(joined.build()).execute().await.map_err(refused)
        })
        .await?;
        namespace
            .inside(async |handle| {
                handle
                    .link()
                    .set(LinkUnspec::new_with_name(LINK).up().build())
                    .execute()
                    .await
                    .map_err(refused)
            })
            .await
    }

    async fn are_uplinks_down(&self, device: &str) -> io::Result<bool> {
        let device = device.to_owned();
        on_host(async move |handle| {
            let Some(bridge) = find_link(handle, &device).await else { return Ok(true) };
            let mut request = handle.link().get();
            request.message_mut().attributes.push(LinkAttribute::Controller(bridge.header.index));
            let ports: Vec<_> = request.execute().try_collect().await.map_err(refused)?;
            let uplinks: Vec<_> = ports.iter().filter(|port| !is_ours(port)).collect();
            Ok(!uplinks.is_empty()
                && uplinks.iter().all(|port| !port.header.flags.contains(LinkFlags::LowerUp)))
        })
        .await
    }

    async fn unplug(&self, id: LbId) -> io::Result<()> {
        let (name, mac) = self.host_end(id);
        on_host(async move |handle| {
            let Some(own) = find_link(handle, &name).await.filter(|link| mac_of(link) == Some(mac))
            else {
                return Ok(());
            };
            match handle.link().del(own.header.index).execute().await {
                // The link may have been deleted with its namespace in the meantime.
                Err(error) if find_link(handle, &name).await.is_some() => Err(refused(error)),
                _ => Ok(()),
            }
        })
        .await
    }
}
