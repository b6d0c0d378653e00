//! Mutations of good input, given to the parsers through the built programs. None may crash one.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::harness::*;

const SPLINTERS: &[&str] = &[
    "",
    "\n",
    "\r\n",
    "\"",
    "'",
    "\\",
    ",",
    ":",
    "/",
    "[",
    "]",
    "{",
    "}",
    "(",
    ")",
    "!",
    "#",
    "=",
    " ",
    "-",
    "é",
    "\u{feff}",
    "\u{1b}",
    "0",
    "-1",
    "99999999999999999999",
    "1e999",
    "null",
    "*a",
    "$",
];

/// Their addresses are never dialled: nothing here has a listener, so no proxy runs.
fn mutations(good: &str, per_kill: u64) -> impl Iterator<Item = String> {
    let (mut dice, good) = (Dice::new(), good.chars().collect::<Vec<_>>());
    (0..kills() * per_kill).map(move |_| {
        let mut text = good.clone();
        for _ in 0..=dice.below(3) {
            let start = dice.below(text.len() + 1);
            let end = text.len().min(start + [0, 1, 4, 20][dice.below(4)]);
            text.splice(start..end, SPLINTERS[dice.below(SPLINTERS.len())].chars());
        }
        text.into_iter().collect()
    })
}

fn unplugged() -> Lbd {
    let mut lbd = Lbd::prepare();
    lbd.start(&["--no-agent"]);
    lbd.ok("lb create web --vip 127.0.0.1");
    lbd.ok("pool create web --lb web --member 127.0.0.1:1,name=a");
    lbd
}

#[test]
fn rpc_lines_and_references_always_get_json_back() {
    let lbd = unplugged();
    for good in [
        r#"[{"jsonrpc":"2.0","id":1,"method":"pool.list","params":{"tags":["a"]}}]"#,
        r#"{"jsonrpc":"2.0","id":1,"method":"member.get","params":{"id":"web/web/127.0.0.1:1","pool_id":"0123abcd-0"}}"#,
    ] {
        for line in mutations(good, 50) {
            let (mut stream, mut replies) =
                (UnixStream::connect(&lbd.socket).unwrap(), String::new());
            stream.write_all(format!("{line}\n{{\"jsonrpc\":\"2.0\",\"id\":\"last\",\"method\":\"provider.list\"}}\n").as_bytes()).unwrap();
            stream
                .shutdown(std::net::Shutdown::Write)
                .and_then(|()| stream.read_to_string(&mut replies))
                .unwrap();
            let replies: Vec<serde_json::Value> =
                replies.lines().map(|reply| serde_json::from_str(reply).unwrap()).collect();
            assert!(replies.last().is_some_and(|last| last["id"] == "last"), "{line:?}");
        }
    }
}

#[test]
fn files_are_read_or_refused() {
    let lbd = unplugged();
    let config = "defaults\n mode http\n timeout client 1m\nfrontend f\n bind *:80,[::1]:81\n acl a hdr_beg(x) -i 'b c'\n use_backend b if a !{ path /x }\n\
        backend b\n cookie S insert\n option httpchk GET /h HTTP/1.1\n server s 10.0.0.1:80 check inter 2s weight 3\n";
    for (line, good) in [
        ("import haproxy f", config),
        ("member sync web -f f --dry-run", "address,port,weight\n10.0.0.1,80,2\n\"::1\",81,3\n"),
        ("member sync web -f f --dry-run", "10.0.0.1:80 # one\n[::1]:81,weight=2,backup\n"),
        (
            "validate -f f",
            "loadbalancers:\n- name: &a x\n  vip_address: 10.0.0.1\n  pools: [{name: *a, members: ['10.0.0.2:80'], monitor: 'http:/'}]\n",
        ),
        (
            "validate -f f",
            r#"{"loadbalancers": [{"name": "x", "vip_address": "10.0.0.1", "pools": [{"name": "x", "members": [{"address": "10.0.0.2:80", "weight": 2}]}]}]}"#,
        ),
    ] {
        lbd.write("f", good);
        lbd.ok(line);
        for text in mutations(good, 6) {
            lbd.write("f", &text);
            let ran = lbd.run(line);
            assert!(
                [0, 2, 3, 4].contains(&ran.code) && !ran.err.contains('\u{1b}'),
                "{text:?}: {ran:?}"
            );
        }
    }
}
