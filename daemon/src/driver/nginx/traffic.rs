//! nginx keeps no figures. Totals are added up from its log, and open connections read from /proc.

use lbctl_api::model::*;
use lbctl_api::rpc::LogLine;
use std::collections::HashMap;
use std::collections::HashSet;
use std::fs;
use std::net::IpAddr;
use std::net::SocketAddr;
use uuid::Uuid;

/// Shared with the task that reads the log.
#[derive(Default)]
pub struct Tally {
    /// By resource; the nil id is the whole load balancer's.
    pub totals: HashMap<Uuid, Counters>,
    /// For each listener: its pool, and whether it is logged.
    listeners: HashMap<Uuid, (Option<PoolId>, bool)>,
    members: HashMap<(PoolId, SocketAddr), MemberId>,
}

impl Tally {
    pub fn follow(&mut self, tree: &Tree, places: &super::config::Places) {
        let ids: HashSet<_> = tree.ids().chain([Uuid::nil()]).collect();
        self.totals.retain(|id, _| ids.contains(id));
        self.listeners = tree
            .listeners
            .iter()
            .map(|it| (it.id.uuid(), (it.spec.default_pool_id, it.spec.access_log)))
            .collect();
        self.members = tree
            .members()
            .filter_map(|it| Some(((it.spec.pool_id, *places.get(&it.id)?.as_ref().ok()?), it.id)))
            .collect();
    }

    /// Says whether the line belongs in the access log.
    pub fn count(&mut self, line: &mut LogLine) -> bool {
        let Some((listener, (pool, is_logged))) =
            line.listener.parse().ok().and_then(|id: Uuid| Some((id, *self.listeners.get(&id)?)))
        else {
            return false;
        };
        let member =
            pool.zip(line.member.parse().ok()).and_then(|key| self.members.get(&key).copied());
        let connection_errors = (line.status.take() >= Some(500)).into();
        let counted = Counters {
            total_connections: 1,
            bytes_in: line.bytes_in,
            bytes_out: line.bytes_out,
            connection_errors,
            ..Counters::default()
        };
        for id in [Some(Uuid::nil()), Some(listener), pool.map(Id::uuid), member.map(Id::uuid)]
            .into_iter()
            .flatten()
        {
            *self.totals.entry(id).or_default() += counted;
        }
        member.into_iter().for_each(|id| line.member = id.to_string());
        is_logged
    }
}

fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word = |index: usize| {
        u32::from_str_radix(ip.get(index * 8..index * 8 + 8)?, 16).ok().map(u32::to_ne_bytes)
    };
    let bytes: Vec<_> = (0..4).map_while(word).flatten().collect();
    let ip = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))
        .ok()?;
    Some((ip, u16::from_str_radix(port, 16).ok()?).into())
}

/// How many sockets these processes have to each peer, and whether by UDP. Blocks.
pub fn peers(pids: &[i32]) -> HashMap<(SocketAddr, bool), u64> {
    let descriptors = pids
        .iter()
        .filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok())
        .flatten()
        .flatten();
    let inode = |entry: fs::DirEntry| {
        Some(
            fs::read_link(entry.path())
                .ok()?
                .to_str()?
                .strip_prefix("socket:[")?
                .trim_end_matches(']')
                .to_owned(),
        )
    };
    let (own, mut peers): (HashSet<_>, _) =
        (descriptors.filter_map(inode).collect(), HashMap::new());
    for table in ["tcp", "tcp6", "udp", "udp6"] {
        let text = pids
            .iter()
            .find_map(|pid| fs::read_to_string(format!("/proc/{pid}/net/{table}")).ok())
            .unwrap_or_default();
        for line in text.lines() {
            let mut words = line.split_whitespace();
            if let (Some(peer), Some(true)) =
                (words.nth(2).and_then(address), words.nth(6).map(|inode| own.contains(inode)))
            {
                *peers.entry((peer, table.starts_with("udp"))).or_default() += 1;
            }
        }
    }
    peers
}
