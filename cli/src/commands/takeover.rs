//! `lbctl takeover`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::{Args, Subcommand};
use lbctl_api::fields::Fields;
use lbctl_api::model::Kind;
use lbctl_api::rpc::{Action, Apply, Params, methods};
use lbctl_api::text::{count, some_of};
use lbctl_api::value::{HostName, Ip, Span};
use lbctl_api::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use super::import::ConfigArgs;
use crate::import::{Host, Imported};
use crate::input::{Documents, Source};
use crate::session::Session;
use crate::takeover::{Old, Shared, Staged, changed_servers, lbds_ports, on_spare_ports};

#[derive(Subcommand)]
pub enum Takeover {
    /// Import a running HAProxy's config, and move its ports to lbd without a gap
    Haproxy(TakeoverArgs),
    /// Stop an HAProxy that has been taken over, once its clients have gone
    #[command(hide = true)]
    Finish {
        #[arg(long, value_delimiter = ',')]
        pids: Vec<i32>,
        #[arg(long, value_delimiter = ',')]
        ports: Vec<u16>,
        #[arg(long)]
        force_after: Span,
    },
}

#[derive(Args)]
pub struct TakeoverArgs {
    #[command(flatten)]
    config: ConfigArgs,
    /// The agent on this host, if the plugin has several
    #[arg(long, value_name = "HOST")]
    agent: Option<HostName>,
    /// Move the traffic even if a pool has no member that passes its checks
    #[arg(long)]
    skip_checks: bool,
    /// Stop the old process after this long, even if it still has clients
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    force_after: Span,
    /// Check all that can be checked, show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Takeover {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Haproxy(args) => args.run(session),
            Self::Finish { pids, ports, force_after } => {
                Old { roots: pids.into_iter().collect() }.see_out(&ports, force_after.get());
                Ok(())
            }
        }
    }
}

fn meet(a: SocketAddr, b: SocketAddr) -> bool {
    a.port() == b.port() && Ip::from(a.ip()).overlaps(b.ip().into())
}

fn names(file: &Value) -> Vec<String> {
    file["loadbalancers"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|lb| lb["name"].as_str().map(String::from))
        .collect()
}

impl TakeoverArgs {
    /// Reads the config as the process that runs it did.
    fn import(&self, session: &Session) -> Result<(Imported, Old)> {
        let (sources, mut host) = (self.config.sources()?, Host::here(self.config.haproxy_version));
        let paths: Vec<_> = sources.iter().map(|it| host.path(&it.name)).collect();
        let first = self.config.import(&sources, &host)?;
        let is_wanted =
            |address| first.sockets.iter().chain(&first.closed).any(|it| meet(*it, address));
        let Some(old) =
            Old::find(is_wanted, &paths.iter().map(PathBuf::as_path).collect::<Vec<_>>())
        else {
            if lbds_ports().into_iter().any(is_wanted) {
                return Err(
                    Error::conflict("lbd has these ports already").hint("see `lbctl status`")
                );
            }
            // A line that cannot be read may be why.
            self.config.review(&first, session)?;
            return Err(Error::not_found("no HAProxy that this user may trace runs the config")
                .hint(
                    "run this as root; if no HAProxy runs, use `lbctl import` and `lbctl apply`",
                ));
        };
        host.variables.extend(old.variables());
        let imported = self.config.import(&sources, &host)?;
        self.config.review(&imported, session)?;
        let is_newer = |path: &&PathBuf| {
            let loaded = old.loaded_at().map(|it| it + Duration::from_secs(1));
            loaded.is_some() && path.metadata().and_then(|it| it.modified()).ok() > loaded
        };
        if let Some(path) = paths.iter().find(is_newer) {
            let problem = format!(
                "{} has changed since HAProxy read it, and lbd will follow the file",
                path.display()
            );
            session.out.warn("warning", &Error::internal(problem));
        }
        Ok((imported, old))
    }

