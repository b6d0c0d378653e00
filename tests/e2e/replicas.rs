//! Several plugins on etcd.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

/// Longer than the default, for a busy machine.
const LEASE: &str = "--leader-lease 3s";

/// The index of the plugin that `asked` says is the leader.
fn leader(asked: &Lbd, plugins: &[Lbd; 2]) -> Option<usize> {
    let said = asked.run("doctor").out;
    plugins.iter().position(|plugin| said.contains(&format!("https://{} leads", plugin.port(9))))
}

#[test]
fn no_change_is_lost_and_no_request_fails_as_leaders_and_etcd_members_do() {
    let ([a], mut etcd, mut plugins) = (backends(), Etcd::new(3), [Lbd::prepare(), Lbd::prepare()]);
    etcd.join(&mut plugins[0], &format!("--host one {LEASE}"));
    etcd.join(&mut plugins[1], &format!("--no-agent {LEASE}"));
    let servers = plugins.each_ref().map(|plugin| format!("https://{}", plugin.port(9))).join(",");
    let (token, mut agent) = (plugins[1].ok("token create --admin").out, Lbd::prepare());
    agent.launch(&[
        "agent",
        "--host",
        "far",
        "--server",
        &servers,
        "--token",
        plugins[1].ok("agent token").out.trim(),
    ]);
    plugins[1].await_agent("far");
    plugins[1].create_web(&[&a], "--agent far");
    plugins[1].ok(&format!(
        "pool create own --listen {} --agent one --member {}",
        plugins[0].front(),
        a.address
    ));
    let (loads, proxies) = (
        [1, 0].map(|index| Load::on(plugins[index].front())),
        [agent.proxies(), plugins[0].proxies()],
    );

    let (acknowledged, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _finish = Finish(&is_over);
        let writer = scope.spawn(|| {
            while !is_over.load(SeqCst) {
                // A second try that was applied again would find the member there, and exit 4.
                let line = format!(
                    "--server {servers} member create web {}:{} --weight 0",
                    agent.ip,
                    1 + acknowledged.load(SeqCst)
                );
                Ran::from(
                    agent
                        .lbctl()
                        .env("LBCTL_TOKEN", token.trim())
                        .args(line.split(' '))
                        .output()
                        .unwrap(),
                )
                .succeeded();
                acknowledged.fetch_add(1, SeqCst);
            }
        });
        let writes_flow = || {
            let before = acknowledged.load(SeqCst);
            eventually(true, || acknowledged.load(SeqCst) > before + 2 || writer.is_finished());
        };
        writes_flow();
        plugins[0].kill();
        writes_flow();
        etcd.join(&mut plugins[0], &format!("--host one {LEASE}"));
        assert_eq!(leader(&plugins[0], &plugins), Some(1));

        signal(plugins[1].pid(), Signal::STOP);
        eventually(Some(0), || leader(&plugins[0], &plugins));
        plugins[0].ok("pool update own --description meanwhile");
        signal(plugins[1].pid(), Signal::CONT);
        assert_eq!(plugins[1].json("pool show own")["description"], "meanwhile");
        writes_flow();

        etcd.members[0] = None;
        writes_flow();
    });
    assert_eq!(plugins[1].json("pool show web")["member_count"], 1 + acknowledged.into_inner());
    assert!(!plugins[1].ok("events").out.contains("agent far has stopped"));

    etcd.members[1] = None;
    for plugin in &plugins {
        eventually(true, || plugin.run("pool list").err.contains("no quorum"));
        plugin.run("pool update web --description lost").failed(5, "etcd has no quorum");
    }
    etcd.start(0);
    eventually(0, || plugins[0].run("pool update web --description back").code);
    loads.into_iter().for_each(|load| _ = load.finish());
    assert_eq!([agent.proxies(), plugins[0].proxies()], proxies);
}

