//! The changes that start or end workers: start, reload and stop.

use std::collections::HashSet;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use lbctl_api::link::Effect;
use lbctl_api::model::CertificateId;
use lbctl_api::text::quoted;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::config::Binding;
use super::deploy::Deployer;
use super::files::{
    ADMIN_SOCKET, CANDIDATE, MASTER_SOCKET, PEER_SOCKET, STATE, certificate_list, relay_socket,
};
use super::handover::{self, Claim, Offers};
use super::health::MemberHealth;
use super::journal::Deployed;
use super::model::{HealthByMember, Proxy, Shape};
use super::processes::{POLL, TIMEOUT, complaint};
use super::runtime::ProcessList;
use super::tls::pem_file;
use super::{carry, plan, relay, render};
use crate::access_log::Source;
use crate::process::{Found, OpenPort, copy_ports};

/// How a running proxy can be given a new worker.
enum Way {
    Command(ProcessList),
    Signal,
    /// The master cannot reload, so a new one takes the ports of these processes.
    NewMaster(Vec<Found>, Vec<OpenPort>),
}

/// For HAProxy to check a config, start or reload. Each certificate takes it some milliseconds.
fn time_limit(proxy: &Proxy) -> Duration {
    TIMEOUT + Duration::from_millis(30 * proxy.certificates.len() as u64)
}

impl Deployer {
    async fn claim_ports(&self, wanted: &Proxy) -> io::Result<Claim> {
        // No other program listens in a load balancer's namespace. Without a journal, our own
        // sockets look the same as another program's.
        if self.processes.namespace.is_some()
            || self.processes.is_running() && self.journal.good().is_none()
        {
            return Ok(Claim::default());
        }
        let own = self.ports();

        let new: Vec<_> = wanted.shape.binds().filter(|bind| !own.contains(bind)).collect();
        self.host.handovers.claim(self.id, &new, self.host.tuning.account, !self.is_failing).await
    }

    /// Writes the config and the health that a new worker starts with.
    async fn stage(
        &mut self,
        mut wanted: Proxy,
        starting: &HealthByMember,
        binding: Binding,
    ) -> io::Result<Deployed> {
        (wanted.shape.has_maps, wanted.shape.has_ring) = (true, true);
        self.processes.time_limit = time_limit(&wanted);
        self.dir.write(STATE, render::server_state(&wanted, starting)).await?;
        let next = Deployed { binding, ..Deployed::new(wanted, Uuid::new_v4(), starting) };
        self.journal.stage(next.clone()).await.map(|()| next)
    }

    async fn finish_start(&mut self, next: Deployed, starting: &HealthByMember, claimed: Claim) {
        claimed.offers.iter().for_each(|offer| offer.take());
        self.sampler.drift = None;
        self.sampler.health.restart_from(starting);
        // Clear the state file. Otherwise a reload from outside lbd would restore stale health.
        if !starting.is_empty() {
            let _ = self.dir.write(STATE, "1\n").await;
        }
        self.commit(Some(next)).await;
        self.follow_logs();
        self.host.handovers.note_ports(self.id, self.ports());
    }

    async fn furnish(
        &mut self,
        wanted: Proxy,
        starting: &HealthByMember,
        binding: Binding,
    ) -> io::Result<Deployed> {
        self.logs.reopen().await?;
        self.assets.write(&wanted, None).await?;
        carry::create_maps(&self.dir, &wanted.shape).await?;
        self.stage(wanted, starting, binding).await
    }

    pub async fn start(&mut self, wanted: Proxy) -> io::Result<()> {
        if self.journal.entries.good.is_some() && !self.is_failing {
            // A worker can outlive its master by a moment, and holds the ports while it does.
            self.processes.end().await?;
        }
        let claimed = self.claim_ports(&wanted).await?;
        let binding = Binding { shares_ports: claimed.shares_ports(), ..Binding::default() };
        let mut starting = self.starting_health(&wanted);
        plan::recall_down(&wanted, &self.down, &self.sampler.health.all(), &mut starting);
        self.dir.drop_spare().await;
        let next = match self.furnish(wanted.clone(), &starting, binding).await {
            Ok(next) => next,
            Err(error) => {
                tracing::warn!(%error, "the state directory cannot be written; starting from a directory in memory");
                self.dir.make_spare().await.map_err(|_| error)?;
                self.furnish(wanted, &starting, binding).await?
            }
        };
        // Only this check can say which extra line is at fault.
        let checked = if next.proxy.shape.extra_lines().next().is_some() {
            self.validate(&next.proxy).await
        } else {
            Ok(())
        };
        if let Err(error) = async {
            checked?;
            self.processes.launch(next.generation, &[]).await
        }
        .await
        {
            self.commit(self.journal.entries.good.clone()).await;
            return Err(error);
        }
        self.finish_start(next, &starting, claimed).await;
        self.sampler.is_just_started = starting.is_empty();
        Ok(())
    }

