//! What clients keep, and what they get, across reloads and changes to large pools.

use std::net::Ipv4Addr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn an_idle_client_from_before_a_reload_gets_the_new_config() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "");
    lbd.ok("listener update web --header x-forwarded-for --access-log");
    let source = Ipv4Addr::new(127, 0, 0, 7);
    let [mut silent, mut kept, mut barred] =
        [(); 3].map(|()| Connection::open_from(source, lbd.front()).unwrap());
    kept.get("/", "").unwrap();
    eventually(3, || lbd.json("stats web")["active_connections"].take());

    lbd.ok("route create web --path /admin --reject");
    assert_eq!(kept.get("/admin", "").unwrap().status, 403);
    lbd.ok(&format!("member create web {}", b.address));
    lbd.ok("member delete web a");
    let reply = silent.get("/", "").unwrap();
    assert_eq!(
        (reply.name(), reply.body.matches("x-forwarded-for: 127.0.0.7\r\n").count()),
        ("b".into(), 1),
        "{reply:?}"
    );
    assert_eq!(reply.body.matches("x-forwarded-for").count(), 1);
    eventually(3, || lbd.json("stats web")["total_requests"].take());
    eventually(3, || lbd.ok("logs web").out.lines().count());

    lbd.ok("listener update web --allow-cidr 127.0.0.1/32 ");
    assert!(!barred.get("/", "").is_ok_and(|reply| reply.status == 200));
    let mut allowed = Connection::open_from(Ipv4Addr::LOCALHOST, lbd.front()).unwrap();
    allowed.get("/", "").unwrap();
    lbd.ok("lb reload web");
    assert_eq!(allowed.get("/", "").unwrap().name(), "b");
}

#[test]
fn sticky_clients_that_send_during_reloads_keep_their_members() {
    let [a, b, c] = backends();
    for (persistence, is_by_cookie) in [("source-ip", false), ("app-cookie:SID", true)] {
        let lbd = Lbd::serving(&[&a, &b, &c], &format!("--persistence {persistence}"));
        let client = |host| {
            let source = Ipv4Addr::new(127, 0, 1, host);
            let first =
                Connection::open_from(source, lbd.front()).unwrap().get("/login", "").unwrap();
            let cookie = first
                .header("set-cookie")
                .filter(|_| is_by_cookie)
                .map(|it| format!("Cookie: {it}\r\n"));
            (source, cookie.unwrap_or_default(), first.name())
        };
        let (clients, is_over) = ((1..=7).map(client).collect::<Vec<_>>(), AtomicBool::new(false));
        let strays = std::thread::scope(|scope| {
            let sender = scope.spawn(|| {
                let turns = clients.iter().cycle().take_while(|_| !is_over.load(SeqCst));
                turns
                    .filter(|(source, cookie, name)| {
                        Connection::open_from(*source, lbd.front())
                            .unwrap()
                            .get("/", cookie)
                            .unwrap()
                            .name()
                            != *name
                    })
                    .count()
            });
            let codes: Vec<_> = (0..6).map(|_| lbd.run("lb reload web").code).collect();
            is_over.store(true, SeqCst);
            assert_eq!(codes, [0; 6]);
            sender.join().unwrap()
        });
        assert_eq!(strays, 0, "{persistence}");
    }
}

#[test]
fn rate_counts_survive_reloads_from_the_first_second() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    lbd.ok("listener update web --rate-limit 5/1h");
    let mut answers = Vec::new();
    for _ in 0..4 {
        answers.extend([who(lbd.front()), who(lbd.front())]);
        lbd.ok("lb reload web");
    }
    assert_eq!(answers.join(" "), "a a a a a 429 429 429");
    assert_eq!(who_from(Ipv4Addr::new(127, 0, 0, 9), lbd.front()), "a");
}

#[test]
fn a_member_joins_a_large_pool_with_cookies_and_stalls_nobody() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "--persistence http-cookie");
    let idle: String = (1..9000).map(|port| format!("{}:{port},weight=0\n", lbd.ip)).collect();
    lbd.write("members", &format!("{}\n{idle}", a.address));
    lbd.ok("member sync web -f members --timeout 2m");
    let (load, proxies) =
        (Load::paced(lbd.front(), std::time::Duration::from_millis(5)), lbd.proxies());
    assert_eq!(lbd.effect(&format!("member create web {} --timeout 2m", b.address)), "runtime");
    let from_b =
        (0..200).map(|_| get(lbd.front(), "/", "")).find(|reply| reply.name() == "b").unwrap();
    let cookie =
        format!("Cookie: {}\r\n", from_b.header("set-cookie").unwrap().split(';').next().unwrap());
    let is_kept = || (0..6).all(|_| get(lbd.front(), "/", &cookie).name() == "b");
    assert_eq!((is_kept(), lbd.proxies().last()), (true, proxies.last()));
    lbd.ok("lb reload web --timeout 2m");
    assert!(is_kept());
    load.finish();
}

