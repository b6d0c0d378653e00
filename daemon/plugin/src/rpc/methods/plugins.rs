//! Methods about the plugins that share etcd.

use lbctl_api::rpc::methods::{PluginDelete, PluginList};
use lbctl_api::rpc::{PluginRole, PluginTarget, PluginView};
use lbctl_api::text::quoted;
use lbctl_api::{Error, Result};
use tokio::task::block_in_place;

use crate::rpc::call::{Call, Endpoints};
use crate::rpc::registry::Registry;

/// Blocks.
fn list(Endpoints { etcd, server, .. }: &Endpoints) -> Result<Vec<PluginView>> {
    let Some(etcd) = etcd else {
        let name =
            server.as_deref().map_or("local", |url| url.trim_start_matches("https://")).into();
        return Ok(vec![PluginView {
            name,
            role: PluginRole::Leader,
            version: env!("CARGO_PKG_VERSION").into(),
        }]);
    };
    Ok(etcd.plugins()?)
}

/// Blocks.
fn delete(endpoints: &Endpoints, name: &str) -> Result<PluginView> {
    let missing =
        || Error::not_found(format!("no plugin {}", quoted(name))).hint("see `lbctl plugin list`");
    let plugin = list(endpoints)?.into_iter().find(|it| it.name == name).ok_or_else(missing)?;
    match endpoints.etcd.as_ref().filter(|_| plugin.role == PluginRole::Dead) {
        Some(etcd) => etcd.forget_plugin(name).map(|()| plugin).map_err(Error::from),
        None => Err(Error::conflict(format!("plugin {name} is running")).hint("end its lbd first")),
    }
}

pub fn register(registry: &mut Registry) {
    registry
        .add(PluginList, async |call: Call, ()| block_in_place(|| list(&call.handles.endpoints)));
    registry.add(PluginDelete, async |call: Call, PluginTarget { name }| {
        block_in_place(|| delete(&call.handles.endpoints, name.as_str()))
    });
}
