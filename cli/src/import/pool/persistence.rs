//! Reads the ways in which a backend keeps a client on one server.

use lbctl_api::value::{CookieName, CookieOption, PersistenceType, Timeout};
use serde_json::json;

use crate::import::entries::{Entry, set};
use crate::import::keywords::NO_FIELD;
use crate::import::read::Line;
use crate::import::read::words::{checked, size, timeout};
use crate::import::tls::value;

/// `words` follow the keyword `cookie`.
pub fn cookie(words: &[&str]) -> Result<Entry, String> {
    let (mut words, mut options) = (words.iter().copied(), Vec::<CookieOption>::new());
    let name: CookieName = checked(value("cookie", &mut words)?)?;
    while let Some(word) = words.next() {
        options.extend(match word {
            "dynamic" => None,
            "domain" | "maxidle" | "maxlife" | "attr" => {
                Some(checked(&format!("{word}={}", value(word, &mut words)?))?)
            }
            _ => Some(checked::<CookieOption>(word)?),
        });
    }
    let mut fields = Entry::new();
    set!(fields,
        "session_persistence": json!({"type": PersistenceType::HttpCookie}),
        "sticky_cookie": name,
        "sticky_cookie_options": options,
    );
    Ok(fields)
}

/// The name in a fetch such as `req.cook(NAME)`.
fn cookie_name(fetch: &str) -> Option<&str> {
    let (name, argument) = fetch.strip_suffix(')')?.split_once('(')?;
    ["cookie", "cook", "req.cook", "res.cook", "set-cookie", "scook"]
        .contains(&name)
        .then_some(argument)
}

/// Reads a backend's `stick` rules, and the table that they use.
pub fn stick(rules: &[&Line], table: Option<&Line>) -> Result<Entry, String> {
    let rules = rules.iter().map(|line| line.parts()).collect::<Result<Vec<_>, _>>()?;
    let mut rules: Vec<_> = rules.iter().map(|words| words.get(1..).unwrap_or_default()).collect();
    rules.sort_unstable();
    let persistence = match rules.as_slice() {
        [["on", "src"]] | [["match", "src"], ["store-request", "src"]] => {
            json!({"type": PersistenceType::SourceIp})
        }
        [["match", sent], ["store-response", set]] | [["on", sent], ["store-response", set]]
            if cookie_name(sent).is_some() && cookie_name(sent) == cookie_name(set) =>
        {
            json!({"type": PersistenceType::AppCookie, "cookie_name": cookie_name(sent)})
        }
        _ => {
            return Err(
                "persistence goes by the source address, or by a cookie that the members set"
                    .into(),
            );
        }
    };
    let mut fields = Entry::new();
    set!(fields, "session_persistence": persistence, "persistence_timeout": Timeout::from_millis(0));
    let parts = table.ok_or("its table is another section's")?.parts()?;
    let mut words = parts.into_iter().skip(1);
    while let Some(key) = words.next() {
        match (key, value(key, &mut words)?) {
            ("size", entries) => set!(fields, "persistence_size": size(entries)?),
            ("expire", time) => set!(fields, "persistence_timeout": timeout(time)?),
            ("type" | "len" | "store", _) => {}
            ("peers", _) => {
                return Err("only an active-standby pair shares its table with a peer".into());
            }
            _ => return Err(NO_FIELD.into()),
        }
    }
    Ok(fields)
}