#[test]
fn a_route_may_have_every_rule_that_the_limit_allows() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let value = |n| if n == 20 { "}".to_owned() } else { format!("v{n}") };
    let rules =
        (0..50).flat_map(|n| ["--rule".into(), format!("header h{n} equal-to {}", value(n))]);
    lbd.run_args(["route", "create", "web", "--reject"].map(String::from).into_iter().chain(rules))
        .succeeded();
    let without = |missing| {
        (0..50)
            .filter(|n| *n != missing)
            .map(|n| format!("h{n}: {}\r\n", value(n)))
            .collect::<String>()
    };
    assert_eq!(
        [50, 0, 6, 20, 49].map(|missing| get(lbd.front(), "/", &without(missing)).status),
        [403, 200, 200, 200, 200]
    );
}

#[test]
fn a_member_that_was_down_gets_no_request_after_a_cold_start() {
    let [a, b] = backends();
    b.set_health(503);
    let mut lbd = Lbd::serving(&[&a, &b], "--monitor http:/healthz --delay 1s");
    eventually(1, || lbd.events("member_down").len());
    lbd.kill();
    lbd.stop().succeeded();
    lbd.start(&[]);
    assert_eq!((answering(lbd.front()), b.requests()), ("a".into(), 0));
    b.set_health(200);
    eventually("a b", || answering(lbd.front()));
}

#[test]
fn backups_and_check_ports_change_with_no_reload() {
    let [a, b, sick] = backends();
    sick.set_health(503);
    let mut lbd = Lbd::serving(
        &[&a, &b],
        "--monitor http:/healthz --delay 100ms --fall 5 --persistence http-cookie",
    );
    let (load, proxies) = (Load::on(lbd.front()), lbd.proxies());
    for (flag, left) in [
        ("--backup", "a"),
        ("--backup=false", "a b"),
        ("--backup", "a"),
        ("--backup=false", "a b"),
        ("--backup", "a"),
    ] {
        assert_eq!(
            (lbd.effect(&format!("member update web b {flag}")), answering(lbd.front())),
            (json!("runtime"), left.into())
        );
    }
    let elsewhere = format!(
        "member update web a --monitor-address {} --monitor-port {}",
        sick.address.ip(),
        sick.address.port()
    );
    assert_eq!(lbd.effect(&elsewhere), "runtime");
    eventually("b", || answering(lbd.front()));
    assert_eq!(
        lbd.effect("member update web a --unset monitor_address --unset monitor_port"),
        "runtime"
    );
    eventually("a", || answering(lbd.front()));
    lbd.restart();
    let answered = load.finish();
    assert_eq!(lbd.proxies(), proxies);
    let members = lbd.json("stats web")["pools"][0]["members"].take();
    assert!(
        members[0]["total_requests"].as_u64().unwrap()
            + members[1]["total_requests"].as_u64().unwrap()
            >= answered
    );
    signal(proxies[0], Signal::KILL);
    eventually("a", || answering(lbd.front()));
}

#[test]
fn a_name_is_looked_up_again_while_changes_keep_coming() {
    let (a, mut lbd) = (Backend::new("a"), Lbd::prepare());
    let b = Backend::at("b", (own_ip(), a.address.port()).into());
    lbd.write("hosts", &format!("{} app.test\n", a.address.ip()));
    let mount =
        format!(r#"mount --bind {}/hosts /etc/hosts && exec "$@""#, lbd.dir.path().display());
    lbd.wrapper = ["unshare", "--mount", "sh", "-c", &mount, "-"].map(String::from).into();
    lbd.start(&[]);
    lbd.create_web(&[], &format!("--member app.test:{},name=app", a.address.port()));
    assert_eq!(who(lbd.front()), "a");
    lbd.write("hosts", &format!("{} app.test\n", b.address.ip()));
    let mut weights = (1..=2).cycle();
    eventually("b", || {
        lbd.ok(&format!("member update web app --weight {}", weights.next().unwrap()));
        who(lbd.front())
    });
}

#[test]
fn a_cap_on_old_workers_ends_only_the_oldest() {
    let ([a], mut lbd) = (backends(), Lbd::prepare());
    lbd.start(&["--max-old-workers", "2"]);
    lbd.create_web(&[&a], "");
    let [mut first, mut second, mut third] = [(); 3].map(|()| {
        let mut kept = Connection::open(lbd.front()).unwrap();
        kept.get("/", "").unwrap();
        lbd.ok("lb reload web");
        kept
    });
    assert!(first.receive().is_err());
    eventually(2, || lbd.json("lb show web")["old_workers"].take());
    assert_eq!([second.get("/", "").unwrap().status, third.get("/", "").unwrap().status], [200; 2]);
    drop((second, third));
    eventually(2, || lbd.proxies().len());
}
