//! Seeded properties: what is planned and written for a patch is what would be for the whole proxy.

use std::collections::BTreeSet;
use std::sync::Arc;

use lbctl_api::link::Health;
use lbctl_api::model::{MemberId, Tree};
use lbctl_api::value::Weight;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use uuid::Uuid;

use super::excerpt::Step;
use super::journal::held;
use super::layout::{Layout, Splice};
use super::model::{HealthByMember, Proxy};
use super::properties::{any_tree, proxy};
use super::{plan, render};

/// Gives each pool that has members three times as many.
fn enlarged(mut tree: Tree) -> Tree {
    for branch in &mut tree.pools {
        for (copy, mut member) in
            [branch.members.clone(), branch.members.clone()].concat().into_iter().enumerate()
        {
            let record = Arc::make_mut(&mut member);
            record.serial = record.serial * 100 + copy as u64;
            record.id = Uuid::from_u64_pair(1, record.serial).into();
            branch.members.push(member);
        }
    }
    tree
}

/// `round` keeps the numbers of new servers apart.
fn step(running: &Proxy, choices: &[(u8, u8)], round: u32) -> Step {
    let mut step = Step::default();
    for ((which, how), index) in choices.iter().zip(0..) {
        let Some((id, server)) = running.servers.iter().cycle().nth((*which).into()) else { break };
        let (mut id, mut server) = (*id, server.clone());
        match how % 4 {
            0 => server.weight = Weight::new((*how / 8 * 8).into()).unwrap(),
            1 => server.enabled ^= true,
            2 => {
                server.number = 1_000_000 + round * 10 + index;
                id = Uuid::from_u64_pair(2, server.number.into()).into();
            }
            _ => {}
        }
        step.servers.insert(id, (how % 4 < 3).then_some(server));
    }
    step
}

fn after(running: &Proxy, step: &Step) -> Proxy {
    let mut wanted = running.clone();
    step.apply(&mut wanted);
    wanted
}

fn planned(
    [running, wanted]: [&Proxy; 2],
    seen: &HealthByMember,
) -> impl PartialEq + std::fmt::Debug + use<> {
    let starting = plan::starting_health(running, wanted, seen);
    (
        plan::plan(running, wanted),
        plan::commands(running, wanted, seen, &starting, ""),
        held(&starting),
    )
}

fn config(proxy: &Proxy) -> String {
    render::config(proxy, Uuid::nil(), Default::default(), u64::MAX)
}

fn words(config: &str) -> Vec<&str> {
    config.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect()
}

fn choices() -> impl Strategy<Value = Vec<(u8, u8)>> {
    proptest::collection::vec(any::<(u8, u8)>(), 1..4)
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_excerpt_is_planned_like_the_whole(tree in any_tree(), choices in choices(), healths: [u8; 32]) {
        let tree = enlarged(tree);
        let Some(running) = proxy(tree.clone()) else { return Ok(()) };
        let kinds = [Health::Up, Health::Down, Health::Down, Health::Held, Health::Presumed];
        let seen: HealthByMember =
            running.servers.keys().zip(healths).map(|(id, it)| (*id, kinds[usize::from(it) % 5])).collect();
        let (step, held): (_, BTreeSet<MemberId>) = (step(&running, &choices, 0), held(&seen));
        let [from, to] = step.excerpts(&running, &tree, &held, |id| seen.get(&id).copied()).unwrap();
        prop_assert_eq!(planned([&from, &to], &seen), planned([&running, &after(&running, &step)], &seen));
    }

    #[test]
    fn a_config_that_is_changed_in_place_reads_like_a_new_one(
        tree in any_tree(), rounds in proptest::collection::vec(choices(), 4),
    ) {
        let Some(mut running) = proxy(enlarged(tree)) else { return Ok(()) };
        let (mut text, mut layout) = Layout::spread(&config(&running), &running);
        for (choices, round) in rounds.iter().zip(0..) {
            let step = step(&running, choices, round);
            let Some(splices) = layout.edit(&running, &step) else {
                prop_assert!(step.servers.keys().any(|id| !running.servers.contains_key(id)), "only room can run out");
                break;
            };
            for Splice { offset, expected, text: new } in splices {
                prop_assert!(text[offset..].starts_with(&expected));
                text.replace_range(offset..offset + new.len(), &new);
            }
            running = after(&running, &step);
            let whole = config(&running);
            prop_assert_eq!(words(&text), words(&whole));
        }
    }
}
