//! Addresses, host names and networks.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;

use super::string::is_dns_name;
use super::{BadValue, Port};

/// An IP address. An IPv4 address mapped into IPv6 reads as IPv4, so that each has one spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ip(IpAddr);

impl Ip {
    pub fn get(self) -> IpAddr {
        self.0
    }

    pub fn with_port(self, port: Port) -> SocketAddr {
        SocketAddr::new(self.0, port.get())
    }

    /// The wildcard of its IP version.
    pub fn any(self) -> Self {
        Self(if self.0.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            std::net::Ipv6Addr::UNSPECIFIED.into()
        })
    }

    /// Whether this is a wildcard or loopback address. Such an address identifies no one host.
    pub fn is_on_every_host(self) -> bool {
        self.0.is_unspecified() || self.0.is_loopback()
    }

    /// Whether listeners on the two addresses would compete for a port.
    pub fn overlaps(self, other: Self) -> bool {
        let either_is_wildcard = self.0.is_unspecified() || other.0.is_unspecified();
        self == other || (either_is_wildcard && self.0.is_ipv4() == other.0.is_ipv4())
    }
}

impl From<IpAddr> for Ip {
    fn from(address: IpAddr) -> Self {
        Self(address.to_canonical())
    }
}

impl FromStr for Ip {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let fix = "an IPv4 or IPv6 address such as 192.0.2.1 or 2001:db8::1";
        bare.parse::<IpAddr>()
            .map(Self::from)
            .map_err(|_| BadValue::new(text, "an IP address", fix))
    }
}

impl fmt::Display for Ip {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

scalar!(Ip, {"type": "string", "description": "an IPv4 or IPv6 address"});
written_as_text!(Ip);

/// Where a member is: an IP address, or a name that its agent resolves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    Ip(Ip),
    Name(String),
}

impl Address {
    pub fn ip(&self) -> Option<Ip> {
        if let Self::Ip(ip) = self { Some(*ip) } else { None }
    }
}

impl FromStr for Address {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if let Ok(ip) = text.parse() {
            return Ok(Self::Ip(ip));
        }
        // A resolver would read `10.1`, `010.0.0.1` or `0x7f000001` as some other IP address.
        let name = text.to_ascii_lowercase();
        let last = name.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
        let numeric = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        if is_dns_name(&name) && !numeric {
            return Ok(Self::Name(name));
        }
        Err(BadValue::new(text, "an address", "an IPv4 address, an IPv6 address or a host name"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(out),
            Self::Name(name) => name.fmt(out),
        }
    }
}

scalar!(Address, {"type": "string", "description": "an IP address or a host name"});
written_as_text!(Address);

/// `ADDRESS:PORT`, with an IPv6 address in brackets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub address: Address,
    pub port: Port,
}

impl FromStr for Endpoint {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let fix = "ADDRESS:PORT, such as 192.0.2.1:80 or [2001:db8::1]:80";
        let (address, port) = text
            .rsplit_once(':')
            .filter(|(address, _)| !address.contains(':') || address.ends_with(']'))
            .ok_or_else(|| BadValue::new(text, "an address and port", fix))?;
        Ok(Self { address: address.parse()?, port: port.parse()? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.address {
            Address::Ip(ip) => ip.with_port(self.port).fmt(out),
            Address::Name(name) => write!(out, "{name}:{}", self.port),
        }
    }
}

scalar!(Endpoint, {"type": "string", "description": "ADDRESS:PORT"});
written_as_text!(Endpoint);

/// Where to listen: `IP:PORT`, or `:PORT` for every IPv4 address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen {
    pub ip: Ip,
    pub port: Port,
}

impl FromStr for Listen {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if let Some(port) = text.strip_prefix(':').filter(|port| !port.contains(':')) {
            return Ok(Self { ip: Ip(Ipv4Addr::UNSPECIFIED.into()), port: port.parse()? });
        }
        let Endpoint { address, port } = text.parse()?;
        Ok(Self { ip: address.to_string().parse()?, port })
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.ip.with_port(self.port).fmt(out)
    }
}

scalar!(Listen, {"type": "string", "description": "IP:PORT, or :PORT for every IPv4 address"});
written_as_text!(Listen);

