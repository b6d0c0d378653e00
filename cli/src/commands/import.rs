//! `lbctl import`, and `lbctl export --haproxy`, which goes the other way.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use lbctl_api::rpc::{Target, WithKeys, methods};
use lbctl_api::text::{count, some_of};
use lbctl_api::{Error, ErrorKind, Result, files};

use super::flags::reference;
use crate::import::{self, Host, Imported, Verdict, Version};
use crate::session::Session;

#[derive(Args)]
pub struct ConfigArgs {
    /// An HAProxy config file, a directory of .cfg files, or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "file")]
    files: Vec<PathBuf>,
    /// The same, as HAProxy's own flag; repeat for more
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// Keep what has no field as extra lines, in HAProxy's own words
    #[arg(long)]
    extra: bool,
    /// Go on even if some lines cannot be carried over
    #[arg(long)]
    pub allow_partial: bool,
    /// The version that runs the config today [default: the installed one, else 2.6]
    #[arg(long, value_name = "VERSION")]
    pub haproxy_version: Option<Version>,
}

impl ConfigArgs {
    pub fn sources(&self) -> Result<Vec<crate::input::Source>> {
        Host::sources(&[self.files.clone(), self.file.clone()].concat())
    }

    pub fn import(&self, sources: &[crate::input::Source], host: &Host) -> Result<Imported> {
        import::haproxy(sources, host, self.extra)
    }

    /// Lists what becomes of the lines, and fails if too much is lost.
    pub fn review(&self, imported: &Imported, session: &Session) -> Result<()> {
        let Imported { file, listing, losses, endangered, .. } = imported;
        let is_empty = file["loadbalancers"].as_array().is_none_or(Vec::is_empty);
        if is_empty || *losses > 0 && !self.allow_partial {
            let problem = match losses {
                0 => "no frontend or listen section could be carried over".into(),
                _ => format!("{} could not be carried over", count(*losses, "directive")),
            };
            let hint = match (is_empty, self.extra) {
                (true, _) => {
                    "a frontend needs a `bind` on a TCP port, and more to do than serve the stats page"
                }
                (false, false) => {
                    "add --extra to keep them in HAProxy's words, or --allow-partial to go without them"
                }
                (false, true) => "add --allow-partial to go without them",
            };
            let detail = |(verdict, error): &(Verdict, Error)| match verdict {
                Verdict::Danger => {
                    Error { message: format!("DANGER {}", error.message), ..error.clone() }
                }
                _ => error.clone(),
            };
            let details =
                listing.iter().filter(|(verdict, _)| verdict.is_loss()).map(detail).collect();
            return Err(Error {
                details,
                ..Error::new(ErrorKind::Unsupported, problem).hint(hint)
            });
        }
        listing.iter().for_each(|(verdict, entry)| session.out.warn(verdict.label(), entry));
        if let Some(first) = endangered.first() {
            let problem = format!(
                "the dangers above leave listener {} disabled",
                some_of(endangered.clone())
            );
            let hint = format!(
                "once the file has what it needs, remove `admin_state_up: false`, or run `lbctl listener enable {first}`"
            );
            session.out.warn("disabled", &Error::internal(problem).hint(hint));
        }
        if listing.iter().any(|(verdict, _)| *verdict == Verdict::Extra) {
            session
                .out
                .warn("note", &Error::internal("extra lines need `lbd --allow-extra-config`"));
        }
        Ok(())
    }
}

#[derive(Subcommand)]
pub enum Import {
    /// Convert a haproxy.cfg to an apply file, and list what cannot be converted
    Haproxy(ConfigArgs),
}

impl Import {
    pub fn run(self, session: &Session) -> Result<()> {
        let Self::Haproxy(config) = self;
        let imported = config.import(&config.sources()?, &Host::here(config.haproxy_version))?;
        config.review(&imported, session)?;
        session.out.document(&imported.file)
    }
}

pub fn export_haproxy(session: &mut Session, lb: &str, directory: Option<&Path>) -> Result<()> {
    let params = (Target { id: reference("id", lb)? }, WithKeys { with_keys: directory.is_some() });
    let reply = session.call::<methods::LbExportHaproxy>(params)?;
    let export = reply.typed()?;
    for listener in &export.left_out {
        session.out.warn(
            "warning",
            &Error::internal(format!("{listener} is left out, since HAProxy carries no UDP")),
        );
    }
    let Some(directory) = directory else {
        let needed: Vec<_> = export.withheld.iter().chain(export.files.keys()).cloned().collect();
        if !needed.is_empty() {
            let problem = format!("the config needs files beside it: {}", some_of(needed));
            return Err(Error::new(ErrorKind::Invalid, problem)
                .hint("add --dir DIR to write them all there"));
        }
        return session.out.data(&reply, || Ok(export.config));
    };
    let config = directory.join("haproxy.cfg");
    if std::fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::invalid("dir", format!("{} is not empty", directory.display()))
            .hint("name a new directory"));
    }
    // The names are the daemon's, and must not lead out of the directory.
    let beside = export
        .files
        .iter()
        .filter_map(|(name, text)| Some((directory.join(Path::new(name).file_name()?), text)));
    for (path, text) in beside.chain([(config.clone(), &export.config)]) {
        files::write_private(&path, text.as_bytes()).map_err(|error| {
            Error::invalid("dir", format!("cannot write {}: {error}", path.display()))
        })?;
    }
    session.out.note(&format!(
        "run it with `haproxy -f {}`; as root, first add `user haproxy` to its global section",
        config.display()
    ));
    session.out.data(&serde_json::json!({"config": config}), || Ok(String::new()))
}
