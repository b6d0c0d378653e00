//! The networks that this host offers, and what a heartbeat says of them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use futures_util::future::join_all;
use lbctl_api::link::{Probe, WitnessAnswer};
use lbctl_api::model::{AgentState, Finding};
use lbctl_api::text::quoted;
use lbctl_api::value::{HostName, Ip, Name};
use lbctl_api::{Error, ErrorKind, Result};
use rustix::thread::CapabilitySet;

use super::bgp::{BIRD, BgpSettings, Bird};
use super::interface::InterfaceDriver;
use super::neighbours::THOROUGH;
use super::witnesses::Witnesses;
use super::{keepalived, neighbours, veth, watcher};
use crate::probes;

/// The networks that this host offers.
pub struct Networks {
    pub(super) devices: BTreeMap<Name, String>,
    pub(super) driver: Box<dyn InterfaceDriver>,
    pub(super) state_dir: PathBuf,
    bird: Option<Bird>,
    witnesses: BTreeMap<Name, tokio::sync::Mutex<Witnesses>>,
}

/// What a heartbeat says of the host.
#[derive(Default)]
pub struct HostInfo {
    pub addresses: Vec<Ip>,
    pub binds_any_address: bool,
    pub stack: String,
    pub has_keepalived: bool,
    /// The networks whose bridges are up.
    pub networks: Vec<Name>,
    pub findings: Vec<Finding>,
}

/// Blocks.
pub fn host_addresses() -> Vec<Ip> {
    let ip = |interface: nix::ifaddrs::InterfaceAddress| {
        let address = interface.address?;
        let v6 =
            address.as_sockaddr_in6().map(|v6| v6.ip()).filter(|ip| !ip.is_unicast_link_local());
        address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip())).or(v6.map(IpAddr::from))
    };
    nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(ip).map(Ip::from).collect()
}

/// Ends every helper of the networks in a state directory, with or without a daemon.
pub async fn stop_all(state_dir: &Path) -> io::Result<()> {
    for program in [BIRD, keepalived::KEEPALIVED, watcher::WATCHER] {
        program.stop_all(state_dir).await?;
    }
    Ok(())
}

fn check_capabilities(flag: &str) -> Result<()> {
    let held = rustix::thread::capabilities(None).map_err(Error::internal)?.effective;
    let needed = CapabilitySet::NET_ADMIN
        | CapabilitySet::NET_RAW
        | CapabilitySet::SYS_ADMIN
        | CapabilitySet::SYS_PTRACE;
    let missing: Vec<_> =
        (needed - held).iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Forbidden, format!("{flag} needs {}", missing.join(", ")))
        .hint("run lbd as root, or by the package's unit, which grants them"))
}

