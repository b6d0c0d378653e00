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
    assert!(!lbd.ok("events").out.contains("pool p"));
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
        (&shop, "GET lbaas/flavorprofiles", json!({}), 501),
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

/// Fails unless `shown` has each value of `given`.
fn assert_echoes(given: &Value, shown: &Value) {
    match given {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| assert_echoes(it, &shown[name]))
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items.iter().enumerate().for_each(|(index, it)| assert_echoes(it, &shown[index]))
        }
        _ => assert_eq!(given, shown),
    }
}

#[test]
fn what_was_given_comes_back_until_it_changes_and_lbctls_own_settings_stay() {
    let lbd = with_api();
    let shop = token(&lbd, "--project shop");
    let ask = |line: &str, body| ask(&lbd, &shop, line, body).1;
    script(
        &lbd,
        "issue site self 90; for it in site next; do lbctl cert create $it site.crt site.key --project shop; done",
    );
    let subnet =
        ask("GET subnets?name=loopback&project_id=shop", json!({}))["subnets"][0]["id"].take();
    let flavor = ask("GET lbaas/flavors?name=single", json!({}))["flavors"][0]["id"].take();
    let given = json!({"loadbalancer": {
        "name": "web", "vip_address": lbd.ip, "vip_subnet_id": subnet, "flavor_id": flavor, "tags": ["b", "a"],
        "listeners": [{
            "name": "front", "protocol": "TERMINATED_HTTPS", "protocol_port": 21000, "default_tls_container_ref": "site",
            "insert_headers": {"X-Forwarded-For": "True"}, "allowed_cidrs": ["127.0.0.1/8"],
        }],
        "pools": [{
            "name": "app", "protocol": "HTTP",
            "members": [{"name": "a", "address": "0:0::1", "protocol_port": 1, "subnet_id": subnet}],
            "healthmonitor": {"name": "check", "type": "HTTP", "delay": 2, "timeout": 3, "expected_codes": "202, 200", "http_version": null},
        }],
    }});
    let made = ask("POST lbaas/loadbalancers", given.clone());
    assert!(subnet.is_string() && flavor.is_string());
    assert_echoes(&given, &made);
    assert_eq!(lbd.json("member show app a")["description"], "");

    let path = |plural, pointer| {
        format!(
            "lbaas/{plural}/{}",
            made["loadbalancer"].pointer(pointer).unwrap().as_str().unwrap()
        )
    };
    let (listener, monitor) =
        (path("listeners", "/listeners/0/id"), path("healthmonitors", "/pools/0/healthmonitor/id"));
    lbd.ok("listener update front --cert next --set-header X-A=b");
    lbd.ok("monitor update check --delay 500ms");
    lbd.ok("member update app a --description mine --connection-limit 5");
    let shown =
        ask(&format!("PUT {listener}"), json!({"listener": {"description": "new"}}))["listener"]
            .take();
    assert_eq!(shown["default_tls_container_ref"], lbd.json("cert show next")["id"]);
    assert_eq!(shown["insert_headers"], json!({"X-Forwarded-For": "True"}));
    let before = lbd.ok("export").out;
    assert!(before.contains("X-A"));
    assert_eq!(
        ask(&format!("PUT {monitor}"), json!({"healthmonitor": {"delay": 1}}))["healthmonitor"]["delay"],
        1
    );
    let members = json!({"members": given["loadbalancer"]["pools"][0]["members"]});
    assert_eq!(ask(&format!("PUT {}/members", path("pools", "/pools/0/id")), members), Value::Null);
    assert_eq!(lbd.ok("export").out, before);
}

