//! The rules of filters and pages.

use std::sync::Arc;
use std::time::Duration;

use super::check::at_most;
use crate::model::{Filters, Listener, Record, Tree};
use crate::value::{BufferSize, CookieName, Credential, Page};
use crate::{Error, Result};

pub const MAX_CIDRS: usize = 4096;
const MAX_HEADERS: usize = 50;
const MAX_USERS: usize = 1000;
const LONGEST_HASHING: Duration = Duration::from_secs(6);

/// The statuses that the proxy itself can answer with.
pub const ERRORS: [u16; 16] =
    [400, 401, 403, 404, 405, 407, 408, 410, 413, 425, 429, 500, 501, 502, 503, 504];
/// The fields that need HTTP.
pub const HTTP_FILTERS: [&str; 12] = [
    "rate_limit",
    "rate_limit_header",
    "basic_auth",
    "strip_prefix",
    "rewrite",
    "remove_headers",
    "set_headers",
    "remove_response_headers",
    "set_response_headers",
    "add_headers",
    "add_response_headers",
    "compress",
];

/// Refuses the headers that say where a message ends.
pub fn check_header_names<'a>(
    field: &str,
    mut names: impl Iterator<Item = &'a CookieName>,
) -> Result<()> {
    let is_framing = |name: &&CookieName| {
        ["content-length", "transfer-encoding", "connection"]
            .iter()
            .any(|it| name.as_str().eq_ignore_ascii_case(it))
    };
    names.find(is_framing).map_or(Ok(()), |name| {
        Err(Error::invalid(field, format!("{name} is managed by the proxy"))
            .hint("leave that header out"))
    })
}

pub fn check(filters: &Filters) -> Result<()> {
    at_most("allowed_cidrs", filters.allowed_cidrs.len(), MAX_CIDRS)?;
    at_most("basic_auth", filters.basic_auth.len(), MAX_USERS)?;
    for (field, names) in [
        ("remove_headers", Vec::from_iter(&filters.remove_headers)),
        ("remove_response_headers", Vec::from_iter(&filters.remove_response_headers)),
        ("set_headers", filters.set_headers.iter().map(|it| &it.name).collect()),
        ("set_response_headers", filters.set_response_headers.iter().map(|it| &it.name).collect()),
        ("add_headers", filters.add_headers.iter().map(|it| &it.name).collect()),
        ("add_response_headers", filters.add_response_headers.iter().map(|it| &it.name).collect()),
    ] {
        at_most(field, names.len(), MAX_HEADERS)?;
        check_header_names(field, names.into_iter())?;
    }
    let mut users = std::collections::BTreeSet::new();
    if let Some(twice) = filters.basic_auth.iter().find(|it| !users.insert(&it.user)) {
        return Err(Error::invalid(
            "basic_auth",
            format!("{} is there twice", crate::text::quoted(&twice.user)),
        )
        .hint("keep one line for each user"));
    }
    match &filters.rate_limit_header {
        Some(name) if filters.rate_limit.is_none() => {
            Err(Error::invalid("rate_limit_header", format!("{name} has no limit to count for"))
                .hint("give rate_limit too"))
        }
        _ => Ok(()),
    }
}

fn check_length(field: &str, page: Option<&Page>, limit: usize, hint: &str) -> Result<()> {
    match page.map(|page| page.as_str().len()).filter(|length| *length > limit) {
        Some(length) => {
            Err(Error::invalid(field, format!("has {length} bytes, and {limit} fit")).hint(hint))
        }
        None => Ok(()),
    }
}

pub fn check_pages(tree: &Tree) -> Result<()> {
    let limit = tree.loadbalancer.spec.buffer_size.unwrap_or(BufferSize::DEFAULT).longest_page();
    let hint = "shorten it, or raise the limit with `lbctl lb update LB --buffer-size SIZE`";
    let of_pools = tree.pools.iter().flat_map(|it| &it.pool.spec.error_pages);
    for (status, page) in tree.listeners.iter().flat_map(|it| &it.spec.error_pages).chain(of_pools)
    {
        if !ERRORS.contains(&status.get()) {
            return Err(Error::invalid(
                "error_pages",
                format!("the proxy never answers {status} itself"),
            )
            .hint(format!("use one of {ERRORS:?}")));
        }
        check_length("error_pages", Some(page), limit, hint)?;
    }
    tree.policies
        .iter()
        .try_for_each(|it| check_length("body", it.policy.spec.body.as_ref(), limit, hint))
}

/// HAProxy computes every hash each time that it reads its config. A listener's equal lists count once.
pub fn check_passwords(tree: &Tree) -> Result<()> {
    let of_listener = |listener: &Arc<Record<Listener>>| {
        let mut lists: Vec<&Vec<Credential>> = Vec::new();
        for list in tree
            .policies_of(listener.id)
            .map(|it| &it.policy.spec.basic_auth)
            .chain([&listener.spec.basic_auth])
        {
            if !list.is_empty() && !lists.contains(&list) {
                lists.push(list);
            }
        }
        lists.into_iter().flatten().map(Credential::cost).sum::<Duration>()
    };
    match tree.listeners.iter().map(of_listener).sum::<Duration>() {
        total if total > LONGEST_HASHING => Err(Error::invalid(
            "basic_auth",
            format!(
                "the hashes would take HAProxy about {}s at each reload, and {}s are allowed",
                total.as_secs(),
                LONGEST_HASHING.as_secs()
            ),
        )
        .hint("use fewer users, or a lower cost, as `htpasswd -B -C 5` gives")),
        _ => Ok(()),
    }
}
