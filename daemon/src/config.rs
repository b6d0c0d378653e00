//! The daemon's settings. Each flag is also a key of the TOML file; a flag wins.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use lbctl_agent::access_log::{self, Syslog};
use lbctl_agent::driver;
use lbctl_agent::network::BgpSettings;
use lbctl_api::fields::{Fields, names_of};
use lbctl_api::model::EventKind;
use lbctl_api::remote::Server;
use lbctl_api::text::quoted;
use lbctl_api::value::{Address, DiskSize, HostName, Interval, Label, Listen, Name, Span};
use lbctl_api::{Error, ErrorKind, Result, paths};
use lbctl_server::webhook;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;

const LARGEST_FILE: usize = 1 << 20;

/// The lbctl daemon: stores load balancers and runs HAProxy for them.
///
/// lbd stays in the foreground and logs to stderr. Load balancers keep serving when lbd exits.
#[derive(Parser)]
#[command(
    name = "lbd",
    version,
    after_help = "Examples:
  lbd &
  lbd --state-dir ./state --socket ./lbd.sock --log-format json
  lbd stop"
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// A TOML file with any of these flags as keys, such as state_dir = "/srv/lbd"
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run only an agent, for a plugin on another host or in another process
    #[command(
        after_help = "Examples:\n  lbd agent --server https://10.0.0.1:7443 --token TOKEN --network lan=br0\n  lbd agent --host second --state-dir ./second --socket /run/lbd/lbd.sock"
    )]
    Agent,
    /// Stop this host's daemon and all its proxies; keep the store
    #[command(after_help = "Examples:\n  lbd stop\n  lbd stop --state-dir ./state")]
    Stop,
    /// Replace the store with a backup; lbd must not be running, but its proxies may be
    #[command(
        after_help = "Examples:\n  systemctl stop lbd && lbd restore lbd.backup && systemctl start lbd"
    )]
    Restore {
        /// A file from `lbctl backup`, or the automatic backup
        file: PathBuf,
        /// A file with the age identity that opens an encrypted backup
        #[arg(long, value_name = "FILE")]
        identity: Option<PathBuf>,
    },
    /// Write the man pages into a directory
    #[command(hide = true)]
    Man { dir: PathBuf },
    /// Store the access logs in a directory; the agent starts this itself
    #[command(hide = true)]
    LogWriter { dir: PathBuf },
    /// Tell keepalived or BIRD whether a proxy serves; the agent starts this itself
    #[command(hide = true)]
    WatchProxy { marker: String },
}

