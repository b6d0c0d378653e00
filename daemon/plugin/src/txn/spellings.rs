//! Keeps values as a client wrote them. Some clients see any other spelling as a change to undo.

use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::model::{Record, Spec};
use lbctl_api::rules::at_most;

const MOST_BYTES: usize = 1 << 18;

fn unless_empty(fields: Fields) -> Option<Box<Fields>> {
    (!fields.0.is_empty()).then(|| fields.into())
}

/// The spellings of those fields that `spec` leaves as they are.
pub(super) fn still_true<S: Spec>(row: &Record<S>, spec: &S) -> Result<Option<Box<Fields>>> {
    let Some(mut kept) = row.as_given.clone() else { return Ok(None) };
    let (was, is) = (Fields::of(&row.spec)?.0, Fields::of(spec)?.0);
    kept.0.retain(|field, _| was.get(field) == is.get(field));
    Ok(unless_empty(*kept))
}

/// Its spellings, with those of the `given` values that it holds in another form.
pub(super) fn with<S: Spec>(row: &Record<S>, given: Fields) -> Result<Option<Box<Fields>>> {
    let (mut all, stored) = (*row.as_given.clone().unwrap_or_default(), Fields::of(&row.spec)?.0);
    all.0.extend(given.0);
    all.0.retain(|field, value| stored.get(field) != Some(value));
    let size = all.0.iter().map(|(field, value)| field.len() + value.to_string().len()).sum();
    at_most("bytes of as_given", size, MOST_BYTES)?;
    Ok(unless_empty(all))
}
