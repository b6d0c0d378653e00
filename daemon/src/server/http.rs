//! Serves HTTP, with or without TLS, to a bounded number of clients that keep up.

use std::convert::Infallible;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use lbctl_api::{Error, Result};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::exchange::TRANSFER_PATIENCE;
use futures_util::FutureExt;
use lbctl_api::value::Listen;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::sleep;
use tokio::time::timeout;

/// Also how long a connection may be idle.
const HEADER_PATIENCE: Duration = Duration::from_secs(20);
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);

pub type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// `flag` is the one that named the address.
pub async fn bind(Listen { ip, port }: Listen, flag: &str) -> Result<TcpListener> {
    let address = ip.with_port(port);
    let listen = || {
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        }?;
        socket
            .set_reuseaddr(true)
            .and_then(|()| socket.bind(address))
            .and_then(|()| socket.listen(1024))
    };
    listen().map_err(|error| {
        Error::internal(format!("cannot listen on {address}: {error}"))
            .hint(format!("choose another address with {flag}"))
    })
}

pub fn reply(status: StatusCode, kind: &'static str, body: String) -> Reply {
    let mut reply =
        Response::new(Full::new(Bytes::from(body)).map_err(io::Error::other).boxed_unsync());
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    *reply.status_mut() = status;
    reply
}

pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, StatusCode> {
    match timeout(TRANSFER_PATIENCE, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(StatusCode::PAYLOAD_TOO_LARGE),
        _ => Err(StatusCode::REQUEST_TIMEOUT),
    }
}

pub async fn serve<Answer: Future<Output = Reply> + Send + 'static>(
    listener: Arc<TcpListener>,
    tls: Option<TlsAcceptor>,
    most_clients: usize,
    answer: impl Fn(Request<Incoming>) -> Answer + Clone + Send + Sync + 'static,
) {
    let slots = Arc::new(Semaphore::new(most_clients));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        // The second ends a connection whose client is gone, or reads nothing.
        let _ = stream
            .set_nodelay(true)
            .and(socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(TRANSFER_PATIENCE)));
        let (tls, answer) = (tls.clone(), answer.clone());
        tokio::spawn(async move {
            let service = service_fn(move |request| answer(request).map(Ok::<_, Infallible>));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new())
                .header_read_timeout(HEADER_PATIENCE)
                .max_buf_size(64 << 10);
            match tls {
                None => drop(http.serve_connection(TokioIo::new(stream), service).await),
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(HANDSHAKE_PATIENCE, tls.accept(stream)).await {
                        let _ = http
                            .serve_connection(TokioIo::new(stream), service)
                            .with_upgrades()
                            .await;
                    }
                }
            }
            drop(slot);
        });
    }
}