#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The directory for the store and the proxies' files [default: /var/lib/lbd for root, else
    /// ~/.local/state/lbd]
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// The plugin's socket [default: /run/lbd/lbd.sock for root, else ~/.local/state/lbd/lbd.sock]
    #[arg(long, global = true, env = "LBCTL_SOCKET", value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// The group whose members may use the socket [default: lbd's own]
    #[arg(long, value_name = "GROUP")]
    pub socket_group: Option<String>,
    /// The agent's name [default: the one used last time, else the host's]
    #[arg(long, global = true, value_name = "NAME")]
    pub host: Option<HostName>,
    /// Run only the plugin, with no agent or proxies on this host
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_agent: bool,
    /// Also listen on this address, with TLS, for agents and clients with tokens [default: off]
    #[arg(long, alias = "tls-listen", value_name = "IP:PORT")]
    pub listen: Option<Listen>,
    /// Serve the Octavia v2 API on this address: HTTP on loopback, otherwise HTTPS [default: off]
    #[arg(long, value_name = "IP:PORT")]
    pub octavia_listen: Option<Listen>,
    /// The store: sled, or etcd://HOST:PORT,...[/PREFIX] to share one among plugins [default: sled]
    #[arg(long, global = true, value_name = "STORE")]
    pub store: Option<String>,
    /// Connect to etcd over TLS, and trust the CA certificate in this file
    #[arg(long, global = true, value_name = "FILE")]
    pub etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, global = true, value_name = "FILE")]
    pub etcd_cert: Option<PathBuf>,
    /// The private key for --etcd-cert
    #[arg(long, global = true, value_name = "FILE")]
    pub etcd_key: Option<PathBuf>,
    /// Log in to etcd as this user
    #[arg(long, global = true, value_name = "NAME")]
    pub etcd_user: Option<String>,
    /// A file that holds that user's password
    #[arg(long, global = true, value_name = "FILE")]
    pub etcd_password_file: Option<PathBuf>,
    /// Where the other plugins reach --listen [default: its address, else this host's towards etcd]
    #[arg(long, value_name = "HOST")]
    pub advertise: Option<Address>,
    /// How long an unresponsive plugin remains the leader [default: 2s]
    #[arg(long, value_name = "DURATION")]
    pub leader_lease: Option<Span>,
    /// An extra name for lbd's TLS certificate, besides the host's name and addresses; repeat for
    /// more
    #[arg(long, value_name = "NAME")]
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub tls_name: Vec<Address>,
    /// How to choose among the agents that can run a load balancer [default: least-loaded]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub scheduler: Option<Scheduling>,
    /// How long an agent may be silent before its load balancers move [default: 5s]
    #[arg(long, value_name = "DURATION")]
    pub agent_down_time: Option<Span>,
    /// Run only an agent, for the plugin at this URL [default: the one joined before]
    #[arg(long, global = true, value_name = "URL", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub server: Vec<Server>,
    /// A join token from `lbctl agent token`; needed only to join
    #[arg(long, global = true, env = "LBCTL_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub token: Option<String>,
    /// A file that holds the join token
    #[arg(long, global = true, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// The time between the agent's heartbeats [default: 1s, or 500ms with networks]
    #[arg(long, global = true, value_name = "DURATION")]
    pub report_interval: Option<Interval>,
    /// Offer network NAME to load balancers, through this Linux bridge; repeat for more
    #[arg(long, global = true, value_name = "NAME=BRIDGE")]
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub network: Vec<String>,
    /// This host's AS number. With it, the agent offers every network that was made with --bgp
    #[arg(long, global = true, value_name = "N")]
    pub bgp_asn: Option<u32>,
    /// A router, as IP,asn=N[,password-file=FILE][,bfd=off]; repeat for more
    #[arg(long, global = true, value_name = "ROUTER")]
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub bgp_peer: Vec<String>,
    /// This host's BGP identifier [default: its IPv4 address towards the routers]
    #[arg(long, global = true, value_name = "IP")]
    pub bgp_router_id: Option<std::net::Ipv4Addr>,
    /// The agent's availability zone
    #[arg(long, global = true, value_name = "NAME")]
    pub zone: Option<Name>,
    /// A label for this agent, which load balancers can require; repeat for more
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub label: Vec<Label>,
    /// The HAProxy binary, version 2.6 or later [default: haproxy, in PATH or /usr/sbin]
    #[arg(long, global = true, value_name = "PATH")]
    pub haproxy: Option<PathBuf>,
    /// The user that proxies run as when lbd is root [default: haproxy, else nobody]
    #[arg(long, global = true, value_name = "NAME")]
    pub haproxy_user: Option<String>,
    /// Threads for each load balancer, 1 to 64 [default: one per core, up to 4]
    #[arg(long, global = true, value_name = "N")]
    pub haproxy_threads: Option<u16>,
    /// How long connections from before a reload may stay open [default: 24h]
    #[arg(long, global = true, value_name = "DURATION")]
    pub old_worker_lifetime: Option<Span>,
    /// How many old HAProxy workers a load balancer may have; one more cuts the oldest one's connections [default: no limit]
    #[arg(long, global = true, value_name = "N")]
    pub max_old_workers: Option<usize>,
    /// Let administrators add lines of their own to haproxy.cfg. Such lines can read files and load code
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub allow_extra_config: Option<bool>,
    /// The disk space for the access logs of all load balancers on this host [default: 1g]
    #[arg(long, global = true, value_name = "SIZE")]
    pub access_log_size: Option<DiskSize>,
    /// How long access log lines are kept [default: 7d]
    #[arg(long, global = true, value_name = "DURATION")]
    pub access_log_age: Option<Span>,
    /// Also send access log lines to syslog, at a socket such as /dev/log or over UDP to IP:PORT
    #[arg(long, global = true, value_name = "SOCKET|IP:PORT")]
    pub access_log_syslog: Option<String>,
    /// Also append access log lines to this file, as JSON, for a log shipper
    #[arg(long, global = true, value_name = "FILE")]
    pub access_log_file: Option<PathBuf>,
    /// The DNS server in which pools discover members [default: those of /etc/resolv.conf]
    #[arg(long, value_name = "IP:PORT")]
    pub resolver: Option<std::net::SocketAddr>,
    /// The ACME authority that issues certificates [default: Let's Encrypt's directory]
    #[arg(long, value_name = "URL")]
    pub acme_directory: Option<String>,
    /// Accept the authority's terms of service, which lbd needs once, to open its account
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub acme_accept_terms: Option<bool>,
    /// The address at which the authority can reach you
    #[arg(long, value_name = "ADDRESS")]
    pub acme_email: Option<String>,
    /// Trust the CA certificates in this file for the authority's own HTTPS [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub acme_ca: Option<PathBuf>,
    /// The key id of your account with an authority that wants one (external account binding)
    #[arg(long, value_name = "ID")]
    pub acme_eab_id: Option<String>,
    /// A file that holds that account's HMAC key, in base64url
    #[arg(long, value_name = "FILE")]
    pub acme_eab_key_file: Option<PathBuf>,
    /// Prove wildcards by updating this DNS server (RFC 2136)
    #[arg(long, value_name = "IP:PORT")]
    pub acme_dns_server: Option<std::net::SocketAddr>,
    /// A file that holds the key for those updates, as ALGORITHM:NAME:SECRET
    #[arg(long, value_name = "FILE")]
    pub acme_dns_key_file: Option<PathBuf>,
    /// Prove wildcards by running this program, with the words `present` or `cleanup`, NAME and VALUE
    #[arg(long, value_name = "FILE")]
    pub acme_dns_program: Option<PathBuf>,
    /// How long a new DNS record takes to reach all of its zone's servers [default: 10s]
    #[arg(long, value_name = "DURATION")]
    pub acme_dns_wait: Option<Span>,
    /// Serve Prometheus metrics at http://IP:PORT/metrics [default: off]
    #[arg(long, value_name = "IP:PORT")]
    pub metrics: Option<Listen>,
    /// Post events to this URL; repeat for more
    #[arg(long, value_name = "URL")]
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub webhook: Vec<String>,
    /// The kinds of event to post [default: failures and recoveries]
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub webhook_events: Vec<EventKind>,
    /// The key that signs webhooks [default: webhook.secret, made in the state directory]
    #[arg(long, value_name = "FILE")]
    pub webhook_secret_file: Option<PathBuf>,
    /// The format of log lines [default: text]
    #[arg(long, global = true, value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,
    /// The lowest severity to log [default: info]
    #[arg(long, global = true, value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<LogLevel>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scheduling {
    #[default]
    #[serde(alias = "least_loaded")]
    LeastLoaded,
    Chance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

