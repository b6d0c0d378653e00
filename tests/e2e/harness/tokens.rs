//! Clients of the TLS listener.

use std::process::Command;

use serde_json::{Value, json};

use super::{LBCTL, Lbd, Ran};

pub fn server(lbd: &Lbd) -> String {
    format!("https://{}", lbd.port(99))
}

pub fn listening() -> Lbd {
    let mut lbd = Lbd::prepare();
    lbd.start(&["--listen", &lbd.port(99).to_string()]);
    lbd
}

pub fn token(lbd: &Lbd, flags: &str) -> String {
    lbd.ok(&format!("token create {flags}")).out.trim().to_owned()
}

pub fn remote(lbd: &Lbd, token: &str, line: &str) -> Command {
    let mut command = lbd.program(LBCTL);
    command.env("LBCTL_SERVER", server(lbd)).env("LBCTL_TOKEN", token).args(line.split(' '));
    command
}

pub fn run_as(lbd: &Lbd, token: &str, line: &str) -> Ran {
    remote(lbd, token, line).output().unwrap().into()
}

/// With curl, which checks the certificate by the usual rules.
pub fn post(lbd: &Lbd, token: &str, method: &str, params: Value) -> Value {
    lbd.write("ca.pem", &lbd.ok("token ca").out);
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let line = format!(
        "curl -sS --cacert ca.pem -H 'Authorization: Bearer {token}' -d '{request}' {}/rpc",
        server(lbd)
    );
    serde_json::from_str(&lbd.bash(&line).succeeded().out).unwrap()
}
