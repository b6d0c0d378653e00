//! A helper program that runs from one config file, in a directory of its own, and outlives `lbd`.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use lbctl_api::model::LbId;
use lbctl_api::text::printable;
use rustix::process::Signal;
use rustix::thread::CapabilitySet;
use tokio::process::Command;

use super::account::Privileges;
use super::handle::{Found, Marker, Process, end, scan};
use super::spawn::spawn;
use crate::files::missing_is_fine;

/// What all the helpers of one program have in common.
#[derive(Clone, Copy)]
pub struct Program {
    /// Also names its directory in the state directory, its config and its log.
    pub name: &'static str,
    pub marker: Marker,
    pub capabilities: CapabilitySet,
    /// How long it has between SIGTERM and SIGKILL.
    pub grace: Duration,
}

impl Program {
    pub fn config_file(self) -> String {
        format!("{}.conf", self.name)
    }

    fn signals(self) -> [(Signal, Duration); 2] {
        [(Signal::TERM, self.grace), (Signal::KILL, Duration::from_secs(2))]
    }

    /// Ends every process of the program in a state directory, with or without a daemon.
    pub async fn stop_all(self, state_dir: &Path) -> io::Result<()> {
        let found = scan(self.marker, &state_dir.join(self.name), None).await?;
        end(&found.into_values().flatten().collect::<Vec<_>>(), &self.signals()).await
    }
}

pub struct Companion {
    program: Program,
    id: LbId,
    pub dir: PathBuf,
    /// The process, and the config that it runs.
    running: Option<(Process, String)>,
    has_looked: bool,
}

impl Companion {
    pub fn new(program: Program, state_dir: &Path, id: LbId) -> Self {
        let dir = state_dir.join(program.name).join(id.to_string());
        Self { program, id, dir, running: None, has_looked: false }
    }

    fn log(&self) -> PathBuf {
        self.dir.join(format!("{}.log", self.program.name))
    }

    async fn family(&self) -> io::Result<Vec<Found>> {
        match self.dir.parent() {
            Some(root) if self.running.is_some() || tokio::fs::try_exists(&self.dir).await? => {
                Ok(scan(self.program.marker, root, None)
                    .await?
                    .remove(&self.id)
                    .unwrap_or_default())
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The config that it runs, if it runs. The first call adopts a process of an earlier agent.
    pub async fn config(&mut self) -> io::Result<Option<&str>> {
        if !std::mem::replace(&mut self.has_looked, true)
            && let Some(found) = Found::master(&self.family().await?)
        {
            let config = tokio::fs::read_to_string(self.dir.join(self.program.config_file())).await;
            self.running = Process::adopt(found).await?.zip(config.ok());
        }
        Ok(self.running.as_ref().filter(|(it, _)| it.is_alive()).map(|(_, config)| config.as_str()))
    }

    pub fn has_died(&self) -> bool {
        self.running.as_ref().is_some_and(|(process, _)| !process.is_alive())
    }

    pub async fn write(&self, name: &str, text: &str) -> io::Result<()> {
        tokio::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.dir).await?;
        tokio::fs::write(self.dir.join(name), text).await
    }

    pub async fn start(
        &mut self,
        mut command: Command,
        config: String,
        namespace: Option<Arc<OwnedFd>>,
    ) -> io::Result<()> {
        self.write(&self.program.config_file(), &config).await?;
        let log = tokio::fs::File::create(self.log()).await?.into_std().await;
        command.current_dir(&self.dir);
        let keeps = self.program.capabilities;
        self.running =
            Some((spawn(command, log, Privileges::Inherited, keeps, namespace)?, config));
        Ok(())
    }

    /// Gives the running process a new config, and SIGHUP.
    pub async fn reload(&mut self, config: String) -> io::Result<()> {
        self.write(&self.program.config_file(), &config).await?;
        if let Some((process, running)) = &mut self.running {
            process.signal(Signal::HUP);
            *running = config;
        }
        Ok(())
    }

    /// The end of its log.
    pub async fn last_words(&self) -> String {
        let log = tokio::fs::read_to_string(self.log()).await.unwrap_or_default();
        printable(&Vec::from_iter(log.lines().rev().take(3)).join(" / "))
    }

    pub async fn stop(&mut self) -> io::Result<()> {
        end(&self.family().await?, &self.program.signals()).await?;
        (self.running, self.has_looked) = (None, true);
        missing_is_fine(tokio::fs::remove_dir_all(&self.dir).await)
    }
}
