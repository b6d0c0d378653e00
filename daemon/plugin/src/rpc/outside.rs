//! Waiting for what a change needs from others: its certificates, and the members that it discovers.

use std::collections::BTreeSet;

use lbctl_api::model::{Certificate, Listener, Pool};
use lbctl_api::text::shell_word;
use lbctl_api::value::Span;
use lbctl_api::{Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};

use super::wait::{Patience, until_live};
use crate::commit::Writer;
use crate::observed::Observations;
use crate::state::{Receipt, Row, State};
use crate::txn::{Caller, Txn};

struct Awaited {
    certificates: Vec<Row<Certificate>>,
    pools: Vec<Row<Pool>>,
}

impl Awaited {
    fn of(state: &State, receipt: &Receipt) -> Self {
        let subjects = || receipt.subjects.iter().copied();
        // A name that fails must not fail every later change of its listener, only a retry of its own.
        let listeners = subjects()
            .filter(|_| !receipt.changed)
            .filter_map(|id| state.get::<Listener>(id.into()));
        let ids: BTreeSet<_> = subjects()
            .map(Into::into)
            .chain(listeners.flat_map(|it| it.spec.key_pairs()))
            .collect();
        let certificates = ids
            .into_iter()
            .filter_map(|id| state.get::<Certificate>(id))
            .filter(|it| !it.spec.acme.is_empty());
        let pools = subjects()
            .filter_map(|id| state.get::<Pool>(id.into()))
            .filter(|it| !it.spec.discover.is_empty());
        Self { certificates: certificates.cloned().collect(), pools: pools.cloned().collect() }
    }

    /// What is still missing, or else the first failure.
    fn missing(&self, state: &State, observed: &Observations) -> Result<Option<String>> {
        let failed = |what: String, hint: String| {
            Err(Error::new(ErrorKind::DeployFailed, format!("stored, but {what}")).hint(hint))
        };
        let mut outcome = Ok(None);
        for certificate in self.certificates.iter().filter_map(|it| state.get(it.id)) {
            let order = state.orders.get(&certificate.id);
            match order.and_then(|it| it.failure.as_ref()) {
                _ if !certificate.spec.lacks_names() && order.is_none_or(|it| !it.is_forced) => {}
                None => {
                    return Ok(Some(format!(
                        "the authority has not issued {} yet",
                        certificate.title()
                    )));
                }
                Some(failure) => {
                    let hint = format!(
                        "{}; then run `lbctl cert renew {}`",
                        failure.hint,
                        shell_word(&certificate.label())
                    );
                    outcome = outcome.and(failed(
                        format!("{} was not issued: {}", certificate.title(), failure.reason),
                        hint,
                    ));
                }
            }
        }
        for pool in self
            .pools
            .iter()
            .filter_map(|it| state.get(it.id))
            .filter(|it| !it.spec.discover.is_empty())
        {
            let members = state.children::<lbctl_api::model::Member, _>(pool.id);
            let found = members.filter(|it| it.spec.source_weight.is_some());
            let found: BTreeSet<_> = found.filter_map(|it| it.spec.source.as_ref()).collect();
            match observed.discoveries.of(pool).map(|look| look.failure) {
                None => {
                    return Ok(Some(format!(
                        "the source of {} has not answered yet",
                        pool.title()
                    )));
                }
                Some(Some(error)) if !pool.spec.discover.iter().all(|it| found.contains(it)) => {
                    outcome = outcome.and(failed(
                        format!("{} found no member: {error}", pool.title()),
                        error.hint.unwrap_or_default(),
                    ));
                }
                Some(_) => {}
            }
        }
        outcome
    }
}

/// Returns once the certificates and members that the change asks for are live.
pub async fn until_delivered(
    writer: &Writer,
    observed: &Observations,
    receipt: &Receipt,
    deadline: Instant,
    skips_dead_agents: bool,
) -> Result<()> {
    let awaited = Awaited::of(&writer.state(), receipt);
    if awaited.certificates.is_empty() && awaited.pools.is_empty() {
        return Ok(());
    }
    let mut changes = observed.changed.subscribe();
    while let Some(missing) = awaited.missing(&writer.state(), observed)? {
        if timeout_at(deadline, changes.changed()).await.is_err() {
            return Err(Error::new(ErrorKind::Timeout, format!("stored, but {missing}"))
                .hint("lbd goes on; `lbctl status` shows how it ends"));
        }
    }
    // This changes nothing, and gives a ticket to wait on.
    let mark = move |txn: &mut Txn| {
        let listeners =
            awaited.certificates.iter().flat_map(|it| txn.before.certificate_users(it.id).0);
        listeners.for_each(|it| _ = txn.mark_affected(&it));
        awaited.pools.iter().for_each(|it| _ = txn.mark_affected(it));
        Ok(())
    };
    let committed = writer.commit(Caller::Daemon, None, mark).await?;
    let time_limit = Span::from(deadline.saturating_duration_since(Instant::now()));
    until_live(&writer.snapshots, observed, &committed, Patience { time_limit, skips_dead_agents })
        .await
        .map(drop)
}
