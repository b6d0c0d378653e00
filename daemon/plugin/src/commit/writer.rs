//! The single writer: a thread that runs changes one at a time, and syncs them in groups.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lbctl_api::link::Ticket;
use lbctl_api::value::RequestId;
use lbctl_api::{Error, ErrorKind, Result};
use lbctl_store::StoreError;
use lbctl_store::{Store, Writes};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};

use super::backlog::Backlog;
use crate::panic::panicked;
use crate::state::{Receipt, Snapshots, State};
use crate::telemetry::Telemetry;
use crate::txn::{Caller, Context, Txn};

const QUEUE: usize = 1024;
const LARGEST_GROUP: usize = 64;
/// No change joins a group that has been at work for this long.
const LONGEST_GROUP: Duration = Duration::from_millis(10);

/// Identifies a request that must apply once, however often it is sent.
#[derive(Clone)]
pub struct Idempotency {
    pub id: RequestId,
    pub fingerprint: u64,
}

pub struct Committed {
    pub receipt: Receipt,
    /// An agent whose report carries this ticket has seen the change.
    pub ticket: Ticket,
}

pub type Change = Box<dyn FnOnce(&mut Txn) -> Result<Value> + Send>;

struct Job {
    caller: Caller,
    once: Option<Idempotency>,
    change: Change,
}

type Queued = (Job, oneshot::Sender<Result<Committed>>);

/// A handle that commits changes, and reads the state that they leave.
#[derive(Clone)]
pub struct Writer {
    jobs: mpsc::Sender<Queued>,
    pub snapshots: Snapshots,
}

fn stopped() -> Error {
    Error::internal("the store's writer has stopped")
        .hint("start lbd again; running load balancers keep serving")
}

impl Writer {
    /// Nothing is committed until the loop runs.
    pub fn new(
        store: Box<dyn Store>,
        state: State,
        context: Arc<Context>,
        telemetry: Telemetry,
    ) -> (Self, WriterLoop) {
        let (jobs, queue) = mpsc::channel(QUEUE);
        let (publish, published) = watch::channel(Arc::new(state));
        let writer = Self { jobs, snapshots: Snapshots(published) };
        (
            writer,
            WriterLoop {
                queue,
                backlog: Backlog::default(),
                store,
                publish,
                context,
                telemetry,
                is_in_doubt: false,
            },
        )
    }

    /// Everything that is stored, as of the last commit.
    pub fn state(&self) -> Arc<State> {
        self.snapshots.latest()
    }

    /// Waits for the loop to end, which only a panic causes while this handle exists.
    pub async fn stopped(&self) -> Error {
        self.jobs.closed().await;
        stopped()
    }

    /// Queues a bookkeeping change without waiting, so that the agent that caused it is not
    /// delayed.
    pub(crate) fn commit_in_background(
        &self,
        change: impl FnOnce(&mut Txn) -> Result<()> + Send + 'static,
    ) {
        let job = Job {
            caller: Caller::Daemon,
            once: None,
            change: Box::new(|txn| change(txn).map(|()| Value::Null)),
        };
        if self.jobs.try_send((job, oneshot::channel().0)).is_err() {
            tracing::warn!("the store is too busy to log an event");
        }
    }

    /// Runs `change` as one transaction, and returns once it is on disk and its agents are woken.
    pub(crate) async fn commit<T: Serialize>(
        &self,
        caller: Caller,
        once: Option<Idempotency>,
        change: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
    ) -> Result<Committed> {
        if caller.is_read_only() {
            return Err(caller.refusal("make changes"));
        }
        let change =
            Box::new(|txn: &mut Txn| serde_json::to_value(change(txn)?).map_err(Error::internal));
        let (reply, replied) = oneshot::channel();

        self.jobs.send((Job { caller, once, change }, reply)).await.map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())?
    }
}

/// Runs the queued changes in turn.
pub struct WriterLoop {
    queue: mpsc::Receiver<Queued>,
    backlog: Backlog<Queued>,
    store: Box<dyn Store>,
    publish: watch::Sender<Arc<State>>,
    context: Arc<Context>,
    telemetry: Telemetry,
    /// Whether the outcome of a failed commit is still unknown. Reading the store again settles it.
    is_in_doubt: bool,
}

impl WriterLoop {
    /// The store blocks, so the loop has a thread of its own.
    pub fn spawn(mut self) -> Result<()> {
        let run = move || {
            while let Some(first) = self.queue.blocking_recv() {
                self.work_off(first);
            }
        };
        std::thread::Builder::new()
            .name("store".into())
            .spawn(run)
            .map(drop)
            .map_err(Error::internal)
    }

    /// Runs the loop as a task, for tests. Tokio's paused clock does not wait for other threads.
    #[cfg(test)]
    pub async fn run(mut self) {
        while let Some(first) = self.queue.recv().await {
            self.work_off(first);
        }
    }

    /// The job whose turn it is, if any waits.
    fn next_job(&mut self) -> Option<Queued> {
        while self.backlog.length() < QUEUE
            && let Ok(queued) = self.queue.try_recv()
        {
            self.backlog.push(queued.0.caller.party(), queued);
        }
        self.backlog.pop()
    }

