//! L7 routes, rate limits and the access log.

use std::net::Ipv4Addr;

use lbctl_api::client::Client;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use proptest::{collection, option};
use serde_json::{Value, json};

use crate::harness::*;

fn send(lbd: &Lbd, host: &str, target: &str, headers: &[String]) -> Reply {
    let lines: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    Connection::open(lbd.front())
        .and_then(|mut connection| connection.ask(host, target, &lines))
        .unwrap()
}

#[test]
fn each_type_of_rule_routes_real_requests_in_order() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "");
    lbd.ok(&format!("pool create api --lb web --member {}", b.address));
    let load = Load::on(lbd.front());
    for flags in [
        "--name v1 --host api.example.com --path /v1",
        "--host *.cdn.test",
        "--file-type png",
        "--header X-Beta=1",
        "--cookie beta=yes",
    ] {
        lbd.ok(&format!("route create web {flags} --pool api"));
    }
    lbd.ok("route create web --name old --path /v1/old --redirect-prefix https://new.test/ --code 308 --position 1");
    lbd.ok("route create web --name secret --path /v1/secret --reject");
    load.finish();
    let reached = |host, target, header: &[&str]| {
        send(&lbd, host, target, &header.iter().map(|line| line.to_string()).collect::<Vec<_>>())
    };
    let to_api = [
        ("API.example.com:80", "/v1/secret", &[][..]),
        ("x.cdn.test", "/", &[]),
        ("h", "/a.png?x", &[]),
        ("h", "/", &["X-Beta: 1"]),
        ("h", "/", &["Cookie: a=1; beta=yes"]),
    ];
    assert_eq!(to_api.map(|(host, target, header)| reached(host, target, header).name()), ["b"; 5]);
    assert_eq!(
        [
            reached("h", "/v1", &[]).name(),
            reached("h", "/a.png/b", &[]).name(),
            reached("h", "/v1/secret", &[]).name()
        ],
        ["a", "a", "403"]
    );
    assert_eq!(
        reached("api.example.com", "/v1/old?x", &[]).header("location"),
        Some("https://new.test/v1/old?x")
    );

    let said = lbd.ok("route test web http://api.example.com/v1/secret").out;
    assert!(
        said.starts_with("route old does not match")
            && said.ends_with("→ pool api (route v1 matches)\n"),
        "{said}"
    );
    lbd.ok("route update secret --position 1");
    assert_eq!(reached("api.example.com", "/v1/secret", &[]).status, 403);
    assert_eq!(lbd.bash("lbctl export | lbctl apply -f -").out, "no change\n");
    lbd.ok("rollback web");
    assert_eq!(reached("api.example.com", "/v1/secret", &[]).name(), "b");

    lbd.run("pool delete api").failed(4, "leads to pool api");
    lbd.run("rule create v1 --type path --compare regex --value (").failed(2, "does not compile");
    for (flags, words) in [
        ("--path admin", "start with /"),
        ("--host a.test:8443", "no scheme or port"),
        ("--path /é", "percent-encode"),
    ] {
        lbd.run(&format!("route create web --reject {flags}")).failed(2, words);
    }
    lbd.ok("route delete old");
    let positions: Vec<_> = lbd
        .json("route list web")
        .as_array()
        .unwrap()
        .iter()
        .map(|route| route["position"].clone())
        .collect();
    assert_eq!(positions, [1, 2, 3, 4, 5, 6]);
    let mut top = Terminal::open(&lbd, "top");
    top.sees(&["ONLINE"]);
    top.press("\r");
    top.sees(&["route v1", "host is api."]);
}

/// Text that means something to HAProxy's config, to its formats, or to a regex.
const HOSTILE: &[&str] = &[
    "a",
    "B",
    "/a",
    "a.b",
    "b",
    "it's",
    "\"$HOME\"",
    "#x",
    "%ci",
    "%[src]",
    "a b",
    "\\",
    "-i",
    "}",
    "a,b",
    "'' ''",
    "é",
    "(a|b)$",
    "^/?a",
    "[[:upper:]]",
];

