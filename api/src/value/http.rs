//! The values of HTTP filters: headers, rewrites, pages and passwords.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::string::{is_line, string};
use super::words::words;
use super::{BadValue, CookieName};

words!(Placeholder, "a named value" {
    /// The Host header as it was sent, with any port.
    Authority = "authority",
    ClientIp = "client_ip",
    ClientPort = "client_port",
    Host = "host",
    Method = "method",
    Path = "path",
    Port = "port",
    Query = "query",
    RequestId = "request_id",
    Scheme = "scheme",
});

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Part {
    Text(String),
    Value(Placeholder),
}

/// Text in which `{name}` stands for a [`Placeholder`], and `{{name}}` for `{name}` itself. Any other
/// brace is text.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    text: String,
    parts: Vec<Part>,
}

impl Template {
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// The word at the start of `text`, if `end` follows it, and what comes after that.
fn word_before<'a>(text: &'a str, end: &str) -> Option<(&'a str, &'a str)> {
    let (word, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_alphabetic() && !"-_".contains(c))?);
    Some((word, rest.strip_prefix(end)?)).filter(|_| !word.is_empty())
}

impl FromStr for Template {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if text.len() > 4096 || !is_line(text, 4096) {
            return Err(BadValue::new(
                text,
                "one line of text",
                "at most 4096 bytes, with no newline or other control character",
            ));
        }
        let (mut parts, mut literal, mut rest) = (Vec::new(), String::new(), text);
        while let Some((before, after)) = rest.split_once('{') {
            literal += before;
            if let Some((word, after)) =
                after.strip_prefix('{').and_then(|it| word_before(it, "}}"))
            {
                (literal, rest) = (format!("{literal}{{{word}}}"), after);
            } else if let Some((word, after)) = word_before(after, "}") {
                parts
                    .extend([Part::Text(std::mem::take(&mut literal)), Part::Value(word.parse()?)]);
                rest = after;
            } else {
                (literal, rest) = (literal + "{", after);
            }
        }
        parts.push(Part::Text(literal + rest));
        parts.retain(|part| *part != Part::Text(String::new()));
        Ok(Self { text: text.into(), parts })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.text)
    }
}

scalar!(Template, {"type": "string", "description": "text, with named values such as {host}"});
written_as_text!(Template);

/// `Name=value`
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub name: CookieName,
    pub value: Template,
}

impl FromStr for Header {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let pair = text.split_once(['=', ':']).filter(|(_, value)| !value.trim().is_empty());
        let (name, value) =
            pair.ok_or_else(|| BadValue::new(text, "a header with a value", "NAME=VALUE"))?;
        Ok(Self { name: name.trim().parse()?, value: value.trim_matches(' ').parse()? })
    }
}

impl fmt::Display for Header {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}={}", self.name, self.value)
    }
}

scalar!(Header, {"type": "string", "examples": ["X-Real-IP={client_ip}"]});
written_as_text!(Header);

/// `REGEX REPLACEMENT`: a path that matches is replaced as a whole.
#[derive(Clone, Debug, PartialEq)]
pub struct Rewrite {
    pub regex: String,
    /// `\1` to `\9` stand for the regex's groups.
    pub replacement: String,
}

impl Rewrite {
    pub fn compile(&self) -> Result<pcre2::bytes::Regex, pcre2::Error> {
        pcre2::bytes::Regex::new(&self.regex)
    }

    /// The text before the first group, and then each group's number with the text after it.
    pub fn pieces(&self) -> (&str, impl Iterator<Item = (Option<u32>, &str)>) {
        let mut pieces = self.replacement.split('\\');
        let group = |piece: &str| piece.chars().next()?.to_digit(10);
        (
            pieces.next().unwrap_or_default(),
            pieces.map(move |piece| (group(piece), piece.get(1..).unwrap_or_default())),
        )
    }
}

impl FromStr for Rewrite {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let refuse = |fix: &str| BadValue::new(text, "a rewrite", fix);
        let words: Vec<_> = text.split_ascii_whitespace().collect();
        let (&[regex, replacement], true) = (
            words.as_slice(),
            text.len() <= 1024 && words.concat().chars().all(|c| c.is_ascii_graphic()),
        ) else {
            return Err(refuse(
                r"REGEX REPLACEMENT in up to 1024 ASCII characters, such as '^/old/(.*) /new/\1'",
            ));
        };
        let replacement = (1..=9).fold(replacement.to_owned(), |text, group| {
            text.replace(&format!("${group}"), &format!("\\{group}"))
        });
        let rewrite = Self { regex: regex.into(), replacement };
        let groups = rewrite
            .compile()
            .map_err(|error| refuse(&format!("a PCRE regex ({error})")))?
            .captures_len();
        if rewrite
            .pieces()
            .1
            .any(|(group, _)| group.is_none_or(|number| number == 0 || number as usize >= groups))
        {
            return Err(refuse(
                r"a backslash only before the number of one of the regex's groups, as in \1",
            ));
        }
        if !rewrite.replacement.starts_with(['/', '\\']) || rewrite.replacement.contains(['?', '#'])
        {
            return Err(refuse("a replacement that begins with / or a group, and has no query"));
        }
        Ok(rewrite)
    }
}

