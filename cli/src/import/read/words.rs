//! HAProxy's words: quoting, escapes, variables, times and addresses.

use std::collections::HashMap;
use std::iter::Peekable;
use std::str::{Chars, FromStr};

use lbctl_api::value::{BadValue, Timeout};

/// HAProxy's own limit.
const MOST_WORDS: usize = 64;
const LONGEST_LINE: usize = 64 << 10;

#[derive(Debug, Default, PartialEq)]
pub struct Words {
    pub words: Vec<String>,
    /// The variables that had no value, and so stood for nothing.
    pub unset: Vec<String>,
}

struct Variable {
    name: String,
    default: Option<String>,
    /// `${NAME[*]}` gives a word for each of the value's.
    is_list: bool,
}

fn variable(chars: &mut Peekable<Chars>) -> Result<Variable, String> {
    if chars.next_if_eq(&'{').is_none() {
        let letters =
            std::iter::from_fn(|| chars.next_if(|c| c.is_ascii_alphanumeric() || *c == '_'));
        return Ok(Variable { name: letters.collect(), default: None, is_list: false });
    }
    let inside: String = std::iter::from_fn(|| chars.next_if(|c| *c != '}')).collect();
    chars.next().ok_or("a variable's brace is never closed")?;
    let (name, default) =
        inside.split_once('-').map_or((&*inside, None), |(name, it)| (name, Some(it.into())));
    let listed = name.strip_suffix("[*]");
    Ok(Variable { name: listed.unwrap_or(name).into(), default, is_list: listed.is_some() })
}

fn escape(chars: &mut Peekable<Chars>, is_quoted: bool) -> Result<char, String> {
    let is_known = |c: &char| " #\\'\"rntx".contains(*c) || *c == '$' && is_quoted;
    Ok(match chars.next_if(is_known) {
        Some('r') => '\r',
        Some('n') => '\n',
        Some('t') => '\t',
        Some('x') => {
            let digits: String = chars.take(2).collect();
            let byte = u8::from_str_radix(&digits, 16).ok().filter(u8::is_ascii);
            byte.ok_or(r"\x needs two hex digits below 80")?.into()
        }
        other => other.unwrap_or('\\'),
    })
}

pub fn split(line: &str, variables: &HashMap<String, String>) -> Result<Words, String> {
    let (mut found, mut word, mut quote) = (Words::default(), None::<String>, None);
    let (mut chars, mut length) = (line.chars().peekable(), line.len());
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('#', None) => break,
            (_, None) if c.is_ascii_whitespace() => found.words.extend(word.take()),
            ('"' | '\'', None) => (quote, word) = (Some(c), Some(word.unwrap_or_default())),
            _ if quote == Some(c) => quote = None,
            ('$', Some('"')) => {
                let Variable { name, default, is_list } = variable(&mut chars)?;
                let value = variables.get(&name).or(default.as_ref());
                length += value.map_or(0, String::len);
                let mut pieces = value.into_iter().flat_map(|it| it.split(|c| is_list && c == ' '));
                word.get_or_insert_default().extend(pieces.next());
                for piece in pieces.filter(|piece| !piece.is_empty()) {
                    found.words.extend(word.replace(piece.into()));
                }
                found.unset.extend(value.is_none().then_some(name));
            }
            ('\\', None | Some('"')) => {
                word.get_or_insert_default().push(escape(&mut chars, quote.is_some())?)
            }
            _ => word.get_or_insert_default().push(c),
        }
        if found.words.len() > MOST_WORDS || length > LONGEST_LINE {
            return Err(format!("a line may have {MOST_WORDS} words and {LONGEST_LINE} bytes"));
        }
    }
    if quote.is_some() {
        return Err("a quote is never closed".into());
    }
    found.words.extend(word);
    Ok(found)
}

/// Writes words so that HAProxy reads them back as they are.
pub fn join(words: &[String]) -> String {
    let written = |word: &String| {
        if !word.is_empty() && word.chars().all(|c| c.is_ascii_graphic() && !"#\\'\"$".contains(c))
        {
            return word.clone();
        }
        let letter = |c: char| match c {
            '\'' => r"'\''".into(),
            _ if c.is_ascii_control() => format!(r"'\x{:02x}'", u32::from(c)),
            _ => c.to_string(),
        };
        format!("'{}'", word.chars().map(letter).collect::<String>())
    };
    words.iter().map(written).collect::<Vec<_>>().join(" ")
}

