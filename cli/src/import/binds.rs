//! Reads `bind` lines. One that is not wholly understood is left out, so no port opens unprotected.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use lbctl_api::model::{Alpn, CertificateKind, ClientAuthentication};
use lbctl_api::value::Port;

use super::context::Context;
use super::entries::{Entry, set};
use super::host::Version;
use super::keywords::TUNING;
use super::read::Line;
use super::read::words::{self, checked};
use super::report::Report;
use super::tls::{self, value};

const MOST_PORTS: usize = 1000;
/// From this version, HAProxy offers HTTP/2 unless it is told not to.
const FIRST_WITH_HTTP2: Version = Version(2, 8, 0);

/// A port that a frontend listens on in one way.
pub struct Socket<'a> {
    pub line: &'a Line,
    pub addresses: BTreeSet<IpAddr>,
    pub port: Port,
    pub ends_tls: bool,
    pub fields: Entry,
}

pub fn addresses(
    list: &str,
    is_dual: bool,
    context: &Context,
) -> Result<Vec<(IpAddr, Port)>, String> {
    let mut found = Vec::new();
    for word in words::address(list, &context.config.variables)?.split(',') {
        let (host, ports) = words::host_and_port(word)?;
        let ip: IpAddr = host.parse().or_else(|_| context.host.resolve(host))?;
        let ports = ports.ok_or("the address has no port")?;
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        let range = checked::<Port>(first)?.get()..=checked::<Port>(last)?.get();
        if found.len() + range.len() > MOST_PORTS {
            return Err(format!("a line may bind {MOST_PORTS} ports"));
        }
        let also = (is_dual && ip.is_ipv6() && ip.is_unspecified())
            .then_some(Ipv4Addr::UNSPECIFIED.into());
        for port in range.filter_map(Port::new) {
            found.extend([ip].into_iter().chain(also).map(|ip| (ip, port)));
        }
    }
    Ok(found)
}

fn listed_key_pairs(list: &str, context: &Context) -> Result<Vec<Vec<PathBuf>>, String> {
    let base = &context.global.certificate_base;
    let of_line = |line: &String| match line.contains(char::is_whitespace) {
        true => Err(format!("{list} has options or filters, and lbctl has no field for those")),
        false => tls::key_pairs(line, base, context.host),
    };
    Ok(context
        .host
        .entries(base.join(list))?
        .iter()
        .map(of_line)
        .collect::<Result<Vec<_>, _>>()?
        .concat())
}

