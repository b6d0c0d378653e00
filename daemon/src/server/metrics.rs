//! The Prometheus endpoint.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use lbctl_api::{Error, Result};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore};

use super::exposition;
use crate::plugin::Plugin;

const MAX_CONNECTIONS: usize = 64;
const HEADER_PATIENCE: Duration = Duration::from_secs(5);
const SCRAPE_PATIENCE: Duration = Duration::from_secs(30);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| {
        Error::internal(format!("cannot serve metrics on {address}: {error}"))
            .hint("choose another address with --metrics")
    })
}

pub async fn serve(listener: TcpListener, plugin: Arc<Plugin>) {
    let (slots, turn) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::new(Mutex::new(())));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (plugin, turn) = (plugin.clone(), turn.clone());
        tokio::spawn(async move {
            let service = service_fn(|request| answer(request, &plugin, &turn));
            let mut http = http1::Builder::new();
            http.keep_alive(false)
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_PATIENCE)
                .max_buf_size(16 << 10);
            let _ = tokio::time::timeout(
                SCRAPE_PATIENCE,
                http.serve_connection(TokioIo::new(stream), service),
            )
            .await;
            drop(slot);
        });
    }
}

/// Scrapes take turns, so that a crowd of them cannot take every core.
async fn answer<Body>(
    request: Request<Body>,
    plugin: &Arc<Plugin>,
    turn: &Mutex<()>,
) -> Result<Response<String>, Infallible> {
    let (status, body) = match (request.uri().path(), request.method()) {
        ("/metrics", &Method::GET | &Method::HEAD) => {
            let _turn = turn.lock().await;
            let telemetry = plugin.telemetry().clone();
            let text = plugin.survey().await.and_then(|mirror| {
                tokio::task::block_in_place(|| exposition::render(&mirror, telemetry))
            });
            text.map_or_else(
                |error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
                |text| (StatusCode::OK, text),
            )
        }
        ("/metrics", _) => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        _ => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n".into()),
    };
    let mut response = Response::new(body);
    let kind = if status == StatusCode::OK { OPEN_METRICS } else { "text/plain" };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    *response.status_mut() = status;
    Ok(response)
}
