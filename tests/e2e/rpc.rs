//! The socket, as a script that has only `socat` would use it.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::harness::*;

fn connect(lbd: &Lbd, bytes: &[u8]) -> UnixStream {
    let mut stream = UnixStream::connect(&lbd.socket).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

fn replies(mut stream: UnixStream) -> Vec<Value> {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn exchange(lbd: &Lbd, bytes: impl AsRef<[u8]>) -> Vec<Value> {
    let stream = connect(lbd, bytes.as_ref());
    stream.shutdown(Shutdown::Write).unwrap();
    replies(stream)
}

fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

#[test]
fn calls_batches_and_notifications_run_in_order() {
    let lbd = Lbd::new();
    let notification = json!({
        "jsonrpc": "2.0",
        "method": "loadbalancer.create",
        "params": {"name": "shop", "vip_address": "::1"},
    });
    let batch = json!([request("pool.create", json!({"loadbalancer_id": "shop"})), {"jsonrpc": "2.0", "method": "pool.list"}, 7]);
    let replies =
        exchange(&lbd, format!("{notification}\r\n\n{batch}\n{}", request("pool.list", json!({}))));
    assert_eq!(replies.len(), 2);
    assert_eq!(replies[0][1]["error"]["code"], -32600);
    assert_eq!(replies[1]["result"][0]["id"], replies[0][0]["result"]["id"]);
}

#[test]
fn errors_carry_a_kind_a_field_and_a_hint() {
    let lbd = Lbd::serving(&[], "");
    let error =
        |method, params| exchange(&lbd, request(method, params).to_string())[0]["error"].take();
    let invalid = error("pool.update", json!({"id": "web", "protocol": "tcp"}));
    assert_eq!(
        json!([invalid["code"], invalid["data"]["kind"], invalid["data"]["field"]]),
        json!([-32602, "invalid", "protocol"])
    );
    assert_eq!(
        error("member.create", json!({"pool_id": "web", "wieght": 1}))["data"]["hint"],
        "did you mean weight?"
    );
    assert_eq!(error("pool.lits", json!({}))["data"]["hint"], "did you mean pool.list?");
    assert_eq!(error("agent.create", json!({"host": "x"}))["code"], -32601);
}

#[test]
fn broken_requests_get_an_error_and_harm_nobody_else() {
    let lbd = Lbd::new();
    let stalled = connect(&lbd, b"{\"jsonrpc\":");
    let good = request("pool.list", json!({}));
    for bad in [
        b"{nope".to_vec(),
        b"\xff\xfe".to_vec(),
        b"[".repeat(100_000),
        b"[]".to_vec(),
        b"{\"id\":1}".to_vec(),
    ] {
        let replies = exchange(&lbd, [bad, format!("\n{good}\n").into_bytes()].concat());
        assert!(
            replies[0]["error"]["code"].is_i64() && replies[1]["result"] == json!([]),
            "{replies:?}"
        );
    }
    let oversized = exchange(&lbd, vec![b'x'; 9 << 20]);
    assert!(oversized[0]["error"]["message"].as_str().unwrap().contains("8 MiB"));
    assert_eq!(exchange(&lbd, "{\"jsonrpc\":\"2.0\",")[0]["error"]["code"], -32700);
    assert!(replies(stalled)[0]["error"]["message"].as_str().unwrap().contains("not finished"));
}

#[test]
fn discovery_describes_every_method_with_schemas_that_resolve() {
    let lbd = Lbd::new();
    let document =
        exchange(&lbd, request("rpc.discover", json!({})).to_string())[0]["result"].take();
    let method = |name: &str| {
        document["methods"]
            .as_array()
            .unwrap()
            .iter()
            .find(|method| method["name"] == name)
            .unwrap()
    };
    for noun in ["loadbalancer", "listener", "pool", "member", "monitor"] {
        for verb in ["create", "get", "list", "update", "delete"] {
            assert!(!method(&format!("{noun}.{verb}"))["params"].as_array().unwrap().is_empty());
        }
    }
    assert_eq!(method("member.create")["params"][0]["name"], "pool_id");
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(
            document.pointer(reference.split('"').next().unwrap()).is_some(),
            "{reference:.60}"
        );
    }
}
