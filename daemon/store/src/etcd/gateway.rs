//! A client for etcd's JSON gateway, which uses whichever member answers. The gRPC API would need
//! protoc to build.

use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use lbctl_api::text::quoted;
use lbctl_api::value::Secret;
use lbctl_api::{Error, Result};
use reqwest::Url;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

use crate::StoreError;

/// For one call to etcd.
pub const TIMEOUT: Duration = Duration::from_secs(2);
const WANTS_LOGIN: [&str; 3] = ["user name is empty", "invalid auth token", "auth store is old"];

/// etcd's URL, and the TLS files for connecting to it.
pub struct Location<'a> {
    /// `etcd://HOST[:PORT],...[/PREFIX]`
    pub url: &'a str,
    pub authority: Option<&'a Path>,
    pub certificate: Option<&'a Path>,
    pub key: Option<&'a Path>,
    pub login: Option<Login>,
}

/// A user of etcd.
#[derive(Clone)]
pub struct Login {
    pub name: String,
    pub password: Secret,
}

#[derive(Clone)]
pub struct Gateway {
    members: Vec<Url>,
    prefix: String,
    client: reqwest::blocking::Client,
    /// The member that last answered.
    last_good_member: Arc<AtomicUsize>,
    login: Option<Login>,
    /// What etcd gave for the last login.
    token: Arc<Mutex<Option<String>>>,
}

pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    pub created: i64,
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn decode(text: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(text).unwrap_or_default()
}

/// The gateway writes 64-bit numbers as text, and leaves zero out.
pub fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn parse(url: &str, is_secure: bool) -> Result<(Vec<Url>, String)> {
    let bad = || {
        Error::invalid("store", format!("{} names no store", quoted(url)))
            .hint("use sled, or etcd://HOST:PORT,HOST:PORT[/PREFIX]")
    };
    let rest = url
        .split_once("://")
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("etcd"))
        .ok_or_else(bad)?
        .1;
    let (hosts, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let member = |host: &str| {
        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
        let text = format!(
            "http{}://{}{}",
            if is_secure { "s" } else { "" },
            host.trim(),
            if has_port { "" } else { ":2379" }
        );
        Url::parse(&text).ok().filter(|_| !host.contains(['@', '?', '#'])).ok_or_else(bad)
    };
    let prefix =
        Some(prefix.trim_matches('/')).filter(|prefix| !prefix.is_empty()).unwrap_or("lbctl");
    Ok((hosts.split(',').map(member).collect::<Result<_>>()?, format!("/{prefix}/")))
}

fn read_pem<T: PemObject>(field: &str, file: &Path) -> Result<Vec<T>> {
    let bad = |problem: String| {
        Error::invalid(field, format!("{}: {problem}", file.display()))
            .hint("give the PEM file that etcdctl takes")
    };
    let text = lbctl_api::files::read_text(file, 1 << 20).map_err(bad)?;
    let found: Vec<_> = T::pem_slice_iter(text.as_bytes()).flatten().collect();
    if found.is_empty() { Err(bad("it holds nothing of that kind".into())) } else { Ok(found) }
}

fn tls(location: &Location) -> Result<rustls::ClientConfig> {
    let mut roots = rustls::RootCertStore::empty();
    if let Some(file) = location.authority {
        roots.add_parsable_certificates(read_pem::<CertificateDer>("etcd_ca", file)?);
    }
    let tls = rustls::ClientConfig::builder_with_provider(lbctl_api::remote::crypto().into())
        .with_safe_default_protocol_versions()
        .map_err(Error::internal)?
        .with_root_certificates(roots);
    match (location.authority, location.certificate, location.key) {
        (_, None, None) => Ok(tls.with_no_client_auth()),
        (Some(_), Some(certificate), Some(key)) => tls
            .with_client_auth_cert(
                read_pem("etcd_cert", certificate)?,
                read_pem::<PrivateKeyDer>("etcd_key", key)?.swap_remove(0),
            )
            .map_err(|error| match error {
                rustls::Error::InvalidCertificate(_) => {
                    let problem = format!("{} is not an X.509 version 3 certificate", certificate.display());
                    Error::invalid("etcd_cert", problem).hint(
                        "issue it again with an extension: give `openssl x509 -req` an -extfile that has extendedKeyUsage=clientAuth",
                    )
                }
                other => Error::invalid("etcd_key", other).hint("give the certificate's own key"),
            }),
        _ => Err(Error::invalid("etcd_cert", "is incomplete")
            .hint("give --etcd-ca, --etcd-cert and --etcd-key together")),
    }
}

impl Gateway {
    /// Blocks, as does every call.
    pub fn new(location: &Location) -> Result<Self> {
        let (members, prefix) = parse(location.url, location.authority.is_some())?;
        let client = reqwest::blocking::Client::builder()
            .tls_backend_preconfigured(tls(location)?)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        Ok(Self {
            members,
            prefix,
            client: client.build().map_err(Error::internal)?,
            last_good_member: Arc::default(),
            login: location.login.clone(),
            token: Arc::default(),
        })
    }

    /// Fails if etcd turns this user away. An etcd that is out of reach may yet come.
    pub fn check_access(&self) -> Result<()> {
        let probe = json!({"key": self.key("meta/format"), "serializable": true});
        let Err(StoreError::Etcd(problem)) = self.call("kv/range", &probe, TIMEOUT / 4) else {
            return Ok(());
        };
        let grant =
            format!("run `etcdctl role grant-permission ROLE --prefix readwrite {}`", self.prefix);
        let refusals = [
            ("authentication failed", "check --etcd-user and --etcd-password-file"),
            ("user name is empty", "give --etcd-user and --etcd-password-file"),
            ("permission denied", &grant),
            (
                "CommonName",
                "with etcd's user login, use a client certificate that has no common name",
            ),
        ];
        match refusals.into_iter().find(|(words, _)| problem.contains(words)) {
            Some((_, hint)) => {
                Err(Error::invalid("etcd_user", format!("etcd refuses: {problem}")).hint(hint))
            }
            None => Ok(()),
        }
    }

