//! Saves each load balancer's last desired state, so that the agent can start while the plugin is
//! down.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use lbctl_api::link::{Desired, Patch};
use lbctl_api::model::LbId;
use tokio::task::spawn_blocking;
use uuid::Uuid;

#[derive(Clone)]
pub struct SavedState(PathBuf);

impl SavedState {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("orders"))
    }

    fn file(&self, id: LbId) -> PathBuf {
        self.0.join(id.to_string())
    }

    pub async fn list(&self) -> Vec<LbId> {
        let dir = self.0.clone();
        let read = move || {
            fs::read_dir(dir)
                .into_iter()
                .flatten()
                .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<Uuid>().ok())
                .map(LbId::from)
                .collect()
        };
        spawn_blocking(read).await.unwrap_or_default()
    }

    /// The file has a whole desired state on its first line, and a patch on each of the others.
    pub async fn load(&self, id: LbId) -> Option<Desired> {
        let bytes = tokio::fs::read(self.file(id)).await.ok()?;
        let mut lines = bytes.split(|byte| *byte == b'\n');
        let mut desired: Desired = serde_json::from_slice(lines.next()?).ok()?;
        for patch in lines.map_while(|line| serde_json::from_slice::<Patch>(line).ok()) {
            if patch.base == desired.revision {
                desired.patch(&patch);
            }
        }
        Some(desired)
    }

    /// Says whether it was saved.
    pub async fn save(&self, desired: Desired) -> bool {
        let file = self.file(desired.tree.loadbalancer.id);
        let written = spawn_blocking(move || {
            lbctl_api::files::write_private(&file, &serde_json::to_vec(&desired)?)
        })
        .await;
        let warn = |error: &io::Error| {
            tracing::warn!(%error, "cannot save the desired state; a start while the plugin is down would use an older one");
        };
        written.unwrap_or_else(|error| Err(error.into())).inspect_err(warn).is_ok()
    }

    /// Adds a patch to the saved state of its base, and says whether it could.
    pub async fn append(&self, id: LbId, patch: Patch) -> bool {
        let file = self.file(id);
        let append = move || {
            let mut file = fs::File::options().append(true).open(file)?;
            file.write_all(format!("\n{}", serde_json::to_string(&patch)?).as_bytes())?;
            file.sync_data()
        };
        spawn_blocking(append).await.is_ok_and(|written| written.is_ok())
    }

    pub async fn forget(&self, id: LbId) {
        let _may_not_exist = tokio::fs::remove_file(self.file(id)).await;
    }
}
