//! What the commands that deploy print: plans, history, progress and findings.

use std::cell::RefCell;
use std::io::{IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};
use lbctl_api::Result;
use lbctl_api::link::Effect;
use lbctl_api::model::{Finding, Severity};
use lbctl_api::rpc::*;
use lbctl_api::text::{count, printable};
use serde_json::Value;

use super::printer::{Output, what_it_took};
use super::style;
use super::table::{Cell, Table};

fn step_line(Step { action, resource_type, name, project_id, fields }: &Step) -> String {
    let name = &project_id.qualify(name);
    let (sign, tone) = match action {
        Action::Create => ('+', style::GOOD),
        Action::Update => ('~', style::WARN),
        Action::Delete => ('-', style::BAD),
    };
    let fields: String = fields
        .iter()
        .enumerate()
        .map(|(index, field)| format!("{} {field}", if index == 0 { ':' } else { ',' }))
        .collect();
    format!("{tone}{sign} {resource_type} {}{tone:#}{}\n", printable(name), printable(&fields))
}

fn prospect_line(Prospect { name, project_id, effect, .. }: &Prospect) -> String {
    let what = match effect {
        Effect::Nothing => return String::new(),
        Effect::Runtime => "no reload",
        Effect::Reload => "reloads, dropping no request",
        Effect::Start => "its proxy starts",
        Effect::Stop => "its proxy stops",
    };
    format!("{}: {what}\n", printable(&project_id.qualify(name)))
}

fn not_live_line(Prospect { name, project_id, not_live, .. }: &Prospect) -> Option<String> {
    let tone = style::BAD;
    Some(format!(
        "{tone}! {} is stored, but not live{tone:#}: {}\n",
        printable(&project_id.qualify(name)),
        printable(not_live.as_ref()?)
    ))
}

impl Output {
    pub fn plan_for_scripts(&self, reply: &Value) -> Result<()> {
        self.data(if self.quiet { &reply["loadbalancers"] } else { reply }, || Ok(String::new()))
    }

    pub fn plan(
        &self,
        Changed { resource: plan, changed, effect, warnings }: &Changed<Plan>,
        is_dry: bool,
    ) -> Result<()> {
        self.warnings(warnings);
        let not_live: String = plan.loadbalancers.iter().filter_map(not_live_line).collect();
        self.write(&not_live)?;
        if !changed {
            return self.write(if not_live.is_empty() { "no change\n" } else { "" });
        }
        let prospects: String = plan.loadbalancers.iter().map(prospect_line).collect();
        let prospects = if prospects.is_empty() { "no reload\n".into() } else { prospects };
        let networks = plan.networks.iter().map(|name| format!("~ network {name}\n"));
        let lines = networks.chain(plan.steps.iter().map(step_line));
        self.write(&lines.chain(is_dry.then_some(prospects)).collect::<String>())?;
        if !is_dry {
            self.note(&format!(
                "{} made ({})",
                count(plan.steps.len() + plan.networks.len(), "change"),
                what_it_took(*effect)
            ));
        }
        Ok(())
    }

    /// Shows a progress bar in a terminal. Elsewhere, prints one line at the start and one at the
    /// end.
    pub fn progress(&self, title: String, length: u64) -> Progress {
        let look = ProgressStyle::with_template("{prefix:26} {bar:20} {wide_msg}")
            .ok()
            .filter(|_| self.is_for_people() && std::io::stderr().is_terminal());
        let bar = look.map(|look| {
            ProgressBar::new(length.max(1)).with_style(look).with_prefix(title.clone())
        });
        if bar.is_none() {
            self.note(&title);
        }
        Progress { last: (self.is_for_people() && bar.is_none()).then(RefCell::default), bar }
    }
}

pub struct Progress {
    bar: Option<ProgressBar>,
    last: Option<RefCell<String>>,
}

impl Progress {
    pub fn show(&self, position: u64, message: String) {
        if let Some(bar) = &self.bar {
            bar.set_position(position);
            bar.set_message(message);
        } else if let Some(last) = &self.last {
            last.replace(message);
        }
    }

    pub fn finish(self) {
        self.bar.iter().for_each(ProgressBar::finish);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().filter(|bar| !bar.is_finished()).for_each(ProgressBar::abandon);
        if let Some(last) = self.last.take() {
            let _ = writeln!(std::io::stderr(), "  {}", last.into_inner());
        }
    }
}

pub fn history_table(revisions: &[Revision]) -> Table {
    let mut table = Table::new(&["REVISION", "TIME", "USER", "STATUS", "CHANGE"]);
    for Revision { revision, time, user, method, summary, status, change_message } in revisions {
        let tone = match status {
            RevisionStatus::Live => style::GOOD,
            RevisionStatus::Failed => style::BAD,
            RevisionStatus::Good => style::PLAIN,
            _ => style::FAINT,
        };
        let change =
            if summary.is_empty() { method.clone() } else { format!("{method}: {summary}") };
        let change =
            change + &change_message.as_ref().map(|it| format!(" [{it}]")).unwrap_or_default();
        table.push(vec![
            Cell::number(revision),
            Cell::plain(time.local()),
            Cell::joined(user),
            Cell::new(status, tone),
            Cell::plain(change),
        ]);
    }
    table
}

pub fn revision_text(RevisionDiff { revision, steps }: &RevisionDiff) -> String {
    let Revision { revision, time, user, method, summary, status, change_message } = revision;
    let user = user.as_deref().unwrap_or("lbd");
    let heading =
        format!("revision {revision} ({status}), by {user} at {}: {method}", time.local());
    // A reload, a move or a step of a rollout changes no field.
    let lines =
        [Some(&heading), change_message.as_ref(), Some(summary).filter(|_| steps.is_empty())];
    let lines = lines.into_iter().flatten().map(|line| printable(line) + "\n");
    lines.chain(steps.iter().map(step_line)).collect()
}

pub fn findings_text(findings: &[Finding]) -> String {
    let line = |Finding { check, ok, message, fix, severity }: &Finding| {
        let (word, tone) = match (ok, severity) {
            (true, _) if fix.is_some() => ("note", style::WARN),
            (true, _) => ("ok", style::GOOD),
            (false, Some(Severity::Warning)) => ("WARN", style::WARN),
            (false, _) => ("FAIL", style::BAD),
        };
        let fix = fix
            .as_ref()
            .map(|fix| format!("{:19}fix: {}\n", "", printable(fix)))
            .unwrap_or_default();
        format!("{tone}{word:4}{tone:#}  {:11}  {}\n{fix}", printable(check), printable(message))
    };
    findings.iter().map(line).collect()
}
