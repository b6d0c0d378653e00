//! Methods about tokens.

use lbctl_api::Result;
use lbctl_api::remote::token;
use lbctl_api::rpc::methods::*;
use lbctl_api::rpc::*;
use lbctl_api::value::Timestamp;

use crate::ops::tokens;
use crate::rpc::call::{Call, Endpoints};
use crate::rpc::registry::Registry;

/// The secret never enters the transaction, whose receipt may be stored.
async fn create_token(call: Call, wanted: NewToken) -> Result<Changed<IssuedToken>> {
    let secret = token::generate(&call.handles.writer.authority().await?.pin()?)?;
    let (hash, server) = (token::hash(&secret), call.handles.endpoints.server.clone());
    call.change(
        |txn| tokens::create(txn, hash, wanted),
        |_, _, view| IssuedToken { view, token: secret, server },
    )
    .await
}

pub fn register(registry: &mut Registry) {
    registry.add(TokenCreate, create_token);
    registry.add(PluginGet, async |call: Call, ()| {
        let Endpoints { server, octavia, lease, .. } = call.handles.endpoints.clone();
        Ok(PluginInfo { replicated: lease.is_some(), server, octavia })
    });
    registry.add(TokenList, async |call: Call, ()| {
        let mut tokens: Vec<_> = call.state().tokens.values().cloned().collect();
        tokens.retain(|token| token.expires_at.is_none_or(|at| Timestamp::now() < at));
        tokens.sort_by_key(|token| token.created_at);
        Ok(tokens)
    });
    registry.add(TokenDelete, |call, Target { id }| {
        call.change(move |txn| tokens::delete(txn, &id), |_, _, token| token)
    });
    registry.add(TokenAuthority, async |call: Call, ()| {
        Ok(Authority { certificate: call.handles.writer.authority().await?.certificate.clone() })
    });
}
