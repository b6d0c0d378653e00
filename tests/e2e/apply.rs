//! Saying what should be: apply files, member lists, guards and history.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::*;

fn shop(lbd: &Lbd, pool: &str) -> String {
    let (ip, port) = (lbd.ip, lbd.front().port());
    format!(
        "name: shop\nvip_address: {ip}\nlisteners:\n- {{protocol: http, protocol_port: {port}, default_pool: web}}\npools:\n- name: web\n{pool}"
    )
}

fn members(backends: &[&Backend]) -> String {
    let all: Vec<_> = backends.iter().map(|backend| backend.address.to_string()).collect();
    format!("  members: {}\n", json!(all))
}

#[test]
fn a_file_applied_again_in_any_order_touches_nothing() {
    let ([a, b], lbd) = (backends(), Lbd::new());
    lbd.write("f", &shop(&lbd, &members(&[&a, &b])));
    assert!(lbd.run("diff -f f").failed(9, "").out.contains("shop: its proxy starts"));
    assert_eq!(lbd.json("lb list"), json!([]));
    lbd.ok("apply -f f");
    assert_eq!(answering(lbd.front()), "a b");

    let (before, proxies) = (lbd.json("status"), lbd.proxies());
    lbd.write("f", &format!("\u{feff}{}", shop(&lbd, &members(&[&b, &a])).replace('\n', "\r\n")));
    assert_eq!(lbd.bash("lbctl apply -f - <f").succeeded().out, "no change\n");
    lbd.ok("diff -f f");
    assert_eq!((lbd.json("status"), lbd.proxies()), (before, proxies));
}

#[test]
fn the_plan_says_what_applying_then_takes() {
    let ([a, b], lbd) = (backends(), Lbd::new());
    lbd.write("f", &shop(&lbd, &members(&[&a])));
    lbd.ok("apply -f f");
    let load = Load::on(lbd.front());
    for (pool, effect) in [
        (members(&[&b]), "runtime"),
        (members(&[&b]) + "  monitor: tcp\n", "reload"),
        (members(&[&b]) + "  monitor: tcp\n  description: x\n", "nothing"),
    ] {
        lbd.write("f", &shop(&lbd, &pool));
        assert_eq!(lbd.json("apply -f f --dry-run")["loadbalancers"][0]["effect"], effect);
        assert_eq!(lbd.effect("apply -f f"), effect);
    }
    load.finish();
    assert_eq!(answering(lbd.front()), "b");
}

#[test]
fn members_drains_and_disables_survive_a_file_that_does_not_mention_them() {
    let ([a, b, c], lbd) = (backends(), Lbd::new());
    lbd.write("all", &shop(&lbd, &members(&[&a, &b, &c])));
    lbd.write("bare", &shop(&lbd, ""));
    lbd.ok("apply -f all");
    lbd.ok(&format!("member drain web {}", a.address));
    lbd.ok(&format!("member disable web {}", b.address));
    for file in ["all", "bare"] {
        assert_eq!(lbd.ok(&format!("apply -f {file}")).out, "no change\n");
    }
    assert_eq!(answering(lbd.front()), "c");

    lbd.write(
        "f",
        &shop(&lbd, &format!("  members: [{{address: '{}', draining: no}}]", a.address)),
    );
    lbd.ok("apply -f f");
    assert_eq!(answering(lbd.front()), "a");
}

#[test]
fn one_bad_load_balancer_keeps_the_others_out_too() {
    let lbd = Lbd::new();
    lbd.write("f", &format!("{}---\n{}", shop(&lbd, ""), shop(&lbd, "").replace("shop", "twin")));
    lbd.run("apply -f f").failed(4, "is taken by");
    assert_eq!(lbd.json("lb list"), json!([]));
}

#[test]
fn prune_takes_only_its_owners_other_load_balancers() {
    let lbd = Lbd::new();
    let file = |head: &str, names: &[&str]| {
        let all: Vec<_> =
            names.iter().map(|name| json!({"name": name, "vip_address": lbd.ip})).collect();
        lbd.write("f", &format!("{head}\nloadbalancers: {}", json!(all)));
    };
    for (head, names) in [("owner: us", ["a", "b"]), ("owner: them", ["c", "d"]), ("", ["e", "f"])]
    {
        file(head, &names);
        lbd.ok("apply -f f");
    }
    lbd.run("apply -f f --prune").failed(2, "owner");
    file("owner: us", &["c"]);
    lbd.run("apply -f f --prune").failed(4, "belongs to them");
    file("owner: us", &["a"]);
    lbd.ok("apply -f f --prune");
    let left: String = lbd
        .json("lb list")
        .as_array()
        .unwrap()
        .iter()
        .map(|lb| lb["name"].as_str().unwrap())
        .collect();
    assert_eq!(left, "acdef");
}