    async fn validate(&self, wanted: &Proxy) -> io::Result<()> {
        let mut config =
            Deployed::new(wanted.clone(), Uuid::nil(), &HealthByMember::new()).config();
        // Loading key pairs is most of the time that a check takes, and those that run now are known to load.
        let running = self.journal.certain().filter(|_| self.processes.is_running());
        let is_new = |id: &CertificateId| {
            running
                .as_ref()
                .is_none_or(|it| it.proxy.certificates.get(id) != wanted.certificates.get(id))
        };
        for (id, tls) in
            wanted.shape.frontends.iter().filter_map(|(id, it)| Some((id, it.tls.as_ref()?)))
        {
            let Some((default, others)) = tls.key_pairs.split_first().filter(|it| !it.1.is_empty())
            else {
                continue;
            };
            let (list, short) = (certificate_list(id), certificate_list(format!("candidate-{id}")));
            let checked = [default].into_iter().chain(others.iter().filter(|it| is_new(it)));
            self.dir
                .write(&short, checked.map(|it| pem_file(*it) + "\n").collect::<String>())
                .await?;
            config = config.replace(&list, &short);
        }
        self.dir.write(CANDIDATE, config.clone()).await?;
        let mut command = tokio::process::Command::new(&self.host.binary);
        command
            .args(["-c", "-f", CANDIDATE])
            .current_dir(self.dir.path())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = timeout(time_limit(wanted), command.output())
            .await
            .unwrap_or_else(|late| Err(late.into()));
        let output = output.map_err(|error| {
            io::Error::other(format!("cannot run {}: {error}", self.host.binary.display()))
        })?;
        if output.status.success() {
            return tokio::fs::remove_file(self.dir.path().join(CANDIDATE)).await;
        }
        let mut said = String::from_utf8_lossy(&output.stderr).into_owned();
        let extra: HashSet<_> =
            wanted.shape.extra_lines().map(|line| line.as_str().trim()).collect();
        for (line, number) in
            config.lines().map(str::trim).zip(1..).filter(|(line, _)| extra.contains(line))
        {
            said = said.replace(
                &format!("[{CANDIDATE}:{number}]"),
                &format!("the extra line {}", quoted(line)),
            );
        }
        Err(complaint("refused the new config", &said))
    }

    async fn find_way(&self) -> io::Result<Way> {
        self.processes.resume_master().await;
        let cause = if self.dir.has(MASTER_SOCKET).await {
            match self.processes.ask_process_list().await {
                Ok(list) => return Ok(Way::Command(list)),
                Err(error) => error.to_string(),
            }
        } else if self.processes.is_in_directory().await {
            return Ok(Way::Signal);
        } else {
            "its directory was removed".into()
        };
        let old = self.processes.scan().await?;
        let ports = copy_ports(old.iter().map(|it| it.identity.pid).collect()).await;
        if ports.is_empty() || !ports.iter().all(OpenPort::share) {
            let remedy =
                "`lbctl lb disable` and `lbctl lb enable` restart it, which cuts its connections";
            return Err(io::Error::other(format!("the proxy cannot reload: {cause}; {remedy}")));
        }
        Ok(Way::NewMaster(old, ports))
    }

    /// Whether the file of any socket that `shape` listens on is missing.
    pub(super) async fn lacks_socket(&self, shape: &Shape) -> bool {
        let relays = shape
            .frontends
            .iter()
            .filter(|(_, it)| shape.has_maps && relay::is_possible(shape, it))
            .map(|(id, _)| relay_socket(id));
        let has_peer =
            shape.peers().is_empty() && shape.backends.values().any(|it| it.has_stick_table());
        let names: Vec<_> = relays
            .chain([ADMIN_SOCKET.into()])
            .chain(has_peer.then(|| PEER_SOCKET.into()))
            .collect();
        for name in names {
            if !self.dir.has(&name).await {
                return true;
            }
        }
        false
    }

