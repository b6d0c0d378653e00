//! A section's rules, as steps in the order that HAProxy applies them.

use lbctl_api::model::{CompareType, RuleType};
use lbctl_api::value::Cidr;

use super::actions::{self, Action, Phase};
use super::logic::{Condition, Test};
use crate::import::entries::{Entry, set};
use crate::import::read::Line;
use crate::import::report::Report;

/// HAProxy's sets of rules, in order. Responses come first, so that every route gets their filters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Response,
    Connection,
    Session,
    Content,
    Block,
    Request,
    Old,
    Redirect,
    Choice,
}

#[derive(Clone)]
pub struct Step<'a> {
    pub line: &'a Line,
    pub stage: Stage,
    pub condition: Condition,
    pub action: Action<'a>,
}

#[derive(Clone)]
pub struct ForwardFor<'a> {
    pub line: &'a Line,
    pub header: String,
    pub except: Vec<Cidr>,
    pub only_if_missing: bool,
}

/// The rules of one section, for one listener.
#[derive(Clone, Default)]
pub struct Program<'a> {
    pub steps: Vec<Step<'a>>,
    pub forward_for: Option<ForwardFor<'a>>,
    /// The fields of the listener that stand for rules.
    pub fields: Entry,
}

impl<'a> Program<'a> {
    /// Turns an allow list for connections into the listener's own field, which closes them as early.
    pub fn lift_allow_list(
        &mut self,
        is_proxied: bool,
        can_reach: impl Fn(&Cidr) -> bool,
        report: &mut Report<'a>,
    ) {
        for step in self.steps.iter().filter(|it| is_proxied && it.stage == Stage::Connection) {
            report.lose(
                step.line,
                "it tests the address of the proxy in front, and rules see the client's",
            );
        }
        self.steps.retain(|it| !is_proxied || it.stage != Stage::Connection);
        let Some(first) = self.steps.iter().position(|it| it.stage > Stage::Response) else {
            return;
        };
        let stage = self.steps[first].stage;
        let same = self.steps[first..]
            .iter()
            .take_while(|it| it.stage == stage && stage <= Stage::Content);
        let accepts = same.clone().take_while(|it| matches!(it.action, Action::Allow)).count();
        let Some(denial) =
            same.clone().nth(accepts).filter(|it| matches!(it.action, Action::Answer(_)))
        else {
            return;
        };
        let [refused] = denial.condition.0.as_slice() else { return };
        let accepted = same.clone().take(accepts).flat_map(|it| &it.condition.0);
        let tests: Vec<_> =
            accepted.clone().flatten().cloned().chain(refused.iter().map(Test::inverted)).collect();
        let is_list = tests.iter().all(|it| it.kind() == Some(RuleType::Source) && !it.is_inverted);
        let networks =
            tests.iter().flat_map(|it| it.value.split(',')).filter_map(|it| it.parse().ok());
        let networks: Vec<Cidr> = networks.filter(|it| is_proxied || can_reach(it)).collect();
        // An accepted client skips the later rules, and one that is only not refused does not.
        let is_whole = accepts == 0 || same.count() == accepts + 1;
        if is_list
            && is_whole
            && accepted.into_iter().all(|it| it.len() == 1)
            && !networks.is_empty()
        {
            set!(self.fields, "allowed_cidrs": networks);
            self.steps.drain(first..=first + accepts);
        }
    }
}

impl<'a> ForwardFor<'a> {
    /// What HAProxy does when a frontend and its backend both have the option, or only one has.
    pub fn together(front: Option<&Self>, back: Option<&Self>) -> Option<Self> {
        let mut both = back.or(front)?.clone();
        if let Some(front) = front {
            both.except.extend(&front.except);
            both.except.dedup();
            both.only_if_missing &= front.only_if_missing;
        }
        Some(both)
    }

    /// The same, as a step.
    pub fn step(&self) -> Option<Step<'a>> {
        let excepted = self
            .except
            .iter()
            .map(|it| Test::new(RuleType::Source, None, CompareType::EqualTo, it.to_string()));
        let present = self
            .only_if_missing
            .then(|| Test::new(RuleType::Header, Some(&self.header), CompareType::Regex, "^"));
        let condition = Condition(vec![excepted.chain(present).map(|it| it.inverted()).collect()]);
        let effect =
            actions::header(Phase::Request, "add-header", &self.header, "{client_ip}").ok()?;
        Some(Step {
            line: self.line,
            stage: Stage::Redirect,
            condition,
            action: Action::Do(effect),
        })
    }
}
