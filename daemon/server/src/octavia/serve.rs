//! Reads each HTTP request, authenticates it, and picks its route.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use lbctl_api::Error;
use lbctl_api::rpc::MAX_REQUEST_BYTES;
use lbctl_plugin::{Methods, Peer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::fault::Fault;
use super::json::{json_reply, json_reply_within};
use super::query::Query;
use super::request::{ApiRequest, Result};
use super::{identity, lbaas, neutron};
use crate::http;
use crate::http::Reply;
use crate::memory_budget::Reservation;
use crate::seats::Seats;

const MAX_CONNECTIONS: usize = 2048;
/// Go's clients keep a connection for good, and fail a DELETE that crosses our closing it.
const IDLE_LIMIT: Duration = Duration::from_secs(3600);

pub fn refuse(why: Error) -> Reply {
    Fault::from(why).reply()
}

pub async fn serve(listener: Arc<TcpListener>, tls: Option<TlsAcceptor>, methods: Arc<Methods>) {
    let scheme = if tls.is_some() { "https" } else { "http" };
    http::serve(
        listener,
        tls,
        Seats::for_tokens(MAX_CONNECTIONS).idle_for(IDLE_LIMIT),
        refuse,
        move |request| {
            // In a task of its own, a request goes on to its end when its client disconnects.
            let answered = tokio::spawn(answer(request, scheme, methods.clone()));
            async move {
                answered
                    .await
                    .unwrap_or_else(|error| Err(Error::internal(error).into()))
                    .unwrap_or_else(Fault::reply)
            }
        },
    )
    .await;
}

async fn read(body: Incoming, limit: usize, reservation: &mut Reservation) -> Result<Value> {
    let bytes = http::read_body(body, limit, reservation).await;
    let bytes = bytes.map_err(|(status, error)| Fault::new(status, error.message))?;
    Ok(reservation.parse(&bytes)?.unwrap_or_default())
}

async fn answer(request: Request<Incoming>, scheme: &str, methods: Arc<Methods>) -> Result<Reply> {
    let (head, body) = request.into_parts();
    let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
    let (base, path) =
        (format!("{scheme}://{}", header(HOST.as_str()).unwrap_or("localhost")), head.uri.path());
    let is_version = |word: &&str| ["v2", "v2.0", "v3"].contains(word);
    let words: Vec<_> = path
        .trim_end_matches('/')
        .trim_end_matches(".json")
        .split('/')
        .filter(|word| !word.is_empty())
        .skip_while(is_version)
        .collect();
    let (verb, mut reservation) = (head.method.as_str(), Reservation::default());
    match (verb, words.as_slice()) {
        ("GET", []) if path.starts_with("/v3") => {
            return Ok(json_reply(
                StatusCode::OK,
                &json!({"version": identity::keystone_version(&base)}),
            ));
        }
        ("GET", []) => {
            let (client, token) =
                (header("user-agent").unwrap_or_default(), header("x-auth-token"));
            return Ok(json_reply(
                StatusCode::OK,
                &identity::versions(&base, client, token.is_some()),
            ));
        }
        ("POST", ["auth", "tokens"]) => {
            return identity::sign_in(
                &methods,
                &base,
                &read(body, 64 << 10, &mut reservation).await?,
            );
        }
        _ => {}
    }
    let peer = Peer::lenient(identity::authenticate(&methods, header("x-auth-token"))?);
    http::claim_seat(&head.extensions, &peer)?;
    reservation = Reservation::new(&peer);
    let request = ApiRequest {
        peer,
        query: Query::parse(&format!("{base}{path}?{}", head.uri.query().unwrap_or_default()))?,
        body: read(body, MAX_REQUEST_BYTES, &mut reservation).await?,
        methods,
    };
    let (status, body) = match (verb, words.as_slice()) {
        (_, ["lbaas", rest @ ..]) => lbaas::route(&request, verb, rest).await,
        ("GET", ["projects", rest @ ..]) => {
            identity::projects(&request.query, rest.first().copied())
        }
        ("GET", [plural, rest @ ..]) if rest.len() < 2 => {
            neutron::route(&request, plural, rest.first().copied()).await
        }
        _ => Err(Fault::unsupported(&format!("{verb} {path}"))),
    }?;
    drop(reservation);
    Ok(json_reply_within(Reservation::new(&request.peer), status, &body))
}
