//! Brings what store format 1 wrote up to date, at each start and restore.

use std::sync::Arc;

use lbctl_api::Result;
use lbctl_api::model::{Kind, Member, Record};
use lbctl_api::value::Name;
use uuid::Uuid;

use super::release::rollout;
use crate::txn::Txn;

/// Format 1 kept an OpenStack client's subnet in the member's description.
fn subnet_in_description(member: &Member) -> Option<Name> {
    let id = member.description.as_str().strip_prefix("subnet ")?;
    id.parse().ok().filter(|_| member.subnet_id.is_none() && id.parse::<Uuid>().is_ok())
}

pub fn migrate(txn: &mut Txn) -> Result<()> {
    rollout::migrate(txn)?;
    for row in txn.state().members.clone().iter() {
        let Some(subnet) = subnet_in_description(&row.spec) else { continue };
        let mut member = Record::clone(row);
        (member.spec.subnet_id, member.spec.description) = (Some(subnet), Default::default());
        // No proxy reads either field, so this takes no revision.
        txn.write(Kind::Member.noun(), member.id, &member)?;
        txn.state.members.insert(Arc::new(member));
    }
    Ok(())
}