    /// Returns once no job waits.
    fn work_off(&mut self, first: Queued) {
        let mut next = Some(first);
        while let Some((first, reply)) = next {
            let (mut replies, began) = (vec![reply], Instant::now());
            let more = |writer: &mut Self| {
                let has_room = replies.len() < LARGEST_GROUP && began.elapsed() < LONGEST_GROUP;
                let (job, reply) = has_room.then(|| writer.next_job())??;
                replies.push(reply);
                Some(job)
            };
            let results = self.commit_group(first, more).unwrap_or_else(|error| {
                self.note_write(Err(error.clone()));
                replies.iter().map(|_| Err(error.clone())).collect()
            });
            for (reply, result) in replies.into_iter().zip(results) {
                // The change stands even if its caller has gone.
                let _ = reply.send(result);
            }
            next = self.next_job();
        }
    }

    /// A failure that lasts is logged once.
    fn note_write(&self, result: Result<()>) {
        let mut last = self.context.observed.problems.write_failure.lock();
        match (last.is_some(), &result) {
            (false, Err(error)) => tracing::error!(%error, "a write to the store failed"),
            (true, Ok(())) => tracing::info!("the store takes writes again"),
            _ => {}
        }
        *last = result.err();
    }

    /// Runs one change before the loop starts. Blocks.
    pub fn commit_first(&mut self, change: fn(&mut Txn) -> Result<()>) -> Result<()> {
        let change = Box::new(move |txn: &mut Txn| change(txn).map(|()| Value::Null));
        self.commit_group(Job { caller: Caller::Daemon, once: None, change }, |_| None)?
            .into_iter()
            .try_for_each(|result| result.map(drop))
    }

    /// Reads the store again. If it has been removed or damaged, writes it anew from memory, which
    /// holds every acknowledged change.
    fn recover(&mut self) -> Result<()> {
        self.is_in_doubt = true;
        let loaded = match self.store.is_intact() {
            true => self.store.load().and_then(State::from_records),
            false => Err(StoreError::Damaged("its files were removed".into())),
        };
        match loaded {
            Err(StoreError::Damaged(cause)) => {
                let records = self.publish.borrow().to_records().map_err(Error::internal)?;
                self.store.rebuild(records)?;
                tracing::error!(
                    cause,
                    "the store was damaged, and has been written anew from memory"
                );
            }
            loaded => {
                let state = loaded?;
                self.context.observed.follow_all(&state);
                self.publish.send_replace(Arc::new(state));
            }
        }
        self.is_in_doubt = false;
        Ok(())
    }

    fn commit_group(
        &mut self,
        first: Job,
        mut more: impl FnMut(&mut Self) -> Option<Job>,
    ) -> Result<Vec<Result<Committed>>> {
        if self.is_in_doubt || !self.store.is_intact() {
            self.recover()?;
        }
        let mut state = State::clone(&self.publish.borrow());
        let mut writes = Writes::new();
        let (mut receipts, mut next) = (Vec::new(), Some(first));
        while let Some(job) = next {
            // A job edits a copy of the state, so one that panics leaves nothing half done.
            let ran = catch_unwind(AssertUnwindSafe(|| self.run_job(job, &mut state, &mut writes)));
            receipts.push(ran.unwrap_or_else(|panic| Err(panicked(&*panic))));
            next = more(self);
        }
        if !writes.is_empty() {
            let began = Instant::now();
            self.store.commit(&writes).map_err(|error| {
                self.is_in_doubt = true;
                Error {
                    kind: ErrorKind::Timeout,
                    message: format!("the change may not be stored: {error}"),
                    ..error.into()
                }
            })?;
            self.telemetry.commit_seconds.observe(began.elapsed().as_secs_f64());
            self.note_write(Ok(()));
        } else if let Err(error) = self.store.check_writable() {
            self.note_write(Err(error.into()));
        }
        let state = Arc::new(state);
        if !writes.is_empty() {
            let logged = self.publish.send_replace(state.clone()).last_event();
            for (_, event) in state.events.range(logged + 1..) {
                self.telemetry.events.count(&[("kind", event.kind.as_str())]);
            }
            self.context.observed.changed.send_replace(());
        }
        let wake = |receipt: Receipt| {
            let ticket =
                self.context.observed.follow(&state, receipt.revisions.iter().map(|(id, _)| *id));
            Committed { receipt, ticket }
        };
        Ok(receipts.into_iter().map(|receipt| receipt.map(wake)).collect())
    }

    fn run_job(&self, job: Job, state: &mut State, writes: &mut Writes) -> Result<Receipt> {
        if let Some(once) = &job.once
            && let Some(earlier) =
                state.requests.get(job.caller.project(), &once.id, once.fingerprint)
        {
            if earlier.fingerprint != once.fingerprint {
                return Err(Error::conflict(format!(
                    "request id {} was used for another change",
                    once.id
                ))
                .field("request_id")
                .hint("give each change its own id"));
            }
            return serde_json::from_str(earlier.receipt.get()).map_err(Error::internal);
        }
        let mut txn = Txn::new(state, &self.context, job.caller);
        let value = (job.change)(&mut txn)?;
        let receipt = txn.seal(value)?;
        if let Some(Idempotency { id, fingerprint }) = job.once {
            txn.remember(id, fingerprint, &receipt)?;
        }
        let (after, written) = txn.finish();
        writes.extend(written);
        *state = after;
        Ok(receipt)
    }
}
