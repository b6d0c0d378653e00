//! A router that speaks BGP with the hosts, and spreads connections over those that announce an address.
//! It is 10.6.0.1 on their segment, and leads to the test's own 10.7.0.1. IPv6 has `fd06::` and `fd07::`.

use std::net::IpAddr;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Owned, hold_namespace, sh};

pub const BGP_PEERS: &str = "--bgp-asn 65001 --bgp-peer 10.6.0.1,asn=65000,password=s3cret --bgp-peer fd06::1,asn=65000,password=s3cret";

pub struct Router {
    _bird: Owned,
    holder: Owned,
    _dir: TempDir,
}

impl Router {
    pub fn new() -> Self {
        let (holder, dir) = (hold_namespace(), tempfile::tempdir().unwrap());
        let pid = holder.0.id();
        sh(&format!(
            "ip link add wan up type bridge mcast_snooping 0; ip link add wan-r up master wan type veth peer wan netns {pid}
             ip link add far up type veth peer far netns {pid}
             ip address add 10.7.0.1/24 dev far; ip address add fd07::1/64 dev far nodad
             nsenter -t {pid} -n sh -ec '
                sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
                for v in 4 6; do sysctl -q net.ipv$v.fib_multipath_hash_fields=0x37 net.ipv$v.fib_multipath_hash_policy=3; done
                for link in lo wan far; do sysctl -q net.ipv6.conf.$link.accept_dad=0; ip link set $link up; done
                ip address add 10.6.0.1/24 dev wan; ip address add fd06::1/64 dev wan nodad
                ip address add 10.7.0.2/24 dev far; ip address add fd07::2/64 dev far nodad'
             ip route add 10.5.0.0/24 via 10.7.0.2; ip route add fd05::/64 via fd07::2"
        ));
        let mut config = "router id 10.6.0.1; protocol device {}
            protocol bfd { interface \"*\" { interval 100 ms; multiplier 3; }; }
            protocol kernel { merge paths on; ipv4 { export all; }; }
            protocol kernel { merge paths on; ipv6 { export all; }; }"
            .to_owned();
        for (version, start) in [(4, "10.6.0.1"), (6, "fd06::1")] {
            for host in 1..=4 {
                config += &format!(
                    "protocol bgp {{ local as 65000; neighbor {start}{host} as 65001; password \"s3cret\"; bfd on;
                       passive; error wait time 1, 1; ipv{version} {{ import all; export none; }}; }}\n"
                );
            }
        }
        std::fs::write(dir.path().join("bird.conf"), config).unwrap();
        let mut bird = Command::new("nsenter");
        bird.args(format!("-t {pid} -n /usr/sbin/bird -f -c bird.conf -s bird.sock").split(' '));
        let bird = Owned(bird.current_dir(&dir).stdin(Stdio::null()).spawn().unwrap());
        Self { _bird: bird, holder, _dir: dir }
    }

    /// The hosts to which its kernel sends `ip`, such as `h1, h3`.
    pub fn next_hops(&self, ip: IpAddr) -> String {
        let version = if ip.is_ipv4() { 4 } else { 6 };
        let route =
            sh(&format!("nsenter -t {} -n ip -{version} route show {ip}", self.holder.0.id()));
        let is_used = |n: &u8| {
            [format!("via 10.6.0.1{n} "), format!("via fd06::1{n} ")]
                .iter()
                .any(|it| route.contains(it))
        };
        Vec::from_iter((1..=4).filter(is_used).map(|n| format!("h{n}"))).join(", ")
    }
}
