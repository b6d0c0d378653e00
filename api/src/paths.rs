//! The default paths, which let `lbctl` find `lbd` with no flags.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

pub const SYSTEM_STATE_DIR: &str = "/var/lib/lbd";
pub const SYSTEM_SOCKET: &str = "/run/lbd/lbd.sock";

/// `None` for root, because root uses the system daemon.
fn user_state_dir() -> Option<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return None;
    }
    // Avoid XDG_RUNTIME_DIR for the socket: cron jobs lack it, and a logout removes it.
    let absolute =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base =
        absolute("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Some(base?.join("lbd"))
}

pub fn default_state_dir() -> PathBuf {
    user_state_dir().unwrap_or_else(|| SYSTEM_STATE_DIR.into())
}

/// The socket that this user's `lbd` listens on.
pub fn default_socket() -> PathBuf {
    user_state_dir().map_or_else(|| SYSTEM_SOCKET.into(), |dir| dir.join("lbd.sock"))
}

/// The sockets that `lbctl` tries: the user's own, then the system's.
pub fn default_sockets() -> Vec<PathBuf> {
    let mut sockets = vec![default_socket(), SYSTEM_SOCKET.into()];
    sockets.dedup();
    sockets
}

/// A name for a socket that fits in a socket address, however deep its directory is.
pub struct ShortPath {
    path: PathBuf,
    _directory: Option<OwnedFd>,
}

impl ShortPath {
    pub fn new(path: &Path) -> io::Result<Self> {
        const LONGEST: usize = 100;
        let parts =
            path.parent().zip(path.file_name()).filter(|_| path.as_os_str().len() > LONGEST);
        let Some((parent, name)) = parts else {
            return Ok(Self { path: path.to_owned(), _directory: None });
        };
        let directory = rustix::fs::open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let path = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name);
        Ok(Self { path, _directory: Some(directory) })
    }
}

impl AsRef<Path> for ShortPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// The abstract Unix socket that `lbctl takeover` listens on while an agent may share this port.
/// The agent sends the user id of its proxies, and gets one byte back once that user can bind.
pub fn takeover_socket(address: std::net::SocketAddr) -> String {
    format!("lbctl-takeover/{address}")
}
