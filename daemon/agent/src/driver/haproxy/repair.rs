//! Looks for what has gone wrong with a running proxy. Whatever can be mended is mended without
//! dropping a request. A proxy is killed only if it fails to answer now, by every way there is.

use std::io;
use std::time::Duration;

use rustix::process::Signal;

use super::deploy::Deployer;
use super::drift;
use super::drift::Drift;
use super::files::{ADMIN_SOCKET, MASTER_SOCKET};
use super::runtime::ask_master;
use crate::process::Process;

/// A proxy that answers nothing for this long is replaced.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub struct Repair {
    /// What was wrong, and what is done about it.
    pub story: String,
    pub needs_reload: bool,
}

fn by_reload(fault: &str) -> Option<Repair> {
    Some(Repair {
        story: format!("{fault}; it was reloaded on the stored config"),
        needs_reload: true,
    })
}

fn at_once(story: &str) -> Option<Repair> {
    Some(Repair { story: story.into(), needs_reload: false })
}

impl Deployer {
    /// Ends the proxy if it hangs.
    pub async fn examine(&mut self) -> io::Result<Option<Repair>> {
        let _ = self.logs.mend().await;
        for socket in [ADMIN_SOCKET, MASTER_SOCKET] {
            if !self.dir.has(socket).await {
                return Ok(by_reload(&format!("HAProxy's {socket} was removed")));
            }
        }
        if let Some(good) = self.journal.certain().filter(|it| it.proxy.shape.has_maps)
            && self.lacks_socket(&good.proxy.shape).await
        {
            return Ok(by_reload(Drift::FilesRemoved.describe()));
        }
        self.processes.ping().await;
        match self.processes.silent_since {
            Some(since) if since.elapsed() > SILENCE_LIMIT => return self.examine_silence().await,
            Some(_) => return Ok(None),
            None => {}
        }
        if self.processes.resume_master().await {
            return Ok(at_once("HAProxy's master was suspended, and was resumed"));
        }
        let _ = self.processes.connect().await;
        let (Some(good), Some(worker)) = (&mut self.journal.entries.good, &self.processes.worker)
        else {
            return Ok(None);
        };
        let drift = drift::of_worker(good, worker).or(self.sampler.drift);
        // The journals of earlier releases name no worker.
        good.worker.get_or_insert(worker.identity);
        Ok(drift.and_then(|drift| by_reload(drift.describe())))
    }

    async fn examine_silence(&mut self) -> io::Result<Option<Repair>> {
        let suspended: Vec<_> =
            self.processes.scan().await?.into_iter().filter(|it| it.is_suspended).collect();
        for one in &suspended {
            Process::adopt(one.identity).await?.inspect(|process| process.signal(Signal::CONT));
        }
        let Err(error) = self.processes.connect().await.map(drop) else {
            self.processes.silent_since = None;
            return Ok(
                at_once("HAProxy was suspended, and was resumed").filter(|_| !suspended.is_empty())
            );
        };
        let second_opinion = ask_master(&self.dir.path().join(MASTER_SOCKET), "@1 show info").await;
        if error.kind() == io::ErrorKind::ConnectionRefused
            || second_opinion.is_ok_and(|reply| reply.contains("Pid:"))
        {
            return Ok(by_reload(&format!("HAProxy did not answer on {ADMIN_SOCKET}")));
        }
        tracing::error!("HAProxy has stopped answering; replacing it");
        self.processes.end().await?;
        Ok(at_once("HAProxy hung, and was restarted"))
    }
}
