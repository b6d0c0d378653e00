//! Decides what to do next about a pool's discovered members.

use std::collections::BTreeMap;
use std::time::Duration;

use lbctl_api::link::Health;
use lbctl_api::model::{Member, MemberId};
use lbctl_api::value::{Endpoint, MemberSource, Weight};

/// What a source says of one member.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Standing {
    pub weight: Weight,
    pub backup: bool,
}

pub type Targets = BTreeMap<Endpoint, Standing>;

/// A source's answer, and how long that holds.
pub type Answer = Result<(Targets, Duration), String>;

pub struct Present<'a> {
    pub id: MemberId,
    pub spec: &'a Member,
    /// None if the proxy has not reported on it.
    pub health: Option<Health>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Step {
    pub add: Vec<(Endpoint, MemberSource, Standing)>,
    pub change: Vec<(MemberId, Member)>,
    pub remove: Vec<MemberId>,
    /// Those that have left their source, and serve on until others can.
    pub lingering: Vec<MemberId>,
}

impl Step {
    pub fn is_empty(&self) -> bool {
        self.add.is_empty() && self.change.is_empty() && self.remove.is_empty()
    }
}

/// An operator's weight or role differs from what the source last said, and then stays.
fn follow(member: &Member, source: &MemberSource, Standing { weight, backup }: Standing) -> Member {
    Member {
        weight: if member.source_weight.is_none_or(|it| it == member.weight) {
            weight
        } else {
            member.weight
        },
        backup: if member.source_backup == member.backup { backup } else { member.backup },
        source: Some(source.clone()),
        source_weight: Some(weight),
        source_backup: backup,
        ..member.clone()
    }
}

/// `answers` has each of the pool's sources, with None for one that failed. `is_checked` says that new
/// members must pass checks.
pub fn next(
    present: &[Present],
    answers: &[(&MemberSource, Option<&Targets>)],
    is_checked: bool,
) -> Step {
    let mut wanted = BTreeMap::new();
    for (source, targets) in answers.iter().rev() {
        wanted.extend(
            targets.iter().copied().flatten().map(|(endpoint, it)| (endpoint, (*source, *it))),
        );
    }
    let has_failure = answers.iter().any(|(_, targets)| targets.is_none());
    let (mut step, mut leaving, mut staying) = (Step::default(), Vec::new(), Vec::new());
    for member in present {
        let (listed, own) = (wanted.remove(&member.spec.endpoint()), member.spec.source.as_ref());
        let is_current =
            answers.iter().any(|(source, targets)| Some(*source) == own && targets.is_some());
        match (own, listed) {
            (Some(_), Some((source, standing))) => {
                let followed = follow(member.spec, source, standing);
                step.change.extend((followed != *member.spec).then_some((member.id, followed)));
            }
            // A source that the pool no longer has keeps its members until the new ones have answered.
            (Some(_), None) if is_current || !has_failure => {
                leaving.push(member);
                continue;
            }
            _ => {}
        }
        staying.push(member);
    }
    step.add = wanted
        .into_iter()
        .map(|(endpoint, (source, it))| (endpoint.clone(), source.clone(), it))
        .collect();
    let serves = |it: &&Present| {
        it.health.is_some_and(Health::is_usable) && it.spec.effective_weight() > Weight::ZERO
    };
    let is_pending =
        |it: &&Present| it.spec.source.is_some() && it.health.is_none_or(|it| it == Health::Held);
    let is_ready =
        step.add.is_empty() && !staying.iter().any(is_pending) && staying.iter().any(serves);
    let must_wait = is_checked && !answers.is_empty() && !is_ready;
    for member in leaving {
        if must_wait && serves(&member) { &mut step.lingering } else { &mut step.remove }
            .push(member.id);
    }
    step
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use uuid::Uuid;

    use super::*;

    const SOURCE: &str = "srv:web.test";

    fn member(port: u16, fields: serde_json::Value) -> Member {
        let mut all = json!({"pool_id": Uuid::nil(), "address": "192.0.2.1", "protocol_port": port, "source": SOURCE, "source_weight": 1});
        all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        serde_json::from_value(all).unwrap()
    }

    /// The source lists each of `ports` with a weight of 5, or fails if there are none.
    fn step(members: &[(Member, Option<Health>)], ports: &[u16]) -> Step {
        let id = |spec: &Member| Uuid::from_u128(spec.protocol_port.get().into()).into();
        let present: Vec<_> = members
            .iter()
            .map(|(spec, health)| Present { id: id(spec), spec, health: *health })
            .collect();
        let standing = Standing { weight: Weight::new(5).unwrap(), backup: false };
        let targets: Targets =
            ports.iter().map(|port| (member(*port, json!({})).endpoint(), standing)).collect();
        next(
            &present,
            &[(&SOURCE.parse().unwrap(), Some(&targets).filter(|it| !it.is_empty()))],
            true,
        )
    }

    #[test]
    fn one_that_has_left_serves_until_its_successor_has_passed() {
        let old = || (member(1, json!({})), Some(Health::Up));
        let first = step(&[old()], &[2]);
        assert_eq!((first.add.len(), first.lingering.len()), (1, 1));
        for (health, removed) in
            [(None, 0), (Some(Health::Held), 0), (Some(Health::Down), 0), (Some(Health::Up), 1)]
        {
            assert_eq!(
                step(&[old(), (member(2, json!({})), health)], &[2]).remove.len(),
                removed,
                "{health:?}"
            );
        }
        assert_eq!(step(&[(member(1, json!({})), Some(Health::Down))], &[2]).remove.len(), 1);
    }

    #[test]
    fn a_failure_changes_nothing_and_an_operators_settings_stay() {
        assert!(step(&[(member(1, json!({})), Some(Health::Down))], &[]).is_empty());
        let members = [json!({}), json!({"weight": 9, "draining": true}), json!({"source": null})];
        let members: Vec<_> =
            members.into_iter().zip(1..).map(|(it, port)| (member(port, it), None)).collect();
        let changed = step(&members, &[1, 2, 3]);
        let settings: Vec<_> =
            changed.change.iter().map(|(_, it)| (it.weight.get(), it.draining)).collect();
        assert_eq!((settings, changed.add.len()), (vec![(5, false), (9, true)], 0));
    }
}
