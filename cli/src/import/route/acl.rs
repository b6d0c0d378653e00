//! Reads one ACL: a fetch, its flags and its patterns.

use std::net::Ipv4Addr;

use lbctl_api::model::{CompareType, RuleType};
use lbctl_api::value::{Cidr, CookieName, Pattern};

use super::logic::{Condition, Place, Subject, Test};
use crate::import::host::Host;
use crate::import::read::words::{checked, number};
use crate::import::tls::value;

/// More patterns than this are joined into a regex, unless a map can look them up.
const MOST_SEPARATE: usize = 4;
const LONGEST_REGEX: usize = 200;
/// A rule takes this many networks or methods.
const MOST_IN_A_RULE: usize = 20;
const LOOSE_HOST: &str = "the host matches in any letter case, and with any port";

pub struct Acl {
    pub fetch: String,
    pub argument: String,
    /// As `-m` names it.
    pub method: String,
    pub ignores_case: bool,
    pub patterns: Vec<String>,
    /// Whether converters take the port off a host.
    drops_port: bool,
}

pub fn network(pattern: &str) -> Result<String, String> {
    let dotted = pattern
        .split_once('/')
        .and_then(|(ip, mask)| Some((ip, mask.parse::<Ipv4Addr>().ok()?.to_bits())));
    let text = match dotted {
        Some((ip, mask)) if mask.leading_ones() == mask.count_ones() => {
            format!("{ip}/{}", mask.count_ones())
        }
        _ => pattern.replace("localhost", "127.0.0.1"),
    };
    // HAProxy ignores the bits that the mask hides.
    let masked = text.parse::<ipnet::IpNet>().map_or(text, |it| it.trunc().to_string());
    checked::<Cidr>(&masked).map(|it| it.to_string())
}

impl Acl {
    /// Reads a fetch with its converters, and leaves the patterns empty.
    pub fn of_sample(sample: &str) -> Result<Self, String> {
        let end = sample.find(['(', ',']).unwrap_or(sample.len());
        let (name, rest) = sample.split_at(end);
        let (argument, converters) =
            rest.strip_prefix('(').and_then(|it| it.split_once(')')).unwrap_or(("", rest));
        let suffixed = name
            .rsplit_once('_')
            .filter(|(_, it)| ["beg", "end", "sub", "reg", "dir", "dom"].contains(it));
        let (fetch, method) = suffixed.unwrap_or((name, "str"));
        let mut acl = Self {
            fetch: fetch.trim_start_matches("req.").trim_start_matches("req_").into(),
            argument: argument.into(),
            method: method.into(),
            ignores_case: false,
            patterns: Vec::new(),
            drops_port: false,
        };
        let mut rest = converters;
        while !rest.is_empty() {
            let known = [",lower", ",field(1,:)", ",word(1,:)", ",host_only"]
                .into_iter()
                .find(|it| rest.starts_with(it));
            let converter =
                known.filter(|it| *it == ",lower" || argument.eq_ignore_ascii_case("host"));
            let converter = converter.ok_or(format!("no rule can test {sample}"))?;
            acl.ignores_case |= converter == ",lower" || converter == ",host_only";
            acl.drops_port |= converter != ",lower";
            rest = &rest[converter.len()..];
        }
        Ok(acl)
    }

    pub fn read(words: &[&str], host: &Host) -> Result<Self, String> {
        let mut words = words.iter().copied().peekable();
        let mut acl = Self::of_sample(value("an ACL", &mut words)?)?;
        let (is_lowered, mut is_flagged) = (acl.ignores_case, false);
        while let Some(flag) = words.next_if(|word| word.starts_with('-')) {
            match flag {
                "--" => break,
                "-i" => (acl.ignores_case, is_flagged) = (true, true),
                "-m" => acl.method = value(flag, &mut words)?.into(),
                "-f" => acl.patterns.extend(host.entries(value(flag, &mut words)?)?),
                "-n" => {}
                _ => return Err(format!("no rule has the flag {flag}")),
            }
        }
        acl.patterns.extend(words.map(String::from));
        if is_lowered && !is_flagged && acl.method != "reg" {
            acl.patterns.retain(|it| *it == it.to_lowercase());
        }
        Ok(acl)
    }

    /// The regex for one pattern, without the part that is the same for all.
    fn regex(&self, pattern: &str) -> String {
        match self.method.as_str() {
            "reg" => pattern.into(),
            "dir" => pcre2::escape(pattern.trim_matches(['/', '?'])),
            "dom" => pcre2::escape(pattern.trim_matches(['/', '?', '.', ':'])),
            _ => pcre2::escape(pattern),
        }
    }

