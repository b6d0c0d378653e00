//! Keeps lines in HAProxy's own words.

use std::collections::HashSet;

use lbctl_api::value::{ExtraLine, ExtraSection};

use super::context::Context;
use super::keywords::{Part, part};
use super::read::{Line, Section, SectionKind, words};

/// The fetches whose argument is a backend.
const OF_BACKENDS: [&str; 7] =
    ["nbsrv", "be_conn", "be_conn_free", "be_sess_rate", "connslots", "queue", "avg_queue"];
/// The sections that do nothing unless a line names them.
pub const PASSIVE: [&str; 10] = [
    "cache",
    "crt-store",
    "fcgi-app",
    "http-errors",
    "log-profile",
    "mailers",
    "peers",
    "resolvers",
    "ring",
    "userlist",
];

/// lbd's proxy runs in a directory of its own, with certificates of its own there.
fn with_whole_paths(words: &[String], context: &Context) -> Vec<String> {
    let global = &context.global;
    let whole = |(before, word): (&str, &String)| {
        let base = match before {
            _ if word.starts_with('@') => None,
            "crt" | "crt-list" => Some(global.certificate_base.as_path()),
            "ca-file" | "crl-file" => Some(global.authority_base.as_path()),
            "-f" | "lua-load" | "file" | "lf-file" | "errorfile"
                if word.parse::<u16>().is_err() =>
            {
                Some("".as_ref())
            }
            _ => None,
        };
        base.map_or(word.clone(), |it| context.host.path(it.join(word)).to_string_lossy().into())
    };
    [""].into_iter().chain(words.iter().map(String::as_str)).zip(words).map(whole).collect()
}

/// None if the line would not do in lbd's proxy what it did before.
fn text(line: &Line, words: &[String]) -> Option<String> {
    // lbd's proxy has a name of its own among peers.
    let needs_peers = line.word(0) == "stick-table" && words.iter().any(|it| it == "peers");
    let text = words::join(words);
    (line.flaw.is_none() && !needs_peers && text.parse::<ExtraLine>().is_ok()).then_some(text)
}

/// All of the lines, or None.
pub fn plain_lines(lines: &[&Line]) -> Option<Vec<String>> {
    lines.iter().map(|line| text(line, &line.words)).collect()
}

/// The backends that the lines look into, other than by `use_backend`.
pub fn backends_watched<'a>(lines: &[&Line], context: &Context<'a>) -> Vec<&'a Section> {
    let calls = lines.iter().flat_map(|it| &it.words).filter_map(|word| word.split_once('('));
    let names = calls
        .filter(|(fetch, _)| OF_BACKENDS.contains(fetch))
        .filter_map(|(_, rest)| rest.split(')').next());
    names.filter_map(|name| context.config.find("backend", name)).collect()
}

/// A rule of `section`, with the new name of each backend. `renamed` gives None for one that keeps its own.
pub fn rule(
    line: &Line,
    section: &Section,
    renamed: &dyn Fn(&str) -> Option<String>,
    context: &Context,
) -> Option<String> {
    let own = section.name();
    let mut words = Vec::<String>::new();
    for word in &line.words {
        let call =
            word.split_once('(').and_then(|(fetch, rest)| Some((fetch, rest.split_once(')')?)));
        let new = match (words.last().map_or("", String::as_str), call) {
            ("use_backend", _) => renamed(word),
            // The section's own table needs no name.
            ("table", _) if word == own => {
                words.pop();
                continue;
            }
            (_, Some((fetch, (name, rest)))) if OF_BACKENDS.contains(&fetch) => {
                renamed(if name.is_empty() { own } else { name })
                    .map(|it| format!("{fetch}({it}){rest}"))
            }
            (_, Some((fetch, (arguments, rest))))
                if fetch.starts_with("sc") || fetch.starts_with("src_") =>
            {
                let kept: Vec<_> = arguments.split(',').filter(|it| *it != own).collect();
                Some(if kept.is_empty() {
                    format!("{fetch}{rest}")
                } else {
                    format!("{fetch}({}){rest}", kept.join(","))
                })
            }
            _ => None,
        };
        words.push(new.unwrap_or_else(|| word.clone()));
    }
    text(line, &with_whole_paths(&words, context))
}

/// A whole section. For a proxy, that is its backend, with its rules if `with_rules`.
pub fn section(section: &Section, with_rules: bool, context: &Context) -> Option<String> {
    let (heading, mut lines) = match section.kind {
        SectionKind::Other => (words::join(&section.heading.words), section.own.iter().collect()),
        _ => (format!("backend {}", section.name()), context.config.lines(section)),
    };
    lines.retain(|line| match part(line) {
        _ if section.kind == SectionKind::Other => true,
        Part::Backend | Part::Both | Part::Server | Part::Check => true,
        Part::Rule if ["acl", "use-server", "stick-table"].contains(&line.word(0)) => true,
        Part::Rule => {
            with_rules
                && ![
                    "use_backend",
                    "monitor-uri",
                    "unique-id-header",
                    "unique-id-format",
                    "capture",
                ]
                .contains(&line.word(0))
        }
        Part::Bind | Part::Frontend | Part::Ours(_) => false,
    });
    let variables = &context.config.variables;
    // The proxy will not have the variables that an address may hold outside quotes.
    let expanded = |line: &&Line| {
        let word = |(index, word): (usize, &String)| match index == 2
            && ["server", "nameserver"].contains(&line.word(0))
        {
            true => words::address(word, variables).ok(),
            false => Some(word.clone()),
        };
        text(
            line,
            &with_whole_paths(
                &line.words.iter().enumerate().map(word).collect::<Option<Vec<_>>>()?,
                context,
            ),
        )
    };
    let whole = lines
        .iter()
        .map(expanded)
        .try_fold(heading, |whole, line| Some(format!("{whole}\n  {}", line?)))?;
    whole.parse::<ExtraSection>().is_ok().then_some(whole)
}

/// The passive sections, and the backends that only hold a table, which `texts` name.
pub fn sections_named<'a, 't>(
    texts: impl Iterator<Item = &'t String>,
    context: &Context<'a>,
) -> Vec<&'a Section> {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
    let mut seen = HashSet::new();
    let names = texts.flat_map(|text| text.split(is_separator)).filter(|it| seen.insert(*it));
    let holds_table = |it: &&Section| {
        it.own.iter().any(|line| line.word(0) == "stick-table")
            && it.own.iter().all(|line| line.word(0) != "server")
    };
    let named = |name| {
        let passive = PASSIVE
            .iter()
            .filter(|kind| **kind != "peers")
            .filter_map(move |kind| context.config.find(kind, name));
        passive.chain(context.config.find("backend", name).filter(holds_table))
    };
    names.flat_map(named).collect()
}
