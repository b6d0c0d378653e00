//! `lbd restore`: builds a new store from a backup, and only then puts it in the old one's place.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::time::Duration;

use lbctl_agent::driver;
use lbctl_api::text::{count, shell_word};
use lbctl_api::value::Timestamp;
use lbctl_api::{Error, ErrorKind, Result};
use lbctl_plugin::{Backup, Providers};
use lbctl_store::etcd::{Election, EtcdStore, Gateway};
use lbctl_store::{SledStore, Store, StoreError, Writes};
use tokio::task::block_in_place;

use crate::config::Settings;
use crate::state_dir::StateDir;

const LARGEST_BACKUP: usize = 1 << 30;

/// The backup's text, decrypted if it is an age file.
fn read(file: &Path, identity: Option<&Path>) -> Result<String, String> {
    let text = |error: std::io::Error| error.to_string();
    let mut source: BufReader<Box<dyn Read>> = BufReader::new(match file.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(file).map_err(text)?),
    });
    if !source.fill_buf().map_err(text)?.starts_with(b"age-encryption.org/") {
        return lbctl_api::files::read_from(source, LARGEST_BACKUP);
    }
    let path = identity.ok_or("it is encrypted; name the file with its key in --identity")?;
    let unusable = |problem: String| format!("cannot use {}: {problem}", path.display());
    let keys = lbctl_api::files::read_text(path, 1 << 20).map_err(unusable)?;
    let keys = age::IdentityFile::from_buffer(keys.as_bytes()).map_err(text).map_err(unusable)?;
    let keys = keys.into_identities().map_err(|error| unusable(error.to_string()))?;
    let plain = age::Decryptor::new_buffered(source)
        .and_then(|it| it.decrypt(keys.iter().map(|key| &**key as _)));
    lbctl_api::files::read_from(plain.map_err(|error| unusable(error.to_string()))?, LARGEST_BACKUP)
}

pub async fn run(settings: &Settings, file: &Path, identity: Option<&Path>) -> Result<()> {
    let in_file = |error: Error| Error { message: format!("{}: {error}", file.display()), ..error };
    let text = block_in_place(|| read(file, identity));
    let mut backup = text
        .map_err(|problem| Error::new(ErrorKind::Invalid, problem))
        .and_then(|text| Backup::parse(&text))
        .map_err(in_file)?;

    let dir = StateDir::open(&settings.state_dir())?;
    dir.lock().await.map_err(|error| {
        let pid = dir.holder().map_or("PID".into(), |pid| pid.as_raw_nonzero().to_string());
        Error::conflict(error.message).hint(format!("end it with `systemctl stop lbd` or `kill {pid}`, which leave traffic flowing (`lbd stop` does not)"))
    })?;
    let host = backup
        .only_host()
        .map(|was| settings.host.clone().or(dir.remembered_host()).unwrap_or(was));
    host.iter().for_each(|host| backup.rehome(host));
    let records = backup.records(Providers(driver::infos())).map_err(in_file)?;

    let (store, draft) = (dir.path.join("store"), dir.path.join("store.restoring"));
    let aside = dir.path.join(format!("store.replaced-{}", Timestamp::now().unix_millis()));
    let etcd = block_in_place(|| settings.etcd())?;
    let mut had_one = store.exists();
    let replace = || {
        let _ = fs::remove_dir_all(&draft);
        let mut new = SledStore::new(draft.clone());
        new.load()?;
        new.commit(&records)?;
        drop(new);
        if had_one {
            fs::rename(&store, &aside)?;
        }
        fs::rename(&draft, &store)?;
        Ok::<_, StoreError>(File::open(&dir.path)?.sync_all()?)
    };
    let is_etcd = etcd.is_some();
    match etcd {
        Some(etcd) => had_one = replace_in_etcd(etcd, records, &aside).await?,
        None => block_in_place(replace)?,
    }
    dir.note_store(is_etcd)?;
    host.map(|host| dir.host(Some(&host))).transpose()?;

    let kept = if had_one {
        format!("; the store that it replaces is now {}", shell_word(&aside.to_string_lossy()))
    } else {
        String::new()
    };
    let _ = writeln!(
        std::io::stderr(),
        "restored {} as of {}{kept}\nstart lbd to make it live",
        count(backup.loadbalancers.len(), "load balancer"),
        backup.created_at
    );
    Ok(())
}

/// Replaces the records in etcd. Any old records are saved as a sled store in `aside`.
async fn replace_in_etcd(etcd: Gateway, records: Writes, aside: &Path) -> Result<bool, StoreError> {
    let mut election = Election::enter(etcd.clone(), Duration::from_secs(10), None)?;
    let won = election.win().await;
    block_in_place(|| {
        let replaced = won.and_then(|fence| {
            let mut store = EtcdStore::new(etcd, fence);
            let old = store.load()?;
            if !old.is_empty() {
                let mut copy = SledStore::new(aside.to_owned());
                copy.load()?;
                copy.commit(
                    &old.clone().into_iter().map(|(key, value)| (key, Some(value))).collect(),
                )?;
            }
            store
                .commit(&old.keys().map(|key| (key.clone(), None)).chain(records).collect())
                .map(|()| !old.is_empty())
        });
        election.leave();
        replaced
    })
}
