//! One load balancer of the result: the listeners on one set of addresses, and their pools.

use std::collections::BTreeSet;
use std::net::IpAddr;

use indexmap::IndexMap;
use lbctl_api::value::{ConnectionReuse, Port, Timeout};
use serde_json::{Value, json};

use super::context::Context;
use super::entries::{Entry, Names, checked_pool, set};
use super::extra;
use super::frontend::Frontend;
use super::pages::PageFiles;
use super::pool::Backend;
use super::read::Line;
use super::report::Report;

/// One backend may need several pools.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PoolKey<'a> {
    /// The index of the backend's heading.
    pub backend: usize,
    pub is_http: bool,
    /// The listener's port, if the members' ports follow it.
    pub port: Option<Port>,
    pub preferred: Option<&'a str>,
    /// The indexes of the backend's rules that are the pool's extra lines, and not part of routes.
    pub kept_rules: Vec<usize>,
}

pub struct Pool {
    pub name: String,
    pub entry: Entry,
    pub extra: Vec<String>,
    pages: PageFiles,
    /// The statuses for which some listener in front of it has another page.
    own_pages: BTreeSet<u16>,
    /// How long HAProxy let an upgraded connection be idle, if the backend does not say.
    tunnel: Option<Timeout>,
}

#[derive(Default)]
pub struct Balancer<'a> {
    pub name: String,
    pub listeners: Vec<Entry>,
    pub listener_names: Names,
    pub pools: IndexMap<PoolKey<'a>, Pool>,
    pool_names: Names,
    /// Whole sections in HAProxy's words, by the index of their heading.
    pub sections: IndexMap<usize, String>,
}

pub fn vips(addresses: &BTreeSet<IpAddr>) -> Entry {
    let mut fields = Entry::new();
    let others = Some(addresses.iter().skip(1).collect::<Vec<_>>()).filter(|it| !it.is_empty());
    set!(fields, "vip_address": addresses.first(), "additional_vips": others);
    fields
}

pub fn page_files(
    pages: impl IntoIterator<Item = (u16, std::path::PathBuf)>,
) -> Option<Vec<String>> {
    let words: Vec<_> =
        pages.into_iter().map(|(status, path)| format!("{status}={}", path.display())).collect();
    Some(words).filter(|it| !it.is_empty())
}

/// Where 0 stands for no limit.
fn length(timeout: &Timeout) -> u64 {
    timeout.millis().wrapping_sub(1)
}

impl Pool {
    /// Takes on what HAProxy's frontend decides for its backends.
    pub fn feed(&mut self, front: &Frontend, back: &Backend) {
        self.own_pages.extend(
            self.pages
                .iter()
                .filter(|(status, it)| front.pages.get(status) != Some(it))
                .map(|it| *it.0),
        );
        if !back.is_http {
            return;
        }
        let shorter = std::cmp::min_by_key(front.timeout_client, back.timeout_server, length);
        self.tunnel = self.tunnel.into_iter().chain([shorter]).max_by_key(length);
        if front.closes_members {
            set!(self.entry, "connection_reuse": ConnectionReuse::Close);
        }
    }

    fn finish(mut self) -> Entry {
        if let Some(tunnel) = self.tunnel {
            self.entry.entry("timeout_tunnel").or_insert(tunnel.to_string().into());
        }
        self.pages.retain(|status, _| self.own_pages.contains(status));
        let [monitor, members] = ["monitor", "members"].map(|key| self.entry.shift_remove(key));
        set!(self.entry,
            "error_page_files": page_files(self.pages),
            "extra": Some(self.extra).filter(|it| !it.is_empty()),
            "monitor": monitor,
            "members": members,
        );
        self.entry
    }
}

impl<'a> Balancer<'a> {
    pub fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn pool(
        &mut self,
        key: &PoolKey<'a>,
        back: &Backend<'a>,
        report: &mut Report<'a>,
    ) -> &mut Pool {
        self.pools.entry(key.clone()).or_insert_with(|| {
            let endings = key
                .port
                .map(|it| it.to_string())
                .into_iter()
                .chain(key.preferred.map(String::from));
            let name = self.pool_names.unique(
                &endings.fold(back.section.name().to_owned(), |name, it| format!("{name}-{it}")),
            );
            let mut entry = back.pool(key.port, key.preferred, report);
            set!(entry, "name": name);
            let empty = json!({"name": name, "protocol": entry.get("protocol"), "members": []});
            let entry = checked_pool(entry).unwrap_or_else(|reason| {
                report.lose(&back.section.heading, format!("{reason}, so its pool is empty"));
                empty.as_object().cloned().unwrap_or_default()
            });
            Pool {
                name,
                entry,
                extra: back.extra.clone(),
                pages: back.pages.clone(),
                own_pages: BTreeSet::new(),
                tunnel: None,
            }
        })
    }

    /// `global` are the lines that every load balancer keeps in HAProxy's words.
    pub fn finish(
        mut self,
        addresses: &BTreeSet<IpAddr>,
        global: &[String],
        context: &Context<'a>,
        report: &mut Report<'a>,
    ) -> Value {
        let of_listeners =
            self.listeners.iter().filter_map(|it| it.get("extra")?.as_array()).flatten();
        let mut texts: Vec<_> =
            of_listeners.filter_map(|it| it.as_str().map(String::from)).collect();
        texts.extend(
            self.pools.values().flat_map(|it| &it.extra).chain(self.sections.values()).cloned(),
        );
        for section in extra::sections_named(texts.iter(), context) {
            match extra::section(section, false, context) {
                Some(text) => {
                    self.sections.entry(section.heading.index).or_insert(text);
                    report.keep_as_extra(&section.heading);
                }
                None => report.lose(
                    &section.heading,
                    "an extra line needs it, and it cannot be kept as it is",
                ),
            }
        }
        let needed: &[&Line] =
            if texts.is_empty() && global.is_empty() { &[] } else { &context.global.for_extra };
        let lines = [extra::plain_lines(needed).unwrap_or_default(), global.into()].concat();
        let mut lb = Entry::new();
        set!(lb, "name": self.name);
        lb.extend(vips(addresses));
        set!(lb,
            "buffer_size": context.global.buffer_size,
            "extra": Some(lines).filter(|it| !it.is_empty()),
            "extra_sections": Some(self.sections.values().collect::<Vec<_>>()).filter(|it| !it.is_empty()),
            "listeners": self.listeners,
            "pools": self.pools.into_values().map(Pool::finish).collect::<Vec<_>>(),
        );
        lb.into()
    }
}
