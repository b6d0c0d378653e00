//! Begins an attempt for each certificate that is due, and asks the authority when that is.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use lbctl_api::Result;
use lbctl_api::model::{Certificate, CertificateId};
use lbctl_api::value::{Span, Text, Timestamp};
use parking_lot::Mutex;

use super::authority::{Authority, Hold};
use super::issuance::Issuance;
use super::schedule;
use super::settings::AcmeSettings;
use crate::commit::Writer;
use crate::controllers::supervisor::Controller;
use crate::controllers::task::Task;
use crate::observed::Observations;
use crate::ops::resources::Resource;
use crate::state::{Claim, Row, State, account_owner};
use crate::txn::{Caller, Txn};

/// Attempts that have failed before take at most half of these, so they cannot hold up new ones.
const MOST_ATTEMPTS: usize = 32;
const MOST_QUESTIONS: usize = 4;
/// How long until the authority is asked for advice again, if it does not say.
const ADVICE_PAUSE: Duration = Duration::from_secs(6 * 3600);
const SHORTEST_ADVICE_PAUSE: Duration = Duration::from_secs(2);
const SHORTEST_USE: Span = Span::from_millis(5000);
/// After a certificate that was due as soon as it was issued, as with a wrong clock or advice that is
/// always "now". Let's Encrypt issues five duplicates in a week.
const SHORTEST_USE_AFTER_HASTE: Span = Span::from_millis(2 * 86_400_000);

/// When one issue of a certificate is to be renewed.
#[derive(Clone)]
struct Plan {
    fingerprint: Text,
    stored_at: Timestamp,
    shortest_use: Span,
    renew_at: Timestamp,
    is_issued: bool,
    is_advised: bool,
    ask_at: Timestamp,
}

type Plans = Arc<Mutex<HashMap<CertificateId, Plan>>>;

#[derive(Clone)]
pub struct Acme {
    authority: Arc<Authority>,
    observed: Arc<Observations>,
    plans: Plans,
    attempts: HashMap<CertificateId, Task>,
    questions: HashMap<CertificateId, Task>,
    /// Nothing is due in this state before this time.
    idle: (Weak<State>, Timestamp),
}

async fn ask_advice(authority: Arc<Authority>, plans: Plans, certificate: Row<Certificate>) {
    let ask = async {
        let identifier = schedule::identifier(authority.writer.state().pems.get(&certificate.id)?)?;
        authority
            .account(&account_owner(&certificate), &Hold::default())
            .await
            .ok()?
            .renewal_info(&identifier)
            .await
            .ok()
    };
    let Some((advice, pause)) = ask.await else { return };
    let window =
        [advice.suggested_window.start, advice.suggested_window.end].map(|it| it.unix_timestamp());
    if let Some(plan) = plans
        .lock()
        .get_mut(&certificate.id)
        .filter(|it| it.fingerprint == certificate.spec.fingerprint)
    {
        let advised = schedule::within(window, certificate.id.uuid().as_u128() as u16);
        // Advice to wait until it has expired is not taken.
        plan.renew_at =
            if Some(advised) < certificate.spec.expires_at { advised } else { plan.renew_at };
        plan.is_advised = true;
        plan.ask_at =
            Timestamp::now().plus(pause.clamp(SHORTEST_ADVICE_PAUSE, 4 * ADVICE_PAUSE).into());
    }
}

impl Acme {
    pub fn new(writer: Writer, observed: Arc<Observations>, settings: AcmeSettings) -> Self {
        let (plans, attempts, questions) = Default::default();
        let authority = Authority::new(settings, writer).into();
        Self {
            authority,
            observed,
            plans,
            attempts,
            questions,
            idle: (Weak::new(), Timestamp::now()),
        }
    }

    fn plan(&self, state: &State, certificate: &Row<Certificate>, now: Timestamp) -> Plan {
        let (mut plans, fingerprint) = (self.plans.lock(), &certificate.spec.fingerprint);
        let known = plans.get(&certificate.id).filter(|it| it.fingerprint == *fingerprint).cloned();
        let was_hasty = plans
            .get(&certificate.id)
            .is_some_and(|it| it.renew_at <= it.stored_at && it.is_issued);
        let plan = known.unwrap_or_else(|| {
            let renew_at =
                state.pems.get(&certificate.id).and_then(schedule::by_life).unwrap_or(now);
            Plan {
                fingerprint: fingerprint.clone(),
                stored_at: certificate.updated_at,
                shortest_use: if was_hasty { SHORTEST_USE_AFTER_HASTE } else { SHORTEST_USE },
                is_issued: !certificate.spec.is_placeholder(),
                renew_at,
                is_advised: false,
                ask_at: now,
            }
        });
        plans.insert(certificate.id, plan.clone());
        plan
    }

