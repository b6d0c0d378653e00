//! Reads HAProxy's format strings into text with named values, and its rewrites into ours.

use lbctl_api::value::Rewrite;

use super::logic::Place;
use crate::import::keywords::NO_FIELD;
use crate::import::read::words::checked;

/// Doubles the braces that would read as a named value.
pub fn as_text(text: &str) -> String {
    let mut pieces = text.split('{');
    let start = pieces.next().unwrap_or_default().to_owned();
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphabetic() || "-_".contains(c))
    };
    pieces.fold(start, |done, piece| {
        match piece.split_once('}').filter(|(word, _)| is_word(word)) {
            Some((word, rest)) => format!("{done}{{{{{word}}}}}{rest}"),
            None => format!("{done}{{{piece}"),
        }
    })
}

fn named_value(sample: &str, place: Place) -> Option<&'static str> {
    let sample = sample.strip_prefix("req.").unwrap_or(sample);
    Some(match sample.replace("(Host)", "(host)").as_str() {
        "src" | "ci" => "{client_ip}",
        "src_port" | "cp" => "{client_port}",
        "dst_port" | "fp" => "{port}",
        "hdr(host)" | "fhdr(host)" => "{authority}",
        "hdr(host),field(1,:)" | "hdr(host),word(1,:)" => "{host}",
        "method" | "HM" => "{method}",
        "path" | "HPO" => "{path}",
        "pathq" | "capture.req.uri" => "{path}{query}",
        "HQ" => "{query}",
        "uuid" | "uuid()" | "uuid(4)" => "{request_id}",
        "ssl_fc,iif(https,http)" => "{scheme}",
        "ssl_fc" if place.ends_tls => "1",
        "ssl_fc" => "0",
        _ => return None,
    })
}

pub fn template(format: &str, place: Place) -> Result<String, String> {
    let (mut text, mut rest) = (String::new(), format);
    while let Some((before, after)) = rest.split_once('%') {
        text += &as_text(before);
        let letters = after.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(after.len());
        let (sample, tail) = match after.strip_prefix('[').and_then(|it| it.split_once(']')) {
            _ if after.starts_with('%') => after.split_at(1),
            Some(found) => found,
            None => after.split_at(letters),
        };
        let known = if sample == "%" { Some("%") } else { named_value(sample, place) };
        text += known.ok_or(format!("no named value stands for {sample}"))?;
        rest = tail;
    }
    Ok(text + &as_text(rest))
}

pub fn rewrite(regex: &str, replacement: &str) -> Result<Rewrite, String> {
    if replacement.contains(['%', '$']) {
        return Err("a rewrite's replacement holds only text and groups".into());
    }
    checked(&format!("{regex} {replacement}"))
}

/// A rewrite of the whole target does the same to the path, if its last group carries the query along.
pub fn rewrite_of_target(regex: &str, replacement: &str) -> Result<Rewrite, String> {
    let found = rewrite(regex, replacement)?;
    let groups = found.compile().map_err(|error| error.to_string())?.captures_len() - 1;
    let keeps_query = regex.trim_end_matches('$').ends_with(".*)")
        && replacement.ends_with(&format!(r"\{groups}"));
    if keeps_query && !regex.contains(r"\?") && !regex.contains("://") {
        Ok(found)
    } else {
        Err("a rewrite changes only the path".into())
    }
}

/// Reads the format of `set-path`.
pub fn new_path(format: &str) -> Result<Rewrite, String> {
    let Some(arguments) =
        format.strip_prefix("%[path,regsub(").and_then(|it| it.strip_suffix(")]"))
    else {
        return rewrite("(.*)", &format.replace("%[path]", r"\1"));
    };
    let arguments: Vec<_> = arguments.split(',').map(|it| it.trim_matches(['"', '\''])).collect();
    match arguments.as_slice() {
        [regex, text, flags @ ..] if !regex.contains(['(', '|']) && !text.contains('\\') => {
            match (regex.strip_prefix('^'), flags) {
                (Some(_), [] | ["" | "g"]) => {
                    rewrite(&format!("{regex}(.*)"), &format!(r"{text}\1"))
                }
                (None, []) => rewrite(&format!("^(.*?){regex}(.*)"), &format!(r"\1{text}\2")),
                _ => Err(NO_FIELD.into()),
            }
        }
        _ => Err(NO_FIELD.into()),
    }
}

/// Reads an old `reqrep` that keeps the method, and changes the path after it.
pub fn old_rewrite(regex: &str, replacement: &str) -> Result<Rewrite, String> {
    let starts = ["^([^ :]*) ", "^([^ ]*) ", "^([^ ]+) ", "^([^ :]+) "];
    let path = starts.iter().find_map(|start| regex.strip_prefix(start));
    let (path, new) = path.zip(replacement.strip_prefix(r"\1 ")).ok_or(NO_FIELD)?;
    let renumbered = (2..=9).fold(new.to_owned(), |text, group| {
        text.replace(&format!(r"\{group}"), &format!(r"\{}", group - 1))
    });
    rewrite_of_target(&format!("^{path}"), &renumbered)
}
