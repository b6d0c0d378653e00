//! The stored progress of a rollout, and the weights that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use lbctl_api::Error;
use lbctl_api::model::{Member, MemberId};
use lbctl_api::rpc::{Role, RolloutPlan, Stage};
use lbctl_api::value::{Timestamp, Weight};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// All that is needed to finish a rollout or to undo it, whoever began it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rollout {
    pub id: Uuid,
    pub stage: Stage,
    pub percent: u8,
    /// The members that the rollout replaces, as they were when it began.
    pub before: BTreeMap<MemberId, MemberSetting>,
    /// The pool's members after the rollout, with their final weights.
    pub target: BTreeMap<MemberId, Weight>,
    /// The members that a rollback removes, those of any rollout that this one replaced included.
    pub added: BTreeSet<MemberId>,
    /// The weights that a replaced rollout had reached. This one goes on from there.
    pub inherited: BTreeMap<MemberId, Weight>,
    /// That rollout's plan. Its members stay under its guards for as long as they have traffic.
    pub inherited_plan: Option<RolloutPlan>,
    /// What the proxy runs in place of the members' own settings. None in store format 1, where
    /// the members' records held these settings.
    pub overlay: Option<Overlay>,
    /// None if a client takes each step itself.
    pub plan: Option<RolloutPlan>,
    pub started_by: Option<String>,
    pub started_at: Timestamp,
    /// Rises each time that a command takes the rollout up, which restarts its time limits.
    pub attempt: u64,
    /// The present step needs no more watching: it has reached the gate, or was promoted.
    pub is_step_passed: bool,
    /// Each new member's requests and errors when the step began. A restart must not forget those since.
    pub baseline: BTreeMap<MemberId, (u64, u64)>,
    /// A step counts as live once it is so on the hosts whose agents are alive.
    pub skips_dead_agents: bool,
    pub warnings: Vec<String>,
    /// Why it is rolled back.
    pub verdict: Option<Error>,
}

pub type Overlay = BTreeMap<MemberId, MemberSetting>;

/// The fields of a member that a rollout changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemberSetting {
    pub weight: Weight,
    pub draining: bool,
    pub admin_state_up: bool,
}

impl MemberSetting {
    pub fn of(&Member { weight, draining, admin_state_up, .. }: &Member) -> Self {
        Self { weight, draining, admin_state_up }
    }

    pub fn over(self, member: &Member) -> Member {
        let Self { weight, draining, admin_state_up } = self;
        Member { weight, draining, admin_state_up, ..member.clone() }
    }

    pub fn serves(self) -> bool {
        self.admin_state_up && !self.draining && self.weight > Weight::ZERO
    }
}

impl Rollout {
    /// None for a backup, and for a member that a user has added since the rollout began.
    pub fn role(&self, id: MemberId) -> Option<Role> {
        match (self.before.get(&id), self.target.contains_key(&id)) {
            (Some(was), true) if was.serves() => Some(Role::Kept),
            (_, true) => Some(Role::New),
            (was, false) => (was.is_some() || self.added.contains(&id)).then_some(Role::Old),
        }
    }

    pub fn is_leaving(&self, id: MemberId) -> bool {
        match self.stage {
            Stage::Retiring => self.role(id) == Some(Role::Old),
            Stage::Reverting => self.added.contains(&id),
            Stage::Shifting | Stage::Done | Stage::Reverted => false,
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Done | Stage::Reverted)
    }

    /// Every member that has a role.
    pub fn members(&self) -> impl Iterator<Item = MemberId> {
        self.before.keys().chain(&self.added).copied()
    }

    /// Whether it was started to run to its end with no client.
    pub fn runs_alone(&self) -> bool {
        !self.is_held() && self.plan.as_ref().is_some_and(|plan| !plan.attended)
    }

    /// Whether it waits to be promoted.
    pub fn is_held(&self) -> bool {
        let has_gate = self.plan.as_ref().is_some_and(|plan| plan.hold);
        has_gate && self.is_step_passed && self.stage == Stage::Shifting
    }

    /// Whether it stands still unless a client attends to it.
    pub fn needs_client(&self) -> bool {
        self.plan
            .as_ref()
            .is_none_or(|plan| plan.attended && self.stage == Stage::Shifting && !self.is_held())
    }

    /// The weights of a member among the old members and among the new.
    fn sides(&self, id: MemberId, own: MemberSetting) -> [f64; 2] {
        let role = self.role(id);
        let is_new =
            self.added.contains(&id) || self.before.get(&id).is_some_and(|was| !was.serves());
        let old = match self.inherited.get(&id) {
            Some(inherited) if own.serves() => *inherited,
            _ if is_new => Weight::ZERO,
            _ => own.weight,
        };
        let new = if role == Some(Role::Old) {
            Weight::ZERO
        } else {
            self.target.get(&id).copied().unwrap_or(own.weight)
        };
        [old, new].map(
            |weight| if own.admin_state_up && !own.draining { weight.get().into() } else { 0.0 },
        )
    }

