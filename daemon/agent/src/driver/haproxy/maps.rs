//! The maps that HAProxy looks requests up in. A map can be replaced whole while HAProxy runs.
//!
//! A listener has one map, so that its routes change at one stroke. The longest key that begins a
//! request's key wins. No host can hold the marks that tell the kinds of key apart:
//!
//! | Key | Value |
//! |---|---|
//! | `HOST\|PATH` | the rank of the first route for a path as it was sent |
//! | `HOST?PATH` | the same, for a path in its one spelling |
//! | `@needs` | which lookups are needed, as the bits of [`Needs`] |
//! | `@.LABELS.` | the narrowest wildcard for a host, whose labels come last first |
//! | `@NUMBER/DRAW` | the id of a route's backend, by the first digits of a random number |

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lbctl_api::model::{CHALLENGE_PATH, ListenerId, PoolId, RuleType};
use lbctl_api::route::{HostKey, Lookup, with_wider};

use super::files::{CHALLENGE_MAP, MAINTENANCE_MAP, route_map};
use super::listener::Frontend;
use super::model::Shape;

use super::route::{ASK_MAP, Action, Route, Target, ranked};

pub type Map = BTreeMap<String, String>;

/// A split draws from this many numbers, which all have the same length: 10000 to 19999.
pub const DRAWS: u32 = 10_000;
const PAGE_PART: usize = 9000;
pub const NEEDS_KEY: &str = "@needs";
/// The backends that have no servers, for TCP and for HTTP. Their ids are 1 and 2.
pub const NO_POOL: [&str; 2] = ["lbd", "lbd_http"];

/// The work that a request must be put through, as bits.
pub struct Needs;

impl Needs {
    pub const HOST: u32 = 1;
    pub const WILDCARD: u32 = 2;
    pub const PATH: u32 = 4;
    pub const SEGMENTS: u32 = 8;

    pub fn lookup(host: &HostKey, is_by_segments: bool) -> u32 {
        let kind = match host {
            HostKey::Exact(_) => 0,
            HostKey::Under(_) => 1,
            HostKey::Any => 2,
        };
        16 << (2 * kind + u32::from(is_by_segments))
    }

    fn of(route: &Route) -> u32 {
        let bit = |is_needed: bool, bit| if is_needed { bit } else { 0 };
        let tests = |kind| route.matches.iter().any(|it| it.kind == kind);
        match &route.lookup {
            Some(Lookup { host, is_by_segments, path }) => {
                Self::lookup(host, *is_by_segments)
                    | bit(*host != HostKey::Any, Self::HOST)
                    | bit(matches!(host, HostKey::Under(_)), Self::WILDCARD)
                    | if *is_by_segments {
                        Self::SEGMENTS
                    } else {
                        bit(!path.is_empty(), Self::PATH)
                    }
            }
            None => {
                bit(tests(RuleType::Host), Self::HOST)
                    | bit(tests(RuleType::PathPrefix), Self::SEGMENTS)
            }
        }
    }
}

/// The fewest beginnings that cover the draws from `start` up to `end`.
fn beginnings(mut start: u32, end: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let size = [DRAWS, 1000, 100, 10, 1]
            .into_iter()
            .find(|size| start.is_multiple_of(*size) && start + size <= end)?;
        start += size;
        Some((DRAWS + start - size) / size)
    })
}

/// The id of each pool's first backend. Those of its other variants follow.
pub fn backend_ids(shape: &Shape) -> BTreeMap<PoolId, usize> {
    let ids = shape.backends.iter().scan(NO_POOL.len() + 1, |next, (id, it)| {
        Some((*id, std::mem::replace(next, *next + it.variants.len())))
    });
    ids.collect()
}

fn add_targets(
    map: &mut Map,
    number: u64,
    targets: &[Target],
    backend: impl Fn(Option<&Target>) -> usize,
) {
    // The first gets every draw that no other has.
    map.insert(format!("@{number}/"), backend(targets.first()).to_string());
    let (whole, mut sum) = (targets.iter().map(|it| it.weight).sum::<u32>(), 0);
    for (index, target) in targets.iter().enumerate() {
        let start = sum * DRAWS / whole;
        sum += target.weight;
        let draws = beginnings(start, sum * DRAWS / whole).filter(|_| index > 0);
        map.extend(
            draws.map(|draw| (format!("@{number}/{draw}"), backend(Some(target)).to_string())),
        );
    }
}