#[test]
fn validate_needs_no_daemon_and_gives_every_fault_its_line() {
    let lbd = Lbd::prepare();
    lbd.write(
        "f",
        &shop(
            &lbd,
            "  lb_algoritm: source\n  members:\n  - address: 10.0.0.1:80\n    weight: 999\n",
        ),
    );
    let faults = lbd.run("validate -f f").failed(2, "f:7: pools[0].lb_algoritm").err;
    assert!(
        faults.contains("did you mean lb_algorithm?")
            && faults.contains("f:10: pools[0].members[0].weight"),
        "{faults}"
    );
    assert_eq!(
        lbd.ok("schema").out,
        source("docs/apply.schema.json"),
        "run `lbctl schema >docs/apply.schema.json`"
    );
}

#[test]
fn export_wipe_apply_gives_the_same_service() {
    let [a, b, c] = backends();
    let mut lbd = Lbd::serving(
        &[&a, &b, &c],
        "--monitor http:/healthz --delay 200ms --persistence app-cookie:SID",
    );
    for change in [
        "member update web a --weight 3 --tag 1.10 --description no",
        "member drain web c",
        "listener update web --header x-forwarded-for --timeout-client-data 1500ms",
        "pool create spare --lb web --protocol tcp",
        "monitor create shared --type tcp --pool spare",
    ] {
        lbd.ok(change);
    }
    let exported = lbd.ok("export").out;
    lbd.write("f", &exported);
    lbd.write("j", &lbd.ok("export -o json").out);
    assert_eq!([lbd.ok("apply -f f").out, lbd.ok("apply -f j").out], ["no change\n"; 2]);

    lbd.wipe();
    lbd.start(&[]);
    lbd.ok("apply -f f");
    assert_eq!(tally(lbd.front(), 40), [("a".into(), 30), ("b".into(), 10)].into());
    assert_eq!(lbd.ok("export").out, exported);
}

#[test]
fn guards_make_single_changes_safe_to_repeat() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    for again in [
        format!("pool create web --listen {} --if-not-exists", lbd.front()),
        format!("member create web {} --if-not-exists", a.address),
        "member delete web gone --if-exists".into(),
        "lb delete gone --if-exists".into(),
    ] {
        assert_eq!(lbd.json(&again)["changed"], false, "{again}");
    }
    lbd.ok("member update web a --weight 2 --if-revision 1");
    lbd.run("member update web a --weight 3 --if-revision 1").failed(4, "at revision 2, not 1");
    assert_eq!(lbd.json("member show web a")["weight"], 2);
}

#[test]
fn sync_sets_the_whole_membership_or_nothing() {
    let [a, b, c] = backends();
    let lbd = Lbd::serving(&[&a, &b], "");
    let (load, kept) = (Load::on(lbd.front()), lbd.ok("member show web b -q").out);
    lbd.write("f", &format!("{}\n# the new one\n{} weight=2\n", b.address, c.address));
    assert_eq!(lbd.effect("member sync web -f f"), "runtime");
    load.finish();
    assert_eq!((answering(lbd.front()), lbd.ok("member show web b -q").out), ("b c".into(), kept));

    lbd.write("f", &format!("{0}\n\n{1}\n{0}\n", a.address, b.address));
    lbd.run("member sync web -f f").failed(2, "line 1 and line 4");
    lbd.run("member sync web -f -").failed(2, "--allow-empty");
    assert_eq!(answering(lbd.front()), "b c");

    lbd.write("f", &format!("IP;Port\r\n{};{}\r\n", a.address.ip(), a.address.port()));
    lbd.ok("member sync web -f f");
    assert_eq!(answering(lbd.front()), "a");
    lbd.ok("member sync web -f - --allow-empty");
    assert_eq!(who(lbd.front()), "503");
}

#[test]
fn rollback_returns_to_the_last_good_revision_or_a_named_one() {
    let [a, b] = backends();
    let mut lbd = Lbd::serving(&[&a], "");
    lbd.ok(&format!("member create web {}", b.address));
    lbd.ok("member delete web a");
    let _taken = TcpListener::bind(lbd.port(1)).unwrap();
    lbd.run(&format!("listener create x --lb web --protocol http --port {}", lbd.port(1).port()))
        .failed(7, "in use");
    lbd.restart();
    let statuses: Vec<Value> =
        lbd.json("history web").as_array().unwrap().iter().map(|it| it["status"].clone()).collect();
    assert_eq!(statuses, ["good", "good", "good", "failed"]);

    lbd.ok("rollback web");
    assert_eq!(
        (&lbd.json("lb show web")["provisioning_status"], answering(lbd.front())),
        (&json!("ACTIVE"), "b".into())
    );
    lbd.ok("rollback web --to 1");
    assert_eq!(answering(lbd.front()), "a");

    (0..50).for_each(|turn| drop(lbd.ok(&format!("pool update web --description {turn}"))));
    assert_eq!(lbd.json("history web").as_array().unwrap().len(), 50);
    lbd.run("rollback web --to 1").failed(3, "among the 50");
}
