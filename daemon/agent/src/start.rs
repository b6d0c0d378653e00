//! Starts an agent.

use std::sync::Arc;
use std::time::Duration;

use lbctl_api::{Error, ErrorKind, Result};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::agent::{Agent, RECONCILE};
use crate::heartbeat::HeartbeatSender;
/// How long the start waits for first reports, so that early clients see true statuses.
const FIRST_PASS_TIMEOUT: Duration = Duration::from_secs(3);

impl Agent {
    /// Registers, adopts what runs and starts what should, then carries on in the background.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        self.options.networks.start().await.map_err(Error::internal)?;
        let mut heartbeats = HeartbeatSender::new(self.clone());
        let remembered = match &self.options.saved_state {
            Some(saved_state) => saved_state.list().await,
            None => Vec::new(),
        };
        match heartbeats.beat().await {
            Err(error)
                if self.options.saved_state.is_some()
                    && matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Timeout) => {}
            // A plugin restored from a backup may not know this agent's credential. Start from the
            // saved state anyway, to keep traffic flowing.
            Err(error) if error.kind == ErrorKind::Forbidden && !remembered.is_empty() => {}
            result => result?,
        }
        // Each task holds a sender until its first pass is over.
        let (busy, mut all_done) = mpsc::channel::<()>(1);
        for driver in &self.options.drivers {
            for id in driver.existing().await.map_err(Error::internal)? {
                self.post(id, RECONCILE, Some(driver), Some(&busy));
            }
        }
        let assigned = if self.is_connected() {
            self.link.assignments(&self.options.host).await.unwrap_or_default()
        } else {
            Vec::new()
        };
        for id in assigned.into_iter().map(|it| it.loadbalancer).chain(remembered) {
            if !self.slots.lock().contains_key(&id) {
                self.post(id, RECONCILE, None, Some(&busy));
            }
        }
        drop(busy);
        tokio::spawn(self.clone().listen_for_notices());
        tokio::select! {
            _ = timeout(FIRST_PASS_TIMEOUT, all_done.recv()) => {}
            () = heartbeats.send_forever() => {}
        }
        if self.is_connected() {
            let _logged = heartbeats.beat().await;
        }
        tokio::spawn(async move { heartbeats.send_forever().await });
        tokio::spawn(self.clone().resync_forever());
        Ok(())
    }
}
