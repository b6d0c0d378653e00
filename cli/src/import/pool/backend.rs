//! Reads the settings of a backend, and puts its pool together.

use indexmap::IndexMap;
use lbctl_api::value::*;
use serde_json::{Value, json};

use super::checks::Check;
use super::persistence;
use super::servers::{Options, Server, ServerPort};
use crate::import::context::Context;
use crate::import::danger::UNFIT;
use crate::import::entries::{Entry, Names, set};
use crate::import::keywords::{NO_FIELD, Part, is_http, part, serves_stats};
use crate::import::pages::{self, PageFiles};
use crate::import::read::words::{self, checked, number, timeout};
use crate::import::read::{Line, Section};
use crate::import::report::Report;

pub struct Backend<'a> {
    pub section: &'a Section,
    pub is_http: bool,
    pub rules: Vec<&'a Line>,
    /// Whether it is there only to serve HAProxy's own pages.
    pub is_stats: bool,
    /// Whether no pool can stand for it, so that it is kept whole in HAProxy's words.
    pub is_raw: bool,
    pub timeout_server: Timeout,
    pub pages: PageFiles,
    pub extra: Vec<String>,
    pub report: Report<'a>,
    fields: Entry,
    servers: Vec<Server<'a>>,
    is_consistent: bool,
}

fn algorithm(words: &[&str]) -> Result<(Algorithm, Option<CookieName>), String> {
    let argument = |word: &str, name: &str| {
        Some(word.strip_prefix(name)?.strip_prefix('(')?.strip_suffix(')')?.to_owned())
    };
    let keyed = |algorithm, key: &str| Ok((algorithm, Some(checked(key)?)));
    Ok((
        match words {
            [] | ["roundrobin" | "static-rr"] => Algorithm::RoundRobin,
            ["leastconn"] => Algorithm::LeastConnections,
            ["first"] => Algorithm::First,
            ["random" | "random(2)"] => Algorithm::Random,
            ["source"] => Algorithm::SourceIp,
            ["uri"] | ["uri", "path-only"] => Algorithm::Path,
            ["url_param", name] => return keyed(Algorithm::Query, name),
            [word] => return keyed(Algorithm::Header, &argument(word, "hdr").ok_or(NO_FIELD)?),
            ["hash", word] => {
                return keyed(Algorithm::Cookie, &argument(word, "req.cook").ok_or(NO_FIELD)?);
            }
            _ => return Err(NO_FIELD.into()),
        },
        None,
    ))
}

impl<'a> Backend<'a> {
    /// `is_behind_http` says that an HTTP frontend feeds it.
    pub fn read(section: &'a Section, is_behind_http: bool, context: &Context<'a>) -> Self {
        let lines = context.config.lines(section);
        let of = |wanted: Part| {
            lines.iter().copied().filter(|it| part(it) == wanted).collect::<Vec<_>>()
        };
        let none = Timeout::from_millis(0);
        let mut back = Self {
            section,
            is_http: is_behind_http || is_http(&lines),
            rules: of(Part::Rule),
            is_stats: section.own.iter().any(serves_stats)
                && lines.iter().all(|it| !it.word(0).starts_with("server")),
            is_raw: false,
            timeout_server: none,
            pages: PageFiles::new(),
            extra: Vec::new(),
            report: Report::default(),
            fields: Entry::new(),
            servers: Vec::new(),
            is_consistent: false,
        };
        set!(back.fields, "timeout_member_connect": none);
        let (sticks, settings): (Vec<_>, Vec<_>) =
            lines.iter().copied().partition(|it| it.word(0) == "stick");
        back.read_servers(&of(Part::Server), &of(Part::Check), context);
        let has_backups = back
            .servers
            .iter()
            .filter(|it| it.options.member.get("backup") == Some(&json!(true)))
            .count()
            > 1;
        set!(back.fields, "first_backup_only": has_backups);
        for line in settings {
            match part(line) {
                Part::Ours(note) => back.report.replace(line, note),
                Part::Backend | Part::Both => back
                    .take(line, context)
                    .unwrap_or_else(|why| back.give_up(&[line], &why, context)),
                _ => {}
            }
        }
        if !sticks.is_empty() {
            let table = lines.iter().copied().find(|it| it.word(0) == "stick-table");
            match persistence::stick(&sticks, table) {
                Ok(_) if back.fields.contains_key("session_persistence") => {
                    back.give_up(
                        &[Vec::from_iter(table), sticks].concat(),
                        "a pool has one kind of persistence",
                        context,
                    );
                }
                Ok(fields) => back.fields.extend(fields),
                Err(why) => back.give_up(&[Vec::from_iter(table), sticks].concat(), &why, context),
            }
        }
        back.settle(&lines);
        back
    }

