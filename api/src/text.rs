//! Helpers for showing text safely and readably.

use serde_json::Value;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether a character could move the cursor, break a line or reorder what a terminal shows.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// `text` with every unprintable character spelled out.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

/// `text` in at most `width` columns, with an ellipsis if it had to lose any.
pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// `text` in quotes, cut to a length that fits in a message.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 64;
    let head: String = text.chars().take(SHOWN).collect();
    let more = if head.len() < text.len() { "..." } else { "" };
    format!("\"{}{more}\"", printable(&head))
}

/// `text` as one word of a shell command that a person can paste.
pub fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,@+".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// The candidate that `word` is most likely a typo of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let length = word.chars().count();
    if length > 255 {
        return None;
    }
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| !candidate.is_empty())
        .filter_map(|candidate| {
            let lower = candidate.to_lowercase();
            let distance = strsim::damerau_levenshtein(&word, &lower);
            let close = distance <= (length / 3).max(1) || (length >= 3 && lower.contains(&word));
            close.then_some((distance, candidate))
        })
        .min()
        .map(|(_, candidate)| candidate)
}

/// The first few items, then how many more there are.
pub fn some_of(items: impl IntoIterator<Item = String>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(8).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A JSON value without its punctuation.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        Value::Object(map) => {
            let set = map.iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| format!("{key}={}", plain(value))).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |text, byte| text + &format!("{byte:02x}"))
}

/// The innermost of an error's causes, which is the one that says what happened.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// `1 pool`, `2 pools`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `512 B`, `1.5 kB`, `20 MB`.
pub fn bytes(number: u64) -> String {
    let (digits, prefix) = scaled(number as f64);
    format!("{digits} {prefix}B")
}

/// A number as at most three digits, and the SI prefix that goes with them.
pub fn scaled(mut number: f64) -> (String, &'static str) {
    let mut prefix = "";
    for larger in ["k", "M", "G", "T", "P", "E"] {
        if number >= 999.5 {
            (number, prefix) = (number / 1000.0, larger);
        }
    }
    let decimals = usize::from(number < 9.95 && (!prefix.is_empty() || number.fract() != 0.0));
    (format!("{number:.decimals$}"), prefix)
}

/// `12ms`, `2.1s`.
pub fn millis(ms: u64) -> String {
    if ms < 1000 { format!("{ms}ms") } else { format!("{:.1}s", ms as f64 / 1000.0) }
}

/// `3s`, `5m`, `2h`, `9d`.
pub fn age(elapsed: std::time::Duration) -> String {
    match elapsed.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_never_reach_the_terminal() {
        assert_eq!(printable("a\x1b[2J\u{202e}é"), r"a\u{1b}[2J\u{202e}é");
    }

    #[test]
    fn suggests_only_near_misses() {
        assert_eq!(nearest("wieght", ["weight", "backup"]), Some("weight"));
        assert_eq!(nearest("port", ["protocol_port", "name"]), Some("protocol_port"));
        assert_eq!(nearest("zebra", ["weight", "backup"]), None);
    }

    #[test]
    fn sizes_round_into_the_next_unit() {
        assert_eq!(
            [0, 999, 1500, 999_600, 20_400_000].map(bytes),
            ["0 B", "999 B", "1.5 kB", "1.0 MB", "20 MB"]
        );
    }

    #[test]
    fn shell_words_survive_quotes() {
        assert_eq!(shell_word("web-1"), "web-1");
        assert_eq!(shell_word("it's $x"), r"'it'\''s $x'");
    }
}
