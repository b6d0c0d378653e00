//! Talks to HAProxy's worker and master sockets.

use std::io;
use std::path::Path;
use std::time::Duration;

use lbctl_api::paths::ShortPath;
use lbctl_api::value::Secret;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

pub const TIMEOUT: Duration = Duration::from_secs(5);
/// A worker that leaves an empty command unanswered for this long is serving no client either.
const PING_TIMEOUT: Duration = Duration::from_millis(1500);
const LONGEST_REPLY: usize = 256 << 20;
const LARGEST_PAYLOAD: usize = 15_000;
const PROMPT: &[u8] = b"\n> ";

/// A runtime command, and the replies that mean success. Any other reply is a failure.
#[derive(Debug, PartialEq)]
pub struct Command {
    pub line: String,
    successes: &'static [&'static str],
    /// Kept out of `line`, because error messages quote the line.
    payload: Option<Secret>,
}

impl Command {
    pub fn silent(line: String) -> Self {
        Self { line, successes: &[], payload: None }
    }

    /// A twin `may_exist` if it has only just been replaced itself.
    pub fn add_server(line: String, may_exist: bool) -> Self {
        const ANSWERS: [&str; 2] = ["New server registered.", "lready"];
        Self { line, successes: if may_exist { &ANSWERS } else { &ANSWERS[..1] }, payload: None }
    }

    /// `file` is a kind and a name, such as `ssl cert NAME`.
    pub fn replace_file(file: &str, pem: Secret) -> [Self; 2] {
        [
            Self {
                line: format!("set {file}"),
                successes: &["ransaction created", "ransaction updated"],
                payload: Some(pem),
            },
            Self { line: format!("commit {file}"), successes: &["Success!"], payload: None },
        ]
    }

    pub fn new_certificate(file: &str) -> Self {
        Self {
            line: format!("new ssl cert {file}"),
            successes: &["New empty certificate", "already exists"],
            payload: None,
        }
    }

    pub fn list_certificate(list: &str, file: &str) -> Self {
        Self {
            line: format!("add ssl crt-list {list} {file}"),
            successes: &["Success!"],
            payload: None,
        }
    }

    pub fn set_address(line: String) -> Self {
        Self {
            line,
            successes: &["changed from", "no need to change", "nothing changed"],
            payload: None,
        }
    }
}

async fn connect(socket: &Path) -> io::Result<UnixStream> {
    // Pass a reference: the path is valid only while the `ShortPath` lives.
    UnixStream::connect(&ShortPath::new(socket)?).await
}

/// A connection to one worker. The open connection keeps the worker alive after a reload, so that
/// its final counters can be read.
pub struct Session {
    stream: UnixStream,
    /// An exchange failed part way, so the next bytes belong to no known command.
    broken: bool,
    /// The start of the reply to a ping that has yet to be answered.
    ping: Option<Vec<u8>>,
}

impl Session {
    pub async fn open(socket: &Path) -> io::Result<Self> {
        let mut session = Self { stream: connect(socket).await?, broken: false, ping: None };
        session.ask("prompt").await?;
        Ok(session)
    }

