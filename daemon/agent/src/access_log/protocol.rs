//! What the agent and the log writer say to each other: JSON, one value per line.
//!
//! The agent replaces a log writer of another build, so only `Greeting` and `Exit` must never change.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use lbctl_api::model::{LbId, ListenerId};
use lbctl_api::rpc::LogGap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::catalog::{NameChanges, StreamListener};
use super::parse::Path;
use super::tally::Tally;

pub const SOCKET: &str = "writer.sock";
const LONGEST_MESSAGE: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Syslog {
    Socket(PathBuf),
    Udp(SocketAddr),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub host: String,
    /// For all load balancers together.
    pub most_bytes: u64,
    pub most_age: Duration,
    pub syslog: Option<Syslog>,
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ProxyKind {
    Haproxy,
    Nginx,
}

pub type ProxyId = (LbId, ProxyKind);

/// Where a proxy's lines come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Source {
    #[default]
    None,
    /// The rings of HAProxy's workers. Only the current one can be reached, on `socket`.
    Rings { socket: PathBuf, ring_bytes: u64, current: Option<i32>, old: Vec<i32> },
    /// A socket to create for a proxy that runs as `owner`.
    Datagrams { socket: PathBuf, owner: Option<u32> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Configure(Settings),
    Name(ProxyId, NameChanges),
    Streams(ProxyId, HashMap<ListenerId, StreamListener>),
    Follow(ProxyId, Source),
    Forget(ProxyId),
    /// Asks for `Notice::Done` once the commands before this one are carried out.
    Confirm(u64),
    Exit,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    Greeting { build: String },
    Done(u64),
    News(News),
}

/// What has happened since the last news.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct News {
    pub tallies: Vec<(ProxyId, Path, Tally)>,
    /// Whether the tallies include the time for which no agent was listening.
    pub is_backlog: bool,
    /// Each with whether it could be written to the log.
    pub gaps: Vec<(LbId, LogGap, bool)>,
    /// Why lines do not reach syslog or the file for shippers.
    pub shipping_error: Option<String>,
}

/// Identifies the program's file. Blocks.
pub fn build() -> String {
    let file = std::fs::metadata(crate::process::OWN_PROGRAM);
    file.map(|it| format!("{} {} {}", it.len(), it.mtime(), it.mtime_nsec())).unwrap_or_default()
}

pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line).await
}

pub async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<T> {
    let mut line = Vec::new();
    from.take(LONGEST_MESSAGE).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}