/// The longest key wins, so each key takes the rank of any earlier route whose key begins it.
fn first_matches(ranks: BTreeMap<String, u64>) -> Map {
    let mut shorter: Vec<(String, u64)> = Vec::new();
    let entry = |(key, rank): (String, u64)| {
        while shorter.pop_if(|(other, _)| !key.starts_with(&*other)).is_some() {}
        let rank = shorter.last().map_or(rank, |(_, other)| rank.min(*other));
        shorter.push((key.clone(), rank));
        (key, rank.to_string())
    };
    ranks.into_iter().map(entry).collect()
}

fn backend_id(
    frontend: &Frontend,
    ids: &BTreeMap<PoolId, usize>,
    target: Option<&Target>,
) -> usize {
    target
        .and_then(|it| Some(ids.get(&it.pool)? + it.variant))
        .unwrap_or(1 + usize::from(frontend.http))
}

/// A route with one backend saves its requests the second lookup.
fn is_direct(route: &Route) -> bool {
    route.lookup.is_some() && route.targets().len() < 2
}

/// Each route, with the value that `txn.route` has for its requests.
fn valued<'a>(
    frontend: &'a Frontend,
    ids: &BTreeMap<PoolId, usize>,
) -> impl Iterator<Item = (u64, &'a Route)> {
    ranked(&frontend.routes).map(|(rank, route)| {
        let backend = || backend_id(frontend, ids, route.targets().first()) as u64;
        (if is_direct(route) { rank & !(2 * ASK_MAP - 1) | backend() } else { rank }, route)
    })
}

/// For each route: its listener, the value of `txn.route`, and its number.
pub fn route_values(shape: &Shape) -> Vec<(ListenerId, u64, u32)> {
    let ids = backend_ids(shape);
    let of_listener = |id: &ListenerId, frontend: &Frontend| {
        Vec::from_iter(valued(frontend, &ids).map(|(value, route)| (*id, value, route.number)))
    };
    shape.frontends.iter().flat_map(|(id, it)| of_listener(id, it)).collect()
}

fn routes(frontend: &Frontend, ids: &BTreeMap<PoolId, usize>) -> Map {
    let backend = |target: Option<&Target>| backend_id(frontend, ids, target);
    let (mut ranks, mut wildcards) = (BTreeMap::new(), BTreeMap::<&str, Vec<_>>::new());
    let mut add = |host: &str, (rank, lookup): (u64, &Lookup)| {
        let key = format!("{host}{}{}", if lookup.is_by_segments { '?' } else { '|' }, lookup.path);
        ranks.entry(key).and_modify(|other: &mut u64| *other = rank.min(*other)).or_insert(rank);
    };
    for found @ (_, lookup) in
        valued(frontend, ids).filter_map(|(value, route)| Some((value, route.lookup.as_ref()?)))
    {
        match &lookup.host {
            HostKey::Any => add("", found),
            HostKey::Exact(name) => add(name, found),
            HostKey::Under(name) => wildcards.entry(name).or_default().push(found),
        }
    }
    // A request finds only its narrowest wildcard, which therefore gets the routes of the wider ones.
    for name in wildcards.keys() {
        with_wider(name)
            .filter_map(|wider| wildcards.get(wider))
            .flatten()
            .for_each(|found| add(&format!("*.{name}"), *found));
    }
    let mut map = first_matches(ranks);
    map.extend(wildcards.keys().map(|name| {
        (format!("@.{}.", name.rsplit('.').collect::<Vec<_>>().join(".")), format!("*.{name}"))
    }));
    for route in frontend.routes.iter().filter(|route| !is_direct(route)) {
        if let Action::Forward(targets) = &route.action {
            add_targets(&mut map, ASK_MAP | u64::from(route.number), targets, backend);
        }
    }
    let needs = frontend.routes.iter().fold(0, |needs, route| needs | Needs::of(route));
    map.insert(NEEDS_KEY.into(), needs.to_string());
    map
}

