//! Finds the problems of the store, of etcd and of the other plugins.

use std::sync::Arc;
use std::time::Duration;

use lbctl_api::model::Problem;
use lbctl_api::model::ProblemKind::*;
use lbctl_api::model::Severity::{Critical, Warning};
use lbctl_api::rpc::{PluginRole, PluginView};
use lbctl_api::text::{bytes, shell_word, some_of};
use lbctl_api::{Error, Result};
use lbctl_store::StoreError;
use lbctl_store::etcd::{Gateway, Health};

use super::supervisor::Controller;
use crate::commit::Writer;
use crate::observed::Observations;
use crate::txn::Caller;

/// A new etcd has had no reason to compact before this many revisions.
const MANY_REVISIONS: i64 = 10_000;
const COMPACT: &str = "start etcd with --auto-compaction-retention=1h; `etcdctl compact REVISION` and `etcdctl defrag` free the space now";

#[derive(Clone)]
pub struct StoreHealth {
    pub writer: Writer,
    pub observed: Arc<Observations>,
    pub etcd: Option<Gateway>,
    /// The size at which etcd refuses writes, once it is known.
    pub quota: Option<u64>,
}

fn unwritable(error: Error) -> Problem {
    let message = format!("the store takes no writes, so every change is refused: {error}");
    Problem::new(StoreUnwritable, Critical, message, error.hint.unwrap_or_default())
}

fn of_etcd(health: &Health, quota: Option<u64>, plugins: &[PluginView]) -> Vec<Problem> {
    let Health { dead, members, is_full, bytes: size, revision, is_uncompacted } = health;
    let has_passed = |percent| quota.is_some_and(|quota| size * 100 >= quota * percent);
    let room = format!("{} of {}", bytes(*size), quota.map_or("its quota".into(), bytes));
    let space = match () {
        () if *is_full => Some(unwritable(StoreError::EtcdFull.into())),
        () if *is_uncompacted && (*revision > MANY_REVISIONS || has_passed(25)) => {
            let message =
                format!("etcd is never compacted: it keeps all {revision} revisions, in {room}");
            Some(Problem::new(StoreFilling, Warning, message, COMPACT.into()))
        }
        () if has_passed(80) => {
            let message = format!("etcd holds {room}, and will refuse changes when it is full");
            Some(Problem::new(StoreFilling, Warning, message, COMPACT.into()))
        }
        () => None,
    };
    let silent = (!dead.is_empty()).then(|| {
        let which = some_of(dead.iter().map(|(member, error)| format!("{member} ({error})")));
        let message = format!("{} of etcd's {members} members do not answer: {which}", dead.len());
        let hint =
            "start them; changes stop once half are gone. See `etcdctl endpoint health --cluster`";
        Problem::new(EtcdMemberDead, Warning, message, hint.into())
    });
    let gone: Vec<_> =
        plugins.iter().filter(|it| it.role == PluginRole::Dead).map(|it| it.name.clone()).collect();
    let gone = gone.first().map(|first| {
        let left = plugins.iter().filter(|it| it.role == PluginRole::Standby).count();
        let message = format!(
            "a plugin is dead: {}. Standbys left to take over: {left}",
            some_of(gone.clone())
        );
        let hint =
            format!("start its lbd, or forget it with `lbctl plugin delete {}`", shell_word(first));
        Problem::new(PluginDead, Warning, message, hint)
    });
    [space, silent, gone].into_iter().flatten().collect()
}

impl Controller for StoreHealth {
    const NAME: &str = "store-health";
    const PERIOD: Duration = Duration::from_secs(1);

    async fn run_once(&mut self) -> Result<()> {
        let (board, mut problems) = (&self.observed.problems, Vec::new());
        if let Some(etcd) = self.etcd.clone() {
            let known = self.quota;
            let look = move || {
                let health = etcd.health();
                // The user may have raised it, to solve the problem.
                let quota = known.filter(|quota| health.bytes < quota / 4).or_else(|| etcd.quota());
                let plugins = etcd.plugins().unwrap_or_default();
                (quota, of_etcd(&health, quota, &plugins), plugins)
            };
            let plugins;
            (self.quota, problems, plugins) =
                tokio::task::spawn_blocking(look).await.map_err(Error::internal)?;
            // One with no TLS listener goes by its host's name, which has no port.
            let is_open = |it: &PluginView| it.role != PluginRole::Dead && it.name.contains(':');
            *self.observed.plugins.lock() =
                plugins.into_iter().filter(is_open).map(|it| it.name).collect();
        }
        if board.write_failure.lock().is_some() {
            // Only a write can show that writes work again.
            let _ = self.writer.commit(Caller::Daemon, None, |txn| txn.next_serial()).await;
        }
        let failure = board.write_failure.lock().clone();
        problems.extend(
            failure
                .filter(|_| problems.iter().all(|it| it.kind != StoreUnwritable))
                .map(unwritable),
        );
        *board.of_store.lock() = problems;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcd_is_a_problem_once_it_has_grown_without_compaction_or_is_nearly_full() {
        let found = |bytes, revision, is_uncompacted| {
            let health = Health { bytes, revision, is_uncompacted, ..Health::default() };
            of_etcd(&health, Some(1000), &[]).pop().map(|it| it.message.contains("never compacted"))
        };
        assert_eq!([found(10, 500, true), found(700, 90_000, false)], [None, None]);
        assert_eq!([found(10, 10_001, true), found(250, 500, true)], [Some(true); 2]);
        assert_eq!(found(800, 90_000, false), Some(false));
    }
}
