//! Methods about tokens and quotas.

use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::remote::token;
use lbctl_api::rpc::*;
use lbctl_api::value::Timestamp;

use super::registry::{Call, Methods, params};
use crate::plugin::Plugin;
use crate::plugin::access::{quotas, tokens};
use crate::plugin::state::State;
use crate::plugin::txn::Txn;

/// The secret never enters the transaction, whose receipt may be stored.
async fn create_token(mut call: Call) -> Result<Changed<IssuedToken>> {
    call.params.0.shift_remove("request_id");
    call.params.0.shift_remove("retry_id");
    let secret = token::generate(&call.plugin.authority().await?.pin()?)?;
    let hash = token::hash(&secret);
    let show = |plugin: &Plugin, _: &State, view| IssuedToken {
        view,
        token: secret,
        server: plugin.context.server.clone(),
    };
    call.change(|txn, fields| tokens::create(txn, hash, fields.parse()?), show).await
}

pub fn register(methods: &mut Methods) {
    let (options, project) = (params::<ChangeOptions>(), params::<OfProject>());
    methods.add(
        "token.create",
        "Make a token for the TLS listener. Its secret is shown this once.",
        &[params::<NewToken>(), options],
        create_token,
    );
    methods.add(
        "plugin.get",
        "The plugin that answers, and where it listens.",
        &[],
        async |call: Call| {
            let context = &call.plugin.context;
            Ok(lbctl_api::rpc::PluginInfo {
                replicated: context.lease.is_some(),
                server: context.server.clone(),
                octavia: context.octavia.clone(),
            })
        },
    );
    methods.add("token.list", "List tokens, oldest first.", &[], async |call: Call| {
        let mut tokens: Vec<_> = call.state().tokens.values().cloned().collect();
        tokens.retain(|token| token.expires_at.is_none_or(|at| Timestamp::now() < at));
        tokens.sort_by_key(|token| token.created_at);
        Ok(tokens)
    });
    methods.add("token.delete", "Revoke a token.", &[params::<Target>(), options], |call| {
        call.change(
            |txn, fields| tokens::delete(txn, &fields.parse::<Target>()?.id.as_str().parse()?),
            |_, _, token| token,
        )
    });
    methods.add(
        "token.authority",
        "The certificate that signs the TLS listener's.",
        &[],
        async |call: Call| {
            Ok(Authority { certificate: call.plugin.authority().await?.certificate.clone() })
        },
    );

    methods.add("quota.list", "List the projects that have a quota.", &[], async |call: Call| {
        let state = call.state();
        let projects =
            state.quotas.keys().filter(|project| call.peer.caller.check_project(project).is_ok());
        Ok(projects.map(|project| quotas::view(&state, project.clone())).collect::<Vec<_>>())
    });
    methods.add(
        "quota.get",
        "A project's quota, and what it uses.",
        &[project],
        async |call: Call| {
            Ok(quotas::view(&call.state(), call.params.parse::<OfProject>()?.project_id))
        },
    );
    methods.add(
        "quota.update",
        "Change the named limits of a project.",
        &[project, params::<Quota>(), options],
        |call| {
            let update = |txn: &mut Txn, mut fields: Fields| {
                let OfProject { project_id } = fields.split()?;
                let quota = fields
                    .over(&txn.state().quotas.get(&project_id).cloned().unwrap_or_default())?;
                quotas::put(txn, &project_id, quota).map(|()| project_id)
            };
            call.change(update, |_, state, project| quotas::view(state, project))
        },
    );
    methods.add("quota.delete", "Lift every limit of a project.", &[project, options], |call| {
        let delete = |txn: &mut Txn, fields: Fields| {
            let OfProject { project_id } = fields.parse()?;
            quotas::put(txn, &project_id, Quota::default()).map(|()| project_id)
        };
        call.change(delete, |_, state, project| quotas::view(state, project))
    });
}
