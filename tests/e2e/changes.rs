//! Exit 0 means live, and a change drops no request.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[test]
fn twenty_parallel_member_creates_all_succeed_and_all_serve() {
    let members: [Backend; 20] = backends();
    let lbd = Lbd::serving(&[], "");
    std::thread::scope(|scope| {
        for member in &members {
            scope.spawn(|| lbd.ok(&format!("member create web {}", member.address)));
        }
    });
    assert_eq!(
        tally(lbd.front(), 60).into_keys().collect::<Vec<_>>(),
        members.each_ref().map(|member| member.name.clone())
    );
}

#[test]
fn a_hundred_mixed_changes_under_load_fail_no_request_and_lose_no_count() {
    let [a, b, c] = backends();
    let lbd = Lbd::serving(&[&a, &b], "--monitor http:/healthz --delay 5s");
    let load = Load::on(lbd.front());
    let mut total = 0;
    for round in 1..=10 {
        let algorithm = ["least-connections", "source-ip-port", "round-robin"][round % 3];
        for change in [
            format!("member create web {} --name c", c.address),
            format!("member update web a --weight {}", round + 1),
            format!("pool update web --algorithm {algorithm}"),
            "member drain web b".into(),
            format!(
                "listener create extra --lb web --protocol tcp --port {} --default-pool web",
                lbd.port(1).port()
            ),
            "member enable web b".into(),
            format!("monitor update web --fall {}", 3 + round % 2),
            "member disable web c".into(),
            "listener delete extra".into(),
            "member delete web c".into(),
        ] {
            lbd.ok(&change);
            let now = lbd.json("stats web")["total_requests"].as_u64().unwrap();
            assert!(now >= total, "the total fell from {total} to {now} after {change}");
            total = now;
        }
    }
    let answered = load.finish();
    eventually(answered, || lbd.json("stats web")["total_requests"].take());
    eventually(2, || lbd.proxies().len());
}

#[test]
fn member_changes_reload_nothing_and_labels_touch_nothing() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "--monitor tcp --persistence http-cookie");
    let processes = lbd.proxies();
    let create = format!("member create web {} --name b", b.address);
    for change in [
        &create,
        "member update web b --weight 9",
        "member drain web b",
        "member disable web b",
        "member enable web b",
        "member delete web b",
        &create,
    ] {
        assert_eq!(lbd.effect(change), "runtime", "{change}");
    }
    let config = lbd.config("web");
    for change in [
        "pool update web --description x --tag y",
        "member update web a --name z --weight 1",
        "monitor update web --probe-timeout 2s",
        "lb update web --name shop",
    ] {
        assert_eq!(lbd.effect(change), "nothing", "{change}");
    }
    assert_eq!((lbd.proxies(), lbd.config("shop")), (processes, config.clone()));
    let id = lbd.ok("lb show shop -q").out;
    assert_eq!(
        std::fs::read_to_string(lbd.state.join("haproxy").join(id.trim()).join("haproxy.cfg"))
            .unwrap(),
        config
    );
}

#[test]
fn open_streams_outlive_reloads_and_a_restart_and_stay_counted() {
    let [a, b] = backends();
    let mut lbd = Lbd::serving(&[&a], "--protocol tcp");
    let mut stream = Connection::open(lbd.front()).unwrap();
    stream.get("/", "").unwrap();
    lbd.ok(&format!("member create web {}", b.address));
    lbd.ok("lb reload web");
    lbd.restart();
    lbd.ok("lb reload web");
    assert_eq!(stream.get("/", "").unwrap().name(), "a");
    let stats = lbd.json("stats web");
    assert_eq!([&stats["active_connections"], &stats["total_connections"]], [1, 1]);
    assert_eq!(lbd.json("lb show web")["old_workers"], 1);

    lbd.run("member drain web a --timeout 1s").failed(6, "1 connection still open");
    drop(stream);
    lbd.ok("wait member web a --for drained");
    eventually(2, || lbd.proxies().len());
}

#[test]
fn deleting_a_member_lets_its_requests_finish() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let mut slow = Connection::open(lbd.front()).unwrap();
    slow.send("/hold", "").unwrap();
    eventually(1, || a.requests());
    lbd.ok("member delete web a");
    assert_eq!(who(lbd.front()), "503");
    a.release();
    assert_eq!(slow.receive().unwrap().name(), "a");
}