impl fmt::Display for Rewrite {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}", self.regex, self.replacement)
    }
}

scalar!(Rewrite, {"type": "string", "examples": ["^/old/(.*) /new/\\1"]});
written_as_text!(Rewrite);

string!(
    /// The body of a response.
    Page,
    "a page",
    "text of at most 1,000,000 bytes",
    |text| text.len() <= 1_000_000 && !text.contains('\0')
);

impl Page {
    /// The status line and headers, and then the body, of a page that is a whole HTTP response.
    pub fn as_response(&self) -> Option<(&str, &str)> {
        let text = Some(self.as_str()).filter(|text| text.starts_with("HTTP/1."))?;
        let ends = ["\r\n\r\n", "\n\n"].into_iter().filter_map(|gap| text.split_once(gap));
        Some(ends.min_by_key(|(head, _)| head.len()).unwrap_or((text.trim_end(), "")))
    }

    pub fn content_type(&self) -> &'static str {
        match self.as_str().trim_start().chars().next() {
            Some('<') => "text/html; charset=utf-8",
            Some('{' | '[') => "application/json",
            _ => "text/plain; charset=utf-8",
        }
    }
}

/// One line of an htpasswd file.
#[derive(Clone, Debug, PartialEq)]
pub struct Credential {
    pub user: String,
    pub hash: String,
}

/// About how long one check of the hash takes. None if HAProxy cannot check it, or if that would take
/// too long: its thread serves nobody meanwhile.
fn cost(hash: &str) -> Option<Duration> {
    let micros = match *hash.split('$').collect::<Vec<_>>() {
        ["", "2a" | "2b" | "2y", cost, rest] if rest.len() == 53 => {
            75 << cost.parse::<u8>().ok().filter(|cost| (4..=12).contains(cost))?
        }
        ["", "5" | "6", rounds, _, _] => {
            rounds.strip_prefix("rounds=")?.parse().ok().filter(|rounds| *rounds <= 100_000)?
        }
        ["", "1" | "5" | "6", salt, rest] if rest.len() >= 22 && !salt.starts_with("rounds=") => {
            5000
        }
        _ => return None,
    };
    Some(Duration::from_micros(micros))
}

impl Credential {
    pub fn cost(&self) -> Duration {
        cost(&self.hash).unwrap_or_default()
    }
}

impl FromStr for Credential {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        // The line may hold a password, so no error quotes it.
        let Some((user, rest)) =
            text.split_once(':').filter(|(user, _)| !user.is_empty() && is_line(user, 255))
        else {
            return Err(BadValue::from_text(
                "a line has no user name; use USER:HASH, as `htpasswd -nB USER` prints it",
            ));
        };
        let hash = rest.split(':').next().unwrap_or_default().trim();
        if hash.len() > 255
            || !hash.chars().all(|c| c.is_ascii_alphanumeric() || "$./=".contains(c))
            || cost(hash).is_none()
        {
            return Err(BadValue::new(
                user,
                "a user with a hash that HAProxy can check",
                "`htpasswd -B` (bcrypt, at a cost up to 12) or `openssl passwd -6`",
            ));
        }
        Ok(Self { user: user.into(), hash: hash.into() })
    }
}

impl fmt::Display for Credential {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.user, self.hash)
    }
}

scalar!(Credential, {"type": "string", "description": "USER:HASH, as in an htpasswd file"});
written_as_text!(Credential);

string!(
    /// What a member's clients get as the value of the pool's cookie.
    CookieValue,
    "a cookie's value",
    "1 to 255 letters, digits or any of - _ . : + = /",
    |text| {
        (1..=255).contains(&text.len())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:+=/".contains(c))
    }
);

/// The ways to give a client its cookie. With none of them, members must set it.
pub const COOKIE_MODES: [&str; 3] = ["insert", "prefix", "rewrite"];

string!(
    /// One option of HAProxy's `cookie` line.
    CookieOption,
    "an option of a cookie",
    "insert, prefix, rewrite, indirect, nocache, postonly, preserve, httponly, secure, domain=NAME, maxidle=DURATION, maxlife=DURATION or attr=TEXT",
    |text| match text.split_once('=') {
        None => COOKIE_MODES.contains(&text)
            || ["indirect", "nocache", "postonly", "preserve", "httponly", "secure"].contains(&text),
        Some(("domain", name)) => super::string::is_dns_name(name.trim_start_matches('.')),
        Some(("maxidle" | "maxlife", time)) => {
            let digits = time.strip_suffix(['s', 'm', 'h', 'd']).unwrap_or(time);
            digits.parse::<u32>().is_ok_and(|number| number > 0)
        }
        Some(("attr", attribute)) => is_line(attribute, 255) && !attribute.contains(';'),
        Some(_) => false,
    }
);
