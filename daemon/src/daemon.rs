//! Puts the daemon together, and runs it until it is told to exit.

use std::sync::Arc;

use lbctl_api::text::{count, shell_word};
use lbctl_api::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::agent::Agent;
use crate::config::Settings;
use crate::driver::haproxy::Haproxy;
use crate::driver::{self, Driver};
use crate::plugin::{LeastLoaded, Methods, Plugin, Providers};
use crate::server::{Socket, metrics};
use crate::state_dir::StateDir;
use crate::store::SledStore;
use crate::webhook::Webhook;
use lbctl_api::value::Listen;

pub async fn run(settings: &Settings) -> Result<()> {
    let listen = |kind| signal(kind).map_err(Error::internal);
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let options = settings.haproxy()?;
    let dir = StateDir::open(&settings.state_dir())?;
    dir.lock().await?;
    // Bound first, so that a client started right after the daemon waits instead of failing.
    let socket = Socket::bind(&settings.socket(), settings.socket_group.as_deref()).await?;

    let store = Box::new(SledStore::new(dir.path.join("store")));
    let opened = tokio::task::spawn_blocking(|| {
        Plugin::open(store, Providers::new(driver::providers()), Box::new(LeastLoaded))
    });
    let plugin = Arc::new(opened.await.map_err(Error::internal)??);

    for webhook in Webhook::all(settings.webhooks(), &dir.path)? {
        tokio::spawn(webhook.follow(plugin.clone(), plugin.last_event()));
    }
    let metrics = match settings.metrics {
        Some(Listen { ip, port }) => Some(metrics::bind(ip.with_port(port)).await?),
        None => None,
    };

    let mut agent = None;
    if !settings.no_agent {
        let drivers: Vec<Arc<dyn Driver>> = vec![Arc::new(Haproxy::new(&dir.path, options).await?)];
        agent
            .insert(Agent::new(dir.host(settings.host.as_ref())?, plugin.clone(), drivers))
            .start()
            .await?;
    }

    if let Some(listener) = metrics {
        tokio::spawn(metrics::serve(listener, plugin.clone()));
    }
    tracing::info!(socket = %settings.socket().display(), state_dir = %dir.path.display(), "ready");
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    tokio::select! {
        () = socket.serve(Arc::new(Methods::new(plugin.clone()))) => {}
        () = plugin.tend() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    drop(socket);
    if let Err(error) = plugin.settle().await {
        tracing::warn!(%error, "cannot save traffic totals");
    }
    match agent.map_or(0, |agent| agent.instances()) {
        0 => tracing::info!("exiting; no load balancer is running"),
        serving => {
            let stop = format!("lbd stop --state-dir {}", shell_word(&dir.path.to_string_lossy()));
            tracing::info!(
                "exiting with {} still serving; `{stop}` ends all traffic",
                count(serving, "load balancer")
            );
        }
    }
    Ok(())
}