    /// Settings that send `percent` of new clients by the target's weights, and the rest as
    /// before. They never put a member in service that its own settings keep out.
    pub fn overlay_for<'a>(
        &self,
        members: impl Iterator<Item = (MemberId, &'a Member)>,
    ) -> Overlay {
        let members = members.filter(|(id, member)| !member.backup || self.role(*id).is_some());
        let members: Vec<_> = members
            .map(|(id, member)| {
                (id, MemberSetting::of(member), self.sides(id, MemberSetting::of(member)))
            })
            .collect();
        let wholes = [0, 1].map(|side| members.iter().map(|(.., sides)| sides[side]).sum::<f64>());
        // If a user takes every new member away, the old ones must serve at once.
        let has_new = wholes[1] > 0.0;
        let percent = if has_new { self.percent } else { 0 };
        let part = f64::from(percent) / 100.0;
        let share = |[old, new]: [f64; 2]| {
            old * (1.0 - part) / wholes[0].max(1.0) + new * part / wholes[1].max(1.0)
        };
        let largest =
            members.iter().map(|(.., sides)| share(*sides)).fold(f64::MIN_POSITIVE, f64::max);
        let setting = |(id, mut setting, sides): (MemberId, MemberSetting, [f64; 2])| {
            let weight = match percent {
                0 => sides[0],
                100 => sides[1],
                _ if share(sides) > 0.0 => (256.0 * share(sides) / largest).round().max(1.0),
                _ => 0.0,
            };
            if percent == 100 && self.role(id) == Some(Role::Old) {
                setting.draining = true;
            } else if setting.admin_state_up && !setting.draining {
                setting.weight = Weight::new(weight as u16).unwrap_or_default();
            }
            setting.admin_state_up &=
                !self.is_leaving(id) || self.stage == Stage::Retiring && !has_new;
            (id, setting)
        };
        members.into_iter().map(setting).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn id(number: usize) -> MemberId {
        Uuid::from_u128(number as u128).into()
    }

    fn member(weight: u16) -> Member {
        let fields = json!({"pool_id": Uuid::nil(), "address": "192.0.2.1", "protocol_port": 1, "weight": weight});
        serde_json::from_value(fields).unwrap()
    }

    /// Members are numbered from 0. Those of `target` that are not in `before` are added.
    fn rollout(before: &[u16], target: &[(usize, u16)], percent: u8) -> (Rollout, Vec<Member>) {
        let added = || target.iter().filter(|(number, _)| *number >= before.len());
        let rollout = Rollout {
            percent,
            before: before
                .iter()
                .enumerate()
                .map(|(number, was)| (id(number), MemberSetting::of(&member(*was))))
                .collect(),
            target: target
                .iter()
                .map(|(number, to)| (id(*number), Weight::new(*to).unwrap()))
                .collect(),
            added: added().map(|(number, _)| id(*number)).collect(),
            ..Rollout::default()
        };
        (
            rollout,
            before.iter().chain(added().map(|(_, weight)| weight)).copied().map(member).collect(),
        )
    }

    /// The weight with which each member takes new clients.
    fn weights((rollout, members): &(Rollout, Vec<Member>)) -> Vec<u16> {
        let overlay =
            rollout.overlay_for(members.iter().enumerate().map(|(number, it)| (id(number), it)));
        overlay.into_values().map(|it| if it.serves() { it.weight.get() } else { 0 }).collect()
    }

    #[test]
    fn a_percentage_is_of_traffic_whatever_the_numbers_and_weights_of_members() {
        assert_eq!(weights(&rollout(&[3, 1], &[(2, 5)], 0)), [3, 1, 0]);
        assert_eq!(weights(&rollout(&[3, 1], &[(2, 5)], 10)), [256, 85, 38]);
        assert_eq!(weights(&rollout(&[3, 1], &[(2, 5)], 100)), [0, 0, 5]);
        assert_eq!(weights(&rollout(&[1, 1], &[(1, 1), (2, 1)], 50)), [128, 256, 128]);
        assert_eq!(weights(&rollout(&[1], &[(1, 1), (2, 256)], 1)), [256, 1, 3]);
        assert_eq!(weights(&rollout(&[], &[(0, 2)], 10)), [256]);
    }

    #[test]
    fn an_edit_made_meanwhile_counts_and_the_percentage_still_holds() {
        let mut pool = rollout(&[1, 1], &[(2, 1)], 50);
        pool.1[0].draining = true;
        assert_eq!(weights(&pool), [0, 256, 256]);
        pool.1[0] = member(3);
        assert_eq!(weights(&pool), [192, 64, 256]);
    }

    #[test]
    fn the_old_members_serve_if_a_user_disables_every_new_one() {
        let mut pool = rollout(&[2], &[(1, 1)], 100);
        (pool.0.stage, pool.1[1].admin_state_up) = (Stage::Retiring, false);
        assert_eq!(weights(&pool), [2, 0]);
    }
}
