//! The link to a plugin in another process: the `link.*` methods, on its socket or over TLS.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use uuid::Uuid;

use super::{
    Assignment, Changes, DesiredState, Heartbeat, HeartbeatReply, NOTICE_TIMEOUT, Notice,
    PatchReport, PluginLink, Report,
};
use crate::client::Destination;
use crate::client::socket::cannot_connect;
use crate::failure::no_reply;
use crate::model::LbId;
use crate::paths::{ShortPath, default_socket};
use crate::remote::Remote;
use crate::remote::servers::Servers;
use crate::rpc::{MAX_REPLY_BYTES, read_reply, request_line};
use crate::value::HostName;
use crate::{Error, ErrorKind, Result};

const HEARTBEAT: &str = "heartbeat";
const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(2500);
const TIMEOUT: Duration = Duration::from_secs(15);
/// The most concurrent calls. Heartbeats and the wait for notices do not count, because they must
/// never queue.
const MAX_CONCURRENT_CALLS: usize = 4;

/// The parameters of every call.
#[derive(Serialize, Deserialize)]
pub struct Envelope<T> {
    pub host: HostName,
    pub run: Uuid,
    pub body: T,
}

#[derive(Serialize, Deserialize)]
pub struct Joining {
    /// The hash of the token that the agent has made for itself.
    pub credential: String,
}

enum Wire {
    Socket {
        path: PathBuf,
        idle: Mutex<Vec<BufReader<UnixStream>>>,
    },
    Https {
        remote: Remote,
        /// Replaced when heartbeats get through again. Its connections may lead to a plugin that is
        /// frozen or cut off, so the calls on them are given up.
        client: watch::Sender<reqwest::Client>,
        has_missed_a_beat: AtomicBool,
        /// Has its own connection, so that a busy agent's heartbeat never waits for a TLS
        /// handshake.
        heartbeat_client: reqwest::Client,
        servers: Mutex<Servers>,
        /// Where the plugins that were learned are kept.
        file: Option<PathBuf>,
    },
}

pub struct RemoteLink {
    wire: Wire,
    run: Uuid,
    lanes: Semaphore,
}

impl Wire {
    async fn exchange(&self, verb: &str, request: String, time_limit: Duration) -> Result<Vec<u8>> {
        match self {
            Self::Socket { path, idle } => {
                let exchange = async {
                    let kept = idle.lock().await.pop();
                    let mut stream = match kept {
                        Some(stream) => stream,
                        None => BufReader::new(UnixStream::connect(&ShortPath::new(path)?).await?),
                    };
                    let mut line = Vec::new();
                    stream.write_all(request.as_bytes()).await?;
                    (&mut stream).take(MAX_REPLY_BYTES as u64).read_until(b'\n', &mut line).await?;
                    line.ends_with(b"\n")
                        .then_some((stream, line))
                        .ok_or(std::io::ErrorKind::UnexpectedEof.into())
                };
                let result =
                    timeout(time_limit, exchange).await.unwrap_or_else(|late| Err(late.into()));
                let mut idle = idle.lock().await;
                let (stream, line) = result
                    .inspect_err(|_| idle.clear())
                    .map_err(|error| cannot_connect(path, &error))?;
                idle.push(stream);
                Ok(line)
            }
            Self::Https { remote, client, has_missed_a_beat, heartbeat_client, servers, file } => {
                let mut current = client.subscribe();
                let sender = match verb {
                    HEARTBEAT => heartbeat_client.clone(),
                    _ => current.borrow_and_update().clone(),
                };
                let server = servers.lock().await.all.first().cloned();
                let server = server.ok_or_else(|| Error::internal("no server was named"))?;
                let request = sender
                    .post(server.endpoint())
                    .bearer_auth(remote.token.reveal())
                    .timeout(time_limit)
                    .body(request);
                let reply = async {
                    let reply = request.send().await?;
                    let mut servers = servers.lock().await;
                    if reply.status().is_server_error() {
                        servers.give_up_on(&server);
                    } else if verb == HEARTBEAT
                        && servers.learn(&server, reply.headers())
                        && let Some(file) = file.clone()
                    {
                        let servers = servers.clone();
                        spawn_blocking(move || servers.save(&file));
                    }
                    drop(servers);
                    reply.bytes().await
                };
                let reply = tokio::select! {
                    reply = reply => reply,
                    _ = current.changed() => return Err(no_reply("the plugin was lost meanwhile".into())),
                };
                if verb == HEARTBEAT
                    && has_missed_a_beat.swap(reply.is_err(), Relaxed)
                    && reply.is_ok()
                {
                    client.send_replace(remote.http()?.build().map_err(Error::internal)?);
                }
                if reply.is_err() {
                    servers.lock().await.give_up_on(&server);
                }
                reply.map(Vec::from).map_err(|error| server.explain(&error))
            }
        }
    }
}

