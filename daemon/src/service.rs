//! The ports that `lbd` listens on, and the plugin behind them.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use lbctl_agent::network::{host_addresses, source_towards};
use lbctl_api::remote::token;
use lbctl_api::value::{Address, Endpoint, Ip, Listen};
use lbctl_api::{Error, Result};
use lbctl_plugin::{Endpoints, Methods, Plugin};
use lbctl_server::relay::RelayEndpoint;
use lbctl_server::webhook::Webhook;
use lbctl_server::{Socket, http, https, metrics};
use lbctl_store::Store;
use lbctl_store::etcd::{ElectionState, Gateway};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{block_in_place, spawn_blocking};

use crate::config::Settings;
use crate::state_dir::BACKUP;

pub struct Service {
    pub socket: Socket,
    pub remote: Option<Arc<TcpListener>>,
    pub metrics: Option<Arc<TcpListener>>,
    pub octavia: Option<Arc<TcpListener>>,
    /// The names and addresses for the daemon's TLS certificates.
    pub names: Vec<String>,
    /// The URL of `remote`.
    pub server: Option<String>,
    octavia_url: Option<String>,
    settings: Settings,
    state_dir: PathBuf,
}

/// The names and addresses that clients may reach this host by, the likeliest first.
fn own_names(settings: &Settings, listen: Option<Listen>) -> Vec<Address> {
    let listened = [listen, settings.listen, settings.octavia_listen]
        .into_iter()
        .flatten()
        .map(|listen| listen.ip);
    let (near, far): (Vec<_>, Vec<_>) =
        host_addresses().into_iter().partition(|ip| ip.get().is_loopback());
    let named = [&rustix::system::uname().nodename().to_string_lossy(), "localhost"]
        .map(|name| name.parse().ok());
    let own = listen.map(|listen| listen.ip).filter(|ip| !ip.get().is_unspecified());
    let addresses = own
        .into_iter()
        .chain(far)
        .chain(near)
        .chain(listened.filter(|ip| !ip.get().is_unspecified()))
        .map(Address::Ip);
    let given = settings.advertise.iter().chain(&settings.tls_name).cloned();
    given.chain(addresses).chain(named.into_iter().flatten()).collect()
}

/// Where the other plugins reach this one. A --tls-name will not do, since it may be another's. Blocks.
fn advertised(settings: &Settings, listen: Listen, etcd: &Gateway) -> Option<Address> {
    let is_shared = |ip: &Ip| !ip.get().is_loopback();
    let own: Vec<_> = host_addresses().into_iter().filter(is_shared).collect();
    let named = settings.tls_name.iter().filter_map(Address::ip).find(|ip| own.contains(ip));
    let towards_etcd = || etcd.addresses().into_iter().filter_map(source_towards).find(is_shared);
    let listened = Some(listen.ip).filter(|ip| !ip.get().is_unspecified());
    let found = || listened.or(named).or_else(towards_etcd).or(own.first().copied());
    settings
        .advertise
        .clone()
        .or_else(|| Some(Address::Ip(found().unwrap_or(IpAddr::from(Ipv4Addr::LOCALHOST).into()))))
}

impl Service {
    /// Binds the ports. From then on, clients wait for an answer instead of being refused.
    pub async fn bind(
        settings: &Settings,
        state_dir: PathBuf,
        etcd: Option<&Gateway>,
    ) -> Result<Self> {
        let bind = async |listen: Option<Listen>, flag| {
            OptionFuture::from(listen.map(|listen| http::bind(listen, flag)))
                .await
                .transpose()
                .map(|bound| bound.map(Arc::new))
        };
        let secure = |listen: Listen| {
            let address = match etcd {
                Some(etcd) => block_in_place(|| advertised(settings, listen, etcd))?,
                None => own_names(settings, Some(listen)).into_iter().next()?,
            };
            Some(format!("https://{}", Endpoint { address, port: listen.port }))
        };
        let plain = |listen: Listen| {
            listen
                .ip
                .get()
                .is_loopback()
                .then(|| format!("http://{}", listen.ip.with_port(listen.port)))
        };
        Ok(Self {
            socket: Socket::bind(&settings.socket(), settings.socket_group.as_deref()).await?,
            remote: bind(settings.listen, "--listen").await?,
            metrics: bind(settings.metrics, "--metrics").await?,
            octavia: bind(settings.octavia_listen, "--octavia-listen").await?,
            names: own_names(settings, None).iter().map(Address::to_string).collect(),
            server: settings.listen.and_then(secure),
            octavia_url: settings
                .octavia_listen
                .and_then(|listen| plain(listen).or_else(|| secure(listen))),
            settings: settings.clone(),
            state_dir,
        })
    }

