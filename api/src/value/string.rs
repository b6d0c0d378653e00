//! Checked strings.

use std::fmt;
use std::str::FromStr;

use super::BadValue;
use crate::text::is_unprintable;

macro_rules! string {
    ($(#[$meta:meta])* $name:ident, $what:literal, $fix:literal, $accepts:expr) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = BadValue;

            fn from_str(text: &str) -> Result<Self, BadValue> {
                let accepts: fn(&str) -> bool = $accepts;
                accepts(text).then(|| Self(text.to_owned())).ok_or_else(|| BadValue::new(text, $what, $fix))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.pad(&self.0)
            }
        }

        scalar!($name, {"type": "string", "description": $fix});
        written_as_text!($name);
    };
}

pub(super) use string;

pub(super) fn is_line(text: &str, longest: usize) -> bool {
    text.chars().count() <= longest && !text.chars().any(is_unprintable)
}

fn is_word(text: &str, allowed: impl Fn(char) -> bool) -> bool {
    (1..=255).contains(&text.len()) && text.chars().all(allowed)
}

pub(super) fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        label.len() <= 63
            && is_word(label, |c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    text.len() <= 253 && text.strip_suffix('.').unwrap_or(text).split('.').all(is_label)
}

string!(
    /// A name or a description: one line, possibly empty.
    #[derive(Default)]
    Text,
    "one line of text",
    "at most 255 characters, with no newline or other control character",
    |text| is_line(text, 255)
);

string!(Tag, "a tag", "1 to 255 characters, with no newline or other control character", |text| {
    !text.is_empty() && is_line(text, 255)
});

string!(
    /// Picks a resource: a name, `parent/name`, an id or an id prefix.
    Ref,
    "a reference",
    "a name, parent/name, an id, or the first 8 or more characters of an id",
    |text| !text.is_empty() && is_line(text, 1024)
);

string!(Project, "a project", "1 to 36 letters, digits, '-', '_' or '.'", |text| {
    text.len() <= 36 && is_word(text, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
});

string!(
    /// The name that an agent registers under.
    HostName,
    "a host name",
    "1 to 255 letters, digits, '-', '_' or '.'",
    |text| is_word(text, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
);

string!(
    /// The name of a network, a zone or a token.
    Name, "a name", "1 to 64 letters, digits, '-', '_' or '.'",
    |text| text.len() <= 64 && is_word(text, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
);

string!(
    /// A label on an agent. A load balancer can require its agents to have one.
    Label, "a label", "a word or KEY=VALUE, of letters, digits and any of - _ . /",
    |text| is_word(text, |c| c.is_ascii_alphanumeric() || "-_./=".contains(c))
);

string!(RequestId, "a request id", "1 to 128 printable ASCII characters with no space", |text| {
    text.len() <= 128 && is_word(text, |c| c.is_ascii_graphic())
});

string!(
    /// An HTTP token, without the characters that are special in HAProxy's config.
    CookieName,
    "a name for a cookie or header",
    "1 to 255 letters, digits or any of - _ . ! * + ^ | ~ % &",
    |text| is_word(text, |c| c.is_ascii_alphanumeric() || "-_.!*+^|~%&".contains(c))
);

string!(
    UrlPath,
    "a URL path",
    "up to 255 ASCII characters that begin with '/', with spaces and others percent-encoded",
    |text| text.starts_with('/') && is_word(text, |c| c.is_ascii_graphic())
);

string!(
    /// An absolute URL to redirect to.
    Location, "a URL", "up to 255 ASCII characters that begin with http:// or https://, with no space",
    |text| ["http://", "https://"].iter().any(|scheme| text.strip_prefix(scheme).is_some_and(|rest| !rest.is_empty())) && is_word(text, |c| c.is_ascii_graphic())
);

string!(
    Ciphers,
    "a cipher list",
    "OpenSSL's names joined by ':', in up to 2048 characters",
    |text| {
        (1..=2048).contains(&text.len())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_:+!@=.".contains(c))
    }
);

string!(
    /// What a rule compares with.
    Pattern, "a value", "1 to 255 characters, with no newline or other control character",
    |text| !text.is_empty() && is_line(text, 255)
);

string!(DomainName, "a DNS name", "a name such as app.example.org", is_dns_name);

impl Project {
    /// `PROJECT/NAME`, or only the name in the default project.
    pub fn qualify(&self, name: &str) -> String {
        if *self == Self::default() { name.into() } else { format!("{self}/{name}") }
    }
}

impl Default for Project {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl Default for UrlPath {
    fn default() -> Self {
        Self("/".to_owned())
    }
}

impl From<uuid::Uuid> for Ref {
    fn from(id: uuid::Uuid) -> Self {
        Self(id.to_string())
    }
}

/// Text that no log or error may show.
#[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("[secret]")
    }
}

/// The HTTP statuses that pass a check: `200`, `200,202` or `200-204`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpectedCodes(String);

impl ExpectedCodes {
    pub fn contains(&self, code: u16) -> bool {
        let number = |text: &str| text.parse::<u16>().unwrap_or(0);
        match self.0.split_once('-') {
            Some((low, high)) => (number(low)..=number(high)).contains(&code),
            None => self.0.split(',').any(|one| number(one) == code),
        }
    }
}

impl Default for ExpectedCodes {
    fn default() -> Self {
        Self("200".to_owned())
    }
}

impl FromStr for ExpectedCodes {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let separator = if text.contains('-') { "-" } else { "," };
        let code =
            |part: &str| part.trim().parse().ok().filter(|code| (100..=599_u16).contains(code));
        let codes: Option<Vec<u16>> = text.split(separator).map(code).collect();
        let codes = codes
            .filter(|codes| separator == "," || matches!(codes[..], [low, high] if low < high))
            .filter(|_| text.len() <= 255)
            .ok_or_else(|| {
                let fix = "200, a list such as 200,202 or one rising range such as 200-204, \
                           from 100 to 599";
                BadValue::new(text, "a set of status codes", fix)
            })?;
        Ok(Self(codes.iter().map(u16::to_string).collect::<Vec<_>>().join(separator)))
    }
}

impl fmt::Display for ExpectedCodes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

scalar!(ExpectedCodes, {"type": ["string", "integer"], "examples": ["200", "200,202", "200-204"]});
written_as_text!(ExpectedCodes);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expected_codes_are_one_code_a_list_or_a_range() {
        for (given, stored) in [("200", "200"), ("202, 200", "202,200"), ("200 - 204", "200-204")] {
            assert_eq!(given.parse::<ExpectedCodes>().unwrap().to_string(), stored);
        }
        for bad in ["", "99", "600", "204-200", "200,201-204", "200-201-202", "ok"] {
            assert!(bad.parse::<ExpectedCodes>().is_err(), "{bad}");
        }
    }

    #[test]
    fn text_is_one_bounded_line() {
        assert!("é".repeat(255).parse::<Text>().is_ok());
        for bad in ["a\nb", "a\tb", "\x1b[0m", "a\u{202e}", &"x".repeat(256)] {
            assert!(bad.parse::<Text>().is_err(), "{bad}");
        }
    }
}
