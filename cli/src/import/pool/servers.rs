//! Reads `server` and `default-server` lines.

use std::path::PathBuf;

use lbctl_api::model::{Alpn, CertificateKind};
use lbctl_api::rules::check_target;
use lbctl_api::value::*;

use crate::import::context::Context;
use crate::import::entries::{Entry, set};
use crate::import::read::Line;
use crate::import::read::words::{self, checked, millis, number, timeout};
use crate::import::report::Report;
use crate::import::tls::{self, Handshake, Words, value};

const NAMES: &str = "lbd looks the name up with the host's resolver, again and again, and `apply` fails if it is unknown";
const TEMPLATES: &str =
    "the pool discovers every address of the name, through lbd's --resolver or else the host's";
/// The options that lbctl has no field for and that take no value.
#[rustfmt::skip]
const SWITCHES: [&str; 12] = [
    "agent-check", "non-stick", "stick", "send-proxy-v2-ssl", "send-proxy-v2-ssl-cn", "tfo", "no-tfo",
    "allow-0rtt", "check-via-socks4", "no-ssl-reuse", "ssl-reuse", "no-agent-check",
];

#[derive(Clone, Copy, PartialEq)]
pub enum ServerPort {
    Fixed(Port),
    /// Added to the port that the client connected to.
    Offset(i32),
}

/// How a server is checked, apart from what the check says.
#[derive(Clone, Default, PartialEq)]
pub struct Probe {
    pub is_on: bool,
    pub uses_tls: Option<bool>,
    pub sends_proxy_header: bool,
    pub server_name: Option<String>,
    /// Whether it goes to another port or address.
    pub is_apart: bool,
}

#[derive(Clone, Default)]
pub struct Options {
    pub member: Entry,
    pub probe: Probe,
    pub timing: Entry,
    pub uses_tls: bool,
    pub proxy_protocol: Option<PoolProtocol>,
    /// Other fields of the pool.
    shared: Entry,
    handshake: Handshake,
    verifies: Option<bool>,
    files: [Option<Vec<PathBuf>>; 3],
    server_name: Option<MemberSni>,
    verified_name: Option<String>,
    /// `observe`, `error-limit` and `on-error`.
    observing: [Option<String>; 3],
    /// The words that lbctl has no field for.
    pub unknown: Vec<String>,
}

pub struct Server<'a> {
    pub line: &'a Line,
    pub address: Address,
    pub port: ServerPort,
    pub options: Options,
}

fn interval(word: &str) -> Result<Interval, String> {
    checked(&format!("{}ms", millis(word)?))
}

fn server_name(sample: &str) -> Option<MemberSni> {
    let fixed = sample.strip_prefix("str(").and_then(|it| it.strip_suffix(')'));
    let lower = sample.to_lowercase();
    // lbd's name is in lower case and has no port, which is all that these do.
    let fetch = [",lower", ",host_only", ",field(1,:)", ",word(1,:)"]
        .iter()
        .fold(lower, |it, converter| it.replace(converter, ""));
    match fetch.as_str() {
        "req.hdr(host)" | "hdr(host)" => Some(MemberSni::Host),
        "ssl_fc_sni" => Some(MemberSni::Client),
        _ => fixed?.parse().ok().map(MemberSni::Name),
    }
}

impl Options {
    pub fn new(context: &Context) -> Self {
        Self { handshake: context.global.servers.clone(), ..Self::default() }
    }

