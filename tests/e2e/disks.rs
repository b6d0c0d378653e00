//! Disks that fill up or stop taking writes.

use std::fs;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_full_disk_refuses_changes_keeps_traffic_and_recovers() {
    let ([a, b], mut lbd) = (backends(), Lbd::prepare());
    let store = lbd.start_on("-t tmpfs -o size=4m,mode=700 small", &lbd.state.join("store"));
    lbd.create_web(&[&a], "");
    let load = Load::on(lbd.front());
    assert!(fs::write(store.join("filler"), vec![0; 4 << 20]).is_err());
    // The last page of its log may still have room.
    let mut changes = (0..20).map(|step| lbd.run(&format!("pool update web --description {step}")));
    let refused = changes.find(|ran| ran.code != 0).unwrap();
    assert!(refused.err.contains("No space left"), "{refused:?}");
    assert_eq!(lbd.status("pool show web"), "ONLINE");

    fs::remove_file(store.join("filler")).unwrap();
    eventually(0, || lbd.run(&format!("member create web {} --if-not-exists", b.address)).code);
    load.finish();
    assert_eq!(answering(lbd.front()), "a b");
}

#[test]
fn a_read_only_disk_refuses_changes_keeps_traffic_and_recovers() {
    let ([a, b], mut lbd) = (backends(), Lbd::prepare());
    let state = lbd.state.clone();
    lbd.start_on(r#"--bind "$0""#, &state);
    lbd.create_web(&[&a], "");
    let (load, proxies) = (Load::on(lbd.front()), lbd.proxies());
    // A file system with a file open for writing cannot be remounted read-only. So a read-only
    // view covers it, and a size limit fails the writes to the files that are already open.
    let pid = lbd.pid();
    let change_disk = |mount: &str, size_limit: &str| {
        let script = format!(
            r#"nsenter --mount --target {pid} {mount} "$0" && prlimit --pid {pid} --fsize={size_limit}:"#
        );
        Ran::from(lbd.program("sh").args(["-c", &script]).arg(&state).output().unwrap())
            .succeeded();
    };
    change_disk(r#"mount --bind --read-only "$0""#, "0");

    let add = format!("member create web {} --if-not-exists", b.address);
    // Exit 6, unless the traffic totals were the first to meet the fault.
    let first = lbd.run(&add);
    assert!(
        [1, 6].contains(&first.code) && first.err.contains("cannot use the store"),
        "{first:?}"
    );
    eventually(true, || lbd.run(&add).failed(1, "cannot use the store").err.contains("Read-only"));
    eventually(true, || lbd.run("doctor").out.contains("cannot be written"));
    lbd.run("doctor").failed(9, "");
    assert_eq!(
        (lbd.status("pool show web"), answering(lbd.front())),
        ("ONLINE".into(), "a".into())
    );

    change_disk("umount --lazy", "unlimited");
    eventually(0, || lbd.run(&add).code);
    load.finish();
    assert_eq!((answering(lbd.front()), lbd.proxies()), ("a b".into(), proxies));
}

#[test]
fn a_dead_proxy_comes_back_although_the_disk_is_full() {
    let ([a, b], mut lbd) = (backends(), Lbd::prepare());
    let run_dirs = lbd.start_on("-t tmpfs -o size=256k small", &lbd.state.join("haproxy"));
    lbd.create_web(&[&a], "");
    assert!(fs::write(run_dirs.join("filler"), vec![0; 1 << 20]).is_err());
    lbd.ok(&format!("member create web {}", b.address));
    lbd.ok("member disable web a");

    let before = lbd.proxies();
    signal(before[0], Signal::KILL);
    eventually(2, || lbd.proxies().iter().filter(|pid| !before.contains(pid)).count());
    eventually("b", || answering(lbd.front()));
}
