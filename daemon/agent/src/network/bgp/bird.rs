//! Keeps this host's one BIRD running. It outlives `lbd`, and the next agent adopts it.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lbctl_api::model::{BgpSession, Finding, LbId};
use lbctl_api::paths::ShortPath;
use lbctl_api::value::Ip;
use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use twox_hash::XxHash64;
use uuid::Uuid;

use super::config;
use super::settings::{BgpSettings, source_towards};
use crate::network::tunnel;
use crate::process::{self, Companion, Marker, Program};

const NAME: &str = "bird";
const SOCKET: &str = "bird.sock";
/// Short, because a heartbeat waits for the answer.
const REPLY_TIMEOUT: Duration = Duration::from_millis(400);
const LONGEST_REPLY: u64 = 1 << 20;
/// A BIRD that has not answered for this long is replaced.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);
const ROUTE_TIMEOUT: Duration = Duration::from_secs(4);
const FIRST_SESSION: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);

pub const BIRD: Program = Program {
    name: NAME,
    marker: Marker { program: NAME, flag: None, lead: "", soft_stop: Signal::TERM },
    capabilities: CapabilitySet::NET_ADMIN
        .union(CapabilitySet::NET_RAW)
        .union(CapabilitySet::NET_BIND_SERVICE),
    grace: Duration::from_millis(200),
};

/// What a heartbeat says of BGP.
#[derive(Default)]
pub struct BgpInfo {
    pub sessions: Vec<BgpSession>,
    pub ip_versions: Vec<u8>,
    pub findings: Vec<Finding>,
}

struct Running {
    process: Companion,
    /// When the first of the questions that it has left unanswered was put.
    silent_since: Option<Instant>,
    /// Its last replies about protocols and BFD.
    replies: [String; 2],
}

pub struct Bird {
    settings: BgpSettings,
    config: String,
    socket: PathBuf,
    running: Mutex<Running>,
}

impl Bird {
    /// `seed` makes a router id for a host that has only IPv6 routers.
    pub fn new(settings: BgpSettings, state_dir: &Path, seed: &str) -> Self {
        let mut sources =
            settings.peers.iter().filter_map(|it| source_towards((it.address.get(), 179).into()));
        let found =
            sources.find_map(|it| if let IpAddr::V4(ip) = it.get() { Some(ip) } else { None });
        let [a, b, c, ..] = XxHash64::oneshot(0, seed.as_bytes()).to_be_bytes();
        let router_id = settings.router_id.or(found).unwrap_or(Ipv4Addr::new(10, a, b, c));
        let process = Companion::new(BIRD, state_dir, LbId::from(Uuid::nil()));
        Self {
            config: config::render(&settings, router_id),
            settings,
            socket: process.dir.join(SOCKET),
            running: Running { process, silent_since: None, replies: Default::default() }.into(),
        }
    }

    pub fn asn(&self) -> u32 {
        self.settings.asn
    }

    /// The reply's lines, without their codes.
    async fn ask(&self, command: &str) -> io::Result<String> {
        let exchange = async {
            let mut stream = UnixStream::connect(&ShortPath::new(&self.socket)?).await?;
            stream.write_all(format!("{command}\n").as_bytes()).await?;
            let (mut lines, mut text) =
                (BufReader::new(stream.take(LONGEST_REPLY)).lines(), String::new());
            let _greeting = lines.next_line().await?;
            while let Some(line) = lines.next_line().await? {
                // A code and a space begin the last line.
                match line.strip_prefix(' ').or_else(|| line.get(4..)?.strip_prefix('-')) {
                    Some(rest) => text.extend([rest, "\n"]),
                    None => return Ok(text),
                }
            }
            Err(io::ErrorKind::UnexpectedEof.into())
        };
        timeout(REPLY_TIMEOUT, exchange).await?
    }

