//! Reads a list of members: a line each, or CSV with a header.

use std::collections::HashMap;

use lbctl_api::fields::{Fields, names_of, unknown_field};
use lbctl_api::model::{Member, PoolId};
use lbctl_api::rules::{Check, MAX_MEMBERS};
use lbctl_api::shorthand::{self, field_name, switch};
use lbctl_api::text::quoted;
use lbctl_api::value::{Endpoint, Port};
use lbctl_api::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use super::Source;

const MOST_PROBLEMS: usize = 50;
const LONGEST_LINE: usize = 16 << 10;
const OTHER_NAMES: &[(&str, &str)] = &[
    ("host", "address"),
    ("hostname", "address"),
    ("ip", "address"),
    ("ip_address", "address"),
    ("port", "protocol_port"),
];

fn column(heading: &str) -> String {
    let name = field_name(heading);
    OTHER_NAMES
        .iter()
        .find(|(other, _)| *other == name)
        .map_or(name, |(_, field)| (*field).to_owned())
}

fn invalid(problem: String, hint: &str) -> Error {
    Error::new(ErrorKind::Invalid, problem).hint(hint)
}

fn is_noise(line: &str) -> bool {
    let is_blank = line.chars().all(|c| c.is_whitespace() || ",;".contains(c));
    line.trim_start().starts_with('#') || line.starts_with("sep=") || is_blank
}

/// Splits at the first of tab, semicolon and comma that the first line has; else at spaces.
fn rows(text: &str) -> Result<Vec<(u64, Vec<String>)>, csv::Error> {
    // Comments become empty lines, which keeps the line numbers.
    let lines: Vec<_> = text.lines().map(|line| if is_noise(line) { "" } else { line }).collect();
    let first = lines
        .iter()
        .map(|line| line.split('#').next().unwrap_or_default().trim())
        .find(|line| !line.is_empty())
        .unwrap_or_default();
    let delimiter =
        [b'\t', b';'].into_iter().find(|byte| first.as_bytes().contains(byte)).unwrap_or(b',');
    let text = lines.join("\n");
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    let mut rows = Vec::new();
    for record in reader.records() {
        let record = record?;
        // A record's position is where the one before it ended, ahead of any empty lines.
        let (line, start) = record.position().map_or((0, 0), |at| (at.line(), at.byte()));
        let skipped = text
            .bytes()
            .skip(usize::try_from(start).unwrap_or(0))
            .take_while(|byte| *byte == b'\n')
            .count();
        let cells: Vec<_> = record.iter().map(|cell| cell.trim().to_owned()).collect();
        rows.extend(
            cells.iter().any(|cell| !cell.is_empty()).then_some((line + skipped as u64, cells)),
        );
    }
    Ok(rows)
}

/// `ADDRESS:PORT`, `ADDRESS PORT` or `ADDRESS`, then options, then perhaps a comment.
fn from_line(cells: &[String], port: Option<Port>) -> Result<Fields> {
    let mut words = cells
        .iter()
        .flat_map(|cell| cell.split_whitespace())
        .take_while(|word| !word.starts_with('#'))
        .peekable();
    let address = words.next().unwrap_or_default();
    let is_bare = address.parse::<Endpoint>().is_err()
        && address.parse::<lbctl_api::value::Address>().is_ok();
    let port = words
        .next_if(|word| is_bare && word.parse::<u32>().is_ok())
        .map(String::from)
        .or(port.map(|port| port.to_string()));
    let endpoint = match port.filter(|_| is_bare) {
        Some(port) if address.contains(':') && !address.starts_with('[') => {
            format!("[{address}]:{port}")
        }
        Some(port) => format!("{address}:{port}"),
        None => address.to_owned(),
    };
    let options: String = words.flat_map(|word| [",", word]).collect();
    shorthand::member(&(endpoint + &options)).map_err(|error| Error {
        message: error.problem().into(),
        field: None,
        ..error
    })
}

fn from_row(header: &[String], cells: &[String], port: Option<Port>) -> Result<Fields> {
    let mut fields = Fields::default();
    for (index, cell) in cells.iter().enumerate() {
        let value = match header.get(index).map_or("", String::as_str) {
            "" if cell.is_empty() => continue,
            "" => {
                return Err(invalid(
                    format!("{} is in a column with no heading", quoted(cell)),
                    "quote a value that holds the separator",
                ));
            }
            "draining" | "admin_state_up" if cell.is_empty() => continue,
            _ if cell.is_empty() => Value::Null,
            "backup" | "draining" | "admin_state_up" => {
                switch(cell).map_or_else(|| json!(cell), Value::from)
            }
            "tags" => cell.split(',').map(str::trim).collect(),
            _ => json!(cell),
        };
        fields.set(&header[index], value)?;
    }
    if let (Ok(Some(Endpoint { address, port })), false) =
        (fields.get("address"), fields.has("protocol_port"))
    {
        fields.set("address", address)?;
        fields.set("protocol_port", port)?;
    }
    fields.set_default("protocol_port", port).map(|()| fields)
}

