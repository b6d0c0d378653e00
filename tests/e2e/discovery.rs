//! Pools that find their members in a real DNS server, a file or a URL.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

const CHECKED: &str = "--monitor http:/healthz --delay 200ms";

fn with_resolver() -> Lbd {
    own_network();
    let mut lbd = Lbd::prepare();
    lbd.start(&["--resolver", &format!("{}:5353", lbd.ip)]);
    lbd
}

/// One field of each member, in the order of their addresses.
fn column(lbd: &Lbd, field: &str) -> Vec<Value> {
    let mut members = lbd.json("member list web").as_array().unwrap().clone();
    members.sort_by_key(|it| (it["address"].to_string(), it["protocol_port"].as_u64()));
    members.iter().map(|it| it[field].clone()).collect()
}

#[test]
fn a_hundred_members_are_replaced_through_dns_and_no_request_fails() {
    let lbd = with_resolver();
    let ip = |number: u8| Ipv4Addr::new(127, 0, 1, number);
    let at = |name: &'static str| move |number| Backend::at(name, (ip(number), 8080).into());
    let _all: Vec<_> = (1..101).map(at("old")).chain((101..201).map(at("new"))).collect();
    let list = |numbers: Range<u8>| {
        lbd.write("hosts", &numbers.map(|it| format!("{} web.test\n", ip(it))).collect::<String>())
    };
    list(1..101);
    let dns = dnsmasq(&lbd, "--local-ttl=1");
    lbd.create_web(&[], "--discover dns:web.test:8080 --monitor http:/healthz --delay 1s");
    assert_eq!(column(&lbd, "source"), vec![json!("dns:web.test:8080"); 100]);
    let (load, proxies, history) =
        (Load::on(lbd.front()), lbd.proxies(), lbd.ok("history web -q").out);

    list(101..201);
    signal(dns.0.0.id(), Signal::HUP);
    let wanted: Vec<_> = (101..201).map(|it| json!(ip(it))).collect();
    eventually(wanted.clone(), || column(&lbd, "address"));
    eventually("new", || answering(lbd.front()));
    assert_eq!((lbd.proxies(), lbd.ok("history web -q").out), (proxies, history));
    assert!(lbd.ok("events").out.contains("127.0.1.200:8080"));

    list(0..0);
    signal(dns.0.0.id(), Signal::HUP);
    lbd.sees_problem("discovery_failed");
    assert_eq!(column(&lbd, "address"), wanted);
    load.finish();
}

#[test]
fn srv_records_give_ports_weights_and_backups() {
    let (lbd, [mut a, mut b, c]) = (with_resolver(), backends());
    let all = [(&a, "1,30"), (&b, "1,10"), (&c, "2,10")];
    lbd.write(
        "hosts",
        &all.map(|(it, _)| format!("{} {}.test\n", it.address.ip(), it.name)).concat(),
    );
    let record = |(it, rank): (&Backend, _)| {
        format!("--srv-host=_web._tcp.test,{}.test,{},{rank} ", it.name, it.address.port())
    };
    let _dns = dnsmasq(&lbd, &all.map(record).concat());
    lbd.run(&format!("pool create typo --listen {} --discover srv:_no._tcp.test", lbd.port(1)))
        .failed(7, "found no member");
    lbd.create_web(&[], &format!("--discover srv:_web._tcp.test {CHECKED}"));
    lbd.ok("wait pool web --min 3");
    let shares = tally(lbd.front(), 80);
    assert!(shares.len() == 2 && shares["a"].abs_diff(60) < 5, "{shares:?}");
    a.stop();
    b.stop();
    reaches(lbd.front(), "c");
}

fn targets(addresses: &[SocketAddr]) -> String {
    json!([{"targets": addresses}]).to_string()
}

