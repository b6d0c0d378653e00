//! The files of the access logs: a directory for each load balancer, and in it segments that are
//! named after the id of their first line. Every call blocks.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use lbctl_api::model::LbId;
use uuid::Uuid;

const LARGEST_SEGMENT: u64 = 4 << 20;
/// Logs do not grow into this last part of a disk, which the store needs.
const RESERVE: u64 = 128 << 20;

#[derive(Debug)]
pub struct Segment {
    pub first_id: u64,
    pub path: PathBuf,
    bytes: u64,
    written_at: SystemTime,
}

impl Segment {
    /// The whole lines among its last `bytes`, and perhaps the end of one more.
    pub fn read(&self, bytes: u64) -> io::Result<String> {
        let (mut file, mut text) = (File::open(&self.path)?, Vec::new());
        let length = file.metadata()?.len();
        file.seek(SeekFrom::Start(length.saturating_sub(bytes)))?;
        text.reserve(length.min(bytes).min(2 * LARGEST_SEGMENT) as usize);
        file.take(2 * LARGEST_SEGMENT).read_to_end(&mut text)?;
        text.truncate(text.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
        // The strict check is many times quicker than the lossy one.
        Ok(String::from_utf8(text)
            .unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into()))
    }
}

/// Oldest first.
pub fn list(root: &Path, lb: LbId) -> Vec<Segment> {
    let segment = |entry: fs::DirEntry| {
        let (name, file) = (entry.file_name(), entry.metadata().ok()?);
        let first_id = name.to_str()?.strip_suffix(".log")?.parse().ok()?;
        Some(Segment {
            first_id,
            path: entry.path(),
            bytes: file.len(),
            written_at: file.modified().ok()?,
        })
    };
    let entries = fs::read_dir(root.join(lb.to_string())).into_iter().flatten().flatten();
    let mut segments: Vec<_> = entries.filter_map(segment).collect();
    segments.sort_by_key(|it| it.first_id);
    segments
}

/// The load balancers that have a log.
pub fn owners(root: &Path) -> Vec<LbId> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    entries.filter_map(|it| Some(it.file_name().to_str()?.parse::<Uuid>().ok()?.into())).collect()
}

#[derive(Default)]
struct Log {
    segments: VecDeque<Segment>,
    bytes: u64,
    /// When this process began the newest segment. An earlier one may have left half a line.
    open_since: Option<SystemTime>,
}

/// The log writer's hold on the files.
pub struct Segments {
    root: PathBuf,
    logs: HashMap<LbId, Log>,
    bytes: u64,
    pub most_bytes: u64,
    pub most_age: Duration,
    /// While the disk is nearly full: the bytes that were deleted to make room, and not used since.
    credit: u64,
}

impl Segments {
    /// Has no limits until they are set.
    pub fn open(root: PathBuf) -> Self {
        let log = |lb| {
            let segments = VecDeque::from(list(&root, lb));
            (
                lb,
                Log { bytes: segments.iter().map(|it| it.bytes).sum(), segments, open_since: None },
            )
        };
        let logs: HashMap<_, _> = owners(&root).into_iter().map(log).collect();
        let bytes = logs.values().map(|log| log.bytes).sum();
        Self { root, logs, bytes, most_bytes: u64::MAX, most_age: Duration::MAX, credit: 0 }
    }

    /// The newest lines of a log.
    pub fn tail(&self, lb: LbId) -> String {
        let newest =
            self.logs.get(&lb).into_iter().flat_map(|log| log.segments.iter().rev().take(2).rev());
        newest.filter_map(|segment| segment.read(256 << 10).ok()).collect()
    }

    fn remove_oldest(&mut self, lb: LbId) -> u64 {
        let Some(log) = self.logs.get_mut(&lb) else { return 0 };
        let bytes = log.segments.pop_front().map_or(0, |oldest| {
            let _ = fs::remove_file(oldest.path);
            oldest.bytes
        });
        (log.bytes, self.bytes) = (log.bytes - bytes, self.bytes - bytes);
        if log.segments.is_empty() {
            self.logs.remove(&lb);
            let _ = fs::remove_dir(self.root.join(lb.to_string()));
        }
        bytes
    }

