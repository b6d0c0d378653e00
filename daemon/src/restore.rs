//! `lbd restore`: builds a new store from a backup, and only then puts it in the old one's place.

use std::fs::{self, File};
use std::io::Write;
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

pub async fn run(settings: &Settings, file: &Path) -> Result<()> {
    let in_file = |error: Error| Error { message: format!("{}: {error}", file.display()), ..error };
    let text = match file.to_str() {
        Some("-") => lbctl_api::files::read_from(std::io::stdin(), LARGEST_BACKUP),
        _ => lbctl_api::files::read_text(file, LARGEST_BACKUP),
    };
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
