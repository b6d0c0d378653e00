//! One call of a method: what its handler can access, and helpers to commit its change.

use std::hash::Hasher;
use std::sync::Arc;

use lbctl_api::fields::Fields;
use lbctl_api::rpc::{ChangeOptions, Changed, DryRun, Mode, Plan, Warning};
use lbctl_api::value::{Project, Text};
use lbctl_api::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{oneshot, watch};
use tokio::task::{block_in_place, spawn_blocking};
use twox_hash::XxHash64;

use super::outside::until_delivered;
use super::peer::Peer;
use super::subscription::Subscriptions;
use super::wait::{Patience, skipped_agents, until_live};
use crate::commit::{Change, Idempotency, Writer};
use crate::controllers::Supervisor;
use crate::observed::Observations;
use crate::ops::release::history::why_not_live;
use crate::ops::release::plan::Draft;
use crate::state::{Receipt, State};
use crate::txn::{Caller, Context, Txn};

/// Where the plugin listens, and whether it is one of several.
#[derive(Clone, Default)]
pub struct Endpoints {
    /// The URL of the TLS listener, if there is one.
    pub server: Option<String>,
    /// The URL of the Octavia API, if it is on.
    pub octavia: Option<String>,
    /// With replicated plugins, says until when this plugin is certain to be the leader.
    pub lease: Option<watch::Receiver<lbctl_store::etcd::ElectionState>>,
    pub etcd: Option<lbctl_store::etcd::Gateway>,
}

/// What the handlers share.
pub struct Handles {
    pub writer: Writer,
    pub context: Arc<Context>,
    pub subscriptions: Subscriptions,
    pub controllers: Supervisor,
    pub endpoints: Endpoints,
}

pub struct Call {
    pub handles: Arc<Handles>,
    pub peer: Arc<Peer>,
    method: String,
    options: ChangeOptions,
    is_dry_run: bool,
    /// The change is done once it is stored. If what follows from it fails, that is only a warning.
    pub is_done_when_stored: bool,
    once: Option<Idempotency>,
}

/// Distinguishes a retry from a different request with the same id. The hash is stored, so the
/// algorithm must not change.
fn fingerprint(method: &str, caller: &Caller, params: &Fields) -> u64 {
    let mut params = Value::Object(params.0.clone());
    params.sort_all_objects();
    let mut hasher = XxHash64::with_seed(0);
    hasher.write(method.as_bytes());
    hasher.write(caller.project().map_or("", Project::as_str).as_bytes());
    hasher.write(params.to_string().as_bytes());
    hasher.finish()
}

impl Call {
    /// Takes the parameters that `mode` adds out of `params`.
    pub fn new(
        handles: Arc<Handles>,
        peer: Arc<Peer>,
        method: &str,
        mode: Mode,
        params: &mut Fields,
    ) -> Result<Self> {
        let (DryRun { dry_run }, options): (_, ChangeOptions) = (params.split()?, params.split()?);
        let retry_id = options.retry_id.clone().filter(|_| handles.endpoints.lease.is_some());
        let id =
            options.request_id.clone().or(retry_id).filter(|_| mode != Mode::Secret && !dry_run);
        let once =
            id.map(|id| Idempotency { id, fingerprint: fingerprint(method, &peer.caller, params) });
        Ok(Self {
            handles,
            peer,
            method: method.to_owned(),
            options,
            is_dry_run: dry_run,
            is_done_when_stored: false,
            once,
        })
    }

    /// The latest state, as the caller may see it.
    pub fn state(&self) -> Arc<State> {
        self.peer.caller.scoped(self.handles.writer.state())
    }

    pub fn skips_dead_agents(&self) -> bool {
        self.options.skip_dead_agents
    }

    pub fn observed(&self) -> &Observations {
        &self.handles.context.observed
    }

