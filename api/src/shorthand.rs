//! The one-word forms of a member, a monitor and persistence that people type.

use serde_json::{Value, json};

use crate::fields::Fields;
use crate::model::{CompareType, RuleType};
use crate::text::{plain, quoted};
use crate::value::{BadValue, Endpoint, Placeholder};
use crate::{Error, Result};

/// `ADDRESS:PORT`, as a member's fields.
pub fn endpoint(text: &str) -> Result<Fields> {
    let Endpoint { address, port } =
        text.parse().map_err(|bad| Error::from(bad).within("member"))?;
    Fields::of(&json!({"address": address, "protocol_port": port}))
}

/// `ADDRESS:PORT[,weight=N][,name=NAME][,monitor-port=N][,backup]`
pub fn member(text: &str) -> Result<Fields> {
    let mut parts = text.split(',');
    let mut fields = endpoint(parts.next().unwrap_or_default())?;
    for part in parts {
        let (key, value) =
            part.split_once('=').map_or((part, None), |(key, value)| (key, Some(value)));
        match (field_name(key).as_str(), value) {
            (key @ ("weight" | "name" | "monitor_port" | "monitor_address"), Some(value)) => {
                fields.set(key, value)?
            }
            ("backup", None) => fields.set("backup", true)?,
            ("backup", Some(word)) if switch(word).is_some() => {
                fields.set("backup", switch(word))?
            }
            _ => {
                return Err(Error::invalid(
                    "member",
                    format!("{} is not an option of a member", quoted(part)),
                )
                .hint(
                    "use weight=N, name=NAME, monitor-port=N or backup, and repeat the flag for each member",
                ));
            }
        }
    }
    Ok(fields)
}

/// Normalizes a key from a file: `Protocol-Port` becomes `protocol_port`.
pub fn field_name(key: &str) -> String {
    key.trim().to_lowercase().replace(['-', ' '], "_")
}

/// The words that people write for true and false.
pub fn switch(word: &str) -> Option<bool> {
    match word.to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn split_kind(text: &str) -> (&str, Option<&str>) {
    text.split_once(':').map_or((text, None), |(kind, detail)| (kind, Some(detail)))
}

/// `TYPE` or `TYPE:PATH`
pub fn monitor(text: &str) -> Value {
    let (kind, path) = split_kind(text);
    json!({"type": kind, "url_path": path})
}

/// `[not] TYPE [KEY] COMPARE VALUE`, such as `header X-Version starts-with 2.`
pub fn rule(text: &str) -> Result<Fields> {
    let mut rest = text.trim_start();
    let mut word = || {
        let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
        rest = after.trim_start();
        word
    };
    let first = word();
    let (invert, kind) =
        if first.eq_ignore_ascii_case("not") { (true, word()) } else { (false, first) };
    let explain = |bad: BadValue| Error::from(bad).within("rule");
    let kind: RuleType = kind.parse().map_err(explain)?;
    let key = kind.has_key().then(&mut word);
    // These can be compared in only one way, which then need not be said.
    let has_one_way = matches!(kind, RuleType::PathPrefix | RuleType::Method | RuleType::Source);
    let next = word();
    let (compare, rest) = match next.parse::<CompareType>() {
        Err(_) if has_one_way => (CompareType::EqualTo, format!("{next}{rest}")),
        compare => (compare.map_err(explain)?, rest.to_owned()),
    };
    Fields::of(
        &json!({"type": kind, "key": key, "compare_type": compare, "value": rest, "invert": invert}),
    )
}

/// `none`, `KIND` or `KIND:COOKIE`
pub fn persistence(text: &str) -> Value {
    let (kind, cookie) = split_kind(text);
    if text.eq_ignore_ascii_case("none") {
        Value::Null
    } else {
        json!({"type": kind, "cookie_name": cookie})
    }
}

/// One value, or each item of a list.
pub fn each(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::Object(map) => {
            map.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect()
        }
        one => vec![plain(one)],
    }
}

/// The lines of an htpasswd file.
pub fn htpasswd(text: &str) -> Result<Value> {
    let lines: Vec<_> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .collect();
    if lines.is_empty() {
        return Err(Error::invalid("basic_auth", "the file names no user")
            .hint("add one with `htpasswd -B FILE USER`"));
    }
    Ok(json!(lines))
}

/// A list in which the word `none` stands for no item.
pub fn list_or_none(items: Vec<String>) -> Value {
    if matches!(items.as_slice(), [word] if word.eq_ignore_ascii_case("none")) {
        json!([])
    } else {
        json!(items)
    }
}

/// The names and weights in `POOL=WEIGHT` words. None for one pool with no weight.
pub fn shares(words: &[String]) -> Result<Option<Vec<(&str, &str)>>> {
    let shares: Option<Vec<_>> = words
        .iter()
        .map(|word| word.rsplit_once('=').filter(|(_, weight)| weight.parse::<f64>().is_ok()))
        .collect();
    if shares.is_none() && words.len() > 1 {
        return Err(Error::invalid(
            "redirect_pool_id",
            format!("{} needs a weight for each pool", quoted(&words.join(" "))),
        )
        .hint("use POOL=WEIGHT, as in a=90 and b=10"));
    }
    Ok(shares)
}

