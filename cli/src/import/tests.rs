use serde_json::{Value, json};

use super::{Host, Imported, Verdict, Version, haproxy};
use crate::input::Source;

fn import_with(text: &str, allows_extra: bool) -> Imported {
    let variables = [("PORT".into(), "81".into())].into();
    let host = Host { variables, version: Version::OLDEST, directory: "/nowhere".into() };
    haproxy(&[Source { name: "f".into(), text: text.into() }], &host, allows_extra).unwrap()
}

/// The first load balancer of a config that loses nothing.
#[track_caller]
fn whole(text: &str) -> Value {
    let mut imported = import_with(text, false);
    assert_eq!(imported.losses, 0, "{:#?}", imported.listing);
    imported.file["loadbalancers"][0].take()
}

fn lines_with(verdict: Verdict, imported: &Imported) -> Vec<u64> {
    let listed = imported.listing.iter().filter(|(own, _)| *own == verdict);
    listed.map(|(_, entry)| entry.place.as_ref().unwrap().line).collect()
}

#[test]
fn a_common_config_reads_as_reviewed() {
    let imported = import_with(
        r#"global
    daemon
    log /dev/log local0
    maxconn 900
defaults
    mode http
    log global
    option forwardfor except 127.0.0.0/8
    option http-server-close
    option redispatch
    retries 2
    timeout connect 5000
    timeout client 1m  # a comment
    timeout server 50s
    default-server inter 500 fastinter 200 fall 2
frontend www
    bind *:80
    bind :443 ssl crt site.pem no-tls-tickets
    tcp-request connection reject if !{ src 10.0.0.0/8 }
    redirect scheme https if !{ ssl_fc }
    use_backend slow if { path_beg /report }
    default_backend app
backend app
    cookie ID insert indirect
    option httpchk GET "/health" HTTP/1.1\r\nHost:\ app.test
    server a 10.0.0.1:8000 check weight 3 cookie a maxconn 9
    server b app.test:8000 check port 9000 backup
backend slow
    timeout server 500s
    balance source
    server a 10.0.0.1
.if defined(PORT) && !version_atleast(2.8)
listen cache
    mode tcp
    bind "[::1]:${PORT}"
    stick-table type ip size 1k expire 30m
    stick on src
    option tcp-check
    tcp-check send PING\r\n
    tcp-check expect string +PONG
    server one 10.0.0.5:6379 send-proxy check on-marked-down shutdown-sessions
.else
listen never
.endif
listen stats
    bind :9000
    stats enable
    stats auth admin:hunter2
"#,
        false,
    );
    let line = |(verdict, entry): &(Verdict, lbctl_api::Error)| {
        format!("# {} {}: {entry}\n", verdict.label(), entry.place.as_ref().unwrap())
    };
    let listing: String = imported.listing.iter().map(line).collect();
    insta::assert_snapshot!(listing + &serde_saphyr::to_string(&imported.file).unwrap());
}

#[test]
fn exactly_the_lines_that_do_not_carry_over_are_listed_and_the_dangers_close_their_frontends() {
    let text = r#"stray words # lost
listen a
    mode http
    bind :80
    bind :81 interface eth0 # lost
    bind "${UNSET}:82" # lost
    option forwardfor except 10.0.0.1 now # lost
    balance uri whole # lost
    server a 10.0.0.1:80 check
    server b 10.0.0.2:80 check minconn 5 # lost
    server c 10.0.0.3:80 check ssl verify none # lost
frontend b
    mode http
    bind :90
    http-request set-header X-Key hunter2%[date] # danger
    http-request set-path /x%[path]
    http-request deny if { path /x/admin } # danger
    default_backend a
frontend c
    bind :91
    default_backend d
backend d
    option tcp-check
    tcp-check send AUTH\ hunter2 now # danger
    tcp-check expect ! string slave # danger
    server a 10.0.0.1:6379 check
"#;
    let marked = |mark| {
        text.lines().zip(1..).filter(|it| it.0.ends_with(mark)).map(|it| it.1).collect::<Vec<_>>()
    };
    let imported = import_with(text, false);
    assert_eq!(lines_with(Verdict::Lost, &imported), marked("# lost"));
    assert_eq!(lines_with(Verdict::Danger, &imported), marked("# danger"));
    assert_eq!(imported.endangered, ["a/b", "a/c"]);
    assert!(!format!("{:?}", imported.listing).contains("hunter2"));
}

#[test]
fn extra_lines_keep_all_rules_in_order_and_name_pools_and_sections() {
    let imported = import_with(
        "cache small\n total-max-size 4\nfrontend f\n mode http\n bind :80\n http-request cache-use small\n\
         use_backend b if { nbsrv(b) gt 0 }\n default_backend raw\n\
         backend b\n mode http\n http-request deny if { path '/a b' }\n server s 10.0.0.1:80\n\
         backend raw\n mode http\n server s /run/app.sock\n",
        true,
    );
    let lb = &imported.file["loadbalancers"][0];
    assert_eq!(
        [
            &lb["listeners"][0]["extra"],
            &lb["pools"][0]["extra"],
            &lb["extra_sections"],
            &json!(imported.losses)
        ],
        [
            &json!([
                "default_backend raw",
                "http-request cache-use small",
                "use_backend {pool:b} if { nbsrv({pool:b}) gt 0 }"
            ]),
            &json!(["http-request deny if { path '/a b' }"]),
            &json!([
                "backend raw\n  mode http\n  server s /run/app.sock",
                "cache small\n  total-max-size 4"
            ]),
            &json!(0)
        ]
    );
}

