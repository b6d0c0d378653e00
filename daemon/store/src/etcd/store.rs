//! The store on etcd. A transaction succeeds only if the leader's term is current and the previous
//! transaction is the expected one.
//!
//! A commit too large for one transaction is staged first, and takes effect when the key `sealed`
//! is written. After a crash, the next load finishes a sealed commit and discards an unsealed one.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use uuid::Uuid;

use super::batches::Parts;
use super::election::LeaderTerm;
use super::gateway::{Gateway, TIMEOUT, decode, encode};
use crate::{FORMAT, Records, Store, StoreError, Writes};

const PAGE: usize = 1000;
const RECORDS: &str = "records";
const STAGED: &str = "staged";
const META: &str = "meta";

pub struct EtcdStore {
    etcd: Gateway,
    fence: LeaderTerm,
    /// The value that the last transaction wrote to `meta/head`. Comparing it stops an abandoned
    /// transaction from applying late, and a resent one from applying twice.
    head: Option<String>,
    parts: Parts,
}

impl EtcdStore {
    pub fn new(etcd: Gateway, fence: LeaderTerm) -> Self {
        Self { etcd, fence, head: None, parts: Parts::default() }
    }

    /// Reads every record without writing, which still works when etcd is out of space.
    pub fn read_only(etcd: &Gateway) -> Result<Records, StoreError> {
        let (meta, mut records) = (read(etcd, META)?, read(etcd, RECORDS)?);
        let format = meta.get("format").and_then(|bytes| serde_json::from_slice(bytes).ok());
        if let Some(found) = format.filter(|found| *found > FORMAT) {
            return Err(StoreError::Newer { dir: "etcd".into(), found });
        }
        for batch in read(etcd, STAGED)?.values().filter(|_| meta.contains_key("sealed")) {
            for (key, value) in unstage(batch)? {
                match value {
                    Some(value) => records.insert(key, value),
                    None => records.remove(&key),
                };
            }
        }
        Ok(Parts::join(records).1)
    }

    fn operation(&self, folder: &str, name: &str, value: Option<&[u8]>) -> Value {
        let key = self.etcd.key(&format!("{folder}/{name}"));
        match value {
            Some(value) => json!({"request_put": {"key": key, "value": encode(value)}}),
            None => json!({"request_delete_range": {"key": key}}),
        }
    }

    fn transact(&mut self, mut operations: Vec<Value>) -> Result<(), StoreError> {
        let (key, next) = (self.etcd.key("meta/head"), Uuid::new_v4().to_string());
        let follows = self.head.as_ref().map(
            |head| json!({"key": key, "target": "VALUE", "result": "EQUAL", "value": encode(head)}),
        );
        let compare: Vec<_> = follows.into_iter().chain([self.fence.holds(&self.etcd)]).collect();
        operations.push(self.operation(META, "head", Some(next.as_bytes())));
        let reply = self.etcd.call(
            "kv/txn",
            &json!({
                "compare": compare,
                "success": operations,
                "failure": [{"request_range": {"key": key}}],
            }),
            TIMEOUT,
        )?;
        if reply["succeeded"] != true
            && reply["responses"][0]["response_range"]["kvs"][0]["value"] != encode(&next)
        {
            return Err(StoreError::Etcd("this plugin no longer leads".into()));
        }
        self.head = Some(next);
        Ok(())
    }

    fn write(&mut self, batch: &Writes) -> Result<(), StoreError> {
        self.transact(
            batch
                .iter()
                .map(|(key, value)| self.operation(RECORDS, key, value.as_deref()))
                .collect(),
        )
    }

    fn stage(&mut self, batches: &[Writes]) -> Result<(), StoreError> {
        for (index, batch) in batches.iter().enumerate() {
            let text: BTreeMap<_, _> =
                batch.iter().map(|(key, value)| (key, value.as_ref().map(encode))).collect();
            self.transact(vec![self.operation(
                STAGED,
                &format!("{index:08}"),
                Some(json!(text).to_string().as_bytes()),
            )])?;
        }
        self.transact(vec![self.operation(META, "sealed", Some(b"yes"))])
    }

    fn finish(&mut self, batches: &[Writes]) -> Result<(), StoreError> {
        batches.iter().try_for_each(|batch| self.write(batch))?;
        self.transact(vec![
            json!({"request_delete_range": self.etcd.range(STAGED, "")}),
            self.operation(META, "sealed", None),
        ])
    }
}

/// Reads a folder page by page. Only the leader writes, so the pages need not be read at one
/// revision, which compaction could remove.
fn read(etcd: &Gateway, folder: &str) -> Result<Records, StoreError> {
    let mut found = Records::new();
    loop {
        let mut range = etcd.range(
            folder,
            &found.last_key_value().map(|(last, _)| format!("{last}\0")).unwrap_or_default(),
        );
        range["limit"] = PAGE.into();
        let page = etcd.call("kv/range", &range, 5 * TIMEOUT)?;
        found.extend(etcd.entries(folder, &page).into_iter().map(|entry| (entry.key, entry.value)));
        if page["more"] != true {
            return Ok(found);
        }
    }
}

fn unstage(bytes: &[u8]) -> Result<Writes, StoreError> {
    let text: BTreeMap<String, Option<String>> = serde_json::from_slice(bytes)
        .map_err(|error| StoreError::Damaged(format!("a staged change is unreadable: {error}")))?;
    Ok(text.into_iter().map(|(key, value)| (key, value.as_deref().map(decode))).collect())
}

impl Store for EtcdStore {
    fn load(&mut self) -> Result<Records, StoreError> {
        self.head = None;
        self.transact(Vec::new())?;
        let meta = read(&self.etcd, META)?;
        match meta.get("format").map(|bytes| serde_json::from_slice(bytes)) {
            Some(Ok(found)) if found > FORMAT => {
                return Err(StoreError::Newer { dir: "etcd".into(), found });
            }
            Some(Ok(FORMAT)) => {}
            // From here on an older release refuses the store.
            None | Some(Ok(_)) => self.transact(vec![self.operation(
                META,
                "format",
                Some(FORMAT.to_string().as_bytes()),
            )])?,
            Some(Err(error)) => {
                return Err(StoreError::Damaged(format!("its format is unreadable: {error}")));
            }
        }
        let staged =
            if meta.contains_key("sealed") { read(&self.etcd, STAGED)? } else { Records::new() };
        self.finish(&staged.values().map(|bytes| unstage(bytes)).collect::<Result<Vec<_>, _>>()?)?;
        let records;
        (self.parts, records) = Parts::join(read(&self.etcd, RECORDS)?);
        // Shows that nobody else wrote between the pages.
        self.transact(Vec::new()).map(|()| records)
    }

    fn commit(&mut self, writes: &Writes) -> Result<(), StoreError> {
        match self.parts.split(writes).as_slice() {
            [only] => self.write(only),
            batches => self.stage(batches).and_then(|()| self.finish(batches)),
        }
    }
}

#[cfg(test)]
impl EtcdStore {
    /// Simulates a leader that dies after staging a commit, before or after sealing it.
    pub(crate) fn interrupt(&mut self, writes: &Writes, is_sealed: bool) -> Result<(), StoreError> {
        let batches = self.parts.split(writes);
        self.stage(&batches)?;
        if is_sealed {
            self.write(&batches[0])
        } else {
            self.transact(vec![self.operation(META, "sealed", None)])
        }
    }
}
