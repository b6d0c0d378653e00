//! Writes BIRD's config, and reads what BIRD says of its sessions.

use std::net::Ipv4Addr;

use lbctl_api::model::BgpSession;
use lbctl_api::text::printable;

use super::settings::{BgpSettings, Peer};
use crate::network::routed::TABLE;

fn name(peer: &Peer) -> String {
    format!("peer_{}", peer.address).replace(['.', ':'], "_")
}

/// No load balancer changes this: BIRD learns its routes from the kernel. It takes none from the
/// routers. A host whose pools are down announces a worse route, which is used only if all do.
pub fn render(BgpSettings { asn, peers, .. }: &BgpSettings, router_id: Ipv4Addr) -> String {
    let mut text = format!(
        "# Written by lbd, which replaces it at each start.
router id {router_id};
log stderr {{ error, fatal, bug }};
protocol device {{}}
protocol bfd {{ interface \"*\" {{ interval 100 ms; multiplier 3; }}; }}
protocol kernel {{ kernel table {TABLE}; learn; scan time 2; ipv4 {{ import all; export none; }}; }}
protocol kernel {{ kernel table {TABLE}; learn; scan time 2; ipv6 {{ import all; export none; }}; }}
"
    );
    for peer in peers {
        let Peer { address, asn: other, password, has_bfd } = peer;
        let password = password.as_ref().map(|it| format!("  password \"{}\";\n", it.reveal()));
        let prepend =
            (other != asn).then(|| format!("if krt_metric > 1 then bgp_path.prepend({asn}); "));
        text += &format!(
            "protocol bgp {} {{
  local as {asn};
  neighbor {address} as {other};
{}  direct;
  bfd {};
  hold time 9;
  graceful restart off;
  connect delay time 1;
  connect retry time 2;
  error wait time 1, 2;
  ipv{} {{
    import none;
    export filter {{ bgp_med = krt_metric; {}accept; }};
    next hop self;
  }};
}}
",
            name(peer),
            password.unwrap_or_default(),
            if *has_bfd { "on" } else { "off" },
            if address.get().is_ipv4() { 4 } else { 6 },
            prepend.unwrap_or_default(),
        );
    }
    text
}

/// `protocols` and `bfd` are the replies to `show protocols` and `show bfd sessions`.
pub fn session(peer: &Peer, protocols: &str, bfd: &str) -> BgpSession {
    fn row<'a>(table: &'a str, first: &str) -> Vec<&'a str> {
        let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        rows.find(|row| row.first() == Some(&first)).unwrap_or_default()
    }
    let words = row(protocols, &name(peer));
    let (state, mut error) = match words.get(5..).unwrap_or_default() {
        [state, error @ ..] if !state.ends_with(':') => (state.to_lowercase(), error.join(" ")),
        error => ("idle".into(), error.join(" ")),
    };
    let bfd = peer.has_bfd.then(|| row(bfd, &peer.address.to_string()).get(2) == Some(&"Up"));
    // A wrong password makes the router's kernel ignore us.
    if state == "connect" && error.is_empty() {
        error = "no answer: the router is out of reach, or has another password".into();
    }
    let error = Some(printable(&error)).filter(|it| !it.is_empty() && state != "established");
    BgpSession { peer: peer.address, asn: peer.asn, state, bfd, error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_session_has_its_own_state_error_and_bfd() {
        let protocols = "Name Proto Table State Since Info
peer_10_0_0_1  BGP --- up    23:21:09.469  Established
peer_10_0_0_11 BGP --- start 23:23:17.557  Idle    BGP Error: Bad peer AS
peer_fd00__1   BGP --- down  23:23:17.557  Error: No listening socket";
        let bfd = "bfd1:\n10.0.0.11 up0 Down 23:21:09.902 1.000 0.000\n10.0.0.1 up0 Up 23:21:09.902 0.100 0.300";
        let read = |ip: &str| {
            let peer = Peer { address: ip.parse().unwrap(), asn: 1, password: None, has_bfd: true };
            let BgpSession { state, bfd, error, .. } = session(&peer, protocols, bfd);
            format!("{state} {} {}", bfd.unwrap(), error.unwrap_or_default())
        };
        assert_eq!(
            ["10.0.0.1", "10.0.0.11", "fd00::1"].map(read),
            [
                "established true ",
                "idle false BGP Error: Bad peer AS",
                "idle false Error: No listening socket"
            ]
        );
    }
}
