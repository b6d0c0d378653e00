//! The TLS listener: tokens, projects, quotas, and agents' credentials.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn no_token_a_revoked_one_and_a_read_only_one_are_refused() {
    let ([a], lbd, other) = (backends(), listening(), listening());
    let (admin, reader) = (token(&lbd, "ops --admin"), token(&lbd, "wall --read-only"));
    run_as(
        &lbd,
        &admin,
        &format!("pool create web --listen {} --member {}", lbd.front(), a.address),
    )
    .succeeded();
    assert_eq!(who(lbd.front()), "a");
    assert!(lbd.ok("events").out.contains("token ops"));

    run_as(&lbd, "", "status").failed(8, "needs a token");
    assert_eq!(post(&lbd, "", "pool.list", json!({}))["error"]["data"]["kind"], "forbidden");
    run_as(&lbd, &token(&other, "--admin"), "status").failed(8, "cannot trust");
    run_as(&lbd, &token(&lbd, "--admin --ttl 0"), "status").failed(8, "expired");
    run_as(&lbd, &reader, "status --ca-file ca.pem").succeeded();
    for line in [
        "lb delete web --cascade",
        "backup -",
        "token list",
        "token create --admin",
        "agent prune one",
    ] {
        run_as(&lbd, &reader, line).failed(8, "read-only");
    }

    let watching = Terminal::run(&remote(&lbd, &reader, "top"));
    watching.sees(&["ONLINE", "web"]);
    lbd.ok("token delete wall");
    watching.sees(&["revoked"]);
    run_as(&lbd, &reader, "status").failed(8, "revoked");

    let secret = admin.split('_').nth(1).unwrap();
    assert_eq!(
        lbd.bash(&format!(
            "lbctl backup f; lbctl token list -o json >>f; grep -rlD skip {secret} ."
        ))
        .code,
        1
    );
}

#[test]
fn a_projects_token_sees_and_changes_nothing_of_another() {
    let [a] = backends();
    let lbd = listening();
    lbd.create_web(&[&a], "--monitor tcp --project theirs");
    let (ours, theirs) = (token(&lbd, "--project ours"), lbd.ok("lb list -q").out);
    let before = lbd.ok("export").out;
    lbd.write("f", &before);

    for line in [
        "status",
        "stats",
        "lb list",
        "member list",
        "monitor list",
        "events",
        "export",
        "agent list",
        "quota list",
    ] {
        let shown = run_as(&lbd, &ours, &format!("{line} -o json")).succeeded().out;
        assert!(!shown.contains("web") && !shown.contains(theirs.trim()), "{line}: {shown}");
    }
    let first = post(&lbd, &ours, "event.list", json!({"loadbalancer_id": "web"}));
    assert_eq!(first["error"]["data"]["kind"], "not_found");
    for (line, code) in [
        (format!("lb delete {} --cascade", theirs.trim()), 8),
        (format!("lb config {}", theirs.trim()), 8),
        (format!("member drain --address {}", a.address), 3),
        ("member delete theirs/web/web a".into(), 3),
        ("history web".into(), 3),
        ("lb create web --vip 127.0.0.1 --project theirs --if-not-exists".into(), 8),
        ("diff -f f".into(), 8),
        ("quota set ours --members 9".into(), 8),
        ("network create n --cidr 10.0.0.0/24".into(), 8),
        ("agent disable one".into(), 8),
    ] {
        run_as(&lbd, &ours, &line).failed(code, "");
    }
    run_as(&lbd, &ours, &format!("pool create mine --listen {}", lbd.front()))
        .failed(4, "taken by another project");
    assert_eq!(lbd.ok("export").out, before);

    run_as(&lbd, &ours, &format!("pool create web --listen {}", lbd.port(1))).succeeded();
    let watching = Terminal::run(&remote(&lbd, &ours, "top"));
    watching.sees(&["1 of 1"]);
    assert_eq!(lbd.json("lb show ours/web")["project_id"], "ours");
}

#[test]
fn a_quota_stops_growth_and_nothing_else() {
    let [a, b, c] = backends();
    let lbd = Lbd::serving(&[&a, &b], "");
    lbd.ok("quota set default --members 1 --loadbalancers 1");
    lbd.run(&format!("member create web {}", c.address))
        .failed(4, "would have 3 members, and its quota is 1");
    lbd.run("lb create more --vip 127.0.0.1").failed(4, "quota");
    lbd.ok("lb create more --vip 127.0.0.1 --project other");
    lbd.write("f", &format!("{}\n{}", a.address, c.address));
    lbd.ok("member sync web -f f");
    assert_eq!(lbd.json("quota show default")["used"]["member"], 2);
    lbd.ok("quota delete default");
    lbd.ok(&format!("member create web {}", b.address));
}

