//! Sets the bounds of projects, and holds changes to them.

use std::sync::Arc;

use lbctl_api::fields::Fields;
use lbctl_api::model::*;
use lbctl_api::rules::at_most;
use lbctl_api::text::{nearest, shell_word, some_of};
use lbctl_api::value::{HostName, Project};
use lbctl_api::{Error, Result};
use uuid::Uuid;

use super::quotas;
use crate::observed::Observations;
use crate::state::{State, Stored, differences, find_network, path, prefix};
use crate::txn::{Caller, Txn};

const LONGEST_LIST: usize = 256;

pub fn view(state: &State, project_id: Project) -> ProjectView {
    ProjectView {
        bounds: state.bounds_of(&project_id).clone(),
        quota: state.quotas.get(&project_id).cloned().unwrap_or_default(),
        loadbalancers: state.loadbalancers.count_in(&project_id),
        tokens: state.count_tokens(&project_id),
        project_id,
    }
}

/// `did you mean shop?`
fn similar(state: &State, project: &Project) -> Option<String> {
    let all = state.projects();
    let others = all.iter().filter(|it| *it != project).map(Project::as_str);
    nearest(project.as_str(), others).map(|near| format!("did you mean {near}?"))
}

pub fn require(state: &State, project: &Project) -> Result<()> {
    if state.has_project(project) {
        return Ok(());
    }
    Err(Error::not_found(format!("no project \"{project}\""))
        .hint(similar(state, project).unwrap_or("see `lbctl project list`".into())))
}

/// Projects come into being by being named, so a typo makes one.
pub fn warn_if_unused(txn: &mut Txn, project: &Project) {
    let before = txn.before;
    if before.is_in_use(project) || *project == Project::default() {
        return;
    }
    let undo = format!("if that is a mistake, run `lbctl project delete {project}`");
    txn.warn(
        format!("project {project} has no token and no resource"),
        similar(before, project).into_iter().chain([undo]).collect::<Vec<_>>().join(" "),
    );
}

pub fn store(txn: &mut Txn, project: &Project, bounds: Bounds) -> Result<()> {
    txn.write(prefix::BOUNDS, project, &bounds)?;
    txn.state.bounds.insert(project.clone(), bounds);
    Ok(())
}

/// Gives the defaults to a project that is new in this change.
pub fn adopt(txn: &mut Txn, project: &Project) -> Result<()> {
    let defaults = txn.state().project_defaults.clone();
    if *defaults == ProjectDefaults::default()
        || txn.state().bounds.contains_key(project)
        || txn.before.has_project(project)
    {
        return Ok(());
    }
    store(txn, project, defaults.bounds.clone())?;
    quotas::put(txn, project, defaults.quota.clone())
}

/// `bounds` with `fields` laid over it.
pub fn patched(state: &State, bounds: &Bounds, fields: Fields) -> Result<Bounds> {
    let mut new = fields.over(bounds)?;
    at_most("networks", new.networks.len(), LONGEST_LIST)?;
    at_most("agent_labels", new.agent_labels.len(), LONGEST_LIST)?;
    at_most("ports", new.ports.len(), LONGEST_LIST)?;
    at_most("member_cidrs", new.member_cidrs.len(), LONGEST_LIST)?;
    let added = new.networks.iter_mut().filter(|it| !bounds.networks.contains(it));
    for name in added.filter(|it| it.as_str() != HOST_NETWORK) {
        *name = find_network(state, name)?.spec.name;
    }
    Ok(new)
}

pub fn put_defaults(txn: &mut Txn, defaults: ProjectDefaults) -> Result<()> {
    let (state, was) = ([txn.state(); 2], &txn.state().project_defaults);
    if **was == defaults {
        return Ok(());
    }
    let changes = [
        differences(state, [&was.bounds, &defaults.bounds], &[]),
        differences(state, [&was.quota, &defaults.quota], &[]),
    ];
    let changes = Vec::from_iter(changes.into_iter().filter(|it| !it.is_empty())).join(", ");
    txn.log(Event::new(
        EventKind::Updated,
        format!("defaults of new projects updated: {changes}"),
    ))?;
    txn.write(prefix::DEFAULTS, "project", &defaults)?;
    txn.state.project_defaults = Arc::new(defaults);
    Ok(())
}

