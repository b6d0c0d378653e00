//! TLS towards clients and towards members: the settings, and their HAProxy options.

use super::files::certificate_list;
use lbctl_api::model::*;
use lbctl_api::value::{MemberSni, Whole};
use serde::{Deserialize, Serialize};

/// The variable for the server name that the client sent. It survives a relay.
pub const SNI: &str = "sess.sni";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Termination {
    handshake: Handshake,
    pub key_pairs: Vec<CertificateId>,
    clients: ClientAuthentication,
    trust: Trust,
    pub hsts: Option<String>,
    #[serde(default)]
    has_no_tickets: bool,
    #[serde(default)]
    is_strict: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encryption {
    handshake: Handshake,
    key_pair: Option<CertificateId>,
    trust: Trust,
    #[serde(default)]
    name: Option<MemberSni>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Trust {
    authority: Option<CertificateId>,
    revocations: Option<CertificateId>,
}

pub fn pem_file(id: CertificateId) -> String {
    format!("{id}.pem")
}

impl Trust {
    fn options(self) -> impl Iterator<Item = String> {
        [("ca-file", self.authority), ("crl-file", self.revocations)]
            .into_iter()
            .filter_map(|(option, id)| Some(format!("{option} {}", pem_file(id?))))
    }
}

fn options(Handshake { versions, ciphers, alpn }: &Handshake, offers_alpn: bool) -> Vec<String> {
    let version = |version: &TlsVersion| {
        if *version == TlsVersion::V1_0 { "TLSv1.0" } else { version.as_str() }
    };
    let (suites, older): (Vec<_>, Vec<_>) =
        ciphers.split(':').partition(|name| name.starts_with("TLS_"));
    let alpn: Vec<_> =
        alpn.iter().filter(|_| offers_alpn).map(|protocol| protocol.as_str()).collect();
    let ends = [versions.first(), versions.last()]
        .map(|end| end.map(version).unwrap_or_default().to_owned());
    let values = ends.into_iter().chain([older.join(":"), suites.join(":"), alpn.join(",")]);
    let named =
        ["ssl-min-ver", "ssl-max-ver", "ciphers", "ciphersuites", "alpn"].into_iter().zip(values);
    named
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name} {value}"))
        .collect()
}

impl Termination {
    pub fn new(listener: &Listener) -> Option<Self> {
        let flag = |is_on: bool, text| if is_on { text } else { "" };
        let hsts = |Whole(age)| {
            format!(
                "max-age={age}{}{}",
                flag(listener.hsts_include_subdomains, "; includeSubDomains"),
                flag(listener.hsts_preload, "; preload")
            )
        };
        Some(Self {
            handshake: listener.handshake()?,
            key_pairs: listener
                .key_pairs()
                .collect::<indexmap::IndexSet<_>>()
                .into_iter()
                .collect(),
            clients: listener.client_authentication,
            trust: Trust {
                authority: listener.client_ca_tls_container_ref,
                revocations: listener.client_crl_container_ref,
            },
            hsts: listener.hsts_max_age.map(hsts),
            has_no_tickets: listener.no_tls_tickets,
            is_strict: listener.strict_sni,
        })
    }

    pub fn certificates(&self) -> impl Iterator<Item = CertificateId> {
        self.key_pairs.iter().copied().chain(self.trust.authority).chain(self.trust.revocations)
    }

    /// The text of the crt-list file.
    pub fn list(&self) -> String {
        self.key_pairs.iter().map(|id| pem_file(*id) + "\n").collect()
    }

    /// The sample for the result of verifying a client's certificate. An invalid one ends the handshake,
    /// but the gaps that a revocation list is forgiven would still show.
    pub fn verify_result(&self) -> &'static str {
        if self.trust.revocations.is_some() { "int(0)" } else { "ssl_c_verify" }
    }

    pub fn bind_options(&self, listener: ListenerId, is_standalone: bool) -> String {
        let mut words = vec![match self.key_pairs.as_slice() {
            [only] if is_standalone => format!(" ssl crt {}", pem_file(*only)),
            _ => format!(" ssl crt-list {}", certificate_list(listener)),
        }];
        words.extend(self.has_no_tickets.then(|| "no-tls-tickets".into()));
        words.extend(self.is_strict.then(|| "strict-sni".into()));
        words.extend(options(&self.handshake, true).into_iter().chain(self.trust.options()));
        // OpenSSL wants a current list for each link of a chain, and without one would refuse everybody.
        // It still refuses what an expired list names.
        words.extend(
            self.trust.revocations.map(|_| "ca-ignore-err 3,12 crt-ignore-err 3,12".into()),
        );
        words.extend(match self.clients {
            ClientAuthentication::None => None,
            ClientAuthentication::Optional => Some("verify optional".into()),
            ClientAuthentication::Mandatory => Some("verify required".into()),
        });
        words.join(" ")
    }

    pub fn asks_for_certificates(&self) -> bool {
        self.clients != ClientAuthentication::None
    }
}

impl Encryption {
    pub fn new(pool: &Pool) -> Option<Self> {
        let trust =
            Trust { authority: pool.ca_tls_container_ref, revocations: pool.crl_container_ref };
        let mut handshake = pool.handshake()?;
        if pool.http2 {
            handshake.alpn = vec![Alpn::H2];
        }
        Some(Self {
            handshake,
            key_pair: pool.tls_container_ref,
            trust,
            name: pool.member_sni.clone(),
        })
    }

    pub fn certificates(&self) -> impl Iterator<Item = CertificateId> {
        [self.key_pair, self.trust.authority, self.trust.revocations].into_iter().flatten()
    }

    pub fn sends_own_names(&self) -> bool {
        self.name == Some(MemberSni::Member)
    }

    /// The name that a server always gets, in traffic and in checks. `own` is its member's host name.
    pub fn fixed_name<'a>(&'a self, own: Option<&'a str>) -> Option<&'a str> {
        if let Some(MemberSni::Name(name)) = &self.name {
            Some(name.as_str())
        } else {
            own.filter(|_| self.sends_own_names())
        }
    }

    /// Offers ALPN only for HTTP, because other traffic is forwarded unchanged.
    pub fn server_options(&self, is_http: bool, own_name: Option<&str>) -> Vec<String> {
        let mut words = vec![format!(
            "ssl verify {}",
            if self.trust.authority.is_some() { "required" } else { "none" }
        )];
        words.extend(match self.fixed_name(own_name) {
            Some(name) => Some(format!("sni str({name}) verifyhost {name}")),
            None if self.name == Some(MemberSni::Host) => {
                Some("sni req.hdr(host),field(1,:)".into())
            }
            None => (self.name != Some(MemberSni::None)).then(|| format!("sni var({SNI})")),
        });
        words.extend(options(&self.handshake, is_http).into_iter().chain(self.trust.options()));
        words.extend(self.key_pair.map(|id| format!("crt {}", pem_file(id))));
        words
    }
}
