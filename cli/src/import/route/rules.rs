//! Reads a section's rules into steps.

use lbctl_api::model::RuleType;
use lbctl_api::value::{RateLimit, Timeout, UrlPath};

use super::acl::Acl;
use super::actions::{self, Action, Effect, Phase};
use super::conditions::{Conditions, split};
use super::formats::as_text;
use super::logic::{Condition, MOST_CHOICES, Place, Subject};
use super::program::{ForwardFor, Program, Stage, Step};
use super::users;
use crate::import::context::Context;
use crate::import::entries::set;
use crate::import::keywords::{LOGS, NO_FIELD};
use crate::import::read::words::{checked, millis, timeout};
use crate::import::read::{Config, Line, Section};
use crate::import::report::Report;

/// The backends that a frontend's rules name, and whether one of the rules computes a name.
pub fn backends_named<'a>(rules: &[&Line], config: &'a Config) -> (Vec<&'a Section>, bool) {
    let names = || rules.iter().filter(|it| it.word(0) == "use_backend").map(|it| it.word(1));
    (
        names().filter_map(|name| config.find("backend", name)).collect(),
        names().any(|it| it.contains('%')),
    )
}

struct Reader<'a, 'c> {
    conditions: Conditions<'a, 'c>,
    lines: &'c [&'a Line],
    is_frontend: bool,
    /// Whether the section is in HTTP mode. Its listener may be an HTTP one even if it is not.
    is_http: bool,
    /// How many routes the steps need at least.
    choices: usize,
    program: Program<'a>,
    report: &'c mut Report<'a>,
}

