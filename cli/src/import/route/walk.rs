//! Follows every way through a frontend's steps and on through its backends'.
//!
//! A step that holds only sometimes forks the way. The fork that takes it comes first and carries its
//! tests, so the other needs none: only the requests that failed those tests get that far.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use lbctl_api::model::RuleType;
use lbctl_api::value::{Header, Part, Placeholder};

use super::actions::{Action, Edit, Effect, Phase};
use super::logic::{MOST_CHOICES, MOST_TESTS, Subject, Test, narrow};
use super::program::{ForwardFor, Program, Stage, Step};
use crate::import::entries::{Entry, set};
use crate::import::read::{Line, Section};
use crate::import::report::Report;

/// What forks may add to the routes that the rules need in any case.
const MOST_FORKED_ROUTES: usize = 500;
const MOST_NESTED_FORKS: usize = 30;
const MOST_FORKED_STEPS: usize = 200_000;

#[derive(Clone)]
pub enum Outcome<'a> {
    /// The backend, and any server of it that is preferred.
    Forward(&'a Section, Option<&'a str>),
    Answer(Entry),
    /// There is no backend, so the client gets 503.
    Nothing,
}

#[derive(Clone)]
pub struct Way<'a> {
    pub tests: Vec<Test>,
    pub effects: Vec<Effect>,
    pub outcome: Outcome<'a>,
}

/// Where a request is.
#[derive(Clone)]
struct Position<'a> {
    steps: Rc<[Step<'a>]>,
    next: usize,
    /// None while it is in the frontend.
    backend: Option<&'a Section>,
    tests: Vec<Test>,
    effects: Vec<Effect>,
    forks: usize,
}

struct TooMany;

struct Walk<'a, 'r> {
    backend_steps: &'r mut dyn FnMut(&'a Section) -> Rc<[Step<'a>]>,
    default: Option<&'a Section>,
    /// Whether effects that hold only sometimes are followed.
    may_fork: bool,
    /// Tests that fail for each request that has come this far.
    failed: HashSet<Test>,
    forked: [usize; 2],
    ways: Vec<Way<'a>>,
    report: Report<'a>,
}

fn changes_header(effects: &[Effect], wanted: &str) -> bool {
    effects.iter().any(|it| matches!(it, Effect::Header(Phase::Request, name, _) if name.as_str().eq_ignore_ascii_case(wanted)))
}

/// Routes and named values see a request as it was sent, and HAProxy's rules as earlier ones left it.
fn check_order(tests: &[Test], action: &Action, effects: &[Effect]) -> Result<(), &'static str> {
    let is_rewritten = effects.iter().any(|it| matches!(it, Effect::Rewrite(_)));
    let is_changed = |test: &Test| match &test.subject {
        Subject::Rule(RuleType::Path, ..) => is_rewritten,
        Subject::Rule(RuleType::Host, ..) => changes_header(effects, "host"),
        Subject::Rule(RuleType::Cookie, ..) => changes_header(effects, "cookie"),
        Subject::Rule(RuleType::Header, Some(name), _) => changes_header(effects, name),
        _ => false,
    };
    let is_stale = |Header { value, .. }: &Header| {
        value.parts().iter().any(|part| match part {
            Part::Value(Placeholder::Path) => is_rewritten,
            Part::Value(Placeholder::Host | Placeholder::Authority) => {
                changes_header(effects, "host")
            }
            _ => false,
        })
    };
    let names_host = |fields: &Entry| {
        fields
            .get("redirect_template")
            .and_then(|it| it.as_str())
            .is_some_and(|it| it.contains("{authority}") || it.contains("{host}"))
    };
    match action {
        _ if tests.iter().any(is_changed) => Err("it tests what an earlier rule has changed"),
        Action::Do(Effect::Header(_, _, Edit::Set(header) | Edit::Add(header)))
            if is_stale(header) =>
        {
            Err("it uses what an earlier rule has changed")
        }
        Action::Answer(fields) if names_host(fields) && changes_header(effects, "host") => {
            Err("it uses what an earlier rule has changed")
        }
        Action::Do(Effect::Rewrite(_)) if is_rewritten => {
            Err("a route has one rewrite, and an earlier rule may have used it")
        }
        Action::Do(new @ Effect::Auth(_))
            if effects.iter().any(|it| matches!(it, Effect::Auth(_)) && it != new) =>
        {
            Err("a route has one list of users")
        }
        Action::Do(Effect::Auth(_)) if changes_header(effects, "authorization") => {
            Err("it tests what an earlier rule has changed")
        }
        _ => Ok(()),
    }
}

