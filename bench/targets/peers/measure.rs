//! The measurements. All products run at once and take turns, so a busy spell falls on all alike.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

use super::clients::{WebSocket, failures, wrk};
use super::config::{Certificate, Change, Config};
use super::origin::Origin;
use super::product::Proxy;
use super::table::{Table, Unit};
use super::{PRODUCTS, start_all};
use crate::common::{is_quick, quantile};
use crate::harness::Finish;

/// For what a change leaves behind to end. nginx keeps its old workers for 100 ms.
const AFTERMATH: Duration = Duration::from_millis(150);
/// For old workers to exit, before memory is read.
const REST: Duration = Duration::from_secs(1);
const WEBSOCKETS: usize = 20;

/// A fifth as many when it is to be quick.
fn many(full: usize) -> usize {
    if is_quick() { full.div_ceil(5) } else { full }
}

pub fn all(table: &mut Table) {
    let (origin, dir) = (Origin::start(), tempfile::tempdir().unwrap());
    let start = |sites| start_all(&Config::new(dir.path(), sites, origin.a));
    for (sites, size, rounds) in [(1, "1 site", 9), (1000, "1,000 sites", 5)] {
        let mut proxies = start(sites);
        traffic(table, &mut proxies, dir.path(), size);
        table.add(
            &format!("Memory, {size}"),
            Unit::Megabytes,
            proxies.each_ref().map(Proxy::memory),
        );
        new_things(table, &mut proxies, &origin, dir.path(), size, many(rounds));
    }
    let count = many(1000);
    let outcomes = start(1).map(|mut proxy| churn(&mut proxy, &origin, dir.path(), count));
    let changes = format!("{} changes", Unit::Count.format(count as f64));
    let rows = [
        (format!("Failed requests in {changes}, new connections"), Unit::Count),
        (format!("Failed requests in {changes}, kept connections"), Unit::Count),
        (format!("Cut WebSockets in {changes}, of {WEBSOCKETS}"), Unit::Count),
        (format!("Memory after {changes}"), Unit::Megabytes),
    ];
    for (index, (name, unit)) in rows.into_iter().enumerate() {
        table.add(&name, unit, outcomes.map(|outcome| outcome[index]));
    }
}

/// For each of the `N` figures that `sample` gives, the median of each product. `sample` gets the
/// number of the round. Each round begins with another product.
fn take_turns<const N: usize>(
    proxies: &mut [Proxy; PRODUCTS],
    rounds: usize,
    mut sample: impl FnMut(&mut Proxy, usize) -> [f64; N],
) -> [[f64; PRODUCTS]; N] {
    let mut samples = [const { Vec::new() }; PRODUCTS];
    for round in 0..rounds {
        for index in (0..PRODUCTS).map(|turn| (round + turn) % PRODUCTS) {
            samples[index].push(sample(&mut proxies[index], round));
        }
    }
    std::array::from_fn(|figure| {
        let median = |own: &Vec<[f64; N]>| {
            quantile(&own.iter().map(|all| all[figure]).collect::<Vec<_>>(), 0.5)
        };
        samples.each_ref().map(median)
    })
}

fn traffic(table: &mut Table, proxies: &mut [Proxy; PRODUCTS], dir: &Path, size: &str) {
    // In a shorter turn of TLS, the p99 would be that of the handshakes at its start.
    for (scheme, name, rounds, seconds) in [("http", "HTTP", 5, 1), ("https", "TLS", 3, 3)] {
        let [rate, p99] = take_turns(proxies, many(rounds), |proxy, _| {
            let address = if scheme == "http" { proxy.fronts.http } else { proxy.fronts.tls };
            wrk(dir, scheme, address, &proxy.config.measured().host, seconds)
        });
        table.add(&format!("Requests a second, {name}, {size}"), Unit::Rate, rate);
        table.add(&format!("p99 latency, {name}, {size}"), Unit::Milliseconds, p99);
    }
}

/// The time until a new member, route or certificate serves. The routes and certificates stay.
fn new_things(
    table: &mut Table,
    proxies: &mut [Proxy; PRODUCTS],
    origin: &Origin,
    dir: &Path,
    size: &str,
    rounds: usize,
) {
    let host = |round| format!("new{round:05}.test");
    let certificates: Vec<_> = (0..rounds).map(|it| Certificate::new(dir, &host(it))).collect();
    let times = take_turns(proxies, rounds, |proxy, round| {
        let changes = [
            Change::AddMember(origin.b),
            Change::AddRoute(host(round)),
            Change::AddCertificate(certificates[round].clone()),
            Change::RemoveMember(origin.b),
        ];
        let [member, route, certificate, _] = changes.map(|change| {
            thread::sleep(AFTERMATH);
            proxy.change(&change)
        });
        [member, route, certificate]
    });
    for (thing, times) in ["member", "route", "certificate"].into_iter().zip(times) {
        table.add(&format!("Until a new {thing} serves, {size}"), Unit::Milliseconds, times);
    }
}

/// Makes `count` changes under traffic, each once the last one serves. Gives the failed requests on
/// new and on kept connections, the cut WebSockets, and the memory while the others are still open.
fn churn(proxy: &mut Proxy, origin: &Origin, dir: &Path, count: usize) -> [f64; 4] {
    let (address, host) = (proxy.fronts.http, proxy.config.measured().host.clone());
    let change = |number: usize| match number % 6 {
        0 => Change::AddMember(origin.b),
        1 => Change::AddRoute("passing.test".into()),
        2 => Change::RenewCertificate(Certificate::new(dir, &host)),
        // This one makes lbctl reload.
        3 => Change::SetHeader(format!("r{number}")),
        4 => Change::RemoveMember(origin.b),
        _ => Change::RemoveRoute("passing.test".into()),
    };
    let (stopping, mut websockets) = (AtomicBool::new(false), Vec::new());
    let [new, kept] = thread::scope(|scope| {
        let (host, stopping) = (&host, &stopping);
        let finish = Finish(stopping);
        let clients = [false, true].map(|keeps_open| {
            [(); 2].map(|()| scope.spawn(move || failures(address, host, keeps_open, stopping)))
        });
        for number in 0..count {
            if number.is_multiple_of(count / WEBSOCKETS) {
                websockets.extend(WebSocket::open(address, host).ok());
                websockets.retain_mut(WebSocket::echoes);
            }
            proxy.change(&change(number));
        }
        drop(finish);
        clients.map(|pair| pair.into_iter().map(|client| client.join().unwrap()).sum::<u32>())
    });
    thread::sleep(REST);
    websockets.retain_mut(WebSocket::echoes);
    [new.into(), kept.into(), (WEBSOCKETS - websockets.len()) as f64, proxy.memory()]
}