    pub(super) fn key(&self, name: &str) -> String {
        encode(format!("{}{name}", self.prefix))
    }

    /// The keys in `folder`, from the name `first` on.
    pub(super) fn range(&self, folder: &str, first: &str) -> Value {
        json!({"key": self.key(&format!("{folder}/{first}")), "range_end": self.key(&format!("{folder}0"))})
    }

    /// What a range of `folder` found, by name within it.
    pub(super) fn entries(&self, folder: &str, range: &Value) -> Vec<Entry> {
        let bytes = |value: &Value| decode(value.as_str().unwrap_or_default());
        let entry = |found: &Value| Entry {
            key: String::from_utf8_lossy(
                bytes(&found["key"])
                    .get(self.prefix.len() + folder.len() + 1..)
                    .unwrap_or_default(),
            )
            .into_owned(),
            value: bytes(&found["value"]),
            created: number(&found["create_revision"]),
        };
        range["kvs"].as_array().into_iter().flatten().map(entry).collect()
    }

    /// The addresses of the members. Blocks, to look their names up.
    pub fn addresses(&self) -> Vec<std::net::SocketAddr> {
        self.members.iter().flat_map(|it| it.socket_addrs(|| None).unwrap_or_default()).collect()
    }

    pub(super) fn members(&self) -> &[Url] {
        &self.members
    }

    /// Fetches a page that is not part of the API.
    pub(super) fn get(&self, member: &Url, path: &str, time_limit: Duration) -> Option<String> {
        self.client.get(format!("{member}{path}")).timeout(time_limit).send().ok()?.text().ok()
    }

    /// Logs in when etcd asks for that. Its tokens run out, and a restart forgets them.
    pub(super) fn call_member(
        &self,
        member: &Url,
        path: &str,
        body: &str,
        time_limit: Duration,
    ) -> Result<Value, String> {
        let token = self.token.lock().ok().and_then(|it| it.clone());
        let result = self.post(member, (path, body), token, time_limit);
        let wants_login =
            |problem: &String| WANTS_LOGIN.iter().any(|words| problem.contains(words));
        let Some(Login { name, password }) =
            self.login.as_ref().filter(|_| result.as_ref().is_err_and(wants_login))
        else {
            return result;
        };
        let login = json!({"name": name, "password": password.reveal()}).to_string();
        let reply = self.post(member, ("auth/authenticate", &login), None, TIMEOUT)?;
        let token = reply["token"].as_str().map(String::from);
        let _ = self.token.lock().map(|mut it| it.clone_from(&token));
        self.post(member, (path, body), token, time_limit)
    }

    fn post(
        &self,
        member: &Url,
        (path, body): (&str, &str),
        token: Option<String>,
        time_limit: Duration,
    ) -> Result<Value, String> {
        let mut request = self.client.post(format!("{member}v3/{path}")).timeout(time_limit);
        if let Some(token) = token {
            request = request.header(reqwest::header::AUTHORIZATION, token);
        }
        let sent = request.body(body.to_owned()).send().and_then(|reply| reply.bytes());
        match sent.map(|bytes| serde_json::from_slice::<Value>(&bytes)) {
            Ok(Ok(reply)) if reply["header"].is_object() || reply["result"].is_object() => {
                Ok(reply)
            }
            Ok(Ok(reply)) => Err(lbctl_api::text::printable(
                reply["message"]
                    .as_str()
                    .or(reply["error"]["message"].as_str())
                    .unwrap_or("it refused"),
            )),
            Ok(Err(_)) => Err("it is not etcd's gateway".into()),
            Err(error) => Err(lbctl_api::text::root_cause(&error)),
        }
    }

    /// Tries each member once, so `body` must be safe to repeat.
    pub(super) fn call(
        &self,
        path: &str,
        body: &Value,
        time_limit: Duration,
    ) -> Result<Value, StoreError> {
        let (first, body, mut problems) =
            (self.last_good_member.load(Relaxed), body.to_string(), Vec::new());
        for (index, member) in
            self.members.iter().enumerate().cycle().skip(first).take(self.members.len())
        {
            match self.call_member(member, path, &body, time_limit) {
                Ok(reply) => {
                    self.last_good_member.store(index, Relaxed);
                    return Ok(reply);
                }
                Err(problem) if problem.contains("database space exceeded") => {
                    return Err(StoreError::EtcdFull);
                }
                Err(problem) => problems.push(format!("{}: {problem}", member.authority())),
            }
        }
        Err(StoreError::Etcd(problems.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_get_the_default_port_and_keys_the_default_prefix() {
        let (members, prefix) = parse("etcd://a,b:80,[::1]", true).unwrap();
        assert_eq!(
            members.iter().map(Url::as_str).collect::<Vec<_>>(),
            ["https://a:2379/", "https://b:80/", "https://[::1]:2379/"]
        );
        assert_eq!([prefix, parse("ETCD://a/x/y/", false).unwrap().1], ["/lbctl/", "/x/y/"]);
        for bad in ["etcd://", "etcd://a,", "http://a", "etcd://u:p@a:1", "etcd://a:x"] {
            assert!(parse(bad, false).is_err(), "{bad}");
        }
    }
}
