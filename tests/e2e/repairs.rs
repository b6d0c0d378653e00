//! Proxies that are mended, and are killed only if they hang.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::*;

const REST: Duration = Duration::from_millis(2);

fn held_request(lbd: &Lbd, backend: &Backend) -> Connection {
    let mut held = Connection::open(lbd.front()).unwrap();
    held.send("/hold", "").unwrap();
    eventually(1, || backend.requests());
    held
}

#[test]
fn removed_sockets_and_directories_come_back_and_no_request_fails() {
    for (removed, is_restarted) in [
        ("admin.sock", true),
        ("master.sock", false),
        ("*.relay", true),
        ("*", true),
        ("../*", false),
        ("../*", true),
    ] {
        let [a] = backends();
        let mut lbd = Lbd::serving(&[&a], "--persistence source-ip");
        let (mut held, dir) = (held_request(&lbd, &a), lbd.run_dir("web"));
        let load = Load::paced(lbd.front(), REST);
        lbd.bash(&format!("cd state*/{} && rm -r {removed}", dir.display())).succeeded();
        if is_restarted {
            lbd.restart();
        }
        lbd.ok("route create web --path /admin --reject");
        assert_eq!(get(lbd.front(), "/admin", "").status, 403);
        assert!(
            ["admin.sock", "master.sock", "log.sock", "peer.sock"].iter().all(|name| lbd
                .state
                .join(&dir)
                .join(name)
                .exists()),
            "{removed}"
        );
        assert_eq!(lbd.effect("member update web a --weight 3"), "runtime");
        assert!(lbd.events("proxy_restarted")[0].contains("was removed"));
        a.release();
        assert_eq!(held.receive().unwrap().name(), "a");
        load.finish();
        eventually(2, || lbd.proxies().len());
    }
}

#[test]
fn the_daemons_own_socket_comes_back() {
    let lbd = Lbd::new();
    fs::remove_file(&lbd.socket).unwrap();
    eventually(0, || lbd.run("pool list").code);
    signal(lbd.pid(), Signal::HUP);
    lbd.ok("lb create web --vip 127.0.0.1");
}

#[test]
fn a_suspended_master_does_not_block_a_reload() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let load = Load::paced(lbd.front(), REST);
    signal(lbd.proxies()[0], Signal::STOP);
    assert_eq!(lbd.effect("pool update web --algorithm source-ip"), "reload");
    load.finish();
    assert_eq!(lbd.events("proxy_restarted"), ["HAProxy's master was suspended, and was resumed"]);
}

#[test]
fn a_master_that_is_suspended_again_and_again_is_kept() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let (load, master) = (Load::paced(lbd.front(), REST), lbd.proxies()[0]);
    let (change, began) = (lbd.spawn("pool update web --algorithm source-ip"), Instant::now());
    while began.elapsed().as_secs() < 1 {
        signal(master, Signal::STOP);
    }
    assert_eq!(change.exit_code(), 0);
    load.finish();
    eventually((2, master), || (lbd.proxies().len(), lbd.proxies()[0]));
}

#[test]
fn a_master_that_does_not_answer_is_replaced_while_its_worker_serves() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let (load, old) = (Load::paced(lbd.front(), REST), lbd.proxies());
    let dir = lbd.state.join(lbd.run_dir("web"));
    // The worker's socket knows none of the master's commands.
    fs::hard_link(dir.join("admin.sock"), dir.join("other")).unwrap();
    fs::rename(dir.join("other"), dir.join("master.sock")).unwrap();
    assert_eq!(lbd.effect("pool update web --algorithm source-ip"), "reload");
    eventually(false, || lbd.proxies().iter().any(|pid| old.contains(pid)));
    assert_eq!(lbd.effect("pool update web --algorithm round-robin"), "reload");
    load.finish();
}

#[test]
fn a_long_pause_of_the_daemon_or_of_the_proxy_kills_nothing() {
    let [a] = backends();
    let [paused, frozen] = [(); 2].map(|()| Lbd::serving(&[&a], ""));
    let proxies = [paused.proxies(), frozen.proxies()];
    signal(proxies[1][1], Signal::STOP);
    frozen.run("stats");
    // With its proxy held for a moment, the daemon is sure to be paused in the middle of a sample.
    signal(proxies[0][1], Signal::STOP);
    paused.run("stats");
    signal(paused.pid(), Signal::STOP);
    let began = Instant::now();
    signal(proxies[0][1], Signal::CONT);
    let load = Load::paced(paused.front(), 10 * REST);
    eventually(true, || began.elapsed().as_secs() >= 33);
    signal(paused.pid(), Signal::CONT);
    assert_eq!(paused.effect("member update web a --weight 2"), "runtime");
    load.finish();
    eventually(vec!["HAProxy was suspended, and was resumed"], || frozen.events("proxy_restarted"));
    assert_eq!(([paused.proxies(), frozen.proxies()], who(frozen.front())), (proxies, "a".into()));
    assert_eq!(paused.events("proxy_restarted"), [""; 0]);
    eventually([""; 0], || paused.problems());
}

#[test]
fn edits_behind_the_daemons_back_are_reported_and_put_right() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let (dir, load) = (lbd.state.join(lbd.run_dir("web")), Load::paced(lbd.front(), REST));
    let edited = fs::read_to_string(dir.join("haproxy.cfg"))
        .unwrap()
        .replace(&a.address.to_string(), &b.address.to_string());
    fs::write(dir.join("haproxy.cfg"), edited).unwrap();
    signal(lbd.proxies()[0], Signal::USR2);
    eventually(1, || {
        lbd.events("proxy_restarted")
            .iter()
            .filter(|it| it.contains("reloaded from outside"))
            .count()
    });
    assert_eq!(
        (answering(lbd.front()), lbd.config("web")),
        ("a".into(), fs::read_to_string(dir.join("haproxy.cfg")).unwrap())
    );
    load.finish();

    let path = format!(
        "{}/{}",
        lbd.ok("pool show web -q").out.trim(),
        lbd.ok("member show web a -q").out.trim()
    );
    lbd.bash(&format!(
        "cd state*/{}; echo disable server {path} | socat - UNIX:admin.sock",
        lbd.run_dir("web").display()
    ))
    .succeeded();
    eventually(2, || lbd.events("proxy_restarted").len());
    assert_eq!(answering(lbd.front()), "a");
}

#[test]
fn a_dead_proxy_comes_back_on_a_read_only_disk() {
    let ([a], mut lbd) = (backends(), Lbd::prepare());
    let state = lbd.state.clone();
    lbd.start_on(r#"--bind "$0""#, &state);
    lbd.create_web(&[&a], "");
    let (before, id) = (lbd.proxies(), lbd.ok("lb show web -q").out);
    let cover = format!(
        r#"nsenter --mount --target {} mount --bind --read-only "$PWD"/state* "$PWD"/state*"#,
        lbd.pid()
    );
    lbd.bash(&cover).succeeded();
    signal(before[0], Signal::KILL);
    eventually(2, || lbd.proxies().iter().filter(|pid| !before.contains(pid)).count());
    reaches(lbd.front(), "a");

    let (proxies, spare) = (lbd.proxies(), format!("ls /dev/shm | grep -c {}", id.trim()));
    lbd.restart();
    assert_eq!(
        (lbd.effect("member update web a --weight 2"), lbd.proxies(), lbd.bash(&spare).out),
        ("runtime".into(), proxies, "1\n".into())
    );
    lbd.ok("lb delete web --cascade");
    assert_eq!(lbd.bash(&spare).out, "0\n");
}
