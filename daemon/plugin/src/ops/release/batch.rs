//! Creates and updates several resources in one change.

use lbctl_api::fields::names_of;
use lbctl_api::rpc::{Batch, BatchIds, BatchPart};
use lbctl_api::rules::{MAX_MEMBERS, at_most};
use lbctl_api::{Error, Result, for_kind};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::ops::resources::Resource;
use crate::state::find;
use crate::txn::Txn;

const MOST_PARTS: usize = 2 * MAX_MEMBERS;

fn put<S: Resource>(txn: &mut Txn, part: BatchPart, earlier: &[Uuid]) -> Result<Uuid> {
    let BatchPart { id, mut fields, links, as_given, kind: _ } = part;
    for (field, index) in links {
        let id = earlier.get(index).ok_or_else(|| {
            Error::invalid("links", format!("{index} is not an earlier part")).hint("count from 0")
        })?;
        let is_list = fields.0.get(&field).is_some_and(Value::is_array);
        fields.0.insert(field, if is_list { json!([id]) } else { json!(id) });
    }
    let id = match id {
        Some(id) => S::update(txn, &find(txn.state(), &id)?, fields)?.id,
        None => {
            let has_project = names_of::<S::CreateParams>().contains(&"project_id");
            if let Some(own) = txn.caller.project().filter(|_| has_project) {
                fields.set_default("project_id", own)?;
                txn.caller.check_project(&fields.get("project_id")?.unwrap_or_default())?;
            }
            S::create(txn, fields.split()?, fields)?.id
        }
    };
    if let Some(row) = txn.state().get(id).cloned() {
        txn.spell(&row, as_given)?;
    }
    Ok(id.uuid())
}

pub fn run(txn: &mut Txn, Batch { parts }: Batch) -> Result<BatchIds> {
    at_most("parts", parts.len(), MOST_PARTS)?;
    let (mut ids, is_alone) = (Vec::new(), parts.len() == 1);
    for part in parts {
        let place = format!("{}[{}]", part.kind.noun(), ids.len());
        // A part may drop what it alone would wait for, but not what the others do.
        let mut subjects = std::mem::take(&mut txn.subjects);
        let id = for_kind!(part.kind, S => put::<S>(txn, part, &ids));
        ids.push(id.map_err(|error| if is_alone { error } else { error.within(&place) })?);
        subjects.extend(&txn.subjects);
        txn.subjects = subjects;
    }
    Ok(BatchIds { ids })
}
