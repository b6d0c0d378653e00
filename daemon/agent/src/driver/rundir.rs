//! One load balancer's files. They are not synced to disk, because they can be rebuilt from the
//! store after a power cut.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lbctl_api::model::LbId;
use rustix::fs::{CWD, OFlags, RenameFlags, renameat_with};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixDatagram;
use twox_hash::XxHash64;

use crate::files::{bind_datagram, missing_is_fine, remove_if_present};
use crate::process::Privileges;

const SPARE_ROOT: &str = "/dev/shm";
const LOG: &str = "output.log";
const LONGEST_LOG: u64 = 1 << 20;

#[derive(Clone)]
pub struct RunDir {
    /// The directory's place in the state directory. Processes are marked with it.
    pub home: PathBuf,
    /// Its place in memory, for when the state directory cannot be written.
    spare: PathBuf,
    is_spare: Arc<AtomicBool>,
    privileges: Privileges,
}

fn naming(target: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {}: {error}", target.display()))
}

impl RunDir {
    pub fn new(root: &Path, id: LbId, privileges: Privileges) -> Self {
        let spare = format!(
            "{SPARE_ROOT}/lbd-{:016x}-{id}",
            XxHash64::oneshot(0, root.as_os_str().as_bytes())
        );
        Self {
            home: root.join(id.to_string()),
            spare: spare.into(),
            is_spare: Arc::default(),
            privileges,
        }
    }

    pub fn path(&self) -> &Path {
        if self.is_spare.load(Relaxed) { &self.spare } else { &self.home }
    }

    pub async fn has(&self, name: &str) -> bool {
        tokio::fs::try_exists(self.path().join(name)).await.unwrap_or(true)
    }

    /// Moves to the spare directory if there is one. Anyone can make a directory there, so it counts
    /// only if it is ours.
    pub async fn find_spare(&self) {
        let found = tokio::fs::symlink_metadata(&self.spare).await;
        self.is_spare.store(
            found.is_ok_and(|it| it.is_dir() && it.uid() == rustix::process::geteuid().as_raw()),
            Relaxed,
        );
    }

    /// Moves to a new, empty spare directory.
    pub async fn make_spare(&self) -> io::Result<()> {
        self.drop_spare().await;
        tokio::fs::DirBuilder::new().mode(0o700).create(&self.spare).await?;
        self.is_spare.store(true, Relaxed);
        Ok(())
    }

    /// Moves back to the state directory.
    pub async fn drop_spare(&self) {
        if self.is_spare.swap(false, Relaxed) {
            let _ = tokio::fs::remove_dir_all(&self.spare).await;
        }
    }

    pub async fn list(root: &Path) -> io::Result<Vec<LbId>> {
        let (mut entries, mut ids) = (tokio::fs::read_dir(root).await?, Vec::new());
        while let Some(entry) = entries.next_entry().await? {
            ids.extend(
                entry
                    .file_name()
                    .to_str()
                    .and_then(|name| name.parse::<uuid::Uuid>().ok())
                    .map(LbId::from),
            );
        }
        Ok(ids)
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let dir = self.clone();
        tokio::task::spawn_blocking(move || work(dir)).await?
    }

    pub async fn create(&self) -> io::Result<()> {
        self.off_thread(|dir| {
            let (path, privileges) = (dir.path(), dir.privileges);
            fs::create_dir_all(path)?;
            if fs::symlink_metadata(path)?.uid() != rustix::process::geteuid().as_raw()
                && path == dir.spare
            {
                return Err(io::Error::other(format!(
                    "{} belongs to another user",
                    path.display()
                )));
            }
            let mode = match privileges {
                Privileges::Inherited => 0o700,
                // The worker must reach the log and peer sockets.
                Privileges::WorkerDropped(_) => 0o711,
                // The proxy may add its sockets, but the sticky bit keeps it from replacing our
                // files.
                Privileges::Dropped(_) => 0o1770,
            };
            lchown(path, None, privileges.account().map(|account| account.gid))?;
            fs::set_permissions(path, Permissions::from_mode(mode))
        })
        .await
    }

    /// Creates the directory, and in it a socket for the proxy to log to.
    pub async fn prepare(&self, socket: &'static str) -> io::Result<UnixDatagram> {
        self.create().await?;
        bind_datagram(self.path().join(socket), self.privileges.account().map(|it| it.uid)).await
    }

