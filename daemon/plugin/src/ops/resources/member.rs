//! Creating, changing and deleting members.

use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::model::{Member, Pool, Record};
use lbctl_api::rpc::NoParams;
use lbctl_api::value::Endpoint;

use super::resource::{Resource, find_referred, resolve_parent};
use crate::ops::rollout_edits;
use crate::state::{Row, State};
use crate::txn::Txn;

impl Resource for Member {
    fn create(txn: &mut Txn, _: NoParams, mut fields: Fields) -> Result<Row<Self>> {
        let pool: Row<Pool> = resolve_parent(txn.state(), &mut fields, "pool_id")?;
        txn.insert(pool.project_id.clone(), fields.parse()?)
    }

    fn update(txn: &mut Txn, member: &Row<Self>, fields: Fields) -> Result<Row<Self>> {
        let is_enabling =
            fields.get("admin_state_up")? == Some(true) || fields.get("draining")? == Some(false);
        let has_weight = fields.0.contains_key("weight");
        let updated = txn.update(member, fields.patch(&member.spec)?)?;
        if is_enabling {
            rollout_edits::check_may_enable(txn.state(), &updated)?;
        }
        if has_weight {
            rollout_edits::honour_weight(txn, &updated)?;
        }
        Ok(updated)
    }

    fn existing(state: &State, params: &Fields) -> Option<Row<Self>> {
        let pool = find_referred::<Pool>(state, params, "pool_id")?;
        let endpoint = Endpoint {
            address: params.get("address").ok()??,
            port: params.get("protocol_port").ok()??,
        };
        state.members_at(&endpoint, Some(pool.id)).next().cloned()
    }

    fn delete(txn: &mut Txn, member: &Row<Self>, _: bool) -> Result<()> {
        crate::ops::discovered::check_may_delete(txn, member)?;
        txn.remove(member)
    }

    fn discard(txn: &mut Txn, member: &Row<Self>) -> Result<()> {
        txn.remove(member)
    }

    fn concerns_pool(member: &Record<Self>, pool: &Record<Pool>) -> bool {
        member.spec.pool_id == pool.id
    }
}
