//! Reads the global section.

use std::path::{Path, PathBuf};

use lbctl_api::value::{BufferSize, ConnectionLimit};

use super::keywords::{LOGS, NO_FIELD, STATS, TUNING};
use super::read::words::{checked, number};
use super::read::{Config, Line, SectionKind};
use super::report::Report;
use super::tls::Handshake;

#[rustfmt::skip]
const PROCESS: [&str; 41] = [
    "daemon", "master-worker", "user", "group", "uid", "gid", "chroot", "pidfile", "nbproc",
    "nbthread", "thread-groups", "cpu-map", "cpu-policy", "ulimit-n", "fd-hard-limit", "debug",
    "quiet", "node", "description", "spread-checks", "max-spread-checks", "hard-stop-after",
    "close-spread-time", "grace", "mworker-max-reloads", "server-state-file", "server-state-base",
    "maxpipes", "nosplice", "noepoll", "nokqueue", "nopoll", "noreuseport", "busy-polling",
    "set-dumpable", "zero-warning", "strict-limits", "localpeer", "ssl-engine", "ssl-mode-async",
    "unix-bind",
];
/// These only permit or tune other lines, so they matter only to extra lines.
const PERMITS: [&str; 3] =
    ["expose-experimental-directives", "insecure-fork-wanted", "insecure-setuid-wanted"];

#[derive(Default)]
pub struct Global<'a> {
    pub connection_limit: Option<ConnectionLimit>,
    pub buffer_size: Option<BufferSize>,
    pub has_log: bool,
    pub binds: Handshake,
    pub servers: Handshake,
    pub trusts_any_server: bool,
    /// What relative paths start from.
    pub directory: Option<PathBuf>,
    pub admin_sockets: Vec<PathBuf>,
    pub certificate_base: PathBuf,
    pub authority_base: PathBuf,
    /// The lines that a load balancer needs if it has extra lines.
    pub for_extra: Vec<&'a Line>,
    pub unknown: Vec<(&'a Line, String)>,
}

/// None for 0, which means no limit.
pub fn connection_limit(word: &str) -> Result<Option<ConnectionLimit>, String> {
    let most = number::<u64>(word)?.min(1_000_000);
    (most > 0).then(|| checked(&most.to_string())).transpose()
}

impl<'a> Global<'a> {
    pub fn read(config: &'a Config, report: &mut Report<'a>) -> Self {
        let mut global = Self::default();
        let sections = config.sections.iter().filter(|it| it.kind == SectionKind::Global);
        for line in sections.flat_map(|it| &it.own) {
            if let Err(reason) = global.take(line, report) {
                global.unknown.push((line, reason));
            }
        }
        global
    }

    fn take(&mut self, line: &'a Line, report: &mut Report<'a>) -> Result<(), String> {
        let keyword = line.word(if line.word(0) == "no" { 1 } else { 0 });
        let is_limit = ["tune.bufsize", "tune.http.maxhdr"].contains(&keyword);
        let ours = match keyword {
            "log" | "log-tag" | "log-send-hostname" => Some(LOGS),
            "stats" => Some(STATS),
            "tune.ssl.default-dh-param" | "ssl-dh-param-file" => {
                Some("lbd offers ECDHE, and no DHE ciphers")
            }
            _ if PERMITS.contains(&keyword) || keyword.starts_with("tune.") && !is_limit => {
                self.for_extra.push(line);
                Some(TUNING)
            }
            _ if PROCESS.contains(&keyword) || keyword.starts_with("httpclient.") => Some(TUNING),
            _ => None,
        };
        if let Some(note) = ours {
            self.has_log |= keyword == "log";
            let socket = line.word(2).trim_start_matches("unix@");
            self.admin_sockets.extend((line.word(1) == "socket").then(|| socket.into()));
            report.note(line, note);
            return Ok(());
        }
        match line.parts()?.as_slice() {
            ["maxconn", most] => self.connection_limit = connection_limit(most)?,
            ["tune.bufsize", size] => {
                let size = super::read::words::size(size)?.max(BufferSize::DEFAULT.get().into());
                self.buffer_size =
                    Some(checked(&size.to_string())?).filter(|it| *it != BufferSize::DEFAULT);
            }
            ["setenv" | "presetenv" | "unsetenv" | "resetenv", ..] => return Ok(()),
            ["default-path", how @ ..] => {
                let beside = Path::new(&*line.file).parent().unwrap_or(Path::new(""));
                let directory = match how {
                    ["current"] => PathBuf::new(),
                    ["config"] => beside.into(),
                    ["parent"] => beside.join(".."),
                    ["origin", path] => path.into(),
                    _ => return Err(NO_FIELD.into()),
                };
                if *self.directory.get_or_insert(directory.clone()) != directory {
                    return Err("an earlier line names another directory".into());
                }
            }
            ["crt-base", path] => self.certificate_base = path.into(),
            ["ca-base", path] => self.authority_base = path.into(),
            ["ssl-server-verify", how @ ("none" | "required")] => {
                self.trusts_any_server = *how == "none"
            }
            [_, options @ ..] if keyword.starts_with("ssl-default-") => {
                let (side, setting) =
                    keyword["ssl-default-".len()..].split_once('-').ok_or(NO_FIELD)?;
                let handshake = if side == "bind" { &mut self.binds } else { &mut self.servers };
                let named = [setting].into_iter().filter(|it| *it != "options");
                let mut words = named.chain(options.iter().copied());
                while let Some(word) = words.next() {
                    if !handshake.take(word, &mut words)? {
                        return Err(format!("lbctl has no field for {word}"));
                    }
                }
            }
            _ => return Err(NO_FIELD.into()),
        }
        if keyword.starts_with("ssl-") {
            self.for_extra.push(line);
        }
        Ok(())
    }
}