    /// With `is_list`, HAProxy tries each of the values that commas separate.
    fn text_tests(
        &self,
        kind: RuleType,
        key: Option<&str>,
        is_list: bool,
        patterns: &[&String],
    ) -> Result<Vec<Test>, String> {
        let (start, end) = if is_list { (r"(?:^|,)\s*", r"\s*(?:,|$)") } else { ("^", "$") };
        let (compare, before, after) = match self.method.as_str() {
            "found" => return Ok(vec![Test::new(kind, key, CompareType::Regex, "^")]),
            "str" => (Some(CompareType::EqualTo), start, end),
            "beg" => (Some(CompareType::StartsWith), start, ""),
            "end" => (Some(CompareType::EndsWith), "", end),
            "sub" => (Some(CompareType::Contains), "", ""),
            "reg" => (None, "", ""),
            "dir" => (None, "(?:^|[/?])", "(?:[/?]|$)"),
            "dom" => (None, "(?:^|[/?.:])", "(?:[/?.:]|$)"),
            other => return Err(format!("no rule can match by {other}")),
        };
        let is_name = [RuleType::Host, RuleType::Sni].contains(&kind);
        let minds_case = !is_name
            && self.ignores_case
            && patterns.iter().any(|it| it.contains(char::is_alphabetic));
        let is_looked_up =
            is_name || kind == RuleType::Path && ["str", "beg"].contains(&&*self.method);
        let is_plain = !minds_case
            && (!is_list || self.method == "sub")
            && (is_looked_up || patterns.len() <= MOST_SEPARATE);
        let tests = match compare.filter(|_| is_plain) {
            Some(compare) => {
                let spelled = |it: &String| if is_name { it.to_lowercase() } else { it.clone() };
                patterns.iter().map(|it| Test::new(kind, key, compare, spelled(it))).collect()
            }
            None => {
                let mut groups: Vec<String> = Vec::new();
                for regex in patterns.iter().map(|it| self.regex(it)) {
                    match groups
                        .last_mut()
                        .filter(|it| it.len() + regex.len() < LONGEST_REGEX && self.method != "reg")
                    {
                        Some(group) => *group += &format!("|{regex}"),
                        None => groups.push(regex),
                    }
                }
                let flag = if minds_case { "(?i)" } else { "" };
                let whole = |group: &String| match group.contains('|') && self.method != "reg" {
                    true => format!("{flag}{before}(?:{group}){after}"),
                    false => format!("{flag}{before}{group}{after}"),
                };
                groups
                    .iter()
                    .map(|it| Test::new(kind, key, CompareType::Regex, whole(it)))
                    .collect::<Vec<_>>()
            }
        };
        tests.iter().try_for_each(|it| checked::<Pattern>(&it.value).map(drop))?;
        Ok(tests)
    }

    fn host_tests(&self, differences: &mut Vec<&'static str>) -> Result<Vec<Test>, String> {
        let (with_port, bare): (Vec<_>, Vec<_>) =
            self.patterns.iter().partition(|it| it.contains(':'));
        let mut tests = self.text_tests(RuleType::Host, None, false, &bare)?;
        let sees_port = ["str", "end", "reg"].contains(&&*self.method) && !self.drops_port;
        differences.extend((sees_port || !self.ignores_case).then_some(LOOSE_HOST));
        if !with_port.is_empty() {
            tests.extend(self.text_tests(RuleType::Header, Some("host"), false, &with_port)?);
        }
        Ok(tests)
    }

    /// Whether a number that never changes matches.
    fn matches_number(&self, actual: u16) -> Result<bool, String> {
        let (mut operator, mut holds) = ("eq", false);
        for word in &self.patterns {
            if ["eq", "ge", "gt", "le", "lt"].contains(&word.as_str()) {
                operator = word;
                continue;
            }
            let bound = |text: &str, open| if text.is_empty() { Ok(open) } else { number(text) };
            let (low, high) = word.split_once([':', '-']).unwrap_or((word, word));
            let (low, high) = (bound(low, 0)?, bound(high, u16::MAX)?);
            holds |= match operator {
                "ge" => actual >= low,
                "gt" => actual > low,
                "le" => actual <= high,
                "lt" => actual < high,
                _ => (low..=high).contains(&actual),
            };
        }
        Ok(holds)
    }

