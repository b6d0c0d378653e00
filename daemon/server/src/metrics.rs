//! The Prometheus endpoint.

use std::sync::Arc;

use hyper::{Method, StatusCode};
use lbctl_api::{ErrorKind, Result};
use lbctl_plugin::{Caller, Subscriptions, Telemetry};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use crate::http::{Reply, reply};
use crate::memory_budget::Reservation;
use crate::seats::Seats;
use crate::{exposition, http};

const MAX_CONNECTIONS: usize = 64;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A plugin that does not lead has only the metrics of its own process.
pub async fn serve(listener: Arc<TcpListener>, leader: Option<(Subscriptions, Telemetry)>) {
    let scrapes = Scrapes::new(leader);
    let answer = move |request: hyper::Request<_>| {
        let (head, scrapes) = (request.into_parts().0, scrapes.clone());
        async move {
            let (status, text) = match (head.uri.path(), head.method) {
                ("/metrics", Method::GET | Method::HEAD) => {
                    return scrapes.answer(Caller::Daemon, Reservation::default()).await;
                }
                ("/metrics", _) => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n"),
                _ => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n"),
            };
            reply(status, "text/plain", text.into())
        }
    };
    http::serve(listener, None, Seats::open(MAX_CONNECTIONS), http::unavailable, answer).await;
}

/// The scrapes of one listener. They take turns, so that a crowd of them cannot take every core.
pub(crate) struct Scrapes {
    leader: Option<(Subscriptions, Telemetry)>,
    turn: Mutex<()>,
}

impl Scrapes {
    pub fn new(leader: Option<(Subscriptions, Telemetry)>) -> Arc<Self> {
        Arc::new(Self { leader, turn: Mutex::new(()) })
    }

    async fn text(&self, caller: Caller) -> Result<String> {
        let _turn = self.turn.lock().await;
        let Some((subscriptions, telemetry)) = &self.leader else {
            return block_in_place(exposition::render_standby);
        };
        let is_of_project = caller.project().is_some();
        let (mirror, times) = subscriptions.survey(caller).await?;
        block_in_place(move || match is_of_project {
            true => exposition::render_project(&mirror, &times),
            false => exposition::render(&mirror, &times, telemetry.clone()),
        })
    }

    pub async fn answer(&self, caller: Caller, reservation: Reservation) -> Reply {
        let error = match self.text(caller).await {
            Ok(text) => return http::reply_within(reservation, StatusCode::OK, OPEN_METRICS, text),
            Err(error) => error,
        };
        let status = match error.kind {
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        reply(status, "text/plain", format!("{error}\n"))
    }
}
