//! The flags about TLS and the rest of a front door, which `listener` and `pool` share.

use clap::Args;
use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::model::ClientAuthentication;
use serde::Serialize;

use super::flags::given;

#[derive(Args, Serialize)]
pub struct Front {
    /// End TLS with this certificate; repeat to serve more names by SNI
    #[arg(long, value_name = "CERT")]
    #[serde(skip)]
    pub cert: Vec<String>,
    /// Verify clients' certificates against this authority
    #[arg(long = "client-ca", value_name = "CERT")]
    client_ca_tls_container_ref: Option<String>,
    /// none, optional or mandatory [default: mandatory when --client-ca is given]
    #[arg(long = "client-auth", value_name = "MODE")]
    client_authentication: Option<String>,
    /// Refuse the clients on this revocation list
    #[arg(long = "client-crl", value_name = "CERT")]
    client_crl_container_ref: Option<String>,
    /// Tell browsers to insist on HTTPS for this long, such as 365d
    #[arg(long = "hsts", alias = "hsts-max-age", value_name = "DURATION", value_parser = seconds)]
    hsts_max_age: Option<u64>,
    /// And for all subdomains
    #[arg(
        long, num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_name = "BOOL", hide_possible_values = true
    )]
    hsts_include_subdomains: Option<bool>,
    /// And allow browsers to ship that
    #[arg(
        long, num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_name = "BOOL", hide_possible_values = true
    )]
    hsts_preload: Option<bool>,
    /// What each client address may send, such as 100/10s; the rest get 429
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<String>,
    /// Keep recent requests for `lbctl logs`; --access-log=false stops that
    #[arg(
        long, num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_name = "BOOL", hide_possible_values = true
    )]
    access_log: Option<bool>,
}

fn seconds(text: &str) -> Result<u64, humantime::DurationError> {
    text.parse().or_else(|_| humantime::parse_duration(text).map(|time| time.as_secs()))
}

impl Front {
    pub fn fields(&self) -> Result<Fields> {
        let mut fields = given(self)?;
        if let Some((first, others)) = self.cert.split_first() {
            fields.set("default_tls_container_ref", first)?;
            fields.set("sni_container_refs", others)?;
        }
        if self.client_ca_tls_container_ref.is_some() {
            fields.set_default("client_authentication", ClientAuthentication::Mandatory)?;
        }
        Ok(fields)
    }
}

#[derive(Args, Serialize)]
pub struct Handshake {
    /// [default: TLSv1.2,TLSv1.3]
    #[arg(long, value_name = "VERSION,...", value_delimiter = ',')]
    tls_versions: Vec<String>,
    /// OpenSSL's names, joined by colons [default: forward secrecy and AEAD alone]
    #[arg(long, value_name = "LIST")]
    tls_ciphers: Option<String>,
    /// [default: h2,http/1.1,http/1.0]
    #[arg(long = "alpn", value_name = "PROTOCOL,...", value_delimiter = ',')]
    alpn_protocols: Vec<String>,
}

#[derive(Args, Serialize)]
pub struct Back {
    /// Speak TLS to the members; --tls=false stops that
    #[arg(
        long = "tls", num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_name = "BOOL", hide_possible_values = true
    )]
    #[arg(default_value_if(
        "ca_tls_container_ref",
        clap::builder::ArgPredicate::IsPresent,
        "true"
    ))]
    tls_enabled: Option<bool>,
    /// Speak TLS to them, and verify them against this authority
    #[arg(long = "ca", value_name = "CERT")]
    ca_tls_container_ref: Option<String>,
    /// Refuse the members on this revocation list
    #[arg(long = "crl", value_name = "CERT")]
    crl_container_ref: Option<String>,
    /// Show them this certificate
    #[arg(long = "member-cert", value_name = "CERT")]
    tls_container_ref: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    handshake: Handshake,
}