    /// Commits `change`, waits if asked to, and builds the reply with `show`.
    pub async fn change<T: Serialize + DeserializeOwned + Send + 'static, Shown>(
        self,
        change: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
        show: impl FnOnce(&Observations, &State, T) -> Shown,
    ) -> Result<Changed<Shown>> {
        let change =
            Box::new(|txn: &mut Txn| serde_json::to_value(change(txn)?).map_err(Error::internal));
        let mut done = self.commit(change).await?;
        let value = serde_json::from_value(done.resource.take()).map_err(Error::internal)?;
        Ok(done.map(|_| show(self.observed(), &self.state(), value)))
    }

    /// Not generic, so that it is compiled once for all methods.
    async fn commit(&self, change: Change) -> Result<Changed<Value>> {
        let (writer, Peer { caller, is_octavia_client, .. }) = (&self.handles.writer, &*self.peer);
        let committed =
            writer.commit(caller.clone(), self.once.clone(), self.guarded(change)).await?;
        let changed = committed.receipt.changed;
        tracing::info!(method = %self.method, caller = caller.name(), changed, "accepted");
        let (skips_dead_agents, mut late) = (self.options.skip_dead_agents, Vec::new());
        let wait = |time_limit| {
            until_live(
                &writer.snapshots,
                self.observed(),
                &committed,
                Patience { time_limit, skips_dead_agents },
            )
        };
        let effect = match self.options.wait {
            Some(time_limit) if self.is_done_when_stored => match wait(time_limit).await {
                Err(error) if error.kind == ErrorKind::DeployFailed => {
                    let hint =
                        "it goes live by itself once the cause is gone; see `lbctl status`".into();
                    late.push(Warning {
                        message: format!("a load balancer's move is {error}"),
                        hint,
                    });
                    None
                }
                result => Some(result?),
            },
            Some(time_limit) if *is_octavia_client => wait(time_limit).await.ok(),
            Some(time_limit) => {
                let deadline = tokio::time::Instant::now() + time_limit.get();
                let effect = wait(time_limit).await?;
                until_delivered(
                    writer,
                    self.observed(),
                    &committed.receipt,
                    deadline,
                    skips_dead_agents,
                )
                .await?;
                Some(effect)
            }
            None => None,
        };
        if skips_dead_agents {
            late.extend(skipped_agents(&writer.state(), self.observed(), &committed.receipt));
        }
        let Receipt { value, warnings, .. } = committed.receipt;
        Ok(Changed { resource: value, changed, effect, warnings: [warnings, late].concat() })
    }

    /// Wraps `change` to record the method's name and enforce `if_revision`.
    fn guarded<T, F: FnOnce(&mut Txn) -> Result<T>>(
        &self,
        change: F,
    ) -> impl FnOnce(&mut Txn) -> Result<T> + use<T, F> {
        let (method, revision, is_octavia_client) =
            (self.method.clone(), self.options.if_revision, self.peer.is_octavia_client);
        let message =
            self.options.message.as_ref().map(Text::to_string).filter(|it| !it.is_empty());
        let skips_dead_agents = self.options.skip_dead_agents;
        move |txn| {
            txn.skips_dead_agents = skips_dead_agents;
            (txn.method, txn.message, txn.is_for_octavia) = (method, message, is_octavia_client);
            let value = change(txn)?;
            revision.map_or(Ok(()), |revision| txn.require_revision(revision)).map(|()| value)
        }
    }

    /// Commits `change` and replies with its plan. A dry run only builds the plan.
    pub async fn planned(
        self,
        change: impl FnOnce(&mut Txn) -> Result<()> + Send + 'static,
    ) -> Result<Changed<Plan>> {
        let change = |txn: &mut Txn| change(txn).map(|()| Draft::of(txn));
        let context = self.handles.context.clone();
        if self.is_dry_run {
            let _turn = self.handles.subscriptions.turns.take().await;
            return block_in_place(|| {
                let state = self.handles.writer.state();
                let mut txn = Txn::new(&state, &context, self.peer.caller.clone());
                let mut plan = self.guarded(change)(&mut txn)?.plan(&context.providers)?;
                for lb in plan.loadbalancers.iter_mut().filter(|lb| state.get(lb.id).is_some()) {
                    lb.not_live = why_not_live(&state, &context.observed, lb.id);
                }
                let Receipt { changed, warnings, .. } = txn.seal(Value::Null)?;
                Ok(Changed { resource: plan, changed, effect: None, warnings })
            });
        }
        // A retry must get the same plan, so the plan is stored in the commit.
        if self.once.is_some() {
            return self
                .change(move |txn| change(txn)?.plan(&context.providers), |_, _, plan| plan)
                .await;
        }
        let (hand_over, draft) = oneshot::channel();
        let change = |txn: &mut Txn| change(txn).map(|draft| drop(hand_over.send(draft)));
        let plan = async {
            let draft = draft.await.map_err(Error::internal)?;
            spawn_blocking(move || draft.plan(&context.providers)).await.map_err(Error::internal)?
        };
        let (done, plan) = tokio::join!(self.change(change, |_, _, ()| ()), plan);
        let (done, plan) = (done?, plan?);
        Ok(done.map(|()| plan))
    }
}