    fn lists(kind: RuleType, values: &[String]) -> Vec<Test> {
        let mut lists: Vec<Vec<&str>> = Vec::new();
        for value in values {
            match lists
                .last_mut()
                .filter(|it| it.len() < MOST_IN_A_RULE && it.join(",").len() < LONGEST_REGEX)
            {
                Some(list) => list.push(value),
                None => lists.push(vec![value]),
            }
        }
        lists
            .iter()
            .map(|list| Test::new(kind, None, CompareType::EqualTo, list.join(",")))
            .collect()
    }

    pub fn condition(
        &self,
        place: Place,
        differences: &mut Vec<&'static str>,
    ) -> Result<Condition, String> {
        let all: Vec<_> = self.patterns.iter().collect();
        let words: Vec<_> = all.iter().map(|it| it.as_str()).collect();
        let key = || checked::<CookieName>(&self.argument).map(|_| Some(self.argument.as_str()));
        let special =
            |subject, value: &str| vec![Test { subject, value: value.into(), is_inverted: false }];
        let constant = |holds| Ok(Condition::constant(holds));
        let is_path_start =
            self.method == "beg" && words.iter().all(|it| it.starts_with('/') && !it.contains('?'));
        let tests = match (self.fetch.as_str(), words.as_slice()) {
            ("always_true" | "always_false", []) => return constant(self.fetch == "always_true"),
            ("ssl_fc", []) => return constant(place.ends_tls),
            ("dst_port", _) => {
                let port = place.port.ok_or("no rule tests the port in a PROXY header")?;
                return constant(self.matches_number(port.get())?);
            }
            ("src", _) if ["str", "ip"].contains(&&*self.method) => Self::lists(
                RuleType::Source,
                &words.iter().map(|it| network(it)).collect::<Result<Vec<_>, _>>()?,
            ),
            ("ssl_fc_sni" | "ssl_c_used" | "ssl_c_s_dn", _) if !place.ends_tls => {
                return constant(false);
            }
            ("ssl_fc_sni", _) => self.text_tests(RuleType::Sni, None, false, &all)?,
            ("ssl_c_used", [] | ["1"]) => {
                vec![Test::new(RuleType::HasCertificate, None, CompareType::EqualTo, "True")]
            }
            ("ssl_c_s_dn", _) => self.text_tests(RuleType::DnField, key()?, false, &all)?,
            // These look at the bytes that the client sends, after any TLS that the listener ends.
            ("ssl_sni" | "ssl_hello_type", _) if place.ends_tls || place.is_http => {
                return constant(false);
            }
            ("ssl_sni", _) => self.text_tests(RuleType::Sni, None, false, &all)?,
            ("ssl_hello_type", ["1"]) => special(Subject::Hello, ""),
            _ if !place.is_http => {
                return Err(format!("a TCP listener cannot test {}", self.fetch));
            }
            ("proto_http", []) => return constant(true),
            ("http_auth", []) => special(Subject::LoggedIn, &self.argument),
            ("sc_http_req_rate" | "sc0_http_req_rate" | "src_http_req_rate", ["gt", most])
                if ["", "0"].contains(&&*self.argument) =>
            {
                special(Subject::RateAbove, most)
            }
            ("method", _) if self.method == "str" => Self::lists(RuleType::Method, &self.patterns),
            ("path", _) => self.text_tests(RuleType::Path, None, false, &all)?,
            ("url", _) if is_path_start => {
                differences
                    .push("it tests the path, and so also matches a whole URL, as HTTP/2 sends");
                self.text_tests(RuleType::Path, None, false, &all)?
            }
            ("hdr" | "fhdr", [_, ..]) if self.argument.eq_ignore_ascii_case("host") => {
                self.host_tests(differences)?
            }
            ("hdr" | "fhdr", _) => {
                if self.fetch == "hdr" && self.method == "reg" {
                    differences.push(
                        "the regex sees the header's whole line, and not each value between commas",
                    );
                }
                self.text_tests(RuleType::Header, key()?, self.fetch == "hdr", &all)?
            }
            ("cook", _) => self.text_tests(RuleType::Cookie, key()?, false, &all)?,
            ("url_param" | "urlp", _) => {
                differences.push("the parameter is compared once its percent signs are decoded");
                self.text_tests(RuleType::Query, key()?, false, &all)?
            }
            _ => return Err(format!("no rule can test {} in this way", self.fetch)),
        };
        Ok(Condition::any(tests))
    }
}
