//! Puts the daemon together, and runs it until it is told to exit.

use std::path::Path;
use std::sync::Arc;

use lbctl_agent::access_log::{self, AccessLogs};
use lbctl_agent::network::Networks;
use lbctl_agent::{Agent, SavedState};
use lbctl_api::client::Destination;
use lbctl_api::link::RemoteLink;
use lbctl_api::text::{count, shell_word};
use lbctl_api::{Error, Result};
use lbctl_store::SledStore;
use lbctl_store::etcd::Election;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::block_in_place;
use uuid::Uuid;

use crate::config::Settings;
use crate::replica::Replica;
use crate::service::Service;
use crate::state_dir::StateDir;
use crate::{enrolment, remembered};

/// Installs the signal handlers at once, so that a signal during startup does not kill the daemon.
fn exit_signal() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).map_err(Error::internal);
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    // With a handler in place, SIGHUP does nothing. Log rotation and closed terminals send it.
    drop(listen(SignalKind::hangup())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn agent_options(settings: &Settings, dir: &StateDir) -> Result<lbctl_agent::Options> {
    let host = dir.host(settings.host.as_ref())?;
    let logs = AccessLogs::start(
        &dir.path,
        access_log::Settings { host: host.to_string(), ..settings.access_logs()? },
    );
    let drivers = lbctl_agent::driver::open_all(&dir.path, &settings.drivers()?, &logs).await?;
    Ok(lbctl_agent::Options {
        networks: Networks::new(
            &settings.network,
            block_in_place(|| settings.bgp())?,
            &host,
            &dir.path,
        )?
        .into(),
        host,
        instance: dir.instance(),
        run: Uuid::new_v4(),
        report_interval: settings.report_interval(),
        zone: settings.zone.clone(),
        labels: settings.label.clone(),
        drivers,
        logs,
        saved_state: None,
    })
}

/// Starts an agent whose plugin can be down while it is up.
async fn start_remote_agent(
    options: lbctl_agent::Options,
    dir: &StateDir,
    plugin: Destination,
) -> Result<Arc<Agent>> {
    let link = RemoteLink::new(plugin, options.run)?;
    let link = Arc::new(block_in_place(|| link.remembering(dir.path.join("plugins"))));
    let agent = Agent::new(
        lbctl_agent::Options { saved_state: Some(SavedState::new(&dir.path)), ..options },
        link,
    );
    agent.start().await.map(|()| agent)
}

fn say_ready(dir: &StateDir, socket: Option<&Path>) {
    let socket = socket.map(|path| tracing::field::display(path.display()));
    tracing::info!(socket, state_dir = %dir.path.display(), "ready");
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

pub async fn run(settings: &Settings) -> Result<()> {
    let exit = exit_signal()?;
    // Bad settings are refused before anything is made.
    let (_, _, lease) = (
        settings.plugin(crate::acme::settings(settings)?)?,
        settings.drivers()?,
        settings.leader_lease()?,
    );
    settings.access_logs()?;
    block_in_place(|| settings.bgp())?;
    let etcd = block_in_place(|| settings.etcd())?;
    let dir = StateDir::open(&settings.state_dir())?;
    dir.lock().await?;
    if etcd.is_some() { dir.note_store(true) } else { dir.check_is_on_sled() }?;
    let service = Arc::new(Service::bind(settings, dir.path.clone(), etcd.as_ref()).await?);
    let mut agent = None;
    if let Some(etcd) = etcd {
        let election =
            Election::enter(etcd.clone(), lease, Some(service.name())).map_err(Error::internal)?;
        let replica = Replica::new(service, etcd, election.standing.clone());
        let attend = async {
            if !settings.no_agent {
                // The local socket relays to whichever plugin is the leader.
                let plugin = Destination::Socket(Some(settings.socket()));
                agent = Some(
                    start_remote_agent(agent_options(settings, &dir).await?, &dir, plugin).await?,
                );
            }
            say_ready(&dir, Some(&settings.socket()));
            exit.await;
            Ok(())
        };
        let ended = tokio::select! { ended = replica.run() => ended, ended = attend => ended };
        block_in_place(|| election.leave());
        ended?;
    } else {
        let (plugin, methods, _) =
            service.open(Box::new(SledStore::new(dir.sled_store()?)), None).await?;

        if !settings.no_agent {
            agent
                .insert(Agent::new(agent_options(settings, &dir).await?, Arc::new(plugin.link())))
                .start()
                .await?;
        }
        say_ready(&dir, Some(&settings.socket()));
        tokio::select! {
        () = service.socket.serve(methods) => {}
        error = plugin.run() => return Err(error),
        () = exit => {}
        }
        drop(service);
        if let Err(error) = plugin.save().await {
            tracing::warn!(%error, "cannot save the traffic totals and the backup");
        }
    }
    say_what_is_left(&dir, agent.as_deref());
    Ok(())
}

/// Unless the settings `are_whole`, what they leave out is as it was at the last start.
pub async fn run_agent(settings: &Settings, are_whole: bool) -> Result<()> {
    let exit = exit_signal()?;
    let dir = StateDir::open(&settings.state_dir())?;
    dir.lock().await?;
    let settings = &block_in_place(|| remembered::recall(settings, are_whole, &dir.path))?;
    let options = agent_options(settings, &dir).await?;
    block_in_place(|| remembered::save(settings, &dir.path))?;
    let plugin = enrolment::find_plugin(settings, &dir.path, &options.host).await?;
    let agent = start_remote_agent(options, &dir, plugin).await?;
    say_ready(&dir, None);
    exit.await;
    say_what_is_left(&dir, Some(&agent));
    Ok(())
}
