//! Reads the settings of a frontend, which hold whatever their order.

use lbctl_api::value::Timeout;

use super::context::Context;
use super::entries::{Entry, set};
use super::global::connection_limit;
use super::keywords::{NO_FIELD, Part, is_http, part};
use super::pages::{self, PageFiles};
use super::read::words::timeout;
use super::read::{Line, Section, SectionKind};
use super::report::Report;

pub struct Frontend<'a> {
    pub section: &'a Section,
    pub is_http: bool,
    pub is_disabled: bool,
    pub binds: Vec<&'a Line>,
    pub rules: Vec<&'a Line>,
    pub default_backend: Option<&'a Section>,
    /// Whether each request gets a member connection of its own.
    pub closes_members: bool,
    pub timeout_client: Timeout,
    pub pages: PageFiles,
    pub fields: Entry,
    /// Those that only an HTTP listener has.
    pub http_fields: Entry,
    pub unknown: Vec<(&'a Line, String)>,
}

impl<'a> Frontend<'a> {
    pub fn read(section: &'a Section, context: &Context<'a>, report: &mut Report<'a>) -> Self {
        let lines = context.config.lines(section);
        let has_address = !["", "from"].contains(&section.heading.word(2));
        let mut front = Self {
            section,
            is_http: is_http(&lines),
            is_disabled: false,
            binds: has_address.then_some(&section.heading).into_iter().collect(),
            rules: Vec::new(),
            default_backend: (section.kind == SectionKind::Listen).then_some(section),
            closes_members: false,
            timeout_client: Timeout::from_millis(0),
            pages: PageFiles::new(),
            fields: Entry::new(),
            http_fields: Entry::new(),
            unknown: Vec::new(),
        };
        set!(front.fields, "connection_limit": context.global.connection_limit);
        for &line in &lines {
            match part(line) {
                Part::Bind => front.binds.push(line),
                Part::Rule => front.rules.push(line),
                Part::Ours(note) => report.replace(line, note),
                Part::Frontend | Part::Both => {
                    front
                        .take(line, context)
                        .unwrap_or_else(|reason| front.unknown.push((line, reason)));
                }
                Part::Backend | Part::Server | Part::Check => {}
            }
        }
        let last_log = lines
            .iter()
            .rfind(|it| it.word(0) == "log" || it.word(0) == "no" && it.word(1) == "log");
        let logs = last_log.is_some_and(|it| {
            it.word(0) == "log" && (it.word(1) != "global" || context.global.has_log)
        });
        let logs_all = logs && lines.iter().all(|it| it.word(1) != "dontlog-normal");
        set!(front.fields, "timeout_client_data": front.timeout_client, "access_log": logs_all);
        // Without these, HAProxy falls back on the client's timeout, and lbd on 10s.
        let request = front.http_fields.entry("timeout_request").or_insert(0.into()).clone();
        let idle = if request == 0 { front.timeout_client.millis().into() } else { request };
        front.http_fields.entry("timeout_keep_alive").or_insert(idle);
        front
    }

    fn take(&mut self, line: &Line, context: &Context<'a>) -> Result<(), String> {
        match line.parts()?.as_slice() {
            ["mode", "http" | "tcp"] | ["enabled"] | ["option", "http-keep-alive"] => {}
            ["disabled"] => self.is_disabled = true,
            ["maxconn", most] => {
                set!(self.fields, "connection_limit": connection_limit(most)?.or(context.global.connection_limit))
            }
            ["default_backend", name] => {
                self.default_backend =
                    Some(context.config.find("backend", name).ok_or("no backend has this name")?);
            }
            ["timeout", "client" | "clitimeout", time] | ["clitimeout", time] => {
                self.timeout_client = timeout(time)?
            }
            ["timeout", "client-fin", time] => {
                set!(self.fields, "timeout_client_fin": timeout(time)?)
            }
            ["timeout", "http-request", time] => {
                set!(self.http_fields, "timeout_request": timeout(time)?)
            }
            ["timeout", "http-keep-alive", time] => {
                set!(self.http_fields, "timeout_keep_alive": timeout(time)?)
            }
            ["option", "tcpka" | "clitcpka"] => set!(self.fields, "tcp_keepalive": true),
            ["option", "http-buffer-request"] => set!(self.http_fields, "buffer_requests": true),
            ["option", "http-server-close"] => self.closes_members = self.is_http,
            ["option", "httpclose" | "forceclose"] => {
                set!(self.http_fields, "close_connections": self.is_http)
            }
            words @ ["errorfile" | "errorfiles", ..] => {
                pages::take(&mut self.pages, words, context)?
            }
            _ => return Err(NO_FIELD.into()),
        }
        Ok(())
    }
}
