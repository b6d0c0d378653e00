//! Data goes to stdout, and everything else to stderr.

use std::io::{self, IsTerminal, Write};

use clap::{ColorChoice, ValueEnum};
use lbctl_api::link::Effect;
use lbctl_api::model::{Field, Kind, Unit, View};
use lbctl_api::rpc::Warning;
use lbctl_api::text::{plain, printable};
use lbctl_api::value::{ProvisioningStatus, Secret};
use lbctl_api::{Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::columns::{self, Listed};
use super::style;
use super::table::{Cell, Table};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

pub struct Output {
    pub(super) format: Format,
    pub(super) quiet: bool,
}

/// Parses a reply for a table. JSON and YAML output print the reply without parsing it.
pub fn typed<T: DeserializeOwned>(reply: &Value) -> Result<T> {
    T::deserialize(reply).map_err(|error| {
        Error::internal(format!("cannot read lbd's reply: {error}"))
            .hint("run the same version of lbctl and lbd")
    })
}

impl Output {
    pub fn new(format: Format, quiet: bool, colour: ColorChoice) -> Self {
        match colour {
            ColorChoice::Auto => {}
            ColorChoice::Always => anstream::ColorChoice::Always.write_global(),
            ColorChoice::Never => anstream::ColorChoice::Never.write_global(),
        }
        Self { format, quiet }
    }

    pub fn is_for_people(&self) -> bool {
        self.format == Format::Table && !self.quiet
    }

    pub fn is_terminal(&self) -> bool {
        io::stdout().is_terminal()
    }

    /// Prints `reply` in the chosen format. `for_people` builds the default, human-readable output.
    pub fn data(&self, reply: &Value, for_people: impl FnOnce() -> Result<String>) -> Result<()> {
        let text = match self.format {
            _ if self.quiet => ids(reply),
            Format::Table => for_people()?,
            Format::Json => format!("{reply:#}\n"),
            Format::Yaml => serde_saphyr::to_string(reply).map_err(Error::internal)?,
        };
        self.write(&text)
    }

    /// Prints part of a stream. Each item is one line of JSON, one id or one YAML document.
    pub fn stream(
        &self,
        items: &[impl Serialize],
        for_people: impl FnOnce() -> String,
    ) -> Result<()> {
        let item = |item| match self.format {
            _ if self.quiet => Ok(ids(&json!(item))),
            Format::Yaml => serde_saphyr::to_string(item)
                .map(|text| format!("---\n{text}"))
                .map_err(Error::internal),
            _ => Ok(format!("{}\n", json!(item))),
        };
        self.write(&if self.is_for_people() {
            for_people()
        } else {
            items.iter().map(item).collect::<Result<String>>()?
        })
    }

    /// Renders a table that replaces the previous one in a terminal, or follows it in a pipe.
    pub fn screenful(&self, table: &Table) -> String {
        if self.is_terminal() {
            // Bypass the output stream, which strips every escape sequence when colour is off.
            let _ = io::stdout().write_all(b"\x1b[H\x1b[2J");
        }
        table.render(None) + "\n"
    }

    /// Whether the reader of a pipe has gone, so that there is no point in carrying on.
    pub fn is_closed(&self) -> bool {
        let stdout = io::stdout();
        poll(&mut [PollFd::new(&stdout, PollFlags::empty())], Some(&Timespec::default()))
            .is_ok_and(|ready| ready > 0)
    }

    pub fn has_colour(&self) -> bool {
        anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
    }

    pub fn write(&self, text: &str) -> Result<()> {
        // A stream that strips colour would make a system call for each line.
        let plain = (!self.has_colour()).then(|| anstream::adapter::strip_str(text).to_string());
        let (mut stdout, text) = (io::stdout().lock(), plain.as_deref().unwrap_or(text));
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::internal(format!("cannot write the output: {error}")))
            }
            _ => Ok(()),
        }
    }

    pub fn table(&self, reply: &Value, table: impl FnOnce() -> Result<Table>) -> Result<()> {
        let width =
            rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| usize::from(size.ws_col));
        self.data(reply, || Ok(table()?.render(width.filter(|width| *width > 0))))
    }

    pub fn list<S: Listed>(&self, reply: &Value) -> Result<()> {
        self.table(reply, || {
            let views: Vec<View<S>> = typed(reply)?;
            if views.is_empty() {
                self.note(&format!(
                    "no {}s; `lbctl {} create --help` shows how to add one",
                    S::KIND,
                    S::KIND.command()
                ));
            }
            Ok(columns::table(&views))
        })
    }

    /// One resource, as its row of the list.
    pub fn one<S: Listed>(&self, reply: &Value) -> Result<()> {
        self.table(reply, || {
            let view: View<S> = typed(reply)?;
            let remains = view.provisioning_status != ProvisioningStatus::Deleted;
            Ok(columns::table(remains.then_some(view).as_slice()))
        })
    }

    /// Prints only a new token's secret, even with `-q`, because the id is useless without it.
    pub fn secret(&self, reply: &Value, secret: &Secret) -> Result<()> {
        let line = format!("{}\n", secret.reveal());
        if self.quiet { self.write(&line) } else { self.data(reply, || Ok(line)) }
    }

    /// Every field of one object, a line each.
    pub fn record(&self, reply: &Value) -> Result<()> {
        let mut table = Table::new(&[]);
        for (name, value) in reply.as_object().into_iter().flatten() {
            let field = Kind::ALL.iter().find_map(|kind| kind.field(name));
            let unit = field.and_then(Field::unit).map_or("", Unit::symbol);
            let text = match value.as_array().filter(|items| items.iter().any(Value::is_object)) {
                Some(items) if name == "problems" => {
                    items.iter().map(|it| plain(&it["message"])).collect::<Vec<_>>().join("; ")
                }
                Some(items) => items.iter().map(plain).collect::<Vec<_>>().join("; "),
                None if value.is_null() => String::new(),
                None => field.map_or_else(|| plain(value), |field| field.shown(value)) + unit,
            };
            let style =
                if name.ends_with("_status") { style::of_status(&text) } else { style::PLAIN };
            table.push(vec![Cell::new(name, style::FAINT), Cell::new(text, style)]);
        }
        self.data(reply, || Ok(table.render(None)))
    }

    /// A remark for people. Scripts that ask for JSON, YAML or ids get none.
    pub fn note(&self, text: &str) {
        if self.is_for_people() {
            let _ = writeln!(anstream::stderr(), "{}", printable(text));
        }
    }

    pub fn changed(&self, subject: &str, done: &str, changed: bool, effect: Option<Effect>) {
        let how = what_it_took(effect);
        self.note(&match (changed, done) {
            (true, "deleted") if effect == Some(Effect::Nothing) => format!("{subject} deleted"),
            (true, "reloaded") if effect == Some(Effect::Reload) => format!("{subject} reloaded"),
            (true, _) => format!("{subject} {done} ({how})"),
            (false, "updated") => format!("{subject}: no change"),
            (false, _) => format!("{subject} is already {done}"),
        });
    }

    /// `for_people` rewords the error, unless it is printed as JSON.
    pub fn error(&self, error: &Error, for_people: impl FnOnce(&Error) -> Error) {
        let mut stderr = anstream::stderr().lock();
        if self.format == Format::Json {
            let _ = writeln!(stderr, "{}", json!({"error": error}));
            return;
        }
        let error = &for_people(error);
        let message = placed(error);
        let (bad, note) = (style::BAD.bold(), style::NOTE.bold());
        let _ = writeln!(stderr, "{bad}error:{bad:#} {}", printable(&message));
        for detail in &error.details {
            let _ = writeln!(stderr, "  {}", with_hint(detail));
        }
        if let Some(hint) = &error.hint {
            let _ = writeln!(stderr, "{note}hint:{note:#} {}", printable(hint));
        }
    }

    /// Prints a warning, in every output format.
    pub fn warn(&self, label: &str, about: &Error) {
        let tone = style::WARN.bold();
        let _ = writeln!(anstream::stderr(), "{tone}{label}:{tone:#} {}", with_hint(about));
    }

    pub fn warnings(&self, warnings: &[Warning]) {
        for Warning { message, hint } in warnings {
            self.warn("warning", &Error::internal(message).hint(hint));
        }
    }

    /// A file for `lbctl` to read back: YAML, unless JSON was asked for.
    pub fn document(&self, file: &Value) -> Result<()> {
        self.write(&match self.format {
            Format::Json => format!("{file:#}\n"),
            _ => serde_saphyr::to_string(file).map_err(Error::internal)?,
        })
    }
}

fn placed(error: &Error) -> String {
    error.place.as_ref().map_or_else(|| error.message.clone(), |place| format!("{place}: {error}"))
}

fn with_hint(error: &Error) -> String {
    printable(
        &(placed(error) + &error.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default()),
    )
}

pub fn what_it_took(effect: Option<Effect>) -> &'static str {
    match effect {
        None => "stored; not waiting until it is live",
        Some(Effect::Nothing) => "no proxy needed to change",
        Some(Effect::Runtime) => "live, with no reload",
        Some(Effect::Reload) => "live, after a reload",
        Some(Effect::Start) => "live, proxy started",
        Some(Effect::Stop) => "proxy stopped",
    }
}

fn ids(reply: &Value) -> String {
    let items = reply.as_array().map_or(std::slice::from_ref(reply), Vec::as_slice);
    let id = |item: &Value| {
        ["id", "host", "name", "revision", "pool_id", "project_id", "key"]
            .iter()
            .find_map(|key| Some(format!("{}\n", plain(item.get(key)?))))
    };
    items.iter().filter_map(id).collect()
}
