//! Durations and timestamps.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::BadValue;

fn parse_millis(text: &str, bare_unit: u64) -> Option<u64> {
    let (number, unit) = match (text.strip_suffix("ms"), text.strip_suffix('s')) {
        (Some(number), _) => (number, 1),
        (None, Some(number)) => (number, 1000),
        (None, None) => (text, bare_unit),
    };
    let exact = match number.parse::<f64>() {
        Ok(number) => number * unit as f64,
        Err(_) => humantime::parse_duration(text).ok()?.as_secs_f64() * 1000.0,
    };
    // Rounding a tiny value to zero would turn a short timeout into none at all.
    (exact == 0.0 || exact >= 1.0).then(|| exact.round() as u64)
}

macro_rules! duration {
    ($(#[$meta:meta])* $name:ident, $bare_unit:literal, $range:expr, $fix:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(u64);

        impl $name {
            /// The nearest allowed value.
            pub const fn from_millis(millis: u64) -> Self {
                let (low, high) = (*$range.start(), *$range.end());
                Self(if millis < low { low } else if millis > high { high } else { millis })
            }

            pub fn millis(self) -> u64 {
                self.0
            }

            pub fn get(self) -> Duration {
                Duration::from_millis(self.0)
            }
        }

        impl FromStr for $name {
            type Err = BadValue;

            fn from_str(text: &str) -> Result<Self, BadValue> {
                let millis = parse_millis(text, $bare_unit).filter(|millis| $range.contains(millis));
                millis.map(Self).ok_or_else(|| BadValue::new(text, "an allowed duration", $fix))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                match self.0 {
                    0 => out.write_str("0s"),
                    millis if millis % 3_600_000 == 0 => write!(out, "{}h", millis / 3_600_000),
                    millis if millis % 60_000 == 0 => write!(out, "{}m", millis / 60_000),
                    millis if millis % 1000 == 0 => write!(out, "{}s", millis / 1000),
                    millis => write!(out, "{millis}ms"),
                }
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if self.0.is_multiple_of($bare_unit) {
                    to.serialize_u64(self.0 / $bare_unit)
                } else {
                    to.serialize_f64(self.0 as f64 / $bare_unit as f64)
                }
            }
        }

        scalar!($name, {"type": ["number", "string"], "description": $fix});
    };
}

duration!(
    /// A listener's timeout, in milliseconds as in Octavia. Zero means none.
    Timeout,
    1,
    (0..=2_073_600_000_u64),
    "a duration such as 500ms or 30s, from 0 (no limit) to 24 days"
);
duration!(
    /// A monitor's delay or timeout, in seconds.
    Interval,
    1000,
    (100..=86_400_000_u64),
    "a duration such as 500ms or 2s, from 100ms to 24h"
);
duration!(
    /// How long to wait or look back, in seconds.
    Span,
    1000,
    (0..=31_536_000_000_u64),
    "a duration such as 500ms, 30s or 5m, up to 365 days"
);

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self::from_millis(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
    }
}

/// A moment in UTC, to the millisecond, written in RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(jiff::Timestamp);

impl Timestamp {
    pub fn now() -> Self {
        Self::from_unix_millis(jiff::Timestamp::now().as_millisecond())
    }

    pub fn from_unix_millis(millis: i64) -> Self {
        Self(jiff::Timestamp::from_millisecond(millis).unwrap_or_default())
    }

    pub fn unix_millis(self) -> i64 {
        self.0.as_millisecond()
    }

    #[must_use]
    pub fn plus(self, span: Span) -> Self {
        Self::from_unix_millis(self.unix_millis().saturating_add_unsigned(span.millis()))
    }

    /// The date and time in this host's time zone.
    pub fn local(self) -> String {
        self.0
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .strftime("%Y-%m-%d %H:%M:%S")
            .to_string()
    }

    /// Zero when `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(
            u64::try_from(self.unix_millis() - earlier.unix_millis()).unwrap_or(0),
        )
    }
}

impl FromStr for Timestamp {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let fix = "RFC 3339, such as 2026-01-31T09:00:00Z";
        text.parse().map(Self).map_err(|_| BadValue::new(text, "a time", fix))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.3}", self.0)
    }
}

scalar!(Timestamp, {"type": "string", "format": "date-time"});
written_as_text!(Timestamp);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_units_and_a_bare_number_takes_the_fields_own() {
        for (text, millis) in
            [("2", 2000), ("0.5", 500), ("1.5s", 1500), ("250ms", 250), ("1m 5s", 65_000)]
        {
            assert_eq!(text.parse::<Interval>().unwrap().millis(), millis, "{text}");
        }
        assert_eq!("5000".parse::<Timeout>().unwrap().millis(), 5000);
    }

    #[test]
    fn durations_outside_their_range_are_refused() {
        for bad in ["", "-1", "NaN", "inf", "1e30", "99ms", "1M", "soon"] {
            assert!(bad.parse::<Interval>().is_err(), "{bad}");
        }
        assert!("100us".parse::<Timeout>().is_err());
    }

    #[test]
    fn seconds_are_written_whole_when_they_are() {
        let json = |text: &str| serde_json::to_string(&text.parse::<Interval>().unwrap()).unwrap();
        assert_eq!((json("2s"), json("500ms")), ("2".to_owned(), "0.5".to_owned()));
    }
}
