//! L7 routes and rate limits.

use std::net::Ipv4Addr;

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

#[test]
fn routes_by_host_and_prefix_and_their_splits_change_with_no_reload_and_drop_nothing() {
    let [a, b, c] = backends();
    let lbd = Lbd::serving(&[&a], "");
    script(
        &lbd,
        &format!(
            "lbctl pool create b --lb web --member {}; lbctl pool create c --lb web --member {}",
            b.address, c.address
        ),
    );
    eventually(2, || lbd.proxies().len());
    let (proxies, load) =
        (lbd.proxies(), Load::paced(lbd.front(), std::time::Duration::from_millis(1)));
    for flags in [
        "--host a.test --path-prefix /api --pool b",
        "--name split --host *.b.test --pool b=1 --pool c=1",
        "--host a.test --pool c",
    ] {
        assert_eq!(lbd.effect(&format!("route create web {flags}")), "runtime");
    }
    let share = || (0..400).filter(|_| send(&lbd, "x.y.b.test", "/", &[]).name() == "c").count();
    assert!((140..260).contains(&share()));
    assert_eq!(
        (lbd.effect("route update split --pool b=100 --pool c=0"), share()),
        ("runtime".into(), 0)
    );
    let reached = |(host, path)| send(&lbd, host, path, &[]).name();
    assert_eq!(
        [
            ("A.test.:80", "//api/"),
            ("a.test", "/x/%2e%2e/api"),
            ("a.test", "/apis"),
            ("b.test", "/"),
            ("a.test/api", "/")
        ]
        .map(reached),
        ["b", "b", "c", "a", "400"]
    );
    script(
        &lbd,
        r#"lbctl export -o json | jq '.loadbalancers[0].listeners[0].l7policies += [range(1500) | {host: "h\(.).test", path_prefix: "/p\(.)", pool: "b"}]' | lbctl apply -f -"#,
    );
    assert_eq!([("h1499.test", "/p1499"), ("h1499.test", "/p149")].map(reached), ["b", "a"]);
    load.finish();
    assert_eq!(lbd.proxies(), proxies);
    lbd.run("pool delete c").failed(4, "leads to pool c");
    lbd.ok("rollback web");
    lbd.ok("lb reload web");
    assert_eq!([("h1499.test", "/p1499"), ("a.test", "/api")].map(reached), ["a", "b"]);
}

#[test]
fn the_dashboard_adds_and_edits_a_route() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let mut top = Terminal::open(&lbd, "top");
    top.sees(&["ONLINE"]);
    top.press("\r");
    top.sees(&["listener web"]);
    top.press("rgone\tpath-prefix /old\t\t\t410\r");
    top.sees(&["✓ live", "--path-prefix /old --respond 410"]);
    assert_eq!(get(lbd.front(), "/old", "").status, 410);
    top.press("j");
    top.sees(&["route gone"]);
    // The last fields of the form are reached by going up from the first.
    top.press("E\x1b[A\x1b[A\x1b[A\x1b[A'X-Why=it is gone'\r");
    top.sees(&["✓ live", "--set-response-header"]);
    assert_eq!(get(lbd.front(), "/old", "").header("x-why"), Some("it is gone"));
}

#[test]
fn a_client_over_its_rate_gets_429_and_others_do_not() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "--rate-limit 5/1h");
    assert_eq!(tally(lbd.front(), 8), [("429".into(), 3), ("a".into(), 5)].into());
    assert_eq!(who_from(Ipv4Addr::new(127, 0, 0, 9), lbd.front()), "a");
}
