//! The access log.

use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn lines(lbd: &Lbd, flags: &str) -> Vec<Value> {
    let out = lbd.ok(&format!("logs web -o json {flags}")).out;
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn paths(lbd: &Lbd, flags: &str) -> Vec<String> {
    lines(lbd, flags).iter().map(|line| line["path"].as_str().unwrap().into()).collect()
}

fn send(address: SocketAddr, paths: &[String]) {
    let mut connection = Connection::open(address).unwrap();
    paths.iter().for_each(|path| drop(connection.get(path, "").unwrap()));
}

fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("/{prefix}{number}")).collect()
}

#[test]
fn a_failed_request_is_logged_by_default_and_keeps_its_names_when_they_are_gone() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "");
    lbd.ok(&format!("pool create api --lb web --member {},name=b", b.address));
    lbd.ok("route create web --name v1 --host shop.test --path-prefix /v1 --pool api");
    b.behaviour.status.store(500, SeqCst);
    assert_eq!(who(lbd.front()), "a");
    let headers = "User-Agent: my agent|\u{e9}\r\nX-Request-Id: r-17\r\n";
    let reply = Connection::open(lbd.front()).unwrap().ask("shop.test", "/v1/x?key=1", headers);
    assert_eq!(reply.unwrap().status, 500);
    eventually(1, || lines(&lbd, "").len());
    lbd.ok("route delete v1");
    lbd.ok("pool delete api");

    let [line] = &lines(&lbd, "")[..] else { panic!("one line was expected") };
    let expected = json!({"host": "one", "listener": "web", "request_host": "shop.test", "route": "v1",
        "pool": "api", "member": b.address, "member_name": "b", "method": "GET", "path": "/v1/x",
        "request": "GET /v1/x?key=1", "status": 500, "user_agent": "my agent|\u{e9}", "request_id": "r-17",
        "reason": "the member answered 500", "failed": true});
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&line[key], value, "{key}");
    }
    assert!(line["response_ms"].is_u64() && line["connect_ms"].is_u64(), "{line}");
    assert!(lbd.ok("logs web").err.contains("--access-log"));

    lbd.ok("listener update web --hide-query");
    a.behaviour.status.store(0, SeqCst);
    assert_eq!(get(lbd.front(), "/login?password=x", "").status, 502);
    eventually(2, || lines(&lbd, "").len());
    let text = lbd.ok("logs web -n 1").out;
    assert!(
        text.contains("GET /login (the member closed the connection without answering"),
        "{text}"
    );
}

#[test]
fn lines_are_filtered_summed_up_and_followed() {
    let [a, b] = backends();
    let mut lbd = Lbd::serving(&[&a], "--access-log");
    lbd.ok(&format!("pool create api --lb web --member {}", b.address));
    lbd.ok("route create web --name slow --header X-Slow=1 --pool api");
    let follower = Terminal::open(&lbd, "logs web -f");
    send(lbd.front(), &["/one?x=1", "/two", "/one"].map(String::from));
    follower.sees(&["web a 200", "GET /one?x=1"]);
    b.behaviour.delay_ms.store(300, SeqCst);
    b.behaviour.status.store(404, SeqCst);
    lbd.restart();
    get(lbd.front(), "/late", "X-Slow: 1\r\n");
    follower.sees(&["GET /late"]);

    let by_address = format!("--member {}", b.address);
    for only in [
        "--status 4xx",
        "--status 404,500",
        "--route slow",
        "--pool api",
        &by_address,
        "--grep LATE",
    ] {
        assert_eq!(paths(&lbd, only), ["/late"], "{only}");
    }
    assert_eq!(paths(&lbd, "--slow 300ms -n 1"), ["/late"]);
    assert_eq!(paths(&lbd, "--member a --since 20m -n 2"), ["/two", "/one"]);
    for none in ["--failed", "--until 1h", "--client 192.0.2.1", "--listener other"] {
        assert_eq!(paths(&lbd, none), [""; 0], "{none}");
    }
    let top = lbd.json("logs web --top path");
    assert_eq!(
        json!([top[0]["key"], top[0]["requests"], top[1]["key"]]),
        json!(["/one", 2, "/late"])
    );
    assert!(top[1]["longest_ms"].as_u64() >= Some(300), "{top}");
    assert_eq!(lbd.json("logs web --top client")[0]["requests"], 4);
    lbd.run("logs web --status 6xx").failed(2, "\"6xx\" is not a status");
}

#[test]
fn no_line_is_lost_or_repeated_through_reloads_and_the_death_of_lbd_or_the_log_writer() {
    let [a] = backends();
    let mut lbd = Lbd::serving(&[&a], "--access-log");
    let sent =
        [("up", 10), ("down", 5000), ("alone", 100), ("old", 2)].map(|it| numbered(it.0, it.1));
    send(lbd.front(), &sent[0]);
    eventually(10, || paths(&lbd, "").len());
    lbd.kill();
    send(lbd.front(), &sent[1]);
    signal(lbd.log_writers()[0], Signal::KILL);
    send(lbd.front(), &sent[2]);
    lbd.restart();
    let mut idle = Connection::open(lbd.front()).unwrap();
    idle.get(&sent[3][0], "").unwrap();
    lbd.ok("lb reload web");
    lbd.ok("lb reload web");
    idle.get(&sent[3][1], "").unwrap();
    eventually(5112, || paths(&lbd, "").len());
    assert!(paths(&lbd, "") == sent.concat());
    assert!(paths(&lbd, "-n 4500") == sent.concat()[612..]);
    assert_eq!(lbd.ok("logs web --top status").err, "");
}

