//! nginx, changed by a new config file and a reload.

use std::fs;

use rustix::process::Signal;

use super::config::{Certificate, Change, Config, HEADER, Site};
use super::product::{Fronts, Process, Product, version};
use crate::harness::signal;

/// The empty `Connection` header keeps connections to the members open.
const SETTINGS: &str = r#"
daemon off;
pid nginx.pid;
worker_processes auto;
events { worker_connections 4096; }
http {
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server_names_hash_max_size 8192;
    ssl_protocols TLSv1.2 TLSv1.3;
    ssl_session_cache shared:tls:10m;
    map $http_upgrade $connection_upgrade { default upgrade; "" ""; }
    proxy_http_version 1.1;
    proxy_set_header Host $host;
    proxy_set_header Upgrade $http_upgrade;
    proxy_set_header Connection $connection_upgrade;
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    proxy_set_header X-Forwarded-Proto $scheme;
"#;

pub struct Nginx {
    process: Process,
    fronts: Fronts,
}

fn render(Fronts { http, tls }: Fronts, config: &Config) -> String {
    let secure = |Certificate { host, file, .. }: &Certificate| {
        format!(
            "listen {tls} ssl; server_name {host}; ssl_certificate {file:?}; ssl_certificate_key {file:?};"
        )
    };
    let pass = |site: &Site| format!("location / {{ proxy_pass http://{}; }}", site.host);
    let mut lines = vec![format!("server {{ listen {http} default_server; return 404; }}")];
    for site in &config.sites {
        let members: String = site.members.iter().map(|it| format!("server {it}; ")).collect();
        let header = config.header_of(site).map(|value| format!("add_header {HEADER} {value};"));
        lines.push(format!("upstream {} {{ {members}keepalive 32; }}", site.host));
        lines.push(format!(
            "server {{ listen {http}; {} {} {} }}",
            secure(&site.certificate),
            header.unwrap_or_default(),
            pass(site)
        ));
    }
    let to_measured = pass(config.measured());
    for host in &config.routes {
        lines.push(format!("server {{ listen {http}; server_name {host}; {to_measured} }}"));
    }
    for certificate in &config.more_certificates {
        lines.push(format!("server {{ {} return 404; }}", secure(certificate)));
    }
    format!("{SETTINGS}{}\n}}\n", lines.join("\n"))
}

impl Product for Nginx {
    fn title() -> String {
        format!("nginx {}", version("nginx", "-v"))
    }

    fn start(fronts: Fronts, config: &Config) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("nginx.conf"), render(fronts, config)).unwrap();
        Self { process: Process::start(dir, "nginx -e stderr -p . -c nginx.conf"), fronts }
    }

    /// Sends the signal itself, because `nginx -s reload` would read the config once more.
    fn prepare(&mut self, config: &Config, _: &Change) -> Box<dyn FnOnce() + '_> {
        fs::write(self.process.path("nginx.conf"), render(self.fronts, config)).unwrap();
        Box::new(|| signal(self.process.pid(), Signal::HUP))
    }

    fn pids(&self) -> Vec<u32> {
        self.process.pids()
    }
}
