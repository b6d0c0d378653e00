//! The listening sockets of the old HAProxy, while lbd's proxies listen beside them.

use std::collections::BTreeSet;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lbctl_api::open_port::OpenPort;
use lbctl_api::paths::takeover_socket;
use lbctl_api::{Error, Result};

/// Lets the handshakes that have begun on a socket finish, even those of distant clients.
const HANDSHAKE_TIME: Duration = Duration::from_secs(1);
const LONGEST_QUEUE_WAIT: Duration = Duration::from_secs(10);

pub struct Shared<'a> {
    ports: &'a [OpenPort],
    /// While these listen, an agent believes that it may share the ports.
    _permits: Vec<UnixListener>,
}

impl<'a> Shared<'a> {
    /// `owner` is the user that runs lbd. The kernel lets only one user share a port.
    pub fn begin(ports: &'a [OpenPort], owner: u32) -> Result<Self> {
        let permit = |port: u16| {
            let name = SocketAddr::from_abstract_name(takeover_socket(port));
            name.and_then(|name| UnixListener::bind_addr(&name)).map_err(|error| {
                Error::conflict(format!("port {port} is being taken over already: {error}"))
            })
        };
        let numbers: BTreeSet<_> = ports.iter().map(|it| it.address.port()).collect();
        let shared =
            Self { ports, _permits: numbers.into_iter().map(permit).collect::<Result<_>>()? };
        if let Some(port) = ports.iter().find(|it| !(it.give_to(owner) && it.share())) {
            return Err(Error::conflict(format!("{} cannot be shared", port.address))
                .hint("run this as root"));
        }
        shared.keep_clients();
        Ok(shared)
    }

    /// Sends every new client to the old proxy.
    pub fn keep_clients(&self) {
        self.ports.iter().for_each(OpenPort::prefer_predecessor);
    }

    /// Sends new clients to lbd's proxies, and closes the old sockets once nobody waits at them.
    pub fn hand_over(self) {
        for port in self.ports {
            port.steer(self.ports.iter().filter(|it| it.address == port.address).count() as u32);
            port.ignore_new_clients();
        }
        sleep(HANDSHAKE_TIME);
        let give_up = Instant::now() + LONGEST_QUEUE_WAIT;
        while self.ports.iter().any(OpenPort::has_waiting_client) && Instant::now() < give_up {
            sleep(Duration::from_millis(10));
        }
        self.ports.iter().for_each(OpenPort::stop_listening);
    }
}
