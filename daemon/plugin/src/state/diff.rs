//! Describes the difference between two versions of a record, for events and plans.

use lbctl_api::fields::Fields;
use lbctl_api::for_kind;
use lbctl_api::model::{Field, Share, Unit, ValueKind};
use lbctl_api::rpc::FieldChange;
use lbctl_api::text::{cut, plain};
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use crate::state::State;

/// The longest text that an event or a plan shows for one value.
pub const LONGEST_VALUE: usize = 200;

/// `weight 1 → 5, backup false → true`
pub fn differences<T: Serialize>(states: [&State; 2], values: [&T; 2], table: &[Field]) -> String {
    let parts: Vec<_> = changed_fields(states, values, table, LONGEST_VALUE)
        .iter()
        .map(FieldChange::to_string)
        .collect();
    parts.join(", ")
}

/// `table` gives the units and references of the fields; it is empty for a type that has none.
pub fn changed_fields<T: Serialize>(
    states: [&State; 2],
    values: [&T; 2],
    table: &[Field],
    longest: usize,
) -> Vec<FieldChange> {
    let [old, new] = values.map(|value| Fields::of(value).unwrap_or_default().0);
    let changed = old.iter().zip(new.values()).filter(|((_, was), is)| was != is);
    changed
        .map(|((name, was), is)| {
            let field = table.iter().find(|field| field.name == name);
            FieldChange {
                field: name.clone(),
                from: Some(show(states[0], field, was, longest)),
                to: show(states[1], field, is, longest),
            }
        })
        .collect()
}

fn show(state: &State, field: Option<&Field>, value: &Value, longest: usize) -> String {
    let text = match field.and_then(Field::refers_to) {
        None if field.is_some_and(|it| it.value.kind == ValueKind::Share) => {
            let shares: Vec<Share> = lbctl_api::fields::read(value).unwrap_or_default();
            shares
                .iter()
                .map(|it| format!("{}={}", state.label(it.pool_id), it.weight))
                .collect::<Vec<_>>()
                .join(", ")
        }
        Some(kind) => {
            let ids = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let ids = ids.iter().filter_map(|id| id.as_str()?.parse::<Uuid>().ok());
            let labels: Vec<_> =
                ids.map(|id| for_kind!(kind, S => state.label::<S>(id.into()))).collect();
            labels.join(", ")
        }
        None => field.map_or_else(|| plain(value), |field| field.shown(value)),
    };
    if text.is_empty() {
        return "none".into();
    }
    cut(&text, longest) + field.and_then(Field::unit).map_or("", Unit::symbol)
}
