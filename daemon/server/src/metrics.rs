//! The Prometheus endpoint.

use std::sync::Arc;

use hyper::{Method, StatusCode};
use lbctl_plugin::{Subscriptions, Telemetry};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use crate::http::{Reply, reply};
use crate::{exposition, http};

const MAX_CONNECTIONS: usize = 64;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A plugin that does not lead has only the metrics of its own process.
pub async fn serve(listener: Arc<TcpListener>, leader: Option<(Subscriptions, Telemetry)>) {
    let turn = Arc::new(Mutex::new(()));
    let answer = move |request: hyper::Request<_>| {
        answer(request.into_parts().0, leader.clone(), turn.clone())
    };
    http::serve(listener, None, MAX_CONNECTIONS, http::unavailable, answer).await;
}

/// Scrapes take turns, so that a crowd of them cannot take every core.
async fn answer(
    request: hyper::http::request::Parts,
    leader: Option<(Subscriptions, Telemetry)>,
    turn: Arc<Mutex<()>>,
) -> Reply {
    let (status, text) = match (request.uri.path(), request.method) {
        ("/metrics", Method::GET | Method::HEAD) => {
            let _turn = turn.lock().await;
            let text = match leader {
                Some((subscriptions, telemetry)) => {
                    subscriptions.survey().await.and_then(|(mirror, times)| {
                        block_in_place(move || exposition::render(&mirror, &times, telemetry))
                    })
                }
                None => block_in_place(exposition::render_standby),
            };
            match text {
                Ok(text) => return reply(StatusCode::OK, OPEN_METRICS, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
            }
        }
        ("/metrics", _) => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        _ => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n".into()),
    };
    reply(status, "text/plain", text)
}
