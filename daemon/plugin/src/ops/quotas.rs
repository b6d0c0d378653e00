//! How much each project may have.

use std::collections::BTreeSet;

use lbctl_api::model::*;
use lbctl_api::text::count;
use lbctl_api::value::Project;
use lbctl_api::{Error, Result, for_kind};
use uuid::Uuid;

use crate::state::{State, Stored, differences, prefix};
use crate::txn::Txn;

fn used(state: &State, project: &Project, kind: Kind) -> usize {
    fn of<S: Stored>(state: &State, project: &Project) -> usize {
        let deleting = state.deleting.iter().filter_map(|id| state.get::<S>(id.uuid().into()));
        S::table(state).count_in(project)
            - deleting.filter(|row| row.project_id == *project).count()
    }
    for_kind!(kind, S => of::<S>(state, project))
}

pub fn view(state: &State, project_id: Project) -> QuotaView {
    let quota = state.quotas.get(&project_id).cloned().unwrap_or_default();
    let used = quota
        .limits()
        .into_iter()
        .map(|(kind, _)| (kind, used(state, &project_id, kind)))
        .collect();
    QuotaView { project_id, quota, used }
}

pub fn put(txn: &mut Txn, project: &Project, quota: Quota) -> Result<()> {
    let before = txn.state().quotas.get(project).cloned().unwrap_or_default();
    if before == quota {
        return Ok(());
    }
    txn.log(Event::new(
        EventKind::Updated,
        format!(
            "quota of {project} updated: {}",
            differences([txn.state(); 2], [&before, &quota], &[])
        ),
    ))?;
    if quota == Quota::default() {
        txn.erase(prefix::QUOTA, project);
        txn.state.quotas.remove(project);
        return Ok(());
    }
    txn.write(prefix::QUOTA, project, &quota)
        .map(|()| _ = txn.state.quotas.insert(project.clone(), quota))
}

/// A project that is over a lowered quota can still change and replace what it has.
pub fn check(txn: &Txn) -> Result<()> {
    fn creator<S: Stored>(txn: &Txn, id: Uuid) -> Option<Project> {
        txn.state()
            .get::<S>(id.into())
            .filter(|row| txn.before.get(row.id).is_none())
            .map(|row| row.project_id.clone())
    }
    let touched = txn.touched.iter().filter(|_| !txn.state().quotas.is_empty());
    let grown: BTreeSet<_> = touched
        .filter_map(|(kind, id)| Some((for_kind!(*kind, S => creator::<S>(txn, *id))?, *kind)))
        .collect();
    for (project, kind) in grown {
        let limits = txn.state().quotas.get(&project).map(Quota::limits).unwrap_or_default();
        let Some(most) =
            limits.into_iter().find(|(other, _)| *other == kind).and_then(|(_, limit)| limit.get())
        else {
            continue;
        };
        let now = used(txn.state(), &project, kind);
        if now > most && now > used(txn.before, &project, kind) {
            return Err(Error::conflict(format!(
                "project {project} would have {}, and its quota is {most}",
                count(now, &kind.to_string())
            ))
            .field("quota")
            .hint(format!("delete some, or have it raised with `lbctl quota set {project}`")));
        }
    }
    Ok(())
}