pub fn checked<T: FromStr<Err = BadValue>>(word: &str) -> Result<T, String> {
    word.parse().map_err(|bad: BadValue| bad.to_string())
}

pub fn number<T: FromStr>(word: &str) -> Result<T, String> {
    word.parse().map_err(|_| format!("{} is not a number", lbctl_api::text::quoted(word)))
}

/// A number that may end in k, m or g.
pub fn size(word: &str) -> Result<u64, String> {
    let shift = ["k", "m", "g"].iter().position(|unit| word.to_lowercase().ends_with(unit));
    let digits = word.trim_end_matches(char::is_alphabetic);
    Ok(u64::from(number::<u32>(digits)?) << shift.map_or(0, |index| 10 * (index + 1)))
}

/// HAProxy goes by a unit's first letters, so `5sec` is five seconds. A bare number is milliseconds.
pub fn millis(word: &str) -> Result<u64, String> {
    let (digits, unit) =
        word.split_at(word.find(|c: char| !c.is_ascii_digit()).unwrap_or(word.len()));
    let units = [
        ("us", 1),
        ("ms", 1000),
        ("s", 1_000_000),
        ("m", 60_000_000),
        ("h", 3_600_000_000),
        ("d", 86_400_000_000),
    ];
    let known =
        units.into_iter().find(|(name, _)| unit.starts_with(name)).map(|(_, micros)| micros);
    let micros: Option<u64> = known.or(unit.is_empty().then_some(1000));
    let total = micros.zip(digits.parse().ok()).and_then(|(each, count)| each.checked_mul(count));
    total
        .map(|it| it.div_ceil(1000))
        .ok_or(format!("{} is not a time", lbctl_api::text::quoted(word)))
}

/// HAProxy's longest timeout is some hours longer than ours, which no connection will notice.
pub fn timeout(word: &str) -> Result<Timeout, String> {
    millis(word).map(Timeout::from_millis)
}

/// Expands the variables that HAProxy takes in an address even outside quotes.
pub fn address(word: &str, variables: &HashMap<String, String>) -> Result<String, String> {
    if !word.contains('$') {
        return Ok(word.into());
    }
    let Words { words, unset } = split(&format!("\"{word}\""), variables)?;
    unset.first().map_or(Ok(words.concat()), |name| Err(unset_reason(name)))
}

pub fn unset_reason(variable: &str) -> String {
    format!("${variable} is not set; give it the value that HAProxy has")
}

/// HAProxy takes what follows the last colon as the port, even in an IPv6 address.
pub fn host_and_port(word: &str) -> Result<(&str, Option<&str>), String> {
    let families = ["ipv4@", "ipv6@", "ip@", "tcp4@", "tcp6@", "tcp@"];
    let bare = families.iter().find_map(|prefix| word.strip_prefix(prefix)).unwrap_or(word);
    if bare.starts_with('/') || bare.contains('@') {
        return Err("only TCP addresses have a field".into());
    }
    let (host, port) = match bare.rsplit_once(':').filter(|_| !bare.ends_with(']')) {
        Some((host, port)) => (host, Some(port).filter(|port| !port.is_empty())),
        None => (bare, None),
    };
    let any = if word.starts_with("ipv6@") || word.starts_with("tcp6@") { "::" } else { "0.0.0.0" };
    Ok((if ["", "*", "0"].contains(&host) { any } else { host.trim_matches(['[', ']']) }, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_only_in_double_quotes_and_words_survive_being_written() {
        let variables = [("A".into(), "x y".into())].into();
        let found =
            split(r#"a\ b "$A" '$A' "${A[*]}" "${B-d}" "$C" \x41\r\. "it's" # no"#, &variables)
                .unwrap();
        assert_eq!(found.words, ["a b", "x y", "$A", "x", "y", "d", "", "A\r\\.", "it's"]);
        assert_eq!(found.unset, ["C"]);
        assert_eq!(split(&join(&found.words), &variables).unwrap().words, found.words);
    }

    #[test]
    fn times_have_haproxys_units() {
        let times = ["500", "5sec", "2m", "1500us", "1d"].map(|word| millis(word).unwrap());
        assert_eq!(times, [500, 5000, 120_000, 2, 86_400_000]);
        assert!(millis("1.5s").is_err() && millis("99999999999999999d").is_err());
    }
}
