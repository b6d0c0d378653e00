//! Small file operations that several parts share.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use lbctl_api::paths::ShortPath;
use tokio::net::UnixDatagram;

pub fn missing_is_fine(removal: io::Result<()>) -> io::Result<()> {
    removal
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Blocks.
pub fn remove_if_present(path: &Path) -> io::Result<()> {
    missing_is_fine(fs::remove_file(path))
}

/// Creates a socket, for `owner` alone to write to.
pub async fn bind_datagram(path: PathBuf, owner: Option<u32>) -> io::Result<UnixDatagram> {
    let socket = tokio::task::spawn_blocking(move || {
        remove_if_present(&path)?;
        let socket = std::os::unix::net::UnixDatagram::bind(ShortPath::new(&path)?)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        lchown(&path, owner, None)?;
        socket.set_nonblocking(true).map(|()| socket)
    });
    UnixDatagram::from_std(socket.await??)
}
