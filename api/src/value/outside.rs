//! What the plugin asks others about: where a pool's members are, and the names on a certificate.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use reqwest::Url;

use super::string::{is_dns_name, is_line};
use super::{BadValue, DomainName, Port};

/// Where a pool finds its members.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MemberSource {
    /// Every A and AAAA record of the name.
    Dns(DomainName, Port),
    Srv(DomainName),
    /// A list in the format of Prometheus's `file_sd`.
    File(PathBuf),
    /// The same, as for `http_sd`.
    Url(Url),
}

impl MemberSource {
    /// Whether it makes the plugin read what only the plugin may be able to reach.
    pub fn needs_admin(&self) -> bool {
        matches!(self, Self::File(_) | Self::Url(_))
    }
}

impl FromStr for MemberSource {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let refuse = |fix: &str| BadValue::new(text, "a source of members", fix);
        let (kind, rest) = text.split_once(':').filter(|_| is_line(text, 1024)).unwrap_or_default();
        match (kind.to_lowercase().as_str(), rest.rsplit_once(':')) {
            ("dns", Some((name, port))) => Ok(Self::Dns(name.parse()?, port.parse()?)),
            ("srv", _) => rest.parse().map(Self::Srv),
            ("file", _) if rest.starts_with('/') => Ok(Self::File(rest.into())),
            ("file", _) => Err(refuse("the whole path, as in file:/etc/lbd/web.json")),
            ("http" | "https", _) => match Url::parse(text) {
                // Everyone who can list the pool would see it.
                Ok(url) if url.password().is_some() => {
                    Err(BadValue::from_text("the URL holds a password; leave that out"))
                }
                parsed => {
                    parsed.map(Self::Url).map_err(|error| refuse(&format!("a valid URL ({error})")))
                }
            },
            _ => Err(refuse("dns:NAME:PORT, srv:NAME, file:PATH or a URL")),
        }
    }
}

impl fmt::Display for MemberSource {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Dns(name, port) => write!(out, "dns:{name}:{port}"),
            Self::Srv(name) => write!(out, "srv:{name}"),
            Self::File(path) => write!(out, "file:{}", path.display()),
            Self::Url(url) => url.fmt(out),
        }
    }
}

scalar!(MemberSource, {"type": "string", "examples": ["dns:app.example.org:8080", "srv:web.service.consul"]});
written_as_text!(MemberSource);

/// A name that a public authority can put on a certificate, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AcmeName(String);

impl AcmeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_wildcard(&self) -> bool {
        self.0.starts_with("*.")
    }

    /// Whether a certificate for `names` is valid for this one.
    pub fn is_among<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> bool {
        let domain = self.0.split_once('.').map(|(_, domain)| domain);
        names.any(|it| {
            let wildcard = it.strip_prefix("*.").zip(domain);
            it.eq_ignore_ascii_case(&self.0)
                || wildcard.is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
        })
    }
}

impl FromStr for AcmeName {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let bare = name.strip_prefix("*.").unwrap_or(&name);
        let has_domain =
            bare.rsplit_once('.').is_some_and(|(_, last)| last.contains(char::is_alphabetic));
        if !is_dns_name(bare) || !has_domain || bare.contains('_') || name.len() > 253 {
            let fix =
                "one such as example.org or *.example.org, with other alphabets in their xn-- form";
            return Err(BadValue::new(text, "a public DNS name", fix));
        }
        Ok(Self(name))
    }
}

impl fmt::Display for AcmeName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.0)
    }
}

scalar!(AcmeName, {"type": "string", "examples": ["example.org", "*.example.org"]});
written_as_text!(AcmeName);
