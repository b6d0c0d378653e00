//! The rules of TLS settings.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use super::check::{Check, at_most, refuse_set};
use crate::fields::Fields;
use crate::model::*;
use crate::text::plain;
use crate::value::{ForwardedHeader, PoolProtocol};
use crate::{Error, Result};

const MAX_SNI: usize = 20_000;
const HANDSHAKE: [&str; 3] = ["tls_versions", "tls_ciphers", "alpn_protocols"];

impl Check for Certificate {
    fn check_own_fields(&self) -> Result<()> {
        if self.kind != CertificateKind::KeyPair {
            refuse_set(
                self,
                &["acme"],
                &format!("does not apply to a {}", self.kind),
                "leave it out",
            )?;
        }
        if self.acme.is_empty() {
            refuse_set(self, &["acme_dns"], "has no name to prove", "give acme")?;
        }
        // The most that Let's Encrypt puts on one certificate.
        at_most("acme", self.acme.len(), 100)
    }
}

fn certificate_field_names() -> Vec<&'static str> {
    certificate_fields().map(|(name, _)| name).collect()
}

fn check_handshake(Handshake { versions, .. }: Handshake, alpn: Option<&[Alpn]>) -> Result<()> {
    if versions.is_empty() || !TlsVersion::ALL.windows(versions.len()).any(|run| run == versions) {
        return Err(Error::invalid(
            "tls_versions",
            format!("[{}] is not one unbroken range", plain(&json!(versions))),
        )
        .hint("use ones such as TLSv1.2, TLSv1.3"));
    }
    if alpn.is_some_and(|alpn| {
        alpn.is_empty() || alpn.iter().collect::<BTreeSet<_>>().len() < alpn.len()
    }) {
        return Err(Error::invalid("alpn_protocols", "needs one or more, each once")
            .hint("use ones such as h2, http/1.1"));
    }
    Ok(())
}

pub fn check_listener(listener: &Listener) -> Result<()> {
    let Some(handshake) = listener.handshake() else {
        let (problem, hint) = (
            format!("a {} listener does not end TLS", listener.protocol),
            "use the protocol TERMINATED_HTTPS",
        );
        if let Some(header) =
            listener.inserted_headers().find(|header| *header > ForwardedHeader::Proto)
        {
            return Err(Error::invalid("insert_headers", format!("{header}: {problem}")).hint(hint));
        }
        let own = [
            "client_authentication",
            "hsts_max_age",
            "hsts_include_subdomains",
            "hsts_preload",
            "no_tls_tickets",
            "strict_sni",
            "acme",
            "acme_routes",
        ];
        return refuse_set(
            listener,
            &[&certificate_field_names()[..], &own, &HANDSHAKE].concat(),
            &problem,
            hint,
        );
    };
    at_most("sni_container_refs", listener.sni_container_refs.len(), MAX_SNI)?;
    if listener.key_pairs().next().is_none() && !listener.uses_acme() {
        return Err(Error::invalid("default_tls_container_ref", "is required to end TLS")
            .hint("name one from `lbctl cert create`, or give acme"));
    }
    if listener.client_ca_tls_container_ref.is_none() {
        refuse_set(
            listener,
            &["client_authentication", "client_crl_container_ref"],
            "needs an authority",
            "give client_ca_tls_container_ref",
        )?;
    }
    if listener.hsts_max_age.is_none() {
        refuse_set(
            listener,
            &["hsts_include_subdomains", "hsts_preload"],
            "needs HSTS",
            "give hsts_max_age",
        )?;
    }
    if !listener.protocol.is_http() {
        refuse_set(listener, &["hsts_max_age"], "needs HTTP", "leave it out")?;
    }
    check_handshake(handshake, listener.alpn_protocols.as_deref())
}

pub fn check_pool(pool: &Pool) -> Result<()> {
    let Some(handshake) = pool.handshake() else {
        return refuse_set(
            pool,
            &[&certificate_field_names()[..], &HANDSHAKE, &["member_sni"]].concat(),
            "means nothing without TLS",
            "set tls_enabled",
        );
    };
    if matches!(pool.protocol, PoolProtocol::Https | PoolProtocol::Udp) {
        return Err(Error::invalid(
            "tls_enabled",
            format!("cannot encrypt a {} pool", pool.protocol),
        )
        .hint("use the protocol HTTP or TCP"));
    }
    if pool.ca_tls_container_ref.is_none() {
        refuse_set(
            pool,
            &["crl_container_ref"],
            "needs an authority",
            "give ca_tls_container_ref",
        )?;
    }
    check_handshake(handshake, pool.alpn_protocols.as_deref())
}

/// Checks that each certificate in use exists in the load balancer's project, with the right kind.
pub fn check_references(tree: &Tree) -> Result<()> {
    let listeners = tree
        .listeners
        .iter()
        .filter(|it| it.spec.certificates().next().is_some())
        .map(|it| Fields::of(&it.spec));
    let pools =
        tree.pools.iter().filter(|it| it.pool.spec.tls_enabled).map(|it| Fields::of(&it.pool.spec));
    let own = tree.certificates.iter().filter(|it| it.project_id == tree.loadbalancer.project_id);
    let by_id: HashMap<_, _> = own.map(|it| (it.id.to_string(), it)).collect();
    let check = |field: &str, id: &str| {
        let found = by_id.get(id);
        let missing = || {
            Error::not_found(format!(
                "project {} has no certificate {id}",
                tree.loadbalancer.project_id
            ))
            .field(field)
            .hint("see `lbctl cert list`")
        };
        let (found, wanted) =
            (found.ok_or_else(missing)?, certificate_fields().find(|(name, _)| *name == field));
        match wanted.filter(|(_, kind)| *kind != found.spec.kind) {
            Some((_, kind)) => {
                Err(Error::invalid(field, format!("{} is a {}", found.title(), found.spec.kind))
                    .hint(format!("name a {kind}")))
            }
            None => Ok(String::new()),
        }
    };
    listeners.chain(pools).try_for_each(|fields| map_certificates(&mut fields?, check))
}
