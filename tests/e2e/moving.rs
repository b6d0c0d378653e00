//! Moving in from an HAProxy that runs by hand, and out again.

use std::net::TcpListener;

use crate::harness::*;

const DEFAULTS: &str =
    "defaults\n mode http\n timeout connect 9s\n timeout client 1m\n timeout server 1m\n";

fn site(lbd: &Lbd, member: &Backend, lines: &str) {
    let section = format!(
        "listen site\n bind {}\n server a {} check inter 200\n",
        lbd.front(),
        member.address
    );
    lbd.write("haproxy.cfg", &format!("{DEFAULTS}{section}{lines}"));
}

#[test]
fn a_takeover_under_load_fails_no_request_and_keeps_a_long_connection() {
    for (mode, global) in [("-W", ""), ("", "global\n noreuseport\n")] {
        let ([a], lbd) = (backends(), Lbd::new());
        let others = format!("listen stats\n bind {}\n stats enable\n{global}", lbd.port(1));
        site(&lbd, &a, &format!(" http-response set-header Via \"$WHO\"\n{others}"));
        let mut old =
            ByHand::start(&lbd, &format!("WHO=hand haproxy {mode} -f haproxy.cfg"), lbd.front());
        let [mut long, mut idle] = [(); 2].map(|()| Connection::open(lbd.front()).unwrap());
        long.send("/hold", "").unwrap();
        idle.get("/", "").unwrap();
        let load = Load::on(lbd.front());
        load.flows();
        lbd.ok("takeover haproxy haproxy.cfg --dry-run");
        assert_eq!(lbd.json("lb list"), serde_json::json!([]));

        lbd.run("takeover haproxy haproxy.cfg").failed(0, "systemctl disable haproxy");
        lbd.ok("listener update site --set-response-header Taken=yes");
        let reply = get(lbd.front(), "/", "");
        assert_eq!(reply.header("taken"), Some("yes"));
        load.flows();
        load.finish();
        a.release();
        let replies = [long.receive().unwrap(), idle.get("/", "").unwrap()];
        assert!(replies.iter().all(|it| it.status == 200 && it.header("via") == Some("hand")));
        assert!(!old.0.has_exited());

        drop((long, idle));
        eventually(true, || old.0.has_exited());
        assert_eq!(who(lbd.front()), "a");
        lbd.run("takeover haproxy haproxy.cfg").failed(4, "lbd has these ports already");
    }
}

#[test]
fn a_takeover_that_cannot_finish_leaves_the_old_proxy_serving() {
    let ([a], lbd) = (backends(), Lbd::new());
    site(&lbd, &a, "");
    let mut old = ByHand::start(&lbd, "haproxy -W -f haproxy.cfg", lbd.front());
    let (load, _busy) = (Load::on(lbd.front()), TcpListener::bind(lbd.port(1)).unwrap());
    a.set_health(500);
    for (lines, flags, code, words) in [
        (format!(" bind {}\n", lbd.port(1)), "", 7, "address already in use"),
        (" option httpchk /healthz\n".into(), "--timeout 2s", 7, "--skip-checks"),
        (" http-request deny if { rand(2) 1 }\n".into(), "--allow-partial", 2, "would be disabled"),
        (" http-request deny if { rand(2) 1 }\n".into(), "--extra", 2, "--allow-extra-config"),
    ] {
        site(&lbd, &a, &lines);
        lbd.run(format!("takeover haproxy haproxy.cfg {flags}").trim()).failed(code, words);
        assert_eq!(lbd.json("lb list"), serde_json::json!([]));
        load.flows();
    }
    load.finish();
    site(&lbd, &a, "");
    lbd.ok("takeover haproxy haproxy.cfg");
    eventually(true, || old.0.has_exited());
    assert_eq!(who(lbd.front()), "a");
}

#[test]
fn a_frontend_that_would_lose_its_guard_is_imported_closed() {
    let ([a], lbd) = (backends(), Lbd::new());
    let open =
        format!("listen open\n bind {}\n server a {}\n source 127.0.0.9\n", lbd.port(1), a.address);
    site(
        &lbd,
        &a,
        &format!(" option nolinger\n http-request deny if {{ req.body -m sub drop }}\n{open}"),
    );
    let refused = lbd.run("import haproxy haproxy.cfg").failed(2, "3 directives");
    assert!(
        refused
            .err
            .lines()
            .nth(1)
            .unwrap()
            .contains("DANGER `http-request deny if { req.body -m sub drop }`")
    );
    let ran =
        lbd.bash("lbctl import haproxy haproxy.cfg --allow-partial | lbctl apply -f -").succeeded();
    assert!(ran.err.starts_with("danger: haproxy.cfg:10"), "{}", ran.err);
    assert_eq!([who(lbd.front()), who(lbd.port(1))], ["refused", "a"]);
    lbd.bash(ran.err.split('`').find(|it| it.starts_with("lbctl listener enable")).unwrap())
        .succeeded();
    assert_eq!(who(lbd.front()), "a");
}

