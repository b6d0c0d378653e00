//! `lbd`: the plugin, which stores what users want, and the agent, which makes this host match.

mod acme;
mod config;
mod daemon;
mod enrolment;
mod etcd;
mod remembered;
mod replica;
mod restore;
mod service;
mod state_dir;
mod stop;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use config::{Arguments, Command, LogFormat, Settings};
use lbctl_api::{Error, Result};

/// Every command and setting, for the man pages and the reference.
pub fn definition() -> clap::Command {
    Arguments::command()
}

pub fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    let hint = error.hint.as_ref().map(|hint| format!("hint: {hint}\n")).unwrap_or_default();
    let _ = write!(std::io::stderr(), "error: {error}\n{hint}");
    ExitCode::from(error.kind.exit_code())
}

fn run(arguments: Arguments) -> Result<()> {
    // These have small runtimes of their own, and take their settings from the agent.
    match &arguments.command {
        Some(Command::LogWriter { dir }) => {
            return lbctl_agent::access_log::run_writer(dir).map_err(Error::internal);
        }
        Some(Command::WatchProxy { .. }) => {
            return lbctl_agent::network::run_watcher().map_err(Error::internal);
        }
        _ => {}
    }
    let settings = arguments.settings.over_file(arguments.config.as_deref())?;
    start_logging(&settings);
    raise_descriptor_limit();
    lbctl_server::limit_spare_memory();
    let runtime = tokio::runtime::Runtime::new().map_err(Error::internal)?;
    let result = runtime.block_on(async {
        match arguments.command {
            None if settings.server.is_empty() => daemon::run(&settings).await,
            None | Some(Command::Agent) => {
                let are_whole = arguments.config.is_some() || !settings.server.is_empty();
                daemon::run_agent(&settings, are_whole).await
            }
            Some(Command::LogWriter { .. } | Command::WatchProxy { .. }) => Ok(()),
            Some(Command::Stop) => stop::run(&settings).await,
            Some(Command::Restore { file, identity }) => {
                restore::run(&settings, &file, identity.as_deref()).await
            }
            Some(Command::Man { dir }) => {
                clap_mangen::generate_to(definition(), dir).map_err(Error::internal)
            }
        }
    });
    // A DNS lookup that is still blocked must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_secs(1));
    result
}

/// Every load balancer, and every client, costs a few descriptors.
fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn start_logging(settings: &Settings) {
    let logs = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(settings.log_level.unwrap_or_default().filter())
        .with_target(false)
        // Reporting a closed stderr on stderr would panic.
        .log_internal_errors(false);
    match settings.log_format.unwrap_or_default() {
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text => {
            let wants_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            logs.with_ansi(wants_colour && std::io::stderr().is_terminal()).init();
        }
    }
}
