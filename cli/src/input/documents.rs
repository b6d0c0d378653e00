//! Reads YAML or JSON, and remembers the line of every key and item.

use std::collections::HashMap;
use std::fmt;

use lbctl_api::error::Place;
use lbctl_api::manifest::join;
use lbctl_api::shorthand::field_name;
use lbctl_api::{Error, ErrorKind, Result};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::Source;
use lbctl_api::text::plain;
use std::path::Path;

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $kind:ty),+) => {
        $(fn $method<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })+
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("text, a number, a list or a set of keys")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(NodeVisitor)
    }
}

/// Every document of some files, as one list.
#[derive(Default)]
pub struct Documents {
    values: Vec<Value>,
    /// By path, such as `[0].pools[1].name`.
    places: HashMap<String, Place>,
}

impl Documents {
    pub fn add(&mut self, source: &Source) -> Result<()> {
        let options = serde_saphyr::options! {
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            with_snippet: false,
            budget: serde_saphyr::budget! { max_nodes: 1_000_000, max_events: 2_000_000, enforce_alias_anchor_ratio: false },
        };
        let parsed = serde_saphyr::from_str_multiple_with_options::<Spanned<Node>, Vec<_>>(
            &source.text,
            options,
        )
        .map_err(|error| {
            let problem =
                Error::new(ErrorKind::Invalid, error.render_with_formatter(&UserMessageFormatter));
            problem
                .at(&source.name, error.location().map_or(1, |place| place.line()))
                .hint("mend the file's syntax; it must be YAML or JSON")
        })?;
        let before = self.values.len();
        for document in parsed
            .into_iter()
            .filter(|document| !matches!(document.value, Node::Scalar(Value::Null)))
        {
            let value = self.value(
                source,
                format!("[{}]", self.values.len()),
                document.referenced.line(),
                document,
            );
            self.values.push(value);
        }
        if self.values.len() == before {
            return Err(Error::new(ErrorKind::Invalid, format!("{} is empty", source.name))
                .hint("`lbctl export` prints a file to start from"));
        }
        Ok(())
    }

    fn value(&mut self, source: &Source, path: String, line: u64, node: Spanned<Node>) -> Value {
        let value = match node.value {
            // Every field reads from text, and as a number a tag such as 1.10 would lose its zero.
            Node::Scalar(Value::Number(number)) => {
                let span = node.defined.span();
                let range = span.byte_offset().zip(span.byte_len()).and_then(|(start, length)| {
                    Some(usize::try_from(start).ok()?..usize::try_from(start + length).ok()?)
                });
                range
                    .and_then(|range| source.text.get(range))
                    .map_or_else(|| number.into(), Value::from)
            }
            Node::Scalar(value) => value,
            Node::List(items) => items
                .into_iter()
                .enumerate()
                .map(|(index, item)| {
                    self.value(source, format!("{path}[{index}]"), item.referenced.line(), item)
                })
                .collect(),
            Node::Map(entries) => {
                let entry = |(key, node): (Spanned<String>, _)| {
                    let value = self.value(
                        source,
                        join(&path, &field_name(&key.value)),
                        key.referenced.line(),
                        node,
                    );
                    (key.value, value)
                };
                entries.into_iter().map(entry).collect()
            }
        };
        self.places.insert(path, Place { file: source.name.clone(), line });
        value
    }

    /// Replaces the `files` of each certificate, which are relative to the document, with their text.
    pub fn read_certificates(&mut self) -> Result<()> {
        for (index, document) in self.values.iter_mut().enumerate() {
            let place = self.places.get(&format!("[{index}]"));
            let base =
                place.and_then(|place| Path::new(&place.file).parent()).unwrap_or(Path::new(""));
            let listed = document
                .get_mut("certificates")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten();
            for entry in listed.filter_map(Value::as_object_mut) {
                let Some(files) = entry.shift_remove("files") else { continue };
                let files = files.as_array().map_or(std::slice::from_ref(&files), Vec::as_slice);
                entry.insert(
                    "pem".into(),
                    super::read_pem(files.iter().map(|file| base.join(plain(file))).collect())?
                        .into(),
                );
            }
        }
        Ok(())
    }

    pub fn all(&self) -> Value {
        self.values.clone().into()
    }

    /// The place of `path`, or of the nearest thing around it that the file has.
    pub fn locate(&self, mut path: &str) -> Option<Place> {
        while !self.places.contains_key(path) {
            path = &path[..path.rfind(['.', '['])?];
        }
        self.places.get(path).cloned()
    }

    /// Gives each fault its place, and drops the number of its document from its path.
    pub fn explain(&self, mut error: Error) -> Error {
        error.details = error.details.into_iter().map(|detail| self.explain(detail)).collect();
        let Some(path) = error.field.clone().filter(|path| path.starts_with('[')) else {
            return error;
        };
        let within = path.split_once(']').map_or("", |(_, rest)| rest.trim_start_matches('.'));
        let bare = Error {
            message: error.problem().to_owned(),
            field: None,
            place: self.locate(&path).map(Box::new),
            ..error
        };
        if within.is_empty() { bare } else { bare.within(within) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Documents> {
        let mut documents = Documents::default();
        documents.add(&Source { name: "f".into(), text: text.into() }).map(|()| documents)
    }

    #[test]
    fn text_stays_as_it_was_typed_and_each_path_has_its_line() {
        let documents =
            read("# é\n---\nTags: [1.10, 007, no, 0x1f]\n---\nx: &a\n  k: 1\ny:\n- <<: *a\n")
                .unwrap();
        assert_eq!(
            documents.all().to_string(),
            r#"[{"Tags":["1.10","007","no","0x1f"]},{"x":{"k":"1"},"y":[{"k":"1"}]}]"#
        );
        assert_eq!(
            ["[0].tags[1]", "[1].x.k", "[1].y[0].absent"]
                .map(|path| documents.locate(path).unwrap().line),
            [3, 6, 8]
        );
    }

    #[test]
    fn a_repeated_key_an_empty_file_and_an_alias_bomb_are_refused() {
        let bomb: String =
            (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
        for text in ["a: 1\na: 2", "# nothing\n---\n", &format!("a0: &a0 x\n{bomb}")] {
            assert_eq!(read(text).err().unwrap().kind, ErrorKind::Invalid);
        }
    }
}
