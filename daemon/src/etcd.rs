//! The settings of plugins that share etcd.

use std::time::Duration;

use lbctl_api::value::Span;
use lbctl_api::{Error, Result, files};
use lbctl_store::etcd::{Gateway, Location, Login};

use crate::config::Settings;

impl Settings {
    /// Blocks.
    fn etcd_login(&self) -> Result<Option<Login>> {
        let (name, file) = match (&self.etcd_user, &self.etcd_password_file) {
            (None, None) => return Ok(None),
            (Some(name), Some(file)) => (name.clone(), file),
            _ => {
                return Err(Error::invalid("etcd_user", "is incomplete")
                    .hint("give --etcd-user and --etcd-password-file together"));
            }
        };
        let text = files::read_text(file, 4096).map_err(|problem| {
            Error::invalid("etcd_password_file", format!("{}: {problem}", file.display()))
                .hint("name a file that holds the password, and nothing else")
        })?;
        Ok(Some(Login { name, password: text.trim_matches(['\r', '\n']).to_owned().into() }))
    }

    /// None for sled. Blocks.
    pub fn etcd(&self) -> Result<Option<Gateway>> {
        let (authority, certificate, key) =
            (self.etcd_ca.as_deref(), self.etcd_cert.as_deref(), self.etcd_key.as_deref());
        let login = self.etcd_login()?;
        match self.store.as_deref().filter(|store| !store.eq_ignore_ascii_case("sled")) {
            Some(url) => {
                let etcd = Gateway::new(&Location { url, authority, certificate, key, login })?;
                etcd.check_access().map(|()| Some(etcd))
            }
            None if authority.or(certificate).or(key).is_none() && login.is_none() => Ok(None),
            None => Err(Error::invalid(
                "store",
                "is sled, which has no use for etcd's certificates or user",
            )
            .hint("add --store etcd://HOST:PORT")),
        }
    }

    pub fn leader_lease(&self) -> Result<Duration> {
        let lease = self.leader_lease.unwrap_or(Span::from_millis(2000));
        if (2000..=60_000).contains(&lease.millis()) && lease.millis().is_multiple_of(1000) {
            return Ok(lease.get());
        }
        Err(Error::invalid("leader_lease", format!("{lease} is out of range"))
            .hint("use 2 to 60 whole seconds"))
    }
}
