//! Checked whole numbers.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::BadValue;

macro_rules! number {
    ($(#[$meta:meta])* $name:ident, $what:literal, $low:literal..=$high:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub struct $name(u16);

        impl $name {
            pub fn new(number: u16) -> Option<Self> {
                ($low..=$high).contains(&number).then_some(Self(number))
            }

            pub fn get(self) -> u16 {
                self.0
            }
        }

        impl FromStr for $name {
            type Err = BadValue;

            fn from_str(text: &str) -> Result<Self, BadValue> {
                let fix = concat!("a whole number from ", $low, " to ", $high);
                // Spreadsheets and data frames write 80 as 80.0.
                let digits = text.strip_suffix(".0").unwrap_or(text);
                digits.parse().ok().and_then(Self::new).ok_or_else(|| BadValue::new(text, $what, fix))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(out)
            }
        }

        scalar!($name, {"type": "integer", "minimum": $low, "maximum": $high});
    };
}

number!(Port, "a port", 1..=65535);
number!(Weight, "a weight", 0..=256);
number!(
    /// How many checks in a row change a member's health.
    Retries,
    "a number of checks",
    1..=10
);

number!(RedirectCode, "a redirect's status", 301..=308);
number!(StatusCode, "an HTTP status", 200..=599);
number!(ReplicaCount, "a number of replicas", 1..=16);
number!(Count, "a count", 0..=1000);

impl Count {
    pub const ONE: Self = Self(1);
}

impl Weight {
    pub const ZERO: Self = Self(0);
}

impl Default for Weight {
    fn default() -> Self {
        Self(1)
    }
}

impl Retries {
    pub fn default_rise() -> Self {
        Self(2)
    }

    pub fn default_fall() -> Self {
        Self(3)
    }
}

/// The most connections that a listener holds at once; -1 stands for the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct ConnectionLimit(i32);

impl ConnectionLimit {
    pub fn connections(self) -> u32 {
        u32::try_from(self.0).unwrap_or(50_000)
    }
}

impl Default for ConnectionLimit {
    fn default() -> Self {
        Self(-1)
    }
}

impl FromStr for ConnectionLimit {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let fix = "a whole number from 1 to 1000000, or -1 for the default of 50000";
        let limit = text.parse().ok().filter(|n| *n == -1 || (1..=1_000_000).contains(n));
        limit.map(Self).ok_or_else(|| BadValue::new(text, "a connection limit", fix))
    }
}

scalar!(ConnectionLimit, {"type": "integer", "minimum": -1, "maximum": 1_000_000, "not": {"const": 0}});

/// A whole number that fits in 31 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Whole(pub u32);

impl FromStr for Whole {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let number = text.parse::<i32>().ok().and_then(|number| u32::try_from(number).ok());
        number
            .map(Self)
            .ok_or_else(|| BadValue::new(text, "a whole number", "one from 0 to 2147483647"))
    }
}

scalar!(Whole, {"type": "integer", "minimum": 0, "maximum": 2_147_483_647});

/// One limit of a quota. -1 means no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Limit(i32);

impl Limit {
    pub fn get(self) -> Option<usize> {
        usize::try_from(self.0).ok()
    }
}

impl Default for Limit {
    fn default() -> Self {
        Self(-1)
    }
}

impl FromStr for Limit {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let limit = text.parse().ok().filter(|number| (-1..=2_000_000_000).contains(number));
        limit.map(Self).ok_or_else(|| {
            BadValue::new(text, "a quota", "a whole number up to 2000000000, or -1 for no limit")
        })
    }
}

scalar!(Limit, {"type": "integer", "minimum": -1, "maximum": 2_000_000_000});
