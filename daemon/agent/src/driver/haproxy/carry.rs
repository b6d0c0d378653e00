//! Carries stick tables and rate counts across a reload.
//!
//! HAProxy's own transfer comes after the first requests, and not at all if the old worker is only
//! a few seconds old. So each table is also written as a map, which the new worker reads at start.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::io;
use std::net::IpAddr;

use lbctl_api::model::PoolId;
use lbctl_api::value::{RateLimit, Timestamp};

use super::files::map_file;
use super::model::{Proxy, Shape};
use super::runtime::Session;
use crate::driver::rundir::RunDir;

type Table = HashMap<String, u64>;
/// For each pool, the server number of each key.
pub type StickTables = BTreeMap<PoolId, Table>;

/// One line of `show table`: its key, and the value of the column that begins with `column`.
fn entry(line: &str, column: &str) -> Option<(String, u64)> {
    let field = |name: &str| {
        Some(line.split_whitespace().find(|word| word.starts_with(name))?.split_once('=')?.1)
    };
    // Assets are addresses or hashes. Anything else must not reach a command.
    let key = field("key=")
        .filter(|key| key.chars().all(|c| c.is_ascii_hexdigit() || c == ':' || c == '.'))?;
    let key =
        key.parse().map_or_else(|_| key.to_owned(), |ip: IpAddr| ip.to_canonical().to_string());
    Some((key, field(column)?.parse().ok().filter(|number| *number > 0)?))
}

async fn read(session: &mut Session, id: impl Display, column: &str) -> io::Result<Table> {
    Ok(session
        .ask(&format!("show table {id}"))
        .await?
        .lines()
        .filter_map(|line| entry(line, column))
        .collect())
}

/// The map of a rate limit: for each client, the time in milliseconds at which its requests so far
/// will have drained away. `earlier` is the map that the old worker started with.
fn drain_times(counts: Table, earlier: &str, [old, new]: [RateLimit; 2], now: u64) -> String {
    let spacing = |limit: RateLimit| limit.period.millis() as f64 / f64::from(limit.requests);
    let mut owed: BTreeMap<_, _> =
        counts.into_iter().map(|(key, count)| (key, count as f64)).collect();
    for (key, time) in earlier
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(key, _)| key.parse::<IpAddr>().is_ok())
    {
        if let Some(left) = time.parse::<u64>().ok().and_then(|time| time.checked_sub(now)) {
            *owed.entry(key.into()).or_default() += left as f64 / spacing(old);
        }
    }
    // HAProxy itself forgets any count within two periods.
    let time = |count: f64| now + ((count * spacing(new)) as u64).min(2 * new.period.millis());
    owed.into_iter().map(|(key, count)| format!("{key} {}\n", time(count))).collect()
}

/// HAProxy refuses a config whose maps are missing.
pub async fn create_maps(dir: &RunDir, shape: &Shape) -> io::Result<()> {
    for name in shape.tables().map(map_file).collect::<Vec<_>>() {
        if !dir.has(&name).await {
            dir.write(&name, "").await?;
        }
    }
    Ok(())
}

/// Writes the maps from the old worker's tables. Call this at the last moment before the reload.
pub async fn write_maps(
    dir: &RunDir,
    session: &mut Session,
    old: &Proxy,
    new: &Proxy,
) -> io::Result<StickTables> {
    let before: HashMap<_, _> =
        old.shape.frontends.iter().flat_map(|(id, it)| it.limits(*id)).collect();
    let limits: Vec<_> = new.shape.frontends.iter().flat_map(|(id, it)| it.limits(*id)).collect();
    // Replicas get their counts from their peers, of which the old worker is one.
    for (table, is) in limits.into_iter().filter(|_| new.shape.replicas.is_none()) {
        let Some(&was) = before.get(&table) else { continue };
        let (counts, earlier) =
            (read(session, &table, "http_req_rate").await?, dir.read(&map_file(&table)).await);
        let now = Timestamp::now().unix_millis().cast_unsigned();
        let map = (was.period == is.period)
            .then(|| drain_times(counts, &earlier.unwrap_or_default(), [was, is], now));
        dir.write(&map_file(&table), map.unwrap_or_default()).await?;
    }
    let mut tables = StickTables::new();
    for (pool, backend) in
        new.shape.backends.iter().filter(|(_, backend)| backend.has_stick_table())
    {
        let is_kept =
            old.shape.backends.get(pool).is_some_and(|was| was.persistence == backend.persistence);
        let table =
            if is_kept { read(session, pool.uuid(), "server_id").await? } else { Table::new() };
        let names: HashMap<_, _> =
            new.servers_of(*pool).map(|(id, it)| (u64::from(it.number), it.name(id))).collect();
        let map: String = table
            .iter()
            .filter_map(|(key, number)| Some(format!("{key} {}\n", names.get(number)?)))
            .collect();
        dir.write(&map_file(pool), map).await?;
        tables.extend(is_kept.then_some((*pool, table)));
    }
    Ok(tables)
}

/// Adds the clients that came to the old worker while the new one was starting.
pub async fn add_latecomers(old: &mut Session, tables: &mut StickTables) -> io::Result<()> {
    for (pool, table) in tables {
        table.extend(read(old, pool.uuid(), "server_id").await?);
    }
    Ok(())
}

/// Fills the new worker's stick tables, after which it needs their maps no more.
pub async fn restore(session: &mut Session, tables: StickTables) -> io::Result<()> {
    for (pool, entries) in tables.into_iter().filter(|(_, entries)| !entries.is_empty()) {
        let present = read(session, pool.uuid(), "server_id").await?;
        for (key, number) in entries.iter().filter(|(key, _)| !present.contains_key(*key)) {
            let mapped = key.parse().map_or_else(
                |_| key.clone(),
                |ip: std::net::Ipv4Addr| ip.to_ipv6_mapped().to_string(),
            );
            session.ask(&format!("set table {pool} key {mapped} data.server_id {number}")).await?;
        }
        session.ask(&format!("clear map {}", map_file(pool))).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_add_up_over_reloads_and_drain_at_the_rate_of_the_limit() {
        let limit: RateLimit = "10/10s".parse().unwrap();
        let line = "0x1: key=::ffff:192.0.2.1 use=0 exp=9000 http_req_rate(10000)=4";
        let counts =
            Table::from_iter(entry(line, "http_req_rate").into_iter().chain([("::1".into(), 900)]));
        let earlier = "192.0.2.1 103000\n192.0.2.2 99000\n";
        assert_eq!(
            drain_times(counts, earlier, [limit; 2], 100_000),
            "192.0.2.1 107000\n::1 120000\n"
        );
    }
}
