//! Runs a config by hand, imported, and exported again, and compares what clients and members get.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering::SeqCst;

use crate::harness::*;

const FRONTENDS: u16 = 10;
const HOSTS: [&str; 4] = ["a.test", "b.test", "www.a.test", "other.example"];
const PATHS: [&str; 10] = [
    "/",
    "/api",
    "/api/v1/x?q=1",
    "/apix",
    "/API/y",
    "/s/a.css",
    "/s/b.PNG",
    "/old/z?k=v",
    "/x/api/",
    "/k?k=v",
];
const HEADERS: [&str; 7] = [
    "",
    "X-Tag: red\r\n",
    "X-Tag: blue, Red\r\n",
    "Cookie: t=1; SID=b\r\n",
    "X-Forwarded-For: 192.0.2.7\r\n",
    "Authorization: Basic YW5uOnNlY3JldA==\r\n",
    "X-Note: sent\r\nCookie: SID=a\r\n",
];
#[rustfmt::skip]
const TESTS: [&str; 20] = [
    "path_beg /api", "path_beg -i /api /old", "path / /k", "path_end .css .png", "path_end -i .png",
    "path_dir api", "path_reg ^/s/[ab]", "path_sub v1", "hdr(host) -i a.test b.test", "hdr_beg(host) www.",
    "hdr_end(host) -i .test", "hdr_dom(host) -i a.test", "hdr(x-tag) -i red", "req.hdr(X-Tag) -m found",
    "req.cook(t) 1", "url_param(k) v", "src 127.0.0.2/31", "src 127.0.0.1 127.0.0.4", "ssl_fc", "method GET",
];
#[rustfmt::skip]
const RULES: [&str; 18] = [
    "http-request deny", "http-request allow", "http-request deny deny_status 429",
    "http-request redirect scheme https", "redirect prefix https://b.test code 301",
    "redirect location /new code 307", "http-request redirect prefix /p drop-query",
    "http-request return status 202 content-type text/plain string {fine}",
    "http-request set-header X-Note %[src]-%[req.hdr(host)]", "http-request add-header X-Note added",
    "http-request del-header X-Tag", "http-request del-header X-Forwarded-For",
    "http-request set-header Host inner.test", "http-request set-path /pre%[path]",
    r"http-request replace-path ^/api/(.*) /\1", "http-request set-path %[path,regsub(^/old/,/new/)]",
    "http-request auth unless { http_auth(people) } #", "http-request set-header X-Sum %[path,crc32]",
];
#[rustfmt::skip]
const SETTINGS: [&str; 7] = [
    "option forwardfor", "option forwardfor except 127.0.0.2", "option forwardfor if-none",
    "option forwardfor header X-Client", "http-response set-header X-Out one",
    "http-response add-header X-Out two", "http-response del-header X-Out",
];
#[rustfmt::skip]
const BALANCING: [&str; 7] = [
    "balance first", "balance source", "balance uri", "balance hdr(host)",
    "balance first\n cookie SID insert indirect nocache httponly", "balance source\n cookie SID insert",
    "balance first\n use-server c if { path_beg /api }",
];

struct Generator(Dice);

impl Generator {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.0.below(choices.len())]
    }

    fn condition(&mut self) -> String {
        let mut text = self.pick(&[" if", " if", " unless"]).to_owned();
        for index in 0..=self.0.below(2) {
            let joint = if index > 0 { self.pick(&["", "", " ||"]) } else { "" };
            let test = if self.0.below(4) == 0 {
                "named".into()
            } else {
                format!("{{ {} }}", self.pick(&TESTS))
            };
            text += &format!("{joint} {}{test}", self.pick(&["", "", "!"]));
        }
        text
    }

    fn rules(&mut self, most: usize) -> String {
        let mut lines: String =
            (0..2).map(|_| format!(" acl named {}\n", self.pick(&TESTS))).collect();
        for _ in 0..self.0.below(most + 1) {
            lines += &match self.0.below(8) {
                0 | 1 => format!(" {}\n", self.pick(&SETTINGS)),
                2 => format!(" {}\n", self.pick(&RULES[8..])),
                _ => format!(" {}{}\n", self.pick(&RULES), self.condition()),
            };
        }
        lines
    }

    fn config(&mut self, first_port: u16, members: &[Backend]) -> String {
        let mut text = "userlist people\n user ann insecure-password secret\n\
            defaults\n mode http\n timeout connect 9s\n timeout client 30s\n timeout server 30s\n"
            .to_owned();
        for front in 0..FRONTENDS {
            text += &format!(
                "frontend f{front}\n bind \"$IP\":{}\n{}",
                first_port + front,
                self.rules(4)
            );
            for _ in 0..self.0.below(4) {
                text += &format!(" use_backend b{front}-{}{}\n", self.0.below(3), self.condition());
            }
            text += &format!(" default_backend b{front}-0\n").repeat(self.0.below(6).min(1));
            for back in 0..3 {
                text += &format!("backend b{front}-{back}\n {}\n", self.pick(&BALANCING));
                text += &format!(" http-request set-header X-Backend {back}\n{}", self.rules(2));
                for Backend { name, address, .. } in members {
                    text += &format!(
                        " server {name} {address} cookie {name} weight {}\n",
                        1 + self.0.below(3)
                    );
                }
            }
        }
        text
    }
}

/// Headers of one name are joined, since we choose to send X-Forwarded-For as one line.
fn by_name<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeMap<String, String> {
    let mut headers = BTreeMap::<_, String>::new();
    for (name, value) in lines.filter_map(|line| line.split_once(": ")) {
        *headers.entry(name.to_lowercase()).or_default() += &format!("{value}, ");
    }
    headers
}

