//! What the user has said of this host's routers.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::path::Path;

use lbctl_api::text::quoted;
use lbctl_api::value::{Ip, Secret};
use lbctl_api::{Error, Result, files};

const MOST_PEERS: usize = 16;
const FORM: &str =
    "write it as 10.0.0.1,asn=65000, and add ,password-file=FILE or ,bfd=off if needed";

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub address: Ip,
    pub asn: u32,
    pub password: Option<Secret>,
    pub has_bfd: bool,
}

#[derive(Clone, Debug)]
pub struct BgpSettings {
    pub(super) asn: u32,
    pub(super) router_id: Option<Ipv4Addr>,
    pub(super) peers: Vec<Peer>,
}

/// The address from which this host would reach `far`. It sends nothing.
pub fn source_towards(far: SocketAddr) -> Option<Ip> {
    let socket = UdpSocket::bind((Ip::from(far.ip()).any().get(), 0)).ok()?;
    socket.connect(far).ok()?;
    Some(socket.local_addr().ok()?.ip().into())
}

/// TCP takes at most 80 bytes, and BIRD's config has no way to write a quote.
fn check_password(password: &str) -> Result<Secret, String> {
    let is_plain = |c: char| (c.is_ascii_graphic() || c == ' ') && !matches!(c, '"' | '\\');
    match (1..=80).contains(&password.len()) && password.chars().all(is_plain) {
        true => Ok(password.to_owned().into()),
        false => Err("a password has 1 to 80 ASCII characters, with no quote or backslash".into()),
    }
}

impl Peer {
    /// Blocks. The error never repeats the text, which may hold a password.
    fn parse(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',').map(str::trim);
        let first = parts.next().unwrap_or_default();
        let is_usable = |ip: &Ip| match ip.get() {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => false,
            ip => !ip.is_unspecified() && !ip.is_multicast(),
        };
        let address = first.parse().ok().filter(is_usable);
        let address =
            address.ok_or_else(|| format!("{} is not a router's own address", quoted(first)))?;
        let mut peer = Self { address, asn: 0, password: None, has_bfd: true };
        for part in parts {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            match (key.to_lowercase().replace('_', "-").as_str(), value.to_lowercase().as_str()) {
                ("asn", _) => {
                    peer.asn =
                        value.parse().map_err(|_| format!("{} is no AS number", quoted(value)))?
                }
                ("password", _) => peer.password = Some(check_password(value)?),
                ("password-file", _) if Path::new(value).is_relative() => {
                    // An agent remembers its settings, and may next start in another directory.
                    return Err(format!("password-file {} is not an absolute path", quoted(value)));
                }
                ("password-file", _) => {
                    let text = files::read_text(Path::new(value), 4096)
                        .map_err(|it| format!("{value}: {it}"))?;
                    peer.password = Some(check_password(text.trim_matches(['\r', '\n']))?);
                }
                ("bfd", "on" | "true" | "") => peer.has_bfd = true,
                ("bfd", "off" | "false") => peer.has_bfd = false,
                ("bfd", _) => return Err(format!("bfd is on or off, and not {}", quoted(value))),
                _ => return Err(format!("{address} has an unknown option")),
            }
        }
        if peer.asn == 0 { Err(format!("{address} has no asn")) } else { Ok(peer) }
    }
}

impl BgpSettings {
    /// None if BGP is not wanted. Blocks.
    pub fn new(
        asn: Option<u32>,
        peers: &[String],
        router_id: Option<Ipv4Addr>,
    ) -> Result<Option<Self>> {
        let bad = |problem: String| Error::invalid("bgp_peer", problem).hint(FORM);
        let peers: Vec<_> =
            peers.iter().map(|it| Peer::parse(it).map_err(bad)).collect::<Result<_>>()?;
        let is_repeated =
            |peer: &&Peer| peers.iter().filter(|it| it.address == peer.address).count() > 1;
        if let Some(Peer { address, .. }) = peers.iter().find(is_repeated) {
            return Err(bad(format!("{address} is given twice")).hint("keep one"));
        }
        match (asn, peers.len()) {
            (None, 0) if router_id.is_none() => Ok(None),
            (None | Some(0), _) => Err(Error::invalid("bgp_asn", "is missing or 0")
                .hint("give this host's AS number, such as --bgp-asn 65001")),
            (_, 0) => Err(bad("is missing".into())),
            (Some(asn), ..=MOST_PEERS) => Ok(Some(Self { asn, router_id, peers })),
            (_, count) => Err(bad(format!("{count} routers are too many"))
                .hint(format!("give at most {MOST_PEERS}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_file_reads_as_people_save_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}s3 cret\r\n\r\n").unwrap();
        let text =
            format!("fd00::1, ASN=4200000000,password_file={},bfd=OFF", file.path().display());
        let password = Some("s3 cret".to_owned().into());
        let expected = Peer {
            address: "fd00::1".parse().unwrap(),
            asn: 4_200_000_000,
            password,
            has_bfd: false,
        };
        assert_eq!(Peer::parse(&text), Ok(expected));
    }

    #[test]
    fn what_could_break_out_of_the_config_is_refused_and_never_repeated() {
        for options in [
            "",
            "asn=x",
            "asn=1,password=hid\"den",
            "asn=1,password=hid\\den",
            "asn=1,password=a,hidden",
        ] {
            let error = Peer::parse(&format!("10.0.0.1,{options}")).unwrap_err();
            assert!(!error.contains("hid"), "{error}");
        }
        assert!(Peer::parse("fe80::1,asn=1").is_err());
    }
}
