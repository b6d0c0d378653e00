//! How long a change takes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use lbctl_api::client::Client;
use serde_json::{Value, json};

use crate::baseline::{ByHand, config_files, rpc, tuned, until};
use crate::common::millis;
use crate::harness::*;
use crate::report::{Report, interleave};

#[derive(Clone, Copy, PartialEq)]
enum Start {
    Flags,
    Json,
    Yaml,
}

/// The arguments that make `web`. A file has 999 more members, which get no traffic.
fn arguments(lbd: &Lbd, member: &Backend, way: Start) -> String {
    let idle = (1..1000).map(|port| json!({"address": lbd.ip, "protocol_port": port, "weight": 0}));
    let members: Vec<_> = idle.chain([json!(member.address)]).collect();
    let listener =
        json!({"protocol": "http", "protocol_port": lbd.front().port(), "default_pool": "web"});
    let file = json!({"loadbalancers": [{
        "name": "web",
        "vip_address": lbd.ip,
        "listeners": [listener],
        "pools": [{"name": "web", "members": members}],
    }]});
    let text = match way {
        Start::Flags => {
            return format!("pool create web --listen {} --member {}", lbd.front(), member.address);
        }
        Start::Json => file.to_string(),
        Start::Yaml => serde_saphyr::to_string(&file).unwrap(),
    };
    lbd.write("file", &text);
    "apply -f file".into()
}

/// From nothing to the first response. An apply must also have exited.
fn start(report: &mut Report, name: &str, way: Start, most: f64) {
    let ([a], lbd) = (backends(), Lbd::new());
    let line = arguments(&lbd, &a, way);
    let (answers, config) =
        (|| until(|| who(lbd.front()) == "a"), std::cell::RefCell::new(Vec::new()));
    let [ours, theirs] = interleave(
        report.many(50),
        [
            &mut || {
                let took = std::thread::scope(|scope| {
                    millis(|| {
                        let lbctl = scope.spawn(|| lbd.ok(&line));
                        if way != Start::Flags {
                            lbctl.join().unwrap();
                        }
                        answers()
                    })
                });
                config.replace(config_files(&lbd));
                lbd.ok("lb delete web --cascade");
                took
            },
            &mut || {
                let mut proxy = None;
                millis(|| {
                    proxy = Some(ByHand::with_files(&config.borrow()));
                    answers()
                })
            },
        ],
    );
    report.compare(name, [&ours, &theirs], "ms", most);
}

fn admin(mut stream: TcpStream, verb: &str, path: &str, body: &Value) {
    let (caddy, mut reply, body) = (stream.peer_addr().unwrap(), String::new(), body.to_string());
    let request = format!(
        "{verb} /config/apps/http/servers/s/routes/0/handle/0/upstreams{path} HTTP/1.0\r\nHost: {caddy}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut reply)).unwrap();
    assert!(reply.contains(" 200 "), "{reply}");
}

/// Adds a member to `web` over RPC. The clock stops once it is stored and traffic has reached it.
pub fn until_reached(lbd: &Lbd, member: &Backend) -> f64 {
    let (mut client, mut id) = (Client::connect(Some(&lbd.socket)).unwrap(), Value::Null);
    let params = json!({
        "pool_id": "web",
        "address": member.address.ip(),
        "protocol_port": member.address.port(),
    });
    let took = millis(|| {
        id = rpc(&mut client, "member.create", params)["id"].take();
        until(|| who(lbd.front()) == member.name);
    });
    rpc(&mut client, "member.delete", json!({"id": id, "wait": "30s"}));
    took
}

pub fn run(report: &mut Report) {
    start(report, "Pool create to first response, against haproxy", Start::Flags, 1.25);
    start(report, "Apply 1,000 members from JSON, against haproxy", Start::Json, 2.0);
    start(report, "The same from YAML", Start::Yaml, 2.0);

    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let config = lbd.ok("lb config web").out;
    let (proxy, added) = (ByHand::start(&tuned(&config, lbd.port(1), &[a.address])), b.address);
    until(|| who(lbd.port(1)) == "a");
    let [ours, raw, reloaded] = interleave(
        report.many(200),
        [
            &mut || {
                (
                    millis(|| drop(lbd.ok(&format!("member create web {added}")))),
                    lbd.ok(&format!("member delete web {added}")),
                )
                    .0
            },
            &mut || {
                let add = format!("add server web/new {added}; enable server web/new");
                let took = millis(|| proxy.socat(&add));
                proxy.socat("disable server web/new; del server web/new");
                took
            },
            &mut || {
                let took = millis(|| {
                    proxy.shell(&format!(
                        "echo ' server added {added}' >>haproxy.cfg; haproxy -c -f haproxy.cfg"
                    ));
                    proxy.reload()
                });
                proxy.shell("sed -i '$d' haproxy.cfg");
                took
            },
        ],
    );
    report.compare("Member create, against socat", [&ours, &raw], "ms", 2.0);
    report.compare("Member create, against edit, check and reload", [&ours, &reloaded], "ms", 0.2);

    let handler = json!({
        "handler": "reverse_proxy",
        "load_balancing": {"selection_policy": {"policy": "round_robin"}},
        "upstreams": [{"dial": a.address}],
    });
    let server = json!({
        "listen": [lbd.port(2)],
        "automatic_https": {"disable": true},
        "routes": [{"handle": [handler]}],
    });
    lbd.write(
        "caddy.json",
        &json!({"admin": {"listen": lbd.port(3), "origins": [lbd.port(3)]}, "apps": {"http": {"servers": {"s": server}}}})
            .to_string(),
    );
    let _caddy = Owned(
        lbd.program("caddy")
            .args(["run", "--config", "caddy.json"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    until(|| who(lbd.port(2)) == "a");
    let [ours, theirs] = interleave(
        report.many(200),
        [&mut || until_reached(&lbd, &b), &mut || {
            let connect = || TcpStream::connect(lbd.port(3)).unwrap();
            let connected = connect();
            let took = millis(|| {
                admin(connected, "POST", "", &json!({"dial": added}));
                until(|| who(lbd.port(2)) == "b")
            });
            admin(connect(), "DELETE", "/1", &json!({}));
            took
        }],
    );
    report.compare("Member over RPC until reached, against Caddy", [&ours, &theirs], "ms", 1.0);
}

/// From `kill -9` of the leader, whose agent dies with it, until a write succeeds.
pub fn leader(report: &mut Report) {
    let (etcd, mut plugins) = (Etcd::new(3), [Lbd::prepare(), Lbd::prepare()]);
    (0..2).for_each(|index| etcd.join(&mut plugins[index], &format!("--host h{index}")));
    let round = |round: usize| {
        let took = millis(|| {
            plugins[round % 2].kill();
            plugins[1 - round % 2].ok(&format!("quota set p --members {round}"));
        });
        etcd.join(&mut plugins[round % 2], "");
        took / 1000.0
    };
    report.bound(
        "Writes resume after the leader dies",
        &(0..report.many(5)).map(round).collect::<Vec<_>>(),
        "s",
        3.0,
        "",
    );
}
