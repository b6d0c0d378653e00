//! A patch, and the checks of a few leaves, must come to the same as the whole.

use lbctl_api::link::*;
use lbctl_api::model::LbId;
use lbctl_api::rules::check_tree;
use lbctl_api::value::HostName;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::fixture::{Fixture, id_of};

fn pem() -> String {
    let made = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
    made.cert.pem() + &made.signing_key.serialize_pem()
}

/// Few addresses, so that many changes collide. One is that of the load balancer itself.
fn change(kind: u8, choice: u8, vip: &Value) -> (&'static str, Value) {
    let address = if choice.is_multiple_of(6) {
        vip.clone()
    } else {
        json!(format!("198.51.100.{}", choice % 6))
    };
    let (id, pool) =
        (format!("{}:80", address.as_str().unwrap()), ["web", "other"][usize::from(choice / 128)]);
    match kind {
        0..4 => {
            ("member.create", json!({"pool_id": pool, "address": address, "protocol_port": 80}))
        }
        4..6 => ("member.update", json!({"pool_id": pool, "id": id, "weight": choice})),
        6..8 => ("member.delete", json!({"pool_id": pool, "id": id})),
        8 => ("certificate.update", json!({"id": "site", "pem": pem()})),
        9 => ("loadbalancer.rollback", json!({"id": "web"})),
        _ => ("pool.update", json!({"id": pool, "description": choice.to_string()})),
    }
}

/// Gives the number of patches.
async fn follow(steps: Vec<(u8, u8, bool)>) -> usize {
    let fixture = Fixture::new().await;
    let (_agents, host): (_, HostName) = (fixture.agents::<1>().await, "h1".parse().unwrap());
    fixture.create("web", "h1").await;
    fixture.ok("certificate.create", json!({"name": "site", "pem": pem()})).await;
    let other = json!({"name": "other", "loadbalancer_id": "web", "tls_enabled": true, "tls_container_ref": "site"});
    fixture.ok("pool.create", other).await;
    let (lb, link) = (fixture.loadbalancer("web").await, fixture.plugin.link());
    let id = LbId::from(id_of(&lb));
    let whole = async || match link.orders(&host, id).await.unwrap() {
        DesiredState::Run(desired) => *desired,
        other => panic!("{other:?}"),
    };
    let (mut held, mut patches) = (whole().await, 0);
    for (kind, choice, is_fetched) in steps {
        let (method, params) = change(kind, choice, &lb["vip_address"]);
        let _may_be_refused = fixture.call(method, params).await;
        let now = whole().await;
        check_tree(
            &now.tree,
            fixture.plugin.context.providers.get(&now.tree.loadbalancer.spec.provider).unwrap(),
        )
        .unwrap();
        if is_fetched {
            match link.changes(&host, id, held.revision).await.unwrap() {
                Changes::Patch(patch) => {
                    held.patch(&patch);
                    patches += 1;
                }
                Changes::Whole(_) => held = now.clone(),
            }
            assert_eq!(
                (held.revision, &held.tree, &held.pems),
                (now.revision, &now.tree, &now.pems)
            );
        }
    }
    patches
}

proptest! {
    #![proptest_config(Config { cases: 12, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn patches_add_up_to_the_whole_tree_and_let_no_invalid_one_through(
        steps in proptest::collection::vec((0..11_u8, any::<u8>(), any::<bool>()), 80),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        prop_assert!(runtime.block_on(follow(steps)) > 0);
    }
}
