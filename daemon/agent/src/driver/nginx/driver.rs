//! Finds nginx, and opens a device for each load balancer.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use async_trait::async_trait;
use lbctl_api::features::Features;
use lbctl_api::model::*;
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::timeout;

use super::installation::{Installation, MARKER, NAME};
use super::{config, device};
use crate::access_log::{AccessLogs, ProxyKind, ProxyLog};
use crate::driver::device::{Device, Driver, Entry, Options};
use crate::driver::rundir::RunDir;
use crate::process;
use crate::process::{Account, Privileges};

pub const ENTRY: Entry = Entry {
    provider,
    forecast: config::forecast,
    export: None,
    features,
    marker: MARKER,
    open: |root, options, logs| {
        Box::pin(async move {
            Ok(Arc::new(Nginx {
                account: Account::for_proxies(options.user.as_deref())?,
                root,
                options,
                logs,
                found: Default::default(),
            }) as _)
        })
    },
};

/// A setting that is added to the field table is refused for nginx until it is listed here.
const FEATURES: [Feature; 3] =
    [Feature::Persistence, Feature::ConnectionLimit, Feature::BoundedNames];

fn features() -> Features {
    FEATURES.iter().map(Feature::to_string).chain(["listener.udp_replies".to_owned()]).collect()
}

fn provider() -> Provider {
    use lbctl_api::value::{ListenerProtocol as L, MonitorType as M, PoolProtocol as P};
    let monitors = vec![M::Http, M::Https, M::Tcp, M::Ping, M::UdpConnect];
    Provider {
        name: NAME.into(),
        description: "nginx's stream module, one process per load balancer".into(),
        driver: NAME.into(),
        default: false,
        listener_protocols: vec![L::Udp, L::Tcp, L::Https],
        pool_protocols: vec![P::Udp, P::Tcp, P::Http, P::Https, P::Proxy],
        monitor_types: monitors.clone(),
        agent_monitor_types: monitors,
        features: FEATURES.into(),
    }
}

struct Nginx {
    root: PathBuf,
    account: Option<Account>,
    options: Options,
    logs: Arc<AccessLogs>,
    /// The cached installation, with the modification time of its binary.
    found: tokio::sync::Mutex<Option<(std::time::SystemTime, Installation)>>,
}

impl Nginx {
    /// Looks for nginx on each call, because nginx is optional and may be installed while the agent
    /// runs.
    async fn installation(&self) -> Option<Installation> {
        let (program, changed) = spawn_blocking(|| {
            process::locate(Path::new(NAME))
                .and_then(|path| Some((path.clone(), fs::metadata(path).ok()?.modified().ok()?)))
        })
        .await
        .ok()??;
        let mut found = self.found.lock().await;
        if found.as_ref().is_none_or(|(at, _)| *at != changed) {
            let asked = tokio::process::Command::new(&program)
                .arg("-V")
                .stdin(Stdio::null())
                .kill_on_drop(true)
                .output();
            let banner =
                String::from_utf8(timeout(Duration::from_secs(5), asked).await.ok()?.ok()?.stderr)
                    .ok()?;
            let word =
                |prefix: &str| banner.split_whitespace().find_map(|word| word.strip_prefix(prefix));
            let is_built_in = banner.split_whitespace().any(|word| word == "--with-stream");
            let module = if is_built_in {
                None
            } else {
                Some(Path::new(word("--modules-path=")?).join("ngx_stream_module.so"))
            };
            *found =
                Some((changed, Installation { program, version: word("nginx/")?.into(), module }));
        }
        let (_, installation) = found.clone()?;
        tokio::fs::try_exists(installation.module.as_ref().unwrap_or(&installation.program))
            .await
            .ok()?
            .then_some(installation)
    }
}

#[async_trait]
impl Driver for Nginx {
    fn provider(&self) -> Provider {
        provider()
    }

    fn features(&self) -> Features {
        features()
    }

    async fn existing(&self) -> io::Result<Vec<LbId>> {
        let running = process::scan(MARKER, &self.root, self.account).await?.into_keys();
        Ok(running
            .chain(RunDir::list(&self.root).await.unwrap_or_default())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect())
    }

    async fn checkup(&self) -> (Option<String>, Vec<Finding>) {
        let installation = self.installation().await;
        let finding = installation.as_ref().map(|it| {
            Finding::fine(NAME, format!("{} is nginx {}", it.program.display(), it.version))
        });
        (installation.map(|it| it.version), finding.into_iter().collect())
    }

    async fn open(&self, id: LbId) -> io::Result<Box<dyn Device>> {
        let missing = || {
            io::Error::other(
                "nginx or its stream module is missing; install nginx and libnginx-mod-stream",
            )
        };
        let installation = self.installation().await.ok_or_else(missing)?;
        let privileges = block_in_place(|| {
            Privileges::prepare(self.account, &self.root, &installation.program)
        })?;
        let user = match privileges {
            Privileges::WorkerDropped(account) => block_in_place(|| names_of_account(account)),
            _ => None,
        };
        let lifetime = self.options.old_worker_lifetime.millis();
        let host = config::Host {
            module: installation.module.clone(),
            user,
            old_worker_lifetime_ms: lifetime,
        };
        let log = ProxyLog::new(self.logs.clone(), (id, ProxyKind::Nginx));
        Ok(Box::new(
            device::NginxDevice::open(id, &self.root, privileges, installation, host, log).await?,
        ))
    }
}

fn names_of_account(Account { uid, gid }: Account) -> Option<String> {
    Some(format!(
        "{} {}",
        nix::unistd::User::from_uid(uid.into()).ok()??.name,
        nix::unistd::Group::from_gid(gid.into()).ok()??.name
    ))
}