impl<'a> Reader<'a, '_> {
    fn push(
        &mut self,
        line: &'a Line,
        stage: Stage,
        condition: Condition,
        action: Action<'a>,
    ) -> Result<(), String> {
        let tests = || condition.0.iter().flatten();
        if tests().any(|it| it.kind().is_none()) {
            return Err("no route can test its condition".into());
        }
        if stage == Stage::Response && condition.as_constant().is_none() {
            return Err("a filter on responses takes no such condition".into());
        }
        let is_early = [Stage::Connection, Stage::Session].contains(&stage);
        if is_early && tests().any(|it| it.kind() != Some(RuleType::Source)) {
            return Err("only the client's address is known this early".into());
        }
        self.choices += condition.0.len();
        if self.choices > MOST_CHOICES {
            return Err("with the other rules, it needs too many routes".into());
        }
        self.program.steps.push(Step { line, stage, condition, action });
        Ok(())
    }

    fn auth(
        &mut self,
        line: &'a Line,
        words: &[&str],
        mut condition: Condition,
    ) -> Result<(), String> {
        let mut lists = Vec::new();
        for choice in &mut condition.0 {
            let at = choice.iter().position(|it| it.subject == Subject::LoggedIn && it.is_inverted);
            lists.push(
                choice.remove(at.ok_or("basic auth asks those who are not in one userlist")?).value,
            );
        }
        lists.dedup();
        let users = match lists.as_slice() {
            [] => return Ok(()),
            [list] => users::read(list, self.conditions.context.config)?,
            _ => return Err("basic auth takes one userlist".into()),
        };
        if words != ["realm", "Restricted"] {
            self.report.differs(line, "the realm is called Restricted");
        }
        self.push(line, Stage::Request, condition, Action::Do(Effect::Auth(users)))
    }

    /// Reads a denial of clients whose requests the section's own table counts.
    fn rate_limit(
        &mut self,
        line: &'a Line,
        action: &[&str],
        condition: &Condition,
    ) -> Result<(), String> {
        let is_tracking = |it: &&&Line| {
            it.words.ends_with(&["track-sc0".into(), "src".into()]) && it.index < line.index
        };
        let table = self
            .lines
            .iter()
            .find(|it| it.word(0) == "stick-table" && !it.words.contains(&"peers".into()));
        let period = table.and_then(|it| {
            it.words.iter().find_map(|word| word.split_once("http_req_rate(")?.1.split_once(')'))
        });
        let is_alone = self.is_frontend && !self.program.fields.contains_key("rate_limit");
        let skips = self
            .program
            .steps
            .iter()
            .any(|it| it.stage == Stage::Request && matches!(it.action, Action::Allow));
        match (condition.0.concat().as_slice(), self.lines.iter().find(is_tracking), period) {
            ([test], Some(_), Some((period, _)))
                if !test.is_inverted && is_alone && !skips && action.first() == Some(&"deny") =>
            {
                let limit: RateLimit = checked(&format!("{}/{}ms", test.value, millis(period)?))?;
                set!(self.program.fields, "rate_limit": limit);
                self.report.differs(line, "a client has this limit on each port; all requests count, IPv6 clients by /64, and the answer is 429");
                Ok(())
            }
            _ => {
                Err("a rate limit counts all requests of a listener, by the client's address"
                    .into())
            }
        }
    }

    /// Reads a `use_backend` that looks its backend up in a map.
    fn mapped_backends(
        &mut self,
        line: &'a Line,
        format: &str,
        condition: &Condition,
    ) -> Result<(), String> {
        let Context { config, host, .. } = self.conditions.context;
        let inside = format.strip_prefix("%[").and_then(|it| it.strip_suffix(")]"));
        let (sample, call) =
            inside.and_then(|it| it.rsplit_once(",map")).ok_or("a route's pool is not computed")?;
        let (method, arguments) = call.split_once('(').ok_or(NO_FIELD)?;
        let (file, default) =
            arguments.split_once(',').map_or((arguments, None), |(file, it)| (file, Some(it)));
        let entries = host.entries(file)?;
        let mut pairs: Vec<_> =
            entries.iter().filter_map(|it| it.split_once(char::is_whitespace)).collect();
        if method == "_beg" {
            pairs.sort_by_key(|(key, _)| std::cmp::Reverse(key.len()));
        }
        // A name that no backend has leads to the default one, past any later rule.
        let is_last =
            self.lines.iter().all(|it| it.word(0) != "use_backend" || it.index <= line.index);
        if default.is_none() && !is_last {
            return Err("a later rule follows it".into());
        }
        let find = |name: &str| {
            config
                .find("backend", name.trim())
                .map(Action::UseBackend)
                .ok_or(format!("no backend is named {name}"))
        };
        let mut steps = Vec::new();
        for (key, name) in pairs {
            let mut acl = Acl::of_sample(sample)?;
            (acl.method, acl.patterns) =
                (method.strip_prefix('_').unwrap_or("str").into(), vec![key.into()]);
            steps.push((
                condition.and(&self.conditions.test(line, &acl, self.report)?)?,
                find(name)?,
            ));
        }
        steps.extend(default.map(find).transpose()?.map(|action| (condition.clone(), action)));
        self.report
            .note(line, "each entry of the map is now a route: change them with `lbctl route`");
        steps
            .into_iter()
            .try_for_each(|(condition, action)| self.push(line, Stage::Choice, condition, action))
    }

    fn forward_for(&mut self, line: &'a Line, words: &[&str]) -> Result<(), String> {
        let mut found = ForwardFor {
            line,
            header: "X-Forwarded-For".into(),
            except: Vec::new(),
            only_if_missing: false,
        };
        let mut words = words.iter().copied();
        while let Some(word) = words.next() {
            match (word, if word == "if-none" { None } else { words.next() }) {
                ("if-none", _) => found.only_if_missing = true,
                ("header", Some(name)) => found.header = name.into(),
                ("except", Some(network)) => {
                    found.except = vec![checked(&super::acl::network(network)?)?]
                }
                _ => return Err(NO_FIELD.into()),
            }
        }
        actions::header(Phase::Request, "add-header", &found.header, "{client_ip}")?;
        self.program.forward_for = Some(found);
        Ok(())
    }

    /// Reads the lines that take no condition. Returns whether it is one of those.
    fn setting(&mut self, line: &'a Line, words: &[&str]) -> Result<bool, String> {
        let always = Condition::constant(true);
        let is_limited = || {
            self.lines.iter().any(|it| it.words.iter().any(|word| word.contains("_http_req_rate")))
        };
        match words {
            // These take effect only through other lines, which are judged by themselves.
            ["acl" | "stick-table" | "unique-id-format", ..]
            | ["timeout", "tarpit", _]
            | ["compression", "type" | "offload", ..]
            | ["filter", "compression"] => {}
            [.., "track-sc0", "src"] if is_limited() => {}
            ["capture" | "declare", ..]
            | ["http-request" | "http-response", "capture" | "set-log-level", ..]
            | ["tcp-request", "content", "capture", ..] => self.report.note(line, LOGS),
            ["tcp-request", "inspect-delay", time] if self.is_frontend && !self.is_http => {
                set!(self.program.fields, "timeout_tcp_inspect": timeout(time)?)
            }
            ["tcp-request", "inspect-delay", time] => drop::<Timeout>(timeout(time)?),
            ["option", "forwardfor", rest @ ..] => self.forward_for(line, rest)?,
            ["monitor-uri", _] if !self.is_frontend => {}
            ["monitor-uri", path] if !path.contains('?') => {
                set!(self.program.fields, "health_path": checked::<UrlPath>(path)?);
                self.report.differs(line, "the answer is 200 with the text ok, whatever the query");
            }
            ["compression", "algo", algorithms @ ..] if algorithms.contains(&"gzip") => {
                self.report
                    .differs(line, "lbd compresses with gzip, and has its own list of text types");
                self.push(line, Stage::Response, always, Action::Do(Effect::Compress))?;
            }
            ["unique-id-header", _] if !self.is_frontend => {}
            ["unique-id-header", name] => {
                self.report.differs(line, "the id is a UUID");
                let effect = actions::header(Phase::Request, "add-header", name, "{request_id}")?;
                self.push(line, Stage::Redirect, always, Action::Do(effect))?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn tcp_rule(&mut self, line: &'a Line, action: &[&str], when: &[&str]) -> Result<(), String> {
        let (stage, verb) = match action {
            ["connection", verb] => (Stage::Connection, *verb),
            ["session", verb] => (Stage::Session, *verb),
            ["content", verb] => (Stage::Content, *verb),
            _ => return Err(NO_FIELD.into()),
        };
        let is_later =
            |it: &&Line| it.index > line.index && it.words.get(..2) == line.words.get(..2);
        let changes_nothing =
            self.lines.iter().copied().filter(is_later).all(|it| it.word(2) == "accept");
        match verb {
            // All that it does is to wait for data, as the listener does where a route needs that.
            "accept" if changes_nothing => Ok(()),
            "accept" | "reject" | "silent-drop" => {
                let condition = self.conditions.read(line, when, self.report)?;
                if verb == "silent-drop" {
                    self.report.differs(line, "the client is told that it is refused");
                }
                self.push(
                    line,
                    stage,
                    condition,
                    if verb == "accept" {
                        Action::Allow
                    } else {
                        Action::Answer(actions::reject())
                    },
                )
            }
            _ => Err(NO_FIELD.into()),
        }
    }

    fn take(&mut self, line: &'a Line) -> Result<(), String> {
        let Conditions { context, place, .. } = self.conditions;
        let needs_http = ![
            "acl",
            "tcp-request",
            "tcp-response",
            "use_backend",
            "use-server",
            "stick-table",
            "filter",
            "force-persist",
            "ignore-persist",
        ]
        .contains(&line.word(0));
        if needs_http && !self.is_http {
            self.report.note(line, "HAProxy ignores it in TCP mode");
            return Ok(());
        }
        if line.word(0) == "acl" || line.word(0) == "use_backend" && !self.is_frontend {
            return Ok(());
        }
        if needs_http && !place.is_http {
            return Err("its listener is a TCP one, since it also leads to TCP backends".into());
        }
        let words = line.parts()?;
        if self.setting(line, &words)? {
            return Ok(());
        }
        let (action, when) = split(&words);
        if let ["tcp-request", action @ ..] = action {
            return self.tcp_rule(line, action, when);
        }
        let condition = self.conditions.read(line, when, self.report)?;
        let [response, after] = match self.is_frontend {
            true => [Phase::FrontendResponse, Phase::AfterFrontend],
            false => [Phase::BackendResponse, Phase::AfterBackend],
        };
        let is_rate = condition.0.iter().flatten().any(|it| it.subject == Subject::RateAbove);
        let (stage, action) = match action {
            // It never applies to this listener.
            _ if condition.as_constant() == Some(false) => return Ok(()),
            ["http-request", action @ ..] if is_rate => {
                return self.rate_limit(line, action, &condition);
            }
            ["http-request", "auth", words @ ..] => return self.auth(line, words, condition),
            ["http-request", action @ ..] => {
                (Stage::Request, actions::request_rule(line, action, place, context, self.report)?)
            }
            ["http-response", action @ ..] => {
                let effect = actions::header_rule(response, action, place)?;
                self.report.differs(
                    line,
                    "the proxy's own answers, such as errors and redirects, may be changed too",
                );
                (Stage::Response, Action::Do(effect))
            }
            ["http-after-response", action @ ..] => {
                (Stage::Response, Action::Do(actions::header_rule(after, action, place)?))
            }
            ["block"] => (Stage::Block, Action::Answer(actions::reject())),
            ["redirect", rest @ ..] => (
                Stage::Redirect,
                Action::Answer(actions::redirect(rest, |text| Ok(as_text(text)))?),
            ),
            ["use_backend", name] if name.contains('%') => {
                return self.mapped_backends(line, name, &condition);
            }
            ["use_backend", name] => (
                Stage::Choice,
                Action::UseBackend(
                    context.config.find("backend", name).ok_or("no backend has this name")?,
                ),
            ),
            ["use-server", _] => (Stage::Choice, Action::UseServer(line.word(1))),
            [keyword, ..] if keyword.starts_with("req") => {
                (Stage::Old, Action::Do(actions::old_rule(Phase::Request, action)?))
            }
            [keyword, ..] if keyword.starts_with("rsp") => {
                (Stage::Response, Action::Do(actions::old_rule(response, action)?))
            }
            _ => return Err(NO_FIELD.into()),
        };
        self.push(line, stage, condition, action)
    }
}

impl<'a> Program<'a> {
    /// `lines` are the rules of a frontend, or else of a backend. `is_http` is the section's own mode.
    pub fn read(
        lines: &[&'a Line],
        is_frontend: bool,
        is_http: bool,
        place: Place,
        context: &Context<'a>,
        report: &mut Report<'a>,
    ) -> Self {
        let conditions = Conditions::new(lines, place, context);
        let mut reader = Reader {
            conditions,
            lines,
            is_frontend,
            is_http,
            choices: 0,
            program: Self::default(),
            report,
        };
        for line in lines {
            reader.take(line).unwrap_or_else(|reason| reader.report.lose(line, reason));
        }
        let mut program = reader.program;
        program.steps.sort_by_key(|step| step.stage);
        program
    }
}
