//! What `lbctl` prints, and how it exits.

use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn data_goes_to_stdout_in_the_format_asked_for() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let member = &lbd.json("member ls web")[0];
    assert_eq!(
        (&member["address"], &member["protocol_port"]),
        (&a.address.ip().to_string().into(), &a.address.port().into())
    );
    assert_eq!(lbd.ok("member list web -q").out, format!("{}\n", member["id"].as_str().unwrap()));
    assert!(lbd.ok("pool show web -o yaml").out.contains("\nlb_algorithm: ROUND_ROBIN\n"));

    let changed = lbd.ok("member set web a --weight 2");
    assert_eq!(changed.err, "member a updated (live, with no reload)\n");
    let [heading, row] = changed.out.lines().collect::<Vec<_>>()[..] else { panic!("{changed:?}") };
    assert_eq!(heading.find("STATUS"), row.find("NO_MONITOR"));

    let error: serde_json::Value =
        serde_json::from_str(&lbd.run("pool show wbe -o json").failed(3, "").err).unwrap();
    assert_eq!(
        [&error["error"]["kind"], &error["error"]["hint"]],
        ["not_found", "did you mean web?"]
    );
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    let in_terminal = |no_color: &str| {
        let mut command = Command::new("script");
        command.args(["-qec", &format!("{LBCTL} status"), "/dev/null"]).stdin(Stdio::null());
        command.env("LBCTL_SOCKET", &lbd.socket).env("TERM", "xterm").env("NO_COLOR", no_color);
        Ran::from(command.output().unwrap()).succeeded().out
    };
    assert!(in_terminal("").contains("\x1b[32mONLINE"));
    assert!(!in_terminal("1").contains('\x1b') && !lbd.ok("status").out.contains('\x1b'));
    assert!(lbd.ok("status --color always").out.contains('\x1b'));
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let lbd = Lbd::serving(&[], "");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(
        Ran::from(lbd.lbctl().arg("status").stdout(writer).output().unwrap()).succeeded().err,
        ""
    );
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    Ran::from(lbd.lbctl().arg("status").stdout(full).output().unwrap()).failed(1, "cannot write");
}

#[test]
fn no_command_hangs_on_a_stuck_daemon() {
    let lbd = Lbd::new();
    signal(lbd.pid(), Signal::STOP);
    for line in ["status", "lb create x --vip 127.0.0.1", "wait pool web --for online"] {
        lbd.run(&format!("{line} --timeout 100ms")).failed(6, "did not answer");
    }
}

#[test]
fn a_request_id_applies_a_change_once_even_across_a_restart() {
    let mut lbd = Lbd::serving(&[], "");
    let create = format!("member create web {} --request-id job-7 -q", lbd.port(9));
    let id = lbd.ok(&create).out;
    lbd.restart();
    assert_eq!(lbd.ok(&create).out, id);
    lbd.run("pool disable web --request-id job-7").failed(4, "used for another change");
}

#[test]
fn a_plain_user_needs_no_flags() {
    use std::os::unix::process::CommandExt;
    let [a] = backends();
    let mut place = Lbd::prepare();
    let home = place.dir.path().to_owned();
    place.state = home.join(".local/state/lbd");
    let is_root = rustix::process::geteuid().is_root();
    // The build directory may be closed to the user that root turns into.
    for (name, built) in [("lbd", LBD), ("lbctl", LBCTL)] {
        assert!(Command::new("cp").arg(built).arg(home.join(name)).status().unwrap().success());
    }
    if is_root {
        std::os::unix::fs::chown(&home, Some(65534), Some(65534)).unwrap();
    }
    let as_user = |line: &str| {
        let mut words = line.split(' ');
        let mut command = Command::new(home.join(words.next().unwrap()));
        command.args(words).env_clear().env("HOME", &home).current_dir(&home);
        if is_root {
            command.uid(65534).gid(65534);
        }
        command
    };
    let daemon = Owned(as_user("lbd").stderr(Stdio::null()).spawn().unwrap());
    eventually(true, || place.state.join("lbd.sock").exists());
    let create = format!("lbctl pool create web --listen {} --member {}", place.front(), a.address);
    let created = Ran::from(as_user(&create).output().unwrap());
    let answer = who(place.front());
    Ran::from(as_user("lbd stop").output().unwrap()).failed(0, "stopped lbd and 1 load balancer");
    drop((daemon, created.succeeded()));
    assert_eq!(answer, "a");
}
