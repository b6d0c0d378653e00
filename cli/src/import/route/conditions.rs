//! Reads what follows `if` and `unless`, with the section's named ACLs.

use std::collections::HashMap;

use super::acl::Acl;
use super::logic::{Condition, Place, Subject};
use crate::import::context::Context;
use crate::import::read::Line;
use crate::import::report::Report;

pub struct Conditions<'a, 'c> {
    pub context: &'c Context<'a>,
    pub place: Place,
    /// Lines with the same name add to each other, even after a rule that uses the name.
    acls: HashMap<&'a str, Vec<&'a Line>>,
}

fn predefined(name: &str) -> Option<Vec<&str>> {
    Some(match name {
        "TRUE" => vec!["always_true"],
        "FALSE" => vec!["always_false"],
        "HTTP" => vec!["proto_http"],
        "LOCALHOST" => vec!["src", "127.0.0.0/8"],
        "METH_GET" => vec!["method", "GET", "HEAD"],
        _ => vec!["method", name.strip_prefix("METH_")?],
    })
}

/// Splits a rule's words into its action and its condition.
pub fn split<'w>(words: &'w [&'w str]) -> (&'w [&'w str], &'w [&'w str]) {
    words.split_at(words.iter().position(|it| ["if", "unless"].contains(it)).unwrap_or(words.len()))
}

impl<'a, 'c> Conditions<'a, 'c> {
    pub fn new(lines: &[&'a Line], place: Place, context: &'c Context<'a>) -> Self {
        let mut acls = HashMap::<_, Vec<_>>::new();
        lines
            .iter()
            .filter(|it| it.word(0) == "acl")
            .for_each(|it| acls.entry(it.word(1)).or_default().push(*it));
        Self { context, place, acls }
    }

    pub fn test(
        &self,
        line: &'a Line,
        acl: &Acl,
        report: &mut Report<'a>,
    ) -> Result<Condition, String> {
        let mut differences = Vec::new();
        let condition = acl.condition(self.place, &mut differences)?;
        differences.into_iter().for_each(|how| report.differs(line, how));
        Ok(condition)
    }

    fn anonymous(
        &self,
        line: &'a Line,
        words: &[&str],
        report: &mut Report<'a>,
    ) -> Result<Condition, String> {
        self.test(line, &Acl::read(words, self.context.host)?, report)
    }

    fn named(
        &self,
        line: &'a Line,
        name: &str,
        report: &mut Report<'a>,
    ) -> Result<Condition, String> {
        let Some(lines) = self.acls.get(name) else {
            return self.anonymous(
                line,
                &predefined(name).ok_or(format!("no rule can test {name}"))?,
                report,
            );
        };
        lines.iter().try_fold(Condition::default(), |any, acl| {
            let read = acl.parts().and_then(|words| self.anonymous(acl, words.get(2..).unwrap_or_default(), report));
            any.or(read.map_err(|reason| format!("in acl {name} on line {}, {reason}", acl.number))?)
        })
    }

    /// `words` are empty, or begin with `if` or `unless`.
    pub fn read(
        &self,
        line: &'a Line,
        words: &[&str],
        report: &mut Report<'a>,
    ) -> Result<Condition, String> {
        let (mut any, mut all, mut is_negated) =
            (Condition::default(), Condition::constant(true), false);
        let mut rest = words.iter().copied().skip(1);
        while let Some(word) = rest.next() {
            let name = word.trim_start_matches('!');
            is_negated ^= (word.len() - name.len()) % 2 == 1;
            let term = match name {
                "" => continue,
                _ if name == "||" || name.eq_ignore_ascii_case("or") => {
                    any = any.or(std::mem::replace(&mut all, Condition::constant(true)))?;
                    continue;
                }
                "{" => self.anonymous(
                    line,
                    &rest.by_ref().take_while(|it| *it != "}").collect::<Vec<_>>(),
                    report,
                )?,
                _ => self.named(line, name, report)?,
            };
            all = all.and(&if std::mem::take(&mut is_negated) { term.not()? } else { term })?;
        }
        let mut whole =
            if words.first() == Some(&"unless") { any.or(all)?.not()? } else { any.or(all)? };
        // A client that names a server has said hello.
        for choice in &mut whole.0 {
            if choice
                .iter()
                .any(|it| it.kind() == Some(lbctl_api::model::RuleType::Sni) && !it.is_inverted)
            {
                choice.retain(|it| it.subject != Subject::Hello || it.is_inverted);
            }
        }
        Ok(whole)
    }
}