/// What the client gets, and what the member got. Filters on responses may touch the proxy's own answers.
fn outcome(source: Ipv4Addr, address: SocketAddr, [host, path, headers]: [&str; 3]) -> String {
    let reply = Connection::open_from(source, address).unwrap().ask(host, path, headers).unwrap();
    let mut answered = by_name(reply.head.lines());
    answered.remove("content-length");
    match reply.status {
        200 => {
            let start: Vec<_> = reply.body.lines().take(2).collect();
            format!("{start:?} {:?} {answered:?}", by_name(reply.body.lines()))
        }
        202 => format!("{:?} {}", reply.header("content-type"), reply.body),
        status => format!("{status} {:?}", reply.header("location")),
    }
}

#[test]
fn generated_configs_treat_each_request_alike_by_hand_imported_and_exported() {
    let (members, mut lbd, mut generator) =
        (backends::<3>(), Lbd::prepare(), Generator(Dice::new()));
    lbd.start(&["--allow-extra-config"]);
    let (first_port, [hand_ip, export_ip]) = (lbd.front().port(), [own_ip(), own_ip()]);
    let (rounds, mut with_own_fields) = (kills(), 0);
    for _ in 0..rounds {
        let config = generator.config(first_port, &members);
        lbd.write("haproxy.cfg", &config);
        let import =
            format!("IP={} lbctl import haproxy haproxy.cfg --extra -o json >site.json", lbd.ip);
        let count =
            "jq '[.loadbalancers[0].listeners[] | select(.extra == null)] | length' site.json";
        let export = format!(
            "lbctl export --haproxy f0 | sed 's/bind {}/bind {export_ip}/' >exported.cfg",
            lbd.ip
        );
        let ran = lbd
            .bash(&format!("{import}; lbctl apply -q -f site.json >/dev/null; {export}; {count}"));
        assert_eq!(ran.code, 0, "{}\n{config}", ran.err);
        with_own_fields += ran.out.trim().parse::<u64>().unwrap();
        let last = |ip| SocketAddr::from((ip, first_port + FRONTENDS - 1));
        let _hand =
            ByHand::start(&lbd, &format!("IP={hand_ip} haproxy -f haproxy.cfg"), last(hand_ip));
        let _exported = ByHand::start(&lbd, "haproxy -f exported.cfg", last(export_ip));
        // The export does not list its frontends in the order of their ports.
        eventually(true, || {
            (0..FRONTENDS).all(|it| Connection::open((export_ip, first_port + it).into()).is_ok())
        });
        for (front, _) in (0..FRONTENDS).flat_map(|front| (0..30).map(move |turn| (front, turn))) {
            let source = Ipv4Addr::new(127, 0, 0, 1 + generator.0.below(5) as u8);
            let request =
                [generator.pick(&HOSTS), generator.pick(&PATHS), generator.pick(&HEADERS)];
            let [by_hand, imported, exported] = [hand_ip, lbd.ip, export_ip]
                .map(|ip| outcome(source, (ip, first_port + front).into(), request));
            let own = config.split("frontend ").nth(usize::from(front) + 1).unwrap();
            assert_eq!(
                [&imported, &exported],
                [&by_hand; 2],
                "{request:?} from {source} to\n{own}"
            );
        }
        lbd.ok("lb delete f0 --cascade");
    }
    // Extra lines agree with HAProxy by their nature, so they must not be all that was compared.
    assert!(2 * with_own_fields > rounds * u64::from(FRONTENDS), "{with_own_fields}");
}

#[test]
fn checks_ask_the_same_and_rule_out_the_same_members() {
    let lbd = Lbd::new();
    let (hand_ip, port) = (own_ip(), lbd.front().port());
    for (lines, passing, failing) in [
        ("option httpchk /healthz", 302, 404),
        (
            r"option httpchk HEAD /healthz?deep HTTP/1.1\r\nHost:\ app.test\r\nX-Why:\ {check}",
            200,
            500,
        ),
        ("option httpchk GET /healthz\n http-check expect rstatus ^[24]0[04]", 404, 302),
        (
            "option httpchk\n http-check send meth GET uri /healthz\n http-check expect ! status 500-599",
            404,
            503,
        ),
        (
            "option tcp-check\n tcp-check send \"GET /healthz HTTP/1.0\\r\\n\\r\\n\"\n tcp-check expect rstring ^HTTP/1.1\\ 20",
            204,
            302,
        ),
    ] {
        let [[good, bad], [hand_good, hand_bad]] = [backends(), backends()];
        [&good, &hand_good].iter().for_each(|it| it.behaviour.health.store(passing, SeqCst));
        [&bad, &hand_bad].iter().for_each(|it| it.behaviour.health.store(failing, SeqCst));
        let config = |ip, [good, bad]: [&Backend; 2]| {
            format!(
                "listen web\n mode http\n bind {ip}:{port}\n balance first\n {lines}\n default-server check inter 200 fall 1 rise 1\n server b {}\n server a {}\n",
                bad.address, good.address
            )
        };
        lbd.write("ours.cfg", &config(lbd.ip, [&good, &bad]));
        lbd.write("hand.cfg", &config(hand_ip, [&hand_good, &hand_bad]));
        lbd.bash("lbctl import haproxy ours.cfg | lbctl apply -f -").succeeded();
        let _hand = ByHand::start(&lbd, "haproxy -f hand.cfg", (hand_ip, port).into());
        [hand_ip, lbd.ip].into_iter().for_each(|ip| reaches((ip, port).into(), "a"));
        let [ours, by_hand] =
            [&bad, &hand_bad].map(|it| it.behaviour.last_check.lock().unwrap().clone());
        assert_eq!(ours, by_hand, "{lines}");
        lbd.ok("lb delete web --cascade");
    }
}
