//! A number of requests in a stretch of time.

use std::fmt;
use std::str::FromStr;

use super::{BadValue, Span};

/// `100/10s`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub requests: u32,
    pub period: Span,
}

impl FromStr for RateLimit {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let (requests, period) = text.split_once('/').unwrap_or((text, "s"));
        let period = if period.starts_with(char::is_alphabetic) {
            format!("1{period}")
        } else {
            period.to_owned()
        };
        let requests =
            requests.trim().parse().ok().filter(|requests| (1..=1_000_000_000).contains(requests));
        let period = period
            .trim()
            .parse()
            .ok()
            .filter(|period: &Span| (1000..=86_400_000).contains(&period.millis()));
        let limit = requests.zip(period).map(|(requests, period)| Self { requests, period });
        limit.ok_or_else(|| {
            BadValue::new(
                text,
                "a rate",
                "REQUESTS/PERIOD such as 100/s or 600/5m, with a period from 1s to 24h",
            )
        })
    }
}

impl fmt::Display for RateLimit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.requests, self.period)
    }
}

scalar!(RateLimit, {"type": ["string", "integer"], "examples": ["100/10s"]});
written_as_text!(RateLimit);