#[test]
fn tls_and_pages_mean_the_same_after_an_import_and_after_an_export() {
    let ([a, plain], lbd) = (backends(), Lbd::new());
    let [front, inner, empty] = [0, 1, 2].map(|index| lbd.port(index));
    script(
        &lbd,
        "mkdir certs conf.d; for name in a.test b.test; do issue $name self 30; mv $name.crt certs/$name.pem; mv $name.key certs/$name.pem.key; done",
    );
    lbd.write(
        "busy.http",
        "HTTP/1.0 200 Fine\r\nX-Page: mine\r\nContent-Length: 6\r\n\r\nbusy\r\n",
    );
    lbd.write(
        "main.cfg",
        &format!("global\n ssl-default-bind-options ssl-min-ver TLSv1.3\n{DEFAULTS}"),
    );
    let outer = format!(
        "listen site\n bind {front} ssl crt certs/\n option httpchk /healthz\n server s {inner} ssl verify none check port {} inter 200\n\
         listen inner\n bind {inner} ssl crt certs/a.test.pem\n server a {}\n",
        plain.address.port(),
        a.address
    );
    lbd.write(
        "conf.d/1.cfg",
        &outer.replace("check port", &format!("check addr {} port", plain.address.ip())),
    );
    lbd.write("conf.d/2.cfg", &format!("listen empty\n bind {empty}\n errorfile 503 busy.http\n"));
    lbd.write("conf.d/notes.txt", "not a config");
    let fetch = |flags: &str| {
        let curl =
            format!("curl -s --cacert certs/b.test.pem --connect-to ::{front} https://b.test/");
        lbd.bash(&format!(
            "{curl} -o /dev/null -w '%{{http_code}} %{{http_version}}' {flags} || true"
        ))
        .out
    };
    let holds = || {
        eventually("200 1.1", || fetch("--http2"));
        assert_eq!(fetch("--tls-max 1.2"), "000 0");
        let page = get(empty, "/", "");
        assert_eq!(
            (page.status, page.header("x-page"), page.body.trim()),
            (200, Some("mine"), "busy")
        );
    };
    let by_hand = ByHand::start(&lbd, "haproxy -f main.cfg -f conf.d", empty);
    holds();
    drop(by_hand);

    lbd.bash("lbctl import haproxy -f main.cfg -f conf.d >site.yaml; lbctl apply -f site.yaml; lbctl diff -f site.yaml").succeeded();
    lbd.ok("wait pool site");
    holds();

    lbd.run("export --haproxy site").failed(2, "--dir");
    lbd.ok("export --haproxy site --dir out");
    lbd.stop().succeeded();
    let _exported = ByHand::start(&lbd, "haproxy -f out/haproxy.cfg", empty);
    holds();
}

#[test]
fn a_change_to_a_static_hash_or_to_a_members_cookie_reloads_and_fails_no_request() {
    let [a, b] = backends();
    let lbd = Lbd::serving(&[&a], "--algorithm source-ip --static-hash");
    let load = Load::on(lbd.front());
    assert_eq!(lbd.effect(&format!("member create web {} --name b", b.address)), "reload");
    assert_eq!(lbd.effect("member update web b --weight 3"), "reload");
    lbd.ok("pool update web --unset static-hash --algorithm round-robin --persistence http-cookie --sticky-cookie ID");
    assert_eq!(lbd.effect("member update web b --cookie second"), "reload");
    assert_eq!(lbd.effect("member update web b --weight 0"), "runtime");
    assert_eq!(
        [get(lbd.front(), "/", "Cookie: ID=second\r\n").name(), who(lbd.front())],
        ["b", "a"]
    );
    load.finish();
}

#[test]
fn junk_gets_a_short_refusal() {
    let lbd = Lbd::serving(&[], "");
    for (text, command) in [
        ("Some words, of no config!\n", "import haproxy junk"),
        ("listen a\nsome words\n", "import haproxy junk"),
        ("Some words, of no list!\n", "member sync web -f junk"),
        ("a,", "member sync web -f junk"),
    ] {
        lbd.write("junk", &text.repeat(if text.starts_with("listen") { 3000 } else { 100_000 }));
        let ran = lbd.run(command);
        assert!(ran.code == 2 && ran.err.len() < 30_000, "{command}: {} bytes", ran.err.len());
    }
}

#[test]
fn a_takeover_keeps_to_what_the_old_proxy_does_and_to_its_own_names() {
    own_network();
    let ([a], lbd) = (backends(), Lbd::new());
    lbd.ok(&format!("pool create site --project team --listen {}", lbd.port(1)));
    let config = |bind: &str, lines: &str| {
        let server = format!(
            " server a {} check inter 200\n server b {} disabled check inter 200\n",
            a.address,
            lbd.port(2)
        );
        lbd.write("haproxy.cfg", &format!("global\n stats socket unix@admin.sock level admin\n{DEFAULTS}listen site\n bind {bind}\n{server}{lines}"));
    };
    config(":::21000", "");
    let _old = ByHand::start(&lbd, "haproxy -W -f haproxy.cfg", lbd.front());
    let (load, takeover) =
        (Load::on(lbd.front()), || lbd.run("takeover haproxy haproxy.cfg --timeout 3s"));
    let admin = |line: &str| script(&lbd, &format!("echo {line} | socat - unix:admin.sock"));
    admin("set weight site/b 0");
    takeover().failed(4, "server site/b is not that of the config");
    admin("set weight site/b 1");

    config("[::1]:21000", "");
    takeover().failed(4, "which would close");
    // IPv4 clients would prefer lbd's socket to the old one, which takes both versions.
    a.set_health(500);
    config(":::21000", " option httpchk /healthz\n");
    takeover().failed(7, "--skip-checks");
    assert_eq!(lbd.ok("lb list -q").out, lbd.ok("lb show team/site -q").out);
    a.set_health(200);
    lbd.ok("takeover haproxy haproxy.cfg");
    load.finish();
}
