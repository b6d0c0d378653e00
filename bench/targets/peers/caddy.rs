//! Caddy, changed through its admin API.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::config::{Change, Config, HEADER, Site};
use super::product::{Fronts, Process, Product, version};

pub struct Caddy {
    process: Process,
    fronts: Fronts,
    admin: PathBuf,
}

/// Caddy's default is to keep 32 idle connections to each member, which is one for each of wrk's.
fn route(host: &str, site: &Site, header: Option<&str>) -> Value {
    let upstreams: Value = site.members.iter().map(|member| json!({"dial": member})).collect();
    let mut proxy = json!({
        "handler": "reverse_proxy",
        "upstreams": upstreams,
        "load_balancing": {"selection_policy": {"policy": "round_robin"}},
        // The value that the docs suggest. Without it, every change closes every WebSocket at once.
        "stream_close_delay": "5m",
    });
    if let Some(value) = header {
        proxy["headers"] = json!({"response": {"set": {HEADER: [value]}}});
    }
    json!({"match": [{"host": [host]}], "handle": [proxy], "terminal": true})
}

/// With no automatic HTTPS, Caddy makes no authority of its own, and so has none to install.
fn render(fronts: Fronts, admin: &Path, config: &Config) -> String {
    let server = |address, routes: Value| {
        json!({
            "listen": [address],
            "protocols": ["h1", "h2"],
            "automatic_https": {"disable": true},
            "routes": routes,
        })
    };
    let sites = config.sites.iter();
    let plain = sites.clone().map(|site| route(&site.host, site, config.header_of(site)));
    let more = config.routes.iter().map(|host| route(host, config.measured(), None));
    let http = server(fronts.http, plain.chain(more).collect());
    let mut tls = server(fronts.tls, sites.map(|site| route(&site.host, site, None)).collect());
    tls["tls_connection_policies"] = json!([{}]);
    let files: Value =
        config.certificates().map(|it| json!({"certificate": it.file, "key": it.file})).collect();
    json!({
        "admin": {"listen": format!("unix/{}", admin.display())},
        "logging": {"logs": {"default": {"level": "ERROR"}}},
        "apps": {
            "http": {"servers": {"http": http, "tls": tls}},
            "tls": {"certificates": {"load_files": files}, "disable_ocsp_stapling": true},
        },
    })
    .to_string()
}

impl Product for Caddy {
    fn title() -> String {
        format!("Caddy {}", version("caddy", "version"))
    }

    fn start(fronts: Fronts, config: &Config) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let admin = dir.path().join("admin.sock");
        std::fs::write(dir.path().join("caddy.json"), render(fronts, &admin, config)).unwrap();
        Self { process: Process::start(dir, "caddy run --config caddy.json"), fronts, admin }
    }

    /// Sends the whole config, as `caddy reload` does. Caddy loads it all again for a request that
    /// changes only a part, too.
    fn prepare(&mut self, config: &Config, _: &Change) -> Box<dyn FnOnce() + '_> {
        let body = render(self.fronts, &self.admin, config);
        let request = format!(
            "POST /load HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        Box::new(move || {
            let (mut stream, mut reply) =
                (UnixStream::connect(&self.admin).unwrap(), String::new());
            stream.write_all(request.as_bytes()).unwrap();
            stream.read_to_string(&mut reply).unwrap();
            assert!(reply.starts_with("HTTP/1.0 200 "), "{reply}");
        })
    }

    fn pids(&self) -> Vec<u32> {
        self.process.pids()
    }
}
