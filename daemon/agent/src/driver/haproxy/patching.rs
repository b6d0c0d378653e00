//! Carries out a patch with the planner of whole changes, run on an excerpt of the proxy.

use std::io;

use lbctl_api::link::{Desired, Effect, Patch};

use super::deploy::Deployer;
use super::excerpt::Step;
use super::journal::held;
use super::model::{HealthByMember, Proxy};
use super::plan::Plan;
use super::{drift, plan};
use crate::driver::device::Patched;

impl Deployer {
    fn excerpts(&self, step: &Step, desired: &Desired) -> Option<[Proxy; 2]> {
        let good = self.journal.entries.good.as_ref()?;
        step.excerpts(&good.proxy, &desired.tree, &good.held, |id| self.sampler.health.get(id))
    }

    fn health_in(&self, proxy: &Proxy) -> HealthByMember {
        proxy.servers.keys().filter_map(|id| Some((*id, self.sampler.health.get(*id)?))).collect()
    }

    /// Whether the worker is the one that the journal names, and nothing is known against it.
    async fn is_as_journalled(&mut self) -> bool {
        let is_well = self.processes.is_running()
            && self.processes.silent_since.is_none()
            && self.sampler.drift.is_none()
            && self.journal.entries.next.is_none()
            && self.processes.connect().await.is_ok();
        let pair = self.journal.entries.good.as_ref().zip(self.processes.worker.as_ref());
        is_well
            && pair.is_some_and(|(good, it)| {
                good.proxy.shape.has_ring && drift::of_worker(good, it).is_none()
            })
    }

    /// `desired` has the patch already. None if the whole of it has to be applied.
    pub async fn patch(&mut self, desired: &Desired, patch: &Patch) -> Option<Patched> {
        if !self.is_as_journalled().await {
            return None;
        }
        let step = Step::of(&*self.journal.good()?, patch)?;
        let [before, after] = self.excerpts(&step, desired)?;
        let kind = plan::plan(&before, &after);
        if kind == Plan::Reload {
            return None;
        }
        if before.shape.backends.values().any(|backend| backend.check.is_some()) {
            self.sampler.sample_part(&mut self.processes, &mut self.journal, &before).await?;
            // The server that spoke for its pool may have gone down.
            let [again, _] = self.excerpts(&step, desired)?;
            again.servers.keys().all(|id| before.servers.contains_key(id)).then_some(())?;
        }
        self.assets.pems.extend(patch.certificates.iter().map(|(it, pem)| (it.id, pem.clone())));
        if kind == Plan::Runtime
            && let Err(error) = self.take(&step, [&before, &after]).await
        {
            tracing::warn!(%error, "a runtime change failed; trying the whole change");
            return None;
        }
        self.logs.rename(patch, desired.revision);
        self.sampler.follow_patch(patch, [&before, &after]);
        let rows = self.sampler.sample_part(&mut self.processes, &mut self.journal, &after).await;
        let has_other_news = self.logs.has_news_beyond(&step)
            || self.sampler.has_news(&mut self.processes, &self.journal).await;
        let ids = step.servers.keys().chain(after.servers.keys()).copied();
        Some(Patched {
            effect: if kind == Plan::Runtime { Effect::Runtime } else { Effect::Nothing },
            members: rows.filter(|_| !has_other_news).and_then(|it| self.sampler.members(ids, &it)),
        })
    }

    async fn take(&mut self, step: &Step, [before, after]: [&Proxy; 2]) -> io::Result<()> {
        let seen = self.health_in(before);
        let starting = plan::starting_health(before, after, &seen);
        let held = held(&starting);
        self.journal.begin(step, &held).await;
        let done = async {
            self.send(before, after, (&seen, &starting), false).await?;
            self.assets.write(after, Some(before)).await
        };
        if let Err(error) = done.await {
            self.journal.leave_unfinished(step, held);
            return Err(error);
        }
        for parts in self.processes.old_workers.iter_mut().filter_map(|it| it.outdated.as_mut()) {
            parts.extend(step.certificates.keys().map(|id| id.uuid()));
        }
        self.journal.finish(step, held).await;
        Ok(())
    }
}
