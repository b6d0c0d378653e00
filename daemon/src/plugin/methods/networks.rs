//! Methods about networks.

use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rpc::*;
use lbctl_api::value::Name;
use lbctl_api::{Error, ErrorKind, Result};

use super::registry::{Call, Methods, optional_params, params};
use crate::plugin::Plugin;
use crate::plugin::cluster::networks;
use crate::plugin::txn::Txn;

fn named(fields: &mut Fields) -> Result<Name> {
    Ok(fields.split::<Target>()?.id.as_str().parse()?)
}

pub fn register(methods: &mut Methods) {
    let (target, options) = (params::<Target>(), params::<ChangeOptions>());
    methods.add("network.list", "List networks.", &[], async |call: Call| {
        let state = call.state();
        Ok(state
            .networks
            .values()
            .map(|network| call.plugin.network_view(&state, network.clone()))
            .collect::<Vec<_>>())
    });
    methods.add("network.get", "Show one network.", &[target], async |mut call: Call| {
        let state = call.state();
        Ok(call.plugin.network_view(&state, networks::find(&state, &named(&mut call.params)?)?))
    });
    methods.add(
        "network.create",
        "Create a network.",
        &[params::<Network>(), params::<CreateOptions>(), options],
        |call| {
            let create = |txn: &mut Txn, mut fields: Fields| {
                let (CreateOptions { if_not_exists }, network): (_, Network) =
                    (fields.split()?, fields.parse()?);
                match txn.state().networks.get(&network.name) {
                    Some(stored) if if_not_exists => network.check().map(|()| stored.clone()),
                    Some(_) => {
                        Err(Error::conflict(format!("network {} already exists", network.name))
                            .field("name")
                            .hint("choose another name"))
                    }
                    None => networks::put(txn, network),
                }
            };
            call.change(create, Plugin::network_view)
        },
    );
    methods.add(
        "network.update",
        "Change the named fields of a network.",
        &[target, optional_params::<Network>(), options],
        |call| {
            let update = |txn: &mut Txn, mut fields: Fields| {
                let stored = networks::find(txn.state(), &named(&mut fields)?)?.spec;
                if fields.get("name")?.is_some_and(|name: Name| name != stored.name) {
                    return Err(Error::invalid("name", "cannot change, because agents go by it")
                        .hint("create another network"));
                }
                networks::put(txn, fields.over(&stored)?)
            };
            call.change(update, Plugin::network_view)
        },
    );
    methods.add(
        "network.delete",
        "Delete a network that nothing uses.",
        &[target, params::<DeleteOptions>(), options],
        |call| {
            let delete = |txn: &mut Txn, mut fields: Fields| match networks::delete(
                txn,
                &named(&mut fields)?,
            ) {
                Err(error)
                    if error.kind == ErrorKind::NotFound
                        && fields.parse::<DeleteOptions>()?.if_exists =>
                {
                    Ok(None)
                }
                result => result.map(Some),
            };
            call.change(delete, |plugin, state, network| {
                network.map(|network| plugin.network_view(state, network))
            })
        },
    );
}
