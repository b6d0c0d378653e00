//! Certificates that an authority issues: their placeholders, and those that listeners ask for.

use std::collections::HashMap;

use indexmap::IndexSet;
use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rules::at_most;
use lbctl_api::value::{AcmeName, Secret, Text};
use lbctl_api::{Error, ErrorKind, Result};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;

use super::pem;
use crate::state::{Order, Row, State, prefix};
use crate::txn::{Caller, Txn};

/// The most certificates that one listener has ordered for it.
const MOST_NAMES: usize = 1000;

pub fn store_order(txn: &mut Txn, id: CertificateId, order: Option<Order>) -> Result<()> {
    if txn.state().orders.get(&id) == order.as_ref() {
        return Ok(());
    }
    let answers = |it: Option<&Order>| {
        it.map(|it| (it.answers.clone(), it.answered_by.clone())).unwrap_or_default()
    };
    let (was, is) = (answers(txn.state().orders.get(&id)), answers(order.as_ref()));
    match order {
        Some(order) => {
            txn.write(prefix::ORDER, id, &order)?;
            txn.state.orders.insert(id, order);
        }
        None => {
            txn.erase(prefix::ORDER, id);
            txn.state.orders.remove(&id);
        }
    }
    let answering =
        was.1.iter().chain(&is.1).filter(|it| was != is && !txn.before.is_deleting(**it));
    let lbs: Vec<_> = answering.filter_map(|lb| txn.state().get(*lb).cloned()).collect();
    lbs.iter().try_for_each(|lb| txn.edit_deployment(lb, |_| {}))
}

/// Makes the next attempt due now, unless the authority has asked for a pause.
pub fn ask_again(txn: &mut Txn, id: CertificateId, has_new_names: bool) -> Result<()> {
    let order = txn.state().orders.get(&id).cloned().unwrap_or_default();
    // The authority may be fetching its answers just now.
    if order.placed.is_some() && order.failure.is_none() && !has_new_names {
        return store_order(txn, id, Some(Order { is_forced: true, ..order }));
    }
    let Order { held_until, failures, .. } = order;
    if let Some(until) = held_until.filter(|it| *it > txn.now) {
        return Err(Error::conflict(format!("the authority has asked lbd to wait until {until}"))
            .hint("lbd tries again then"));
    }
    store_order(txn, id, Some(Order { is_forced: true, failures, ..Order::default() }))
}

/// Fails unless this lbd and this caller can get a certificate for the names.
pub fn check_may_order(txn: &Txn, names: &[AcmeName], by_dns: bool) -> Result<()> {
    let ability = &txn.context.acme;
    if names.is_empty() || txn.caller == Caller::Daemon {
        return Ok(());
    }
    let unable = |problem: String, hint| {
        Err(Error::new(ErrorKind::Unsupported, problem).field("acme").hint(hint))
    };
    if !ability.accepts_terms && !txn.state().has_accepted_terms(&ability.directory) {
        return unable(
            format!("nobody has accepted the terms of the authority at {}", ability.directory),
            "read them, and then start lbd with --acme-accept-terms, or set acme_accept_terms = true",
        );
    }
    if !by_dns && !names.iter().any(AcmeName::is_wildcard) {
        return Ok(());
    }
    // Whoever can use lbd's key to the zone can pass for every name in it.
    txn.caller.check_admin("prove names through DNS")?;
    if !ability.can_change_dns {
        return unable(
            "a wildcard, or acme_dns, needs lbd to write a DNS record".into(),
            "start lbd with --acme-dns-server and --acme-dns-key-file, or with --acme-dns-program",
        );
    }
    Ok(())
}

/// Lets listeners start before the authority has answered, which it can do only once they have.
pub fn placeholder(names: &[AcmeName]) -> Result<pem::Parsed> {
    let make = || {
        let mut params =
            CertificateParams::new(names.iter().map(AcmeName::to_string).collect::<Vec<_>>())?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, PLACEHOLDER_NAME);
        let key = KeyPair::generate()?;
        Ok::<_, rcgen::Error>(Secret::from(params.self_signed(&key)?.pem() + &key.serialize_pem()))
    };
    let mut parsed = pem::parse(&make().map_err(Error::internal)?, None)?;
    parsed.facts.0.insert("expires_at".into(), serde_json::Value::Null);
    Ok(parsed)
}

pub fn store_pem(txn: &mut Txn, id: CertificateId, pem: Secret) -> Result<()> {
    if txn.state().pems.get(&id) != Some(&pem) {
        txn.write(prefix::PEM, id, &pem)?;
        txn.state.pems.insert(id, pem);
    }
    Ok(())
}