#[test]
fn a_busy_port_fails_the_change_harms_nothing_and_heals() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let (load, busy) = (Load::on(lbd.front()), lbd.port(1));
    let squatter = TcpListener::bind(busy).unwrap();
    let cause = format!("cannot listen on {busy}: address already in use");
    lbd.run(&format!(
        "listener create late --lb web --protocol http --port {} --default-pool web",
        busy.port()
    ))
    .failed(7, &cause);
    lbd.run("listener enable late").failed(7, &cause);
    let lb = lbd.json("lb show web");
    assert_eq!(lb["provisioning_status"], "ERROR");
    assert!(lb["applied_revision"].as_u64() < lb["revision"].as_u64());

    lbd.ok(&format!("member create web {}", b.address));
    lbd.ok("member drain web a");
    lbd.ok("member update web a --backup");
    assert_eq!(answering(lbd.front()), "b");
    assert_eq!(lbd.effect("pool update web --algorithm source-ip"), "reload");
    assert_eq!(lbd.effect("listener update web --timeout-member-data 300s"), "reload");
    let config = lbd.config("web");
    assert!(
        config.contains("balance source") && config.contains("timeout server 300000ms"),
        "{config}"
    );

    drop(squatter);
    eventually("ACTIVE", || lbd.json("lb show web")["provisioning_status"].take());
    assert_eq!(who(busy), "b");
    load.finish();
}

#[test]
fn two_daemons_never_share_a_port() {
    let [a, b] = backends();
    let (first, second) = (Lbd::serving(&[&a], ""), Lbd::new());
    first
        .run(&format!("pool create twin --listen {}", first.front()))
        .failed(4, "is taken by listener web of load balancer web");
    first.run("pool create all --listen :21000").failed(4, "is taken");
    second
        .run(&format!("pool create web --listen {} --member {}", first.front(), b.address))
        .failed(7, "already in use");
    assert_eq!(answering(first.front()), "a");
    first.ok("lb delete web --cascade");
    eventually("b", || who(first.front()));
}

#[test]
fn a_config_that_haproxy_refuses_leaves_the_old_one_serving() {
    let [a, b] = backends();
    let mut lbd = Lbd::prepare();
    let (wrapper, switch) = (lbd.dir.path().join("moody"), lbd.dir.path().join("refuse"));
    let real = std::env::var("LBCTL_TEST_HAPROXY").unwrap_or_else(|_| "haproxy".into());
    let script = format!(
        "#!/bin/sh\n[ -e {} ] && echo '[ALERT] (1) : not today' >&2 && exit 1\nexec \"$(PATH=$PATH:/usr/sbin command -v {real})\" \"$@\"\n",
        switch.display()
    );
    std::fs::write(&wrapper, script).unwrap();
    std::fs::set_permissions(&wrapper, std::fs::Permissions::from_mode(0o755)).unwrap();
    lbd.start(&["--haproxy", wrapper.to_str().unwrap()]);
    lbd.create_web(&[&a], "");

    std::fs::write(&switch, "").unwrap();
    lbd.run("listener update web --header x-forwarded-for").failed(7, "not today");
    lbd.ok(&format!("member create web {}", b.address));
    assert_eq!(answering(lbd.front()), "a b");
    std::fs::remove_file(&switch).unwrap();
    eventually(true, || get(lbd.front(), "/", "").body.contains("x-forwarded-for"));
}

#[test]
fn a_large_config_is_changed_in_place_and_holds_every_change_across_a_kill() {
    let [a, b] = backends();
    let mut lbd = Lbd::serving(&[&a], "");
    let idle: String = (1..=300).map(|port| format!("{}:{port},weight=0\n", lbd.ip)).collect();
    lbd.write("members", &format!("{idle}{},name=a\n", a.address));
    lbd.ok("member sync web -f members");
    let (processes, file) = (lbd.proxies(), lbd.state.join(lbd.run_dir("web")).join("haproxy.cfg"));
    // The limit on connections follows the number of members only at a reload.
    let words = |text: String| {
        let sections = text.split_once("no strict-limits").unwrap().1;
        sections.split_whitespace().map(String::from).collect::<Vec<_>>()
    };
    let mut inodes = std::collections::BTreeSet::new();
    for (change, answer) in [
        ("member update web a --weight 100".to_owned(), "a"),
        (format!("member create web {} --name b --weight 0", b.address), "a"),
        ("member disable web a".into(), "503"),
        ("member update web b --weight 256".into(), "b"),
        ("member delete web a".into(), "b"),
    ] {
        assert_eq!((lbd.effect(&change), who(lbd.front())), ("runtime".into(), answer.into()));
        // Holding the file open keeps its inode from being used again.
        let opened = std::fs::File::open(&file).unwrap();
        inodes.insert(std::os::unix::fs::MetadataExt::ino(&opened.metadata().unwrap()));
        let text = std::io::read_to_string(Box::leak(opened.into())).unwrap();
        assert_eq!(words(text), words(lbd.config("web")), "{change}");
    }
    assert_eq!(inodes.len(), 1);
    lbd.restart();
    assert_eq!(lbd.effect("member update web b --weight 256"), "nothing");
    assert_eq!((lbd.proxies(), who(lbd.front())), (processes, "b".into()));
}
