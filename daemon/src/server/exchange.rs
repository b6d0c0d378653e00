//! A request or a batch in, and its replies out, whatever carries them.

use lbctl_api::rpc::*;
use lbctl_api::{Error, ErrorKind};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::plugin::{Methods, Peer};
use serde_json::Value;
use serde_json::json;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

/// How long a request may take to arrive once it has begun, and a reply to be read.
pub const TRANSFER_PATIENCE: Duration = Duration::from_secs(10);

/// The line that turns down a request whose id is not known.
pub fn refusal(error: Error) -> String {
    format!("{}\n", response(Value::Null, Err(error)))
}

pub async fn send(out: &mut (impl AsyncWrite + Unpin), text: &str) -> io::Result<()> {
    timeout(TRANSFER_PATIENCE, out.write_all(text.as_bytes())).await?
}

pub async fn push(out: &mut (impl AsyncWrite + Unpin), update: &Update) -> io::Result<()> {
    send(
        out,
        &format!("{}\n", json!({"jsonrpc": "2.0", "method": UPDATE_METHOD, "params": update})),
    )
    .await
}

pub async fn answer(
    methods: &Methods,
    peer: &Arc<Peer>,
    text: &[u8],
    out: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
    if text.is_empty() {
        return Ok(());
    }
    match serde_json::from_slice(text) {
        Err(error) => {
            let problem = Error::new(ErrorKind::Parse, format!("the request is not JSON: {error}"));
            send(out, &refusal(problem.hint("send one whole JSON value per line"))).await
        }
        Ok(Value::Array(batch)) if !(1..=MAX_BATCH).contains(&batch.len()) => {
            let problem =
                Error::new(ErrorKind::BadRequest, format!("a batch of {} requests", batch.len()));
            send(out, &refusal(problem.hint(format!("send from 1 to {MAX_BATCH}")))).await
        }
        Ok(Value::Array(batch)) => {
            // Sent one by one, so that a batch holds no more memory than its largest reply.
            let mut separator = '[';
            for request in batch {
                if let Some(reply) = reply_to(methods, peer, request).await {
                    send(out, &format!("{separator}{reply}")).await?;
                    separator = ',';
                }
            }
            send(out, if separator == ',' { "]\n" } else { "" }).await
        }
        Ok(request) => match reply_to(methods, peer, request).await {
            Some(reply) => send(out, &format!("{reply}\n")).await,
            None => Ok(()),
        },
    }
}

async fn reply_to(methods: &Methods, peer: &Arc<Peer>, request: Value) -> Option<Value> {
    let mut request = match Request::parse(request) {
        Ok(request) => request,
        Err(refusal) => return Some(response(refusal.0, Err(refusal.1))),
    };
    let result = match request.take_params() {
        Ok(params) => methods.call(peer, &request.method, params).await,
        Err(error) => Err(error),
    };
    Some(response(request.id?, result))
}