    fn take_value(&mut self, option: &str, word: &str, context: &Context) -> Result<bool, String> {
        let Context { global, host, .. } = context;
        let limit = |word| number::<u32>(word).map(|it| Some(it).filter(|it| *it > 0));
        match (option, word) {
            ("weight", _) => set!(self.member, "weight": checked::<Weight>(word)?),
            ("cookie", _) => set!(self.member, "cookie": checked::<CookieValue>(word)?),
            ("maxconn", _) => set!(self.member, "connection_limit": limit(word)?),
            ("port", _) => set!(self.member, "monitor_port": checked::<Port>(word)?),
            ("addr", _) => set!(self.member, "monitor_address": checked::<Ip>(word)?),
            ("inter", _) => set!(self.timing, "delay": interval(word)?),
            ("fastinter", _) => set!(self.timing, "fast_delay": interval(word)?),
            ("downinter", _) => set!(self.timing, "down_delay": interval(word)?),
            ("rise", _) => set!(self.timing, "max_retries": checked::<Retries>(word)?),
            ("fall", _) => set!(self.timing, "max_retries_down": checked::<Retries>(word)?),
            ("maxqueue", _) => set!(self.shared, "member_queue_limit": limit(word)?),
            ("slowstart", _) => set!(self.shared, "slow_start": timeout(word)?),
            ("on-marked-down", "shutdown-sessions") => set!(self.shared, "close_on_down": true),
            ("proto", "h2") => set!(self.shared, "http2": true),
            ("observe", _) => self.observing[0] = Some(word.into()).filter(|_| word != "none"),
            ("error-limit", _) => self.observing[1] = Some(word.into()),
            ("on-error", _) => self.observing[2] = Some(word.into()),
            ("verify", "none" | "required") => self.verifies = Some(word == "required"),
            ("verifyhost", _) => self.verified_name = Some(word.into()),
            ("check-sni", _) => self.probe.server_name = Some(word.into()),
            ("sni", _) if server_name(word).is_some() => self.server_name = server_name(word),
            ("crt", _) => {
                self.files[0] =
                    tls::key_pairs(word, &global.certificate_base, host)?.into_iter().next()
            }
            ("ca-file", _) => {
                self.files[1] = Some(tls::trusted(word, &global.authority_base, host)?)
            }
            ("crl-file", _) => {
                self.files[2] = Some(tls::trusted(word, &global.authority_base, host)?)
            }
            // The first four matter only to a name, which has its own note. The others change no request.
            ("resolvers" | "init-addr" | "resolve-prefer" | "resolve-opts" | "id" | "guid", _)
            | ("pool-max-conn" | "pool-low-conn" | "pool-purge-delay", _)
            | ("proto", "h1") => {}
            _ => return Ok(false),
        }
        self.probe.is_apart |= ["port", "addr"].contains(&option);
        Ok(true)
    }

    pub fn take(&mut self, words: Words, context: &Context) -> Result<(), String> {
        while let Some(option) = words.next() {
            let is_on = !option.starts_with("no-");
            match option.trim_start_matches("no-") {
                "check" => self.probe.is_on = is_on,
                "check-ssl" => self.probe.uses_tls = Some(is_on),
                "check-send-proxy" => self.probe.sends_proxy_header = is_on,
                "ssl" => self.uses_tls = is_on,
                "backup" => set!(self.member, "backup": is_on),
                "disabled" | "enabled" => set!(self.member, "admin_state_up": option == "enabled"),
                "send-proxy" => self.proxy_protocol = is_on.then_some(PoolProtocol::Proxy),
                "send-proxy-v2" => self.proxy_protocol = is_on.then_some(PoolProtocol::ProxyV2),
                _ if SWITCHES.contains(&option) => self.unknown.push(option.into()),
                _ if self.handshake.take(option, words)? => {}
                _ => {
                    let word = value(option, words)?;
                    if self.take_value(option, word, context) != Ok(true) {
                        self.unknown.extend([option.into(), word.into()]);
                    }
                }
            }
        }
        Ok(())
    }

    pub fn verifies(&self, context: &Context) -> bool {
        self.verifies.unwrap_or(!context.global.trusts_any_server)
    }

    fn tls_fields(&self, is_http: bool, context: &Context) -> Result<Entry, String> {
        let name = |kind, index: usize| {
            self.files[index].as_ref().map(|it| context.certificates.borrow_mut().name(kind, it))
        };
        let mut fields = self.handshake.fields()?;
        let verified = self.verified_name.as_deref().map(checked).transpose()?.map(MemberSni::Name);
        if self.handshake.alpn.is_some() && !is_http {
            return Err("a TCP pool offers no ALPN".into());
        }
        set!(fields,
            "tls_enabled": true,
            "alpn_protocols": self.handshake.alpn.clone().unwrap_or(vec![Alpn::Http1_1]),
            "member_sni": self.server_name.clone().or(verified).unwrap_or(MemberSni::None),
            "tls_container_ref": name(CertificateKind::KeyPair, 0),
        );
        if self.verifies(context) {
            set!(fields,
                "ca_tls_container_ref": name(CertificateKind::Authority, 1).ok_or("verify needs a ca-file")?,
                "crl_container_ref": name(CertificateKind::Revocations, 2),
            );
        }
        Ok(fields)
    }

