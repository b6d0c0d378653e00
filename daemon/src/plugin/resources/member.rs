use lbctl_api::rpc::NoParams;

use super::*;

impl Resource for Member {
    type Extra = NoParams;

    fn create(txn: &mut Txn, _: NoParams, mut fields: Fields) -> Result<Row<Self>> {
        let pool: Row<Pool> = resolve_parent(txn.state(), &mut fields, "pool_id")?;
        txn.insert(pool.project_id.clone(), fields.parse()?)
    }

    fn delete(txn: &mut Txn, member: &Row<Self>, _: bool) -> Result<()> {
        txn.remove(member)
    }

    fn concerns_pool(member: &Record<Self>, pool: &Record<Pool>) -> bool {
        member.spec.pool_id == pool.id
    }
}