#[test]
fn discovered_members_live_beside_static_ones_and_keep_what_an_operator_sets() {
    let ([a, b, c, d], lbd) = (backends(), Lbd::new());
    let file = lbd.dir.path().join("web.json");
    lbd.write("web.json", &format!("\u{feff}{}\r\n", targets(&[b.address, c.address])));
    lbd.create_web(&[&a], &format!("--discover file:{} {CHECKED}", file.display()));
    eventually("a b c", || answering(lbd.front()));
    assert!(!lbd.ok("export").out.contains(&b.address.to_string()));
    assert_eq!(lbd.bash("lbctl export | lbctl apply -f -").out, "no change\n");
    lbd.write("static", &format!("{},name=a", a.address));
    assert_eq!(lbd.json("member sync web -f static")["changed"], false);
    lbd.run(&format!("member delete web {}", b.address)).failed(4, "comes from file:");
    lbd.ok(&format!("member drain web {}", b.address));

    let mut held = (0..2).map(|_| Connection::open(lbd.front()).unwrap()).collect::<Vec<_>>();
    let before = c.requests();
    held.iter_mut().for_each(|it| it.send("/hold", "").unwrap());
    eventually(true, || c.requests() > before);
    d.set_health(500);
    lbd.write("web.json", &targets(&[b.address, d.address]));
    eventually("a", || answering(lbd.front()));
    d.set_health(200);
    eventually("a d", || answering(lbd.front()));
    [&a, &c].into_iter().for_each(Backend::release);
    assert!(held.iter_mut().all(|it| it.receive().unwrap().status == 200));

    lbd.write("web.json", "{");
    lbd.sees_problem("discovery_failed");
    assert_eq!(answering(lbd.front()), "a d");
    lbd.ok("pool update web --unset discover");
    assert_eq!(answering(lbd.front()), "a");
}

#[test]
fn a_url_is_a_source_for_administrators_and_its_members_obey_the_rules() {
    let ([a], mut lbd) = (backends(), Lbd::prepare());
    lbd.start(&["--listen", &lbd.port(9).to_string()]);
    lbd.write("list", &targets(&[a.address, lbd.front()]));
    lbd.write("list.cfg", &format!("frontend list\n mode http\n bind {}\n http-request return content-type application/json file list\n", lbd.port(1)));
    let _list = ByHand::start(&lbd, "haproxy -f list.cfg", lbd.port(1));
    let source = format!("--discover http://{}/", lbd.port(1));
    lbd.create_web(&[], &source);
    assert_eq!((who(lbd.front()), column(&lbd, "source").len()), ("a".into(), 1));
    lbd.sees_problem("discovery_failed");

    let token = lbd.ok("token create --project team").out;
    let line = format!(
        "--server https://{} pool create mine --listen {} {source}",
        lbd.port(9),
        lbd.port(2)
    );
    let ran = lbd.lbctl().env("LBCTL_TOKEN", token.trim()).args(line.split(' ')).output();
    assert!(Ran::from(ran.unwrap()).err.contains("name a file or a URL"));
}

#[test]
fn static_members_serve_until_a_new_source_has_others_and_a_rollback_undoes_a_weight() {
    let ([a, b], lbd) = (backends(), Lbd::new());
    lbd.create_web(&[&a], CHECKED);
    let (load, mut file) = (Load::on(lbd.front()), lbd.json("export"));
    let pool = &mut file["loadbalancers"][0]["pools"][0];
    (pool["members"], pool["discover"]) =
        (json!([]), json!([format!("file:{}/web.json", lbd.dir.path().display())]));
    lbd.write("lb.json", &file.to_string());
    lbd.run("apply -f lb.json").failed(7, "found no member");
    load.flows();
    b.set_health(500);
    lbd.write("web.json", &targets(&[b.address]));
    eventually(true, || lbd.run("status").out.contains("no longer lists"));
    b.set_health(200);
    eventually([json!(b.address.port())], || column(&lbd, "protocol_port"));
    load.finish();

    lbd.ok("pool update web --retries 1");
    lbd.ok(&format!("member update web {} --weight 7", b.address));
    lbd.ok("rollback web");
    assert_eq!(
        (column(&lbd, "weight"), lbd.json("pool show web")["retries"].clone()),
        (vec![json!(1)], json!(1))
    );
}
