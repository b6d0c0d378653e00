//! Turns the effects along each way into filters, and gives the listener those that all ways share.

use indexmap::IndexMap;
use lbctl_api::model::{CompareType, Filters, RuleType};
use lbctl_api::value::{CookieName, Header};
use serde_json::{Value, json};

use super::actions::{Edit, Effect, Phase};
use super::logic::Test;
use super::walk::{Outcome, Way};
use crate::import::entries::{Entry, set};

/// What the rules do to one header in the end.
#[derive(Clone, PartialEq)]
struct Change {
    name: CookieName,
    removes: bool,
    values: Vec<Header>,
}

/// One filter, by what it is about: whether that is a response, and a header's name or a word.
type Sum = IndexMap<(bool, String), Net>;

#[derive(Clone, PartialEq)]
enum Net {
    Header(Change),
    Other(Effect),
}

pub struct Routed<'a> {
    /// The rules and the filters of a route. It has no rules if every request matches it.
    pub fields: Entry,
    pub outcome: Outcome<'a>,
}

impl Routed<'_> {
    /// Gives a route that has no rule one that always holds, since it would never match.
    pub fn match_always(&mut self) {
        let always = Test::new(RuleType::Source, None, CompareType::EqualTo, "0.0.0.0/0,::/0");
        self.fields.entry("rules").or_insert(json!([always.rule()]));
    }
}

fn sum(way: &Way) -> Sum {
    let is_forward = matches!(way.outcome, Outcome::Forward(..));
    let mut effects: Vec<_> = way.effects.iter().collect();
    effects
        .sort_by_key(|it| if let Effect::Header(phase, ..) = it { *phase } else { Phase::Request });
    let mut sum = Sum::new();
    for effect in effects {
        match effect {
            Effect::Header(phase, ..) if !is_forward && *phase < Phase::AfterBackend => {}
            Effect::Compress if !is_forward => {}
            Effect::Header(phase, name, edit) => {
                let fresh = || {
                    Net::Header(Change { name: name.clone(), removes: false, values: Vec::new() })
                };
                let key = (*phase != Phase::Request, name.as_str().to_lowercase());
                let Net::Header(change) = sum.entry(key).or_insert_with(fresh) else { continue };
                match edit {
                    Edit::Remove => (change.removes, change.values) = (true, Vec::new()),
                    Edit::Set(header) => {
                        (change.removes, change.values) = (true, vec![header.clone()])
                    }
                    Edit::Add(header) => change.values.push(header.clone()),
                }
            }
            // No header's name has a space.
            Effect::Rewrite(_) => {
                drop(sum.insert((false, "the path".into()), Net::Other(effect.clone())))
            }
            Effect::Auth(_) => {
                drop(sum.insert((false, "the users".into()), Net::Other(effect.clone())))
            }
            Effect::Compress => {
                drop(sum.insert((true, "the body".into()), Net::Other(effect.clone())))
            }
        }
    }
    sum
}

fn fields(sum: &Sum) -> Entry {
    let mut all = Filters::default();
    for ((is_response, _), net) in sum {
        let (removed, set, added) = match is_response {
            true => (
                &mut all.remove_response_headers,
                &mut all.set_response_headers,
                &mut all.add_response_headers,
            ),
            false => (&mut all.remove_headers, &mut all.set_headers, &mut all.add_headers),
        };
        match net {
            Net::Header(Change { name, removes, values }) => {
                let mut values = values.iter().cloned();
                if *removes {
                    values
                        .next()
                        .map_or_else(|| removed.push(name.clone()), |first| set.push(first));
                }
                added.extend(values);
            }
            Net::Other(Effect::Rewrite(rewrite)) => all.rewrite = Some(rewrite.clone()),
            Net::Other(Effect::Auth(users)) => all.basic_auth.clone_from(users),
            Net::Other(Effect::Compress) => all.compress = true,
            Net::Other(Effect::Header(..)) => {}
        }
    }
    let mut fields = lbctl_api::fields::Fields::of(&all).unwrap_or_default().0;
    fields.retain(|_, value| !value.is_null() && *value != false && *value != json!([]));
    fields
}

/// Returns the listener's filters, and a route for each way.
pub fn share_filters<'a>(ways: Vec<Way<'a>>) -> (Entry, Vec<Routed<'a>>) {
    let sums: Vec<_> = ways.iter().map(sum).collect();
    let forwards: Vec<_> = sums
        .iter()
        .zip(&ways)
        .filter(|(_, way)| matches!(way.outcome, Outcome::Forward(..)))
        .map(|it| it.0)
        .collect();
    let mut shared = forwards.first().copied().or(sums.first()).cloned().unwrap_or_default();
    shared.retain(|key, net| {
        let has_it = |sum: &Sum| sum.get(key) == Some(net);
        // A password or a new path matters to the proxy's own answers too.
        let is_for_all = forwards.is_empty() || !key.0 && matches!(net, Net::Other(_));
        if is_for_all { sums.iter().all(has_it) } else { forwards.iter().all(|it| has_it(it)) }
    });
    let route = |(way, mut sum): (Way<'a>, Sum)| {
        sum.retain(|key, _| !shared.contains_key(key));
        let mut route = fields(&sum);
        set!(route, "rules": Some(way.tests.iter().filter_map(Test::rule).collect::<Vec<_>>()).filter(|it| !it.is_empty()));
        if let Outcome::Answer(answer) = &way.outcome {
            let after = route.shift_remove("set_response_headers");
            route.extend(answer.clone());
            if let Some(Value::Array(after)) = after {
                route
                    .entry("set_response_headers")
                    .or_insert(json!([]))
                    .as_array_mut()
                    .into_iter()
                    .for_each(|it| it.extend(after.clone()));
            }
        }
        Routed { fields: route, outcome: way.outcome }
    };
    let routes = ways.into_iter().zip(sums.iter().cloned()).map(route).collect();
    (fields(&shared), routes)
}
