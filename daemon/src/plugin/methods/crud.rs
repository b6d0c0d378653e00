//! The methods that every resource has, written once.

use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rpc::*;
use lbctl_api::{ErrorKind, Result};

use super::registry::{Call, Methods, Params, optional_params, params};
use crate::plugin::live::wait::Awaited;
use crate::plugin::lookup::{Findable, find};
use crate::plugin::resources::{self, Resource, locate, monitor};
use crate::plugin::state::{Row, State};
use crate::plugin::txn::Txn;

/// The parameters that pick one resource, then `others`.
pub fn targeted<S: Spec>(others: &[Params]) -> Vec<Params> {
    let scope = (S::KIND == Kind::Member).then(params::<InPool>);
    [params::<Target>()].into_iter().chain(scope).chain(others.iter().copied()).collect()
}

pub fn target<S: Findable>(state: &State, fields: &mut Fields) -> Result<Row<S>> {
    let (Target { id }, InPool { pool_id }) = (fields.split()?, fields.split()?);
    locate(state, &id, pool_id.as_ref())
}

/// Runs a change whose reply is the resource that it returns.
pub async fn change<S: Resource>(
    call: Call,
    change: impl FnOnce(&mut Txn, Fields) -> Result<Row<S>> + Send + 'static,
) -> Result<Changed<View<S>>> {
    call.change(change, |plugin, state, row| plugin.view(state, &row)).await
}

fn create<S: Resource>(txn: &mut Txn, mut fields: Fields) -> Result<Row<S>> {
    let CreateOptions { if_not_exists } = fields.split()?;
    let create = |txn: &mut Txn, mut fields: Fields| S::create(txn, fields.split()?, fields);
    let Some(row) = S::existing(txn.state(), &fields).filter(|_| if_not_exists) else {
        return create(txn, fields);
    };
    // A bad value is as bad on the second run of a script as on the first.
    match create(&mut Txn::new(txn.before, txn.context, txn.caller.clone()), fields) {
        Err(error) if error.kind == ErrorKind::Invalid => return Err(error),
        _ => S::concern(txn, &row),
    }
    Ok(row)
}

fn delete<S: Resource>(txn: &mut Txn, mut fields: Fields) -> Result<Option<Row<S>>> {
    let DeleteOptions { cascade, if_exists } = fields.split()?;
    match target(txn.state(), &mut fields) {
        Err(error) if if_exists && error.kind == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
        Ok(row) => S::delete(txn, &row, cascade).map(|()| Some(row)),
    }
}

pub fn register<S: Resource>(methods: &mut Methods) {
    let (noun, kind, options) = (S::KIND.noun(), S::KIND, params::<ChangeOptions>());

    // These can work some required fields out from their other parameters.
    let fields =
        if matches!(kind, Kind::Pool | Kind::LoadBalancer | Kind::Policy | Kind::Certificate) {
            optional_params::<S>()
        } else {
            params::<S>()
        };
    methods.add(
        format!("{noun}.create"),
        format!("Create a {kind}."),
        &[fields, params::<S::Extra>(), params::<CreateOptions>(), options],
        |call| change(call, create::<S>),
    );

    methods.add(
        format!("{noun}.get"),
        format!("Show one {kind}."),
        &targeted::<S>(&[]),
        async |mut call: Call| {
            let state = call.state();
            Ok(call.plugin.view(&state, &*target::<S>(&state, &mut call.params)?))
        },
    );

    methods.add(
        format!("{noun}.list"),
        format!("List {kind}s, oldest first."),
        &[params::<ListFilter>()],
        async |call: Call| {
            let state = call.state();
            let rows = resources::list::<S>(&state, &call.params.parse()?)?;
            Ok(rows.iter().map(|row| call.plugin.view(&state, row)).collect::<Vec<_>>())
        },
    );

    let summary = format!("Change the named fields of a {kind}; null restores a default.");
    methods.add(
        format!("{noun}.update"),
        summary,
        &[params::<Target>(), optional_params::<S>(), options]
            .into_iter()
            .chain((kind == Kind::Certificate).then(params::<NewCertificate>))
            .collect::<Vec<_>>(),
        |call| {
            change(call, |txn, mut fields| {
                S::update(txn, &target(txn.state(), &mut fields)?, fields)
            })
        },
    );

    let groups = targeted::<S>(&[params::<DeleteOptions>(), options]);
    methods.add(format!("{noun}.delete"), format!("Delete a {kind}."), &groups, |call| {
        call.change(delete::<S>, |plugin, state, row| row.map(|row| plugin.view(state, &row)))
    });
}

pub fn register_wait<S: Awaited + Findable>(methods: &mut Methods) {
    let summary = format!("Reply once a {} meets a condition.", S::KIND);
    methods.add(
        format!("{}.wait", S::KIND.noun()),
        summary,
        &targeted::<S>(&[params::<WaitFor>()]),
        async |mut call: Call| {
            let id = target::<S>(&call.state(), &mut call.params)?.id;
            call.plugin.until(id, &call.params.parse()?).await
        },
    );
}

pub fn register_attachments(methods: &mut Methods) {
    type Action = fn(&mut Txn, &Record<Monitor>, &Row<Pool>) -> Result<()>;
    let actions: [(&str, &str, Action); 2] = [
        ("monitor.attach", "Make a monitor check a pool's members.", monitor::attach),
        ("monitor.detach", "Stop a monitor checking a pool's members.", monitor::detach),
    ];
    for (name, summary, action) in actions {
        methods.add(
            name,
            summary,
            &[params::<Attachment>(), params::<ChangeOptions>()],
            move |call| {
                change(call, move |txn, fields| {
                    let Attachment { id, pool_id } = fields.parse()?;
                    let (monitor, pool) = (find(txn.state(), &id)?, find(txn.state(), &pool_id)?);
                    action(txn, &monitor, &pool)?;
                    Ok(monitor)
                })
            },
        );
    }
}
