//! Methods about projects: their bounds, their quotas, and the defaults of both.

use lbctl_api::Result;
use lbctl_api::model::*;
use lbctl_api::rpc::methods::*;
use lbctl_api::rpc::*;

use crate::ops::{projects, quotas};
use crate::rpc::call::Call;
use crate::rpc::registry::Registry;
use crate::state::State;
use crate::txn::Txn;

async fn change_defaults(
    call: Call,
    edit: impl FnOnce(&State, &mut ProjectDefaults) -> Result<()> + Send + 'static,
) -> Result<Changed<ProjectDefaults>> {
    let change = |txn: &mut Txn| {
        let mut defaults = ProjectDefaults::clone(&txn.state().project_defaults);
        edit(txn.state(), &mut defaults)?;
        projects::put_defaults(txn, defaults.clone()).map(|()| defaults)
    };
    call.change(change, |_, _, defaults| defaults).await
}

pub fn register(registry: &mut Registry) {
    registry.add(ProjectList, async |call: Call, ()| {
        let state = call.state();
        Ok(state.projects().into_iter().map(|it| projects::view(&state, it)).collect())
    });
    registry.add(ProjectGet, async |call: Call, OfProject { project_id }| {
        let state = call.state();
        projects::require(&state, &project_id).map(|()| projects::view(&state, project_id))
    });
    registry.add(ProjectUpdate, |call, (OfProject { project_id }, Patch(fields, _))| {
        let update =
            |txn: &mut Txn| projects::update(txn, &project_id, fields).map(|()| project_id);
        call.change(update, |_, state, project| projects::view(state, project))
    });
    registry.add(ProjectDelete, |call, OfProject { project_id }| {
        let delete = |txn: &mut Txn| {
            projects::delete(txn, &project_id).map(|()| projects::view(txn.before, project_id))
        };
        call.change(delete, |_, _, view| view)
    });
    registry.add(ProjectGetDefaults, async |call: Call, ()| {
        Ok(ProjectDefaults::clone(&call.state().project_defaults))
    });
    registry.add(ProjectUpdateDefaults, |call, Patch(fields, _)| {
        change_defaults(call, |state, it| {
            projects::patched(state, &it.bounds, fields).map(|bounds| it.bounds = bounds)
        })
    });
    registry.add(QuotaUpdateDefaults, |call, Patch(fields, _)| {
        change_defaults(call, |_, it| fields.over(&it.quota).map(|quota| it.quota = quota))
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
            projects::warn_if_unused(txn, &project_id);
            projects::adopt(txn, &project_id)?;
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
