//! A form: text fields that become a request. Errors are shown beside their fields.

use std::path::Path;

use lbctl_api::model::{self, FlagSyntax, ValueKind};
use lbctl_api::text::{is_unprintable, quoted, shell_word};
use lbctl_api::{Error, Result, file_values, shorthand};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use serde_json::Value;

use crate::request::Request;

const LONGEST_LINE: usize = 4096;

/// How a field's text becomes a parameter.
#[derive(Clone, Copy)]
pub enum Syntax {
    Text,
    Required,
    /// Required, and given without a flag.
    Positional,
    Endpoint,
    YesNo,
    Duration,
    Persistence,
    Monitor,
    Members,
    Words,
    /// Words as a shell reads them, each as the flag of this field takes it.
    Listed(&'static model::Field),
    /// The conditions of a route, each a name and a value.
    Conditions,
    /// The names of PEM files, as a shell reads them.
    PemFiles,
}

pub struct Field {
    pub label: String,
    /// The RPC parameter, then any other fields whose errors belong here.
    pub names: &'static [&'static str],
    pub flag: &'static str,
    pub hint: &'static str,
    pub syntax: Syntax,
    pub initial: String,
    pub text: String,
    /// The cursor's byte offset in the text.
    pub cursor: usize,
    pub error: Option<String>,
}

pub struct Form {
    pub title: String,
    /// The request before any field is added.
    pub base: Request,
    pub fields: Vec<Field>,
    pub focus: usize,
    /// An error that belongs to no one field.
    pub error: Option<String>,
    pub is_sending: bool,
}

fn split(name: &str, text: &str) -> Result<Vec<String>> {
    shell_words::split(text).map_err(|problem| {
        Error::invalid(name, problem).hint("put quotes around a value with spaces")
    })
}

/// The parameter that the words stand for, and its value.
fn value_of(row: &model::Field, words: &[String]) -> Result<(&'static str, Value)> {
    if let Some(target) = shorthand::route_target(row.name, words)? {
        return Ok(target);
    }
    let value = match row.value.kind {
        _ if row.flag.is_some_and(|flag| flag.syntax == FlagSyntax::File) => {
            file_values::read(row, words, Path::new(""))?
        }
        ValueKind::Switches => words.iter().map(|word| (word.clone(), true)).collect(),
        _ if row.name == "trusted_proxies" => shorthand::list_or_none(words.into()),
        _ if row.value.is_list => words.into(),
        _ => words.join(" ").into(),
    };
    Ok((row.name, value))
}

/// Puts the text of the files in the place of their names.
fn read_pem_files(mut request: Request) -> Result<Request> {
    if let Some(Value::Array(files)) = request.params.get("pem") {
        let texts = files
            .iter()
            .filter_map(Value::as_str)
            .map(|it| file_values::text("pem", Path::new(it)));
        request.params.insert("pem".into(), texts.collect::<Result<Vec<_>>>()?.join("\n").into());
    }
    Ok(request)
}

impl Field {
    pub fn insert(&mut self, text: &str) {
        let text: String = text
            .chars()
            .map(|c| if c.is_whitespace() { ' ' } else { c })
            .filter(|c| !is_unprintable(*c))
            .collect();
        self.error = (self.text.len() + text.len() > LONGEST_LINE)
            .then(|| format!("at most {LONGEST_LINE} bytes fit here"));
        if self.error.is_none() {
            self.text.insert_str(self.cursor, &text);
            self.cursor += text.len();
        }
    }

    fn edit(&mut self, key: KeyEvent) {
        let (head, tail) = self.text.split_at(self.cursor);
        let before = self.cursor - head.chars().next_back().map_or(0, char::len_utf8);
        let after = self.cursor + tail.chars().next().map_or(0, char::len_utf8);
        let word = head.trim_end().rfind(' ').map_or(0, |space| space + 1);
        let (erased, cursor) = match (key.code, key.modifiers == KeyModifiers::CONTROL) {
            (KeyCode::Char(c), false) => return self.insert(c.encode_utf8(&mut [0; 4])),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => (before..self.cursor, before),
            (KeyCode::Delete, _) => (self.cursor..after, self.cursor),
            (KeyCode::Char('u'), true) => (0..self.cursor, 0),
            (KeyCode::Char('w'), true) => (word..self.cursor, word),
            (KeyCode::Left, _) => (0..0, before),
            (KeyCode::Right, _) => (0..0, after),
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => (0..0, 0),
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => (0..0, self.text.len()),
            _ => return,
        };
        if !erased.is_empty() {
            self.error = None;
        }
        self.text.replace_range(erased, "");
        self.cursor = cursor;
    }