/// The field that `--redirect` stands for. A path, or a URL with named values, is a template.
pub fn redirect_field(url: &str) -> &'static str {
    let names_a_value = Placeholder::ALL.iter().any(|name| url.contains(&format!("{{{name}}}")));
    if names_a_value || url.starts_with('/') { "redirect_template" } else { "redirect_url" }
}

/// The field and value that a route's `--pool` or `--redirect` stands for, if that is not the flag's own.
pub fn route_target(field: &str, words: &[String]) -> Result<Option<(&'static str, Value)>> {
    let share = |(pool, weight): (&str, &str)| json!({"pool_id": pool, "weight": weight});
    Ok(match (field, words) {
        ("redirect_pool_id", _) => {
            shares(words)?.map(|shares| ("split", shares.into_iter().map(share).collect()))
        }
        ("redirect_url", [url]) => Some((redirect_field(url), json!(url))),
        _ => None,
    })
}

/// The flags of `route create` that each stand for a rule, as keys.
pub const CONDITIONS: [&str; 11] = [
    "host",
    "sni",
    "path",
    "path_prefix",
    "file_type",
    "method",
    "source",
    "header",
    "cookie",
    "query",
    "rule",
];

/// Refuses characters that clients would encode, because such text would never match.
pub fn check_is_as_sent(field: &str, text: &str) -> Result<()> {
    if text.chars().all(|c| c.is_ascii_graphic()) {
        return Ok(());
    }
    Err(Error::invalid(
        field,
        format!("{} has characters that clients encode, so it would never match", quoted(text)),
    )
    .hint("percent-encode it, as in /my%20docs"))
}

/// The rules that one of [`CONDITIONS`] stands for.
pub fn condition(key: &str, mut words: Vec<String>) -> Result<Vec<Fields>> {
    match key {
        "rule" => return words.iter().map(|text| rule(text)).collect(),
        "method" | "source" if !words.is_empty() => {
            words = vec![words.join(",").replace(", ", ",")]
        }
        "header" | "cookie" | "query" => {}
        _ if words.len() > 1 => {
            return Err(Error::invalid(
                key,
                format!("no request has all of {}", quoted(&words.join(", "))),
            )
            .hint("make a route for each"));
        }
        _ => {}
    }
    let kind: RuleType = key.parse()?;
    let one = |word: &String| {
        let (name, compare, value) = match kind {
            RuleType::Host | RuleType::Sni if !word.is_ascii() => {
                return Err(Error::invalid(
                    key,
                    format!("clients do not send {} as it is written", quoted(word)),
                )
                .hint("give its ASCII form, which begins with xn--"));
            }
            RuleType::Host | RuleType::Sni
                if word.contains(['/', ':', ' ', ',']) && !word.starts_with('[') =>
            {
                return Err(Error::invalid(key, format!("no host is {}", quoted(word)))
                    .hint("give one name alone, with no scheme or port"));
            }
            RuleType::Host | RuleType::Sni => {
                word.strip_prefix('*').map_or((None, CompareType::EqualTo, &**word), |suffix| {
                    (None, CompareType::EndsWith, suffix)
                })
            }
            RuleType::Path | RuleType::PathPrefix => {
                check_is_as_sent(key, word)?;
                if !word.starts_with('/') || word.contains(['?', '#']) {
                    return Err(Error::invalid(
                        key,
                        format!("no path begins with {}", quoted(word)),
                    )
                    .hint("start with /, and leave the query out"));
                }
                (
                    None,
                    if kind == RuleType::Path {
                        CompareType::StartsWith
                    } else {
                        CompareType::EqualTo
                    },
                    &**word,
                )
            }
            RuleType::FileType => (None, CompareType::EqualTo, word.trim_start_matches('.')),
            _ if kind.has_key() => {
                let (name, value) = word.split_once(['=', ':']).ok_or_else(|| {
                    Error::invalid(key, format!("{} has no value", quoted(word)))
                        .hint("use NAME=VALUE")
                })?;
                (Some(name.trim()), CompareType::EqualTo, value.trim())
            }
            _ => (None, CompareType::EqualTo, &**word),
        };
        Fields::of(&json!({"type": kind, "key": name, "compare_type": compare, "value": value}))
    };
    words.iter().map(one).collect()
}

/// Whether the fields of a listener ask for certificates from the ACME authority.
pub fn asks_for_acme(listener: &Fields) -> bool {
    let has_names = listener.0.get("acme").is_some_and(|it| !each(it).is_empty());
    has_names || listener.0.get("acme_routes").is_some_and(|it| switch(&plain(it)) == Some(true))
}

/// Whether the fields of a listener give it a certificate.
pub fn asks_for_tls(listener: &Fields) -> bool {
    listener.has("default_tls_container_ref") || asks_for_acme(listener)
}