#[test]
fn old_syntax_means_what_it_did() {
    let lb = whole(
        "listen old 10.0.0.9:80\n mode http\n srvtimeout 9000\n reqadd X-Old:\\ yes\n rspidel ^Server:.*\n\
         reqrep ^([^\\ :]*)\\ /static/(.*) \\1\\ /\\2\n server s 10.0.0.1:80\n",
    );
    let listener = &lb["listeners"][0];
    assert_eq!(
        json!([
            listener["add_headers"],
            listener["remove_response_headers"],
            listener["rewrite"],
            lb["pools"][0]["timeout_member_data"]
        ]),
        json!([["X-Old=yes"], ["Server"], r"^/static/(.*) /\1", "9s"])
    );
}

#[test]
fn a_setting_holds_by_its_section_and_its_order() {
    let lb = whole(
        "defaults base\n mode http\n option httpclose\n option httpchk GET /a\n http-check expect status 200\n\
         defaults other\n timeout server 1s\n\
         listen a from base\n bind :80\n no option httpclose\n option httpchk GET /b\n server s 10.0.0.1:80 check\n\
         default-server weight 5\n server t 10.0.0.2:80 check\n",
    );
    let (pool, null) = (&lb["pools"][0], &Value::Null);
    assert_eq!(
        [&lb["listeners"][0]["close_connections"], &pool["members"][0]["weight"]],
        [null; 2]
    );
    assert_eq!(
        json!([
            pool["monitor"]["expected_codes"],
            pool["timeout_member_data"],
            pool["members"][1]["weight"]
        ]),
        json!(["200-399", "0s", 5])
    );
}

#[test]
fn passed_through_tls_is_routed_by_name() {
    let lb = whole(
        "frontend tls\n bind :443\n tcp-request inspect-delay 5s\n tcp-request content accept if { req_ssl_hello_type 1 }\n\
         use_backend b if { req.ssl_sni -m end .B.test }\nbackend b\n server s 10.0.0.1:443\n",
    );
    assert_eq!(
        lb["listeners"][0]["l7policies"][0]["rules"],
        json!([{"type": "SNI", "compare_type": "ENDS_WITH", "value": ".b.test"}])
    );
}

#[test]
fn a_guard_is_never_lost_in_silence() {
    let cases = [
        "bind :81 accept-proxy\n http-request deny if { dst_port 80 }",
        ".if streq(\"$STAGE\",prod)\n http-request deny\n.endif",
        "option tcp-check\n tcp-check connect\n tcp-check connect port 81",
        "option httpchk\n http-check send uri /a\n http-check expect string a\n http-check send uri /b",
        "mode tcp\n tcp-request content switch-mode http\n http-request deny",
        "default-server ssl ca-file \"$CA\"",
        "http-request set-path /public/%[hdr(x)]%[path]",
        "stats uri /\n stats auth a:b",
    ];
    for lines in cases {
        let imported = import_with(
            &format!("listen a\n mode http\n bind :80\n{lines}\n server s 10.0.0.1:80 check\n"),
            false,
        );
        assert!(!imported.endangered.is_empty(), "{lines}: {:#?}", imported.listing);
    }
}

#[test]
fn a_listen_section_keeps_its_rules_for_another_frontend() {
    let imported = import_with(
        "defaults\n mode http\nfrontend f\n bind :80\n http-request set-var(txn.a) int(1)\n default_backend a\n\
         listen a\n bind :81\n acl x path_beg /x\n http-request set-var(txn.b) int(1)\n http-request deny if x\n server s 10.0.0.1:80\n",
        true,
    );
    let lb = &imported.file["loadbalancers"][0];
    assert_eq!(lb["listeners"][0]["default_pool"], lb["pools"][0]["name"]);
    assert_eq!(lb["pools"][0]["extra"][2], "http-request deny if x");
    assert!(lines_with(Verdict::Differs, &imported).contains(&7), "it is now two pools");
}

#[test]
fn rules_that_multiply_are_refused_and_not_spelled_out() {
    let each = |line: &dyn Fn(u32) -> String| (0..200).map(line).collect::<String>();
    let text = format!(
        "defaults\n mode http\nfrontend f\n bind :80\n{}backend b\n{} server s 10.0.0.1:80\n",
        each(&|n| format!(" use_backend b if {{ hdr(a) {n} }}\n")),
        each(&|n| format!(" http-request deny if {{ hdr(b) {n} }}\n")),
    );
    assert_eq!(import_with(&text, false).endangered, ["f/f"]);
}

#[test]
fn relative_paths_follow_default_path() {
    let imported = import_with(
        "global\n default-path origin /etc/lb\nlisten a\n bind :443 ssl crt a.pem\n",
        false,
    );
    assert_eq!(imported.file["certificates"][0]["files"], json!(["/etc/lb/a.pem"]));
}
