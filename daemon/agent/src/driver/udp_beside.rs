//! Gives UDP listeners to a driver that has none, by running a second proxy beside its own.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{select, try_join_all};
use lbctl_api::features::Features;
use lbctl_api::link::{Desired, Failure, Observation, Patch};
use lbctl_api::model::{Feature, Finding, LbId, MemberId, Provider};
use parking_lot::Mutex;

use super::{Applied, Device, Driver, Patched, Resolved, Signal};

pub struct UdpBeside {
    main: Arc<dyn Driver>,
    udp: Arc<dyn Driver>,
    is_installed: AtomicBool,
    /// The load balancers that had a second proxy when the agent started.
    found: Mutex<BTreeSet<LbId>>,
}

impl UdpBeside {
    pub fn new(main: Arc<dyn Driver>, udp: Arc<dyn Driver>) -> Self {
        Self { main, udp, is_installed: false.into(), found: Mutex::default() }
    }
}

#[async_trait]
impl Driver for UdpBeside {
    fn provider(&self) -> Provider {
        self.main.provider()
    }

    fn features(&self) -> Features {
        let mut features = self.main.features();
        features.extend(
            self.is_installed.load(Ordering::Relaxed).then(|| Feature::UdpBeside.to_string()),
        );
        features
    }

    async fn existing(&self) -> io::Result<Vec<LbId>> {
        let mut ids = BTreeSet::from_iter(self.udp.existing().await?);
        self.found.lock().clone_from(&ids);
        ids.extend(self.main.existing().await?);
        Ok(ids.into_iter().collect())
    }

    async fn checkup(&self) -> (Option<String>, Vec<Finding>) {
        self.is_installed.store(self.udp.checkup().await.0.is_some(), Ordering::Relaxed);
        self.main.checkup().await
    }

    async fn open(&self, id: LbId) -> io::Result<Box<dyn Device>> {
        let was_found = self.found.lock().remove(&id);
        // A missing program must not keep the main proxy from being adopted. `apply` reports it.
        let udp = if was_found { self.udp.open(id).await.ok() } else { None };
        Ok(Box::new(Both {
            id,
            main: self.main.open(id).await?,
            udp,
            udp_driver: self.udp.clone(),
        }))
    }
}

struct Both {
    id: LbId,
    main: Box<dyn Device>,
    /// Opened only once it is needed.
    udp: Option<Box<dyn Device>>,
    udp_driver: Arc<dyn Driver>,
}

impl Both {
    fn each(&self) -> impl Iterator<Item = &dyn Device> {
        [Some(&*self.main), self.udp.as_deref()].into_iter().flatten()
    }

    async fn apply_udp(
        &mut self,
        desired: &Desired,
        resolved: &Resolved,
        namespace: Option<Arc<OwnedFd>>,
    ) -> Applied {
        let device = match &mut self.udp {
            Some(device) => device,
            none => match self.udp_driver.open(self.id).await {
                Ok(device) => none.insert(device),
                Err(error) => {
                    let stuck = desired.tree.ids().chain([self.id.uuid()]).collect();
                    return Applied {
                        failure: Some(Failure { reason: error.to_string(), stuck }),
                        ..Applied::default()
                    };
                }
            },
        };
        device.apply(desired, resolved, namespace).await
    }
}

#[async_trait]
impl Device for Both {
    async fn apply(
        &mut self,
        desired: &Desired,
        resolved: &Resolved,
        namespace: Option<Arc<OwnedFd>>,
    ) -> Applied {
        if self.udp.is_none() && !desired.tree.has_udp() {
            return self.main.apply(desired, resolved, namespace).await;
        }
        let [main, udp] = [false, true]
            .map(|is_udp| Desired { tree: desired.tree.part(is_udp), ..desired.clone() });
        let mut applied = self.main.apply(&main, resolved, namespace.clone()).await;
        let beside = self.apply_udp(&udp, resolved, namespace).await;
        applied.effect = applied.effect.max(beside.effect);
        if let Some(Failure { reason, stuck }) = beside.failure {
            applied
                .failure
                .get_or_insert(Failure { reason, stuck: BTreeSet::new() })
                .stuck
                .extend(stuck);
        }
        applied
    }

    async fn patch(&mut self, desired: &Desired, patch: &Patch) -> Option<Patched> {
        if self.udp.is_some() { None } else { self.main.patch(desired, patch).await }
    }

    async fn is_quiet(&mut self) -> bool {
        self.udp.is_none() && self.main.is_quiet().await
    }

    async fn observe(&mut self) -> Observation {
        let mut seen = self.main.observe().await;
        if let Some(udp) = &mut self.udp {
            let Observation {
                running,
                old_workers,
                total,
                listeners,
                pools,
                members,
                symptoms,
                ..
            } = udp.observe().await;
            seen.running |= running;
            seen.old_workers += old_workers;
            seen.total += total;
            seen.listeners.extend(listeners);
            seen.pools.extend(pools);
            seen.members.extend(members);
            // Both proxies report a gap in the log that they share.
            seen.symptoms.retain(|it| !symptoms.contains(it));
            seen.symptoms.extend(symptoms);
        }
        seen
    }

    async fn cut(&mut self, members: &BTreeSet<MemberId>) {
        for device in [&mut self.main].into_iter().chain(&mut self.udp) {
            device.cut(members).await;
        }
    }

    async fn signal(&mut self) -> Signal {
        let Some(udp) = &mut self.udp else { return self.main.signal().await };
        select(self.main.signal(), udp.signal()).await.factor_first().0
    }

    async fn has_news(&mut self) -> bool {
        self.main.has_news().await
    }

    fn config(&self) -> String {
        self.each().map(Device::config).collect()
    }

    fn pids(&self) -> Vec<i32> {
        self.each().flat_map(Device::pids).collect()
    }

    fn admin_socket(&self) -> Option<std::path::PathBuf> {
        self.main.admin_socket()
    }

    fn ports(&self) -> Vec<SocketAddr> {
        self.main.ports()
    }

    fn hand_over(&mut self, ports: Vec<SocketAddr>) {
        self.main.hand_over(ports);
    }

    async fn stop(&mut self, grace: Duration) -> io::Result<()> {
        try_join_all(
            [&mut self.main].into_iter().chain(&mut self.udp).map(|device| device.stop(grace)),
        )
        .await
        .map(drop)
    }

    async fn remove(&mut self) -> io::Result<()> {
        try_join_all(
            [&mut self.main].into_iter().chain(&mut self.udp).map(|device| device.remove()),
        )
        .await
        .map(drop)
    }
}
