//! Who may name a source of members, and who may make or remove the members that it gives.

use lbctl_api::model::{Member, Record, Tree};
use lbctl_api::text::shell_word;
use lbctl_api::{Error, Result};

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
        let is_forged = |it: &&std::sync::Arc<Record<Member>>| {
            it.spec.source.is_some()
                && txn.before.get(it.id).is_none_or(|was| was.spec.source != it.spec.source)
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