impl LogLevel {
    pub fn filter(self) -> LevelFilter {
        match self {
            Self::Error => LevelFilter::ERROR,
            Self::Warn => LevelFilter::WARN,
            Self::Info => LevelFilter::INFO,
            Self::Debug => LevelFilter::DEBUG,
        }
    }
}

fn one_or_many<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    let given = serde_json::Value::deserialize(from)?;
    Vec::deserialize(if given.is_array() { given } else { vec![given].into() })
        .map_err(serde::de::Error::custom)
}

impl Settings {
    /// Fills in the settings that are not set from the TOML `file`.
    pub fn over_file(self, file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else { return Ok(self) };
        let in_file =
            |error: Error| Error { message: format!("{}: {error}", file.display()), ..error };
        let text = lbctl_api::files::read_text(file, LARGEST_FILE);
        let text = text.map_err(|problem| in_file(Error::new(ErrorKind::Invalid, problem)))?;
        self.over_text(&text).map_err(in_file)
    }

    fn over_text(self, text: &str) -> Result<Self> {
        let table: toml::Table = toml::from_str(text)
            .map_err(|error| Error::new(ErrorKind::Invalid, error.to_string().trim_end()))?;
        let mut fields = Fields::default();
        for (key, mut value) in table {
            let key = key.to_lowercase().replace('-', "_");
            if let (true, toml::Value::String(word)) =
                (key.starts_with("log_") || key == "scheduler", &mut value)
            {
                word.make_ascii_lowercase();
            }
            if fields.has(&key) {
                return Err(Error::invalid(&key, "is given twice").hint("keep one"));
            }
            fields.set(&key, value)?;
        }
        fields.refuse_unknown(names_of::<Self>())?;
        fields.0.extend(Fields::of(&self)?.0.into_iter().filter(|(_, value)| !value.is_null()));
        fields.parse()
    }

