//! The checks that every change must pass, and the revisions, history and events that it gets.

use lbctl_api::Result;
use lbctl_api::model::{Feature, Kind, LbId, PoolId};
use lbctl_api::rules::check_tree;
use serde_json::Value;

use super::events::change_events;
use super::leaves;
use crate::ops::resources::acme;
use crate::ops::resources::revocations;
use crate::ops::rollout_edits;
use crate::ops::{discovered, features, placement, projects, quotas};
use crate::state::{Edits, Receipt, prefix};
use crate::txn::Txn;

impl Txn<'_> {
    /// Checks a whole tree, and binds it to agents. False if the load balancer is gone.
    fn check_whole(&mut self, id: LbId) -> Result<bool> {
        acme::link(self, id)?;
        discovered::end(self, id)?;
        let Some(tree) = self.state.tree(id) else { return Ok(false) };
        let provider = self.context.providers.get(&tree.loadbalancer.spec.provider)?;
        check_tree(&tree, provider)?;
        if tree.has_udp() && provider.has(Feature::UdpBeside) {
            features::check_udp_part(self.context.providers.for_udp()?, &tree)?;
        }
        discovered::check(self, &tree)?;
        features::check_extra_lines(self, &tree)?;
        features::check_change(self, &tree)?;
        revocations::warn_of_gaps(self, &tree);
        placement::bind_if_needed(self, &tree)?;
        let rollouts = rollout_edits::refreshed(self, &tree);
        self.amend_deployment(id, |it| it.rollouts = rollouts.into_iter().collect()).map(|()| true)
    }

    /// Validates and schedules each changed load balancer, and raises its revision.
    pub fn seal(&mut self, value: Value) -> Result<Receipt> {
        projects::check(self)?;
        for (id, changed) in self.changed.clone() {
            let (now, revision) = (self.now, self.state.revision(id) + 1);
            match changed {
                Some(changed) if leaves::check(self, id, &changed)? => {
                    let edits = Edits::after(self.state.edits.get(&id), revision, &changed);
                    self.state.edits.insert(id, edits);
                }
                _ if self.check_whole(id)? => drop(self.state.edits.remove(&id)),
                _ => continue,
            }
            self.amend_deployment(id, |it| (it.revision, it.changed_at) = (it.revision + 1, now))?;
        }
        quotas::check(self)?;
        let touched: Vec<_> = self.touched.drain(..).collect();
        let events = change_events(self.before, &self.state, &touched);
        if !self.is_upkeep {
            self.record_history(&touched, &events)?;
        }
        events.into_iter().try_for_each(|event| self.log(event))?;
        for id in self.changed.clone().into_keys() {
            if self.state.is_deleting(id) {
                self.record_deletion(id)?;
            }
        }
        for pool in
            touched.iter().filter(|(kind, _)| *kind == Kind::Pool).map(|(_, id)| PoolId::from(*id))
        {
            if self.state.get(pool).is_none() && self.state.last_rollouts.remove(&pool).is_some() {
                self.erase(prefix::LAST_ROLLOUT, pool);
            }
        }
        Ok(Receipt {
            value,
            changed: !self.writes.is_empty(),
            revisions: self.affected.iter().map(|id| (*id, self.state.revision(*id))).collect(),
            subjects: std::mem::take(&mut self.subjects),
            moves: self.moves,
            warnings: std::mem::take(&mut self.warnings),
        })
    }
}
