//! The methods that scripts deploy with: apply, sync, history, rollouts, backup.

use lbctl_api::link::SyncRequest;
use lbctl_api::model::*;
use lbctl_api::rpc::methods::*;
use lbctl_api::rpc::*;
use lbctl_api::{Error, Result};
use serde_json::json;
use tokio::task::block_in_place;

use super::crud::change;
use crate::commit::Backup;
use crate::ops::release::{apply, batch, export, history, membership};
use crate::ops::resources;
use crate::ops::resources::certificate;
use crate::rpc::call::Call;
use crate::rpc::doctor::doctor;
use crate::rpc::registry::Registry;
use crate::state::{MemberSetting, Stored, find, find_even_if_deleted};

pub fn register(registry: &mut Registry) {
    registry.add(methods::Apply, |call, wanted| call.planned(|txn| apply::apply(txn, wanted)));
    registry.add(methods::Batch, |call, parts| {
        call.change(|txn| batch::run(txn, parts), |_, _, ids| ids)
    });
    registry.add(Export, async |call: Call, OptionalTarget { id }| {
        block_in_place(|| export::export(&call.state(), id.as_ref()))
    });
    registry.add(methods::Backup, async |call: Call, ()| {
        block_in_place(|| {
            Ok(json!(Backup::with_past(&call.state(), |id| call
                .observed()
                .get(id)
                .checkpoint
                .applied_revision)?))
        })
    });
    registry.add(Doctor, async |call: Call, ()| Ok(doctor(&call.handles).await));
    registry.add(LbHistory, async |call: Call, Target { id }| {
        let state = call.state();
        Ok(history::list(&state, call.observed(), find_even_if_deleted(&state, &id)?.id))
    });
    registry.add(LbRevision, async |call: Call, (Target { id }, OfRevision { revision })| {
        let state = call.state();
        block_in_place(|| {
            history::diff(&state, call.observed(), &*find_even_if_deleted(&state, &id)?, revision)
        })
    });
    registry.add(LbRollback, |call, (Target { id }, RollbackTo { to })| {
        call.planned(move |txn| {
            history::rollback(txn, &*find_even_if_deleted(txn.state(), &id)?, to)
        })
    });
    registry.add(MemberSync, |call, wanted| call.planned(|txn| membership::sync(txn, wanted)));
    registry.add(MemberSwitch, |call, wanted| {
        call.change(
            |txn| membership::switch(txn, wanted),
            |observed, state, rows| Members {
                members: rows.iter().map(|row| observed.view(state, row)).collect(),
            },
        )
    });
    registry.add(MemberCut, cut_connections);

    registry.add(CertificateRollback, |call, Target { id }| {
        change(call, move |txn| certificate::rollback(txn, &find(txn.state(), &id)?))
    });
}

/// Closes the connections of a member that takes no new ones.
async fn cut_connections(call: Call, locator: Locator<Member>) -> Result<View<Member>> {
    let state = call.state();
    let member = resources::locate(&state, &locator)?;
    if MemberSetting::of(&state.effective(&member)).serves() {
        return Err(Error::conflict(format!(
            "{} is neither draining nor disabled",
            member.title()
        ))
        .hint("drain it first"));
    }
    if let Some(lb) = Member::loadbalancer(&member, &state) {
        let request = SyncRequest { cut: [member.id].into(), ..SyncRequest::default() };
        call.observed().require_fresh(&state, lb, request).await?;
    }
    Ok(call.observed().view(&call.state(), &member))
}
