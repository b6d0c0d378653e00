//! Methods about tokens and quotas.

use lbctl_api::Result;
use lbctl_api::model::*;
use lbctl_api::remote::token;
use lbctl_api::rpc::methods::*;
use lbctl_api::rpc::*;
use lbctl_api::value::Timestamp;

use crate::ops::{quotas, tokens};
use crate::rpc::call::{Call, Endpoints};
use crate::rpc::registry::Registry;
use crate::txn::Txn;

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
        call.change(move |txn| tokens::delete(txn, &id.as_str().parse()?), |_, _, token| token)
    });
    registry.add(TokenAuthority, async |call: Call, ()| {
        Ok(Authority { certificate: call.handles.writer.authority().await?.certificate.clone() })
    });
    registry.add(QuotaList, async |call: Call, ()| {
        let state = call.state();
        let projects =
            state.quotas.keys().filter(|project| call.peer.caller.check_project(project).is_ok());
        Ok(projects.map(|project| quotas::view(&state, project.clone())).collect())
    });
    registry.add(QuotaGet, async |call: Call, OfProject { project_id }| {
        Ok(quotas::view(&call.state(), project_id))
    });
    registry.add(QuotaUpdate, |call, (OfProject { project_id }, Patch(fields, _))| {
        let update = |txn: &mut Txn| {
            let quota =
                fields.over(&txn.state().quotas.get(&project_id).cloned().unwrap_or_default())?;
            quotas::put(txn, &project_id, quota).map(|()| project_id)
        };
        call.change(update, |_, state, project| quotas::view(state, project))
    });
    registry.add(QuotaDelete, |call, OfProject { project_id }| {
        let delete =
            |txn: &mut Txn| quotas::put(txn, &project_id, Quota::default()).map(|()| project_id);
        call.change(delete, |_, state, project| quotas::view(state, project))
    });
}
