//! Earlier states of a load balancer, which follow from undoing its history.

use lbctl_api::model::*;
use lbctl_api::value::Ref;
use lbctl_api::{ErrorKind, Result};
use uuid::Uuid;

use super::history::{HistoryEntry, Undo};
use super::lookup::find;
use super::snapshot::{State, Stored};
use super::table::Row;

macro_rules! declare_restore {
    ($($kind:ident: $($word:tt),+;)+) => {
        impl Undo {
            fn restore(&self, state: &mut State) {
                match self {$(
                    Self::$kind(id, None) => $kind::table_mut(state).remove(*id),
                    Self::$kind(_, Some(row)) => $kind::table_mut(state).insert(row.clone()),
                )+}
            }

            /// Whether the record existed before the revision, and does not exist in `state`.
            fn is_gone_from(&self, state: &State) -> bool {
                match self {$(
                    Self::$kind(id, row) => row.is_some() && state.get(*id).is_none(),
                )+}
            }

            pub fn record(&self) -> (Kind, Uuid) {
                match self {$(
                    Self::$kind(id, _) => (Kind::$kind, id.uuid()),
                )+}
            }

            /// The id under which an agent reports on the record.
            pub fn subject(&self, state: &State) -> Uuid {
                match self {$(
                    Self::$kind(id, row) => row.as_ref().map_or(id.uuid(), |row| state.deployed_as(row)),
                )+}
            }
        }
    };
}
lbctl_api::with_kinds!(declare_restore);

impl HistoryEntry {
    /// Takes `state` back to how it was before this revision.
    pub fn undo(&self, state: &mut State) {
        self.undo.iter().for_each(|undo| undo.restore(state));
    }

    /// Puts back only the records that are gone from `state`.
    pub fn undelete(&self, state: &mut State) {
        for undo in &self.undo {
            if undo.is_gone_from(state) {
                undo.restore(state);
            }
        }
    }
}

/// Finds a load balancer, or else the last deleted one that `reference` names.
pub fn find_even_if_deleted(state: &State, reference: &Ref) -> Result<Row<LoadBalancer>> {
    let missing = match find(state, reference) {
        Err(error) if error.kind == ErrorKind::NotFound => error,
        result => return result,
    };
    let is_named = |lb: &Row<LoadBalancer>| {
        let mut alone = State::default();
        alone.loadbalancers.insert(lb.clone());
        state.sees(lb) && find::<LoadBalancer>(&alone, reference).is_ok()
    };
    let named = state.deleted.values().filter(|it| is_named(&it.loadbalancer));
    named.max_by_key(|it| it.time).map(|it| it.loadbalancer.clone()).ok_or(missing)
}