    /// Keeps the lines as extra ones if that is allowed, and else loses them.
    fn give_up(&mut self, lines: &[&'a Line], reason: &str, context: &Context) {
        match crate::import::extra::plain_lines(lines).filter(|_| context.allows_extra) {
            Some(texts) => {
                self.extra.extend(texts);
                lines.iter().for_each(|line| self.report.keep_as_extra(line));
            }
            None => lines.iter().for_each(|line| self.report.lose(line, reason)),
        }
    }

    /// Fills in what follows from the lines together.
    fn settle(&mut self, lines: &[&'a Line]) {
        set!(self.fields, "timeout_member_data": self.timeout_server);
        let find = |keyword: &str| lines.iter().copied().find(|it| it.word(0) == keyword);
        let algorithm =
            self.fields.get("lb_algorithm").and_then(|it| it.as_str()?.parse::<Algorithm>().ok());
        if algorithm.is_some_and(Algorithm::is_hash) {
            set!(self.fields, "static_hash": !self.is_consistent);
            if let Some(line) = find("hash-type").filter(|_| self.is_consistent) {
                self.report.differs(
                    line,
                    "the members get new places on the ring, so most clients move once",
                );
            }
        }
        if self.is_http && self.fields.contains_key("retries") {
            self.fields.entry("retry_on").or_insert(json!([RetryOn::ConnFailure]));
        }
        let redispatches =
            lines.iter().any(|it| it.word(0) == "redispatch" || it.word(1) == "redispatch");
        if !redispatches && self.servers.len() > 1 {
            let how =
                "if connecting to a member fails, another is tried, as with `option redispatch`";
            self.report.differs(&self.section.heading, how);
        }
    }

    fn take(&mut self, line: &'a Line, context: &Context) -> Result<(), String> {
        let is_http = self.is_http;
        match line.parts()?.as_slice() {
            ["mode", "http" | "tcp"]
            | ["enabled" | "redispatch"]
            | ["option", "redispatch", ..]
            | ["dynamic-cookie-key", _] => {}
            // The frontend has a field for these.
            ["option", "http-keep-alive" | "http-buffer-request"]
                if !self.section.owns(line) || self.section.heading.word(0) == "listen" => {}
            ["option", "http-keep-alive"] => {}
            ["disabled"] => set!(self.fields, "admin_state_up": false),
            ["balance", words @ ..] => match algorithm(words)? {
                (algorithm, _)
                    if !is_http && (algorithm.has_key() || algorithm == Algorithm::Path) =>
                {
                    self.report.note(line, "HAProxy falls back on round robin in TCP mode");
                }
                (algorithm, key) => set!(self.fields, "lb_algorithm": algorithm, "hash_key": key),
            },
            ["hash-type", "consistent", ..] => self.is_consistent = true,
            ["hash-type", "map-based"] | ["hash-type", "map-based", "sdbm"] => {}
            ["timeout", "server" | "srvtimeout", time] | ["srvtimeout", time] => {
                self.timeout_server = timeout(time)?
            }
            ["timeout", "connect" | "contimeout", time] | ["contimeout", time] => {
                set!(self.fields, "timeout_member_connect": timeout(time)?)
            }
            ["timeout", "queue", time] => set!(self.fields, "timeout_queue": timeout(time)?),
            ["timeout", "tunnel", time] => set!(self.fields, "timeout_tunnel": timeout(time)?),
            ["timeout", "server-fin", time] => {
                set!(self.fields, "timeout_member_fin": timeout(time)?)
            }
            ["retries", count] => {
                set!(self.fields, "retries": Some(number::<u16>(count)?.min(1000)).filter(|it| *it != 3))
            }
            ["option", "allbackups"] => set!(self.fields, "first_backup_only": false),
            ["option", "tcpka" | "srvtcpka"] => set!(self.fields, "tcp_keepalive": true),
            ["option", "prefer-last-server"] => set!(self.fields, "prefer_last_member": is_http),
            ["option", "abortonclose"] => set!(self.fields, "abort_on_close": true),
            ["option", "httpclose" | "forceclose" | "http-server-close"]
            | ["retry-on" | "http-reuse" | "cookie" | "errorfile" | "errorfiles", ..]
                if !is_http => {}
            ["option", mode @ ("httpclose" | "forceclose" | "http-server-close")] => {
                set!(self.fields, "connection_reuse": ConnectionReuse::Close);
                if *mode != "http-server-close"
                    && self.section.owns(line)
                    && self.section.heading.word(0) == "backend"
                {
                    self.report.differs(line, "only the member's connection closes, unless the frontend has this line too");
                }
            }
            ["http-reuse", when] => {
                let when = json!(checked::<ConnectionReuse>(when)?);
                self.fields.entry("connection_reuse").or_insert(when);
            }
            ["retry-on", "none"] => set!(self.fields, "retries": 0),
            ["retry-on", reasons @ ..] => {
                set!(self.fields, "retry_on": reasons.iter().map(|it| checked(it)).collect::<Result<Vec<RetryOn>, _>>()?)
            }
            ["cookie", words @ ..] if words.contains(&"dynamic") => {
                self.fields.extend(persistence::cookie(words)?);
                self.report.differs(line, "the cookie gets new values, so clients may move once");
            }
            ["cookie", words @ ..]
                if self.servers.iter().any(|it| it.options.member.contains_key("cookie")) =>
            {
                self.fields.extend(persistence::cookie(words)?);
            }
            ["cookie", ..] => {
                self.report.note(line, "it keeps no client anywhere, since no server has a cookie")
            }
            words @ ["errorfile" | "errorfiles", ..] => {
                pages::take(&mut self.pages, words, context)?
            }
            _ => return Err(NO_FIELD.into()),
        }
        Ok(())
    }

    fn read_servers(&mut self, lines: &[&'a Line], check_lines: &[&'a Line], context: &Context) {
        let (mut defaults, mut report, mut checking) =
            (Options::new(context), Report::default(), Report::default());
        let mut check = Check::read(self.section, check_lines, &mut checking);
        let keeps_check = checking.has_losses() && context.allows_extra;
        if keeps_check {
            checking = Report::default();
            check = Check::read(self.section, &[], &mut checking);
        }
        let mut found = Vec::new();
        for &line in lines {
            let read = match line.word(0) {
                "default-server" => line
                    .parts()
                    .and_then(|words| defaults.take(&mut words.into_iter().skip(1), context)),
                _ => Server::read(line, &defaults, context, &mut report).and_then(|it| {
                    if it.is_template() {
                        it.source(Port::new(1))?;
                    }
                    found.push((it.options.pool_fields(self.is_http, context)?, it));
                    Ok(())
                }),
            };
            let result =
                if line.word(0) == "default-server" { "" } else { ", so the server is left out" };
            read.unwrap_or_else(|reason| report.lose(line, reason + result));
        }
        let shared = found.first().map(|(fields, _)| fields.clone());
        let unknown = found.first().map(|(_, it)| it.options.unknown.clone()).unwrap_or_default();
        let keeps_unknown =
            context.allows_extra && found.iter().all(|(_, it)| it.options.unknown == unknown);
        let mut monitor = None;
        for (fields, mut server) in found {
            let Server { line, options, .. } = &mut server;
            if Some(&fields) != shared.as_ref() {
                report.lose(line, "a pool's members share their TLS, PROXY and queue settings, so the server is left out");
                continue;
            }
            match options.unknown.as_slice() {
                [] => {}
                _ if keeps_unknown => report.keep_as_extra(line),
                words if words.iter().any(|it| it == "agent-check" || it == "track") => {
                    report.endanger(
                        line,
                        format!("lbctl has no field for `{}`", words::join(words)),
                        UNFIT,
                    );
                }
                words => {
                    report.lose(line, format!("lbctl has no field for `{}`", words::join(words)))
                }
            }
            if options.probe.is_on {
                options.member.extend(check.port.map(|port| ("monitor_port".into(), json!(port))));
                match check.monitor(line, options, context, &mut report) {
                    Err(reason) => report.endanger(line, reason, UNFIT),
                    Ok(own) => compare_checks(
                        line,
                        monitor.get_or_insert_with(|| own.clone()),
                        &own,
                        &mut report,
                    ),
                }
            }
            self.servers.push(server);
        }
        if monitor.is_some() {
            for server in self.servers.iter().filter(|it| !it.options.probe.is_on) {
                report.lose(
                    server.line,
                    "a monitor checks all of a pool's members, so this one is checked too",
                );
            }
            self.report.merge(&checking);
            if keeps_check {
                self.give_up(check_lines, NO_FIELD, context);
            }
        }
        if keeps_unknown && !unknown.is_empty() {
            self.extra.push(format!("default-server {}", words::join(&unknown)));
        }
        self.is_raw =
            context.allows_extra && report.has_losses() && lines.iter().all(|it| it.flaw.is_none());
        self.report.merge(&report);
        let plain = || Options::new(context).pool_fields(self.is_http, context).unwrap_or_default();
        self.fields.extend(shared.unwrap_or_else(plain));
        set!(self.fields, "monitor": monitor);
    }

    /// Whether a member's port depends on the listener's.
    pub fn follows_port(&self) -> bool {
        let has_own_ports =
            |it: &Server| matches!(it.source(None), Ok(MemberSource::Srv(_))) && it.is_template();
        self.servers.iter().any(|it| matches!(it.port, ServerPort::Offset(_)) && !has_own_ports(it))
    }

    pub fn has_server(&self, name: &str) -> bool {
        self.servers.iter().any(|it| it.line.word(1) == name)
    }

    /// The pool behind a listener on `port`. With `preferred`, that server gets all traffic while it is up.
    pub fn pool(
        &self,
        port: Option<Port>,
        preferred: Option<&str>,
        report: &mut Report<'a>,
    ) -> Entry {
        let (mut members, mut names) = (IndexMap::<_, Entry>::new(), Names::default());
        let (templates, servers): (Vec<_>, Vec<_>) =
            self.servers.iter().partition(|it| it.is_template());
        for Server { line, address, port: own, options } in servers {
            let shifted =
                |offset: i32| Port::new(u16::try_from(i32::from(port?.get()) + offset).ok()?);
            let Some(port) = (match *own {
                ServerPort::Fixed(port) => Some(port),
                ServerPort::Offset(offset) => shifted(offset),
            }) else {
                report.lose(line, "its port follows from a listener's, and none gives it one");
                continue;
            };
            let mut member = options.member.clone();
            let weight = |member: &Entry| member.get("weight").and_then(Value::as_u64).unwrap_or(1);
            match preferred {
                Some(name) if name == line.word(1) => {
                    set!(member, "backup": false, "weight": weight(&member).max(1))
                }
                Some(_) if weight(&member) == 0 || member.get("backup") == Some(&json!(true)) => {
                    continue;
                }
                Some(_) => set!(member, "backup": true),
                None => {}
            }
            if !self.fields.contains_key("sticky_cookie") {
                member.shift_remove("cookie");
            }
            set!(member, "name": names.unique(line.word(usize::from(line.word(0) == "server"))), "address": address, "protocol_port": port);
            if let Some(first) = members.get_mut(&(address, port)) {
                set!(first, "weight": (weight(first) + weight(&member)).min(256));
                report.differs(line, "a pool has each address once, so the first such member gets this one's weight too");
            } else {
                members.insert((address, port), member);
            }
        }
        let mut pool = self.fields.clone();
        let source = |it: &&Server| {
            it.source(if let ServerPort::Fixed(own) = it.port { Some(own) } else { port }).ok()
        };
        set!(pool, "discover": templates.iter().filter_map(source).collect::<indexmap::IndexSet<_>>());
        let first =
            templates.first().map(|it| &it.options.member).or(members.first().map(|it| it.1));
        let limit = first.and_then(|it| it.get("connection_limit").cloned());
        if members.values().all(|it| it.get("connection_limit") == limit.as_ref()) {
            members.values_mut().for_each(|it| drop(it.shift_remove("connection_limit")));
            set!(pool, "member_connection_limit": limit);
        }
        if preferred.is_some() {
            set!(pool, "first_backup_only": false);
        }
        set!(pool, "members": members.into_values().collect::<Vec<_>>());
        pool
    }
}

/// Reports how a server's `own` monitor differs from the one that its pool gets.
fn compare_checks<'a>(line: &'a Line, pools: &Entry, own: &Entry, report: &mut Report<'a>) {
    let is_timing = |key: &str| key.ends_with("delay") || key.starts_with("max_retries");
    let mut differing =
        pools.keys().chain(own.keys()).filter(|key| pools.get(*key) != own.get(*key)).peekable();
    if differing.peek().is_none() {
    } else if differing.all(|key| is_timing(key)) {
        report.differs(
            line,
            "it is checked as often, and rises and falls as soon, as the first server",
        );
    } else {
        report.lose(line, "a pool has one monitor, so it is checked as the first server is");
    }
}
