//! The store on sled, with the syncs and checks that sled leaves out.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;
use uuid::Uuid;

use super::marker::{self, Marker};
use super::{Records, Store, StoreError, Writes};
use crate::pieces;
use crate::sled_files::{self, SLED};
use crate::store::FORMAT;

const HEAD_KEY: &str = "~head";
const LARGE_COMMIT: usize = 100;
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);

/// Written with each commit, to show at the next start that every record is still there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Head {
    store_id: Uuid,
    commit: u64,
    /// The wrapping sum of every record's hash, so a commit updates it without a scan.
    digest: u64,
}

impl Head {
    fn marker(self) -> Marker {
        Marker { format: FORMAT, store_id: self.store_id, commit: self.commit }
    }
}

fn hash(key: &str, value: &[u8]) -> u64 {
    XxHash64::oneshot(XxHash64::oneshot(0, key.as_bytes()), value)
}

/// sled copies a page for each write, and frees the copies only in the course of later calls. After
/// a large commit, that would keep ten times its size for as long as `lbd` is idle.
fn free_old_pages(writes: usize) {
    crossbeam_epoch::pin().flush();
    // Each flush frees up to 512 objects. Without the thread, later calls still do.
    let _ = std::thread::Builder::new()
        .spawn(move || (0..writes / 8).for_each(|_| crossbeam_epoch::pin().flush()));
}

pub struct SledStore {
    dir: PathBuf,
    open: Option<Open>,
    /// The last commit that this process has seen. Loading again must find at least that one.
    last_seen: Option<Marker>,
    /// The log of a database that sled can neither use nor close. This process keeps its lock.
    abandoned: Option<File>,
}

struct Open {
    db: sled::Db,
    log: File,
    marker_file: File,
    head: Head,
    synced_blobs: HashSet<OsString>,
}

impl SledStore {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, open: None, last_seen: None, abandoned: None }
    }

    /// The marker on disk. A directory with no store gets a new one, except under a running daemon.
    fn marker(&self) -> Result<Marker, StoreError> {
        match Marker::read(&self.dir)? {
            Some(marker) => Ok(marker),
            None if self.last_seen.is_some() || self.dir.join(SLED).exists() => {
                let missing = self.dir.join(marker::FILE_NAME);
                Err(StoreError::Damaged(format!("{} is missing", missing.display())))
            }
            None => Ok(Marker::create(&self.dir)?),
        }
    }

    fn close(&mut self) -> io::Result<()> {
        self.open.take().map_or(Ok(()), Open::close)
    }
}

impl Store for SledStore {
    fn load(&mut self) -> Result<Records, StoreError> {
        self.close()?;
        sled_files::create_private(&self.dir)?;
        if self.abandoned.is_some() {
            return Err(StoreError::Damaged("a large write failed half way".into()));
        }
        sled_files::check_is_unlocked(&self.dir)?;
        sled_files::finish_rebuild(&self.dir)?;
        let (sled_dir, on_disk) = (self.dir.join(SLED), self.marker()?);
        let marker = self.last_seen.unwrap_or(on_disk);
        if !sled_dir.exists() {
            verify(&marker, &mut Records::new())?;
        } else if self.last_seen.is_none() {
            sled_files::with_copy(&self.dir, |copy| read_verified(copy, &marker).map(drop))?;
        }
        sled_files::remove_unfinished_snapshots(&sled_dir)?;
        let (db, head, records) = read_verified(&sled_dir, &marker)?;
        let conf = sled_dir.join("conf");
        [&conf, &sled_dir, &self.dir]
            .into_iter()
            .map(PathBuf::as_path)
            .chain(self.dir.parent())
            .try_for_each(sled_files::sync)?;
        let (log, marker_file) = (
            File::options().read(true).write(true).open(sled_dir.join("db"))?,
            Marker::open(&self.dir)?,
        );
        if on_disk.format < FORMAT {
            // From here on an older release refuses the store.
            Marker { format: FORMAT, ..on_disk }.write(&marker_file)?;
            marker_file.sync_data()?;
        }
        self.last_seen = Some(head.marker());
        self.open = Some(Open { db, log, marker_file, head, synced_blobs: HashSet::new() });
        Ok(records)
    }