    pub fn state_dir(&self) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(paths::default_state_dir)
    }

    pub fn socket(&self) -> PathBuf {
        self.socket.clone().unwrap_or_else(paths::default_socket)
    }

    pub fn report_interval(&self) -> Duration {
        // On a network, the time until a dead host's load balancers are back follows from this.
        let has_networks = !self.network.is_empty() || self.bgp_asn.is_some();
        let default = Duration::from_millis(if has_networks { 500 } else { 1000 });
        self.report_interval.map_or(default, Interval::get)
    }

    /// Blocks.
    pub fn bgp(&self) -> Result<Option<BgpSettings>> {
        BgpSettings::new(self.bgp_asn, &self.bgp_peer, self.bgp_router_id)
    }

    pub fn plugin(&self, acme: lbctl_plugin::AcmeSettings) -> Result<lbctl_plugin::Options> {
        let down_time = self.agent_down_time.unwrap_or(Span::from_millis(5000));
        let least =
            Span::from(2 * self.report_interval.map_or(Duration::from_millis(100), Interval::get));
        if down_time < least {
            return Err(Error::invalid(
                "agent_down_time",
                format!("{down_time} is under two report intervals"),
            )
            .hint(format!("use {least} or more")));
        }
        let scheduler: Box<dyn lbctl_plugin::Scheduler> = match self.scheduler.unwrap_or_default() {
            Scheduling::LeastLoaded => Box::new(lbctl_plugin::LeastLoaded),
            Scheduling::Chance => Box::new(lbctl_plugin::Chance),
        };
        Ok(lbctl_plugin::Options {
            providers: lbctl_plugin::Providers(driver::infos()),
            scheduler,
            down_time: down_time.get(),
            endpoints: Default::default(),
            backup_file: None,
            acme,
            resolver: self.resolver,
        })
    }

    pub fn webhooks(&self) -> webhook::Options {
        webhook::Options {
            urls: self.webhook.clone(),
            kinds: self.webhook_events.clone(),
            secret_file: self.webhook_secret_file.clone(),
        }
    }

    /// Leaves the host's name empty.
    pub fn access_logs(&self) -> Result<access_log::Settings> {
        let age = self.access_log_age.unwrap_or(Span::from_millis(7 * 86_400_000));
        if age.millis() < 1000 {
            return Err(Error::invalid("access_log_age", format!("{age} is too short"))
                .hint("use 1s to 365d"));
        }
        let syslog = self.access_log_syslog.as_deref().map(|text| match text.parse() {
            Ok(address) => Ok(Syslog::Udp(address)),
            Err(_) if text.starts_with('/') => Ok(Syslog::Socket(text.into())),
            Err(_) => Err(Error::invalid(
                "access_log_syslog",
                format!("{} names no syslog", quoted(text)),
            )
            .hint("use the path of a socket, such as /dev/log, or IP:PORT, such as 127.0.0.1:514")),
        });
        let file = self.access_log_file.as_ref().map(std::path::absolute).transpose();
        Ok(access_log::Settings {
            host: String::new(),
            most_bytes: self.access_log_size.map_or(1 << 30, DiskSize::get),
            most_age: age.get(),
            syslog: syslog.transpose()?,
            file: file
                .map_err(|error| Error::invalid("access_log_file", error).hint("name a file"))?,
        })
    }

    pub fn drivers(&self) -> Result<driver::Options> {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4));
        let threads = self.haproxy_threads.unwrap_or(u16::try_from(cores).unwrap_or(1));
        if !(1..=64).contains(&threads) {
            return Err(Error::invalid("haproxy_threads", format!("{threads} is out of range"))
                .hint("use 1 to 64"));
        }
        let old_worker_lifetime = self.old_worker_lifetime.unwrap_or(Span::from_millis(86_400_000));
        if !(1000..=2_073_600_000).contains(&old_worker_lifetime.millis()) {
            let problem = format!("{old_worker_lifetime} is out of range");
            return Err(Error::invalid("old_worker_lifetime", problem).hint("use 1s to 24 days"));
        }
        Ok(driver::Options {
            programs: self.haproxy.clone().map(|path| ("haproxy", path)).into_iter().collect(),
            user: self.haproxy_user.clone(),
            threads,
            old_worker_lifetime,
            most_old_workers: self.max_old_workers,
            allows_extra_lines: self.allow_extra_config.unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_save_it_fills_in_what_flags_leave_out() {
        let flags = Settings { state_dir: Some("/flag".into()), ..Settings::default() };
        let text = "State-Dir = '/file'\r\n\r\nno_agent = true\r\nlog_format = 'JSON'\r\n";
        let expected = Settings {
            state_dir: Some("/flag".into()),
            no_agent: true,
            log_format: Some(LogFormat::Json),
            ..Settings::default()
        };
        assert_eq!(flags.over_text(text).unwrap(), expected);
    }

    #[test]
    fn an_unknown_key_suggests_the_nearest() {
        let error = Settings::default().over_text("sockt = 'x'").unwrap_err();
        assert_eq!(error.hint.unwrap(), "did you mean socket?");
    }
}
