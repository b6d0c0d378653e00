//! Teams that share hosts: their bounds, their defaults, and their shares of the daemon.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::json;

use crate::harness::*;

#[test]
fn a_project_keeps_to_the_range_its_networks_and_its_agents() {
    let mut cluster = Cluster::new(1, QUICK);
    cluster.add_host("--label team=shop");
    let (a, lbd) = (cluster.backend("a"), &cluster.plugin);
    lbd.ok("network create dmz --cidr 10.3.0.0/24");
    lbd.write("token", &token(lbd, "--project shop"));
    let create = |flags: &str| {
        lbd.run(&format!(
            "--server {SERVER} --token-file token pool create web --member {} {flags}",
            a.address
        ))
    };
    create("--listen 10.9.0.30:80 --network lan").failed(8, "10.9.0.100-10.9.0.199");
    lbd.ok("pool create old --listen 10.9.0.30:80 --network lan --project shop --agent h1");

    lbd.run("project set shop --network lna").failed(3, "did you mean lan?");
    lbd.run("project set shop --network lan --agent-label team=shop").failed(0, "old on h1");
    lbd.ok("quota set shop --addresses 2");
    create("--listen :80 --network dmz").failed(8, "keep to --network lan");
    create("--listen :80 --agent h2").failed(8, "a host's own address");
    create("--listen :80 --network lan --agent h1").failed(4, "has no label team=shop");
    create("--listen 10.9.0.150:80 --network lan").succeeded();
    reaches("10.9.0.150:80".parse().unwrap(), "a");
    assert_eq!(cluster.agents_of("web"), "h2");
    lbd.run("lb create more --network lan --project shop").failed(4, "would have 3 addresses");
    lbd.run("lb move web").failed(4, "has no label team=shop");

    // Another team gets neither its address, nor its name, nor a range that is full of its members.
    lbd.ok("network update lan --range 10.9.0.150-10.9.0.151");
    lbd.ok("member create web 10.9.0.151:80 --weight 0");
    lbd.write("token", &token(lbd, "--project blog"));
    assert!(
        !create("--listen 10.9.0.150:81 --network lan")
            .failed(4, "another project")
            .err
            .contains("shop")
    );
    create("--listen :80 --network lan").succeeded();
}

#[test]
fn members_stay_within_bounds_by_address_by_name_and_by_discovery() {
    let (lbd, near) = (listening(), Backend::at("a", "127.0.0.1:0".parse().unwrap()));
    let ([_, far], team) = (backends(), token(&lbd, "--project shop"));
    let run = |line: &str| run_as(&lbd, &team, line);
    let port = near.address.port();
    run(&format!("pool create web --listen {} --member localhost:{port},name=a", lbd.front()))
        .succeeded();
    assert_eq!(who(lbd.front()), "a");

    let bounds = format!("project set shop --member-cidr {} --ports 22000", far.address.ip());
    lbd.run(&bounds).failed(0, "outside the bounds of project shop: listener web/web");
    assert_eq!(who(lbd.front()), "503");
    assert!(lbd.ok("status").out.contains("localhost: 127.0.0.1 is outside the bounds"));
    run("member delete web a").succeeded();
    run(&format!("member create web {}", near.address)).failed(8, "127.0.0.1 is outside");
    run(&format!("member create web {} --monitor-address 127.0.0.1", far.address))
        .failed(8, "--monitor-address");
    run("listener create more --lb web --protocol tcp --port 22001").failed(8, "keep to 22000");
    run("listener update web --connection-limit 9").succeeded();

    lbd.write("list.json", &json!([{"targets": [near.address, far.address]}]).to_string());
    lbd.run(&format!("pool update web --discover file:{}/list.json", lbd.dir.path().display()));
    lbd.sees_problem("discovery_failed");
    eventually("b", || answering(lbd.front()));
    lbd.ok("project set shop --unset member-cidr");
    eventually("a b", || answering(lbd.front()));
    lbd.run("project set shop --member-cidr 192.0.2.0/24").failed(0, "these members leave traffic");
    eventually("503", || answering(lbd.front()));
}

#[test]
fn new_projects_get_the_defaults_and_old_ones_are_pointed_out() {
    let mut lbd = Lbd::new();
    lbd.ok("lb create front --vip 127.0.0.1 --project old");
    lbd.ok("project set --default --ports 80,9000-9099");
    lbd.ok("quota set --default --certificates 1");
    lbd.ok("token create --project shop");
    lbd.run(&format!("pool create web --listen {} --project lab", lbd.front()))
        .failed(8, "9000-9099");
    lbd.create_web(&[], "--project old");
    lbd.run("quota set shpo --members 1").failed(0, "did you mean shop?");
    lbd.ok("project delete shpo");
    lbd.run("project delete shop").failed(4, "still has");
    assert_eq!(lbd.ok("quota set shop --members 1").err, "quota of shop set\n");

    lbd.ok("backup f");
    lbd.wipe();
    lbd.restore("f").succeeded();
    lbd.start(&[]);
    script(&lbd, "issue a self 90; lbctl cert create one a.crt a.key --project keys");
    lbd.run("cert create two a.crt a.key --project keys").failed(4, "would have 2 certificates");
    let listed = lbd.json("project list");
    let ports = listed.as_array().unwrap().iter().map(|it| json!([it["project_id"], it["ports"]]));
    let bound = json!(["80", "9000-9099"]);
    assert_eq!(
        Vec::from_iter(ports),
        [
            json!(["default", []]),
            json!(["keys", bound]),
            json!(["old", []]),
            json!(["shop", bound])
        ]
    );
    lbd.ok("pool delete web --cascade");
    assert!(lbd.ok("doctor").out.contains("there are no bounds on project old\n"));
}