    /// Starts or reconfigures BIRD if that is needed, and gets its replies anew if it answers.
    async fn tend(&self, running: &mut Running) -> io::Result<()> {
        let Running { process, silent_since, replies } = running;
        match process.config().await? {
            Some(running) if running == self.config => {}
            Some(_) => process.reload(self.config.clone()).await?,
            None => {
                let (has_died, said) = (process.has_died(), process.last_words().await);
                *replies = Default::default();
                let missing = || io::Error::other("it is not installed");
                let mut command = tokio::process::Command::new(
                    process::locate(Path::new(NAME)).ok_or_else(missing)?,
                );
                command.args(["-f", "-c", &BIRD.config_file(), "-s", SOCKET]);
                process.start(command, self.config.clone(), None).await?;
                *silent_since = None;
                return if has_died {
                    Err(io::Error::other(format!("it has ended. {said}")))
                } else {
                    Ok(())
                };
            }
        }
        match tokio::try_join!(self.ask("show protocols"), self.ask("show bfd sessions")) {
            Ok(both) => (*silent_since, *replies) = (None, both.into()),
            Err(error) if silent_since.is_some_and(|it| it.elapsed() > LONGEST_SILENCE) => {
                *replies = Default::default();
                return process.stop().await.and(Err(error));
            }
            Err(_) => *silent_since = silent_since.or(Some(Instant::now())),
        }
        Ok(())
    }

    pub async fn survey(&self) -> BgpInfo {
        let (mut running, mut info) = (self.running.lock().await, BgpInfo::default());
        let mut lack =
            |problem: String, fix: &str| info.findings.push(Finding::wrong("bgp", problem, fix));
        if let Err(error) = self.tend(&mut running).await {
            lack(format!("BIRD does not run: {error}"), "install BIRD 2, which is bird2 in Debian");
        }
        let look = || {
            let is_on = |name| {
                std::fs::read(format!("/proc/sys/net/{name}")).is_ok_and(|it| it.starts_with(b"1"))
            };
            (
                tunnel::program().is_some(),
                ["ipv4/ip_forward", "ipv6/conf/all/forwarding"].map(|name| (name, is_on(name))),
            )
        };
        let Ok((has_nft, forwarding)) = tokio::task::spawn_blocking(look).await else {
            return info;
        };
        if !has_nft {
            lack("nft is missing, which BGP networks need".into(), "install nftables");
        }
        let [protocols, bfd] = &running.replies;
        info.sessions =
            self.settings.peers.iter().map(|it| config::session(it, protocols, bfd)).collect();
        for (version, (setting, is_on)) in [4, 6].into_iter().zip(forwarding) {
            let mut own = info
                .sessions
                .iter()
                .filter(|it| it.peer.get().is_ipv4() == (version == 4))
                .peekable();
            if own.peek().is_some() && !is_on {
                let fix = format!("run `sysctl net.{}=1`", setting.replace('/', "."));
                lack(
                    format!("it does not forward IPv{version} packets to its load balancers"),
                    &fix,
                );
            }
            info.ip_versions.extend(
                (has_nft && is_on && own.any(BgpSession::is_established)).then_some(version),
            );
        }
        info
    }

    /// Gives the sessions a moment to come up, so that a new agent can take load balancers at once.
    pub async fn warm_up(&self) {
        let give_up = Instant::now() + FIRST_SESSION;
        while !self.survey().await.sessions.iter().all(BgpSession::is_established)
            && Instant::now() < give_up
        {
            sleep(10 * POLL).await;
        }
    }

    /// Waits until BIRD has learned the routes from the kernel.
    pub async fn await_routes(&self, addresses: &[Ip]) -> io::Result<()> {
        let give_up = Instant::now() + ROUTE_TIMEOUT;
        for ip in addresses {
            let route = format!("{ip}/{}", if ip.get().is_ipv4() { 32 } else { 128 });
            while !self
                .ask(&format!("show route {route}"))
                .await
                .is_ok_and(|it| it.contains(&route))
            {
                if Instant::now() > give_up {
                    return Err(io::Error::other(format!("BIRD does not announce {ip}")));
                }
                sleep(POLL).await;
            }
        }
        Ok(())
    }
}
