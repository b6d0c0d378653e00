//! What every provider must do, run against each; and what only one of them does.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::*;

macro_rules! for_each_provider {
    ($($test:ident),+) => {
        mod haproxy { $(#[test] fn $test() { super::$test("haproxy") })+ }
        mod nginx { $(#[test] fn $test() { super::$test("nginx") })+ }
    };
}

for_each_provider!(
    balances_counts_and_changes_under_load,
    checks_health_and_uses_backups,
    drains_and_cuts,
    is_adopted_restarted_and_removed,
    survives_a_taken_port,
    runs_and_moves_on_a_network
);

fn serving(provider: &str, backends: &[&Backend], flags: &str) -> Lbd {
    Lbd::serving(backends, &format!("--provider {provider} --protocol tcp {flags}"))
}

fn balances_counts_and_changes_under_load(provider: &str) {
    let [a, b, c] = backends();
    let lbd = serving(provider, &[&a, &b], "--access-log");
    lbd.ok("member update web a --weight 3");
    assert_eq!(tally(lbd.front(), 40), [("a".into(), 30), ("b".into(), 10)].into());
    eventually(30, || lbd.json("stats web")["pools"][0]["members"][0]["total_connections"].take());
    eventually(10, || lbd.ok("logs web").out.matches(" web b ").count());

    let load = Load::on(lbd.front());
    for change in [
        &format!("member create web {}", c.address),
        "pool update web --algorithm source-ip-port",
        "member delete web a",
        "member disable web b",
        "lb reload web",
    ] {
        lbd.ok(change);
        load.flows();
    }
    load.finish();
    assert_eq!(answering(lbd.front()), "c");
    lbd.ok("listener update web --allow-cidr 10.0.0.0/8");
    assert_eq!(who(lbd.front()), "closed");
}

fn checks_health_and_uses_backups(provider: &str) {
    let [mut a, b, c] = backends();
    let lbd = serving(
        provider,
        &[&a],
        &format!("--member {},backup --monitor http:/healthz --delay 300ms", b.address),
    );
    c.set_health(503);
    lbd.ok(&format!("member create web {} --name c", c.address));
    eventually("got 503, expected 200", || lbd.json("member show web c")["last_check"].take());
    assert_eq!((answering(lbd.front()), c.requests()), ("a".into(), 0));
    a.stop();
    eventually("b", || answering(lbd.front()));
    eventually("connection refused", || lbd.json("member show web a")["status_reason"].take());
    c.set_health(200);
    lbd.ok("wait member web c");
    assert_eq!(answering(lbd.front()), "c");

    lbd.ok("monitor delete web");
    lbd.ok("monitor create ping --type ping --pool web --delay 300ms");
    lbd.ok("wait pool web --min 3");
    assert_eq!(lbd.json("member show web a")["last_check"], "answered a ping");
}

fn drains_and_cuts(provider: &str) {
    let [a, b] = backends();
    let lbd = serving(provider, &[&a], "");
    let mut held = Connection::open(lbd.front()).unwrap();
    held.get("/", "").unwrap();
    lbd.ok(&format!("member create web {}", b.address));
    lbd.run("member drain web a --timeout 1s").failed(6, "1 connection still open");
    assert_eq!(
        (held.get("/", "").unwrap().name(), answering(lbd.front())),
        ("a".into(), "b".into())
    );
    lbd.ok("member drain web a --force-after 100ms");
    assert!(held.get("/", "").is_err());
}

fn is_adopted_restarted_and_removed(provider: &str) {
    let [a, b] = backends();
    let mut lbd = serving(provider, &[&a, &b], "--monitor http:/healthz --delay 200ms");
    b.set_health(503);
    eventually("ERROR", || lbd.status("member show web b"));
    eventually(2, || lbd.proxies().len());
    let proxies = lbd.proxies();
    lbd.kill();
    assert_eq!(answering(lbd.front()), "a");
    lbd.start(&[]);
    lbd.ok("pool update web --description adopted");
    assert_eq!((lbd.proxies(), answering(lbd.front())), (proxies.clone(), "a".into()));

    signal(proxies[0], Signal::KILL);
    eventually(true, || {
        lbd.proxies().len() == 2 && lbd.proxies().iter().all(|pid| !proxies.contains(pid))
    });
    eventually("a", || answering(lbd.front()));
    lbd.ok("lb delete web --cascade");
    assert_eq!((lbd.proxies(), who(lbd.front())), (Vec::new(), "refused".into()));
}

fn survives_a_taken_port(provider: &str) {
    let [a, b] = backends();
    let lbd = serving(provider, &[&a], "");
    let taken = TcpListener::bind(lbd.port(1)).unwrap();
    lbd.run(&format!(
        "listener create x --lb web --protocol tcp --default-pool web --port {}",
        lbd.port(1).port()
    ))
    .failed(7, "already in use");
    lbd.ok(&format!("member create web {}", b.address));
    assert_eq!(answering(lbd.front()), "a b");
    drop(taken);
    eventually("a b", || answering(lbd.port(1)));
}

fn runs_and_moves_on_a_network(provider: &str) {
    let mut cluster = Cluster::new(2, QUICK);
    let a = cluster.backend("a");
    let front = cluster.create(
        "web",
        &a,
        &format!("--provider {provider} --protocol tcp --member 10.9.0.77:80,name=gone --monitor ping --delay 300ms"),
    );
    eventually("ERROR", || cluster.plugin.status("member show web gone"));
    cluster.hosts[0].lbd.kill();
    cluster.hosts[0].start();
    assert_eq!(answering(front), "a");
    cluster.plugin.ok("lb move web --agent h2");
    eventually("ERROR", || cluster.plugin.status("member show web gone"));
    assert_eq!(
        (answering(front), cluster.owners(front), cluster.hosts[0].links().len()),
        ("a".into(), "h2".into(), 4)
    );
}

/// Answers each datagram with `name`, until one says "stop".
fn udp_backend(name: &'static str) -> SocketAddr {
    let socket = UdpSocket::bind((own_ip(), 0)).unwrap();
    let address = socket.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut datagram = [0; 4];
        while let Ok((_, from)) = socket.recv_from(&mut datagram)
            && &datagram != b"stop"
        {
            socket.send_to(name.as_bytes(), from).unwrap();
        }
    });
    address
}

fn exchange(to: SocketAddr, text: &str) -> String {
    let (socket, mut reply) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [0; 8]);
    socket
        .set_read_timeout(Some(Duration::from_secs(1)))
        .and_then(|()| socket.send_to(text.as_bytes(), to))
        .unwrap();
    socket
        .recv(&mut reply)
        .map_or("-".into(), |length| String::from_utf8_lossy(&reply[..length]).into_owned())
}

#[test]
fn datagrams_are_balanced_and_a_dead_member_is_dropped() {
    let (a, b, lbd) = (udp_backend("a"), udp_backend("b"), Lbd::new());
    lbd.ok(&format!(
        "pool create dns --listen {} --protocol udp --member {a} --member {b} --monitor udp-connect --delay 200ms",
        lbd.front()
    ));
    let answers = || (0..6).map(|_| exchange(lbd.front(), "hi")).collect::<String>();
    assert_eq!(answers(), "ababab");
    lbd.ok(&format!("listener create tcp --lb dns --protocol tcp --port {}", lbd.front().port()));

    exchange(a, "stop");
    eventually("connection refused", || {
        lbd.json(&format!("member show dns {a}"))["status_reason"].take()
    });
    assert_eq!(answers(), "bbbbbb");
    for (line, words) in [
        ("listener update dns --timeout-member-data 1s", "--timeout-member-data"),
        ("listener create h --lb dns --protocol http --port 9", "does not support HTTP"),
    ] {
        lbd.run(line).failed(2, words);
    }
}

#[test]
fn udp_runs_beside_http_on_one_port_and_carries_large_replies_and_many_flows() {
    let ([a], mut lbd, echo) = (backends(), Lbd::new(), UdpSocket::bind((own_ip(), 0)).unwrap());
    lbd.create_web(&[&a], "");
    lbd.ok(&format!(
        "pool create echo --lb web --protocol udp --member {} --monitor udp-connect",
        echo.local_addr().unwrap()
    ));
    std::thread::spawn(move || {
        let mut datagram = vec![0; 60_000];
        while let Ok((length, from)) = echo.recv_from(&mut datagram) {
            echo.send_to(&datagram[..length], from).unwrap();
        }
    });
    lbd.ok(&format!(
        "listener create udp --lb web --protocol udp --port {} --default-pool echo --udp-replies 1",
        lbd.front().port()
    ));
    let front = lbd.front();
    let echoed = |length| {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| socket.send_to(&vec![7; length], front))
            .unwrap();
        socket.recv(&mut vec![0; 60_000]).unwrap()
    };
    assert_eq!((echoed(50_000), who(front)), (50_000, "a".into()));
    // More flows than nginx could hold at once.
    assert_eq!((0..11_000).map(|_| echoed(1)).sum::<usize>(), 11_000);

    let proxies = lbd.proxies();
    lbd.restart();
    assert_eq!(
        (lbd.proxies(), proxies.len(), lbd.status("lb show web"), echoed(1)),
        (proxies.clone(), 4, "ONLINE".into(), 1)
    );
    lbd.ok("listener delete udp");
    assert_eq!((lbd.proxies(), who(front)), (proxies[..2].to_vec(), "a".into()));
}