impl<'a> Walk<'a, '_> {
    /// Takes the step. Returns false if that ends the way.
    fn take(&mut self, at: &mut Position<'a>, step: &Step<'a>) -> Result<bool, TooMany> {
        match &step.action {
            Action::Do(effect) => at.effects.push(effect.clone()),
            Action::Allow => {
                at.next +=
                    at.steps[at.next..].iter().take_while(|it| it.stage == step.stage).count()
            }
            Action::UseBackend(backend) => self.enter(at, backend),
            Action::UseServer(name) => {
                return self.end(
                    at,
                    at.backend.map_or(Outcome::Nothing, |it| Outcome::Forward(it, Some(name))),
                );
            }
            Action::Answer(fields) => return self.end(at, Outcome::Answer(fields.clone())),
        }
        Ok(true)
    }

    fn enter(&mut self, at: &mut Position<'a>, backend: &'a Section) {
        (at.steps, at.next, at.backend) = ((self.backend_steps)(backend), 0, Some(backend));
    }

    fn end(&mut self, at: &Position<'a>, outcome: Outcome<'a>) -> Result<bool, TooMany> {
        self.ways.push(Way { tests: at.tests.clone(), effects: at.effects.clone(), outcome });
        self.forked[0] += usize::from(at.forks > 0);
        if self.forked[0] > MOST_FORKED_ROUTES || self.ways.len() > MOST_CHOICES {
            Err(TooMany)
        } else {
            Ok(false)
        }
    }

    /// Returns whether the way goes on past the step. Adds to `learnt` what it adds to `self.failed`.
    fn try_step(
        &mut self,
        at: &mut Position<'a>,
        step: &Step<'a>,
        learnt: &mut Vec<Test>,
    ) -> Result<bool, TooMany> {
        let goes_on = matches!(step.action, Action::Do(_) | Action::Allow);
        let all_tests = step.condition.0.concat();
        for choice in &step.condition.0 {
            let Some(mut open) = narrow(choice, &at.tests) else { continue };
            open.retain(|it| !self.failed.contains(&it.inverted()));
            if open.iter().any(|it| self.failed.contains(it)) {
                continue;
            }
            let is_large = at.tests.len() + open.len() > MOST_TESTS
                || goes_on && !open.is_empty() && !self.may_fork;
            let fits = if is_large {
                Err("with the other rules, it needs too many routes")
            } else {
                Ok(())
            };
            let relevant = if at.effects.is_empty() { &[][..] } else { choice };
            if let Err(reason) = fits.and(check_order(relevant, &step.action, &at.effects)) {
                self.report.lose(step.line, reason);
                return Ok(true);
            }
            if open.is_empty() {
                return self.take(at, step);
            }
            let mut fork = at.clone();
            fork.tests.extend(open.iter().cloned());
            fork.forks += usize::from(goes_on);
            if self.take(&mut fork, step)? {
                self.follow(fork)?;
            }
            if let [only] = open.as_slice()
                && self.failed.insert(only.clone())
            {
                learnt.push(only.clone());
            }
        }
        // A test that the sent request fails may hold for the changed one.
        if let Err(reason) = check_order(&all_tests, &Action::Allow, &at.effects) {
            self.report.lose(step.line, reason);
        }
        Ok(true)
    }

    fn follow(&mut self, mut at: Position<'a>) -> Result<(), TooMany> {
        let mut learnt = Vec::new();
        loop {
            self.forked[1] += usize::from(at.forks > 0);
            if at.forks > MOST_NESTED_FORKS || self.forked[1] > MOST_FORKED_STEPS {
                return Err(TooMany);
            }
            let steps = Rc::clone(&at.steps);
            at.next += 1;
            let goes_on = match (steps.get(at.next - 1), at.backend, self.default) {
                (Some(step), ..) => self.try_step(&mut at, step, &mut learnt)?,
                (None, Some(backend), _) => self.end(&at, Outcome::Forward(backend, None))?,
                (None, None, None) => self.end(&at, Outcome::Nothing)?,
                (None, None, Some(default)) => {
                    self.enter(&mut at, default);
                    true
                }
            };
            if !goes_on {
                learnt.iter().for_each(|test| _ = self.failed.remove(test));
                return Ok(());
            }
        }
    }
}

