//! Creating, changing and deleting certificates.

use std::collections::BTreeSet;

use lbctl_api::fields::Fields;
use lbctl_api::model::LbId;
use lbctl_api::model::*;
use lbctl_api::rpc::NewCertificate;
use lbctl_api::text::{shell_word, some_of};
use lbctl_api::value::{AcmeName, Project, Secret, Text};
use lbctl_api::{Error, Result};
use serde_json::json;

use super::acme::{self, store_pem};
use super::pem;
use super::resource::{Resource, find_same_name};
use crate::state::{Leaf, Row, State, Stored, certificate_user_paths, find, prefix};
use crate::txn::Txn;

/// Turns the references to certificates among `fields` into ids.
pub fn resolve(state: &State, fields: &mut Fields, project: &Project) -> Result<()> {
    let mut own = state.clone();
    own.scope = Some(project.clone());
    map_certificates(fields, |field, reference| {
        let found = reference
            .parse()
            .map_err(Error::from)
            .and_then(|reference| find::<Certificate>(&own, &reference));
        found.map(|certificate| certificate.id.to_string()).map_err(|error| error.field(field))
    })
}

pub fn store_previous_pem(txn: &mut Txn, id: CertificateId, pem: Option<Secret>) -> Result<()> {
    match pem {
        Some(pem) => {
            txn.write(prefix::PREVIOUS_PEM, id, &pem)?;
            txn.state.previous_pems.insert(id, pem);
        }
        None if txn.state.previous_pems.remove(&id).is_some() => {
            txn.erase(prefix::PREVIOUS_PEM, id)
        }
        None => {}
    }
    Ok(())
}

/// Whether a certificate for `names` is valid for `name`.
fn covers(names: &[Text], name: &Text) -> bool {
    let wildcard = name.as_str().split_once('.').map(|(_, domain)| format!("*.{domain}"));
    let is_own = |own: &str| names.iter().any(|other| other.as_str().eq_ignore_ascii_case(own));
    is_own(name.as_str()) || wildcard.as_deref().is_some_and(is_own)
}

