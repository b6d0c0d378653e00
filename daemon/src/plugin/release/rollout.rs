//! The steps of a rollout. A client paces and judges them; each is one transaction that leaves the
//! pool serving, and the stored record lets any later client finish or undo it.

use std::collections::{BTreeMap, BTreeSet};

use lbctl_api::link::Health;
use lbctl_api::model::{Traffic, *};
use lbctl_api::rpc::*;
use lbctl_api::text::shell_word;
use lbctl_api::value::Weight;
use lbctl_api::{Error, Result};
use uuid::Uuid;

use super::membership::read_list;
use crate::plugin::Plugin;
use crate::plugin::lookup::find;
use crate::plugin::records::{Rollout, Setting};
use crate::plugin::state::{Row, State};
use crate::plugin::txn::Txn;

pub type Progress = (Row<Pool>, Rollout);

impl Setting {
    fn of(member: &Member) -> Self {
        Self {
            weight: member.weight,
            draining: member.draining,
            admin_state_up: member.admin_state_up,
        }
    }

    fn share(self) -> f64 {
        if self.admin_state_up && !self.draining { self.weight.get().into() } else { 0.0 }
    }
}

impl Rollout {
    fn role(&self, id: MemberId) -> Option<Role> {
        match (self.before.get(&id), self.target.contains_key(&id)) {
            (Some(was), true) if was.share() > 0.0 => Some(Role::Kept),
            (_, true) => Some(Role::New),
            (was, false) => was.map(|_| Role::Old),
        }
    }

    /// The weights that it stores meanwhile are passing ones.
    pub fn own_weight(&self, id: MemberId) -> Option<Weight> {
        self.target.get(&id).copied().or(self.before.get(&id).map(|was| was.weight))
    }

    fn is_leaving(&self, id: MemberId) -> bool {
        match self.stage {
            Stage::Retiring => self.role(id) == Some(Role::Old),
            Stage::Reverting => self.target.contains_key(&id) && !self.before.contains_key(&id),
            _ => false,
        }
    }

    /// Weights that send `percent` of new clients by the target's weights, and the rest as before.
    fn weights(&self) -> BTreeMap<MemberId, Weight> {
        let old = self.before.iter().map(|(id, was)| (*id, was.share()));
        let new = self.target.iter().map(|(id, weight)| (*id, f64::from(weight.get())));
        let (old, new, part): (Vec<_>, Vec<_>, _) =
            (old.collect(), new.collect(), f64::from(self.percent) / 100.0);
        let mut shares = BTreeMap::<MemberId, f64>::new();
        for (side, part) in [(old, 1.0 - part), (new, part)] {
            let whole = side.iter().map(|(_, weight)| weight).sum::<f64>().max(1.0);
            // At either end, the weights are the members' own.
            let scale = if part == 1.0 { 1.0 } else { part / whole };
            side.into_iter()
                .for_each(|(id, weight)| *shares.entry(id).or_default() += weight * scale);
        }
        let scale = if matches!(self.percent, 0 | 100) {
            1.0
        } else {
            256.0 / shares.values().copied().fold(f64::MIN_POSITIVE, f64::max)
        };
        let weight = |share: f64| {
            Weight::new(if share > 0.0 { (share * scale).round().max(1.0) as u16 } else { 0 })
                .unwrap_or_default()
        };
        shares.into_iter().map(|(id, share)| (id, weight(share))).collect()
    }
}

impl State {
    pub fn rollout(&self, pool: &Record<Pool>) -> Option<&Rollout> {
        self.deployments.get(&pool.spec.loadbalancer_id)?.rollouts.get(&pool.id)
    }
}

pub fn locate(state: &State, OfRollout { pool_id, rollout_id }: &OfRollout) -> Result<Progress> {
    let pool = find::<Pool>(state, pool_id)?;
    match state.rollout(&pool).cloned() {
        Some(rollout) if rollout_id.is_none_or(|id| id == rollout.id) => Ok((pool, rollout)),
        _ if rollout_id.is_some() => Err(Error::conflict(format!(
            "another change to {} has ended this rollout",
            pool.title()
        ))
        .hint(format!(
            "see `lbctl history {}`",
            shell_word(&state.label(pool.spec.loadbalancer_id))
        ))),
        _ => Err(Error::not_found(format!("{} has no rollout under way", pool.title()))
            .field("rollout_id")
            .hint("begin one with --to")),
    }
}

fn edit_each(
    txn: &mut Txn,
    pool: &Record<Pool>,
    edit: impl Fn(MemberId, &mut Member),
) -> Result<()> {
    for member in txn.state().children::<Member, _>(pool.id).cloned().collect::<Vec<_>>() {
        let mut spec = member.spec.clone();
        edit(member.id, &mut spec);
        if spec != member.spec {
            txn.update(&member, spec)?;
        }
    }
    Ok(())
}

