//! A blocking client for `lbd`'s socket. Every call has a deadline.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::paths::{ShortPath, default_sockets};
use crate::rpc::{MAX_REQUEST_BYTES, Update, WireError, request_too_long};
use crate::value::Span;
use crate::{Error, ErrorKind, Result};

/// Lets `lbd & lbctl ...` work although the daemon has not opened its socket yet.
const STARTUP_GRACE: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REPLY_BYTES: usize = 1 << 30;

pub struct Client {
    pub socket: PathBuf,
    stream: BufReader<UnixStream>,
    /// A line that a timeout interrupted.
    partial: Vec<u8>,
    last_id: u64,
}

#[derive(Deserialize)]
struct Incoming<'a> {
    #[serde(default)]
    id: Option<u64>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<WireError>,
}

impl Client {
    /// Connects to `socket`, or with none to the user's daemon and then the system's.
    pub fn connect(socket: Option<&Path>) -> Result<Self> {
        let candidates = socket.map_or_else(default_sockets, |path| vec![path.to_owned()]);
        let give_up = Instant::now() + STARTUP_GRACE;
        loop {
            for path in &candidates {
                match open(path) {
                    Ok(stream) => {
                        return Ok(Self {
                            socket: path.clone(),
                            stream: BufReader::new(stream),
                            partial: Vec::new(),
                            last_id: 0,
                        });
                    }
                    Err(error) if is_absent(&error) => {}
                    Err(error) => return Err(cannot_connect(path, &error)),
                }
            }
            if Instant::now() >= give_up {
                return Err(not_running(&candidates));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        let deadline = Instant::now() + timeout;
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        let mut line = request.to_string();
        if line.len() > MAX_REQUEST_BYTES {
            return Err(Error { kind: ErrorKind::Invalid, ..request_too_long() });
        }
        line.push('\n');
        let stream = self.stream.get_mut();
        let sent = stream
            .set_write_timeout(Some(remaining(deadline)))
            .and_then(|()| stream.write_all(line.as_bytes()));
        loop {
            // A daemon that turned us away may have said why before it closed.
            let line = match (self.read_line(deadline), &sent) {
                (Ok(Some(line)), _) => line,
                (_, Err(error)) => {
                    return Err(Error::new(
                        ErrorKind::Unavailable,
                        format!("cannot send to lbd: {error}"),
                    ));
                }
                (Ok(None), _) => {
                    return Err(no_reply(format!(
                        "lbd did not answer within {}",
                        Span::from(timeout)
                    )));
                }
                (Err(error), _) => return Err(error),
            };
            let incoming: Incoming = serde_json::from_slice(&line).map_err(unreadable)?;
            match incoming {
                Incoming { id: Some(id), .. } if id != self.last_id => {}
                Incoming { error: Some(error), .. } => return Err(error.into()),
                Incoming { id: None, .. } => {}
                Incoming { result, .. } => {
                    return serde_json::from_str(result.map_or("null", RawValue::get))
                        .map_err(unreadable);
                }
            }
        }
    }

    /// The next update of this connection's subscription. They come at least once a second.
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

    /// The next line, or none if `deadline` passes first.
    fn read_line(&mut self, deadline: Instant) -> Result<Option<Vec<u8>>> {
        let lost = |cause: &dyn std::fmt::Display| {
            no_reply(format!("lost the connection to lbd: {cause}"))
        };
        loop {
            self.stream
                .get_ref()
                .set_read_timeout(Some(remaining(deadline)))
                .map_err(|error| lost(&error))?;
            match self.stream.fill_buf() {
                Ok([]) => return Err(lost(&"it closed the socket")),
                Ok(chunk) => {
                    let end = chunk.iter().position(|byte| *byte == b'\n');
                    let used = end.map_or(chunk.len(), |end| end + 1);
                    self.partial.extend_from_slice(&chunk[..used]);
                    self.stream.consume(used);
                    if end.is_some() {
                        return Ok(Some(std::mem::take(&mut self.partial)));
                    }
                    if self.partial.len() > MAX_REPLY_BYTES {
                        return Err(lost(&"its reply passed 1 GiB"));
                    }
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) => {}
                Err(error) => return Err(lost(&error)),
            }
            if Instant::now() >= deadline {
                return Ok(None);
            }
        }
    }
}

fn remaining(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
}

fn open(path: &Path) -> io::Result<UnixStream> {
    let short = ShortPath::new(path)?;
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    // Bounds `connect` too, which blocks once a stuck daemon's backlog is full.
    set_socket_timeout(&socket, Timeout::Send, Some(CONNECT_TIMEOUT))?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(short.as_ref())?)?;
    Ok(socket.into())
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

fn not_running(candidates: &[PathBuf]) -> Error {
    let places: Vec<_> = candidates.iter().map(|path| path.display().to_string()).collect();
    Error::new(ErrorKind::Unavailable, format!("lbd is not listening on {}", places.join(" or ")))
        .hint("start it with `lbd`, or name its socket with --socket or LBCTL_SOCKET")
}

fn cannot_connect(path: &Path, error: &io::Error) -> Error {
    let message = format!("cannot connect to {}: {error}", path.display());
    if error.kind() == io::ErrorKind::PermissionDenied {
        return Error::new(ErrorKind::Forbidden, message)
            .hint("use sudo, or join the group that owns the socket");
    }
    Error::new(ErrorKind::Unavailable, message).hint("check that lbd is running, and read its log")
}

fn no_reply(message: String) -> Error {
    Error::new(ErrorKind::Timeout, message)
        .hint("a change may or may not be stored; `lbctl status` shows which")
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::internal(format!("cannot read lbd's reply: {error}"))
        .hint("check that the socket is lbd's, and that lbd is no older than lbctl")
}
