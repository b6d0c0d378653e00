//! The one path of every write: a thread that runs changes in turn and syncs them in groups.

use std::sync::Arc;
use std::time::Duration;

use lbctl_api::link::Ticket;
use lbctl_api::value::RequestId;
use lbctl_api::{Error, ErrorKind, Result};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::records::Receipt;
use super::state::State;
use super::txn::{Context, Txn};
use super::{Caller, Plugin};
use crate::store::{Store, Writes};

const QUEUE: usize = 1024;
const LARGEST_GROUP: usize = 64;
const DOUBT_INTERVAL: Duration = Duration::from_secs(5);

/// Identifies a request that must apply once, however often it is sent.
pub struct Once {
    pub id: RequestId,
    pub fingerprint: u64,
}

pub struct Committed {
    pub receipt: Receipt,
    /// An agent that answers this ticket has seen the change.
    pub ticket: Ticket,
}

type Change = Box<dyn FnOnce(&mut Txn) -> Result<Value> + Send>;

struct Job {
    caller: Caller,
    once: Option<Once>,
    change: Change,
}

type Queued = (Job, oneshot::Sender<Result<Committed>>);

pub struct Writer {
    jobs: mpsc::Sender<Queued>,
    published: watch::Receiver<Arc<State>>,
    failed: Arc<Notify>,
}

impl Writer {
    pub fn spawn(store: Box<dyn Store>, state: State, context: Arc<Context>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel(QUEUE);
        let (publish, published) = watch::channel(Arc::new(state));
        let failed = Arc::<Notify>::default();
        let thread =
            WriterThread { store, publish, context, failed: failed.clone(), in_doubt: false };
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || thread.run(queue))
            .map_err(Error::internal)?;
        Ok(Self { jobs, published, failed })
    }

    pub fn watch(&self) -> watch::Receiver<Arc<State>> {
        self.published.clone()
    }

    pub fn snapshot(&self) -> Arc<State> {
        self.published.borrow().clone()
    }
}

impl Plugin {
    /// Queues bookkeeping that must not hold up the agent that caused it.
    pub(super) fn commit_unattended(
        &self,
        change: impl FnOnce(&mut Txn) -> Result<()> + Send + 'static,
    ) {
        let job = Job {
            caller: Caller::Daemon,
            once: None,
            change: Box::new(|txn| change(txn).map(|()| Value::Null)),
        };
        if self.writer.jobs.try_send((job, oneshot::channel().0)).is_err() {
            tracing::warn!("the store is too busy to log an event");
        }
    }

    /// Runs `change` as one transaction, and returns once it is on disk and its agents are woken.
    pub(super) async fn commit<T: Serialize>(
        &self,
        caller: Caller,
        once: Option<Once>,
        change: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
    ) -> Result<Committed> {
        if caller.is_read_only() {
            return Err(caller.refusal("make changes"));
        }
        let change =
            Box::new(|txn: &mut Txn| serde_json::to_value(change(txn)?).map_err(Error::internal));
        let (reply, replied) = oneshot::channel();
        let stopped = || Error::internal("the store's thread has stopped").hint("restart lbd");
        self.writer
            .jobs
            .send((Job { caller, once, change }, reply))
            .await
            .map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())?
    }

    /// A commit that failed may have taken. Any job makes the writer read the store to find out,
    /// and a daemon with nothing else to do must not leave that for hours.
    pub(super) async fn keep_settling_doubt(&self) {
        loop {
            self.writer.failed.notified().await;
            tokio::time::sleep(DOUBT_INTERVAL).await;
            // The writer logs a failure.
            let _ = self.commit(Caller::Daemon, None, |_| Ok(())).await;
        }
    }
}

struct WriterThread {
    store: Box<dyn Store>,
    publish: watch::Sender<Arc<State>>,
    context: Arc<Context>,
    failed: Arc<Notify>,
    /// A commit failed, so only the disk can say whether it took.
    in_doubt: bool,
}

