//! Conditions, as a choice between sets of tests that must all hold.

use lbctl_api::model::{CompareType, RuleType};
use lbctl_api::value::Port;
use serde_json::{Value, json};

/// A route may have 50 rules.
pub const MOST_TESTS: usize = 40;
pub const MOST_CHOICES: usize = 20_000;
/// What two lists may multiply to.
const MOST_PAIRS: usize = 1000;
const TOO_LARGE: &str = "its condition needs too many routes or rules";

/// What is known of every request to one listener.
#[derive(Clone, Copy)]
pub struct Place {
    pub is_http: bool,
    pub ends_tls: bool,
    /// None if a PROXY header says which port the client asked for.
    pub port: Option<Port>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// The part of a request that a rule looks at, and any key.
    Rule(RuleType, Option<String>, CompareType),
    /// The value names a userlist.
    LoggedIn,
    /// The value is a number of requests.
    RateAbove,
    /// The client has begun a TLS handshake that is passed through.
    Hello,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Test {
    pub subject: Subject,
    pub value: String,
    pub is_inverted: bool,
}

impl Test {
    pub fn new(
        kind: RuleType,
        key: Option<&str>,
        compare: CompareType,
        value: impl Into<String>,
    ) -> Self {
        Self {
            subject: Subject::Rule(kind, key.map(String::from), compare),
            value: value.into(),
            is_inverted: false,
        }
    }

    pub fn inverted(&self) -> Self {
        Self { is_inverted: !self.is_inverted, ..self.clone() }
    }

    pub fn kind(&self) -> Option<RuleType> {
        if let Subject::Rule(kind, ..) = self.subject { Some(kind) } else { None }
    }

    pub fn rule(&self) -> Option<Value> {
        let Subject::Rule(kind, key, compare) = &self.subject else { return None };
        Some(
            json!({"type": kind, "key": key, "compare_type": compare, "value": self.value, "invert": self.is_inverted}),
        )
    }

    /// Whether `other` holds, where that follows from this test holding.
    pub fn decides(&self, other: &Self) -> Option<bool> {
        use CompareType::*;
        if (&self.subject, &self.value) == (&other.subject, &other.value) {
            return Some(self.is_inverted == other.is_inverted);
        }
        let (Subject::Rule(kind, _, known), Subject::Rule(other_kind, _, asked)) =
            (&self.subject, &other.subject)
        else {
            return None;
        };
        // A request has only one of each of these.
        if self.is_inverted
            || kind != other_kind
            || ![RuleType::Host, RuleType::Path, RuleType::Sni].contains(kind)
        {
            return None;
        }
        let (own, theirs) = (self.value.as_str(), other.value.as_str());
        let holds = match (known, asked) {
            (EqualTo, EqualTo) => false,
            (EqualTo, StartsWith) => own.starts_with(theirs),
            (EqualTo, EndsWith) => own.ends_with(theirs),
            (EqualTo, Contains) => own.contains(theirs),
            (StartsWith, StartsWith) if own.starts_with(theirs) => true,
            (StartsWith, StartsWith | EqualTo) if !theirs.starts_with(own) => false,
            _ => return None,
        };
        Some(holds != other.is_inverted)
    }
}

/// Holds if all tests of any one choice do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition(pub Vec<Vec<Test>>);

impl Condition {
    pub fn constant(holds: bool) -> Self {
        Self(if holds { vec![Vec::new()] } else { Vec::new() })
    }

    pub fn any(tests: impl IntoIterator<Item = Test>) -> Self {
        Self(tests.into_iter().map(|test| vec![test]).collect())
    }

    pub fn as_constant(&self) -> Option<bool> {
        (self.0.is_empty() || self.0.iter().any(Vec::is_empty)).then_some(!self.0.is_empty())
    }

    pub fn or(mut self, other: Self) -> Result<Self, String> {
        self.0.extend(other.0);
        if self.0.len() > MOST_CHOICES { Err(TOO_LARGE.into()) } else { Ok(self) }
    }

    pub fn and(&self, other: &Self) -> Result<Self, String> {
        if self.0.len().min(other.0.len()) > 1 && self.0.len() * other.0.len() > MOST_PAIRS {
            return Err(TOO_LARGE.into());
        }
        let pairs = self.0.iter().flat_map(|own| other.0.iter().map(move |theirs| (own, theirs)));
        let both: Vec<_> = pairs
            .filter_map(|(own, theirs)| Some([own.clone(), narrow(theirs, own)?].concat()))
            .collect();
        if both.iter().any(|it| it.len() > MOST_TESTS) {
            Err(TOO_LARGE.into())
        } else {
            Ok(Self(both))
        }
    }

    pub fn not(&self) -> Result<Self, String> {
        let fails = |choice: &Vec<Test>| Self::any(choice.iter().map(Test::inverted));
        self.0.iter().try_fold(Self::constant(true), |all, choice| all.and(&fails(choice)))
    }
}

/// The tests that are still open when `known` hold. None if one of them must fail.
pub fn narrow(tests: &[Test], known: &[Test]) -> Option<Vec<Test>> {
    let mut open = Vec::new();
    for test in tests {
        match known.iter().find_map(|it| it.decides(test)) {
            Some(false) => return None,
            Some(true) => {}
            None => open.push(test.clone()),
        }
    }
    Some(open)
}