#[test]
fn ids_names_and_metrics_are_each_projects_own_and_an_administrator_sees_whose() {
    let ([a], mut lbd) = (backends(), listening());
    let teams = ["one", "two"].map(|it| (it, token(&lbd, &format!("ci --project {it}"))));
    for _ in ["at first", "as a retry"] {
        for (port, (_, token)) in (0..).zip(&teams) {
            let create =
                format!("pool create web --listen {} --member {}", lbd.port(port), a.address);
            run_as(&lbd, token, &format!("{create} --request-id deploy-1")).succeeded();
        }
        lbd.kill();
        lbd.start(&["--listen", &lbd.port(99).to_string()]);
    }
    lbd.write("ca.pem", &run_as(&lbd, &teams[0].1, "token ca").succeeded().out);
    let scrape = |token: &str| {
        let url = format!("{}/metrics", server(&lbd));
        lbd.bash(&format!("curl -fsS --cacert ca.pem -H 'Authorization: Bearer {token}' {url}"))
    };
    let own = scrape(&teams[0].1).succeeded().out;
    let series = Vec::from_iter(own.lines().filter(|it| !it.starts_with('#')));
    assert!(
        own.contains("lbctl_member_up{") && series.iter().all(|it| it.contains(r#"project="one""#)),
        "{own}"
    );
    scrape("wrong").failed(22, "401");
    scrape(lbd.ok("agent token").out.trim()).failed(22, "403");

    for (line, words) in [("status", "two/web"), ("events", "two/web"), ("member list", "two")] {
        assert!(lbd.ok(line).out.contains(words), "{line}");
    }
    lbd.ok("pool update two/web/web --retries 1");
    assert!(lbd.ok("rollback two/web --dry-run").out.contains("~ pool two/web/web"));
    lbd.run("token create ci --project one").failed(4, "already exists");
    lbd.run("token delete ci").failed(4, "one/ci");
    lbd.ok("token delete one/ci");
    assert_eq!(teams.map(|(_, token)| run_as(&lbd, &token, "status").code), [8, 0]);
}

#[test]
fn neither_a_token_nor_a_stranger_can_take_what_others_need() {
    let mut lbd = Lbd::prepare();
    let [octavia, tls] = [8, 99].map(|it| lbd.port(it).to_string());
    lbd.start(&["--no-agent", "--octavia-listen", &octavia, "--listen", &tls]);
    let [greedy, modest] = ["greedy", "modest"].map(|it| token(&lbd, &format!("--project {it}")));
    let send = |token: &str, body: &str, unsent: usize| {
        let (mut stream, length) = (TcpStream::connect(&octavia).unwrap(), body.len() + unsent);
        let head = format!(
            "GET /v2/lbaas/pools HTTP/1.1\r\nHost: h\r\nX-Auth-Token: {token}\r\nContent-Length: {length}"
        );
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let _may_be_refused = stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
        stream
    };
    let answer = |mut stream: &TcpStream| {
        let mut text = [0; 1000];
        let length = stream.read(&mut text).unwrap_or_default();
        String::from_utf8_lossy(&text[..length]).into_owned()
    };
    let says =
        |token, body, words| eventually(true, || answer(&send(token, body, 0)).contains(words));

    let held = Vec::from_iter((0..256).map(|_| send(&greedy, "", 0)));
    assert!(held.iter().all(|it| answer(it).contains("200 OK")));
    says(&greedy, "", "project greedy already has 256 connections");
    let strangers = Vec::from_iter((0..2100).map(|_| TcpStream::connect(&octavia).unwrap()));
    assert!(answer(&send(&modest, "", 0)).contains("200 OK"));
    drop((held, strangers));

    let (large, medium) = (" ".repeat(6 << 20), " ".repeat(40 << 10));
    says(&greedy, "", "200 OK");
    let unfinished = [(); 3].map(|()| send(&greedy, &large, 1));
    says(&greedy, &medium, "16 MiB for other calls of project greedy");
    assert!(answer(&send(&modest, &large, 0)).contains("200 OK"));
    drop(unfinished);

    let follow = |token| {
        Owned(
            remote(&lbd, token, "events -f")
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    };
    let mut followers = Vec::from_iter((0..33).map(|_| follow(&greedy)));
    eventually(1, || followers.iter_mut().filter_map(|it| it.has_exited().then_some(())).count());
    let first = post(&lbd, &greedy, "subscribe", json!({}));
    assert_eq!(first["error"]["message"], "project greedy already has 32 subscribers");
    Terminal::run(&remote(&lbd, &modest, "top")).sees(&[" 0 req/s", "no problems"]);
}
