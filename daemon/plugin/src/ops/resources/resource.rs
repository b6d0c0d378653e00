//! The trait for what each kind adds to create, update and delete, and helpers for its impls.

use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rpc::{ListFilter, Locator};
use lbctl_api::rules::Check;
use lbctl_api::value::Ref;
use lbctl_api::{Error, Result};

use crate::observed::Viewable;
use crate::state::{Row, State, Stored, find, find_in};
use crate::txn::Txn;

pub trait Resource: Check + Viewable {
    fn create(txn: &mut Txn, extra: Self::CreateParams, fields: Fields) -> Result<Row<Self>>;

    /// The resource that an earlier `create` with these parameters made, if any.
    fn existing(state: &State, params: &Fields) -> Option<Row<Self>>;

    /// The resource's sort key in a list.
    fn rank(_: &State, row: &Record<Self>) -> (u64, u64) {
        (row.serial, 0)
    }

    /// Makes the reply wait for every resource that `create` makes.
    fn mark_affected(txn: &mut Txn, row: &Row<Self>) {
        txn.mark_affected(row);
    }

    fn update(txn: &mut Txn, row: &Row<Self>, fields: Fields) -> Result<Row<Self>> {
        txn.update(row, fields.patch(&row.spec)?)
    }

    fn delete(txn: &mut Txn, row: &Row<Self>, cascade: bool) -> Result<()>;

    /// Deletes the resource. The caller must fix any references to it in the same change.
    fn discard(txn: &mut Txn, row: &Row<Self>) -> Result<()> {
        Self::delete(txn, row, false)
    }

    /// Whether the resource is the pool itself, or is directly linked to the pool.
    fn concerns_pool(_: &Record<Self>, _: &Record<Pool>) -> bool {
        false
    }
}

/// Looks up the reference in `field`, if there is one, and leaves the id in its place.
pub(super) fn resolve<S: Spec>(
    fields: &mut Fields,
    field: &str,
    find: impl FnOnce(&Ref) -> Result<Row<S>>,
) -> Result<Option<Row<S>>> {
    let Some(reference) = fields.get::<Ref>(field)? else { return Ok(None) };
    let row = find(&reference).map_err(|error| error.field(field))?;
    fields.set(field, row.id)?;
    Ok(Some(row))
}

pub(super) fn resolve_parent<S: Stored>(
    state: &State,
    fields: &mut Fields,
    field: &str,
) -> Result<Row<S>> {
    resolve(fields, field, |reference| find(state, reference))?
        .ok_or_else(|| Error::invalid(field, "is required").hint(format!("name the {}", S::KIND)))
}

pub(super) fn find_referred<S: Stored>(
    state: &State,
    params: &Fields,
    field: &str,
) -> Option<Row<S>> {
    find(state, &params.get(field).ok()??).ok()
}

/// The top-level resource with the name and project given in `params`.
pub(super) fn find_same_name<S: Stored>(state: &State, params: &Fields) -> Option<Row<S>> {
    let project = params.get("project_id").ok()?.unwrap_or_default();
    state.siblings_named(&params.get("name").ok()??, None, &project).next().cloned()
}

pub(super) fn find_same_name_in<S: Stored>(
    state: &State,
    params: &Fields,
    lb: LbId,
) -> Option<Row<S>> {
    S::table(state).named(&params.get("name").ok()??, Some(lb.uuid())).next().cloned()
}

pub(super) fn require<S: Stored>(state: &State, id: Id<S>) -> Result<Row<S>> {
    state.get(id).cloned().ok_or_else(|| Error::not_found(format!("no {} {id}", S::KIND)))
}

/// Finds a resource, inside a pool if one is given.
pub fn locate<S: Stored>(
    state: &State,
    Locator { id, pool_id, .. }: &Locator<S>,
) -> Result<Row<S>> {
    match pool_id {
        Some(pool) => find_in(state, id, &*find::<Pool>(state, pool)?),
        None => find(state, id),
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
    let table = S::table(state);
    // The parents of all that the filter can admit, where it tells.
    let parents: Option<Vec<_>> = match (S::KIND, &lb, &pool) {
        (Kind::Member, _, Some(pool)) => Some(vec![pool.id.uuid()]),
        (Kind::Member, Some(lb), _) => {
            Some(state.children::<Pool, _>(lb.id).map(|it| it.id.uuid()).collect())
        }
        (Kind::Listener | Kind::Pool, Some(lb), _) => Some(vec![lb.id.uuid()]),
        (Kind::Listener | Kind::Pool, _, Some(pool)) => {
            Some(vec![pool.spec.loadbalancer_id.uuid()])
        }
        (Kind::Policy, ..) if listener.is_some() => Some(Vec::from_iter(listener)),
        (Kind::Policy, Some(lb), _) => {
            Some(state.children::<Listener, _>(lb.id).map(|it| it.id.uuid()).collect())
        }
        (Kind::Rule, ..) => policy.map(|it| vec![it]),
        _ => None,
    };
    let everything = parents.is_none().then(|| table.iter()).into_iter().flatten();
    let mut rows: Vec<_> = (parents.into_iter().flatten().flat_map(|it| table.children(it)))
        .chain(everything)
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