    fn commit(&mut self, writes: &Writes) -> Result<(), StoreError> {
        let open = self.open.as_mut().ok_or_else(|| io::Error::other("it is not open"))?;
        let mut head = Head { commit: open.head.commit + 1, ..open.head };
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            if let Some(old) = pieces::take(&open.db, &mut batch, key).map_err(from_sled)? {
                head.digest = head.digest.wrapping_sub(hash(key, &old));
            }
            if let Some(value) = value {
                head.digest = head.digest.wrapping_add(hash(key, value));
                pieces::put(&mut batch, key, value);
            }
        }
        batch.insert(HEAD_KEY, serde_json::to_vec(&head).map_err(io::Error::from)?);
        if let Err(error) = open.db.apply_batch(batch) {
            // After failing to write a large value, sled waits for it for ever, even when it is dropped.
            if let Some(Open { db, log, .. }) =
                self.open.take_if(|open| open.db.context.global_error().is_ok())
            {
                std::mem::forget(db);
                self.abandoned = Some(log);
            }
            return Err(from_sled(error));
        }
        // `flush` only starts the write-back, and never syncs blobs.
        open.db.flush().map_err(from_sled)?;
        open.sync_blobs(&self.dir.join("sled/blobs"))?;
        open.log.sync_data()?;
        head.marker().write(&open.marker_file)?;
        (open.head, self.last_seen) = (head, Some(head.marker()));
        if writes.len() > LARGE_COMMIT {
            free_old_pages(writes.len());
        }
        if self.is_intact() {
            Ok(())
        } else {
            Err(io::Error::other("its files were removed").into())
        }
    }

    fn check_writable(&self) -> Result<(), StoreError> {
        let has_room = rustix::fs::access(&self.dir, rustix::fs::Access::WRITE_OK)
            .and_then(|()| rustix::fs::statvfs(&self.dir))
            .map(|disk| {
                disk.f_blocks == 0
                    || disk.f_bavail > 0
                    || rustix::process::geteuid().is_root() && disk.f_bfree > 0
            });
        match has_room.map_err(std::io::Error::from)? {
            true => Ok(()),
            false => Err(std::io::Error::from(rustix::io::Errno::NOSPC).into()),
        }
    }

    fn is_intact(&self) -> bool {
        let is_at = |file: &File, name: &str| {
            let identity = |found: fs::Metadata| (found.dev(), found.ino());
            file.metadata().map(identity).ok()
                == fs::metadata(self.dir.join(name)).map(identity).ok()
        };
        self.open.as_ref().is_none_or(|open| {
            is_at(&open.log, "sled/db")
                && is_at(&open.marker_file, marker::FILE_NAME)
                && ["sled/conf", "sled/blobs"].iter().all(|name| self.dir.join(name).exists())
        })
    }

    fn rebuild(&mut self, records: Records) -> Result<(), StoreError> {
        self.close()?;
        if self.abandoned.is_none() {
            sled_files::check_is_unlocked(&self.dir)?;
        }
        // Each attempt that ran out of space could leave a database abandoned.
        sled_files::check_has_room(
            &self.dir,
            2 * records.values().map(|value| value.len() as u64).sum::<u64>(),
        )?;
        let draft = self.dir.join(sled_files::REBUILDING);
        let _ = fs::remove_dir_all(&draft);
        let mut new = Self::new(draft.clone());
        let writes = records.into_iter().map(|(key, value)| (key, Some(value))).collect();
        let written = new.load().and_then(|_| new.commit(&writes));
        new.close()?;
        new.abandoned.inspect(|log| drop(log.set_len(0)));
        written.inspect_err(|_| drop(fs::remove_dir_all(&draft)))?;
        fs::rename(draft, self.dir.join(sled_files::REBUILT))?;
        self.last_seen = new.last_seen;
        if let Some(log) = &self.abandoned {
            sled_files::finish_rebuild(&self.dir)?;
            // Its descriptor stays open, and would hold the space.
            let _ = log.set_len(0);
            self.abandoned = None;
        }
        self.load().map(drop)
    }
}

impl Open {
    /// sled gives up its lock from a background thread, a moment after it is dropped.
    fn close(self) -> io::Result<()> {
        drop(self.db);
        let give_up = Instant::now() + CLOSING_TIMEOUT;
        while self.log.try_lock().is_err() && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.log.unlock()
    }

    fn sync_blobs(&mut self, dir: &Path) -> io::Result<()> {
        let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name()));
        let present = names.collect::<io::Result<HashSet<_>>>()?;
        for name in present.difference(&self.synced_blobs) {
            match File::open(dir.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                blob => blob?.sync_all()?,
            }
        }
        if !present.is_subset(&self.synced_blobs) {
            File::open(dir)?.sync_all()?;
        }
        self.synced_blobs = present;
        Ok(())
    }
}

