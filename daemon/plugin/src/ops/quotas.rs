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

fn addresses_of(state: &State, id: LbId) -> usize {
    let Some(lb) = state.get(id).filter(|_| !state.is_deleting(id)) else { return 0 };
    let has_own = lb.spec.is_pair() || state.network_of(&lb.spec).is_some_and(|it| it.bgp);
    lb.spec.vips().count() + if has_own { lb.spec.seats() } else { 0 }
}

fn addresses_used(state: &State, project: &Project) -> usize {
    let own = state.loadbalancers.iter().filter(|it| it.project_id == *project);
    own.map(|it| addresses_of(state, it.id)).sum()
}

pub fn view(state: &State, project_id: Project) -> QuotaView {
    let quota = state.quotas.get(&project_id).cloned().unwrap_or_default();
    let used = quota
        .limits()
        .into_iter()
        .map(|(kind, _)| (kind, used(state, &project_id, kind)))
        .collect();
    QuotaView { addresses_used: addresses_used(state, &project_id), project_id, quota, used }
}

pub fn put(txn: &mut Txn, project: &Project, quota: Quota) -> Result<()> {
    let before = txn.state().quotas.get(project).cloned().unwrap_or_default();
    if before == quota {
        return Ok(());
    }
    txn.log(Event::of_project(
        project,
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
        let counts = [txn.before, txn.state()].map(|state| used(state, &project, kind));
        check_growth(&project, counts, most, |now| count(now, &kind.to_string()))?;
    }
    let lbs = txn.touched.iter().filter(|(kind, _)| *kind == Kind::LoadBalancer);
    let with_more: BTreeSet<_> = (lbs.filter_map(|(_, id)| txn.state().get(LbId::from(*id))))
        .filter(|lb| addresses_of(txn.state(), lb.id) > addresses_of(txn.before, lb.id))
        .map(|lb| &lb.project_id)
        .collect();
    for project in with_more {
        if let Some(most) = txn.state().quotas.get(project).and_then(|it| it.address.get()) {
            let counts = [txn.before, txn.state()].map(|state| addresses_used(state, project));
            let words = |now| format!("{now} address{}", if now == 1 { "" } else { "es" });
            check_growth(project, counts, most, words)?;
        }
    }
    Ok(())
}

fn check_growth(
    project: &Project,
    [before, now]: [usize; 2],
    most: usize,
    words: impl Fn(usize) -> String,
) -> Result<()> {
    if now <= most.max(before) {
        return Ok(());
    }
    Err(Error::conflict(format!(
        "project {project} would have {}, and its quota is {most}",
        words(now)
    ))
    .field("quota")
    .hint(format!("delete some, or have it raised with `lbctl quota set {project}`")))
}