/// The ways in which `new` is a worse certificate than `old`.
fn setbacks(old: &Certificate, new: &Certificate) -> Vec<String> {
    let lost =
        some_of(old.names.iter().filter(|name| !covers(&new.names, name)).map(Text::to_string));
    let is_for_another =
        old.kind == CertificateKind::KeyPair && old.names.is_empty() && old.subject != new.subject;
    let earlier = old.expires_at.zip(new.expires_at).filter(|(was, is)| is < was);
    [
        (!lost.is_empty()).then(|| format!("is not valid for {lost}, as the stored one is")),
        is_for_another
            .then(|| format!("is for {}, and the stored one is for {}", new.subject, old.subject)),
        earlier.map(|(was, is)| {
            format!("is older than the stored one: it expires at {is}, not {was}")
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Brings back what the certificate was before its last update. That can be done once, so that
/// running it again cannot bring the bad one back.
pub fn rollback(txn: &mut Txn, stored: &Row<Certificate>) -> Result<Row<Certificate>> {
    let Some(pem) = txn.state().previous_pems.get(&stored.id) else {
        let (listeners, pools) = txn.state().certificate_users(stored.id);
        let lbs: BTreeSet<_> = listeners
            .iter()
            .map(|it| it.spec.loadbalancer_id)
            .chain(pools.iter().map(|it| it.spec.loadbalancer_id))
            .collect();
        let was_rollback = |lb: &LbId| {
            txn.state().history_of(*lb).next().is_some_and(|(_, it)| it.method == txn.method)
        };
        // A retry answers as the first try did.
        if lbs.iter().any(was_rollback) {
            return Certificate::update(txn, stored, Fields::default());
        }
        return Err(Error::not_found(format!("{} has no previous version", stored.title()))
            .hint("give the files to `lbctl cert update`"));
    };
    let restored = Certificate::update(txn, stored, Fields::of(&json!({"pem": pem}))?)?;
    txn.warnings.clear();
    store_previous_pem(txn, stored.id, None).map(|()| restored)
}

/// Parses `pem`, and adds the certificate's read-only fields to `fields`.
fn read(pem: &Secret, kind: Option<CertificateKind>, fields: &mut Fields) -> Result<Secret> {
    fields.refuse_unknown(&["name", "type", "description", "tags", "acme", "acme_dns"])?;
    let parsed = pem::parse(pem, kind)?;
    fields.0.extend(parsed.facts.0);
    Ok(parsed.pem)
}

impl Resource for Certificate {
    fn create(
        txn: &mut Txn,
        NewCertificate { project_id, pem, renew: _ }: NewCertificate,
        mut fields: Fields,
    ) -> Result<Row<Self>> {
        let names: Vec<AcmeName> = fields.get("acme")?.unwrap_or_default();
        let pem = match pem {
            Some(pem) => read(&pem, fields.get("type")?, &mut fields)?,
            None if names.is_empty() => {
                return Err(Error::invalid("pem", "is required")
                    .hint("give the certificate's files, or acme"));
            }
            None => {
                let placeholder = acme::placeholder(&names)?;
                let pem = read(&placeholder.pem, fields.get("type")?, &mut fields)?;
                fields.0.extend(placeholder.facts.0);
                pem
            }
        };
        let certificate = txn.insert::<Self>(project_id.unwrap_or_default(), fields.parse()?)?;
        acme::check_may_order(txn, &certificate.spec.acme, certificate.spec.acme_dns)?;
        store_pem(txn, certificate.id, pem).map(|()| certificate)
    }

    fn update(txn: &mut Txn, stored: &Row<Self>, mut fields: Fields) -> Result<Row<Self>> {
        let NewCertificate { pem, renew, .. } = fields.split()?;
        let spec = match pem {
            Some(pem) => read(&pem, Some(stored.spec.kind), &mut fields)
                .and_then(|pem| store_pem(txn, stored.id, pem))
                .and_then(|()| fields.over(&stored.spec))?,
            None => fields.patch(&stored.spec)?,
        };
        let has_new_names =
            (&spec.acme, spec.acme_dns) != (&stored.spec.acme, stored.spec.acme_dns);
        if has_new_names && stored.spec.is_for_listeners {
            return Err(Error::invalid(
                "acme",
                format!("{} follows its listeners", stored.title()),
            )
            .hint("change the names there"));
        }
        if spec.acme.is_empty() {
            if renew {
                return Err(Error::invalid(
                    "pem",
                    format!("{} does not come from an ACME authority", stored.title()),
                )
                .hint("give its new files"));
            }
            if spec.is_placeholder() {
                return Err(Error::invalid(
                    "acme",
                    format!("{} has never been issued", stored.title()),
                )
                .hint("give its files, or delete it"));
            }
            acme::store_order(txn, stored.id, None)?;
        } else if has_new_names || renew {
            if has_new_names {
                acme::check_may_order(txn, &spec.acme, spec.acme_dns)?;
            }
            acme::ask_again(txn, stored.id, has_new_names)?;
        }
        let expired = |it: &Self| it.expiry(txn.now).filter(|(is_over, _)| *is_over);
        if let (Some((_, when)), None) = (expired(&spec), expired(&stored.spec)) {
            return Err(Error::invalid(
                "pem",
                format!("it {when}, and the stored one is still valid"),
            )
            .hint("give the newest files"));
        }
        let (is_renewed, (listeners, pools)) =
            (spec.fingerprint != stored.spec.fingerprint, txn.state().certificate_users(stored.id));
        if is_renewed && !stored.spec.is_placeholder() {
            store_previous_pem(txn, stored.id, txn.before.pems.get(&stored.id).cloned())?;
            let undo = format!(
                "`lbctl cert rollback {}` brings the previous one back",
                shell_word(&stored.label())
            );
            for setback in setbacks(&stored.spec, &spec) {
                txn.warn(format!("the new {} {setback}", stored.title()), undo.clone());
            }
        }
        // A certificate is deployed as part of the listeners and pools that use it.
        fn reach<S: Stored>(txn: &mut Txn, users: &[Row<S>], is_renewed: bool) -> Result<()> {
            users.iter().for_each(|user| _ = txn.mark_affected(user));
            users
                .iter()
                .filter(|_| is_renewed)
                .try_for_each(|user| txn.put(Record::clone(user)).map(drop))
        }
        // No rule of a listener or pool reads more of a key pair than its names.
        let is_leaf =
            is_renewed && spec.kind == CertificateKind::KeyPair && spec.names == stored.spec.names;
        if is_leaf {
            let of_pools = pools.iter().map(|it| it.spec.loadbalancer_id);
            for lb in listeners.iter().map(|it| it.spec.loadbalancer_id).chain(of_pools) {
                txn.mark_changed(lb, Some(Leaf::Certificate(stored.id)));
            }
        }
        reach(txn, &listeners, is_renewed && !is_leaf)?;
        reach(txn, &pools, is_renewed && !is_leaf)?;
        txn.update(stored, spec)
    }

    fn existing(state: &State, params: &Fields) -> Option<Row<Self>> {
        find_same_name(state, params)
    }

    fn delete(txn: &mut Txn, certificate: &Row<Self>, _: bool) -> Result<()> {
        let users = some_of(certificate_user_paths(txn.state(), certificate.id));
        if !users.is_empty() {
            return Err(Error::conflict(format!("{} is in use by {users}", certificate.title()))
                .hint("give those another one first"));
        }
        acme::store_order(txn, certificate.id, None)?;
        txn.erase(prefix::PEM, certificate.id);
        txn.state.pems.remove(&certificate.id);
        store_previous_pem(txn, certificate.id, None)?;
        txn.remove(certificate)
    }

    fn concerns_pool(certificate: &Record<Self>, pool: &Record<Pool>) -> bool {
        pool.spec.certificates().any(|other| other == certificate.id)
    }
}