    /// What the other plugins know this one by.
    pub fn name(&self) -> String {
        let host = || rustix::system::uname().nodename().to_string_lossy().into();
        self.server.as_ref().map_or_else(host, |url| url.trim_start_matches("https://").into())
    }

    /// Whether `server`, a URL, leads to this plugin's own TLS listener.
    pub async fn is_own(&self, server: &str) -> bool {
        let Some(Listen { ip, port }) = self.settings.listen else { return false };
        let mut own = spawn_blocking(host_addresses).await.unwrap_or_default();
        own.retain(|_| ip.get().is_unspecified());
        own.push(ip);
        let found = tokio::net::lookup_host(server.trim_start_matches("https://")).await;
        found
            .into_iter()
            .flatten()
            .any(|it| it.port() == port.get() && own.contains(&it.ip().into()))
    }

    pub fn is_octavia_secure(&self) -> bool {
        self.octavia_url.as_ref().is_some_and(|url| url.starts_with("https"))
    }

    /// Opens the plugin, and serves every port except the Unix socket. With a lease, also opens the
    /// relay endpoint for standbys.
    pub async fn open(
        &self,
        store: Box<dyn Store>,
        replicated: Option<(Gateway, watch::Receiver<ElectionState>)>,
    ) -> Result<(Plugin, Arc<Methods>, Option<Arc<RelayEndpoint>>)> {
        let (is_replicated, (etcd, lease)) = (replicated.is_some(), replicated.unzip());
        let options = lbctl_plugin::Options {
            endpoints: Endpoints {
                server: self.server.clone(),
                octavia: self.octavia_url.clone(),
                lease,
                etcd,
            },
            backup_file: (!is_replicated).then(|| self.state_dir.join(BACKUP)),
            ..self.settings.plugin(crate::acme::settings(&self.settings)?)?
        };
        let plugin =
            spawn_blocking(|| Plugin::open(store, options)).await.map_err(Error::internal)??;
        for webhook in Webhook::all(self.settings.webhooks(), &self.state_dir)? {
            let log = plugin.event_log();
            tokio::spawn(webhook.follow(log.clone(), plugin.telemetry().webhooks, log.last_id()));
        }
        let (methods, mut relay) = (Arc::new(plugin.methods()), None);
        if let Some(listener) = self.remote.clone() {
            let authority = plugin.authority().await?;
            if is_replicated {
                let octavia = self.octavia.as_ref().and_then(|listener| listener.local_addr().ok());
                relay = Some(Arc::new(RelayEndpoint {
                    secret: token::generate(&authority.pin()?)?,
                    octavia,
                }));
            }
            tokio::spawn(https::serve(
                listener,
                https::acceptor(&authority, self.names.clone())?,
                methods.clone(),
                relay.clone(),
                (plugin.subscriptions(), plugin.telemetry()),
            ));
        }
        if let Some(listener) = self.octavia.clone() {
            let tls = if self.is_octavia_secure() {
                Some(https::acceptor(&*plugin.authority().await?, self.names.clone())?)
            } else {
                None
            };
            tokio::spawn(lbctl_server::octavia::serve(listener, tls, methods.clone()));
        }
        if let Some(listener) = self.metrics.clone() {
            tokio::spawn(metrics::serve(
                listener,
                Some((plugin.subscriptions(), plugin.telemetry())),
            ));
        }
        Ok((plugin, methods, relay))
    }
}
