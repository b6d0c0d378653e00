//! An unnamed network namespace. The namespace lasts only while the agent or a process holds it.
//! Its addresses go with it, so nothing needs cleaning up.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use futures_util::TryStreamExt;
use lbctl_api::value::{Cidr, Ip};
use nix::sched::{CloneFlags, unshare};
use rtnetlink::packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope,
};
use rtnetlink::packet_route::link::{LinkAttribute, LinkMessage};
use rtnetlink::{Handle, LinkUnspec, RouteMessageBuilder};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::time::timeout;

use super::frames::Mac;

/// The one link in each namespace.
pub const LINK: &str = "eth0";

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Namespace(pub Arc<OwnedFd>);

/// Runs `work` on a new thread. The thread is never reused, because it may have entered a
/// namespace.
async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (send, done) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("netns".into()).spawn(move || drop(send.send(work())))?;
    timeout(TIMEOUT, done).await?.map_err(io::Error::other)?
}

/// Runs netlink requests. Blocks, because the kernel handles each request inside the call that
/// sends it.
fn netlink<T>(work: impl AsyncFnOnce(&Handle) -> io::Result<T>) -> io::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        work(&handle).await
    })
}

pub async fn on_host<T: Send + 'static>(
    work: impl AsyncFnOnce(&Handle) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    on_own_thread(|| netlink(work)).await
}

pub fn refused(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(reply) => reply.to_io(),
        other => io::Error::other(other),
    }
}

pub async fn find_link(handle: &Handle, name: &str) -> Option<LinkMessage> {
    handle.link().get().match_name(name).execute().try_next().await.ok().flatten()
}

pub fn mac_of(link: &LinkMessage) -> Option<Mac> {
    link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::Address(bytes) => bytes.as_slice().try_into().ok().map(Mac),
        _ => None,
    })
}

pub async fn own_link(handle: &Handle) -> io::Result<LinkMessage> {
    find_link(handle, LINK).await.ok_or_else(|| io::Error::other("its link is gone"))
}

async fn addresses_on(
    handle: &Handle,
    link: &LinkMessage,
) -> io::Result<Vec<(Ip, AddressMessage)>> {
    let all: Vec<_> = handle
        .address()
        .get()
        .set_link_index_filter(link.header.index)
        .execute()
        .try_collect()
        .await
        .map_err(refused)?;
    let with_ip = |message: AddressMessage| {
        let ip = message
            .attributes
            .iter()
            .find_map(|it| if let AddressAttribute::Address(ip) = it { Some(*ip) } else { None })?;
        (message.header.scope == AddressScope::Universe).then_some((ip.into(), message))
    };
    Ok(all.into_iter().filter_map(with_ip).collect())
}

impl Namespace {
    pub async fn create() -> io::Result<Self> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            netlink(async |handle| {
                handle
                    .link()
                    .set(LinkUnspec::new_with_name("lo").up().build())
                    .execute()
                    .await
                    .map_err(refused)
            })?;
            Ok(Self(Arc::new(File::open("/proc/thread-self/ns/net")?.into())))
        })
        .await
    }

    /// The network namespace of a process. None if that is the agent's own namespace.
    pub async fn of_process(pid: i32) -> io::Result<Option<Self>> {
        on_own_thread(move || {
            let theirs = File::open(format!("/proc/{pid}/ns/net"))?;
            Ok((theirs.metadata()?.ino() != fs::metadata("/proc/self/ns/net")?.ino())
                .then(|| Self(Arc::new(theirs.into()))))
        })
        .await
    }

    pub async fn enter<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let fd = self.0.clone();
        on_own_thread(move || {
            move_into_link_name_space(fd.as_fd(), Some(LinkNameSpaceType::Network))
                .map_err(io::Error::from)
                .and_then(|()| work())
        })
        .await
    }

    pub async fn inside<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Handle) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.enter(|| netlink(work)).await
    }

    /// The link's hardware address, and its IP addresses.
    pub async fn addresses(&self) -> io::Result<(Option<Mac>, Vec<Ip>)> {
        self.inside(async |handle| {
            let link = own_link(handle).await?;
            Ok((
                mac_of(&link),
                addresses_on(handle, &link).await?.into_iter().map(|(ip, _)| ip).collect(),
            ))
        })
        .await
    }

    /// Brings the link up with `addresses` and no other.
    pub async fn claim(
        &self,
        mac: Mac,
        addresses: Vec<Ip>,
        cidr: Cidr,
        gateway: Option<Ip>,
    ) -> io::Result<()> {
        self.release(None).await?;
        self.inside(async move |handle| {
            let index = own_link(handle).await?.header.index;
            handle
                .link()
                .set(LinkUnspec::new_with_index(index).address(mac.0.into()).up().build())
                .execute()
                .await
                .map_err(refused)?;
            for ip in addresses {
                let mut request = handle.address().add(index, ip.get(), cidr.prefix()).replace();
                // Skip duplicate address detection. The address has just been probed, and would be
                // unusable while the kernel probed it again.
                request.message_mut().header.flags = AddressHeaderFlags::Nodad;
                request.execute().await.map_err(refused)?;
            }
            let Some(gateway) = gateway else { return Ok(()) };
            let route = RouteMessageBuilder::<IpAddr>::new()
                .destination_prefix(gateway.any().get(), 0)
                .and_then(|route| route.gateway(gateway.get()));
            let route = route.map_err(io::Error::other)?.output_interface(index).build();
            handle.route().add(route).replace().execute().await.map_err(refused)
        })
        .await
    }

    /// Whether the kernel is still sending data of connections that have been closed.
    pub async fn has_unsent_data(&self) -> io::Result<bool> {
        self.enter(|| {
            let tables = ["tcp", "tcp6"]
                .map(|name| fs::read_to_string(format!("/proc/thread-self/net/{name}")));
            let queues = tables.iter().flatten().flat_map(|it| it.lines().skip(1));
            let mut unsent = queues.filter_map(|line| {
                u64::from_str_radix(line.split_whitespace().nth(4)?.get(..8)?, 16).ok()
            });
            // The end of a connection counts as one byte.
            Ok(unsent.any(|bytes| bytes > 1))
        })
        .await
    }

    /// Removes the addresses in `only`, or all addresses if `only` is None.
    pub async fn release(&self, only: Option<Vec<Ip>>) -> io::Result<()> {
        self.inside(async move |handle| {
            let Some(link) = find_link(handle, LINK).await else { return Ok(()) };
            // Delete in reverse order: deleting a subnet's first address deletes the others too.
            for (ip, message) in addresses_on(handle, &link).await?.into_iter().rev() {
                if only.as_ref().is_none_or(|only| only.contains(&ip)) {
                    handle.address().del(message).execute().await.map_err(refused)?;
                }
            }
            Ok(())
        })
        .await
    }
}
