//! One attempt to get a certificate. Its progress is in the store, so another leader can go on with it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Identifier, NewOrder, OrderStatus, RetryPolicy,
};
use lbctl_api::Error;
use lbctl_api::fields::Fields;
use lbctl_api::model::{Certificate, LbId};
use lbctl_api::value::{AcmeName, ListenerProtocol, Secret, Span, Timestamp};
use rcgen::{CertificateParams, DistinguishedName, KeyPair};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::authority::{Authority, Hold};
use super::dns::{self, Txt};
use super::schedule;
use super::setback::Setback;
use crate::observed::Observations;
use crate::ops::resources::{Resource, acme};
use crate::state::{Failure, Order, Row, State, account_owner};
use crate::txn::{Caller, Txn};

/// A host that takes longer than this to give the answers is taken to be out of service.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const POLLING: RetryPolicy = RetryPolicy::new()
    .initial_delay(Duration::from_millis(100))
    .backoff(1.5)
    .timeout(Duration::from_secs(120));
const NO_PORT: &str = "add an HTTP listener on port 80, as with `lbctl listener create plain --lb LB --protocol http --port 80 --https-redirect 443`";
const FIX_DNS: &str = "check lbd's --acme-dns settings";

pub struct Issuance {
    pub authority: Arc<Authority>,
    pub observed: Arc<Observations>,
    pub certificate: Row<Certificate>,
    /// Whether the authority gives advice on renewals, and so likes to know which one this is.
    pub is_advised: bool,
}

/// The load balancers that an authority's requests for the certificate's names may reach.
fn answering(state: &State, certificate: &Row<Certificate>) -> Vec<LbId> {
    let plain = state.listeners.iter().filter(|it| {
        it.project_id == certificate.project_id
            && it.spec.protocol == ListenerProtocol::Http
            && it.spec.admin_state_up
    });
    let users: BTreeSet<_> = state
        .certificate_users(certificate.id)
        .0
        .iter()
        .map(|it| it.spec.loadbalancer_id)
        .collect();
    let plain: Vec<_> =
        plain.map(|it| (it.spec.loadbalancer_id, it.spec.protocol_port.get())).collect();
    // Without port 80 of its own, a router or another load balancer takes the authority's request.
    let has_own = plain.iter().any(|(lb, port)| users.contains(lb) && *port == 80);
    let chosen = plain.into_iter().map(|(lb, _)| lb).filter(|lb| !has_own || users.contains(lb));
    chosen.filter(|lb| !state.is_deleting(*lb)).collect::<BTreeSet<_>>().into_iter().collect()
}

impl Issuance {
    fn names(&self) -> &[AcmeName] {
        &self.certificate.spec.acme
    }

    /// Commits `change` to the order, unless the certificate is now for other names or is gone.
    async fn save(
        &self,
        change: impl FnOnce(&mut Txn, &Row<Certificate>, Order) -> Result<Option<Order>, Error>
        + Send
        + 'static,
    ) -> Result<(), Error> {
        let (id, names) = (self.certificate.id, self.names().to_vec());
        let change = move |txn: &mut Txn| {
            let stored = txn
                .before
                .get(id)
                .filter(|it| it.spec.acme == names)
                .ok_or_else(|| Error::conflict("the certificate has changed"))?;
            (txn.method, txn.is_upkeep) = ("acme".into(), true);
            let order =
                change(txn, stored, txn.before.orders.get(&id).cloned().unwrap_or_default())?;
            acme::store_order(txn, id, order)
        };
        self.authority.writer.commit(Caller::Daemon, None, change).await.map(drop)
    }