/// Uses the listener's own X-Forwarded-For if it can stand for that of every backend.
fn lift_forward_for<'a>(
    front: &mut Program<'a>,
    backends: &BTreeMap<usize, Program<'a>>,
) -> Option<&'a Line> {
    let of_backend = |it: &Program<'a>| {
        ForwardFor::together(front.forward_for.as_ref(), it.forward_for.as_ref())
    };
    let mut each = backends.values().map(of_backend);
    let ForwardFor { line, header, except, only_if_missing } = &each.next()??;
    let is_same = |it: Option<ForwardFor>| {
        it.is_some_and(|it| (&it.header, &it.except, it.only_if_missing) == (header, except, false))
    };
    let effects = backends.values().chain([&*front]).flat_map(|it| &it.steps);
    let is_touched = effects.into_iter().any(|it| matches!(&it.action, Action::Do(effect) if changes_header(std::slice::from_ref(effect), header)));
    if is_touched
        || *only_if_missing
        || !header.eq_ignore_ascii_case("x-forwarded-for")
        || !each.all(is_same)
    {
        return None;
    }

    set!(front.fields, "insert_headers": serde_json::json!({"X-Forwarded-For": true}), "forwarded_for_except": except);
    Some(*line)
}

/// The ways through `front`, in order. The last has no tests. `read` gives a backend's rules.
pub fn routes<'a>(
    front: &mut Program<'a>,
    default: Option<&'a Section>,
    mut read: impl FnMut(&'a Section, &mut Report<'a>) -> Program<'a>,
    report: &mut Report<'a>,
) -> Vec<Way<'a>> {
    let named = front.steps.iter().filter_map(|it| {
        if let Action::UseBackend(backend) = it.action { Some(backend) } else { None }
    });
    let mut backends = BTreeMap::new();
    for backend in named.chain(default) {
        backends.entry(backend.heading.index).or_insert_with(|| read(backend, report));
    }
    let lifted = lift_forward_for(front, &backends);
    lifted.inspect(|line| {
        report.differs(
            line,
            "the client's address joins any X-Forwarded-For that it sent, in one line",
        )
    });
    let with_forward_for = |(index, program): (usize, Program<'a>)| {
        let forward_for =
            ForwardFor::together(front.forward_for.as_ref(), program.forward_for.as_ref())
                .filter(|_| lifted.is_none());
        let mut steps = program.steps.clone();
        steps.extend(forward_for.and_then(|it| it.step()));
        steps.sort_by_key(|step| step.stage);
        (index, Rc::from(steps))
    };
    let backends: HashMap<_, Rc<[_]>> = backends.into_iter().map(with_forward_for).collect();
    let mut backend_steps =
        |section: &Section| backends.get(&section.heading.index).cloned().unwrap_or_default();
    // In a `listen` section, these belong to its own backend, which reads them again.
    let steps: Rc<[_]> = front
        .steps
        .iter()
        .filter(|it| !matches!(it.action, Action::UseServer(_)))
        .cloned()
        .collect();
    for step in steps.iter().filter(|it| {
        (Stage::Connection..=Stage::Content).contains(&it.stage)
            && matches!(it.action, Action::Answer(_))
    }) {
        report.differs(step.line, "an HTTP listener answers these clients with 403, and a TCP one closes once it has accepted");
    }
    let start = Position {
        steps,
        next: 0,
        backend: None,
        tests: Vec::new(),
        effects: Vec::new(),
        forks: 0,
    };
    for may_fork in [true, false] {
        let mut walk = Walk {
            backend_steps: &mut backend_steps,
            default,
            may_fork,
            failed: HashSet::new(),
            forked: [0; 2],
            ways: Vec::new(),
            report: Report::default(),
        };
        if walk.follow(start.clone()).is_ok() {
            report.merge(&walk.report);
            return walk.ways;
        }
    }
    let lines =
        start.steps.iter().chain(backends.values().flat_map(|it| it.iter())).map(|it| it.line);
    lines.take(1).for_each(|line| {
        report.endanger(
            line,
            "with the other rules, it needs too many routes",
            "no rule of its frontend would apply",
        )
    });
    Vec::new()
}
