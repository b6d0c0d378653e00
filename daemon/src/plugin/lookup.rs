//! Finds a resource by name, `parent/name`, `ADDRESS:PORT`, id or id prefix.

use lbctl_api::model::*;
use lbctl_api::text::{nearest, quoted, shell_word, some_of};
use lbctl_api::value::{Endpoint, Ref, Text};
use lbctl_api::{Error, ErrorKind, Result};
use uuid::Uuid;

use super::state::{Row, State, Stored};

const SHORTEST_PREFIX: usize = 8;

pub trait Findable: Stored {
    /// Whether `text` refers to what owns `record`.
    fn is_under(_: &State, record: &Record<Self>, text: &str) -> bool {
        record.project_id.as_str() == text
    }

    /// What to call the owner in `parent/name`.
    fn parent_label(_: &State, record: &Record<Self>) -> String {
        record.project_id.to_string()
    }
}

fn refers_to<S: Findable>(state: &State, text: &str, id: Id<S>) -> bool {
    matching::<S>(state, text, None).iter().any(|row| row.id == id)
}

macro_rules! findable_under {
    ($spec:ty, $parent:ident) => {
        impl Findable for $spec {
            fn is_under(state: &State, record: &Record<Self>, text: &str) -> bool {
                refers_to(state, text, record.spec.$parent)
            }

            fn parent_label(state: &State, record: &Record<Self>) -> String {
                state.label(record.spec.$parent)
            }
        }
    };
}

findable_under!(Listener, loadbalancer_id);
findable_under!(Pool, loadbalancer_id);
findable_under!(Member, pool_id);
findable_under!(Policy, listener_id);
findable_under!(Rule, l7policy_id);

impl Findable for LoadBalancer {}
impl Findable for Certificate {}

impl Findable for Monitor {
    fn is_under(state: &State, record: &Record<Self>, text: &str) -> bool {
        match record.spec.owner_pool_id {
            Some(owner) => refers_to(state, text, owner),
            None => record.project_id.as_str() == text,
        }
    }

    fn parent_label(state: &State, record: &Record<Self>) -> String {
        match record.spec.owner_pool_id.and_then(|owner| state.get(owner)) {
            Some(owner) => path(state, owner),
            None => record.project_id.to_string(),
        }
    }
}

/// `parent/name`
pub fn path<S: Findable>(state: &State, record: &Record<S>) -> String {
    format!("{}/{}", S::parent_label(state, record), record.label())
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
        return rows::<S>(state, parent).filter(|row| row.spec.alias() == alias).collect();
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

fn matching<'a, S: Findable>(
    state: &'a State,
    text: &str,
    parent: Option<Uuid>,
) -> Vec<&'a Row<S>> {
    let direct = by_word(state, text, parent);
    if !direct.is_empty() {
        return direct;
    }
    // Names may hold slashes themselves, so each one may be the divider.
    let splits = text.match_indices('/').map(|(at, _)| (&text[..at], &text[at + 1..]));
    splits
        .flat_map(|(owner, word)| {
            by_word::<S>(state, word, parent)
                .into_iter()
                .filter(move |row| S::is_under(state, row, owner))
        })
        .collect()
}

pub fn find<S: Findable>(state: &State, reference: &Ref) -> Result<Row<S>> {
    pick(state, reference, None)
}

/// Like [`find`], among the children of `parent` alone.
pub fn find_in<S: Findable, P: Spec>(
    state: &State,
    reference: &Ref,
    parent: &Record<P>,
) -> Result<Row<S>> {
    pick(state, reference, Some((parent.id.uuid(), parent.label(), P::KIND)))
}

fn pick<S: Findable>(
    state: &State,
    reference: &Ref,
    scope: Option<(Uuid, String, Kind)>,
) -> Result<Row<S>> {
    let (text, parent) = (reference.as_str(), scope.as_ref().map(|(id, ..)| *id));
    match matching::<S>(state, text, parent).as_slice() {
        [one] => Ok(Row::clone(one)),
        // A whole id cannot be guessed, so saying that it exists gives nothing away. A name can.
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
            let choices = several
                .iter()
                .map(|row| format!("{} ({})", shell_word(&path(state, row)), row.id.short()));
            Err(Error::conflict(format!(
                "{} matches more than one {}: {}",
                quoted(text),
                S::KIND,
                some_of(choices)
            ))
            .hint("use parent/name or the id"))
        }
    }
}