#[test]
fn an_export_of_empty_and_repeated_names_applies() {
    let (lbd, other) = (with_api(), Lbd::new());
    let shop = token(&lbd, "--project shop");
    for (name, first_port) in [("", 21000), ("same", 21010), ("same", 21020)] {
        let member = |port| json!({"name": name, "address": "127.0.0.1", "protocol_port": port});
        let rule = |value| json!({"type": "PATH", "compare_type": "EQUAL_TO", "value": value});
        let policy = |path| json!({"name": name, "action": "REJECT", "rules": [rule(path)]});
        let listener = |port| {
            let pool = json!({"name": name, "protocol": "HTTP", "members": [member(1), member(2)],
                "healthmonitor": {"name": name, "type": "TCP"}});
            json!({"name": name, "protocol": "HTTP", "protocol_port": port, "default_pool": pool,
                "l7policies": [policy("/a"), policy("/b")]})
        };
        let listeners = [listener(first_port), listener(first_port + 1)];
        let lb =
            json!({"loadbalancer": {"name": name, "vip_address": lbd.ip, "listeners": listeners}});
        assert_eq!(ask(&lbd, &shop, "POST lbaas/loadbalancers", lb).0, 201);
    }
    let file = lbd.ok("export").out;
    lbd.write("f", &file);
    assert_eq!(lbd.ok("apply -f f").out, "no change\n");

    other.write("f", &file.replace(&lbd.ip.to_string(), &other.ip.to_string()));
    other.ok("apply -f f");
    assert_eq!(get(other.port(21), "/b", "").status, 403);
}

#[test]
fn a_flavor_makes_a_pair_and_zones_and_networks_can_be_listed() {
    let mut cluster = Cluster::new(0, QUICK);
    cluster.plugin.kill();
    cluster.flags = format!("--octavia-listen {}", cluster.plugin.port(8));
    cluster.start_plugin();
    ["--zone a", "--zone b"].iter().for_each(|flags| cluster.add_host(flags));
    let (lbd, shop) = (&cluster.plugin, token(&cluster.plugin, "--project shop"));
    let ask = |line: &str, body| ask(lbd, &shop, line, body).1;
    let zones = ask("GET lbaas/availabilityzones?fields=name", json!({}));
    assert_eq!(zones["availability_zones"], json!([{"name": "a"}, {"name": "b"}]));
    let lan = ask("GET networks?name=lan&project_id=shop&router:external=False", json!({}));
    let flavor = ask("GET lbaas/flavors?name=active-standby", json!({}));
    let lb = json!({"name": "web", "vip_network_id": lan["networks"][0]["id"], "flavor_id": flavor["flavors"][0]["id"],
        "listeners": [{"protocol": "TCP", "protocol_port": 80}]});
    assert_eq!(
        ask("POST lbaas/loadbalancers", json!({"loadbalancer": lb}))["loadbalancer"]["vip_address"],
        "10.9.0.100"
    );
    assert_eq!(cluster.agents_of("web"), "h1, h2");
}

#[test]
fn a_password_signs_in_with_or_without_v3() {
    let lbd = with_api();
    let (shop, url) = (token(&lbd, "--project shop"), format!("http://{}", lbd.port(8)));
    for path in ["", "/v3"] {
        let flags = format!(
            "--os-auth-url {url}{path} --os-username u --os-password {shop} --os-project-name shop --os-user-domain-name Default --os-project-domain-name Default"
        );
        let listed = lbd.bash(&format!(
            "{CLIENTS}unset OS_CLOUD; rm -f clouds.yaml; openstack {flags} loadbalancer flavor list"
        ));
        assert!(listed.succeeded().out.contains("active-standby"));
    }
    let for_go: Value =
        lbd.bash(&format!("curl -sS -A gophercloud/2.0.0 {url}")).out.parse().unwrap();
    assert_eq!(for_go["versions"]["values"][0]["links"][0]["href"], format!("{url}/v3/"));
}

#[test]
fn a_subnet_that_the_first_release_kept_in_a_description_moves_to_its_field() {
    let (mut lbd, subnet) = (Lbd::prepare(), uuid::Uuid::new_v4().to_string());
    let mut backup: Value = source("tests/fixtures/backup-1.json").parse().unwrap();
    backup["members"][0]["spec"]["description"] = format!("subnet {subnet}").into();
    lbd.write("f", &backup.to_string());
    lbd.restore("f").succeeded();
    lbd.start(&["--no-agent"]);
    let member = lbd.json("member list")[0].take();
    assert_eq!((&member["subnet_id"], &member["description"]), (&json!(subnet), &json!("")));
}
