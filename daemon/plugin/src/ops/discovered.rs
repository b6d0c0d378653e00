//! Who may name a source of members, and who may make or remove the members that it gives.

use lbctl_api::model::{LbId, Member, Pool, Record, Tree};
use lbctl_api::text::shell_word;
use lbctl_api::value::MemberSource;
use lbctl_api::{Error, Result};

use crate::state::Row;
use crate::txn::{Caller, Txn};

pub fn check(txn: &Txn, tree: &Tree) -> Result<()> {
    if txn.caller == Caller::Daemon {
        return Ok(());
    }
    for branch in &tree.pools {
        let known = txn.before.get(branch.pool.id).map_or(&[][..], |it| &it.spec.discover);
        if branch.pool.spec.discover.iter().any(|it| it.needs_admin() && !known.contains(it)) {
            txn.caller.check_admin("name a file or a URL as a source")?;
        }
        let is_handed_over =
            |it: &Record<Member>| heir(txn, &branch.pool, &it.spec) == it.spec.source;
        let is_forged = |it: &&std::sync::Arc<Record<Member>>| {
            it.spec.source.is_some()
                && txn
                    .before
                    .get(it.id)
                    .is_none_or(|was| was.spec.source != it.spec.source && !is_handed_over(it))
        };
        if let Some(member) = branch.members.iter().find(is_forged) {
            let problem = format!("only discovery gives {} one", member.title());
            return Err(Error::invalid("source", problem).hint("leave it out"));
        }
    }
    Ok(())
}

/// A discovered member would be back at once.
pub fn check_may_delete(txn: &Txn, member: &Record<Member>) -> Result<()> {
    let Some(source) = &member.spec.source else { return Ok(()) };
    let names = [txn.state().label(member.spec.pool_id), member.label()].map(|it| shell_word(&it));
    Err(Error::conflict(format!("{} comes from {source}", member.title()))
        .hint(format!("take it out there, or run `lbctl member disable {}`", names.join(" "))))
}

/// The source that takes over a static member that a file no longer lists: one that lists it too, or
/// a new one, which retires it once it has others.
pub fn heir(txn: &Txn, pool: &Record<Pool>, member: &Member) -> Option<MemberSource> {
    let was = txn.before.get(pool.id)?;
    let listing = txn.context.observed.discoveries.of(pool);
    let listing = listing.and_then(|mut look| look.shadowed.remove(&member.endpoint()));
    listing.or(pool.spec.discover.iter().find(|it| !was.spec.discover.contains(it)).cloned())
}

/// Removes the discovered members of the pools that lose their last source in this change.
pub fn end(txn: &mut Txn, lb: LbId) -> Result<()> {
    let has_ended = |pool: &&Row<Pool>| {
        pool.spec.discover.is_empty()
            && txn.before.get(pool.id).is_some_and(|it| !it.spec.discover.is_empty())
    };
    let pools = txn.state().children::<Pool, _>(lb).filter(has_ended);
    let members = pools.flat_map(|pool| txn.state().children::<Member, _>(pool.id));
    let found: Vec<_> = members.filter(|it| it.spec.source.is_some()).cloned().collect();
    found.iter().try_for_each(|member| txn.remove(member))
}
