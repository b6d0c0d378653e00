//! Puts the daemon together, and runs it until it is told to exit.

use lbctl_api::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::agent::{self, Agent, Memory};
use crate::config::Settings;

use crate::enrolment;
use crate::network::Networks;
use crate::plugin::{Methods, Plugin};
use crate::server::{Socket, http, https, metrics};
use crate::state_dir::StateDir;
use crate::store::SledStore;
use crate::webhook::Webhook;
use futures_util::future::OptionFuture;
use lbctl_api::link::RemoteLink;
use lbctl_api::text::count;
use lbctl_api::text::shell_word;
use lbctl_api::value::Address;
use lbctl_api::value::Endpoint;
use lbctl_api::value::Listen;
use std::path::Path;
use std::sync::Arc;
use tokio::task::spawn_blocking;
use uuid::Uuid;

/// Listens from now on, so that a signal during the start is not fatal.
fn exit_signal() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(Error::internal);
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn agent_options(settings: &Settings, dir: &StateDir) -> Result<agent::Options> {
    let host = dir.host(settings.host.as_ref())?;
    let drivers = crate::driver::open_all(&dir.path, &settings.drivers()?).await?;
    Ok(agent::Options {
        networks: Networks::new(&settings.network, &host, &dir.path)?.into(),
        host,
        instance: dir.instance(),
        run: Uuid::new_v4(),
        report_interval: settings.report_interval(),
        zone: settings.zone.clone(),
        labels: settings.label.clone(),
        drivers,
        memory: None,
    })
}

fn say_ready(dir: &StateDir, socket: Option<&Path>) {
    tracing::info!(socket = socket.map(|path| tracing::field::display(path.display())), state_dir = %dir.path.display(), "ready");
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
}

fn say_what_is_left(dir: &StateDir, agent: Option<&Agent>) {
    match agent.map_or(0, Agent::instances) {
        0 => tracing::info!("exiting; no load balancer is running"),
        serving => {
            let stop = format!("lbd stop --state-dir {}", shell_word(&dir.path.to_string_lossy()));
            tracing::info!(
                "exiting with {} still serving; `{stop}` ends all traffic",
                count(serving, "load balancer")
            );
        }
    }
}

/// Those that clients may reach this host by, the likeliest first.
fn own_names(settings: &Settings) -> Vec<Address> {
    let listened = settings.listen.map(|listen| listen.ip).filter(|ip| !ip.get().is_unspecified());
    let (near, far): (Vec<_>, Vec<_>) =
        crate::network::host_addresses().into_iter().partition(|ip| ip.get().is_loopback());
    let named = [&rustix::system::uname().nodename().to_string_lossy(), "localhost"]
        .map(|name| name.parse().ok());
    let addresses = listened.into_iter().chain(far).chain(near).map(Address::Ip);
    settings.tls_name.iter().cloned().chain(addresses).chain(named.into_iter().flatten()).collect()
}

pub async fn run(settings: &Settings) -> Result<()> {
    let (exit, names) = (exit_signal()?, own_names(settings));
    let server = settings
        .listen
        .zip(names.first().cloned())
        .map(|(listen, address)| format!("https://{}", Endpoint { address, port: listen.port }));
    let (options, _) = (settings.plugin(server)?, settings.drivers()?);
    let dir = StateDir::open(&settings.state_dir())?;
    dir.lock().await?;
    // Bound first, so that a client started right after the daemon waits instead of failing.
    let socket = Socket::bind(&settings.socket(), settings.socket_group.as_deref()).await?;
    let bind = async |listen: Option<Listen>, flag| {
        OptionFuture::from(listen.map(|listen| http::bind(listen, flag))).await.transpose()
    };
    let (remote, metrics) =
        (bind(settings.listen, "--listen").await?, bind(settings.metrics, "--metrics").await?);

    let store = Box::new(SledStore::new(dir.path.join("store")));
    let plugin =
        Arc::new(spawn_blocking(|| Plugin::open(store, options)).await.map_err(Error::internal)??);
    for webhook in Webhook::all(settings.webhooks(), &dir.path)? {
        tokio::spawn(webhook.follow(plugin.clone(), plugin.last_event()));
    }
    let methods = Arc::new(Methods::new(plugin.clone()));
    if let Some(listener) = remote {
        let tls = https::acceptor(&plugin, names.iter().map(Address::to_string).collect()).await?;
        tokio::spawn(https::serve(listener, tls, methods.clone()));
    }
    let mut agent = None;
    if !settings.no_agent {
        agent
            .insert(Agent::new(agent_options(settings, &dir).await?, plugin.clone()))
            .start()
            .await?;
    }
    if let Some(listener) = metrics {
        tokio::spawn(metrics::serve(listener, plugin.clone()));
    }
    say_ready(&dir, Some(&settings.socket()));
    tokio::select! {
        () = socket.serve(methods) => {}
        () = plugin.tend() => {}
        () = exit => {}
    }
    drop(socket);
    if let Err(error) = plugin.settle().await {
        tracing::warn!(%error, "cannot save traffic totals");
    }
    say_what_is_left(&dir, agent.as_deref());
    Ok(())
}

pub async fn run_agent(settings: &Settings) -> Result<()> {
    let exit = exit_signal()?;
    let dir = StateDir::open(&settings.state_dir())?;
    dir.lock().await?;
    let options = agent::Options {
        memory: Some(Memory::new(&dir.path)),
        ..agent_options(settings, &dir).await?
    };
    let link = RemoteLink::new(
        enrolment::find_plugin(settings, &dir.path, &options.host).await?,
        options.run,
    )?;
    let agent = Agent::new(options, Arc::new(link));
    agent.start().await?;
    say_ready(&dir, None);
    exit.await;
    say_what_is_left(&dir, Some(&agent));
    Ok(())
}