/// Has the key `POOL` for each pool in maintenance, with the pool as its value if it has a page. The
/// page is in parts that each fit a runtime command, under `POOL.1` and so on.
fn maintenance(shape: &Shape) -> Map {
    let mut map = Map::new();
    for (id, maintenance) in
        shape.backends.iter().filter_map(|(id, it)| Some((id, it.maintenance.as_ref()?)))
    {
        map.insert(
            id.to_string(),
            maintenance.page.as_ref().map_or("none".into(), |_| id.to_string()),
        );
        if let Some(page) = &maintenance.page {
            map.insert(
                format!("{id}.type"),
                page.content_type().split(';').next().unwrap_or_default().into(),
            );
            let parts = page.as_str().as_bytes().chunks(PAGE_PART).zip(1..);
            map.extend(
                parts
                    .map(|(part, number)| (format!("{id}.{number}"), BASE64_STANDARD.encode(part))),
            );
        }
    }
    map
}

fn challenges(shape: &Shape) -> Map {
    let entry = |answer: &String| {
        Some((format!("{CHALLENGE_PATH}{}", answer.split_once('.')?.0), answer.clone()))
    };
    shape.challenges.iter().filter_map(entry).collect()
}

/// Each map, by the name of its file.
pub fn all(shape: &Shape) -> BTreeMap<String, Map> {
    let routed = shape.frontends.iter().filter(|(_, it)| it.http || !it.routes.is_empty());
    let maintenance =
        (!shape.backends.is_empty()).then(|| (MAINTENANCE_MAP.into(), maintenance(shape)));
    let ids = backend_ids(shape);
    routed
        .map(|(id, frontend)| (route_map(id), routes(frontend, &ids)))
        .chain(maintenance)
        .chain(
            shape
                .frontends
                .values()
                .any(|it| it.answers_challenges())
                .then(|| (CHALLENGE_MAP.into(), challenges(shape))),
        )
        .collect()
}

/// One map to replace. A request looks several things up in it, and may do so across the switch.
pub struct Replacement {
    pub name: String,
    /// Still has the backends of the splits that are gone.
    pub map: Map,
    /// To set beforehand, if requests must begin to make more lookups.
    pub needs: Option<u32>,
}

/// The maps of `wanted` that differ from those of `running`.
pub fn changed(running: &Shape, wanted: &Shape) -> Vec<Replacement> {
    if running == wanted {
        return Vec::new();
    }
    let mut before = all(running);
    let replacement = |(name, mut map): (String, Map)| {
        let old = Some(before.remove(&name).unwrap_or_default()).filter(|old| *old != map)?;
        let [was, is] = [&old, &map]
            .map(|map| map.get(NEEDS_KEY).and_then(|bits| bits.parse().ok()).unwrap_or(0_u32));
        let gone = old.into_iter().filter(|(key, _)| key.starts_with('@') && key.ends_with('/'));
        gone.for_each(|(key, backend)| _ = map.entry(key).or_insert(backend));
        Some(Replacement { name, map, needs: (is & !was > 0).then_some(was | is) })
    };
    all(wanted).into_iter().filter_map(replacement).collect()
}

pub fn lines(map: &Map) -> impl Iterator<Item = String> {
    map.iter().map(|(key, value)| format!("{key} {value}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_beginnings_of_a_share_cover_its_draws_and_no_others() {
        for (start, end) in
            [(0, DRAWS), (9000, DRAWS), (3333, 6666), (1, 9999), (70, 70), (9999, DRAWS)]
        {
            let found: Vec<_> = beginnings(start, end).map(|it| it.to_string()).collect();
            let covered = (0..DRAWS)
                .filter(|draw| found.iter().any(|it| (DRAWS + draw).to_string().starts_with(it)));
            assert!(covered.eq(start..end), "{found:?}");
        }
    }

    #[test]
    fn a_longer_key_yields_to_an_earlier_route() {
        let ranks = [("/a", 2), ("/a/b", 3), ("/a/c", 1), ("/a/c/d", 4), ("/b", 5)]
            .map(|(key, rank)| (key.to_owned(), rank));
        assert_eq!(
            first_matches(ranks.into()).into_values().collect::<Vec<_>>(),
            ["2", "2", "1", "1", "5"]
        );
    }
}
