//! The TLS options that `bind` lines, `server` lines and the global section share.

use std::path::{Path, PathBuf};

use lbctl_api::model::{Alpn, TlsVersion};
use lbctl_api::value::Ciphers;

use super::entries::{Entry, set};
use super::host::Host;
use super::read::words::checked;

/// Where Debian and its relatives keep what HAProxy calls `@system-ca`.
const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";

pub type Words<'a, 'b> = &'b mut dyn Iterator<Item = &'a str>;

pub fn value<'a>(option: &str, words: Words<'a, '_>) -> Result<&'a str, String> {
    words.next().ok_or(format!("{option} needs a value"))
}

#[derive(Clone, Default, PartialEq)]
pub struct Handshake {
    oldest: Option<TlsVersion>,
    newest: Option<TlsVersion>,
    barred: Vec<TlsVersion>,
    ciphers: Option<String>,
    suites: Option<String>,
    pub alpn: Option<Vec<Alpn>>,
    pub has_no_tickets: bool,
    pub is_strict: bool,
    pub prefers_client_ciphers: bool,
}

/// The version in a word such as `no-tlsv11`.
fn version(word: &str) -> Option<TlsVersion> {
    let names = ["sslv3", "tlsv10", "tlsv11", "tlsv12", "tlsv13"];
    names.iter().zip(TlsVersion::ALL).find(|(name, _)| **name == word).map(|(_, it)| *it)
}

impl Handshake {
    /// Returns whether `option` is one of the handshake's.
    pub fn take(&mut self, option: &str, words: Words) -> Result<bool, String> {
        match (option, option.split_once('-').and_then(|(verb, it)| Some((verb, version(it)?)))) {
            (_, Some(("no", version))) => self.barred.push(version),
            (_, Some(("force", version))) => {
                (self.oldest, self.newest) = (Some(version), Some(version))
            }
            ("ssl-min-ver", _) => self.oldest = Some(checked(value(option, words)?)?),
            ("ssl-max-ver", _) => self.newest = Some(checked(value(option, words)?)?),
            ("ciphers", _) => self.ciphers = Some(value(option, words)?.replace([',', ' '], ":")),
            ("ciphersuites", _) => self.suites = Some(value(option, words)?.into()),
            ("alpn", _) => {
                self.alpn =
                    Some(value(option, words)?.split(',').map(checked).collect::<Result<_, _>>()?)
            }
            ("no-alpn", _) => self.alpn = Some(vec![Alpn::Http1_1]),
            ("no-tls-tickets", _) => self.has_no_tickets = true,
            ("strict-sni", _) => self.is_strict = true,
            ("prefer-client-ciphers", _) => self.prefers_client_ciphers = true,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The versions and ciphers. HAProxy's default ciphers are OpenSSL's, which are more than ours.
    pub fn fields(&self) -> Result<Entry, String> {
        let newest = self.newest.unwrap_or(TlsVersion::V1_3);
        let oldest = self.oldest.unwrap_or(TlsVersion::V1_2.min(newest)).max(TlsVersion::V1_0);
        // HAProxy ignores the `no-` options beside a range.
        let has_range = self.oldest.or(self.newest).is_some();
        let is_allowed = |it: &&TlsVersion| {
            (oldest..=newest).contains(*it) && (has_range || !self.barred.contains(it))
        };
        let versions: Vec<_> = TlsVersion::ALL.iter().filter(is_allowed).copied().collect();
        let lists = [self.ciphers.as_deref().unwrap_or("DEFAULT")]
            .into_iter()
            .chain(self.suites.as_deref());
        let mut fields = Entry::new();
        set!(fields,
            "tls_versions": Some(versions).filter(|it| *it != lbctl_api::model::DEFAULT_TLS_VERSIONS),
            "tls_ciphers": checked::<Ciphers>(&lists.collect::<Vec<_>>().join(":"))?,
        );
        Ok(fields)
    }
}

/// The files of each key pair that `crt` names. It may name a directory, and a key may lie beside its
/// certificate.
pub fn key_pairs(name: &str, base: &Path, host: &Host) -> Result<Vec<Vec<PathBuf>>, String> {
    if name.starts_with('@') {
        return Err("lbctl reads no crt-store".into());
    }
    let path = host.path(base.join(name));
    let mut files = host.files_in(&path).unwrap_or_else(|| Ok(vec![path.clone()]))?;
    files.retain(|it| {
        *it == path
            || it
                .extension()
                .is_none_or(|end| ["key", "issuer", "ocsp", "sctl"].iter().all(|it| end != *it))
    });
    if files.is_empty() {
        return Err(format!("{} holds no certificate", path.display()));
    }
    let with_key = |file: PathBuf| {
        let key = Some(file.with_added_extension("key")).filter(|it| host.exists(it));
        [file].into_iter().chain(key).collect()
    };
    Ok(files.into_iter().map(with_key).collect())
}

/// The files that `ca-file` or `crl-file` names.
pub fn trusted(name: &str, base: &Path, host: &Host) -> Result<Vec<PathBuf>, String> {
    let path = host.path(base.join(if name == "@system-ca" { SYSTEM_AUTHORITIES } else { name }));
    host.files_in(&path).unwrap_or(Ok(vec![path]))
}
