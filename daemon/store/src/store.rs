//! The trait that every store implements, and its errors.

use std::collections::BTreeMap;
use std::path::PathBuf;

/// The version of the records' shape. Raise it, with a migration, when an older `lbd` would
/// misread them.
pub const FORMAT: u32 = 2;

pub type Records = BTreeMap<String, Vec<u8>>;
/// New values by key; none removes the key.
pub type Writes = BTreeMap<String, Option<Vec<u8>>>;

/// The calls block, so they belong on a thread of their own.
pub trait Store: Send {
    /// Opens the store afresh, verifies it and reads every record.
    fn load(&mut self) -> Result<Records, StoreError>;
    /// Applies all of `writes` or none, and returns once they would survive a power cut.
    fn commit(&mut self, writes: &Writes) -> Result<(), StoreError>;

    /// Whether the files that were opened are still in place. A commit to any others is lost.
    fn is_intact(&self) -> bool {
        true
    }

    /// Fails if it is clear, without trying one, that a commit would fail.
    fn check_writable(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Replaces a store that was lost or damaged while in use with one that holds `records`.
    fn rebuild(&mut self, _records: Records) -> Result<(), StoreError> {
        Err(StoreError::Damaged("it has changed under this lbd".into()))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store in {} has format {found}, and this lbd reads up to {FORMAT}", .dir.display())]
    Newer { dir: PathBuf, found: u32 },
    #[error("the store is damaged: {0}")]
    Damaged(String),
    #[error("the store in {} is locked by another process", .0.display())]
    Locked(PathBuf),
    #[error("cannot use etcd: {0}")]
    Etcd(String),
    #[error("etcd is out of space")]
    EtcdFull,
    #[error("another plugin leads the store in etcd")]
    Led,
    #[error("cannot use the store: {0}")]
    Io(#[from] std::io::Error),
}

impl From<StoreError> for lbctl_api::Error {
    fn from(error: StoreError) -> Self {
        let hint = match &error {
            StoreError::Newer { .. } => "run the newer lbd that wrote it",
            StoreError::Damaged(_) => {
                "run `lbd restore` with a backup, or move the state directory's `store` aside to start \
                 empty; running load balancers keep serving either way"
            }
            StoreError::Etcd(_) => return lbctl_api::client::leaderless(error),
            StoreError::EtcdFull => {
                let hint = "traffic is untouched, and `lbctl backup` works; run `etcdctl compact REVISION`, \
                            `etcdctl defrag --cluster` and `etcdctl alarm disarm`";
                return Self::new(lbctl_api::ErrorKind::Unavailable, error.to_string())
                    .field("store")
                    .hint(hint);
            }
            StoreError::Led => {
                return Self::conflict(error.to_string())
                    .hint("end every plugin first, which leaves traffic flowing");
            }
            StoreError::Locked(_) => "stop the other lbd, or give this one its own --state-dir",
            StoreError::Io(_) => "check the state directory's permissions and free space",
        };
        Self::internal(error).hint(hint)
    }
}
