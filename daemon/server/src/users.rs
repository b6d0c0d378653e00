//! Identifies the user at the other end of the Unix socket.

use std::io;
use std::time::{Duration, Instant};

use lbctl_api::value::Tag;
use lbctl_plugin::Caller;
use nix::unistd::User;
use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// The time limit for looking up a user name. A directory service may be slow or down, and the uid
/// alone is enough.
const TIMEOUT: Duration = Duration::from_millis(200);
const FRESH_FOR: Duration = Duration::from_secs(10);

/// Who ran `sudo` or `doas`, from the environment of the client's process.
async fn sudo_user(pid: Option<i32>) -> Option<String> {
    let path = format!("/proc/{}/environ", pid?);
    let environment = timeout(TIMEOUT, tokio::fs::read(path)).await.ok()?.ok()?;
    let name = environment.split(|byte| *byte == 0).find_map(|entry| {
        entry.strip_prefix(b"SUDO_USER=").or(entry.strip_prefix(b"DOAS_USER="))
    })?;
    Some(str::from_utf8(name).ok()?.parse::<Tag>().ok()?.to_string())
}

struct Found {
    uid: u32,
    name: String,
    at: Instant,
}

/// Remembers the last name, because a script connects anew for each command.
#[derive(Default)]
pub struct Users(Mutex<Option<Found>>);

impl Users {
    pub async fn identify(&self, stream: &UnixStream) -> io::Result<Caller> {
        let peer = stream.peer_cred()?;
        let uid = peer.uid();
        let name = match self.recall(uid, Instant::now()) {
            Some(name) => Some(name),
            None => self.look_up(uid).await,
        };
        let name = match (sudo_user(peer.pid()).await, name) {
            (Some(real), _) if uid == 0 => Some(real),
            // Any user can set the variable, so only root's word replaces the name.
            (Some(real), Some(name)) if real != name => Some(format!("{real} (as {name})")),
            (_, name) => name,
        };
        Ok(Caller::Local { uid, name })
    }

    fn recall(&self, uid: u32, now: Instant) -> Option<String> {
        let last = self.0.lock();
        let last = last.as_ref().filter(|last| last.uid == uid && now < last.at + FRESH_FOR)?;
        Some(last.name.clone())
    }

    async fn look_up(&self, uid: u32) -> Option<String> {
        let user = timeout(TIMEOUT, spawn_blocking(move || User::from_uid(uid.into()))).await;
        let name = user.ok()?.ok()?.ok()??.name;
        *self.0.lock() = Some(Found { uid, name: name.clone(), at: Instant::now() });
        Some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_recalled_only_for_its_uid_and_while_fresh() {
        let at = Instant::now();
        let users = Users(Mutex::new(Some(Found { uid: 7, name: "deploy".into(), at })));
        assert_eq!(users.recall(7, at + FRESH_FOR / 2).as_deref(), Some("deploy"));
        assert_eq!(users.recall(8, at), None);
        assert_eq!(users.recall(7, at + FRESH_FOR), None);
    }
}
