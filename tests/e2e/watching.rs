//! Events, subscriptions, metrics and webhooks.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::mpsc::{Receiver, channel};

use lbctl_api::client::Client;
use lbctl_api::rpc::{Point, Update};
use serde_json::{Value, json};

use crate::harness::*;

const QUICK: &str = "--monitor http:/healthz --delay 200ms";

fn events(lbd: &Lbd, flags: &str) -> Vec<Value> {
    lbd.ok(&format!("events {flags} -o json"))
        .out
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn count(lbd: &Lbd, kind: &str) -> usize {
    events(lbd, "").iter().filter(|event| event["kind"] == kind).count()
}

/// A command that keeps printing JSON lines.
struct Following(Receiver<Value>, #[expect(dead_code, reason = "held for its drop")] Owned);

impl Following {
    fn new(lbd: &Lbd, line: &str) -> Self {
        let mut child = lbd
            .lbctl()
            .args(line.split(' '))
            .args(["-o", "json"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (lines, (sender, receiver)) =
            (BufReader::new(child.stdout.take().unwrap()).lines(), channel());
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(serde_json::from_str(&line).unwrap()))
        });
        Self(receiver, Owned(child))
    }

    fn next(&self) -> Value {
        self.0.recv_timeout(PATIENCE).unwrap()
    }
}

#[test]
fn the_log_says_who_changed_what_and_what_happened_and_survives_a_kill() {
    let [a] = backends();
    let mut lbd = Lbd::serving(&[&a], QUICK);
    lbd.ok(&format!("lb create other --vip {}", lbd.ip));
    lbd.ok("member update web a --weight 5");
    let change =
        events(&lbd, "--lb web").into_iter().rfind(|event| event["kind"] == "updated").unwrap();
    assert_eq!(change["message"], "member a of pool web updated: weight 1 → 5");
    assert_eq!(change["uid"], rustix::process::getuid().as_raw());

    a.set_health(301);
    eventually(true, || {
        lbd.ok("events --since 10m")
            .out
            .contains("member a of pool web is down: got 301, expected 200")
    });
    a.set_health(200);
    eventually(1, || count(&lbd, "member_up"));
    let squatter = TcpListener::bind(lbd.port(1)).unwrap();
    lbd.run("listener create late --lb web --protocol tcp --port 21001").failed(7, "");
    let deploys = count(&lbd, "deployed");
    drop(squatter);
    eventually(true, || count(&lbd, "deployed") > deploys);
    assert_eq!(count(&lbd, "deploy_failed"), 1, "retries are not logged again");
    signal(lbd.proxies()[0], rustix::process::Signal::KILL);
    eventually(1, || count(&lbd, "proxy_restarted"));

    let before = events(&lbd, "");
    lbd.kill();
    lbd.start(&["--no-agent"]);
    eventually(1, || count(&lbd, "agent_lost"));
    lbd.restart();
    assert_eq!((count(&lbd, "agent_back"), &events(&lbd, "")[..before.len()]), (1, &before[..]));

    lbd.ok("lb delete other");
    assert_eq!(
        events(&lbd, "--lb other").iter().map(|event| &event["kind"]).collect::<Vec<_>>(),
        ["created", "deleted"]
    );
    assert_eq!((events(&lbd, "--since 0").len(), events(&lbd, "-n 3").len()), (0, 3));
    lbd.run("events --lb wbe").failed(3, "did you mean web?");
}

#[test]
fn the_log_is_bounded() {
    let mut lbd = Lbd::new();
    let mut client = Client::connect(Some(&lbd.socket)).unwrap();
    let members: Vec<_> =
        (1..=20).map(|port| json!({"address": "127.0.0.1", "protocol_port": port})).collect();
    lbd.ok("lb create idle --vip 127.0.0.1");
    for _ in 0..245 {
        let pool: Value = client
            .call("pool.create", json!({"loadbalancer_id": "idle", "members": members}), PATIENCE)
            .unwrap();
        client.call::<Value>("pool.delete", json!({"id": pool["id"]}), PATIENCE).unwrap();
    }
    lbd.restart();
    let kept = events(&lbd, "");
    assert_eq!(
        (kept.len(), kept[9999]["id"].as_u64().unwrap() - kept[0]["id"].as_u64().unwrap()),
        (10_000, 9999)
    );
}

#[test]
fn following_events_misses_none_and_repeats_none_across_a_restart() {
    let mut lbd = Lbd::new();
    let following = Following::new(&lbd, "events -f");
    assert_eq!(following.next()["kind"], "agent_started");
    lbd.ok("lb create a --vip ::1");
    lbd.restart();
    lbd.ok("lb create b --vip ::1");
    assert_eq!([following.next(), following.next(), following.next()], events(&lbd, "")[1..]);
}

#[test]
fn watching_stats_gives_rates_which_the_daemon_keeps() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let (following, load) = (Following::new(&lbd, "stats web --watch"), Load::on(lbd.front()));
    eventually(true, || {
        following.next()["pools"][0]["members"][0]["rate"]["requests"].as_f64() > Some(0.0)
    });
    drop(following);
    load.finish();
    let params =
        json!({"loadbalancer_id": "web", "resource_id": lbd.json("member show web a")["id"]});
    let points: Vec<Point> = Client::connect(Some(&lbd.socket))
        .unwrap()
        .call("loadbalancer.rates", params, PATIENCE)
        .unwrap();
    assert!(points.iter().any(|point| point.rate.requests > 0.0));
}

