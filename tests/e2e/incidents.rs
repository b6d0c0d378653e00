//! Injects faults, and compares what clients get with what `status` and `doctor` say.

use std::net::{TcpListener, UdpSocket};
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

const NONE: [&str; 0] = [];

/// Keeps sending requests until `status` shows exactly `problems`, and checks that `doctor` agrees.
/// Gives who answers then.
#[track_caller]
fn under_traffic(lbd: &Lbd, problems: &[&str]) -> String {
    let mut answers = String::new();
    eventually(problems, || {
        answers = tally(lbd.front(), 6).into_keys().collect::<Vec<_>>().join(" ");
        lbd.problems()
    });
    let doctor = lbd.run("doctor");
    assert_eq!(doctor.code, if problems.is_empty() { 0 } else { 9 }, "{doctor:#?}");
    answers
}

#[test]
fn a_member_that_passes_its_checks_is_named_when_it_fails_or_is_slow() {
    let ([a, b, c], mut lbd) = (backends(), Lbd::prepare());
    let metrics = lbd.port(1);
    lbd.start(&["--metrics", &metrics.to_string()]);
    lbd.create_web(&[&a, &b, &c], "--monitor http:/healthz --delay 200ms");
    assert_eq!(under_traffic(&lbd, &NONE), "a b c");

    b.behaviour.status.store(500, SeqCst);
    assert_eq!(under_traffic(&lbd, &["requests_failing critical"]), "500 a c");
    let (status, member) = (lbd.ok("status").out, lbd.json("member show web b"));
    assert!(
        status.contains("FAILING") && status.contains("member b of pool web failed"),
        "{status}"
    );
    assert_eq!(
        json!([member["operating_status"], member["problems"][0]["kind"]]),
        json!(["ONLINE", "requests_failing"])
    );
    let hint = member["problems"][0]["hint"].as_str().unwrap();
    let [logs, drain] = [1, 3].map(|index| hint.split('`').nth(index).unwrap());
    assert!(lbd.bash(logs).succeeded().out.contains("the member answered 500"));
    eventually(1, || lbd.events("problem_found").len());
    assert!(
        get(metrics, "/metrics", "")
            .body
            .contains(r#"lbctl_problem{kind="requests_failing",severity="critical""#)
    );
    lbd.bash(drain).succeeded();
    assert_eq!(under_traffic(&lbd, &NONE), "a c");

    c.behaviour.delay_ms.store(600, SeqCst);
    assert_eq!(under_traffic(&lbd, &["member_slow warning"]), "a c");
    assert!(lbd.ok("status").out.contains("member c of pool web takes 6"));
    let members = lbd.json("stats web")["pools"][0]["members"].take();
    let [quick, slow] = [0, 2].map(|index| members[index]["latency"].clone());
    assert!(
        quick["p50_ms"].as_u64() < Some(300) && slow["p99_ms"].as_u64() >= Some(600),
        "{members}"
    );
    let body = get(metrics, "/metrics", "").body;
    let bucket = |bound: &str| -> u64 {
        let start = format!("lbctl_member_latency_seconds_bucket{{le=\"{bound}\"");
        let line =
            body.lines().find(|it| it.starts_with(&start) && it.contains("member=\"c\"")).unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    assert!(bucket("+Inf") >= bucket("0.5") + 2 && bucket("+Inf") <= c.requests() as u64);
    eventually(true, || lbd.events("problem_solved").iter().any(|it| it.contains("member b")));
}

#[test]
fn a_member_that_answers_nothing_is_named_before_any_request_times_out() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "--monitor http:/healthz");
    a.behaviour.hangs.store(true, SeqCst);
    let mut clients = [(); 3].map(|()| Connection::open(lbd.front()).unwrap());
    clients.iter_mut().for_each(|client| client.send("/", "").unwrap());
    lbd.sees_problem("member_hanging");
    a.release();
    assert!(clients.iter_mut().all(|client| client.receive().unwrap().status == 200));
    eventually(NONE, || lbd.problems());
}

#[test]
fn a_listener_whose_routes_miss_most_requests_is_named() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    lbd.ok("route create web --host mistyped.test --pool web");
    lbd.ok("listener update web --unset default-pool");
    assert_eq!(under_traffic(&lbd, &["no_pool warning"]), "503");
    lbd.ok("route create web --host test --pool web");
    assert_eq!(under_traffic(&lbd, &NONE), "a");
}