/// `words` begin with the addresses.
fn read<'a>(
    line: &'a Line,
    words: &[&str],
    is_http: bool,
    context: &Context,
    report: &mut Report<'a>,
) -> Result<Vec<Socket<'a>>, String> {
    let Context { global, host, .. } = context;
    let (mut fields, mut secure, mut handshake) =
        (Entry::new(), Entry::new(), global.binds.clone());
    let (mut ends_tls, mut is_dual, mut pairs) = (false, true, Vec::new());
    let name = |kind, files: &[PathBuf]| context.certificates.borrow_mut().name(kind, files);
    let mut words = words.iter().copied();
    let list = value("bind", &mut words)?;
    while let Some(option) = words.next() {
        match option {
            "ssl" => ends_tls = true,
            "v4v6" | "v6only" => is_dual = option == "v4v6",
            "accept-proxy" => set!(fields, "accept_proxy": true),
            "crt" => pairs.extend(tls::key_pairs(
                value(option, &mut words)?,
                &global.certificate_base,
                host,
            )?),
            "crt-list" => pairs.extend(listed_key_pairs(value(option, &mut words)?, context)?),
            "verify" => {
                set!(secure, "client_authentication": checked::<ClientAuthentication>(value(option, &mut words)?)?)
            }
            "ca-file" | "crl-file" => {
                let files = tls::trusted(value(option, &mut words)?, &global.authority_base, host)?;
                match option {
                    "ca-file" => {
                        set!(secure, "client_ca_tls_container_ref": name(CertificateKind::Authority, &files))
                    }
                    _ => {
                        set!(secure, "client_crl_container_ref": name(CertificateKind::Revocations, &files))
                    }
                }
            }
            "name" | "id" => drop(value(option, &mut words)?),
            "process" | "thread" | "shards" | "backlog" | "nice" | "npn" | "tfo"
            | "defer-accept" | "allow-0rtt" => {
                if !["tfo", "defer-accept", "allow-0rtt"].contains(&option) {
                    value(option, &mut words)?;
                }
                report.note(line, format!("without {option}, since {TUNING}"));
            }
            _ if handshake.take(option, &mut words)? => {}
            _ => return Err(format!("lbctl has no field for {option}")),
        }
    }
    if ends_tls {
        if pairs.iter().flatten().any(|file| !host.exists(file)) {
            report.note(line, "a certificate is not on this host; `apply` must be able to read it");
        }
        if handshake.prefers_client_ciphers {
            report.differs(line, "the listener's order of ciphers decides, and not the client's");
        }
        if secure.get("client_authentication").is_none_or(|it| *it == "NONE") {
            secure.clear();
        }
        let names: indexmap::IndexSet<_> =
            pairs.iter().map(|it| name(CertificateKind::KeyPair, it)).collect();
        let implied = (is_http && host.version < FIRST_WITH_HTTP2).then(|| vec![Alpn::Http1_1]);
        set!(fields,
            "default_tls_container_ref": names.first().ok_or("ssl needs a crt")?,
            "sni_container_refs": names.iter().skip(1).collect::<Vec<_>>(),
            "alpn_protocols": handshake.alpn.clone().or(implied),
            "no_tls_tickets": handshake.has_no_tickets,
            "strict_sni": handshake.is_strict,
        );
        fields.extend(handshake.fields()?.into_iter().chain(secure));
    }
    let socket = |(ip, port)| Socket {
        line,
        addresses: [ip].into(),
        port,
        ends_tls,
        fields: fields.clone(),
    };
    let addresses = addresses(list, is_dual, context)?;
    if is_dual && addresses.iter().any(|(ip, _)| ip.is_ipv6() && ip.is_unspecified()) {
        report.differs(line, "IPv4 clients lose the ::ffff: before their address, so `balance source` moves them once");
    }
    Ok(addresses.into_iter().map(socket).collect())
}

/// The words of a line from its addresses on. Old configs have them in the heading of a section.
pub fn words_of(line: &Line) -> Result<Vec<&str>, String> {
    Ok(line.parts()?.into_iter().skip(if line.word(0) == "bind" { 1 } else { 2 }).collect())
}

/// The sockets of the lines, with those joined that differ only in their address, and the lines that
/// could not be read.
pub fn sockets<'a>(
    lines: &[&'a Line],
    is_http: bool,
    context: &Context,
    report: &mut Report<'a>,
) -> (Vec<Socket<'a>>, Vec<(&'a Line, String)>) {
    let (mut sockets, mut unread) = (indexmap::IndexMap::<_, Socket>::new(), Vec::new());
    for line in lines {
        match words_of(line).and_then(|words| read(line, &words, is_http, context, report)) {
            Err(reason) => unread.push((*line, reason)),
            Ok(found) => found.into_iter().for_each(|socket| {
                let addresses = socket.addresses.clone();
                let same = sockets.entry((socket.port, socket.fields.clone())).or_insert(socket);
                same.addresses.extend(addresses);
                // A wildcard covers the other addresses of its IP version.
                let all = same.addresses.clone();
                let is_covered = |ip: &IpAddr| {
                    all.iter()
                        .any(|it| it != ip && it.is_unspecified() && it.is_ipv4() == ip.is_ipv4())
                };
                same.addresses.retain(|ip| !is_covered(ip));
            }),
        }
    }
    (sockets.into_values().collect(), unread)
}