    /// The fields that are the pool's, and so must be the same for each of its servers.
    pub fn pool_fields(&self, is_http: bool, context: &Context) -> Result<Entry, String> {
        let mut fields = self.shared.clone();
        let plain = if is_http { PoolProtocol::Http } else { PoolProtocol::Tcp };
        set!(fields, "protocol": self.proxy_protocol.unwrap_or(plain));
        if self.uses_tls {
            fields.extend(self.tls_fields(is_http, context)?);
        }
        match self.observing.each_ref().map(Option::as_deref) {
            [None, ..] => {}
            [Some(layer), limit, Some("mark-down")] if (layer == "layer7") == is_http => {
                set!(fields, "eject_after": checked::<Count>(limit.unwrap_or("10"))?);
            }
            _ => {
                return Err(
                    "observe has a field only with on-error mark-down, at the pool's own layer"
                        .into(),
                );
            }
        }
        Ok(fields)
    }
}

impl<'a> Server<'a> {
    pub fn is_template(&self) -> bool {
        self.line.word(0) == "server-template"
    }

    /// Where the members of a template come from.
    pub fn source(&self, port: Option<Port>) -> Result<MemberSource, String> {
        let shared = ["name", "connection_limit"];
        if let Some(key) = self.options.member.keys().find(|key| !shared.contains(&key.as_str())) {
            return Err(format!("a discovered member has no {key} of the config's"));
        }
        match (&self.address, port) {
            (Address::Name(name), _) if name.starts_with('_') => {
                checked(name).map(MemberSource::Srv)
            }
            (Address::Name(name), Some(port)) => Ok(MemberSource::Dns(checked(name)?, port)),
            _ => Err("a template needs a name and a port".into()),
        }
    }

    pub fn read(
        line: &'a Line,
        defaults: &Options,
        context: &Context,
        report: &mut Report<'a>,
    ) -> Result<Self, String> {
        let mut parts = line.parts()?;
        if parts.first() == Some(&"server-template") && parts.len() > 3 {
            parts.splice(..3, ["server", "template"]);
        }
        if let ["dispatch", address] = parts[..] {
            parts = vec!["server", "dispatch", address];
        }
        let ["server", name, address, options @ ..] = parts.as_slice() else {
            return Err(crate::import::keywords::NO_FIELD.into());
        };
        let address = words::address(address, &context.config.variables)?;
        let (host, port) = words::host_and_port(&address)?;
        let port = match port {
            Some(port) if !port.starts_with(['+', '-']) => {
                ServerPort::Fixed(checked(port.trim_end_matches('/'))?)
            }
            offset => ServerPort::Offset(offset.map_or(Ok(0), number::<i16>)?.into()),
        };
        let mut server = Self { line, address: checked(host)?, port, options: defaults.clone() };
        server.options.take(&mut options.iter().copied(), context)?;
        set!(server.options.member, "name": checked::<Text>(name)?);
        match server.address {
            Address::Name(_) if server.is_template() => report.differs(line, TEMPLATES),
            Address::Name(_) => report.differs(line, NAMES),
            Address::Ip(ip) if ip.get().is_unspecified() => {
                server.address = checked("127.0.0.1")?;
                report.differs(
                    line,
                    "the member is 127.0.0.1, and not the address that each client connected to",
                );
            }
            Address::Ip(ip) => {
                check_target("address", ip).map_err(|error| error.problem().to_owned())?
            }
        }
        if server.options.verified_name.is_some() && server.options.server_name.is_none() {
            report.differs(line, "the name that is verified is also sent, as SNI");
        }
        Ok(server)
    }
}
