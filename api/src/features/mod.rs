//! Features: what a load balancer needs of its agent, and what each agent declares.
//!
//! An agent ignores fields that it does not know, so the plugin must not send it a load balancer
//! that uses one. `released.txt` lists the fields and enum values that every agent knows, and is
//! never edited. Any other field or value in the field table is automatically a feature, with a
//! name such as `pool.retries` or `l7policy.action=RESPOND`.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use crate::fields::Fields;
use crate::model::*;
use crate::rules::provider::uses;

pub type Features = BTreeSet<String>;

/// A field, or one enum value of a field, that the first release did not have.
#[derive(Clone, Copy)]
struct Addition {
    kind: Kind,
    field: &'static str,
    word: Option<&'static str>,
}

static ADDITIONS: LazyLock<Vec<Addition>> =
    LazyLock::new(|| additions(include_str!("released.txt")));

/// Each line of `released` is `KIND.FIELD`, followed by the field's enum values.
fn additions(released: &str) -> Vec<Addition> {
    let mut additions = Vec::new();
    for &kind in Kind::ALL {
        for field in kind.fields().iter().filter(|field| !field.is_plugin_only) {
            let whole = Addition { kind, field: field.name, word: None };
            let name = whole.name();
            match released.lines().find(|line| line.split(' ').next() == Some(&name)) {
                None => additions.push(whole),
                Some(line) => {
                    let is_new = |word: &&&str| line.split(' ').all(|known| known != **word);
                    let new_words = field.value.words.iter().filter(is_new);
                    additions.extend(new_words.map(|word| Addition { word: Some(word), ..whole }));
                }
            }
        }
    }
    additions
}

impl Addition {
    fn name(&self) -> String {
        let word = self.word.map(|word| format!("={word}")).unwrap_or_default();
        format!("{}.{}{word}", self.kind.noun(), self.field)
    }

    fn is_used(&self, spec: &Fields, defaults: &Fields) -> bool {
        let value = spec.0.get(self.field);
        match self.word {
            Some(word) => value.is_some_and(|value| has_word(value, word)),
            None => value != defaults.0.get(self.field),
        }
    }
}

fn has_word(value: &Value, word: &str) -> bool {
    match value {
        Value::String(text) => text == word,
        Value::Array(items) => items.iter().any(|item| has_word(item, word)),
        Value::Object(map) => map.iter().any(|(key, value)| key == word || has_word(value, word)),
        _ => false,
    }
}

/// Every feature that this build knows.
pub fn all() -> &'static Features {
    static ALL: LazyLock<Features> = LazyLock::new(|| {
        Feature::ALL
            .iter()
            .map(Feature::to_string)
            .chain(ADDITIONS.iter().map(Addition::name))
            .collect()
    });
    &ALL
}

/// An agent has this feature only if its HAProxy was built with Lua.
pub const MAINTENANCE_PAGE: &str = "pool.maintenance_page";

/// Whether the feature is that of extra lines, which an agent has only if it is told to.
pub fn is_extra(feature: &str) -> bool {
    feature.ends_with(".extra") || feature.ends_with(".extra_sections")
}

/// The features that an agent must have to run `tree` as it is.
pub fn needed(tree: &Tree) -> Features {
    needed_among(&ADDITIONS, tree)
}

/// Those of `features` that `tree` needs. This is quicker than [`needed`].
pub fn needed_of(features: &Features, tree: &Tree) -> Features {
    let additions: Vec<_> =
        ADDITIONS.iter().filter(|it| features.contains(&it.name())).copied().collect();
    &needed_among(&additions, tree) & features
}

fn needed_among(additions: &[Addition], tree: &Tree) -> Features {
    fn of<'a, S: Spec>(
        additions: &[Addition],
        records: impl IntoIterator<Item = &'a Arc<Record<S>>>,
    ) -> Features {
        let own: Vec<_> = additions.iter().filter(|addition| addition.kind == S::KIND).collect();
        let mut used = Features::new();
        for record in records.into_iter().take_while(|_| !own.is_empty()) {
            let spec = Fields::of(&record.spec).unwrap_or_default();
            let is_used = |addition: &&&Addition| addition.is_used(&spec, defaults::<S>());
            used.extend(own.iter().filter(is_used).map(|addition| addition.name()));
        }
        used
    }
    let Tree {
        loadbalancer,
        listeners,
        pools,
        policies,
        certificates,
        challenges: _,
        member_cidrs: _,
    } = tree;
    let by_kind = [
        of(additions, [loadbalancer]),
        of(additions, listeners),
        of(additions, pools.iter().map(|branch| &branch.pool)),
        of(additions, pools.iter().flat_map(|branch| &branch.monitor)),
        of(additions, tree.members()),
        of(additions, policies.iter().map(|branch| &branch.policy)),
        of(additions, policies.iter().flat_map(|branch| &branch.rules)),
        of(additions, certificates),
    ];
    by_kind
        .into_iter()
        .flatten()
        .chain(uses(tree).iter().map(|used| used.feature.to_string()))
        .collect()
}

/// What the HAProxy driver of the first release could do. Its nginx driver had no features.
const FIRST_RELEASE_HAPROXY: [Feature; 7] = [
    Feature::Persistence,
    Feature::ConnectionLimit,
    Feature::InspectDelay,
    Feature::SeparateTimeouts,
    Feature::PoolTls,
    Feature::ProxiedChecks,
    Feature::RuntimeMembers,
];

impl AgentState {
    pub fn has_feature(&self, driver: &str, feature: &str) -> bool {
        match &self.features {
            Some(declared) => {
                declared.get(driver).is_some_and(|features| features.contains(feature))
            }
            None => {
                driver == "haproxy" && FIRST_RELEASE_HAPROXY.iter().any(|it| it.as_str() == feature)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The features that a load balancer would need if the first release had lacked one field and
    /// one action.
    fn needs(pool: Value, route: Value) -> Vec<String> {
        let released =
            include_str!("released.txt").replace("pool.lb_algorithm", "").replace(" REJECT", "");
        let file = json!({"name": "web", "vip_address": "127.0.0.1", "pools": [pool],
            "listeners": [{"protocol": "http", "protocol_port": 80, "l7policies": [route]}]});
        let (_, tree) = crate::manifest::read(file, &|_| None).unwrap().loadbalancers.remove(0);
        needed_among(&additions(&released), &tree).into_iter().collect()
    }

    #[test]
    fn a_later_field_or_word_is_needed_only_while_it_is_in_use() {
        let redirect = json!({"redirect_url": "https://example.org"});
        assert_eq!(needs(json!({"name": "a", "lb_algorithm": "round-robin"}), redirect), [""; 0]);
        assert_eq!(
            needs(
                json!({"name": "a", "lb_algorithm": "source-ip", "tls_enabled": true}),
                json!({"action": "reject"})
            ),
            ["l7policy.action=REJECT", "pool.lb_algorithm", "pool_tls"]
        );
    }

    #[test]
    fn an_agent_that_declares_nothing_has_the_features_of_the_first_release() {
        let released: AgentState = serde_json::from_str(r#"{"version": "0.1.0"}"#).unwrap();
        assert!(released.has_feature("haproxy", "persistence"));
        assert!(!released.has_feature("nginx", "persistence"));
        assert!(!released.has_feature("haproxy", "pool.retries"));
    }
}
