//! One client: its lines in, in order, and their replies out.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::rpc::{
    MAX_BATCH, MAX_REQUEST_BYTES, Request, UPDATE_METHOD, request_too_long, response,
};
use lbctl_api::{Error, ErrorKind};
use nix::unistd::User;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::plugin::{Caller, Methods, Peer, Subscription};
use crate::sync::lock;

/// How long a request may take to arrive once it has begun, and a reply to be read.
const TRANSFER_PATIENCE: Duration = Duration::from_secs(10);

pub fn turn_away(stream: UnixStream, limit: usize) {
    let busy = Error::new(ErrorKind::Unavailable, format!("lbd already has {limit} clients"))
        .hint("try again");
    // The socket is non-blocking and its buffer empty, so this cannot stall.
    let _ = stream.into_std().and_then(|mut stream| {
        stream.write_all(line(&response(Value::Null, Err(busy))).as_bytes())
    });
}

fn line(value: &Value) -> String {
    format!("{value}\n")
}

struct Connection<'a> {
    stream: BufReader<UnixStream>,
    methods: &'a Methods,
    peer: Arc<Peer>,
}

async fn identify(stream: &UnixStream) -> io::Result<Caller> {
    let uid = stream.peer_cred()?.uid();
    // A directory service may be slow or down, and the uid is enough.
    let user = timeout(
        Duration::from_millis(200),
        tokio::task::spawn_blocking(move || User::from_uid(uid.into())),
    )
    .await;
    Ok(Caller::Local { uid, name: user.ok().and_then(|user| Some(user.ok()?.ok()??.name)) })
}

pub async fn serve(stream: UnixStream, methods: &Methods) -> io::Result<()> {
    let peer = Peer::new(identify(&stream).await?);
    let mut connection = Connection { stream: BufReader::new(stream), methods, peer };
    let (mut subscription, mut may_send) = (None::<Subscription>, true);
    // A client that has finished sending may still be listening to its subscription.
    while may_send || subscription.is_some() {
        tokio::select! {
            // An idle client is no fault; only a request that has begun must end in time.
            pending = connection.stream.fill_buf(), if may_send => {
                may_send = !pending?.is_empty();
                match connection.read_line().await? {
                    Ok(line) => connection.handle(&line).await?,
                    Err(error) => return connection.give_up(error).await,
                }
                subscription = lock(&connection.peer.opened).take().or(subscription);
            }
            Some(update) = async { Some(subscription.as_mut()?.next().await) } => {
                connection.send(&line(&json!({"jsonrpc": "2.0", "method": UPDATE_METHOD, "params": update}))).await?;
            }
        }
    }
    Ok(())
}

impl Connection<'_> {
    async fn read_line(&mut self) -> io::Result<Result<Vec<u8>, Error>> {
        let mut line = Vec::new();
        let mut limited = (&mut self.stream).take(MAX_REQUEST_BYTES as u64 + 1);
        let Ok(read) = timeout(TRANSFER_PATIENCE, limited.read_until(b'\n', &mut line)).await
        else {
            let problem =
                format!("the request was not finished within {}s", TRANSFER_PATIENCE.as_secs());
            return Ok(Err(
                Error::new(ErrorKind::Parse, problem).hint("end each request with a newline")
            ));
        };
        let too_long = read? > MAX_REQUEST_BYTES && !line.ends_with(b"\n");
        Ok(if too_long { Err(request_too_long()) } else { Ok(line) })
    }

    /// Ends a connection whose next request can no longer be found.
    async fn give_up(mut self, error: Error) -> io::Result<()> {
        self.refuse(error).await?;
        self.stream.shutdown().await?;
        // Closing on unread input would fail the client's write before it reads the reason.
        let _ =
            timeout(TRANSFER_PATIENCE, tokio::io::copy(&mut self.stream, &mut tokio::io::sink()))
                .await;
        Ok(())
    }

    async fn send(&mut self, text: &str) -> io::Result<()> {
        timeout(TRANSFER_PATIENCE, self.stream.write_all(text.as_bytes())).await?
    }

    async fn refuse(&mut self, error: Error) -> io::Result<()> {
        self.send(&line(&response(Value::Null, Err(error)))).await
    }

    async fn handle(&mut self, text: &[u8]) -> io::Result<()> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
        if text.is_empty() {
            return Ok(());
        }
        match serde_json::from_slice(text) {
            Err(error) => {
                let problem =
                    Error::new(ErrorKind::Parse, format!("the request is not JSON: {error}"));
                self.refuse(problem.hint("send one whole JSON value per line")).await
            }
            Ok(Value::Array(batch)) if !(1..=MAX_BATCH).contains(&batch.len()) => {
                let problem = Error::new(
                    ErrorKind::BadRequest,
                    format!("a batch of {} requests", batch.len()),
                );
                self.refuse(problem.hint(format!("send from 1 to {MAX_BATCH}"))).await
            }
            Ok(Value::Array(batch)) => {
                // Sent one by one, so that a batch holds no more memory than its largest reply.
                let mut separator = '[';
                for request in batch {
                    if let Some(reply) = self.answer(request).await {
                        self.send(&format!("{separator}{reply}")).await?;
                        separator = ',';
                    }
                }
                self.send(if separator == ',' { "]\n" } else { "" }).await
            }
            Ok(request) => match self.answer(request).await {
                Some(reply) => self.send(&line(&reply)).await,
                None => Ok(()),
            },
        }
    }

    async fn answer(&self, request: Value) -> Option<Value> {
        let mut request = match Request::parse(request) {
            Ok(request) => request,
            Err(refusal) => return Some(response(refusal.0, Err(refusal.1))),
        };
        let params = request.take_params();
        let call = async { self.methods.call(&self.peer, &request.method, params?).await };
        let result = tokio::select! {
            result = call => result,
            () = self.hung_up() => return None,
        };
        Some(response(request.id?, result))
    }

    /// Frees a long wait whose client has gone. A half-closed client is still listening.
    async fn hung_up(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let mut socket = [PollFd::new(self.stream.get_ref(), PollFlags::empty())];
            if poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0) {
                return;
            }
        }
    }
}
