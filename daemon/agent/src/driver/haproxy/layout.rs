//! Where the servers are in a large haproxy.cfg, so that one can be changed without writing the others.
//! It does no I/O.

use std::collections::HashMap;
use std::ops::Range;

use twox_hash::XxHash64;

use super::backend;
use super::excerpt::Step;
use super::model::Proxy;

const SERVER: &str = "  server ";
/// After each server, for a longer weight and the word `disabled`.
const PADDING: usize = 11;
/// The room for new servers in a backend is this, and an eighth of what its servers take.
const LEAST_ROOM: usize = 400;

/// Text that takes the place of as many bytes, which begin with `expected`.
#[derive(Debug)]
pub struct Splice {
    pub offset: usize,
    pub expected: String,
    pub text: String,
}

struct Section {
    room: Range<usize>,
    servers: usize,
    /// Servers are in the order of their numbers.
    last_number: u32,
}

#[derive(Default)]
pub struct Layout {
    /// By the hash of `backend/server`. A line's range has no line break.
    lines: HashMap<u64, Range<usize>>,
    sections: HashMap<String, Section>,
}

fn key(backend: &str, server: &str) -> u64 {
    XxHash64::oneshot(XxHash64::oneshot(0, backend.as_bytes()), server.as_bytes())
}

impl Layout {
    /// Adds blanks to the `config` of `proxy`, for later changes.
    pub fn spread(config: &str, proxy: &Proxy) -> (String, Self) {
        let (mut layout, mut text) = (Self::default(), String::with_capacity(config.len() * 3 / 2));
        for (pool, backend) in &proxy.shape.backends {
            let empty = || Section { room: 0..0, servers: 0, last_number: 0 };
            layout.sections.extend(backend.names(*pool).map(|name| (name, empty())));
        }
        for server in proxy.servers.values() {
            for name in
                proxy.shape.backends.get(&server.pool).iter().flat_map(|it| it.names(server.pool))
            {
                layout.sections.entry(name).and_modify(|it| {
                    (it.servers, it.last_number) =
                        (it.servers + 1, it.last_number.max(server.number));
                });
            }
        }
        for part in config.split_inclusive("\n\n") {
            let name =
                part.lines().next().and_then(|it| it.strip_prefix("backend ")).unwrap_or_default();
            let Some(section) = layout.sections.get_mut(name) else {
                text += part;
                continue;
            };
            for line in part.trim_end().lines() {
                let start = text.len();
                text += line;
                if let Some((server, _)) =
                    line.strip_prefix(SERVER).and_then(|it| it.split_once(' '))
                {
                    text += &" ".repeat(PADDING);
                    layout.lines.insert(key(name, server), start..text.len());
                }
                text.push('\n');
            }
            section.room = text.len()..text.len() + LEAST_ROOM + part.len() / 8;
            text += &" ".repeat(section.room.len());
            text.push('\n');
        }
        (text, layout)
    }

    /// What turns the config of `running` into that after `step`. After None, the layout is of no more use.
    pub fn edit(&mut self, running: &Proxy, step: &Step) -> Option<Vec<Splice>> {
        let mut changes: Vec<_> = (step.servers.iter())
            .filter_map(|(id, is)| {
                Some((is.as_ref().or(running.servers.get(id))?, *id, is.is_some()))
            })
            .collect();
        changes.sort_by_key(|(server, ..)| server.number);
        let mut splices = Vec::new();
        for (server, id, stays) in changes {
            let (pool, own) = (running.shape.backends.get(&server.pool)?, server.name(id));
            for (name, variant) in pool.names(server.pool).zip(&pool.variants) {
                let (section, key) = (self.sections.get_mut(&name)?, key(&name, &own));
                let (place, stated) =
                    (self.lines.remove(&key), backend::states_cookies(pool, section.servers));
                section.servers =
                    (section.servers + usize::from(stays)).checked_sub(place.is_some().into())?;
                if stated != backend::states_cookies(pool, section.servers) {
                    return None;
                }
                let line = match stays {
                    true => format!(
                        "  {}",
                        backend::server_line((id, server), pool, *variant, stated, false)
                    ),
                    false => String::new(),
                };
                let (place, expected, end) = match place {
                    Some(place) => (place, format!("{SERVER}{own} "), ""),
                    None => {
                        let place = section.room.start..section.room.start + line.len() + PADDING;
                        if place.end >= section.room.end || server.number <= section.last_number {
                            return None;
                        }
                        (section.room.start, section.last_number) = (place.end + 1, server.number);
                        (place.clone(), " ".repeat(place.len() + 1), "\n")
                    }
                };
                let blanks = " ".repeat(place.len().checked_sub(line.len())?);
                splices.push(Splice { offset: place.start, expected, text: line + &blanks + end });
                self.lines.extend(stays.then_some((key, place)));
            }
        }
        Some(splices)
    }
}
