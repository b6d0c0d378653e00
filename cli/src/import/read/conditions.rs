//! Evaluates `.if`, `.elif`, `.else` and `.endif`.

use std::collections::HashMap;

use crate::import::host::Version;

pub struct Facts<'a> {
    pub variables: &'a HashMap<String, String>,
    pub version: Version,
    /// Why the line's words may not be the ones that HAProxy saw.
    pub flaw: Option<String>,
}

impl Facts<'_> {
    fn predicate(&self, text: &str) -> Result<bool, String> {
        if let Some(rest) = text.strip_prefix('!') {
            return self
                .predicate(rest.trim_start_matches(['!', ' ']))
                .map(|holds| holds == text.matches('!').count().is_multiple_of(2));
        }
        let call = text.strip_suffix(')').and_then(|it| it.split_once('('));
        let (name, arguments) = call.unwrap_or((text, ""));
        Ok(match (name, arguments.split_once(',')) {
            ("", _) if call.is_none() => false,
            ("defined", None) => self.variables.contains_key(arguments),
            ("streq", Some((a, b))) => a == b,
            ("strneq", Some((a, b))) => a != b,
            ("strstr", Some((a, b))) => a.contains(b),
            ("version_atleast", None) => self.version >= arguments.parse()?,
            ("version_before", None) => self.version < arguments.parse()?,
            // Every packaged build has these.
            ("feature", None) if ["OPENSSL", "THREAD", "PROMEX", "LUA"].contains(&arguments) => {
                true
            }
            _ => {
                text.parse::<i64>().map_err(
                    |_| "this condition cannot be evaluated; keep the branch that applies",
                )? != 0
            }
        })
    }

    fn holds(&self, words: &[String]) -> Result<bool, String> {
        self.flaw.clone().map_or(Ok(()), Err)?;
        words.join(" ").split("||").try_fold(false, |any, all| {
            let all = all
                .split("&&")
                .try_fold(true, |all, it| Ok::<_, String>(self.predicate(it.trim())? && all));
            Ok(all? || any)
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Branch {
    Taken,
    Awaited,
    Over,
}

#[derive(Default)]
pub struct Blocks(Vec<Branch>);

impl Blocks {
    pub fn are_active(&self) -> bool {
        self.0.last().is_none_or(|it| *it == Branch::Taken)
    }

    /// Takes a line that begins with a dot. A block whose condition is unknown is skipped whole.
    pub fn take(&mut self, keyword: &str, rest: &[String], facts: &Facts) -> Result<(), String> {
        if keyword == ".if" {
            self.0.push(if self.are_active() { Branch::Awaited } else { Branch::Over });
        }
        match (keyword, self.0.last_mut()) {
            (".if" | ".elif", Some(branch @ Branch::Awaited)) => {
                *branch = Branch::Over;
                *branch = if facts.holds(rest)? { Branch::Taken } else { Branch::Awaited };
            }
            (".else", Some(branch @ Branch::Awaited)) => *branch = Branch::Taken,
            (".if" | ".elif" | ".else", Some(branch)) => *branch = Branch::Over,
            (".endif", Some(_)) => drop(self.0.pop()),
            (".alert", None | Some(Branch::Taken)) => {
                return Err("HAProxy would refuse to start here".into());
            }
            (".alert" | ".warning" | ".notice" | ".diag", _) => {}
            _ => return Err("HAProxy would not accept this here".into()),
        }
        Ok(())
    }
}