fn policy() -> impl Strategy<Value = Value> {
    let kinds = select(
        &[
            ("host", None),
            ("path", None),
            ("file-type", None),
            ("header", Some("X-%A")),
            ("cookie", Some("c")),
        ][..],
    );
    let rule = (
        kinds,
        select(&["equal-to", "starts-with", "ends-with", "contains", "regex"][..]),
        select(HOSTILE),
        any::<bool>(),
        prop::bool::weighted(0.9),
    );
    let rule = rule.prop_map(|((kind, key), compare, value, invert, is_up)| {
        let compare =
            if kind == "file-type" && compare != "regex" || compare == "regex" && value == "\\" {
                "equal-to"
            } else {
                compare
            };
        json!({
            "type": kind,
            "key": key,
            "compare_type": compare,
            "value": value,
            "invert": invert,
            "admin_state_up": is_up,
        })
    });
    let url = select(HOSTILE)
        .prop_filter("a URL", |text| text.chars().all(|c| c.is_ascii_graphic()))
        .prop_map(|text| format!("http://x/{text}"));
    (collection::vec(rule, 0..4), 0..6, url, prop::bool::weighted(0.9)).prop_map(
        |(rules, action, url, is_up)| {
            let (key, target) = [
                ("action", "reject"),
                ("redirect_url", &url),
                ("redirect_prefix", &url),
                ("redirect_pool", "off"),
            ]
            .get(action as usize)
            .copied()
            .unwrap_or(("redirect_pool", "b"));
            json!({key: target, "rules": rules, "admin_state_up": is_up})
        },
    )
}

fn request() -> impl Strategy<Value = (String, String, Vec<String>)> {
    let segment = || {
        select(HOSTILE)
            .prop_filter("a path", |text| text.chars().all(|c| c.is_ascii_graphic() && c != '#'))
    };
    let target = (segment(), select(&["", "/", "."][..]), segment(), option::of(segment()));
    let target = target.prop_map(|(first, joint, last, query)| {
        format!(
            "/{first}{joint}{last}{}",
            query.map(|query| format!("?{query}")).unwrap_or_default()
        )
    });
    let header = (
        select(&["X-%A: ", "x-%a: ", "Cookie: c=", "Cookie: d=1; c=", "Cookie: C="][..]),
        select(HOSTILE),
    )
        .prop_map(|(start, value)| format!("{start}{value}"));
    (
        select(&["a", "b:80", "A.B", "ab"][..]).prop_map(String::from),
        target,
        collection::vec(header, 0..3),
    )
}

#[test]
fn route_test_says_what_haproxy_does_and_hostile_text_stays_text() {
    let ([a, b], lbd) = (backends(), Lbd::new());
    let config = Config {
        cases: 30,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let cases = (collection::vec(policy(), 1..5), collection::vec(request(), 40));
    let result = TestRunner::new(config).run(&cases, |(policies, requests)| {
        let mut client = Client::connect(Some(&lbd.socket)).unwrap();
        let pools = json!([{"name": "a", "members": [a.address]}, {"name": "b", "members": [b.address]}, {"name": "off", "admin_state_up": false}]);
        let listener = json!({
            "name": "front",
            "protocol": "http",
            "protocol_port": lbd.front().port(),
            "default_pool": "a",
            "l7policies": policies,
        });
        let manifest = json!({"name": "web", "vip_address": lbd.ip, "listeners": [listener], "pools": pools});
        client.call::<Value>("apply", json!({"manifest": manifest, "wait": 30}), PATIENCE).unwrap();
        for (host, target, headers) in requests {
            let trial = json!({"id": "front", "url": format!("http://{host}{target}"), "headers": headers});
            let (said, reply) = (client.call::<Value>("listener.route", &trial, PATIENCE).unwrap(), send(&lbd, &host, &target, &headers));
            let expected = said["pool_name"].as_str().map_or_else(|| said["status"].to_string(), String::from);
            prop_assert_eq!((reply.name(), reply.header("location")), (expected, said["location"].as_str()), "{} {}", trial, said);
        }
        Ok(())
    });
    assert!(
        result.is_ok(),
        "{}",
        result.unwrap_err().to_string().lines().take(4).collect::<String>()
    );
}

#[test]
fn a_client_over_its_rate_gets_429_and_others_do_not() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "--rate-limit 5/1h");
    assert_eq!(tally(lbd.front(), 8), [("429".into(), 3), ("a".into(), 5)].into());
    assert_eq!(who_from(Ipv4Addr::new(127, 0, 0, 9), lbd.front()), "a");
}

#[test]
fn the_access_log_is_off_until_asked_for_then_followed_and_bounded() {
    let [a] = backends();
    let mut lbd = Lbd::serving(&[&a], "");
    lbd.run("logs web").failed(4, "--access-log");
    lbd.ok("listener update web --access-log");
    let follower = Terminal::open(&lbd, "logs web -f");
    get(lbd.front(), "/first?x=1", "");
    follower.sees(&["web a 200", "GET /first?x=1"]);
    lbd.restart();
    get(lbd.front(), "/second", "");
    follower.sees(&["GET /second"]);
    drop(follower);

    let mut connection = Connection::open(lbd.front()).unwrap();
    eventually(2000, || {
        (0..500).for_each(|_| drop(connection.get("/", "").unwrap()));
        lbd.ok("logs web -o json").out.lines().count()
    });
    connection.get("/last", "").unwrap();
    eventually(true, || lbd.ok("logs web -n 1").out.contains("/last"));
    assert_eq!(lbd.ok("logs web").out.lines().count(), 2000);
}
