//! The Octavia v2 API: a translation onto the plugin's methods, which make every decision.

mod batch;
mod collection;
mod fault;
mod identity;
mod lbaas;
mod neutron;
mod query;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, StatusCode};
use lbctl_api::Error;
use lbctl_api::fields::Fields;
use lbctl_api::rpc::MAX_REQUEST_BYTES;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use uuid::Uuid;

use self::fault::Fault;
use self::query::Query;
use crate::plugin::{Methods, Peer};
use crate::server::http::{self, Reply};
use crate::server::intake::Share;

const MAX_CONNECTIONS: usize = 1024;
/// A client that finds a change pending sleeps 3 s, so anything less is a gain.
const WAIT: &str = "2500ms";

type Result<T> = std::result::Result<T, Fault>;
type Answer = Result<(StatusCode, Value)>;

/// One authenticated request.
struct Exchange {
    methods: Arc<Methods>,
    peer: Arc<Peer>,
    query: Query,
    body: Value,
}

impl Exchange {
    async fn call(&self, method: &str, params: Value) -> Result<Value> {
        Ok(self.methods.call(&self.peer, method, Fields::of(&params)?).await?)
    }

    async fn list(&self, noun: &str, filter: Value) -> Result<Vec<Value>> {
        Ok(items(self.call(&format!("{noun}.list"), filter).await?))
    }

    async fn change(&self, method: &str, mut params: Value) -> Result<Value> {
        params["wait"] = WAIT.into();
        self.call(method, params).await
    }

    /// The object that the body wraps in `name`.
    fn wrapped(&self, name: &str) -> Result<Value> {
        let found = self.body.get(name).filter(|inner| inner.is_object()).cloned();
        Ok(found.ok_or_else(|| {
            Error::invalid(name, "is missing").hint(format!("send {{\"{name}\": {{...}}}}"))
        })?)
    }
}

fn items(list: Value) -> Vec<Value> {
    if let Value::Array(items) = list { items } else { Vec::new() }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn found(body: Value) -> Answer {
    Ok((StatusCode::OK, body))
}

fn json_reply(status: StatusCode, body: &Value) -> Reply {
    let mut reply = http::reply(
        status,
        "application/json",
        if body.is_null() { String::new() } else { body.to_string() },
    );
    reply.headers_mut().extend(
        HeaderValue::try_from(format!("req-{}", Uuid::new_v4()))
            .map(|id| (hyper::header::HeaderName::from_static("x-openstack-request-id"), id)),
    );
    reply
}

pub fn refuse(why: Error) -> Reply {
    Fault::from(why).reply()
}

pub async fn serve(listener: Arc<TcpListener>, tls: Option<TlsAcceptor>, methods: Arc<Methods>) {
    let scheme = if tls.is_some() { "https" } else { "http" };
    http::serve(listener, tls, MAX_CONNECTIONS, refuse, move |request| {
        // On a task of its own, so that a client that hangs up leaves no tree half made.
        let answered = tokio::spawn(answer(request, scheme, methods.clone()));
        async move {
            answered
                .await
                .unwrap_or_else(|error| Err(Error::internal(error).into()))
                .unwrap_or_else(Fault::reply)
        }
    })
    .await;
}

async fn read(body: Incoming, limit: usize, share: &mut Share) -> Result<Value> {
    let bytes = http::read_body(body, limit, share).await;
    let bytes = bytes.map_err(|(status, error)| Fault::new(status, error.message))?;
    Ok(share.parse(&bytes)?.unwrap_or_default())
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
    let (verb, mut share) = (head.method.as_str(), Share::default());
    match (verb, words.as_slice()) {
        ("GET", []) => return Ok(json_reply(StatusCode::OK, &identity::versions(&base))),
        ("POST", ["auth", "tokens"]) => {
            return identity::sign_in(
                &methods.plugin,
                &base,
                &read(body, 64 << 10, &mut share).await?,
            );
        }
        _ => {}
    }
    let exchange = Exchange {
        peer: Peer::lenient(identity::authenticate(&methods.plugin, header("x-auth-token"))?),
        query: Query::parse(&format!("{base}{path}?{}", head.uri.query().unwrap_or_default()))?,
        body: read(body, MAX_REQUEST_BYTES, &mut share).await?,
        methods,
    };
    let (status, body) = match (verb, words.as_slice()) {
        (_, ["lbaas", rest @ ..]) => lbaas::route(&exchange, verb, rest).await,
        ("GET", ["projects", rest @ ..]) => {
            identity::projects(&exchange.query, rest.first().copied())
        }
        ("GET", [plural, rest @ ..]) if rest.len() < 2 => {
            neutron::route(&exchange, plural, rest.first().copied()).await
        }
        _ => Err(Fault::unsupported(&format!("{verb} {path}"))),
    }?;
    Ok(json_reply(status, &body))
}
