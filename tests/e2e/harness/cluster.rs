//! Hosts made of network namespaces. The test's own thread moves into one more, which has the
//! plugin, the clients and the backends: 10.8.0.1 towards agents, and 10.9.0.1 on the shared segment.

use std::net::{IpAddr, SocketAddr};

use super::{BGP_PEERS, Backend, Lbd, Owned, Router, eventually, hold_namespace, own_network, sh};

pub const SERVER: &str = "https://10.8.0.1:7443";
/// Shorter than the defaults, and still long enough for a busy machine.
pub const QUICK: [&str; 2] = ["3s", "250ms"];

pub struct Host {
    pub name: String,
    pub lbd: Lbd,
    pub flags: Vec<String>,
    /// To the plugin, to the segment, and to any router.
    uplinks: Vec<&'static str>,
    /// Keeps the namespace in being. It comes last, so that `lbd` is cleaned up first.
    holder: Owned,
}

impl Host {
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(&format!("nsenter -t {} -n sh -ec '{script}'", self.holder.0.id()))
    }

    pub fn start(&mut self) {
        let starts = |lbd: &Lbd| lbd.log().matches(" ready").count();
        let before = starts(&self.lbd);
        self.lbd.launch(&self.flags.iter().map(String::as_str).collect::<Vec<_>>());
        eventually(before + 1, || starts(&self.lbd));
    }

    /// `links` are among `ctl`, to the plugin, `lan` and `wan`.
    pub fn set_links(&self, links: &[&str], state: &str) {
        links
            .iter()
            .for_each(|link| drop(sh(&format!("ip link set {link}-{} {state}", self.name))));
    }

    /// From the plugin first, or the host might yet report that it has lost its network.
    pub fn cut_off(&self) {
        self.set_links(&self.uplinks, "down");
    }

    pub fn reconnect(&self) {
        self.set_links(&Vec::from_iter(self.uplinks.iter().copied().rev()), "up");
    }

    /// As a power cut would: no process gets to say goodbye.
    pub fn crash(&mut self) {
        self.cut_off();
        self.lbd.kill();
        let all: String = [self.lbd.proxies(), self.lbd.helpers("")]
            .concat()
            .iter()
            .map(|pid| format!(" {pid}"))
            .collect();
        // One may have ended by itself meanwhile.
        sh(&format!("kill -STOP{all} || true; kill -KILL{all} || true"));
        eventually(Vec::<u32>::new(), || self.lbd.proxies());
    }

    /// Whether one of its namespaces has `ip`.
    pub fn holds(&self, ip: IpAddr) -> bool {
        self.lbd.proxies().iter().any(|pid| {
            sh(&format!("nsenter -t {pid} -n ip -o address || true")).contains(&format!(" {ip}/"))
        })
    }

    pub fn links(&self) -> Vec<String> {
        self.sh("ip -br link")
            .lines()
            .map(|line| line.split([' ', '@']).next().unwrap().to_owned())
            .collect()
    }
}