    /// Reads until `reply` is whole. Safe to cancel.
    async fn read_reply(stream: &mut UnixStream, reply: &mut Vec<u8>) -> io::Result<()> {
        while !reply.ends_with(PROMPT) {
            if stream.read_buf(reply).await? == 0 || reply.len() > LONGEST_REPLY {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    /// Whether the worker leaves a ping unanswered. The session stays usable either way.
    pub async fn is_frozen(&mut self) -> bool {
        // A ping that is still unanswered has had its time.
        let limit = if self.ping.is_some() { PING_TIMEOUT / 30 } else { PING_TIMEOUT };
        if self.broken || self.ping.is_none() && self.stream.write_all(b"\n").await.is_err() {
            return false;
        }
        let mut wait = async |limit| {
            timeout(limit, Self::read_reply(&mut self.stream, self.ping.get_or_insert_default()))
                .await
        };
        // The second look is for when it was this process that stood still.
        let is_frozen = wait(limit).await.is_err() && wait(PING_TIMEOUT / 30).await.is_err();
        self.ping.take_if(|_| !is_frozen);
        is_frozen
    }

    pub async fn ask(&mut self, line: &str) -> io::Result<String> {
        if std::mem::replace(&mut self.broken, true) {
            return Err(io::ErrorKind::NotConnected.into());
        }
        let exchange = async {
            if let Some(mut reply) = self.ping.take() {
                Self::read_reply(&mut self.stream, &mut reply).await?;
            }
            self.stream.write_all(format!("{line}\n").as_bytes()).await?;
            let mut reply = Vec::with_capacity(4096);
            Self::read_reply(&mut self.stream, &mut reply).await?;
            reply.truncate(reply.len() - PROMPT.len());
            let reply = reply.trim_ascii();
            // The strict check is many times quicker than the lossy one.
            io::Result::Ok(
                str::from_utf8(reply)
                    .map_or_else(|_| String::from_utf8_lossy(reply).into(), String::from),
            )
        };
        let reply = timeout(TIMEOUT, exchange).await??;
        self.broken = false;
        Ok(reply)
    }

    /// `is_replay` means that an interrupted run may already have applied the command.
    pub async fn run(&mut self, command: &Command, is_replay: bool) -> io::Result<()> {
        let reply = match &command.payload {
            Some(pem) if pem.reveal().len() > LARGEST_PAYLOAD => {
                return Err(io::Error::other(format!("`{}` has too much to send", command.line)));
            }
            // The payload ends in a newline, which produces the empty line that ends the payload.
            Some(pem) => self.ask(&format!("{} <<\n{}", command.line, pem.reveal())).await?,
            None => self.ask(&command.line).await?,
        };
        // HAProxy prompts for each line of a payload.
        let reply = reply.trim_start_matches(['+', ' ', '\n']);
        let succeeded = match command.successes {
            [] => reply.is_empty(),
            texts => texts.iter().any(|text| reply.contains(text)),
        };
        // The server may be there already. If it is not, the commands that follow will say so.
        if succeeded || (is_replay && command.line.starts_with("add server")) {
            return Ok(());
        }
        Err(io::Error::other(format!("`{}` answered: {reply}", command.line)))
    }

    /// Fills a new version of a map, and then switches to it at one stroke.
    pub async fn replace_map(
        &mut self,
        name: &str,
        lines: impl Iterator<Item = String>,
    ) -> io::Result<()> {
        let reply = self.ask(&format!("prepare map {name}")).await?;
        let version = reply
            .strip_prefix("New version created: ")
            .ok_or_else(|| io::Error::other(format!("`prepare map` answered: {reply}")))?;
        let mut lines = lines.peekable();
        while let Some(mut batch) = lines.next() {
            // HAProxy drops a payload that overflows its buffer, and says nothing.
            while let Some(line) = lines.next_if(|line| batch.len() + line.len() <= LARGEST_PAYLOAD)
            {
                batch += &line;
            }
            self.run(
                &Command {
                    payload: Some(batch.into()),
                    ..Command::silent(format!("add map @{version} {name}"))
                },
                false,
            )
            .await?;
        }
        self.run(&Command::silent(format!("commit map @{version} {name}")), false).await
    }

    pub async fn info(&mut self) -> io::Result<Info> {
        let reply = self.ask("show info").await?;
        let field = |name| reply.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let pid = field("Pid:").and_then(|pid| pid.parse().ok());
        Ok(Info {
            pid: pid.ok_or_else(|| io::Error::other("`show info` gave no pid"))?,
            generation: field("description:").and_then(|text| text.parse().ok()),
            stopping: field("Stopping:") == Some("1"),
            connections: field("CurrConns:").and_then(|count| count.parse().ok()).unwrap_or(0),
            sessions: field("CumConns:").and_then(|count| count.parse().ok()),
            build: field("Version:")
                .map(String::from)
                .zip(field("Maxconn:").and_then(|most| most.parse().ok())),
        })
    }
}

pub struct Info {
    pub pid: i32,
    pub generation: Option<uuid::Uuid>,
    pub stopping: bool,
    pub connections: u64,
    /// Since its start, those of the admin socket included.
    pub sessions: Option<u64>,
    pub build: Option<(String, u64)>,
}

/// Sends one command to the master. The master answers once our sending side is closed.
pub async fn ask_master(socket: &Path, line: &str) -> io::Result<String> {
    let exchange = async {
        let mut stream = connect(socket).await?;
        stream.write_all(format!("{line}\n").as_bytes()).await?;
        stream.shutdown().await?;
        let mut reply = Vec::new();
        stream.take(LONGEST_REPLY as u64).read_to_end(&mut reply).await?;
        Ok(String::from_utf8_lossy(&reply).into_owned())
    };
    timeout(TIMEOUT, exchange).await?
}

/// What `show proc` says.
#[derive(Debug, PartialEq)]
pub struct ProcessList {
    pub reloads: u64,
    pub last_reload_failed: bool,
    pub old_workers: Vec<i32>,
}

impl ProcessList {
    pub async fn ask(master_socket: &Path) -> io::Result<Self> {
        Self::parse(&ask_master(master_socket, "show proc").await?)
            .ok_or_else(|| io::Error::other("the master is not ready"))
    }

    fn parse(reply: &str) -> Option<Self> {
        let master = reply.lines().find(|line| line.split_whitespace().nth(1) == Some("master"))?;
        let old = reply.lines().skip_while(|line| !line.starts_with("# old workers")).skip(1);
        let old = old.take_while(|line| !line.starts_with('#'));
        Some(Self {
            reloads: master.split_whitespace().nth(2)?.parse().ok()?,
            last_reload_failed: !master.contains("[failed: 0]"),
            old_workers: old
                .filter_map(|line| line.split_whitespace().next()?.parse().ok())
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn show_proc_tells_old_workers_from_the_current_one() {
        let reply = "#<PID> <type> <reloads> <uptime> <version>\n10 master 6 [failed: 1] 0d00h01m 2.6.12\n\
                     # workers\n13 worker 0 0d 2.6.12\n# old workers\n11 worker 2 0d 2.6.12\n# programs\n";
        assert_eq!(
            ProcessList::parse(reply),
            Some(ProcessList { reloads: 6, last_reload_failed: true, old_workers: vec![11] })
        );
        assert_eq!(ProcessList::parse(""), None);
    }
}