#[test]
fn udp_keeps_a_client_with_one_member_and_its_flows_under_the_limit() {
    let (lbd, mut members) = (Lbd::new(), String::new());
    for name in [b'a', b'b'] {
        let socket = UdpSocket::bind((own_ip(), 0)).unwrap();
        members += &format!(" --member {}", socket.local_addr().unwrap());
        std::thread::spawn(move || {
            while let Ok((_, from)) = socket.recv_from(&mut [0]) {
                socket.send_to(&[name], from).unwrap();
            }
        });
    }
    lbd.create_web(&[], &format!("--protocol udp --persistence source-ip {members}"));
    lbd.ok("listener update web --connection-limit 6");
    let clients = [(); 7].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    clients.iter().for_each(|it| drop(it.send_to(&[0], lbd.front())));
    let answer = |client: &UdpSocket, patience| {
        let mut name = [0];
        client.set_read_timeout(Some(patience)).unwrap();
        client.recv(&mut name).map(|_| name[0]).ok()
    };
    let first = answer(&clients[0], PATIENCE).unwrap();
    assert!(clients[1..6].iter().all(|it| answer(it, PATIENCE) == Some(first)));
    // One worker takes datagrams in order, so the seventh has had its turn once this is back.
    clients[0].send_to(&[0], lbd.front()).unwrap();
    assert_eq!(answer(&clients[0], PATIENCE), Some(first));
    assert_eq!(answer(&clients[6], Duration::from_millis(50)), None);
}
