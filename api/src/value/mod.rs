//! Values that are checked when parsed, so that nothing later can be handed an unsafe one.
//!
//! Each reads from a JSON string or number alike and is written in one canonical form.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{self, Visitor};

use crate::text::quoted;
use crate::{Error, ErrorKind};

/// Implements `Deserialize` through `FromStr`, and `JsonSchema` from a literal.
macro_rules! scalar {
    ($name:ident, $schema:tt) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_any($crate::value::Scalar(std::marker::PhantomData))
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

/// Implements `Serialize` through `Display`.
macro_rules! written_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
    };
}

pub(crate) use scalar;
pub(crate) use written_as_text;

mod address;
mod extra;
mod http;
mod number;
mod outside;
mod proxy;
mod rate;
mod string;
mod time;
mod words;

pub use address::*;
pub use extra::*;
pub use http::*;
pub use number::*;
pub use outside::*;
pub use proxy::*;
pub use rate::*;
pub use string::*;
pub use time::*;
pub use words::*;

/// Why a value was refused. Serde carries this error as text, in the form `PROBLEM; use FIX`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadValue(String);

impl BadValue {
    pub fn new(value: &str, what: &str, fix: impl fmt::Display) -> Self {
        Self(format!("{} is not {what}; use {fix}", quoted(value)))
    }

    pub fn from_text(text: &str) -> Self {
        Self(crate::text::printable(&text.chars().take(600).collect::<String>()))
    }
}

impl From<BadValue> for Error {
    fn from(BadValue(text): BadValue) -> Self {
        match text.rsplit_once("; use ").or_else(|| text.rsplit_once(", expected ")) {
            Some((problem, fix)) => {
                Error::new(ErrorKind::Invalid, problem).hint(format!("use {fix}"))
            }
            None => Error::new(ErrorKind::Invalid, text),
        }
    }
}

pub(crate) struct Scalar<T>(pub PhantomData<T>);

impl<T: FromStr<Err = BadValue>> Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a string or a number")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}
