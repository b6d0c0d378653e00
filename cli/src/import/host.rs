//! What a config depends on besides its text: variables, files, names and HAProxy's version.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use lbctl_api::rpc::MAX_REQUEST_BYTES;
use lbctl_api::{Error, ErrorKind, Result, files};

use crate::input::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut numbers = text.split('-').next().unwrap_or_default().split('.').map(str::parse);
        match (numbers.next(), numbers.next(), numbers.next().unwrap_or(Ok(0))) {
            (Some(Ok(major)), Some(Ok(minor)), Ok(patch)) => Ok(Self(major, minor, patch)),
            _ => Err("give a version such as 2.8".into()),
        }
    }
}

impl Version {
    /// The oldest that lbd runs.
    pub const OLDEST: Self = Self(2, 6, 0);

    pub fn of(program: &Path) -> Option<Self> {
        let output = Command::new(program).arg("-v").output().ok()?;
        String::from_utf8_lossy(&output.stdout).split(' ').nth(2)?.parse().ok()
    }
}

pub struct Host {
    pub variables: HashMap<String, String>,
    pub version: Version,
    /// What relative paths start from.
    pub directory: PathBuf,
}

/// What a directory holds, in the order that HAProxy reads it.
fn visible_files(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<std::io::Result<Vec<_>>>()?;
    let is_hidden =
        |path: &Path| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| path.is_file() && !is_hidden(path));
    paths.sort();
    Ok(paths)
}

impl Host {
    pub fn here(version: Option<Version>) -> Self {
        let installed =
            || ["haproxy", "/usr/sbin/haproxy"].iter().find_map(|it| Version::of(it.as_ref()));
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self {
            variables: std::env::vars_os().filter_map(text).collect(),
            version: version.or_else(installed).unwrap_or(Version::OLDEST),
            directory: std::env::current_dir().unwrap_or_default(),
        }
    }

    /// Reads files as HAProxy's `-f` does: a directory stands for its `.cfg` files.
    pub fn sources(paths: &[PathBuf]) -> Result<Vec<Source>> {
        let (mut sources, mut bytes) = (Vec::new(), 0);
        let invalid = |problem| Error::new(ErrorKind::Invalid, problem);
        for path in paths {
            let mut files = vec![path.clone()];
            if path.is_dir() {
                files = visible_files(path)
                    .map_err(|error| invalid(format!("cannot read {}: {error}", path.display())))?;
                files.retain(|it| it.extension().is_some_and(|ending| ending == "cfg"));
            }
            for file in files {
                bytes += sources.push_mut(Source::read(&file)?).text.len();
                if bytes > MAX_REQUEST_BYTES {
                    return Err(invalid(format!(
                        "the files hold more than {MAX_REQUEST_BYTES} bytes"
                    )));
                }
            }
        }
        if sources.is_empty() {
            return Err(invalid("there is no file to read".into())
                .hint("in a directory, only names that end in .cfg count"));
        }
        Ok(sources)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.join(name)
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.path(path).exists()
    }

    pub fn text(&self, name: impl AsRef<Path>) -> Result<String, String> {
        let path = self.path(name);
        files::read_text(&path, MAX_REQUEST_BYTES)
            .map_err(|problem| format!("cannot read {}: {problem}", path.display()))
    }

    /// The lines of a list or a map, without blank ones and comments.
    pub fn entries(&self, name: impl AsRef<Path>) -> Result<Vec<String>, String> {
        let text = self.text(name)?;
        let lines = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
        Ok(lines.map(String::from).collect())
    }

    /// None unless `path` is a directory.
    pub fn files_in(&self, path: &Path) -> Option<Result<Vec<PathBuf>, String>> {
        let is_directory = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        is_directory.then(|| {
            visible_files(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        })
    }

    pub fn resolve(&self, name: &str) -> Result<IpAddr, String> {
        let found = (name, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip());
        found.min_by_key(IpAddr::is_ipv6).ok_or(format!("{name} does not resolve here"))
    }
}