    /// The stored order if it can go on, and else a new one. Gives the key that goes with it.
    async fn place(&self, account: &Account) -> Result<(instant_acme::Order, Secret), Setback> {
        let (state, id) = (self.authority.writer.state(), self.certificate.id);
        if let Some((url, key)) = state.orders.get(&id).and_then(|it| it.placed.clone()) {
            match account.order(url).await {
                Ok(order) => return Ok((order, key)),
                Err(instant_acme::Error::Api(problem)) if problem.status < Some(500) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let names: Vec<_> = self.names().iter().map(|it| Identifier::Dns(it.to_string())).collect();
        let replaced =
            state.pems.get(&id).filter(|_| self.is_advised).and_then(schedule::identifier);
        let order = match replaced {
            // It refuses to replace one certificate twice, as after an order that was lost.
            Some(old) => match account.new_order(&NewOrder::new(&names).replaces(old)).await {
                Err(instant_acme::Error::Api(problem)) if problem.status == Some(429) => {
                    return Err(problem.into());
                }
                Err(_) => account.new_order(&NewOrder::new(&names)).await?,
                Ok(order) => order,
            },
            None => account.new_order(&NewOrder::new(&names)).await?,
        };
        let key = Secret::from(KeyPair::generate().map_err(Error::internal)?.serialize_pem());
        let placed = Some((order.url().to_owned(), key.clone()));
        self.save(|_, _, order| Ok(Some(Order { placed, ..order }))).await?;
        Ok((order, key))
    }

    async fn publish_answers(&self, answers: Vec<String>) -> Result<(), Setback> {
        let answered_by = answering(&self.authority.writer.state(), &self.certificate);
        let lbs = answered_by.clone();
        self.save(|_, _, order| Ok(Some(Order { answers, answered_by, ..order }))).await?;
        let (state, give_up) = (self.authority.writer.state(), Instant::now() + ANSWER_TIMEOUT);
        let is_live = |lb: &LbId| {
            let known = self.observed.get(*lb);
            let mut alive = known
                .hosts
                .iter()
                .filter(|(host, _)| self.observed.agents.is_alive(host))
                .peekable();
            let has_run = |on_host: &crate::observed::HostStatus| {
                on_host.last().is_some_and(|it| it.revision >= state.revision(*lb))
            };
            state.agents_of(*lb).is_empty()
                || alive.peek().is_some() && alive.all(|(_, it)| has_run(it))
        };
        while !lbs.iter().all(is_live) && Instant::now() < give_up {
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Proves each name. `written` gets the DNS records that must be removed again.
    async fn prove(
        &self,
        order: &mut instant_acme::Order,
        written: &mut Vec<Txt>,
    ) -> Result<(), Setback> {
        let (settings, by_dns) =
            (&self.authority.settings, self.certificate.spec.is_proved_by_dns());
        let kind = if by_dns { ChallengeType::Dns01 } else { ChallengeType::Http01 };
        let unoffered = || {
            Setback::refusal(
                "the authority offers no such way to prove the name",
                "see its documentation",
            )
        };
        let (mut answers, mut all) = (Vec::new(), order.authorizations());
        while let Some(mut proof) = all.next().await.transpose()? {
            if proof.status != AuthorizationStatus::Pending {
                continue;
            }
            let challenge = proof.challenge(kind.clone()).ok_or_else(unoffered)?;
            let (answer, name) =
                (challenge.key_authorization(), challenge.identifier().to_string());
            // Both come from the authority, and go into a config or a command line.
            let name = name
                .parse::<AcmeName>()
                .ok()
                .filter(|it| self.names().contains(it))
                .ok_or_else(unoffered)?;
            if !lbctl_api::model::is_challenge_answer(answer.as_str()) {
                return Err(unoffered());
            }
            match settings.dns.as_ref().filter(|_| by_dns) {
                None if by_dns => {
                    return Err(Setback::passing("lbd has no way to write a DNS record", FIX_DNS));
                }
                None => answers.push(answer.as_str().to_owned()),
                Some(how) => {
                    let txt = Txt {
                        name: format!(
                            "_acme-challenge.{}.",
                            name.as_str().trim_start_matches("*.")
                        ),
                        value: answer.dns_value(),
                    };
                    dns::set(how, written.push_mut(txt), true)
                        .await
                        .map_err(|problem| Setback::passing(problem, FIX_DNS))?;
                }
            }
        }
        if !written.is_empty() {
            sleep(settings.dns_wait).await;
        } else if !answers.is_empty() {
            self.publish_answers(answers).await?;
        }
        let mut all = order.authorizations();
        while let Some(mut proof) = all.next().await.transpose()? {
            let is_pending = proof.status == AuthorizationStatus::Pending;
            let challenge = proof
                .challenge(kind.clone())
                .filter(|it| is_pending && it.status == instant_acme::ChallengeStatus::Pending);
            if let Some(mut challenge) = challenge {
                challenge.set_ready().await?;
            }
        }
        match order.poll_ready(&POLLING).await {
            // The challenge says more than the order does.
            Ok(_) | Err(instant_acme::Error::Api(_))
                if order.state().status != OrderStatus::Pending =>
            {
                Ok(())
            }
            result => Ok(result.map(drop)?),
        }
    }

    async fn why_invalid(&self, order: &mut instant_acme::Order) -> Result<Setback, Setback> {
        let (overall, mut all) = (order.state().error.clone(), order.authorizations());
        while let Some(mut proof) = all.next().await.transpose()? {
            if let Some(problem) =
                proof.refresh().await?.challenges.iter().find_map(|it| it.error.clone())
            {
                let setback = Setback { is_refusal: true, ..problem.into() };
                return Ok(if self.certificate.spec.is_proved_by_dns() {
                    Setback {
                        hint: "check that the TXT record reaches the zone's servers within --acme-dns-wait",
                        ..setback
                    }
                } else {
                    setback
                });
            }
        }
        Ok(overall.map_or(Setback::refusal("the order has lapsed", "lbd makes a new one"), |it| {
            Setback { is_refusal: true, ..it.into() }
        }))
    }

    async fn obtain(&self, hold: &Hold, written: &mut Vec<Txt>) -> Result<(), Setback> {
        if !self.certificate.spec.is_proved_by_dns()
            && answering(&self.authority.writer.state(), &self.certificate).is_empty()
        {
            return Err(Setback::passing(
                "no listener can answer the authority, which asks over plain HTTP",
                NO_PORT,
            ));
        }
        let (mut order, key) = self
            .place(&self.authority.account(&account_owner(&self.certificate), hold).await?)
            .await?;
        if order.state().status == OrderStatus::Pending {
            self.prove(&mut order, written).await?;
        }
        match order.state().status {
            OrderStatus::Invalid => return Err(self.why_invalid(&mut order).await?),
            OrderStatus::Ready => {
                let request = || {
                    let mut params = CertificateParams::new(
                        self.names().iter().map(AcmeName::to_string).collect::<Vec<_>>(),
                    )?;
                    params.distinguished_name = DistinguishedName::new();
                    params.serialize_request(&KeyPair::from_pem(key.reveal())?)
                };
                order.finalize_csr(request().map_err(Error::internal)?.der()).await?;
            }
            OrderStatus::Pending | OrderStatus::Processing | OrderStatus::Valid => {}
        }
        let fields = Fields::of(
            &json!({"pem": order.poll_certificate(&POLLING).await? + "\n" + key.reveal()}),
        )?;
        let saved = self.save(|txn, stored, _| match Certificate::update(txn, stored, fields)? {
            issued if issued.spec.lacks_names() => {
                Err(Error::invalid("acme", "the authority left a name out"))
            }
            _ => Ok(None),
        });
        // The same order would give the same certificate again.
        saved.await.map_err(|error| Setback {
            is_refusal: error.kind == lbctl_api::ErrorKind::Invalid,
            ..error.into()
        })
    }

    pub async fn run(self) {
        let (hold, mut written) = (Hold::default(), Vec::new());
        let result = self.obtain(&hold, &mut written).await;
        if let Err(setback) = result {
            tracing::warn!(
                certificate = self.certificate.label(),
                reason = setback.reason,
                "cannot get a certificate"
            );
            if setback.needs_account {
                let _ = self.authority.forget_account(&account_owner(&self.certificate)).await;
            }
            let held_until = *hold.lock();
            let record = move |txn: &mut Txn, _: &Row<Certificate>, order: Order| {
                let since = order.failure.as_ref().map_or(txn.now, |it| it.since);
                let next =
                    held_until.unwrap_or(txn.now.plus(Span::from(setback.pause(order.failures))));
                let next: Timestamp = next.max(txn.now.plus(Span::from_millis(1000)));
                Ok(Some(Order {
                    placed: order.placed.filter(|_| !setback.is_refusal && !setback.needs_account),
                    failures: order.failures.saturating_add(1),
                    failure: Some(Failure {
                        reason: setback.reason,
                        hint: setback.hint.into(),
                        since,
                    }),
                    next_attempt: Some(next),
                    held_until,
                    is_forced: order.is_forced,
                    ..Order::default()
                }))
            };
            // If not even this can be stored, the authority must still not be asked again at once.
            if self.save(record).await.is_err() {
                sleep(ANSWER_TIMEOUT).await;
            }
        }
        self.observed.note_outside_change();
        let Some(how) = &self.authority.settings.dns else { return };
        for txt in &written {
            dns::set(how, txt, false).await.unwrap_or_else(|problem| tracing::warn!("{problem}"));
        }
    }
}