    pub async fn reload(&mut self, wanted: Proxy) -> io::Result<()> {
        let claimed = self.claim_ports(&wanted).await?;
        let replaced = match self.journal.good() {
            Some(good) => self.assets.about_to_change(&good, &wanted).await,
            None => Vec::new(),
        };
        let result = self.try_reload(wanted, claimed).await;
        // A reload that timed out may yet read the new files.
        if result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::TimedOut) {
            // A file that HAProxy refuses must not block other changes, or a restart.
            for (name, text) in replaced {
                self.dir.write(&name, text).await?;
            }
        }
        result
    }

    async fn try_reload(&mut self, wanted: Proxy, claimed: Claim) -> io::Result<()> {
        self.logs.mend().await?;
        self.assets.write(&wanted, None).await?;
        carry::create_maps(&self.dir, &wanted.shape).await?;
        self.validate(&wanted).await?;
        self.host.mend_link().await?;
        let way = self.find_way().await?;
        self.sample().await;
        self.logs.requests.confirmed().await;
        let (good, was_unreachable) =
            (self.journal.entries.good.clone(), self.processes.worker.is_none());
        if good.as_ref().is_some_and(|it| !it.proxy.shape.has_ring) {
            let workers = self.processes.worker.iter_mut().chain(&mut self.processes.old_workers);
            workers.for_each(|worker| worker.lacks_ring = true);
        }
        // With no journal, the old spelling is unknown. A wrong guess costs one more reload.
        let was_respelled = good.as_ref().is_some_and(|it| it.binding.is_respelled);
        let binding = Binding {
            is_respelled: was_respelled
                ^ self
                    .lacks_socket(good.as_ref().map_or(&wanted.shape, |it| &it.proxy.shape))
                    .await,
            shares_ports: claimed.shares_ports() || matches!(way, Way::NewMaster(..)),
        };
        let leaving: Offers = self
            .offers
            .iter()
            .filter(|it| wanted.shape.binds().all(|bind| bind != it.port.address))
            .cloned()
            .collect();
        // Runtime commands that failed part way leave a worker that matches no record.
        let (was_in_doubt, starting) =
            (self.journal.entries.next.clone(), self.starting_health(&wanted));
        let next = self.stage(wanted, &starting, binding).await?;
        let (_, offset) = self.dir.open_log().await?;
        handover::let_go(&leaving, claimed.offers.is_empty() && !self.is_failing).await;
        // A stopping worker empties its stick tables, so it must relay from its first moment as one.
        if let Some(good) = &good {
            for id in good
                .proxy
                .shape
                .frontends
                .keys()
                .filter(|id| relay::is_offered(&good.proxy.shape, **id))
            {
                let is_on = relay::is_offered(&next.proxy.shape, *id);
                let older = self.processes.old_workers.iter_mut().filter(|_| !is_on);
                for worker in self.processes.worker.iter_mut().chain(older) {
                    worker.set_relay(&self.dir, *id, is_on).await;
                }
            }
        }
        let mut tables = carry::StickTables::new();
        if let (Some(good), Some(session)) = (&good, self.processes.session()) {
            let written = carry::write_maps(&self.dir, session, &good.proxy, &next.proxy).await;
            tables = written
                .inspect_err(|error| tracing::warn!(%error, "cannot carry the tables over"))
                .unwrap_or_default();
        }
        let replaced = match way {
            Way::Command(before) => {
                self.processes.replace_worker(Some(&before), next.generation, offset).await
            }
            Way::Signal => self.processes.replace_worker(None, next.generation, offset).await,
            Way::NewMaster(old, ports) => {
                self.processes.replace_master(next.generation, &old, ports).await
            }
        };
        if let Err(error) = replaced {
            leaving.iter().for_each(|offer| offer.port.admit_new_clients());
            // A reload that timed out may still happen. Keep its journal entry, so that
            // `finish_interrupted` can find out.
            if error.kind() != io::ErrorKind::TimedOut {
                self.commit(good).await;
                self.journal.entries.next = was_in_doubt;
            }
            return Err(error);
        }
        if was_unreachable {
            self.processes.find_old_workers().await;
        } else if let Some(old) =
            self.processes.old_workers.last_mut().and_then(|it| it.session.as_mut())
        {
            let _ = carry::add_latecomers(old, &mut tables).await;
        }
        if let Some(session) = self.processes.session()
            && let Err(error) = carry::restore(session, tables).await
        {
            tracing::warn!(%error, "cannot fill the stick tables");
        }

        self.finish_start(next, &starting, claimed).await;
        Ok(())
    }

    /// Stops taking new connections.
    pub async fn close(&mut self) {
        if self.processes.is_running() {
            handover::let_go(&std::mem::take(&mut self.offers), true).await;
            self.processes.resume_master().await;
            self.sample().await;
            self.logs.requests.confirmed().await;
            self.processes.end_relays().await;
            self.processes.soft_stop();
        }
        self.host.handovers.note_ports(self.id, Vec::new());
    }

    pub async fn halt(&mut self, grace: Duration) -> io::Result<Effect> {
        let was_running = self.processes.is_running();
        self.close().await;
        if !self.processes.old_workers.is_empty() {
            let give_up = Instant::now() + grace;
            while self.sample().await.total.active_connections > 0 && Instant::now() < give_up {
                sleep((grace / 20).min(20 * POLL)).await;
            }
        }
        if was_running || self.journal.entries.good.is_some() {
            self.logs.requests.follow(Source::None);
            self.logs.requests.confirmed().await;
            self.processes.end().await?;
            self.sampler.health = MemberHealth::default();
            self.commit(None).await;
        }
        Ok(if was_running { Effect::Stop } else { Effect::Nothing })
    }
}
