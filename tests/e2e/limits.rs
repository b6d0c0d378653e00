//! Input past each limit, given to programs that would die if they took more than a fixed memory.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::harness::*;

const MEMORY_CAP: &str = "--data=600000000";

fn capped() -> Lbd {
    let mut lbd = Lbd::prepare();
    // Each thread's stack counts, so their number must not follow the machine.
    lbd.wrapper = ["env", "TOKIO_WORKER_THREADS=2", "prlimit", MEMORY_CAP].map(String::from).into();
    let [metrics, octavia] = [1, 2].map(|index| lbd.port(index).to_string());
    lbd.start(&["--no-agent", "--metrics", &metrics, "--octavia-listen", &octavia]);
    lbd
}

fn send(lbd: &Lbd, text: &str) -> UnixStream {
    let mut stream = UnixStream::connect(&lbd.socket).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn request(method: &str, params: Value) -> String {
    format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
}

/// The message of the next reply's error, if it has one.
fn complaint(stream: &UnixStream) -> String {
    let line = BufReader::new(stream).lines().next().unwrap().unwrap();
    let reply: Value = serde_json::from_str(&line).unwrap();
    reply["error"]["message"].as_str().unwrap_or_default().to_owned()
}

#[test]
fn a_request_of_too_many_values_is_refused_before_it_is_built() {
    let lbd = capped();
    let dense = format!("[{}0]", r#"{"":{"":0}},"#.repeat(690_000));
    assert!(complaint(&send(&lbd, &format!("{dense}\n"))).contains("the limit is 500000"));
    lbd.write("f", &dense);
    let token = lbd.ok("token create --admin").out;
    let post = format!(
        "curl -sS -H 'X-Auth-Token: {}' -d @f {}/v2/lbaas/pools",
        token.trim(),
        lbd.port(2)
    );
    assert!(lbd.bash(&post).out.contains("the limit is 500000"));
}

#[test]
fn unfinished_requests_share_one_allowance_and_hold_up_no_small_one() {
    let (lbd, most_of_one) = (capped(), " ".repeat(7 << 20));
    let flood: Vec<_> = (0..100).map(|_| send(&lbd, &most_of_one)).collect();
    lbd.ok("lb create web --vip 127.0.0.1");
    assert!(flood.iter().any(|client| complaint(client).contains("128 MiB for other clients")));
    drop(flood);
    let large = most_of_one + &request("pool.list", json!({}));
    eventually("", || complaint(&send(&lbd, &large)));
}

#[test]
fn clients_that_never_read_are_dropped_and_hold_up_nobody() {
    let lbd = capped();
    // An id comes back as it was sent, which makes a large reply at little cost.
    let echo = json!({"jsonrpc": "2.0", "id": "x".repeat(4 << 20), "method": "pool.list"});
    let echo = format!("{echo}\n");
    let deaf: Vec<_> = (0..180).map(|_| send(&lbd, &echo)).collect();
    lbd.ok("lb create web --vip 127.0.0.1");
    // It stays open for writing until the daemon gives up on it.
    deaf[0].set_nonblocking(true).unwrap();
    eventually(Err(std::io::ErrorKind::BrokenPipe), || {
        (&deaf[0]).write(b" ").map_err(|error| error.kind())
    });
}

#[test]
fn one_client_too_many_is_told_so() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let lbd = capped();

    let subscribe = request("subscribe", json!({"topics": ["events"]}));
    let admitted = |line: &str| {
        let client = send(&lbd, line);
        assert_eq!(complaint(&client), "");
        client
    };
    let subscribers: Vec<_> = (0..256).map(|_| admitted(&subscribe)).collect();
    lbd.run("stats --watch").failed(5, "already has 256 subscribers");
    assert_eq!(get(lbd.port(1), "/metrics", "").status, 200);

    let scrapers: Vec<_> = (0..64).map(|_| TcpStream::connect(lbd.port(1)).unwrap()).collect();
    eventually("lbd already has 64 clients\n", || get(lbd.port(1), "/metrics", "").body);
    drop(scrapers);

    let others: Vec<_> = (256..2048).map(|_| admitted(&request("pool.list", json!({})))).collect();
    lbd.run("pool list").failed(5, "already has 2048 clients");
    drop((subscribers, others));
    eventually(0, || lbd.run("pool list").code);
}

#[test]
fn an_apply_file_cannot_grow_by_aliases_or_by_long_keys() {
    let lbd = Lbd::prepare();
    let levels: String =
        (1..30).map(|n| format!("x_{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let (long, many) = ("k".repeat(1 << 20), |item: &str| item.repeat(5000));
    for (text, words) in [
        (format!("x_0: &a0 x\n{levels}"), "once its aliases are expanded"),
        (format!("x_0: &a {long}\nx_1: [{}]", many("*a,")), "once its aliases are expanded"),
        (
            format!("x_0: &a {}\nx_1: [{}]", "1".repeat(200), "*a,".repeat(45_000)),
            "once its aliases are expanded",
        ),
        (format!("? {long}\n: [{}]", many("1,")), "is not a field"),
        (format!("x_0: {}{}", "[".repeat(70), "]".repeat(70)), "64 levels"),
    ] {
        lbd.write("f", &text);
        lbd.bash(&format!("prlimit {MEMORY_CAP} lbctl validate -f f")).failed(2, words);
    }
}
