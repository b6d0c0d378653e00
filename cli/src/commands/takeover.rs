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
use lbctl_api::model::{Kind, LoadBalancer};
use lbctl_api::rpc::{Action, Apply, Condition, Params, WaitFor, methods};
use lbctl_api::text::{count, some_of};
use lbctl_api::value::{HostName, Ip, Span};
use lbctl_api::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use super::import::ConfigArgs;
use crate::import::{Host, Imported};
use crate::input::{Documents, Source};
use crate::session::Session;
use crate::takeover::{Old, Shared, lbds_ports};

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

fn names(file: &Value) -> Vec<&str> {
    file["loadbalancers"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|lb| lb["name"].as_str())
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
        let is_kept = |held: &&SocketAddr| {
            imported.stats_ports.contains(&held.port())
                || imported.sockets.iter().any(|it| meet(*it, **held))
        };
        let closing: BTreeSet<_> =
            held.iter().filter(|it| !is_kept(it)).map(SocketAddr::to_string).collect();
        let problem =
            format!("HAProxy also listens on {}, which would close", some_of(closing.clone()));
        match (closing.is_empty(), self.config.allow_partial) {
            (true, _) => {}
            (false, true) => session.out.warn("warning", &Error::internal(problem)),
            (false, false) => {
                return Err(Error::conflict(problem)
                    .hint("name all of its config files, or add --allow-partial"));
            }
        }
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
        session: &mut Session,
    ) -> Result<()> {
        // Its hint would be about a change that is undone next.
        session
            .call_typed::<methods::Apply>(params)
            .map_err(|error| Error { hint: None, ..error })?;
        // A socket that was not made to be shared takes this only now.
        shared.keep_clients();
        let here = lbds_ports();
        if let Some(missing) = imported.sockets.iter().find(|it| !here.contains(it)) {
            return Err(Error::conflict(format!("lbd does not listen on {missing} on this host"))
                .hint("name this host's agent with --agent"));
        }
        for name in names(&imported.file).into_iter().filter(|_| !self.skip_checks) {
            let mut params = WaitFor {
                condition: Condition::Online,
                min: None,
                timeout: Some(session.timeout()),
            }
            .into_fields()?;
            params.set("id", name)?;
            session.call_typed::<methods::Wait<LoadBalancer>>(params).map_err(|error| {
                Error { kind: ErrorKind::DeployFailed, ..error }
                    .hint("if those members are down for the old HAProxy too, add --skip-checks")
            })?;
        }
        Ok(())
    }

    fn undo(imported: &Imported, cause: Error, session: &mut Session) -> Error {
        for name in names(&imported.file) {
            let params = Fields::of(&json!({"id": name, "cascade": true, "if_exists": true}));
            if let Err(error) =
                params.and_then(|it| session.call_with_flags::<methods::Delete<LoadBalancer>>(it))
            {
                session.out.warn(
                    "warning",
                    &error.hint(format!("run `lbctl lb delete {name} --cascade`")),
                );
            }
        }
        Error { message: format!("{}; the old HAProxy keeps serving", cause.message), ..cause }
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
            let now = service
                .as_ref()
                .map_or(format!("kill -USR1 {pid}"), |it| format!("systemctl stop {it}"));
            session.out.note(&format!(
                "the old HAProxy (pid {pid}) still serves {} by its own config. It is stopped when they end, or in {}; `{now}` stops it sooner",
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
        let params = self.params(imported.file.clone())?;
        let mut trial = params.clone();
        trial.set("dry_run", true)?;
        let plan = session.call_typed::<methods::Apply>(trial)?;
        let made = plan
            .resource
            .steps
            .iter()
            .filter(|it| it.resource_type == Kind::LoadBalancer && it.action == Action::Create);
        if made.count() < names(&imported.file).len() {
            let problem = format!(
                "lbd already has a load balancer named like one of {}",
                some_of(names(&imported.file).into_iter().map(String::from))
            );
            return Err(Error::conflict(problem).hint(
                "rename that one or the frontend; delete it if an earlier takeover left it",
            ));
        }
        if self.dry_run {
            return session.out.data(&json!(plan), || Ok(String::new())).and_then(
                |()| match session.out.is_for_people() {
                    true => session.out.plan(&plan, true),
                    false => Ok(()),
                },
            );
        }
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
        let shared = Shared::begin(&ports, &imported.sockets)?;
        let mut started =
            shared.offer_during(&[0, owner], || self.start(params, &imported, &shared, session));
        if is_interrupted.load(Ordering::Relaxed) {
            started =
                started.and(Err(Error::new(ErrorKind::RolledBack, "the takeover was interrupted")));
        }
        started.map_err(|cause| Self::undo(&imported, cause, session))?;
        shared.hand_over();
        drop(ports);
        let addresses: Vec<_> = imported.sockets.iter().map(SocketAddr::to_string).collect();
        session.out.note(&format!(
            "lbd now serves {}; `lbctl export` prints its settings",
            some_of(addresses.clone())
        ));
        let numbers: BTreeSet<_> = held.iter().map(SocketAddr::port).collect();
        let connections = self.finish(&old, &Vec::from_iter(numbers), session)?;
        let reply = json!({"loadbalancers": names(&imported.file), "listen": addresses, "old_pid": old.pid(), "old_connections": connections});
        session.out.data(&reply, || Ok(String::new()))
    }
}
