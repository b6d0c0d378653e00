//! Tokens, and the joining of agents. Only the hash of a secret is ever stored.

use lbctl_api::link::Joining;
use lbctl_api::model::*;
use lbctl_api::rpc::NewToken;
use lbctl_api::rules::at_most;
use lbctl_api::text::{quoted, some_of};
use lbctl_api::value::{HostName, Ref, Span};
use lbctl_api::{Error, ErrorKind, Result};
use uuid::Uuid;

use super::projects;
use crate::state::{AgentRecord, prefix};
use crate::txn::{Caller, Txn};

const JOIN_LIFETIME: Span = Span::from_millis(900_000);
const MAX_TOKENS: usize = 10_000;

pub fn store(txn: &mut Txn, hash: String, token: Option<TokenView>) -> Result<()> {
    match token {
        Some(token) => txn
            .write(prefix::TOKEN, &hash, &token)
            .map(|()| drop(txn.state.tokens.insert(hash, token)))?,
        None => {
            txn.erase(prefix::TOKEN, &hash);
            txn.state.tokens.remove(&hash);
        }
    }
    Ok(())
}

pub fn create(
    txn: &mut Txn,
    hash: String,
    NewToken { role, name, project_id, ttl, host, uses }: NewToken,
) -> Result<TokenView> {
    let is_join = role == TokenRole::Join;
    let misfit = match role {
        TokenRole::Project if project_id.is_none() => Some(("project_id", "is required for")),
        TokenRole::Admin | TokenRole::Join if project_id.is_some() => {
            Some(("project_id", "means nothing to"))
        }
        _ if !is_join && host.is_some() => Some(("host", "means nothing to")),
        _ if uses.is_some_and(|uses| !is_join || uses == 0) => Some(("uses", "cannot be so for")),
        _ => None,
    };
    if let Some((field, problem)) = misfit {
        return Err(Error::invalid(field, format!("{problem} the role {role}"))
            .hint("see `lbctl token create --help`"));
    }
    let now = txn.now;
    for (hash, _) in
        txn.before.tokens.iter().filter(|(_, token)| token.expires_at.is_some_and(|at| at <= now))
    {
        store(txn, hash.clone(), None)?;
    }
    at_most("tokens", txn.state().tokens.len() + 1, MAX_TOKENS)?;
    let id = Uuid::new_v4();
    let name =
        name.map_or_else(|| format!("{}-{:08x}", role.flag_value(), id.as_fields().0).parse(), Ok)?;
    if txn.state().tokens.values().any(|it| it.name == name && it.project_id == project_id) {
        return Err(Error::conflict(format!("token {name} already exists"))
            .field("name")
            .hint("choose another name, or delete that one"));
    }
    project_id.iter().try_for_each(|project| projects::adopt(txn, project))?;
    let expires_at = ttl.or(is_join.then_some(JOIN_LIFETIME)).map(|ttl| now.plus(ttl));
    let token = TokenView {
        id,
        name,
        role,
        project_id,
        host,
        uses: is_join.then_some(uses.unwrap_or(1)),
        created_at: now,
        expires_at,
    };
    store(txn, hash, Some(token.clone()))?;
    log(txn, &token, EventKind::Created, &format!("created, as {role}")).map(|()| token)
}

fn log(txn: &mut Txn, token: &TokenView, kind: EventKind, what: &str) -> Result<()> {
    let event = Event::new(kind, format!("token {} {what}", token.name));
    txn.log(Event { project_id: token.project_id.clone(), ..event })
}

/// `PROJECT/NAME`, or the id of a token that has no project.
fn full_name(token: &TokenView) -> String {
    token.project_id.as_ref().map_or(token.id.to_string(), |it| format!("{it}/{}", token.name))
}

/// By name, `PROJECT/NAME` or id.
pub fn delete(txn: &mut Txn, reference: &Ref) -> Result<TokenView> {
    let is_meant = |(_, token): &(&String, &TokenView)| {
        [token.name.to_string(), full_name(token), token.id.to_string()]
            .contains(&reference.to_string())
    };
    let name = quoted(reference.as_str());
    match Vec::from_iter(txn.before.tokens.iter().filter(is_meant))[..] {
        [] => Err(Error::not_found(format!("no token {name}")).hint("see `lbctl token list`")),
        [(hash, token)] => {
            store(txn, hash.clone(), None)?;
            log(txn, token, EventKind::Deleted, "revoked").map(|()| token.clone())
        }
        ref several => {
            let choices = some_of(several.iter().map(|(_, token)| full_name(token)));
            Err(Error::conflict(format!("{name} matches more than one token: {choices}"))
                .hint("use one of those"))
        }
    }
}

/// Exchanges a join token for the agent's own credential. The agent sends only the credential's
/// hash.
pub fn join(txn: &mut Txn, host: HostName, Joining { credential }: Joining) -> Result<()> {
    let is_shown = |(_, token): &(&String, &TokenView)| {
        token.role == TokenRole::Join
            && matches!(&txn.caller, Caller::Token(shown) if shown.id == token.id)
    };
    let refuse = |problem: String| {
        Error::new(ErrorKind::Forbidden, problem).hint("get a token with `lbctl agent token`")
    };
    let (hash, token) = txn
        .before
        .tokens
        .iter()
        .find(is_shown)
        .ok_or_else(|| refuse("this is no join token, or it is used up".into()))?;
    if let Some(only) = token.host.as_ref().filter(|only| **only != host) {
        return Err(refuse(format!("this token admits only {only}, not {host}")));
    }
    if credential.len() != 64
        || txn.state().credentials.contains_key(&credential)
        || txn.state().tokens.contains_key(&credential)
    {
        return Err(Error::invalid("credential", "is not the hash of a new token"));
    }
    let known = txn.state().agents.get(&host).cloned();
    if known.is_some() && (token.host.is_none() || txn.context.observed.agents.is_alive(&host)) {
        return Err(Error::conflict(format!("there is already an agent {host}")).field("host")
            .hint(format!("choose another --host; to replace that one once it is dead, use `lbctl agent token --host {host}`")));
    }
    let uses = token.uses.unwrap_or(1) - 1;
    store(txn, hash.clone(), (uses > 0).then(|| TokenView { uses: Some(uses), ..token.clone() }))?;
    txn.log(Event::new(EventKind::Created, format!("agent {host} joined")))?;
    txn.put_agent(AgentRecord {
        credential: Some(credential),
        ..known.unwrap_or(AgentRecord::new(host, txn.now))
    })
}