pub struct Cluster {
    pub hosts: Vec<Host>,
    pub plugin: Lbd,
    /// The plugins that new hosts join.
    pub servers: &'static str,
    pub router: Option<Router>,
    /// More flags for the plugin.
    pub flags: String,
    timing: [&'static str; 2],
}

impl Cluster {
    /// With the network `lan`. `timing` is the down time and the report interval.
    pub fn new(hosts: usize, timing: [&'static str; 2]) -> Self {
        own_network();
        let mut cluster = Self::here(timing, String::new());
        (0..hosts).for_each(|_| cluster.add_host(""));
        cluster
    }

    /// Also with a router, and the BGP networks `four` and `six`.
    pub fn routed(hosts: usize) -> Self {
        let mut cluster = Self::new(0, QUICK);
        cluster.add_router();
        (0..hosts).for_each(|_| cluster.add_routed_host());
        cluster
    }

    pub fn add_router(&mut self) {
        self.router = Some(Router::new());
        self.plugin.ok("network create four --cidr 10.5.0.0/24 --bgp");
        self.plugin.ok("network create six --cidr fd05::/64 --bgp");
    }

    pub fn add_routed_host(&mut self) {
        self.add_host(BGP_PEERS);
        let show = format!("agent show h{}", self.hosts.len());
        eventually(serde_json::json!([4, 6]), || self.plugin.json(&show)["bgp_ip_versions"].take());
    }

    pub fn next_hops(&self, address: SocketAddr) -> String {
        self.router.as_ref().unwrap().next_hops(address.ip())
    }

    /// With no hosts, in the network that the test has already moved to.
    pub fn here(timing: [&'static str; 2], flags: String) -> Self {
        sh("ip link add ctl address 02:ff:00:00:00:08 up type bridge; ip address add 10.8.0.1/24 dev ctl
            ip link add lan address 02:ff:00:00:00:09 up type bridge; ip address add 10.9.0.1/24 dev lan; ip address add fd09::1/64 dev lan nodad");
        let mut cluster = Self {
            hosts: Vec::new(),
            plugin: Lbd::prepare(),
            servers: SERVER,
            router: None,
            flags,
            timing,
        };
        cluster.start_plugin();
        cluster.plugin.ok("network create lan --cidr 10.9.0.0/24 --range 10.9.0.100-10.9.0.199 --gateway 10.9.0.1");
        cluster
    }

    pub fn start_plugin(&mut self) {
        let flags = format!(
            "--no-agent --listen 10.8.0.1:7443 --agent-down-time {} {}",
            self.timing[0], self.flags
        );
        self.plugin.start(&Vec::from_iter(flags.split_whitespace()));
    }

    /// Host `hN` is 10.9.0.1N on the segment.
    pub fn add_host(&mut self, flags: &str) {
        let (number, mut lbd) = (self.hosts.len() + 1, Lbd::prepare());
        let holder = hold_namespace();
        let (name, pid) = (format!("h{number}"), holder.0.id());
        let uplinks =
            Vec::from_iter(["ctl", "lan"].into_iter().chain(self.router.as_ref().map(|_| "wan")));
        for link in &uplinks {
            sh(&format!(
                "ip link add {link}-{name} up master {link} type veth peer {link} netns {pid}"
            ));
        }
        lbd.wrapper = format!("nsenter -t {pid} -n").split(' ').map(String::from).collect();
        let token = self.plugin.ok("agent token").out;
        let flags = format!(
            "agent --host {name} --server {} --token {token} --network lan=br0 --report-interval {} --haproxy-threads 1 {flags}",
            self.servers, self.timing[1]
        );
        let mut host = Host {
            name,
            lbd,
            flags: flags.split_whitespace().map(String::from).collect(),
            uplinks,
            holder,
        };
        host.sh(&format!(
            "ip link set lo up; ip link set ctl up; ip address add 10.8.0.1{number}/24 dev ctl
             ip link add br0 up type bridge; ip link set lan up master br0; ip address add 10.9.0.1{number}/24 dev br0"
        ));
        if self.router.is_some() {
            host.sh(&format!(
                "sysctl -q net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.wan.accept_dad=0 net.ipv4.conf.all.rp_filter=1
                 ip link set wan up; ip address add 10.6.0.1{number}/24 dev wan; ip address add fd06::1{number}/64 dev wan nodad
                 ip route add default via 10.6.0.1; ip route add default via fd06::1"
            ));
        }
        host.start();
        self.hosts.push(host);
    }

    pub fn backend(&self, name: &str) -> Backend {
        Backend::at(name, "10.9.0.1:0".parse().unwrap())
    }

    /// Makes a load balancer on `lan`, and gives its address.
    #[track_caller]
    pub fn create(&self, name: &str, backend: &Backend, flags: &str) -> SocketAddr {
        self.create_on("lan", name, backend, flags)
    }

    #[track_caller]
    pub fn create_on(
        &self,
        network: &str,
        name: &str,
        backend: &Backend,
        flags: &str,
    ) -> SocketAddr {
        let line = format!(
            "pool create {name} --listen :80 --network {network} --member {} {flags}",
            backend.address
        );
        self.plugin.json(&line)["listen"][0].as_str().unwrap().parse().unwrap()
    }

    pub fn agents_of(&self, lb: &str) -> String {
        lbctl_api::text::plain(&self.plugin.json(&format!("lb show {lb}"))["agents"])
    }

    /// The hosts that have the address, as their kernels tell it.
    pub fn owners(&self, address: SocketAddr) -> String {
        let owners: Vec<_> = self
            .hosts
            .iter()
            .filter(|host| host.holds(address.ip()))
            .map(|host| host.name.as_str())
            .collect();
        owners.join(", ")
    }

    pub fn reason(&self, lb: &str) -> String {
        self.plugin.json(&format!("lb show {lb}"))["status_reason"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    }
}
