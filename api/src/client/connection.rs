//! One connection to `lbd`, and the calls made on it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::https::Https;
use super::socket::Socket;
use crate::failure::no_reply;
use crate::remote::Remote;
use crate::rpc::methods::Subscribe;
use crate::rpc::{
    MAX_REQUEST_BYTES, Method, Params, Update, read_reply, request_line, request_too_long,
    unreadable,
};
use crate::value::Span;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Debug)]
pub enum Destination {
    /// With `None`, tries the user's own daemon and then the system daemon.
    Socket(Option<PathBuf>),
    Server(Remote),
}

enum Transport {
    Socket(Socket),
    Https(Https),
}

pub struct Client {
    transport: Transport,
    last_id: u64,
}

impl Client {
    pub fn open(destination: &Destination) -> Result<Self> {
        let transport = match destination {
            Destination::Socket(path) => Transport::Socket(Socket::connect(path.as_deref())?),
            Destination::Server(remote) => Transport::Https(Https::new(remote.clone())?),
        };
        Ok(Self { transport, last_id: 0 })
    }

    pub fn connect(socket: Option<&Path>) -> Result<Self> {
        Self::open(&Destination::Socket(socket.map(Path::to_owned)))
    }

    /// The socket that answered; none over TLS.
    pub fn socket(&self) -> Option<&Path> {
        match &self.transport {
            Transport::Socket(socket) => Some(&socket.path),
            Transport::Https(_) => None,
        }
    }

    /// Whether there is another plugin to turn to.
    pub(super) fn has_choice(&self) -> bool {
        matches!(&self.transport, Transport::Https(https) if https.has_choice())
    }

    /// Calls the method `M`.
    pub fn request<M: Method>(&mut self, params: M::Params, timeout: Duration) -> Result<M::Reply> {
        self.call(&M::name(), params.into_fields()?, timeout)
    }

    /// Calls a method by its name. [`Self::request`] also checks the types.
    pub fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        let deadline = Instant::now() + timeout;
        self.last_id += 1;
        let line = request_line(self.last_id, method, params)?;
        if line.len() > MAX_REQUEST_BYTES {
            return Err(Error { kind: ErrorKind::Invalid, ..request_too_long(MAX_REQUEST_BYTES) });
        }
        let sent = match &mut self.transport {
            Transport::Socket(socket) => socket.send(&line, deadline),
            Transport::Https(https) => {
                Ok(https.send(&line, (method != Subscribe::name()).then_some(deadline))?)
            }
        };
        loop {
            // A daemon that refused the connection may have sent the reason before closing.
            let line = match (self.read_line(deadline), &sent) {
                (Ok(Some(line)), _) => line,
                (_, Err(error)) => return Err(error.clone()),
                (Ok(None), _) => {
                    return Err(no_reply(format!(
                        "lbd did not answer within {}",
                        Span::from(timeout)
                    )));
                }
                (Err(error), _) => return Err(error),
            };
            if let Some(reply) = read_reply(self.last_id, &line) {
                return reply;
            }
        }
    }

    /// Waits for the subscription's next update. Updates come at least once a second.
    pub fn next_update(&mut self, timeout: Duration) -> Result<Update> {
        #[derive(Deserialize)]
        struct Pushed {
            params: Update,
        }
        let line = self.read_line(Instant::now() + timeout)?;
        let line = line
            .ok_or_else(|| no_reply(format!("lbd has sent nothing for {}", Span::from(timeout))))?;
        Ok(serde_json::from_slice::<Pushed>(&line).map_err(unreadable)?.params)
    }

    fn read_line(&mut self, deadline: Instant) -> Result<Option<Vec<u8>>> {
        match &mut self.transport {
            Transport::Socket(socket) => socket.read_line(deadline),
            Transport::Https(https) => https.read_line(deadline),
        }
    }
}