#[test]
fn a_subscription_pushes_only_what_changed_and_a_deaf_subscriber_is_dropped() {
    let mut lbd = Lbd::prepare();
    let metrics = lbd.port(7);
    lbd.start(&["--metrics", &metrics.to_string()]);
    lbd.ok("lb create idle --vip 127.0.0.1");
    let members: Vec<_> =
        (1..=3000).map(|port| json!({"address": "127.0.0.1", "protocol_port": port})).collect();
    let mut client = Client::connect(Some(&lbd.socket)).unwrap();
    client
        .call::<Value>(
            "pool.create",
            json!({"name": "big", "loadbalancer_id": "idle", "members": members}),
            PATIENCE,
        )
        .unwrap();
    let first: Update = client.call("subscribe", json!({"topics": ["status"]}), PATIENCE).unwrap();
    assert_eq!((first.members.len(), first.events.len()), (3000, 0));

    let mut deaf = UnixStream::connect(&lbd.socket).unwrap();
    deaf.write_all(b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"subscribe\"}\n").unwrap();
    lbd.ok("member update big 127.0.0.1:7 --weight 9");
    eventually(vec![9], || {
        client
            .next_update(PATIENCE)
            .unwrap()
            .members
            .iter()
            .map(|member| member.spec.weight.get())
            .collect::<Vec<_>>()
    });
    lbd.ok("pool delete big");
    eventually(3001, || client.next_update(PATIENCE).unwrap().removed.len());
    eventually(true, || get(metrics, "/metrics", "").body.contains("\nlbd_subscribers 1\n"));
}

#[test]
fn metrics_cover_everything_keep_names_as_text_and_back_the_example_alerts() {
    let [a] = backends();
    let mut lbd = Lbd::prepare();
    let metrics = lbd.port(7);
    lbd.start(&["--metrics", &metrics.to_string()]);
    lbd.create_web(&[&a], "");
    lbd.ok("member update web a --name a\"}\\");
    lbd.bash("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 5 -subj /CN=a.test -keyout k -out c; lbctl cert create site c k").succeeded();
    tally(lbd.front(), 3);
    let value = |start: &str| {
        let body = get(metrics, "/metrics", "").body;
        body.lines()
            .find(|line| line.starts_with(start))
            .and_then(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
    };
    eventually(Some(3.0), || {
        value(r#"lbctl_member_requests_total{loadbalancer="web",pool="web",member="a\"}\\",id=""#)
    });
    assert_eq!(value("lbctl_loadbalancer_requests_total{"), Some(3.0));
    assert_eq!(value("lbctl_agent_alive{host=\"one\"}"), Some(1.0));
    assert_eq!(value("lbd_rpc_requests_total{method=\"pool.create\",result=\"ok\"}"), Some(1.0));
    let rules = include_str!("../../packaging/alerts.yml")
        .split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in rules.filter(|word| word.starts_with("lbctl_")) {
        assert!(value(&format!("{name}{{")).is_some(), "{name}");
    }
    assert_eq!(get(metrics, "/", "").status, 404);
}

/// Answers one request with `status`, and gives its headers and body.
fn receive(hook: &TcpListener, status: u16) -> (BTreeMap<String, String>, String) {
    hook.set_nonblocking(true).unwrap();
    let mut accepted = None;
    eventually(true, || accepted.insert(hook.accept()).is_ok());
    let mut reader = BufReader::new(accepted.unwrap().unwrap().0);
    let lines = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let headers: BTreeMap<_, _> = lines
        .filter_map(|line| {
            line.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned()))
        })
        .collect();
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    write!(
        reader.get_mut(),
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
    )
    .unwrap();
    (headers, String::from_utf8(body).unwrap())
}

#[test]
fn webhooks_post_chosen_events_signed_and_retry_what_may_pass() {
    let [a] = backends();
    let mut lbd = Lbd::prepare();
    let [hook, mute] = [7, 8].map(|index| TcpListener::bind(lbd.port(index)).unwrap());
    let [url, mute_url] =
        [&hook, &mute].map(|listener| format!("http://{}/hook", listener.local_addr().unwrap()));
    lbd.start(&[
        "--webhook",
        &mute_url,
        "--webhook",
        &url,
        "--webhook-events",
        "member-down,deleted",
    ]);
    a.set_health(500);
    lbd.create_web(&[&a], QUICK);

    let ((_, first), (headers, body)) = (receive(&hook, 503), receive(&hook, 400));
    assert_eq!((&first, headers["x-lbctl-event"].as_str()), (&body, "member_down"));
    let secret = std::fs::read_to_string(lbd.state.join("webhook.secret")).unwrap();
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret.trim().as_bytes());
    let tag = ring::hmac::sign(&key, format!("{}.{body}", headers["x-lbctl-timestamp"]).as_bytes());
    assert_eq!(
        headers["x-lbctl-signature"],
        tag.as_ref().iter().fold("sha256=".to_owned(), |text, byte| text + &format!("{byte:02x}"))
    );

    lbd.ok("member delete web a");
    assert_eq!(receive(&hook, 200).0["x-lbctl-event"], "deleted", "a 400 is not retried");
    let _unanswered = mute.accept().unwrap();
    assert_eq!(receive(&mute, 200).1, body, "a silent endpoint times out and is tried again");
}

#[test]
fn the_example_alerts_fire_when_they_should_and_only_then() {
    let mut promtool = std::process::Command::new("promtool");
    promtool.args(["test", "rules", "packaging/alerts-test.yml"]);
    Ran::from(promtool.output().unwrap()).succeeded();
}