impl WriterThread {
    fn run(mut self, mut queue: mpsc::Receiver<Queued>) {
        let mut group = Vec::new();
        while queue.blocking_recv_many(&mut group, LARGEST_GROUP) > 0 {
            let (jobs, replies): (Vec<_>, Vec<_>) = group.drain(..).unzip();
            let count = jobs.len();
            let results = self.commit_group(jobs).unwrap_or_else(|error| {
                tracing::error!(%error, "a write to the store failed");
                self.failed.notify_one();
                std::iter::repeat_with(|| Err(error.clone())).take(count).collect()
            });
            for (reply, result) in replies.into_iter().zip(results) {
                // The change stands even if its caller has gone.
                let _ = reply.send(result);
            }
        }
    }

    fn commit_group(&mut self, jobs: Vec<Job>) -> Result<Vec<Result<Committed>>> {
        if self.in_doubt {
            let state = State::from_records(self.store.load()?)?;
            self.context.live.follow_all(&state);
            self.publish.send_replace(Arc::new(state));
            self.in_doubt = false;
        }
        let mut state = State::clone(&self.publish.borrow());
        let mut writes = Writes::new();
        let receipts: Vec<_> =
            jobs.into_iter().map(|job| self.run_job(job, &mut state, &mut writes)).collect();
        if !writes.is_empty() {
            let began = std::time::Instant::now();
            self.store.commit(&writes).map_err(|error| {
                self.in_doubt = true;
                Error {
                    kind: ErrorKind::Timeout,
                    message: format!("the change may not be stored: {error}"),
                    ..error.into()
                }
            })?;
            self.context.telemetry.commit_seconds.observe(began.elapsed().as_secs_f64());
        }
        let state = Arc::new(state);
        let logged = self.publish.send_replace(state.clone()).last_event();
        for (_, event) in state.events.range(logged + 1..) {
            self.context.telemetry.events.count(&[("kind", event.kind.as_str())]);
        }
        self.context.live.stirred.send_replace(());
        let wake = |receipt: Receipt| {
            let ticket =
                self.context.live.follow(&state, receipt.revisions.iter().map(|(id, _)| *id));
            Committed { receipt, ticket }
        };
        Ok(receipts.into_iter().map(|receipt| receipt.map(wake)).collect())
    }

    fn run_job(&self, job: Job, state: &mut State, writes: &mut Writes) -> Result<Receipt> {
        if let Some(once) = &job.once
            && let Some(earlier) = state.requests.get(&once.id)
        {
            if earlier.fingerprint != once.fingerprint {
                return Err(Error::conflict(format!(
                    "request id {} was used for another change",
                    once.id
                ))
                .field("request_id")
                .hint("give each change its own id"));
            }
            return Ok(earlier.receipt.clone());
        }
        let mut txn = Txn::new(state, &self.context, job.caller);
        let value = (job.change)(&mut txn)?;
        let receipt = txn.seal(value)?;
        if let Some(Once { id, fingerprint }) = job.once {
            txn.remember(id, fingerprint, receipt.clone())?;
        }
        let (after, written) = txn.finish();
        writes.extend(written);
        *state = after;
        Ok(receipt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Records, StoreError};

    /// Keeps every write, and says that it failed.
    struct Doubtful(Records);

    impl Store for Doubtful {
        fn load(&mut self) -> Result<Records, StoreError> {
            Ok(self.0.clone())
        }

        fn commit(&mut self, writes: &Writes) -> Result<(), StoreError> {
            self.0
                .extend(writes.clone().into_iter().filter_map(|(key, value)| Some((key, value?))));
            Err(std::io::Error::other("the sync failed").into())
        }
    }

    #[tokio::test]
    async fn a_change_in_doubt_shows_without_waiting_for_the_next() {
        let options = crate::config::Settings::default().plugin().unwrap();
        let plugin = Plugin::open(Box::new(Doubtful(Records::new())), options).unwrap();
        let id = "once".parse::<RequestId>().unwrap();
        let once = Some(Once { id: id.clone(), fingerprint: 0 });
        let failure = plugin.commit(Caller::Daemon, once, |_| Ok(())).await.err().unwrap();
        assert_eq!(failure.kind, ErrorKind::Timeout);
        assert!(!plugin.state().requests.contains_key(&id));

        let mut states = plugin.writer.watch();
        let shown = states.wait_for(|state| state.requests.contains_key(&id));
        tokio::select! {
            () = plugin.tend() => unreachable!(),
            shown = tokio::time::timeout(12 * DOUBT_INTERVAL, shown) => assert!(shown.is_ok()),
        }
    }
}