    /// Fails if clients would find a port closed.
    fn check_ports(
        &self,
        imported: &Imported,
        held: &[SocketAddr],
        session: &Session,
    ) -> Result<()> {
        if !imported.endangered.is_empty() {
            let problem = format!(
                "listener {} would be disabled, and its clients refused",
                some_of(imported.endangered.clone())
            );
            return Err(Error::new(ErrorKind::Unsupported, problem)
                .hint("add --extra, or take the dangerous lines out of the config"));
        }
        let covers = |own: &SocketAddr, held: &SocketAddr| {
            meet(*own, *held) && (own.ip().is_unspecified() || !held.ip().is_unspecified())
        };
        let (of_stats, closing): (BTreeSet<_>, BTreeSet<_>) = held
            .iter()
            .filter(|held| !imported.sockets.iter().any(|own| covers(own, held)))
            .partition(|it| imported.stats_ports.contains(&it.port()));
        let list = |addresses: BTreeSet<&SocketAddr>| {
            some_of(addresses.into_iter().map(SocketAddr::to_string))
        };
        if !of_stats.is_empty() {
            session.out.warn(
                "warning",
                &Error::internal(format!("the stats page on {} closes", list(of_stats))),
            );
        }
        if closing.is_empty() {
            return Ok(());
        }
        let problem = format!("HAProxy also listens on {}, which would close", list(closing));
        self.unless_partial(problem, "name all of its config files", session)
    }

    fn check_servers(&self, imported: &Imported, session: &Session) -> Result<()> {
        let changed = imported.admin_sockets.iter().find_map(|it| changed_servers(it).ok());
        changed.filter(|it| !it.is_empty()).map_or(Ok(()), |servers| {
            let problem = format!("the state or weight of server {} is not that of the config, which lbd would follow", some_of(servers));
            self.unless_partial(problem, "put the change into the config", session)
        })
    }

    fn unless_partial(&self, problem: String, fix: &str, session: &Session) -> Result<()> {
        if !self.config.allow_partial {
            return Err(Error::conflict(problem).hint(format!("{fix}, or add --allow-partial")));
        }
        session.out.warn("warning", &Error::internal(problem));
        Ok(())
    }

    fn params(&self, mut file: Value) -> Result<Fields> {
        for lb in file["loadbalancers"].as_array_mut().into_iter().flatten() {
            self.agent.iter().for_each(|host| lb["agents"] = json!([host]));
        }
        let mut documents = Documents::default();
        documents.add(Source { name: "the imported config".into(), text: file.to_string() })?;
        Apply { manifest: documents.with_certificates()?, prune: false }.into_fields()
    }

    /// Starts lbd's proxies, which get no client yet, and waits until they could serve.
    fn start(
        &self,
        params: Fields,
        imported: &Imported,
        shared: &Shared,
        staged: &Staged,
        session: &mut Session,
    ) -> Result<()> {
        staged.apply(params, session)?;
        // A socket that was not made to be shared takes this only now.
        shared.keep_clients();
        let here = lbds_ports();
        if let Some(missing) = imported.sockets.iter().find(|it| !here.contains(it)) {
            return Err(Error::conflict(format!("lbd does not listen on {missing} on this host"))
                .hint("name this host's agent with --agent"));
        }
        if self.skip_checks { Ok(()) } else { staged.wait_for_checks(session) }
    }

    /// Shows that the members pass their checks, on ports that no client uses.
    fn rehearse(&self, imported: &Imported, staged: &Staged, session: &mut Session) -> Result<()> {
        let params =
            self.params(on_spare_ports(imported.file.clone()).map_err(Error::internal)?)?;
        let result = staged.apply(params, session).and_then(|()| staged.wait_for_checks(session));
        staged.undo(session);
        result
    }

