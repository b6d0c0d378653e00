//! Finds a resource by name, `parent/name`, `ADDRESS:PORT`, id or id prefix.

use lbctl_api::model::*;
use lbctl_api::text::{nearest, quoted, shell_word, some_of};
use lbctl_api::value::{Endpoint, HostName, Name, Project, Ref, Text};
use lbctl_api::{Error, ErrorKind, Result, for_kind};
use uuid::Uuid;

use super::records::{AgentRecord, NetworkRecord};
use super::snapshot::Stored;
use super::table::{Claim, Row};
use crate::state::State;

const SHORTEST_PREFIX: usize = 8;

fn refers_to<S: Stored>(state: &State, text: &str, id: Id<S>) -> bool {
    matching::<S>(state, text, None).iter().any(|row| row.id == id)
}

/// Whether `text` refers to the owner of `record`: its parent, or else its project.
fn is_under<S: Stored>(state: &State, record: &Record<S>, text: &str) -> bool {
    match S::KIND.parent().zip(record.spec.parent()) {
        Some((kind, id)) => for_kind!(kind, P => refers_to::<P>(state, text, id.into())),
        None => record.project_id.as_str() == text,
    }
}

fn parent_label<S: Stored>(state: &State, record: &Record<S>) -> String {
    let label = S::KIND.parent().zip(record.spec.parent()).and_then(|(kind, id)| match S::KIND {
        // A pool's own monitor has the pool's name, so the pool's path is needed to tell monitors
        // apart.
        Kind::Monitor => Some(path(state, state.get::<Pool>(id.into())?)),
        _ => Some(for_kind!(kind, P => state.label::<P>(id.into()))),
    });
    label.unwrap_or_else(|| record.project_id.to_string())
}

/// `parent/name`
pub fn path<S: Stored>(state: &State, record: &Record<S>) -> String {
    format!("{}/{}", parent_label(state, record), record.label())
}

fn rows<'a, S: Stored>(
    state: &'a State,
    parent: Option<Uuid>,
) -> Box<dyn Iterator<Item = &'a Row<S>> + 'a> {
    match parent {
        Some(parent) => Box::new(S::table(state).children(parent)),
        None => Box::new(S::table(state).iter().filter(|row| state.sees(row))),
    }
}

fn by_word<'a, S: Stored>(state: &'a State, word: &str, parent: Option<Uuid>) -> Vec<&'a Row<S>> {
    let named = word.parse::<Text>().map(|name| {
        S::table(state).named(&name, parent).filter(|row| state.sees(row)).collect::<Vec<_>>()
    });
    if let Some(named) = named.ok().filter(|named| !named.is_empty()) {
        return named;
    }
    if let Ok(endpoint) = word.parse::<Endpoint>() {
        let alias = Some(endpoint.to_string());
        let claiming = S::table(state).claiming_any(Claim::endpoint(&endpoint, parent));
        let is_within =
            |row: &&Row<S>| parent.map_or(state.sees(row), |it| row.spec.parent() == Some(it));
        return claiming.filter(is_within).filter(|row| row.spec.alias() == alias).collect();
    }
    let prefix = word.to_ascii_lowercase();
    let Ok(first) = Uuid::try_parse(&format!("{:0<32}", prefix.replace('-', ""))) else {
        return Vec::new();
    };
    let rows = S::table(state).starting_at(first);
    rows.take_while(|row| {
        prefix.len() >= SHORTEST_PREFIX && row.id.to_string().starts_with(&prefix)
    })
    .filter(|row| state.sees(row) && (parent.is_none() || row.spec.parent() == parent))
    .collect()
}

fn matching<'a, S: Stored>(state: &'a State, text: &str, parent: Option<Uuid>) -> Vec<&'a Row<S>> {
    let direct = by_word(state, text, parent);
    if !direct.is_empty() {
        return direct;
    }
    // Names may contain slashes, so try each slash as the separator.
    let splits = text.match_indices('/').map(|(at, _)| (&text[..at], &text[at + 1..]));
    splits
        .flat_map(|(owner, word)| {
            by_word::<S>(state, word, parent)
                .into_iter()
                .filter(move |row| is_under(state, row, owner))
        })
        .collect()
}

pub fn find<S: Stored>(state: &State, reference: &Ref) -> Result<Row<S>> {
    pick(state, reference, None)
}

/// Like [`find`], among the children of `parent` alone.
pub fn find_in<S: Stored, P: Spec>(
    state: &State,
    reference: &Ref,
    parent: &Record<P>,
) -> Result<Row<S>> {
    pick(state, reference, Some((parent.id.uuid(), parent.label(), P::KIND)))
}