/// A network. A bare address stands for itself alone; host bits are cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cidr(IpNet);

impl Cidr {
    pub fn prefix(self) -> u8 {
        self.0.prefix_len()
    }

    pub fn contains(self, ip: Ip) -> bool {
        self.0.contains(&ip.0)
    }

    /// The usable host addresses, without the network and broadcast addresses.
    pub fn hosts(self) -> Option<IpRange> {
        let mut hosts = self.0.hosts();
        let first = hosts.find(|ip| *ip != self.0.network())?;
        Some(IpRange { first: Ip(first), last: Ip(hosts.next_back()?) })
    }

    pub fn first(self) -> Ip {
        Ip(self.0.network())
    }

    pub fn is_ipv4(self) -> bool {
        matches!(self.0, IpNet::V4(_))
    }
}

impl FromStr for Cidr {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let fix = "a CIDR such as 192.0.2.0/24 or 2001:db8::/32";
        network
            .map(|network| Self(network.trunc()))
            .map_err(|_| BadValue::new(text, "a network", fix))
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

scalar!(Cidr, {"type": "string", "description": "a network such as 192.0.2.0/24"});
written_as_text!(Cidr);

/// One port, or `FIRST-LAST` with both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRange(Port, Port);

impl PortRange {
    pub fn contains(self, port: Port) -> bool {
        (self.0..=self.1).contains(&port)
    }
}

impl FromStr for PortRange {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let ends = first.trim().parse().ok().zip(last.trim().parse().ok());
        let fix = "one port, or two in rising order such as 9000-9099";
        (ends.filter(|(first, last)| first <= last).map(|(first, last)| Self(first, last)))
            .ok_or_else(|| BadValue::new(text, "a range of ports", fix))
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.0 == self.1 { self.0.fmt(out) } else { write!(out, "{}-{}", self.0, self.1) }
    }
}

scalar!(PortRange, {"type": ["string", "integer"], "description": "PORT or FIRST-LAST"});
written_as_text!(PortRange);

/// `FIRST-LAST`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpRange {
    pub first: Ip,
    pub last: Ip,
}

impl IpRange {
    pub fn contains(self, ip: Ip) -> bool {
        (self.first..=self.last).contains(&ip)
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = Ip> {
        let range: Option<ipnet::IpAddrRange> = match (self.first.0, self.last.0) {
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                Some(ipnet::Ipv4AddrRange::new(first, last).into())
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                Some(ipnet::Ipv6AddrRange::new(first, last).into())
            }
            _ => None,
        };
        range.into_iter().flatten().map(Ip)
    }
}

impl FromStr for IpRange {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let read = || {
            let (first, last) = text.split_once('-')?;
            Some(Self { first: first.trim().parse().ok()?, last: last.trim().parse().ok()? })
        };
        let fix = "two addresses in rising order, such as 192.0.2.100-192.0.2.199";
        read()
            .filter(|range| range.iter().next().is_some())
            .ok_or_else(|| BadValue::new(text, "a range", fix))
    }
}

impl fmt::Display for IpRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", self.first, self.last)
    }
}

scalar!(IpRange, {"type": "string", "description": "FIRST-LAST"});
written_as_text!(IpRange);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_has_one_spelling() {
        for (given, stored) in [
            ("[0:0::1]:80", "[::1]:80"),
            ("[::ffff:10.0.0.1]:80", "10.0.0.1:80"),
            ("App.Example:8080", "app.example:8080"),
        ] {
            assert_eq!(given.parse::<Endpoint>().unwrap().to_string(), stored);
        }
    }

    #[test]
    fn mistyped_addresses_are_not_taken_for_host_names() {
        for bad in
            ["10.0.0.256:80", "10.1:80", "0x7f000001:80", "::1:80", "a b:80", "a:0", "a", ":80"]
        {
            assert!(bad.parse::<Endpoint>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_wildcard_overlaps_its_own_family() {
        let overlaps = |a: &str, b: &str| a.parse::<Ip>().unwrap().overlaps(b.parse().unwrap());
        assert!(overlaps("0.0.0.0", "127.0.0.1") && overlaps("::1", "::"));
        assert!(!overlaps("::", "127.0.0.1") && !overlaps("127.0.0.1", "127.0.0.2"));
    }
}