    /// Begins what is due. Returns when the certificate next needs a look.
    fn attend(
        &mut self,
        state: &State,
        certificate: &Row<Certificate>,
        now: Timestamp,
    ) -> Timestamp {
        let (id, order, plan) =
            (certificate.id, state.orders.get(&certificate.id), self.plan(state, certificate, now));
        let is_wanted = certificate.spec.lacks_names()
            || order.is_some_and(|it| it.is_forced || it.placed.is_some() || it.failure.is_some());
        let due =
            if is_wanted { now } else { plan.renew_at.max(plan.stored_at.plus(plan.shortest_use)) };
        let due = order.and_then(|it| it.next_attempt).map_or(due, |it| it.max(due));
        let room = if order.is_some_and(|it| it.failure.is_some()) {
            MOST_ATTEMPTS / 2
        } else {
            MOST_ATTEMPTS
        };
        if due <= now && self.attempts.len() < room && !self.attempts.contains_key(&id) {
            let (authority, observed, certificate) =
                (self.authority.clone(), self.observed.clone(), certificate.clone());
            self.attempts.insert(
                id,
                Task::spawn(
                    Issuance { authority, observed, certificate, is_advised: plan.is_advised }
                        .run(),
                ),
            );
        }
        if is_wanted {
            return due;
        }
        if plan.ask_at <= now
            && self.questions.len() < MOST_QUESTIONS
            && !self.questions.contains_key(&id)
        {
            self.plans
                .lock()
                .insert(id, Plan { ask_at: now.plus(ADVICE_PAUSE.into()), ..plan.clone() });
            self.questions.insert(
                id,
                Task::spawn(ask_advice(
                    self.authority.clone(),
                    self.plans.clone(),
                    certificate.clone(),
                )),
            );
        }
        due.min(plan.ask_at)
    }
}

impl Controller for Acme {
    const NAME: &str = "acme";
    const PERIOD: Duration = Duration::from_millis(200);

    async fn run_once(&mut self) -> Result<()> {
        let (state, now) = (self.authority.writer.state(), Timestamp::now());
        if self.idle.0.ptr_eq(&Arc::downgrade(&state))
            && now < self.idle.1
            && self.attempts.is_empty()
            && self.questions.is_empty()
        {
            if state.certificates.iter().all(|it| it.spec.acme.is_empty()) {
                self.authority.writer.snapshots.rest_until_after(&state).await;
            }
            return Ok(());
        }
        self.attempts.retain(|id, task| !task.is_finished() && state.get(*id).is_some());
        self.questions.retain(|_, task| !task.is_finished());
        // An attempt that has just ended may have committed since the state was read.
        let state = self.authority.writer.state();
        self.plans.lock().retain(|id, _| state.get(*id).is_some());
        let automatic: Vec<_> =
            state.certificates.iter().filter(|it| !it.spec.acme.is_empty()).collect();
        let is_used =
            |id: CertificateId| state.listeners.claiming(Claim::Use(id.uuid())).next().is_some();
        let (mut next, mut spare) = (now.plus(ADVICE_PAUSE.into()), Vec::new());
        for certificate in automatic {
            // One that no listener asks for any more is kept while it is good, in case one does again.
            if certificate.spec.is_for_listeners && !is_used(certificate.id) {
                let end = if certificate.spec.lacks_names() {
                    // Asking for a wrong name again must not start its pauses afresh.
                    state.orders.get(&certificate.id).and_then(|it| it.next_attempt).unwrap_or(now)
                } else {
                    self.plan(&state, certificate, now).renew_at
                };
                spare.extend((end <= now).then_some(certificate.id));
                next = if end > now { next.min(end) } else { next };
            } else {
                next = next.min(self.attend(&state, certificate, now));
            }
        }
        self.idle = (Arc::downgrade(&state), next);
        if !spare.is_empty() {
            let change = move |txn: &mut Txn| {
                let is_unused = |it: &&Row<Certificate>| {
                    crate::state::certificate_user_paths(txn.before, it.id).is_empty()
                };
                let spare: Vec<_> =
                    spare.iter().filter_map(|id| txn.before.get(*id)).filter(is_unused).collect();
                spare.into_iter().try_for_each(|it| Certificate::delete(txn, it, false))
            };
            self.authority.writer.commit(Caller::Daemon, None, change).await?;
        }
        Ok(())
    }
}
