//! Answers JSON-RPC requests and batches, for any transport.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::rpc::*;
use lbctl_api::{Error, ErrorKind};
use lbctl_plugin::{Methods, Peer};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::memory_budget::Reservation;

/// How long a request may take to arrive once it has begun, and a reply to be read.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(10);

/// The error response for a request whose id is unknown.
pub fn refusal(error: Error) -> String {
    format!("{}\n", response(Value::Null, Err(error)))
}

pub async fn send(out: &mut (impl AsyncWrite + Unpin), text: &str) -> io::Result<()> {
    timeout(TRANSFER_TIMEOUT, out.write_all(text.as_bytes())).await?
}

pub async fn push(
    out: &mut (impl AsyncWrite + Unpin),
    peer: &Peer,
    update: Update,
) -> io::Result<()> {
    let mut line = format!(r#"{{"jsonrpc":"2.0","method":"{UPDATE_METHOD}","params":"#);
    line.extend([&serde_json::to_string(&update)?, "}\n"]);
    drop(update);
    let mut reservation = Reservation::new(peer);
    reservation.grow(line.len()).map_err(io::Error::other)?;
    send(out, &line).await
}

/// Answers one request or batch. `reservation` must already cover `text`.
pub async fn answer(
    methods: &Methods,
    peer: &Arc<Peer>,
    (text, mut reservation): (Vec<u8>, Reservation),
    out: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let Some(request) = reservation.parse(&text).transpose() else { return Ok(()) };
    drop(text);
    match request {
        Err(error) => send(out, &refusal(error)).await,
        Ok(Value::Array(batch)) if !(1..=MAX_BATCH).contains(&batch.len()) => {
            let problem =
                Error::new(ErrorKind::BadRequest, format!("a batch of {} requests", batch.len()));
            send(out, &refusal(problem.hint(format!("send from 1 to {MAX_BATCH}")))).await
        }
        Ok(Value::Array(batch)) => {
            // Sent one by one, so that a batch holds no more memory than its largest reply.
            let mut separator = "[";
            for request in batch {
                if let Some(response) = handle(methods, peer, request).await {
                    let (reply, _reservation) = reserve_for_reply(peer, response);
                    send(out, separator).await?;
                    send(out, &reply).await?;
                    separator = ",";
                }
            }
            send(out, if separator == "," { "]\n" } else { "" }).await
        }
        Ok(request) => {
            let Some(response) = handle(methods, peer, request).await else { return Ok(()) };
            // Release the request's memory first, so that it does not count against the reply.
            drop(reservation);
            let (reply, _reservation) = reserve_for_reply(peer, response);
            send(out, &(reply + "\n")).await
        }
    }
}

/// Gives the id and the result. None for a notification.
async fn handle(
    methods: &Methods,
    peer: &Arc<Peer>,
    request: Value,
) -> Option<(Value, Result<Box<RawValue>, Error>)> {
    match Request::parse(request) {
        Err(refusal) => Some((refusal.0, Err(refusal.1))),
        Ok(mut request) => {
            let result = match request.take_params() {
                Ok(params) => methods.answer(peer, &request.method, params).await,
                Err(error) => Err(error),
            };
            Some((request.id?, result))
        }
    }
}

fn reserve_for_reply(
    peer: &Peer,
    (id, result): (Value, Result<Box<RawValue>, Error>),
) -> (String, Reservation) {
    let (reply, mut reservation) = (text_of(&id, result), Reservation::new(peer));
    match reservation.for_reply(&reply) {
        Ok(()) => (reply, reservation),
        Err(error) => {
            // Cancel any new subscription: later updates make no sense without the first.
            peer.opened.lock().take();
            (text_of(&id, Err(error)), Reservation::default())
        }
    }
}

fn text_of(id: &Value, result: Result<Box<RawValue>, Error>) -> String {
    match result {
        // The room for the line's end spares a large reply one more copy.
        Ok(result) => {
            let start = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#);
            let mut text = String::with_capacity(start.len() + result.get().len() + 2);
            text.extend([&start, result.get(), "}"]);
            text
        }
        Err(error) => response(id.clone(), Err(error)).to_string(),
    }
}