fn create_for_listeners(
    txn: &mut Txn,
    listener: &Record<Listener>,
    name: &AcmeName,
) -> Result<CertificateId> {
    let project = &listener.project_id;
    check_may_order(txn, std::slice::from_ref(name), false)?;
    let is_free = |label: &String| {
        label.parse::<Text>().is_ok_and(|it| {
            txn.state().siblings_named::<Certificate>(&it, None, project).next().is_none()
        })
    };
    let label =
        [name.to_string(), format!("{name}-acme")].into_iter().find(is_free).unwrap_or_default();
    // What has served the name so far does so until the authority has answered.
    let earlier = txn.before.get(listener.id).into_iter().flat_map(|it| it.spec.key_pairs());
    let mut earlier =
        earlier.filter_map(|id| txn.before.get(id)).filter(|it| !it.spec.is_placeholder());
    let earlier = earlier.find(|it| name.is_among(it.spec.names.iter().map(Text::as_str)));
    let pem::Parsed { mut facts, pem } = match earlier.and_then(|it| txn.before.pems.get(&it.id)) {
        Some(pem) => pem::parse(pem, None)?,
        None => placeholder(std::slice::from_ref(name))?,
    };
    facts
        .0
        .extend(Fields::of(&json!({"name": label, "acme": [name], "is_for_listeners": true}))?.0);
    let id = txn.insert::<Certificate>(project.clone(), facts.parse()?)?.id;
    ask_again(txn, id, true)?;
    store_pem(txn, id, pem).map(|()| id)
}

/// The hosts that the listener's routes name, and that none of its own certificates is for.
fn routed_names(state: &State, listener: &Record<Listener>) -> Vec<AcmeName> {
    let own =
        listener.spec.default_tls_container_ref.iter().chain(&listener.spec.sni_container_refs);
    let own: Vec<_> = own
        .filter_map(|id| state.get(*id))
        .flat_map(|it| &it.spec.names)
        .map(Text::as_str)
        .collect();
    let covering = || own.iter().copied().chain(listener.spec.acme.iter().map(AcmeName::as_str));
    let routes = state.children::<Policy, _>(listener.id).filter(|it| it.spec.admin_state_up);
    let names_host = |rule: &&Row<Rule>| {
        let Rule { kind, compare_type, invert, admin_state_up, .. } = rule.spec;
        matches!(kind, RuleType::Host | RuleType::Sni)
            && compare_type == CompareType::EqualTo
            && !invert
            && admin_state_up
    };
    let rules = routes.flat_map(|route| state.children::<Rule, _>(route.id)).filter(names_host);
    let names = rules.filter_map(|rule| rule.spec.value.as_str().parse::<AcmeName>().ok());
    names.filter(|name| !name.is_wildcard() && !name.is_among(covering())).collect()
}

/// Gives each of the load balancer's listeners a certificate for each name that it asks for. Each name
/// has its own, so that a wrong one holds up no other.
pub fn link(txn: &mut Txn, lb: LbId) -> Result<()> {
    let concerned =
        |it: &&Row<Listener>| it.spec.uses_acme() || !it.spec.acme_certificates.is_empty();
    for listener in
        txn.state().children::<Listener, _>(lb).filter(concerned).cloned().collect::<Vec<_>>()
    {
        let (state, project) = (txn.state(), &listener.project_id);
        let mut names: IndexSet<_> = listener.spec.acme.iter().cloned().collect();
        names.extend(if listener.spec.acme_routes {
            routed_names(state, &listener)
        } else {
            Vec::new()
        });
        at_most("acme", names.len(), MOST_NAMES)?;
        let kept = state
            .certificates
            .iter()
            .filter(|it| it.spec.is_for_listeners && it.project_id == *project);
        let kept: HashMap<_, _> =
            kept.filter_map(|it| Some((it.spec.acme.first()?.clone(), it.id))).collect();
        let mut wanted = IndexSet::new();
        for name in &names {
            wanted.insert(
                kept.get(name)
                    .copied()
                    .map_or_else(|| create_for_listeners(txn, &listener, name), Ok)?,
            );
        }
        // A certificate that joins at the end needs no reload.
        let mut ids: IndexSet<_> = listener
            .spec
            .acme_certificates
            .iter()
            .filter(|it| wanted.contains(*it))
            .copied()
            .collect();
        txn.subjects.extend(wanted.difference(&ids).map(|id| id.uuid()));
        ids.extend(wanted);
        let linked =
            txn.edit(&listener, |spec| spec.acme_certificates = ids.into_iter().collect())?;
        if linked.spec.key_pairs().next().is_none() && linked.spec.ends_tls() {
            return Err(Error::invalid(
                "acme_routes",
                format!("no route of {} names a host yet", linked.title()),
            )
            .hint("give the listener a first name with acme, or a certificate"));
        }
    }
    Ok(())
}
