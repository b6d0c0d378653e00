//! A real ACME authority, and the DNS server in which it looks names up.

use std::net::TcpStream;

use serde_json::json;

use super::{ByHand, Lbd, eventually, script};

pub struct Pebble {
    pub authority: Option<ByHand>,
    _dns: ByHand,
    /// Only its directory is used.
    pub home: Lbd,
}

impl Pebble {
    pub const DIRECTORY: &str = "https://localhost:14000/dir";

    /// Every name leads to `ip`. `settings` join pebble's own.
    pub fn new(ip: &str, settings: serde_json::Value) -> Self {
        let line = format!(
            "pebble-challtestsrv -dns01 127.0.0.1:8053 -management 127.0.0.1:8055 -http01= -https01= -tlsalpn01= -defaultIPv6= -defaultIPv4 {ip}"
        );
        Self::with_dns(|home| ByHand::start(home, &line, ([127, 0, 0, 1], 8055).into()), settings)
    }

    /// `dns` starts a server on port 8053.
    pub fn with_dns(dns: impl FnOnce(&Lbd) -> ByHand, settings: serde_json::Value) -> Self {
        let home = Lbd::prepare();
        script(
            &home,
            "issue ca self 9; issue localhost ca 9; cat localhost.crt localhost.key >localhost.pem",
        );
        let mut all = json!({
            "listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000",
            "certificate": "localhost.crt", "privateKey": "localhost.key", "httpPort": 80, "tlsPort": 443,
        });
        all.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        home.write("pebble.json", &json!({"pebble": all}).to_string());
        let dns = dns(&home);
        let line = "PEBBLE_VA_NOSLEEP=1 PEBBLE_AUTHZREUSE=$(jq '.pebble.reusePercent // 0' pebble.json) pebble -config pebble.json -dnsserver 127.0.0.1:8053 >pebble.log";
        let authority = Some(ByHand::start(&home, line, ([127, 0, 0, 1], 14000).into()));
        eventually(true, || TcpStream::connect("127.0.0.1:15000").is_ok());
        script(&home, "curl -sS --cacert ca.crt https://localhost:15000/roots/0 >root.crt");
        Self { authority, _dns: dns, home }
    }

    pub fn flags_for(&self, directory: &str) -> String {
        let ca = self.home.dir.path().join("ca.crt");
        format!("--acme-directory {directory} --acme-ca {} --acme-accept-terms", ca.display())
    }

    /// An lbd that gets its certificates here.
    pub fn client(&self, directory: &str, flags: &str) -> Lbd {
        let (mut lbd, flags) = (Lbd::prepare(), format!("{} {flags}", self.flags_for(directory)));
        lbd.start(&flags.split_whitespace().collect::<Vec<_>>());
        lbd
    }

    /// How many lines of its log have these words.
    pub fn logged(&self, words: &str) -> usize {
        std::fs::read_to_string(self.home.dir.path().join("pebble.log"))
            .unwrap()
            .matches(words)
            .count()
    }

    /// The serial number that a client which trusts only this authority sees, or else its complaint.
    pub fn visit(&self, name: &str, ip: &str) -> Result<String, String> {
        let ran = self.home.bash(&format!("curl -fsS -o /dev/null -w '%{{certs}}' --cacert root.crt --resolve {name}:443:{ip} https://{name}/"));
        let serial = ran.out.lines().find_map(|it| it.strip_prefix("Serial Number:"));
        serial.filter(|_| ran.code == 0).map(String::from).ok_or(ran.err)
    }
}