#[test]
fn each_way_of_having_nowhere_to_send_a_client_is_critical_and_the_others_are_not() {
    let [mut a, b] = backends();
    let lbd = Lbd::serving(&[&a], "--monitor http:/healthz --delay 100ms");
    for (fault, problem, cure) in [
        ("member drain web a", "no_member", "member enable web a"),
        ("member delete web a", "no_member", &format!("member create web {} --name a", a.address)),
        ("pool disable web", "no_pool", "pool enable web"),
        (
            "listener update web --unset default-pool",
            "no_pool",
            "listener update web --default-pool web",
        ),
    ] {
        lbd.ok(fault);
        assert_eq!(under_traffic(&lbd, &[&format!("{problem} critical")]), "503", "{fault}");
        assert!(!lbd.ok("listener list").out.contains("ONLINE"), "{fault}");
        lbd.ok(cure);
        assert_eq!(under_traffic(&lbd, &NONE), "a", "{cure}");
    }
    lbd.ok("pool create unused --lb web");
    lbd.ok("pool maintenance web on");
    assert_eq!(under_traffic(&lbd, &NONE), "503");
    lbd.ok("pool maintenance web off");
    a.stop();
    eventually(["no_member critical", "member_down warning"], || lbd.problems());
    lbd.ok(&format!("member create web {}", b.address));
    assert_eq!(under_traffic(&lbd, &["member_down warning"]), "b");
}

#[test]
fn a_frozen_proxy_and_a_missing_socket_show_at_the_next_look() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let worker = lbd.proxies()[1];
    signal(worker, Signal::STOP);
    lbd.sees_problem("proxy_silent");
    assert_eq!(lbd.status("status web"), "ERROR");
    assert_eq!(who_within(std::time::Duration::from_millis(100), lbd.front()), "closed");
    signal(worker, Signal::CONT);
    assert_eq!(under_traffic(&lbd, &NONE), "a");
    assert_eq!(lbd.proxies()[1], worker);

    let socket = lbd.state.join(lbd.run_dir("web")).join("admin.sock");
    std::fs::remove_file(&socket).unwrap();
    let doctor = lbd.run("doctor");
    assert!(
        doctor.out.contains("a socket of HAProxy was removed")
            || !lbd.events("proxy_restarted").is_empty()
    );
    assert_eq!(under_traffic(&lbd, &NONE), "a");
    assert!(socket.exists());
}

#[test]
fn too_few_open_files_show_before_and_while_they_turn_clients_away() {
    let ([a], mut lbd, silent) =
        (backends(), Lbd::prepare(), UdpSocket::bind((own_ip(), 0)).unwrap());
    lbd.wrapper = ["prlimit", "--nofile=400"].map(String::from).into();
    lbd.start(&[]);
    lbd.create_web(&[&a], "");
    lbd.ok("listener update web --connection-limit 3000");
    assert_eq!(lbd.problems(), ["open_file_limit warning"]);
    let crowd: Vec<_> = (0..110).map(|_| Connection::open(lbd.front()).unwrap()).collect();
    lbd.sees_problem("connection_limit");
    drop(crowd);
    lbd.ok("lb delete web --cascade");

    let (front, member) = (lbd.port(2), silent.local_addr().unwrap());
    lbd.ok(&format!("pool create dns --listen {front} --protocol udp --member {member}"));
    assert_eq!(lbd.problems(), NONE);
    eventually(true, || {
        let clients = [(); 50].map(|()| UdpSocket::bind((lbd.ip, 0)).unwrap());
        clients.iter().for_each(|client| _ = client.send_to(b"?", front).unwrap());
        lbd.ok("status").out.contains("UDP sessions")
    });
}

#[test]
fn many_old_workers_are_a_warning() {
    let member = TcpListener::bind((own_ip(), 0)).unwrap();
    let lbd =
        Lbd::serving(&[], &format!("--protocol tcp --member {}", member.local_addr().unwrap()));
    let hold = |_| {
        let held = (Connection::open(lbd.front()).unwrap(), member.accept().unwrap());
        lbd.ok("lb reload web");
        held
    };
    let held: Vec<_> = (0..16).map(hold).collect();
    eventually(["old_workers warning"], || lbd.problems());
    drop(held);
    eventually((NONE.map(String::from).to_vec(), 2), || (lbd.problems(), lbd.proxies().len()));
}

#[test]
fn one_sick_host_of_several_is_a_warning_while_the_other_serves() {
    let mut cluster = Cluster::new(2, QUICK);
    let a = cluster.backend("a");
    let flags = format!("--member {} --monitor http:/healthz --delay 200ms", a.address);
    cluster.plugin.ok(&format!("pool create web --listen :8000 --all-agents {flags}"));
    let says = |cluster: &Cluster, problems: &[&str]| {
        eventually(problems, || cluster.plugin.problems());
        assert_eq!(who("10.9.0.11:8000".parse().unwrap()), "a");
        assert_eq!(cluster.plugin.status("status web"), "DEGRADED");
    };
    let worker = cluster.hosts[1].lbd.proxies()[1];
    signal(worker, Signal::STOP);
    says(&cluster, &["proxy_silent warning"]);
    signal(worker, Signal::CONT);
    cluster.hosts[1].sh("ip route add prohibit 10.9.0.1");
    says(&cluster, &["no_member warning", "member_down warning"]);
    cluster.hosts[1].crash();
    says(&cluster, &["agent_dead warning"]);
}