    /// Only what differs from the initial text is sent, so an edit touches nothing else.
    fn add_to(&self, mut request: Request) -> Result<Request> {
        let (text, name, flag) =
            (self.text.trim(), self.names.first().copied().unwrap_or_default(), self.flag);
        // The `=` keeps a value that starts with a dash from being read as a flag.
        let flagged = |word: &str| {
            format!("--{flag}{}{}", if word.starts_with('-') { '=' } else { ' ' }, shell_word(word))
        };
        let words = || text.split_whitespace();
        let repeated = words().map(flagged).collect::<Vec<_>>().join(" ");
        Ok(match self.syntax {
            Syntax::Required | Syntax::Positional | Syntax::Endpoint if text.is_empty() => {
                return Err(Error::invalid(name, "is required"));
            }
            _ if text == self.initial.trim() => request,
            _ if text.is_empty() => request.with(name, Value::Null, &format!("--unset {flag}")),
            // A bare number is seconds, as on the command line.
            Syntax::Duration if text.parse::<f64>().is_ok() => {
                request.with(name, format!("{text}s"), &flagged(text))
            }
            Syntax::Text | Syntax::Required | Syntax::Duration => {
                request.with(name, text, &flagged(text))
            }
            Syntax::Positional => request.with(name, text, &shell_word(text)),
            Syntax::Endpoint => {
                request.params.extend(shorthand::endpoint(text)?.0);
                request.command += &format!(" {}", shell_word(text));
                request
            }
            Syntax::YesNo => match text.to_lowercase().as_str() {
                "y" | "yes" | "true" => request.with(name, true, &format!("--{flag}")),
                "n" | "no" | "false" => request.with(name, false, &format!("--{flag}=false")),
                _ => {
                    return Err(Error::invalid(
                        name,
                        format!("{} is neither yes nor no", quoted(text)),
                    ));
                }
            },
            Syntax::Persistence => request.with(name, shorthand::persistence(text), &flagged(text)),
            Syntax::Monitor => request.with(name, shorthand::monitor(text), &flagged(text)),
            Syntax::Members => {
                let members = words()
                    .map(|word| Ok(Value::Object(shorthand::member(word)?.0)))
                    .collect::<Result<Vec<_>>>()?;
                request.with(name, members, &repeated)
            }
            Syntax::Words => request.with(name, words().collect::<Vec<_>>(), &repeated),
            Syntax::Listed(row) => {
                let words = split(name, text)?;
                let (name, value) = value_of(row, &words)?;
                request.with(
                    name,
                    value,
                    &words.iter().map(|word| flagged(word)).collect::<Vec<_>>().join(" "),
                )
            }
            // `Form::submit` reads the files. A preview is made for each key that is typed.
            Syntax::PemFiles => {
                let files = split(name, text)?;
                request.with(
                    name,
                    files.clone(),
                    &files.iter().map(|it| shell_word(it)).collect::<Vec<_>>().join(" "),
                )
            }
            Syntax::Conditions => {
                let (mut rules, mut flags) = (Vec::new(), Vec::new());
                for pair in split(name, text)?.chunks(2) {
                    let [key, value] = pair else {
                        return Err(
                            Error::invalid(name, "a condition has no value").hint(self.hint)
                        );
                    };
                    rules.extend(
                        shorthand::condition(
                            &shorthand::field_name(key.trim_start_matches('-')),
                            vec![value.clone()],
                        )?
                        .into_iter()
                        .map(|rule| Value::Object(rule.0)),
                    );
                    flags.push(format!("--{} {}", key.trim_start_matches('-'), shell_word(value)));
                }
                request.with(name, rules, &flags.join(" "))
            }
        })
    }

    fn fault(&mut self, error: &Error) {
        self.error = Some(error.hint.as_ref().map_or_else(
            || error.problem().to_owned(),
            |hint| format!("{}; {hint}", error.problem()),
        ));
    }
}

impl Form {
    pub fn key(&mut self, key: KeyEvent) {
        let count = self.fields.len().max(1);
        match key.code {
            KeyCode::Tab | KeyCode::Down => self.focus = (self.focus + 1) % count,
            KeyCode::BackTab | KeyCode::Up => self.focus = (self.focus + count - 1) % count,
            _ => self.focused().into_iter().for_each(|field| field.edit(key)),
        }
    }

    pub fn focused(&mut self) -> Option<&mut Field> {
        self.fields.get_mut(self.focus)
    }

    /// The command for what has been typed so far.
    pub fn preview(&self) -> String {
        self.fields
            .iter()
            .fold(self.base.clone(), |request, field| {
                field.add_to(request.clone()).unwrap_or(request)
            })
            .command
    }

    /// Builds the request. If a field is invalid, sets that field's error and returns `None`.
    pub fn submit(&mut self) -> Option<Request> {
        self.error = None;
        self.fields.iter_mut().for_each(|field| field.error = None);
        let mut request = self.base.clone();
        for (index, field) in self.fields.iter_mut().enumerate() {
            request = field
                .add_to(request)
                .and_then(read_pem_files)
                .inspect_err(|error| field.fault(error))
                .inspect_err(|_| self.focus = index)
                .ok()?;
        }
        self.is_sending = true;
        Some(request)
    }

    pub fn refuse(&mut self, error: &Error) {
        self.is_sending = false;
        let blamed = error.field.as_deref().and_then(|path| path.split(['.', '[']).next());
        let mut fields = self.fields.iter_mut().enumerate();
        match fields.find(|(_, field)| blamed.is_some_and(|name| field.names.contains(&name))) {
            Some((index, field)) => {
                field.fault(error);
                self.focus = index;
            }
            None => self.error = Some(error.message.clone()),
        }
    }
}
