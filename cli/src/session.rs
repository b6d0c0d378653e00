//! One run of `lbctl`: its global flags, its connection and its output.

use std::marker::PhantomData;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ColorChoice};
use lbctl_api::client::{Client, Destination};
use lbctl_api::fields::Fields;
use lbctl_api::remote::{Remote, Server, read_token};
use lbctl_api::rpc::{ChangeOptions, Method, Mode, Params, Update};
use lbctl_api::value::{RequestId, Span, Text};
use lbctl_api::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::output::{Format, Output, typed};

const DEFAULT_TIMEOUT: Span = Span::from_millis(30_000);
/// Extra time to wait, so that the daemon's more detailed timeout error arrives first.
const REPLY_GRACE: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The output format
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    output: Format,
    /// Print only ids
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Return once a change is stored, before it is live
    #[arg(long, global = true)]
    no_wait: bool,
    /// Count a change as live once it is so on the hosts whose agents are alive
    #[arg(long, global = true)]
    skip_dead_agents: bool,
    /// How long to wait at most [default: 30s, or 5m for a drain]
    #[arg(long, global = true, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Apply the change only once, even if the command is repeated with this id
    #[arg(long, global = true, value_name = "ID")]
    request_id: Option<RequestId>,
    /// Make the change only if its load balancer is at this revision; else exit 4
    #[arg(long, global = true, value_name = "N")]
    if_revision: Option<u64>,
    /// Why you make the change, such as a commit id. Events and history show it
    #[arg(
        short,
        long,
        global = true,
        env = "LBCTL_MESSAGE",
        hide_env_values = true,
        value_name = "TEXT"
    )]
    message: Option<Text>,
    /// lbd's socket [default: your own daemon's, then the system's] [env: LBCTL_SOCKET]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Connect to this plugin over TLS, with the token in LBCTL_TOKEN [env: LBCTL_SERVER]
    #[arg(
        long,
        global = true,
        value_name = "URL",
        value_delimiter = ',',
        conflicts_with = "socket"
    )]
    server: Vec<Server>,
    /// A file that holds the token
    #[arg(long, global = true, env = "LBCTL_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The certificate authority to trust [default: the one that the token identifies]
    #[arg(long, global = true, env = "LBCTL_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    color: ColorChoice,
}

impl Globals {
    /// Where to connect. A flag overrides the environment, and `LBCTL_SERVER` overrides
    /// `LBCTL_SOCKET`. If the chosen destination fails, no other is tried.
    pub fn destination(&self) -> Result<Destination> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let servers = match variable("LBCTL_SERVER") {
            Some(list) if self.server.is_empty() && self.socket.is_none() => list
                .split(',')
                .map(|text| text.trim().parse())
                .collect::<Result<_, _>>()
                .map_err(|bad| Error::from(bad).within("LBCTL_SERVER"))?,
            _ => self.server.clone(),
        };
        if servers.is_empty() {
            return Ok(Destination::Socket(self.socket.clone().or(
                std::env::var_os("LBCTL_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from),
            )));
        }
        let token = read_token(variable("LBCTL_TOKEN"), self.token_file.as_deref())?;
        Remote::new(servers, token, self.ca_file.as_deref()).map(Destination::Server)
    }
}

pub struct Session {
    globals: Globals,
    client: Option<Client>,
    pub out: Output,
    /// Whether `diff` found changes or `doctor` found problems.
    pub has_findings: bool,
}

impl Session {
    pub fn new(globals: Globals) -> Self {
        Self {
            out: Output::new(globals.output, globals.quiet, globals.color),
            globals,
            client: None,
            has_findings: false,
        }
    }

    pub fn waits(&self) -> bool {
        !self.globals.no_wait
    }

    pub fn skips_dead_agents(&self) -> bool {
        self.globals.skip_dead_agents
    }

    pub fn timeout(&self) -> Span {
        self.timeout_or(DEFAULT_TIMEOUT)
    }

    pub fn timeout_or(&self, default: Span) -> Span {
        self.globals.timeout.unwrap_or(default)
    }

    pub fn destination(&self) -> Result<Destination> {
        self.globals.destination()
    }

    fn client(&mut self) -> Result<&mut Client> {
        Ok(match &mut self.client {
            Some(client) => client,
            none => none.insert(Client::open(&self.globals.destination()?)?),
        })
    }

    pub fn connected_to(&mut self) -> Result<Option<&Path>> {
        Ok(self.client()?.socket())
    }

    pub fn drop_request_id(&mut self) {
        self.globals.request_id = None;
    }

    pub fn disconnect(&mut self) {
        self.client = None;
    }

    pub fn next_update(&mut self, timeout: Duration) -> Result<Update> {
        self.client()?.next_update(timeout)
    }

    /// Calls `M`. A change waits until it is live, unless `--no-wait` was given.
    pub fn call<M: Method>(&mut self, params: M::Params) -> Result<Reply<M>> {
        self.call_with_flags(params.into_fields()?)
    }

    /// Like [`Self::call`], but takes the user's unchecked values. The daemon validates them.
    pub fn call_with_flags<M: Method>(&mut self, params: Fields) -> Result<Reply<M>> {
        self.call_within(params, self.timeout())
    }

    pub fn call_within<M: Method>(&mut self, params: Fields, timeout: Span) -> Result<Reply<M>> {
        let reply: Value = self.send(&M::name(), M::MODE, params, timeout)?;
        if let Some(warnings) = reply.get("warnings").filter(|_| M::MODE != Mode::Direct) {
            self.out.warnings(&typed::<Vec<_>>(warnings)?);
        }
        Ok(Reply(reply, PhantomData))
    }

    /// Like [`Self::call_with_flags`], but skips the JSON value, which is slow for a large reply.
    pub fn call_typed<M: Method>(&mut self, params: Fields) -> Result<M::Reply> {
        self.send(&M::name(), M::MODE, params, self.timeout())
    }

    fn send<T: DeserializeOwned>(
        &mut self,
        method: &str,
        mode: Mode,
        mut params: Fields,
        timeout: Span,
    ) -> Result<T> {
        if mode != Mode::Direct {
            let options = ChangeOptions {
                wait: self.waits().then_some(timeout),
                retry_id: Some(uuid::Uuid::new_v4().to_string().parse()?),
                message: self.globals.message.clone(),
                skip_dead_agents: self.globals.skip_dead_agents,
                // Both options apply only to a command's first change.
                request_id: self.globals.request_id.take(),
                if_revision: self.globals.if_revision.take(),
            };
            params.0.extend(options.into_fields()?.0);
        }
        let (destination, timeout) = (self.destination()?, timeout.get() + REPLY_GRACE);
        match mode {
            Mode::Secret => self.client()?.call(method, params, timeout),
            Mode::Direct | Mode::Change | Mode::Plan => {
                self.client()?.call_until_led(&destination, method, &params, timeout)
            }
        }
    }
}

/// The reply to `M`, kept as JSON so that `-o json` also prints a newer daemon's fields.
pub struct Reply<M>(pub Value, PhantomData<M>);

impl<M: Method> Reply<M> {
    pub fn typed(&self) -> Result<M::Reply> {
        typed(&self.0)
    }
}

impl<M> Deref for Reply<M> {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}