#[test]
fn a_sick_standby_of_a_pair_is_a_warning() {
    let cluster = Cluster::new(2, QUICK);
    let a = cluster.backend("a");
    let address = cluster.create("web", &a, "--topology active-standby");
    reaches(address, "a");
    eventually(NONE, || cluster.plugin.problems());
    let standby = cluster.hosts.iter().find(|host| !host.holds(address.ip())).unwrap();
    let is_haproxy = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it.contains("haproxy"))
    };
    let worker = standby.lbd.proxies().into_iter().rfind(is_haproxy).unwrap();
    signal(worker, Signal::STOP);
    eventually(["proxy_silent warning"], || cluster.plugin.problems());
    assert_eq!(
        (who(address), cluster.plugin.status("status web")),
        ("a".into(), json!("DEGRADED"))
    );
    signal(worker, Signal::CONT);
}

#[test]
fn a_dead_standby_and_its_etcd_member_show_and_a_living_one_has_metrics() {
    let ([a], mut etcd, [mut leader, mut standby]) =
        (backends(), Etcd::new(3), [(); 2].map(|()| Lbd::prepare()));
    etcd.join(&mut leader, "--host one --leader-lease 4s");
    let metrics = standby.port(1);
    etcd.join(&mut standby, &format!("--no-agent --metrics {metrics}"));
    leader.create_web(&[&a], "");
    eventually(NONE, || leader.problems());
    let reply = get(metrics, "/metrics", "");
    assert!(reply.status == 200 && reply.body.contains("\nlbd_leader 0"), "{reply:?}");
    let delete = format!("plugin delete {}", standby.port(9));
    leader.run(&delete).failed(4, "is running");

    standby.kill();
    etcd.members[2] = None;
    assert_eq!(under_traffic(&leader, &["etcd_member_dead warning", "plugin_dead warning"]), "a");
    assert!(leader.ok("plugin list").out.contains("dead"));
    leader.ok(&delete);
    etcd.start(2);
    eventually(NONE, || leader.problems());
}

#[test]
fn a_full_etcd_is_called_that_and_can_be_backed_up_even_after_a_restart() {
    let ([a], mut lbd) = (backends(), Lbd::prepare());
    let etcd = Etcd::with(own_ip(), 1, "http", "--quota-backend-bytes 2000000");
    etcd.join(&mut lbd, "--host one");
    lbd.create_web(&[&a], "");
    let mut round = 0;
    let mut grow = || {
        round += 1;
        lbd.write("page", &format!("{round}").repeat(40_000));
        lbd.run("pool maintenance web on --page page")
    };
    eventually(true, || {
        grow();
        lbd.ok("status").out.contains("etcd is never compacted") || grow().code != 0
    });
    eventually(true, || grow().err.contains("etcd is out of space"));
    lbd.sees_problem("store_unwritable");

    lbd.kill();
    lbd.launch(&["--store", &etcd.url()]);
    eventually(true, || lbd.run("status").err.contains("etcd is out of space"));
    assert!(lbd.run("doctor").out.contains("alarm disarm"));
    eventually(true, || lbd.run("backup saved").err.contains("saved 1 load balancer"));
}

#[test]
fn events_and_history_say_who_changed_what_and_why() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "");
    lbd.write("members", &format!("{},name=b,weight=4", b.address));
    lbd.bash("SUDO_USER=deploy lbctl member sync web -f members -m 'commit 1f2e'").succeeded();
    lbd.ok("pool update web --algorithm source-ip");
    let events = lbd.ok("events").out;
    assert!(
        events.lines().any(|it| it.contains("deploy")
            && it.ends_with("member a of pool web deleted [commit 1f2e]")),
        "{events}"
    );
    let history = lbd.json("history web");
    assert_eq!(
        json!([history[1]["user"], history[1]["change_message"], history[2]["change_message"]]),
        json!(["deploy", "commit 1f2e", null])
    );

    let diff = |revision| lbd.ok(&format!("history web --diff {revision}")).out;
    lbd.ok("lb delete web --cascade");
    let (second, first) = (diff(2), diff(1));
    assert!(
        ["commit 1f2e", "- member web/web/a", "+ member web/web/b", "weight 4"]
            .iter()
            .all(|it| second.contains(it)),
        "{second}"
    );
    assert!(first.contains("+ member web/web/a") && !first.contains("web/web/b"), "{first}");
    assert!(diff(3).contains("lb_algorithm ROUND_ROBIN → SOURCE_IP"));
    assert!(diff(4).contains("- load balancer web"));
    lbd.run("history web --diff 9").failed(3, "no revision 9");
}
