//! What the field table knows of each Rust type that a field can have.

use std::collections::BTreeMap;

use super::*;
use crate::value::*;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ValueType {
    pub kind: ValueKind,
    /// The type of one value, in words for the reference.
    pub name: &'static str,
    /// The words of an enumeration, as JSON spells them.
    pub words: &'static [&'static str],
    pub is_list: bool,
    pub is_optional: bool,
}

/// The categories of value that each need their own parsing or display.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Text,
    Number,
    Switch,
    /// A map from enum values to booleans.
    Switches,
    Word,
    Duration(Unit),
    Reference(Kind),
    Persistence,
    StatusCodes,
    /// Text that the command line can read from a file.
    Page,
    /// A map from statuses to pages.
    Pages,
    Credential,
    Header,
    Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Milliseconds,
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Seconds => "s",
            Self::Milliseconds => "ms",
        }
    }
}

impl ValueType {
    const fn new(kind: ValueKind, name: &'static str) -> Self {
        Self { kind, name, words: &[], is_list: false, is_optional: false }
    }
}

pub trait FieldType {
    const TYPE: ValueType;
}

macro_rules! field_types {
    ($($type:ty => $kind:expr, $name:literal;)+) => {
        $(impl FieldType for $type {
            const TYPE: ValueType = ValueType::new($kind, $name);
        })+
    };
}

field_types! {
    bool => ValueKind::Switch, "true or false";
    AcmeName => ValueKind::Text, "DNS name, or *.NAME";
    MemberSource => ValueKind::Text, "dns:NAME:PORT, srv:NAME, file:PATH or URL";
    Address => ValueKind::Text, "IP address or host name";
    BufferSize => ValueKind::Number, "size, such as 64k";
    Cidr => ValueKind::Text, "network (CIDR)";
    Count => ValueKind::Number, "0 to 1000";
    ReplicaCount => ValueKind::Number, "1 to 16";
    Credential => ValueKind::Credential, "USER:HASH";
    ExtraLine => ValueKind::Text, "line of haproxy.cfg";
    ExtraSection => ValueKind::Text, "section of haproxy.cfg";
    CheckStep => ValueKind::Text, "send TEXT, expect TEXT or match REGEX";
    CookieOption => ValueKind::Text, "option of a cookie";
    CookieValue => ValueKind::Text, "text";
    Header => ValueKind::Header, "NAME=VALUE";
    MemberSni => ValueKind::Text, "DNS name, member, client, host or none";
    Page => ValueKind::Page, "text";
    Pages => ValueKind::Pages, "text for each HTTP status";
    Payload => ValueKind::Text, "text";
    Rewrite => ValueKind::Text, "REGEX REPLACEMENT";
    Share => ValueKind::Share, "POOL=WEIGHT";
    StatusCode => ValueKind::Number, "HTTP status";
    Template => ValueKind::Text, "text with named values";
    Ciphers => ValueKind::Text, "text";
    ConnectionLimit => ValueKind::Number, "1 to 1000000, or -1 for the default";
    CookieName => ValueKind::Text, "name";
    DomainName => ValueKind::Text, "DNS name";
    ExpectedCodes => ValueKind::StatusCodes, "HTTP statuses";
    Interval => ValueKind::Duration(Unit::Seconds), "duration (seconds in JSON)";
    Ip => ValueKind::Text, "IP address";
    Label => ValueKind::Text, "word or KEY=VALUE";
    Location => ValueKind::Text, "URL";
    Name => ValueKind::Text, "name";
    Pattern => ValueKind::Text, "text";
    Port => ValueKind::Number, "port";
    RateLimit => ValueKind::Text, "REQUESTS/PERIOD";
    RedirectCode => ValueKind::Number, "HTTP status";
    Retries => ValueKind::Number, "1 to 10";
    Tag => ValueKind::Text, "text";
    Text => ValueKind::Text, "text";
    Timeout => ValueKind::Duration(Unit::Milliseconds), "duration (milliseconds in JSON); 0 for no limit";
    Timestamp => ValueKind::Text, "time";
    UrlPath => ValueKind::Text, "URL path";
    Weight => ValueKind::Number, "0 to 256";
    Whole => ValueKind::Number, "whole number";
}

impl<T: Words> FieldType for T {
    const TYPE: ValueType =
        ValueType { words: T::WORDS, ..ValueType::new(ValueKind::Word, "word") };
}

impl<T: Words> FieldType for BTreeMap<T, bool> {
    const TYPE: ValueType = ValueType { kind: ValueKind::Switches, is_list: true, ..T::TYPE };
}

impl FieldType for Persistence {
    const TYPE: ValueType = ValueType { kind: ValueKind::Persistence, ..PersistenceType::TYPE };
}

impl<S: Spec> FieldType for Id<S> {
    const TYPE: ValueType = ValueType::new(ValueKind::Reference(S::KIND), "name or id");
}

impl<T: FieldType> FieldType for Option<T> {
    const TYPE: ValueType = ValueType { is_optional: true, ..T::TYPE };
}

impl<T: FieldType> FieldType for Vec<T> {
    const TYPE: ValueType = ValueType { is_list: true, ..T::TYPE };
}
