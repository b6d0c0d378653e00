//! Reaching a plugin on another host: where it is, whom to trust, and the token to show.

mod pin;
pub(crate) mod servers;
pub mod token;

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::failure::no_reply;
use crate::text::root_cause;
use crate::value::{BadValue, Secret, scalar, written_as_text};
use crate::{Error, ErrorKind, Result, files};

pub use servers::PLUGINS_HEADER;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A peer that acknowledges nothing for this long is treated as dead.
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(5);

#[allow(deprecated, reason = "the other provider adds post-quantum ciphers, and a large C build")]
pub fn crypto() -> CryptoProvider {
    use rustls::crypto::ring::{default_provider, kx_group};
    // By default P-384 comes first, and it costs the plugin more than the rest of the handshake.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..default_provider() }
}

/// `https://HOST:PORT`
#[derive(Clone, Debug, PartialEq)]
pub struct Server(Url);

impl FromStr for Server {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let url = Url::parse(&if text.contains("://") {
            text.to_owned()
        } else {
            format!("https://{text}")
        });
        let url = url.ok().filter(|url| {
            url.scheme() == "https" && url.username().is_empty() && url.password().is_none()
        });
        url.map(Self).ok_or_else(|| {
            BadValue::new(text, "a server", "a URL such as https://lb.example.org:7443")
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

scalar!(Server, {"type": "string"});
written_as_text!(Server);

impl Server {
    pub(crate) fn endpoint(&self) -> String {
        format!("{self}/rpc")
    }

    pub(crate) fn explain(&self, error: &reqwest::Error) -> Error {
        let cause = root_cause(error);
        if cause.contains("invalid peer certificate") {
            Error::new(ErrorKind::Forbidden, format!("cannot trust {self}: {cause}"))
                .hint("use a token that this plugin issued, or its authority as --ca-file")
        } else if error.is_connect() {
            Error::new(ErrorKind::Unavailable, format!("cannot connect to {self}: {cause}"))
                .hint("check the URL, and that lbd runs there with --listen")
        } else {
            no_reply(format!("no reply from {self}: {cause}"))
        }
    }
}

#[derive(Clone, Debug)]
pub struct Remote {
    /// The plugins' URLs. Any one of them can take a request.
    pub servers: Vec<Server>,
    pub token: Secret,
    /// Certificate authorities to trust instead of the one whose hash is in the token.
    pub authorities: Vec<CertificateDer<'static>>,
}

/// The token in `file`, or else the one that was given directly.
pub fn read_token(given: Option<String>, file: Option<&Path>) -> Result<Option<Secret>> {
    let read = |file: &Path| {
        files::read_text(file, 4096).map_err(|problem| {
            Error::invalid("token_file", format!("{}: {problem}", file.display()))
        })
    };
    let text = file.map(read).transpose()?.or(given);
    Ok(text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()).map(Secret::from))
}

impl Remote {
    pub fn new(
        servers: Vec<Server>,
        token: Option<Secret>,
        ca_file: Option<&Path>,
    ) -> Result<Self> {
        let refuse = |problem| {
            Error::new(ErrorKind::Forbidden, problem)
                .hint("give one from `lbctl token create` or `lbctl agent token`, in LBCTL_TOKEN or --token-file")
        };
        let token = token.ok_or_else(|| refuse("a server needs a token"))?;
        token::pin(&token)
            .ok_or_else(|| refuse("the token is cut short, or is not one of lbctl's"))?;
        let read = |file: &Path| {
            let bad = |problem: String| {
                Error::invalid("ca_file", format!("{}: {problem}", file.display()))
                    .hint("`lbctl token ca` prints the right one")
            };
            let text = files::read_text(file, 1 << 20).map_err(bad)?;
            let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect();
            if found.is_empty() {
                Err(bad("it holds no PEM certificate".into()))
            } else {
                Ok(found)
            }
        };
        Ok(Self { servers, token, authorities: ca_file.map(read).transpose()?.unwrap_or_default() })
    }

    pub fn http(&self) -> Result<reqwest::ClientBuilder> {
        let crypto = Arc::new(crypto());
        let algorithms = crypto.signature_verification_algorithms;
        let tls = ClientConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()
            .map_err(Error::internal)?;
        let tls = if self.authorities.is_empty() {
            let pin = token::pin(&self.token).unwrap_or_default().to_owned();
            tls.dangerous()
                .with_custom_certificate_verifier(Arc::new(pin::Pinned { pin, algorithms }))
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.authorities.iter().cloned());
            tls.with_root_certificates(roots)
        };
        Ok(reqwest::Client::builder()
            .tls_backend_preconfigured(tls.with_no_client_auth())
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            // Shorter than the server's, so that a request never meets a closing connection.
            .pool_idle_timeout(Duration::from_secs(15))
            .tcp_keepalive(KEEPALIVE_TIMEOUT)
            .tcp_keepalive_interval(Duration::from_secs(1))
            .tcp_user_timeout(KEEPALIVE_TIMEOUT))
    }
}
