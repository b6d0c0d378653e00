//! Finds members in A, AAAA and SRV records.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ProtocolConfig, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{RData, Record, RecordType};
use hickory_resolver::system_conf::read_system_conf;
use lbctl_api::value::{Address, Endpoint, Port, Weight};

use super::steps::{Answer, Standing, Targets};

const TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUPS_AT_ONCE: usize = 16;

/// Over UDP, Consul leaves records out and does not say so.
pub fn needs_tcp(name: &str) -> bool {
    name.trim_end_matches('.').to_lowercase().ends_with(".consul")
}

/// Without `server`, follows /etc/resolv.conf. Blocks.
pub fn resolver(server: Option<SocketAddr>, only_tcp: bool) -> Result<TokioResolver, String> {
    let (mut config, options) = match server {
        None => {
            read_system_conf().map_err(|error| format!("cannot read /etc/resolv.conf: {error}"))?
        }
        Some(address) => {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server.connections.iter_mut().for_each(|it| it.port = address.port());
            (ResolverConfig::from_name_servers(vec![server]), Default::default())
        }
    };
    for server in config.name_servers.iter_mut().filter(|_| only_tcp) {
        server.connections.retain(|it| matches!(it.protocol, ProtocolConfig::Tcp));
    }
    let mut builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        .with_options(options);
    let options = builder.options_mut();
    // Each source is asked again when its TTL is over, so a cache could only delay it.
    (options.cache_size, options.timeout, options.try_tcp_on_error) = (0, TIMEOUT, true);
    builder.build().map_err(|error| error.to_string())
}

/// The answers, and then the additional records. A name that does not exist has none.
async fn records(
    resolver: &TokioResolver,
    name: &str,
    kind: RecordType,
) -> Result<[Vec<Record>; 2], String> {
    match resolver.lookup(name, kind).await {
        Ok(found) => Ok([found.answers().into(), found.additionals().into()]),
        Err(error) if error.is_no_records_found() => Ok(Default::default()),
        Err(error) => Err(format!("the lookup of {name} failed: {error}")),
    }
}

async fn address_records(resolver: &TokioResolver, name: &str) -> Result<Vec<Record>, String> {
    let ([old, _], [new, _]) = tokio::try_join!(
        records(resolver, name, RecordType::A),
        records(resolver, name, RecordType::AAAA)
    )?;
    Ok([old, new].concat())
}

fn endpoint(ip: IpAddr, port: Port) -> Endpoint {
    Endpoint { address: Address::Ip(ip.into()), port }
}

fn shortest_life<'a>(records: impl Iterator<Item = &'a Record>) -> Duration {
    Duration::from_secs(records.map(|it| it.ttl).min().unwrap_or_default().into())
}

pub async fn addresses(resolver: &TokioResolver, name: &str, port: Port) -> Answer {
    let records = address_records(resolver, name).await?;
    let targets = records
        .iter()
        .filter_map(|it| it.data.ip_addr())
        .map(|ip| (endpoint(ip, port), Standing::default()));
    Ok((targets.collect(), shortest_life(records.iter())))
}

/// SRV weights go up to 65535, and one of 0 is still to be used now and then.
fn scaled(weight: u16, heaviest: u16) -> Weight {
    let share = u32::from(weight) * 256 / u32::from(heaviest.max(256));
    Weight::new(share.max(1) as u16).unwrap_or_default()
}

/// The records with the best priority are the members, and all others are backups.
pub async fn services(resolver: &TokioResolver, name: &str) -> Answer {
    let [answers, additional] = records(resolver, name, RecordType::SRV).await?;
    let services = answers
        .iter()
        .filter_map(|it| if let RData::SRV(srv) = &it.data { Some(srv.clone()) } else { None });
    let services: Vec<_> = services.filter(|it| !it.target.is_root()).collect();
    let (best, heaviest) =
        (services.iter().map(|it| it.priority).min(), services.iter().map(|it| it.weight).max());
    let mut sent = std::collections::HashMap::<_, Vec<_>>::new();
    additional.into_iter().for_each(|it| sent.entry(it.name.clone()).or_default().push(it));
    let sent = &sent;
    let locate = |service: hickory_resolver::proto::rr::rdata::SRV| async move {
        let records = match sent.get(&service.target) {
            Some(records) => records.clone(),
            None => address_records(resolver, &service.target.to_ascii()).await?,
        };
        Ok::<_, String>((service, records))
    };
    let (mut located, mut targets, mut life) = (
        stream::iter(services).map(locate).buffered(LOOKUPS_AT_ONCE),
        Targets::new(),
        shortest_life(answers.iter()),
    );
    while let Some((service, records)) = located.next().await.transpose()? {
        let standing = Standing {
            weight: scaled(service.weight, heaviest.unwrap_or_default()),
            backup: Some(service.priority) != best,
        };
        let ips: Vec<_> = records.iter().filter_map(|it| it.data.ip_addr()).collect();
        // One server with both kinds of address must not count twice.
        let preferred = ips.iter().filter(|ip| ip.is_ipv4() || ips.iter().all(IpAddr::is_ipv6));
        targets.extend(
            preferred.filter_map(|ip| Some((endpoint(*ip, Port::new(service.port)?), standing))),
        );
        life = if records.is_empty() { life } else { life.min(shortest_life(records.iter())) };
    }
    Ok((targets, life))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_keep_their_proportions_and_none_is_zero() {
        let weights = [(0, 0), (60, 100), (1000, 4000), (65535, 65535), (1, 65535)];
        assert_eq!(
            weights.map(|(weight, heaviest)| scaled(weight, heaviest).get()),
            [1, 60, 64, 256, 1]
        );
    }
}
