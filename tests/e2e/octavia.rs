//! The Octavia API, by its own clients. `scripts/test` installs them.

use serde_json::{Value, json};

use crate::harness::*;

const CLIENTS: &str = concat!(
    "export OS_CLOUD=lbd PATH=",
    env!("CARGO_MANIFEST_DIR"),
    "/target/openstack/bin:$PATH\n"
);

fn with_api() -> Lbd {
    let mut lbd = Lbd::prepare();
    lbd.start(&["--octavia-listen", &lbd.port(8).to_string()]);
    lbd.write("clouds.yaml", &lbd.ok("token create --project shop --clouds-yaml").out);
    lbd
}

/// The status and the body.
fn ask(lbd: &Lbd, token: &str, line: &str, body: Value) -> (u16, Value) {
    let ((verb, path), mut curl) = (line.split_once(' ').unwrap(), lbd.program("curl"));
    curl.args([
        "-sS",
        "-w",
        "%{stderr}%{http_code}",
        "-X",
        verb,
        "-H",
        &format!("X-Auth-Token: {token}"),
        "-d",
        &body.to_string(),
    ]);
    let ran = Ran::from(curl.arg(format!("http://{}/v2.0/{path}", lbd.port(8))).output().unwrap());
    (ran.err.parse().unwrap(), serde_json::from_str(&ran.out).unwrap_or_default())
}

#[test]
fn the_openstack_command_takes_a_load_balancer_through_its_life() {
    let ([a], lbd) = (backends(), with_api());
    let openstack =
        |line: &str| lbd.bash(&format!("{CLIENTS}openstack loadbalancer {line}")).succeeded().out;
    openstack(&format!(
        "create --name web --vip-subnet-id loopback --vip-address {} --wait",
        lbd.ip
    ));
    openstack("listener create web --name front --protocol HTTP --protocol-port 21000 --wait");
    openstack(
        "pool create --name app --listener front --protocol HTTP --lb-algorithm ROUND_ROBIN --wait",
    );
    openstack(&format!(
        "member create app --address {} --protocol-port {} --wait",
        a.address.ip(),
        a.address.port()
    ));
    assert_eq!(who(lbd.front()), "a");
    openstack("listener set front --connection-limit 100");
    assert_eq!(lbd.json("listener show front")["connection_limit"], 100);
    assert!(openstack("status show web").contains("NO_MONITOR"));
    openstack("delete web --cascade --wait");
    assert_eq!((who(lbd.front()), lbd.json("lb list")), ("refused".into(), json!([])));
}

#[test]
fn so_does_the_sdk() {
    let ([a, b], lbd) = (backends(), with_api());
    lbd.write("life.py", &source("tests/octavia/test_sdk.py"));
    lbd.bash(&format!("{CLIENTS}python life.py {} {}", a.address, b.address)).succeeded();
}

#[test]
fn trees_batches_tokens_and_faults_follow_octavia() {
    let ([a, b], lbd) = (backends(), with_api());
    let [shop, other, admin] = ["--project shop", "--project other", "--admin"]
        .map(|role| lbd.ok(&format!("token create {role}")).out.trim().to_owned());
    let member = |backend: &Backend| {
        json!({
            "address": backend.address.ip(),
            "protocol_port": backend.address.port(),
        })
    };
    let tree = |weight: u32| {
        json!({"loadbalancer": {"vip_address": lbd.ip,
        "pools": [{"name": "p", "protocol": "HTTP", "members": [member(&a), {"address": lbd.ip, "protocol_port": 1, "weight": weight}]}],
        "listeners": [{"protocol": "HTTP", "protocol_port": 21000, "default_pool": {"name": "p"},
            "l7policies": [{"action": "REJECT", "rules": [{"type": "PATH", "compare_type": "EQUAL_TO", "value": "/no"}]}]}]}})
    };
    let (status, fault) = ask(&lbd, &shop, "POST lbaas/loadbalancers", tree(999));
    assert_eq!(
        (status, &fault["faultcode"], lbd.json("lb list")),
        (400, &json!("Client"), json!([]))
    );
    let (status, made) = ask(&lbd, &shop, "POST lbaas/loadbalancers.json", tree(0));
    assert_eq!(
        (status, who(lbd.front()), get(lbd.front(), "/no", "").status),
        (201, "a".into(), 403)
    );

    let id = |pointer| made["loadbalancer"].pointer(pointer).unwrap().as_str().unwrap();
    let (lb, members) = (
        format!("lbaas/loadbalancers/{}", id("/id")),
        format!("lbaas/pools/{}/members", id("/pools/0/id")),
    );
    for (query, list, expected) in [
        ("?additive_only=True", json!([member(&b)]), "a b"),
        ("", json!([member(&b)]), "b"),
        ("", json!([]), "503"),
    ] {
        assert_eq!(
            ask(&lbd, &shop, &format!("PUT {members}{query}"), json!({"members": list})).0,
            202
        );
        assert_eq!(answering(lbd.front()), expected);
    }
    let listener = |port: u16| json!({"listener": {"loadbalancer_id": id("/id"), "protocol": "TCP", "protocol_port": port}});
    for (token, line, body, expected) in [
        (&shop, "POST lbaas/listeners", listener(21_000), 409),
        (&shop, "PUT lbaas/quotas/shop", json!({"quota": {"listener": 9}}), 403),
        (
            &admin,
            "PUT lbaas/quotas/shop",
            json!({"quota": {"listener": 1, "load_balancer": 2}}),
            202,
        ),
        (&shop, "POST lbaas/listeners", listener(21_001), 403),
        (&shop, &format!("PUT {lb}"), json!({"loadbalancer": {"vip_address": "127.0.0.2"}}), 400),
        (&shop, &format!("PUT {lb}"), json!([]), 400),
        (&shop, "GET lbaas/pools/p", json!({}), 404),
        (&shop, "GET lbaas/pools?colour=red", json!({}), 400),
        (&shop, "GET lbaas/flavors", json!({}), 501),
        (&other, &format!("DELETE {lb}?cascade=True"), json!({}), 403),
        (&"wrong".into(), "GET lbaas/pools", json!({}), 401),
        (
            &"".into(),
            "POST auth/tokens",
            json!({"auth": {"identity": {"password": {"user": {"password": shop}}}}}),
            201,
        ),
        (&shop, &format!("DELETE {lb}?cascade=True"), json!({}), 204),
    ] {
        let (status, reply) = ask(&lbd, token, line, body);
        assert_eq!(status, expected, "{line}: {reply}");
    }
}
