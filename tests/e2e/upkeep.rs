//! Backups, upgrades, `doctor` and completions.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::*;

#[test]
fn backup_wipe_restore_gives_the_same_service_and_ids() {
    let [a, b] = backends();
    let mut lbd = Lbd::serving(&[&a, &b], "--monitor tcp");
    lbd.ok("member drain web b");
    let stored =
        |lbd: &Lbd| [lbd.ok("export").out, lbd.ok("member list -q").out, lbd.ok("lb list -q").out];
    let before = stored(&lbd);
    lbd.ok("backup f");
    lbd.restore("f").failed(4, "already running");

    lbd.wipe();
    assert_eq!(who(lbd.front()), "refused");
    lbd.restore("f").succeeded();
    lbd.start(&[]);
    lbd.ok("wait lb web");
    assert_eq!((answering(lbd.front()), stored(&lbd)), ("a".into(), before));
}

#[test]
fn an_older_backup_rolls_running_load_balancers_back_and_stops_none() {
    let [a, b] = backends();
    let mut lbd = Lbd::serving(&[&a], "");
    lbd.ok("backup old");
    lbd.ok(&format!("pool rollout web --to {}", b.address));
    lbd.ok(&format!("pool create newer --listen {} --member {}", lbd.port(1), b.address));
    let loads = [Load::on(lbd.front()), Load::on(lbd.port(1))];

    lbd.kill();
    lbd.restore("old").succeeded();
    lbd.start(&[]);
    lbd.ok("wait lb web");
    assert_eq!(answering(lbd.front()), "a");
    assert!(lbd.run("doctor").failed(9, "").out.contains("lbctl agent prune one"));
    let _answered = loads.map(Load::finish);
}

#[test]
fn a_bad_backup_leaves_the_store_alone() {
    let [a] = backends();
    let mut lbd = Lbd::serving(&[&a], "");
    let whole = lbd.ok("backup -").out;
    let with = |key: &str, value: Value| {
        let mut backup: Value = serde_json::from_str(&whole).unwrap();
        backup[key] = value;
        backup.to_string()
    };
    lbd.kill();
    for (text, words) in [
        (whole[..whole.len() / 2].to_owned(), "not a whole backup"),
        (with("version", 99.into()), "newer lbd"),
        (with("pools", Value::Array(Vec::new())), "missing"),
    ] {
        lbd.write("f", &text);
        lbd.restore("f").failed(2, words);
    }
    lbd.start(&[]);
    lbd.ok("member show web a");
}

#[test]
fn doctor_notices_an_upgraded_haproxy_and_a_reload_moves_to_it() {
    let ([a], mut lbd) = (backends(), Lbd::prepare());
    assert!(lbd.run("doctor").failed(9, "").out.contains("start it with `lbd`"));
    let real = std::env::var("LBCTL_TEST_HAPROXY").unwrap_or("/usr/sbin/haproxy".into());
    lbd.bash(&format!("cp {real} haproxy")).succeeded();
    lbd.start(&["--haproxy", lbd.dir.path().join("haproxy").to_str().unwrap()]);
    lbd.create_web(&[&a], "");
    lbd.ok("doctor");

    // The same program under another version, put in place as a package manager would. Only the
    // last character differs, since the config asks the program which release it is.
    let upgrade = r#"v=$(./haproxy -v | awk 'NR == 1 { print $3 }')
        [[ $v == *9 ]] && last=8 || last=9
        sed "s/$v/${v%?}$last/g" haproxy >new; chmod 755 new; mv new haproxy"#;
    lbd.bash(upgrade).succeeded();
    eventually(true, || lbd.run("doctor").out.contains("fix: run `lbctl lb reload web`"));
    let load = Load::on(lbd.front());
    lbd.ok("lb reload web");
    load.finish();
    lbd.ok("doctor");

    fs::set_permissions(&lbd.socket, fs::Permissions::from_mode(0o666)).unwrap();
    assert!(lbd.run("doctor").failed(9, "").out.contains("chmod 660"));
}

