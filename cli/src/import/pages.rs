//! Reads `errorfile` and `errorfiles`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lbctl_api::rules::ERROR_STATUSES;
use lbctl_api::value::BufferSize;

use super::context::Context;
use super::read::words::number;

/// The file of each status.
pub type PageFiles = BTreeMap<u16, PathBuf>;

fn add(pages: &mut PageFiles, status: &str, name: &str, context: &Context) -> Result<(), String> {
    let (status, path) = (number(status)?, context.host.path(name));
    let longest = context.global.buffer_size.unwrap_or(BufferSize::DEFAULT).longest_page();
    if !ERROR_STATUSES.contains(&status) {
        return Err(format!("there is no page for {status}"));
    }
    // A file that is missing here may well be there when the result is applied.
    if context.host.exists(&path) && context.host.text(&path)?.len() > longest {
        return Err(format!("a page may have {longest} bytes"));
    }
    pages.insert(status, path);
    Ok(())
}

pub fn take(pages: &mut PageFiles, words: &[&str], context: &Context) -> Result<(), String> {
    match words {
        ["errorfile", status, name] => add(pages, status, name, context),
        ["errorfiles", group, statuses @ ..] => {
            let section = context
                .config
                .find("http-errors", group)
                .ok_or("no http-errors section has this name")?;
            let wanted = section
                .own
                .iter()
                .filter(|it| statuses.is_empty() || statuses.contains(&it.word(1)));
            wanted.into_iter().try_for_each(|line| add(pages, line.word(1), line.word(2), context))
        }
        _ => Err(super::keywords::NO_FIELD.into()),
    }
}
