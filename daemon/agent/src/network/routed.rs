//! The addresses and routes of a load balancer that its host routes to. Neighbours are fixed, so
//! that neither end of the link waits for ARP.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures_util::TryStreamExt;
use lbctl_api::value::Ip;
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteScope,
};
use rtnetlink::{Handle, RouteMessageBuilder};

use super::frames::Mac;
use super::namespace::{Namespace, find_link, mac_of, on_host, own_link, refused};

/// BIRD announces every route in this table of the host's kernel.
pub const TABLE: u32 = 7443;

/// An address that only one link of one namespace knows. `.1` stands for the host.
pub fn link_local(like: Ip, last: u8) -> IpAddr {
    match like.get() {
        IpAddr::V4(_) => Ipv4Addr::new(169, 254, 0, last).into(),
        IpAddr::V6(_) => Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, last.into()).into(),
    }
}

fn full_length(ip: IpAddr) -> u8 {
    if ip.is_ipv4() { 32 } else { 128 }
}

/// A route to one address on a link.
pub fn route_to(ip: IpAddr, link: u32) -> io::Result<RouteMessageBuilder<IpAddr>> {
    let route = RouteMessageBuilder::<IpAddr>::new().destination_prefix(ip, full_length(ip));
    Ok(route.map_err(io::Error::other)?.output_interface(link).scope(RouteScope::Link))
}

pub async fn add_neighbour(handle: &Handle, link: u32, ip: IpAddr, mac: Mac) -> io::Result<()> {
    handle
        .neighbours()
        .add(link, ip)
        .link_layer_address(&mac.0)
        .replace()
        .execute()
        .await
        .map_err(refused)
}

/// Connects both ends of the link. `own` is where the proxy's connections come from, and `mss`
/// keeps clients' segments small enough for the tunnel.
pub async fn connect(
    namespace: &Namespace,
    (link, host_mac): (String, Mac),
    (own, vips): (Ip, &[Ip]),
    mss: u32,
) -> io::Result<()> {
    let all = Vec::from_iter([own].iter().chain(vips).map(|ip| ip.get()));
    let (addresses, gateway) = (all.clone(), link_local(own, 1));
    let inside = namespace.inside(async move |handle| {
        let link = own_link(handle).await?;
        let index = link.header.index;
        for ip in addresses {
            let mut request = handle.address().add(index, ip, full_length(ip)).replace();
            request.message_mut().header.flags = AddressHeaderFlags::Nodad;
            request.execute().await.map_err(refused)?;
        }
        add_neighbour(handle, index, gateway, host_mac).await?;
        let route = RouteMessageBuilder::<IpAddr>::new()
            .destination_prefix(own.any().get(), 0)
            .and_then(|route| route.gateway(gateway)?.pref_source(own.get()));
        let mut route = route.map_err(io::Error::other)?.output_interface(index).onlink().build();
        route.attributes.push(RouteAttribute::Metrics(vec![RouteMetric::Advmss(mss)]));
        handle.route().add(route).replace().execute().await.map_err(refused)?;
        mac_of(&link).ok_or_else(|| io::Error::other("its link has no address"))
    });
    let (mac, name) = (inside.await?, link.clone());
    on_host(async move |handle| {
        let index = find_link(handle, &name).await.ok_or(io::ErrorKind::NotFound)?.header.index;
        for ip in all {
            add_neighbour(handle, index, ip, mac).await?;
            handle
                .route()
                .add(route_to(ip, index)?.build())
                .replace()
                .execute()
                .await
                .map_err(refused)?;
        }
        Ok(())
    })
    .await?;
    announce(&link, &[own], Some(1)).await
}

/// Has BIRD announce `addresses` with `metric`, of which routers prefer the lowest. None withdraws
/// them. The routes go with their link.
pub async fn announce(link: &str, addresses: &[Ip], metric: Option<u32>) -> io::Result<()> {
    let (link, addresses) = (link.to_owned(), addresses.to_vec());
    on_host(async move |handle| {
        let Some(link) = find_link(handle, &link).await else { return Ok(()) };
        for ip in addresses.into_iter().map(Ip::get) {
            let route = || route_to(ip, link.header.index).map(|it| it.table_id(TABLE));
            if let Some(metric) = metric {
                handle
                    .route()
                    .add(route()?.priority(metric).build())
                    .replace()
                    .execute()
                    .await
                    .map_err(refused)?;
            }
            let is_outdated = |route: &RouteMessage| {
                let has = |attribute| route.attributes.contains(&attribute);
                has(RouteAttribute::Table(TABLE))
                    && has(RouteAttribute::Destination(RouteAddress::from(ip)))
                    && metric.is_none_or(|it| !has(RouteAttribute::Priority(it)))
            };
            let any = RouteMessageBuilder::<IpAddr>::new()
                .destination_prefix(Ip::from(ip).any().get(), 0);
            let mut wanted = any.map_err(io::Error::other)?.build();
            wanted.attributes.clear();
            let all = handle
                .route()
                .get(wanted)
                .execute()
                .try_filter(|it| std::future::ready(is_outdated(it)));
            for route in all.try_collect::<Vec<_>>().await.map_err(refused)? {
                handle.route().del(route).execute().await.map_err(refused)?;
            }
        }
        Ok(())
    })
    .await
}