pub fn update(txn: &mut Txn, project: &Project, fields: Fields) -> Result<()> {
    let before = txn.before;
    if !before.has_project(project) && similar(before, project).is_some() {
        warn_if_unused(txn, project);
    }
    adopt(txn, project)?;
    let was = txn.state().bounds_of(project).clone();
    let bounds = patched(txn.state(), &was, fields)?;
    if bounds == was && txn.state().has_project(project) {
        return Ok(());
    }
    let changes = differences([txn.state(); 2], [&was, &bounds], &[]);
    let message = format!("bounds of {project} updated: {changes}");
    txn.log(Event::of_project(project, EventKind::Updated, message))?;
    if bounds.member_cidrs != was.member_cidrs {
        // Agents and discovery get this bound with each load balancer.
        let own = before.loadbalancers.iter().filter(|it| it.project_id == *project);
        own.filter(|it| !before.is_deleting(it.id)).for_each(|it| txn.mark_changed(it.id, None));
        let followed =
            before.members.iter().filter(|it| it.project_id == *project && is_followed(&it.spec));
        let names = some_of(followed.map(|it| path(before, it)));
        if !names.is_empty() && !bounds.member_cidrs.is_empty() {
            txn.warn(
                format!(
                    "these members leave traffic if their addresses are outside the bounds: {names}"
                ),
                "`lbctl status` shows those that have".into(),
            );
        }
    }
    store(txn, project, bounds)?;
    if let Some(message) = trespassers(txn.state(), &txn.context.observed, project) {
        txn.warn(message, "they keep running; only what is new must keep to the bounds".into());
    }
    Ok(())
}

pub fn delete(txn: &mut Txn, project: &Project) -> Result<()> {
    require(txn.state(), project)?;
    if txn.state().is_in_use(project) {
        return Err(Error::conflict(format!("project {project} still has resources or tokens"))
            .hint("delete them first; `lbctl project list` counts its load balancers and tokens"));
    }
    txn.erase(prefix::BOUNDS, project);
    txn.erase(prefix::QUOTA, project);
    txn.state.bounds.remove(project);
    txn.state.quotas.remove(project);
    txn.log(Event::of_project(project, EventKind::Deleted, format!("project {project} deleted")))
}

/// A resource that takes something which a project's bounds limit.
trait Bounded: Stored {
    fn takes_the_same_as(&self, other: &Self) -> bool;

    fn check_within(&self, project: &Project, bounds: &Bounds) -> Result<()>;
}

impl Bounded for LoadBalancer {
    fn takes_the_same_as(&self, other: &Self) -> bool {
        self.vips().eq(other.vips())
    }

    fn check_within(&self, project: &Project, bounds: &Bounds) -> Result<()> {
        bounds.check_network(project, self)
    }
}

impl Bounded for Listener {
    fn takes_the_same_as(&self, other: &Self) -> bool {
        self.socket() == other.socket()
    }

    fn check_within(&self, project: &Project, bounds: &Bounds) -> Result<()> {
        bounds.check_port(project, self.protocol_port)
    }
}

impl Bounded for Member {
    fn takes_the_same_as(&self, other: &Self) -> bool {
        let checks = |it: &Self| (it.monitor_address, it.monitor_port);
        self.endpoint() == other.endpoint() && checks(self) == checks(other)
    }

    /// The agent checks a host name, each time that it looks it up.
    fn check_within(&self, project: &Project, bounds: &Bounds) -> Result<()> {
        [("address", self.address.ip()), ("monitor_address", self.monitor_address)]
            .into_iter()
            .filter_map(|(field, ip)| Some((field, ip?)))
            .try_for_each(|(field, ip)| check_reach(project, &bounds.member_cidrs, field, ip))
    }
}