    /// Replaces `target` atomically, without following any symlink that the proxy's user has left.
    /// Only that user can read a `.pem` file. Blocks.
    fn replace(&self, target: &Path, content: &[u8]) -> io::Result<()> {
        let draft = self.path().join("draft");
        remove_if_present(&draft)?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        if let Privileges::Dropped(account) = self.privileges {
            let is_secret = target.extension().is_some_and(|end| end == "pem");
            file.set_permissions(Permissions::from_mode(if is_secret { 0o600 } else { 0o640 }))?;
            fchown(&file, is_secret.then_some(account.uid), Some(account.gid))?;
        }
        file.write_all(content)?;
        // Swap the files. Renaming over a file makes ext4 flush, which takes milliseconds.
        match renameat_with(CWD, &draft, CWD, target, RenameFlags::EXCHANGE) {
            Ok(()) => fs::remove_file(draft),
            Err(_) => fs::rename(draft, target),
        }
    }

    /// Replaces a file atomically.
    pub async fn write(
        &self,
        name: &str,
        content: impl AsRef<[u8]> + Send + 'static,
    ) -> io::Result<()> {
        let target = self.path().join(name);
        self.off_thread(move |dir| {
            dir.replace(&target, content.as_ref()).map_err(|it| naming(&target, &it))
        })
        .await
    }

    /// Replaces those of the files, each a name and a text, that are not as given.
    pub async fn update(&self, files: Vec<(String, String)>) -> io::Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.off_thread(move |dir| {
            let owner = dir
                .privileges
                .account()
                .filter(|_| matches!(dir.privileges, Privileges::Dropped(_)));
            let holds = |target: &Path, text: &str| {
                fs::symlink_metadata(target).is_ok_and(|it| {
                    it.is_file()
                        && it.len() == text.len() as u64
                        && owner.is_none_or(|owner| it.gid() == owner.gid)
                }) && fs::read(target).is_ok_and(|found| found == text.as_bytes())
            };
            for (name, text) in files {
                let target = dir.path().join(name);
                if !holds(&target, &text) {
                    dir.replace(&target, text.as_bytes()).map_err(|it| naming(&target, &it))?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Changes a file in place.
    pub async fn edit(
        &self,
        name: &str,
        edit: impl FnOnce(File) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (path, no_links) = (self.path().join(name), OFlags::NOFOLLOW.bits().cast_signed());
        self.off_thread(move |_| {
            edit(File::options().read(true).write(true).custom_flags(no_links).open(path)?)
        })
        .await
    }

    pub async fn append(&self, name: &str, text: String) -> io::Result<()> {
        self.edit(name, move |mut file| {
            file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(text.as_bytes()))
        })
        .await
    }

    pub async fn save(&self, name: &'static str, value: &impl Serialize) -> io::Result<()> {
        self.write(name, serde_json::to_vec(value)?).await
    }

    pub async fn read(&self, name: &str) -> Option<String> {
        let path = self.path().join(name);
        let read = move |_| {
            io::read_to_string(
                OpenOptions::new()
                    .read(true)
                    .custom_flags(OFlags::NOFOLLOW.bits().cast_signed())
                    .open(path)?,
            )
        };
        self.off_thread(read).await.ok()
    }

    /// None if the file is missing or unreadable, which costs a reload at worst.
    pub async fn load<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&tokio::fs::read(self.path().join(name)).await.ok()?).ok()
    }

    /// Opens the proxy's output file, and returns the file and its length. A large file is emptied
    /// first.
    pub async fn open_log(&self) -> io::Result<(File, u64)> {
        self.off_thread(|dir| {
            let no_links = OFlags::NOFOLLOW.bits().cast_signed();
            let mut options = OpenOptions::new();
            let log = options
                .read(true)
                .append(true)
                .create(true)
                .mode(0o600)
                .custom_flags(no_links)
                .open(dir.path().join(LOG))?;
            if log.metadata()?.len() > LONGEST_LOG {
                log.set_len(0)?;
            }
            let length = log.metadata()?.len();
            Ok((log, length))
        })
        .await
    }

    pub async fn log_since(&self, offset: u64) -> String {
        let read = self.off_thread(move |dir| {
            let (mut log, mut bytes) = (File::open(dir.path().join(LOG))?, Vec::new());
            log.seek(SeekFrom::Start(offset))?;
            log.take(LONGEST_LOG).read_to_end(&mut bytes)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        });
        read.await.unwrap_or_default()
    }

    pub async fn remove_files(
        &self,
        is_stale: impl Fn(&str) -> bool + Send + 'static,
    ) -> io::Result<()> {
        self.off_thread(move |dir| {
            let mut stale = fs::read_dir(dir.path())?
                .flatten()
                .filter(|entry| entry.file_name().to_str().is_some_and(&is_stale));
            stale.try_for_each(|entry| remove_if_present(&entry.path()))
        })
        .await
    }

    pub async fn remove(&self) -> io::Result<()> {
        self.drop_spare().await;
        missing_is_fine(tokio::fs::remove_dir_all(&self.home).await)
    }
}