impl RemoteLink {
    pub fn new(destination: Destination, run: Uuid) -> Result<Self> {
        let wire = match destination {
            Destination::Socket(path) => {
                Wire::Socket { path: path.unwrap_or_else(default_socket), idle: Mutex::default() }
            }
            Destination::Server(remote) => Wire::Https {
                client: watch::Sender::new(remote.http()?.build().map_err(Error::internal)?),
                has_missed_a_beat: false.into(),
                heartbeat_client: remote.http()?.build().map_err(Error::internal)?,
                servers: Servers::new(remote.servers.clone()).into(),
                remote,
                file: None,
            },
        };
        Ok(Self { wire, run, lanes: Semaphore::new(MAX_CONCURRENT_CALLS) })
    }

    /// Keeps the plugins that it learns of in `path`, and starts with those that are there. Blocks.
    #[must_use]
    pub fn remembering(mut self, path: PathBuf) -> Self {
        if let Wire::Https { servers, file, .. } = &mut self.wire {
            servers.get_mut().load(file.insert(path));
        }
        self
    }

    async fn call<T: DeserializeOwned>(
        &self,
        verb: &str,
        host: &HostName,
        body: impl Serialize,
        time_limit: Duration,
    ) -> Result<T> {
        let request = request_line(
            1,
            &format!("link.{verb}"),
            Envelope { host: host.clone(), run: self.run, body },
        )?;
        let line = self.wire.exchange(verb, request, time_limit).await?;
        read_reply(1, &line)
            .unwrap_or_else(|| Err(no_reply("the plugin answered something else".into())))
    }

    async fn queue<T: DeserializeOwned>(
        &self,
        verb: &str,
        host: &HostName,
        body: impl Serialize,
    ) -> Result<T> {
        let _lane = timeout(TIMEOUT, self.lanes.acquire())
            .await
            .map_err(|_| no_reply("the plugin is slow to answer".into()))?;
        self.call(verb, host, body, TIMEOUT).await
    }

    /// Registers the agent. The link must have been made with a join token.
    pub async fn join(&self, host: &HostName, joining: Joining) -> Result<()> {
        self.queue("join", host, joining).await
    }
}

#[async_trait]
impl PluginLink for RemoteLink {
    async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply> {
        self.call(HEARTBEAT, &heartbeat.host, &heartbeat, HEARTBEAT_TIMEOUT).await
    }

    async fn assignments(&self, host: &HostName) -> Result<Vec<Assignment>> {
        self.queue("assignments", host, serde_json::json!({"with_revisions": true})).await
    }

    async fn orders(&self, host: &HostName, id: LbId) -> Result<DesiredState> {
        self.queue("orders", host, id).await
    }

    async fn changes(&self, host: &HostName, id: LbId, revision: u64) -> Result<Changes> {
        match self.queue("changes", host, (id, revision)).await {
            // The plugin is an older one.
            Err(error) if error.kind == ErrorKind::UnknownMethod => {
                self.orders(host, id).await.map(Changes::Whole)
            }
            result => result,
        }
    }

    async fn report_patch(&self, host: &HostName, report: PatchReport) -> Result<()> {
        self.queue("report_patch", host, report).await
    }

    async fn notices(&self, host: &HostName) -> Result<Vec<Notice>> {
        self.call("notices", host, (), NOTICE_TIMEOUT + HEARTBEAT_TIMEOUT).await
    }

    async fn report(&self, host: &HostName, report: Report) -> Result<()> {
        self.queue("report", host, report).await
    }

    async fn port_owner(
        &self,
        host: &HostName,
        driver: String,
        address: SocketAddr,
    ) -> Result<Option<LbId>> {
        self.queue("port_owner", host, (driver, address)).await
    }
}
