//! Reads a backend's health check into a monitor.

use lbctl_api::value::*;

use super::servers::Options;
use crate::import::context::Context;
use crate::import::entries::{Entry, set};
use crate::import::keywords::NO_FIELD;
use crate::import::read::words::{checked, millis, number};
use crate::import::read::{Line, Section};
use crate::import::report::Report;
use crate::import::route::as_text;
use crate::import::tls::value;

/// An anonymous bind, and the start of the answer that it succeeded.
const LDAP: [&str; 2] =
    [r"send \x30\x0c\x02\x01\x01\x60\x07\x02\x01\x03\x04\x00\x80\x00", r"expect \x0a\x01\x00"];

/// What the check says and expects.
pub struct Check {
    kind: MonitorType,
    fields: Entry,
    host: Option<String>,
    headers: Vec<Header>,
    steps: Vec<CheckStep>,
    has_status: bool,
    /// Whether any rule has used the connection.
    has_begun: bool,
    has_sent: bool,
    /// The port of a `connect` rule.
    pub port: Option<Port>,
    connects_with_tls: bool,
}

/// Text as a check's field takes it.
fn payload(text: &str) -> Result<Payload, String> {
    let letter = |c: char| match c {
        '\r' | '\n' | '\t' | '\\' => c.escape_default().to_string(),
        _ if c.is_ascii_control() => format!(r"\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    checked(&text.chars().map(letter).collect::<String>())
}

fn binary(hex: &str) -> Result<Payload, String> {
    let pairs =
        hex.as_bytes().chunks(2).map(|pair| format!(r"\x{}", String::from_utf8_lossy(pair)));
    checked(&pairs.collect::<String>())
}

/// The statuses for which `passes` holds, as one range or as a list.
fn statuses(passes: impl Fn(u16) -> bool) -> Result<ExpectedCodes, String> {
    let all: Vec<_> = (100..=599).filter(|status| passes(*status)).collect();
    let text = match all.as_slice() {
        [first, .., last] if usize::from(last - first) == all.len() - 1 => {
            format!("{first}-{last}")
        }
        _ => all.iter().map(u16::to_string).collect::<Vec<_>>().join(","),
    };
    text.parse().map_err(|_| "the statuses that pass are neither one range nor a short list".into())
}

impl Check {
    fn header(&mut self, name: &str, text: &str) -> Result<(), String> {
        match name.to_lowercase().as_str() {
            "host" => self.host = Some(text.into()),
            // HAProxy closes after each check in any case.
            "connection" if text.eq_ignore_ascii_case("close") => {}
            _ => self.headers.push(checked(&format!("{name}={}", as_text(text)))?),
        }
        Ok(())
    }

    fn request(&mut self, words: &[&str]) -> Result<(), String> {
        let mut words = words.iter().copied();
        while let Some(key) = words.next() {
            match (key, value(key, &mut words)?) {
                ("meth", method) => {
                    set!(self.fields, "http_method": checked::<HttpMethod>(method)?)
                }
                ("uri", path) => set!(self.fields, "url_path": checked::<UrlPath>(path)?),
                ("ver", version) => {
                    let mut lines =
                        version.split("\r\n").flat_map(|it| it.split('\n')).map(str::trim);
                    let number =
                        lines.next().and_then(|it| it.strip_prefix("HTTP/")).ok_or(NO_FIELD)?;
                    set!(self.fields, "http_version": checked::<HttpVersion>(number)?);
                    for line in lines.filter(|it| !it.is_empty()) {
                        let (name, text) =
                            line.split_once(':').ok_or("a check has no field for a body")?;
                        self.header(name, text.trim())?;
                    }
                }
                ("hdr", name) => match value(key, &mut words)? {
                    text if text.contains('%') => {
                        return Err("a check's header is plain text".into());
                    }
                    text => self.header(name, text)?,
                },
                ("comment", _) => {}
                _ => return Err(format!("a check has no field for {key}")),
            }
        }
        Ok(())
    }

    fn expect_http(&mut self, words: &[&str]) -> Result<(), String> {
        let (is_inverted, words) =
            words.strip_prefix(&["!"]).map_or((false, words), |rest| (true, rest));
        match words {
            ["status" | "rstatus", _] if self.has_status => {
                return Err("a check has one set of statuses".into());
            }
            ["status", list] => {
                let range = |it: &str| {
                    it.split_once('-').map_or_else(
                        || Ok(number(it)?..=number(it)?),
                        |(a, b)| Ok(number(a)?..=number(b)?),
                    )
                };
                let ranges = list.split(',').map(range).collect::<Result<Vec<_>, String>>()?;
                set!(self.fields, "expected_codes": statuses(|it| ranges.iter().any(|range| range.contains(&it)) != is_inverted)?);
                self.has_status = true;
            }
            ["rstatus", regex] => {
                let regex = pcre2::bytes::Regex::new(regex).map_err(|error| error.to_string())?;
                let matches =
                    |status: u16| regex.is_match(status.to_string().as_bytes()).unwrap_or(false);
                set!(self.fields, "expected_codes": statuses(|it| matches(it) != is_inverted)?);
                self.has_status = true;
            }
            [kind @ ("string" | "rstring"), text]
                if !is_inverted
                    && !self.fields.contains_key("expect")
                    && (*kind == "string" || pcre2::escape(text) == *text) =>
            {
                set!(self.fields, "expect": payload(text)?);
            }
            _ => return Err(NO_FIELD.into()),
        }
        Ok(())
    }

    fn connect(&mut self, words: &[&str]) -> Result<(), String> {
        let mut words = words.iter().copied();
        if std::mem::replace(&mut self.has_begun, true) || !self.steps.is_empty() {
            return Err("a check makes one connection".into());
        }
        while let Some(word) = words.next() {
            match word {
                "default" | "linger" => {}
                "ssl" => self.connects_with_tls = true,
                "port" => self.port = Some(checked(value(word, &mut words)?)?),
                "comment" => drop(words.next()),
                _ => return Err(format!("a check has no field for {word}")),
            }
        }
        Ok(())
    }

    fn option<'a>(
        &mut self,
        line: &'a Line,
        words: &[&str],
        report: &mut Report<'a>,
    ) -> Result<(), String> {
        let steps =
            |steps: &[&str]| steps.iter().map(|it| checked(it)).collect::<Result<Vec<_>, _>>();
        match words {
            ["httpchk", request @ ..] => {
                self.kind = MonitorType::Http;
                match request {
                    [] => {}
                    [path] => self.request(&["uri", path])?,
                    [method, path] => self.request(&["meth", method, "uri", path])?,
                    // HAProxy reads no further.
                    [method, path, version, ..] => {
                        self.request(&["meth", method, "uri", path, "ver", version])?
                    }
                }
            }
            ["tcp-check"] => {}
            ["redis-check"] => {
                self.steps = steps(&[r"send *1\r\n$4\r\nPING\r\n", r"expect +PONG\r\n"])?
            }
            ["ldap-check"] => self.steps = steps(&LDAP)?,
            ["smtpchk"] => self.kind = MonitorType::Smtp,
            ["smtpchk", hello, name] => {
                self.steps = steps(&["match ^2", &format!(r"send {hello} {name}\r\n"), "match ^2"])?
            }
            ["ssl-hello-chk"] => {
                self.kind = MonitorType::TlsHello;
                report.differs(
                    line,
                    "the check makes a whole TLS handshake, and not only an SSLv3 hello",
                );
            }
            ["mysql-check"] => self.kind = MonitorType::Mysql,
            [name @ ("mysql-check" | "pgsql-check"), "user", user]
            | [name @ "mysql-check", "user", user, "post-41"] => {
                self.kind =
                    if *name == "mysql-check" { MonitorType::Mysql } else { MonitorType::Postgres };
                set!(self.fields, "user": checked::<Name>(user)?);
            }
            _ => return Err(NO_FIELD.into()),
        }
        Ok(())
    }

    fn take<'a>(&mut self, line: &'a Line, report: &mut Report<'a>) -> Result<(), String> {
        let mut parts = line.parts()?;
        if let Some(at) = parts.iter().skip(2).position(|word| *word == "comment") {
            parts.drain(at + 2..parts.len().min(at + 4));
        }
        match parts.as_slice() {
            ["timeout", "check", time] => {
                set!(self.fields, "timeout": Interval::from_millis(millis(time)?))
            }
            ["option", words @ ..] => self.option(line, words, report)?,
            [_, "comment", _] => {}
            ["http-check", "disable-on-404"] => set!(self.fields, "drain_on_404": true),
            [_, "connect", words @ ..] => self.connect(words)?,
            ["http-check", "send", ..] if self.has_sent => {
                return Err("a check sends one request".into());
            }
            ["http-check", step @ ("send" | "expect"), words @ ..] => {
                (self.has_begun, self.has_sent) = (true, true);
                if *step == "send" { self.request(words)? } else { self.expect_http(words)? }
            }
            ["tcp-check", "send", text] => self.steps.push(CheckStep::Send(payload(text)?)),
            ["tcp-check", "send-binary", hex] => self.steps.push(CheckStep::Send(binary(hex)?)),
            ["tcp-check", "expect", "string", text] => {
                self.steps.push(CheckStep::Expect(payload(text)?))
            }
            ["tcp-check", "expect", "binary", hex] => {
                self.steps.push(CheckStep::Expect(binary(hex)?))
            }
            ["tcp-check", "expect", "rstring", regex] => {
                let regex = regex.replace('\r', r"\r").replace('\n', r"\n");
                self.steps.push(checked(&format!("match {regex}"))?);
            }
            _ => return Err(NO_FIELD.into()),
        }
        Ok(())
    }

    pub fn read<'a>(section: &Section, lines: &[&'a Line], report: &mut Report<'a>) -> Self {
        let mut check = Self {
            kind: MonitorType::Tcp,
            fields: Entry::new(),
            host: None,
            headers: Vec::new(),
            steps: Vec::new(),
            has_status: false,
            has_begun: false,
            has_sent: false,
            port: None,
            connects_with_tls: false,
        };
        let option = lines.iter().find(|line| line.word(0) == "option");
        let family = match option.map(|line| line.word(1)) {
            Some("httpchk") => "http-check",
            Some("tcp-check") => "tcp-check",
            Some("external-check") => "external-check",
            _ => "",
        };
        // A section that has any line of a check inherits none of the rules.
        let has_own =
            lines.iter().any(|it| section.owns(it) && [family, "option"].contains(&it.word(0)));
        for &line in option.into_iter().chain(lines.iter().filter(|it| it.word(0) != "option")) {
            let is_rule = line.word(0).ends_with("-check");
            let is_flag = ["disable-on-404", "send-state"].contains(&line.word(1));
            if is_rule && line.word(0) != family {
                report.note(line, "HAProxy ignores it without the option for its kind of check");
            } else if is_rule && has_own && !section.owns(line) && !is_flag {
            } else if let Err(reason) = check.take(line, report) {
                report.lose(line, reason);
            }
        }
        check
    }

    /// `line` is that of the server whose `options` these are.
    pub fn monitor<'a>(
        &self,
        line: &'a Line,
        options: &Options,
        context: &Context,
        report: &mut Report<'a>,
    ) -> Result<Entry, String> {
        let (probe, mut fields, mut kind) = (&options.probe, options.timing.clone(), self.kind);
        // A check that goes elsewhere than the traffic takes on neither its TLS nor its PROXY header.
        let is_apart = probe.is_apart || self.port.is_some();
        let uses_tls =
            self.connects_with_tls || probe.uses_tls.unwrap_or(options.uses_tls && !is_apart);
        let is_proxied = options.proxy_protocol.is_some();
        let sends_header = probe.sends_proxy_header || is_proxied && !is_apart;
        let is_plain = is_proxied && !sends_header || options.uses_tls && !uses_tls;
        if sends_header && (is_plain || !is_proxied) {
            return Err(
                "a check sends a PROXY header only if it goes the way that traffic does".into()
            );
        }
        if uses_tls && !options.uses_tls && options.verifies(context) && !self.connects_with_tls {
            return Err("a check verifies certificates only in a pool that uses TLS".into());
        }
        kind = match kind {
            MonitorType::Http if uses_tls => MonitorType::Https,
            _ if !uses_tls || options.uses_tls && !is_plain => kind,
            MonitorType::Tcp | MonitorType::TlsHello if self.steps.is_empty() => {
                MonitorType::TlsHello
            }
            _ => return Err("this kind of check uses TLS only if the pool does".into()),
        };
        if kind.is_http() {
            let is_body_only = self.fields.contains_key("expect");
            set!(fields, "http_method": HttpMethod::Options, "expected_codes": if is_body_only { "100-599" } else { "200-399" });
        }
        fields.extend(self.fields.clone());
        set!(fields, "type": kind, "plain": is_plain, "steps": self.steps, "headers": self.headers);
        let has_host = fields.get("http_version").is_some_and(|it| *it == "1.1");
        let name = self.host.as_deref().or(probe.server_name.as_deref().filter(|_| kind.is_http()));
        let bare = name.map(|it| it.split(':').next().unwrap_or(it));
        if let Some(bare) = bare {
            set!(fields, "domain_name": checked::<DomainName>(bare)?, "http_version": HttpVersion::V1_1);
        }
        if (has_host || bare.is_some())
            && (!has_host || bare != self.host.as_deref() || bare.is_none())
        {
            let host = bare.unwrap_or("the listener's address, or localhost");
            report.differs(line, format!("the check is HTTP/1.1, with {host} as its Host"));
        }
        if uses_tls && bare != probe.server_name.as_deref() {
            report
                .differs(line, "the check's SNI is its Host, or else the name that traffic sends");
        }
        Ok(fields)
    }
}
