//! The methods that every resource has, written once.

use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rpc::methods::{
    self, Create, Delete, Get, List, MonitorAttach, MonitorDetach, Wait,
};
use lbctl_api::rpc::*;
use lbctl_api::{ErrorKind, Result};

use crate::ops::resources::{Resource, loadbalancer, locate, monitor};
use crate::ops::{pending, resources};
use crate::rpc::call::Call;
use crate::rpc::conditions::{Awaited, until};
use crate::rpc::registry::Registry;
use crate::state::{Row, find};
use crate::txn::Txn;

/// Runs a change whose reply is the resource that it returns.
pub async fn change<S: Resource>(
    call: Call,
    change: impl FnOnce(&mut Txn) -> Result<Row<S>> + Send + 'static,
) -> Result<Changed<View<S>>> {
    call.change(change, |observed, state, row| observed.view(state, &row)).await
}

fn create<S: Resource>(
    txn: &mut Txn,
    CreateOptions { if_not_exists }: CreateOptions,
    fields: Fields,
) -> Result<Row<S>> {
    let create = |txn: &mut Txn, mut fields: Fields| S::create(txn, fields.split()?, fields);
    let Some(row) = S::existing(txn.state(), &fields).filter(|_| if_not_exists) else {
        return create(txn, fields);
    };
    // A bad value is as bad on the second run of a script as on the first.
    match create(&mut Txn::new(txn.before, txn.context, txn.caller.clone()), fields) {
        Err(error) if error.kind == ErrorKind::Invalid => return Err(error),
        _ => S::mark_affected(txn, &row),
    }
    Ok(row)
}

fn delete<S: Resource>(
    txn: &mut Txn,
    locator: &Locator<S>,
    DeleteOptions { cascade, if_exists, force }: DeleteOptions,
) -> Result<Option<Row<S>>> {
    let row = match locate(txn.state(), locator) {
        Ok(row) => S::delete(txn, &row, cascade).map(|()| Some(row))?,
        Err(error) if error.kind == ErrorKind::NotFound => {
            match pending::await_deletion(txn, locator) {
                None if !if_exists => return Err(error),
                row => row.filter(|_| !if_exists),
            }
        }
        Err(error) => return Err(error),
    };
    if force {
        loadbalancer::force_deletions(txn)?;
    }
    Ok(row)
}

fn register_kind<S: Resource>(registry: &mut Registry) {
    registry.add(Create::<S>::default(), |call, (options, NewFields(fields, _))| {
        change(call, |txn| create(txn, options, fields))
    });
    registry.add(Get::<S>::default(), async |call: Call, locator| {
        let state = call.state();
        Ok(call.observed().view(&state, &*locate(&state, &locator)?))
    });
    registry.add(List::<S>::default(), async |call: Call, filter| {
        let state = call.state();
        let rows = resources::list::<S>(&state, &filter)?;
        Ok(rows.iter().map(|row| call.observed().view(&state, row)).collect())
    });
    registry.add(methods::Update::<S>::default(), |call, (locator, ChangedFields(fields, _))| {
        change(call, move |txn| S::update(txn, &locate(txn.state(), &locator)?, fields))
    });
    registry.add(Delete::<S>::default(), |call, (locator, options)| {
        call.change(
            move |txn| delete(txn, &locator, options),
            |observed, state, row| row.map(|row| observed.view(state, &row)),
        )
    });
}

fn register_wait<S: Awaited>(registry: &mut Registry) {
    registry.add(Wait::<S>::default(), async |call: Call, (locator, wanted)| {
        let id = locate(&call.state(), &locator)?.id;
        // The call has taken this option, which changes have too.
        let wanted = WaitFor { skip_dead_agents: call.skips_dead_agents(), ..wanted };
        until(&call.handles.writer.snapshots, call.observed(), id, &wanted).await
    });
}

async fn change_attachment(
    call: Call,
    Attachment { id, pool_id }: Attachment,
    action: fn(&mut Txn, &Record<Monitor>, &Row<Pool>) -> Result<()>,
) -> Result<Changed<View<Monitor>>> {
    change(call, move |txn| {
        let (monitor, pool) = (find(txn.state(), &id)?, find(txn.state(), &pool_id)?);
        action(txn, &monitor, &pool).map(|()| monitor)
    })
    .await
}

pub fn register(registry: &mut Registry) {
    for kind in Kind::ALL {
        lbctl_api::for_kind!(kind, S => register_kind::<S>(registry));
    }
    register_wait::<LoadBalancer>(registry);
    register_wait::<Pool>(registry);
    register_wait::<Member>(registry);
    registry.add(MonitorAttach, |call, pair| change_attachment(call, pair, monitor::attach));
    registry.add(MonitorDetach, |call, pair| change_attachment(call, pair, monitor::detach));
}