#[test]
fn a_backup_moves_five_thousand_members_to_etcd_over_tls_and_back_with_no_reload() {
    let [a] = backends();
    let mut lbd = Lbd::serving(&[&a], "");
    let (dir, proxies) = (lbd.dir.path().display().to_string(), lbd.proxies());
    lbd.bash(&format!("new() {{ openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -keyout $1.key -out $1.crt \"${{@:2}}\"; }}
        new ca; new both -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{}", lbd.ip)).succeeded();
    let etcd = Etcd::with(
        lbd.ip,
        1,
        "https",
        &format!(
            "--cert-file {dir}/both.crt --key-file {dir}/both.key --trusted-ca-file {dir}/ca.crt --client-cert-auth"
        ),
    );
    let tls =
        format!("--etcd-ca {dir}/ca.crt --etcd-cert {dir}/both.crt --etcd-key {dir}/both.key");
    let restore = |lbd: &Lbd| {
        Ran::from(
            lbd.command()
                .args(format!("restore {dir}/f --store {} {tls}", etcd.url()).split(' '))
                .output()
                .unwrap(),
        )
    };
    lbd.ok("backup f");
    lbd.kill();
    restore(&lbd).succeeded();
    Ran::from(lbd.command().output().unwrap()).failed(2, "last used etcd");
    etcd.join(&mut lbd, &format!("--leader-lease 10s {tls}"));
    restore(&Lbd::prepare()).failed(4, "another plugin leads");
    lbd.ok("member update web a --weight 2");

    // With no listener it needs no proxy.
    let members: Vec<_> =
        (1..=5000).map(|port| json!({"address": lbd.ip, "protocol_port": port})).collect();
    lbd.write("big.json", &json!({"loadbalancers": [{"name": "big", "vip_address": lbd.ip, "pools": [{"name": "big", "members": members}]}]}).to_string());
    lbd.ok("apply -f big.json --timeout 2m");
    let exported = lbd.ok("export").out;
    signal(lbd.pid(), Signal::TERM);
    eventually(true, || lbd.log().contains("exiting"));
    etcd.join(&mut lbd, &format!("--leader-lease 10s {tls}"));
    lbd.ok("backup f");
    lbd.kill();
    lbd.restore("f").succeeded();
    lbd.start(&[]);
    assert_eq!(lbd.json("pool show big")["member_count"], 5000);
    assert!(lbd.ok("export").out == exported);
    assert_eq!((who(lbd.front()), lbd.proxies()), ("a".into(), proxies));
}

#[test]
fn a_standby_passes_on_subscriptions_octavia_and_who_is_calling() {
    let (etcd, mut plugins) = (Etcd::new(1), [Lbd::prepare(), Lbd::prepare()]);
    plugins.iter_mut().for_each(|plugin| etcd.join(plugin, "--no-agent --leader-lease 10s"));
    let standby = &plugins[1];
    let top = Terminal::open(standby, "top");
    standby.ok("lb create front --vip 192.0.2.1");
    top.sees(&["front"]);
    assert!(
        standby
            .ok("events")
            .out
            .lines()
            .any(|line| line.contains("front") && line.contains("root"))
    );
    let token = format!("X-Auth-Token: {}\r\n", standby.ok("token create --read-only").out.trim());
    assert!(get(standby.port(8), "/v2/lbaas/loadbalancers", &token).body.contains("192.0.2.1"));
}

#[test]
fn plugins_find_each_other_whatever_their_names_and_so_do_clients_and_agents() {
    let (etcd, mut plugins) = (Etcd::new(1), [Lbd::prepare(), Lbd::prepare()]);
    let ips = plugins.each_ref().map(|plugin| plugin.ip);
    for (plugin, other) in plugins.iter_mut().zip(ips.iter().rev()) {
        etcd.join(plugin, &format!("--no-agent {LEASE} --tls-name {other}"));
    }
    let names = plugins.each_ref().map(|plugin| plugin.port(9).to_string());
    let listed = plugins[1].json("plugin list");
    let role = |name: &String| {
        listed.as_array().unwrap().iter().find(|it| it["name"] == *name).unwrap()["role"].clone()
    };
    assert_eq!(names.each_ref().map(role), ["leader", "standby"]);

    let (token, mut agent) = (plugins[1].ok("token create --admin").out, Lbd::prepare());
    let join = plugins[1].ok("agent token").out;
    agent.launch(&["agent", "--host", "far", "--server", &names[0], "--token", join.trim()]);
    let learned = agent.state.join("plugins");
    eventually(true, || std::fs::read_to_string(&learned).is_ok_and(|it| it.contains(&names[1])));
    let run = |agent: &Lbd, servers: &str, line: &str| {
        let mut lbctl = agent.lbctl();
        lbctl.env("LBCTL_TOKEN", token.trim()).args(["--server", servers]).args(line.split(' '));
        Ran::from(lbctl.output().unwrap()).succeeded()
    };
    run(&agent, &names[0], "agent list");

    plugins[0].kill();
    agent.kill();
    agent.launch(&["agent", "--server", &names[0]]);
    eventually(2, || plugins[1].run("events").out.matches("agent far started").count());
    run(&agent, &names[0], &format!("pool create web --listen {}", agent.front()));
    assert_eq!(
        plugins[1].events("leader_changed"),
        names.each_ref().map(|it| format!("plugin {it} is now the leader"))
    );

    // This one takes connections, and never answers. It would cost the command more than its timeout.
    let mute = std::net::TcpListener::bind(agent.port(5)).unwrap();
    run(
        &agent,
        &format!("{},{}", mute.local_addr().unwrap(), names[1]),
        "pool list --timeout 900ms",
    );
}

#[test]
fn a_plugin_logs_in_to_etcd_and_again_after_etcd_has_forgotten_that() {
    let (mut etcd, mut lbd) = (Etcd::new(1), Lbd::prepare());
    lbd.bash(&format!(
        r#"call() {{ curl -fsS {}/v3/auth/$1 -d "$2"; }}
        call user/add '{{"name": "root", "password": "r"}}'; call role/add '{{"name": "root"}}'
        call user/grant '{{"user": "root", "role": "root"}}'
        call user/add '{{"name": "lbd", "password": "pass word"}}'; call role/add '{{"name": "lbd"}}'
        call role/grant '{{"name": "lbd", "perm": {{"permType": "READWRITE", "key": "'$(printf /lbctl/ | base64)'", "range_end": "'$(printf /lbctl0 | base64)'"}}}}'
        call user/grant '{{"user": "lbd", "role": "lbd"}}'; call enable '{{}}'
        openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=old -keyout old.key |
            openssl x509 -req -signkey old.key -out old.crt"#,
        etcd.url().replace("etcd:", "http:")
    ))
    .succeeded();
    lbd.write("right", "\u{feff}pass word\r\n");
    lbd.write("wrong", "password");
    let start = |flags: &str| {
        let mut command = lbd.command();
        command.current_dir(&lbd.dir).args(["--store", &etcd.url()]).args(flags.split_whitespace());
        Ran::from(command.output().unwrap())
    };
    start("").failed(2, "give --etcd-user");
    start("--etcd-user lbd --etcd-password-file wrong").failed(2, "authentication failed");
    start("--etcd-ca old.crt --etcd-cert old.crt --etcd-key old.key")
        .failed(2, "not an X.509 version 3");

    let login = format!(
        "--no-agent {LEASE} --etcd-user lbd --etcd-password-file {}/right",
        lbd.dir.path().display()
    );
    etcd.join(&mut lbd, &login);
    lbd.ok("lb create front --vip 192.0.2.1");
    etcd.members[0] = None;
    etcd.start(0);
    eventually(0, || lbd.run("lb update front --description again").code);
    eventually([""; 0], || lbd.problems());
}
