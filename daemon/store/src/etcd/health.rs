//! How etcd and the plugins that share it are doing. Every call blocks.

use std::time::Duration;

use lbctl_api::rpc::{PluginRole, PluginView};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gateway::{Gateway, TIMEOUT, encode, number};
use crate::StoreError;

pub(super) const CANDIDATES: &str = "election";
const PLUGINS: &str = "plugins";
const MEMBER_TIMEOUT: Duration = Duration::from_secs(1);

/// Outlives the plugin's lease, so that a dead plugin is missed.
#[derive(Serialize, Deserialize)]
struct Registration {
    version: String,
    lease: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// The members that do not answer, each with the error.
    pub dead: Vec<(String, String)>,
    pub members: usize,
    /// Whether etcd refuses writes for want of space.
    pub is_full: bool,
    /// The size of the largest member's database.
    pub bytes: u64,
    pub revision: i64,
    /// Whether every revision since the first is still kept.
    pub is_uncompacted: bool,
}

impl Gateway {
    pub fn health(&self) -> Health {
        let mut health = Health { members: self.members().len(), ..Health::default() };
        for member in self.members() {
            match self.call_member(member, "maintenance/status", "{}", MEMBER_TIMEOUT) {
                Ok(status) => {
                    health.is_full |= status["errors"].to_string().contains("NOSPACE");
                    health.bytes = health.bytes.max(number(&status["dbSize"]).cast_unsigned());
                    health.revision = health.revision.max(number(&status["header"]["revision"]));
                }
                // Newer versions tell only their root user.
                Err(error) if error.contains("permission denied") => {}
                Err(error) => health.dead.push((member.authority().into(), error)),
            }
        }
        let first = json!({"key": self.key("meta/format"), "revision": 1, "serializable": true});
        // A failure could mean a dead member, and says nothing then.
        health.is_uncompacted = self.call("kv/range", &first, MEMBER_TIMEOUT).is_ok();
        health
    }

    /// The size at which etcd refuses writes.
    pub fn quota(&self) -> Option<u64> {
        let metrics =
            self.members().iter().find_map(|it| self.get(it, "metrics", MEMBER_TIMEOUT))?;
        let value =
            metrics.lines().find_map(|it| it.strip_prefix("etcd_server_quota_backend_bytes "));
        value?.parse::<f64>().ok().map(|bytes| bytes as u64).filter(|bytes| *bytes > 0)
    }

    pub(super) fn registration(&self, name: &str, lease: i64) -> Value {
        let value = json!(Registration { version: env!("CARGO_PKG_VERSION").into(), lease });
        let key = self.key(&format!("{PLUGINS}/{name}"));
        json!({"request_put": {"key": key, "value": encode(value.to_string())}})
    }

    pub fn plugins(&self) -> Result<Vec<PluginView>, StoreError> {
        let ranges =
            [PLUGINS, CANDIDATES].map(|folder| json!({"request_range": self.range(folder, "")}));
        let reply = self.call("kv/txn", &json!({"success": ranges}), TIMEOUT)?;
        let [plugins, mut candidates] = [(0, PLUGINS), (1, CANDIDATES)].map(|(index, folder)| {
            self.entries(folder, &reply["responses"][index]["response_range"])
        });
        candidates.sort_by_key(|candidate| candidate.created);
        let view = |entry: super::gateway::Entry| {
            let Registration { version, lease } = serde_json::from_slice(&entry.value).ok()?;
            let role = match candidates.iter().position(|it| it.key == format!("{lease:x}")) {
                Some(0) => PluginRole::Leader,
                Some(_) => PluginRole::Standby,
                None => PluginRole::Dead,
            };
            Some(PluginView { name: entry.key, role, version })
        };
        Ok(plugins.into_iter().filter_map(view).collect())
    }

    pub fn forget_plugin(&self, name: &str) -> Result<(), StoreError> {
        let key = self.key(&format!("{PLUGINS}/{name}"));
        self.call("kv/deleterange", &json!({"key": key}), TIMEOUT).map(drop)
    }
}
