//! What every resource has in common.

use std::fmt;
use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{Field, Id, Kind};
use crate::fields::Fields;
use crate::value::{Project, Tag, Text, Timestamp};
use crate::{Error, Result};

/// A value that can be stored, sent and described.
pub trait Data:
    Clone + fmt::Debug + PartialEq + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
}

impl<T> Data for T where
    T: Clone
        + fmt::Debug
        + PartialEq
        + Serialize
        + DeserializeOwned
        + JsonSchema
        + Send
        + Sync
        + 'static
{
}

pub(super) fn yes() -> bool {
    true
}

/// What `resource!` gives every resource.
pub trait Common {
    /// The resource's rows of the field table.
    const FIELDS: &[Field] = &[];
    #[doc(hidden)]
    const FIXED_NAMES: &[&str] = &[];

    fn name(&self) -> &Text;
    fn tags(&self) -> &[Tag];
    fn admin_state_up(&self) -> bool;
}

/// The fields of a resource that users set.
pub trait Spec: Common + Data {
    const KIND: Kind;
    /// The fields that cannot change after creation.
    const FIXED: &[&str] = Self::FIXED_NAMES;
    /// The read-only fields shown beside these.
    type Detail: Data;
    /// The parameters of `create` that are not fields of the resource.
    type CreateParams: DeserializeOwned + JsonSchema + Send + 'static;

    /// The resource that owns this one. `None` if it belongs directly to a project.
    fn parent(&self) -> Option<Uuid>;

    /// Another way to refer to the resource, for one that has no name.
    fn alias(&self) -> Option<String> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record<S> {
    pub id: Id<S>,
    pub project_id: Project,
    /// The record's creation order in the store. It orders lists and keeps hashing stable.
    pub serial: u64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// The revisions of its load balancer that created and last changed this record.
    pub created_revision: u64,
    pub revision: u64,
    pub spec: S,
    /// How a client wrote some of the fields, such as a certificate's name for its id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_given: Option<Box<Fields>>,
}

/// The name to show users for a resource. The result also works as a reference.
pub fn label<S: Spec>(id: Id<S>, spec: &S) -> String {
    match spec.name().as_str() {
        "" => spec.alias().unwrap_or_else(|| id.short()),
        name => name.to_owned(),
    }
}

impl<S: Spec> Record<S> {
    /// A record that is not stored yet.
    pub fn draft(project_id: Project, spec: S) -> Self {
        let never = Timestamp::default();
        Self {
            id: Id::random(),
            project_id,
            serial: 0,
            created_at: never,
            updated_at: never,
            created_revision: 0,
            revision: 0,
            spec,
            as_given: None,
        }
    }

    pub fn label(&self) -> String {
        label(self.id, &self.spec)
    }

    /// The name that an apply file gives it if a sibling has the same name.
    pub fn unique_name(&self) -> String {
        let start: String = self.spec.name().as_str().chars().take(240).collect();
        format!("{start}-{}", self.id.short())
    }

    /// `pool web`
    pub fn title(&self) -> String {
        format!("{} {}", S::KIND, self.label())
    }
}

impl Fields {
    /// Like [`Self::over`], but refuses to change a fixed field.
    pub fn patch<S: Spec>(self, spec: &S) -> Result<S> {
        let (before, patched) = (Self::of(spec)?, self.over(spec)?);
        // Compared after parsing, so that restating a value in another spelling is no change.
        let after = Self::of(&patched)?;
        match S::FIXED.iter().find(|name| before.0.get(**name) != after.0.get(**name)) {
            None => Ok(patched),
            Some(name) => {
                let wanted = after.0.get(*name).unwrap_or(&Value::Null);
                Err(Error::invalid(name, format!("cannot change to {wanted} after creation")).hint(
                    format!("this field is fixed; create another {} and delete this one", S::KIND),
                ))
            }
        }
    }
}

/// A valid value for each required field of `kind`.
pub fn required_examples(kind: Kind) -> Fields {
    let example = |field: &Field| Some((field.name.to_owned(), field.example?.into()));
    Fields(kind.fields().iter().filter_map(example).collect())
}

/// The default of each field that has one.
pub fn defaults<S: Spec>() -> &'static Fields {
    static DEFAULTS: [OnceLock<Fields>; Kind::ALL.len()] =
        [const { OnceLock::new() }; Kind::ALL.len()];
    DEFAULTS[S::KIND as usize].get_or_init(|| {
        let required = required_examples(S::KIND);
        let mut defaults =
            required.view::<S>().and_then(|spec| Fields::of(&spec)).unwrap_or_default();
        defaults.0.retain(|key, _| !required.has(key));
        defaults
    })
}

/// What a field is when nothing sets it, as a user would type that. None if it is then empty or off.
pub fn default_text<S: Spec>(field: &Field) -> Option<String> {
    let value = defaults::<S>().0.get(field.name).filter(|value| !value.is_boolean());
    let text = field.default_text.map(String::from).or(value.map(|value| field.as_typed(value)));
    text.filter(|text| !text.is_empty())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct NoParams {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_field_table_lists_each_key_in_the_order_of_serde() {
        for kind in Kind::ALL {
            let names: Vec<_> = kind.fields().iter().map(|field| field.name).collect();
            assert_eq!(
                names,
                crate::for_kind!(kind, S => crate::fields::names_of::<S>()),
                "{kind}"
            );
        }
    }
}