    /// Shortens the largest log, so that a busy load balancer cannot push out a quiet one's lines.
    fn make_room(&mut self) -> Option<u64> {
        let (largest, _) = self.logs.iter().max_by_key(|(_, log)| log.bytes)?;
        Some(self.remove_oldest(*largest))
    }

    pub fn enforce_limits(&mut self) {
        let most_age = self.most_age;
        let is_old = |it: &Segment| it.written_at.elapsed().is_ok_and(|age| age > most_age);
        for lb in Vec::from_iter(self.logs.keys().copied()) {
            while self.logs.get(&lb).is_some_and(|log| log.segments.front().is_none_or(is_old)) {
                self.remove_oldest(lb);
            }
        }
        while self.bytes > self.most_bytes && self.make_room().is_some() {}
    }

    /// On a nearly full disk, new lines can only take the place of old ones.
    fn claim(&mut self, bytes: u64) -> io::Result<()> {
        while self.bytes + bytes > self.most_bytes && self.make_room().is_some() {}
        let disk = rustix::fs::statvfs(&self.root)?;
        let [free, size] =
            [disk.f_bavail, disk.f_blocks].map(|it| it.saturating_mul(disk.f_frsize));
        if free >= RESERVE.min(size / 4) + bytes || size == 0 {
            self.credit = 0;
            return Ok(());
        }
        // The last segments are worth more than what could take their place.
        while self.credit < bytes && self.logs.values().any(|log| log.segments.len() > 2) {
            self.credit += self.make_room().unwrap_or(0);
        }
        let full =
            || io::Error::other("the disk is nearly full, and the rest is left to the store");
        self.credit = self.credit.checked_sub(bytes).ok_or_else(full)?;
        Ok(())
    }

    /// Writes all of `lines` or none. `first_id` is the id of the first.
    pub fn append(&mut self, lb: LbId, first_id: u64, lines: &str) -> io::Result<()> {
        let (bytes, now) = (lines.len() as u64, SystemTime::now());
        self.claim(bytes)?;
        let (dir, log) = (self.root.join(lb.to_string()), self.logs.entry(lb).or_default());
        let is_young = |since: SystemTime| since.elapsed().is_ok_and(|it| it < self.most_age / 8);
        let largest = (self.most_bytes / 16).min(LARGEST_SEGMENT);
        let open = (log.segments.back())
            .filter(|it| it.bytes < largest && log.open_since.is_some_and(is_young))
            .and_then(|it| OpenOptions::new().append(true).open(&it.path).ok());
        let mut file = match open {
            Some(file) => file,
            None => {
                DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
                let path = dir.join(format!("{first_id}.log"));
                let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
                log.segments.push_back(Segment { first_id, path, bytes: 0, written_at: now });
                log.open_since = Some(now);
                file
            }
        };
        let Some(segment) = log.segments.back_mut() else { return Ok(()) };
        file.write_all(lines.as_bytes()).inspect_err(|_| drop(file.set_len(segment.bytes)))?;
        (segment.bytes, segment.written_at) = (segment.bytes + bytes, now);
        (log.bytes, self.bytes) = (log.bytes + bytes, self.bytes + bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_log_loses_its_own_oldest_lines_and_an_old_log_goes_whole() {
        let root = tempfile::tempdir().unwrap();
        let (quiet, busy, mut files) =
            (LbId::random(), LbId::random(), Segments::open(root.path().into()));
        files.most_bytes = 16_000;
        files.append(quiet, 1, "1\tquiet\n").unwrap();
        for id in 100..900 {
            files.append(busy, id, &format!("{id}\t{}\n", "x".repeat(95))).unwrap();
        }
        let kept: u64 = list(root.path(), busy).iter().map(|it| it.bytes).sum();
        assert!((14_000..16_000).contains(&kept), "{kept}");
        assert!(files.tail(busy).contains("899\t"));
        assert_eq!(files.tail(quiet), "1\tquiet\n");

        let mut files = Segments::open(root.path().into());
        files.most_age = Duration::ZERO;
        files.enforce_limits();
        assert_eq!(owners(root.path()), []);
    }
}
