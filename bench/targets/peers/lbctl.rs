//! lbctl with its defaults, changed over RPC.

use lbctl_api::client::Client;
use serde_json::{Value, json};

use super::config::{Certificate, Change, Config, HEADER, Site};
use super::product::{Fronts, Product, version};
use crate::baseline::rpc;
use crate::harness::{LBCTL, Lbd};

pub struct Lbctl {
    lbd: Lbd,
}

fn stored(certificate: &Certificate) -> Value {
    json!({"name": certificate.host, "pem": certificate.pem})
}

fn calls(site: &Site, change: &Change) -> Vec<(&'static str, Value)> {
    let host = &site.host;
    match change {
        Change::AddMember(member) => {
            let (address, port) = (member.ip(), member.port());
            let params = json!({"pool_id": host, "address": address, "protocol_port": port});
            vec![("member.create", params)]
        }
        Change::RemoveMember(member) => {
            vec![("member.delete", json!({"id": format!("{host}/{member}")}))]
        }
        Change::AddRoute(new) => {
            let rules = json!([{"type": "host-name", "value": new}]);
            let params = json!({"listener_id": "http", "name": new, "redirect_pool_id": host, "rules": rules});
            vec![("l7policy.create", params)]
        }
        Change::RemoveRoute(old) => vec![("l7policy.delete", json!({"id": old}))],
        Change::AddCertificate(new) => vec![
            ("certificate.create", stored(new)),
            ("listener.update", json!({"id": "tls", "add_certs": [new.host]})),
        ],
        Change::RenewCertificate(new) => {
            vec![("certificate.update", json!({"id": host, "pem": new.pem}))]
        }
        Change::SetHeader(value) => {
            let headers = [format!("{HEADER}={value}")];
            vec![("listener.update", json!({"id": "http", "set_response_headers": headers}))]
        }
    }
}

impl Product for Lbctl {
    fn title() -> String {
        format!("lbctl {} (HAProxy {})", version(LBCTL, "--version"), version("haproxy", "-v"))
    }

    fn start(fronts: Fronts, config: &Config) -> Self {
        let each = |make: fn(&Site) -> Value| config.sites.iter().map(make).collect::<Value>();
        let routes = each(|site| json!({"host": site.host, "pool": site.host}));
        // Caddy and Traefik send these unasked.
        let headers = ["x-forwarded-for", "x-forwarded-proto"];
        let certs = each(|site| json!(site.host));
        let file = json!({
            "certificates": each(|site| stored(&site.certificate)),
            "loadbalancers": [{
                "name": "web",
                "vip": fronts.http.ip(),
                "listeners": [
                    {"name": "http", "port": fronts.http.port(), "headers": headers, "routes": routes},
                    {"name": "tls", "port": fronts.tls.port(), "headers": headers, "routes": routes, "certs": certs},
                ],
                "pools": each(|site| json!({"name": site.host, "members": site.members})),
            }],
        });
        let lbd = Lbd::new();
        lbd.write("sites.json", &file.to_string());
        lbd.ok("apply -f sites.json --timeout 5m");
        Self { lbd }
    }

    fn prepare(&mut self, config: &Config, change: &Change) -> Box<dyn FnOnce() + '_> {
        let mut client = Client::connect(Some(&self.lbd.socket)).unwrap();
        let calls = calls(config.measured(), change);
        Box::new(move || {
            for (method, params) in calls {
                rpc(&mut client, method, params);
            }
        })
    }

    fn pids(&self) -> Vec<u32> {
        [vec![self.lbd.pid()], self.lbd.proxies(), self.lbd.log_writers()].concat()
    }
}
