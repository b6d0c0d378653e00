//! The listening sockets of the old HAProxy, while lbd's proxies listen beside them.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lbctl_api::open_port::OpenPort;
use lbctl_api::paths::takeover_socket;
use lbctl_api::{Error, Result};
use rustix::net::sockopt::socket_peercred;

/// Lets the handshakes that have begun on a socket finish, even those of distant clients.
const HANDSHAKE_TIME: Duration = Duration::from_secs(1);
const LONGEST_QUEUE_WAIT: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

/// Puts the sockets back as they were when it is dropped.
pub struct Shared<'a> {
    ports: &'a [OpenPort],
    owners: Vec<Option<u32>>,
    /// While these listen, an agent can ask to share the ports.
    permits: Vec<UnixListener>,
}

impl Drop for Shared<'_> {
    fn drop(&mut self) {
        for (port, owner) in self.ports.iter().zip(&self.owners) {
            owner.inspect(|owner| _ = port.give_to(*owner));
            // The kernel chooses by itself when it is told a socket that does not exist.
            port.steer(u32::MAX);
        }
    }
}

impl<'a> Shared<'a> {
    /// `wanted` are the addresses that lbd will listen on.
    pub fn begin(ports: &'a [OpenPort], wanted: &[SocketAddr]) -> Result<Self> {
        let permit = |address: &SocketAddr| {
            let name = net::SocketAddr::from_abstract_name(takeover_socket(*address))?;
            UnixListener::bind_addr(&name).and_then(|it| it.set_nonblocking(true).map(|()| it))
        };
        let held =
            wanted.iter().filter(|it| ports.iter().any(|port| port.address.port() == it.port()));
        let permits = held.map(permit).collect::<io::Result<_>>().map_err(|error| {
            Error::conflict(format!("cannot offer the ports: {error}"))
                .hint("see if another takeover is under way")
        })?;
        let shared = Self { ports, owners: ports.iter().map(OpenPort::owner).collect(), permits };
        if let Some(port) = ports.iter().find(|it| !it.share()) {
            return Err(Error::conflict(format!("{} cannot be shared", port.address))
                .hint("run this as root"));
        }
        shared.keep_clients();
        Ok(shared)
    }

    /// The kernel lets only the sockets of one user share a port, so the agent says which that is.
    fn answer(&self, permit: &UnixListener, trusted: &[u32]) -> Option<()> {
        let (mut agent, mut user) = (permit.accept().ok()?.0, [0; 4]);
        socket_peercred(&agent).ok().filter(|peer| trusted.contains(&peer.uid.as_raw()))?;
        agent
            .set_read_timeout(Some(HANDSHAKE_TIME))
            .and_then(|()| agent.read_exact(&mut user))
            .ok()?;
        self.ports.iter().all(|it| it.give_to(u32::from_be_bytes(user))).then_some(())?;
        agent.write_all(&[1]).ok()
    }

    /// Answers the agents of the `trusted` users for as long as `work` takes.
    pub fn offer_during<T>(&self, trusted: &[u32], work: impl FnOnce() -> T) -> T {
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    self.permits.iter().for_each(|permit| _ = self.answer(permit, trusted));
                    sleep(LOOK_INTERVAL);
                }
            });
            let result = work();
            is_done.store(true, Ordering::Relaxed);
            result
        })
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
            sleep(LOOK_INTERVAL);
        }
        self.ports.iter().for_each(OpenPort::stop_listening);
    }
}