#[test]
fn lines_that_nothing_could_hold_are_reported_as_a_gap() {
    let lbd = Lbd::serving(&[], "");
    let sent = numbered(&"x".repeat(900), 4000);
    send(lbd.front(), &sent[..1]);
    eventually(1, || paths(&lbd, "").len());
    let writer = lbd.log_writers()[0];
    signal(writer, Signal::STOP);
    send(lbd.front(), &sent[2..]);
    signal(writer, Signal::CONT);
    // HAProxy tells of a loss only with a later line.
    eventually(Ok(()), || {
        assert_eq!(who(lbd.front()), "503");
        let warning = lbd.ok("logs web --top status").err;
        let count = |rest: &str| rest.split(' ').next().unwrap().parse::<usize>().unwrap();
        let missing: usize = warning.split("up to ").skip(1).map(count).sum();
        let kept = paths(&lbd, "--grep xxx").len();
        let adds_up = kept > 500 && missing > 0 && (3999..4050).contains(&(kept + missing));
        adds_up.then_some(()).ok_or(format!("{kept} kept, and {warning}"))
    });
    lbd.sees_problem("log_gap");
}

#[test]
fn the_log_stays_within_its_size_and_a_full_disk_stops_no_traffic() {
    let ([a], mut lbd) = (backends(), Lbd::prepare());
    let disk = lbd.use_disk_of("16m");
    lbd.start(&["--access-log-size", "1m"]);
    lbd.create_web(&[&a], "--access-log");
    std::fs::write(disk.join("filler"), vec![1; 16 << 20]).unwrap_err();
    eventually(true, || {
        assert_eq!(who(lbd.front()), "a");
        lbd.ok("logs web -n 1").err.contains("could not be written")
    });
    lbd.sees_problem("store_unwritable");
    std::fs::remove_file(disk.join("filler")).unwrap();
    send(lbd.front(), &["/after".into()]);
    eventually(["/after"], || paths(&lbd, "-n 1"));
    assert!(lbd.ok("logs web").err.contains("could not be written"));
    eventually(false, || lbd.problems().contains(&"store_unwritable critical".into()));

    let sent = numbered(&"x".repeat(900), 3000);
    send(lbd.front(), &sent);
    eventually(&sent[2999..], || paths(&lbd, "-n 1"));
    let kept = paths(&lbd, "");
    assert!((700..1050).contains(&kept.len()) && sent.ends_with(&kept), "{}", kept.len());
}

#[test]
fn lines_also_go_to_syslog_and_to_a_file_that_may_be_rotated_and_old_ones_go() {
    let (mut lbd, syslog) = (Lbd::prepare(), UdpSocket::bind((own_ip(), 0)).unwrap());
    let (file, address) =
        (lbd.dir.path().join("shipped.json"), syslog.local_addr().unwrap().to_string());
    lbd.start(&[
        "--access-log-syslog",
        &address,
        "--access-log-file",
        file.to_str().unwrap(),
        "--access-log-age",
        "2s",
    ]);
    lbd.create_web(&[], "");
    syslog.set_read_timeout(Some(PATIENCE)).unwrap();
    for path in ["/first", "/second"] {
        get(lbd.front(), path, "");
        let mut datagram = [0; 2048];
        let length = syslog.recv(&mut datagram).unwrap();
        let line: Value =
            serde_json::from_slice(datagram[..length].strip_prefix(b"<132>lbctl: ").unwrap())
                .unwrap();
        assert_eq!(
            json!([line["loadbalancer"], line["path"], line["status"]]),
            json!(["web", path, 503])
        );
        assert_eq!(
            serde_json::from_str::<Value>(&std::fs::read_to_string(&file).unwrap()).unwrap(),
            line
        );
        std::fs::remove_file(&file).unwrap();
    }
    eventually(0, || paths(&lbd, "").len());
    eventually(false, || {
        lbd.state.join("logs").join(lbd.run_dir("web").file_name().unwrap()).exists()
    });
}

#[test]
fn the_lines_of_every_host_are_found_even_after_a_move() {
    let mut cluster = Cluster::new(2, QUICK);
    let a = cluster.backend("a");
    let address = cluster.create("web", &a, "--agent h1 --access-log");
    get(address, "/before", "");
    cluster.plugin.ok("lb move web --agent h2");
    reaches(address, "a");
    let hosts = |lbd: &Lbd| Vec::from_iter(lines(lbd, "").iter().map(|it| it["host"].to_string()));
    eventually(true, || hosts(&cluster.plugin).starts_with(&["\"h1\"".into(), "\"h2\"".into()]));
    cluster.plugin.ok("pool create both --listen :8000 --all-agents");
    get("10.9.0.12:8000".parse().unwrap(), "/on-h2", "");
    cluster.hosts[0].crash();
    let found = cluster.plugin.ok("logs both");
    assert!(
        found.out.contains("/on-h2") && found.err.contains("the lines of h1 are left out"),
        "{found:?}"
    );
}
