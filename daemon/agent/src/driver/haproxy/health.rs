//! The health of each member, from the rows of `show stat`.

use std::collections::BTreeMap;

use lbctl_api::link::Health;
use lbctl_api::model::MemberId;

use super::check::Check;
use super::journal::Deployed;
use super::model::HealthByMember;
use super::stats::{Row, Subject};

#[derive(Clone, Debug, Default)]
pub struct Condition {
    pub health: Health,
    pub last_check: Option<String>,
    /// HAProxy's name for that result.
    pub outcome: String,
}

fn condition(
    row: &Row,
    check: Option<&Check>,
    is_held: bool,
    before: Option<&Condition>,
) -> Condition {
    let passed = row.check.as_ref().map(|result| result.passed());
    let health = match (row.status.as_str(), check) {
        (status, _) if status.starts_with("MAINT") => {
            return Condition { health: Health::Disabled, ..Condition::default() };
        }
        (_, None) => return Condition { health: Health::Unmonitored, ..Condition::default() },
        (status, _) if status.starts_with("DOWN") && is_held && passed != Some(false) => {
            Health::Held
        }
        (status, _) if status.starts_with("DOWN") => Health::Down,
        _ if passed == Some(true)
            || before.map_or(passed.is_some(), |it| it.health == Health::Up) =>
        {
            Health::Up
        }
        _ => Health::Presumed,
    };
    // Keep the previous result if the worker has none yet, or has only a partial result with the
    // same outcome.
    let before = before.cloned().unwrap_or_default();
    match row
        .check
        .as_ref()
        .filter(|result| !result.is_partial || result.outcome != before.outcome)
        .zip(check)
    {
        Some((result, check)) => Condition {
            health,
            last_check: Some(result.describe(check)),
            outcome: result.outcome.clone(),
        },
        None => Condition { health, ..before },
    }
}

#[derive(Default)]
pub struct MemberHealth(BTreeMap<MemberId, Condition>);

impl MemberHealth {
    pub fn of(&self, id: MemberId) -> Condition {
        self.0.get(&id).cloned().unwrap_or_default()
    }

    pub fn get(&self, id: MemberId) -> Option<Health> {
        self.0.get(&id).map(|condition| condition.health)
    }

    pub fn forget(&mut self, id: MemberId) {
        self.0.remove(&id);
    }

    pub fn all(&self) -> HealthByMember {
        self.0.iter().map(|(id, condition)| (*id, condition.health)).collect()
    }

    /// Resets the health of members that are not in `carried`, because a new worker has not checked
    /// them yet.
    pub fn restart_from(&mut self, carried: &HealthByMember) {
        for (_, condition) in self.0.iter_mut().filter(|(id, _)| !carried.contains_key(id)) {
            *condition = Condition { health: Health::Presumed, ..Condition::default() };
        }
    }

    /// Records each member's health. Members that have passed their checks leave `good.held`.
    pub fn record(&mut self, rows: &[Row], good: &mut Deployed) {
        self.0 = self.conditions(rows, good);
        good.held.retain(|id| self.get(*id) == Some(Health::Held));
    }

    /// For the rows of only some members.
    pub fn record_part(&mut self, rows: &[Row], good: &mut Deployed) {
        let conditions = self.conditions(rows, good);
        good.held.retain(|id| conditions.get(id).is_none_or(|now| now.health == Health::Held));
        self.0.extend(conditions);
    }

    fn conditions(&self, rows: &[Row], good: &Deployed) -> BTreeMap<MemberId, Condition> {
        let mut conditions = BTreeMap::<MemberId, Condition>::new();
        for row in rows {
            let Subject::Member(id) = row.subject else { continue };
            let Some(server) = good.proxy.servers.get(&id).filter(|it| it.is_twin == row.is_twin)
            else {
                continue;
            };
            let now = condition(
                row,
                good.proxy.shape.check(server.pool),
                good.held.contains(&id),
                self.0.get(&id),
            );
            // Each variant of a pool runs its own checks. The worst result counts.
            if conditions
                .get(&id)
                .is_none_or(|other| other.health.is_usable() && now.health != Health::Up)
            {
                conditions.insert(id, now);
            }
        }
        conditions
    }
}
