//! The HTTPS transport. Each request is a POST, and each line of the response is a reply.

use std::io::{BufRead, BufReader, Read};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder, Response};

use super::deadline::remaining;
use crate::failure::no_reply;
use crate::remote::servers::{Servers, cache_file};
use crate::remote::{CONNECT_TIMEOUT, Remote, Server};
use crate::rpc::methods::PluginGet;
use crate::rpc::{MAX_REPLY_BYTES, Method, read_reply, request_line};
use crate::{Error, ErrorKind, Result};

/// How long a server is tried alone, before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(100);

pub struct Https {
    remote: Remote,
    servers: Servers,
    /// Whether the first server took the last request.
    is_first_good: bool,
    client: Client,
    lines: Receiver<Vec<u8>>,
}

/// Reads the response in a thread, because the read itself cannot be given a deadline.
fn lines_of(response: Response) -> Receiver<Vec<u8>> {
    let (sender, lines) = sync_channel(1);
    std::thread::spawn(move || {
        let mut reader = BufReader::new(response);
        loop {
            let mut line = Vec::new();
            let read = reader.by_ref().take(MAX_REPLY_BYTES as u64).read_until(b'\n', &mut line);
            if read.is_err() || !line.ends_with(b"\n") || sender.send(line).is_err() {
                return;
            }
        }
    });
    lines
}

fn no_server() -> Error {
    Error::new(ErrorKind::Unavailable, "no server was named")
}

/// This plugin cannot reach etcd. Another may be able to.
fn is_refusal(response: &Response) -> bool {
    response.status() == reqwest::StatusCode::SERVICE_UNAVAILABLE
}

fn try_out(request: RequestBuilder, server: Server) -> Result<Server> {
    let failed = |error: reqwest::Error| match server.explain(&error) {
        // The real request has not been sent, so nothing is in doubt.
        late if late.kind == ErrorKind::Timeout => Error::new(ErrorKind::Unavailable, late.message),
        other => other,
    };
    let response = request.send().map_err(failed)?;
    let (is_refusal, line) = (is_refusal(&response), response.bytes().map_err(failed)?);
    match read_reply::<()>(0, &line).filter(|_| is_refusal) {
        Some(Err(refusal)) => Err(refusal),
        _ => Ok(server),
    }
}

impl Https {
    pub fn new(remote: Remote) -> Result<Self> {
        let client = reqwest::blocking::ClientBuilder::from(remote.http()?)
            .build()
            .map_err(Error::internal)?;
        let mut servers = Servers::new(remote.servers.clone());
        cache_file(&remote).inspect(|file| servers.load(file));
        Ok(Self { remote, servers, is_first_good: false, client, lines: sync_channel(0).1 })
    }

    pub fn has_choice(&self) -> bool {
        self.servers.all.len() > 1
    }

    fn post(&self, server: &Server, line: String) -> RequestBuilder {
        self.client.post(server.endpoint()).bearer_auth(self.remote.token.reveal()).body(line)
    }

    /// The first server that answers a harmless request. Its connection stays open for the real one.
    fn choose(&self, time_limit: Duration) -> Result<Server> {
        let (sender, results) = sync_channel(self.servers.all.len());
        let mut failures = Vec::new();
        for server in self.servers.all.clone() {
            let line = request_line(1, &PluginGet::name(), serde_json::json!({}))?;
            let (request, sender) = (self.post(&server, line).timeout(time_limit), sender.clone());
            std::thread::spawn(move || sender.send(try_out(request, server)));
            match results.recv_timeout(HEAD_START) {
                Ok(Ok(server)) => return Ok(server),
                Ok(Err(failure)) => failures.push(failure),
                Err(_) => {}
            }
        }
        drop(sender);
        for result in results {
            match result {
                Ok(server) => return Ok(server),
                Err(failure) => failures.push(failure),
            }
        }
        // What a plugin has said tells more than silence.
        let telling = |it: &Error| (it.kind != ErrorKind::Unavailable, it.field.is_some());
        Err(failures.into_iter().max_by_key(telling).unwrap_or_else(no_server))
    }

    /// A subscription has no deadline.
    pub fn send(&mut self, line: &str, deadline: Option<Instant>) -> Result<()> {
        let was_good = std::mem::take(&mut self.is_first_good);
        let server = match self.has_choice() && !was_good {
            true => {
                self.choose(deadline.map_or(CONNECT_TIMEOUT, remaining).min(CONNECT_TIMEOUT))?
            }
            false => self.servers.all.first().cloned().ok_or_else(no_server)?,
        };
        let mut request = self.post(&server, line.to_owned());
        if let Some(deadline) = deadline {
            request = request.timeout(remaining(deadline));
        }
        let result = request.send().map_err(|error| server.explain(&error));
        let was_not_taken = match &result {
            Ok(response) => is_refusal(response),
            Err(error) => error.kind == ErrorKind::Unavailable,
        };
        if was_not_taken && was_good && self.has_choice() {
            return self.send(line, deadline);
        }
        let response = result?;
        self.is_first_good = !was_not_taken;
        if self.is_first_good && self.servers.learn(&server, response.headers()) {
            cache_file(&self.remote).inspect(|file| self.servers.save(file));
        }
        self.lines = lines_of(response);
        Ok(())
    }

    pub fn read_line(&mut self, deadline: Instant) -> Result<Option<Vec<u8>>> {
        match self.lines.recv_timeout(remaining(deadline)) {
            Ok(line) => Ok(Some(line)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                Err(no_reply("lost the connection to lbd".into()))
            }
        }
    }
}
