//! Certificates, termination and re-encryption, as curl and openssl see them.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

fn with_site(backends: &[&Backend], flags: &str) -> Lbd {
    let lbd = Lbd::new();
    script(
        &lbd,
        "issue ca self 900; issue a.test ca 90; lbctl cert create a.test a.test.key a.test.crt; lbctl cert create ca ca.crt",
    );
    lbd.create_web(backends, &format!("--cert a.test {flags}"));
    lbd
}

fn curl(lbd: &Lbd, name: &str, flags: &str) -> Ran {
    let (ip, port) = (lbd.ip, lbd.front().port());
    lbd.bash(&format!(
        "curl -sS --cacert ca.crt --resolve {name}:{port}:{ip} {flags} https://{name}:{port}/"
    ))
}

#[test]
fn one_command_serves_https_with_sni_http2_hsts_and_a_redirect() {
    let [a] = backends();
    let lbd = with_site(&[&a], "--redirect-http :21001 --hsts 365d");
    let shown = curl(&lbd, "a.test", "-i").succeeded().out;
    assert!(
        shown.starts_with("HTTP/2 200")
            && shown.contains("strict-transport-security: max-age=31536000\r\n"),
        "{shown}"
    );
    assert_eq!(get(lbd.port(1), "/x?y=1", "").header("location"), Some("https://test:21000/x?y=1"));
    lbd.ok("wait lb web");

    script(
        &lbd,
        "issue ca2 ca 500; issue b.test ca2 90 rsa:2048; cat ca2.crt b.test.key b.test.crt ca2.crt | sed 's/$/\\r/' | lbctl cert create b -",
    );
    lbd.ok("listener update web --cert a.test --cert b --header x-forwarded-proto");
    assert!(curl(&lbd, "b.test", "--http1.1").succeeded().out.contains("x-forwarded-proto: https"));
    let handshake =
        |flags: &str| lbd.bash(&format!("openssl s_client -connect {} {flags}", lbd.front()));
    assert!(handshake("-noservername").out.contains("CN = a.test"));
    assert_eq!(
        [
            handshake("-tls1_1 -cipher DEFAULT@SECLEVEL=0").code,
            handshake("-tls1_2 -cipher AES128-SHA").code,
            handshake("-tls1_2").code
        ],
        [1, 1, 0]
    );
    lbd.ok("listener update web --tls-versions 1.3 --alpn http/1.1");
    assert_eq!(handshake("-tls1_2").code, 1);
    assert!(curl(&lbd, "a.test", "-i").out.starts_with("HTTP/1.1 200"));

    assert_eq!(lbd.bash("lbctl export | lbctl apply -f -").out, "no change\n");
    lbd.run("cert delete b").failed(4, "in use by web/web");
    lbd.ok("pool delete web --cascade");
    assert_eq!(lbd.ok("lb list -q").out, "");
}

#[test]
fn bad_pem_is_refused_by_name_and_no_key_is_ever_shown() {
    let lbd = with_site(&[], "");
    script(
        &lbd,
        "issue ca9 self 9; issue b.test ca9 9; openssl pkey -in a.test.key -aes128 -passout pass:x -out locked.key; head -3 a.test.crt >torn",
    );
    for (files, words) in [
        ("a.test.crt b.test.key", "does not match"),
        ("a.test.crt locked.key", "is encrypted"),
        ("a.test.crt a.test.key ca9.crt", "chain is broken: O=Test, CN=ca9 did not sign"),
        ("a.test.crt", "key is missing"),
        ("a.test.key", "no certificate"),
        ("torn a.test.key", "cut short"),
    ] {
        lbd.run(&format!("cert create x {files}")).failed(2, words);
    }
    lbd.run("listener update web --cert ca").failed(2, "is a CA");

    let line = script(&lbd, "sed -n 2p a.test.key");
    let shown = script(
        &lbd,
        "for words in 'cert list' 'cert show a.test' export events status 'lb config web' 'history web'; do lbctl $words -o json; done",
    );
    assert!(!shown.contains(line.trim()) && !lbd.log().contains(line.trim()));
    let holders = script(&lbd, &format!("grep -rlFD skip -- '{}' state*/haproxy", line.trim()));
    let modes: Vec<_> = holders
        .lines()
        .map(|path| {
            std::fs::metadata(lbd.dir.path().join(path)).unwrap().permissions().mode() & 0o777
        })
        .collect();
    assert_eq!(modes, [0o600]);
}

