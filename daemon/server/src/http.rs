//! Serves HTTP, with or without TLS. Limits the number of clients, and disconnects slow ones.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::Extensions;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use lbctl_api::rpc::request_too_long;
use lbctl_api::value::Listen;
use lbctl_api::{Error, ErrorKind, Result};
use lbctl_plugin::Peer;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::jsonrpc::TRANSFER_TIMEOUT;
use crate::memory_budget::{Reservation, too_many_clients};
use crate::seats::{Seat, Seats};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How many clients at once are told that there are too many. The rest are just closed.
const MOST_REFUSED: usize = 64;

pub type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// `flag` is the command-line flag that gave the address, for error messages.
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

/// A body that counts against the memory budget until it has been sent.
struct Held(String, #[expect(dead_code, reason = "kept for its drop")] Reservation);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

pub fn reply(status: StatusCode, kind: &'static str, body: String) -> Reply {
    reply_within(Reservation::default(), status, kind, body)
}

pub(crate) fn reply_within(
    mut reservation: Reservation,
    status: StatusCode,
    kind: &'static str,
    body: String,
) -> Reply {
    match reservation.for_reply(&body) {
        Ok(()) => reply_of(status, kind, Bytes::from_owner(Held(body, reservation))),
        Err(error) => unavailable(error),
    }
}

pub fn unavailable(why: Error) -> Reply {
    reply_of(StatusCode::SERVICE_UNAVAILABLE, "text/plain", format!("{why}\n").into())
}

pub fn reply_of(status: StatusCode, kind: &'static str, body: Bytes) -> Reply {
    let mut reply = Response::new(Full::new(body).map_err(io::Error::other).boxed_unsync());
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    *reply.status_mut() = status;
    reply
}

pub async fn read_body(
    mut body: Incoming,
    limit: usize,
    reservation: &mut Reservation,
) -> Result<Vec<u8>, (StatusCode, Error)> {
    let broken = || {
        let problem = Error::new(ErrorKind::Parse, "the request did not arrive whole");
        (StatusCode::REQUEST_TIMEOUT, problem)
    };
    let read = async {
        let mut whole = Vec::new();
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(|_| broken())?.into_data().unwrap_or_default();
            if whole.len() + chunk.len() > limit {
                return Err((StatusCode::PAYLOAD_TOO_LARGE, request_too_long(limit)));
            }
            reservation
                .grow(chunk.len())
                .map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error))?;
            whole.extend_from_slice(&chunk);
        }
        Ok(whole)
    };
    timeout(TRANSFER_TIMEOUT, read).await.unwrap_or_else(|_| Err(broken()))
}

/// Serves clients. Each request has its connection's [`Seat`] as an extension. A client that finds
/// no seat gets the reply that `refuse` builds.
pub(crate) async fn serve<Answer: Future<Output = Reply> + Send + 'static>(
    listener: Arc<TcpListener>,
    tls: Option<TlsAcceptor>,
    seats: Seats,
    refuse: fn(Error) -> Reply,
    answer: impl Fn(Request<Incoming>) -> Answer + Clone + Send + Sync + 'static,
) {
    let (most_clients, idle_limit, [seats, spare]) =
        (seats.most, seats.idle_limit, [seats, Seats::open(MOST_REFUSED)].map(Arc::new));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (is_admitted, seat) = match seats.take().await {
            None => (false, spare.take().await),
            seat => (true, seat),
        };
        let Some(seat) = seat else { continue };
        // The TCP user timeout closes a connection whose client is gone or has stopped reading.
        let _ = stream
            .set_nodelay(true)
            .and(socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(TRANSFER_TIMEOUT)));
        let (tls, answer, own) = (tls.clone(), answer.clone(), seat.clone());
        let talk = async move {
            let service = service_fn(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(own.clone());
                let answer = if is_admitted {
                    answer(request).left_future()
                } else {
                    std::future::ready(refuse(too_many_clients(most_clients))).right_future()
                };
                answer.map(Ok::<_, Infallible>)
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new())
                .keep_alive(is_admitted)
                .header_read_timeout(if is_admitted { idle_limit } else { HANDSHAKE_TIMEOUT })
                .max_buf_size(64 << 10);
            match tls {
                None => drop(http.serve_connection(TokioIo::new(stream), service).await),
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                        let _ = http
                            .serve_connection(TokioIo::new(stream), service)
                            .with_upgrades()
                            .await;
                    }
                }
            }
        };
        tokio::spawn(async move {
            tokio::select! { () = talk => {}, () = seat.evicted() => {} }
        });
    }
}

/// Counts the connection of a request against the share of its client.
pub(crate) fn claim_seat(extensions: &Extensions, peer: &Peer) -> Result<()> {
    extensions.get::<Arc<Seat>>().map_or(Ok(()), |seat| seat.claim(peer))
}

/// Refuses every request with the error `why`. Never returns.
pub async fn reject(
    listener: Arc<TcpListener>,
    tls: Option<TlsAcceptor>,
    refuse: fn(Error) -> Reply,
    why: Error,
) {
    serve(listener, tls, Seats::open(4 * MOST_REFUSED), refuse, move |_| {
        std::future::ready(refuse(why.clone()))
    })
    .await;
}
