//! Creating, changing and deleting listeners.

use indexmap::IndexSet;
use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::model::{
    Certificate, CertificateEdit, Listener, LoadBalancer, Policy, Pool, Record,
};
use lbctl_api::rpc::NoParams;
use lbctl_api::value::Project;

use super::certificate;
use super::resource::{
    Resource, find_referred, find_same_name_in, require, resolve, resolve_parent,
};
use crate::state::{Row, State, find, find_in};
use crate::txn::Txn;

fn resolve_references(state: &State, fields: &mut Fields, lb: &Record<LoadBalancer>) -> Result<()> {
    certificate::resolve(state, fields, &lb.project_id)?;
    resolve::<Pool>(fields, "default_pool_id", |pool| find_in(state, pool, lb)).map(drop)
}

fn edit_certificates(
    state: &State,
    listener: &mut Listener,
    CertificateEdit { add_certs, remove_certs }: CertificateEdit,
    project: &Project,
) -> Result<()> {
    if add_certs.is_empty() && remove_certs.is_empty() {
        return Ok(());
    }
    let mut own = state.clone();
    own.scope = Some(project.clone());
    let id = |field, reference| {
        find::<Certificate>(&own, reference).map(|it| it.id).map_err(|error| error.field(field))
    };
    let mut all: IndexSet<_> =
        listener.key_pairs().filter(|it| !listener.acme_certificates.contains(it)).collect();
    for reference in &add_certs {
        all.insert(id("add_certs", reference)?);
    }
    for reference in &remove_certs {
        all.shift_remove(&id("remove_certs", reference)?);
    }
    let mut all = all.into_iter();
    (listener.default_tls_container_ref, listener.sni_container_refs) = (all.next(), all.collect());
    Ok(())
}

impl Resource for Listener {
    fn create(txn: &mut Txn, _: NoParams, mut fields: Fields) -> Result<Row<Self>> {
        let lb = resolve_parent(txn.state(), &mut fields, "loadbalancer_id")?;
        resolve_references(txn.state(), &mut fields, &lb)?;
        txn.insert(lb.project_id.clone(), fields.parse()?)
    }

    fn update(txn: &mut Txn, listener: &Row<Self>, mut fields: Fields) -> Result<Row<Self>> {
        let lb = require(txn.state(), listener.spec.loadbalancer_id)?;
        resolve_references(txn.state(), &mut fields, &lb)?;
        let edit = fields.split::<CertificateEdit>()?;
        let mut spec = fields.patch(&listener.spec)?;
        edit_certificates(txn.state(), &mut spec, edit, &lb.project_id)?;
        txn.update(listener, spec)
    }

    fn existing(state: &State, params: &Fields) -> Option<Row<Self>> {
        find_same_name_in(state, params, find_referred(state, params, "loadbalancer_id")?.id)
    }

    fn delete(txn: &mut Txn, listener: &Row<Self>, _: bool) -> Result<()> {
        txn.state()
            .policies_of(listener.id)
            .iter()
            .try_for_each(|policy| Policy::discard(txn, policy))?;
        txn.remove(listener)
    }

    fn concerns_pool(listener: &Record<Self>, pool: &Record<Pool>) -> bool {
        listener.spec.default_pool_id == Some(pool.id)
    }
}
