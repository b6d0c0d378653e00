//! The text of a haproxy.cfg, and the quoting that keeps users' text out of its syntax.

use std::net::IpAddr;

use lbctl_api::link::Replicas;
use lbctl_api::value::{Cidr, Ip, Timeout};
use serde::{Deserialize, Serialize};

use crate::process::Account;

/// HAProxy accepts at most 64 words on a line.
const PATTERNS_PER_LINE: usize = 32;
pub const HAS_LUA: &str = "feature(LUA)";
/// For a timeout that falls back on another if it is 0.
const FOR_EVER_MS: u64 = 2_073_600_000;

#[derive(Default)]
pub struct Config {
    pub text: String,
    /// The config is to run without lbd, so it may rely on none of the agent's maps and sockets.
    pub is_standalone: bool,
    /// The hosts whose counts a rate limit adds up.
    pub replicas: Option<Replicas>,
}

impl Config {
    pub fn section(&mut self, heading: impl AsRef<str>) {
        self.text.extend(["\n", heading.as_ref(), "\n"]);
    }

    pub fn extra_section(&mut self, section: &str) {
        self.section(section.trim_end());
    }

    /// A line for only those builds of HAProxy for which `condition` holds.
    pub fn only_if(&mut self, condition: &str, line: &str) {
        [&format!(".if {condition}"), line, ".endif"].into_iter().for_each(|line| self.line(line));
    }

    /// An `http-request` rule. An empty `condition` always holds.
    pub fn rule(&mut self, action: impl AsRef<str>, condition: &str) {
        let joint = if condition.is_empty() { "" } else { " if " };
        self.line(format!("http-request {}{joint}{condition}", action.as_ref()));
    }

    /// Sets a variable, unless `sample` has no value.
    pub fn set(&mut self, variable: &str, sample: &str, condition: &str) {
        self.rule(format!("set-var(txn.{variable}) {}", quote(sample)), condition);
    }

    /// Declares a condition that holds if any one of `tests` does, and returns its name.
    pub fn acl(&mut self, name: &str, tests: Vec<String>) -> String {
        let never = tests.is_empty().then(|| "always_false".into());
        tests.into_iter().chain(never).for_each(|test| self.line(format!("acl {name} {test}")));
        name.into()
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.text.extend(["  ", text.as_ref(), "\n"]);
    }
}

/// The milliseconds of a timeout for which HAProxy would not take 0 to mean no limit.
pub fn limit(timeout: Timeout) -> u64 {
    if timeout.millis() == 0 { FOR_EVER_MS } else { timeout.millis() }
}

/// Single quotes keep spaces, `#`, `$` and backslashes as text.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn mode(http: bool) -> &'static str {
    if http { "mode http" } else { "mode tcp" }
}

/// Text for a place where HAProxy expands `%`.
pub fn literal(text: &str) -> String {
    quote(&text.replace('%', "%%"))
}

/// How one worker binds its sockets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    /// A reload inherits each socket whose path is spelled as before, even if its file is gone. The
    /// other spelling makes HAProxy create the file again.
    pub is_respelled: bool,
    /// The worker listens beside a proxy that it takes a port from.
    pub shares_ports: bool,
}

impl Binding {
    /// The address and permissions of a Unix socket that `owner`, or else the master's user, may use.
    pub fn unix(self, name: &str, owner: Option<Account>) -> String {
        let owner = owner.map(|account| format!(" uid {}", account.uid)).unwrap_or_default();
        format!("unix@{}{name} mode 600{owner}", if self.is_respelled { "./" } else { "" })
    }
}

/// An argument of a fetch or a converter, which may then hold commas and brackets. The whole
/// expression still needs [`quote`].
pub fn argument(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

/// The converter that replaces what `regex` matches.
pub fn regsub(regex: &str, replacement: &str, flags: &str) -> String {
    let flags = if flags.is_empty() { String::new() } else { format!(",{flags}") };
    format!("regsub({},{}{flags})", argument(regex), argument(replacement))
}

/// The condition that a variable is set.
pub fn is_set(variable: &str) -> String {
    format!("{{ var(txn.{variable}) -m found }}")
}

/// The samples and patterns that between them match a client in one of `networks`. Each looks at one
/// IP version, because HAProxy matches across versions: `::/0` would admit every IPv4 client.
pub fn in_networks(networks: &[Cidr]) -> Vec<String> {
    let version = |(is_ipv4, others): (bool, &str)| {
        let own: Vec<_> =
            networks.iter().filter(|it| it.is_ipv4() == is_ipv4).map(Cidr::to_string).collect();
        let sample = quote(&format!("src,{}", regsub(others, "none", "")));
        own.chunks(PATTERNS_PER_LINE)
            .map(|chunk| format!("{sample} -m ip {}", chunk.join(" ")))
            .collect::<Vec<_>>()
    };
    [(true, "^[^.]+$"), (false, "^.*[.].*")].into_iter().flat_map(version).collect()
}

pub fn bracketed(ip: Ip) -> String {
    match ip.get() {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => format!("[{ip}]"),
    }
}
