//! Certificates, and the TLS settings that listeners and pools share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::field::{self, long, resource};
use super::*;
use crate::Result;
use crate::fields::Fields;
use crate::text::plain;
use crate::value::*;

words!(CertificateKind, "a kind of certificate" {
    /// A certificate, its chain and its key.
    KeyPair = "KEY_PAIR",
    Authority = "CA",
    Revocations = "CRL",
});

words!(#[derive(Default)] ClientAuthentication, "a kind of client authentication" {
    #[default]
    None = "NONE",
    Optional = "OPTIONAL",
    Mandatory = "MANDATORY" | "REQUIRED",
});

words!(TlsVersion, "a TLS version" {
    Ssl3 = "SSLv3",
    V1_0 = "TLSv1" | "TLSv1.0" | "1.0" | "1",
    V1_1 = "TLSv1.1" | "1.1",
    V1_2 = "TLSv1.2" | "1.2",
    V1_3 = "TLSv1.3" | "1.3",
});

words!(Alpn, "an ALPN protocol" {
    H2 = "h2",
    Http1_1 = "http/1.1",
    Http1_0 = "http/1.0",
});

pub const DEFAULT_TLS_VERSIONS: [TlsVersion; 2] = [TlsVersion::V1_2, TlsVersion::V1_3];
pub const DEFAULT_CIPHERS: &str = "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256:\
    ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256:ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-RSA-AES256-GCM-SHA384:\
    ECDHE-ECDSA-CHACHA20-POLY1305:ECDHE-RSA-CHACHA20-POLY1305";
/// How long before expiry to warn. Certbot renews with 30 days left, so a certificate this close to
/// expiry has missed a renewal.
pub const EXPIRY_WARNING: Span = Span::from_millis(14 * 86_400_000);

/// The name of whoever signs the certificate that stands in until an authority has issued one.
pub const PLACEHOLDER_NAME: &str = "lbd placeholder";
/// Where an authority asks for the answer to an HTTP challenge. The challenge's token follows.
pub const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

