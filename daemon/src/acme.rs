//! Checks the settings for ACME against each other.

use std::time::Duration;

use lbctl_api::value::Span;
use lbctl_api::{Error, Result};

use crate::config::Settings;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

pub fn settings(flags: &Settings) -> Result<lbctl_plugin::AcmeSettings> {
    let directory = flags.acme_directory.clone().unwrap_or(LETS_ENCRYPT.into());
    if !directory.starts_with("https://") {
        return Err(Error::invalid("acme_directory", format!("{directory} is not an HTTPS URL"))
            .hint(format!("give one such as {LETS_ENCRYPT}")));
    }
    for (field, other, has_one, has_other) in [
        (
            "acme_eab_id",
            "acme_eab_key_file",
            flags.acme_eab_id.is_some(),
            flags.acme_eab_key_file.is_some(),
        ),
        (
            "acme_dns_server",
            "acme_dns_key_file",
            flags.acme_dns_server.is_some(),
            flags.acme_dns_key_file.is_some(),
        ),
    ] {
        if has_one != has_other {
            return Err(Error::invalid(field, format!("goes together with {other}"))
                .hint("give both, or neither"));
        }
    }
    let dns = match (
        flags.acme_dns_server.zip(flags.acme_dns_key_file.clone()),
        flags.acme_dns_program.clone(),
    ) {
        (Some(_), Some(_)) => {
            return Err(Error::invalid("acme_dns_program", "cannot go with acme_dns_server")
                .hint("keep one of the two"));
        }
        (Some((server, key)), None) => Some(lbctl_plugin::DnsUpdates::Server(server, key)),
        (None, program) => program.map(lbctl_plugin::DnsUpdates::Program),
    };
    Ok(lbctl_plugin::AcmeSettings {
        directory,
        trusted: flags.acme_ca.clone(),
        email: flags.acme_email.clone(),
        accepts_terms: flags.acme_accept_terms.unwrap_or_default(),
        external_account: flags.acme_eab_id.clone().zip(flags.acme_eab_key_file.clone()),
        dns,
        dns_wait: flags.acme_dns_wait.map_or(Duration::from_secs(10), Span::get),
    })
}