    /// Stops the old process, or leaves one behind that will.
    fn finish(&self, old: &Old, ports: &[u16], session: &Session) -> Result<usize> {
        let (connections, pid, service) = (old.connections(ports), old.pid(), old.service());
        if connections == 0 {
            old.see_out(ports, Duration::ZERO);
            session
                .out
                .note(&format!("the old HAProxy (pid {pid}) had no client left, and is stopping"));
        } else {
            let list = |numbers: Vec<String>| numbers.join(",");
            let mut watcher = Command::new("/proc/self/exe");
            watcher.arg0("lbctl").args([
                "takeover",
                "finish",
                "--force-after",
                &self.force_after.to_string(),
            ]);
            watcher.args(["--pids", &list(old.roots.iter().map(i32::to_string).collect())]);
            watcher.args(["--ports", &list(ports.iter().map(u16::to_string).collect())]);
            watcher
                .current_dir("/")
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0);
            if let Err(error) = watcher.spawn() {
                session.out.warn(
                    "warning",
                    &Error::internal(format!("nothing will stop the old HAProxy: {error}")),
                );
            }
            let now =
                service.as_ref().map_or(format!("kill {pid}"), |it| format!("systemctl stop {it}"));
            session.out.note(&format!(
                "the old HAProxy (pid {pid}) still serves {} by its own config. It is stopped when they end, or in {}; `{now}` cuts them now",
                count(connections, "connection"),
                self.force_after,
            ));
        }
        let service = service.unwrap_or("haproxy".into());
        let hint =
            format!("run `sudo systemctl disable {service}`, or remove whatever else starts it");
        session.out.warn(
            "next",
            &Error::internal("keep the old HAProxy from returning at boot").hint(hint),
        );
        Ok(connections)
    }

    fn run(self, session: &mut Session) -> Result<()> {
        if !session.waits() {
            return Err(Error::new(
                ErrorKind::Invalid,
                "a takeover has to wait for each of its steps",
            )
            .hint("leave out --no-wait"));
        }
        session.drop_request_id();
        let (imported, old) = self.import(session)?;
        let ports = old.ports();
        let held: Vec<_> = ports.iter().map(|it| it.address).collect();
        self.check_ports(&imported, &held, session)?;
        self.check_servers(&imported, session)?;
        let addresses = some_of(imported.sockets.iter().map(SocketAddr::to_string));
        let params = self.params(imported.file.clone())?;
        let mut trial = params.clone();
        trial.set("dry_run", true)?;
        let plan = session.call_typed::<methods::Apply>(trial)?;
        let steps = &plan.resource.steps;
        let made = steps
            .iter()
            .filter(|it| it.resource_type == Kind::LoadBalancer && it.action == Action::Create);
        if made.count() < names(&imported.file).len() {
            let problem = format!(
                "lbd already has a load balancer named like one of {}",
                some_of(names(&imported.file))
            );
            return Err(Error::conflict(problem).hint(
                "rename that one or the frontend; delete it if an earlier takeover left it",
            ));
        }
        if let Some(step) = steps.iter().find(|it| it.action != Action::Create) {
            let problem =
                format!("lbd already has another {} named {}", step.resource_type, step.name);
            return Err(Error::conflict(problem).hint("rename that one, or the file"));
        }
        if self.dry_run {
            session.out.data(&json!(plan), || Ok(String::new()))?;
            if session.out.is_for_people() {
                session.out.plan(&plan, true)?;
            }
            session.out.note(&format!(
                "nothing has changed; without --dry-run, {addresses} would move from pid {} to lbd",
                old.pid()
            ));
            return Ok(());
        }
        let staged = Staged::new(names(&imported.file), session)?;
        let failed = |cause: Error| Error {
            message: format!("{}; the old HAProxy keeps serving", cause.message),
            ..cause
        };
        let is_interrupted = Arc::new(AtomicBool::new(false));
        for signal in signal_hook::consts::TERM_SIGNALS.iter().chain([&signal_hook::consts::SIGHUP])
        {
            signal_hook::flag::register(*signal, is_interrupted.clone())
                .map_err(Error::internal)?;
        }
        let owner = session
            .connected_to()?
            .and_then(|socket| Path::metadata(socket).ok())
            .map_or(0, |it| it.uid());
        // The kernel prefers a narrower socket to the old one, so that would get clients at once.
        if !self.skip_checks && imported.sockets.iter().any(|it| !held.contains(it)) {
            self.rehearse(&imported, &staged, session).map_err(failed)?;
        }
        let shared = Shared::begin(&ports, &imported.sockets)?;
        let mut started = shared
            .offer_during(&[0, owner], || self.start(params, &imported, &shared, &staged, session));
        if is_interrupted.load(Ordering::Relaxed) {
            started =
                started.and(Err(Error::new(ErrorKind::RolledBack, "the takeover was interrupted")));
        }
        started.inspect_err(|_| staged.undo(session)).map_err(failed)?;
        shared.hand_over();
        drop(ports);
        if is_interrupted.load(Ordering::Relaxed) {
            session.out.note("the ports had begun to move, so it was too late to stop");
        }
        session
            .out
            .note(&format!("lbd now serves {addresses}; `lbctl export` prints its settings"));
        let numbers: BTreeSet<_> = held.iter().map(SocketAddr::port).collect();
        let connections = self.finish(&old, &Vec::from_iter(numbers), session)?;
        let reply = json!({"loadbalancers": names(&imported.file), "listen": imported.sockets, "old_pid": old.pid(), "old_connections": connections});
        session.out.data(&reply, || Ok(String::new()))
    }
}