/// Whether `text` has the form `TOKEN.THUMBPRINT`, which is safe in a map and a runtime command.
pub fn is_challenge_answer(text: &str) -> bool {
    let is_word = |it: &str| {
        (1..=256).contains(&it.len())
            && it.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    text.split_once('.').is_some_and(|(token, key)| is_word(token) && is_word(key))
}

/// The fields of listeners and pools that name certificates, and the kind that each takes.
#[deprecated(note = "use `certificate_fields`")]
pub const CERTIFICATE_FIELDS: [(&str, CertificateKind); 7] = [
    ("default_tls_container_ref", CertificateKind::KeyPair),
    ("sni_container_refs", CertificateKind::KeyPair),
    ("client_ca_tls_container_ref", CertificateKind::Authority),
    ("client_crl_container_ref", CertificateKind::Revocations),
    ("tls_container_ref", CertificateKind::KeyPair),
    ("ca_tls_container_ref", CertificateKind::Authority),
    ("crl_container_ref", CertificateKind::Revocations),
];

/// Every field that names certificates, and the kind of certificate that it takes.
pub fn certificate_fields() -> impl Iterator<Item = (&'static str, CertificateKind)> {
    let fields = Kind::ALL.iter().flat_map(|kind| kind.fields());
    fields.filter_map(|field| Some((field.name, field.certificate_kind?)))
}

/// Replaces each value that names a certificate, such as a name with its id.
pub fn map_certificates(
    fields: &mut Fields,
    mut map: impl FnMut(&str, &str) -> Result<String>,
) -> Result<()> {
    for (field, _) in certificate_fields() {
        let values = match fields.0.get_mut(field) {
            None | Some(Value::Null) => continue,
            Some(Value::Array(items)) => items.as_mut_slice(),
            Some(one) => std::slice::from_mut(one),
        };
        for value in values {
            *value = map(field, &plain(value))?.into();
        }
    }
    Ok(())
}

pub type CertificateId = Id<Certificate>;

resource! {
    /// A certificate's details. Its PEM text is stored separately, so no reply can contain a key.
    Certificate [.fixed()] {
        /// The contents: a certificate with its key, a certificate authority, or a revocation list.
        pub kind as "type": CertificateKind => fixed(),
        /// The subject that the certificate was issued to.
        pub subject: Text => fixed(),
        /// The certificate authority that issued the certificate.
        pub issuer: Text => fixed(),
        /// The host names and addresses that the certificate is valid for.
        pub names: Vec<Text> => fixed(),
        /// The earliest expiry time of anything in the PEM text.
        pub expires_at: Option<Timestamp> => fixed(),
        /// The SHA-256 hash of the certificates in the PEM text, in order.
        pub fingerprint: Text => fixed(),
        /// The names that lbd gets it for from the ACME authority, and renews it for.
        #[serde(default)]
        pub acme: Vec<AcmeName> => plugin_only(),
        /// Prove the names through DNS, as wildcards always are. Only administrators may.
        #[serde(default)]
        pub acme_dns: bool => plugin_only(),
        /// Whether lbd made it for a listener's `acme`, and removes it once no listener asks for it.
        #[serde(default)]
        pub is_for_listeners: bool => fixed().plugin_only(),
    }
}

impl Certificate {
    pub fn is_placeholder(&self) -> bool {
        self.issuer.as_str().strip_prefix("CN=") == Some(PLACEHOLDER_NAME)
    }

    /// Whether the authority has yet to vouch for a name in `acme`.
    pub fn lacks_names(&self) -> bool {
        let has = |name: &AcmeName| name.is_among(self.names.iter().map(Text::as_str));
        !self.acme.is_empty() && (self.is_placeholder() || !self.acme.iter().all(has))
    }

    pub fn is_proved_by_dns(&self) -> bool {
        self.acme_dns || self.acme.iter().any(AcmeName::is_wildcard)
    }

    /// Returns whether the certificate has expired, and a message. `None` unless it has expired or
    /// expires soon.
    pub fn expiry(&self, now: Timestamp) -> Option<(bool, String)> {
        // One that renews itself may live only six days, and shows a problem if renewing fails.
        let horizon = if self.acme.is_empty() { now.plus(EXPIRY_WARNING) } else { now };
        let at = self.expires_at.filter(|at| *at <= horizon)?;
        Some((at <= now, format!("{} at {at}", if at <= now { "expired" } else { "expires" })))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CertificateDetail {
    /// The listeners and pools that use the certificate, as `loadbalancer/name`.
    pub used_by: Vec<String>,
}

/// The TLS versions, ciphers and protocols of a listener or pool, with defaults filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handshake {
    pub versions: Vec<TlsVersion>,
    pub ciphers: String,
    pub alpn: Vec<Alpn>,
}

impl Handshake {
    fn new(
        versions: &Option<Vec<TlsVersion>>,
        ciphers: &Option<Ciphers>,
        alpn: &Option<Vec<Alpn>>,
    ) -> Self {
        let mut versions = versions.clone().unwrap_or(DEFAULT_TLS_VERSIONS.into());
        versions.sort();
        versions.dedup();
        let mut ciphers = ciphers.as_ref().map_or(DEFAULT_CIPHERS, Ciphers::as_str).to_owned();
        // Names for TLS 1.3 alone would leave older versions to OpenSSL's own list, which is weaker.
        if ciphers.split(':').all(|name| name.starts_with("TLS_")) {
            DEFAULT_CIPHERS
                .split(':')
                .filter(|name| !name.starts_with("TLS_"))
                .for_each(|name| ciphers += &format!(":{name}"));
        }
        Self { versions, ciphers, alpn: alpn.clone().unwrap_or(Alpn::ALL.into()) }
    }
}

impl Listener {
    pub fn handshake(&self) -> Option<Handshake> {
        // What follows TLS on a TCP listener need not be HTTP.
        let alpn = self.alpn_protocols.clone().or((!self.protocol.is_http()).then(Vec::new));
        self.ends_tls().then(|| Handshake::new(&self.tls_versions, &self.tls_ciphers, &alpn))
    }

    /// The listener's certificates, with the default certificate first.
    pub fn key_pairs(&self) -> impl Iterator<Item = CertificateId> {
        self.default_tls_container_ref
            .iter()
            .chain(&self.sni_container_refs)
            .chain(&self.acme_certificates)
            .copied()
    }

    pub fn certificates(&self) -> impl Iterator<Item = CertificateId> {
        self.key_pairs()
            .chain(self.client_ca_tls_container_ref)
            .chain(self.client_crl_container_ref)
    }
}

impl Pool {
    pub fn handshake(&self) -> Option<Handshake> {
        self.tls_enabled
            .then(|| Handshake::new(&self.tls_versions, &self.tls_ciphers, &self.alpn_protocols))
    }

    pub fn certificates(&self) -> impl Iterator<Item = CertificateId> {
        [self.tls_container_ref, self.ca_tls_container_ref, self.crl_container_ref]
            .into_iter()
            .flatten()
    }
}

impl Spec for Certificate {
    const KIND: Kind = Kind::Certificate;
    type Detail = CertificateDetail;
    type CreateParams = NewCertificate;

    fn parent(&self) -> Option<Uuid> {
        None
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NewCertificate {
    pub project_id: Option<Project>,
    /// Certificates and a key, authorities, or revocation lists, in any order.
    pub pem: Option<Secret>,
    /// In an update: ask the ACME authority for a new certificate now.
    pub renew: bool,
}
