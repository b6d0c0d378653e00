//! An agent's settings from its last start, so that a plain `lbd agent` is the same agent again.

use std::path::Path;

use lbctl_api::fields::Fields;
use lbctl_api::files::{read_text, write_private};
use lbctl_api::{Error, Result};

use crate::config::Settings;

const FILE: &str = "agent-settings.json";
/// These say where things are, are kept elsewhere, or are meant for one run.
const FORGOTTEN: [&str; 8] =
    ["state_dir", "socket", "host", "server", "token", "token_file", "log_level", "log_format"];

fn given(settings: &Settings) -> Result<Fields> {
    let mut fields = Fields::of(settings)?;
    fields.0.retain(|_, value| !value.is_null());
    Ok(fields)
}

/// Unless the settings `are_whole`, fills in what they leave out. Blocks.
pub fn recall(settings: &Settings, are_whole: bool, state_dir: &Path) -> Result<Settings> {
    let saved = read_text(&state_dir.join(FILE), 1 << 20).ok().filter(|_| !are_whole);
    let mut fields =
        Fields(saved.and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default());
    fields.0.extend(given(settings)?.0);
    fields.parse()
}

/// Blocks.
pub fn save(settings: &Settings, state_dir: &Path) -> Result<()> {
    let mut settings = settings.clone();
    // The next start may be from another directory.
    let haproxy = settings.haproxy.as_mut().filter(|it| it.components().count() > 1);
    for path in haproxy.into_iter().chain(&mut settings.access_log_file) {
        *path = std::path::absolute(&path).map_err(Error::internal)?;
    }
    let mut kept = given(&settings)?.0;
    kept.retain(|name, _| !FORGOTTEN.contains(&name.as_str()));
    let text = serde_json::Value::Object(kept).to_string();
    if let Err(error) = write_private(&state_dir.join(FILE), text.as_bytes()) {
        tracing::warn!(%error, "cannot save the settings, so the next start needs them all again");
    }
    Ok(())
}
