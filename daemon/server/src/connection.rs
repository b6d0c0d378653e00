//! Serves one client of the Unix socket: reads request lines, and answers them in order.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::rpc::methods::Backup;
use lbctl_api::rpc::{Method, request_too_long, response};
use lbctl_api::{Error, ErrorKind};
use lbctl_plugin::{Caller, Methods, Peer, Subscription};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::jsonrpc;
use crate::jsonrpc::TRANSFER_TIMEOUT;
use crate::memory_budget::Reservation;

const CHUNK: u64 = 16 << 10;

pub fn reject(stream: UnixStream, why: Error) {
    // The socket is non-blocking and its buffer empty, so this cannot stall.
    let _ =
        stream.into_std().and_then(|mut stream| stream.write_all(jsonrpc::refusal(why).as_bytes()));
}

/// Answers one request for a backup, and rejects any other.
pub async fn serve_only_backup(
    mut stream: UnixStream,
    why: Error,
    backup: impl FnOnce() -> Result<Value, Error> + Send + 'static,
) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let line = read_line(&mut BufReader::new(reader), Reservation::default()).await?;
    let request: Value =
        line.ok().and_then(|(line, _)| serde_json::from_slice(&line).ok()).unwrap_or_default();
    let result = match request["method"] == Backup::name() {
        true => tokio::task::spawn_blocking(backup).await?,
        false => Err(why),
    };
    jsonrpc::send(&mut writer, &format!("{}\n", response(request["id"].clone(), result))).await
}

pub async fn serve(
    mut stream: UnixStream,
    caller: Caller,
    methods: Arc<Methods>,
) -> io::Result<()> {
    let (peer, methods) = (Peer::new(caller), &*methods);
    let (reader, mut writer) = stream.split();
    let (mut reader, mut subscription, mut may_send) =
        (BufReader::new(reader), None::<Subscription>, true);
    // A client that has finished sending may still be listening to its subscription.
    while may_send || subscription.is_some() {
        tokio::select! {
            // A client may stay idle. The time limit starts when a request begins.
            pending = reader.fill_buf(), if may_send => {
                may_send = !pending?.is_empty();
                let request = match read_line(&mut reader, Reservation::new(&peer)).await? {
                    Ok(request) => request,
                    Err(error) => return give_up(reader, writer, error).await,
                };
                tokio::select! {
                    biased;
                    answered = jsonrpc::answer(methods, &peer, request, &mut writer) => answered?,
                    () = hung_up(reader.get_ref().as_ref()) => return Ok(()),
                }
                subscription = peer.opened.lock().take().or(subscription);
            }
            Some(update) = async { Some(subscription.as_mut()?.next().await) } => {
                jsonrpc::push(&mut writer, &peer, update).await?;
            }
        }
    }
    Ok(())
}

async fn read_line(
    reader: &mut BufReader<ReadHalf<'_>>,
    mut reservation: Reservation,
) -> io::Result<Result<(Vec<u8>, Reservation), Error>> {
    let read = async {
        let mut line = Vec::new();
        loop {
            let length = reader.take(CHUNK).read_until(b'\n', &mut line).await?;
            let is_whole = length == 0 || line.ends_with(b"\n");
            if line.len() - usize::from(line.ends_with(b"\n")) > reservation.longest_request() {
                return Ok(Err(request_too_long(reservation.longest_request())));
            }
            match reservation.grow(length) {
                Ok(()) if !is_whole => {}
                room => return Ok(room.map(|()| (line, reservation))),
            }
        }
    };
    timeout(TRANSFER_TIMEOUT, read).await.unwrap_or_else(|_| {
        let problem =
            format!("the request was not finished within {}s", TRANSFER_TIMEOUT.as_secs());
        Ok(Err(Error::new(ErrorKind::Parse, problem).hint("end each request with a newline")))
    })
}

/// Sends `error` and closes the connection, when the start of the next request cannot be found.
async fn give_up(
    mut reader: BufReader<ReadHalf<'_>>,
    mut writer: WriteHalf<'_>,
    error: Error,
) -> io::Result<()> {
    jsonrpc::send(&mut writer, &jsonrpc::refusal(error)).await?;
    writer.shutdown().await?;
    // Closing on unread input would fail the client's write before it reads the reason.
    let _ = timeout(TRANSFER_TIMEOUT, tokio::io::copy(&mut reader, &mut tokio::io::sink())).await;
    Ok(())
}

/// Returns when the client has disconnected, so that a long wait can be cancelled. A half-closed
/// client still counts as connected.
async fn hung_up(stream: &UnixStream) {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        if poll(&mut [PollFd::new(stream, PollFlags::empty())], Some(&Timespec::default()))
            .is_ok_and(|ready| ready > 0)
        {
            return;
        }
    }
}
