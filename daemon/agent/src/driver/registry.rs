//! The list of drivers.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::try_join_all;
use lbctl_api::link::DriverInfo;
use lbctl_api::model::Feature;
use lbctl_api::{Error, Result};

use super::device::{Driver, Entry, Options};
use super::rundir::RunDir;
use super::udp_beside::UdpBeside;
use super::{haproxy, nginx};
use crate::access_log::AccessLogs;
use crate::process;
use crate::process::{Account, Privileges, STOP_GRACE};

const REGISTRY: &[Entry] = &[haproxy::ENTRY, nginx::ENTRY];

/// The directory of the proxies that carry UDP beside another.
const UDP_ROOT: &str = "udp";

pub fn infos() -> Vec<DriverInfo> {
    let info = |entry: &Entry| DriverInfo {
        provider: (entry.provider)(),
        forecast: entry.forecast,
        export: entry.export,
        features: (entry.features)(),
    };
    REGISTRY.iter().map(info).collect()
}

pub async fn open_all(
    state_dir: &Path,
    options: &Options,
    logs: &Arc<AccessLogs>,
) -> Result<Vec<Arc<dyn Driver>>> {
    let open = async |entry: &Entry| -> Result<Arc<dyn Driver>> {
        let driver =
            (entry.open)(state_dir.join((entry.provider)().driver), options.clone(), logs.clone())
                .await?;
        if !driver.provider().has(Feature::UdpBeside) {
            return Ok(driver);
        }
        Ok(Arc::new(UdpBeside::new(
            driver,
            (nginx::ENTRY.open)(state_dir.join(UDP_ROOT), options.clone(), logs.clone()).await?,
        )))
    };
    try_join_all(REGISTRY.iter().map(open)).await
}

/// Stops every proxy of a state directory, and returns the number of load balancers stopped. Needs
/// no running daemon.
pub async fn stop_all(state_dir: &Path, user: Option<&str>) -> Result<usize> {
    let (mut found, mut ends) = (BTreeSet::new(), Vec::new());
    let roots = REGISTRY.iter().map(|entry| (entry, (entry.provider)().driver));
    for (entry, root) in roots.chain([(&nginx::ENTRY, UDP_ROOT.into())]) {
        let root = state_dir.join(root);
        // The account may have been chosen by a flag that this command was not given.
        for account in [Account::for_proxies(user)?, Account::recorded(&root)] {
            for (id, family) in
                process::scan(entry.marker, &root, account).await.map_err(Error::internal)?
            {
                found.insert(id);
                let dir = RunDir::new(&root, id, Privileges::Inherited);
                ends.push(async move {
                    let ended =
                        process::end(&family, &[(entry.marker.soft_stop, STOP_GRACE)]).await;
                    dir.find_spare().await;
                    dir.drop_spare().await;
                    ended
                });
            }
        }
    }
    let ended = try_join_all(ends).await;
    AccessLogs::stop_writer(state_dir).await;
    ended.map(|_| found.len()).map_err(Error::internal)
}
