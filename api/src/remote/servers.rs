//! The plugins that a client or an agent knows: those that it was given, and those that they named.

use std::path::{Path, PathBuf};

use reqwest::header::HeaderMap;

use super::{Remote, Server, token};
use crate::files;

/// The response header in which a plugin names all the living ones.
pub const PLUGINS_HEADER: &str = "lbd-plugins";
const MOST_LEARNED: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Servers {
    given: Vec<Server>,
    /// The one to try first is first.
    pub(crate) all: Vec<Server>,
}

fn parse(text: &str) -> Vec<Server> {
    text.split(',').filter_map(|it| it.trim().parse().ok()).take(MOST_LEARNED).collect()
}

/// Where a client keeps what it has learned of these servers.
pub(crate) fn cache_file(remote: &Remote) -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?;
    let given = Vec::from_iter(remote.servers.iter().map(Server::to_string)).join(",");
    let key = token::hash(&format!("{} {given}", token::pin(&remote.token)?).into());
    Some(cache.join("lbctl").join(format!("plugins-{}", key.get(..16)?)))
}

impl Servers {
    pub(crate) fn new(given: Vec<Server>) -> Self {
        Self { all: given.clone(), given }
    }

    /// Keeps the given servers and `known`, in the order of `known`.
    fn set(&mut self, known: Vec<Server>) {
        self.all.clear();
        for server in known.into_iter().chain(self.given.clone()) {
            if !self.all.contains(&server) {
                self.all.push(server);
            }
        }
    }

    /// Notes that `server` has answered with `headers`. True if that changed anything.
    pub(crate) fn learn(&mut self, server: &Server, headers: &HeaderMap) -> bool {
        let before = self.all.clone();
        let named = headers.get(PLUGINS_HEADER).and_then(|it| it.to_str().ok()).map(parse);
        self.set([vec![server.clone()], named.unwrap_or(before.clone())].concat());
        self.all != before
    }

    /// Puts `server` last, unless another has already taken its place.
    pub(crate) fn give_up_on(&mut self, server: &Server) {
        if self.all.first() == Some(server) {
            self.all.rotate_left(1);
        }
    }

    /// Blocks.
    pub(crate) fn load(&mut self, file: &Path) {
        self.set(parse(&files::read_text(file, 1 << 16).unwrap_or_default()));
    }

    /// Blocks. Without the file, the given servers still work.
    pub(crate) fn save(&self, file: &Path) {
        let text = Vec::from_iter(self.all.iter().map(Server::to_string)).join(",");
        let _ = file.parent().map(std::fs::create_dir_all);
        let _ = files::write_private(file, text.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_one_that_answered_comes_first_and_only_a_learned_one_is_forgotten() {
        let mut servers = Servers::new(parse("a:1,b:1"));
        let mut hear = |from: &str, named: &str| {
            let headers = [(PLUGINS_HEADER.parse().unwrap(), named.parse().unwrap())];
            let is_news = servers.learn(&from.parse().unwrap(), &HeaderMap::from_iter(headers));
            (is_news, servers.all.clone())
        };
        assert_eq!(hear("b:1", "b:1,c:1,d:1"), (true, parse("b:1,c:1,d:1,a:1")));
        assert_eq!(hear("c:1", "c:1"), (true, parse("c:1,a:1,b:1")));
        assert_eq!(hear("c:1", "c:1"), (false, parse("c:1,a:1,b:1")));
    }
}
