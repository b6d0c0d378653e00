//! Runs a controller again and again, and keeps its last result for `lbctl doctor`.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lbctl_api::model::Finding;
use lbctl_api::text::age;
use lbctl_api::{Error, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::observed::TICK;
use crate::panic::panicked;

/// The shortest pause after a run that failed.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A run that takes longer than this is reported as stuck.
const STUCK_AFTER: Duration = Duration::from_secs(30);

/// A named background task of the leading plugin.
///
/// Progress that must outlive a restart belongs in the store. After a panic, the controller starts
/// again from a clone of its first value.
pub trait Controller: Clone + Send {
    const NAME: &str;
    /// The pause before each run.
    const PERIOD: Duration;

    fn run_once(&mut self) -> impl Future<Output = Result<()>> + Send;
}

/// The end of a pause, moved to the nearest tick. Controllers that wake together cost one wake-up.
fn after(pause: Duration, first_tick: Instant) -> Instant {
    let end = Instant::now() + pause;
    if pause < TICK {
        return end;
    }
    first_tick + TICK.mul_f64((end - first_tick).div_duration_f64(TICK).round())
}

#[derive(Default)]
struct Status {
    running_since: Option<Instant>,
    last: Option<(Instant, Result<()>)>,
    /// Kept after later runs succeed, because a panic is always a fault in `lbd`.
    last_panic: Option<(Instant, Error)>,
}

#[derive(Clone, Default)]
pub struct Supervisor(Arc<Mutex<BTreeMap<&'static str, Status>>>);

impl Supervisor {
    fn update(&self, name: &'static str, change: impl FnOnce(&mut Status)) {
        change(self.0.lock().entry(name).or_default());
    }

    /// Never returns.
    pub async fn run<C: Controller>(&self, first: C) {
        let (mut controller, mut has_failed, first_tick) = (first.clone(), false, Instant::now());
        self.update(C::NAME, |status| *status = Status::default());
        loop {
            let pause = if has_failed { C::PERIOD.max(RETRY_DELAY) } else { C::PERIOD };
            sleep_until(after(pause, first_tick)).await;
            self.update(C::NAME, |status| status.running_since = Some(Instant::now()));
            let result = AssertUnwindSafe(controller.run_once())
                .catch_unwind()
                .await
                .unwrap_or_else(|panic| {
                    let error = panicked(&*panic);
                    self.update(C::NAME, |status| {
                        status.last_panic = Some((Instant::now(), error.clone()))
                    });
                    controller = first.clone();
                    Err(error)
                });
            has_failed = result.is_err();
            if let Err(error) = &result {
                tracing::warn!(controller = C::NAME, %error, "a controller failed, and will run again");
            }
            self.update(C::NAME, |status| {
                (status.running_since, status.last) = (None, Some((Instant::now(), result)))
            });
        }
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.0.lock().iter().map(|(name, status)| status.finding(name)).collect()
    }
}

impl Status {
    fn finding(&self, name: &str) -> Finding {
        let ago = |time: &Instant| age(time.elapsed());
        let wrong = |problem: String, error: &Error| {
            Finding::wrong(
                "controllers",
                format!("{name} {problem}: {error}"),
                error.hint.as_deref().unwrap_or("read lbd's log"),
            )
        };
        match self {
            Self { running_since: Some(since), .. } if since.elapsed() > STUCK_AFTER => {
                Finding::wrong(
                    "controllers",
                    format!("{name} has been stuck for {}", ago(since)),
                    "check the store's disk or etcd, and read lbd's log",
                )
            }
            Self { last: Some((at, Err(error))), .. } => {
                wrong(format!("failed {} ago", ago(at)), error)
            }
            Self { last_panic: Some((at, error)), .. } => {
                wrong(format!("runs again after a failure {} ago", ago(at)), error)
            }
            Self { last: Some((at, Ok(()))), .. } => {
                Finding::fine("controllers", format!("{name} succeeded {} ago", ago(at)))
            }
            Self { last: None, .. } => {
                Finding::fine("controllers", format!("{name} is waiting for its first run"))
            }
        }
    }
}