fn check_header(header: &[String]) -> Result<()> {
    let known: Vec<_> =
        names_of::<Member>().iter().copied().filter(|name| *name != "pool_id").collect();
    for (index, name) in header.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        if !known.contains(&name.as_str()) {
            return Err(unknown_field(name, &known));
        }
        if header[..index].contains(name) {
            return Err(Error::invalid(name, "heads two columns").hint("keep one"));
        }
    }
    Ok(())
}

/// `port` is for addresses that have none.
pub fn read(source: &Source, port: Option<Port>) -> Result<Vec<Fields>> {
    // The bounds come first, because each cell takes many times its size in memory.
    let mut filled = source.text.lines().zip(1..).filter(|(text, _)| !is_noise(text));
    if let Some((_, line)) = filled.clone().find(|(text, _)| text.len() > LONGEST_LINE) {
        let problem = format!("the line is longer than {LONGEST_LINE} bytes");
        return Err(invalid(problem, "give each member a line").at(&source.name, line));
    }
    if filled.nth(MAX_MEMBERS + 1).is_some() {
        let problem = format!("{} lists more than {MAX_MEMBERS} members", source.name);
        return Err(invalid(problem, "split them among pools"));
    }
    let rows = rows(&source.text)
        .map_err(|error| invalid(format!("{}: {error}", source.name), "check its quotes"))?;
    let mut rows = rows.into_iter().peekable();
    let header = rows.next_if(|(_, cells)| {
        cells.iter().any(|cell| matches!(column(cell).as_str(), "address" | "protocol_port"))
    });
    let header = header.map(|(line, cells)| {
        let header: Vec<_> = cells.iter().map(|cell| column(cell)).collect();
        check_header(&header).map(|()| header).map_err(|error| error.at(&source.name, line))
    });
    let (header, mut seen, mut members, mut problems) =
        (header.transpose()?, HashMap::new(), Vec::new(), Vec::new());
    for (line, cells) in rows {
        let fields = header
            .as_ref()
            .map_or_else(|| from_line(&cells, port), |header| from_row(header, &cells, port));
        let checked = fields.and_then(|fields| {
            let mut whole = fields.clone();
            whole.set("pool_id", PoolId::random())?;
            let member: Member = whole.parse()?;
            member.check()?;
            let name = Some(format!("the name {}", member.name))
                .filter(|_| !member.name.as_str().is_empty());
            for key in [member.endpoint().to_string()].into_iter().chain(name) {
                let first = *seen.entry(key.clone()).or_insert(line);
                if first != line {
                    return Err(invalid(
                        format!("{key} is on both line {first} and line {line}"),
                        "keep one of the two",
                    ));
                }
            }
            Ok(fields)
        });
        match checked {
            Ok(fields) => members.push(fields),
            Err(error) => problems.push(error.at(&source.name, line)),
        }
        if problems.len() == MOST_PROBLEMS {
            let problem = format!(
                "{} has at least {MOST_PROBLEMS} bad lines, and was read no further",
                source.name
            );
            return Err(Error {
                details: problems,
                ..invalid(problem, "give one ADDRESS:PORT on each line, or CSV with a header")
            });
        }
    }
    Error::all(problems).map(|()| members)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(text: &str) -> Result<Vec<(String, u16, bool)>> {
        let summary = |mut fields: Fields| {
            fields.set("pool_id", PoolId::random()).unwrap();
            let member: Member = fields.parse().unwrap();
            (member.endpoint().to_string(), member.weight.get(), member.backup)
        };
        Ok(read(&Source { name: "f".into(), text: text.into() }, "80".parse().ok())?
            .into_iter()
            .map(summary)
            .collect())
    }

    #[test]
    fn every_way_of_writing_a_list_reads_alike() {
        for text in [
            "10.0.0.1:80,weight=5\n[::1]:81,backup",
            "# web\n\n  10.0.0.1  weight=5 # new; big\n::1\t81 BACKUP\n\n",
            "10.0.0.1,80,weight=5\n::1,81,backup",
            "address,port,weight,backup\n10.0.0.1,80,5,\n\"::1\", 81 ,,TRUE\n,,,\n",
            "sep=;\nBackup;IP Address;Weight;\nno;10.0.0.1;5;\nYes;[::1]:81;1;",
            "Host\tPort\tWeight\tBackup\n10.0.0.1\t80\t5\n::1\t81\t\t1",
        ] {
            assert_eq!(
                members(text),
                Ok(vec![("10.0.0.1:80".into(), 5, false), ("[::1]:81".into(), 1, true)]),
                "{text}"
            );
        }
    }

    #[test]
    fn every_bad_line_is_named_and_a_repeat_names_both() {
        let error =
            members("# a\n10.0.0.1:80\n\n\n10.0.0.2:0\n10.0.0.1\n10.0.0.3,80,5").unwrap_err();
        assert_eq!(
            error.details.iter().map(|it| it.place.as_ref().unwrap().line).collect::<Vec<_>>(),
            [5, 6, 7]
        );
        assert_eq!(error.details[1].message, "10.0.0.1:80 is on both line 2 and line 6");
        assert_eq!(
            members("address,wieght\n10.0.0.1,5").unwrap_err().hint.unwrap(),
            "did you mean weight?"
        );
    }
}
