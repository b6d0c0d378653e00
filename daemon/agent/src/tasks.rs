//! Starts one reconciler for each load balancer, and passes the plugin's notices to it.

use std::sync::Arc;
use std::time::Duration;

use lbctl_api::link::{Assignment, Notice, Report, SyncRequest};
use lbctl_api::model::LbId;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::Instrument;

use crate::agent::{Agent, RECONCILE, RESYNC_INTERVAL, Slot};
use crate::driver::Driver;
use crate::reconciler::Reconciler;

impl Agent {
    pub(crate) fn post(
        self: &Arc<Self>,
        id: LbId,
        request: SyncRequest,
        driver: Option<&Arc<dyn Driver>>,
        busy: Option<&mpsc::Sender<()>>,
    ) {
        let mut slots = self.slots.lock();
        let slot = slots.entry(id).or_insert_with(|| {
            let slot = Slot { pending: Some(RECONCILE), ..Slot::default() };
            let reconciler = Reconciler::new(self.clone(), id, slot.wake.clone(), driver.cloned());
            let task = tokio::spawn(
                reconciler
                    .run(busy.cloned())
                    .instrument(tracing::info_span!("lb", id = %id.short())),
            );
            tokio::spawn(self.clone().free_slot_after(task, id));
            slot
        });
        slot.pending.get_or_insert_default().merge(request);
        slot.wake.notify_one();
    }

    /// Even a task that panics frees its slot, so that the next resync starts another.
    async fn free_slot_after(self: Arc<Self>, task: tokio::task::JoinHandle<()>, id: LbId) {
        let ended_well = task.await.is_ok();
        let unanswered = self.slots.lock().remove(&id).and_then(|slot| slot.pending);
        if let Some(request) = unanswered.filter(|_| ended_well) {
            self.post(id, request, None, None);
        }
    }

    /// Makes each reconciler that matches `is_wanted` fetch its desired state again.
    pub(crate) fn reconcile_all(self: &Arc<Self>, is_wanted: impl Fn(&Slot) -> bool) {
        let ids: Vec<_> = self
            .slots
            .lock()
            .iter()
            .filter(|(_, slot)| is_wanted(slot))
            .map(|(id, _)| *id)
            .collect();
        ids.into_iter().for_each(|id| self.post(id, RECONCILE, None, None));
    }

    /// A search neither waits for the reconciler, nor holds it up.
    fn take_notice(self: &Arc<Self>, Notice { loadbalancer, mut ask }: Notice) {
        let searches = std::mem::take(&mut ask.searches);
        if searches.is_empty() || ask != SyncRequest::default() {
            self.post(loadbalancer, ask, None, None);
        }
        for (id, search) in searches {
            let agent = self.clone();
            tokio::spawn(async move {
                let result = agent.options.logs.clone().search(loadbalancer, search).await;
                agent.link.report(&agent.options.host, Report::Searched(id, result)).await
            });
        }
    }

    pub(crate) async fn listen_for_notices(self: Arc<Self>) {
        let mut session = self.session.subscribe();
        loop {
            let listen = async {
                let Ok(notices) = self.link.notices(&self.options.host).await else { return false };
                notices.into_iter().for_each(|notice| self.take_notice(notice));
                true
            };
            let is_whole = self.is_connected()
                && tokio::select! {
                    is_whole = listen => is_whole,
                    _ = session.changed() => false,
                };
            if !is_whole {
                // Notices may have been lost.
                let _ = session.wait_for(Option::is_some).await.map(drop);
                self.reconcile_all(|_| true);
                self.resync().await;
                sleep(Duration::from_millis(20)).await;
            }
        }
    }

    /// Starts a reconciler for each assigned load balancer that has none. Tells the other
    /// reconcilers the current revision, so that they need not fetch an unchanged desired state.
    async fn resync(self: &Arc<Self>) {
        let assignments = self.link.assignments(&self.options.host).await.unwrap_or_default();
        for Assignment { loadbalancer, revision } in assignments {
            if self.with_slot(loadbalancer, |slot| slot.confirmed = revision).is_none() {
                self.post(loadbalancer, RECONCILE, None, None);
            }
        }
    }

    pub(crate) async fn resync_forever(self: Arc<Self>) {
        loop {
            sleep(RESYNC_INTERVAL).await;
            if self.is_connected() {
                self.resync().await;
            }
        }
    }
}