#[test]
fn each_shell_completes_commands_and_live_names() {
    let [a] = backends();
    let lbd = Lbd::serving(&[&a], "");
    lbd.ok("member update web a --name apple");
    lbd.ok(&format!("member create web {}:9", lbd.ip));
    let (up_to_colon, nameless) =
        (format!("\x15lbctl member show web {}:\t", lbd.ip), format!("web {}:9", lbd.ip));
    lbd.write(".bashrc", "PS1='ready> '; source <(lbctl completions bash)");
    lbd.write(
        ".zshrc",
        "PS1='ready> '; autoload -U compinit; compinit -u; source <(lbctl completions zsh)",
    );
    for shell in ["bash", "zsh"] {
        let mut terminal = Terminal::run(&lbd.program(shell));
        terminal.sees(&["ready>"]);
        for (keys, line) in [
            ("lbctl memb\t", "lbctl member"),
            ("dra\t", "member drain"),
            ("w\t", "drain web"),
            ("ap\t", "web apple"),
            (&up_to_colon, &nameless),
            ("\x15lbctl pool create p --protocol ud\t", "--protocol udp"),
            ("--algorithm=lea\t", "--algorithm=least-connections"),
        ] {
            terminal.press(keys);
            terminal.sees(&[line]);
        }
    }
    let script = "lbctl completions fish | source; complete -C 'lbctl member drain web ap'; complete -C 'lbctl pool create p --protocol ud'";
    assert_eq!(
        Ran::from(lbd.program("fish").args(["-c", script]).output().unwrap()).out,
        "apple\nudp\n"
    );
}

#[test]
fn every_command_has_a_man_page() {
    let lbd = Lbd::prepare();
    lbd.ok("man pages");
    assert!(
        fs::read_to_string(lbd.dir.path().join("pages/lbctl-pool-rollout.1"))
            .unwrap()
            .contains(r"max\-error\-rate")
    );
}

/// Both hold what `format-1.yaml` describes. They never change: a new format adds its own.
#[test]
fn the_store_and_the_backup_of_format_1_open() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    let [mut stored, mut restored] = [Lbd::prepare(), Lbd::prepare()];
    fs::create_dir_all(&stored.state).unwrap();
    Ran::from(
        stored
            .program("tar")
            .args(["-xzf", &format!("{fixtures}/store-1.tar.gz"), "--no-same-owner"])
            .current_dir(&stored.state)
            .output()
            .unwrap(),
    )
    .succeeded();
    restored.restore(&format!("{fixtures}/backup-1.json")).succeeded();
    for lbd in [&mut stored, &mut restored] {
        lbd.start(&["--no-agent"]);
        let plan = lbd.json(&format!("apply --dry-run -f {fixtures}/format-1.yaml"));
        assert_eq!((&plan["changed"], &plan["steps"]), (&false.into(), &serde_json::json!([])));
        assert_eq!(lbd.json("quota show shop")["member"], 9);
        for (noun, name) in [("token", "ci"), ("network", "lan"), ("cert", "site")] {
            assert_eq!(lbd.json(&format!("{noun} list"))[0]["name"], name);
        }
    }
    assert!(stored.ok("history web").out.contains("apply"));
}

#[test]
fn an_encrypted_backup_opens_only_with_its_key() {
    let [a] = backends();
    let mut lbd = Lbd::serving(&[&a], "");
    lbd.run("backup b.age --recipient age1nope").failed(2, "not an age public key");
    script(
        &lbd,
        r#"age-keygen -o key; age-keygen -o other; lbctl backup b.age --recipient "$(age-keygen -y key)"; age -d -i key b.age | jq -e ."#,
    );
    lbd.wipe();
    assert!(lbd.restore("b.age").err.contains("--identity"));
    let restore = |key: &str| {
        Ran::from(
            lbd.command()
                .current_dir(&lbd.dir)
                .args(["restore", "b.age", "--identity", key])
                .output()
                .unwrap(),
        )
    };
    assert!(restore("other").err.contains("cannot use other"));
    restore("key").succeeded();
    lbd.start(&[]);
    reaches(lbd.front(), "a");
}
