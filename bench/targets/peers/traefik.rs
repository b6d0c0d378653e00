//! Traefik, changed through a file that it watches. It has no API or dashboard here.

use std::fs;

use serde_json::{Value, json};

use super::config::{Change, Config, HEADER};
use super::product::{Fronts, Process, Product, version};

/// JSON is YAML too.
const WATCHED: &str = "dynamic/sites.yml";

pub struct Traefik {
    process: Process,
}

/// Traefik's default is to keep 200 idle connections to each member.
fn render(config: &Config) -> String {
    let router = |entry: &str, host: &str, service: &str| {
        let rule = format!("Host(`{host}`)");
        json!({"entryPoints": [entry], "rule": rule, "service": service})
    };
    let mut http = json!({});
    for site in &config.sites {
        let (host, name) = (&site.host, site.host.replace('.', "-"));
        let servers: Value =
            site.members.iter().map(|member| json!({"url": format!("http://{member}")})).collect();
        http["services"][&name] = json!({"loadBalancer": {"servers": servers}});
        let (mut plain, mut tls) = (router("http", host, &name), router("tls", host, &name));
        tls["tls"] = json!({});
        if let Some(value) = config.header_of(site) {
            plain["middlewares"] = json!(["header"]);
            http["middlewares"]["header"] =
                json!({"headers": {"customResponseHeaders": {HEADER: value}}});
        }
        http["routers"][format!("{name}-http")] = plain;
        http["routers"][format!("{name}-tls")] = tls;
    }
    let service = config.measured().host.replace('.', "-");
    for host in &config.routes {
        http["routers"][host.replace('.', "-")] = router("http", host, &service);
    }
    let files: Value =
        config.certificates().map(|it| json!({"certFile": it.file, "keyFile": it.file})).collect();
    // Without a default certificate, Traefik generates an RSA key for one at every change.
    let stores = json!({"default": {"defaultCertificate": files[0]}});
    json!({"http": http, "tls": {"certificates": files, "stores": stores}}).to_string()
}

impl Product for Traefik {
    fn title() -> String {
        format!("Traefik {}", version("traefik", "version"))
    }

    fn start(fronts: Fronts, config: &Config) -> Self {
        let settings = json!({
            "global": {"checkNewVersion": false, "sendAnonymousUsage": false},
            "entryPoints": {"http": {"address": fronts.http}, "tls": {"address": fronts.tls}},
            "providers": {
                // By default, Traefik takes at most one change every 2 s.
                "providersThrottleDuration": "0s",
                "file": {"directory": "dynamic", "watch": true},
            },
        });
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("dynamic")).unwrap();
        fs::write(dir.path().join(WATCHED), render(config)).unwrap();
        fs::write(dir.path().join("traefik.yml"), settings.to_string()).unwrap();
        Self { process: Process::start(dir, "traefik --configFile=traefik.yml") }
    }

    /// A rename, so that Traefik never reads half a file.
    fn prepare(&mut self, config: &Config, _: &Change) -> Box<dyn FnOnce() + '_> {
        let next = self.process.path("next.yml");
        fs::write(&next, render(config)).unwrap();
        Box::new(move || fs::rename(next, self.process.path(WATCHED)).unwrap())
    }

    fn pids(&self) -> Vec<u32> {
        self.process.pids()
    }
}
