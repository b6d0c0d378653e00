//! Config in HAProxy's own words.

use std::fmt;
use std::str::FromStr;

use super::BadValue;
use super::string::{is_line, string};

/// The words that begin a section of haproxy.cfg, in any version.
pub const SECTIONS: [&str; 24] = [
    "acme",
    "backend",
    "cache",
    "crt-store",
    "defaults",
    "fcgi-app",
    "frontend",
    "global",
    "healthcheck",
    "http-errors",
    "listen",
    "log-forward",
    "log-profile",
    "mailers",
    "namespace_list",
    "peers",
    "program",
    "resolvers",
    "ring",
    "ruleset",
    "traces",
    "userlist",
    "otel",
    "dynamic-update",
];

/// Quotes, escapes and variables could spell a section's name, so the keyword must be plain.
fn stays_in_section(line: &str) -> bool {
    let keyword =
        line.split(' ').find(|word| !["", "no", "default"].contains(word)).unwrap_or_default();
    keyword.starts_with(|c: char| c.is_ascii_lowercase())
        && keyword.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && !SECTIONS.contains(&keyword)
}

string!(
    /// A line in HAProxy's own words.
    ExtraLine,
    "a line of one HAProxy section",
    "one line of up to 4096 characters, whose first word is a plain keyword that begins no new section",
    |text| is_line(text, 4096) && stays_in_section(text)
);

/// Sections that would change the rest of the config, or run a program.
const BARRED_SECTIONS: [&str; 3] = ["defaults", "global", "program"];

fn is_one_section(text: &str) -> bool {
    let mut lines = text.lines();
    let kind = lines.next().and_then(|heading| heading.split(' ').next()).unwrap_or_default();
    text.len() <= 1 << 20
        && SECTIONS.contains(&kind)
        && !BARRED_SECTIONS.contains(&kind)
        && text.lines().all(|line| is_line(line, 4096))
        && lines.all(stays_in_section)
}

string!(
    /// A whole section in HAProxy's own words.
    ExtraSection,
    "one section of haproxy.cfg",
    "a heading such as `cache small`, but not global, defaults or program, and then its lines with no blank one",
    is_one_section
);

/// What stands for a pool's backend in extra lines: `{pool:NAME}`.
const POOL_MARK: &str = "{pool:";

pub fn pool_reference(name: &str) -> String {
    format!("{POOL_MARK}{name}}}")
}

/// Puts a backend's name in place of each reference to a pool. Fails with a name that `find` lacks.
pub fn with_backends(text: &str, find: impl Fn(&str) -> Option<String>) -> Result<String, &str> {
    let mut pieces = text.split(POOL_MARK);
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.try_fold(start, |done, piece| {
        let (name, rest) = piece.split_once('}').ok_or(piece)?;
        Ok(done + &find(name).ok_or(name)? + rest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extra_section_is_one_section_that_leaves_the_others_alone() {
        assert!("cache small\n  max-age 60\n".parse::<ExtraSection>().is_ok());
        for text in ["global\n  daemon", "cache a\nglobal", "max-age 60", "cache a\n.if 0", ""] {
            assert!(text.parse::<ExtraSection>().is_err(), "{text}");
        }
    }

    #[test]
    fn no_spelling_of_a_section_or_a_conditional_is_an_extra_line() {
        for line in [
            "backend x",
            "  global",
            "no listen x",
            "default peers p",
            "'back'end x",
            r"\x67lobal",
            "\"${X}\" y",
            ".if 0",
            "[scope]",
            "a\nglobal",
            "global#",
            "global\tx",
            "",
        ] {
            assert!(line.parse::<ExtraLine>().is_err(), "{line}");
        }
        for line in [
            "no option checkcache",
            "default-server inter 1s",
            "tune.maxaccept 1",
            "default_backend x",
        ] {
            assert!(line.parse::<ExtraLine>().is_ok(), "{line}");
        }
    }
}