#[test]
fn an_agent_joins_once_reaches_only_its_own_and_is_cut_off_by_delete() {
    let ([a], mut lbd, mut agent, rival) =
        (backends(), listening(), Lbd::prepare(), Lbd::prepare());
    lbd.create_web(&[&a], "");
    let (url, joining) = (server(&lbd), lbd.ok("agent token").out);
    let join = |host, token: &str| {
        Ran::from(
            rival
                .command()
                .args(["agent", "--host", host, "--server", &url, "--token", token])
                .output()
                .unwrap(),
        )
    };
    join("one", &joining).failed(4, "already an agent one");
    run_as(&lbd, &joining, "status").failed(8, "");
    agent.launch(&["agent", "--host", "two", "--server", &url, "--token", &joining]);
    lbd.await_agent("two");
    join("three", &joining).failed(8, "used up");

    // Its credential outlives a restart of either side, and a restore.
    lbd.ok("backup f");
    lbd.wipe();
    lbd.bash(&format!(
        "lbd restore f --state-dir \"{}\"",
        lbd.state.display().to_string().replace('$', "\\$")
    ))
    .succeeded();
    lbd.start(&["--listen", &lbd.port(99).to_string()]);
    agent.kill();
    agent.launch(&["agent", "--server", &url]);
    eventually(2, || agent.log().matches(" ready").count());
    lbd.ok(&format!("pool create api --listen {} --agent two --member {}", lbd.port(1), a.address));

    let stored: Value =
        serde_json::from_slice(&std::fs::read(agent.state.join("credential.json")).unwrap())
            .unwrap();
    let own = stored["token"].as_str().unwrap();
    let envelope = json!({
        "host": "one",
        "run": lbd.json("lb show web")["id"],
        "body": lbd.json("lb show web")["id"],
    });
    for (method, params) in [("pool.list", json!({})), ("link.orders", envelope)] {
        assert_eq!(post(&lbd, own, method, params)["error"]["data"]["kind"], "forbidden");
    }
    assert_eq!(std::fs::read_dir(agent.state.join("orders")).unwrap().count(), 1);

    lbd.ok("agent delete two --force");
    eventually(true, || agent.log().contains("revoked"));
    assert_eq!(
        (lbd.json("agent list").as_array().unwrap().len(), who(lbd.port(1))),
        (1, "a".into())
    );
}

#[test]
fn an_agent_that_has_just_joined_has_a_whole_dead_period_for_its_first_heartbeat() {
    let mut lbd = Lbd::prepare();
    let listen = lbd.port(99).to_string();
    lbd.start(&["--listen", &listen, "--agent-down-time", "1s", "--report-interval", "200ms"]);
    let join = lbd.ok("agent token --uses 2").out.trim().to_owned();
    // The first one's silence shows that the plugin has been up long enough to judge.
    let [_, silence] = ["a", "b"].map(|host| {
        let body = json!({"credential": host.repeat(64)});
        post(
            &lbd,
            &join,
            "link.join",
            json!({"host": host, "run": uuid::Uuid::nil(), "body": body}),
        );
        let time_of = |what: &str| {
            let (events, message) = (lbd.ok("events -o json").out, format!("agent {host} {what}"));
            let event: Value =
                events.lines().find(|line| line.contains(&message))?.parse().unwrap();
            serde_json::from_value::<lbctl_api::value::Timestamp>(event["time"].clone()).ok()
        };
        eventually(true, || time_of("has stopped reporting").is_some());
        time_of("has stopped reporting").unwrap().since(time_of("joined").unwrap())
    });
    assert!(silence.as_millis() > 900, "{silence:?}");
}

#[test]
fn only_an_administrator_changes_extra_lines() {
    let mut lbd = Lbd::prepare();
    lbd.start(&["--listen", &lbd.port(99).to_string(), "--allow-extra-config"]);
    let team = token(&lbd, "--project shop");
    run_as(&lbd, &team, &format!("pool create web --listen {}", lbd.front())).succeeded();
    run_as(&lbd, &team, "listener update web --extra disabled")
        .failed(8, "may not change extra lines");
    lbd.ok("pool update web --extra enabled");
    run_as(&lbd, &team, "pool update web --retries 1").succeeded();
    for line in ["pool update web --unset extra", "rollback web --to 1"] {
        run_as(&lbd, &team, line).failed(8, "extra lines");
    }
}