fn store(txn: &mut Txn, (pool, rollout): Progress) -> Result<Progress> {
    let is_over = matches!(rollout.stage, Stage::Done | Stage::Reverted);
    txn.concerned.insert(pool.spec.loadbalancer_id);
    txn.put_rollout(&pool, Some(rollout.clone()).filter(|_| !is_over))?;
    Ok((pool, rollout))
}

/// Adds the new members at weight 0. With the members of an unfinished rollout, takes that one up.
pub fn begin(txn: &mut Txn, BeginRollout { pool_id, to }: BeginRollout) -> Result<Progress> {
    let pool = find::<Pool>(txn.state(), &pool_id)?;
    let earlier = txn.before.rollout(&pool);
    let has_weight: Vec<_> = to.iter().map(|fields| fields.has("weight")).collect();
    let mut target = BTreeMap::new();
    for ((stored, spec), has_weight) in
        read_list(txn.state(), pool.id, "to", to)?.into_iter().zip(has_weight)
    {
        let id = stored.as_ref().map_or_else(Id::random, |row| row.id);
        target
            .insert(id, if has_weight { spec.weight } else { spec.weight.max(Weight::default()) });
        let now = stored.map_or(Weight::ZERO, |row| row.spec.weight);
        let row = txn.set(id, &pool.project_id, Member { weight: now, ..spec })?;
        txn.check_name(&row)?;
    }
    let serves = |(id, weight): (&MemberId, &Weight)| {
        weight.get() > 0 && txn.state().get(*id).is_some_and(|row| !row.spec.backup)
    };
    if !target.iter().any(serves) {
        return Err(Error::invalid("to", "none of these members would take traffic")
            .hint("give one that is no backup and has a weight above 0"));
    }
    let rollout = match earlier.filter(|earlier| earlier.target.keys().eq(target.keys())) {
        Some(earlier) if earlier.stage != Stage::Reverting => {
            return store(txn, (pool, Rollout { target, ..earlier.clone() }));
        }
        Some(earlier) => Rollout { target, stage: Stage::Shifting, ..earlier.clone() },
        None => {
            let replaced = txn
                .before
                .children::<Member, _>(pool.id)
                .filter(|row| !row.spec.backup || target.contains_key(&row.id));
            let before: BTreeMap<_, _> =
                replaced.map(|row| (row.id, Setting::of(&row.spec))).collect();
            let is_there = before.len() == target.len()
                && target.iter().all(|(id, weight)| {
                    before.get(id).is_some_and(|was| was.share() == f64::from(weight.get()))
                });
            let (stage, percent) = if is_there { (Stage::Done, 100) } else { (Stage::Shifting, 0) };
            Rollout { id: Uuid::new_v4(), stage, percent, before, target }
        }
    };
    edit_each(txn, &pool, |id, member| {
        if rollout.role(id) == Some(Role::New) {
            (member.weight, member.draining, member.admin_state_up) = (Weight::ZERO, false, true);
        }
    })?;
    store(txn, (pool, rollout))
}

pub fn shift(txn: &mut Txn, (pool, mut rollout): Progress, percent: u8) -> Result<Progress> {
    if !(rollout.percent..=100).contains(&percent) || rollout.stage == Stage::Reverting {
        return Err(Error::invalid(
            "percent",
            format!("cannot go from {} ({}) to {percent}", rollout.percent, rollout.stage),
        )
        .hint("go up, to at most 100; or revert"));
    }
    rollout.percent = percent;
    let weights = rollout.weights();
    edit_each(txn, &pool, |id, member| match (rollout.role(id), rollout.before.get(&id)) {
        (Some(Role::Old), Some(was)) if percent == 100 => {
            (member.weight, member.draining) = (was.weight, true)
        }
        (Some(Role::Old), Some(was)) if was.share() == 0.0 => {}
        _ => member.weight = weights.get(&id).copied().unwrap_or(member.weight),
    })?;
    store(txn, (pool, rollout))
}

/// Disables the old members, which unlike a drain also moves the clients that persistence holds.
pub fn retire(txn: &mut Txn, progress: Progress) -> Result<Progress> {
    let (pool, mut rollout) = shift(txn, progress, 100)?;
    rollout.stage = Stage::Retiring;
    edit_each(txn, &pool, |id, member| member.admin_state_up &= !rollout.is_leaving(id))?;
    store(txn, (pool, rollout))
}