fn pick<S: Stored>(
    state: &State,
    reference: &Ref,
    scope: Option<(Uuid, String, Kind)>,
) -> Result<Row<S>> {
    let (text, parent) = (reference.as_str(), scope.as_ref().map(|(id, ..)| *id));
    match matching::<S>(state, text, parent).as_slice() {
        [one] => Ok(Row::clone(one)),
        // A full id cannot be guessed, so admitting that it exists leaks nothing. Names can be
        // guessed, so they get "not found".
        [] if text
            .parse::<Uuid>()
            .ok()
            .and_then(|id| state.get::<S>(id.into()))
            .is_some_and(|row| !state.sees(row)) =>
        {
            Err(Error::new(
                ErrorKind::Forbidden,
                format!("{} {text} is another project's", S::KIND),
            )
            .hint("use that project's token"))
        }
        [] => {
            let labels: Vec<_> = rows::<S>(state, parent).map(|row| row.label()).collect();
            let place = scope.as_ref().map(|(_, label, kind)| format!(" in {kind} {label}"));
            let place =
                place.or(state.scope.as_ref().map(|project| format!(" in project {project}")));
            let pool = scope
                .filter(|(.., kind)| *kind == Kind::Pool)
                .map(|(_, pool, _)| format!(" {}", shell_word(&pool)));
            let hint = match nearest(text, labels.iter().map(String::as_str)) {
                Some(near) => format!("did you mean {}?", shell_word(near)),
                None => {
                    format!("see `lbctl {} list{}`", S::KIND.command(), pool.unwrap_or_default())
                }
            };
            Err(Error::not_found(format!(
                "no {} {}{}",
                S::KIND,
                quoted(text),
                place.unwrap_or_default()
            ))
            .hint(hint))
        }
        several => {
            let is_one_project =
                several.windows(2).all(|two| two[0].project_id == two[1].project_id);
            let choice = |row: &&Row<S>| {
                let project = match is_one_project || row.spec.parent().is_none() {
                    true => String::new(),
                    false => format!(", in project {}", row.project_id),
                };
                format!("{} ({}{project})", shell_word(&path(state, row)), row.id.short())
            };
            let choices = several.iter().map(choice);
            Err(Error::conflict(format!(
                "{} matches more than one {}: {}",
                quoted(text),
                S::KIND,
                some_of(choices)
            ))
            .hint(match is_one_project {
                true => "use parent/name or the id",
                false => "use the id, or a whole path such as PROJECT/LB/POOL",
            }))
        }
    }
}

/// The top-level record that `name` refers to in an apply file.
pub fn find_by_file_name<S: Stored>(
    state: &State,
    project: &Project,
    name: &Text,
) -> Option<Row<S>> {
    let is_meant = |row: &&Row<S>| {
        row.spec.parent().is_none()
            && row.project_id == *project
            && [row.label(), row.unique_name()].contains(&name.to_string())
    };
    let by_prefix = || {
        let first = format!("{:0<32}", name.as_str().rsplit('-').next()?).parse().ok()?;
        S::table(state).starting_at(first).next().filter(is_meant)
    };
    state.siblings_named(name, None, project).next().or_else(by_prefix).cloned()
}

pub fn find_agent(state: &State, host: &HostName) -> Result<AgentRecord> {
    state.agents.get(host).cloned().ok_or_else(|| {
        let near = nearest(host.as_str(), state.agents.keys().map(HostName::as_str));
        let hint = near
            .map_or("see `lbctl agent list`".to_owned(), |near| format!("did you mean {near}?"));
        Error::not_found(format!("no agent \"{host}\"")).hint(hint)
    })
}

impl State {
    pub fn network_of(&self, lb: &LoadBalancer) -> Option<&Network> {
        Some(&self.networks.get(lb.network.as_ref()?)?.spec)
    }
}

/// By name or id.
pub fn find_network(state: &State, name: &Name) -> Result<NetworkRecord> {
    let by_id = || state.networks.values().find(|network| network.id.to_string() == name.as_str());
    state.networks.get(name).or_else(by_id).cloned().ok_or_else(|| {
        let near = nearest(name.as_str(), state.networks.keys().map(Name::as_str));
        let hint = near
            .map_or("see `lbctl network list`".to_owned(), |near| format!("did you mean {near}?"));
        Error::not_found(format!("no network \"{name}\"")).field("network").hint(hint)
    })
}

pub fn certificate_user_paths(state: &State, id: CertificateId) -> Vec<String> {
    let (listeners, pools) = state.certificate_users(id);
    listeners
        .iter()
        .map(|listener| path(state, listener))
        .chain(pools.iter().map(|pool| path(state, pool)))
        .collect()
}
