//! What becomes of the lines that do not simply carry over.

use std::collections::{BTreeMap, HashMap};

use lbctl_api::text::{cut, some_of};
use lbctl_api::{Error, ErrorKind};

use super::danger;
use super::read::{Line, words};

/// How many lines are listed under one verdict.
const MOST_LISTED: usize = 200;
const MOST_REASONS: usize = 3;

/// From the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Danger,
    Lost,
    /// It carries over, with a difference that clients or members could notice.
    Differs,
    Extra,
    /// lbd does this in its own way.
    Note,
}

impl Verdict {
    pub fn label(self) -> &'static str {
        match self {
            Self::Danger => "danger",
            Self::Lost => "lost",
            Self::Differs => "differs",
            Self::Extra => "extra",
            Self::Note => "note",
        }
    }

    pub fn is_loss(self) -> bool {
        self <= Self::Lost
    }
}

#[derive(Clone, Default)]
pub struct Report<'a>(BTreeMap<(Verdict, usize), (&'a Line, Vec<String>)>);

/// The line, without what may be a password: this list ends up in CI logs.
fn shown(line: &Line) -> String {
    let is_secret = |word: &String| {
        let word = word.to_lowercase();
        ["password", "authorization", "token", "secret", "-key"].iter().any(|it| word.contains(it))
            || word == "auth" && line.word(0) == "stats"
    };
    let is_login = line.word(0) == "tcp-check" && line.word(2).to_uppercase().starts_with("AUTH");
    let mut words = line.words.clone();
    let first = words.iter().position(is_secret).or(is_login.then_some(1));
    let hidden = words.iter_mut().skip(first.map_or(usize::MAX, |at| at + 1));
    hidden
        .take_while(|word| !["if", "unless", "}"].contains(&word.as_str()))
        .for_each(|word| *word = "***".into());
    words::join(&words)
}

impl<'a> Report<'a> {
    pub fn add(&mut self, verdict: Verdict, line: &'a Line, reason: impl Into<String>) {
        let (reasons, reason) = (
            &mut self.0.entry((verdict, line.index)).or_insert((line, Vec::new())).1,
            reason.into(),
        );
        if !reasons.contains(&reason) && reasons.len() < MOST_REASONS {
            reasons.push(reason);
        }
    }

    pub fn lose(&mut self, line: &'a Line, reason: impl Into<String>) {
        match danger::consequence(line) {
            Some(consequence) => self.endanger(line, reason, consequence),
            None => self.add(Verdict::Lost, line, reason),
        }
    }

    pub fn endanger(&mut self, line: &'a Line, reason: impl Into<String>, consequence: &str) {
        self.add(Verdict::Danger, line, format!("{}. Without it, {consequence}", reason.into()));
    }

    pub fn differs(&mut self, line: &'a Line, how: impl Into<String>) {
        self.add(Verdict::Differs, line, how);
    }

    pub fn note(&mut self, line: &'a Line, what: impl Into<String>) {
        self.add(Verdict::Note, line, what);
    }

    /// For a line that lbd's own ways replace, in a section that has members.
    pub fn replace(&mut self, line: &'a Line, note: &str) {
        match (line.word(0), line.word(1), line.word(2)) {
            ("stats", "uri", "/") => self.endanger(
                line,
                "the stats page covers every path",
                "all requests would reach the members",
            ),
            ("stats", "uri" | "auth", _) => self
                .differs(line, "requests for the stats page reach the members, with no password"),
            _ => self.note(line, note),
        }
    }

    pub fn keep_as_extra(&mut self, line: &'a Line) {
        self.add(Verdict::Extra, line, "kept in HAProxy's words");
    }

    pub fn merge(&mut self, other: &Self) {
        for ((verdict, _), (line, reasons)) in &other.0 {
            reasons.iter().for_each(|reason| self.add(*verdict, line, reason.clone()));
        }
    }

    pub fn losses(&self) -> impl Iterator<Item = &'a Line> + '_ {
        self.0.range(..(Verdict::Differs, 0)).map(|(_, (line, _))| *line)
    }

    pub fn has_losses(&self) -> bool {
        self.losses().next().is_some()
    }

    pub fn endangers(&self) -> bool {
        self.0.keys().next().is_some_and(|(verdict, _)| *verdict == Verdict::Danger)
    }

    /// The gravest first. Lines that are no loss share an entry if they have the same reason.
    pub fn listing(&self) -> Vec<(Verdict, Error)> {
        let mut groups: Vec<(Verdict, String, Vec<&Line>)> = Vec::new();
        let mut positions = HashMap::new();
        for ((verdict, index), (line, reasons)) in &self.0 {
            let reason = reasons.join("; ");
            let key = (
                verdict.is_loss().then_some(*index),
                verdict.label(),
                line.file.clone(),
                reason.clone(),
            );
            let position = *positions.entry(key).or_insert(groups.len());
            match groups.get_mut(position) {
                Some((.., lines)) => lines.push(line),
                None => groups.push((*verdict, reason, vec![line])),
            }
        }
        let mut listing = Vec::new();
        for same in groups.chunk_by(|a, b| a.0 == b.0) {
            let entry = |verdict, message| (verdict, Error::new(ErrorKind::Unsupported, message));
            for (verdict, reason, lines) in same.iter().take(MOST_LISTED) {
                let Some((first, others)) = lines.split_first() else { continue };
                let text = cut(&shown(first), if verdict.is_loss() { 1000 } else { 70 });
                let numbers: Vec<_> = others.iter().map(|it| it.number.to_string()).collect();
                let also = match numbers.len() {
                    0 => String::new(),
                    1 => format!(" and line {}", numbers.concat()),
                    2..=20 => format!(" and lines {}", numbers.join(", ")),
                    _ => format!(" and lines {}", some_of(numbers)),
                };
                let (verdict, error) =
                    entry(*verdict, format!("`{text}`{also}: {}", cut(reason, 600)));
                listing.push((verdict, error.at(&first.file, first.number)));
            }
            let rest = same.get(MOST_LISTED..).unwrap_or_default();
            listing.extend(
                rest.first().map(|it| entry(it.0, format!("and {} more like these", rest.len()))),
            );
        }
        listing
    }
}