fn read_verified(dir: &Path, marker: &Marker) -> Result<(sled::Db, Head, Records), StoreError> {
    let (db, mut records) = std::panic::catch_unwind(|| read_all(dir))
        .unwrap_or_else(|_| Err(StoreError::Damaged("sled cannot read its files".into())))?;
    Ok((db, verify(marker, &mut records)?, records))
}

fn read_all(dir: &Path) -> Result<(sled::Db, Records), StoreError> {
    // The plugin keeps every record itself, so only writes use the cache.
    let config = sled::Config::new().path(dir).cache_capacity(2 << 20).flush_every_ms(None);
    let db = config.open().map_err(|error| match error {
        sled::Error::Io(error) if error.to_string().contains("acquire lock") => {
            StoreError::Locked(dir.to_owned())
        }
        other => from_sled(other),
    })?;
    let records = pieces::read_all(&db).map_err(from_sled)?;
    Ok((db, records))
}

fn from_sled(error: sled::Error) -> StoreError {
    match error {
        sled::Error::Io(error) => error.into(),
        other => StoreError::Damaged(other.to_string()),
    }
}

/// Takes the head out of `records` and checks the rest against it and the marker.
fn verify(marker: &Marker, records: &mut Records) -> Result<Head, StoreError> {
    let damaged = |problem: String| Err(StoreError::Damaged(problem));
    let head = match records.remove(HEAD_KEY).map(|bytes| serde_json::from_slice(&bytes)) {
        None => Head { store_id: marker.store_id, commit: 0, digest: 0 },
        Some(Ok(head)) => head,
        Some(Err(error)) => return damaged(format!("its head record is unreadable: {error}")),
    };
    let digest = records.iter().fold(0_u64, |sum, (key, value)| sum.wrapping_add(hash(key, value)));
    if head.store_id != marker.store_id {
        damaged("its records and its marker come from different stores".into())
    } else if head.commit < marker.commit {
        damaged(format!("it holds {} of {} acknowledged commits", head.commit, marker.commit))
    } else if digest != head.digest {
        damaged("its records do not match their checksum".into())
    } else {
        Ok(head)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(dir: &Path) -> SledStore {
        let mut store = SledStore::new(dir.to_owned());
        store.load().unwrap();
        for number in 0..50 {
            store.commit(&[(format!("key/{number}"), Some(vec![number; 100]))].into()).unwrap();
        }
        let last = [("key/0".to_owned(), None), ("key/1".to_owned(), Some(vec![7; 300_000]))];
        store.commit(&last.into()).unwrap();
        store
    }

    /// Loads the directory as a new store. Retries until a dropped store has released its lock.
    fn reopen(dir: &Path) -> Result<Records, StoreError> {
        let give_up = Instant::now() + Duration::from_secs(20);
        loop {
            match SledStore::new(dir.to_owned()).load() {
                Err(StoreError::Locked(_)) if Instant::now() < give_up => std::thread::yield_now(),
                result => return result,
            }
        }
    }

    #[test]
    fn what_was_committed_is_what_loads() {
        let dir = tempfile::tempdir().unwrap();
        drop(filled(dir.path()));
        let records = reopen(dir.path()).unwrap();
        assert_eq!((records.len(), records["key/1"].len()), (49, 300_000));
    }

    #[test]
    fn loading_again_waits_for_its_own_lock() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = filled(dir.path());
        let straggler = store.open.as_ref().unwrap().db.clone();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(200));
            drop(straggler);
        });
        assert_eq!(store.load().unwrap().len(), 49);
    }

    #[test]
    fn a_second_opener_is_told_that_it_is_locked() {
        let dir = tempfile::tempdir().unwrap();
        let _first = filled(dir.path());
        assert!(matches!(SledStore::new(dir.path().to_owned()).load(), Err(StoreError::Locked(_))));
    }

    #[test]
    fn a_record_that_vanished_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        let store = filled(dir.path());
        let db = &store.open.as_ref().unwrap().db;
        db.remove("key/7").unwrap();
        db.flush().unwrap();
        drop(store);
        assert!(reopen(dir.path()).unwrap_err().to_string().contains("checksum"));
    }

    #[test]
    fn lost_commits_are_noticed_on_every_start() {
        let dir = tempfile::tempdir().unwrap();
        drop(filled(dir.path()));
        fs::remove_dir_all(dir.path().join("sled")).unwrap();
        for _ in 0..2 {
            assert!(reopen(dir.path()).unwrap_err().to_string().contains("0 of 51"));
        }
    }

    /// Every file under `dir`, with its bytes.
    fn contents(dir: &Path) -> Records {
        let read = |entry: io::Result<fs::DirEntry>| match entry.unwrap().path() {
            path if path.is_dir() => contents(&path),
            path => [(path.display().to_string(), fs::read(path).unwrap())].into(),
        };
        fs::read_dir(dir).unwrap().flat_map(read).collect()
    }

    #[test]
    fn an_unfinished_snapshot_is_ignored() {
        for leftover in [&b""[..], &[7; 4096]] {
            let dir = tempfile::tempdir().unwrap();
            filled(dir.path()).close().unwrap();
            fs::write(dir.path().join("sled/snap.00000000FFFFFFFF.generating"), leftover).unwrap();
            assert_eq!(reopen(dir.path()).unwrap().len(), 49);
        }
    }

    #[test]
    fn a_refused_store_keeps_every_byte() {
        let dir = tempfile::tempdir().unwrap();
        filled(dir.path()).close().unwrap();
        let log = File::options().write(true).open(dir.path().join("sled/db")).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&log, &[0xAA; 64], 2000).unwrap();
        let before = contents(dir.path());
        assert!(matches!(reopen(dir.path()), Err(StoreError::Damaged(_))));
        assert!(contents(dir.path()) == before);
    }

    #[test]
    fn a_store_that_loses_files_while_in_use_takes_no_commit_until_it_is_rebuilt() {
        for lost in ["", "sled", "sled/db", "sled/blobs", marker::FILE_NAME] {
            let dir = tempfile::tempdir().unwrap();
            let path = dir.path().join("store");
            let mut store = filled(&path);
            let records = store.load().unwrap();
            fs::remove_dir_all(path.join(lost))
                .or_else(|_| fs::remove_file(path.join(lost)))
                .unwrap();
            assert!(!store.is_intact() && store.commit(&Writes::new()).is_err(), "{lost}");
            store.rebuild(records.clone()).unwrap();
            store.close().unwrap();
            assert!(reopen(&path).unwrap() == records, "{lost}");
        }
    }

    #[test]
    fn a_rebuild_that_was_interrupted_is_finished_at_the_next_start() {
        for has_moved_sled in [false, true] {
            let dir = tempfile::tempdir().unwrap();
            let rebuilt = dir.path().join(sled_files::REBUILT);
            Marker::create(dir.path()).unwrap();
            filled(&rebuilt).close().unwrap();
            if has_moved_sled {
                fs::rename(rebuilt.join(SLED), dir.path().join(SLED)).unwrap();
            }
            assert_eq!(reopen(dir.path()).unwrap().len(), 49);
        }
    }

    #[test]
    fn a_large_commit_that_fails_half_way_leaves_a_store_that_can_be_rebuilt() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = SledStore::new(dir.path().into());
        // Long keys make leaves that are large, as the large values of the first release do.
        let values = |name: &str| {
            (0..30).map(|key| (format!("{key}{}", name.repeat(40_000)), Some(vec![7]))).collect()
        };
        store.load().unwrap();
        // sled keeps large leaves in files of their own, which it now cannot write.
        let blobs = dir.path().join("sled/blobs");
        fs::rename(&blobs, dir.path().join("aside")).unwrap();
        store.commit(&values("lost")).unwrap_err();
        fs::rename(dir.path().join("aside"), &blobs).unwrap();
        assert!(matches!(store.load(), Err(StoreError::Damaged(_))));
        store.rebuild([("kept".to_owned(), vec![1])].into()).unwrap();
        store.commit(&values("new")).unwrap();
        assert_eq!(store.load().unwrap().len(), 31);
    }

    #[test]
    fn a_value_of_any_length_replaces_one_of_any_other() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = SledStore::new(dir.path().into());
        store.load().unwrap();
        for length in [0, pieces::SIZE, 50_000, 2 * pieces::SIZE, 1, 3 * pieces::SIZE + 1] {
            let value: Vec<_> = (0..length).map(|index| (index % 251) as u8).collect();
            store
                .commit(
                    &[("a".to_owned(), Some(value.clone())), ("a/1".to_owned(), Some(vec![1]))]
                        .into(),
                )
                .unwrap();
            assert_eq!(
                store.load().unwrap(),
                [("a".into(), value), ("a/1".into(), vec![1])].into()
            );
        }
        store.commit(&[("a".to_owned(), None)].into()).unwrap();
        assert_eq!(store.load().unwrap().len(), 1);
    }
}
