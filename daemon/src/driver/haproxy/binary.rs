//! Finds HAProxy and checks that it is new enough.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use lbctl_api::{Error, Result};
use tokio::process::Command;

const OLDEST: (u32, u32) = (2, 6);
const INSTALL: &str = "install HAProxy 2.6 or later with `sudo apt-get install haproxy` (Debian 12, \
                       Ubuntu 24.04 or later; on older ones see https://haproxy.debian.net), or name \
                       it with --haproxy PATH";

/// An absolute path, because the master executes itself again by that name on each reload.
pub async fn locate(given: Option<&Path>) -> Result<PathBuf> {
    let name = given.unwrap_or(Path::new("haproxy"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    // A plain user's PATH often lacks the directories that HAProxy is installed in.
    let directories =
        std::env::split_paths(&path).chain(["/usr/local/sbin".into(), "/usr/sbin".into()]);
    let found = match name.components().count() {
        1 => directories.map(|directory| directory.join(name)).find(|path| path.is_file()),
        _ => Some(name.to_owned()).filter(|path| path.is_file()),
    };
    let failed = |problem: String| Error::internal(problem).hint(INSTALL);
    let binary = found.and_then(|path| std::path::absolute(path).ok());
    let binary = binary.ok_or_else(|| failed(format!("cannot find {}", name.display())))?;
    let asked = Command::new(&binary).arg("-v").stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(Duration::from_secs(10), asked)
        .await
        .unwrap_or_else(|late| Err(late.into()));
    let output =
        output.map_err(|error| failed(format!("cannot run {}: {error}", binary.display())))?;
    match version(&String::from_utf8_lossy(&output.stdout)) {
        Some(version) if version >= OLDEST => Ok(binary),
        Some((major, minor)) => Err(failed(format!(
            "{} is HAProxy {major}.{minor}, which is too old",
            binary.display()
        ))),
        None => {
            Err(failed(format!("{} does not say which HAProxy version it is", binary.display())))
        }
    }
}

fn version(banner: &str) -> Option<(u32, u32)> {
    let (_, rest) = banner.split_once("Proxy version ")?;
    let mut numbers = rest.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_old_new_and_development_banners() {
        assert_eq!(version("HA-Proxy version 2.2.9-2 2023/04/10"), Some((2, 2)));
        assert_eq!(version("HAProxy version 3.10-dev4 2026/01/01"), Some((3, 10)));
        assert_eq!(version("nginx version 1.22"), None);
    }
}