impl Networks {
    /// Each offer is `NAME=BRIDGE`.
    pub fn new(
        offers: &[String],
        bgp: Option<BgpSettings>,
        host: &HostName,
        state_dir: &Path,
    ) -> Result<Self> {
        let mut devices = BTreeMap::new();
        for offer in offers {
            let bad = |problem: &str| {
                Error::invalid("network", format!("{} {problem}", quoted(offer)))
                    .hint("give each once, as in lan=br0")
            };
            let (name, device) = offer
                .split_once('=')
                .filter(|(_, device)| (1..16).contains(&device.len()))
                .ok_or_else(|| bad("is not NAME=BRIDGE"))?;
            if devices
                .insert(name.parse().map_err(|_| bad("has no valid name"))?, device.to_owned())
                .is_some()
            {
                return Err(bad("repeats a network"));
            }
            check_capabilities("--network")?;
        }
        bgp.iter().try_for_each(|_| check_capabilities("--bgp-asn"))?;
        Ok(Self {
            bird: bgp.map(|settings| Bird::new(settings, state_dir, host.as_str())),
            witnesses: devices.keys().map(|it: &Name| (it.clone(), Default::default())).collect(),
            devices,
            driver: Box::new(veth::Veth { host: host.clone() }),
            state_dir: state_dir.to_owned(),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.devices.is_empty() && self.bird.is_none()
    }

    pub(super) fn bird(&self) -> io::Result<&Bird> {
        self.bird
            .as_ref()
            .ok_or_else(|| io::Error::other("this agent was not started with --bgp-asn"))
    }

    /// Starts BIRD, or ends one that is no longer wanted.
    pub async fn start(&self) -> io::Result<()> {
        match &self.bird {
            Some(bird) => bird.warm_up().await,
            None if tokio::fs::try_exists(self.state_dir.join(BIRD.name)).await? => {
                BIRD.stop_all(&self.state_dir).await?
            }
            None => {}
        }
        Ok(())
    }

    /// Adds the state of the BGP sessions.
    pub async fn describe_bgp(&self, state: &mut AgentState) {
        let Some(bird) = &self.bird else { return };
        let info = bird.survey().await;
        (state.bgp_asn, state.bgp_sessions, state.bgp_ip_versions) =
            (Some(bird.asn()), info.sessions, info.ip_versions);
        state.findings.extend(info.findings);
    }

    /// For each network, one of its witnesses that answers.
    pub async fn listen_for(
        &self,
        witnesses: BTreeMap<Name, Vec<Ip>>,
    ) -> BTreeMap<Name, Option<WitnessAnswer>> {
        let ask = async |(name, addresses): (Name, _)| {
            let mut known = self.witnesses.get(&name)?.lock().await;
            let heard = known.ask(self.devices.get(&name)?, addresses).await;
            Some((name, heard.ok()?))
        };
        join_all(witnesses.into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    pub(super) fn device(&self, network: &Name) -> io::Result<&str> {
        let device = self.devices.get(network).map(String::as_str);
        device.ok_or_else(|| {
            io::Error::other(format!("this agent was not started with --network {network}=BRIDGE"))
        })
    }

    /// Blocks.
    pub fn survey(&self) -> HostInfo {
        let mut survey = HostInfo {
            addresses: host_addresses(),
            has_keepalived: keepalived::program().is_some(),
            ..HostInfo::default()
        };
        let listed = (!self.devices.is_empty()).then(nix::ifaddrs::getifaddrs);
        let interfaces: Vec<_> = listed.into_iter().flatten().flatten().collect();
        for (name, device) in &self.devices {
            if interfaces.iter().any(|it| {
                it.interface_name == *device
                    && it.flags.contains(nix::net::if_::InterfaceFlags::IFF_UP)
            }) {
                survey.networks.push(name.clone());
            } else {
                let fix = format!("create the bridge, and run `ip link set {device} up`");
                survey.findings.push(Finding::wrong(
                    "networks",
                    format!("{device}, for network {name}, is missing or down"),
                    fix,
                ));
            }
        }
        let read = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        survey.binds_any_address = read("/proc/sys/net/ipv4/ip_nonlocal_bind") == "1";
        let namespace = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        survey.stack =
            format!("{} {}", read("/proc/sys/kernel/random/boot_id"), namespace.display());
        survey
    }

    /// Stops offering the networks that the host has lost its link to.
    pub async fn check_uplinks(&self, survey: &mut HostInfo) {
        for (name, device) in &self.devices {
            if survey.networks.contains(name)
                && self.driver.are_uplinks_down(device).await.unwrap_or(false)
            {
                survey.networks.retain(|other| other != name);
                let problem = format!("{device}, for network {name}, has no carrier on any uplink");
                survey.findings.push(Finding::wrong(
                    "networks",
                    problem,
                    format!("see `ip link show master {device}`"),
                ));
            }
        }
    }

    /// Returns whether each address answers. Addresses that cannot be probed are left out.
    pub async fn probe(&self, probes: Vec<Probe>) -> Vec<(Probe, bool)> {
        let (routed, probes): (Vec<_>, Vec<_>) = probes.into_iter().partition(|it| it.is_routed);
        let ping = |probe: Probe| async move {
            let has_answered = probes::answers_ping(probe.address.get(), 2 * THOROUGH).await?;
            Some((probe, has_answered))
        };
        let ask = async |(name, device): (&Name, &String)| {
            let own: Vec<_> = probes.iter().filter(|probe| probe.network == *name).collect();
            let addresses = own.iter().map(|probe| probe.address).collect();
            let holders = neighbours::find_holders(device, addresses, THOROUGH).await.ok()?;
            let is_held = |probe: &Probe| holders.iter().any(|(ip, _)| *ip == probe.address);
            Some(Vec::from_iter(own.into_iter().map(|probe| (probe.clone(), is_held(probe)))))
        };
        // All at once, because the next heartbeat drops the results if they are late.
        let (pinged, asked) = tokio::join!(
            join_all(routed.into_iter().map(ping)),
            join_all(self.devices.iter().map(ask))
        );
        pinged.into_iter().flatten().chain(asked.into_iter().flatten().flatten()).collect()
    }
}