/// Refuses what a change newly takes outside its project's bounds.
pub fn check(txn: &mut Txn) -> Result<()> {
    fn one<S: Bounded>(txn: &Txn, id: Uuid) -> Result<()> {
        let Some(row) = txn.state().get::<S>(id.into()) else { return Ok(()) };
        match txn.before.get(row.id) {
            Some(was) if was.spec.takes_the_same_as(&row.spec) => Ok(()),
            _ => row.spec.check_within(&row.project_id, txn.state().bounds_of(&row.project_id)),
        }
    }
    fn owner<S: Stored>(txn: &Txn, id: Uuid) -> Option<Project> {
        txn.state().get::<S>(id.into()).map(|it| it.project_id.clone())
    }
    let state = txn.state();
    if txn.caller == Caller::Daemon
        || state.bounds.is_empty() && *state.project_defaults == ProjectDefaults::default()
    {
        return Ok(());
    }
    for (kind, id) in txn.touched.clone() {
        let owner = match kind {
            Kind::LoadBalancer => one::<LoadBalancer>(txn, id).map(|()| None)?,
            Kind::Listener => one::<Listener>(txn, id).map(|()| None)?,
            Kind::Member => one::<Member>(txn, id).map(|()| None)?,
            // Either may be a project's first resource.
            Kind::Monitor => owner::<Monitor>(txn, id),
            Kind::Certificate => owner::<Certificate>(txn, id),
            Kind::Pool | Kind::Policy | Kind::Rule => None,
        };
        owner.map_or(Ok(()), |project| adopt(txn, &project))?;
    }
    Ok(())
}

/// Whether its address comes from outside, and is held to the bounds all the time.
fn is_followed(member: &Member) -> bool {
    member.source.is_some() || member.address.ip().is_none()
}

/// Names what the project had before its bounds were narrowed, and could not create now.
fn trespassers(state: &State, observed: &Observations, project: &Project) -> Option<String> {
    fn of<S: Bounded>(state: &State, project: &Project, row: &Record<S>) -> Option<String> {
        let error = row.spec.check_within(project, state.bounds_of(project)).err();
        error.map(|_| format!("{} {}", S::KIND, shell_word(&path(state, row))))
    }
    let mut found = Vec::new();
    for lb in state.loadbalancers.iter().filter(|it| it.project_id == *project) {
        found.extend(of(state, project, lb));
        let lacks_label = |host: &&HostName| {
            let (needed, declared) =
                (&state.bounds_of(project).agent_labels, observed.agents.living(host));
            declared.is_some_and(|agent| needed.iter().any(|it| !agent.labels.contains(it)))
        };
        let hosts = state.agents_of(lb.id).iter().filter(lacks_label);
        found.extend(hosts.map(|host| format!("{} on {host}", lb.title())));
        found.extend(state.children::<Listener, _>(lb.id).filter_map(|it| of(state, project, it)));
        let pools = state.children::<Pool, _>(lb.id);
        let members = pools.flat_map(|it| state.children::<Member, _>(it.id));
        found.extend(
            members.filter(|it| !is_followed(&it.spec)).filter_map(|it| of(state, project, it)),
        );
    }
    (!found.is_empty())
        .then(|| format!("outside the bounds of project {project}: {}", some_of(found)))
}

/// What `doctor` says of projects. None of it is a fault, so its exit code stays as it is.
pub fn findings(state: &State, observed: &Observations) -> Vec<Finding> {
    let is_shared = |it: &Project| *it != Project::default() || state.count_tokens(it) > 0;
    let (open, bounded): (Vec<_>, Vec<_>) = (state.projects().into_iter().filter(is_shared))
        .partition(|it| *state.bounds_of(it) == Bounds::default());
    let advice = open.first().map(|first| {
        Finding::advice(
            "projects",
            format!(
                "there are no bounds on {}",
                some_of(open.iter().map(|it| format!("project {it}")))
            ),
            format!(
                "set some with `lbctl project set {first}`, and for new projects with --default"
            ),
        )
    });
    let fix = "move or delete them, or widen the bounds with `lbctl project set`";
    let outside = bounded.iter().filter_map(|it| trespassers(state, observed, it));
    advice.into_iter().chain(outside.map(|it| Finding::advice("projects", it, fix))).collect()
}