pub fn revert(txn: &mut Txn, (pool, mut rollout): Progress) -> Result<Progress> {
    let has_drained = rollout.percent == 100;
    (rollout.stage, rollout.percent) = (Stage::Reverting, 0);
    edit_each(txn, &pool, |id, member| match rollout.before.get(&id) {
        // Where the rollout has not touched them, a drain or a disable is an operator's, and stays.
        Some(was)
            if rollout.role(id) == Some(Role::New)
                || has_drained && rollout.role(id) == Some(Role::Old) =>
        {
            (member.weight, member.draining, member.admin_state_up) =
                (was.weight, was.draining, was.admin_state_up);
        }
        Some(was) => member.weight = was.weight,
        None => member.admin_state_up &= !rollout.is_leaving(id),
    })?;
    store(txn, (pool, rollout))
}

/// Removes the members that are leaving.
pub fn end(txn: &mut Txn, (pool, mut rollout): Progress) -> Result<Progress> {
    let leaving: BTreeSet<_> = rollout
        .before
        .keys()
        .chain(rollout.target.keys())
        .filter(|id| rollout.is_leaving(**id))
        .collect();
    leaving
        .into_iter()
        .filter_map(|id| txn.before.get(*id))
        .try_for_each(|member| txn.remove(member))?;
    rollout.stage = match rollout.stage {
        Stage::Retiring => Stage::Done,
        Stage::Reverting => Stage::Reverted,
        _ => {
            return Err(Error::conflict("the rollout is still shifting traffic")
                .hint("call rollout.retire or rollout.revert first"));
        }
    };
    store(txn, (pool, rollout))
}

impl Plugin {
    pub(in crate::plugin) fn rollout_view(
        &self,
        state: &State,
        (pool, rollout): Progress,
    ) -> RolloutView {
        let scene = self.scene(state, &pool);
        let is_http = state
            .listeners_of(&pool)
            .all(|listener| pool.spec.is_http_behind(Some(listener.spec.protocol)));
        let member = |member: &Row<Member>| {
            let sample = scene.sample(member.id).cloned().unwrap_or_default();
            let Traffic { counters, active_connections, .. } = sample.traffic;
            // HAProxy counts a member's request when it is answered, and no error if a reused connection just closes.
            let unanswered = if is_http {
                counters.total_connections.saturating_sub(counters.total_requests)
            } else {
                0
            };
            let awaiting = unanswered.min(active_connections);
            Some(RolloutMember {
                awaiting,
                id: member.id,
                name: member.label(),
                role: rollout.role(member.id)?,
                leaving: rollout.is_leaving(member.id),
                healthy: matches!(sample.health, Health::Up | Health::Unmonitored),
                down: sample.health == Health::Down,
                connections: sample.held(),
                requests: counters.attempts(),
                errors: counters.failures().max(counters.responses_5xx + unanswered - awaiting),
                last_check: sample.last_check.or_else(|| {
                    scene.view(member).status_reason.filter(|_| !sample.health.is_usable())
                }),
            })
        };
        let monitor = pool.spec.healthmonitor_id.and_then(|id| state.get(id));
        RolloutView {
            rollout_id: rollout.id,
            pool_id: pool.id,
            pool_name: pool.label(),
            stage: rollout.stage,
            percent: rollout.percent,
            sticky: pool.spec.session_persistence.is_some(),
            monitored: monitor.is_some_and(|monitor| monitor.spec.admin_state_up),
            members: state.children(pool.id).filter_map(member).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Members are numbered from 0; the result is their weights in that order.
    fn weights(before: &[u16], target: &[(u128, u16)], percent: u8) -> Vec<u16> {
        let (id, weight) =
            (|number| Uuid::from_u128(number).into(), |number| Weight::new(number).unwrap());
        let before = before.iter().zip(0..).map(|(was, number)| {
            (id(number), Setting { weight: weight(*was), draining: false, admin_state_up: true })
        });
        let target = target.iter().map(|(number, to)| (id(*number), weight(*to))).collect();
        let rollout = Rollout {
            id: Uuid::nil(),
            stage: Stage::Shifting,
            percent,
            before: before.collect(),
            target,
        };
        rollout.weights().into_values().map(Weight::get).collect()
    }

    #[test]
    fn a_percentage_is_of_traffic_whatever_the_numbers_and_weights_of_members() {
        assert_eq!(weights(&[3, 1], &[(2, 5)], 0), [3, 1, 0]);
        assert_eq!(weights(&[3, 1], &[(2, 5)], 10), [256, 85, 38]);
        assert_eq!(weights(&[3, 1], &[(2, 5)], 100), [0, 0, 5]);
        assert_eq!(weights(&[1, 1], &[(1, 1), (2, 1)], 50), [128, 256, 128]);
        assert_eq!(weights(&[1], &[(1, 1), (2, 256)], 1), [256, 1, 3]);
        assert_eq!(weights(&[], &[(0, 2)], 10), [256]);
    }
}