#[test]
fn a_renewal_under_load_reloads_nothing_and_expiry_shows_everywhere() {
    let [a] = backends();
    let mut lbd = with_site(&[&a], "");
    let (ip, port) = (lbd.ip, lbd.front().port());
    let mut load = lbd.program("bash");
    let request = format!(
        "curl -fsS -o /dev/null --cacert ca.crt --resolve a.test:{port}:{ip} https://a.test:{port}/[1-20] >/dev/null"
    );
    let load = Owned(
        load.args(["-ec", &format!("until [ -e enough ]; do {request}; done")]).spawn().unwrap(),
    );
    let (proxies, hook) =
        (lbd.proxies(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/certbot-deploy-hook.sh"));
    let is_served =
        format!("openssl s_client -connect {} 2>&1 | openssl x509 | cmp - a.test.crt", lbd.front());
    for days in [60, 30, 3] {
        let served = a.requests();
        eventually(true, || a.requests() > served + 20);
        script(
            &lbd,
            &format!(
                "issue a.test ca {days}; mkdir -p a.test; cp a.test.crt a.test/fullchain.pem; cp a.test.key a.test/privkey.pem; RENEWED_LINEAGE=a.test {hook}; {is_served}"
            ),
        );
    }
    lbd.write("enough", "");
    assert_eq!((load.exit_code(), lbd.proxies()), (0, proxies.clone()));

    assert!(
        lbd.ok("cert list").out.contains("DEGRADED")
            && lbd.run("doctor").failed(9, "").out.contains("certificate a.test expires")
    );
    eventually(true, || lbd.ok("events").out.contains("certificate_expiring"));
    lbd.kill();
    signal(proxies[0], rustix::process::Signal::KILL);
    lbd.start(&["--metrics", &lbd.port(9).to_string()]);
    script(
        &lbd,
        &format!(
            "{is_served}; curl -s {}/metrics | grep 'lbctl_certificate_expiry_timestamp_seconds.*a.test'",
            lbd.port(9)
        ),
    );
    let mut top = Terminal::open(&lbd, "top");
    top.sees(&["WARNING", "certificate a.test expires"]);
    top.press("6");
    top.sees(&["EXPIRING", "a.test", "web/web"]);
}

#[test]
fn client_certificates_are_verified_passed_on_routed_by_and_revoked() {
    let [a, b] = backends();
    let lbd = with_site(&[&a], "");
    script(&lbd, "issue app ca 9; issue ops ca 9; issue stranger self 9");
    let from = |name: &str| {
        curl(
            &lbd,
            "a.test",
            &format!("-H 'X-SSL-Client-CN: forged' --cert {name}.crt --key {name}.key"),
        )
    };
    lbd.ok("listener update web --client-ca ca --header x-ssl-client-cn,x-ssl-client-dn");
    assert!(from("app").succeeded().out.contains("x-ssl-client-cn: app\r\n"));
    assert!(from("stranger").code != 0 && curl(&lbd, "a.test", "").code != 0);

    lbd.ok("listener update web --client-auth optional");
    assert!(
        !curl(&lbd, "a.test", "-H 'X-SSL-Client-CN: forged'").succeeded().out.contains("forged")
    );
    lbd.ok(&format!("pool create inner --lb web --member {}", b.address));
    script(
        &lbd,
        "lbctl route create web --rule 'ssl-dn-field CN equal-to ops' --rule 'ssl-verify-result equal-to 0' --pool inner
        lbctl route create web --rule 'not ssl-conn-has-cert equal-to True' --reject",
    );
    assert!(
        from("ops").out.starts_with("b\n")
            && from("app").out.starts_with("a\n")
            && curl(&lbd, "a.test", "").out.contains("403")
    );
    assert_eq!(
        [
            &lbd.json("route test web / --client-dn CN=ops")["pool_name"],
            &lbd.json("route test web /")["status"]
        ],
        [&serde_json::json!("inner"), &403.into()]
    );

    let revoke = |step: &str| {
        format!(
            "printf '[ca]\\ndefault_ca=d\\n[d]\\ndatabase=db\\ndefault_md=sha256' >cnf; touch db
        ca() {{ openssl ca -config cnf -cert ca.crt -keyfile ca.key \"$@\" 2>/dev/null; }}; {step}; ca -gencrl -crldays 90 -out crl"
        )
    };
    script(
        &lbd,
        &format!(
            "{}; lbctl cert create crl crl; lbctl listener update web --client-crl crl",
            revoke("true")
        ),
    );
    from("app").succeeded();
    let resume = |flags: &str| {
        lbd.bash(&format!(
            "printf 'GET / HTTP/1.1\\r\\nHost: a\\r\\nConnection: close\\r\\n\\r\\n' | openssl s_client -ign_eof -connect {} {flags}",
            lbd.front()
        ))
        .out
        .contains("\nReused")
    };
    assert!(!resume("-cert app.crt -key app.key -sess_out session") && resume("-sess_in session"));
    script(&lbd, &revoke("ca -revoke app.crt"));
    assert_eq!(
        (lbd.effect("cert update crl crl"), from("app").code != 0, from("ops").code),
        ("reload".into(), true, 0)
    );
    assert!(!resume("-sess_in session"));
}

#[test]
fn members_are_verified_against_their_authority() {
    let [a] = backends();
    let lbd = with_site(&[&a], "--client-ca ca");
    script(
        &lbd,
        "issue ca9 self 99; issue edge ca 99; lbctl cert create wrong ca9.crt; lbctl cert create edge edge.crt edge.key",
    );
    lbd.ok(&format!(
        "pool create outer --listen {} --ca ca --member-cert edge --monitor http:/healthz --delay 200ms",
        lbd.port(1)
    ));
    lbd.ok(&format!("member create outer {}", lbd.front()));
    lbd.ok("wait pool outer");
    assert_eq!(who(lbd.port(1)), "a");
    lbd.ok("pool update outer --ca wrong");
    assert_eq!(who(lbd.port(1)), "503");
}

#[test]
fn an_imported_https_site_routes_as_it_did_and_survives_a_backup() {
    let ([a, b], mut lbd) = (backends(), Lbd::new());
    script(&lbd, "issue ca self 900; issue a.test ca 90; cat a.test.crt a.test.key >site.pem");
    lbd.write(
        "haproxy.cfg",
        &format!(
            "defaults\n mode http\nfrontend site\n bind {} ssl crt site.pem alpn h2,http/1.1\n bind {}\n redirect scheme https unless {{ ssl_fc }}\n\
         acl api path_beg -i /api /v1.\n use_backend api if api !{{ hdr(X-Old) 1 }}\n http-request deny if {{ path_end .env }}\n default_backend app\n\
         backend app\n server a {}\nbackend api\n server b {}\n",
            lbd.front(),
            lbd.port(1),
            a.address,
            b.address
        ),
    );
    script(
        &lbd,
        "lbctl import haproxy haproxy.cfg >site.yaml; grep -qF '(?:^|,)' site.yaml; lbctl apply -f site.yaml; lbctl diff -f site.yaml; lbctl backup f",
    );
    lbd.wipe();
    Ran::from(lbd.command().arg("restore").arg(lbd.dir.path().join("f")).output().unwrap())
        .succeeded();
    lbd.start(&[]);
    let answers = ["/API/x", "/v1x", "/api -H X-Old:1", "/api/.env"]
        .map(|rest| curl(&lbd, "a.test", &format!("--request-target {rest}")).out[..1].to_owned());
    assert_eq!(
        (answers, get(lbd.port(1), "/api", "").status),
        (["b", "a", "a", "<"].map(String::from), 302)
    );
}

#[test]
fn a_worse_certificate_draws_a_warning_and_one_command_undoes_it() {
    let [a] = backends();
    let lbd = with_site(&[&a], "");
    script(
        &lbd,
        "cat a.test.crt a.test.key >old.pem; issue b.test ca 90; issue a.test ca 200; lbctl cert update a.test a.test.crt a.test.key",
    );
    lbd.run("cert update a.test b.test.crt b.test.key").failed(0, "is not valid for a.test");
    assert_ne!(curl(&lbd, "a.test", "").code, 0);
    lbd.ok("cert rollback a.test");
    curl(&lbd, "a.test", "").succeeded();
    lbd.run("cert rollback a.test").failed(0, "already");
    lbd.run("cert rollback ca").failed(3, "no previous version");

    lbd.write("f", "certificates:\n  - {name: a.test, files: [old.pem]}\n");
    lbd.run("diff -f f").failed(9, "is older than the stored one");
    let warning = lbd.json("apply -f f")["warnings"][0]["hint"].take();
    assert_eq!(warning, "`lbctl cert rollback a.test` brings the previous one back");
    lbd.ok("cert rollback a.test");
    script(
        &lbd,
        &format!(
            "openssl s_client -connect {} 2>&1 | openssl x509 | cmp - a.test.crt",
            lbd.front()
        ),
    );
}

#[test]
fn the_order_of_sni_certificates_is_a_change() {
    let lbd = with_site(&[], "");
    script(
        &lbd,
        "for name in one two; do issue b.test ca 90; cp b.test.crt $name.crt; lbctl cert create $name b.test.crt b.test.key; done",
    );
    lbd.ok("listener update web --cert a.test --cert one --cert two");
    let serves = |name| {
        format!(
            "openssl s_client -servername b.test -connect {} 2>&1 | openssl x509 | cmp - {name}.crt",
            lbd.front()
        )
    };
    script(&lbd, &serves("one"));
    script(
        &lbd,
        "lbctl export -o json | jq '.loadbalancers[0].listeners[0].sni_container_refs |= reverse' | lbctl apply -f -",
    );
    script(&lbd, &serves("two"));
}

#[test]
fn a_change_waits_for_an_idle_client_whose_requests_cannot_be_relayed() {
    let [a, b] = backends();
    let mut lbd = with_site(&[&a], "");
    lbd.ok("listener update web --client-ca ca --client-auth optional");
    let idle = std::net::TcpStream::connect(lbd.front()).unwrap();
    eventually(1, || lbd.json("stats web")["active_connections"].take());
    let add = "route create web --name shut --path /admin --reject --if-not-exists --timeout 1s";
    lbd.run(add).failed(6, "an idle client from before a reload");
    lbd.restart();
    lbd.run(add).failed(6, "an idle client from before a reload");
    lbd.ok(&format!("member create web {}", b.address));
    lbd.run("member delete web a --timeout 1s").failed(6, "an idle client");
    lbd.run("member delete web a --if-exists --timeout 1s").failed(6, "an idle client");
    drop(idle);
    lbd.ok("member delete web a --if-exists");
}

#[test]
fn a_certificate_that_haproxy_refuses_blocks_no_other_change() {
    let [a] = backends();
    let lbd = with_site(&[&a], "");
    script(&lbd, "issue a.test ca 200 rsa:1024");
    assert_ne!(lbd.run("cert update a.test a.test.crt a.test.key").code, 0);
    assert_eq!(lbd.effect("pool update web --algorithm least-connections"), "reload");
    curl(&lbd, "a.test", "").succeeded();
}
