//! What each kind of resource adds to the shared create, update and delete.

pub mod certificate;
mod listener;
pub mod loadbalancer;
mod member;
pub mod monitor;
mod pem;
mod policy;
mod pool;

use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rpc::ListFilter;
use lbctl_api::rules::Check;
use lbctl_api::value::Ref;
use lbctl_api::{Error, Result};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::lookup::{Findable, find, find_in};
use super::state::{Row, State, Stored};
use super::status::Shown;
use super::txn::Txn;

pub trait Resource: Findable + Check + Shown {
    /// The parameters of `create` that are not fields of the resource.
    type Extra: DeserializeOwned + JsonSchema + Send + 'static;

    fn create(txn: &mut Txn, extra: Self::Extra, fields: Fields) -> Result<Row<Self>>;

    /// What a `create` with these parameters would have made, had it run before.
    fn existing(state: &State, params: &Fields) -> Option<Row<Self>>;

    /// Its place in a list.
    fn rank(_: &State, row: &Record<Self>) -> (u64, u64) {
        (row.serial, 0)
    }

    /// Waits for all that `create` makes.
    fn concern(txn: &mut Txn, row: &Row<Self>) {
        txn.concern(row);
    }

    fn update(txn: &mut Txn, row: &Row<Self>, fields: Fields) -> Result<Row<Self>> {
        txn.update(row, fields.patch(&row.spec)?)
    }

    fn delete(txn: &mut Txn, row: &Row<Self>, cascade: bool) -> Result<()>;

    /// Deletes it as part of a change that goes on to mend whatever refers to it.
    fn discard(txn: &mut Txn, row: &Row<Self>) -> Result<()> {
        Self::delete(txn, row, false)
    }

    /// Whether `record` is, holds, feeds, checks or is a member of `pool`.
    fn concerns_pool(record: &Record<Self>, pool: &Record<Pool>) -> bool;
}

/// Looks up the reference in `field`, if there is one, and leaves the id in its place.
fn resolve<S: Spec>(
    fields: &mut Fields,
    field: &str,
    find: impl FnOnce(&Ref) -> Result<Row<S>>,
) -> Result<Option<Row<S>>> {
    let Some(reference) = fields.get::<Ref>(field)? else { return Ok(None) };
    let row = find(&reference).map_err(|error| error.field(field))?;
    fields.set(field, row.id)?;
    Ok(Some(row))
}

fn resolve_parent<S: Findable>(state: &State, fields: &mut Fields, field: &str) -> Result<Row<S>> {
    resolve(fields, field, |reference| find(state, reference))?
        .ok_or_else(|| Error::invalid(field, "is required").hint(format!("name the {}", S::KIND)))
}

fn referred<S: Findable>(state: &State, params: &Fields, field: &str) -> Option<Row<S>> {
    find(state, &params.get(field).ok()??).ok()
}

/// The one that has the name in `params`, directly in their project.
fn namesake<S: Stored>(state: &State, params: &Fields) -> Option<Row<S>> {
    let project = params.get("project_id").ok()?.unwrap_or_default();
    state.siblings_named(&params.get("name").ok()??, None, &project).next().cloned()
}

fn namesake_in<S: Stored>(state: &State, params: &Fields, lb: LbId) -> Option<Row<S>> {
    S::table(state).named(&params.get("name").ok()??, Some(lb.uuid())).next().cloned()
}

fn parent<S: Findable>(state: &State, id: Id<S>) -> Result<Row<S>> {
    state.get(id).cloned().ok_or_else(|| Error::not_found(format!("no {} {id}", S::KIND)))
}

/// Finds a resource, inside `pool` if one is given.
pub fn locate<S: Findable>(state: &State, reference: &Ref, pool: Option<&Ref>) -> Result<Row<S>> {
    match pool {
        Some(pool) => find_in(state, reference, &*find::<Pool>(state, pool)?),
        None => find(state, reference),
    }
}

/// Oldest first.
pub fn list<S: Resource>(state: &State, filter: &ListFilter) -> Result<Vec<Row<S>>> {
    let lb =
        filter.loadbalancer_id.as_ref().map(|lb| find::<LoadBalancer>(state, lb)).transpose()?;
    let pool = filter.pool_id.as_ref().map(|pool| match &lb {
        Some(lb) => find_in::<Pool, _>(state, pool, lb),
        None => find(state, pool),
    });
    let pool = pool.transpose()?;
    let listener = filter
        .listener_id
        .as_ref()
        .map(|listener| find::<Listener>(state, listener).map(|row| row.id.uuid()))
        .transpose()?;
    let policy = filter
        .l7policy_id
        .as_ref()
        .map(|policy| find::<Policy>(state, policy).map(|row| row.id.uuid()))
        .transpose()?;
    let is_in = |row: &Record<S>, lb: LbId| match S::loadbalancer(row, state) {
        Some(owner) => owner == lb,
        None => state.children(lb).any(|pool| S::concerns_pool(row, pool)),
    };
    let mut rows: Vec<_> = S::table(state)
        .iter()
        .filter(|row| {
            state.sees(row)
                && listener.is_none_or(|id| state.deployed_as(row) == id)
                && policy.is_none_or(|id| row.spec.parent() == Some(id))
        })
        .filter(|row| pool.as_ref().is_none_or(|pool| S::concerns_pool(row, pool)))
        .filter(|row| lb.as_ref().is_none_or(|lb| is_in(row, lb.id)))
        .filter(|row| filter.project_id.as_ref().is_none_or(|project| row.project_id == *project))
        .filter(|row| filter.tags.iter().all(|tag| row.spec.tags().contains(tag)))
        .cloned()
        .collect();
    rows.sort_by_key(|row| S::rank(state, row));
    Ok(rows)
}
