//! Values for tuning a proxy, and for what it says to members.

use std::fmt;
use std::str::FromStr;

use super::string::string;
use super::{BadValue, DomainName, Pattern};

fn parse_bytes(text: &str) -> Option<u64> {
    let lower = text.to_ascii_lowercase();
    let (number, unit) =
        lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let unit = match unit.trim() {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(unit)
}

/// An amount of disk space, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct DiskSize(u64);

impl DiskSize {
    pub fn get(self) -> u64 {
        self.0
    }
}

impl FromStr for DiskSize {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let size = parse_bytes(text).filter(|bytes| (1 << 20..=1 << 40).contains(bytes));
        size.map(Self).ok_or_else(|| BadValue::new(text, "a size", "one from 1m to 1024g"))
    }
}

scalar!(DiskSize, {"type": ["integer", "string"], "examples": ["1g"]});

/// The size of a proxy's buffers, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct BufferSize(u32);

impl BufferSize {
    pub const DEFAULT: Self = Self(16 << 10);

    pub fn get(self) -> u32 {
        self.0
    }

    /// The longest page that fits beside its headers.
    pub fn longest_page(self) -> usize {
        self.0 as usize - 1384
    }
}

impl FromStr for BufferSize {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        parse_bytes(text)
            .and_then(|bytes| u32::try_from(bytes).ok())
            .filter(|bytes| (Self::DEFAULT.0..=1 << 20).contains(bytes))
            .map(Self)
            .ok_or_else(|| BadValue::new(text, "a buffer size", "one from 16k to 1m, such as 64k"))
    }
}

scalar!(BufferSize, {"type": ["integer", "string"], "examples": ["64k"]});

/// The server name that a pool sends to its members, and expects in their certificates.
#[derive(Clone, Debug, PartialEq)]
pub enum MemberSni {
    /// A member's own host name. For a member that is an address, the client's.
    Member,
    Client,
    /// The name in each request's Host header.
    Host,
    None,
    Name(DomainName),
}

impl FromStr for MemberSni {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "member" => Self::Member,
            "client" => Self::Client,
            "host" => Self::Host,
            "none" => Self::None,
            name => Self::Name(name.parse()?),
        })
    }
}

impl fmt::Display for MemberSni {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Member => "member",
            Self::Client => "client",
            Self::Host => "host",
            Self::None => "none",
            Self::Name(name) => name.as_str(),
        })
    }
}

scalar!(MemberSni, {"type": "string", "description": "a DNS name, or member, client, host or none"});
written_as_text!(MemberSni);

fn unescape(text: &str) -> Option<Vec<u8>> {
    let (mut bytes, mut rest) = (Vec::new(), text.bytes());
    while let Some(byte) = rest.next() {
        bytes.push(match (byte == b'\\').then(|| rest.next()) {
            None => byte,
            Some(Some(b'r')) => b'\r',
            Some(Some(b'n')) => b'\n',
            Some(Some(b't')) => b'\t',
            Some(Some(b'\\')) => b'\\',
            Some(Some(b'x')) => {
                u8::from_str_radix(str::from_utf8(&[rest.next()?, rest.next()?]).ok()?, 16).ok()?
            }
            Some(_) => return None,
        });
    }
    Some(bytes)
}

string!(
    /// What a check sends or expects.
    Payload,
    "text for a check",
    r"1 to 2048 bytes, with a backslash only in \r, \n, \t, \\ and \xHH",
    |text| (1..=2048).contains(&text.len()) && unescape(text).is_some()
);

impl Payload {
    pub fn bytes(&self) -> Vec<u8> {
        unescape(self.as_str()).unwrap_or_default()
    }
}

/// One step of a TCP check.
#[derive(Clone, Debug, PartialEq)]
pub enum CheckStep {
    Send(Payload),
    Expect(Payload),
    /// A regex that the answer must match.
    Match(Pattern),
}

impl FromStr for CheckStep {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let refuse = |fix: String| BadValue::new(text, "a step of a check", fix);
        match text.split_once(' ') {
            Some(("send", text)) => text.parse().map(Self::Send),
            Some(("expect", text)) => text.parse().map(Self::Expect),
            Some(("match", regex)) => match pcre2::bytes::Regex::new(regex) {
                Ok(_) => regex.parse().map(Self::Match),
                Err(error) => Err(refuse(format!("a PCRE regex ({error})"))),
            },
            _ => Err(refuse("`send TEXT`, `expect TEXT` or `match REGEX`".into())),
        }
    }
}

impl fmt::Display for CheckStep {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Send(text) => write!(out, "send {text}"),
            Self::Expect(text) => write!(out, "expect {text}"),
            Self::Match(regex) => write!(out, "match {regex}"),
        }
    }
}

scalar!(CheckStep, {"type": "string", "examples": ["send PING\\r\\n", "expect +PONG"]});
written_as_text!(CheckStep);
