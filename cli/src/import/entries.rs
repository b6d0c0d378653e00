//! The entries of the apply file while they are put together.

use std::collections::HashMap;
use std::path::PathBuf;

use indexmap::IndexMap;
use lbctl_api::fields::Fields;
use lbctl_api::manifest;
use lbctl_api::model::{CertificateKind, Kind, map_certificates};
use lbctl_api::text::plain;
use serde_json::{Map, Value, json};

pub type Entry = Map<String, Value>;

/// Sets each `"key": value` in an entry, or leaves it out if the value is null.
macro_rules! set {
    ($entry:expr, $($key:literal: $value:expr),+ $(,)?) => {{
        $(match serde_json::json!($value) {
            serde_json::Value::Null => drop($entry.shift_remove($key)),
            value => drop($entry.insert($key.into(), value)),
        })+
    }};
}
pub(super) use set;

/// Gives out names that differ from each other.
#[derive(Default)]
pub struct Names(HashMap<String, usize>);

impl Names {
    pub fn unique(&mut self, wanted: &str) -> String {
        let mut name: String =
            wanted.chars().filter(|c| !c.is_control() && *c != '}').take(200).collect();
        while let Some(uses) = self.0.get_mut(&name) {
            *uses += 1;
            name = format!("{name}-{uses}");
        }
        self.0.insert(name.clone(), 1);
        name
    }
}

/// The certificates that the file lists, by their files.
#[derive(Default)]
pub struct Certificates {
    listed: IndexMap<(CertificateKind, Vec<PathBuf>), String>,
    names: Names,
}

impl Certificates {
    pub fn name(&mut self, kind: CertificateKind, files: &[PathBuf]) -> String {
        let stem =
            files.first().and_then(|it| it.file_stem()).unwrap_or_default().to_string_lossy();
        let entry = self.listed.entry((kind, files.into()));
        entry.or_insert_with(|| self.names.unique(&stem)).clone()
    }

    /// Those that one of `names` stands for.
    pub fn listing(&self, is_used: impl Fn(&str) -> bool) -> Vec<Value> {
        let used = self.listed.iter().filter(|(_, name)| is_used(name));
        used.map(|((kind, files), name)| json!({"name": name, "type": kind, "files": files}))
            .collect()
    }
}

/// A file must give each duration its unit.
fn add_units(kind: Kind, entry: &mut Entry) {
    for field in kind.fields().iter().filter(|it| it.unit().is_some()) {
        entry.get_mut(field.name).into_iter().for_each(|it| *it = field.as_typed(it).into());
    }
}

/// Passes a load balancer through the model, which checks it and drops what is at its default.
fn through_model(lb: Value, list: &str) -> Result<Entry, String> {
    let read = manifest::read(lb, &|_| None).map_err(|error| {
        let first = error.details.first().unwrap_or(&error);
        let field = first.field.as_deref().and_then(|it| it.rsplit('.').next()).unwrap_or_default();
        format!("{field}: {}", first.problem())
    })?;
    let trees: Vec<_> = read.loadbalancers.into_iter().map(|(_, tree)| tree).collect();
    let mut file = manifest::write(&trees, &[]).map_err(|error| error.message)?;
    let mut fields =
        Fields::of(&file["loadbalancers"][0][list][0].take()).map_err(|error| error.message)?;
    let names: HashMap<_, _> = read
        .certificate_names
        .iter()
        .map(|(id, name)| (id.to_string(), name.to_string()))
        .collect();
    map_certificates(&mut fields, |_, id| Ok(names.get(id).cloned().unwrap_or_default()))
        .map_err(|error| error.message)?;
    Ok(fields.0)
}

pub fn checked_pool(mut pool: Entry) -> Result<Entry, String> {
    add_units(Kind::Pool, &mut pool);
    pool.get_mut("monitor")
        .and_then(Value::as_object_mut)
        .into_iter()
        .for_each(|it| add_units(Kind::Monitor, it));
    through_model(json!({"name": "lb", "vip_address": "0.0.0.0", "pools": [pool]}), "pools")
}

/// `pools` are those that the listener leads to. Their names and protocols are all that is read.
pub fn checked_listener<'a>(
    mut listener: Entry,
    vips: &Entry,
    pools: impl Iterator<Item = &'a Entry>,
) -> Result<Entry, String> {
    let outline = |pool: &Entry| json!({"name": pool.get("name").map(plain), "protocol": pool.get("protocol")});
    add_units(Kind::Listener, &mut listener);
    let mut lb = vips.clone();
    set!(lb, "name": "lb", "listeners": [listener], "pools": pools.map(outline).collect::<Vec<_>>());
    through_model(lb.into(), "listeners")
}
