//! Splits the files into sections, and gives each proxy the lines of its defaults.

use std::collections::HashMap;
use std::rc::Rc;

use lbctl_api::value::SECTIONS;
use lbctl_api::{Error, ErrorKind, Result};

use super::conditions::{Blocks, Facts};
use super::words::{self, Words};
use crate::import::host::Host;
use crate::input::Source;

const MOST_LINES: usize = 500_000;
/// Each section reads these again.
const MOST_DEFAULTS: usize = 500;
const MOST_JUNK: usize = 50;

#[derive(Debug)]
pub struct Line {
    /// The position among the lines of all files.
    pub index: usize,
    pub file: Rc<str>,
    pub number: u64,
    pub words: Vec<String>,
    /// Why its words are not what HAProxy would read.
    pub flaw: Option<String>,
}

impl Line {
    pub fn word(&self, index: usize) -> &str {
        self.words.get(index).map_or("", String::as_str)
    }

    /// Fails for a line with a flaw.
    pub fn parts(&self) -> Result<Vec<&str>, String> {
        self.flaw.clone().map_or_else(|| Ok(self.words.iter().map(String::as_str).collect()), Err)
    }

    /// What the line sets, if a later line that sets the same overrides it.
    fn setting(&self) -> Option<(&str, &str)> {
        let skipped = usize::from(["no", "default"].contains(&self.word(0)));
        Some(match (self.word(skipped), self.word(skipped + 1)) {
            ("option", "httpclose" | "forceclose" | "http-server-close" | "http-keep-alive")
                if skipped == 0 =>
            {
                ("connection", "")
            }
            ("option", name) if name.ends_with("chk") || name.ends_with("-check") => ("check", ""),
            ("timeout", "clitimeout") | ("clitimeout", _) => ("timeout", "client"),
            ("timeout", "srvtimeout") | ("srvtimeout", _) => ("timeout", "server"),
            ("timeout", "contimeout") | ("contimeout", _) => ("timeout", "connect"),
            pair @ ("option" | "timeout" | "errorfile", _) => pair,
            (
                keyword @ ("balance" | "cookie" | "hash-type" | "http-reuse" | "maxconn" | "mode"
                | "monitor-uri" | "retries" | "retry-on" | "default_backend" | "source"),
                _,
            ) => (keyword, ""),
            ("enabled" | "disabled", _) => ("enabled", ""),
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SectionKind {
    Global,
    Defaults,
    Frontend,
    Backend,
    Listen,
    Other,
}

pub struct Section {
    pub kind: SectionKind,
    pub heading: Line,
    pub own: Vec<Line>,
    /// The index of its defaults section.
    pub defaults: Option<usize>,
}

impl Section {
    pub fn name(&self) -> &str {
        self.heading.word(1)
    }

    pub fn owns(&self, line: &Line) -> bool {
        line.index > self.heading.index
    }
}

#[derive(Default)]
pub struct Config {
    pub sections: Vec<Section>,
    /// Lines that belong to no section or that cannot be read. Each has a flaw.
    pub strays: Vec<Line>,
    /// Conditions that ask for a variable that is not set here.
    pub doubts: Vec<Line>,
    /// With those that the config sets itself.
    pub variables: HashMap<String, String>,
    /// By the kind of section, with `backend` standing for `listen` too, and then by name.
    by_name: HashMap<String, HashMap<String, usize>>,
}

fn refusal(line: &Line, problem: String, hint: &str) -> Error {
    Error::new(ErrorKind::Invalid, problem).hint(hint).at(&line.file, line.number)
}

impl Config {
    pub fn read(sources: &[Source], host: &Host) -> Result<Self> {
        let mut config = Self { variables: host.variables.clone(), ..Self::default() };
        let (mut index, mut defaults) = (0, None);
        for Source { name, text } in sources {
            let (file, mut blocks, mut is_in_section) =
                (Rc::from(name.as_str()), Blocks::default(), false);
            for (text, number) in text.lines().zip(1..) {
                let (words, flaw) = match words::split(text, &config.variables) {
                    Ok(Words { words, unset }) => {
                        (words, unset.first().map(|it| words::unset_reason(it)))
                    }
                    Err(flaw) => (
                        text.split_whitespace()
                            .take(8)
                            .map(|it| lbctl_api::text::cut(it, 80))
                            .collect(),
                        Some(flaw),
                    ),
                };
                let mut line = Line { index, file: Rc::clone(&file), number, words, flaw };
                let Some((keyword, rest)) = line.words.split_first() else { continue };
                index += 1;
                if keyword.starts_with('.') {
                    let facts = Facts {
                        variables: &config.variables,
                        version: host.version,
                        flaw: line.flaw.clone(),
                    };
                    let is_unset = |word: &String| {
                        word.split("defined(")
                            .skip(1)
                            .filter_map(|it| it.split_once(')'))
                            .any(|(name, _)| !config.variables.contains_key(name))
                    };
                    let is_doubtful = rest.iter().any(is_unset);
                    if let Err(flaw) = blocks.take(keyword, rest, &facts) {
                        config.strays.push(Line { flaw: Some(flaw), ..line });
                    } else if is_doubtful {
                        config.doubts.push(line);
                    }
                } else if !blocks.are_active() {
                } else if SECTIONS.contains(&keyword.as_str()) {
                    config.open(line, &mut defaults)?;
                    is_in_section = true;
                } else if is_in_section
                    && keyword.bytes().all(|it| {
                        it.is_ascii_lowercase() || it.is_ascii_digit() || b"-_.".contains(&it)
                    })
                {
                    config.add(line)?;
                } else {
                    line.flaw = Some("HAProxy would not accept this here".into());
                    config.strays.push(line);
                }
                if let Some(first) =
                    config.strays.first().filter(|_| config.strays.len() > MOST_JUNK)
                {
                    let problem =
                        format!("this line and at least {MOST_JUNK} more are not HAProxy's");
                    return Err(refusal(
                        first,
                        problem,
                        "name a haproxy.cfg, with any template filled in",
                    ));
                }
                if index > MOST_LINES {
                    let problem =
                        format!("{name} brings the config to more than {MOST_LINES} lines");
                    return Err(Error::new(ErrorKind::Invalid, problem).hint("import it in parts"));
                }
            }
        }
        Ok(config)
    }

    fn open(&mut self, heading: Line, last_defaults: &mut Option<usize>) -> Result<()> {
        let (kind, group) = match heading.word(0) {
            "global" => (SectionKind::Global, "global"),
            "defaults" => (SectionKind::Defaults, "defaults"),
            "frontend" => (SectionKind::Frontend, "frontend"),
            "backend" => (SectionKind::Backend, "backend"),
            "listen" => (SectionKind::Listen, "backend"),
            other => (SectionKind::Other, other),
        };
        let defaults = match heading.words.iter().skip(1).position(|word| word == "from") {
            Some(at) => Some(self.position("defaults", heading.word(at + 2)).ok_or_else(|| {
                refusal(&heading, "no defaults section has this name".into(), "name an earlier one")
            })?),
            None => last_defaults.filter(|_| {
                ![SectionKind::Global, SectionKind::Defaults, SectionKind::Other].contains(&kind)
            }),
        };
        if kind == SectionKind::Defaults {
            *last_defaults = Some(self.sections.len());
        }
        let names = self.by_name.entry(group.into()).or_default();
        names.insert(heading.word(1).into(), self.sections.len());
        self.sections.push(Section { kind, heading, own: Vec::new(), defaults });
        Ok(())
    }

    fn add(&mut self, line: Line) -> Result<()> {
        let Some(section) = self.sections.last() else { return Ok(()) };
        let inherited = || self.ancestry(section).map(|it| it.own.len() + 1).sum::<usize>();
        if section.kind == SectionKind::Defaults && inherited() > MOST_DEFAULTS {
            let problem = format!("defaults may have {MOST_DEFAULTS} lines");
            return Err(refusal(
                &line,
                problem,
                "move the others into the sections that need them",
            ));
        }
        let (name, value) = (line.word(1).to_owned(), line.word(2).to_owned());
        match line.word(0) {
            _ if section.kind != SectionKind::Global => {}
            "setenv" => drop(self.variables.insert(name, value)),
            "presetenv" => drop(self.variables.entry(name).or_insert(value)),
            "unsetenv" => line.words.iter().skip(1).for_each(|it| drop(self.variables.remove(it))),
            "resetenv" => self.variables.retain(|name, _| line.words.contains(name)),
            _ => {}
        }
        if let Some(section) = self.sections.last_mut() {
            section.own.push(line);
        }
        Ok(())
    }

    fn position(&self, kind: &str, name: &str) -> Option<usize> {
        self.by_name.get(kind)?.get(name).copied()
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<&Section> {
        self.sections.get(self.position(kind, name)?)
    }

    /// The section, and then each that it inherits from.
    fn ancestry<'a>(&'a self, section: &'a Section) -> impl Iterator<Item = &'a Section> {
        std::iter::successors(Some(section), |it| self.sections.get(it.defaults?))
            .take(MOST_DEFAULTS)
    }

    /// The lines that take effect in a section: its defaults' and its own, less the overridden ones.
    pub fn lines<'a>(&'a self, section: &'a Section) -> Vec<&'a Line> {
        let (mut settled, mut lines) = (std::collections::HashSet::new(), Vec::new());
        for line in self.ancestry(section).flat_map(|it| it.own.iter().rev()) {
            let is_off =
                line.word(0) == "no" && line.word(1) == "option" || line.word(0) == "default";
            // `no option httpclose` undoes only its own mode.
            let is_undone = line.word(0) == "option" && settled.contains(&("option", line.word(1)));
            if line.setting().is_none_or(|it| settled.insert(it)) && !is_off && !is_undone {
                lines.push(line);
            }
        }
        lines.reverse();
        lines
    }
}
