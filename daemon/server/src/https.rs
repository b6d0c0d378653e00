//! The TLS listener: `POST /rpc`, which answers as the socket would, and `GET /metrics`. Both need a token.

use std::io;
use std::sync::Arc;

use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{AUTHORIZATION, CONNECTION, HeaderValue};
use hyper::{Method, Request, StatusCode};
use lbctl_api::remote::{PLUGINS_HEADER, crypto};
use lbctl_api::value::Secret;
use lbctl_api::{Error, ErrorKind, Result};
use lbctl_plugin::{Methods, Peer, Subscriptions, Telemetry};
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::http::{Reply, reply};
use crate::memory_budget::Reservation;
use crate::metrics::Scrapes;
use crate::relay::RelayEndpoint;
use crate::seats::Seats;
use crate::{http, jsonrpc};

const MAX_CONNECTIONS: usize = 8192;
const JSON: &str = "application/json";
const CHUNK: usize = 16 << 10;

/// `names` are the host names and addresses to put in the server's certificate.
pub fn acceptor(
    authority: &lbctl_plugin::AuthorityRecord,
    names: Vec<String>,
) -> Result<TlsAcceptor> {
    let (chain, key) = authority.server_identity(names)?;
    let tls = rustls::ServerConfig::builder_with_provider(crypto().into())
        .with_safe_default_protocol_versions();
    Ok(Arc::new(
        tls.and_then(|tls| tls.with_no_client_auth().with_single_cert(chain, key))
            .map_err(Error::internal)?,
    )
    .into())
}

pub async fn serve(
    listener: Arc<TcpListener>,
    tls: TlsAcceptor,
    methods: Arc<Methods>,
    relay: Option<Arc<RelayEndpoint>>,
    metrics: (Subscriptions, Telemetry),
) {
    let (seats, metrics) = (Seats::for_tokens(MAX_CONNECTIONS), Scrapes::new(Some(metrics)));
    http::serve(listener, Some(tls), seats, unavailable, move |request| {
        answer(request, methods.clone(), relay.clone(), metrics.clone())
    })
    .await;
}

pub fn unavailable(why: Error) -> Reply {
    refuse(StatusCode::SERVICE_UNAVAILABLE, why)
}

fn refuse(status: StatusCode, error: Error) -> Reply {
    let mut reply = reply(status, JSON, jsonrpc::refusal(error));
    reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    reply
}

async fn answer(
    request: Request<Incoming>,
    methods: Arc<Methods>,
    relay: Option<Arc<RelayEndpoint>>,
    metrics: Arc<Scrapes>,
) -> Reply {
    if let Some(relay) = relay.filter(|relay| relay.admits(&request)) {
        return relay.open(request, methods);
    }

    let route = (request.method(), request.uri().path());
    let is_scrape = route == (&Method::GET, "/metrics");
    if !is_scrape && route != (&Method::POST, "/rpc") {
        return refuse(
            StatusCode::NOT_FOUND,
            Error::new(ErrorKind::BadRequest, "there are only POST /rpc and GET /metrics"),
        );
    }
    let bearer =
        request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let secret = bearer
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, text)| Secret::from(text.trim().to_owned()));
    let caller = match methods.authenticate(secret.as_ref()) {
        Ok(caller) => caller,
        Err(error) => return refuse(StatusCode::UNAUTHORIZED, error),
    };
    let plugins = methods.plugins().and_then(|list| HeaderValue::try_from(list).ok());
    let with_plugins = |mut reply: Reply| {
        plugins.map(|list| reply.headers_mut().insert(PLUGINS_HEADER, list));
        reply
    };
    let peer = Peer::new(caller.clone());
    if let Err(error) = http::claim_seat(request.extensions(), &peer) {
        return unavailable(error);
    }
    let mut reservation = Reservation::new(&peer);
    if is_scrape {
        return metrics.answer(caller, reservation).await;
    }
    let body =
        match http::read_body(request.into_body(), reservation.longest_request(), &mut reservation)
            .await
        {
            Ok(body) => (body, reservation),
            Err((status, error)) => return refuse(status, error),
        };
    // Agents cannot subscribe, and a reply that is not streamed leaves in one packet.
    if peer.is_agent() {
        let mut whole = Vec::new();
        let _memory_takes_all = jsonrpc::answer(&methods, &peer, body, &mut whole).await;
        return with_plugins(http::reply_of(StatusCode::OK, JSON, whole.into()));
    }

    let (mut writer, reader) = tokio::io::duplex(CHUNK);
    let talk = async move {
        jsonrpc::answer(&methods, &peer, body, &mut writer).await?;
        let mut subscription = peer.opened.lock().take();
        while let Some(subscription) = &mut subscription {
            let update = subscription.next().await;
            // Revoking a token ends its subscriptions too.
            methods.authenticate(secret.as_ref()).map_err(io::Error::other)?;
            jsonrpc::push(&mut writer, &peer, update).await?;
        }
        io::Result::Ok(())
    };
    with_plugins(reply(StatusCode::OK, JSON, String::new()))
        .map(|_| streamed(reader, tokio::spawn(talk).abort_handle()).boxed_unsync())
}

/// Streams a body from `reader`. When the client disconnects, the body is dropped and `task` is
/// aborted.
fn streamed(
    reader: DuplexStream,
    task: tokio::task::AbortHandle,
) -> impl hyper::body::Body<Data = Bytes, Error = io::Error> {
    struct Source(DuplexStream, tokio::task::AbortHandle);
    impl Drop for Source {
        fn drop(&mut self) {
            self.1.abort();
        }
    }
    StreamBody::new(stream::unfold(Source(reader, task), async |mut source| {
        let mut chunk = Vec::with_capacity(CHUNK);
        source
            .0
            .read_buf(&mut chunk)
            .await
            .ok()
            .filter(|length| *length > 0)
            .map(|_| (Ok(Frame::data(Bytes::from(chunk))), source))
    }))
}
